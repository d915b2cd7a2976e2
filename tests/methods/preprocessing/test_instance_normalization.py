"""Instance normalization and outliers, as `run FILE` meets them."""

import numpy as np
import pandas as pd
import pytest

from clwfbench.bench.evaluation import draw_samples, evaluate_samples, fit_method, load_method
from clwfbench.datasets.masking import tasks
from clwfbench.datasets.tables import splitting, table
from clwfbench.datasets.tables.options import TableOptions
from clwfbench.datasets.tables.outliers import detect_outliers
from clwfbench.methods.variants import build_variant

RNG = np.random.default_rng(0)
TIME = np.arange(1500)
WAVE = np.sin(TIME / 4) + RNG.normal(0, 0.1, len(TIME))
COUNTER = 5e4 + TIME + WAVE


def build_task(**columns):
    options = TableOptions(window=24)
    splits = splitting.split_table(table.load_table(pd.DataFrame(columns), options), "t", options)
    return tasks.build_table_task(splits, "block", 0.1, 0)


def compute_median_errors(name, task, **settings):
    """Return those of each column, in its own units, from a method that has been stored."""
    variant = build_variant(name, **settings)
    method = load_method(variant, fit_method(variant, *task.fit_inputs).method.state())
    result = draw_samples(method, name, task.test, variant.samples, 0)
    assert np.isfinite(evaluate_samples(result, task.test, task.dataset).metrics["mae"])
    error = np.abs(np.median(result.samples, axis=0) - task.test.truth[task.test.artificial_mask])
    return pd.Series(error).groupby(np.nonzero(task.test.artificial_mask)[2]).median().to_numpy()


@pytest.mark.parametrize(
    ("name", "settings"), [("kriging", {}), ("clwf", {"updates": 20, "samples": 9, "steps": 2, "blocks": 1})]
)
def test_counters_level_shifts_and_outliers_cost_a_method_little(name, settings):
    task = build_task(counter=COUNTER, shift=WAVE + 300 * (TIME > 1100), spike=np.where(TIME == 50, 1e7, WAVE))
    assert (compute_median_errors(name, task, **settings) < [3, 1, 1]).all()


def test_a_users_class_gets_the_table_in_its_own_units():
    class RecordingImputer:
        def fit(self, train, validation):
            recorded_rows.append(train.rows)

        def sample(self, given, count, seed):
            raise NotImplementedError

    recorded_rows = []
    fit_method(build_variant(RecordingImputer), *build_task(counter=COUNTER).fit_inputs)
    np.testing.assert_array_equal(recorded_rows[0][:, 0], COUNTER[: len(recorded_rows[0])])


def test_outliers_are_detected_in_stationary_columns_and_in_counters():
    for column in WAVE.copy(), COUNTER.copy():
        column[[0, 200, 201, 900]] += [-700, 1e6, 1e6, 300]
        assert detect_outliers(column, [len(TIME)]).tolist() == [0, 200, 201, 900]


@pytest.mark.parametrize(
    "column",
    [
        WAVE + 1e4 * (TIME > 700),
        RNG.exponential(3, len(TIME)) * (RNG.random(len(TIME)) < 0.05),
        RNG.lognormal(0, 1, len(TIME)),
        TIME % 97 == 0,
    ],
)
def test_level_shifts_zero_inflation_heavy_tails_and_rare_states_are_no_outliers(column):
    assert not len(detect_outliers(column.astype(float), [len(TIME)]))


def test_the_end_of_exponential_growth_is_no_outlier():
    column = np.exp(TIME[:400] / 20)
    column[[396, 398]] = np.nan
    assert not len(detect_outliers(column, [400]))
