"""The kriging prior: a Gaussian process whose conditional distribution a network reads as an input."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from clwfbench.datasets.core.windows import MaskedWindows, TrainingData
from clwfbench.methods.base import State
from clwfbench.methods.gaussian.fitting import augment_validation, fit_process
from clwfbench.methods.gaussian.process import GaussianProcess
from clwfbench.methods.preprocessing.scaling import Scaler

# A row depends on about this many cells before it. That is fewer than in `kriging`, as this runs for every batch.
MEMORY_CELLS = 64


@dataclass(frozen=True)
class PriorFeatures:
    """Kriging's conditional distribution of each cell. All are (windows, time, features)."""

    median: Tensor  # In the network's units. At an observed cell, its value.
    std: Tensor
    standardized_residual: Tensor  # Of an observed cell, against its prediction from all others.


class KrigingPrior:
    """Computes `PriorFeatures`.

    Args:
        state: What `fit_state` returned.
        scaler: From the data's units to the network's.
        window_length: The time steps of a window.
        device: Where the features are computed.
    """

    def __init__(self, state: State, scaler: Scaler, window_length: int, device: str) -> None:
        self.process = GaussianProcess(state, window_length, device)
        self.mean = self.process.convert_to_tensor(scaler.mean)
        self.std = self.process.convert_to_tensor(scaler.std)

    @staticmethod
    def fit_state(train: TrainingData, validation: MaskedWindows) -> State:
        """Fit the process, and return its arrays."""
        return fit_process(train, augment_validation(train, validation), MEMORY_CELLS).state

    @torch.no_grad()
    def compute_features(self, given: Tensor, times: np.ndarray | None) -> PriorFeatures:
        """Condition on `given`, (windows, time, features) in the network's units, at `times`, (windows, time)."""
        process = self.process
        mean = process.compute_mean(times, given.shape)
        posterior = process.compute_posterior(process.compute_residuals(self.mean + self.std * given, mean))
        median = (process.compute_values(posterior.mean, mean) - self.mean) / self.std.where(self.std > 0, 1)
        median = median.where(given.isnan(), given)
        return PriorFeatures(median.float(), posterior.std.float(), posterior.standardized_residual.float())
