"""Every option that an error suggests works on the file that was rejected."""

import numpy as np
import pandas as pd
import pytest
from support import make_sensor_table
from user_tables import load_text, make_times, make_wave, parse_suggested_options

from clwfbench.datasets.core.errors import DataError

CLEAN = make_sensor_table()
RNG = np.random.default_rng(0)


def format_csv(frame=CLEAN, **keywords):
    return frame.to_csv(index=False, **keywords)


def format_timed_table(times):
    return format_csv(pd.DataFrame({"time": times, "v": make_wave(len(times))}))


def format_random_times(unit):
    return format_timed_table(pd.Timestamp("2021") + pd.to_timedelta(RNG.exponential(50, 200).cumsum().round(), unit))


REJECTED = {
    "a code": format_csv(na_rep="-200"),
    "codes by column": format_csv(
        CLEAN.fillna({"a": 99999, "b": 99, "c": -1}).assign(d=make_wave(240, 99, 3, decimals=0))
    ),
    "odd names": format_csv(
        CLEAN.fillna(999).assign(d=make_wave(240, 999, 3, decimals=0)).rename(columns={"b": "it's a=b, (x)"})
    ),
    "a fill value": format_csv(na_rep="1e+300"),
    "full-width digits": "a,b\n1,4\n2,7\n\uff11\uff14,5\n7,1\n3,2\n",
    "infinity": format_csv(na_rep="inf"),
    "words": format_csv(CLEAN.astype(object).fillna({"a": "no data", "b": "trace", "c": "x=y z"})),
    "words in the only measurement": format_csv(CLEAN[["time", "a"]], na_rep="Ice"),
    "many words": format_csv(CLEAN.assign(a=[f"~{index}" if index % 9 == 0 else index / 7 for index in range(240)])),
    "half deleted codes": "a,b\n0.5,0\n.0,1\n0.0,3\n",
    "decimal or thousands": 'a,b\n"1,234",5\n"2,345",2\n',
    "day or month": format_csv(CLEAN[:100], date_format="%d/%m/%Y %H:%M"),
    "day or month of months": format_csv(CLEAN.assign(time=make_times(240, step="MS")), date_format="%d/%m/%Y"),
    "an unreadable time": format_csv().replace("2024-03-08 05:00:00", "soon"),
    "mostly no time": format_csv(CLEAN.assign(time=CLEAN["time"].where(CLEAN.index % 3 == 0))),
    "one time off": format_csv().replace("05:00:00", "05:20:00", 1),
    **{f"random times in {unit}": format_random_times(unit) for unit in ("ms", "s", "min", "h", "D")},
    "random numbers for times": format_timed_table(RNG.exponential(0.3, 200).cumsum()),
    "bursts": format_timed_table(make_times(50, step="D").repeat(2) + pd.to_timedelta(np.tile([0, 1], 50), "s")),
    "repeats": format_csv(pd.concat([CLEAN, CLEAN[7:8].assign(c=20)])),
    "Western text": format_csv().replace("time,a", "time,ä").encode("cp1252"),
    "UTF-16": format_csv().encode("utf-16"),
    "names or values": "400,410,420\n" + format_csv(CLEAN.drop(columns="time").dropna() / 7, header=False),
    "nothing but a flag": format_csv(pd.DataFrame({"time": make_times(50), "qc": np.arange(50) % 3})),
}


@pytest.mark.parametrize("name", REJECTED)
def test_each_suggested_option_resolves_the_error(tmp_path, name):
    with pytest.raises(DataError) as error:
        load_text(tmp_path, REJECTED[name])
    suggestions = list(parse_suggested_options(str(error.value), {}))
    assert suggestions, error.value
    for options in suggestions:
        assert load_text(tmp_path, REJECTED[name], **options).features
