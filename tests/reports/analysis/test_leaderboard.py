"""The leaderboard, against SciPy and Demšar's table."""

import numpy as np
import pytest
from report_support import get_tables, get_texts, make_results, make_row
from scipy import stats

from clwfbench.reports.page.findings import describe_overall
from clwfbench.reports.plots.leaderboard import find_cliques
from clwfbench.reports.plots.registry import list_report_plots, render_plots

METHODS = ["a", "b", "c", "linear"]
ERRORS = np.random.default_rng(0).lognormal([0, 0.2, 0.3, 0.8], 0.2, (36, 4))


def make_task_row(method, index, mae, trial=0, **columns):
    """Each data set has three tasks."""
    task = f"set{index // 3:02}", "point", (1 + index % 3) / 10
    return make_row(method, trial, mae, task, **{"sample_seconds": 2.0} | columns)


def make_rows(errors=ERRORS[:12]):
    return [
        make_task_row(method, index, mae)
        for index, row in enumerate(errors)
        for method, mae in zip(METHODS, row, strict=True)
    ]


def get_values(series):
    return series.rename(str)[METHODS].to_numpy()


def test_ranks_wins_and_skill_equal_scipys():
    leaderboard = make_results(make_rows(ERRORS)).leaderboard
    np.testing.assert_allclose(get_values(leaderboard.mean_rank.value), stats.rankdata(ERRORS, axis=1).mean(0))
    np.testing.assert_allclose(
        get_values(leaderboard.win_rate.value), (ERRORS[:, :, None] < ERRORS[:, None]).sum(2).mean(0) / 3
    )
    assert get_values(leaderboard.skill.value)[0] == pytest.approx(1 - stats.gmean(ERRORS[:, 0] / ERRORS[:, 3]))


def test_intervals_resample_data_sets():
    """The three tasks of a data set are copies, so they carry the evidence of one."""
    errors = ERRORS[:12]
    skill = make_results(make_rows(np.repeat(errors, 3, axis=0))).leaderboard.skill
    ratios = errors[:, 0] / errors[:, 3]
    expected = stats.bootstrap((ratios,), lambda x, axis: 1 - stats.gmean(x, axis), method="percentile", random_state=0)
    assert (get_values(skill.low)[0], get_values(skill.high)[0]) == pytest.approx(
        expected.confidence_interval, abs=0.01
    )
    table = get_tables(make_results(make_rows(ERRORS[:3])))["leaderboard"]
    assert not any("[" in text for row in get_texts(table) for text in row)
    assert "one data set" in table.notes[-1]


def test_the_critical_difference_equals_demsars():
    expected = 2.569 * (4 * 5 / (6 * 12)) ** 0.5
    assert make_results(make_rows()).leaderboard.critical_difference == pytest.approx(expected, rel=1e-3)
    assert find_cliques(np.array([1.0, 1.5, 2.2, 2.4, 4.0]), 1.0) == [(0, 1), (1, 3)]


def test_a_difference_of_one_bit_is_no_win():
    errors = ERRORS[:12].copy()
    errors[:, 0] = errors.min(axis=1) / 2
    errors[:, 1] = np.nextafter(errors[:, 0], 1)
    results = make_results(make_rows(errors))
    assert list(get_values(results.leaderboard.mean_rank.value)[:2]) == [1.5, 1.5]
    assert "a and b tie for the best mean rank" in describe_overall(results)[0]
    errors[:, 2] = errors[:, 0] / 2
    assert "; a and b follow with 2.50" in describe_overall(make_results(make_rows(errors)))[0]


def test_a_method_that_lacks_a_task_is_unranked_and_a_trial_that_others_lack_does_not_count():
    extra_rows = [*(make_task_row("other", index, 0.01) for index in range(11)), make_task_row("a", 0, 99.0, trial=1)]
    results = make_results(make_rows() + extra_rows)
    np.testing.assert_array_equal(results.leaderboard.errors.rename(columns=str)[METHODS], ERRORS[:12])
    assert get_texts(get_tables(results)["leaderboard"])[-1] == ["other", "11 of 12", "–", "–", "–"]
    assert "on the trials that all ranked methods have" in describe_overall(results)[0]


def test_a_user_is_ranked_on_the_tasks_that_they_ran_and_told_the_weakest():
    factors = {1: 0.5, 4: 0.9, 7: 1.001}
    own_rows = [make_task_row("mine", index, factor * ERRORS[index].min()) for index, factor in factors.items()]
    results = make_results(make_rows() + own_rows, user_methods=["mine"])
    tables = get_tables(results)
    assert get_texts(tables["leaderboard"])[0][:2] == ["mine", "3 of 3"]
    assert [(row[0], *row[-2:]) for row in get_texts(tables["standing"])] == [
        ("set02, point 20%", "+0.1%", "2 of 5"),
        ("set01, point 20%", "−10.0%", "1 of 5"),
        ("set00, point 20%", "−50.0%", "1 of 5"),
    ]
    headline = describe_overall(results)[0]
    assert headline.startswith("mine has rank 1 of 5 on the 3 of 12 tasks that it has finished")
    assert f"weakest on set02, point 20%, where its MAE is 0.1% above that of {METHODS[ERRORS[7].argmin()]}" in headline


def test_seconds_count_only_on_one_unshared_device_or_as_cpu_time_of_one_thread():
    cpu_times = {"train_cpu_seconds": 0.5, "sample_cpu_seconds": 0.25}
    rows = make_rows()
    for index in range(12):
        rows.append(make_task_row("shared", index, 1.0, shared_device=index == 3, threads=2, **cpu_times))
        rows.append(make_task_row("one thread", index, 1.0, shared_device=True, threads=1, **cpu_times))
        rows.append(make_task_row("moved", index, 1.0, device="gpu" if index else "cpu"))
    results = make_results(rows)
    seconds = {str(item): value for item, (value, _) in results.leaderboard.compute_seconds().items()}
    assert seconds == dict.fromkeys(METHODS, 3.0) | {"one thread": 0.75}
    names = list(render_plots(results, list_report_plots(results)))
    assert names == ["leaderboard_ranks", "leaderboard_ratios", "leaderboard_seconds"]
