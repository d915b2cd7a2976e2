"""Trained methods, against the oracle on synthetic data and against linear interpolation on real tables."""

import functools

import numpy as np
import pytest
from support import make_method

from clwfbench.bench.evaluation.metrics import compute_metrics
from clwfbench.datasets.masking import tasks
from clwfbench.datasets.tables import splitting, table
from clwfbench.datasets.tables.options import TableOptions

TASK = tasks.build_builtin_task("synthetic", "block", 0.25, 0)


def evaluate_method(method, task=TASK, count=30, window_count=60):
    test = task.test.pick(slice(window_count))
    scale = task.dataset.metric_scale
    samples = method.sample(test.given, count, 0) / scale
    return compute_metrics(samples[:, test.target], (test.truth / scale)[test.target], test.target).metrics


@functools.cache
def get_oracle():
    method = make_method("oracle")
    method.restore(dict(zip(("mean", "covariance"), TASK.dataset.law, strict=True)))
    return method


def test_the_oracle_draws_from_the_closed_form_conditional():
    mean, covariance = TASK.dataset.law
    window = TASK.test.given[0].ravel()
    missing_mask = np.isnan(window)
    gain = covariance[missing_mask][:, ~missing_mask] @ np.linalg.inv(covariance[~missing_mask][:, ~missing_mask])
    draws = get_oracle().sample(TASK.test.given[:1], 20_000, 0).reshape(20_000, -1)[:, missing_mask]
    np.testing.assert_allclose(draws.mean(0), mean[missing_mask] + gain @ (window - mean)[~missing_mask], atol=0.12)
    np.testing.assert_allclose(
        np.cov(draws.T),
        covariance[missing_mask][:, missing_mask] - gain @ covariance[~missing_mask][:, missing_mask],
        atol=0.6,
    )


# With the kriging prior the encoder needs few updates, which leaves each method's objective to test. clwf has none.
PRIOR_SETTINGS = {"guide": True, "updates": 300, "blocks": 1, "width": 16, "batch": 8}
SETTINGS = {"kriging": {"sampler": "independent"}, "clwf": {"updates": 700, "blocks": 2}, "csdi": PRIOR_SETTINGS}
SETTINGS |= {"dspd-gp": PRIOR_SETTINGS | {"length_scale": 0.02}, "csbi": PRIOR_SETTINGS | {"stages": 1, "paths": 8}}


@pytest.mark.parametrize("name", SETTINGS)
def test_methods_come_close_to_the_oracle(name):
    method = make_method(name, **SETTINGS[name])
    method.fit(*TASK.fit_inputs)
    metrics = evaluate_method(method)
    oracle_metrics = evaluate_method(get_oracle())
    assert 0.98 < metrics["crps_fair"] / oracle_metrics["crps_fair"] < 1.1
    assert 0.8 < metrics["width_90"] / oracle_metrics["width_90"] < 1.15


def test_clwf_plus_is_calibrated_and_coherent_in_four_steps():
    method = make_method("clwf-plus", updates=300, blocks=1, batch=8)
    method.fit(*TASK.fit_inputs)
    metrics = evaluate_method(method, count=50)
    oracle_metrics = evaluate_method(get_oracle(), count=50)
    assert 0.87 < metrics["coverage_90"] < 0.93
    assert all(0.95 < metrics[name] / oracle_metrics[name] < 1.15 for name in ("crps", "energy", "variogram"))


@pytest.mark.parametrize(("file", "missing"), [("air_quality_commas.csv", [-200]), ("ETTh1.csv", [])])
def test_clwf_beats_linear_interpolation_on_real_tables(data_dir, file, missing):
    options = TableOptions(missing=missing)
    source = splitting.split_table(table.load_table(data_dir / "user-files" / file, options), "table", options)
    table_tasks = [tasks.build_table_task(source, pattern, 0.1, 0) for pattern in ("point", "block")]
    clwf = make_method("clwf-base", updates=150, blocks=2, steps=4)
    linear = make_method("linear")
    for method in clwf, linear:
        method.fit(*table_tasks[0].fit_inputs)
    for task in table_tasks:
        assert evaluate_method(clwf, task)["mae"] < evaluate_method(linear, task)["mae"]
