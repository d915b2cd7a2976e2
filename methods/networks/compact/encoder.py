"""The compact network's encoder: from the conditioning to an embedding, a location and a scale for every cell.

The attribute names of its modules are checkpoint keys.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from clwfbench.methods.conditioning import Conditioning
from clwfbench.methods.networks.base import Blueprint, cast_to_autocast_dtype
from clwfbench.methods.networks.layers import apply_layer_norm, build_zero_linear
from clwfbench.methods.networks.normalization import (
    InputNormalizer,
    Interpolation,
    apply_asinh,
    interpolate_with_neighbours,
)

INPUT_COUNT = 11
LOGIT_GAIN = 8.0  # Logits must move far in a short run, so they are stored divided by this.


class MixingLayer(nn.Module):
    """A confidence-weighted average, sigmoid(q)·W(k·v)/W(k), on (features, time, windows, channels)."""

    def __init__(self, width: int, logits: Tensor) -> None:
        super().__init__()
        self.query = nn.Linear(width, width // 2)
        self.key = nn.Linear(width, width // 2)
        self.value = nn.Linear(width, width // 2, bias=False)
        self.out = build_zero_linear(width // 2, width)
        self.logits = nn.Parameter(logits)

    def compute_weights(self) -> Tensor:
        """Return W."""
        raise NotImplementedError

    def forward(self, x: Tensor) -> Tensor:
        normalized = apply_layer_norm(x)
        weights = self.compute_weights()
        key = self.key(normalized).sigmoid()
        shape = (*weights.shape[:-1], -1)
        total = weights @ (key * self.value(normalized)).view(shape)
        confidence = weights @ key.view(shape)
        return x + self.out(self.query(normalized).sigmoid() * (total / (confidence + 1e-6)).view(key.shape))


class FeatureMixingLayer(MixingLayer):
    """One weight for each pair of features."""

    def compute_weights(self) -> Tensor:
        return (LOGIT_GAIN * self.logits).softmax(-1)


class TimeMixingLayer(MixingLayer):
    """One kernel over time offsets for each feature."""

    def compute_weights(self) -> Tensor:
        length = (self.logits.shape[1] + 1) // 2
        return (LOGIT_GAIN * self.logits).unfold(1, length, 1).flip(1).softmax(-1)


class GatedMlp(nn.Module):
    """A residual SwiGLU layer."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.gate = nn.Linear(width, width)
        self.value = nn.Linear(width, width)
        self.out = build_zero_linear(width, width)

    def forward(self, x: Tensor) -> Tensor:
        normalized = apply_layer_norm(x)
        return x + self.out(F.silu(self.gate(normalized)) * self.value(normalized))


@dataclass(frozen=True)
class EncoderInputs:
    """Normalized windows. `interpolation` and `channels` are of (values − location) / scale."""

    location: Tensor
    scale: Tensor
    interpolation: Interpolation
    channels: tuple[Tensor, ...]


class Encoder(InputNormalizer):
    """Predicts a correction to linear interpolation, and its Laplace scale."""

    def __init__(self, blueprint: Blueprint, input_count: int = INPUT_COUNT, output_count: int = 2) -> None:
        super().__init__(blueprint.features, blueprint.homogeneous_features)
        features = blueprint.features
        width = blueprint.width
        self.entry = nn.Parameter((torch.randn(1, input_count, width) / input_count**0.5).repeat(features, 1, 1))
        self.identity = nn.Parameter(0.3 * torch.randn(features, 1, width))
        offsets = torch.arange(1 - blueprint.length, blueprint.length).abs().repeat(features, 1)
        layers: list[nn.Module] = []
        for decay in torch.logspace(-0.155, 0.778, blueprint.blocks):  # 0.7 to 6 time steps
            layers += [
                FeatureMixingLayer(width, torch.zeros(features, features)),
                TimeMixingLayer(width, -offsets / decay / LOGIT_GAIN),
                GatedMlp(width),
            ]
        self.trunk = nn.ModuleList(layers)
        self.compiled: list[Callable[[Tensor], Tensor]] = []
        self.exit = nn.Parameter(torch.zeros(1, 2 * width, output_count))
        self.exit_bias = nn.Parameter(torch.zeros(features, 1, 1, output_count))

    @torch.no_grad()
    def initialize_from_data(self, windows: Tensor) -> None:
        """Fit the normalization to training windows, and start feature mixing from their correlations."""
        rows = self.fit_transform(windows).asinh()
        rows = F.normalize((rows - rows.nanmean(0)).nan_to_num(), dim=0)
        correlation = rows.T @ rows
        similarity = (correlation if self.homogeneous_features else correlation.abs()).fill_diagonal_(0)
        for layer in self.trunk:
            if isinstance(layer, FeatureMixingLayer):
                layer.logits.copy_(5 * similarity / LOGIT_GAIN)

    def build_inputs(self, given: Tensor) -> EncoderInputs:
        """Return the INPUT_COUNT input channels of `given`, with their normalization."""
        observed_mask = ~given.isnan()
        location, scale = self.compute_location_scale(given)
        residual = (given - location) / scale
        interpolation = interpolate_with_neighbours(residual.nan_to_num(), observed_mask)
        location_change = (location[:, 1:] - location[:, :-1]) / scale[:, 1:]
        channels = (
            observed_mask.float(),
            *interpolation,
            residual.nanmean(1, keepdim=True).nan_to_num().expand_as(given),
            observed_mask.float().mean(2, keepdim=True).expand_as(given),
            location,
            F.pad(location_change, (0, 0, 1, 0)) + F.pad(location_change, (0, 0, 0, 1)),
            scale.log() + 1,
        )
        return EncoderInputs(location, scale, interpolation, channels)

    def embed_inputs(self, inputs: Tensor) -> Tensor:
        """Project (features, time, windows, inputs) to the trunk's width."""
        return torch.baddbmm(self.identity, inputs.flatten(1, 2), self.entry).unflatten(1, inputs.shape[1:3])

    def run_trunk(self, inputs: Tensor, autocast: torch.autocast) -> tuple[Tensor, Tensor]:
        """Map (features, time, windows, inputs) to the embeddings, and to (outputs, windows, time, features)."""
        x = self.embed_inputs(apply_asinh(inputs))
        with autocast:
            x = cast_to_autocast_dtype(x)
            for layer in self.compiled if self.training and self.compiled else self.trunk:
                x = layer(x)
        embeddings = apply_layer_norm(x.float())
        # The residual stream carries the magnitudes that the layer norm has removed.
        width = x.shape[-1]
        output = x.float() @ self.exit[0, :width] + embeddings @ self.exit[0, width:] + self.exit_bias
        return embeddings.permute(2, 1, 0, 3), output.permute(3, 2, 1, 0)

    def forward(self, conditioning: Conditioning, autocast: torch.autocast) -> tuple[Tensor, Tensor, Tensor]:
        """Return the embeddings (windows, time, features, width), and each cell's location and Laplace scale."""
        inputs = self.build_inputs(conditioning.given)
        stacked = torch.stack(inputs.channels, -1).permute(2, 1, 0, 3)
        embeddings, (correction, log_scale) = self.run_trunk(stacked, autocast)
        location = inputs.location + inputs.scale * (inputs.interpolation.linear + correction)
        return embeddings, location, inputs.scale * (log_scale.clamp(-7, 7) - 0.5).exp()
