"""`load_task` and `score_predictions`: the harness's masks and metrics, for a model in the caller's process."""

import copy
import html
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from clwfbench.bench.evaluation.sampling import load_predictions
from clwfbench.bench.evaluation.scoring import MetricFunction, evaluate_samples
from clwfbench.bench.study.loading import StudySource, describe_user_data
from clwfbench.bench.study.plugins import resolve_metrics
from clwfbench.bench.study.schema import MAX_TRIALS, DataConfig, FunctionReference, validate_config
from clwfbench.bench.study.tasks import DataReader, build_entry_tasks
from clwfbench.datasets.arrays import convert_to_numpy
from clwfbench.datasets.core.errors import UserError
from clwfbench.datasets.core.task import Task
from clwfbench.datasets.core.windows import MaskedWindows, TrainingData
from clwfbench.methods.user_code.snapshot import snapshot_user_code


@dataclass(frozen=True, repr=False, eq=False)
class LoadedTask:
    """The arrays of one task, in the data's units. They are copies: changing them changes no metric and no other task.

    Attributes:
        train, validation: The arguments of a method's `fit`, with all covariates that the data has.
        test: `test.given` is the argument of `sample`, (windows, time, features). `test.truth` and `test.target` are
            for plots and metrics of your own; no method in a study receives them.
        features: The name of each feature.
        labels: The label of each window by split, "train", "validation" or "test", if the data has labels.
        identity: The task's columns in results.csv: `dataset`, `pattern`, `ratio`, `trial`, `targets`, `units` and
            `mask_hash`.
    """

    train: TrainingData
    validation: MaskedWindows
    test: MaskedWindows
    features: list[str]
    labels: dict[str, np.ndarray]
    identity: dict[str, Any]
    _task: Task = field(kw_only=True)

    @classmethod
    def from_task(cls, task: Task) -> "LoadedTask":
        """Return copies of the arrays of `task`."""
        dataset = task.dataset
        identity = {
            "dataset": dataset.name,
            "pattern": task.pattern,
            "ratio": task.ratio,
            "trial": task.trial,
            "targets": int(task.test.target.sum()),
            "units": dataset.units,
            "mask_hash": task.mask_hash,
        }
        test, features, labels = copy.deepcopy((task.test, dataset.features, dict(dataset.labels)))
        return cls(*task.fit_inputs, test, features, labels, identity, _task=task)

    def _summarize_splits(self) -> tuple[str, pd.DataFrame]:
        task = self._task
        train = task.dataset.train
        ratio = f" {task.ratio:g}" if task.ratio else ""
        title = f"{task.dataset.name}, {task.pattern}{ratio}, trial {task.trial}; metrics in {task.dataset.units}"
        shape = [train.length, len(task.dataset.features)]
        rows = {"train": [len(train.starts), *shape, f"{np.isnan(train.rows).mean():.1%}", 0]}
        for name, split in ("validation", task.validation), ("test", task.test):
            rows[name] = [len(split.truth), *shape, f"{np.isnan(split.given).mean():.1%}", int(split.target.sum())]
        columns = ["windows", "time steps", "features", "missing", "targets"]
        return title, pd.DataFrame(rows.values(), index=list(rows), columns=columns)

    def __repr__(self) -> str:
        title, table = self._summarize_splits()
        return f"{title}\n{table}"

    def _repr_html_(self) -> str:
        title, table = self._summarize_splits()
        return f"<p>{html.escape(title)}</p>{table.to_html(border=0)}"


@snapshot_user_code()
def load_task(
    data: StudySource,
    pattern: FunctionReference | None = None,
    ratio: float | None = None,
    trial: int = 0,
    *,
    data_dir: str | Path | None = None,
    **options: Any,
) -> LoadedTask:
    """Load one task, with the same splits and masks as in a study.

    Args:
        data: A built-in data set's name; or your own table, `.npz` archive, dict of splits or loader.
        pattern, ratio: By default, the first of the tasks that a study would run on `data`.
        trial: The trial's index, which is also its seed.
        data_dir: The directory with the built-in data sets.
        **options: Other keys of a `[[data]]` entry, such as `window`, `train_pattern` or `mask`.

    Returns:
        The training, validation and test arrays.

    Example:
        >>> load_task("synthetic", "block", 0.25).test.given.shape
        (120, 24, 8)
    """
    if not isinstance(trial, Integral) or not 0 <= trial < MAX_TRIALS:
        raise UserError(f"trial must be an integer from 0 to {MAX_TRIALS - 1}, got {trial!r}")
    source = describe_user_data(data) or ({"name": str(data)} if isinstance(data, str | Path) else {"arrays": data})
    masks = {"pattern": pattern, "ratios": [] if ratio is None else [ratio]}
    entry = validate_config(DataConfig, source | masks | options, "load_task")
    if len(entry.pattern) > 1 or len(entry.ratios) > 1:
        raise UserError(f"load_task takes one pattern and one ratio, got {entry.pattern} and {entry.ratios}")
    reader = DataReader(Path(data_dir) if data_dir else None, print)
    return LoadedTask.from_task(build_entry_tasks(entry, reader.read_data(entry, int(trial)))[0])


@snapshot_user_code()
def score_predictions(
    task: LoadedTask,
    predictions: Any,
    *,
    split: Literal["test", "validation"] = "test",
    scores: Sequence[str | MetricFunction] = (),
    independent: bool = True,
    name: str = "predictions",
) -> pd.DataFrame:
    """Compute the metrics of a study's row for an array. Nothing is written.

    Args:
        task: From `load_task`.
        predictions: An array or tensor in the data's units: (samples, windows, time, features), or (windows, time,
            features) from a deterministic model. It must be finite, and keep the values of the split's `given`.
        split: Use "validation" to choose between models.
        scores: Custom metrics, as for `run`.
        independent: False for stratified or antithetic samples, which then get no `crps_fair`.
        name: The row's index, for `pandas.concat` of several.

    Returns:
        One row with `samples`, `targets` and all metrics, under the column names of results.csv.

    Example:
        >>> task = load_task("synthetic", "block", 0.25)
        >>> round(score_predictions(task, np.nan_to_num(task.test.truth))["mae"].item(), 6)
        0.0
    """
    if not isinstance(task, LoadedTask):
        raise UserError(f"task must be the result of load_task, got a {type(task).__name__}")
    if split not in ("test", "validation"):
        raise UserError(f"split must be 'test' or 'validation', got {split!r}")
    windows: MaskedWindows = getattr(task._task, split)
    samples = convert_to_numpy(predictions)
    shape = windows.truth.shape
    if samples.shape != shape and samples.shape[1:] != shape:
        raise UserError(
            f"predictions has the shape {samples.shape}; for split={split!r} expected (windows, time, features) = "
            f"{shape}, or that with a leading axis of samples"
        )
    result = replace(load_predictions(samples.reshape(-1, *shape), name, windows), independent=independent)
    metrics = evaluate_samples(result, windows, task._task.dataset, resolve_metrics(scores)).metrics
    return pd.DataFrame({"samples": len(result.samples), "targets": windows.target.sum()} | metrics, index=[name])
