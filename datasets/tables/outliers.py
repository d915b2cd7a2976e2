"""Detect the spikes of a column: values so few, and so far from their neighbours, that nothing should learn them."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

FILTER_SIZE = 7  # A run of more than half this length is a level shift.
MAX_OUTLIER_FRACTION = 0.02
MIN_RESIDUAL_RATIO = 5  # To the next largest residual. Heavy tails, as of rain, have no such break.
EXTREME_RATIO = 100  # To a large change between rows. Beyond it a value needs no break.


def detect_outliers(column: np.ndarray, sizes: Sequence[int] | np.ndarray) -> np.ndarray:
    """Return the rows of the spikes in `column`, which holds consecutive series of these `sizes`."""
    rows = np.flatnonzero(~np.isnan(column))
    counts = np.diff(np.searchsorted(rows, np.cumsum(sizes)), prepend=0)
    rows = rows[np.repeat(counts >= FILTER_SIZE, counts)]
    values = column[rows]
    changes = np.abs(np.diff(values))
    if not changes.any():
        return rows[:0]
    large_change = np.quantile(changes[changes > 0], 0.75, method="lower")
    residuals = np.abs(values - ndimage.median_filter(values, FILTER_SIZE, mode="mirror"))
    max_count = max(2, int(MAX_OUTLIER_FRACTION * len(rows)))
    largest = np.sort(np.partition(residuals, -max_count - 1)[-max_count - 1 :]).clip(min=2 * large_change)
    is_break = largest[1:] > MIN_RESIDUAL_RATIO * largest[:-1]
    is_break |= largest[1:] > EXTREME_RATIO * max(large_change, largest[0])
    outlier_mask = residuals >= largest[1:][is_break].min(initial=np.inf)
    if outlier_mask.any():  # Where a column moves fast, as at the end of steep growth, a large residual is ordinary.
        local_changes = ndimage.median_filter(np.r_[changes[0], changes], 3 * FILTER_SIZE, mode="mirror")
        outlier_mask &= residuals > 2 * MIN_RESIDUAL_RATIO * local_changes
    return rows[outlier_mask]
