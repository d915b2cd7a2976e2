"""Linear interpolation between the means of the row ranges on both sides of a gap."""

from dataclasses import dataclass

import numpy as np

from clwfbench.methods.ensemble.grid import Gaps, SeriesGrid


@dataclass(frozen=True)
class Anchors:
    """For each missing cell, the interpolation as a weighted sum of four prefix sums. Fields are (4, cells)."""

    sum_indices: np.ndarray
    weights: np.ndarray

    @classmethod
    def from_widths(cls, grid: SeriesGrid, gaps: Gaps, left: np.ndarray | int, right: np.ndarray | int) -> "Anchors":
        """Average `left` rows before each gap and `right` rows after it, or as many as the series has."""
        steps = grid.step_indices
        outer_left = np.maximum(gaps.before - left + 1, grid.first_rows[gaps.rows])
        outer_right = np.minimum(gaps.after + right - 1, grid.last_rows[gaps.rows])
        left = gaps.before - outer_left + 1
        right = outer_right - gaps.after + 1
        left_center = steps[gaps.before] - (left - 1) / 2
        right_center = steps[gaps.after] + (right - 1) / 2
        fraction = (steps[gaps.rows] - left_center) / np.maximum(right_center - left_center, 1)
        fraction = np.where(gaps.has_before & gaps.has_after, fraction, gaps.has_after)
        weights = np.array([(fraction - 1) / left, (1 - fraction) / left, -fraction / right, fraction / right])
        sum_indices = grid.get_sum_indices(np.array([outer_left, gaps.before, gaps.after, outer_right]))
        return cls(sum_indices + np.array([[0], [1], [0], [1]]), weights)

    @classmethod
    def from_distances(cls, grid: SeriesGrid, gaps: Gaps, factor: int = 1) -> "Anchors":
        """Average `factor` times as many rows as the cell is distant, so that noise at a gap's ends stays local."""
        left = np.abs(gaps.rows - gaps.before)
        right = np.abs(gaps.after - gaps.rows)
        return cls.from_widths(grid, gaps, factor * (left + 1), factor * (right + 1))

    def interpolate_means(self, sums: np.ndarray, cells: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Return (cells,) or (cells, columns), from `SeriesGrid.compute_prefix_sums` of complete columns."""
        return np.einsum("ac,ac...->c...", self.weights[:, cells], sums[self.sum_indices[:, cells]])
