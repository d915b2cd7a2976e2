"""Censored values and clock times, from reading to writing."""

import datetime
import io

import numpy as np
import pandas as pd
import pytest
from user_tables import load_and_reload, load_frame, load_text, make_times, parse_suggested_options

from clwfbench.datasets.core.errors import DataError
from clwfbench.datasets.tables.writers.output import ImputedValues, build_output_frame, write_table


def make_frame(cells):
    return pd.DataFrame({"date": make_times(len(cells), step="D"), "v": cells, "w": np.arange(len(cells)) % 3 + 0.5})


@pytest.mark.parametrize(
    ("cell", "lower", "upper"),
    [
        ("<5", 0, 4.9),
        ("< 0.25", 0, 0.24),
        ("≤5", 0, 5),
        (">=30", 30, np.inf),
        (">30", 30.1, np.inf),
        ("LOW", 0, 6.4),
        ("BLQ", 0, 6.4),
        ("<LOD", 0, 6.4),
        ("Hi", 21.1, np.inf),
    ],
)
def test_a_censored_cell_is_a_bound_and_keeps_its_text(cell, lower, upper):
    frame = make_frame(["6.5", cell, None, "21", cell, "8.2"])
    table = load_and_reload(frame)
    assert np.flatnonzero(table.impute_mask[:, 0]).tolist() == [2]
    assert np.isnan(table.grid[[1, 4], 0]).all()
    censored = table.censored
    assert [*zip(censored.rows, censored.lower, censored.upper, strict=True)] == [(1, lower, upper), (4, lower, upper)]
    result = build_output_frame(frame, table, ImputedValues(np.array([9.5]), indicator_suffix="filled"))
    assert result["v"].tolist() == ["6.5", cell, "9.5", "21", cell, "8.2"]
    assert result["v_filled"].tolist() == [0, 0, 1, 0, 0, 0]


@pytest.mark.parametrize(
    ("extension", "expected"),
    [(".csv", ["6,5", "<0,5", "9,5"]), (".parquet", ["6,5", "<0,5", "9,5"]), (".xlsx", [6.5, "<0,5", 9.5])],
)
def test_every_output_format_keeps_censored_text(tmp_path, extension, expected):
    table = load_text(tmp_path, make_frame(["6,5", "<0,5", None, "7,25"]).to_csv(index=False, sep=";", decimal=","))
    write_table(table, ImputedValues(np.array([9.5])), path := tmp_path / f"out{extension}")
    readers = {".parquet": pd.read_parquet, ".xlsx": pd.read_excel}
    assert readers.get(extension, lambda path: pd.read_csv(path, sep=";"))(path)["v"].tolist()[:3] == expected


def test_a_censored_cell_that_is_declared_missing_is_imputed_within_its_bounds():
    frame = make_frame([6.5, "<5", None, 21, "High", 8.2])
    table = load_and_reload(frame, missing=["<5", "High"])
    assert build_output_frame(frame, table, ImputedValues(np.full(3, 9.0)))["v"].tolist() == [
        6.5,
        4.9,
        9,
        21,
        21.1,
        8.2,
    ]


def test_an_ambiguous_word_raises_an_error_with_an_option_for_each_reading():
    frame = make_frame(["6.5", "ND", "7", "21", "8.2"])
    with pytest.raises(DataError) as error:
        load_frame(frame)
    missing, below, above, _ = (load_frame(frame, **each) for each in parse_suggested_options(str(error.value), {}))
    assert (missing.impute_mask.sum(), missing.censored) == (1, None)
    assert (below.impute_mask.sum(), *below.censored.upper, *above.censored.lower) == (0, 6.4, 21.1)


@pytest.mark.parametrize(("subjects", "word"), [("ab", "Low"), ("12", "BLQ")])
def test_a_censored_first_row_is_not_a_row_of_units(tmp_path, subjects, word):
    rows = [
        f"{subject},{hour},{hour + 0.5 if hour else word},{hour or word}" for subject in subjects for hour in range(4)
    ]
    table = load_text(tmp_path, "\n".join(["id,time,x,y", *rows, ""]))
    assert (table.sizes, table.censored.rows.tolist()) == ([4, 4], [0, 0, 4, 4])


def test_categories_are_not_censored_values():
    assert load_frame(make_frame(["Low", "High", "Medium", "Low"])).features == ["w"]


def test_each_variable_of_a_long_table_has_its_own_limit():
    values = ["5", "50", "Low", "Low", "7", "70"]
    frame = pd.DataFrame({"time": make_times(3).repeat(2), "analyte": ["a", "b"] * 3, "value": values})
    assert load_and_reload(frame).censored.upper.tolist() == [4, 49]


@pytest.mark.parametrize(
    ("cells", "minutes", "expected"),
    [
        (["23:10", "00:20", None, "07:05"], [1390, 20], "00:00"),
        (["23:10:30", "0:20:00", None, "7:05:00"], [1390.5, 20], "23:59:48"),
        (["11:10 PM", "12:20 AM", None, "7:05 AM"], [1390, 20], "12:00 AM"),
        (["11:10pm", "12:20am", None, "07:05am"], [1390, 20], "12:00am"),
        ([datetime.time(23, 10), datetime.time(0, 20), None], [1390, 20], datetime.time(23, 59, 48)),
        (["31:10", "0:20", None, "7:05"], [1870, 20], "24:00"),
    ],
)
def test_clock_times_are_circular_and_are_written_in_their_own_format(cells, minutes, expected):
    frame = make_frame(cells)
    table = load_and_reload(frame)
    assert table.grid[:2, 0].tolist() == minutes
    assert table.periods == ({"v": 1440} if minutes[0] < 1440 else {})
    assert build_output_frame(frame, table, ImputedValues(np.array([1439.8])))["v"][2] == expected


def test_a_clock_beside_the_dates_of_a_daily_panel_is_a_measurement(tmp_path):
    onsets = [f"23:{index * 7 % 60:02}" if index != 13 else None for index in range(30)]
    frame = pd.DataFrame({"who": np.repeat(list("abc"), 10), "date": [*make_times(10, step="D")] * 3, "onset": onsets})
    table = load_text(tmp_path, frame.to_csv(index=False))
    assert (table.features, table.sizes) == (["onset"], [10, 10, 10])
    write_table(table, ImputedValues(np.array([5.0])), tmp_path / "out.csv")
    assert pd.read_csv(io.StringIO((tmp_path / "out.csv").read_text()))["onset"][13] == "00:05"


def test_a_saved_model_that_lacks_a_clock_column_passes_it_through():
    assert load_frame(make_frame(["23:10", None, "07:05"]), ["w"]).features == ["w"]
