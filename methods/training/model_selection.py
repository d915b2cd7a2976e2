"""Hyperparameters that a neural method selects on validation data."""

from copy import copy

import numpy as np

from clwfbench.datasets.core.windows import MaskedWindows
from clwfbench.methods.crps import compute_ensemble_crps
from clwfbench.methods.training.neural import NeuralImputer

WINDOW_COUNT = 32


def compute_validation_crps(method: NeuralImputer, validation: MaskedWindows) -> float:
    """Return the fair CRPS of a few samples in standard units, from the same noise at every call.

    It uses the method's default sampler, so that the trained model does not depend on a sampling setting.
    """
    subset = validation.subsample_windows(WINDOW_COUNT)
    fields = type(method.settings).model_fields
    defaults = {key: fields[key].default for key in method.schema.get_sampling_keys() & fields.keys()}
    method = copy(method)
    method.settings = method.settings.model_copy(update=defaults)
    covariates = {} if subset.times is None else {"times": subset.times}
    samples = method.sample(subset.given, method.network.validation_sample_count, seed=0, **covariates)
    sorted_samples = np.sort(method.scaler.transform(samples)[:, subset.target], axis=0)
    _, fair_crps = compute_ensemble_crps(sorted_samples, method.scaler.transform(subset.truth)[subset.target])
    return float(fair_crps.mean())


def select_hyperparameter(
    method: NeuralImputer, name: str, candidates: tuple[float, ...], validation: MaskedWindows
) -> float:
    """Set `method.fitted_state[name]` to the candidate with the lowest validation CRPS, and return it."""

    def evaluate_candidate(candidate: float) -> float:
        method.fitted_state[name] = np.array(candidate)
        return compute_validation_crps(method, validation)

    best = min(candidates, key=evaluate_candidate) if len(candidates) > 1 else candidates[0]
    method.fitted_state[name] = np.array(best)
    return best
