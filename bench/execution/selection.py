"""The part of a study that one command runs: its data sets, seeds and shard."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral

import pandas as pd

from clwfbench.bench.execution.scheduler import SchedulerOptions, is_cached
from clwfbench.bench.results.store import Store
from clwfbench.bench.study.plan import Evaluation, group_into_jobs
from clwfbench.bench.study.schema import Study
from clwfbench.datasets.core.errors import UserError, suggest_name

MAX_SEED = 999
JOB_COLUMNS = ["dataset", "trial", "methods", "device", "evaluations", "cached", "checkpoint"]


def select_datasets(study: Study, datasets: Sequence[str] | None) -> Study:
    """Return `study` with only the data entries named in `datasets`; with all of them if that is None."""
    if datasets is None:
        return study
    labels = dict.fromkeys(entry.label for entry in study.data)
    if isinstance(datasets, str) or not datasets:
        raise UserError(f"datasets must be a list of some of {', '.join(labels)}, got {datasets!r}")
    for name in datasets:
        if name not in labels:
            raise UserError(f"datasets: {name!r} is not among the study's data sets{suggest_name(name, labels)}")
    selected = study.model_copy()
    selected.data = [entry for entry in study.data if entry.label in datasets]
    selected.only = {label: [name for name in names if name in datasets] for label, names in study.only.items()}
    if study.sweep.data is not None:
        swept_datasets = [name for name in study.sweep.data if name in datasets]
        selected.sweep = study.sweep.model_copy(update={"data": swept_datasets})
    return selected


def validate_seeds(seeds: Sequence[int] | None, trials: int | None) -> list[int] | None:
    """Return the distinct `seeds` in ascending order, or None."""
    if seeds is None:
        return None
    if trials is not None:
        raise UserError(f"trials={trials} selects the seeds 0 to {trials - 1}; give either trials or seeds")
    values = list(seeds) if hasattr(seeds, "__iter__") else []
    if not values or not all(isinstance(seed, Integral) and 0 <= int(seed) <= MAX_SEED for seed in values):
        raise UserError(f"seeds must be a list of integers from 0 to {MAX_SEED}, got {seeds!r}")
    return sorted({int(seed) for seed in values})


@dataclass(frozen=True)
class Shard:
    """The `index`-th of `count` disjoint subsets of a study's jobs, counted from 1."""

    index: int = 1
    count: int = 1

    @classmethod
    def from_argument(cls, shard: str | tuple[int, int] | None) -> "Shard":
        if shard is None:
            return cls()
        text = "/".join(map(str, shard)) if isinstance(shard, tuple | list) else str(shard)
        match = re.fullmatch(r"(\d{1,9})/(\d{1,9})", text)
        if not match or not 1 <= int(match[1]) <= int(match[2]):
            raise UserError(f"shard must be I/N with 1 <= I <= N, such as 2/8, got {shard!r}")
        return cls(int(match[1]), int(match[2]))

    @property
    def suffix(self) -> str:
        """Of the default result directory's name."""
        return f"-shard-{self.index}-of-{self.count}" if self.count > 1 else ""

    def select_evaluations(self, evaluations: list[Evaluation]) -> list[Evaluation]:
        """Return this shard's evaluations, in their order.

        Jobs are assigned round-robin, sorted by method and data set, so that the shards have similar costs. The
        assignment depends on neither the machine nor the cached results.
        """
        jobs = sorted(group_into_jobs(evaluations), key=lambda job: (job[0].variant.label, job[0].task.dataset.name))
        selected_ids = {id(evaluation) for job in jobs[self.index - 1 :: self.count] for evaluation in job}
        return [evaluation for evaluation in evaluations if id(evaluation) in selected_ids]


def _describe_checkpoint(job: list[Evaluation], store: Store, options: SchedulerOptions) -> str:
    if options.force:
        return "none"
    keys = {key for evaluation in job for key in evaluation.checkpoint_keys}
    sources = (store, *options.reuse)
    trained_keys = {key for key in keys if any(source.has_record("checkpoints", key) for source in sources)}
    if trained_keys == keys:
        return "trained"
    return "partial" if trained_keys or any(store.has_record("partials", key) for key in keys) else "none"


def list_jobs(evaluations: list[Evaluation], store: Store, options: SchedulerOptions) -> pd.DataFrame:
    """Return one row for each job, with its numbers of evaluations and of cached ones, and its checkpoint's state."""
    rows = [
        (
            job[0].task.dataset.name,
            job[0].task.trial,
            ", ".join(dict.fromkeys(evaluation.identity["method"] for evaluation in job)),
            job[0].device,
            len(job),
            sum(not options.force and is_cached(evaluation, store, options) for evaluation in job),
            _describe_checkpoint(job, store, options),
        )
        for job in group_into_jobs(evaluations)
    ]
    return pd.DataFrame(rows, columns=JOB_COLUMNS)
