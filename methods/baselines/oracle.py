"""`oracle`: exact conditional samples, for generated data whose distribution is known."""

import numpy as np
from scipy import linalg

from clwfbench.datasets.core.errors import UserError
from clwfbench.datasets.core.windows import MaskedWindows, TrainingData
from clwfbench.methods.base import Method
from clwfbench.methods.baselines.schemas import ORACLE_SCHEMA
from clwfbench.methods.gaussian.dense import DenseGaussian


class Oracle(Method):
    """Conditions the true Gaussian distribution of a window."""

    schema = ORACLE_SCHEMA

    def fit(self, train: TrainingData, validation: MaskedWindows) -> None:
        if train.law is None:
            raise UserError("the oracle needs generated data, whose distribution is known")
        self.fitted_state = {"mean": train.law[0], "covariance": train.law[1]}

    def sample(self, given: np.ndarray, count: int, seed: int) -> np.ndarray:
        mean = self.fitted_state["mean"].reshape(given.shape[1:])
        # Unlike eigenvectors, whose signs vary with the processor, the Cholesky factor is unique.
        gaussian = DenseGaussian(linalg.cholesky(self.fitted_state["covariance"], lower=True))
        return np.where(np.isnan(given), gaussian.sample(given - mean, count, seed) + mean, given)
