"""Any Gaussian over a window, conditioned at a cost that is cubic in its cells."""

import numpy as np
from scipy import linalg


class DenseGaussian:
    """Has zero mean, and the covariance root · rootᵀ over a window's flattened cells."""

    def __init__(self, root: np.ndarray) -> None:
        inverse = linalg.inv(root)
        self.root = root
        self.covariance = root @ root.T
        self.precision = inverse.T @ inverse

    def condition_samples(self, window: np.ndarray, prior_samples: np.ndarray) -> np.ndarray:
        """Turn `prior_samples`, (count, cells), into samples given the values of `window`, by Matheron's rule."""
        missing_mask = np.isnan(window)
        observed_mask = ~missing_mask
        residual = (window - prior_samples)[:, observed_mask].T
        samples = np.where(missing_mask, prior_samples, window)
        if not (missing_mask.any() and observed_mask.any()):
            return samples
        if missing_mask.sum() < observed_mask.sum():  # Solve the smaller of two equivalent systems.
            rows = self.precision[missing_mask]
            shift = -linalg.cho_solve(linalg.cho_factor(rows[:, missing_mask]), rows[:, observed_mask] @ residual)
        else:
            rows = self.covariance[observed_mask]
            shift = rows[:, missing_mask].T @ linalg.cho_solve(linalg.cho_factor(rows[:, observed_mask]), residual)
        samples[:, missing_mask] += shift.T
        return samples

    def sample(self, windows: np.ndarray, count: int, seed: int) -> np.ndarray:
        """Return conditional samples (count, windows, time, features) of `windows`, which are NaN where missing."""
        rng = np.random.default_rng(seed)
        samples = np.empty((count, *windows.shape))
        for index, window in enumerate(windows):
            prior_samples = rng.standard_normal((count, window.size)) @ self.root.T
            samples[:, index] = self.condition_samples(window.ravel(), prior_samples).reshape(count, *window.shape)
        return samples
