"""Panels and long tables."""

import numpy as np
import pandas as pd
import pytest
from user_tables import (
    insert_gaps,
    load_and_reload,
    load_frame,
    load_text,
    load_with_suggested_options,
    make_times,
    make_wave,
    parse_suggested_options,
)

from clwfbench.datasets.core.errors import DataError
from clwfbench.datasets.tables.options import TableOptions
from clwfbench.datasets.tables.table import load_table
from clwfbench.datasets.tables.writers import output

STATIONS = ["east", "north", "south"]
WIDE = pd.concat(
    pd.DataFrame(
        {
            "time": make_times(60),
            "station": station,
            "dust": insert_gaps(make_wave(60, 50 * index + 30, seed=index)),
            "temp": make_wave(60),
        }
    )
    for index, station in enumerate(STATIONS)
).reset_index(drop=True)
GRID = WIDE[["dust", "temp"]].to_numpy()
LONG = WIDE.melt(["time", "station"])
NUMBER = WIDE["station"].map(STATIONS.index)
STEP = np.tile(np.arange(60), 3)
LATER = WIDE["time"] + pd.to_timedelta(NUMBER * 7, "s")

TABLES = {
    "panel": WIDE,
    "panel by time": WIDE.sort_values("time"),
    "under any name": WIDE.rename(columns={"station": "Ort"}).sample(frac=1, random_state=0),
    "numbers under any name": WIDE.drop(columns="station").assign(k=NUMBER),
    "by coordinates": WIDE.drop(columns="station").assign(lat=50.25 + NUMBER // 2, lon=4.5 + NUMBER % 2),
    "steps": WIDE.drop(columns=["time", "station"]).assign(unit=NUMBER + 1, step=STEP),
    "no time": WIDE.drop(columns=["time", "station"]).assign(patient_id=NUMBER + 1000),
    "one after another": WIDE.assign(time=WIDE["time"] + pd.to_timedelta(NUMBER * 30, "D")),
    "clocks that differ": WIDE.assign(time=LATER).rename(columns={"station": "room"}),
    "clocks that differ, by time": WIDE.assign(time=LATER).rename(columns={"station": "room"}).sort_values("time"),
    "long": LONG,
    "long and shuffled": LONG.sample(frac=1, random_state=0),
    "long with units": LONG.assign(unit=LONG["variable"].map({"dust": "ppm", "temp": "K"}), limit=0.5),
    "long under any name": LONG.rename(columns={"variable": "what"}),
    "long with any value": LONG.rename(columns={"variable": "Parameter Name", "value": "mean"}),
    "long without a time": LONG.drop(columns="time"),
}


@pytest.mark.parametrize("name", TABLES)
def test_any_layout_gives_one_grid_and_gets_its_own_cells_back(tmp_path, name):
    frame = TABLES[name]
    for table in load_text(tmp_path, frame.to_csv(index=False)), load_frame(frame):
        assert (table.features, table.sizes) == (["dust", "temp"], [60, 60, 60])
        np.testing.assert_array_equal(table.grid, GRID)
    fill = output.ImputedValues(np.flatnonzero(table.impute_mask) + 0.5)
    filled = output.build_output_frame(frame, table, fill)
    pd.testing.assert_frame_equal(filled.where(frame.notna()), frame)
    np.testing.assert_array_equal(load_frame(filled).grid[table.impute_mask], fill.values)


@pytest.mark.parametrize(("index", "named"), [("unit step", True), ("step unit", True), ("unit step", False)])
def test_the_levels_of_an_index_are_series_and_time(index, named):
    frame = TABLES["steps"].set_index(index.split())
    table = load_frame(frame if named else frame.rename_axis([None, None]))
    assert table.sizes == [60, 60, 60]
    np.testing.assert_array_equal(table.grid, GRID)


def test_ids_add_up_and_variables_are_never_averaged():
    assert load_frame(LONG, id=["station", "variable"]).sizes == [60] * 6
    for options in {"id": "station"}, {"id": "station", "repeated": "mean"}, {"repeated": "mean"}:
        np.testing.assert_array_equal(load_frame(LONG, **options).grid, GRID)
    renamed = LONG.set_axis(list("tpqr"), axis=1)
    np.testing.assert_array_equal(load_frame(renamed, variable="q").grid, GRID)


def test_a_code_can_belong_to_one_variable():
    frame = LONG.fillna(999)
    np.testing.assert_array_equal(load_frame(frame, missing={"dust": 999}).grid, GRID)


def test_a_model_of_the_value_column_still_finds_it():
    assert load_table(LONG, TableOptions(), model_features=["value"]).features == ["value"]


@pytest.mark.parametrize(
    "extra",
    [
        {"wind": np.random.default_rng(0).choice(["N", "S", "E"], 60)},
        {"weather_id": np.random.default_rng(0).choice([500, 800], 60)},
        {"season": np.repeat(["wet", "dry"], 30)},
        {"batch_id": np.repeat([1, 2, 3], 20)},
        {"unit": "ppm"},
    ],
)
def test_labels_of_one_series_do_not_split_it(extra):
    frame = WIDE[:60].assign(**extra)
    assert load_frame(frame).sizes == [60]
    assert load_frame(pd.concat([frame, frame[7:9].assign(temp=21)]), repeated="first").sizes == [60]


def test_stays_with_irregular_times_are_rounded_to_hours(tmp_path):
    rng = np.random.default_rng(0)
    minutes = rng.exponential(60, (12, 30)).cumsum(axis=1).round() + rng.integers(0, 10**5, (12, 1))
    stay = np.repeat(np.arange(12), 30)
    frame = pd.DataFrame(
        {"patient_id": stay, "charttime": pd.Timestamp("2021") + pd.to_timedelta(minutes.ravel(), "min")}
    )
    frame = frame.assign(
        age=40 + stay, weight=insert_gaps(70.5 + stay), pulse=insert_gaps(make_wave(360, 80, decimals=0))
    )
    table = load_with_suggested_options(tmp_path, frame.to_csv(index=False))
    assert (table.features, len(table.sizes), table.step_seconds) == (["weight", "pulse"], 12, 3600)


def test_years_along_the_header(tmp_path):
    values = insert_gaps(make_wave(60)).reshape(3, 20)
    frame = pd.DataFrame(values, pd.Index(STATIONS, name="Country"), np.arange(1990, 2010))
    table = load_text(tmp_path, frame.to_csv())
    assert table.sizes == [20, 20, 20]
    np.testing.assert_array_equal(table.grid.ravel(), values.ravel())
    output.write_table(
        table, output.ImputedValues(np.flatnonzero(table.impute_mask).astype(float)), tmp_path / "out.csv"
    )
    expected = np.where(np.isnan(values), np.arange(60).reshape(3, 20), values)
    np.testing.assert_array_equal(pd.read_csv(tmp_path / "out.csv", index_col=0), expected)


def test_a_stray_spelling_joins_its_series_but_ids_may_differ_by_case():
    frame = pd.DataFrame({"time": make_times(40).repeat(3), "site": ["North", "ab", "AB"] * 40, "v": make_wave(120)})
    frame.loc[[3, 9], "site"] = ["north.", "\uff2eorth"]
    table = load_frame(frame)
    assert (table.series, table.sizes) == (["AB", "North", "ab"], [40, 40, 40])


def make_subjects(lengths, levels):
    subjects = np.repeat(np.arange(len(lengths)), lengths)
    weights = np.array(levels)[subjects] + np.random.default_rng(0).normal(0, 0.5, len(subjects)).round(1)
    return pd.DataFrame({"day": make_times(len(subjects), step="D"), "kg": insert_gaps(weights), "q": subjects})


@pytest.mark.parametrize("has_time", [True, False])
@pytest.mark.parametrize("labels", [["zed", "amy", "bob", "eve"], [407, 12, 93, 55]])
def test_blocks_whose_levels_jump_are_series_under_any_name(has_time, labels):
    frame = make_subjects([9, 14, 6, 11], [62, 125, 80, 84])
    frame["q"] = np.array(labels)[frame["q"]]
    table = load_and_reload(frame if has_time else frame.drop(columns="day"))
    assert (table.schema.ids, sorted(table.sizes), table.features) == (["q"], [6, 9, 11, 14], ["kg"])


def test_blocks_between_which_the_time_breaks_are_series():
    frame = make_subjects([10, 10, 10], [70, 70, 70])
    assert load_frame(frame.assign(day=frame["day"] + pd.to_timedelta(9 * frame["q"], "D"))).sizes == [10, 10, 10]


def test_an_id_name_without_structural_evidence_raises_an_error_with_both_options():
    frame = make_subjects([10, 10, 10], [70, 70, 70]).rename(columns={"q": "subject"})
    with pytest.raises(DataError, match="whether the column 'subject' distinguishes series") as error:
        load_frame(frame)
    sizes = [load_frame(frame, **options).sizes for options in parse_suggested_options(str(error.value), {})]
    assert sizes == [[10, 10, 10], [30]]


def test_a_daily_counter_that_resets_does_not_split_the_days():
    times = make_times(120)
    frame = pd.DataFrame({"time": times, "rain today": insert_gaps(times.hour * 0.5), "label": times.strftime("%a")})
    assert load_frame(frame).sizes == [120]


def test_a_time_that_restarts_starts_a_series_but_an_overlapping_export_does_not():
    table = load_and_reload(WIDE.drop(columns="station"))
    np.testing.assert_array_equal(table.grid, GRID)
    assert load_frame(pd.concat([WIDE[:40], WIDE[10:60]])).sizes == [60]


@pytest.mark.parametrize(
    ("visits", "steps"),
    [
        (["Baseline", "Week 2", "Week 4", "Week 12"], [0, 1, 2, 6]),
        (["SCREENING", "BASELINE", "DAY 7", "DAY 14", "END OF STUDY"], [0, 1, 2, 3, 4]),
        (["Day -7", "Day 0", "Week 2", "Week 10"], [0, 1, 3, 11]),
        (["Pre-dose", "30 min", "1 h", "4 h"], [0, 1, 2, 8]),
        (["BL", "M3", "M6", "M18"], [0, 1, 2, 6]),
        (["Visit 1", "Visit 2", "Visit 10"], [0, 1, 9]),
        (["Visit 1 (Week 0)", "Visit 2 (Week 4)", "Visit 3 (Week 12)"], [0, 1, 3]),
        (["Cycle 1 Day 1", "Cycle 1 Day 8", "Cycle 2 Day 1"], [0, 1, 2]),
        ([0, 2, 4, 8, 24], [0, 1, 2, 4, 12]),
    ],
    ids=lambda value: str(value[-1]),
)
def test_visits_are_times_in_any_order_of_rows(visits, steps):
    rows = [
        (f"P{n}", "AB"[n % 2], visit, 100.5 + 9 * n + step)
        for n in range(6)
        for visit, step in zip(visits, steps, strict=True)
    ]
    frame = pd.DataFrame(rows, columns=["x", "arm", "y", "score"])
    for shuffled in frame, frame.rename(columns={"y": "WEEK"}).sample(frac=1, random_state=0):
        table = load_and_reload(shuffled)
        assert (table.schema.ids, table.features) == (["x"], ["score"])
        np.testing.assert_array_equal(np.flatnonzero(~np.isnan(table.grid[: table.sizes[0], 0])), steps)
        np.testing.assert_array_equal(table.grid[steps, 0], 100.5 + np.array(steps))


def test_a_panel_of_visits_may_have_tabs_a_total_and_a_typo(tmp_path):
    visits = ["Baseline", "Week 2", "Week 12"] * 4
    frame = pd.DataFrame({"x": np.repeat(list("abcd"), 3), "week": ["Baseline.", *visits[1:]], "v": make_wave(12)})
    assert load_text(tmp_path, frame.to_csv(index=False, sep="\t")).sizes == [7] * 4
    text = frame.assign(week=[0, 2, 12] * 4).to_csv(index=False) + "Total,56,280\n"
    assert load_text(tmp_path, text).sizes == [7] * 4


def test_an_unscheduled_visit_is_passed_through_and_machines_are_not_visits():
    frame = pd.DataFrame({"x": np.repeat(list("abc"), 4), "y": ["Week 0", "Week 1", "Unscheduled", "Week 2"] * 3})
    assert load_frame(frame.assign(v=make_wave(12))).sizes == [3, 3, 3]
    machines = make_subjects([9, 14, 6], [62, 125, 80]).drop(columns="day")
    assert load_frame(machines.assign(q="M" + (machines["q"] + 1).astype(str))).sizes == [9, 14, 6]
