"""Compute the time of each row from the columns that a `TimeSchema` names."""

import numpy as np
import pandas as pd

from clwfbench.datasets.core.errors import DataError
from clwfbench.datasets.tables.cell_patterns import to_text
from clwfbench.datasets.tables.parsing import dates
from clwfbench.datasets.tables.readers.raw_table import RawTable
from clwfbench.datasets.tables.schema import TimeSchema

UNIX_TICKS_PER_SECOND = {"unix s": 1.0, "unix ms": 1e3, "unix us": 1e6, "unix ns": 1e9}
CLOCK_ORIGIN = np.datetime64("2000-01-01", "us")  # The date of the first row if the table has only clock times.
TIME_OF_DAY_ENCODINGS = {"clock", "hour", "hhmm", "fraction of a day", "minute", "second"}
CALENDAR_ENCODINGS = {"year", "quarter", "month", "week", "day", "day of the year"}


def _parse_clock_alone(column: pd.Series) -> np.ndarray:
    """A large step backwards is a midnight."""
    seconds = dates.parse_clock_seconds(column)
    if column.dtype.kind != "m" and not (seconds > 86400).any():
        latest = pd.Series(seconds).ffill().to_numpy()
        seconds = seconds + 86400 * np.cumsum(np.diff(latest, prepend=latest[0]) < -0.75 * 86400)
    return dates.add_seconds(CLOCK_ORIGIN, seconds)


def _generate_years(parts: dict[str, np.ndarray]) -> np.ndarray:
    """Return years in which the days of a table without years exist."""
    month = parts["month"]
    is_leap = ((month == 2) & (parts.get("day", month) == 29)).any()
    return 2001.0 - is_leap + np.cumsum(np.diff(month, prepend=month[0]) < -6)


def parse_times(raw: RawTable, time: TimeSchema) -> np.ndarray:
    """Return the time of each row of `raw`: `datetime64` with NaT, or plain numbers with NaN, where it has none."""
    cells: dict[str, pd.Series] = {}
    for name, encoding in time.columns.items():
        column = raw.cells.get_column(raw.get_index(name))
        # Several "date" columns are one text.
        cells[encoding] = to_text(cells[encoding]) + " " + to_text(column) if encoding in cells else column
    if cells.keys() == {"label"}:
        return to_text(cells["label"]).map(time.labels).to_numpy(float)
    if cells.keys() == {"clock"}:
        return _parse_clock_alone(cells["clock"])
    parts = {key: dates.parse_date_part(column) for key, column in cells.items() if key not in ("date", "clock")}
    if cells.keys() == {"number"}:
        return parts["number"]
    if "hhmm" in parts:
        parts["hour"] = parts["hhmm"] // 100 + parts["hhmm"] % 100 / 60
    if "fraction of a day" in parts:
        parts["hour"] = np.rint(parts["fraction of a day"] * 86400) / 3600
    date_encodings = cells.keys() - TIME_OF_DAY_ENCODINGS
    if date_encodings <= CALENDAR_ENCODINGS and date_encodings & {"year", "month"}:
        times = dates.combine_parts(parts if "year" in parts else parts | {"year": _generate_years(parts)})
    else:
        times = dates.add_seconds(_parse_date_column(cells, parts, time), dates.sum_seconds(parts))
    return dates.add_seconds(times, dates.parse_clock_seconds(cells["clock"])) if "clock" in cells else times


def _parse_date_column(cells: dict[str, pd.Series], parts: dict[str, np.ndarray], time: TimeSchema) -> np.ndarray:
    match sorted(cells.keys() - TIME_OF_DAY_ENCODINGS):
        case ["date"]:
            return dates.parse_dates(cells["date"], time.dates)
        case ["date digits"]:
            return dates.parse_date_digits(parts["date digits"])
        case ["serial date"]:
            return dates.add_seconds(np.datetime64("1899-12-30", "us"), np.rint(parts["serial date"] * 86400))
        case [encoding] if encoding in UNIX_TICKS_PER_SECOND:
            seconds = parts[encoding] / UNIX_TICKS_PER_SECOND[encoding]
            return dates.add_seconds(np.datetime64("1970-01-01", "us"), seconds)
    raise DataError(f"time.columns must give one date, or its parts from the year down, got {time.columns}")


def parse_header_times(time: TimeSchema) -> np.ndarray:
    """Return the time of each column of `time.header`: an offset from the date of a row if rows have one."""
    text = pd.Series(list(time.header.values()), dtype="str")
    if time.columns:
        times = dates.add_seconds(CLOCK_ORIGIN, dates.parse_clock_seconds(text)) - CLOCK_ORIGIN
    else:
        times = dates.parse_dates(text, None)
    if np.isnat(times).any():
        expected = "clock times" if time.columns else "ISO dates"
        raise DataError(f"time.header must hold {expected}, got {text[np.isnat(times)].iloc[0]!r}")
    return times
