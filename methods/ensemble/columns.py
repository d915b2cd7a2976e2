"""The constraints and summary statistics of a column."""

from dataclasses import dataclass

import numpy as np

from clwfbench.methods.ensemble.arrays import Array
from clwfbench.methods.ensemble.constraints import ColumnConstraints
from clwfbench.methods.ensemble.grid import SeriesGrid

MAX_DECIMALS = 12


def count_decimals(values: np.ndarray) -> int | None:
    """Return the number of decimals that `values`, with no NaN, are recorded to; None if that is over MAX_DECIMALS."""
    sample = values[:: len(values) // 5000 + 1]
    exact = (count for count in range(MAX_DECIMALS + 1) if (sample.round(count) == sample).all())
    return next((count for count in exact if (values.round(count) == values).all()), None)


@dataclass(frozen=True)
class FeatureProfile:
    """What is known of a column.

    Attributes:
        percentiles: (101,). If the column is constant within each series, each series counts once.
        standard_deviation: Of the same values.
        observed_count: The number of observed values.
        output_decimals: Enough for each observed value and for 1e-4 of the interquartile range; None for all digits.
    """

    name: str
    constraints: ColumnConstraints
    percentiles: Array
    standard_deviation: float
    observed_count: int
    output_decimals: int | None = None

    @classmethod
    def from_values(
        cls, grid: SeriesGrid, values: np.ndarray, name: str, constraints: ColumnConstraints
    ) -> "FeatureProfile":
        """Summarize `values`, (rows,), NaN where missing."""
        rows = np.flatnonzero(~np.isnan(values))
        if not len(rows):
            return cls(name, constraints, np.zeros(101), 0.0, 0)
        observed = values[rows[np.diff(grid.first_rows[rows], prepend=-1) > 0] if constraints.constant else rows]
        decimals = count_decimals(observed)
        if constraints.circle:  # Center the values on their circular mean.
            to_radians = 2 * np.pi / constraints.circle.period
            center = np.angle(np.exp(1j * to_radians * observed).sum()) / to_radians
            observed = center + constraints.subtract_values(observed, center)
        percentiles = np.quantile(observed[:: len(observed) // 100_000 + 1], np.linspace(0, 1, 101), method="nearest")
        if decimals is not None:
            dispersion = percentiles[75] - percentiles[25] or np.ptp(observed) or 1.0
            decimals = max(decimals, 4 - int(np.floor(np.log10(dispersion))))
        return cls(name, constraints, percentiles, float(observed.std()), len(rows), decimals)

    @property
    def median(self) -> float:
        """The 50th percentile."""
        return float(self.percentiles[50])

    @property
    def is_varying(self) -> bool:
        """Whether the column changes within a series, so that simulated gaps in it can be scored."""
        return self.observed_count > 1 and not self.constraints.constant
