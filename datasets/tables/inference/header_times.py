"""Infer a time that runs along the header: a column for each year or date, or for each interval of a day."""

import re

import numpy as np
import pandas as pd

from clwfbench.datasets.tables.cell_patterns import CLOCK_OR_INTERVAL, DATE, match_cells
from clwfbench.datasets.tables.inference.time_columns import infer_day_order
from clwfbench.datasets.tables.parsing.dates import parse_clock_seconds, parse_date_part, parse_dates
from clwfbench.datasets.tables.readers.raw_table import RawTable

MIN_COLUMNS = 4
INTERVALS_PER_DAY = 24, 48, 96, 144, 288
INTERVAL_PREFIX = r"(?:h|he|hh|hr|hour(?:.?ending)?|half.?hour|interval|period|slot|stunde|hora|heure)[ _#]*"


def infer_header_dates(raw: RawTable, columns: list[int], dates: str | None) -> dict[str, str]:
    """Return the ISO date of each column whose name is a year or a date, if at least half of `columns` are."""
    names = pd.Series([raw.names[index] for index in columns], columns, dtype="str")
    years = names[names.str.fullmatch(r"(?:1[7-9]|2[01])\d\d")]
    names = max(years, names[match_cells(names, DATE)], key=len)
    if len(names) < max(MIN_COLUMNS, len(columns) / 2):
        return {}
    times = parse_dates(names, "%Y" if names is years else dates or infer_day_order(names))
    if np.isnat(times).any():
        return {}
    return {
        raw.unique_names[index]: str(text)
        for index, text in zip(names.index, pd.Series(times).astype("str"), strict=True)
    }


def _find_clock_columns(names: pd.Series) -> pd.Series:
    """Return the seconds of evenly spaced names such as 00:30 or kWh_00:30-01:00."""
    fields = names.str.extract(rf"(?i)^(\D*)({CLOCK_OR_INTERVAL})(\D*)$").dropna()
    if len(fields) < MIN_COLUMNS or len(fields[[0, 2]].drop_duplicates()) > 1:
        return pd.Series([], dtype=float)
    seconds = parse_clock_seconds(fields[1])
    if (np.diff(seconds) < 0).sum() == 1:  # The day of a row may end at or after the next midnight.
        unwrapped = seconds + 86400 * np.r_[0, np.cumsum(np.diff(seconds) < 0)]
        seconds = unwrapped if np.ptp(unwrapped) < 86400 else seconds
    intervals = np.diff(np.sort(seconds))
    is_even = intervals.min() > 0 and (intervals == intervals.min()).mean() > 0.9 and np.ptp(seconds) < 86400
    return pd.Series(seconds, fields.index)[: len(seconds) * is_even]


def _is_continuous_across_rows(raw: RawTable, columns: pd.Index) -> bool:
    """Return whether neighbouring columns are alike, and the last column of a row is like the first of the next."""
    values = pd.DataFrame({index: parse_date_part(raw.cells.sample[index]) for index in columns})
    adjacent, distant = (values.diff(lag, axis=1).abs().mean(axis=None) for lag in (1, len(columns) // 2))
    across_rows = (values.iloc[:, 0] - values.iloc[:, -1].shift()).abs().mean()
    return bool(adjacent < 0.7 * distant and not across_rows > distant)


def _find_numbered_columns(raw: RawTable, names: pd.Series) -> pd.Series:
    """Return the seconds of columns that number the intervals of a day, as H1 to H24 or 1 to 48 do."""
    fields = names.str.extract(r"^(\D*)(\d{1,4})(\D*)$").dropna()
    for (prefix, suffix), group in fields.groupby([0, 2]):
        numbers = group[1].astype(int).to_numpy()
        if len(numbers) not in INTERVALS_PER_DAY:
            continue
        seconds = np.arange(len(numbers)) * 86400 / len(numbers)
        as_hhmm = 3600 * (numbers // 100) + 60 * (numbers % 100)
        is_hhmm = np.array_equal((as_hhmm - as_hhmm[0]) % 86400, seconds)
        is_count = numbers[0] in (0, 1) and (np.diff(numbers) == 1).all()
        has_unit = re.fullmatch(INTERVAL_PREFIX, (prefix + suffix).lower()) and len(prefix + suffix) > 1
        if is_hhmm or (is_count and (has_unit or _is_continuous_across_rows(raw, group.index))):
            return pd.Series(seconds, group.index)
    return pd.Series([], dtype=float)


def infer_header_clock(raw: RawTable, columns: list[int]) -> dict[str, str]:
    """Return the time of day of each column that is an interval of its row's day; empty if there are none."""
    if len(columns) < MIN_COLUMNS or not raw.has_header:
        return {}
    names = pd.Series([raw.names[index] for index in columns], columns, dtype="str")
    seconds = _find_clock_columns(names)
    seconds = seconds if len(seconds) else _find_numbered_columns(raw, names)
    return {
        raw.unique_names[index]: f"{second // 3600:02}:{second // 60 % 60:02}:{second % 60:02}".removesuffix(":00")
        for index, second in seconds.astype(int).items()
    }
