"""CLWF's potential U(x) = |x − x̂|² / 2σp², where x̂ is a reconstruction of x. Inputs are zero where unknown."""

import math

import torch
from torch import Tensor, nn

from clwfbench.methods.generative.solvers import Correction
from clwfbench.methods.networks.base import compute_masked_mean, normal
from clwfbench.methods.networks.row_network import RowNetwork

MAX_LATENT_SIZE = 32


class Potential(nn.Module):
    """`forward(x, t)` returns the reconstruction x̂ of x, (..., time, features)."""

    def __init__(self, sigma_p: float) -> None:
        super().__init__()
        self.sigma_p = sigma_p

    def compute_loss(
        self, x1: Tensor, x_t: Tensor, t: Tensor, observed_mask: Tensor, generator: torch.Generator
    ) -> Tensor:
        """Return the training loss, from the data `x1` and its point `x_t` on the flow's path."""
        raise NotImplementedError

    def build_correction(self, strength: float, given: Tensor, x0: Tensor) -> Correction:
        """Return the Rao-Blackwell step of Eq. 16, with s0 = `strength`, for samples of `given` that start at `x0`."""
        missing = given.isnan().float()
        values = given.nan_to_num()
        observed_x0 = x0 * (1 - missing)

        def apply_step(x: Tensor, start: float, end: float) -> Tensor:
            # The potential reads the whole window, so observed cells are put on their own path.
            x = torch.addcmul(observed_x0.lerp(values, end), x, missing)
            reconstruction = self(x, torch.full((1,), end, device=x.device))
            return x.lerp(reconstruction, compute_potential_step(strength, self.sigma_p, start, end))

        return apply_step


class VaePotential(Potential):
    """The paper's: a variational autoencoder of the observed data, which does not read t."""

    def __init__(self, length: int, feature_count: int, use_transformer: bool, sigma_p: float) -> None:
        super().__init__(sigma_p)
        latent_size = min(feature_count, MAX_LATENT_SIZE)
        self.encoder = RowNetwork(length, feature_count, 2 * latent_size, use_transformer)
        self.decoder = RowNetwork(length, latent_size, feature_count, use_transformer)
        self.decoder.exit.reset_parameters()

    def _encode(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return the mean and the log standard deviation of the posterior."""
        mean, log_std = self.encoder(x, x.new_ones(1)).chunk(2, -1)
        return mean, log_std.clamp(-6, 3) - 1

    def forward(self, x: Tensor, t: Tensor) -> Tensor:
        return self.decoder(self._encode(x)[0], x.new_ones(1))

    def compute_loss(
        self, x1: Tensor, x_t: Tensor, t: Tensor, observed_mask: Tensor, generator: torch.Generator
    ) -> Tensor:
        mean, log_std = self._encode(x1)
        decoded = self.decoder(mean + log_std.exp() * normal(mean, generator), x1.new_ones(1))
        kl_divergence = ((mean.square() + (2 * log_std).exp() - 1) / 2 - log_std).sum()
        reconstruction_loss = compute_masked_mean((decoded - x1).square(), observed_mask) / (2 * self.sigma_p**2)
        return reconstruction_loss + kl_divergence / observed_mask.sum().clamp(min=1)


class DaePotential(Potential):
    """The revision's: a denoising autoencoder of x_t that reads t. x̂ − x is σp² times the score, smoothed by σp."""

    def __init__(self, length: int, feature_count: int, use_transformer: bool, sigma_p: float) -> None:
        super().__init__(sigma_p)
        self.correction = RowNetwork(length, feature_count, feature_count, use_transformer)

    def forward(self, x: Tensor, t: Tensor) -> Tensor:
        return torch.add(x, self.correction(x, t), alpha=-self.sigma_p)

    def compute_loss(
        self, x1: Tensor, x_t: Tensor, t: Tensor, observed_mask: Tensor, generator: torch.Generator
    ) -> Tensor:
        denoised = self(x_t + self.sigma_p * normal(x_t, generator), t)
        return compute_masked_mean((denoised - x_t).square(), observed_mask) / self.sigma_p**2


def compute_potential_step(s0: float, sigma_p: float, start: float, end: float) -> float:
    """Return the fraction of x̂ − x that dx/dt = −s0·t(1 − t)·(x − x̂)/σp² covers. It is exact, so never above 1."""
    integral = (end**2 - start**2) / 2 - (end**3 - start**3) / 3
    return -math.expm1(-s0 * integral / sigma_p**2)
