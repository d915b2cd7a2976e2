"""The compact network with a quantile function for each cell, which maps normal scores to values."""

from dataclasses import dataclass

import torch
from torch import Tensor

from clwfbench.methods.networks.base import Batch, Blueprint
from clwfbench.methods.networks.compact.head import CompactContext
from clwfbench.methods.networks.compact.network import CompactNetwork
from clwfbench.methods.networks.layers import build_zero_linear

PIECE_COUNT = 5  # Linear pieces on each side of the median.
PIECE_LENGTH = 0.5  # In normal scores.
LAPLACE_SLOPES = (0.97, 1.33, 1.73, 2.15, 2.6)  # Of those pieces, for a Laplace distribution of scale 1.


@dataclass(frozen=True)
class QuantileFunction:
    """Piecewise linear in the normal score, for each of some cells. The outermost pieces are unbounded."""

    median: Tensor  # (cells,)
    slopes: Tensor  # (2, PIECE_COUNT, cells): above the median, and below it.

    @property
    def knot_distances(self) -> Tensor:
        """The distance from the median to the outer end of each piece."""
        return PIECE_LENGTH * self.slopes.cumsum(1)

    def compute_values(self, normal_scores: Tensor) -> Tensor:
        """Map `normal_scores`, (..., cells), to values."""
        slope_changes = self.slopes.diff(dim=1, prepend=torch.zeros_like(self.slopes[:, :1]))
        values = self.median
        for sign, side in zip((1, -1), slope_changes, strict=True):
            for index, change in enumerate(side):
                values = torch.addcmul(
                    values, change, (sign * normal_scores - index * PIECE_LENGTH).relu_(), value=sign
                )
        return values

    def compute_normal_scores(self, values: Tensor) -> Tensor:
        """Invert `compute_values` for `values`, (cells,)."""
        offset = values - self.median
        position = (torch.stack([offset, -offset])[:, None] - self.knot_distances) / self.slopes + PIECE_LENGTH
        sides = position[:, :-1].clamp(0, PIECE_LENGTH).sum(1) + position[:, -1].relu()
        return sides[0] - sides[1]

    def compute_pinball_loss(self, truth: Tensor) -> Tensor:
        """Return each cell's quantile loss at the knots, over the normal density there so that the tails learn too."""
        knots = PIECE_LENGTH * torch.arange(1, PIECE_COUNT + 1, device=truth.device)[:, None]
        offset = truth - self.median
        error = torch.stack([offset, -offset])[:, None] - self.knot_distances
        return (error * (torch.special.ndtr(knots) - (error < 0).float()) * (knots.square() / 2).exp()).mean((0, 1))


def select_cells(values: Tensor, mask: Tensor | None) -> Tensor:
    """Return the cells of `mask`, or all cells if it is None, along one axis."""
    return values.flatten(0, 2) if mask is None else values[mask]


class QuantileNetwork(CompactNetwork):
    """Its head reads normal scores, and returns their velocity at an angle of the path from noise to data."""

    laplace_slopes: Tensor

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        self.shape = build_zero_linear(blueprint.width, 2 * PIECE_COUNT)  # Its name is a checkpoint key.
        self.register_buffer("laplace_slopes", torch.tensor(LAPLACE_SLOPES), persistent=False)

    def predict_quantiles(self, context: CompactContext, mask: Tensor | None) -> QuantileFunction:
        """Return the quantile functions of the cells of `mask`, or of all cells."""
        factors = self.shape(select_cells(context.embeddings, mask)).clamp(-7, 7).exp()
        slopes = (factors.unflatten(-1, (2, PIECE_COUNT)) * self.laplace_slopes).permute(1, 2, 0).contiguous()
        median = select_cells(context.location, mask).detach()
        return QuantileFunction(median, slopes * select_cells(context.scale, mask).detach())

    def compute_quantile_loss(self, context: CompactContext, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return the loss, and the normal scores of the ground truth, which are valid at the batch's targets."""
        target = batch.target
        mask = target if target.is_cpu else None  # A CPU skips the other cells; a CUDA graph needs fixed shapes.
        quantiles = self.predict_quantiles(context, mask)
        truth = select_cells(batch.truth, mask).nan_to_num()
        losses = quantiles.compute_pinball_loss(truth) / select_cells(context.scale.detach(), mask)
        loss = losses.where(select_cells(target, mask), 0).sum() / target.sum().clamp(min=1)
        normal_scores = quantiles.compute_normal_scores(truth)
        if mask is not None:
            normal_scores = torch.zeros_like(batch.truth).masked_scatter(mask, normal_scores)
        return loss, normal_scores.detach().view(target.shape)

    def forward(self, context: CompactContext, state: Tensor, angle: Tensor) -> Tensor:  # type: ignore[override]
        signal = angle.sin().expand_as(context.missing)
        noise = angle.cos().expand_as(context.missing)
        return self.head(context, state * context.missing, signal, noise)
