"""The imputed values, quantiles and draws of a table, in the order of the cells of its `impute_mask`."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from clwfbench.bench.imputation.causal import ImputedBlock
from clwfbench.bench.imputation.fitting import TableFit
from clwfbench.bench.imputation.task import TableTask
from clwfbench.methods.ensemble.imputation import ColumnValues


@dataclass(frozen=True)
class ImputationResult:
    """Arrays have one value for each cell of `source.table.impute_mask`, in row-major order; NaN leaves it empty.

    Attributes:
        blocks: One block, or for a causal imputation several in the order of time.
        fit: The last fit. It is None if a causal imputation needed none.
    """

    source: TableTask
    blocks: list[ImputedBlock]
    fit: TableFit | None

    @cached_property
    def cell_indices(self) -> np.ndarray:
        """The flat index of each cell in the table's grid."""
        return np.flatnonzero(self.source.table.impute_mask)

    def _assemble_values(
        self, block_values: Sequence[ColumnValues | None], levels: float | np.random.Generator
    ) -> np.ndarray:
        """Merge the blocks. Censored cells that are to be imputed get their quantiles at a level, or at random ones."""
        source = self.source
        feature_count = len(source.table.features)
        result = np.full(len(self.cell_indices), np.nan)

        def insert_values(feature: int, rows: np.ndarray, values: np.ndarray) -> None:
            result[np.searchsorted(self.cell_indices, rows.astype(np.int64) * feature_count + feature)] = values

        for block, columns in zip(self.blocks, block_values, strict=True):
            if columns:
                for feature, index in enumerate(source.column_indices):
                    insert_values(feature, block.imputation.cells[index]["row"], columns[index])
        for censored in source.censored_columns:
            mask = source.table.impute_mask[censored.rows, censored.feature]
            values = censored.compute_quantiles(levels if isinstance(levels, float) else levels.random(len(mask)))
            insert_values(censored.feature, censored.rows[mask], values[mask])
        return result

    @cached_property
    def values(self) -> np.ndarray:
        """The imputed values."""
        return self._assemble_values([block.imputation.values for block in self.blocks], 0.5)

    def compute_quantiles(self, levels: Sequence[float]) -> list[np.ndarray]:
        """Return the quantiles at each level. They are NaN in a block that has no residual model."""
        imputations = [block.imputation for block in self.blocks if levels]
        quantiles = [item.compute_quantiles(levels) if item.residual_model else None for item in imputations]
        return [
            self._assemble_values([block[index] if block else None for block in quantiles], level)
            for index, level in enumerate(levels)
        ]

    def draw_values(self, seed: int, draw_index: int) -> np.ndarray:
        """Return one draw. A block that has no residual model gives its values."""
        draws = []
        for index, block in enumerate(self.blocks):
            rng = np.random.default_rng([seed, 2, draw_index, index])
            draws.append(
                block.imputation.draw_values(rng) if block.imputation.residual_model else block.imputation.values
            )
        return self._assemble_values(draws, np.random.default_rng([seed, 3, draw_index]))
