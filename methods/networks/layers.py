"""Layers that several networks share."""

import torch.nn.functional as F
from torch import Tensor, nn


def apply_layer_norm(x: Tensor) -> Tensor:
    """Normalize the last axis, with no learned affine map."""
    return F.layer_norm(x, x.shape[-1:])


def build_zero_linear(input_count: int, output_count: int) -> nn.Linear:
    """Return a linear layer whose weight and bias start at zero."""
    layer = nn.Linear(input_count, output_count)
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer
