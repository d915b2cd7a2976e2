"""The protocol of Time-Series-Library (Wu et al., "TimesNet", ICLR 2023), without its overlapping windows."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from clwfbench.datasets.core.task import DatasetSplits
from clwfbench.datasets.protocols import series

WINDOW_LENGTH = 96


def get_spaced_starts(segment_sizes: Sequence[int], length: int) -> np.ndarray:
    """Return the starts of disjoint windows in one segment, with at least one row between them.

    The authors' windows start at every hour of the day. Adjacent windows would all start at midnight, which is easier.
    """
    [row_count] = segment_sizes
    window_count = (row_count + 1) // (length + 1)
    return np.arange(window_count) * (row_count - length) // max(1, window_count - 1)


def split_series(name: str, table: pd.DataFrame, train_end: int, validation_end: int, test_end: int) -> DatasetSplits:
    """Split `table` at the authors' row indices.

    They start each split one window before the previous one ends. Our validation split leaves out those shared rows.
    """
    test_start = validation_end - WINDOW_LENGTH
    tables = [table[:train_end], table[train_end:test_start], table[test_start:test_end]]
    return series.build_splits(name, tables, WINDOW_LENGTH, tables[0], get_spaced_starts)
