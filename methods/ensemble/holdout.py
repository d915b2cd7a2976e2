"""Impute simulated gaps, whose ground truth is known. Validation gaps fit the ensemble; test gaps only score it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from clwfbench.methods.ensemble.arrays import CellTable
from clwfbench.methods.ensemble.columns import FeatureProfile
from clwfbench.methods.ensemble.grid import UNANCHORED, SeriesGrid
from clwfbench.methods.ensemble.parallel import map_in_threads

MAX_EXCERPT_CELLS = 1_200_000
MIN_EXCERPT_ROWS = 8000
EXCERPT_COUNT = 4
MAX_TOTAL_CELLS = 1_200_000  # Over all rounds.
MIN_ROUNDS = 4
MAX_ROUNDS = 16

# A trained method on a grid. It takes the mask of the rows that need estimates, and returns (rows, columns).
Member = Callable[[SeriesGrid, np.ndarray], np.ndarray]
ProgressCallback = Callable[[float], object]


def select_excerpt_rows(grid: SeriesGrid) -> list[np.ndarray]:
    """Return the row ranges to evaluate on: all rows of a small grid, or a well-observed range from each quarter."""
    row_count, column_count = grid.values.shape
    max_rows = max(MIN_EXCERPT_ROWS, MAX_EXCERPT_CELLS // column_count)
    if row_count <= max_rows:
        return [np.arange(row_count)]
    size = max_rows // EXCERPT_COUNT
    coverage = np.zeros(column_count)
    ranges = []
    for starts in np.array_split(np.arange(0, row_count - size + 1, size), EXCERPT_COUNT):
        rates = np.array([(~np.isnan(grid.values[start : start + size : 16])).mean(axis=0) for start in starts])
        best = np.sqrt(coverage + rates.round(1)).sum(axis=1).argmax()
        ranges.append(starts[best] + np.arange(size))
        coverage += rates[best].round(1)
    return ranges


def choose_round_count(grid: SeriesGrid) -> int:
    """Return how many masked copies of `grid` are evaluated."""
    return int(np.clip(MAX_TOTAL_CELLS // grid.values.size, MIN_ROUNDS, MAX_ROUNDS))


@dataclass
class HoldoutEvaluation:
    """Rounds of simulated gaps in one grid.

    Attributes:
        grid: The ground truth.
        training_mask: (rows,), the rows that members train on. Members are evaluated only in the others.
        test_mask: (rows,), the rows that are scored. No gap that touches one is used to fit weights.
        rounds: Copies of `grid` with artificial gaps.
        observed: The values of `grid` that are exact observations, NaN elsewhere. Only those are scored.
            Further columns may follow, as in `Imputation.observed`.
        cells: The masked cells of each evaluated column, by index. Besides the fields of `describe_cells` they have
            `round`, `ground_truth`, a `gap` number, `is_validation` and `is_test`.
    """

    grid: SeriesGrid
    profiles: Sequence[FeatureProfile]
    training_mask: np.ndarray
    test_mask: np.ndarray
    rounds: list[SeriesGrid]
    observed: np.ndarray
    cells: dict[int, CellTable] = field(default_factory=dict)

    def evaluate_rounds(
        self,
        compute_cells: Callable[[SeriesGrid], list[CellTable]],
        column_indices: Sequence[int],
        thread_count: int,
        report_progress: ProgressCallback,
    ) -> None:
        """Set `cells` of these columns. `compute_cells` describes the missing cells of each column of a round."""

        def evaluate_round(round_index: int) -> dict[int, CellTable]:
            tables = compute_cells(self.rounds[round_index])
            result = {}
            for index in column_indices:
                cells = tables[index].with_fields(ground_truth=self.grid.values[tables[index]["row"], index])
                cells["round"] = np.full(cells.count, round_index)
                result[index] = cells.select_cells(
                    ~np.isnan(cells["ground_truth"]) & (cells["gap_class"] != UNANCHORED)
                )
            return result

        results = []
        for result in map_in_threads(evaluate_round, range(len(self.rounds)), thread_count):
            results.append(result)
            report_progress(len(results) / len(self.rounds))
        for index in column_indices:
            cells = CellTable.from_tables([result.pop(index) for result in results])
            target = self.profiles[index].constraints.subtract_values(cells["ground_truth"], cells["linear"])
            cells["ground_truth"] = cells["linear"] + target  # For a circular column, on the nearest turn.
            cells["gap"] = cells["round"] * len(self.test_mask) + cells["start"]
            cells["is_test"] = self.test_mask[cells["row"]]
            cells["is_validation"] = ~np.isin(cells["gap"], cells["gap"][cells["is_test"]])
            self.cells[index] = cells

    def evaluate_member(self, name: str, member: Member, max_cells: int, report_progress: ProgressCallback) -> None:
        """Add the field `name`: the member's correction to linear interpolation, NaN where it is not evaluated.

        It is evaluated outside the training rows, in as many rounds as have `max_cells` in total.
        """
        rounds = self.rounds[: max(MIN_ROUNDS, max_cells // self.grid.values.size)]
        for cells in self.cells.values():
            cells[name] = np.full(cells.count, np.nan)
        for round_index, masked_grid in enumerate(rounds):
            masked_row_mask = (np.isnan(masked_grid.values) & ~np.isnan(self.grid.values)).any(axis=1)
            estimates = member(masked_grid, ~self.training_mask & masked_row_mask)
            for index, cells in self.cells.items():
                selected = np.flatnonzero((cells["round"] == round_index) & ~self.training_mask[cells["row"]])
                cells[name][selected] = self.profiles[index].constraints.subtract_values(
                    estimates[cells["row"][selected], index], cells["linear"][selected]
                )
            report_progress((round_index + 1) / len(rounds))
