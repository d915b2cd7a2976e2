"""Attention and dropout for short sequences on a CPU, where PyTorch's fused kernel is slow at a head size of 8."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

MAX_POOL_OFFSET = 2**20
OFFSET_ALIGNMENT = 16


class DropoutMaskPool:
    """Dropout masks sliced at random offsets from one long Bernoulli sequence, which is cheaper than drawing each."""

    def __init__(self, dropout: float) -> None:
        self.dropout = dropout
        self.pool = torch.empty(0)

    def draw_masks(self, shapes: list[tuple[int, ...]], dtype: torch.dtype) -> list[Tensor]:
        """Return one mask of each shape, with the values 0 and 1 / (1 - dropout)."""
        pool_size = max(map(math.prod, shapes)) + MAX_POOL_OFFSET
        if len(self.pool) < pool_size:
            # The start of the sequence does not depend on its length, so a resumed run slices the same masks.
            uniform = torch.rand(pool_size, generator=torch.Generator().manual_seed(0))
            self.pool = ((uniform >= self.dropout) / (1 - self.dropout)).to(dtype)
        offsets = OFFSET_ALIGNMENT * torch.randint(MAX_POOL_OFFSET // OFFSET_ALIGNMENT, (len(shapes),))
        return [
            self.pool[offset : offset + math.prod(shape)].view(shape)
            for offset, shape in zip(offsets.tolist(), shapes, strict=True)
        ]


def _mix_values(query: Tensor, key: Tensor, value: Tensor, dropout_mask: Tensor | None) -> Tensor:
    """The inputs and the result are (sequences, heads, head size, positions)."""
    scale = query.shape[-2] ** -0.5
    if dropout_mask is None and not torch.is_grad_enabled():
        # Softmax over short rows is the slowest step. Here the product sums the weights, and no maximum is
        # subtracted, which is exact unless those sums leave the range of floats.
        weights = (key.mT @ (query * (scale / math.log(2)))).exp2_()
        weighted_sum, weight_sum = (F.pad(value, (0, 0, 0, 1), value=1) @ weights).split(value.shape[-2], -2)
        minimum, maximum = weight_sum.contiguous().aminmax()
        if minimum > 1e-30 and maximum < 1e30:
            return weighted_sum / weight_sum
    weights = (key.mT @ (query * scale)).softmax(-2)
    return value @ (weights if dropout_mask is None else weights * dropout_mask)


def compute_cpu_attention(qkv: Tensor, head_size: int, dropout_mask: Tensor | None = None) -> Tensor:
    """As `compute_attention`. `dropout_mask` is (sequences, heads, keys, queries)."""
    query, key, value = qkv.unflatten(-1, (3, -1, head_size)).permute(2, 0, 3, 4, 1).contiguous()
    return _mix_values(query, key, value, dropout_mask).flatten(1, 2).mT.contiguous()
