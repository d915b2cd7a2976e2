"""What is to be imputed: a table's grid, the profile of each column, and the gaps that are requested."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from clwfbench.bench.imputation.censoring import CensoredColumn
from clwfbench.datasets.core.errors import DataError, suggest_name
from clwfbench.datasets.tables.outliers import detect_outliers
from clwfbench.datasets.tables.table import GriddedTable
from clwfbench.methods.ensemble.columns import FeatureProfile
from clwfbench.methods.ensemble.constraints import Circle, ColumnConstraints, declare_constraints, infer_constraints
from clwfbench.methods.ensemble.gap_simulation import list_gaps
from clwfbench.methods.ensemble.grid import Gaps, SeriesGrid

MIN_OBSERVED_VALUES = 3
MIN_EXACT_FRACTION = 0.2  # Of a column's values, for its constraints to be inferred without the means of duplicates.


def _parse_gap_length(longest_gap: int | str | None, step_seconds: float | None) -> float:
    """Return `longest_gap` in steps."""
    if longest_gap is None:
        return np.inf
    if str(longest_gap).isdigit():
        return int(longest_gap)
    try:
        seconds = pd.Timedelta(re.sub(r"(?<![a-z])d$", "D", str(longest_gap))).total_seconds()
    except ValueError:
        seconds = np.nan
    if not (seconds > 0 and str(longest_gap)[-1].isalpha()):
        raise DataError(f"longest_gap must be a number of steps or a duration such as 6h, got {longest_gap!r}")
    if not step_seconds:
        raise DataError(f"the table has no dates, so longest_gap must be a number of steps, got {longest_gap!r}")
    return seconds / step_seconds


@dataclass(frozen=True)
class ColumnDeclarations:
    """What is known of the columns besides their values.

    Attributes:
        kinds: The words of `--kind`, by name.
        periods: The period of each column of clock times, by name.
        constant_names: The columns that are passed through, and take part only in constraints across columns.
    """

    names: list[str]
    kinds: Mapping[str, str]
    periods: Mapping[str, float]
    constant_names: list[str]


@dataclass(frozen=True)
class ImputationTask:
    """A grid with the cells to impute. With a saved model, the grid has that model's columns.

    Attributes:
        raw_grid: The values, with an estimate in each censored cell.
        observed: The values without those estimates, followed by a column for each of `constant_names`.
        impute_mask: (rows, columns), the cells to impute.
        merged_mask: (rows,), the rows that hold means of duplicates; or None.
        structural_mask: (rows, columns), the structurally empty cells; or None.
        is_complete: False for the first rows of a table, whose values are not checked against declared kinds.
    """

    raw_grid: SeriesGrid
    observed: np.ndarray
    impute_mask: np.ndarray
    declarations: ColumnDeclarations
    merged_mask: np.ndarray | None = None
    structural_mask: np.ndarray | None = None
    is_complete: bool = True

    def take_rows(self, rows: np.ndarray) -> "ImputationTask":
        """Return the task of these ascending rows alone."""
        merged_mask, structural_mask = (
            None if m is None else m[rows] for m in (self.merged_mask, self.structural_mask)
        )
        arrays = (self.observed[rows], self.impute_mask[rows])
        return ImputationTask(
            self.raw_grid.take_rows(rows), *arrays, self.declarations, merged_mask, structural_mask, False
        )

    def _infer_constraints(self, index: int, column: np.ndarray) -> ColumnConstraints:
        name = self.declarations.names[index]
        exact = np.where(np.isnan(self.observed[:, index]), np.nan, column)
        is_censored = np.isnan(exact).sum() > np.isnan(column).sum()
        if self.merged_mask is not None:
            unmerged = np.where(self.merged_mask, np.nan, exact)
            exact = unmerged if (~np.isnan(unmerged)).sum() >= MIN_EXACT_FRACTION * (~np.isnan(exact)).sum() else exact
        constraints = infer_constraints(self.raw_grid, exact)
        if is_censored:  # The uncensored values say nothing about the range.
            constraints = ColumnConstraints(constraints.integer, low=0.0 if np.nanmin(column) >= 0 else -np.inf)
        if name in self.declarations.periods:
            constraints = ColumnConstraints(constraints.integer, circle=Circle(0.0, self.declarations.periods[name]))
        if name not in self.declarations.kinds:
            return constraints
        return declare_constraints(
            constraints, self.declarations.kinds[name], self.raw_grid, exact, name, self.is_complete
        )

    @cached_property
    def _column_analyses(self) -> list[tuple[FeatureProfile, np.ndarray]]:
        analyses = []
        for index, name in enumerate(self.declarations.names):
            column = self.raw_grid.get_column(index)
            constraints = self._infer_constraints(index, column)
            outlier_rows = np.zeros(0, int) if constraints.circle else detect_outliers(column, self.raw_grid.sizes)
            outlier_rows = outlier_rows[~np.isnan(self.observed[outlier_rows, index])]  # Not the censored cells.
            if len(outlier_rows):
                column[outlier_rows] = np.nan
                constraints = self._infer_constraints(index, column)
            analyses.append((FeatureProfile.from_values(self.raw_grid, column, name, constraints), outlier_rows))
        return analyses

    @cached_property
    def profiles(self) -> list[FeatureProfile]:
        """The profile of each column, without its outliers."""
        return [profile for profile, _ in self._column_analyses]

    @cached_property
    def observed_profiles(self) -> list[FeatureProfile]:
        """The profile of each column of `observed`."""
        columns = zip(self.observed.T[len(self.profiles) :], self.declarations.constant_names, strict=True)
        constant = ColumnConstraints(constant=True)
        return self.profiles + [FeatureProfile.from_values(self.raw_grid, *column, constant) for column in columns]

    @cached_property
    def grid(self) -> SeriesGrid:
        """`raw_grid` with its outliers marked."""
        return replace(self.raw_grid, outlier_rows=[rows for _, rows in self._column_analyses])

    @cached_property
    def gaps(self) -> list[pd.DataFrame]:
        """For each column, `list_gaps` of the gaps to impute. `length` does not count structurally empty cells."""
        grid = replace(self.raw_grid, scope="table")
        tables = []
        for index in range(grid.values.shape[1]):
            gaps = list_gaps(grid, grid.get_column(index), self.impute_mask[:, index])
            if self.structural_mask is not None:
                counts = np.r_[0, self.structural_mask[:, index].cumsum()]
                gaps["length"] -= counts[gaps["start"] + gaps["row_count"]] - counts[gaps["start"]]
            tables.append(gaps)
        return tables

    def find_long_gap_cells(self, index: int, max_length: float) -> np.ndarray:
        """Return the rows to impute in a column's gaps of over `max_length` steps; if causal, from that step on."""
        grid = self.raw_grid
        gaps = Gaps.from_column(grid, grid.get_column(index))
        lengths = gaps.length
        if self.structural_mask is not None:
            counts = pd.Series(self.structural_mask[gaps.rows, index]).groupby(gaps.start)
            lengths = lengths - (counts.cumsum() if grid.is_causal else counts.transform("sum")).to_numpy()
        return gaps.rows[(lengths > max_length) & self.impute_mask[gaps.rows, index]]


@dataclass(frozen=True)
class TableTask:
    """An ImputationTask with its relation to the user's table.

    Attributes:
        column_indices: For each feature of `table`, its column in `task`.
        censored_columns: The features that have censored cells.
        skipped_counts: For each feature, the number of cells that `longest_gap` leaves empty.
    """

    table: GriddedTable
    task: ImputationTask
    column_indices: list[int]
    censored_columns: list[CensoredColumn]
    skipped_counts: list[int]

    @classmethod
    def from_table(
        cls,
        table: GriddedTable,
        model_features: Sequence[str] | None,
        kinds: Mapping[str, str],
        longest_gap: int | str | None,
        causal: bool,
    ) -> "TableTask":
        """Build the task. `model_features` are the columns of a saved model, which include the table's."""
        names = list(model_features or table.features)
        for name in kinds.keys() - set(names):
            raise DataError(f"a kind is given for {name!r}, which is not imputed{suggest_name(name, table.features)}")
        max_length = _parse_gap_length(longest_gap, table.step_seconds)
        is_reordered = names != table.features
        indices = [names.index(name) for name in table.features] if is_reordered else list(range(len(names)))

        def reorder_columns(array: np.ndarray, default: float | bool) -> np.ndarray:
            if not is_reordered:
                return array
            result = np.full((len(array), len(names)), default)
            result[:, indices] = array
            return result

        values = observed = reorder_columns(table.grid, np.nan)
        impute_mask = reorder_columns(table.impute_mask.copy(), False)
        censored_columns = []
        if table.censored is not None:
            values = observed.copy()
            for feature in np.unique(table.censored.features):
                censored = CensoredColumn.from_cells(table.censored, feature, table.grid[:, feature], causal)
                values[censored.rows, indices[feature]] = censored.compute_quantiles(0.5)
                impute_mask[censored.rows, indices[feature]] = False
                censored_columns.append(censored)
        constants = {name: column for name, column in table.series_constants.items() if np.ptp(column) > 0}
        if constants:
            observed = np.column_stack([observed, *(column.repeat(table.sizes) for column in constants.values())])
        grid = SeriesGrid(values, np.array(table.sizes), table.step_indices, table.mean_step_seconds, table.times)
        task = ImputationTask(
            replace(grid, scope="past" if causal else "table"),
            observed,
            impute_mask,
            ColumnDeclarations(names, kinds, table.periods, list(constants)),
            table.merged,
            None if table.structural_mask is None else reorder_columns(table.structural_mask, False),
        )
        skipped_rows = [
            task.find_long_gap_cells(i, max_length) if max_length < np.inf else np.zeros(0, int) for i in indices
        ]
        for index, rows in zip(indices, skipped_rows, strict=True):
            impute_mask[rows, index] = False
        fullest = max(task.profiles, key=lambda profile: profile.observed_count)
        if fullest.observed_count < min(MIN_OBSERVED_VALUES, len(values) - 1) and not model_features:
            raise DataError(
                f"column {fullest.name!r} has only {fullest.observed_count} of {len(values):,} values, and no column "
                f"has more; imputation needs {MIN_OBSERVED_VALUES}"
            )
        return cls(table, task, indices, censored_columns, [len(rows) for rows in skipped_rows])

    def format_row(self, row: int) -> str:
        """Return a row of the grid by its time and series."""
        table = self.table
        time = f"step {table.step_indices[row] + 1:,}" if table.times is None else str(pd.Timestamp(table.times[row]))
        series = table.series[np.searchsorted(np.cumsum(table.sizes), row, side="right")]
        return f"{time} of {series}" if series else time
