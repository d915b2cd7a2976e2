"""GP-VAE's negative ELBO, equal to PyPOTS's, without its dense matrix for each latent series.

The posterior's precision is B Bᵀ with B upper bidiagonal, so each latent series is a Markov chain around its mean.
"""

import math
from typing import Any

import torch
from torch import Tensor


def solve_markov_chain(
    diagonal: Tensor, superdiagonal: Tensor, noise: Tensor, precision: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the solution z of Bᵀ z = noise, and tr(precision · Cov z).

    B's bands and `noise` are (steps, latents, windows); `precision` is (latents, steps, steps).
    """
    gains = -superdiagonal[:-1] / diagonal[1:]
    # The sample and its variance follow the same recursion, with the gains and their squares.
    factors = torch.stack([gains, gains**2], 1)
    first_innovation, *innovations = torch.stack([noise / diagonal, diagonal**-2], 1).unbind()
    states = [first_innovation]
    for factor, innovation in zip(factors.unbind(), innovations, strict=True):
        states.append(torch.addcmul(innovation, factor, states[-1]))
    samples, variances = torch.stack(states).unbind(1)
    # Step s has covariance variances[s] · gains[s] ⋯ gains[t - 1] with a later step t. Horner's rule sums over t.
    weights = 2 * precision - precision.diagonal(dim1=1, dim2=2).diag_embed()  # One triangle represents both.
    weights = weights.permute(1, 2, 0).contiguous()[..., None]
    partial_sums = weights[-1].expand_as(diagonal)
    sums = []
    for step, gain in reversed(list(enumerate(gains.unbind()))):
        partial_sums, complete_sum = partial_sums.split([step + 1, 1])
        sums.append(complete_sum)
        partial_sums = torch.addcmul(weights[step, : step + 1], gain, partial_sums)
    return samples, (variances * torch.cat([partial_sums, *reversed(sums)])).sum(0)


class NegativeElbo:
    """Replaces the `forward` of PyPOTS's backbone, when that takes no importance samples."""

    def __init__(self, backbone: Any, device: str) -> None:
        self.backbone = backbone
        factor = backbone._init_prior().scale_tril.double()
        self.precision = torch.cholesky_inverse(factor).float().to(device)
        self.constant = float(2 * factor.diagonal(dim1=1, dim2=2).log().sum()) - factor[..., 0].numel()

    def __call__(self, values: Tensor, observed_mask: Tensor, encoder_input: Tensor | None = None) -> Tensor:
        """`encoder_input` defaults to `values`."""
        model = self.backbone
        encoder = model.encoder
        hidden = encoder.net((values if encoder_input is None else encoder_input).repeat(model.M, 1, 1))
        values = values.repeat(model.M, 1, 1)
        observed_mask = observed_mask.repeat(model.M, 1, 1)
        mean = encoder.mu_layer(hidden).transpose(1, 2)
        bands = encoder.logvar_layer(hidden).sigmoid().unflatten(2, (-1, 2)).permute(3, 1, 2, 0).contiguous()
        diagonal = 1 + bands[0]
        noise = torch.randn(mean.shape, device=mean.device).permute(2, 1, 0)
        sample, trace = solve_markov_chain(diagonal, bands[1], noise, self.precision)
        distance = (torch.einsum("wls,lst->wlt", mean, self.precision) * mean).sum()
        divergence = (trace.sum() + distance + self.constant * len(values)) / 2 + diagonal.log().sum()
        decoded = model.decoder.net((mean + sample.permute(2, 1, 0)).transpose(1, 2))
        negative_log_likelihood = (observed_mask * ((values - decoded) ** 2 + math.log(2 * math.pi))).sum() / 2
        return (negative_log_likelihood + model.beta * divergence) / len(values)
