"""`kriging`: exact samples of a Gaussian process over the window, conditioned on its observed cells."""

import numpy as np
import torch
from scipy import special
from torch import Tensor

from clwfbench.datasets.core.windows import MaskedWindows, TrainingData
from clwfbench.methods.base import Method, State
from clwfbench.methods.gaussian.banded import Posterior
from clwfbench.methods.gaussian.fitting import augment_validation, fit_process
from clwfbench.methods.gaussian.process import GaussianProcess
from clwfbench.methods.gaussian.schemas import KRIGING_SCHEMA

MEMORY_CELLS = 160  # A row depends on about this many cells before it.
DEGREES_OF_FREEDOM = 20  # The common scale has the weight of this many observed cells beside a window's own.
MIN_CALIBRATION_TARGETS = 50


def _estimate_window_scale(posterior: Posterior, residuals: Tensor) -> Tensor:
    """Return each window's factor on the standard deviations, (windows, 1, 1), as in a Student-t process."""
    energy = posterior.energy.sum((1, 2), keepdim=True)
    observed_count = (~residuals.isnan()).sum((1, 2), keepdim=True)
    return ((DEGREES_OF_FREEDOM + energy.clamp(min=0)) / (DEGREES_OF_FREEDOM + observed_count)).sqrt()


def _fit_calibration_factor(process: GaussianProcess, validation: MaskedWindows) -> float:
    """Return the factor on the standard deviations with which 90% prediction intervals have 90% coverage."""
    mean = process.compute_mean(validation.times, validation.truth.shape)
    given = process.compute_residuals(process.convert_to_tensor(validation.given), mean)
    truth = process.compute_residuals(process.convert_to_tensor(validation.truth), mean)
    posterior = process.compute_posterior(given)
    z_scores = ((truth - posterior.mean).abs() / posterior.std / _estimate_window_scale(posterior, given)).numpy()
    z_scores = z_scores[validation.target & (process.state["deviation"] > 0)]
    return float(np.quantile(z_scores, 0.9) / special.ndtri(0.95)) if len(z_scores) >= MIN_CALIBRATION_TARGETS else 1.0


class Kriging(Method):
    """By default it draws antithetic pairs, so that the samples' median is the conditional one."""

    schema = KRIGING_SCHEMA

    @property
    def independent(self) -> bool:
        return self.settings.sampler == "independent"

    def fit(self, train: TrainingData, validation: MaskedWindows) -> None:
        validation = augment_validation(train, validation)
        process = fit_process(train, validation, MEMORY_CELLS)
        factor = _fit_calibration_factor(process, validation)
        self.restore(process.state | {"length": np.array(train.length), "spread": np.array(factor)})
        self.selected_hyperparameters = {"power": process.power, "spread": round(factor, 3)}

    def restore(self, state: State) -> None:
        super().restore(state)
        self.process = GaussianProcess(state, int(state["length"]), "cpu")

    def sample(self, given: np.ndarray, count: int, seed: int, times: np.ndarray | None = None) -> np.ndarray:
        process = self.process
        noise_count = count if self.independent else (count + 1) // 2
        noise = torch.randn(noise_count, *given.shape, generator=torch.Generator().manual_seed(seed)).double()
        mean = process.compute_mean(times, given.shape)
        residuals = process.compute_residuals(process.convert_to_tensor(given), mean)
        posterior = process.compute_posterior(residuals, noise, with_std=False)
        errors = posterior.errors * (float(self.fitted_state["spread"]) * _estimate_window_scale(posterior, residuals))
        if not self.independent:
            errors = torch.stack([errors, -errors], 1).flatten(0, 1)[:count]
        samples = process.compute_values(errors.add_(posterior.mean), mean).numpy()
        np.copyto(samples, given, where=~np.isnan(given))
        return samples
