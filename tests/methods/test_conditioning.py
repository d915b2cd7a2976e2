"""A user's network receives the covariates that it declares, with no kriging prior."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from support import make_inputs

from clwfbench.bench.evaluation import fit_method, load_method
from clwfbench.datasets.core.errors import UserError
from clwfbench.datasets.core.windows import MaskedWindows, TrainingData
from clwfbench.methods import Network
from clwfbench.methods.variants import build_variant

CONDITIONINGS = []


class RecordingNetwork(Network):
    def __init__(self, blueprint):
        super().__init__(blueprint)
        self.gain = torch.nn.Parameter(torch.zeros(()))

    def encode_conditioning(self, conditioning):
        CONDITIONINGS.append(conditioning)

    def forward(self, context, state, level):
        return self.gain * state


class SpatialNetwork(RecordingNetwork):
    uses = ("coordinates", "adjacency")


class UnreadableNetwork(Network):
    uses = ("times",)


def record_conditioning(network):
    """Return the variant, and what its network receives in sampling after the model has been stored."""
    train, validation, given = make_inputs()
    times = np.datetime64("2024-01-01T00") + np.arange(len(train.rows))
    train = replace(train, times=times, coordinates=np.arange(8.0).reshape(4, 2), adjacency=np.eye(4)[::-1].copy())
    variant = build_variant("csdi", network=f"{__name__}:{network}", updates=2, steps=1)
    load_method(variant, fit_method(variant, train, validation).method.state()).sample(given, 1, 0)
    return variant, CONDITIONINGS[-1]


def test_a_network_receives_no_covariate_that_it_has_not_declared():
    variant, conditioning = record_conditioning("RecordingNetwork")
    assert not variant.side_information
    assert (
        conditioning.times is conditioning.calendar_features is conditioning.coordinates is conditioning.prior is None
    )
    assert not conditioning.static_covariates
    np.testing.assert_array_equal(conditioning.observed_mask, ~np.isnan(make_inputs()[2]))


def test_a_network_receives_the_static_covariates_that_it_declares():
    variant, conditioning = record_conditioning("SpatialNetwork")
    assert variant.side_information == ("coordinates", "adjacency")
    np.testing.assert_array_equal(conditioning.static_covariates["adjacency"], np.eye(4)[::-1])
    np.testing.assert_allclose(conditioning.coordinates[:, 0], np.array([-3, -1, 1, 3]) / 5**0.5, rtol=1e-6)
    assert conditioning.calendar_features is conditioning.prior is None


def test_a_network_that_declares_a_covariate_must_read_the_conditioning():
    with pytest.raises(UserError, match="needs encode_conditioning"):
        build_variant("csdi", network=f"{__name__}:UnreadableNetwork")


@pytest.mark.usefixtures("examples")
def test_the_documented_network_imputes_an_empty_window_from_its_time_stamps():
    hours = np.arange(24 * 12)
    rows = np.sin(2 * np.pi * hours / 24)[:, None]
    times = np.datetime64("2024-01-01T00") + hours
    train = TrainingData(rows[:240], np.arange(238), 3, donors=np.ones((1, 3, 1), bool), times=times[:240])
    index = np.arange(240, 288).reshape(-1, 3)
    empty = MaskedWindows.from_ground_truth(np.full((16, 3, 1), np.nan), rows[index], times[index])
    variant = build_variant("clwf-base", network="my_calendar:Calendar", updates=150, batch=32, width=8, ot=False)
    method = fit_method(variant, train, empty).method
    median = np.median(method.sample(empty.given, 9, 0, times=empty.times), axis=0)
    assert np.abs(median - empty.truth).mean() < 0.25  # Without time stamps, the least MAE is 2/π.
    assert np.isfinite(
        fit_method(variant.with_settings({"updates": 1}), *make_inputs()[:2]).method.state()["mean"]
    ).all()
