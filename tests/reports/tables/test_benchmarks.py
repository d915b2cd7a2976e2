"""The tables of TSI-Bench and Time-Series-Library."""

import pytest
from report_support import get_tables, get_texts, make_results, make_row

from clwfbench.reports.tables import tslib


def build_tables(rows, **options):
    return get_tables(make_results(rows, **options))


def test_tsi_bench_counts_helix_summarizes_only_complete_methods_and_marks_approximate_figures():
    point, block, sparse = (
        ("italy-air", *mask) for mask in (("tsi-point", 0.1), ("tsi-block", 0.5), ("tsi-point", 0.9))
    )
    rows = [
        make_row("mine", 0, 0.12199, point),
        make_row("mine", 0, 0.332 / 4, block),
        make_row("mine", 0, 0.454 / 2, sparse),
    ]
    table = build_tables([*rows, make_row("half", 0, 0.01, point)])["tsi_bench"]
    assert table.headings[1:4] == ["Measured: half", "Measured: mine", "Published: Best"]
    assert get_texts(table) == [
        ["ItalyAir, tsi-point 10%", "0.0100", "0.122", "0.122*", "HELIX", "0.122*", "0.185", "0.539"],
        ["ItalyAir, tsi-point 90%", "–", "0.227", "0.454", "StemGNN", "0.463*", "0.483", "4.492"],
        ["ItalyAir, tsi-block 50%", "–", "0.0830", "0.332*", "HELIX", "0.332*", "0.416*", "0.675*"],
        ["Over the best published", "–", "0.500", *"–––––"],
        ["Ahead of it in", "–", "2 of 3", *"–––––"],
    ]
    assert "each tuned once for each data set" in table.notes[-1]


def test_tslib_averages_a_trial_only_over_all_four_ratios():
    rows = [
        make_row(method, trial, index + 1.0 + trial, ("ettm1", "point", ratio))
        for index, ratio in enumerate(tslib.RATIOS)
        for method in ("mine", "unfinished")
        for trial in (0, 1)
    ]
    rows[-1] |= {"status": "failed", "mae": None, "rmse": None}
    assert get_texts(build_tables(rows)["tslib"])[:3] == [
        ["ETTm1", "mine", "10.50 ± 4.24", "3.00 ± 0.71", "2.50", "6.50", "12.50", "20.50"],
        ["ETTm1", "unfinished", "7.50 (1/2)", "2.50 (1/2)", "2.50", "6.50", "12.50", "16.00 (1/2)"],
        ["ETTm1", "GPT4TS (published)", "0.028", "0.105", "–", "–", "–", "–"],
    ]
    assert "tslib" not in build_tables(rows[:12])


def test_a_measured_error_is_bold_only_where_it_beats_the_published_ones():
    rows = [make_row("mine", 0, 0.11, ("ettm1", "point", ratio)) for ratio in tslib.RATIOS]
    rows += [make_row("mine", 0, 0.19, ("pedestrian", "tsi-point", ratio)) for ratio in (0.1, 0.5)]
    tables = build_tables(rows)
    assert [cell.mark for cell in tables["tslib"].rows[0][2:4]] == ["best", ""]
    assert [row[1].mark for row in tables["tsi_bench"].rows[:2]] == ["", "best"]


@pytest.mark.parametrize("name", ["weather", "etth1", "physionet"])
def test_a_users_data_with_a_benchmarks_name_gets_no_published_figures(name):
    tables = build_tables([make_row("mine", 0, 1.0, (name, "point", ratio), data_hash="own") for ratio in tslib.RATIOS])
    assert "tslib" not in tables
    assert len(tables["accuracy"].rows) == 1


def test_many_tasks_are_stacked_with_their_published_figures():
    table = build_tables([make_row("mine", 0, float(index), ("etth1", "point", index / 20)) for index in range(1, 10)])[
        "accuracy"
    ]
    assert table.headings[-2:] == ["MAE", "RMSE"]
    assert [(row[1], row[-2]) for row in get_texts(table) if row[0] == "ETTh1, point 25%"] == [
        ("mine", "5.00"),
        ("CLWF (published [1])", "0.128"),
    ]


def test_a_table_with_methods_as_columns_keeps_the_best_and_the_users():
    rows = [make_row(f"m{index:02}", 0, 1 + index, ("pedestrian", "tsi-point", 0.1)) for index in range(30)]
    table = build_tables(rows, user_methods=["m29"])["tsi_bench"]
    assert [name for group, name in table.columns if group == "Measured"] == [
        f"m{index:02}" for index in (*range(11), 29)
    ]
    assert "Only 12 of 30 methods" in " ".join(table.notes)
