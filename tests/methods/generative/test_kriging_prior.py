"""The network with the kriging prior: its initial output, its inputs, and the calibration of clwf-plus."""

from dataclasses import replace

import numpy as np
import pytest
from support import make_inputs, make_method

from clwfbench.bench.evaluation import fit_method
from clwfbench.datasets.core.windows import MaskedWindows, TrainingData
from clwfbench.datasets.masking import tasks
from clwfbench.methods.variants import build_variant

SMALL_SETTINGS = {"width": 8, "blocks": 1, "precision": "float32"}


def test_before_any_training_it_is_nearly_the_exact_conditional_mean():
    task = tasks.build_builtin_task("synthetic", "block", 0.25, 0)
    train, validation = task.fit_inputs
    test = task.test.subsample_windows(40)
    errors = {}
    oracle = make_method("oracle")
    oracle.fit(train, validation)
    for guide in True, False:
        method = make_method("encoder", guide=guide, **SMALL_SETTINGS)
        method.prepare(train, validation)
        errors[guide] = np.abs(method.sample(test.given, 1, 0)[0] - test.truth)[test.target].mean()
    oracle_error = np.abs(oracle.sample(test.given, 100, 0).mean(0) - test.truth)[test.target].mean()
    assert errors[True] < 1.1 * oracle_error < errors[False]


def make_peak_windows(count, seed, missing_rate=0.0):
    """A feature that is noise but for a peak in the fourth of eight steps."""
    rng = np.random.default_rng(seed)
    truth = rng.normal(0, 0.1, (count, 8, 1)) + 3 * (np.arange(8) == 3)[:, None]
    return MaskedWindows.from_ground_truth(np.where(rng.random(truth.shape) < missing_rate, np.nan, truth), truth)


def test_it_learns_a_peak_at_a_fixed_position_in_the_window():
    method = make_method("encoder", guide=True, updates=150, batch=32, **SMALL_SETTINGS)
    test = make_peak_windows(50, 2, 0.9)
    method.fit(TrainingData.from_array(make_peak_windows(200, 0).truth), make_peak_windows(30, 1, 0.5))
    assert np.abs(method.sample(test.given, 1, 0)[0] - test.truth)[test.target].mean() < 0.2


def test_the_embedding_of_the_position_affects_the_output():
    train, validation, given = make_inputs()
    method = make_method("encoder", guide=True, updates=3, **SMALL_SETTINGS)
    method.fit(train, validation)
    before = method.sample(given, 1, 0)
    method.network.encoder.position.data.zero_()
    assert not np.array_equal(before, method.sample(given, 1, 0))


def test_it_imputes_an_empty_window_from_calendar_features():
    hours = np.arange(24 * 40)
    rows = (np.sin(2 * np.pi * hours / 24) + np.random.default_rng(0).normal(0, 0.05, len(hours)))[:, None]
    times = np.datetime64("2024-01-01T00") + hours.astype("timedelta64[h]")
    train = TrainingData(rows[:720], np.arange(714), 7, times=times[:720])
    index = np.arange(720, 930).reshape(-1, 7)
    empty = MaskedWindows.from_ground_truth(np.full((30, 7, 1), np.nan), rows[index], times[index])
    method = make_method("encoder", guide=True, updates=2, **SMALL_SETTINGS)
    method.fit(train, empty.pick(slice(15)))
    assert np.abs(method.sample(empty.given, 1, 0, empty.times)[0] - empty.truth)[15:].mean() < 0.1


def test_only_a_method_with_the_prior_gets_the_coordinates_and_they_reach_its_network():
    train, validation, given = make_inputs()
    coordinate_sets = np.random.default_rng(0).normal(size=(2, 4, 2))
    for guide in True, False:
        variant = build_variant("encoder", guide=guide, updates=3, **SMALL_SETTINGS)
        first, second = (
            fit_method(variant, replace(train, coordinates=coordinates), validation).method
            for coordinates in coordinate_sets
        )
        assert np.array_equal(first.sample(given, 1, 0), second.sample(given, 1, 0)) != guide


def test_intervals_widen_to_cover_validation_data_that_is_noisier_than_training():
    rng = np.random.default_rng(0)
    truth = rng.normal(0, 1.5, (900, 8, 2))
    validation = MaskedWindows.from_ground_truth(np.where(rng.random(truth.shape) < 0.3, np.nan, truth), truth)
    method = make_method("clwf-plus", updates=40, batch=32, members=1, **SMALL_SETTINGS)
    test = validation.pick(slice(600, None))
    method.fit(TrainingData.from_array(rng.normal(size=(300, 8, 2))), validation.pick(slice(600)))
    low, high = np.quantile(method.sample(test.given, 50, 0), [0.05, 0.95], axis=0)
    assert ((low < test.truth) & (test.truth < high))[test.target].mean() == pytest.approx(0.9, abs=0.03)


def test_only_the_compact_network_supports_the_prior():
    with pytest.raises(ValueError, match="guide = true needs the network"):
        build_variant("csdi", network="paper", guide=True)
