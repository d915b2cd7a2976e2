"""Plan the searches of tuning: one for each method on each split. A search receives no test data."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from pydantic import TypeAdapter, ValidationError

from clwfbench.bench.study.keys import compute_key
from clwfbench.bench.study.schema import BestSettings, Range, SearchSpace, Study, StudyError
from clwfbench.datasets.core.errors import UserError, format_validation_error
from clwfbench.datasets.core.labels import parse_pattern_label
from clwfbench.datasets.core.task import Task
from clwfbench.datasets.core.windows import hash_arrays
from clwfbench.methods.variants import Variant


@dataclass(frozen=True)
class Search:
    """The search of one method's `space`, whose best configuration all `tasks` use."""

    variant: Variant
    space: SearchSpace
    tasks: list[Task]

    @cached_property
    def validation_only_task(self) -> Task:
        """The first task, with its validation split in place of the test split."""
        task = self.tasks[0]
        dataset = replace(task.dataset, test=task.dataset.validation, data_hash=task.training_hash, labels={})
        return replace(task, dataset=dataset, ratio=None, test=task.validation)

    @property
    def description(self) -> str:
        """The data set, patterns, ratios and trials, as in "pm25 point 0.1 0.5, trial 0 to 4"."""
        trials = sorted({task.trial for task in self.tasks})
        patterns = " and ".join(dict.fromkeys(task.pattern for task in self.tasks))
        ratios = " ".join(f"{ratio:g}" for ratio in dict.fromkeys(task.ratio for task in self.tasks) if ratio)
        prefix = f"{self.tasks[0].dataset.name} {patterns} {ratios}".strip()
        return f"{prefix}, trial {trials[0]}" + (f" to {trials[-1]}" if len(trials) > 1 else "")

    @property
    def key(self) -> str:
        """The hash of all that decides the search's candidates and their validation metrics."""
        variant = self.variant
        return compute_key(self.tasks[0].training_hash, variant.label, variant.code, variant.values, self.space)

    def build_best_settings(self, settings: dict[str, Any]) -> list[BestSettings]:
        """Return the `[[chosen]]` entries that give `settings` to all tasks of this search."""
        trials: dict[tuple[str, float | None], list[int]] = {}
        for task in self.tasks:
            trials.setdefault((task.pattern, task.ratio), []).append(task.trial)
        shared_values = {"method": self.variant.label, "data": self.tasks[0].dataset.name}
        return [
            BestSettings(**shared_values, pattern=pattern, ratio=ratio, trials=indices, settings=settings)
            for (pattern, ratio), indices in trials.items()
        ]


def get_search_space(variant: Variant, study: Study) -> SearchSpace:
    """Return the study's `[tune.space]` for the method, or else its declared space less the fixed and swept keys."""
    assert study.tune
    swept_values = study.sweep.values if variant.label in (study.sweep.methods or [variant.label]) else {}
    fixed_keys = variant.explicit_settings.keys() | swept_values.keys()
    space = study.tune.space.get(variant.label)
    if space is None:
        try:
            declared_space = TypeAdapter(SearchSpace).validate_python(variant.schema.get_search_space(variant.settings))
        except ValidationError as error:
            raise StudyError(f"the search_space of {variant.label}: {format_validation_error(error)}") from None
        space = {key: values for key, values in declared_space.items() if key not in fixed_keys}
    elif conflicting_keys := space.keys() & fixed_keys:
        raise StudyError(f"{min(conflicting_keys)} of {variant.label} is both set and in [tune.space]; remove one")
    for key, values in space.items():
        for value in (values.low, values.high) if isinstance(values, Range) else values:
            try:
                variant.with_settings({key: value})
            except UserError as error:
                raise StudyError(f"the search space of {variant.label}: {error}") from None
    return space


def plan_searches(tasks: list[Task], variants: list[Variant], study: Study) -> list[Search]:
    """Return the searches of a study. Tasks share one only if they share their training pattern and rows.

    So each fold of PhysioNet has its own: its validation stays are test stays of the others.
    """
    task_groups: dict[tuple[str, ...], list[Task]] = {}
    for task in tasks:
        pattern, train_pattern = parse_pattern_label(task.pattern)
        rows_hash = hash_arrays(task.dataset.train.rows, task.validation.truth)
        task_groups.setdefault((task.dataset.name, train_pattern or pattern, rows_hash), []).append(task)
    spaces = {variant.label: get_search_space(variant, study) for variant in variants}
    if not any(spaces.values()):
        raise StudyError("none of the methods has a setting left to tune; name some under [tune.space.METHOD]")
    return [
        Search(variant, spaces[variant.label], group)
        for (dataset_label, _, _), group in task_groups.items()
        for variant in variants
        if spaces[variant.label] and study.should_run(variant.label, dataset_label)
    ]
