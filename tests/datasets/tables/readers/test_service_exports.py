"""Invented values in the forms in which services and instruments hand them out."""

import numpy as np
import pandas as pd
import pytest
from user_tables import insert_gaps, load_with_suggested_options, make_times, make_wave

from clwfbench.datasets.tables.writers import output

COUNT = 400
VALUES = insert_gaps(make_wave(COUNT))
DAY, MONTH = 86400, 2_629_746

# The text above the rows, a row, the code of a missing v, the step, the measurements. w has no gaps, and n counts.
EXPORTS = {
    "buoy": (
        "#YY  MM DD hh mm WSPD  PRES  TIDE\n#yr  mo dy hr mn m/s  hPa  ft",
        "{t:%Y %m %d %H} 50 {v:>5} {w:>6} 99.00",
        ("99.0", "h", ["WSPD", "PRES"]),
    ),
    "buoy of the last century": ("YY MM DD hh WSPD", "98 {t:%m %d %H} {v}", ("MM", "h", ["WSPD"])),
    "flux tower": (
        "# Site: XX-Abc,,,\n# Version: 1-1,,,\nTIMESTAMP_START,TIMESTAMP_END,TA,TA_QC",
        "{t:%Y%m%d%H%M},{t:%Y%m%d%H}59,{v},{flag}",
        ("-9999", "h", ["TA"]),
    ),
    "logger": (
        '"TOA5","Mast","CR1000","1"\n"TIMESTAMP","RECORD","AirT","Batt"\n"TS","RN","Deg C","Volts"\n"","","Avg","Min"',
        '"{t}",5{n:03},{v},{w}',
        ('"NAN"', "10min", ["AirT", "Batt"]),
    ),
    "logger with a longer first row": (
        '"TOA5","Mast","CR1000","1","OS.1","CPU:p.CR1","2","Ten"\n"TIMESTAMP","RECORD","T"\n"TS","RN","C"\n"","","Avg"',
        '"{t}",{n},{v}',
        ("-7999", "10min", ["T"]),
    ),
    "pocket logger": (
        '"Plot Title: pond"\n"#","Date Time, GMT-05:00","Temp, °C (S/N: 1)","Coupler (S/N: 1)"',
        "{n},{t:%m/%d/%y %I:%M:%S %p},{v},",
        ("", "h", ["Temp, °C (S/N: 1)"]),
    ),
    "river gauge": (
        "# a note\n" * 34 + "agency_cd\tsite_no\tdatetime\ttz_cd\t1_00060\t1_00060_cd\n5s\t15s\t20d\t6s\t14n\t10s",
        "ABCD\t01234567\t{t:%Y-%m-%d %H:%M}\tEDT\t{v}\tA",
        ("Ice", "15min", ["1_00060"]),
    ),
    "German weather": (
        "STATIONS_ID;MESS_DATUM;QN_9;TT_TU;RF_TU;eor",
        "        433;{t:%Y%m%d%H};    {flag};  {v};  {w};eor",
        ("-999", "h", ["TT_TU", "RF_TU"]),
    ),
    "Dutch weather": (
        "SOURCE: an institute\nT = temperature (in 0.1 degrees); at 1.50 m\n\n# STN,YYYYMMDD,   HH,    T,    P\n",
        "  260,{t:%Y%m%d},   {t.hour},  {v},  {w}",
        ("    ", "h", ["T", "P"]),
    ),
    "European climate": (
        "A DATA SET, made on 01-02-2021\nUSE IT FREELY\n\n01-06 STAID: Station\n24-28 TX   : Maximum, in 0.1 C\n\n"
        "STAID, SOUID,    DATE,   TX, Q_TX",
        "   162,100522,{t:%Y%m%d},  {v},    {flag}",
        ("-9999", "D", ["TX"]),
    ),
    "American climate": (
        '"STATION","NAME","LATITUDE","DATE","TMAX","TMAX_ATTRIBUTES","FRSHTT"',
        '"US001","A TOWN, NY US","40.7","{t:%Y-%m-%d}","  {v}",",,7,0700","0{flag}0000"',
        ("9999.9", "D", ["TMAX"]),
    ),
    "Canadian climate": (
        '"Longitude (x)","Climate ID","Date/Time","Year","Month","Day","Max Temp (°C)","Max Temp Flag"',
        '"-75.7","6105976","{t:%Y-%m-%d}","{t.year}","{t:%m}","{t:%d}","{v}",""',
        ("", "D", ["Max Temp (°C)"]),
    ),
    "British climate": (
        "A town\nLocation 450900E 207200N, Lat 51.761 Lon -1.262, 63 metres amsl\nEstimates have a * after them.\n"
        "   yyyy  mm   tmax    rain\n              degC      mm",
        "   {t.year}  {t.month:2}   {v}    {w}*",
        ("---", "MS", ["tmax", "rain"]),
    ),
    "Japanese weather": (
        "ダウンロードした時刻：2021/03/14 10:00:00\n\n年月日時,気温(℃),品質情報",
        "{t.year}年{t.month}月{t.day}日{t.hour}時,{v},{flag}",
        ("", "h", ["気温(℃)"]),
    ),
    "satellite climate": (
        "-BEGIN HEADER-\nDates (month/day/year): 01/01/2021 through 12/31/2021\n-END HEADER-\nYEAR,DOY,T2M",
        "{t.year},{t.day_of_year},{v}",
        ("-999", "D", ["T2M"]),
    ),
    "solar resource": (
        "Source,Location ID,City,Latitude,Longitude,Time Zone,Elevation\nABC,1234,-,39.7,-105.2,-7,1800\n"
        "Year,Month,Day,Hour,Minute,GHI,Fill Flag",
        "{t.year},{t.month},{t.day},{t.hour},{t.minute},{v},{flag}",
        ("", "30min", ["GHI"]),
    ),
    "gas record": (
        "# a note\nyear,month,decimal date,average,trend",
        "{t.year},{t.month},{decimal_year:.4f},{v},{w}",
        ("-99.99", "MS", ["average", "trend"]),
    ),
    "columns without names": ("# a note\n# and another", " {t.year} {t.month:3} {v}", ("NaN", "MS", ["column3"])),
    "air monitor": (
        "State Code,Site Num,Parameter Code,Date Local,Time Local,Date GMT,Time GMT,Sample Measurement,MDL",
        "01,0010,44201,{t:%Y-%m-%d,%H:%M},{t:%Y-%m-%d,%H:%M},{v},0.005",
        ("", "h", ["Sample Measurement"]),
    ),
    "share prices": (
        "Price,Close,High\nTicker,ABC,ABC\nDate,,",
        "{t:%Y-%m-%d},{v},{w}",
        ("null", "D", ["Close", "High"]),
    ),
    "prices from a web page": (
        '"Date","Price","Change %"',
        '"{t:%b %d, %Y}","{v}","{w}%"',
        ("-", "D", ["Price", "Change %"]),
    ),
    "factor returns": (
        "Made from a data base.\nRates are monthly, in percent.\n\n,Mkt,RF",
        "{t:%Y%m},   {v},   {w}",
        ("-99.99", "MS", ["Mkt", "RF"]),
    ),
    "power market": (
        '"MTU (UTC)","Price [EUR/MWh]","Currency"',
        '"{t:%d.%m.%Y %H:%M} - {t:%d.%m.%Y %H}:59","{v}","EUR"',
        ("n/e", "h", ["Price [EUR/MWh]"]),
    ),
    "web service": ("created_at,entry_id,field1", "{t:%Y-%m-%d %H:%M:%S} UTC,{n},{v}", ("", "min", ["field1"])),
    "spreadsheet in Europe": ("sep=;\nDatum;Uhrzeit;Wert", "{t:%d.%m.%y;%H:%M};{v}", ("#DIV/0!", "h", ["Wert"])),
}


def format_export(name):
    head, row, (code, step, _) = EXPORTS[name]
    lines = [
        row.format(t=t, v=code if np.isnan(v) else v, w=w, n=n + 1, flag=n // 7 % 2, decimal_year=t.year + t.month / 12)
        for n, (t, v, w) in enumerate(
            zip(make_times(COUNT, "2001-05-01", step), VALUES, make_wave(COUNT, 60), strict=True)
        )
    ]
    return "\n".join([head, *lines, ""])


@pytest.mark.parametrize("name", EXPORTS)
def test_an_export_is_read_after_one_question_at_most_and_written_back_alike(tmp_path, name):
    _, step, features = EXPORTS[name][2]
    table = load_with_suggested_options(tmp_path, format_export(name), "t.txt")
    assert table.features == features
    np.testing.assert_array_equal(table.grid[:, 0], VALUES)
    assert table.step_seconds == (MONTH if step == "MS" else np.diff(make_times(2, step=step))[0] / pd.Timedelta("1s"))

    output.write_table(table, output.ImputedValues(np.full(table.impute_mask.sum(), 21.5)), tmp_path / "out.txt")
    text = (tmp_path / "out.txt").read_text("utf-8")
    assert text.startswith(EXPORTS[name][0])
    assert text.count("\n") == format_export(name).count("\n")
    again = load_with_suggested_options(tmp_path, text, max_errors=0)
    np.testing.assert_array_equal(again.grid, np.nan_to_num(table.grid, nan=21.5))
    np.testing.assert_array_equal(again.times, table.times)


REAL = {
    "user-files/ETTh1.csv": (17420, 7, 3600),
    "user-files/exchange_rate.txt.gz": (7588, 8, None),
    "user-files/national_illness.csv": (966, 7, 7 * DAY),
    "pm25/pm25_missing.txt": (8759, 36, 3600),
    "beijing_multisite/PRSA_Data_Wanshouxigong_20130301-20170228.csv": (35064, 11, 3600),
}


@pytest.mark.parametrize("name", REAL)
def test_public_tables_need_no_option(tmp_path, data_dir, name):
    table = load_with_suggested_options(tmp_path, (data_dir / name).read_bytes(), name.split("/")[1], max_errors=0)
    assert (*table.grid.shape, table.step_seconds) == REAL[name]
