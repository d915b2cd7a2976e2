"""The time of each row, and the grid of steps."""

import numpy as np
import pandas as pd
import pytest
from user_tables import insert_gaps, load_and_reload, load_frame, load_text, make_times, make_wave

from clwfbench.datasets.core.errors import DataError

KEPT = np.delete(np.arange(120), [40, 41, 90])
VALUES = insert_gaps(make_wave(120))
EXPECTED = np.where(np.isin(np.arange(120), KEPT), VALUES, np.nan)


def to_unix_seconds(times):
    return (times - pd.Timestamp("1970")) // pd.Timedelta("1s")


def make_formatter(layout, name="when"):
    return lambda times: {name: times.strftime(layout)}


FORMS = {
    "parts": ("h", lambda t: {"year": t.year, "month": t.month, "day": t.day, "hour": t.hour}),
    "parts from the day up": ("D", lambda t: {"Day": t.day, "Month": t.month_name(), "Year": t.year}),
    "Chinese parts": ("D", lambda t: {"年": t.year, "月": t.month, "日": t.day}),
    "day of the year and hhmm": ("30min", lambda t: {"Year": t.year, "DOY": t.day_of_year, "Time": t.strftime("%H%M")}),
    "decimal hours": ("30min", lambda t: {"Year": t.year, "DoY": t.day_of_year, "Hour": t.hour + t.minute / 60}),
    "date and hour": ("h", lambda t: {"date": t.strftime("%Y-%m-%d"), "hr": t.hour}),
    "parts and a clock": ("h", lambda t: {"year": t.year, "month": t.month, "day": t.day, "time": t.strftime("%H:%M")}),
    "year": ("YS", lambda t: {"Year": t.year}),
    "year under another name": ("YS", lambda t: {"TIME_PERIOD": t.year}),
    "year and quarter": ("QS", lambda t: {"year": t.year, "quarter": t.quarter}),
    "year and week": ("W-MON", lambda t: {"YEAR": t.isocalendar().year.array, "WEEK": t.isocalendar().week.array}),
    "2021Q1": ("QS", lambda t: {"period": t.to_period("Q").astype(str)}),
    "2021-W05": ("W-MON", make_formatter("%G-W%V")),
    **{
        layout: ("MS", make_formatter(layout))
        for layout in ("%Y%m", "%Y-%m", "%YM%m", "%m/%Y", "%b-%y", "%B %Y", "%Y年%m月")
    },
    **{
        layout: ("D", make_formatter(layout))
        for layout in ("%Y%m%d", "%Y%j", "%d-%b-%y", "%A, %B %d, %Y", "%d%b%Y", "%Y.%m.%d")
    },
    **{
        layout: ("h", make_formatter(layout))
        for layout in ("%Y%m%d%H", "%Y%m%d%H%M%S", "%Y%m%dT%H%M%S", "%Y-%m-%dT%H:%M:%SZ")
    },
    "Unix seconds": ("h", lambda t: {"ts": to_unix_seconds(t)}),
    "Unix milliseconds": ("h", lambda t: {"open": 1000 * to_unix_seconds(t)}),
    "serial dates": ("10min", lambda t: {"Date": np.round(to_unix_seconds(t) / 86400 + 25569, 6)}),
    "serial dates under any name": ("h", lambda t: {"start": np.round(to_unix_seconds(t) / 86400 + 25569, 6)}),
    "a date of birth first": ("h", lambda t: {"born": "1950-01-01", "charttime": t}),
    "a date before the stamp": ("h", lambda t: {"date": t.date, "timestamp": t}),
    "a time of day that is none": ("D", lambda t: {"date": t, "gust at": [f"{day % 24}:10" for day in t.day]}),
}


@pytest.mark.parametrize("form", FORMS)
def test_times_in_any_form_give_one_grid(tmp_path, form):
    step, columns = FORMS[form]
    times = make_times(120, "1991-06-03", step)
    frame = pd.DataFrame({**columns(times), "v": VALUES}).iloc[KEPT]
    for table in load_text(tmp_path, frame.to_csv(index=False)), load_and_reload(frame):
        assert table.features == ["v"]
        np.testing.assert_array_equal(table.grid[:, 0], EXPECTED)
        np.testing.assert_array_equal(table.times[KEPT], times[KEPT])


@pytest.mark.parametrize(
    "columns",
    [
        {"Time (s)": np.arange(120) * 0.01},
        {"step": np.arange(120)},
        {"time": 25_000.5 + np.arange(120) / 2},
        {"year": np.round(1990 + (np.arange(120) + 0.5) / 12, 3)},
        {"decimal_year": np.round(1990 + (np.arange(120) + 0.5) / 12, 4)},
        {"MJD": 58_000.5 + np.arange(120)},
        {"time": make_times(120, "2021-01-01 22:00", "5min").strftime("%H:%M")},
        {"Time": [f"{hour:02}:30" for hour in range(120)]},
        {"elapsed": pd.to_timedelta(np.arange(120), "min")},
        {"Month": make_times(120, "2021-11-01", "D").month, "Day": make_times(120, "2021-11-01", "D").day},
        {"Date": make_times(120, step="BME")},
        {"Date": make_times(120, step="4W")},
        {"time": make_times(120) + pd.to_timedelta(np.random.default_rng(0).integers(-200, 200, 120), "s")},
        {"time": make_times(120, step="61300ms").floor("s")},
    ],
)
def test_skipped_steps_are_found_on_any_steady_clock(tmp_path, columns):
    frame = pd.DataFrame({**columns, "v": VALUES}).iloc[KEPT]
    for table in load_text(tmp_path, frame.to_csv(index=False)), load_frame(frame):
        np.testing.assert_array_equal(table.grid, EXPECTED[:, None])


def test_parts_under_other_names_can_be_named(tmp_path):
    times = make_times(120)
    frame = pd.DataFrame({"v": VALUES, "p": times.year, "q": times.month, "r": times.day, "s": times.hour})
    np.testing.assert_array_equal(load_frame(frame, time=list("pqrs")).times, times)
    frame = pd.DataFrame({"v": VALUES, "p": times.strftime("%d|%m|%Y"), "s": times.strftime("%Hh%M")})
    np.testing.assert_array_equal(load_frame(frame, time=["p", "s"], dates="%d|%m|%Y %Hh%M").times, times)


def test_two_digit_years_run_through_1969(tmp_path):
    times = make_times(120, "1962", "ME")
    table = load_text(tmp_path, pd.DataFrame({"date": times.strftime("%m/%d/%y"), "v": VALUES}).to_csv(index=False))
    np.testing.assert_array_equal(table.times, times)


@pytest.mark.parametrize("zone", ["Europe/Paris", "America/Chicago", "Europe/Lisbon", "Australia/Melbourne"])
@pytest.mark.parametrize(
    ("start", "step", "count"), [("03-01", "h", 1000), ("10-01", "15min", 4000), ("01-01", "3h", 2900)]
)
def test_local_times_run_on_evenly_through_a_change_of_the_clock(zone, start, step, count):
    local = pd.date_range(f"2021-{start}", periods=count, freq=step, tz="UTC").tz_convert(zone).tz_localize(None)
    frame = pd.DataFrame({"time": local, "v": make_wave(count)})
    for rows in frame, frame[::-1]:
        np.testing.assert_array_equal(load_frame(rows).grid[:, 0], frame["v"])


def test_a_clock_without_summer_time_is_left_alone():
    frame = pd.DataFrame({"time": make_times(8000, "2021-01-01"), "v": make_wave(8000)})
    table = load_frame(frame[frame["time"] != "2021-03-28 02:00"])
    np.testing.assert_array_equal(table.times, frame["time"])


def test_most_rows_may_be_absent():
    kept = np.flatnonzero(np.random.default_rng(0).random(1000) < 0.25)
    table = load_frame(pd.DataFrame({"time": make_times(1000), "v": make_wave(1000)}).iloc[kept])
    np.testing.assert_array_equal(np.flatnonzero(~np.isnan(table.grid)), kept - kept[0])


@pytest.mark.parametrize(("outage", "rows"), [(5000, 5100), (10**7, 100 + 512)])
def test_a_long_outage_keeps_its_true_length(outage, rows):
    ticks = np.r_[np.arange(50), outage + 50 + np.arange(50)]
    table = load_frame(pd.DataFrame({"time": pd.Timestamp("2021") + pd.to_timedelta(ticks, "s"), "v": ticks / 2}))
    seen = ~np.isnan(table.grid[:, 0])
    assert len(seen) == rows
    np.testing.assert_array_equal(table.step_indices[seen], ticks)
    assert (np.diff(table.step_indices) > 0).all()


def test_frames_with_periods_or_zones_for_an_index():
    frame = pd.DataFrame({"v": VALUES}, pd.period_range("2001-01", periods=120, freq="M")).iloc[KEPT]
    np.testing.assert_array_equal(load_frame(frame).grid[:, 0], EXPECTED)
    frame.index = pd.date_range("2021-10-29", periods=120, freq="h", tz="Europe/Paris")[KEPT]
    np.testing.assert_array_equal(load_frame(frame).grid[:, 0], EXPECTED)


@pytest.mark.parametrize("step", ["1month", "1M", "MS"])
def test_a_step_of_months_can_be_given(step):
    frame = pd.DataFrame({"date": make_times(365, "2021", "D"), "v": make_times(365, "2021", "D").month + 0.5})
    np.testing.assert_array_equal(load_frame(frame, step=step, repeated="mean").grid[:, 0], np.arange(12) + 1.5)


def test_a_step_without_times_is_not_ignored():
    with pytest.raises(DataError, match="no time column"):
        load_frame(pd.DataFrame({"v": VALUES}), step="1h")


def test_weekends_are_no_steps_of_a_table_that_never_has_them():
    frame = pd.DataFrame({"date": make_times(120, step="B"), "v": VALUES}).iloc[KEPT]
    table = load_frame(frame)
    np.testing.assert_array_equal(table.grid[:, 0], EXPECTED)
    assert (table.step_seconds, table.mean_step_seconds) == (86400, 86400 * 7 / 5)
    assert len(load_frame(frame, step="1D").grid) == 168


def test_without_a_header_the_date_may_follow_a_station(tmp_path):
    times = make_times(120, step="D")
    frame = pd.DataFrame({"site": "01234", "y": times.year, "m": times.month, "d": times.day, "v": VALUES}).iloc[KEPT]
    np.testing.assert_array_equal(load_text(tmp_path, frame.to_csv(index=False, header=False)).grid, EXPECTED[:, None])
