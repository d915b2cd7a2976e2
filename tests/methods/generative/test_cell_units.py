"""Paths in each cell's own units, against the oracle on data whose conditional scales range from 1 to 0.001."""

import functools

import numpy as np
import pytest
import torch
from scipy import optimize
from support import make_inputs, make_method

from clwfbench.datasets.core.errors import UserError
from clwfbench.datasets.core.windows import MaskedWindows, TrainingData
from clwfbench.methods import Generative
from clwfbench.methods.networks.base import Batch
from clwfbench.methods.variants import build_variant

SCALES = np.array([1, 0.1, 0.01, 0.001])
WINDOW_LENGTH = 8
# Each feature is a standard normal offset plus a random walk whose steps have the feature's scale.
STEPS = np.arange(1, WINDOW_LENGTH + 1)
COVARIANCE = np.kron(np.ones((WINDOW_LENGTH,) * 2), np.eye(4)) + np.kron(
    np.minimum.outer(STEPS, STEPS), np.diag(SCALES**2)
)
SETTINGS = {"updates": 500, "batch": 32, "width": 8, "blocks": 1, "precision": "float32"}
METHOD_SETTINGS = {
    "clwf": {"s0": 0.004},
    "csdi": {},
    "dspd-gp": {"length_scale": 0.02},
    "csbi": {"stages": 1, "paths": 4},
}


def make_split(window_count, seed):
    """Mask 30% of the cells, but never the first step, so that the offset is known."""
    rng = np.random.default_rng(seed)
    walks = (SCALES * rng.normal(size=(window_count, WINDOW_LENGTH, 4))).cumsum(1)
    truth = rng.normal(size=(window_count, 1, 4)) + walks
    mask = (rng.random(truth.shape) < 0.3) & (STEPS > 1)[:, None]
    return MaskedWindows.from_ground_truth(np.where(mask, np.nan, truth), truth)


TRAIN = TrainingData.from_array(make_split(2000, 0).truth)
VALIDATION = make_split(64, 1)
TEST = make_split(200, 2)


def compute_interval_metrics(method):
    """Return each feature's coverage and median width of the 90% interval of 50 samples."""
    low, high = np.quantile(method.sample(TEST.given, 50, 0), [0.05, 0.95], axis=0)
    is_covered = np.where(TEST.target, (low < TEST.truth) & (TEST.truth < high), np.nan)
    return np.nanmean(is_covered, (0, 1)), np.nanmedian(np.where(TEST.target, high - low, np.nan), (0, 1))


@functools.cache
def get_oracle_metrics():
    oracle = make_method("oracle")
    oracle.restore({"mean": np.zeros(len(COVARIANCE)), "covariance": COVARIANCE})
    return compute_interval_metrics(oracle)


def is_close_to_oracle(method):
    """The samplers' last steps lose up to a tenth of the width, and a feature has 400 targets."""
    coverage, width = compute_interval_metrics(method)
    oracle_coverage, oracle_width = get_oracle_metrics()
    is_calibrated = (np.abs(coverage - oracle_coverage) < 0.15).all() and 0.78 < coverage.mean() < 0.93
    return is_calibrated and ((width > 0.7 * oracle_width) & (width < 1.5 * oracle_width)).all()


@pytest.mark.parametrize("name", METHOD_SETTINGS)
def test_intervals_match_the_oracle_at_every_scale_only_after_training(name):
    method = make_method(name, **SETTINGS, **METHOD_SETTINGS[name])
    method.fit(TRAIN, VALIDATION)
    assert is_close_to_oracle(method), compute_interval_metrics(method)
    method.network = method.build_network()
    assert not is_close_to_oracle(method)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, ("cell", 1.0)),
        ({"path_units": "standard"}, ("standard", 0.1)),
        ({"network": "paper"}, ("standard", 0.1)),
        ({"sigma_0": 0.5}, ("cell", 0.5)),
    ],
)
def test_default_units_and_sigma_0_follow_the_network(settings, expected):
    resolved = build_variant("clwf", **settings).settings
    assert (resolved.path_units, resolved.sigma_0) == expected


def test_cell_units_need_the_compact_network():
    with pytest.raises(UserError, match="path_units = 'cell' needs the network 'compact', got network = 'paper'"):
        build_variant("csdi", network="paper", path_units="cell")


class ZeroSampler(Generative):
    def draw(self, context, given, count, generator):
        return given.new_zeros(count, *given.shape)


class CellZeroSampler(ZeroSampler):
    path_units = "cell"


def test_a_custom_class_has_standard_units_unless_it_opts_in():
    """Zero is the training mean in standard units, and the encoder's location in cell units."""
    train, _, given = make_inputs()
    methods = ZeroSampler(), CellZeroSampler(), make_method("encoder")
    for method in methods:
        method.prepare(train)
    standard, cell, location = (method.sample(given, 1, 0)[0] for method in methods)
    np.testing.assert_allclose(standard, np.where(np.isnan(given), methods[0].scaler.mean, given))
    np.testing.assert_allclose(cell, location)


def test_conversion_to_standard_units_inverts_complete():
    method = make_method("csdi")
    method.prepare(TRAIN)
    batch = Batch(method.standardize(TEST.given), method.standardize(TEST.truth))
    context = method.encode(batch.given)
    x1 = method.network.complete(context, batch.truth, torch.Generator())
    restored = method.network.convert_to_standard_units(context, x1)[0]
    torch.testing.assert_close(restored[batch.target], batch.truth[batch.target])


@pytest.mark.parametrize("path_units", ["cell", "standard"])
def test_the_ot_pairing_is_optimal_under_the_cost_of_its_units(path_units):
    """The state minus t times the velocity is the paired noise."""
    method = make_method("clwf-base", path_units=path_units, sigma_0=1, sigma_gamma=0, width=4, blocks=1)
    method.prepare(TRAIN)
    batch = Batch(method.standardize(TEST.given[:32]), method.standardize(TEST.truth[:32]))
    method.network.loss = lambda context, batch, state, level, velocity: (state - level.signal * velocity, velocity)
    x0, velocity = method.build_objective()(method.network, method.encode(batch.given), batch, torch.Generator())
    distances = (x0[0][:, None] - (x0 + velocity)[0] * batch.target).square()
    cost = (distances if path_units == "cell" else distances * batch.target).sum((2, 3))
    assert optimize.linear_sum_assignment(cost)[1].tolist() == list(range(32))


def test_the_scale_grows_when_validation_data_is_noisier_than_training_data():
    rng = np.random.default_rng(0)
    truth = rng.normal(0, 1.5, (600, 8, 2))
    validation = MaskedWindows.from_ground_truth(np.where(rng.random(truth.shape) < 0.4, np.nan, truth), truth)
    method = make_method("csdi", **SETTINGS | {"updates": 40})
    method.fit(TrainingData.from_array(rng.normal(size=(600, 8, 2))), validation)
    restored = make_method("csdi", **SETTINGS)
    restored.restore(method.state())
    assert restored.network.dispersion_factor.item() == pytest.approx(1.5, abs=0.15)
