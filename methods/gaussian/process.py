"""The fitted Gaussian process: a power transform, a periodic mean, and a `BandedGaussian` for each feature group."""

from dataclasses import fields

import numpy as np
import torch
from torch import Tensor

from clwfbench.methods.base import State
from clwfbench.methods.gaussian.banded import BandedGaussian, Posterior
from clwfbench.methods.preprocessing.time_features import compute_fourier_features

HARMONIC_COUNT = 8  # Of each period, in the mean.
# In standard deviations from a feature's median in the window. Unclipped, one recording error would corrupt a window.
MAX_RESIDUAL = 10.0


def apply_power_transform(values: np.ndarray, power: float) -> np.ndarray:
    return values if power == 1 else values.clip(min=0) ** power


class GaussianProcess:
    """A process over windows of `length` rows. Tensors are float64 on `device`, and end in (windows, time, features).

    `state` has `power`; the transformed values' `mean` and `deviation`; the mean's `periods` and Fourier coefficients
    `profile`; each feature's `group`; and the lag covariance `stretchN` of each group N.
    """

    def __init__(self, state: State, length: int, device: str) -> None:
        self.state = state
        self.device = device
        self.power = float(state["power"])
        self.mean = self.convert_to_tensor(state["mean"])
        self.std = self.convert_to_tensor(state["deviation"])
        self.groups = [np.flatnonzero(state["group"] == index) for index in range(state["group"].max() + 1)]
        self.distributions = [
            BandedGaussian(self.convert_to_tensor(state[f"stretch{index}"]), length, len(group))
            for index, group in enumerate(self.groups)
        ]
        self.feature_order = np.concatenate(self.groups).argsort()

    def convert_to_tensor(self, values: np.ndarray) -> Tensor:
        return torch.tensor(values, dtype=torch.float64, device=self.device)

    def compute_mean(self, times: np.ndarray | None, shape: tuple[int, ...]) -> Tensor:
        """Return the mean of the transformed values at `times`, (windows, time), for windows of `shape`."""
        fourier_features = compute_fourier_features(times, shape[:2], self.state["periods"], HARMONIC_COUNT)
        return self.mean + self.std * self.convert_to_tensor(fourier_features @ self.state["profile"])

    def compute_residuals(self, values: Tensor, mean: Tensor) -> Tensor:
        """Transform `values`, standardize them about `mean`, and clip outliers."""
        transformed = values if self.power == 1 else values.clamp(min=0) ** self.power
        residuals = (transformed - mean) / self.std.where(self.std > 0, torch.inf)
        median = residuals.nanmedian(1, keepdim=True).values
        return residuals.clamp(median - MAX_RESIDUAL, median + MAX_RESIDUAL)

    def compute_values(self, residuals: Tensor, mean: Tensor) -> Tensor:
        """Invert `compute_residuals`."""
        transformed = torch.addcmul(mean, self.std, residuals)
        return transformed if self.power == 1 else transformed.clamp(min=0) ** (1 / self.power)

    def compute_posterior(self, residuals: Tensor, noise: Tensor | None = None, with_std: bool = True) -> Posterior:
        """Condition each group on its observed `residuals`, as `BandedGaussian.compute_posterior` does."""
        if len(self.distributions) == 1:
            return self.distributions[0].compute_posterior(residuals, noise, with_std)
        posteriors = [
            gaussian.compute_posterior(residuals[..., group], None if noise is None else noise[..., group], with_std)
            for gaussian, group in zip(self.distributions, self.groups, strict=True)
        ]
        joined = (torch.cat([getattr(p, field.name) for p in posteriors], -1) for field in fields(Posterior))
        return Posterior(*(tensor[..., self.feature_order] for tensor in joined))
