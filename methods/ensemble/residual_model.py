"""The distribution of an imputer's errors, fitted on simulated gaps. Prediction intervals and draws come from it.

A ridge regression predicts each cell's error scale from its gap length, the column's local roughness and the variance
that other columns explain. The standardized errors give a quantile function for each gap class.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special, stats

from clwfbench.methods.ensemble.arrays import Array, CellTable
from clwfbench.methods.ensemble.columns import FeatureProfile
from clwfbench.methods.ensemble.grid import GAP_CLASS_COUNT, LENGTH_CLASS_COUNT, UNANCHORED
from clwfbench.methods.ensemble.holdout import HoldoutEvaluation
from clwfbench.methods.ensemble.stacking import FOLD_COUNT, assign_blocks

NORMAL_SCORES = np.linspace(-3.5, 3.5, 57)  # At which quantile functions are stored.
MIN_CELLS = 12
POOLING_BLOCK_COUNT = 12  # With this many blocks, a gap class's quantiles weigh as much as the pooled ones.
MIN_MEMBER_BLOCKS = 24


def _compute_covariates(cells: CellTable, profile: FeatureProfile, unit: float) -> np.ndarray:
    """Return the regressors of the log error scale, (cells, covariates). Magnitudes are relative to `unit`."""
    log_length = np.log(cells["effective_length"])
    estimate = cells["estimate"]
    jump = np.abs(cells["value_after"] - cells["value_before"])
    magnitudes = [
        cells["local_roughness"],
        cells["regional_roughness"],
        np.where(np.isnan(jump), cells["local_roughness"], jump) / np.sqrt(cells["length"]),
        np.abs(estimate - cells["linear"]),
        cells["disagreement"],
        0 * estimate if profile.constraints.circle else (estimate - profile.percentiles[1]).clip(min=0),
    ]
    log_magnitudes = np.log(np.column_stack(magnitudes) / unit + 0.1)
    geometry = [
        log_length,
        (log_length - 2).clip(min=0),
        (log_length - 4).clip(min=0),
        np.log(cells["length"]),
        cells["gap_class"] >= LENGTH_CLASS_COUNT,
    ]
    # Roughness is more informative close to an observed value than far from one.
    interactions = log_magnitudes[:, :3] * np.minimum(log_length, 4)[:, None] / 4
    return np.column_stack([*geometry, np.log(cells["unexplained_variance"] + 1e-3), log_magnitudes, interactions])


def _fit_ridge(covariates: np.ndarray, target: np.ndarray, sample_size: int) -> np.ndarray:
    design = np.column_stack([np.ones(len(covariates)), covariates])
    penalty = np.r_[1e-9, np.full(3, 0.3), np.full(covariates.shape[1] - 3, 3.0)] * len(covariates) / sample_size
    return np.linalg.solve(design.T @ design + np.diag(penalty), design.T @ target)


def _estimate_quantiles(errors: np.ndarray, sample_size: int) -> np.ndarray:
    """Return quantiles at NORMAL_SCORES with median 0. A small sample is symmetrized, and its tails are widened."""
    levels = special.ndtr(NORMAL_SCORES)
    central_levels = np.abs(2 * levels - 1)
    empirical = np.quantile(errors, levels, method="weibull")
    empirical -= empirical[len(empirical) // 2] * (1 - central_levels)
    symmetric = np.sign(NORMAL_SCORES) * np.quantile(np.abs(errors), central_levels, method="weibull")
    quantiles = np.sort(symmetric + (empirical - symmetric) * sample_size / (sample_size + 30)) * (
        1 + 1.5 / sample_size
    )
    return np.where(NORMAL_SCORES < 0, quantiles.clip(max=0), quantiles.clip(min=0)) * (NORMAL_SCORES != 0)


@dataclass(frozen=True)
class ScaleRegression:
    """The regression of the error scale, and its extrapolation to longer gaps than were simulated.

    Attributes:
        unit: A typical absolute error.
        coefficients: The intercept and the slopes.
        covariate_ranges: (3, covariates): the minimum, mean and maximum in the simulated gaps.
        max_length: The longest effective gap length that was simulated.
        linear_scale: The error scale of linear interpolation at that length.
        growth_exponent: The power of the length by which that error grows: near 0 for a stationary column, and 0.5
            for a random walk.
        max_error: The limit of an error, up to `max_length`.
    """

    unit: float
    coefficients: Array
    covariate_ranges: Array
    max_length: float
    linear_scale: float
    growth_exponent: float
    max_error: float

    def compute_length_ratio(self, cells: CellTable) -> np.ndarray:
        """Return each cell's effective gap length over `max_length`, and at least 1."""
        return np.maximum(cells["effective_length"] / self.max_length, 1)


def _fit_extrapolation(cells: CellTable) -> tuple[float, float, float]:
    """Return `max_length`, `linear_scale` and `growth_exponent` of a ScaleRegression."""
    lengths = cells["effective_length"]
    errors = np.abs(cells["ground_truth"] - cells["linear"])
    max_length = float(np.quantile(lengths, 0.995))
    long_mask = lengths >= max_length / 3
    medium_mask = ~long_mask & (lengths >= max_length / 12)
    exponent = 0.5
    if errors[medium_mask].any() and errors[long_mask].any():
        error_ratio = errors[long_mask].mean() / errors[medium_mask].mean()
        exponent = np.log(error_ratio) / np.log(lengths[long_mask].mean() / lengths[medium_mask].mean())
    return max_length, 0.7 * float(errors[long_mask].mean()), float(np.clip(exponent, 0.1, 0.5))


def _fit_scale(cells: CellTable, profile: FeatureProfile, sample_size: int) -> tuple[ScaleRegression, np.ndarray]:
    """Return the regression, and the errors divided by their out-of-fold scales."""
    magnitudes = np.abs(cells["error"])
    unit = float(np.quantile(magnitudes, 0.6) + 0.05 * magnitudes.mean())
    target = np.log(magnitudes / unit + 0.05)
    covariates = _compute_covariates(cells, profile, unit)
    ranges = np.array([covariates.min(axis=0), covariates.mean(axis=0), covariates.max(axis=0)])
    covariates -= ranges[1]
    folds = assign_blocks(cells["row"], np.quantile(cells["effective_length"], 0.5, keepdims=True)) % FOLD_COUNT
    out_of_fold = np.zeros(cells.count)
    for fold in range(FOLD_COUNT):
        if (folds != fold).any():
            coefficients = _fit_ridge(covariates[folds != fold], target[folds != fold], sample_size)
            out_of_fold[folds == fold] = coefficients[0] + covariates[folds == fold] @ coefficients[1:]
    # A large scale and a heavy tail may each be right, as for rain, while their product exceeds any observed error.
    max_error = max(magnitudes.max(), np.abs(cells["ground_truth"] - cells["linear"]).max()) * (1 + 30 / sample_size)
    coefficients = _fit_ridge(covariates, target, sample_size)
    regression = ScaleRegression(unit, coefficients, ranges, *_fit_extrapolation(cells), max_error)
    return regression, cells["error"] / unit / np.exp(out_of_fold)


@dataclass(frozen=True)
class ResidualModel:
    """The error distribution of one column.

    Attributes:
        quantiles: (GAP_CLASS_COUNT, NORMAL_SCORES), of the standardized error.
        autocorrelation: (GAP_CLASS_COUNT,), of the normal scores of consecutive errors in a gap.
        regression: None if too few cells could be masked. The quantiles are then those of the column's values.
    """

    profile: FeatureProfile
    quantiles: Array
    autocorrelation: Array
    regression: ScaleRegression | None = None

    @classmethod
    def from_cells(cls, cells: CellTable | None, profile: FeatureProfile) -> "ResidualModel":
        """Fit on holdout cells that have an `estimate` and an `error`, and are ordered by gap."""
        marginal = np.interp(special.ndtr(NORMAL_SCORES), np.linspace(0, 1, 101), profile.percentiles) - profile.median
        quantiles = np.tile(marginal, (GAP_CLASS_COUNT, 1))
        autocorrelation = np.full(GAP_CLASS_COUNT, 0.9)
        if profile.constraints.constant:
            autocorrelation[UNANCHORED] = 1.0
            quantiles[:UNANCHORED] = 0
        if cells is None or cells.count < MIN_CELLS:
            return cls(profile, quantiles, autocorrelation)
        if not cells["error"].any():
            quantiles[:UNANCHORED] = 0
            return cls(profile, quantiles, autocorrelation)
        rows = cells["row"]
        sample_size = min(len(np.unique(rows)), len(np.unique(cells["gap"])))
        regression, standardized = _fit_scale(cells, profile, sample_size)
        pooled = _estimate_quantiles(standardized, sample_size)
        scores = special.ndtri(pd.Series(standardized).groupby(cells["gap_class"]).rank(pct=True).clip(0.01, 0.99))
        score_changes = np.diff(np.asarray(scores), prepend=0)
        consecutive_mask = np.r_[False, (np.diff(rows) == 1) & (np.diff(cells["gap"]) == 0)]
        for gap_class in range(UNANCHORED):
            indices = np.flatnonzero(cells["gap_class"] == gap_class)
            quantiles[gap_class] = pooled
            if len(indices):
                block_count = assign_blocks(rows[indices], cells["effective_length"][indices]).max() + 1
                weight = block_count / (block_count + POOLING_BLOCK_COUNT)
                class_quantiles = _estimate_quantiles(standardized[indices], max(block_count, 3))
                quantiles[gap_class] = weight * class_quantiles + (1 - weight) * pooled
            changes = score_changes[indices[consecutive_mask[indices]]]
            if len(changes) >= MIN_CELLS:
                autocorrelation[gap_class] = np.clip(1 - np.mean(changes**2) / 2, 0, 0.999)
            elif gap_class % LENGTH_CLASS_COUNT:
                autocorrelation[gap_class] = autocorrelation[gap_class - 1]
        return cls(profile, quantiles, autocorrelation, regression)

    def predict_scale(self, cells: CellTable) -> np.ndarray:
        """Return the error scale, (cells,), of cells from `describe_cells` that have an `estimate`."""
        regression = self.regression
        if regression is None:
            return np.ones(cells.count)
        low, mean, high = regression.covariate_ranges
        covariates = _compute_covariates(cells, self.profile, regression.unit).clip(low, high) - mean
        scale = regression.unit * np.exp(regression.coefficients[0] + covariates @ regression.coefficients[1:])
        # Beyond the simulated lengths, there is no evidence that the estimate beats linear interpolation.
        ratio = regression.compute_length_ratio(cells)
        scale = np.maximum(scale, (1 - 2 / ratio).clip(min=0) * regression.linear_scale)
        return np.where(cells["gap_class"] == UNANCHORED, 1.0, scale * ratio**regression.growth_exponent)

    def compute_values(self, scores: np.ndarray | float, cells: CellTable) -> np.ndarray:
        """Return the values at normal scores, for cells with `estimate`, `scale`, `effective_length`, `gap_class`."""
        position = np.interp(scores, NORMAL_SCORES, np.arange(len(NORMAL_SCORES)))
        below = np.minimum(position.astype(int), len(NORMAL_SCORES) - 2)
        gap_class = cells["gap_class"]
        standardized = self.quantiles[gap_class, below] * (below + 1 - position)
        standardized += self.quantiles[gap_class, below + 1] * (position - below)
        limit: np.ndarray | float = np.inf
        if regression := self.regression:
            limit = regression.max_error * regression.compute_length_ratio(cells) ** regression.growth_exponent
            limit = np.where(gap_class == UNANCHORED, np.inf, limit)
        if circle := self.profile.constraints.circle:
            limit = np.minimum(limit, 0.49 * circle.period)
        return cells["estimate"] + (cells["scale"] * standardized).clip(-limit, limit)

    def correlate_scores(self, noise: np.ndarray, cells: CellTable, causal: bool) -> np.ndarray:
        """Turn independent normal scores, (..., cells), into an AR(1) process within each gap.

        A gap has the autocorrelation of its middle, unless `causal` forbids knowing its length.
        """
        gap_class = cells["gap_class"]
        start_mask = np.diff(cells["gap"], prepend=-1) != 0
        if not causal and cells.count:
            gap_class = np.maximum.reduceat(gap_class, np.flatnonzero(start_mask))[start_mask.cumsum() - 1]
        coefficient = np.where(start_mask, 0, self.autocorrelation[gap_class])
        scores = np.sqrt(1 - coefficient**2) * noise
        lag = 1
        while coefficient.any():  # A parallel scan of scores[i] += coefficient[i] * scores[i - 1].
            scores[..., lag:] += coefficient[lag:] * scores[..., :-lag]
            coefficient[lag:] *= coefficient[:-lag].copy()
            lag *= 2
        return scores


def _select_calibration_cells(cells: CellTable) -> CellTable:
    """Members are evaluated in few rows. Where those are too few, add the rescaled errors made without members."""
    factor = np.where(cells["is_evaluated"], 1.0, np.nan)
    for gap_class in np.unique(cells["gap_class"]):
        class_mask = cells["gap_class"] == gap_class
        mask = class_mask & cells["is_evaluated"]
        block_count = assign_blocks(cells["row"][mask], cells["effective_length"][mask]).max(initial=-1) + 1
        if block_count < MIN_MEMBER_BLOCKS:
            base_error = np.abs(cells["base_error"][mask]).sum()
            ratio = np.abs(cells["error"][mask]).sum() / base_error if base_error > 0 else 1.0
            factor[class_mask & ~mask] = ratio ** (block_count / (block_count + 1)) if ratio < 1 else ratio
    return cells.with_fields(error=cells["error"] * factor).select_cells(~np.isnan(factor))


def _estimate_error_correlation(holdout: HoldoutEvaluation, models: Sequence[ResidualModel]) -> np.ndarray:
    """Return the correlation of the normal scores of errors between columns that are masked in the same row."""
    row_count, column_count = holdout.grid.values.shape
    scores = {
        index: special.ndtri(stats.rankdata(cells["error"] / models[index].predict_scale(cells)) / (cells.count + 1))
        for index, cells in holdout.cells.items()
    }
    products = np.zeros((column_count, column_count))
    pair_counts = np.zeros((column_count, column_count))
    for round_index in range(len(holdout.rounds)):
        table, masked = np.zeros((2, row_count, column_count))
        for index, cells in holdout.cells.items():
            round_mask = cells["round"] == round_index
            table[cells["row"][round_mask], index] = scores[index][round_mask]
            masked[cells["row"][round_mask], index] = 1
        products += table.T @ table
        pair_counts += masked.T @ masked
    correlation = products / (pair_counts + 20)
    np.fill_diagonal(correlation, 1)
    return correlation


@dataclass(frozen=True)
class JointResidualModel:
    """The residual model of each column, and a square root, (columns, columns), of the correlation between them."""

    columns: list[ResidualModel]
    correlation_root: Array

    @classmethod
    def from_holdout(cls, holdout: HoldoutEvaluation) -> "JointResidualModel":
        """Fit on a holdout evaluation after `TableImputer.fit_holdout`."""
        cells = {index: _select_calibration_cells(cells) for index, cells in holdout.cells.items()}
        models = [ResidualModel.from_cells(cells.get(index), profile) for index, profile in enumerate(holdout.profiles)]
        eigenvalues, eigenvectors = np.linalg.eigh(_estimate_error_correlation(holdout, models))
        # The symmetric root does not depend on the signs of the eigenvectors.
        root = eigenvectors * np.sqrt(eigenvalues.clip(min=1e-3)) @ eigenvectors.T
        return cls(models, root / np.linalg.norm(root, axis=1, keepdims=True))
