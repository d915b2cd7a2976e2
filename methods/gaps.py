"""The nearest observed values of each cell, for NumPy arrays and torch tensors of (windows, time, features)."""

from typing import Any

import numpy as np


def _compute_running_max(x: Any, is_backward: bool) -> Any:
    if isinstance(x, np.ndarray):
        return np.maximum.accumulate(x[:, ::-1], axis=1)[:, ::-1] if is_backward else np.maximum.accumulate(x, axis=1)
    return x.flip(1).cummax(1).values.flip(1) if is_backward else x.cummax(1).values


def find_nearest_observed(observed_mask: Any, time: Any) -> tuple[Any, Any]:
    """Return the time indices of the previous and the next observed value, or -1 and the length if there is none.

    `time` counts from 0, and is (time, 1).
    """
    length = observed_mask.shape[1]
    before = _compute_running_max(observed_mask * (time + 1), False) - 1
    return before, length - _compute_running_max(observed_mask * (length - time), True)


def compute_gap_lengths(missing_mask: np.ndarray) -> np.ndarray:
    """Return, for each cell, the length of the run of missing cells that contains it, or 0."""
    before, after = find_nearest_observed(~missing_mask, np.arange(missing_mask.shape[1], dtype=np.int32)[:, None])
    return (after - before - 1).clip(min=0)
