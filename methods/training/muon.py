"""Muon (Jordan et al. 2024): momentum, orthogonalised.

torch.optim.Muon takes one matrix at a time in bfloat16, which most CPUs emulate; with many small matrices that is an
eighth of an update. This one takes all matrices of one shape together.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

MOMENTUM = 0.95
WEIGHT_DECAY = 0.01
MIN_BFLOAT16_SIZE = 48  # Rows and columns. Smaller matrices gain nothing from bfloat16.


def orthogonalize_matrices(x: Tensor) -> Tensor:
    """Bring the singular values of (matrices, rows, columns) near 1, by five quintic Newton–Schulz steps."""
    if x.shape[1] > x.shape[2]:
        return orthogonalize_matrices(x.mT).mT
    x = x / x.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x


class Muon(torch.optim.Optimizer):
    """Nesterov momentum with decoupled weight decay, as torch.optim.Muon with adjust_lr_fn="match_rms_adamw"."""

    def __init__(self, matrices: Iterable[Tensor], learning_rate: float | Tensor, use_bfloat16: bool = False) -> None:
        super().__init__(matrices, {"lr": learning_rate})
        self.use_bfloat16 = use_bfloat16

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        matrices_by_shape = defaultdict(list)
        for matrix in group["params"]:
            if matrix.grad is not None:
                matrices_by_shape[matrix.shape].append(matrix)
                if "momentum" not in self.state[matrix]:
                    self.state[matrix]["momentum"] = torch.zeros_like(matrix)
        for shape, matrices in matrices_by_shape.items():
            gradients = [matrix.grad for matrix in matrices]
            momenta = [self.state[matrix]["momentum"] for matrix in matrices]
            torch._foreach_lerp_(momenta, gradients, 1 - MOMENTUM)
            steps = torch.stack(gradients).lerp_(torch.stack(momenta), MOMENTUM)
            is_reduced = self.use_bfloat16 and min(shape) >= MIN_BFLOAT16_SIZE
            steps = orthogonalize_matrices(steps.bfloat16() if is_reduced else steps).float()
            step_size = group["lr"] * 0.2 * max(shape) ** 0.5  # Steps of about AdamW's size.
            torch._foreach_mul_(matrices, 1 - group["lr"] * WEIGHT_DECAY)
            torch._foreach_sub_(matrices, (steps * step_size).unbind())
