"""Intervals and p-values, against SciPy, worked examples and simulation."""

import numpy as np
import pytest
from report_support import make_windowed_results
from scipy import stats

from clwfbench.methods.gaps import compute_gap_lengths
from clwfbench.reports.analysis import statistics
from clwfbench.reports.analysis.comparisons import Comparer
from clwfbench.reports.analysis.grouping import Trials
from clwfbench.reports.analysis.metrics import compute_ideal_coverage
from clwfbench.reports.analysis.sums import WindowSums, decode_sums, encode_sums


def compare_sums(differences, target_counts=None):
    """The difference from zero of `differences`, which are sums of shape (trials, windows)."""
    target_counts = np.ones(differences.shape[1]) if target_counts is None else target_counts
    sums, sides = {}, []
    for side, values in enumerate((differences, 0 * differences)):
        rows = []
        for trial, errors in enumerate(values):
            rows.append(
                {"trial": trial, "status": "ok", "key": f"{side} {trial}", "mae": errors.sum() / target_counts.sum()}
            )
            sums[rows[-1]["key"]] = WindowSums(0, {"targets": target_counts, "mae": errors})
        sides.append(Trials(rows))
    return Comparer(sums).compare_trials(*sides, "mae")


def test_the_interval_of_one_trial_equals_scipys():
    rng = np.random.default_rng(0)
    target_counts = rng.integers(1, 50, 200).astype(float)
    differences = target_counts * rng.normal(0.1, 1, 200)
    actual = compare_sums(differences[None], target_counts)
    expected = stats.bootstrap(
        (differences, target_counts), lambda d, n: d.sum() / n.sum(), paired=True, method="percentile", random_state=rng
    )
    assert (actual.low, actual.high) == pytest.approx(tuple(expected.confidence_interval), abs=0.02)


def test_p_values_equal_scipys_t_test_where_only_windows_or_only_trials_vary():
    by_window = np.random.default_rng(1).normal(0.2, 1, 100)
    assert compare_sums(by_window[None]).p_value == pytest.approx(stats.ttest_1samp(by_window, 0).pvalue, rel=0.3)
    by_trial = np.array([0.3, 0.9, 0.5, 0.8])
    expected = stats.ttest_1samp(by_trial, 0)
    assert compare_sums(by_trial[:, None] * np.ones(50)).p_value == pytest.approx(expected.pvalue)
    actual = statistics.compute_t_difference(by_trial)
    assert (actual.low, actual.high, actual.p_value) == pytest.approx(
        (*expected.confidence_interval(), expected.pvalue)
    )


def test_p_values_hold_their_level_with_three_noisy_seeds():
    rng = np.random.default_rng(0)
    differences = [compare_sums(rng.normal(size=(3, 1)) + rng.normal(size=20)) for _ in range(400)]
    significant = [difference for difference in differences if difference.p_value < 0.05]
    assert 0.01 < len(significant) / len(differences) < 0.07
    assert not any(difference.is_tie for difference in significant)


def test_a_repeated_trial_adds_no_evidence_and_disagreeing_trials_tie():
    differences = np.random.default_rng(0).normal(size=100)
    once, often = (compare_sums(np.tile(differences, (count, 1))) for count in (1, 5))
    assert (once.low, once.high, once.p_value) == pytest.approx((often.low, often.high, often.p_value))
    assert compare_sums(np.outer([2, -1, 1], np.ones(100))).is_tie
    assert not compare_sums(np.outer([2, 1, 1], np.ones(100))).is_tie


@pytest.mark.parametrize(("error", "offset"), [(0.1, 1.4e-17), (1e-17, 1e-17)])
def test_a_rounding_error_is_a_tie(error, offset):
    errors = np.full((2, 30), error)
    results = make_windowed_results({"a": errors + offset, "b": errors, "c": errors + 1})
    (task,) = results.tasks
    a, b, _ = results.configurations
    difference = results.comparer.compare_configurations(task, a, b, "mae")
    assert (difference.value, difference.is_tie, difference.p_value) == (0, True, 1)
    ranking = task.rank_configurations("mae")
    assert ranking[a] == ranking[b]


def test_holms_correction_equals_a_worked_example():
    """The values are those of R's p.adjust(c(0.01, 0.04, 0.03, 0.005), "holm")."""
    actual = statistics.apply_holm_correction([0.01, 0.04, np.nan, 0.03, 0.005])
    np.testing.assert_allclose(actual, [0.03, 0.06, np.nan, 0.06, 0.02])
    assert statistics.apply_holm_correction([0.6, 0.7]) == [1, 1]


def test_the_ideal_coverage_equals_a_simulation():
    samples = np.random.default_rng(0).normal(size=(51, 40_000))
    low, high = np.quantile(samples[1:], [0.05, 0.95], axis=0)
    assert compute_ideal_coverage(50) == pytest.approx(np.mean((low < samples[0]) & (samples[0] < high)), abs=0.005)


@pytest.mark.parametrize("seed", range(5))
def test_the_pareto_front_has_the_points_that_none_dominates(seed):
    costs, errors = np.random.default_rng(seed).random((2, 30))
    expected = {index for index in range(30) if not ((costs < costs[index]) & (errors < errors[index])).any()}
    assert set(statistics.find_pareto_front(costs, errors)) == expected


@pytest.mark.parametrize("window_count", [7, 100, 253])
def test_window_groups_equal_numpys_split_and_survive_the_file(window_count):
    values = np.random.default_rng(0).random((window_count, 3))
    expected = [group[:, 1].sum() for group in np.array_split(values, min(100, window_count))]
    decoded = decode_sums(encode_sums({"007": WindowSums.from_array(values, 5)}))["007"]
    np.testing.assert_allclose(decoded.by_group["mae"], expected, rtol=1e-6)


def test_gap_lengths():
    missing_mask = np.array([1, 1, 0, 1, 0, 1, 1, 1], bool)
    assert list(compute_gap_lengths(missing_mask[None, :, None]).ravel()) == [2, 2, 0, 1, 0, 3, 3, 3]
