"""The encoder that reads the kriging prior and the covariates. It starts as kriging, and learns what is nonlinear."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from clwfbench.methods.conditioning import Conditioning
from clwfbench.methods.networks.base import Blueprint
from clwfbench.methods.networks.compact.encoder import INPUT_COUNT, Encoder, FeatureMixingLayer
from clwfbench.methods.networks.layers import apply_layer_norm, build_zero_linear

PRIOR_INPUT_COUNT = 11
MAX_DENSE_FEATURES = 24  # With more, a dense layer was no better than an average, and slower.
DENSE_CHANNELS = 8
DENSE_HIDDEN_UNITS = 64


class DenseMixingLayer(nn.Module):
    """A gated layer over a few channels of all cells along one axis. Unlike an average, it can take differences."""

    def __init__(self, width: int, axis: int, size: int) -> None:
        super().__init__()
        self.axis = axis
        self.narrow = nn.Linear(width, DENSE_CHANNELS)
        self.gather = nn.Linear(size * DENSE_CHANNELS, 2 * DENSE_HIDDEN_UNITS)
        self.scatter = nn.Linear(DENSE_HIDDEN_UNITS, size * DENSE_CHANNELS)
        self.out = build_zero_linear(DENSE_CHANNELS, width)

    def forward(self, x: Tensor) -> Tensor:
        cells = self.narrow(apply_layer_norm(x)).movedim(self.axis, 2)
        gate, value = self.gather(cells.flatten(2)).chunk(2, -1)
        return x + self.out(self.scatter(F.silu(gate) * value).view(cells.shape).movedim(2, self.axis))


class PriorEncoder(Encoder):
    """Predicts a correction to the kriging prior's median, and a factor on its standard deviation."""

    def __init__(self, blueprint: Blueprint) -> None:
        covariate_count = blueprint.calendar_feature_count + blueprint.coordinate_count
        super().__init__(blueprint, INPUT_COUNT + PRIOR_INPUT_COUNT + covariate_count, output_count=4)
        with torch.no_grad():
            self.entry[:, INPUT_COUNT + PRIOR_INPUT_COUNT :] *= 0.3
        self.shared_entry = nn.Parameter(torch.zeros_like(self.entry[:1]))
        self.position = nn.Parameter(0.1 * torch.randn(blueprint.length, 1, blueprint.width))
        # A single feature has no others to mix with, so its whole window is mixed.
        axis, size = (0, blueprint.features) if blueprint.features > 1 else (1, blueprint.length)
        for index, layer in enumerate(self.trunk):
            if isinstance(layer, FeatureMixingLayer) and blueprint.features <= MAX_DENSE_FEATURES:
                self.trunk[index] = DenseMixingLayer(blueprint.width, axis, size)

    def embed_inputs(self, inputs: Tensor) -> Tensor:
        x = torch.baddbmm(self.identity, inputs.flatten(1, 2), self.entry + self.shared_entry)
        return x.unflatten(1, inputs.shape[1:3]) + self.position

    def forward(self, conditioning: Conditioning, autocast: torch.autocast) -> tuple[Tensor, Tensor, Tensor]:
        given = conditioning.given
        prior = conditioning.prior
        assert prior and conditioning.calendar_features is not None and conditioning.coordinates is not None
        inputs = self.build_inputs(given)
        linear, previous, following = inputs.interpolation[:3]
        median = (prior.median - inputs.location) / inputs.scale
        std = prior.std / inputs.scale
        residual_size = prior.standardized_residual.abs()
        observed_count = conditioning.observed_mask.sum(1, keepdim=True)
        slope = median.diff(dim=1) / std.amin(1, keepdim=True)
        channels = (
            *inputs.channels,
            median,
            median - median.mean(1, keepdim=True),
            std.log() / 2,
            *((estimate - median) / std for estimate in (linear, previous, following)),
            F.pad(slope, (0, 0, 1, 0)),
            F.pad(slope, (0, 0, 0, 1)),
            prior.standardized_residual,
            residual_size,
            (residual_size.sum(1, keepdim=True) / (observed_count + 1)).expand_as(given),
            *(feature[..., None].expand_as(given) for feature in conditioning.calendar_features.unbind(-1)),
            *(coordinate.expand_as(given) for coordinate in conditioning.coordinates.unbind(-1)),
        )
        embeddings, outputs = self.run_trunk(torch.stack(channels).permute(3, 2, 1, 0), autocast)
        correction, log_scale, linear_weight, following_weight = outputs
        shift = linear_weight * (linear - median) + (following_weight * (following - previous) + correction * std) / 2
        return embeddings, prior.median + inputs.scale * shift, prior.std * (log_scale.clamp(-7, 7) - 0.5).exp()
