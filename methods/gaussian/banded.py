"""A zero-mean Gaussian over a window in which each row depends on the few rows before it only.

Cut into blocks of that many rows, its precision Q is block-tridiagonal, and so is the part of Q among the missing
cells. One Cholesky sweep over the blocks then conditions a window exactly, in time linear in its length.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.linalg import cholesky, solve_triangular

MIN_BLOCK_CELLS = 64  # Cells. With smaller blocks the calls cost more than the arithmetic.
MAX_FACTOR_ENTRIES = {"cpu": 2**21, "cuda": 2**27}  # In the factors of the windows that are solved together.


@dataclass(frozen=True)
class Posterior:
    """Tensors end in (windows, time, features)."""

    mean: Tensor  # At an observed cell, its value.
    std: Tensor  # At an observed cell, what it would be if it were the only one missing.
    standardized_residual: Tensor  # Of an observed cell against its prediction from the rest of `mean`; else 0.
    energy: Tensor  # Sums, over a window, to the squared Mahalanobis norm of its observed values.
    errors: Tensor  # Samples minus the mean, one for each noise tensor.


def _build_precision_blocks(lag_covariance: Tensor, length: int, features: int, rows: int) -> tuple[Tensor, Tensor]:
    """Return Q's blocks on and above the diagonal. Q sums a term for the first rows, and one for each later row."""
    whitening = solve_triangular(
        cholesky(lag_covariance), torch.eye(len(lag_covariance)).to(lag_covariance), upper=False
    )
    first = whitening.T @ whitening
    later = whitening[-features:].T @ whitening[-features:]
    count = -(-length // rows)
    size = rows * features
    strips = lag_covariance.new_zeros(count + 1, size, 2 * size)
    starts = length - len(lag_covariance) // features + 1
    for block in range(count):
        pair = lag_covariance.new_zeros(2 * size, 2 * size)
        for start in range(block * rows, min((block + 1) * rows, starts)):
            corner = (start - block * rows) * features
            cells = slice(corner, corner + len(lag_covariance))
            pair[cells, cells] += later if start else first
        strips[block] += pair[:size]
        strips[block + 1, :, :size] += pair[size:, size:]
    return strips[:count, :, :size].contiguous(), strips[: count - 1, :, size:].contiguous()


class BandedGaussian:
    """`lag_covariance` is the covariance of a few consecutive rows, time-major, in float64."""

    def __init__(self, lag_covariance: Tensor, length: int, features: int) -> None:
        markov_order = len(lag_covariance) // features - 1
        is_dense = markov_order == length - 1
        rows = length if is_dense else min(length, max(markov_order, MIN_BLOCK_CELLS // features, 1))
        self.shape = (length, features)
        self.diagonal, self.above = _build_precision_blocks(lag_covariance, length, features, rows)
        self.min_variance = 1 / self._convert_to_windows(self.diagonal.diagonal(dim1=1, dim2=2)[:, None])

    def _convert_to_blocks(self, windows: Tensor) -> Tensor:
        """Return (..., windows, time, features) as (..., blocks, windows, cells), with zeros to fill the last block."""
        count, size, _ = self.diagonal.shape
        cells = windows.flatten(-2)
        return F.pad(cells, (0, count * size - cells.shape[-1])).unflatten(-1, (count, size)).transpose(-3, -2)

    def _convert_to_windows(self, blocks: Tensor) -> Tensor:
        length, features = self.shape
        return blocks.transpose(-3, -2).flatten(-2)[..., : length * features].unflatten(-1, self.shape)

    def _multiply_by_precision(self, blocks: Tensor) -> Tensor:
        product = blocks @ self.diagonal
        product[1:] += blocks[:-1] @ self.above
        product[:-1] += blocks[1:] @ self.above.mT
        return product

    def compute_posterior(self, given: Tensor, noise: Tensor | None = None, with_std: bool = True) -> Posterior:
        """Condition on `given`, (windows, time, features), NaN where missing.

        `noise` is white, (samples, windows, time, features). Unless `with_std`, the `std` of a missing cell is only a
        lower bound.
        """
        missing = self._convert_to_blocks(given.isnan())
        values = self._convert_to_blocks(given.nan_to_num())
        white = values.new_empty(0, *values.shape) if noise is None else self._convert_to_blocks(noise)
        right_sides = torch.cat([-self._multiply_by_precision(values)[None], white]).movedim(0, -1)
        solved = torch.zeros_like(right_sides)
        variance = torch.zeros_like(values)
        # Systems are padded to the largest of those solved together, so windows go with others of their size.
        sizes = missing.sum(-1).amax(0) // MIN_BLOCK_CELLS
        for size in sizes.unique().tolist():
            entries_per_window = len(missing) * ((size + 1) * MIN_BLOCK_CELLS) ** 2
            chunk_size = max(1, MAX_FACTOR_ENTRIES[given.device.type] // entries_per_window)
            for window_index in (sizes == size).nonzero()[:, 0].split(chunk_size):
                factor = _CholeskyFactor(self, missing[:, window_index])
                solved[:, window_index] = factor.solve_system(right_sides[:, window_index])
                if with_std:
                    variance[:, window_index] = factor.compute_variances()
        mean = values + solved[..., 0]
        precision_residual = self._multiply_by_precision(mean) * ~missing
        return Posterior(
            self._convert_to_windows(mean),
            torch.maximum(self._convert_to_windows(variance), self.min_variance).sqrt(),
            self._convert_to_windows(precision_residual) * self.min_variance.sqrt(),
            self._convert_to_windows(precision_residual * mean),
            self._convert_to_windows(solved[..., 1:].movedim(-1, 0)),
        )


class _CholeskyFactor:
    """L with L·Lᵀ = Q among the missing cells. It has `roots` on its diagonal and the transposed `links` below."""

    def __init__(self, gaussian: BandedGaussian, missing: Tensor) -> None:
        counts = missing.sum(-1).amax(1).tolist()
        order = missing.byte().argsort(descending=True, stable=True)
        self.shape = missing.shape
        # Each block's missing cells, then observed ones as padding, which `is_missing` takes out of the system.
        self.cells = [cells[:, :count] for cells, count in zip(order, counts, strict=True)]
        self.is_missing = [part.gather(1, cells).double() for part, cells in zip(missing, self.cells, strict=True)]
        self.roots: list[Tensor] = []
        self.links: list[Tensor] = []
        for block, is_missing in enumerate(self.is_missing):
            schur_complement = self._select_submatrix(gaussian.diagonal[block], block, block)
            schur_complement.diagonal(dim1=1, dim2=2).add_(1 - is_missing)
            if block:
                coupling = self._select_submatrix(gaussian.above[block - 1], block - 1, block)
                link = solve_triangular(self.roots[-1], coupling, upper=False)
                schur_complement.baddbmm_(link.mT, link, alpha=-1)
                self.links.append(link)
            self.roots.append(cholesky(schur_complement))

    def _select_submatrix(self, matrix: Tensor, row: int, column: int) -> Tensor:
        columns = self.cells[column][:, None].expand(-1, self.cells[row].shape[1], -1)
        part = matrix[self.cells[row]].gather(2, columns)
        return part.mul_(self.is_missing[row][:, :, None]).mul_(self.is_missing[column][:, None])

    def solve_system(self, right_sides: Tensor) -> Tensor:
        """For (blocks, windows, cells, columns), return Q⁻¹ times the first column, and L⁻ᵀ times the others."""
        indices = [cells[..., None].expand(-1, -1, right_sides.shape[-1]) for cells in self.cells]
        parts = [
            right_side.gather(1, index) * is_missing[..., None]
            for right_side, index, is_missing in zip(right_sides, indices, self.is_missing, strict=True)
        ]
        for block, root in enumerate(self.roots):
            if block:
                parts[block][..., :1] -= self.links[block - 1].mT @ parts[block - 1][..., :1]
            parts[block][..., :1] = solve_triangular(root, parts[block][..., :1], upper=False)
        result = torch.zeros_like(right_sides)
        for block in reversed(range(len(parts))):
            if block < len(self.links):
                parts[block] -= self.links[block] @ parts[block + 1]
            parts[block] = solve_triangular(self.roots[block].mT, parts[block], upper=True)
            result[block].scatter_(1, indices[block], parts[block])
        return result

    def compute_variances(self) -> Tensor:
        """Return the diagonal of Q⁻¹, by Takahashi's recursion from the last block to the first."""
        result = self.roots[0].new_zeros(self.shape)
        later = None
        for block, root in reversed(list(enumerate(self.roots))):
            identity = torch.eye(root.shape[1], dtype=root.dtype, device=root.device)
            inverse = solve_triangular(root.mT, identity, upper=True)
            covariance = inverse @ inverse.mT
            if later is not None:
                gain = inverse @ self.links[block]
                covariance.baddbmm_(gain @ later, gain.mT)
            result[block].scatter_(1, self.cells[block], covariance.diagonal(dim1=1, dim2=2) * self.is_missing[block])
            later = covariance
        return result
