"""The CRPS of samples, for the metrics and for model selection."""

import numpy as np


def compute_ensemble_crps(sorted_samples: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each cell's CRPS, and its fair CRPS, which lacks the bias of a small ensemble.

    `sorted_samples` is (samples, cells), sorted in each cell, and `truth` is (cells,).
    """
    count = len(sorted_samples)
    distance = np.abs(sorted_samples - truth).mean(axis=0)
    # Of |x - x'| over unordered pairs. A matrix product would be quicker, but its last digit varies between runs.
    pair_sum = ((2 * np.arange(count) - count + 1)[:, None] * sorted_samples).sum(axis=0)
    return distance - pair_sum / count**2, distance - pair_sum / (count * max(1, count - 1))
