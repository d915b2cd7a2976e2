"""The seasonal periods of a column, and its seasonal profile as a local average over nearby cycles."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import fft, ndimage

from clwfbench.methods.ensemble.arrays import Array
from clwfbench.methods.ensemble.grid import InterpolatedColumn, SeriesGrid

DAY_SECONDS = 86_400
CALENDAR_SECONDS = (DAY_SECONDS, 7 * DAY_SECONDS, 365.25 * DAY_SECONDS)
BANDWIDTH = 6  # The standard deviation, in cycles, of the Gaussian kernel that weights nearby cycles.
FITTED_MEAN_WEIGHT = 0.5  # In cycles. In a causal grid, the fitted means are averaged with the previous cycles.
MIN_CORRELATION = 0.15  # Between a profile and the values, for the profile to be used.
MIN_REST_RATE = 0.97


def _get_max_period(grid: SeriesGrid) -> float:
    return np.median(np.repeat(grid.sizes, grid.sizes)) / 2


def list_calendar_periods(grid: SeriesGrid) -> list[float]:
    """Return the day, week and year in steps, as far as they fit twice into a typical series."""
    periods = [seconds / grid.step_seconds for seconds in CALENDAR_SECONDS] if grid.step_seconds else []
    periods = [round(period) if abs(period - round(period)) < 0.02 else period for period in periods]
    return [period for period in periods if 3 <= period <= _get_max_period(grid)]


def find_periods(grid: SeriesGrid, complete: np.ndarray) -> list[float]:
    """Return the periods in steps, ascending: the calendar's, and the dominant period of `complete`, (rows,)."""
    periods = list_calendar_periods(grid)
    dominant = _find_dominant_period(complete[: 2**16], _get_max_period(grid))
    if dominant and not any(_is_harmonic(dominant, period) for period in periods):
        periods.append(dominant)
    return sorted(periods)


def _is_harmonic(period: float, fundamental: float) -> bool:
    ratio = fundamental / period
    return abs(ratio - round(ratio)) < 0.03 and 1 < 1.1 * ratio < 5


def _find_dominant_period(values: np.ndarray, max_period: float) -> float | None:
    """Return the period of the most powerful spectral peak among those far above their surroundings."""
    steps = np.diff(values)
    if len(steps) < 24:
        return None
    steps = steps.clip(*np.quantile(steps, [0.002, 0.998]))
    steps = (steps - steps.mean()) * np.hanning(len(steps))
    power = np.abs(fft.rfft(steps)) ** 2
    frequencies = np.arange(len(power))
    peak_mask = power > 30 * ndimage.median_filter(power, 41, mode="mirror")
    peak_mask &= (frequencies >= max(4, len(steps) / max_period)) & (frequencies <= len(steps) / 3)
    if not peak_mask.any():
        return None
    best = np.argmax(peak_mask * power / np.maximum(frequencies, 1) ** 2)
    neighborhood = slice(best - 2, best + 3)
    frequency = np.average(frequencies[neighborhood], weights=power[neighborhood])
    integer_period = round(len(steps) / frequency)
    return integer_period if abs(len(steps) / integer_period - frequency) < 0.5 else len(steps) / frequency


def _get_phases(grid: SeriesGrid, period: float) -> np.ndarray:
    return (grid.step_indices % period).astype(int)


def _smooth_phases(table: np.ndarray) -> np.ndarray:
    """Smooth along the last axis, which holds the phases, if the period is long."""
    phase_count = table.shape[-1]
    if phase_count < 72:
        return table
    return ndimage.uniform_filter1d(table, min(phase_count // 72, 7) * 2 + 1, axis=-1, mode="wrap")


def _average_other_cycles(
    grid: SeriesGrid, values: np.ndarray, period: float, smooth: bool
) -> tuple[np.ndarray, np.ndarray]:
    phases = _get_phases(grid, period)
    phase_count = int(np.ceil(period))
    new_cycle_mask = np.diff(grid.step_indices // period, prepend=0) != 0
    cycles = np.cumsum(new_cycle_mask | (grid.first_rows == np.arange(len(phases))))
    if cycles[-1] * phase_count > 20 * len(phases):  # The series are much shorter than the period.
        return np.zeros(len(phases)), np.zeros(len(phases))
    observed_mask = ~np.isnan(values)
    table = np.zeros((2, cycles[-1] + 1, phase_count))
    table[:, cycles, phases] = np.where(observed_mask, values, 0), observed_mask
    if smooth:
        table = _smooth_phases(table)
    distances = np.arange(-4 * BANDWIDTH, 4 * BANDWIDTH + 1)
    kernel = np.exp(-0.5 * (distances / BANDWIDTH) ** 2) * (distances != 0)
    # All cycles get a small weight, which decides where the nearby ones are missing, as in a long gap.
    overall = (table.sum(axis=1, keepdims=True) - table) * min(0.05, 1 / cycles[-1])
    total, weight = (ndimage.correlate1d(table, kernel, axis=1, mode="constant") + overall)[:, cycles, phases]
    return total / np.maximum(weight, 1e-9), weight


def _average_previous_cycles(
    grid: SeriesGrid, values: np.ndarray, period: float, fitted_means: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    total = FITTED_MEAN_WEIGHT * fitted_means
    weight = np.zeros(len(values))
    for distance in range(1, 3 * BANDWIDTH):
        lag = round(distance * period)
        usable_mask = ~np.isnan(values[:-lag]) & (grid.first_rows[lag:] == grid.first_rows[:-lag])
        usable_mask &= grid.step_indices[lag:] - grid.step_indices[:-lag] == lag
        kernel = np.exp(-0.5 * (distance / BANDWIDTH) ** 2)
        total[lag:] += kernel * np.where(usable_mask, values[:-lag], 0)
        weight[lag:] += kernel * usable_mask
    return total / (weight + FITTED_MEAN_WEIGHT), weight


@dataclass(frozen=True)
class PhaseMeans:
    """The mean of some values at each phase of a period, which is in steps."""

    period: float
    means: Array
    smooth: bool

    @classmethod
    def from_values(cls, grid: SeriesGrid, values: np.ndarray, period: float, smooth: bool) -> "PhaseMeans":
        """Average `values`, (rows,), by phase. With `smooth`, neighboring phases of a long period are pooled."""
        observed_mask = ~np.isnan(values)
        phases = _get_phases(grid, period)[observed_mask]
        phase_count = int(np.ceil(period))
        table = np.array([np.bincount(phases, weights, phase_count) for weights in (values[observed_mask], None)])
        total, count = _smooth_phases(table) if smooth else table
        return cls(period, total / np.maximum(count, 1e-9), smooth)

    def average_locally(self, grid: SeriesGrid, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's mean of `values` at its phase in the other cycles within scope, and their total weight."""
        if grid.scope == "table":
            return _average_other_cycles(grid, values, self.period, self.smooth)
        fitted_means = self.means[_get_phases(grid, self.period)]
        if grid.is_causal:
            return _average_previous_cycles(grid, values, self.period, fitted_means)
        return fitted_means, np.ones(len(values))


@dataclass(frozen=True)
class SeasonalComponent:
    """One period of a seasonal profile. Detrended values are centered on `center` and clipped to `low` and `high`."""

    phase_means: PhaseMeans
    center: float
    low: float
    high: float
    shrinkage_weight: float = 1.0

    def predict_profile(self, grid: SeriesGrid, detrended: np.ndarray) -> np.ndarray:
        """Return (rows,), from the detrended values of `grid`."""
        clipped = (detrended - self.center).clip(self.low, self.high)
        return self.shrinkage_weight * self.phase_means.average_locally(grid, clipped)[0]


def _detrend_values(grid: SeriesGrid, values: np.ndarray, complete: np.ndarray, period: float) -> np.ndarray:
    """Subtract a moving average over one period, which is trailing in a causal grid."""
    rows = np.arange(len(values))
    width = round(period)
    if grid.is_causal:
        starts = np.maximum(rows - width + 1, grid.first_rows)
        sums = grid.compute_prefix_sums(complete)
        return values - (sums[grid.get_sum_indices(rows) + 1] - sums[grid.get_sum_indices(starts)]) / (
            rows - starts + 1
        )
    observed_mask = ~np.isnan(values)
    interpolated = np.interp(rows, rows[observed_mask], values[observed_mask])
    return values - ndimage.uniform_filter1d(interpolated, width, mode="reflect")


def fit_profile(
    grid: SeriesGrid, values: np.ndarray, complete: np.ndarray, periods: Sequence[float]
) -> tuple[list[SeasonalComponent], np.ndarray]:
    """Fit a component for each period in turn, shrunk by how well it predicts the values.

    Args:
        values: (rows,), NaN where missing.
        complete: `values` with interpolated gaps.

    Returns:
        The components that predict the values, and their sum, (rows,).
    """
    components = []
    profile = np.zeros(len(values))
    observed_mask = ~np.isnan(values)
    for period in periods:
        detrended = _detrend_values(grid, values - profile, complete - profile, period)
        low, center, high = np.quantile(detrended[observed_mask][:: len(values) // 8192 + 1], [0.02, 0.5, 0.98])
        limits = (2 * (low - center), 2 * (high - center))
        clipped = (detrended - center).clip(*limits)
        component = SeasonalComponent(PhaseMeans.from_values(grid, clipped, period, smooth=True), center, *limits)
        prediction = component.predict_profile(grid, detrended)
        predicted = prediction[observed_mask] - prediction[observed_mask].mean()
        actual = clipped[observed_mask] - clipped[observed_mask].mean()
        if predicted @ actual > MIN_CORRELATION * np.sqrt((predicted @ predicted) * (actual @ actual)):
            components.append(
                replace(component, shrinkage_weight=min(1.0, predicted @ actual / (predicted @ predicted)))
            )
            profile += components[-1].shrinkage_weight * prediction
    return components, profile


def predict_profile(
    grid: SeriesGrid, values: np.ndarray, complete: np.ndarray, components: Sequence[SeasonalComponent]
) -> np.ndarray:
    """Return the sum, (rows,), of components that `fit_profile` fitted on another grid."""
    profile = np.zeros(len(values))
    for component in components:
        period = component.phase_means.period
        # A grid of independent series uses only the fitted means, and a column of it may have no value to detrend.
        is_fitted_only = grid.scope == "series"
        detrended = values if is_fitted_only else _detrend_values(grid, values - profile, complete - profile, period)
        profile += component.predict_profile(grid, detrended)
    return profile


def _mark_bound(column: InterpolatedColumn, bound: float) -> np.ndarray:
    return np.where(np.isnan(column.values), np.nan, column.values == bound)


def fit_rest_rates(
    grid: SeriesGrid, column: InterpolatedColumn, bound: float, periods: Sequence[float]
) -> list[PhaseMeans]:
    """Find the periods in which a column rests at `bound` at some phases and not at others, like solar power.

    Returns:
        For each such period, the fraction of values at `bound` by phase.
    """
    indicator = _mark_bound(column, bound)
    if not np.nanmean(indicator) > 0.05:
        return []
    rest_rates = []
    for period in periods:
        rates = PhaseMeans.from_values(grid, indicator, period, smooth=False)
        phases = _get_phases(grid, period)
        by_phase = np.bincount(phases, rates.average_locally(grid, indicator)[0]) / np.maximum(np.bincount(phases), 1)
        if by_phase.min() < 0.5 and by_phase.max() > MIN_REST_RATE:
            rest_rates.append(rates)
    return rest_rates


def predict_rest_mask(
    grid: SeriesGrid, column: InterpolatedColumn, bound: float, rest_rates: Sequence[PhaseMeans]
) -> np.ndarray:
    """Return the mask, (rows,), of the rows at whose phase the column is at `bound` in nearly all nearby cycles."""
    rest_mask = np.zeros(len(column.values), bool)
    for rates in rest_rates:
        rate, weight = rates.average_locally(grid, _mark_bound(column, bound))
        rest_mask |= (rate > MIN_REST_RATE) & (weight > 0.5)
    return rest_mask
