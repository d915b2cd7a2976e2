import numpy as np
import pytest
import torch
from support import make_inputs, make_method

from clwfbench.methods.base import Monitor, Runtime
from clwfbench.methods.training.loop import train_module
from clwfbench.methods.training.updating import TrainerConfig


@pytest.mark.parametrize(
    ("first_loss", "last_loss", "expected_index"), [(1, 2, 0), (0.99, 1, -1), (-1.01, -1, -1), (-2, -1, 0)]
)
def test_earlier_weights_replace_the_last_only_if_clearly_better(first_loss, last_loss, expected_index):
    layer = torch.nn.Linear(1, 1)
    biases = []

    def compute_validation_loss():
        biases.append(layer.bias.item())
        return first_loss if len(biases) == 1 else last_loss

    config = TrainerConfig(10, 0.1, "constant")
    train_module("t", layer, lambda generator: layer.bias.sum(), config, 0, Monitor(), compute_validation_loss)
    assert layer.bias.item() == biases[expected_index] != biases[~expected_index]


@pytest.mark.parametrize(
    ("schedule", "expected_mean_factor"),
    [("constant", 1), ("linear", 0.525), ("hold", 0.775), ("drops", 0.75 + 0.15 * 0.1 + 0.1 * 0.01)],
)
def test_a_schedule_has_its_documented_area(schedule, expected_mean_factor):
    """Under a constant gradient, each step of Adam is the learning rate."""
    layer = torch.nn.Linear(1, 1)
    start = layer.bias.item()
    train_module("t", layer, lambda generator: layer.bias.sum(), TrainerConfig(20, 0.05, schedule), 0, Monitor())
    assert start - layer.bias.item() == pytest.approx(expected_mean_factor, abs=1e-4)


def test_a_nan_loss_is_an_error():
    layer = torch.nn.Linear(1, 1)
    with pytest.raises(FloatingPointError, match="nan"):
        train_module(
            "t", layer, lambda generator: layer.bias.sum() * np.nan, TrainerConfig(3, 0.1, "hold"), 0, Monitor()
        )


class InterruptingMonitor(Monitor):
    """Saves a checkpoint after every update, and interrupts at every third."""

    def __init__(self):
        self.checkpoints = {}
        self.update_count = 0

    def due(self):
        return True

    def keep(self, phase, state):
        self.checkpoints[phase] = state
        self.update_count += 1
        if self.update_count % 3 == 0:
            raise KeyboardInterrupt

    def kept(self, phase):
        return self.checkpoints.get(phase)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("clwf", {"s0": 0.01, "blocks": 1}),
        ("clwf-plus", {"members": 2, "blocks": 1}),
        ("csdi", {"network": "paper", "steps": 2}),
        ("csbi", {"steps": 20, "paths": 2, "stage_updates": 2, "blocks": 1}),
    ],
)
def test_resumed_training_equals_uninterrupted_training(name, settings):
    train, validation, given = make_inputs()
    settings = settings | {"updates": 7, "batch": 2}
    uninterrupted = make_method(name, **settings)
    uninterrupted.fit(train, validation)
    monitor = InterruptingMonitor()
    while True:
        resumed = make_method(name, Runtime(monitor=monitor), **settings)
        try:
            resumed.fit(train, validation)
            break
        except KeyboardInterrupt:
            continue
    assert monitor.update_count >= 7
    np.testing.assert_array_equal(resumed.sample(given, 2, 0), uninterrupted.sample(given, 2, 0))
