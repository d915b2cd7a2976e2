"""Roles of columns, and sentinels. False positives count as much as false negatives."""

import numpy as np
import pandas as pd
import pytest
from user_tables import insert_gaps, load_frame, load_text, make_times, make_wave, parse_suggested_options

from clwfbench.datasets.core.errors import DataError
from clwfbench.datasets.tables import summary
from clwfbench.datasets.tables.inference.sentinels import detect_sentinels
from clwfbench.datasets.tables.options import TableOptions
from clwfbench.datasets.tables.table import load_table

COUNT = 300
RNG = np.random.default_rng(0)
BASE = pd.DataFrame({"time": make_times(COUNT), "v": insert_gaps(make_wave(COUNT))})
SMALL, WHOLE = RNG.integers(0, 4, COUNT), make_wave(COUNT, 60, 30, decimals=0)

PASSED = {
    "No": np.arange(COUNT) + 1,
    "RECORD": np.arange(COUNT) + 500,
    "x": np.arange(COUNT),
    "lap": np.arange(COUNT) % 70 + 1,
    "when": np.round(2021 + (133 + np.arange(COUNT) / 24) / 365, 4),
    "hour": make_times(COUNT).hour,
    "weekday": make_times(COUNT).day_of_week,
    "unix_time": 1_600_000_000 + 3600 * np.arange(COUNT),
    "v_flag": insert_gaps(SMALL),
    "Q_v": insert_gaps(SMALL),
    "Data Quality": insert_gaps(SMALL),
    "Time of Observation": insert_gaps(np.repeat([700, 1800], 150)),
    "order_id": insert_gaps(RNG.integers(1000, 9999, COUNT)),
    "key": 10**17 + RNG.integers(0, 999, COUNT),
    "area": [f"0{number}" for number in RNG.integers(1000, 9999, COUNT)],
    "elevation": np.full(COUNT, 210.5),
}
MEASURED = {
    **dict.fromkeys(
        ["NO", "Q", "index", "count", "air_quality", "station pressure", "sensor", "min"], insert_gaps(WHOLE)
    ),
    **dict.fromkeys(["number of visitors", "reaction_time", "meter", "NO", "UV index", "year to date"], WHOLE),
    **dict.fromkeys(["status", "sleep_quality", "day", "pump_state", "hr"], insert_gaps(SMALL + 1)),
    "Min": make_wave(COUNT, 10, decimals=0),
    "HR": make_wave(COUNT, 120, 20, decimals=0),
    "Id": insert_gaps(make_wave(COUNT)),
    "v_qc": insert_gaps(make_wave(COUNT)),
    "ramp": insert_gaps(np.arange(COUNT)),
    "energy": 1_600_000_000 + RNG.integers(1, 99, COUNT).cumsum(),
    "population": 201_001 + RNG.integers(0, 12, COUNT),
    "direction": ["" if index % 9 == 0 else f"{index % 36 * 10:03}" for index in range(COUNT)],
    "rain": np.zeros(COUNT),
    "setpoint": insert_gaps(np.full(COUNT, 21.0)),
}


@pytest.mark.parametrize("name", PASSED)
def test_row_numbers_date_parts_ids_and_flags_are_passed_through_unless_requested(tmp_path, name):
    frame = BASE.assign(**{name: PASSED[name]})
    table = load_text(tmp_path, frame.to_csv(index=False))
    assert (table.features, table.passthrough_columns) == (["v"], [name])
    assert load_frame(frame).features == ["v"]
    assert load_frame(frame, measure=[name]).features == ["v", name]
    assert load_table(frame, TableOptions(), model_features=["v", name]).features == ["v", name]


@pytest.mark.parametrize("name", MEASURED)
def test_measurements_are_not_passed_through_for_their_name_or_values_alone(tmp_path, name):
    frame = BASE.assign(**{name: MEASURED[name]})
    assert load_text(tmp_path, frame.to_csv(index=False)).features == ["v", name]
    assert load_frame(frame.drop(columns="time")[[name, "v"]]).features == [name, "v"]


def test_a_model_that_took_the_year_for_a_feature_still_finds_it():
    frame = pd.DataFrame({"No": np.arange(60), "Year": 1950 + np.arange(60), "v": make_wave(60)})
    table = load_table(frame, TableOptions(), model_features=list(frame))
    np.testing.assert_array_equal(table.grid, frame)


def insert_codes(values, *codes):
    values = np.array(values, float)
    for offset, code in enumerate(codes):
        values[np.array([20, 50, 51 + offset, 200, 260, 280]) + offset] = code
    return values


@pytest.mark.parametrize(
    ("values", "codes"),
    [
        (make_wave(COUNT), [99]),
        (make_wave(COUNT), [-9999, 999.9]),
        (make_wave(COUNT), [8888, 9999]),
        (make_wave(COUNT), [-9999, -6999]),
        (make_wave(COUNT), [9.96921e36]),
        (make_wave(COUNT, 0, 20), [-99.9]),
        (make_wave(COUNT, 1015, 5), [999]),
        (make_wave(COUNT, 1000, 800), [999]),
        (RNG.integers(0, 360, COUNT), [999]),
        (RNG.integers(0, 9, COUNT), [-1]),
        (RNG.exponential(1, COUNT).round(1) * (SMALL == 0), [-1]),
        (RNG.integers(0, 2, COUNT), [-1]),
        (RNG.integers(0, 2, COUNT), [99]),
        (RNG.choice([700, 1800], COUNT), [9999]),
        (make_wave(COUNT, 1000, 300), [-200]),
        (np.full(COUNT, np.nan), [-9999]),
    ],
)
def test_sentinels_are_detected(values, codes):
    assert sorted(detect_sentinels(insert_codes(values, *codes))) == sorted(codes)


@pytest.mark.parametrize("seed", range(20))
def test_measured_nines_and_minus_ones_are_not_sentinels(seed):
    rng = np.random.default_rng(seed)
    cold = make_wave(COUNT, 9, 10, seed, decimals=0)
    columns = {
        "saturation": np.minimum(99, make_wave(COUNT, 97, 4, seed, decimals=0)),
        "humidity": np.minimum(99.9, make_wave(COUNT, 85, 20, seed)),
        "pressure": make_wave(COUNT, 1003, 6, seed, decimals=0),
        "frost": cold - cold.min() - 1,
        "deep frost": cold - cold.min() - 9,
        "signal": rng.integers(-1, 2, COUNT),
        "changes": rng.normal(0, 3, COUNT).round(),
        "dust": np.minimum(999, np.exp(make_wave(3000, 5, 1.9, seed, decimals=3)).round()),
        "prices": rng.choice([49.99, 59.99, 99.99], COUNT),
        "sun": np.maximum(0, make_wave(COUNT, 0, 900, seed, decimals=0)),
    }
    assert not {name: codes for name, values in columns.items() if (codes := detect_sentinels(values * 1.0))}


def test_a_code_of_one_column_does_not_take_the_same_value_from_another():
    frame = BASE.assign(dir=insert_codes(RNG.integers(0, 360, COUNT), 999), pres=make_wave(COUNT, 1003, 6, decimals=0))
    assert (frame["pres"] == 999).any()
    for options in {}, {"missing": ["999"]}:
        with pytest.raises(DataError) as error:
            load_frame(frame, **options)
        table = load_frame(frame, **next(parse_suggested_options(str(error.value), options)))
        assert table.impute_mask.sum(axis=0)[1:].tolist() == [6, 0]
    with pytest.raises(DataError, match="did you mean 'dir'"):
        load_frame(frame, missing=["dri=999"])


def test_the_summary_describes_the_schema():
    frame = BASE.assign(No=np.arange(COUNT), site="x", w=insert_codes(make_wave(COUNT), -99)).drop([7, 8])
    assert summary.describe_schema(load_frame(frame, missing=[-99])) == [
        "Time:           time; 300 steps of 1 h, from 2021-05-14 to 2021-05-26 11:00:00",
        "Series:         1",
        "Measurements:   2: v, w",
        "Passed through: No (row number), site (text); --measure makes one a measurement",
        "Missing codes:  -99 in w (6)",
        "Gaps:           24 cells (v 18, w 6); no row for 2 steps, and none is added",
    ]


def test_a_declared_code_is_a_gap_in_a_column_that_is_constant_in_each_series():
    frame = BASE.assign(id=np.arange(COUNT) // 100, weight=np.repeat([71.5, -1, 80], 100))
    assert load_frame(frame, id=["id"], missing=[-1]).impute_mask[:, 1].sum() == 100


@pytest.mark.parametrize("name", ["indirect_sales", "Cd", "key", "station", "duration", "days", "weekly flag count"])
def test_the_name_of_a_measurement_does_not_change_the_grid(name):
    frame = BASE.assign(x=insert_gaps(WHOLE))
    for table in frame, frame.drop(columns="time"):
        np.testing.assert_array_equal(load_frame(table.rename(columns={"x": name})).grid, load_frame(table).grid)
