"""Reject samples that break the contract of `sample`."""

from typing import Any

import numpy as np

from clwfbench.datasets.core.errors import UserError


class ContractError(UserError):
    """A method's samples have the wrong shape, are not finite, or alter observed values."""


def validate_samples(label: str, output: Any, given: np.ndarray, sample_count: int) -> np.ndarray:
    """Return the `output` of the method `label` as float64, or raise a `ContractError`.

    It must be (`sample_count` or 1, windows, time, features), finite, and equal to `given` where that is not NaN.
    """
    try:
        samples = np.asarray(output, dtype=np.float64)
    except (TypeError, ValueError, RuntimeError) as error:
        raise ContractError(f"{label} returned no array of numbers: {error}") from error
    if samples.shape not in ((sample_count, *given.shape), (1, *given.shape)):
        raise ContractError(
            f"{label} returned the wrong shape {samples.shape}; expected (samples, windows, time, features) = "
            f"{(sample_count, *given.shape)}, or one sample if it is deterministic"
        )
    if not np.isfinite(samples).all():
        raise ContractError(f"{label} returned non-finite values; every NaN in `given` must be imputed")
    observed_mask = ~np.isnan(given)
    observed_values = given[observed_mask]
    # Rounding to float32 is allowed; any larger difference is a change.
    tolerance = 1e-5 * np.abs(observed_values) + 1e-6 * np.abs(observed_values).max(initial=0)
    if (np.abs(samples[:, observed_mask] - observed_values) > tolerance).any():
        raise ContractError(
            f"{label} returned altered given values; keep them with `numpy.where(numpy.isnan(given), samples, given)`"
        )
    return samples
