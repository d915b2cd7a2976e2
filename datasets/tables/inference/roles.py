"""Detect numeric columns that are not measurements: row numbers, parts of the date, ids and flags.

A measurement that is passed through keeps its gaps. So a column with gaps needs both the name and the values of its
role, while a complete one can be recognized by its values alone.
"""

import numpy as np
import pandas as pd

from clwfbench.datasets.tables import column_names
from clwfbench.datasets.tables.column_names import DATE_PARTS, contains_word, is_named
from clwfbench.datasets.tables.inference.formats import ColumnProfile
from clwfbench.datasets.tables.inference.time_columns import is_valid_part

MAX_FLAG_VALUES = 20


def _is_row_number(column: ColumnProfile, observed: np.ndarray) -> bool:
    if len(observed) < 3 or not (np.diff(observed) > 0).mean() > 0.8:
        return False
    is_increment = np.abs(np.diff(observed)) == 1
    if is_named(column.name, column_names.ROW_NUMBER, "id") or not column_names.split_words(column.name):
        return bool(is_increment.mean() > 0.5)
    is_restart = (observed[1:] == observed[0]) & (observed[:-1] >= observed[0] + 9)  # Each series is numbered anew.
    is_counter = len(observed) >= 10 and column.is_integer and bool((is_increment | is_restart).all())
    return is_counter and (observed[0] in (0, 1) or column.index == 0)


def _is_increasing_with_time(observed: np.ndarray, times: np.ndarray | None) -> bool:
    if times is None or len(observed) < 3:
        return False
    is_later = times[1:] > times[:-1]
    return bool(is_later.any() and (np.diff(observed) > 0)[is_later].mean() > 0.99)


def _is_decimal_year(values: np.ndarray, times: np.ndarray | None) -> bool:
    if times is None or times.dtype.kind != "M" or not 1000 < values[0] < 3000:
        return False
    years = 1970 + (times - np.datetime64("1970")) / np.timedelta64(1, "D") / 365.2425
    return bool((np.abs(values - years) < 0.1).all())


def _is_date_part(column: ColumnProfile, observed: np.ndarray) -> bool:
    """It has the name and the range of one, and moves like a calendar: in one direction, by one increment."""
    if not any(is_named(column.name, names) and is_valid_part(part, observed) for part, names in DATE_PARTS.items()):
        return False
    changes = np.diff(observed)
    increment = np.median(changes[changes > 0]) if (changes > 0).any() else 0
    oscillates = min((changes == increment).mean(), (changes == -increment).mean()) > 0.05
    return np.isin(np.abs(changes), (0, increment)).mean() >= 0.6 and not (oscillates and len(pd.unique(observed)) > 2)


def _is_like_measurement(observed: np.ndarray) -> bool:
    """Return whether the values are many, move in both directions, and are autocorrelated. No id does that."""
    changes = np.diff(observed)
    if len(pd.unique(observed)) <= MAX_FLAG_VALUES or min((changes > 0).mean(), (changes < 0).mean()) < 0.2:
        return False
    return bool(np.abs(changes).mean() < 0.5 * observed.std())


def infer_passthrough_reason(column: ColumnProfile, all_names: list[str], times: np.ndarray | None) -> str | None:
    """Return why a column is passed through, or None if it may be a measurement."""
    name = column.name
    if column.parsed is None:
        return "text"
    values = column.parsed.values
    observed = values[~np.isnan(values)]
    if not len(observed) and not len(column.parsed.words):
        return "empty" if column.parsed.bounds is None else "censored throughout"
    is_complete = len(observed) == len(values)
    if column.schema.clock:
        return "clock time" if is_complete or len(column.parsed.words) > 0.1 * len(values) else None
    is_integer = bool((observed == np.rint(observed)).all())
    if is_complete and is_integer and _is_row_number(column, observed):
        return "row number"
    if not name:
        return "no name"
    has_few_values = is_integer and len(pd.unique(observed)) <= MAX_FLAG_VALUES
    if column_names.is_flag(name, all_names):
        is_fraction = ((observed <= 1) & ((observed >= 0) | (observed <= -999))).all()
        if has_few_values or is_fraction:
            return "flag"
    if is_complete and _is_date_part(column, observed):
        return "part of the date"
    has_time_name = column_names.contains_time_word(name) or contains_word(name, "year unix")
    if (is_complete and has_time_name and _is_increasing_with_time(observed, times)) or _is_decimal_year(values, times):
        return "another time"
    if not is_integer or not len(observed):
        return None
    if contains_word(name, "time") and has_few_values:
        is_hhmm = np.isin(observed % 100, (0, 30)).all() and observed.min() >= 0 and 100 <= observed.max() <= 2400
        if is_hhmm:
            return "clock time"
    if column_names.is_identifier(name) and not _is_like_measurement(observed):
        return "id"
    is_too_long = column.is_integer and np.abs(observed).max() >= 1e15
    is_padded = column.is_padded and (len(pd.unique(observed)) <= 5 or (is_complete and observed.max() >= 1000))
    return "id" if is_too_long or is_padded else None


def is_constant(values: np.ndarray, groups: np.ndarray) -> bool:
    """Return whether a column has no gap and one value in each series. Zero throughout is a measurement, as of rain."""
    group_count = groups.max() + 1
    if np.isnan(values).any() or not values.any() or 2 * group_count > len(values):
        return False
    last_values = np.empty(group_count)
    last_values[groups] = values
    return bool((last_values[groups] == values).all())
