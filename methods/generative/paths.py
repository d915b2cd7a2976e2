"""Probability paths between noise and data: CLWF's interpolant, and CSDI's noise schedule."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from clwfbench.methods.generative.schemas import DIFFUSION_LEVEL_COUNT
from clwfbench.methods.networks.base import Level

ALPHA_BAR = np.cumprod(1 - np.linspace(0.0001**0.5, 0.5**0.5, DIFFUSION_LEVEL_COUNT) ** 2)


@dataclass(frozen=True)
class FlowPath:
    """Eq. 12 of CLWF: x_t = t·(x1 + γ) + (1 − t)·x0 + α·√(t(1 − t))·ε, with x0 ~ N(0, σ0²) and γ ~ N(0, σγ²)."""

    sigma_0: float
    sigma_gamma: float
    alpha: float

    def _compute_added_variance(self, t: Any) -> Any:
        return (t * self.sigma_gamma) ** 2 + self.alpha**2 * t * (1 - t)

    def compute_sigma(self, t: Any) -> Any:
        """Return σ_t, the standard deviation of x_t given x1, for a float or a tensor `t`."""
        return (((1 - t) * self.sigma_0) ** 2 + self._compute_added_variance(t)) ** 0.5

    def interpolate(self, x0: Tensor, x1: Tensor, t: Tensor, noise: Tensor) -> Tensor:
        """Return x_t. `noise` is standard normal, and stands for both γ and ε."""
        return t * x1 + (1 - t) * x0 + self._compute_added_variance(t).sqrt() * noise

    def get_level(self, t: Tensor) -> Level:
        """Return the noise level at `t`, (windows, 1, 1) or (1, 1, 1). The regression target is x1 − x0."""
        sigma = self.compute_sigma(t)
        noise_coefficient = -(1 - t) * self.sigma_0**2 / sigma
        unexplained = (self.sigma_0**2 - noise_coefficient.square()).clamp(min=0)
        return Level(49 * t, t, sigma, 1.0, noise_coefficient, unexplained)

    def compute_diffusion(self, t: float) -> float:
        """Return g(t) of the SDE sampler. It decays with the path's noise, which keeps the score term bounded."""
        return float(2 * self.sigma_0 * self.compute_sigma(t)) ** 0.5

    def compute_sde_drift(self, x: Tensor, t: float, velocity: Tensor) -> Tensor:
        """Return the probability flow plus g²/2 times the score. With noise g, it keeps the path's marginals."""
        sigma = self.compute_sigma(t)
        noise_coefficient = -(1 - t) * self.sigma_0**2 / sigma
        noise = (x - t * velocity) / (sigma - t * noise_coefficient)
        sigma_derivative = noise_coefficient + (t * self.sigma_gamma**2 + self.alpha**2 * (0.5 - t)) / sigma
        return velocity + (sigma_derivative - noise_coefficient - self.compute_diffusion(t) ** 2 / (2 * sigma)) * noise


class DiffusionPath:
    """CSDI's variance-preserving schedule on `device`. The regression target is the noise."""

    def __init__(self, device: str = "cpu") -> None:
        table = np.stack([np.arange(DIFFUSION_LEVEL_COUNT), ALPHA_BAR**0.5, (1 - ALPHA_BAR) ** 0.5])
        self.table = torch.as_tensor(table, dtype=torch.float32, device=device)

    def get_level(self, timestep: Tensor | int) -> Level:
        """Return the noise level at `timestep`, an integer or (windows,). 0 has the least noise."""
        step, signal, noise = self.table[:, timestep].view(3, -1, 1, 1)
        return Level(step, signal, noise)
