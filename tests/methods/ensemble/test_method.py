"""`auto` as a registered method. The contract suite covers the rest of its interface."""

import numpy as np
import pytest
from support import make_method

from clwfbench.datasets.core.windows import MaskedWindows, TrainingData
from clwfbench.methods.preprocessing.interpolation import interpolate_linearly

LENGTH = 8


def make_windows(first_row, count):
    """Hourly windows, shorter than the daily cycle of their first column. The third is the sum of the others."""
    rng = np.random.default_rng(first_row)
    hours = first_row + np.arange(count * LENGTH)
    daily = 20 + np.random.default_rng(0).normal(0, 3, 24)[hours % 24] + rng.normal(0, 0.1, len(hours))
    noise = rng.normal(0, 3, len(hours))
    values = np.column_stack([daily, noise, daily + noise]).reshape(count, LENGTH, 3)
    mask = rng.random(values.shape) < [0.2, 0.5, 0.5]
    times = np.datetime64("2024-01-01T00", "ms") + hours.reshape(count, LENGTH) * np.timedelta64(1, "h")
    return MaskedWindows.from_ground_truth(np.where(mask, np.nan, values), values, times)


@pytest.fixture(scope="module")
def method():
    train = make_windows(0, 40)
    rows = train.truth.reshape(-1, 3)
    method = make_method("auto", train="none")
    method.fit(
        TrainingData(rows, np.arange(len(rows) - LENGTH + 1), LENGTH, times=train.times.ravel()), make_windows(403, 12)
    )
    return method


def test_it_uses_the_training_datas_seasonality_and_identity(method):
    test = make_windows(1005, 30)
    samples = method.sample(test.given, 6, 0, times=test.times)
    errors, linear_errors = (
        np.abs(estimate - test.truth)[..., 0].sum()
        for estimate in (np.median(samples, 0), interpolate_linearly(test.given))
    )
    assert errors < 0.25 * linear_errors
    np.testing.assert_allclose(samples[..., 2], samples[..., 0] + samples[..., 1])


def test_a_window_does_not_depend_on_the_values_of_other_windows(method):
    test = make_windows(1005, 5)
    changed = test.given * np.array([1.5, 1.5, 1, 1.5, 1.5])[:, None, None]
    first, second = (method.sample(given, 2, 0, times=test.times)[:, 2] for given in (test.given, changed))
    np.testing.assert_allclose(first, second, rtol=1e-9)
