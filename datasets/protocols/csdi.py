"""The protocol of CSDI (Tashiro et al., NeurIPS 2021): its splits of PM2.5, and its folds and targets of PhysioNet."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from clwfbench.datasets.core.errors import DataError
from clwfbench.datasets.core.windows import Windows, get_sliding_starts, get_tiled_starts
from clwfbench.datasets.protocols import series

PM25_WINDOW_LENGTH = 36
TRAIN_MONTHS = (2, 4, 5, 7, 8, 10, 11)
VALIDATION_MONTHS = (1,)
TEST_MONTHS = (3, 6, 9, 12)
# The test masks are copies of the natural missing masks of the other training months and of January.
HISTORICAL_MONTHS = (2, 5, 8, 11)

SEED = 1
FOLD_COUNT = 5
TRAIN_STAY_COUNT = 2797


def build_month_windows(table: pd.DataFrame, months: Sequence[int], sliding: bool = False) -> Windows:
    """Return windows that tile each of `months` of an hourly `table`, or that start at every hour if `sliding`."""
    segments = [table[table.index.month == month] for month in months]
    return series.build_windows(segments, PM25_WINDOW_LENGTH, get_sliding_starts if sliding else get_tiled_starts)


def get_fold_indices(fold: int, stay_count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the indices of the training, validation and test stays of a fold."""
    if fold >= FOLD_COUNT:
        raise DataError(f"PhysioNet has {FOLD_COUNT} folds, so at most {FOLD_COUNT} trials; got trial index {fold}")
    order = np.random.RandomState(SEED).permutation(stay_count)
    test_slice = slice(int(fold * 0.2 * stay_count), int((fold + 1) * 0.2 * stay_count))
    remaining = np.random.RandomState(SEED).permutation(np.delete(order, test_slice))
    return remaining[:TRAIN_STAY_COUNT], remaining[TRAIN_STAY_COUNT:], order[test_slice]


def draw_target_mask(values: np.ndarray, ratio: float) -> np.ndarray:
    """Return a mask of `ratio` of each stay's observed cells. `values` and the mask are (stays, time, features)."""
    rng = np.random.RandomState(SEED)
    mask = np.zeros((len(values), values[0].size), bool)
    for stay_values, stay_mask in zip(values, mask, strict=True):
        observed_indices = np.flatnonzero(~np.isnan(stay_values))
        stay_mask[rng.choice(observed_indices, int(len(observed_indices) * ratio), replace=False)] = True
    return mask.reshape(values.shape)
