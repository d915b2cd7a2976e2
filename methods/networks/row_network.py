"""A small unconditional network over a whole state, for CLWF's potentials and CSBI's forward policy."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from clwfbench.methods.networks.kernels import compute_attention
from clwfbench.methods.networks.layers import build_zero_linear

WIDTH = 64
FREQUENCY_COUNT = 8


def _compute_time_embedding(t: Tensor) -> Tensor:
    """Return cosines of t in [0, 1]. Its last axis, of size 1, grows to FREQUENCY_COUNT."""
    return (torch.pi * t * torch.arange(FREQUENCY_COUNT, device=t.device)).cos()


def run_transformer(transformer: nn.TransformerEncoder, x: Tensor) -> Tensor:
    """Return `transformer(x)` for pre-norm layers without dropout, by our attention kernel for short sequences."""
    layers: Any = transformer.layers
    for layer in layers:
        attention = layer.self_attn
        qkv = F.linear(layer.norm1(x), attention.in_proj_weight, attention.in_proj_bias)
        x = x + attention.out_proj(compute_attention(qkv, attention.head_dim))
        x = x + layer.linear2(layer.activation(layer.linear1(layer.norm2(x))))
    return x


class RowNetwork(nn.Module):
    """Maps (..., time, inputs) and a t to (..., time, outputs), with one token for each time step. It starts at zero.

    Tokens are mixed by a Transformer, or else only with their two neighbours. Attribute names are checkpoint keys.
    """

    def __init__(self, length: int, input_count: int, output_count: int, use_transformer: bool) -> None:
        super().__init__()
        self.entry = nn.Linear(input_count, WIDTH)
        self.of_time = nn.Linear(FREQUENCY_COUNT, WIDTH)
        self.exit = build_zero_linear(WIDTH, output_count)
        self.transformer = None
        if use_transformer:
            self.position = nn.Parameter(0.1 * torch.randn(length, WIDTH))
            layer = nn.TransformerEncoderLayer(WIDTH, 4, WIDTH, 0.0, "gelu", batch_first=True, norm_first=True)
            self.transformer = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)
        else:
            self.neighbours = nn.Parameter(0.3 * torch.randn(WIDTH))

    def forward(self, x: Tensor, t: Tensor) -> Tensor:
        tokens = self.entry(x) + self.of_time(_compute_time_embedding(t))
        if self.transformer is not None:
            sequences = (tokens + self.position).flatten(0, -3)
            mixed = self.transformer(sequences) if x.is_cpu else run_transformer(self.transformer, sequences)
            return self.exit(mixed.view(tokens.shape))
        padded = F.pad(tokens, (0, 0, 1, 1))
        return self.exit(F.silu(torch.addcmul(tokens, self.neighbours, padded[..., 2:, :] + padded[..., :-2, :])))
