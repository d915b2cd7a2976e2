"""Place entries on the grid of steps, one series after another."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from clwfbench.datasets.core.errors import DataError
from clwfbench.datasets.tables import frequency
from clwfbench.datasets.tables.frequency import TimeStep
from clwfbench.datasets.tables.readers import raw_table
from clwfbench.datasets.tables.schema import TimeSchema

MAX_UNTRUNCATED_STEPS = 200_000
TRUNCATED_OUTAGE_STEPS = 512  # If a grid would be nearly all outages, each keeps this many steps. No window is longer.


@dataclass(frozen=True)
class TimeAxis:
    """The rows of the grid.

    Attributes:
        positions: The row of the grid for each entry.
        sizes: The number of rows in each series.
        step_indices: For each row of the grid, the steps since the start of its series.
        times: For each row of the grid, its time if the table has dates.
    """

    positions: np.ndarray
    sizes: list[int]
    step_indices: np.ndarray
    times: np.ndarray | None
    step: TimeStep | None


def compute_positions(steps: np.ndarray, series: np.ndarray, feature_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the row of the grid for each entry, and the first row of each series."""
    order = frequency.sort_by_series(steps, series)
    starts_series = np.diff(series[order]) > 0
    increments = np.where(starts_series, 1, np.diff(steps[order]))
    total = increments.sum(dtype=float)
    if total > max(MAX_UNTRUNCATED_STEPS, 3 * len(steps)) or total * feature_count > raw_table.MAX_CELLS:
        increments = increments.clip(max=TRUNCATED_OUTAGE_STEPS + 1)
    positions = np.empty(len(steps), np.int64)
    positions[order] = np.r_[0, increments.cumsum()]
    return positions, positions[order][np.r_[True, starts_series]]


def is_too_sparse(positions: np.ndarray, feature_count: int) -> bool:
    row_count = int(positions.max()) + 1
    is_mostly_empty = row_count > max(50 * len(positions), MAX_UNTRUNCATED_STEPS // 10)
    return is_mostly_empty or row_count * feature_count > raw_table.MAX_CELLS


class SparseGridError(DataError):
    """The step is far shorter than the intervals between the rows."""


def _compute_steps(times: np.ndarray, series: np.ndarray, step: TimeStep, time: TimeSchema) -> np.ndarray:
    if time.working_days:
        days = times.astype("datetime64[D]")
        if step != TimeStep(frequency.DAY, has_dates=True) or not np.is_busday(days).all():
            raise DataError(f"working_days needs the step 1D and no rows on weekends, got the step {step}")
        return np.busday_count(pd.Series(times).groupby(series).transform("min").to_numpy("datetime64[D]"), days)
    if not (time.round_to_step or step.month_count):
        intervals = frequency.compute_intervals(times, series)
        if frequency.find_off_grid(intervals[intervals > 0], step.size).any():
            raise DataError(f"the times do not lie on the step {step}; change it, or set time.round_to_step = true")
    return frequency.compute_step_indices(times, series, step, time.round_to_step)


def build_axis(
    times: np.ndarray | None, series: np.ndarray, groups: np.ndarray, feature_count: int, time: TimeSchema
) -> TimeAxis:
    """Build the axis from the time and the series of each entry.

    `groups` are the series and, in a long table, their variables. Without times, a group's entries are its steps.
    """
    step = None
    if times is None:
        if time.step:
            raise DataError(f"the step {time.step} was given, but the table has no time column")
        steps = pd.Series(groups).groupby(groups).cumcount().to_numpy()
    else:
        if not time.step:
            raise DataError("time.step is required if the table has a time")
        step = TimeStep.from_text(time.step, times.dtype.kind == "M")
        steps = _compute_steps(times, series, step, time)
    positions, starts = compute_positions(steps, series, feature_count)
    row_count = int(positions.max()) + 1
    if times is not None and is_too_sparse(positions, feature_count):
        raise SparseGridError(f"the {len(positions):,} rows are spread over {row_count:,} steps of {step}")
    raw_table.check_size(row_count, feature_count)
    order = np.argsort(positions, kind="stable")

    def interpolate_rows(values: np.ndarray) -> np.ndarray:
        return np.interp(np.arange(row_count), positions[order], values[order]).round().astype(np.int64)

    grid_times = None
    if times is not None and times.dtype.kind == "M":
        grid_times = interpolate_rows(times.astype("datetime64[ms]").astype(np.int64)).astype("datetime64[ms]")
    return TimeAxis(positions, np.diff(starts, append=row_count).tolist(), interpolate_rows(steps), grid_times, step)


def write_values(
    target: np.ndarray, positions: np.ndarray, values: np.ndarray, repeated: str | None
) -> tuple[int, int] | None:
    """Write one feature into its column of the grid, aggregating the entries of a step by `repeated`.

    Returns:
        Two entries that disagree at one step if `repeated` is None, else None.
    """
    observed = np.flatnonzero(~np.isnan(values))
    positions = positions[observed]
    values = values[observed]
    target[positions] = values
    differs = target[positions] != values
    if differs.any():
        if not repeated:
            first = int(differs.argmax())
            return observed[first], observed[np.flatnonzero(positions == positions[first])[-1]]
        aggregated = pd.Series(values).groupby(positions).agg(repeated)
        target[aggregated.index.to_numpy()] = aggregated.to_numpy()
    return None
