"""Fits a few scalars of a trained model on validation data, where its errors are larger than on training data."""

from collections.abc import Iterable, Iterator

import numpy as np
import torch
from torch import Tensor

from clwfbench.datasets.core.windows import MaskedWindows
from clwfbench.methods.networks.base import Batch
from clwfbench.methods.preprocessing.scaling import Scaler

MAX_CELLS = 200_000  # Of the validation windows, summed over their masks.
MIN_WINDOWS = 8
MAX_MASKS = 8
CHUNK_CELLS = 2**15
# An estimate from this many validation windows counts half, as a few windows can all be of one unusual month.
HALF_WEIGHT_WINDOWS = 30
COVERAGE = 0.9
FACTOR_RANGE = (0.5, 2.0)


def iterate_validation_batches(validation: MaskedWindows, scaler: Scaler, device: str) -> Iterator[Batch]:
    """Yield validation windows in standard units: under their own masks, and then under those of other windows.

    A few long gaps would otherwise decide a small validation set. Constant features have no targets.
    """
    window_cells = validation.truth[0].size
    subset = validation.subsample_windows(max(MIN_WINDOWS, MAX_CELLS // window_cells))
    window_count = len(subset.truth)
    mask_count = max(1, min(MAX_MASKS, window_count, MAX_CELLS // subset.truth.size))
    truth = torch.as_tensor(scaler.transform(subset.truth), dtype=torch.float32, device=device)
    constant_mask = torch.as_tensor(scaler.std == 0, device=device)
    chunk_windows = max(1, CHUNK_CELLS // window_cells)
    for mask_index in range(mask_count):
        mask = np.roll(subset.artificial_mask, mask_index * window_count // mask_count, axis=0)
        given = truth.masked_fill(torch.as_tensor(mask, device=device), torch.nan)
        scored = given.where(constant_mask, truth)
        for start in range(0, window_count, chunk_windows):
            chunk = slice(start, start + chunk_windows)
            yield Batch(given[chunk], scored[chunk], None if subset.times is None else subset.times[chunk])


def compute_validation_weight(validation: MaskedWindows) -> float:
    """Return the weight, from 0 to 1, of an estimate from `validation` against its default."""
    return 1 / (1 + (HALF_WEIGHT_WINDOWS / len(validation.truth)) ** 2)


def fit_dispersion_factor(observed: Iterable[Tensor], modelled: Iterable[Tensor], weight: float) -> float:
    """Return the factor on `modelled` residuals with which their 90% interval holds 90% of the `observed` ones.

    Args:
        observed: Standardized residuals on validation data, in one-dimensional chunks.
        modelled: Residuals of the distribution that the model has learned, likewise.
        weight: The exponent of the factor, which shrinks it toward 1.
    """
    sizes = [torch.cat(list(residuals)).abs().cpu().numpy() for residuals in (observed, modelled)]
    observed_bound, modelled_bound = (np.quantile(size, COVERAGE) if len(size) else 0 for size in sizes)
    if not (observed_bound > 0 and modelled_bound > 0):
        return 1.0
    return float(np.clip(observed_bound / modelled_bound, *FACTOR_RANGE) ** weight)
