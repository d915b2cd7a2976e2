"""Linear interpolation and LOCF in (windows, time, features) arrays, and in the long columns of a table."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from clwfbench.methods.gaps import find_nearest_observed


def _gather_in_time(values: Any, index: Any) -> Any:
    return np.take_along_axis(values, index, 1) if isinstance(values, np.ndarray) else values.gather(1, index)


def _interpolate_between(previous: Any, following: Any, previous_time: Any, following_time: Any, time: Any) -> Any:
    return previous + (following - previous) * (time - previous_time) / (following_time - previous_time).clip(min=1)


def interpolate_gaps(values: Any, observed_mask: Any, time: Any) -> tuple[Any, Any, Any, Any, Any]:
    """Interpolate NumPy arrays or torch tensors between the cells of `observed_mask`.

    `time` counts from 0, and is (time, 1). Returns the linear interpolation; the previous and the next observed value,
    of which each replaces the other if that is absent; and their indices, as `find_nearest_observed` gives them.
    """
    length = values.shape[1]
    before, after = find_nearest_observed(observed_mask, time)
    first = (before + (before < 0) * (after + 1)).clip(max=length - 1)
    last = after + (after == length) * (first - length)
    previous = _gather_in_time(values, first)
    following = _gather_in_time(values, last)
    return _interpolate_between(previous, following, first, last, time), previous, following, before, after


def interpolate_linearly(values: np.ndarray) -> np.ndarray:
    """Impute by linear interpolation in time, with constant extrapolation beyond the first and last observed value.

    Args:
        values: (windows, time, features), NaN where missing.

    Returns:
        An array of the same shape. A feature with no observed value in a window stays NaN.

    Example:
        >>> interpolate_linearly(np.array([[[1], [np.nan], [3], [np.nan]]])).ravel()
        array([1., 2., 3., 3.])
    """
    return interpolate_gaps(values, ~np.isnan(values), np.arange(values.shape[1])[:, None])[0]


def carry_forward(values: np.ndarray) -> np.ndarray:
    """Impute by the last observation carried forward (LOCF). Cells before the first observation take that one.

    Args:
        values: (windows, time, features), NaN where missing.

    Returns:
        An array of the same shape. A feature with no observed value in a window stays NaN.

    Example:
        >>> carry_forward(np.array([[[np.nan], [1], [np.nan], [3]]])).ravel()
        array([1., 1., 1., 3.])
    """
    return interpolate_gaps(values, ~np.isnan(values), np.arange(values.shape[1])[:, None])[1]


@dataclass(frozen=True)
class GapEnds:
    """The missing cells of a column of concatenated series, and the observed rows around each. Fields are (cells,).

    Attributes:
        rows: The row of each missing cell, ascending.
        before: The row of the previous observed value in the same series, or `after` if there is none.
        after: The row of the next observed value in the same series, or `before` if there is none.
            In a series with no observed value, both are rows of missing cells.
        has_before: Whether there is a previous observed value.
        has_after: Whether there is a next observed value.
    """

    rows: np.ndarray
    before: np.ndarray
    after: np.ndarray
    has_before: np.ndarray
    has_after: np.ndarray

    def interpolate_linearly(self, column: np.ndarray, step_indices: np.ndarray) -> np.ndarray:
        """Return the linear interpolation in `step_indices` (rows,) of each missing cell; constant at open ends."""
        steps = (step_indices[rows] for rows in (self.before, self.after, self.rows))
        return _interpolate_between(column[self.before], column[self.after], *steps)

    def carry_forward(self, column: np.ndarray) -> np.ndarray:
        """Return the last observation before each missing cell, or the first one if there is none before it."""
        return column[self.before]


def find_gap_ends(column: np.ndarray, first_rows: np.ndarray, last_rows: np.ndarray, causal: bool = False) -> GapEnds:
    """Locate the observed values around each missing cell.

    Args:
        column: (rows,), the concatenated series.
        first_rows: (rows,), the first row of each row's series.
        last_rows: (rows,), the last row of each row's series.
        causal: Whether each cell is treated as the last row of its series, so that it has no next value.

    Example:
        >>> find_gap_ends(np.array([1, np.nan, 3]), np.zeros(3, int), np.full(3, 2)).after
        array([2])
    """
    missing_mask = np.isnan(column)
    rows = np.flatnonzero(missing_mask)
    observed_rows = np.r_[-1, np.flatnonzero(~missing_mask), len(column)]
    observed_count = rows - np.arange(len(rows))  # Before each cell.
    first = first_rows[rows]
    last = rows if causal else last_rows[rows]
    before = observed_rows[observed_count]
    after = observed_rows[observed_count + 1]
    has_before = before >= first
    has_after = after <= last
    before = np.where(has_before, before, np.minimum(after, last))
    return GapEnds(rows, before, np.where(has_after, after, before), has_before, has_after)
