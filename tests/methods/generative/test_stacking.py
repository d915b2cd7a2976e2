"""The stacking weights of clwf-plus, against SciPy's optimum."""

import numpy as np
import pytest
import torch
from scipy import optimize

from clwfbench.methods.generative.stacking import MemberPredictions, fit_stacking_weights


def make_predictions(error_stds, cell_count=4000):
    """The ground truth is 0. `error_stds` is (members, features)."""
    error_stds = torch.tensor(error_stds)
    feature_indices = torch.arange(cell_count) % error_stds.shape[1]
    noise = torch.randn(len(error_stds), cell_count, generator=torch.Generator().manual_seed(0))
    return MemberPredictions(noise * error_stds[:, feature_indices], torch.ones_like(noise), feature_indices)


def fit_weights(predictions, validation_weight=1.0):
    member_count, cell_count = predictions.medians.shape
    default = torch.full((member_count, int(predictions.feature_indices.max()) + 1), 1 / member_count)
    return fit_stacking_weights(predictions, torch.zeros(cell_count), default, validation_weight)


@pytest.mark.parametrize("error_stds", [(1.0, 1.0, 1.0), (1.0, 2.0, 3.0), (0.001, 0.002, 1.0)])
def test_weights_minimize_the_absolute_error(error_stds):
    predictions = make_predictions([[std] for std in error_stds])
    medians = predictions.medians.double().numpy() / error_stds[0]

    def compute_error(weights):
        return np.abs(weights @ medians).mean() / np.sum(weights)

    optimum = optimize.minimize(lambda logits: compute_error(np.exp(logits)), np.zeros(3), method="Nelder-Mead")
    assert compute_error(fit_weights(predictions)[:, 0].numpy()) < 1.01 * optimum.fun


def test_a_feature_moves_half_way_to_its_own_weights():
    """Alone, the features would have inverse-variance weights of 0.9 and 0.1; together, 0.5."""
    weights = fit_weights(make_predictions([[1.0, 3.0], [3.0, 1.0]]))
    np.testing.assert_allclose(weights, [[0.69, 0.31], [0.31, 0.69]], atol=0.03)


def test_weights_are_shrunk_toward_a_power_of_the_members_own_errors():
    """The optimum for independent errors is 4/5, and the fourth power gives 16/17."""
    predictions = make_predictions([[1.0], [2.0]])
    weights = [fit_weights(predictions, weight)[0, 0].item() for weight in (0, 0.5, 1)]
    assert weights == pytest.approx([16 / 17, 0.87, 4 / 5], abs=0.02)


def test_members_without_any_error_keep_the_default():
    np.testing.assert_allclose(fit_weights(make_predictions([[0.0], [0.0]])), 0.5)


def test_precisions_multiply_the_weights_of_each_cell():
    predictions = MemberPredictions(torch.zeros(2, 2), torch.tensor([[1.0, 3.0], [1.0, 1.0]]), torch.tensor([0, 1]))
    weights = predictions.compute_cell_weights(torch.tensor([[0.2, 0.5], [0.8, 0.5]]))
    np.testing.assert_allclose(weights, [[0.2, 0.75], [0.8, 0.25]])
