"""Kriging, against the textbook's dense formulas and against data whose distribution is known."""

import numpy as np
import pytest
import torch
from support import make_method

from clwfbench.datasets.core.windows import MaskedWindows, TrainingData, get_sliding_starts
from clwfbench.methods.gaussian import fitting
from clwfbench.methods.gaussian.banded import BandedGaussian


def build_dense_covariance(lag_covariance, length, feature_count):
    """Row by row: each later one is its regression on the rows before it, plus an independent innovation."""
    past = len(lag_covariance) - feature_count
    gain = np.linalg.solve(lag_covariance[:past, :past], lag_covariance[:past, past:]).T
    innovation = lag_covariance[past:, past:] - gain @ lag_covariance[:past, past:]
    covariance = lag_covariance
    while len(covariance) < length * feature_count:
        cross = gain @ covariance[len(covariance) - past :]
        new_block = cross[:, len(covariance) - past :] @ gain.T + innovation
        covariance = np.block([[covariance, cross.T], [cross, new_block]])
    return covariance


@pytest.mark.parametrize(
    ("length", "feature_count", "markov_order"),
    [(1, 3, 0), (6, 1, 5), (150, 1, 2), (11, 20, 1), (7, 30, 3), (4, 70, 1)],
)
def test_the_banded_solver_gives_the_textbook_conditional(length, feature_count, markov_order):
    rng = np.random.default_rng(length)
    cell_count = length * feature_count
    lag_size = (markov_order + 1) * feature_count
    lag_covariance = np.cov(rng.normal(size=(lag_size, 4 * lag_size + 20))).reshape(lag_size, -1)
    covariance = build_dense_covariance(lag_covariance, length, feature_count)
    given = rng.normal(size=(5, length, feature_count))
    given[rng.random(given.shape) < np.array([0, 0.1, 0.5, 0.95, 1])[:, None, None]] = np.nan
    basis = torch.eye(cell_count).double().view(cell_count, 1, length, feature_count).expand(-1, 5, -1, -1)
    gaussian = BandedGaussian(torch.tensor(lag_covariance), length, feature_count)
    posterior = gaussian.compute_posterior(torch.tensor(given), basis)
    precision = np.linalg.inv(covariance)
    for index, window in enumerate(given.reshape(5, -1)):
        missing = np.isnan(window)
        observed = window[~missing]
        inverse = np.linalg.inv(covariance[~missing][:, ~missing])
        gain = covariance[missing][:, ~missing] @ inverse
        conditional = covariance[missing][:, missing] - gain @ covariance[~missing][:, missing]
        errors = posterior.errors[:, index].flatten(1).numpy()
        mean = posterior.mean[index].numpy().ravel()
        residual = posterior.standardized_residual[index].numpy().ravel()
        np.testing.assert_allclose(mean[missing], gain @ observed, atol=1e-9)
        np.testing.assert_allclose(posterior.std[index].ravel()[missing] ** 2, conditional.diagonal(), atol=1e-9)
        np.testing.assert_allclose(errors[:, missing].T @ errors[:, missing], conditional, atol=1e-9)
        np.testing.assert_allclose(residual, precision @ mean / np.sqrt(precision.diagonal()), atol=1e-9)
        np.testing.assert_allclose(posterior.energy[index].sum(), observed @ inverse @ observed, atol=1e-9)
        assert (mean[~missing] == observed).all()
        assert not errors[:, ~missing].any()


def build_splits(rows, length, target_ratio=0.2, training_missing_rate=0.0, times=None):
    """Return training data, validation windows and test windows."""
    rng = np.random.default_rng(0)
    window_count = len(rows) // length
    size = window_count * 6 // 10 * length
    training_rows = np.where(rng.random(rows[:size].shape) < training_missing_rate, np.nan, rows[:size])
    starts = get_sliding_starts([size], length)
    train = TrainingData(training_rows, starts, length, times=None if times is None else times[:size])
    index = np.arange(size, window_count * length).reshape(-1, length)
    given = np.where(rng.random(rows[index].shape) < target_ratio, np.nan, rows[index])
    held_out = MaskedWindows.from_ground_truth(given, rows[index], None if times is None else times[index])
    return train, held_out.pick(slice(0, None, 2)), held_out.pick(slice(1, None, 2))


def compute_mae_and_coverage(train, validation, test, sample_count=2):
    method = make_method("kriging")
    method.fit(train, validation)
    samples = method.sample(test.given, sample_count, 0, times=test.times)[:, test.target]
    truth = test.truth[test.target]
    low, median, high = np.quantile(samples, [0.05, 0.5, 0.95], axis=0)
    return np.abs(median - truth).mean(), ((low <= truth) & (truth <= high)).mean()


def test_em_finds_a_correlation_that_linear_interpolation_masks():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(3000, 1)) + 0.1 * rng.normal(size=(3000, 6))
    optimal_mae = 0.1 * np.sqrt(2 / np.pi * (1 + 1 / 4))  # From about four of the other five columns.
    assert compute_mae_and_coverage(*build_splits(rows, 8, training_missing_rate=0.5))[0] < 1.3 * optimal_mae


def test_intervals_have_90_percent_coverage_on_heavy_tailed_data():
    rows = np.random.default_rng(0).standard_t(2.5, size=(4000, 4))
    assert 0.87 < compute_mae_and_coverage(*build_splits(rows, 8), sample_count=200)[1] < 0.93


def test_calendar_features_impute_an_empty_window():
    hours = np.arange(2400)
    rows = (3 * np.sin(hours * np.pi / 2) + 0.1 * np.random.default_rng(0).normal(size=2400))[:, None]
    train, validation, test = build_splits(rows, 3, times=np.datetime64("2024-01-01T00") + hours)
    empty = MaskedWindows.from_ground_truth(np.full_like(test.truth, np.nan), test.truth, test.times)
    assert compute_mae_and_coverage(train, validation, empty)[0] < 0.15


def test_hundreds_of_columns_are_grouped_by_correlation():
    rng = np.random.default_rng(0)
    factor_index = rng.permutation(300) % 30
    rows = rng.normal(size=(720, 30))[:, factor_index] + 0.1 * rng.normal(size=(720, 300))
    assert compute_mae_and_coverage(*build_splits(rows, 18, target_ratio=0.1))[0] < 0.3  # A column alone gives 0.8.
    groups = fitting.group_features(rows)
    assert np.bincount(groups).max() <= fitting.MAX_GROUP_SIZE
    assert all(len(set(groups[factor_index == index])) == 1 for index in range(30))


def test_a_local_mean_far_beyond_the_training_rows_is_followed():
    rows = np.random.default_rng(0).normal(size=(2000, 1)).cumsum(0)
    train, validation, test = build_splits(rows, 16)
    shifted = MaskedWindows.from_ground_truth(test.given + 30 * rows.std(), test.truth + 30 * rows.std())
    assert compute_mae_and_coverage(train, validation, shifted)[0] < 0.2 * rows.std()
