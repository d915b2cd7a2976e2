"""The compact network's head, which runs for every step and sample, and the context that it reads."""

from dataclasses import dataclass
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from clwfbench.methods.conditioning import Conditioning
from clwfbench.methods.networks.compact.encoder import LOGIT_GAIN
from clwfbench.methods.networks.layers import build_zero_linear

GAUSSIAN_STD_RATIO = 1.3  # The Gaussian's standard deviation, over the encoder's Laplace scale.
SIGNAL_COUNT = 4  # The head reads the whitened state r and three local sums of r,
UNIT_COUNT = 3  # linearly and through this many sigmoid units.


@dataclass
class CompactContext:
    """The encoding of a batch of windows. Tensors are (windows, time, features) unless noted."""

    head: "Head"
    embeddings: Tensor  # (windows, time, features, width)
    location: Tensor
    scale: Tensor  # Of a Laplace distribution.
    missing: Tensor  # 1.0 where no value is observed, else 0.0.
    conditioning: Conditioning

    @cached_property
    def mean(self) -> Tensor:
        """μ, detached."""
        return self.location.detach().contiguous()

    @cached_property
    def std(self) -> Tensor:
        """s, detached."""
        return GAUSSIAN_STD_RATIO * self.scale.detach().contiguous()

    @cached_property
    def hidden(self) -> Tensor:
        """The head's first layer, as far as it does not depend on the step: (width, cells)."""
        layer = self.head.of_context
        return torch.addmm(layer.bias[:, None], layer.weight, self.embeddings.flatten(0, 2).T)

    @cached_property
    def kernels(self) -> tuple[Tensor, Tensor]:
        return self.head.compute_kernels()

    @cached_property
    def gains(self) -> Tensor:
        """Factors that bring each local sum of white noise over the missing cells near unit variance."""
        time_kernels, feature_kernel = self.kernels
        variances = compute_local_sums(self.missing, time_kernels.square(), feature_kernel.square())
        return torch.stack([torch.ones_like(self.missing), *((variance + 0.1).rsqrt() for variance in variances)])


def compute_local_sums(r: Tensor, time_kernels: Tensor, feature_kernel: Tensor) -> list[Tensor]:
    """Return weighted sums of r over adjacent times, over nearby times and over the other features."""
    return [time_kernels[0] @ r, time_kernels[1] @ r, r @ feature_kernel]


class Head(nn.Module):
    """A tiny network over r and its local sums, whose weights a hypernetwork predicts for each cell and step.

    The wide layers thus run once for each cell and step, however many samples are drawn. Attribute names are
    checkpoint keys.
    """

    offsets: Tensor

    def __init__(self, length: int, features: int, width: int) -> None:
        super().__init__()
        self.of_context = nn.Linear(width, width)
        self.of_angle = nn.Parameter(torch.randn(1, width, 3))
        self.weights = build_zero_linear(width, (SIGNAL_COUNT + 1) * (UNIT_COUNT + 1) + UNIT_COUNT)
        with torch.no_grad():
            initial = self.weights.bias[:-UNIT_COUNT].view(SIGNAL_COUNT + 1, UNIT_COUNT + 1)
            initial[:SIGNAL_COUNT, 1:] = 0.4 * torch.randn(SIGNAL_COUNT, UNIT_COUNT)
            initial[0, 1:] = 1.6
            initial[SIGNAL_COUNT, 1:] = torch.linspace(-3, 3, UNIT_COUNT)
        self.logits = nn.Parameter(torch.zeros(features, features))
        self.register_buffer("offsets", (torch.arange(length)[:, None] - torch.arange(length)).abs(), persistent=False)

    def compute_kernels(self) -> tuple[Tensor, Tensor]:
        """Return the weights of the local sums: (2, time, time) and (features, features)."""
        time_kernels = torch.stack([(self.offsets == 1).float(), (self.offsets > 1) * torch.exp(-self.offsets / 6)])
        off_diagonal = 1 - torch.eye(len(self.logits), device=self.logits.device)
        return time_kernels, off_diagonal * (LOGIT_GAIN * self.logits).sigmoid()

    def forward(self, context: CompactContext, r: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        """Return the correction c in the shape of r, (samples, windows, time, features)."""
        angle = torch.stack([cos, sin, cos * sin]).flatten(1)
        hidden = F.silu(torch.addmm(context.hidden, self.of_angle[0], angle))
        weights = torch.addmm(self.weights.bias[:, None], self.weights.weight, hidden).view(-1, 1, *cos.shape)
        *input_weights, bias, output_weights = weights.split([UNIT_COUNT + 1] * (SIGNAL_COUNT + 1) + [UNIT_COUNT])
        signals = [r, *compute_local_sums(r, *context.kernels)]
        total = bias
        for weight, gain, signal in zip(input_weights, context.gains, signals, strict=True):
            total = torch.addcmul(total, weight * gain, signal)
        correction, *units = total.unbind()
        for weight, unit in zip((2 * output_weights).unbind(), units, strict=True):
            correction = torch.addcmul(correction, weight, unit.sigmoid())
        return correction
