"""Split a user's table into training, validation and test windows that share no row."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from clwfbench.datasets.core.errors import DataError
from clwfbench.datasets.core.task import DatasetSplits
from clwfbench.datasets.core.windows import Windows, get_sliding_starts, get_tiled_starts, hash_arrays
from clwfbench.datasets.tables.options import TableOptions
from clwfbench.datasets.tables.outliers import detect_outliers
from clwfbench.datasets.tables.table import GriddedTable

TRAIN, VALIDATION, TEST = range(3)
MIN_ROWS = 40
MIN_SERIES_FOR_ID_SPLIT = 10
Sizes = Sequence[int] | np.ndarray  # The steps in each series.


def choose_window_length(sizes: Sizes, feature_count: int, options: TableOptions) -> int:
    """Return `options.window`, or else 48 steps or fewer if the table is short or very wide."""
    by_series = is_split_by_id(sizes, options)
    max_length = int(np.median(sizes)) // (1 if by_series else 10)
    if options.window and options.window > max(sizes) // (1 if by_series else 10):
        raise DataError(
            f"the series are too short for a window of {options.window} steps; try --window {max(2, max_length)}"
        )
    return options.window or max(2, min(48, max_length, max(8, 4800 // feature_count)))


def check_table_size(grid: np.ndarray, features: Sequence[str]) -> None:
    """Reject a table that is too small to train on."""
    if len(grid) < MIN_ROWS:
        raise DataError(f"the table has {len(grid)} time steps, and learning from it needs {MIN_ROWS}")
    counts = (~np.isnan(grid)).sum(axis=0)
    if counts.max() < MIN_ROWS // 4:
        raise DataError(
            f"column {features[counts.argmax()]!r} has only {counts.max()} of {len(grid)} values, and none has more; "
            f"learning needs {MIN_ROWS // 4}"
        )


def is_split_by_id(sizes: Sizes, options: TableOptions) -> bool:
    if options.split == "id" and len(sizes) < 3:
        raise DataError(f"a split by id needs three series, and the table has {len(sizes)}")
    return options.split == "id" or (options.split is None and len(sizes) >= MIN_SERIES_FOR_ID_SPLIT)


def _assign_consecutive_splits(count: int, validation_fraction: float, test_fraction: float) -> np.ndarray:
    """Return the split of `count` consecutive items: training, then validation, then test."""
    test = max(1, round(count * test_fraction))
    validation = max(1, round(count * validation_fraction))
    return np.repeat([TRAIN, VALIDATION, TEST], [max(0, count - validation - test), validation, test])[:count]


def assign_random_splits(
    grid: np.ndarray, block: np.ndarray, validation_fraction: float, test_fraction: float
) -> np.ndarray:
    """Return the split of each row, with whole blocks assigned at random. `block` has the block of each row."""
    splits = np.full(block[-1] + 1, TRAIN)
    # Training keeps the first value of each feature, or a rare one might be unknown to the model.
    observed_mask = ~np.isnan(grid)
    assignable = np.setdiff1d(block[observed_mask.any(axis=1)], block[observed_mask.argmax(axis=0)])
    splits[np.random.default_rng(0).permutation(assignable)] = _assign_consecutive_splits(
        len(assignable) + 1, validation_fraction, test_fraction
    )[1:]
    return splits[block]


def find_segments(sizes: Sizes, row_mask: np.ndarray, length: int) -> tuple[np.ndarray, list[int]]:
    """Return the selected rows as runs within one series. Runs shorter than a window are padded with -1."""
    rows = np.flatnonzero(row_mask)
    breaks = (np.diff(rows) > 1) | np.isin(rows[1:], np.cumsum(sizes))
    runs = np.diff(np.r_[0, np.flatnonzero(breaks) + 1, len(rows)])
    padded = np.maximum(runs, length)
    result = np.full(padded.sum(), -1)
    result[np.arange(len(rows)) + np.repeat(np.cumsum(padded - runs) - (padded - runs), runs)] = rows
    return result, padded.tolist()


def take_rows(grid: np.ndarray, rows: np.ndarray) -> np.ndarray:
    values = grid[rows]
    values[rows < 0] = np.nan
    return values


def take_times(times: np.ndarray | None, rows: np.ndarray) -> np.ndarray | None:
    return None if times is None else np.where(rows < 0, np.datetime64("NaT", "ms"), times[rows])


def build_dataset_splits(
    grid: np.ndarray, sizes: Sizes, times: np.ndarray | None, features: list[str], splits: np.ndarray, length: int
) -> DatasetSplits:
    """`splits` has the split of each row."""
    windows = []
    observed_mask = ~np.isnan(grid).all(axis=1)
    for split in TRAIN, VALIDATION, TEST:
        rows, runs = find_segments(sizes, splits == split, length)
        starts = (get_sliding_starts if split == TRAIN else get_tiled_starts)(runs, length)
        count = np.r_[0, (observed_mask[rows] & (rows >= 0)).cumsum()]
        starts = starts[count[starts + length] > count[starts]]
        windows.append(Windows(take_rows(grid, rows), starts, length, times=take_times(times, rows)))
    train, validation, test = windows
    subsample = Windows(train.rows, train.starts[:: len(train.starts) // 512 + 1], length)
    finite_grid = np.where(np.isnan(grid).all(axis=0), 0, grid)
    return DatasetSplits(
        name="the table",
        train=train,
        validation=validation,
        test=test,
        features=features,
        data_hash=hash_arrays(grid, np.array(sizes), splits, np.array(length)),
        units="z units",
        metric_scale=np.where(
            np.nanmax(finite_grid, axis=0) > np.nanmin(finite_grid, axis=0), np.nanstd(finite_grid, axis=0), 1.0
        ),
        metric_offset=np.nanmean(finite_grid, axis=0),
        natural_missing_mask=np.isnan(subsample.windows),
    )


def split_table(table: GriddedTable, name: str, options: TableOptions) -> DatasetSplits:
    """The test split is the end of each series, or some of many series. Spikes are in no split."""
    check_table_size(table.grid, table.features)
    grid = table.grid.copy()
    sizes = table.sizes
    fraction = options.held_out
    for column in grid.T:
        column[detect_outliers(column, sizes)] = np.nan
    length = choose_window_length(sizes, len(table.features), options)
    if is_split_by_id(sizes, options):
        splits = assign_random_splits(grid, np.repeat(np.arange(len(sizes)), sizes), fraction / 2, fraction)
    else:
        splits = np.concatenate([_assign_consecutive_splits(size, fraction / 2, fraction) for size in sizes])
    is_unobserved = np.isnan(grid[splits == TRAIN]).all(axis=0)
    if is_unobserved.any():
        column = table.features[is_unobserved.argmax()]
        raise DataError(f"column {column!r} has no value in the training split; leave it out with --text {column!r}")
    return replace(
        build_dataset_splits(grid, sizes, table.times, table.features, splits, length), name=name, may_drift=True
    )
