"""The general missing patterns.

Each function takes `values` (windows, time, features) with NaN where missing, a `ratio` and a random generator. It
returns a Boolean mask of the same shape that is True at about `ratio` of the observed cells.
"""

import numpy as np
import pandas as pd

from clwfbench.datasets.core.errors import DataError

MAX_HISTORICAL_LAYERS = 200


def _mask_lowest_keys(sort_keys: np.ndarray, values: np.ndarray, ratio: float) -> np.ndarray:
    """Mask observed cells in ascending order of `sort_keys`, ties together, until `ratio` of them is masked."""
    observed_mask = ~np.isnan(values)
    observed_keys = sort_keys[observed_mask]
    if not observed_keys.size:
        return observed_mask
    return observed_mask & (sort_keys <= np.quantile(observed_keys, ratio, method="inverted_cdf"))


def _draw_interval_keys(shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """Draw one uniform value for each time interval. Intervals are from a twelfth to half of a window long."""
    window_count, length, feature_count = shape
    interval_length = rng.integers(max(2, length // 12), max(2, length // 2) + 1, (window_count, 1, feature_count))
    interval_index = (np.arange(length)[:, None] + rng.integers(interval_length)) // interval_length
    return np.take_along_axis(rng.random((window_count, length + 1, feature_count)), interval_index, axis=1)


def generate_point_mask(values: np.ndarray, ratio: float, rng: np.random.Generator) -> np.ndarray:
    """Mask random cells."""
    return _mask_lowest_keys(rng.random(values.shape), values, ratio)


def generate_block_mask(values: np.ndarray, ratio: float, rng: np.random.Generator) -> np.ndarray:
    """Mask time intervals in single features."""
    return _mask_lowest_keys(_draw_interval_keys(values.shape, rng), values, ratio)


def generate_subsequence_mask(values: np.ndarray, ratio: float, rng: np.random.Generator) -> np.ndarray:
    """Mask one interval in some of a window's features: three quarters of the window, or more if `ratio` needs it."""
    window_count, length, feature_count = values.shape
    interval_length = max(3 * length // 4, int(np.ceil(ratio * length)))
    starts = rng.integers(length - interval_length + 1, size=(window_count, 1, feature_count))
    offset = np.arange(length)[:, None] - starts
    # Intervals grow if naturally missing cells keep them below the ratio.
    distance = np.maximum(0, np.maximum(-offset, offset - interval_length + 1))
    return _mask_lowest_keys(distance + rng.random((window_count, 1, feature_count)), values, ratio)


def generate_feature_mask(values: np.ndarray, ratio: float, rng: np.random.Generator) -> np.ndarray:
    """Mask features for a whole window."""
    window_count, length, feature_count = values.shape
    return _mask_lowest_keys(rng.random((window_count, 1, feature_count)).repeat(length, axis=1), values, ratio)


def generate_blackout_mask(values: np.ndarray, ratio: float, rng: np.random.Generator) -> np.ndarray:
    """Mask time intervals in all features at once."""
    window_count, length, feature_count = values.shape
    sort_keys = _draw_interval_keys((window_count, length, 1), rng).repeat(feature_count, axis=2)
    return _mask_lowest_keys(sort_keys, values, ratio)


def generate_mnar_mask(values: np.ndarray, ratio: float, rng: np.random.Generator) -> np.ndarray:
    """Mask cells not at random: the odds of a cell are proportional to the rank of its value within its feature."""
    ranks = pd.DataFrame(values.reshape(-1, values.shape[2])).rank()
    relative_ranks = ((ranks - 0.5) / ranks.count()).to_numpy().reshape(values.shape)
    uniform = rng.random(values.shape)
    return _mask_lowest_keys(uniform / (1 - uniform) / relative_ranks, values, ratio)


def generate_historical_mask(
    values: np.ndarray, ratio: float, rng: np.random.Generator, natural_missing_mask: np.ndarray
) -> np.ndarray:
    """Overlay random windows of `natural_missing_mask` (windows, time, features) until `ratio` is reached."""
    observed_mask = ~np.isnan(values)
    masks = natural_missing_mask[natural_missing_mask.any(axis=(1, 2))]
    if not len(masks):
        raise DataError("the pattern 'borrowed' needs naturally missing values, and the data has none; try 'block'")
    sort_keys = np.full(values.shape, np.inf)
    for layer in range(MAX_HISTORICAL_LAYERS):
        layer_mask = masks[rng.integers(len(masks), size=len(values))]
        sort_keys = np.minimum(sort_keys, np.where(layer_mask, layer + rng.random((len(values), 1, 1)), np.inf))
        if (np.isfinite(sort_keys) & observed_mask).sum() >= ratio * observed_mask.sum():
            return _mask_lowest_keys(sort_keys, values, ratio)
    raise DataError(f"the pattern 'borrowed' cannot reach the ratio {ratio} with the natural missing patterns")
