"""CLWF's potentials learn, on data for which the optimal reconstruction has a closed form."""

import pytest
import torch

from clwfbench.methods.base import Monitor
from clwfbench.methods.generative.potentials import DaePotential, VaePotential
from clwfbench.methods.networks.base import normal
from clwfbench.methods.training.loop import train_module
from clwfbench.methods.training.updating import TrainerConfig
from clwfbench.methods.training.weights import build_seeded_module

SIGMA_P = 0.1
T = torch.ones(1, 1, 1)


def draw_windows(count, generator):
    """Four features that all equal one standard normal value in each row."""
    return torch.randn(count, 4, 1, generator=generator).expand(-1, -1, 4)


@pytest.mark.parametrize("use_transformer", [False, True])
@pytest.mark.parametrize("potential_class", [DaePotential, VaePotential])
def test_a_trained_potential_projects_noisy_windows_onto_the_data(potential_class, use_transformer):
    potential = build_seeded_module(lambda: potential_class(4, 4, use_transformer, SIGMA_P), "cpu", 0)
    generator = torch.Generator().manual_seed(0)
    clean = draw_windows(500, generator)
    noisy = clean + SIGMA_P * normal(clean, generator)

    def compute_loss(generator):
        windows = draw_windows(32, generator)
        return potential.compute_loss(windows, windows, T, torch.ones_like(windows, dtype=bool), generator)

    def compute_relative_error():
        return ((potential(noisy, T) - clean).square().mean() / SIGMA_P**2).item()

    assert compute_relative_error() > 0.95
    train_module(
        "potential",
        potential,
        compute_loss,
        TrainerConfig(100 if use_transformer else 300, 5e-3, "linear"),
        0,
        Monitor(),
    )
    # The optimum averages the four features, which leaves a quarter of the noise's variance.
    assert 0.22 < compute_relative_error() < 0.5
