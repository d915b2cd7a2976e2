"""Concatenated series on a regular time grid, and the position of each missing cell in its gap."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd

from clwfbench.methods.preprocessing.interpolation import GapEnds, find_gap_ends

# A cell's effective gap length is the length of the gap whose middle cell is as hard to interpolate. These are the
# upper limits of its length classes. A gap class is the length class, plus LENGTH_CLASS_COUNT if the gap has an
# observed value on one side only. UNANCHORED is the gap class of a cell with no observed value on either side.
LENGTH_CLASS_LIMITS = np.array([1, 4, 12, 36, 108, 324])
LENGTH_CLASS_COUNT = len(LENGTH_CLASS_LIMITS) + 1
UNANCHORED = 2 * LENGTH_CLASS_COUNT
GAP_CLASS_COUNT = UNANCHORED + 1


@dataclass(frozen=True)
class SeriesGrid:
    """The values of one or more series, concatenated along the rows.

    Attributes:
        values: (rows, columns), NaN where missing.
        sizes: The row count of each series.
        step_indices: (rows,), the time of each row in steps. Seasonal phases are counted from step 0.
        step_seconds: The duration of a step, if it is known.
        times: (rows,) datetime64, if the rows have dates.
        outlier_rows: For each column, the rows that `get_column` and `take_rows` return as missing. This saves a
            second copy of a large table.
        scope: The rows that a cell's estimate may use besides fitted parameters: the whole "table", the cell's own
            "series", or the "past" of that series up to the cell's row.
    """

    values: np.ndarray
    sizes: np.ndarray
    step_indices: np.ndarray
    step_seconds: float | None = None
    times: np.ndarray | None = None
    outlier_rows: Sequence[np.ndarray] = ()
    scope: Literal["table", "series", "past"] = "table"

    @property
    def is_causal(self) -> bool:
        """Whether no estimate may use a later row."""
        return self.scope == "past"

    @cached_property
    def series_indices(self) -> np.ndarray:
        """(rows,), the index of each row's series."""
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    @cached_property
    def first_rows(self) -> np.ndarray:
        """(rows,), the first row of each row's series."""
        return np.repeat(np.cumsum(self.sizes) - self.sizes, self.sizes)

    @cached_property
    def last_rows(self) -> np.ndarray:
        """(rows,), the last row of each row's series."""
        return np.repeat(np.cumsum(self.sizes) - 1, self.sizes)

    def get_column(self, index: int) -> np.ndarray:
        """Return a copy of a column, without its outliers."""
        values = self.values[:, index].copy()
        if self.outlier_rows:
            values[self.outlier_rows[index]] = np.nan
        return values

    def take_rows(self, rows: np.ndarray) -> "SeriesGrid":
        """Return a copy of these ascending rows, without outliers."""
        sizes = np.unique(self.first_rows[rows], return_counts=True)[1]
        times = None if self.times is None else self.times[rows]
        values = self.values[rows]
        for index, outlier_rows in enumerate(self.outlier_rows):
            values[np.isin(rows, outlier_rows), index] = np.nan
        return SeriesGrid(values, sizes, self.step_indices[rows], self.step_seconds, times, scope=self.scope)

    def split_series(self, rows: np.ndarray) -> "SeriesGrid":
        """Return the grid with a new series starting at each of these rows."""
        return replace(self, sizes=np.diff(np.union1d(np.r_[0, np.cumsum(self.sizes)], rows)).astype(int))

    def iterate_chunks(self, max_rows: int, margin: int) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield consecutive row ranges, each with its context rows: itself, its margins and the ends of its gaps."""
        row_count = len(self.values)
        if row_count <= max_rows:
            yield slice(0, row_count), np.arange(row_count)
            return
        borders = np.linspace(0, row_count, -(-row_count // max_rows) + 1).astype(int)
        starts = (borders[:-1] - margin).clip(min=0)
        stops = (borders[1:] + margin).clip(max=row_count)
        ends = [self.first_rows[starts], self.last_rows[stops - 1]]
        for column_index in range(self.values.shape[1]):
            observed_rows = np.flatnonzero(~np.isnan(self.get_column(column_index)))
            if len(observed_rows):
                ends.append(observed_rows.take(np.searchsorted(observed_rows, starts) - 1, mode="clip"))
                ends.append(observed_rows.take(np.searchsorted(observed_rows, stops), mode="clip"))
        for index, outer_rows in enumerate(np.array(ends).T):
            yield slice(*borders[index : index + 2]), np.union1d(np.arange(starts[index], stops[index]), outer_rows)

    def compute_prefix_sums(self, values: np.ndarray) -> np.ndarray:
        """Return exclusive prefix sums of `values`, (rows,) or (rows, columns). Index them with `get_sum_indices`.

        In a causal grid they restart in each series, so that not even rounding errors depend on another one's future.
        """
        if not self.is_causal or len(self.sizes) == 1:
            sums = np.zeros((len(values) + 1, *values.shape[1:]))
            np.cumsum(values, axis=0, out=sums[1:])
            return sums
        sums = np.zeros((len(values) + len(self.sizes), *values.shape[1:]))
        inclusive_sums = pd.DataFrame(values).groupby(self.series_indices).cumsum().to_numpy()
        sums[self.get_sum_indices(np.arange(len(values))) + 1] = inclusive_sums.reshape(values.shape)
        return sums

    def get_sum_indices(self, rows: np.ndarray) -> np.ndarray:
        """Return the indices of the prefix sums that end before `rows`. The next index includes the row."""
        return rows + self.series_indices[rows] if self.is_causal else rows


@dataclass(frozen=True)
class Gaps(GapEnds):
    """The missing cells of one column. Fields are (cells,).

    Attributes:
        start: The first row of the cell's gap.
        length: The length of that gap in steps; in a causal grid, up to the cell.
        effective_length: See LENGTH_CLASS_LIMITS.
        gap_class: See LENGTH_CLASS_LIMITS.
    """

    start: np.ndarray
    length: np.ndarray
    effective_length: np.ndarray
    gap_class: np.ndarray

    @classmethod
    def from_column(cls, grid: SeriesGrid, column: np.ndarray) -> "Gaps":
        """Locate the missing cells of `column`, (rows,), which has the rows of `grid`."""
        ends = find_gap_ends(column, grid.first_rows, grid.last_rows, grid.is_causal)
        rows = ends.rows
        steps = grid.step_indices
        first = grid.first_rows[rows]
        last = rows if grid.is_causal else grid.last_rows[rows]
        first_step = np.where(ends.has_before, steps[ends.before] + 1, steps[first])
        last_step = np.where(ends.has_after, steps[ends.after] - 1, steps[last])
        left = np.abs(steps[rows] - steps[ends.before])
        right = np.abs(steps[ends.after] - steps[rows])
        two_sided_mask = ends.has_before & ends.has_after
        # The variance of a Brownian bridge is left * right / (left + right), and that of a random walk is left.
        variance = np.where(two_sided_mask, left * right / np.maximum(left + right, 1), left)
        effective_length = (4 * variance).clip(min=2) - 1
        gap_class = np.searchsorted(LENGTH_CLASS_LIMITS, effective_length) + LENGTH_CLASS_COUNT * ~two_sided_mask
        return cls(
            **vars(ends),
            start=np.where(ends.has_before, ends.before + 1, first),
            length=last_step - first_step + 1,
            effective_length=effective_length,
            gap_class=np.where(ends.has_before | ends.has_after, gap_class, UNANCHORED),
        )


@dataclass(frozen=True)
class InterpolatedColumn:
    """One column with linear interpolation in its gaps, which is the baseline of all estimates.

    Attributes:
        values: (rows,), NaN where missing.
        linear: (cells,), the interpolation of each missing cell. In a causal grid it equals LOCF.
        complete: (rows,), `values` with `linear` in the gaps.
    """

    values: np.ndarray
    gaps: Gaps
    linear: np.ndarray
    complete: np.ndarray

    @classmethod
    def from_values(cls, grid: SeriesGrid, values: np.ndarray, gaps: Gaps, default: float) -> "InterpolatedColumn":
        """Interpolate `values`. Unanchored cells get `default`."""
        linear = np.where(gaps.gap_class == UNANCHORED, default, gaps.interpolate_linearly(values, grid.step_indices))
        complete = values.copy()
        complete[gaps.rows] = linear
        return cls(values, gaps, linear, complete)
