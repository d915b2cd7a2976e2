"""Build tasks by masking a data set. The masks depend only on the data set, pattern, ratio and trial."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from clwfbench.datasets import registry
from clwfbench.datasets.core.errors import DataError
from clwfbench.datasets.core.labels import format_pattern_label
from clwfbench.datasets.core.task import DatasetSplits, Task
from clwfbench.datasets.core.windows import MaskedWindows
from clwfbench.datasets.masking import generation
from clwfbench.datasets.masking.generation import get_pattern_label
from clwfbench.datasets.masking.resizing import resize_dataset, resize_task, transfer_mask
from clwfbench.datasets.registry import UserPattern


def load_dataset(
    name: str, trial: int, data_dir: Path | None = None, window_length: int | None = None
) -> DatasetSplits:
    """Load a built-in data set. Its files are parsed once in a process, so callers must not modify the arrays.

    Args:
        name: A key of `registry.DATASETS`.
        trial: It selects the fold, if the data set has folds.
        data_dir: The directory with the files. By default `CLWFBENCH_DATA`, or else they are downloaded.
        window_length: By default, that of the data set's protocol.
    """
    spec = registry.get_dataset_spec(name)
    dataset = registry.import_function(spec.import_path)(trial, data_dir)
    get_starts = registry.import_function(registry.PROTOCOLS[spec.protocol].evaluation_starts_path)
    return resize_dataset(dataset, window_length, get_starts)


def build_builtin_task(
    name: str,
    pattern: str | UserPattern,
    ratio: float | None,
    trial: int,
    data_dir: Path | None = None,
    window_length: int | None = None,
) -> Task:
    """Build a task on a built-in data set. Its training and validation masks follow `pattern` too.

    `ratio` is the fraction of observed test cells to mask, or None for the pattern's default. The other parameters are
    those of `load_dataset`.

    Example:
        >>> build_builtin_task("synthetic", "block", 0.25, trial=0).test.given.shape
        (120, 24, 8)
    """
    pattern, ratio = registry.resolve_masks(name, pattern, [] if ratio is None else [ratio])[0]
    if published := registry.DATASETS[name].patterns.get(get_pattern_label(pattern)):
        build_task = registry.import_function(published.import_path)
        task = build_task(load_dataset(name, trial, data_dir), ratio, trial, data_dir)
        return resize_task(task, window_length, published.closest_pattern)
    assert ratio is not None
    dataset = load_dataset(name, trial, data_dir, window_length)
    test, dataset = generation.mask_test_split(dataset, pattern, ratio, trial)
    if generation.is_historical(pattern) and not dataset.natural_missing_mask.any():
        return build_mixed_task(dataset, get_pattern_label(pattern), ratio, trial, test)
    validation = generation.mask_validation_split(dataset, pattern, trial)
    mask_bank = generation.build_mask_bank(dataset, pattern, trial)
    return Task(dataset, get_pattern_label(pattern), ratio, trial, validation, test, mask_bank)


def build_table_task(dataset: DatasetSplits, pattern: str | UserPattern, ratio: float, trial: int) -> Task:
    """Build a task on a user's data. Training and validation masks are mixed, so one model serves all patterns."""
    registry.resolve_masks(None, pattern, [ratio])
    test, dataset = generation.mask_test_split(dataset, pattern, ratio, trial)
    return build_mixed_task(dataset, get_pattern_label(pattern), ratio, trial, test)


def build_task_from_mask(dataset: DatasetSplits, target_mask: np.ndarray, label: str, trial: int) -> Task:
    """Build a task whose test targets are a user's `target_mask`, which has the shape of the test windows.

    The training and validation masks do not depend on it. `label` is the task's pattern in the results.
    """
    registry.check_user_label(label)
    windows = dataset.test
    target_mask = generation.validate_mask(target_mask, windows.windows, f"the target mask {label!r}")
    if not target_mask.any():
        raise DataError(f"the target mask {label!r} is False everywhere; True marks a cell to mask and score")
    test = MaskedWindows.from_mask(windows, transfer_mask(target_mask, windows, windows))
    return build_mixed_task(dataset, label, None, trial, test)


def build_mixed_task(dataset: DatasetSplits, label: str, ratio: float | None, trial: int, test: MaskedWindows) -> Task:
    """Build a task with the given `test` split, whose training and validation masks mix several patterns."""
    mask_bank = generation.build_mixed_mask_bank(dataset, trial)
    return Task(dataset, label, ratio, trial, generation.mask_mixed_validation_split(dataset, trial), test, mask_bank)


def with_training_task(task: Task, training_task: Task) -> Task:
    """Return the test masks of `task` with all training and validation data of `training_task`.

    Both tasks are of one data set and trial. If training changes, the label of the pattern shows that.
    """
    if training_task.training_hash == task.training_hash:
        return task
    # The test values are taken from `training_task` as well, since a published pattern may standardize them.
    test = replace(task.test, truth=training_task.test.truth)
    label = format_pattern_label(task.pattern, training_task.pattern)
    return replace(training_task, pattern=label, ratio=task.ratio, test=test)


def with_training_pattern(task: Task, dataset: DatasetSplits, pattern: str | UserPattern) -> Task:
    """Return the test masks of `task`, with training and validation on the unmasked `dataset` under `pattern`."""
    if generation.is_historical(pattern) and len(task.dataset.natural_missing_mask) < len(dataset.natural_missing_mask):
        raise DataError(
            f"train_pattern = {pattern!r} would train on the masks that the test pattern {task.pattern!r} copies from "
            f"{dataset.name} at the ratio {task.ratio}; lower the ratio, or choose another train_pattern"
        )
    validation = generation.mask_validation_split(dataset, pattern, task.trial)
    mask_bank = generation.build_mask_bank(dataset, pattern, task.trial)
    test = MaskedWindows.from_mask(dataset.test, task.test.artificial_mask)
    training_task = Task(dataset, get_pattern_label(pattern), None, task.trial, validation, test, mask_bank)
    return with_training_task(task, training_task)
