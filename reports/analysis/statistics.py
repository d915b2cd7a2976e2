"""Statistical procedures on plain numbers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.special import stdtr, stdtrit

RESAMPLE_COUNT = 2000
SIGNIFICANCE_LEVEL = 0.05
MIN_P_VALUE = 1e-30
# Errors that differ by less are equal but for rounding: float32 and sums.csv have seven digits.
RELATIVE_TOLERANCE = 1e-6
ABSOLUTE_TOLERANCE = 1e-12


@dataclass(frozen=True)
class Difference:
    """A paired difference of a metric, first minus second.

    Attributes:
        value: The mean over the trials.
        low: The lower end of its 95% confidence interval, or NaN if there is none.
        high: The upper end.
        trial_count: The number of trials that both have.
        p_value: Two-sided and uncorrected, or NaN.
        is_over_windows: Whether the interval covers the choice of test windows, or else only the trials.
    """

    value: float
    low: float
    high: float
    trial_count: int
    p_value: float
    is_over_windows: bool

    @property
    def has_interval(self) -> bool:
        return not math.isnan(self.low)

    @property
    def is_tie(self) -> bool:
        return self.low <= 0 <= self.high


def is_rounding_error(first: float, second: float) -> bool:
    """Return whether two errors differ only by floating-point rounding."""
    return math.isclose(first, second, rel_tol=RELATIVE_TOLERANCE, abs_tol=ABSOLUTE_TOLERANCE)


def merge_ties(values: Sequence[float]) -> list[float]:
    """Return `values`, with those that differ only by rounding replaced by the lowest of them.

    Example:
        >>> merge_ties([0.1 + 0.2, 0.5, 0.3])
        [0.3, 0.5, 0.3]
    """
    merged: dict[float, float] = {}
    lowest = math.nan
    for value in sorted(values):
        if not is_rounding_error(value, lowest):
            lowest = value
        merged[value] = lowest
    return [merged.get(value, value) for value in values]


def draw_bootstrap_weights(unit_count: int, seed: int) -> np.ndarray:
    """Return how often each resample holds each of `unit_count` units, as (RESAMPLE_COUNT, unit_count)."""
    draws = np.random.default_rng(seed).integers(unit_count, size=(RESAMPLE_COUNT, unit_count))
    draws += unit_count * np.arange(RESAMPLE_COUNT)[:, None]
    return np.bincount(draws.ravel(), minlength=draws.size).reshape(draws.shape).astype(float)


@cache
def _draw_trial_indices(trial_count: int) -> np.ndarray:
    return np.random.default_rng(0).integers(trial_count, size=(trial_count, RESAMPLE_COUNT))


def _compute_p_value(mean: float, variances: Sequence[tuple[float, int]]) -> float:
    """Two-sided t-test of `mean`, whose variance is a sum of (variance, degrees of freedom) terms.

    Each term is weighted by its own critical value (Banerjee's method). Satterthwaite's approximation is too liberal at
    three trials.
    """
    variances = [(variance, freedom) for variance, freedom in variances if freedom > 0]
    if not variances:
        return math.nan
    total = sum(variance for variance, _ in variances)
    if total == 0:
        return float(mean == 0)
    # The result lies between the p-values at the lowest and the highest degrees of freedom.
    bounds = [max(MIN_P_VALUE, 2 * stdtr(freedom, -abs(mean) / math.sqrt(total))) for _, freedom in variances]
    low, high = math.log(min(bounds)), math.log(max(bounds))
    while high - low > 1e-9:
        middle = (low + high) / 2
        squared_margin = sum(variance * stdtrit(freedom, math.exp(middle) / 2) ** 2 for variance, freedom in variances)
        low, high = (middle, high) if squared_margin > mean**2 else (low, middle)
    return math.exp(high)


def bootstrap_difference(differences: np.ndarray, resampled: np.ndarray, group_count: int) -> Difference:
    """Return the mean difference, with the percentile interval of a bootstrap over windows and then trials.

    The p-value is of a t-test whose variance is that over windows plus that over trials, since a bootstrap over few
    trials is too liberal. It is never below the bootstrap's own, so a significant difference is never a tie.

    Args:
        differences: The difference in each trial: (trials,).
        resampled: The same under each resample of the windows: (trials, RESAMPLE_COUNT). Trials on the same windows
            must share their resamples, since they are no new evidence about those windows.
        group_count: The number of windows, or groups of them, that were resampled.
    """
    trial_count = len(differences)
    means = np.take_along_axis(resampled, _draw_trial_indices(trial_count), 0).mean(0)
    low, high = np.quantile(means, [0.025, 0.975])
    variances = [(float(resampled.mean(0).var()), group_count - 1)]
    if trial_count > 1:
        variances.append((float(differences.var(ddof=1)) / trial_count, trial_count - 1))
    mean = float(differences.mean())
    tail_fraction = min(np.count_nonzero(means <= 0), np.count_nonzero(means >= 0)) / RESAMPLE_COUNT
    p_value = float(np.clip(_compute_p_value(mean, variances), min(1, 2 * tail_fraction), 1))
    return Difference(mean, float(low), float(high), trial_count, p_value, is_over_windows=True)


def compute_t_difference(differences: np.ndarray) -> Difference:
    """Return the mean of `differences`, of shape (trials,), with a paired t-interval. One trial gives no interval."""
    trial_count = len(differences)
    mean = float(differences.mean())
    if trial_count < 2:
        return Difference(mean, math.nan, math.nan, trial_count, math.nan, is_over_windows=False)
    variance = float(differences.var(ddof=1)) / trial_count
    margin = float(stdtrit(trial_count - 1, 0.975)) * math.sqrt(variance)
    p_value = _compute_p_value(mean, [(variance, trial_count - 1)])
    return Difference(mean, mean - margin, mean + margin, trial_count, p_value, is_over_windows=False)


def apply_holm_correction(p_values: Sequence[float]) -> list[float]:
    """Return `p_values` with Holm's correction. A NaN stays, and does not count as a test.

    Example:
        >>> apply_holm_correction([0.01, 0.04, 0.03])
        [0.03, 0.06, 0.06]
    """
    values = np.array(p_values, float)
    test_count = np.count_nonzero(~np.isnan(values))
    order = np.argsort(values)[:test_count]
    values[order] = np.minimum(1, np.maximum.accumulate(values[order] * np.arange(test_count, 0, -1)))
    return values.tolist()


def find_pareto_front(costs: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """Return the indices of the points that no other point beats in both `costs` and `errors`, by rising cost."""
    order = np.lexsort((errors, costs))
    return order[errors[order] < np.r_[np.inf, np.minimum.accumulate(errors[order])[:-1]]]
