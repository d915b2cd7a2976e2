"""Infer the grid of steps: the step, summer time, working days, and event rows between the steps."""

import numpy as np
import pandas as pd

from clwfbench.datasets.core.errors import DataError
from clwfbench.datasets.tables import frequency, grid
from clwfbench.datasets.tables.frequency import DAY, HOUR, MAX_JITTER, MONTH, TimeStep, compute_intervals
from clwfbench.datasets.tables.options import TableOptions
from clwfbench.datasets.tables.parsing.parser import TableParser

ROUND_STEPS = np.array(
    [
        *(size * 10.0**power for power in range(-6, 0) for size in (1, 2, 5)),
        *(size * unit for unit in (1, 60) for size in (1, 2, 5, 10, 15, 30)),
        *(size * HOUR for size in (1, 2, 3, 4, 6, 12, 24, 7 * 24, 14 * 24)),
        *(size * MONTH for size in (1, 3, 6, 12, 60, 120)),
    ]
)
# One zone for each widely used rule of summer time.
ZONES = ["Europe/Berlin", "Europe/London", "Europe/Helsinki", "America/New_York", "Australia/Sydney"]
ZONES += ["Pacific/Auckland", "America/Santiago", "America/Sao_Paulo", "America/Mexico_City", "Asia/Jerusalem"]
MIN_WORKING_DAYS = 20
MAX_STEPS_PER_ROW = 8  # Of a suggested step that is shorter than the median interval.


def _round_step(size: float, has_dates: bool) -> TimeStep:
    sizes = ROUND_STEPS if has_dates else np.array([1, 2, 5, 10]) * 10 ** np.floor(np.log10(size))
    return TimeStep(float(sizes[np.abs(np.log(sizes / size)).argmin()]), has_dates)


def _count_irregular(times: np.ndarray, series: np.ndarray) -> int:
    intervals = compute_intervals(times, series)
    return int((np.abs(intervals - np.median(intervals)) > 600).sum()) if len(intervals) else 0


def _infer_summer_time_zone(times: np.ndarray, series: np.ndarray) -> str | None:
    """Return the zone whose clock changes explain the most irregular intervals, if any does."""
    if times.dtype.kind != "M" or not len(intervals := compute_intervals(times, series)):
        return None
    if not ((np.abs(np.abs(intervals - np.median(intervals)) - HOUR) < 300) | (intervals == 0)).any():
        return None
    counts: dict[str | None, int] = {None: _count_irregular(times, series)}
    for zone in ZONES:
        standard = frequency.to_standard_time(times, series, zone)
        if not np.isnat(standard).any() and (standard != times).any():
            counts[zone] = _count_irregular(standard, series)
    return min(counts, key=counts.__getitem__)


def _infer_schedule_step(intervals: np.ndarray, times: np.ndarray, series: np.ndarray) -> TimeStep | None:
    """Series with a common schedule, such as hours 0, 0.5, 1, 2, 24, lie on the greatest common divisor."""
    elapsed = pd.Series(frequency.to_numbers(times)).groupby(series).transform(lambda each: each - each.min())
    if series.max() < 1 or elapsed.round(6).nunique() > len(times) / 2:
        return None
    divisor = np.gcd.reduce(np.rint(intervals * 1e6).astype(np.int64)) / 1e6
    is_dense = divisor > 0 and intervals.sum() / divisor < 50 * len(times)
    return TimeStep(float(divisor), times.dtype.kind == "M") if is_dense else None


def infer_step(times: np.ndarray, series: np.ndarray) -> TimeStep | None:
    """Return the longest common interval of which all others are multiples, or None if the times are irregular."""
    has_dates = times.dtype.kind == "M"
    intervals = compute_intervals(times, series)
    intervals = intervals[intervals > 0]
    if not len(intervals):
        return TimeStep(DAY if has_dates else 1.0, has_dates)
    shortest = intervals.min()
    if has_dates and shortest >= 20 * DAY and np.median(intervals) >= 28 * DAY and (intervals % shortest).any():
        months = np.rint(compute_intervals(frequency.to_numbers(times, by_month=True), series) / MONTH).astype(int)
        if (months > 0).sum() == len(intervals):
            return TimeStep(np.gcd.reduce(months) * MONTH, True)
    for quantile in 0.5, 0.25, 0.1, 0.02:
        near = intervals[np.abs(intervals / np.quantile(intervals, quantile, method="lower") - 1) <= MAX_JITTER]
        step = _round_step(near.mean(), has_dates)
        if abs(step.size / near.mean() - 1) > 0.02 or np.ptp(near) == 0:
            step = TimeStep(float(f"{near.mean():.9g}"), has_dates)
        if (intervals < 10 * step.size).mean() > 0.5 and not frequency.find_off_grid(intervals, step.size).any():
            return step
    return _infer_schedule_step(intervals, times, series)


def _compute_coverage(times: np.ndarray, series: np.ndarray, step: TimeStep | None) -> float:
    """Return the fraction of the intervals that are one step long."""
    intervals = compute_intervals(times, series)
    return float((np.rint(intervals[intervals > 0] / step.size) == 1).mean()) if step and intervals.any() else 0.0


def infer_grid_column(parser: TableParser, options: TableOptions) -> None:
    """Set `grid_column` and `step` if a measurement has a regular grid that only rows without it depart from.

    Such rows record events, as a dividend does between weekly prices, or a dose between a sensor's readings.
    """
    schema = parser.schema
    times = parser.row_times
    if times is None or schema.time.header or schema.variable or options.step or len(schema.measurements) < 2:
        return
    series = parser.row_series
    step = infer_step(times, series)
    if options.not_structural or _compute_coverage(times, series, step) > 0.6:
        return
    counts = {name: int(parser.get_observed_mask(name).sum()) for name in schema.measurements}
    candidates = [name for name, count in counts.items() if max(4, len(times) / 2) <= count < len(times)]
    for name in sorted(candidates, key=lambda name: -counts[name])[:3]:
        anchor_mask = parser.get_observed_mask(name)
        anchor_step = infer_step(times[anchor_mask], series[anchor_mask])
        if anchor_step is None or (step and anchor_step.size < 1.5 * step.size):
            continue
        if _compute_coverage(times[anchor_mask], series[anchor_mask], anchor_step) > 0.6:
            schema.time.grid_column = name
            schema.time.step = str(anchor_step)
            return


def _suggest_step(times: np.ndarray, series: np.ndarray, groups: np.ndarray, parser: TableParser) -> str:
    """Return the options for a round step: one that keeps all rows apart, or else one near the median interval."""
    has_dates = times.dtype.kind == "M"
    intervals = compute_intervals(times, groups)
    intervals = intervals[intervals > 0] if intervals.any() else compute_intervals(times, series).max(keepdims=True)
    feature_count = len(parser.features)

    def try_step(size: float) -> tuple[TimeStep, np.ndarray, bool]:
        step = _round_step(size, has_dates)
        steps = frequency.compute_step_indices(times, series, step, round_to_step=True)
        merges_rows = bool(pd.DataFrame({"group": groups, "step": steps}).duplicated().any())
        return step, grid.compute_positions(steps, series, feature_count)[0], merges_rows

    size = float(np.median(intervals))
    step, positions, merges_rows = try_step(size)
    while grid.is_too_sparse(positions, feature_count) and size <= intervals.max():
        size *= 2
        step, positions, merges_rows = try_step(size)
    for divisor in (2, 4, 8) if merges_rows else ():
        finer, positions, finer_merges_rows = try_step(size / divisor)
        if not finer_merges_rows and positions.max() < MAX_STEPS_PER_ROW * len(times):
            return f"--step {finer}"
    return f"--step {step} --repeated mean" if merges_rows and not parser.schema.time.repeated else f"--step {step}"


def infer_grid(parser: TableParser, options: TableOptions) -> None:
    """Complete `parser.schema.time` with the grid of steps, or raise `DataError` with a step that works."""
    time = parser.schema.time
    time.repeated = options.repeated
    time.round_to_step = bool(options.step)
    time.step = options.step or time.step
    if (times := parser.get_local_times()) is None:
        return
    series = parser.expand_to_entries(parser.row_series)
    groups = parser.expand_to_entries(parser.row_groups)
    time.summer_time_zone = _infer_summer_time_zone(times, groups)
    times = parser.get_standard_times()
    assert times is not None
    if not time.step:
        if (step := infer_step(times, series)) is None:
            intervals = compute_intervals(times, groups)
            extremes = np.quantile(intervals[intervals > 0] if intervals.any() else intervals, [0, 1])
            shortest, longest = (TimeStep(float(f"{size:.7g}"), times.dtype.kind == "M") for size in extremes)
            raise DataError(
                f"the times are not evenly spaced: rows lie from {shortest} to {longest} apart. Pass "
                f"{_suggest_step(times, series, groups, parser)} to round them to a grid; every row keeps its own "
                "time and values"
            )
        time.step = str(step)
    if time.step == "1D" and not options.step:
        days = np.unique(times.astype("datetime64[D]"))
        time.working_days = len(days) >= MIN_WORKING_DAYS and bool(np.is_busday(days).all())
    try:
        parser.axis  # noqa: B018
    except grid.SparseGridError as error:
        raise DataError(f"{error}; pass {_suggest_step(times, series, groups, parser)}") from None
