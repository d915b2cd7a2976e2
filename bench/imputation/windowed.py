"""A trained method on a whole table. Its estimates in overlapping windows are cross-faded, so they do not jump."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from clwfbench.bench.evaluation import fit_method, iterate_sample_batches
from clwfbench.datasets.core.windows import get_tiled_starts
from clwfbench.datasets.masking import tasks
from clwfbench.datasets.tables import splitting
from clwfbench.methods.base import Method, Runtime, State
from clwfbench.methods.ensemble.base_estimators import interpolate_columns
from clwfbench.methods.ensemble.columns import FeatureProfile
from clwfbench.methods.ensemble.grid import SeriesGrid
from clwfbench.methods.preprocessing.instance_normalization import InstanceNormalizedImputer
from clwfbench.methods.variants import Variant

PADDING = -1  # The row index of a window's positions outside its series.


@dataclass(frozen=True)
class FittedModel:
    """What a model file holds of a trained method."""

    variant: Variant
    state: State


def train_method(
    variant: Variant,
    grid: SeriesGrid,
    profiles: Sequence[FeatureProfile],
    splits: np.ndarray,
    window_length: int,
    runtime: Runtime,
    seed: int,
) -> Method:
    """Fit a method on `grid`. `splits` has the split of each row. Built-in methods get instance normalization."""
    values = grid.values
    if variant.schema.scales_locally:
        values = np.column_stack([column.values for column in interpolate_columns(grid, profiles)])
    names = [profile.name for profile in profiles]
    dataset = splitting.build_dataset_splits(values, grid.sizes, grid.times, names, splits, window_length)
    task = tasks.build_table_task(replace(dataset, may_drift=True), "point", 0.1, seed)
    method = fit_method(variant, *task.fit_inputs, runtime).method
    for instance in (method, getattr(method, "inner", method)):
        instance.runtime = Runtime(runtime.device)  # From here on, the caller reports the progress.
    return method


@dataclass(frozen=True)
class WindowedMember:
    """A fitted method as a `holdout.Member`.

    Attributes:
        isolates_windows: Whether each call of the method gets one window, so that no later window can affect it.
    """

    variant: Variant
    method: Method
    window_length: int
    profiles: Sequence[FeatureProfile]
    seed: int
    isolates_windows: bool = False

    @property
    def fitted_model(self) -> FittedModel:
        """The method's settings and state."""
        return FittedModel(self.variant, self.method.state())

    def _select_windows(self, grid: SeriesGrid, row_mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows, (windows, time), of windows that cover `row_mask`, and the weight of each position."""
        length = self.window_length
        positions = np.arange(length)
        if grid.is_causal:  # Each row is the last of its own window.
            last_rows = np.flatnonzero(row_mask)[:, None]
            windows = last_rows - positions[::-1]
            return np.where(windows < grid.first_rows[last_rows], PADDING, windows), 1.0 * (positions == length - 1)
        rows, sizes = splitting.find_segments(grid.sizes, np.ones(len(row_mask), bool), length)
        windows = rows[get_tiled_starts(sizes, length, max(1, length // 2))[:, None] + positions]
        return windows[np.r_[row_mask, False][windows].any(axis=1)], np.sin(np.pi * (positions + 0.5) / length) ** 2

    def _take_windows(self, grid: SeriesGrid, windows: np.ndarray) -> tuple[np.ndarray, np.ndarray | float]:
        """Return the method's input, (windows, time, columns), and the shift, (columns,), that was subtracted from it.

        Instance normalization sees one window, and so gets two facts from the whole grid. A column whose median has
        left the trained range is shifted back. And where a long gap in a drifting column extends beyond the window,
        the window's end holds the linear interpolation across that gap.
        """
        if not isinstance(self.method, InstanceNormalizedImputer):
            return splitting.take_rows(grid.values, windows), 0.0
        location_scale = self.method.statistics
        columns = interpolate_columns(grid, self.profiles)
        medians = np.array([np.median(column.complete) for column in columns])
        shift = 0.0 if grid.is_causal else location_scale.compute_offset(medians)
        observed = splitting.take_rows(np.column_stack([column.values for column in columns]) - shift, windows)
        long_gaps = np.full(grid.values.shape, np.nan)
        for index, column in enumerate(columns):
            rows = column.gaps.rows[column.gaps.length >= self.window_length / 2]
            long_gaps[rows, index] = column.complete[rows]
        ends = [0] if grid.is_causal else [0, -1]
        interpolated = splitting.take_rows(long_gaps - shift, windows[:, ends])
        drifting_mask = location_scale.low == location_scale.high
        # A column without a trend needs this only in a window that has no value to infer its location from.
        empty_mask = np.isnan(observed).all(axis=1, keepdims=True)
        anchor_mask = ~np.isnan(interpolated) & (location_scale.trend_mask | (empty_mask & drifting_mask))
        observed[:, ends] = np.where(anchor_mask, interpolated, observed[:, ends])
        return observed, shift

    def __call__(self, grid: SeriesGrid, row_mask: np.ndarray) -> np.ndarray:
        """Return the median of the method's samples, (rows, columns). Rows outside `row_mask` may be NaN."""
        row_count, column_count = grid.values.shape
        if not row_mask.any():
            return np.full(grid.values.shape, np.nan)
        windows, taper = self._select_windows(grid, row_mask)
        observed, shift = self._take_windows(grid, windows)
        times = splitting.take_times(grid.times, windows)
        totals = np.zeros((row_count + 1, column_count))  # The last row collects the padding.
        weights = np.zeros(row_count + 1)
        group_size = 1 if self.isolates_windows else len(windows)
        for start in range(0, len(windows), group_size):
            group = slice(start, start + group_size)
            arguments = (observed[group], self.variant.samples, self.seed, None if times is None else times[group])
            for batch, samples in iterate_sample_batches(self.method, self.variant.label, *arguments):
                estimates = observed[group][batch].copy()
                missing_mask = np.isnan(estimates)
                estimates[missing_mask] = np.median(samples[:, missing_mask], axis=0)
                rows = windows[group][batch]
                np.add.at(totals, rows, taper[:, None] * estimates)
                np.add.at(weights, rows, np.broadcast_to(taper, rows.shape))
        return totals[:-1] / np.where(weights > 0, weights, np.nan)[:-1, None] + shift
