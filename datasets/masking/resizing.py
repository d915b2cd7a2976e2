"""Cut the splits of a data set into windows of another length. No row moves to another split."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from clwfbench.datasets.core.errors import DataError
from clwfbench.datasets.core.labels import format_dataset_label
from clwfbench.datasets.core.task import DatasetSplits, Task
from clwfbench.datasets.core.windows import MaskedWindows, Windows, get_sliding_starts, get_tiled_starts
from clwfbench.datasets.masking.generation import build_mask_bank

StartsFunction = Callable[[Sequence[int], int], np.ndarray]
MAX_HISTORICAL_WINDOWS = 1024


def _get_segment_sizes(windows: Windows) -> Sequence[int]:
    return windows.segment_sizes or [windows.length] * len(windows.starts)


def _resize_windows(windows: Windows, length: int, get_starts: StartsFunction) -> Windows:
    segment_sizes = _get_segment_sizes(windows)
    return replace(windows, starts=get_starts(segment_sizes, length), length=length, segment_sizes=segment_sizes)


def resize_dataset(
    dataset: DatasetSplits, length: int | None, get_evaluation_starts: StartsFunction = get_tiled_starts
) -> DatasetSplits:
    """Return `dataset` with windows of `length` rows, under a label that shows the length.

    Training windows start at every row of a segment, and validation and test windows at `get_evaluation_starts`.
    If `length` is None or the standard length, `dataset` is returned unchanged.
    """
    if length is None or length == dataset.train.length:
        return dataset
    max_length = min(min(_get_segment_sizes(split)) for split in (dataset.train, dataset.validation, dataset.test))
    if not 2 <= length <= max_length:
        raise DataError(
            f"window must be between 2 and {max_length} for {dataset.name}, whose shortest contiguous segment has "
            f"{max_length} time steps; got {length}"
        )
    splits = {
        "train": _resize_windows(dataset.train, length, get_sliding_starts),
        "validation": _resize_windows(dataset.validation, length, get_evaluation_starts),
        "test": _resize_windows(dataset.test, length, get_evaluation_starts),
    }
    historical_windows = _resize_windows(dataset.historical_windows or dataset.train, length, get_sliding_starts)
    law = None
    if dataset.law is not None:  # The process is stationary, so any shorter window has the leading marginal.
        cell_count = length * len(dataset.features)
        law = (dataset.law[0][:cell_count], dataset.law[1][:cell_count, :cell_count])
    return replace(
        dataset,
        name=format_dataset_label(dataset.name, length),
        train=splits["train"],
        validation=splits["validation"],
        test=splits["test"],
        natural_missing_mask=np.isnan(historical_windows.subsample_windows(MAX_HISTORICAL_WINDOWS)),
        historical_windows=historical_windows,
        law=law,
        labels={name: labels[splits[name].starts // dataset.train.length] for name, labels in dataset.labels.items()},
    )


def transfer_mask(mask: np.ndarray, old_windows: Windows, new_windows: Windows) -> np.ndarray:
    """Return the mask of `new_windows` that marks the cells which `mask` marks in any of `old_windows`."""
    row_mask = np.zeros(old_windows.rows.shape, bool)
    window, time, feature = np.nonzero(mask)
    row_mask[old_windows.starts[window] + time, feature] = True
    return row_mask[new_windows.index]


def resize_task(task: Task, length: int | None, mask_bank_pattern: str) -> Task:
    """Return `task` with tiled windows of `length` rows and the same targets, for masks that are predefined.

    The mask bank depends on the window length, and is generated again under the general pattern `mask_bank_pattern`.
    """
    dataset = resize_dataset(task.dataset, length)
    if dataset is task.dataset:
        return task
    validation_mask = transfer_mask(task.validation.artificial_mask, task.dataset.validation, dataset.validation)
    test_mask = transfer_mask(task.test.artificial_mask, task.dataset.test, dataset.test)
    return replace(
        task,
        dataset=dataset,
        validation=MaskedWindows.from_mask(dataset.validation, validation_mask),
        test=MaskedWindows.from_mask(dataset.test, test_mask),
        mask_bank=build_mask_bank(dataset, mask_bank_pattern, task.trial),
    )
