"""Linear identities and inequalities between the columns of a row, and the projection of imputed values onto them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

MAX_ITERATIONS = 60
RELATIVE_TOLERANCE = 1e-11  # Of the sum of the magnitudes of a constraint's terms.


@dataclass(frozen=True)
class LinearConstraint:
    """`coefficients` @ row[`columns`] + `intercept` is 0 for an identity, and >= 0 for an inequality.

    Attributes:
        tolerance: The largest residual of an identity in the observed rows, which comes from rounding.
        expiry: For causal imputation, the time rank from which the constraint no longer applies.
    """

    columns: tuple[int, ...]
    coefficients: tuple[float, ...]
    intercept: float = 0.0
    is_identity: bool = False
    tolerance: float = 0.0
    expiry: float = np.inf

    @property
    def is_ordering(self) -> bool:
        """Whether it has the form a <= b. The quantiles of one level then satisfy it too."""
        return not self.is_identity and len(self.columns) == 2

    def compute_residuals(self, values: np.ndarray) -> np.ndarray:
        """Return the left side for each row of `values`, (rows, all columns); NaN if a term is missing."""
        return values[:, self.columns] @ np.array(self.coefficients) + self.intercept

    def find_violations(self, values: np.ndarray) -> np.ndarray:
        """Return the mask of the rows of `values` that have all terms and violate the constraint."""
        residuals = self.compute_residuals(values)
        margin = self.tolerance + RELATIVE_TOLERANCE * np.abs(values[:, self.columns]) @ np.abs(self.coefficients)
        return (np.abs(residuals) if self.is_identity else -residuals) > margin

    def format_equation(self, names: Sequence[str]) -> str:
        """Return the constraint with positive coefficients on both sides, as in `total = a + b` or `a <= b`."""
        terms = list(zip(self.coefficients, [names[column] for column in self.columns], strict=True))
        sides = []
        for sign in (-1, 1):
            side = [(sign * value, name) for value, name in terms if sign * value > 0]
            sides.append(" + ".join(name if value == 1 else f"{value:.6g} * {name}" for value, name in side))
        left, right = sides
        if not right:
            return f"{left} = {self.intercept:.10g}"
        if self.intercept:
            right += f" {'+' if self.intercept > 0 else '-'} {abs(self.intercept):.10g}"
        return f"{left} {'=' if self.is_identity else '<='} {right}"


@dataclass
class RowBatch:
    """Rows that are being constrained, over the columns of a ConstraintSystem. Arrays are (rows, columns).

    Attributes:
        values: Observed and imputed values. A constraint does not apply in a row where one of its terms is NaN.
        variance: Positive for the cells that may move. They move in proportion to it.
        low: The lower bound of each cell.
        high: The upper bound of each cell.
        time_ranks: (rows,), which are compared with each constraint's `expiry`.
    """

    values: np.ndarray
    variance: np.ndarray
    low: np.ndarray
    high: np.ndarray
    time_ranks: np.ndarray

    def select_rows(self, rows: np.ndarray) -> "RowBatch":
        """Return a copy of these rows."""
        return RowBatch(*(array[rows] for array in vars(self).values()))


class ConstraintSystem:
    """Linear constraints as a sparse matrix over `columns`, the ascending indices of the columns that occur in them."""

    def __init__(self, constraints: Sequence[LinearConstraint]) -> None:
        term_columns = np.concatenate([constraint.columns for constraint in constraints])
        self.columns, positions = np.unique(term_columns, return_inverse=True)
        coefficients = np.concatenate([constraint.coefficients for constraint in constraints])
        offsets = np.cumsum([0, *(len(constraint.columns) for constraint in constraints)])
        self.matrix = sparse.csr_array((coefficients, positions, offsets), (len(constraints), len(self.columns)))
        self.intercepts = np.array([constraint.intercept for constraint in constraints])
        self.identity_mask = np.array([constraint.is_identity for constraint in constraints])
        self.tolerances = np.array([constraint.tolerance for constraint in constraints])
        self.expiries = np.array([constraint.expiry for constraint in constraints])

    @cached_property
    def identity_groups(self) -> list[np.ndarray]:
        """The indices of the identities, in groups that share no column."""
        indices = np.flatnonzero(self.identity_mask)
        magnitudes = abs(self.matrix[indices])
        count, labels = csgraph.connected_components(magnitudes @ magnitudes.T)
        return [indices[labels == label] for label in range(count)]

    def _compute_residuals(self, batch: RowBatch, indices: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Return (rows, constraints), NaN where a constraint does not apply."""
        residuals = (self.matrix[indices] @ batch.values.T).T + self.intercepts[indices]
        return np.where(batch.time_ranks[:, None] < self.expiries[indices], residuals, np.nan)

    def _find_violations(self, batch: RowBatch) -> np.ndarray:
        """Return the mask, (rows, constraints), of the violations that a movable cell could repair."""
        residuals = self._compute_residuals(batch)
        magnitudes = abs(self.matrix)
        margins = RELATIVE_TOLERANCE * (magnitudes @ np.abs(batch.values).T).T
        movable_mask = (magnitudes @ batch.variance.T).T > 0
        return movable_mask & (np.where(self.identity_mask, np.abs(residuals), -residuals) > margins)

    def _project_jointly(self, batch: RowBatch, indices: np.ndarray) -> None:
        """Project all rows onto some identities, or onto one inequality, in the metric of the variances."""
        matrix = self.matrix[indices]
        columns = np.unique(matrix.indices)
        residuals = self._compute_residuals(batch, indices)
        active_mask = np.where(self.identity_mask[indices], ~np.isnan(residuals), residuals < 0)
        deviations = np.sqrt(batch.variance[:, columns])
        design = active_mask[:, :, None] * matrix[:, columns].toarray() * deviations[:, None, :]
        norms = np.linalg.norm(design, axis=2)
        norms[norms == 0] = np.inf
        design /= norms[:, :, None]
        multipliers = np.where(active_mask, residuals, 0) / norms
        if len(indices) > 1:
            inverses = np.linalg.pinv(design @ design.transpose(0, 2, 1), rcond=1e-13, hermitian=True)
            multipliers = np.einsum("rij,rj->ri", inverses, multipliers)
        batch.values[:, columns] -= deviations * np.einsum("ri,ric->rc", multipliers, design)

    def project_rows(self, batch: RowBatch) -> None:
        """Move the movable cells of `batch.values`, in place, until the constraints hold, by alternating projections.

        A cell that reaches one of its bounds stays there.
        """
        rows = np.arange(len(batch.values))
        pending = batch
        for _ in range(MAX_ITERATIONS):
            violation_mask = self._find_violations(pending)
            violating = np.flatnonzero(violation_mask.any(axis=1))
            if not len(violating):
                break
            rows = rows[violating]
            pending = pending.select_rows(violating)
            violated_mask = violation_mask.any(axis=0)
            for index in np.flatnonzero(violated_mask & ~self.identity_mask):
                self._project_jointly(pending, np.array([index]))
            for indices in self.identity_groups:
                self._project_jointly(pending, indices)
            outside_mask = (pending.variance > 0) & ((pending.values < pending.low) | (pending.values > pending.high))
            pending.values[outside_mask] = pending.values.clip(pending.low, pending.high)[outside_mask]
            pending.variance[outside_mask] = 0
            batch.values[rows] = pending.values

    def _compute_feasible_range(self, batch: RowBatch, position: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the range of the column at `position` under the constraints whose other terms cannot move."""
        column = self.matrix[:, [position]].toarray()[:, 0]
        indices = np.flatnonzero(column)
        coefficients = column[indices]
        others = batch.select_rows(np.arange(len(batch.values)))
        others.values[others.variance > 0] = np.nan
        others.values[:, position] = 0
        solutions = -self._compute_residuals(others, indices) / coefficients
        slack = self.tolerances[indices] / np.abs(coefficients)
        identity_mask = self.identity_mask[indices]
        lows = np.where(identity_mask | (coefficients > 0), solutions - slack, np.nan)
        highs = np.where(identity_mask | (coefficients < 0), solutions + slack, np.nan)
        return np.fmax.reduce(lows, axis=1, initial=-np.inf), np.fmin.reduce(highs, axis=1, initial=np.inf)

    def enforce_constraints(
        self,
        batch: RowBatch,
        order: Sequence[int],
        finalize_column: Callable[[int, np.ndarray, np.ndarray, np.ndarray], np.ndarray],
    ) -> None:
        """Make the constraints hold exactly in `batch.values`, even though each column is rounded.

        After a projection, each column in turn is finalized and fixed, and the remaining ones are projected again.

        Args:
            order: The positions of the columns within `columns`.
            finalize_column: Takes a position and the values of its movable cells with their feasible lower and upper
                limits, and returns their final values.
        """
        self.project_rows(batch)
        for position in order:
            rows = np.flatnonzero(batch.variance[:, position] > 0)
            if not len(rows):
                continue
            subset = batch.select_rows(rows)
            limits = self._compute_feasible_range(subset, position)
            subset.values[:, position] = finalize_column(position, subset.values[:, position], *limits)
            subset.variance[:, position] = batch.variance[rows, position] = 0
            self.project_rows(subset)
            batch.values[rows] = subset.values
