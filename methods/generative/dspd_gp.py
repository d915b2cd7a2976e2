"""DSPD-GP (Biloš et al. 2023): CSDI with noise that is a Gaussian process in time."""

import numpy as np
import torch

from clwfbench.datasets.core.windows import MaskedWindows, TrainingData
from clwfbench.methods.generative.csdi import DiffusionObjective, DiffusionSampler, NoiseSource
from clwfbench.methods.generative.schemas import DSPD_GP_SCHEMA, NoiseKernelConfig
from clwfbench.methods.networks.base import normal
from clwfbench.methods.training.model_selection import compute_validation_crps
from clwfbench.methods.training.neural import NeuralImputer

TIME_UNIT = 48  # Length scales are in units of this many time steps, as in the authors' PhysioNet runs.
LENGTH_SCALE_CANDIDATES = (0.01, 0.02, 0.05)  # Adjacent steps correlate by 0.01, 0.34 and 0.84.
PILOT_FRACTION = 0.1  # Each candidate trains for this fraction of the updates.


def compute_kernel(length: int, length_scale: float) -> np.ndarray:
    """Return the RBF covariance of the noise, (length, length)."""
    time = np.arange(length) / TIME_UNIT
    return np.exp(-(((time[:, None] - time) / length_scale) ** 2)) + 1e-4 * np.eye(length)


def build_noise_source(length: int, length_scale: float, device: str) -> NoiseSource:
    """Return a source of noise that is a Gaussian process in time, and independent between features."""
    factor = np.linalg.cholesky(compute_kernel(length, length_scale))
    factor_tensor = torch.as_tensor(factor, dtype=torch.float32, device=device)
    return lambda like, generator: factor_tensor @ normal(like, generator)


class DspdGp(NeuralImputer):
    """CSDI's objective and sampler with correlated noise, whose length scale short pilot runs select."""

    schema = DSPD_GP_SCHEMA
    has_integer_timesteps = True
    supports_cuda_graph = True

    def _build_noise_source(self) -> NoiseSource:
        return build_noise_source(self.window_shape[0], float(self.fitted_state["length_scale"]), self.runtime.device)

    def build_objective(self) -> DiffusionObjective:
        return DiffusionObjective.from_method(self, self._build_noise_source())

    def build_sampler(self) -> DiffusionSampler:
        return DiffusionSampler.from_method(self, self._build_noise_source())

    def fit(self, train: TrainingData, validation: MaskedWindows) -> None:
        def train_from_scratch(phase: str, length_scale: float, budget_fraction: float) -> None:
            self.prepare(train, validation, length_scale=length_scale)
            trainer = self.trainer.with_updates(int(budget_fraction * self.trainer.config.updates))
            trainer.train_network(phase, self.network, self.build_objective(), validation)

        def run_pilot(length_scale: float) -> float:
            train_from_scratch(f"pilot {length_scale}", length_scale, PILOT_FRACTION)
            return compute_validation_crps(self, validation)

        selected = self.get_config(NoiseKernelConfig).length_scale or min(LENGTH_SCALE_CANDIDATES, key=run_pilot)
        self.selected_hyperparameters["length_scale"] = selected
        train_from_scratch("training", selected, 1)
