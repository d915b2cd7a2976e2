"""Stacking: non-negative weights of estimators, fitted on simulated gaps. Only a significant gain earns a weight."""

from dataclasses import dataclass

import numpy as np
from scipy import optimize

from clwfbench.methods.ensemble.arrays import Array, CellTable
from clwfbench.methods.ensemble.grid import GAP_CLASS_COUNT, LENGTH_CLASS_COUNT, UNANCHORED

FOLD_COUNT = 4
MIN_BLOCKS = 4
SMALL_CELL_COUNT = 40
MAX_FIT_CELLS = 4000
SHARED_WEIGHT_CELLS = 50  # A gap class with this many cells gets half of a shared weight.


def assign_blocks(rows: np.ndarray, effective_length: np.ndarray) -> np.ndarray:
    """Return each cell's block: a row range long enough that the errors of different blocks are about independent."""
    width = max(2 + int(effective_length.max(initial=0)), int(np.ptp(rows)) // 64 if len(rows) else 0)
    return np.unique(rows // width, return_inverse=True)[1]


def fit_least_absolute_weights(corrections: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Minimize |target - corrections @ weights| over weights >= 0, by reweighted least squares with a small ridge.

    Args:
        corrections: (cells, estimators).
        target: (cells,).
    """
    count = corrections.shape[1]
    floor = 0.02 * np.abs(target).mean()
    weights = np.zeros(count)
    if not floor > 0:
        return weights
    errors = np.abs(target)
    for _ in range(6):
        weighted = corrections.T / np.maximum(errors, max(floor, 0.1 * errors.mean()))
        gram = weighted @ corrections
        diagonal = np.diag(gram)
        gram += np.diag((diagonal * 0.002 + errors.sum()) * 2 / len(target) + 1e-9 * diagonal + 1e-6 * floor)
        root = np.linalg.cholesky(gram)
        weights = optimize.nnls(root.T, np.linalg.solve(root, weighted @ target), maxiter=50 * count)[0]
        errors = np.abs(target - corrections @ weights)
        floor = 0.02 * errors.mean() + 1e-6 * floor
    return weights


def _compute_gain_statistic(errors: np.ndarray, new_errors: np.ndarray, blocks: np.ndarray) -> float:
    """Return the t statistic over blocks of the relative gain of `new_errors`; at most 0 if their total is larger."""
    totals = np.bincount(blocks, np.abs(errors))
    new_totals = np.bincount(blocks, np.abs(new_errors))
    gains = (totals - new_totals) / np.maximum(totals + new_totals, 1e-300)
    statistic = gains.mean() / (gains.std(ddof=1) + 1e-12) * np.sqrt(len(gains))
    return statistic if new_totals.sum() < totals.sum() else min(statistic, 0.0)


def _fit_gap_class(
    corrections: np.ndarray, target: np.ndarray, blocks: np.ndarray, shorter_weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the weights and the out-of-fold corrections.

    Unless their gain is significant, both shrink to the weights of the next shorter gaps, as far as those gain here.
    """
    out_of_fold = np.zeros(len(target))
    sample_mask = np.arange(len(target)) % (len(target) // MAX_FIT_CELLS + 1) == 0
    for fold in range(FOLD_COUNT):
        fold_mask = blocks % FOLD_COUNT == fold
        fit_mask = sample_mask & ~fold_mask
        if fit_mask.any():
            fold_weights = fit_least_absolute_weights(corrections[fit_mask], target[fit_mask])
            out_of_fold[fold_mask] = corrections[fold_mask] @ fold_weights
    prior_gain = _compute_gain_statistic(target, target - corrections @ shorter_weights, blocks)
    prior = shorter_weights * np.clip(prior_gain, 0, 1)
    baseline = corrections @ prior
    # Leaving linear interpolation needs more evidence than changing weights, and few cells need more than many.
    threshold = (-0.5 if prior.any() else 0.5) + SMALL_CELL_COUNT / len(target)
    gain = _compute_gain_statistic(target - baseline, target - out_of_fold, blocks)
    shrinkage_weight = np.clip((gain - threshold) / 2, 0, 1)
    weights = fit_least_absolute_weights(corrections[sample_mask], target[sample_mask])
    return prior + shrinkage_weight * (weights - prior), baseline + shrinkage_weight * (out_of_fold - baseline)


@dataclass(frozen=True)
class StackingWeights:
    """The weights of one column, (GAP_CLASS_COUNT, estimators)."""

    weights: Array

    def combine_corrections(self, corrections: np.ndarray, gap_class: np.ndarray) -> np.ndarray:
        """Return the weighted sum, (cells,), of `corrections`, (cells, estimators). A NaN with weight 0 is ignored."""
        weights = self.weights[gap_class]
        return (np.where(weights > 0, corrections, 0) * weights).sum(axis=1)


def fit_stacking_weights(
    corrections: np.ndarray, target: np.ndarray, cells: CellTable, decay: float = 1.0
) -> tuple[StackingWeights, np.ndarray]:
    """Fit the weights of each gap class.

    Args:
        corrections: (cells, estimators), each estimator's correction to a baseline.
        target: (cells,), the ground truth less the baseline.
        cells: Their `row`, `effective_length` and `gap_class`.
        decay: A gap class with too few simulated gaps gets the next shorter one's weights times this factor.

    Returns:
        The weights, and the out-of-fold correction of each cell.
    """
    weights = np.zeros((GAP_CLASS_COUNT, corrections.shape[1]))
    out_of_fold = np.zeros(len(target))
    scale = np.abs(target).mean() if target.any() else 1.0
    for gap_class in range(UNANCHORED):
        indices = np.flatnonzero(cells["gap_class"] == gap_class)
        blocks = assign_blocks(cells["row"][indices], cells["effective_length"][indices])
        shorter_weights = weights[gap_class - 1] if gap_class % LENGTH_CLASS_COUNT else np.zeros(weights.shape[1])
        if blocks.max(initial=0) + 1 >= MIN_BLOCKS:
            weights[gap_class], scaled = _fit_gap_class(
                corrections[indices] / scale, target[indices] / scale, blocks, shorter_weights
            )
            out_of_fold[indices] = scaled * scale
        else:
            weights[gap_class] = decay * shorter_weights
            out_of_fold[indices] = corrections[indices] @ weights[gap_class]
    return StackingWeights(weights), out_of_fold


def fit_shared_weight(correction: np.ndarray, target: np.ndarray, gap_class: np.ndarray) -> StackingWeights:
    """Fit one weight in [0, 1] for an out-of-fold `correction`, (cells,), that already depends on the gap class.

    Gap classes with few cells get less of it.
    """
    candidates = np.linspace(0, 1, 11)
    weight = candidates[np.abs(target - candidates[:, None] * correction).sum(axis=1).argmin()]
    counts = np.bincount(gap_class, minlength=GAP_CLASS_COUNT)[:, None]
    return StackingWeights(weight * counts / (counts + SHARED_WEIGHT_CELLS))
