"""Turn estimates into values, quantiles and draws that satisfy the constraints within and across columns."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from clwfbench.methods.ensemble.arrays import CellTable
from clwfbench.methods.ensemble.columns import FeatureProfile
from clwfbench.methods.ensemble.constraints import round_values
from clwfbench.methods.ensemble.grid import UNANCHORED
from clwfbench.methods.ensemble.residual_model import JointResidualModel
from clwfbench.methods.ensemble.row_constraints import ConstraintSystem, LinearConstraint, RowBatch

MAX_BATCH_VALUES = 1_000_000
MIN_QUANTILE_DRAWS = 200
MAX_QUANTILE_DRAWS = 2000

ColumnValues = list[np.ndarray]  # For each column, an array in the order of its cells.


@dataclass(frozen=True)
class Imputation:
    """The estimates of some missing cells of a grid.

    Attributes:
        cells: For each column, the result of `FittedImputer.predict_rows`.
        residual_model: Needed for quantiles, for draws and for `row_constraints`.
        observed: (rows, columns), the values that `row_constraints` relate the imputed ones to. Columns beyond
            `profiles` have no cell to impute.
        time_ranks: (rows,), the position of each row in the order of time, if the imputation is causal.
        rounded: Whether results are rounded to each column's `output_decimals`.
    """

    profiles: Sequence[FeatureProfile]
    cells: list[CellTable]
    residual_model: JointResidualModel | None
    row_constraints: Sequence[LinearConstraint]
    observed: np.ndarray
    time_ranks: np.ndarray | None = None
    rounded: bool = False

    @cached_property
    def decimals(self) -> list[int | None]:
        """The decimals of each column. Columns in a constraint share the most, so that rounding cannot violate it."""
        decimals = np.array([profile.output_decimals if self.rounded else None for profile in self.profiles], float)
        for constraint in [*self.row_constraints] * 2:  # The second pass covers chains of constraints.
            indices = self._get_imputed_columns(constraint.columns)
            decimals[indices] = decimals[indices].max(initial=0)
        return [None if np.isnan(count) else int(count) for count in decimals]

    @cached_property
    def variances(self) -> dict[int, np.ndarray]:
        """The error variance of the cells of each column that occurs in `row_constraints`."""
        variances = {}
        for index in {index for item in self.row_constraints for index in self._get_imputed_columns(item.columns)}:
            deviation = (self._compute_marginal(index, 1.0) - self._compute_marginal(index, -1.0)) / 2
            variances[index] = np.maximum(deviation, 1e-5 * self.profiles[index].standard_deviation + 1e-100) ** 2
        return variances

    def _get_imputed_columns(self, indices: Iterable[int]) -> list[int]:
        return [index for index in indices if index < len(self.cells)]

    def _compute_marginal(self, index: int, scores: np.ndarray | float) -> np.ndarray:
        assert self.residual_model
        return self.residual_model.columns[index].compute_values(scores, self.cells[index])

    def _get_time_ranks(self, rows: np.ndarray) -> np.ndarray:
        return rows if self.time_ranks is None else self.time_ranks[rows]

    def _iterate_batches(
        self, system: ConstraintSystem, max_values: int
    ) -> Iterator[tuple[RowBatch, list[np.ndarray], list[CellTable]]]:
        """Yield the rows with imputed cells in batches; and for each column, the indices of those cells and the cells.

        Imputed cells are NaN in the batch. Each cell's `batch_row` is its row there.
        """
        indices = self._get_imputed_columns(system.columns)
        rows = np.unique(np.concatenate([self.cells[index]["row"] for index in indices]))
        batch_size = max(1, max_values // max(len(system.columns), len(system.intercepts)))
        for start in range(0, len(rows), batch_size):
            batch_rows = rows[start : start + batch_size]
            values = self.observed[np.ix_(batch_rows, system.columns)]
            variance, low, high = np.zeros((3, *values.shape))
            selections = []
            tables = []
            for position, index in enumerate(indices):
                selection = np.arange(*np.searchsorted(self.cells[index]["row"], [batch_rows[0], batch_rows[-1] + 1]))
                cells = self.cells[index].select_cells(selection)
                cells["batch_row"] = np.searchsorted(batch_rows, cells["row"])
                location = (cells["batch_row"], position)
                variance[location] = self.variances[index][selection]
                low[location], high[location] = self.profiles[index].constraints.compute_bounds(cells)
                selections.append(selection)
                tables.append(cells)
            yield RowBatch(values, variance, low, high, self._get_time_ranks(batch_rows)), selections, tables

    def _finalize_column(
        self, index: int, values: np.ndarray, cells: CellTable, low: np.ndarray, high: np.ndarray
    ) -> np.ndarray:
        """Apply the column's constraints, and then the limits that the row's other values impose."""
        constraints = self.profiles[index].constraints
        if constraints.constant and self.time_ranks is None:  # The rows of a series must agree on its one value.
            groups = np.split(values, np.flatnonzero(np.diff(cells["gap"])) + 1)
            values = np.concatenate([np.full(len(group), np.median(group)) for group in groups])
        if constraints.constant:
            values = np.where(cells["gap_class"] == UNANCHORED, values, cells["estimate"])
        values = constraints.apply_constraints(values, cells, self.decimals[index])
        if constraints.integer:
            integer_low = np.ceil(low - 1e-9)
            integer_high = np.floor(high + 1e-9)
            has_integer = integer_low <= integer_high
            low = np.where(has_integer, integer_low, low)
            high = np.where(has_integer, integer_high, high)
        return round_values(values.clip(low, high), self.decimals[index]) + 0.0

    def _apply_constraints(self, values: ColumnValues, row_constraints: Sequence[LinearConstraint]) -> ColumnValues:
        results = [
            profile.constraints.apply_constraints(column, cells, decimals)
            for profile, column, cells, decimals in zip(self.profiles, values, self.cells, self.decimals, strict=True)
        ]
        if not row_constraints:
            return results
        system = ConstraintSystem(row_constraints)
        indices = self._get_imputed_columns(system.columns)
        # Columns with the fewest possible values are fixed first, and totals after their parts.
        profiles = [self.profiles[index] for index in indices]
        keys = [
            (not p.constraints.constant, not p.constraints.categories, not p.constraints.integer, p.median)
            for p in profiles
        ]
        order = sorted(range(len(keys)), key=keys.__getitem__)
        for batch, selections, tables in self._iterate_batches(system, MAX_BATCH_VALUES):
            for position, (index, cells) in enumerate(zip(indices, tables, strict=True)):
                column = values[index][selections[position]]
                batch.values[cells["batch_row"], position] = profiles[position].constraints.clip_values(column, cells)

            def finalize_column(
                position: int, column: np.ndarray, low: np.ndarray, high: np.ndarray, tables: list[CellTable] = tables
            ) -> np.ndarray:
                return self._finalize_column(indices[position], column, tables[position], low, high)

            system.enforce_constraints(batch, order, finalize_column)
            for position, index in enumerate(indices):
                results[index][selections[position]] = batch.values[tables[position]["batch_row"], position]
        return results

    @cached_property
    def values(self) -> ColumnValues:
        """The imputed values."""
        return self._apply_constraints([cells["estimate"] for cells in self.cells], self.row_constraints)

    def _simulate_quantiles(
        self, system: ConstraintSystem, levels: Sequence[float], quantiles: list[ColumnValues]
    ) -> None:
        """Replace the marginal `quantiles` of the system's columns by those of projected draws."""
        assert self.residual_model
        tail = min(*levels, *(1 - level for level in levels))
        count = int(np.clip(np.ceil(2 / tail), MIN_QUANTILE_DRAWS, MAX_QUANTILE_DRAWS))
        indices = self._get_imputed_columns(system.columns)
        root = self.residual_model.correlation_root[indices]
        noise = root @ np.random.default_rng(0).standard_normal((root.shape[1], count))
        scores = special.ndtri((noise.argsort(axis=1).argsort(axis=1) + 0.5) / count)  # Exact marginals.
        for batch, selections, tables in self._iterate_batches(system, MAX_BATCH_VALUES // count):
            draws = batch.select_rows(np.tile(np.arange(len(batch.values)), count))
            values = draws.values.reshape(count, *batch.values.shape)
            for position, (index, cells) in enumerate(zip(indices, tables, strict=True)):
                marginal = self.residual_model.columns[index].compute_values(scores[position, :, None], cells)
                location = (cells["batch_row"], position)
                values[:, *location] = marginal.clip(batch.low[location], batch.high[location])
            system.project_rows(draws)
            for table, result in zip(np.quantile(values, levels, axis=0, method="hazen"), quantiles, strict=True):
                for position, index in enumerate(indices):
                    result[index][selections[position]] = table[tables[position]["batch_row"], position]

    def compute_quantiles(self, levels: Sequence[float]) -> list[ColumnValues]:
        """Return the quantiles at each level.

        Under an identity they are those of each column's constrained distribution: a cell that the row's observed
        values determine has no uncertainty, while the upper quantiles of two missing parts exceed their total.
        """
        indices = range(len(self.cells))
        quantiles = [[self._compute_marginal(index, special.ndtri(level)) for index in indices] for level in levels]
        orderings = [constraint for constraint in self.row_constraints if constraint.is_ordering]
        sums = [constraint for constraint in self.row_constraints if not constraint.is_ordering]
        if sums and levels:
            self._simulate_quantiles(ConstraintSystem(sums), levels, quantiles)
        results = []
        for level, quantile in zip(levels, quantiles, strict=True):
            results.append(self._apply_constraints(quantile, orderings))
            for index in self.variances:  # The projection may have moved the value beyond its quantile.
                limit = np.minimum if level < 0.5 else np.maximum
                results[-1][index] = limit(results[-1][index], self.values[index])
        return results

    def draw_values(self, rng: np.random.Generator, antithetic: bool = False) -> ColumnValues:
        """Draw once. Errors are correlated along a gap and across the columns of a row, as in the simulated gaps.

        `antithetic` negates the normal scores that `rng` gives.
        """
        assert self.residual_model
        ranks = [self._get_time_ranks(cells["row"]) for cells in self.cells]
        distinct_ranks = np.unique(np.concatenate(ranks))
        noise = rng.standard_normal((len(distinct_ranks), len(self.cells)), np.float32)
        noise = -noise if antithetic else noise
        values = []
        for index, model in enumerate(self.residual_model.columns):
            cells = self.cells[index]
            mixed = np.einsum(
                "rc,c->r",
                noise[np.searchsorted(distinct_ranks, ranks[index])],
                self.residual_model.correlation_root[index],
            )
            values.append(
                model.compute_values(model.correlate_scores(mixed, cells, self.time_ranks is not None), cells)
            )
        return self._apply_constraints(values, self.row_constraints)
