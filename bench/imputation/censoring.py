"""Censored observations, such as `<5` or `High`, whose values are known only to lie within bounds."""

from dataclasses import dataclass

import numpy as np
from scipy import stats

from clwfbench.datasets.tables.table import CensoredCells
from clwfbench.methods.ensemble.columns import count_decimals
from clwfbench.methods.ensemble.constraints import round_values

MAX_FIT_VALUES = 5000
MIN_DISTINCT_VALUES = 5
EXCESS_STEP_COUNT = 2  # `max_excess`, in mean absolute changes between consecutive values.


@dataclass(frozen=True)
class CensoredColumn:
    """The censored cells of a column, under a normal or log-normal distribution that is truncated to their bounds.

    Attributes:
        feature: The index of the column in the table.
        rows: (cells,), like `lower` and `upper`.
        parameters: The mean and standard deviation, of logarithms if `is_logarithmic`. If None, each cell is at its
            finite bound.
        max_excess: The most by which a cell's median lies beyond its limit. A smooth series stays near the limit.
        decimals: Those of the column's values.
    """

    feature: int
    rows: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    parameters: tuple[float, float] | None = None
    is_logarithmic: bool = False
    max_excess: float = np.inf
    decimals: int | None = None

    @classmethod
    def from_cells(cls, cells: CensoredCells, feature: int, column: np.ndarray, causal: bool) -> "CensoredColumn":
        """Fit by maximum likelihood to the censored cells and to `column`, unless `causal` forbids using later rows."""
        mask = cells.features == feature
        location = (feature, cells.rows[mask], cells.lower[mask], cells.upper[mask])
        observed = column[~np.isnan(column)]
        if causal or len(np.unique(observed)) < MIN_DISTINCT_VALUES:
            return cls(*location)
        bounds = np.array([np.r_[observed, cells.lower[mask]], np.r_[observed, cells.upper[mask]]])
        bounds = bounds[:, :: bounds.shape[1] // MAX_FIT_VALUES + 1]
        is_logarithmic = bool(bounds[1].min() > 0 and observed.min() > 0)
        bounds = _take_logarithm(bounds) if is_logarithmic else bounds
        finite = bounds[np.isfinite(bounds)]
        mean, deviation = stats.norm.fit(
            stats.CensoredData.interval_censored(*((bounds - finite.mean()) / finite.std()))
        )
        parameters = (finite.mean() + mean * finite.std(), deviation * finite.std())
        max_excess = EXCESS_STEP_COUNT * float(np.abs(np.diff(observed)).mean())
        return cls(*location, parameters, is_logarithmic, max_excess, count_decimals(observed))

    def compute_quantiles(self, levels: np.ndarray | float) -> np.ndarray:
        """Return each cell's quantile, (cells,), at one level or at one level for each cell."""
        limits = np.where(np.isfinite(self.upper), self.upper, self.lower)
        if self.parameters is None:
            return limits
        mean, deviation = self.parameters
        bounds = np.array([self.lower, self.upper])
        bounds = _take_logarithm(bounds) if self.is_logarithmic else bounds
        both_levels = np.array([np.broadcast_to(level, limits.shape) for level in (levels, 0.5)])
        quantiles = stats.truncnorm.ppf(both_levels, *((bounds - mean) / deviation), mean, deviation)
        excess, median_excess = (np.exp(quantiles) if self.is_logarithmic else quantiles) - limits
        excess *= self.max_excess / np.maximum(np.abs(median_excess), self.max_excess)
        return round_values(limits + np.nan_to_num(excess), self.decimals)


def _take_logarithm(bounds: np.ndarray) -> np.ndarray:
    return np.log(bounds, out=np.full(bounds.shape, -np.inf), where=bounds > 0)
