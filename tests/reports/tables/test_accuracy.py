"""The tables of metrics, costs and differences."""

import numpy as np
import pytest
from report_support import get_column, get_tables, get_texts, make_results, make_row, make_windowed_results
from scipy import stats


def build_table(name, rows, **options):
    return get_tables(make_results(rows, **options)).get(name)


def test_means_recompute_from_the_rows_and_the_best_two_are_marked():
    errors = {"clwf": 9, "csdi": 8, "mean": 50, "oracle": 1}
    rows = [make_row(method, trial, error + trial) for method, error in errors.items() for trial in range(3)]
    cells = get_column(build_table("accuracy", rows), "PM2.5: MAE")
    assert (cells["csdi"].text, cells["clwf"].text) == ("9.00 ± 1.00", "10.00 ± 1.00")
    assert {name: cell.mark for name, cell in cells.items() if cell.mark} == {"csdi": "best", "clwf": "second"}
    assert cells["CLWF (published [1])"].text == "9.70"


def test_published_figures_appear_only_under_their_protocol():
    assert len(build_table("accuracy", [make_row("clwf", 0, 9, ("pm25", "block", 0.1))]).rows) == 1


def test_a_table_beside_published_figures_says_that_the_networks_differ():
    compact, paper = (
        " ".join(build_table("accuracy", [make_row("csdi", 0, 9, network=network, settings='{"epochs": 200}')]).notes)
        for network in ("compact", "paper")
    )
    assert "csdi: run with clwfbench's compact network" in compact
    assert "run with" not in paper


def test_no_table_has_an_empty_column_or_a_footnote_without_its_sign():
    task = "own", "point", 0.1
    plain = get_tables(make_results([make_row(name, 0, 1, task, coverage_90=None) for name in ("linear", "mean")]))
    assert plain["accuracy"].headings[:2] == ["Method", "Samples"]
    for table in plain.values():
        assert all(any(cell.text != "–" for cell in column) for column in zip(*table.rows, strict=True)), table.name
        assert not any(sign in " ".join(table.notes) for sign in ("±", "†", "‡", "k/n", "ublished")), table.name


def test_failed_and_missing_trials_are_shown_and_win_nothing():
    rows = [make_row("clwf", 0, 1), make_row("clwf", 1, None, status="missing")]
    rows += [make_row(method, trial, error) for method, error in (("csdi", 9), ("mean", 20)) for trial in (0, 1)]
    rows += [make_row("csbi", trial, None, status="failed", error="NaN loss") for trial in (0, 1)]
    table = build_table("accuracy", rows)
    cells = get_column(table, "PM2.5: MAE")
    assert (cells["clwf"].text, cells["csbi"].text, cells["csdi"].mark) == ("1.00 (1/2)", "failed", "best")
    assert "is not ranked" in " ".join(table.notes)
    assert ["PM2.5", "csbi", "failed", "NaN loss", "0, 1"] in get_texts(build_table("unfinished", rows))


def test_errors_by_data_set_are_means_over_its_tasks():
    rows = [make_row("a", 0, error, (name, "point", error / 10)) for name, error in (("x", 1), ("x", 3), ("y", 5))]
    rows.append(make_row("b", 0, 4, ("y", "point", 0.5)))
    assert get_texts(build_table("by_dataset", rows)) == [["a", "2.00", "5.00"], ["b", "–", "4.00"]]


def test_costs_are_never_pooled_over_devices_and_count_the_timed_trials():
    rows = [make_row("clwf", 0, 1), make_row("clwf", 1, 3, device="gpu", train_device="gpu")]
    rows.append(make_row("clwf", 2, 9, sample_seconds=None, shared_device=True))
    table = build_table("cost", rows)
    assert {name: cell.text for name, cell in get_column(table, "Wall-clock seconds: Sampling", "Device").items()} == {
        "cpu": "1.00",
        "gpu": "3.00",
    }
    assert [cell.text for cell in get_column(table, "Trials timed", "Device").values()] == ["1 of 3", "1 of 3"]
    assert "finished" not in " ".join(table.notes)
    assert build_table("cost", rows[2:]) is None


def test_the_cost_table_has_sizes_and_the_cpu_time_of_a_shared_job_with_one_thread():
    columns = {"shared_device": True, "sample_cpu_seconds": 1.5, "train_cpu_seconds": 20, "precision": "float32"}
    rows = [make_row(f"m{threads}", 0, 9, threads=threads, parameter_count=12345, **columns) for threads in (1, 2)]
    table = build_table("cost", rows)
    assert [cell.text for cell in get_column(table, "CPU seconds: Training").values()] == ["20.0", "–"]
    assert [get_column(table, name)["m1"].text for name in ("Parameters", "Precision", "Device")] == [
        "12,345",
        "float32",
        "cpu ‡",
    ]


def test_the_steps_table_marks_the_fewest_steps_and_has_the_seconds_of_the_timed_trial():
    scores = {1: 12, 2: 10.2, 5: 10.09, 50: 10}
    rows = [
        make_row(
            "csdi",
            trial,
            value,
            steps=steps,
            role="sweep",
            sample_seconds=steps if trial else None,
            shared_device=not trial,
        )
        for steps, value in scores.items()
        for trial in (0, 1)
    ]
    table = build_table("steps", [*rows, make_row("mean", 0, 9)])
    assert [steps for steps, cell in get_column(table, "CRPS", "Steps").items() if cell.mark] == ["5"]
    assert [cell.text for cell in get_column(table, "Sampling (s)", "Steps").values()] == [
        "1.00",
        "2.00",
        "5.00",
        "50.00",
    ]


def test_every_method_is_compared_with_the_reference_under_holms_correction():
    by_trial = {"full": [1.0, 1.1, 1.2, 1.0], "a": [1.2, 1.25, 1.5, 1.3], "b": [1.0, 1.3, 1.2, 1.3]}
    results = make_windowed_results(
        {name: np.outer(values, np.ones(20)) for name, values in by_trial.items()}, reference="full"
    )
    tables = get_tables(results)
    raw = {name: stats.ttest_rel(by_trial[name], by_trial["full"]).pvalue for name in "ab"}
    p_values = {name: cell.numbers[""] for name, cell in get_column(tables["differences"], "MAE: p").items()}
    assert p_values == pytest.approx({"a": 2 * raw["a"], "b": raw["b"]})
    assert get_column(tables["differences"], "MAE: Difference")["a"].numbers[""] == pytest.approx(0.2375)
    assert get_texts(tables["ablation"]) == [["full", "1.08", "–"], ["a", "+0.24*", "+22.1%"], ["b", "+0.13", "+11.6%"]]


def test_a_metric_without_sums_has_a_t_interval_and_one_trial_has_none():
    rows = [make_row(name, trial, error * (1 + trial)) for name, error in (("a", 1), ("b", 2)) for trial in (0, 1)]
    for kept_rows, expected in (rows, "+1.50 [−4.85, +7.85]§"), (rows[::2], "+1.00"):
        table = build_table("differences", kept_rows, metrics=["rmse"], reference="a")
        assert get_column(table, "RMSE: Difference")["b"].text == expected
