"""Impute a gap by regression on the other columns.

Each column has a residual from its own linear interpolation across the gap. These residuals are modelled as jointly
Gaussian, with one covariance for each length class, and the missing ones are conditioned on the observed ones. No
column's mean enters, so the model holds for prices and meters, and in gaps of any length.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy.cluster import hierarchy

from clwfbench.methods.ensemble.anchors import Anchors
from clwfbench.methods.ensemble.arrays import Array
from clwfbench.methods.ensemble.grid import LENGTH_CLASS_COUNT, LENGTH_CLASS_LIMITS, UNANCHORED, Gaps, SeriesGrid

MAX_GROUP_SIZE = 64  # Columns in one covariance. A wider table is split into groups of correlated columns.
SAMPLE_ROW_COUNT = 2500
MIN_SAMPLE_ROWS = 8
PASS_COUNT = 2  # The second pass has better values where other columns are missing at a gap's ends.
MAX_BATCH_VALUES = 2**19
OBSERVED = -2  # The length class of an observed cell.


@dataclass(frozen=True)
class RegressionEstimates:
    """The estimates of the missing cells of one column. Fields are (cells,).

    Attributes:
        narrow: Based on interpolation between the gap's end values.
        wide: Based on interpolation between the means of the rows beside the gap.
        unexplained_variance: The fraction of the residual variance that the other columns do not explain.
    """

    narrow: np.ndarray
    wide: np.ndarray
    unexplained_variance: np.ndarray


@dataclass(frozen=True)
class ResidualCovariance:
    """The covariance of residuals that are clipped to `limit` and divided by `scale`, both (columns,)."""

    limit: Array
    scale: Array
    matrix: Array


@dataclass(frozen=True)
class ColumnGroup:
    """The parameters of a group of columns: their indices, their means, and covariances by pass and length class."""

    columns: Array
    center: Array
    covariances: list[list[ResidualCovariance]] = field(default_factory=list)


def _iterate_conditional_covariances(
    precision: np.ndarray, missing_mask: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Yield the rows with k missing entries, those entries (rows, k), and their covariances (rows, k, k)."""
    counts = missing_mask.sum(axis=1)
    for count in np.unique(counts[counts > 0]):
        rows = np.flatnonzero(counts == count)
        entries = np.nonzero(missing_mask[rows])[1].reshape(len(rows), count)
        patterns = np.packbits(missing_mask[rows], axis=1)
        keys = patterns.view(f"V{patterns.shape[1]}")[:, 0]
        _, distinct, pattern_indices = np.unique(keys, return_index=True, return_inverse=True)
        inverses = np.linalg.inv(precision[entries[distinct, :, None], entries[distinct, None, :]])
        yield rows, entries, inverses[pattern_indices]


def _estimate_covariance(
    residuals: np.ndarray, missing_mask: np.ndarray, prior: np.ndarray, sample_weight: float
) -> np.ndarray:
    """Run expectation-maximization. Rows with large residuals are downweighted, which suits the absolute error."""
    observed = np.where(missing_mask, 0, residuals)
    size = len(prior)
    weights = (0.25 + (observed**2).sum(axis=1) / (~missing_mask).sum(axis=1)) ** -0.5
    weights /= weights.sum()
    covariance = prior
    for _ in range(3):
        precision = np.linalg.inv(covariance)
        gradient = observed @ precision
        expected = observed.copy()
        uncertainty = np.zeros(size * size)
        for rows, entries, inverses in _iterate_conditional_covariances(precision, missing_mask):
            expected[rows[:, None], entries] = -(inverses @ gradient[rows[:, None], entries, None])[..., 0]
            indices = entries[:, :, None] * size + entries[:, None, :]
            uncertainty += np.bincount(indices.ravel(), (weights[rows, None, None] * inverses).ravel(), size * size)
        moments = (expected.T * weights) @ expected + uncertainty.reshape(size, size) + 1e-5 * np.eye(size)
        scale = np.sqrt(np.diag(moments) / np.diag(prior))
        covariance = sample_weight * moments + (1 - sample_weight) * prior * np.outer(scale, scale)
    return covariance


def _sample_residuals(grid: SeriesGrid, values: np.ndarray, length_class: int) -> tuple[np.ndarray, np.ndarray, float]:
    """Return random rows, their residuals across gaps of a length class, and the effective sample size."""
    rng = np.random.default_rng(length_class)
    max_length = int(np.r_[LENGTH_CLASS_LIMITS, 3 * LENGTH_CLASS_LIMITS[-1]][length_class])
    max_distance = max(1, (max_length + 1) // 4) if grid.is_causal else (max_length + 2) // 2 + (length_class > 0)
    rows = rng.permutation(len(values))[:SAMPLE_ROW_COUNT]
    left, right = rng.integers(max(1, max_distance // 3), max_distance + 1, (2, len(rows)))
    left = np.minimum(left, rows - grid.first_rows[rows])
    right = np.minimum(right, grid.last_rows[rows] - rows)
    rows, left, right = (array[(left > 0) & (right > 0)] for array in (rows, left, right))
    fraction = 0 if grid.is_causal else (left / (left + right))[:, None]
    residuals = values[rows] - (1 - fraction) * values[rows - left] - fraction * values[rows + right]
    return rows, residuals, min(len(rows), 2 * len(values) / (1 + max_distance))


def _fit_covariances(
    grid: SeriesGrid, values: np.ndarray, length_classes: np.ndarray, class_count: int
) -> list[ResidualCovariance]:
    """Fit the first `class_count` length classes, or as many as have data. Each is the prior of the next."""
    size = values.shape[1]
    covariances: list[ResidualCovariance] = []
    for length_class in range(class_count):
        rows, residuals, sample_size = _sample_residuals(grid, values, length_class)
        missing_mask = length_classes[rows] >= length_class - 1  # A cell in a much shorter gap counts as observed.
        residuals, missing_mask = (array[~missing_mask.all(axis=1)] for array in (residuals, missing_mask))
        if len(residuals) < MIN_SAMPLE_ROWS:
            break
        observed_counts = (~missing_mask).sum(axis=0)
        magnitudes = np.sort(np.where(missing_mask, np.inf, np.abs(residuals)), axis=0)
        limit = 3 * magnitudes[(0.99 * (observed_counts - 1)).astype(int), np.arange(size)]
        limit[np.isinf(limit)] = 0
        residuals = residuals.clip(-limit, limit)
        scale = np.sqrt((residuals**2 * ~missing_mask).sum(axis=0) / observed_counts.clip(min=1)) + 1e-300
        prior = covariances[-1].matrix if covariances else np.eye(size)
        matrix = _estimate_covariance(residuals / scale, missing_mask, prior, sample_size / (sample_size + size))
        covariances.append(ResidualCovariance(limit, scale, matrix))
    return covariances


def _compute_slopes(
    precision: np.ndarray, missing_mask: np.ndarray, row_indices: np.ndarray, columns: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each cell's slopes on the observed columns of its row, (cells, columns), and its conditional variance.

    A cell is at (`row_indices`, `columns`) in `missing_mask`.
    """
    positions = missing_mask.cumsum(axis=1)[row_indices, columns] - 1  # Among the missing entries of the row.
    missing_counts = missing_mask.sum(axis=1)[row_indices]
    covariances = np.zeros((len(columns), len(precision)))
    for rows, entries, inverses in _iterate_conditional_covariances(precision, missing_mask):
        cells = np.flatnonzero(missing_counts == entries.shape[1])
        indices = np.searchsorted(rows, row_indices[cells])
        covariances[cells[:, None], entries[indices]] = inverses[indices, positions[cells]]
    slopes = np.where(missing_mask[row_indices], 0, -covariances @ precision)
    return slopes, covariances[np.arange(len(columns)), columns]


def _regress_group(
    grid: SeriesGrid, complete: np.ndarray, column_gaps: Sequence[Gaps], group: ColumnGroup
) -> list[RegressionEstimates]:
    """Estimate the missing cells of one group. Covariances that `group` lacks are fitted and added to it."""
    gaps = Gaps(*map(np.concatenate, zip(*(vars(gaps).values() for gaps in column_gaps), strict=True)))
    cell_counts = [len(gaps.rows) for gaps in column_gaps]
    size = len(column_gaps)
    columns = np.repeat(np.arange(size), cell_counts)
    values = np.ascontiguousarray(complete - group.center)
    cell_classes = np.where(gaps.gap_class == UNANCHORED, LENGTH_CLASS_COUNT, gaps.gap_class % LENGTH_CLASS_COUNT)
    length_classes = np.full(values.shape, OBSERVED, np.int8)
    length_classes[gaps.rows, columns] = cell_classes
    class_count = cell_classes[cell_classes < LENGTH_CLASS_COUNT].max(initial=-1) + 1
    if grid.scope != "table":  # The parameters will serve other grids, with open-ended gaps as long as a series.
        class_count = np.searchsorted(LENGTH_CLASS_LIMITS, 4 * grid.sizes.max()) + 1
    anchors = (Anchors.from_widths(grid, gaps, 1, 1), Anchors.from_distances(grid, gaps))
    estimates = np.tile(values[gaps.rows, columns], (2, 1))
    unexplained_variance = np.ones(len(columns))
    for pass_index in range(PASS_COUNT):
        if pass_index == len(group.covariances):
            group.covariances.append(_fit_covariances(grid, values, length_classes, class_count))
        sums = grid.compute_prefix_sums(values)
        covariances = group.covariances[pass_index]
        for length_class in np.unique(cell_classes[cell_classes < len(covariances)]):
            covariance = covariances[length_class]
            precision = np.linalg.inv(covariance.matrix)
            cells = np.flatnonzero(cell_classes == length_class)
            cells = cells[np.argsort(gaps.rows[cells], kind="stable")]
            for batch in np.array_split(cells, len(cells) * size // MAX_BATCH_VALUES + 1):
                rows = gaps.rows[batch]
                targets = columns[batch]
                distinct_rows, row_indices = np.unique(rows, return_inverse=True)
                missing_mask = length_classes[distinct_rows] >= length_class - 1
                slopes, variance = _compute_slopes(precision, missing_mask, row_indices, targets)
                slopes *= covariance.scale[targets, None] / covariance.scale
                unexplained_variance[batch] = variance / np.diag(covariance.matrix)[targets]
                for index in range(pass_index + 1):  # The next pass needs only the narrow estimate.
                    baselines = anchors[index].interpolate_means(sums, batch)
                    residuals = (values[rows] - baselines).clip(-covariance.limit, covariance.limit)
                    corrections = np.einsum("cf,cf->c", slopes, residuals)
                    estimates[index, batch] = baselines[np.arange(len(batch)), targets] + corrections
        values[gaps.rows, columns] = estimates[0]
    results = np.vstack([estimates + group.center[columns], unexplained_variance])
    return [RegressionEstimates(*arrays) for arrays in np.split(results, np.cumsum(cell_counts)[:-1], axis=1)]


def _group_columns(grid: SeriesGrid, complete: np.ndarray) -> list[ColumnGroup]:
    count = complete.shape[1]
    order = np.arange(count)
    if count > MAX_GROUP_SIZE:
        residuals = _sample_residuals(grid, complete, 2)[1]
        normalized = residuals / np.maximum(np.linalg.norm(residuals, axis=0), 1e-300)
        distances = (1 - np.abs(normalized.T @ normalized)).clip(min=0)[np.triu_indices(count, 1)]
        order = hierarchy.leaves_list(hierarchy.linkage(distances, "average"))
    groups = np.array_split(order, -(-count // MAX_GROUP_SIZE))
    return [ColumnGroup(columns, complete[:, columns].mean(axis=0)) for columns in groups]


def regress_columns(
    grid: SeriesGrid, complete: np.ndarray, gaps: Sequence[Gaps], groups: list[ColumnGroup] | None = None
) -> tuple[list[RegressionEstimates], list[ColumnGroup]]:
    """Estimate the missing cells of at least two columns from each other.

    Args:
        complete: (rows, columns), with interpolated gaps.
        gaps: The missing cells of each column.
        groups: The parameters from an earlier call. If None, they are fitted on this grid.

    Returns:
        The estimates of each column, and the parameters.
    """
    groups = groups or _group_columns(grid, complete)
    estimates: dict[int, RegressionEstimates] = {}
    for group in groups:
        group_estimates = _regress_group(grid, complete[:, group.columns], [gaps[i] for i in group.columns], group)
        estimates |= dict(zip(group.columns, group_estimates, strict=True))
    return [estimates[index] for index in range(len(gaps))], groups
