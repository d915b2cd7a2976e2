"""Structurally empty cells stay empty, ordinary gaps do not, and ambiguous columns raise an error."""

import numpy as np
import pandas as pd
import pytest
from user_tables import load_and_reload, load_frame, make_times, make_wave, parse_suggested_options

from clwfbench.datasets.core.errors import DataError
from clwfbench.datasets.tables.summary import describe_schema
from clwfbench.datasets.tables.writers.output import ImputedValues, build_output_frame


def make_table(times, structural_mask, gap_mask, **columns):
    values = np.where(structural_mask | gap_mask, np.nan, make_wave(len(times)))
    return pd.DataFrame({"time": times, "v": values, "other": make_wave(len(times), seed=3), **columns})


def make_gaps(count, seed=0, rate=0.05, length=1):
    starts = np.random.default_rng(seed).random(count) < rate / length
    return np.convolve(starts, np.ones(length))[:count] > 0


def find_imputed_rows(frame, column="v", **options):
    table = load_and_reload(frame, **options)
    result = build_output_frame(frame, table, ImputedValues(np.full(table.impute_mask.sum(), 7.0)))
    return (frame[column].isna() & result[column].notna()).to_numpy()


HOURS = make_times(24 * 21)
DAYS = make_times(1100, step="D")
IS_OFF = make_gaps(len(HOURS), 5, 0.3, 9)
DRIVER = make_wave(len(HOURS), seed=1)
PATTERNS = {
    "night": (make_times(600, step="15min"), lambda t: (t.hour < 5) | (t.hour > 20), {}),
    "office hours": (HOURS, lambda t: (t.hour < 8) | (t.hour > 17) | (t.day_of_week > 4), {}),
    "weekends": (DAYS[:90], lambda t: t.day_of_week > 4, {}),
    "winter": (DAYS, lambda t: t.month.isin([12, 1, 2]), {}),
    "month ends": (DAYS, lambda t: ~t.is_month_end, {}),
    "hourly total": (make_times(300, step="10min"), lambda t: t.minute != 50, {}),
    "quarterly among months": (make_times(90, step="MS"), lambda t: t.month % 3 != 0, {}),
    "every other row": (HOURS[:80], lambda t: t.hour % 2 == 0, {}),
    "a label": (HOURS, lambda t: IS_OFF, {"s": np.where(IS_OFF, "Vacant", "Let")}),
    "one run of a label": (HOURS, lambda t: t.day == 20, {"s": np.where(HOURS.day == 20, "Shut", "Open")}),
    "a numeric state": (HOURS, lambda t: IS_OFF, {"s": np.where(IS_OFF, 2, HOURS.day % 2 * 3)}),
    "zero speed": (HOURS, lambda t: IS_OFF, {"s": np.where(IS_OFF, 0, DRIVER)}),
    "a counter that stands still": (HOURS, lambda t: IS_OFF, {"s": np.where(IS_OFF, 0, DRIVER).cumsum()}),
    "above a threshold": (HOURS, lambda t: DRIVER > 22, {"s": DRIVER}),
    "another column's rows": (HOURS, lambda t: IS_OFF, {"s": np.where(IS_OFF, DRIVER, np.nan)}),
}


@pytest.mark.parametrize("name", PATTERNS)
def test_structural_cells_stay_empty_and_gaps_in_the_same_column_are_imputed(name):
    times, select, columns = PATTERNS[name]
    structural_mask = np.asarray(select(times))
    gap_mask = make_gaps(len(times)) & ~structural_mask
    frame = make_table(times, structural_mask, gap_mask, **columns).sample(frac=1, random_state=0)
    imputed_mask = find_imputed_rows(frame)[np.argsort(frame.index)]
    assert not imputed_mask[structural_mask].any()
    assert imputed_mask[gap_mask].mean() >= 0.9


def test_dawn_moves_with_the_season_and_an_outage_is_imputed_by_day_only():
    times = make_times(24 * 200, "2021-01-01")
    is_night = np.abs(times.hour - 12) > 4 + times.day_of_year / 60
    is_outage = (times >= "2021-03-01") & (times < "2021-03-05")
    imputed_mask = find_imputed_rows(make_table(times, is_night, is_outage))
    assert not imputed_mask[is_night].any()
    assert imputed_mask[is_outage & (np.abs(times.hour - 12) <= 4)].all()


def test_the_summary_names_the_rule_and_an_option_overrules_it():
    frame = make_table(HOURS, HOURS.hour < 6, False)
    table = load_frame(frame)
    assert "Left empty:     126 cells of v, where the time of day is 00:00 to 05:00" in describe_schema(table)
    np.testing.assert_array_equal(table.structural_mask[:, 0], HOURS.hour < 6)
    for name in "v", "*":
        assert load_frame(frame, not_structural=name).impute_mask.sum() == 126
    with pytest.raises(DataError, match="did you mean 'v'"):
        load_frame(frame, structural="vv")


@pytest.mark.parametrize("has_event_id", [True, False])
def test_doses_are_not_repeated_and_no_concentration_is_invented_at_the_dose(has_event_id):
    hours = np.tile([0, 0.25, 0.5, 1, 2, 4, 8, 24], 6)
    frame = pd.DataFrame({"n": np.repeat(np.arange(6), 8), "TIME": hours})
    frame["dose"] = np.where(hours == 0, 50 + 25 * frame["n"], np.nan)
    frame["v"] = np.where((hours == 0) | frame.index.isin([12, 29]), np.nan, make_wave(48))
    frame = frame.assign(evid=(hours == 0) * 1) if has_event_id else frame
    assert not find_imputed_rows(frame, "dose").any()
    assert np.flatnonzero(find_imputed_rows(frame)).tolist() == [12, 29]


@pytest.mark.parametrize("options", [{}, {"step": "5min", "repeated": "mean"}])
@pytest.mark.parametrize("labels", [(0, 4), ("reading", "meal"), None])
def test_events_in_rows_of_their_own_are_neither_spread_nor_taken_for_a_series(options, labels):
    times = make_times(300, step="5min")
    readings = pd.DataFrame({"time": times, "v": np.where(make_gaps(300), np.nan, make_wave(300))})
    meals = pd.DataFrame({"time": times[[20, 75, 140, 170, 260]] + pd.Timedelta("2min"), "carbs": [40, 15, 60, 25, 30]})
    frame = pd.concat([readings, meals], ignore_index=True)
    if labels:
        frame["type"] = np.repeat(labels, [300, 5])
    elif options:  # Nothing then shows that the sparse values are events.
        options = options | {"structural": "carbs"}
    assert not find_imputed_rows(frame, "carbs", **options).any()
    np.testing.assert_array_equal(find_imputed_rows(frame, **options), np.r_[make_gaps(300), [False] * 5])


@pytest.mark.parametrize(("step", "offset", "expected"), [("W-MON", "1D", "7D"), ("MS", "14D", "1month")])
def test_dividend_rows_do_not_set_the_step(step, offset, expected):
    bars = pd.DataFrame({"date": make_times(60, step=step), "v": make_wave(60), "dividend": 0.0})
    bars.loc[[9, 30], "v"] = np.nan
    events = pd.DataFrame({"date": bars["date"][9::12] + pd.Timedelta(offset), "dividend": 0.25})
    frame = pd.concat([bars, events], ignore_index=True)
    assert load_frame(frame).schema.time.step == expected
    assert np.flatnonzero(find_imputed_rows(frame)).tolist() == [9, 30]


def test_a_sparse_column_raises_an_error_with_an_option_for_each_reading():
    empty_mask = ~make_gaps(len(HOURS), rate=0.06)
    frame = make_table(HOURS, empty_mask, False)
    with pytest.raises(DataError, match="few rows have a value of 'v'") as error:
        load_frame(frame)
    as_events, as_samples = parse_suggested_options(str(error.value), {})
    assert not find_imputed_rows(frame, **as_events).any()
    np.testing.assert_array_equal(find_imputed_rows(frame, **as_samples), empty_mask)
    assert not find_imputed_rows(frame.assign(v=np.where(empty_mask, np.nan, 500))).any()


def test_inconclusive_evidence_raises_an_error_and_the_option_applies_only_the_pattern():
    is_night = np.isin(np.arange(72), np.r_[0:5, 20:31, 42:53, 69:72])
    frame = make_table(HOURS[:72], is_night, np.isin(np.arange(72), [11, 37, 62]))
    with pytest.raises(DataError, match="always empty where the time of day is 21:00 to 04:00") as error:
        load_frame(frame)
    as_structural, as_missing = parse_suggested_options(str(error.value), {})
    assert not find_imputed_rows(frame, **as_structural)[(HOURS[:72].hour < 5) | (HOURS[:72].hour > 20)].any()
    assert find_imputed_rows(frame, **as_structural)[[11, 37, 62]].all()
    assert find_imputed_rows(frame, **as_missing).sum() == 33


def test_a_sparse_clinical_table_is_imputed_but_doses_in_it_are_asked_about():
    rng = np.random.default_rng(0)
    patient = np.repeat(np.arange(20), 40)
    frame = pd.DataFrame({"patient": patient, "hour": np.tile(np.arange(40), 20), "pulse": make_wave(800, 80)})
    for name in "abc":
        values = (rng.normal(50, 10, 20)[patient] + rng.normal(0, 3, 800)).round(1)
        frame[name] = np.where(rng.random(800) < 0.1, values, np.nan)
    assert load_frame(frame).impute_mask.sum() == frame.isna().sum().sum()
    with pytest.raises(DataError, match=r"--structural insulin if"):
        load_frame(frame.assign(insulin=np.where(rng.random(800) < 0.1, rng.integers(2, 9, 800), np.nan)))


@pytest.mark.parametrize(
    "columns",
    [
        {"status": np.where(IS_OFF, "Sensor fault", "OK")},
        {"v_flag": np.where(IS_OFF, 9, 0)},
        {"direction": np.where(IS_OFF, "", "NW")},
        {"junk": np.where(IS_OFF, ",,,", ",")},
        {"twin": np.where(IS_OFF, np.nan, DRIVER)},
    ],
    ids=lambda columns: next(iter(columns)),
)
def test_a_label_that_reports_an_outage_marks_ordinary_gaps(columns):
    np.testing.assert_array_equal(load_frame(make_table(HOURS, IS_OFF, False, **columns)).impute_mask[:, 0], IS_OFF)


def test_a_label_inside_one_long_outage_explains_nothing():
    gap_mask = make_gaps(120, rate=0.2) | ((np.arange(120) > 46) & (np.arange(120) < 97))
    frame = make_table(HOURS[:120], gap_mask, False, batch=np.repeat(list("abcde"), 24))
    np.testing.assert_array_equal(load_frame(frame).impute_mask[:, 0], gap_mask)


@pytest.mark.parametrize("seed", range(12))
def test_random_gaps_and_outages_are_never_structural(seed):
    count = [72, 300, 1500][seed % 3]
    gap_mask = make_gaps(count, seed, [0.1, 0.5][seed % 2], [1, 4, 12, 30][seed % 4])
    gap_mask[: count // 2 * (seed > 8)] = True  # A sensor that was installed late.
    weather = np.array(["sun", "rain", "fog"])[np.digitize(make_wave(count, seed=seed + 1), [19, 24])]
    times = make_times(count, step=["h", "D"][seed // 3 % 2])
    frame = make_table(times, gap_mask, False, weather=weather, state=make_gaps(count, seed + 50, 0.3, 5) * 1)
    np.testing.assert_array_equal(load_frame(frame).impute_mask[:, 0], gap_mask)
