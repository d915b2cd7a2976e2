"""The findings agree with the numbers beside them."""

import numpy as np
import pytest
from report_support import make_results, make_row, make_windowed_results

from clwfbench.reports.page.findings import describe_task


def describe_results(results):
    return " ".join(describe_task(results, results.tasks[0]))


@pytest.mark.parametrize(
    ("coverages", "expected"),
    [
        ({"a": 0.9, "b": 0.86}, "a 90.0% (target 86.5%), b 86.0% (target 86.5%). b is nearest to its target."),
        ({"a": 0.86, "b": 0.87}, "a and b tie as nearest"),
        ({"a": 0.86, "stratified": 0.89}, "stratified 89.0% (target 86.5% to 90.0%). stratified is nearest"),
    ],
)
def test_the_best_calibrated_method_is_nearest_to_its_printed_target(coverages, expected):
    rows = [
        make_row(name, 0, 1, coverage_90=coverage, crps_fair=None if name == "stratified" else 1)
        for name, coverage in coverages.items()
    ]
    assert expected in describe_results(make_results(rows))


def test_a_method_with_fewer_trials_is_ranked_on_the_shared_ones_and_its_omission_is_announced():
    rows = [make_row(name, trial, error) for name, error in (("a", 2), ("b", 4)) for trial in range(3)]
    text = describe_results(make_results([*rows, make_row("new", 0, 1)]))
    assert "On the 1 trial that all methods have, new has the lowest MAE, 1.00, which is 50.0% below that of a" in text
    assert "Among the methods with 3 trials, so without new, a has the lowest MAE" in text


def test_one_trial_supports_no_claim_about_seeds():
    once, thrice = (
        describe_results(make_windowed_results({"a": np.ones((count, 20)), "b": np.full((count, 20), 2.0)}))
        for count in (1, 3)
    )
    assert "one trial cannot show" in once and "excludes zero" not in once
    assert "over test windows and 3 trials, excludes zero" in thrice


def test_equal_errors_tie_and_an_oracle_is_not_ranked():
    rows = [make_row("a", 0, 0.1 + 0.2), make_row("b", 0, 0.3), make_row("oracle", 0, 0.1, side="law")]
    assert describe_results(make_results(rows)).startswith("a and b tie for the lowest MAE, 0.300.")
