"""Time-Series-Library's rows and errors."""

import numpy as np
import pandas as pd
import pytest
from support import make_method

from clwfbench.datasets.masking import tasks
from clwfbench.datasets.protocols import tslib

RATIOS = (0.125, 0.25, 0.375, 0.5)
# MSE and MAE of linear interpolation over the four ratios, measured with a window at every row, as in the data loaders
# of thuml/Time-Series-Library.
EXPECTED_ERRORS = {
    "etth1": (0.118, 0.211),
    "etth2": (0.064, 0.143),
    "ettm1": (0.038, 0.116),
    "ettm2": (0.026, 0.083),
    "weather": (0.029, 0.034),
}


@pytest.mark.parametrize("name", EXPECTED_ERRORS)
def test_disjoint_windows_estimate_the_error_of_sliding_ones_with_one_model_for_all_ratios(data_dir, name):
    errors = []
    for trial in range(3):
        ratio_tasks = [tasks.build_builtin_task(name, "point", ratio, trial, data_dir) for ratio in RATIOS]
        assert len({task.training_hash for task in ratio_tasks}) == 1
        method = make_method("linear")
        method.fit(*ratio_tasks[0].fit_inputs)
        for task in ratio_tasks:
            error = (method.sample(task.test.given, 1, 0)[0] - task.test.truth) / task.dataset.metric_scale
            errors.append([np.mean(error[task.test.target] ** 2), np.abs(error[task.test.target]).mean()])
    assert np.mean(errors, axis=0) == pytest.approx(EXPECTED_ERRORS[name], rel=0.04)
    times = ratio_tasks[0].test.times
    assert len(np.unique(times)) == times.size
    assert pd.DatetimeIndex(times[:, 0]).hour.nunique() > 18


def test_the_splits_have_the_authors_rows(data_dir):
    values = pd.read_csv(data_dir / "ett" / "ETTh2.csv", index_col=0).to_numpy()
    dataset = tasks.load_dataset("etth2", 0, data_dir)
    np.testing.assert_array_equal(dataset.train.rows, values[:8640])
    np.testing.assert_array_equal(dataset.test.windows[[0, -1]], [values[11424:11520], values[14304:14400]])
    np.testing.assert_allclose(dataset.metric_scale, values[:8640].std(axis=0))


def test_spaced_windows_are_disjoint_and_within_the_segment_at_every_length():
    for length in range(2, 301):
        starts = tslib.get_spaced_starts([300], length)
        assert starts[0] == 0
        assert starts[-1] + length <= 300
        assert (np.diff(starts) > length).all()
