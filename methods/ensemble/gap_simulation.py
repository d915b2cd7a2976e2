"""Mask observed values in gaps like the table's real ones: as long, in as many columns at once, and as open-ended."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from clwfbench.methods.ensemble.grid import LENGTH_CLASS_LIMITS, Gaps, SeriesGrid

MASK_RATIO = 0.07  # Of a column's values in one round. More would leave less context than the real gaps have.
MAX_EXAMPLES = 64  # Of each length class.
DEFAULT_LENGTHS = np.array([1, 3, 8, 24])  # For a table with no gaps.
MANY_SERIES_COUNT = 10


def list_gaps(grid: SeriesGrid, column: np.ndarray, impute_mask: np.ndarray) -> pd.DataFrame:
    """List the gaps of `column`, (rows,), that have a cell in `impute_mask`, (rows,).

    Returns:
        For each gap its `start` row, `row_count`, `length` in steps, `cell_count` in `impute_mask`, and the number of
        `open_sides`, which have no observed value.
    """
    gaps = Gaps.from_column(grid, column)
    first_cells = np.flatnonzero(gaps.rows == gaps.start)
    cell_counts = np.add.reduceat(impute_mask[gaps.rows].astype(int), first_cells) if len(first_cells) else first_cells
    fields = {
        "start": gaps.rows[first_cells],
        "row_count": np.diff(first_cells, append=len(gaps.rows)),
        "length": gaps.length[first_cells],
        "cell_count": cell_counts,
        "open_sides": 2 - gaps.has_before[first_cells].astype(int) - gaps.has_after[first_cells],
    }
    return pd.DataFrame({name: values[cell_counts > 0] for name, values in fields.items()})


@dataclass(frozen=True)
class GapDistribution:
    """Examples of one column's two-sided gaps.

    Attributes:
        lengths: (examples,), in rows.
        column_mask: (examples, columns), the columns that are missing with it.
        probabilities: (examples,).
        observed_rate: The fraction of the column's rows that is observed, long gaps aside.
    """

    lengths: np.ndarray
    column_mask: np.ndarray
    probabilities: np.ndarray
    observed_rate: float

    @classmethod
    def from_gaps(
        cls, grid: SeriesGrid, index: int, gaps: pd.DataFrame, missing_rates: np.ndarray, rng: np.random.Generator
    ) -> "GapDistribution":
        """Sample the `gaps` of the column at `index`. `missing_rates` has the missing fraction of each column."""
        order = rng.permutation(len(gaps))
        starts = gaps["start"].to_numpy()[order]
        lengths = gaps["row_count"].to_numpy()[order]
        classes = np.searchsorted(LENGTH_CLASS_LIMITS, lengths)
        cell_counts = np.bincount(classes, lengths)
        gap_counts = np.bincount(classes)
        example_mask = pd.Series(classes).groupby(classes).cumcount().to_numpy() < MAX_EXAMPLES
        # A class is masked in proportion to the square root of its real cell count, so that rare lengths occur too.
        weights = (gap_counts / np.sqrt(cell_counts.clip(min=1)) / gap_counts.clip(1, MAX_EXAMPLES))[
            classes[example_mask]
        ]
        lengths = lengths[example_mask]
        probe_rows = starts[example_mask] + (lengths * np.array([[0.1], [0.5], [0.9]])).astype(int)
        missing_mask = np.isnan(grid.values[probe_rows]).all(axis=0)
        # Columns that are missing by coincidence are also missing by coincidence at the new position.
        linked_mask = missing_mask.mean(axis=0) > missing_rates + 0.3 * (1 - missing_rates)
        empty_row_mask = missing_mask.all(axis=1, keepdims=True) & (np.prod(np.delete(missing_rates, index)) <= 0.02)
        column_mask = missing_mask & (linked_mask | empty_row_mask | (lengths[:, None] > LENGTH_CLASS_LIMITS[2]))
        column_mask[:, index] = True
        observed_count = (1 - missing_rates[index]) * len(grid.values)
        observed_rate = observed_count / (observed_count + cell_counts[:4].sum())
        return cls(lengths, column_mask, weights / weights.sum(), observed_rate)

    @classmethod
    def from_defaults(cls, index: int, column_count: int) -> "GapDistribution":
        """Gaps of DEFAULT_LENGTHS in the column at `index` alone."""
        column_mask = np.tile(np.arange(column_count) == index, (len(DEFAULT_LENGTHS), 1))
        return cls(DEFAULT_LENGTHS, column_mask, 1 / DEFAULT_LENGTHS / (1 / DEFAULT_LENGTHS).sum(), 1.0)


@dataclass(frozen=True)
class GapSimulator:
    """Draws artificial gaps.

    Attributes:
        distributions: The two-sided gaps, by column index.
        end_lengths: (examples, columns), the lengths of the gaps at one end of a series; negative at its last row.
    """

    distributions: dict[int, GapDistribution]
    end_lengths: np.ndarray

    @classmethod
    def from_defaults(cls, indices: list[int], column_count: int) -> "GapSimulator":
        """Simulate independent gaps of DEFAULT_LENGTHS in the columns at `indices`."""
        distributions = {index: GapDistribution.from_defaults(index, column_count) for index in indices}
        return cls(distributions, np.zeros((0, column_count), int))

    @classmethod
    def from_gaps(cls, grid: SeriesGrid, gaps: Mapping[int, pd.DataFrame], rng: np.random.Generator) -> "GapSimulator":
        """Imitate `gaps`, which has `list_gaps` of each column to be masked, by index."""
        column_count = grid.values.shape[1]
        if not any((column_gaps["open_sides"] < 2).any() for column_gaps in gaps.values()):
            return cls.from_defaults(list(gaps), column_count)
        missing_rates = np.isnan(grid.values).mean(axis=0)
        distributions = {}
        end_lengths = np.zeros((2, len(grid.sizes), column_count), int)
        for index, column_gaps in gaps.items():
            two_sided = column_gaps[column_gaps["open_sides"] == 0]
            if len(two_sided):
                distributions[index] = GapDistribution.from_gaps(grid, index, two_sided, missing_rates, rng)
            one_sided = column_gaps[column_gaps["open_sides"] == 1]
            starts = one_sided["start"].to_numpy()
            is_trailing = (starts != grid.first_rows[starts]).astype(int)
            end_lengths[is_trailing, grid.series_indices[starts], index] = one_sided["row_count"] * (
                1 - 2 * is_trailing
            )
        return cls(distributions, end_lengths[end_lengths.any(axis=2)])

    @property
    def max_length(self) -> int:
        """The length of the longest two-sided gap."""
        return max((distribution.lengths.max() for distribution in self.distributions.values()), default=0)

    def mask_grid(self, grid: SeriesGrid, with_open_ends: bool, rng: np.random.Generator) -> SeriesGrid:
        """Return `grid` with artificial gaps. Open-ended ones split its series, unless it has many."""
        observed_mask = ~np.isnan(grid.values)
        max_lengths = np.maximum(1, np.minimum(observed_mask.sum(axis=0) // 4, grid.sizes.max() // 2))
        edges = np.zeros((len(observed_mask) + 1, observed_mask.shape[1]), np.int32)  # +1 at a start, -1 at a stop.

        def add_gaps(starts: np.ndarray, stops: np.ndarray, columns: np.ndarray) -> None:
            np.add.at(edges, (starts, columns), 1)
            np.add.at(edges, (stops, columns), -1)

        for index, distribution in self.distributions.items():
            observed_rows = np.flatnonzero(observed_mask[:, index])
            lengths = np.minimum(distribution.lengths, max_lengths[index])
            column_counts = distribution.column_mask[:, list(self.distributions)].sum(axis=1)
            mean_cell_count = distribution.probabilities @ (
                np.maximum(1, lengths * distribution.observed_rate) * column_counts
            )
            gap_count = rng.poisson(MASK_RATIO * len(observed_rows) / mean_cell_count)
            examples = rng.choice(len(lengths), gap_count, p=distribution.probabilities)
            rows = rng.choice(observed_rows, gap_count)
            lengths = lengths[examples]
            starts = np.minimum(rows - rng.integers(lengths), grid.last_rows[rows] - lengths)
            starts = starts.clip(min=grid.first_rows[rows] + 1)
            stops = np.maximum(starts, np.minimum(starts + lengths, grid.last_rows[rows]))
            gap_indices, columns = np.nonzero(distribution.column_mask[examples])
            add_gaps(starts[gap_indices], stops[gap_indices], columns)
        borders = []
        if with_open_ends and len(self.end_lengths):
            has_many_series = len(grid.sizes) >= MANY_SERIES_COUNT
            capacity = len(observed_mask) // (8 * np.minimum(np.abs(self.end_lengths), max_lengths).max() + 64)
            end_count = len(grid.sizes) // 5 if has_many_series else np.clip(capacity, 1, 8)
            for lengths in rng.choice(self.end_lengths, end_count):
                columns = np.flatnonzero(lengths)
                index = rng.choice(columns, p=np.abs(lengths[columns]) / np.abs(lengths).sum())
                observed_rows = np.flatnonzero(observed_mask[:, index])
                if not len(observed_rows):
                    continue
                row = rng.choice(observed_rows)
                first = grid.first_rows[row]
                stop = grid.last_rows[row] + 1
                border = (first if lengths.max() > 0 else stop) if has_many_series else row
                inner_ends = (border + lengths.clip(-max_lengths, max_lengths)[columns]).clip(first, stop)
                add_gaps(np.minimum(border, inner_ends), np.maximum(border, inner_ends), columns)
                borders.append(border)
        artificial_mask = edges.cumsum(axis=0)[:-1] > 0
        masked_grid = replace(grid, values=np.where(artificial_mask, np.nan, grid.values))
        return masked_grid.split_series(np.array(borders, int))
