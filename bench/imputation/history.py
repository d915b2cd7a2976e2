"""The rows that a causal `SeriesImputer` was fitted on, as the past of the rows that it transforms."""

from dataclasses import dataclass, replace

import numpy as np

from clwfbench.datasets.tables.table import GriddedTable


def _get_series_rows(table: GriddedTable) -> dict[str, np.ndarray]:
    return dict(zip(table.series, np.split(np.arange(len(table.grid)), np.cumsum(table.sizes)[:-1]), strict=True))


@dataclass(frozen=True)
class History:
    """A fitted table without its cell mapping. `step_seconds` is its mean step, which includes skipped weekends."""

    table: GriddedTable
    step_seconds: float | None

    @classmethod
    def from_table(cls, table: GriddedTable) -> "History":
        """Keep the numbers of `table`."""
        return cls(table.strip_mapping(), table.mean_step_seconds)

    def _select_earlier_rows(
        self, rows: np.ndarray, values: np.ndarray, table: GriddedTable, first_row: int
    ) -> np.ndarray:
        """Return those of `rows`, one series of `values`, that precede `first_row` of `table`.

        Without dates, these are the rows before the first one that equals `first_row`, or all if none does.
        """
        if self.table.times is not None and table.times is not None:
            return rows[self.table.times[rows] < table.times[first_row]]
        first = table.grid[first_row]
        equal_mask = ((values[rows] == first) | np.isnan(first)).all(axis=1)
        return rows[: equal_mask.argmax()] if equal_mask.any() and not np.isnan(first).all() else rows

    def _count_steps(self, last_row: int, table: GriddedTable, first_row: int) -> int:
        """Return the steps from the history's `last_row` to `first_row` of `table`."""
        if self.table.times is None or table.times is None or not self.step_seconds:
            return 1
        seconds = (table.times[first_row] - self.table.times[last_row]) / np.timedelta64(1, "s")
        return max(1, round(seconds / self.step_seconds))

    def prepend_rows(self, table: GriddedTable) -> tuple[GriddedTable, bool]:
        """Put the earlier rows of each series of `table` before it. Its features must be among the history's.

        Returns:
            The longer table, which has the same cells to impute; and whether all of the history precedes `table`.
        """
        history = self.table
        values = history.grid[:, [history.features.index(name) for name in table.features]]
        history_rows = _get_series_rows(history)
        indices = []  # Into the history's rows, followed by the table's.
        step_indices = []
        is_past = history.times is None or table.times is None or bool(history.times.max() < table.times.min())
        for label, rows in _get_series_rows(table).items():
            candidates = history_rows.get(label, rows[:0])
            earlier = self._select_earlier_rows(candidates, values, table, rows[0])
            is_past &= len(earlier) == len(candidates)
            offset = (
                history.step_indices[earlier[-1]] + self._count_steps(earlier[-1], table, rows[0])
                if len(earlier)
                else 0
            )
            indices.append(np.r_[earlier, rows + len(values)])
            step_indices.append(np.r_[history.step_indices[earlier], table.step_indices[rows] + offset])
        order = np.concatenate(indices)

        def extend_array(earlier: np.ndarray | None, array: np.ndarray | None) -> np.ndarray | None:
            if array is None:
                return None
            earlier = np.zeros((len(values), *array.shape[1:]), array.dtype) if earlier is None else earlier
            return np.concatenate([earlier, array])[order]

        censored = table.censored and replace(
            table.censored, rows=np.flatnonzero(order >= len(values))[table.censored.rows]
        )
        arrays: dict = {
            name: extend_array(None, getattr(table, name)) for name in ("impute_mask", "merged", "structural_mask")
        }
        arrays |= {"grid": extend_array(values, table.grid), "times": extend_array(history.times, table.times)}
        extended = replace(
            table.strip_mapping(),
            sizes=[len(rows) for rows in indices],
            step_indices=np.concatenate(step_indices),
            step_seconds=history.step_seconds,
            schema=history.schema,
            censored=censored,
            **arrays,
        )
        return extended, is_past
