"""Baselines that learn only each feature's training mean, which imputes a feature with no observed value."""

import numpy as np

from clwfbench.datasets.core.windows import MaskedWindows, TrainingData
from clwfbench.methods.base import Method
from clwfbench.methods.preprocessing.interpolation import carry_forward, interpolate_linearly
from clwfbench.methods.preprocessing.scaling import Scaler
from clwfbench.methods.schema import MethodSchema


class Mean(Method):
    """Imputes each feature's training mean."""

    schema = MethodSchema(cpu_only=True)

    def fit(self, train: TrainingData, validation: MaskedWindows) -> None:
        self.fitted_state = {"mean": Scaler.fit(train.rows).mean if train.mean is None else train.mean}

    def impute_from_window(self, given: np.ndarray) -> np.ndarray:
        """Return `given` with the cells imputed that the window's own values determine."""
        return given

    def sample(self, given: np.ndarray, count: int, seed: int) -> np.ndarray:
        imputed = self.impute_from_window(given)
        return np.where(np.isnan(imputed), self.fitted_state["mean"], imputed)[None]


class Locf(Mean):
    """Imputes the last observed value, or the first one before there is any."""

    def impute_from_window(self, given: np.ndarray) -> np.ndarray:
        return carry_forward(given)


class Linear(Mean):
    """Imputes by linear interpolation in time."""

    def impute_from_window(self, given: np.ndarray) -> np.ndarray:
        return interpolate_linearly(given)
