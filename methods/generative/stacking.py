"""Stacking for `clwf-plus`: convex weights on its members' medians, for each feature, fitted on validation data."""

from dataclasses import dataclass

import torch
from torch import Tensor

STEP_COUNT = 100
STEP_SIZE = 3.0
MIN_WEIGHT = 1e-8
ERROR_EXPONENT = 4  # A member with twice another's MAE starts from a sixteenth of its weight.
# A feature's own weights count half at most, and a quarter if it has this many validation targets.
FEATURE_PRIOR_TARGETS = 100


@dataclass(frozen=True)
class MemberPredictions:
    """The members' predictions of some cells. All tensors end in (cells,)."""

    medians: Tensor  # (members, cells)
    precisions: Tensor  # (members, cells): a factor on each member's weight in each cell.
    feature_indices: Tensor

    def compute_cell_weights(self, weights: Tensor) -> Tensor:
        """Map `weights`, (members, features), to (members, cells). They sum to 1 in each cell."""
        products = weights[:, self.feature_indices] * self.precisions
        return products / products.sum(0)


def _minimize_absolute_error(predictions: MemberPredictions, truth: Tensor, initial: Tensor) -> Tensor:
    """Run exponentiated subgradient descent from `initial`, (members, features). Each feature is its own problem."""
    errors = predictions.medians - truth
    indices = predictions.feature_indices
    weights = initial
    for step in range(STEP_COUNT):
        cell_weights = predictions.compute_cell_weights(weights)
        error = (cell_weights * errors).sum(0)
        gradient = torch.zeros_like(weights).index_add_(1, indices, cell_weights * (errors - error) * error.sign())
        total_error = torch.zeros_like(weights[0]).index_add_(0, indices, error.abs()).clamp(min=1e-12)
        log_step = STEP_SIZE * (1 - step / STEP_COUNT) * gradient / (weights * total_error)
        weights = (weights.log() - log_step.clamp(-1, 1)).softmax(0).clamp(min=MIN_WEIGHT)
    return weights


def fit_stacking_weights(
    predictions: MemberPredictions, truth: Tensor, default: Tensor, validation_weight: float
) -> Tensor:
    """Return the weights, (members, features), that lower the MAE of the combined median.

    Each feature's weights are shrunk toward those of all features together, and these toward `default` over a power
    of each member's own MAE. So even a small validation set removes a member that is far worse than the others.

    Args:
        predictions: Of the validation targets.
        truth: Their values, (cells,).
        default: The weights without validation data, (members, features). Each column sums to 1.
        validation_weight: From 0, for no fit of the combined error, to 1.
    """
    member_errors = (predictions.medians - truth).abs().sum(1, keepdim=True).clamp(min=1e-12)
    default = (default.log() - ERROR_EXPONENT * member_errors.log()).softmax(0).clamp(min=MIN_WEIGHT)
    indices = predictions.feature_indices
    pooled = MemberPredictions(predictions.medians, predictions.precisions, torch.zeros_like(indices))
    shared = _minimize_absolute_error(pooled, truth, default[:, :1]).expand_as(default)
    individual = _minimize_absolute_error(predictions, truth, shared)
    target_counts = torch.bincount(indices, minlength=default.shape[1])
    fitted = shared.lerp(individual, 0.5 * target_counts / (target_counts + FEATURE_PRIOR_TARGETS))
    return default.lerp(fitted, validation_weight)
