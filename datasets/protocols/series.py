"""The part that TSI-Bench and Time-Series-Library share: one long series, split by time, with metrics in z units."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from clwfbench.datasets.core.task import DatasetSplits
from clwfbench.datasets.core.windows import Windows, get_sliding_starts, get_tiled_starts, hash_arrays

UNITS = "training z units"


def validate_shape(table: pd.DataFrame, row_count: int, column_count: int) -> pd.DataFrame:
    """Return `table` as floats, or raise a `ValueError` if it has another shape."""
    if table.shape != (row_count, column_count):
        raise ValueError(
            f"expected {row_count:,} rows of {column_count} values, found {len(table):,} of {table.shape[1]}"
        )
    return table.astype(float)


def build_windows(
    segments: Sequence[pd.DataFrame], length: int, get_starts: Callable[[Sequence[int], int], np.ndarray]
) -> Windows:
    """Return windows of `length` rows over `segments`, which are tables with a time index."""
    table = pd.concat(segments)
    sizes = [len(segment) for segment in segments]
    rows = np.ascontiguousarray(table)
    return Windows(rows, get_starts(sizes, length), length, times=table.index.to_numpy(), segment_sizes=sizes)


def build_splits(
    name: str,
    tables: Sequence[pd.DataFrame],
    length: int,
    scaling_table: pd.DataFrame,
    get_evaluation_starts: Callable[[Sequence[int], int], np.ndarray] = get_tiled_starts,
) -> DatasetSplits:
    """Return the data set `name` from its training, validation and test `tables`.

    Training windows start at every row. Metrics are in the z units of `scaling_table`.
    """
    train = build_windows(tables[:1], length, get_sliding_starts)
    validation = build_windows(tables[1:2], length, get_evaluation_starts)
    test = build_windows(tables[2:], length, get_evaluation_starts)
    return DatasetSplits(
        name=name,
        train=train,
        validation=validation,
        test=test,
        features=list(scaling_table.columns),
        data_hash=hash_arrays(train.rows, validation.rows, test.rows),
        units=UNITS,
        metric_scale=scaling_table.std(ddof=0).to_numpy(),
        metric_offset=scaling_table.mean().to_numpy(),
        natural_missing_mask=np.isnan(train.subsample_windows(1024)),
    )
