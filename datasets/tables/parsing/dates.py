"""Parse cells as points in time: written dates, numbers that encode dates, and dates in parts.

Times have no zone; those with an offset are converted to UTC. A cell that cannot be parsed becomes NaT.
"""

import warnings
from collections.abc import Mapping

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from clwfbench.datasets.core.errors import DataError
from clwfbench.datasets.tables import cell_patterns
from clwfbench.datasets.tables.cell_patterns import MONTH, MONTHS, match_cells, matches_majority, to_text

TIME_DTYPE = "datetime64[us]"
NAT = np.datetime64("NaT", "us")
MAX_YEAR = 2300
YEAR_LAST = r"^(\d{1,2})[-/.](\d{1,2})[-/.](\d{4}|\d{2})\b(.*)$"
REWRITES = {
    r"^(.*\d:\d\d) +[-–] +\d.*$": r"\1",  # An interval is represented by its start.
    r" \(?(?:UTC|GMT|[A-Z]{1,3}[SDE]T)\)?$": "",
    r"^(\d{4})年(\d+)月$": r"\1-\2-01",
    r"^(\d{4})年(\d+)月(\d+)日 ?": r"\1-\2-\3 ",
    r"(\d+)[時时](\d\d)分?$": r"\1:\2",
    r"(\d+)[時时]$": r"\1:00",
    r"^(\d{4})[- ]?[Mm](\d\d?)$": r"\1-\2-01",
    r"^(\d\d?)[-/](\d{4})$": r"\2-\1-01",
    r"^([Qq]\d)[- /]?(\d{4})$": r"\2\1",
    r"^(\d{4}) ([Qq]\d)$": r"\1\2",
    r"[ _](\d{1,2})\.(\d\d)\.(\d\d)$": r" \1:\2:\3",
    r"(:\d\d),(\d+)$": r"\1.\2",
}
SECONDS_PER_UNIT = {"hour": 3600, "minute": 60, "second": 1}


def expand_years(years: np.ndarray) -> np.ndarray:
    """Two digits are a year from 1969 on, or an earlier one if the table runs through 1968 into 1969."""
    pivot = 69
    present = set(np.unique(years))
    while pivot in present and pivot - 1 in present and pivot > 0:
        pivot -= 1
    return np.where(years < 100, 1900 + pivot + (years - pivot) % 100, years)


def split_year_last(text: pd.Series) -> pd.DataFrame:
    """Return the fields `first`, `second`, `year` and `rest` of the cells that are dates such as 10/03/2004."""
    dates = text[text.str.match(YEAR_LAST)]
    names = ["first", "second", "year", "rest"]
    fields = {name: dates.str.replace(YEAR_LAST, rf"\{group}", regex=True) for group, name in enumerate(names, 1)}
    return pd.DataFrame(fields).astype(dict.fromkeys(names[:3], "int64[pyarrow]"))


def _move_year_first(text: pd.Series, order: str | None) -> pd.Series:
    if not text.str.match(YEAR_LAST).any():
        return text
    fields = split_year_last(text)
    if not order and (ambiguous := fields["first"] != fields["second"]).any():
        raise DataError(
            f"cannot tell day from month in dates such as {text[ambiguous.idxmax()]!r}; "
            "pass --dates day-first or --dates month-first"
        )
    day, month = (fields[name].astype("str") for name in ["first", "second"][:: 1 if order == "day-first" else -1])
    year = pd.Series(expand_years(fields["year"].to_numpy(int)), fields.index).astype("str")
    return (year + "-" + month + "-" + day + fields["rest"]).reindex(text.index).fillna(text)


def _parse_format(text: pd.Series, date_format: str | None) -> pd.Series:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        times = pd.to_datetime(text, format=date_format, errors="coerce", utc=True)
    return times.dt.tz_localize(None).astype(TIME_DTYPE)


def _parse_known_formats(text: pd.Series, order: str | None) -> pd.Series:
    if matches_majority(text, r"\d{4}[- ]?w\d\d?"):
        return _parse_format(text.str.replace(r"[- ]?[Ww]", " ", regex=True) + " 1", "%G %V %u")
    if matches_majority(text, rf"{MONTH}[- ]\d\d"):  # A spreadsheet's Mar-21.
        parts = {"year": expand_years(parse_date_part(text.str[-2:])), "month": parse_date_part(text.str[:3])}
        return pd.Series(combine_parts(parts), text.index)
    sample = text.head(cell_patterns.SAMPLE_SIZE)
    if not match_cells(sample, r"\d{4}-\d\d-\d\d(?:[ T]\d\d:\d\d(?::\d\d)?)?").all():
        for pattern, replacement in REWRITES.items():
            if text.head(len(sample)).str.count(pattern).any():
                text = text.str.replace(pattern, replacement, regex=True)
    text = _move_year_first(text.str.strip(), order)
    end_of_day = text.str.contains(r"[ T]24:00(?::00)?$")  # Some loggers end a day at 24:00.
    if end_of_day.any():
        text = text.str.replace(r"([ T])24(:00(?::00)?)$", r"\g<1>00\2", regex=True)
    times = _parse_format(text, "ISO8601")
    for is_mixed in False, True:
        unparsed = text[times.isna()]
        unparsed = unparsed[match_cells(unparsed, cell_patterns.DATE)]
        if len(unparsed):
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                date_format = "mixed" if is_mixed else guess_datetime_format(unparsed.iloc[0])
            if date_format and (is_mixed or "%Y" in date_format):
                times = times.fillna(_parse_format(unparsed, date_format))
    return times + pd.to_timedelta(end_of_day.astype(int), unit="D")


def parse_dates(column: pd.Series, dates: str | None) -> np.ndarray:
    """Return the cells as `datetime64`. `dates` is "day-first", "month-first", a strptime format, or None."""
    if isinstance(column.dtype, pd.PeriodDtype):
        return column.dt.start_time.to_numpy(TIME_DTYPE)
    if column.dtype.kind == "M":
        return pd.to_datetime(column, utc=True).dt.tz_localize(None).to_numpy(TIME_DTYPE)
    codes, distinct = pd.factorize(to_text(column))
    text = pd.Series(distinct)
    try:
        times = _parse_format(text, dates) if dates and "%" in dates else _parse_known_formats(text, dates)
    except DataError:
        raise
    except ValueError as error:
        raise DataError(f"cannot parse dates with the format {dates!r}: {error}") from None
    return times.to_numpy(TIME_DTYPE)[codes]


def parse_date_part(column: pd.Series) -> np.ndarray:
    """Return numbers and the names of months as floats, and NaN for any other cell."""
    if cell_patterns.has_numeric_dtype(column):
        return column.to_numpy(float, na_value=np.nan)
    codes, distinct = pd.factorize(to_text(column))
    text = pd.Series(distinct).str.replace(",", ".").str.lower().str.removeprefix("q")
    numeric = text.where(text.str.fullmatch(r"-?[0-9]+(?:\.[0-9]*)?(?:e[-+]?[0-9]+)?"))
    numbers = numeric.astype("float64[pyarrow]").to_numpy(float, na_value=np.nan, copy=True)
    months = text[match_cells(text, MONTH)]
    numbers[months.index] = [MONTHS.index(month[:3]) + 1 for month in months]
    return numbers[codes]


def parse_clock_seconds(column: pd.Series) -> np.ndarray:
    """Return clock times such as 7:30 PM, or elapsed times such as 47:15, in seconds."""
    if column.dtype.kind == "m":
        return column.dt.total_seconds().to_numpy(float)
    codes, distinct = pd.factorize(to_text(column))
    pattern = r"^(?:(\d+) days?\.? )?(\d+)[:.](\d\d)(?:[:.](\d\d(?:\.\d+)?))? ?([ap]m)?(?: ?[-–] ?\d.*)?$"
    fields = pd.Series(distinct).str.lower().str.replace(",", ".").str.extract(pattern)
    days, hours, minutes, seconds = (fields[index].astype(float) for index in range(4))
    hours = hours.where(fields[4].isna(), hours % 12 + 12 * fields[4].eq("pm"))
    return (86400 * days.fillna(0) + 3600 * hours + 60 * minutes + seconds.fillna(0)).to_numpy()[codes]


def add_seconds(start: np.ndarray | np.datetime64, seconds: np.ndarray) -> np.ndarray:
    return start + np.rint(np.where(np.abs(seconds) < 1e12, seconds, np.nan) * 1e6).astype("timedelta64[us]")


def sum_seconds(parts: Mapping[str, np.ndarray]) -> np.ndarray:
    """Return the hours, minutes and seconds among `parts` as seconds."""
    return sum((size * parts[unit] for unit, size in SECONDS_PER_UNIT.items() if unit in parts), np.zeros(1))


def combine_parts(parts: Mapping[str, np.ndarray]) -> np.ndarray:
    """Return the times that have these parts. `parts` has "year", and any finer parts."""
    year = np.where(parts["year"] <= MAX_YEAR, expand_years(parts["year"]), np.nan)
    month = parts.get("month", 3 * parts.get("quarter", np.ones(len(year))) - 2)
    months = np.where((month >= 1) & (month <= 12), 12 * (year - 1970) + month - 1, np.nan)
    month_start = np.datetime64("1970-01") + months.astype("timedelta64[M]")
    times = month_start.astype(TIME_DTYPE)
    if "day" in parts:
        times = add_seconds(times, 86400 * (parts["day"] - 1))
        times[times.astype("datetime64[M]") != month_start] = NAT
    elif "day of the year" in parts:
        days = parts["day of the year"] - 1
        times = add_seconds(times, 86400 * (np.floor(days) if "hour" in parts else days))
    elif "week" in parts:  # ISO week 1 contains 4 January.
        fourth = month_start.astype("datetime64[D]") + 3
        monday = fourth - (fourth.astype(np.int64) + 3) % 7
        times = add_seconds(monday.astype(TIME_DTYPE), 7 * 86400 * (parts["week"] - 1))
    return add_seconds(times, sum_seconds(parts))


def parse_date_digits(values: np.ndarray) -> np.ndarray:
    """Return numbers from 202103 to 20210314093000 as times. Seven digits are a year and a day of the year."""
    digit_count = len(f"{np.nanmedian(values):.0f}")
    parts = {"year": values // 10 ** (digit_count - 4)}
    valid = (parts["year"] >= 1700) & (parts["year"] <= 2200) & (values % 1 == 0)
    valid &= digit_count in (6, 7, 8, 10, 12, 14)
    if digit_count == 7:
        parts["day of the year"] = values % 1000
        valid &= (values % 1000 >= 1) & (values % 1000 <= 366)
    else:
        for part, end in zip(("month", "day", "hour", "minute", "second"), range(6, digit_count + 1, 2), strict=False):
            parts[part] = values // 10 ** (digit_count - end) % 100
            valid &= parts[part] <= (24 if part == "hour" else 59)
    return combine_parts({part: np.where(valid, numbers, np.nan) for part, numbers in parts.items()})
