"""Tables with a day in each row and its intervals as columns."""

import numpy as np
import pandas as pd
import pytest
from user_tables import insert_gaps, load_and_reload, load_frame, load_text, make_times, make_wave

from clwfbench.datasets.tables.writers.output import ImputedValues, write_table

HALF_HOURS = make_times(49, step="30min")
HEADERS = {
    "starts": HALF_HOURS[:48].strftime("%H:%M"),
    "ends at midnight": HALF_HOURS[4::4].strftime("%H:%M:%S"),
    "ends at 24:00": [f"{hour}:00" for hour in range(3, 25, 3)],
    "intervals": [f"kWh {hour:02}:00-{hour + 4:02}:00" for hour in range(0, 24, 4)],
    "meridiem": make_times(8, step="3h").strftime("%I:%M %p"),
    "hhmm": HALF_HOURS[:48:2].strftime("%H%M"),
    "hour ending": [f"HE{hour:02}" for hour in range(1, 25)],
    "numbers": [str(number) for number in range(1, 25)],
}


def make_days(header, day_count=6, seed=0):
    values = insert_gaps(make_wave(day_count * len(header), seed=seed)).reshape(day_count, -1)
    return pd.DataFrame(values, pd.Index(make_times(day_count, step="D"), name="Date"), header)


@pytest.mark.parametrize("name", HEADERS)
def test_a_day_in_each_row_is_one_series(tmp_path, name):
    frame = make_days(HEADERS[name])
    frame.iloc[3] = np.nan
    table = load_text(tmp_path, frame.assign(Total=frame.sum(axis=1)).to_csv())
    np.testing.assert_array_equal(table.grid, frame.to_numpy().reshape(-1, 1))
    assert table.step_seconds == 86400 / frame.shape[1]
    write_table(table, ImputedValues(np.flatnonzero(table.impute_mask) + 0.5), tmp_path / "out.csv")
    expected = frame.where(frame.notna(), np.arange(frame.size).reshape(frame.shape) + 0.5)
    np.testing.assert_array_equal(pd.read_csv(tmp_path / "out.csv").iloc[:, 1:-1], expected)


def test_meters_are_series_and_channels_are_features():
    days = [make_days(HEADERS["starts"], seed=seed) for seed in range(4)]
    frame = pd.concat(
        day.assign(m="ab"[index // 2], channel=["in", "out"][index % 2]) for index, day in enumerate(days)
    )
    table = load_and_reload(frame.sort_index())
    assert (table.features, table.series) == (["in", "out"], ["a", "b"])
    np.testing.assert_array_equal(table.grid[288:, 1], days[3].to_numpy().ravel())


def test_the_intervals_may_be_in_any_order():
    frame = make_days(HEADERS["intervals"])
    np.testing.assert_array_equal(load_frame(frame.iloc[:, ::-1]).grid, load_frame(frame).grid)


def test_twenty_four_daily_sensors_stay_columns():
    columns = {f"s{number}": make_wave(40, seed=7 * number**2) for number in range(1, 25)}
    assert len(load_frame(pd.DataFrame(columns, make_times(40, step="D"))).features) == 24


def test_a_saved_model_of_the_daily_columns_still_finds_them():
    frame = make_days(HEADERS["starts"])
    assert load_frame(frame, list(frame)).features == list(frame)
