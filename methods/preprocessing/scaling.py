"""Input scaling, fitted on training rows alone."""

from dataclasses import dataclass

import numpy as np

from clwfbench.methods.base import State


@dataclass(frozen=True)
class Scaler:
    """Standardizes each feature. Both arrays are (features,), and a constant feature has a `std` of 0.

    Example:
        >>> Scaler.fit(np.array([[1.0], [3.0], [np.nan]])).transform(np.array([4.0]))
        array([2.])
    """

    mean: np.ndarray
    std: np.ndarray

    @classmethod
    def fit(cls, rows: np.ndarray, pooled: bool = False) -> "Scaler":
        """Fit to (rows, features), NaN where missing. If `pooled`, all features share the average moments.

        An empty feature gets 0 and 1.
        """
        table = np.ma.masked_invalid(rows)
        constant_mask = (table.min(axis=0) == table.max(axis=0)).filled(False)
        mean = np.where(constant_mask, table.min(axis=0).filled(0), table.mean(axis=0).filled(0))
        std = np.where(constant_mask, 0, table.std(axis=0).filled(1))
        return cls(np.full_like(mean, mean.mean()), np.full_like(std, std.mean())) if pooled else cls(mean, std)

    @classmethod
    def from_state(cls, state: State) -> "Scaler":
        """Read the arrays that `state()` returned from `state`, which may hold others too."""
        return cls(state["mean"], state["deviation"])

    def state(self) -> State:
        return {"mean": self.mean, "deviation": self.std}

    def transform(self, values: np.ndarray) -> np.ndarray:
        """Standardize (..., features). A constant feature becomes 0."""
        return (values - self.mean) / np.where(self.std > 0, self.std, np.inf)

    def inverse_transform(self, samples: np.ndarray, given: np.ndarray) -> np.ndarray:
        """Return `samples`, (..., features), in the data's units, with the observed values of `given` exactly."""
        restored = samples * self.std
        restored += self.mean
        np.copyto(restored, given, where=~np.isnan(given))
        return restored


def has_homogeneous_features(rows: np.ndarray) -> bool:
    """Return whether the features look like one quantity at several locations: alike in moments, and correlated."""
    scaler = Scaler.fit(rows)
    mean = scaler.mean
    std = scaler.std
    if len(mean) < 4 or std.max() >= 2.5 * std.min() or mean.std() > 0.5 * std.mean():
        return False
    standardized = scaler.transform(rows)
    observed = (~np.isnan(standardized)).astype(float)
    standardized = np.nan_to_num(standardized)
    correlation = standardized.T @ standardized / np.maximum(observed.T @ observed, 1)
    return bool(correlation[~np.eye(len(mean), dtype=bool)].mean() > 0.7)
