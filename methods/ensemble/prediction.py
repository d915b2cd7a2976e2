"""Apply a fitted imputer to the missing cells of a grid."""

from dataclasses import dataclass

import numpy as np

from clwfbench.methods.ensemble.arrays import CellTable
from clwfbench.methods.ensemble.grid import SeriesGrid
from clwfbench.methods.ensemble.holdout import ProgressCallback
from clwfbench.methods.ensemble.imputers import TableImputer
from clwfbench.methods.ensemble.parallel import map_in_threads
from clwfbench.methods.ensemble.residual_model import JointResidualModel
from clwfbench.methods.ensemble.row_constraints import LinearConstraint

MAX_CHUNK_CELLS = 1_600_000  # A larger grid is imputed in chunks, to bound the memory.
MIN_CHUNK_ROWS = 4000


def get_chunk_size(column_count: int) -> int:
    """Return the maximum number of rows that are imputed at once."""
    return max(MIN_CHUNK_ROWS, MAX_CHUNK_CELLS // column_count)


@dataclass(frozen=True)
class FittedImputer:
    """An imputer after its holdout evaluation.

    Attributes:
        residual_model: Needed for quantiles, for draws and for `row_constraints`.
    """

    imputer: TableImputer
    residual_model: JointResidualModel | None
    row_constraints: list[LinearConstraint]

    def _estimate_cells(self, grid: SeriesGrid, impute_mask: np.ndarray) -> list[CellTable]:
        imputer = self.imputer
        tables = [
            cells.select_cells(impute_mask[cells["row"], i]) for i, cells in enumerate(imputer.compute_cells(grid))
        ]
        for name, member in imputer.members.items():
            row_mask = np.zeros(len(impute_mask), bool)
            for index, cells in enumerate(tables):
                row_mask[cells["row"][imputer.get_member_mask(index, name)[cells["gap_class"]]]] = True
            estimates = member(grid, row_mask)
            for index, cells in enumerate(tables):
                constraints = imputer.profiles[index].constraints
                cells[name] = constraints.subtract_values(estimates[cells["row"], index], cells["linear"])
        for index, cells in enumerate(tables):
            estimate = imputer.predict_column(index, cells)
            estimate = np.where(np.isnan(estimate), imputer.predict_without_members(index, cells), estimate)
            cells["gap"] = cells["start"]
            cells["estimate"] = imputer.profiles[index].constraints.clip_values(estimate, cells)
        return tables

    def predict_rows(self, grid: SeriesGrid, rows: np.ndarray, impute_mask: np.ndarray) -> list[CellTable]:
        """Estimate some missing cells from some rows of a grid.

        Args:
            rows: The ascending context rows. They include the row before each gap.
            impute_mask: (len(rows), columns), the cells to estimate.

        Returns:
            For each column, the fields of its cells that `Imputation` needs. `row` and `gap` are rows of `grid`.
        """
        tables = []
        for index, cells in enumerate(self._estimate_cells(grid.take_rows(rows), impute_mask)):
            start = cells["start"]
            result = CellTable(
                row=rows[cells["row"]].astype(np.int32),
                gap=np.where(np.isnan(cells["value_before"]), rows[start], rows[start - 1] + 1).astype(np.int32),
                gap_class=cells["gap_class"].astype(np.int8),
                at_lower_bound=cells["at_lower_bound"],
                estimate=cells["estimate"],
            )
            if self.imputer.profiles[index].constraints.direction:
                result |= {name: cells[name] for name in ("value_before", "value_after")}
            if self.residual_model:
                result["scale"] = self.residual_model.columns[index].predict_scale(cells)
                result["effective_length"] = cells["effective_length"].astype(np.float32)
            tables.append(result)
        return tables

    def predict_grid(
        self, grid: SeriesGrid, impute_mask: np.ndarray, thread_count: int, report_progress: ProgressCallback
    ) -> list[CellTable]:
        """Call `predict_rows` on chunks of `grid`, for the cells in `impute_mask`, (rows, columns)."""

        def predict_chunk(chunk: tuple[slice, np.ndarray]) -> list[CellTable]:
            target, rows = chunk
            return self.predict_rows(
                grid, rows, impute_mask[rows] & ((rows >= target.start) & (rows < target.stop))[:, None]
            )

        chunk_size = get_chunk_size(grid.values.shape[1])
        chunks = list(grid.iterate_chunks(chunk_size, chunk_size // 24))
        results = []
        # Members use the global random generators, and have their own threads.
        for tables in map_in_threads(predict_chunk, chunks, 1 if self.imputer.members else thread_count):
            results.append(tables)
            report_progress(len(results) / len(chunks))
        return [CellTable.from_tables(tables) for tables in zip(*results, strict=True)]
