"""Covariates: the side information that a method receives only if it declares it in `uses`.

Time stamps belong to rows, and are a field of the window types. Any other covariate is one field of `StaticCovariates`.
That field is all that it takes to pass a covariate to methods, withhold it from others, hash it and export it.
"""

from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np


@dataclass(frozen=True, kw_only=True)
class StaticCovariates:
    """The covariates that are constant over time. Each is None if the data set lacks it.

    The metadata `shape` of a field marks an array that describes the features. Such an array is hashed and exported,
    and users can supply it with their splits. In a shape, "features" stands for the number of features.

    Attributes:
        coordinates: Latitude and longitude of each feature, in degrees.
        law: The mean and covariance of a flattened window, for data that is drawn from a known Gaussian distribution.
        adjacency: Non-negative weights of the edges from each feature (row) to each other (column).
    """

    coordinates: np.ndarray | None = field(default=None, metadata={"shape": ("features", 2)})
    law: tuple[np.ndarray, np.ndarray] | None = field(default=None, repr=False)
    adjacency: np.ndarray | None = field(default=None, repr=False, metadata={"shape": ("features", "features")})

    @property
    def static_covariates(self) -> dict[str, Any]:
        """The covariates that are present, by name."""
        values = {covariate.name: getattr(self, covariate.name) for covariate in fields(StaticCovariates)}
        return {name: value for name, value in values.items() if value is not None}

    @property
    def feature_covariates(self) -> dict[str, np.ndarray]:
        """The arrays among `static_covariates` that describe the features."""
        return {name: value for name, value in self.static_covariates.items() if name in FEATURE_COVARIATE_SHAPES}


COVARIATE_NAMES = ("times", *(covariate.name for covariate in fields(StaticCovariates)))
FEATURE_COVARIATE_SHAPES: dict[str, tuple[str | int, ...]] = {
    covariate.name: covariate.metadata["shape"] for covariate in fields(StaticCovariates) if covariate.metadata
}
