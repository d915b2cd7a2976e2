"""Infer which columns give the time of each row, and how they encode it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import cast

import numpy as np
import pandas as pd

from clwfbench.datasets.core.errors import DataError
from clwfbench.datasets.tables import cell_patterns, column_names
from clwfbench.datasets.tables.cell_patterns import has_numeric_dtype, matches_majority, to_text
from clwfbench.datasets.tables.column_names import DATE, DATE_PARTS, STEP, TIME, contains_word, is_named
from clwfbench.datasets.tables.inference import visits
from clwfbench.datasets.tables.options import TableOptions
from clwfbench.datasets.tables.parsing import dates
from clwfbench.datasets.tables.parsing.times import UNIX_TICKS_PER_SECOND, parse_times
from clwfbench.datasets.tables.readers.raw_table import RawTable
from clwfbench.datasets.tables.schema import TimeEncoding, TimeSchema

PART_ORDER = ["year", "month", "day", "hour", "minute", "second"]
FINER_PARTS = {
    "year": ["month", "day of the year", "week", "quarter"],
    "month": ["day"],
    "day": ["hour"],
    "day of the year": ["hour"],
    "hour": ["minute"],
    "minute": ["second"],
}
PART_RANGES = {
    "year": (0, dates.MAX_YEAR),
    "quarter": (1, 4),
    "month": (1, 12),
    "week": (0, 53),
    "day": (1, 31),
    "day of the year": (1, 367),
    "hour": (0, 2400),
    "minute": (0, 60),
    "second": (0, 61),
    "weekday": (0, 7),
}
COUNTER_WORDS = "s sec seconds ms us min h step cycle frame tick elapsed t"


@dataclass(frozen=True)
class TimeCandidate:
    """A way to read the time.

    Attributes:
        encodings: By column index.
        times: Its result for each row.
        is_certain: If False, the candidate is dropped when its times repeat within a series.
    """

    encodings: dict[int, str]
    schema: TimeSchema
    times: np.ndarray = field(repr=False)
    is_certain: bool = True

    @property
    def distinct_count(self) -> int:
        return pd.Series(self.times).nunique()

    @property
    def has_whole_days(self) -> bool:
        days = self.times[pd.notna(self.times)]
        return self.times.dtype.kind == "M" and bool((days == days.astype("datetime64[D]")).all())


def is_nearly_always(values: np.ndarray, condition: np.ndarray) -> bool:
    """Return whether `condition` holds for 90% of the numbers: a total or a typo does not change what a column is."""
    observed_mask = ~np.isnan(values)
    return bool(observed_mask.any() and condition[observed_mask].mean() >= 0.9)


def is_valid_part(part: str, values: np.ndarray) -> bool:
    low, high = PART_RANGES[part]
    valid = (values >= low) & (values <= high)
    if part == "hour":
        valid &= (values <= 24) | (values % 100 < 60)
    elif part == "year":
        valid &= (values % 1 == 0) & ((values < 100) | (values >= 1000))
    elif part not in ("second", "day of the year"):
        valid &= values % 1 == 0
    return is_nearly_always(values, valid)


def _is_evenly_spaced(values: np.ndarray) -> bool:
    changes = np.diff(values[~np.isnan(values)])
    changes = changes[changes != 0]
    return len(changes) > 1 and np.isclose(changes, np.median(changes), rtol=0.1, atol=0).mean() > 0.6


def _is_mostly_monotonic(values: np.ndarray) -> bool:
    changes = np.diff(values[~np.isnan(values)])
    rising_fraction = (changes[changes != 0] > 0).mean() if changes.any() else 0.5
    return not 0.25 < rising_fraction < 0.75


def _has_date_digits(values: np.ndarray) -> bool:
    return 1e5 <= np.nanmedian(values) < 1e14 and is_nearly_always(values, ~np.isnat(dates.parse_date_digits(values)))


def infer_day_order(column: pd.Series) -> str | None:
    """Return the only order of day and month that fits dates such as 10/03/2004, if there is one."""
    if not to_text(column.head(cell_patterns.SAMPLE_SIZE)).str.match(dates.YEAR_LAST).any():
        return None
    text = pd.Series(to_text(column).unique())
    fields = dates.split_year_last(text)
    evidence = {"day-first": fields["first"] > 12, "month-first": fields["second"] > 12}
    examples = {order: text[is_day.idxmax()] for order, is_day in evidence.items() if is_day.any()}
    if len(examples) > 1:
        raise DataError("the dates {!r} and {!r} put day and month in different orders".format(*examples.values()))
    return next(iter(examples), None)


class _TimeSearch:
    """Generates candidates from the `columns` that have no other role."""

    def __init__(self, raw: RawTable, columns: list[int], options: TableOptions) -> None:
        self.raw = raw
        self.columns = columns
        self.options = options
        self.sample = raw.cells.sample
        self.names = raw.names

    def build_candidate(self, encodings: dict[int, str], labels: dict[str, float] | None = None) -> TimeCandidate:
        date_format = self.options.dates
        columns = {}
        for index, encoding in encodings.items():
            if encoding == "date" and not date_format:
                date_format = infer_day_order(self.raw.cells.get_column(index))
            elif encoding == "hour" and not np.isnan(hours := self.parse_numbers(index)).all():
                encoding = "hhmm" if np.nanquantile(hours, 0.9) > 24 else encoding
                is_fraction = 0 < np.nanmax(hours) < 1 and "year" not in encodings.values()
                encoding = "fraction of a day" if is_fraction else encoding
            columns[self.raw.unique_names[index]] = cast(TimeEncoding, encoding)
        schema = TimeSchema(columns=columns, dates=date_format, labels=labels or {})
        return TimeCandidate(encodings, schema, parse_times(self.raw, schema))

    def parse_numbers(self, index: int) -> np.ndarray:
        return dates.parse_date_part(self.raw.cells.get_column(index))

    def is_date(self, index: int) -> bool:
        column = self.sample[index]
        if column.dtype.kind == "M" or isinstance(column.dtype, pd.PeriodDtype):
            return True
        is_text = not has_numeric_dtype(column)
        return is_text and matches_majority(column, cell_patterns.DATE) and not self.is_clock(index)

    def is_clock(self, index: int) -> bool:
        column = self.sample[index]
        if has_numeric_dtype(column) or column.dtype.kind in "mM":
            return column.dtype.kind == "m"
        if not matches_majority(column, cell_patterns.CLOCK_OR_INTERVAL):
            return False
        # 10.03.04 is a date, unless it follows one.
        has_time_name = is_named(self.names[index], "time zeit uhrzeit", DATE_PARTS["hour"])
        follows_date = index > 0 and (has_time_name or matches_majority(self.sample[index - 1], cell_patterns.DAY))
        return follows_date or not matches_majority(column, r"\d\d?\.\d\d\.\d\d")

    def find_finer_parts(self, part: str, used: list[int]) -> dict[int, str]:
        """Return the chain of columns whose names and values are those of successively finer parts of a date."""
        for finer in FINER_PARTS.get(part, []):
            for index in sorted(set(self.columns) - set(used), key=lambda index: (index < used[-1], index)):
                if is_named(self.names[index], DATE_PARTS[finer], "time" if finer == "hour" else ""):
                    values = self.parse_numbers(index)
                    max_empty_fraction = to_text(self.raw.cells.get_column(used[0])).eq("").mean() + 0.1
                    if is_valid_part(finer, values) and np.isnan(values).mean() <= max_empty_fraction:
                        return {index: finer} | self.find_finer_parts(finer, [*used, index])
        return {}

    def build_from_parts(self, parts: dict[int, str]) -> TimeCandidate:
        candidate = self.build_candidate(parts)
        return self.add_time_of_day(candidate) if list(parts.values())[-1].startswith("day") else candidate

    def is_time_of_day(self, index: int, candidate: TimeCandidate) -> bool:
        """A clock column beside the dates is their time of day, unless it is a measurement in a daily panel."""
        name = self.names[index]
        if self.options.time or is_named(name, TIME, DATE_PARTS["hour"], "timeofday"):
            return self.is_clock(index)
        if abs(index - list(candidate.encodings)[-1]) != 1 or re.search("(?i)sun|max|min|peak", name):
            return False
        if not self.is_clock(index):
            return False
        clock = self.raw.cells.get_column(index)
        return visits.is_crossed(clock, candidate.times) or not visits.has_crossed_column(self.raw, candidate.times)

    def add_time_of_day(self, candidate: TimeCandidate) -> TimeCandidate:
        """Whole days that repeat take their time of day from other columns."""
        if not candidate.has_whole_days:
            return candidate
        if not self.options.time and candidate.distinct_count == pd.notna(candidate.times).sum():
            return candidate
        unused = [index for index in self.columns if index not in candidate.encodings]
        for index in unused:
            if self.is_time_of_day(index, candidate):
                return self.build_candidate(candidate.encodings | {index: "clock"})
        if self.options.time:
            parts = dict(zip(unused, PART_ORDER[3:], strict=False))
        else:
            parts = self.find_finer_parts("day", list(candidate.encodings))
        if not parts or np.isnan(self.parse_numbers(next(iter(parts)))).all():
            return candidate
        return self.build_candidate(candidate.encodings | parts)

    def find_numeric_date(self, index: int) -> TimeCandidate | None:
        """Numbers that encode dates need a time's name, or even spacing and either date digits or the first column."""
        name = self.names[index]
        sample = dates.parse_date_part(self.sample[index])
        if np.isnan(sample).mean() > 0.5 or np.nanmedian(sample) < 1000:
            return None
        is_requested = bool(self.options.time)
        has_name = is_requested or column_names.contains_time_word(name) or is_named(name, STEP, "month day")
        has_digits = _has_date_digits(sample)
        if not (has_name or has_digits or index == 0):
            return None
        values = self.parse_numbers(index)
        is_even = _is_evenly_spaced(values) and np.isnan(values).mean() < 0.1
        if has_digits and (has_name or is_even) and _has_date_digits(values):
            return self.add_time_of_day(self.build_candidate({index: "date digits"}))
        if (has_name and _is_mostly_monotonic(values)) or is_even or is_requested:
            for encoding, ticks in UNIX_TICKS_PER_SECOND.items():
                if is_nearly_always(values, (values > 3.15e8 * ticks) & (values < 4.1e9 * ticks)):  # 1980 to 2100.
                    return self.build_candidate({index: encoding})
        if contains_word(re.sub(r"\W", " ", name), COUNTER_WORDS):
            return None
        is_serial = is_nearly_always(values, (values > 20_000) & (values < 60_000))  # 1954 to 2064.
        has_fractions = is_even and bool((values % 1 > 0).any())
        if (has_name or has_fractions) and is_serial and _is_mostly_monotonic(values):
            return self.add_time_of_day(self.build_candidate({index: "serial date"}))
        is_year = is_nearly_always(values, abs(values - 1950) < 250) and is_valid_part("year", values)
        if (has_name or not name) and (is_even or is_requested) and is_year:
            return self.build_from_parts({index: "year"})
        return None

    def find_leading_parts(self, first: int) -> dict[int, str]:
        """Without a header: a column of ascending years, and the parts after it for as long as the times repeat."""
        years = self.parse_numbers(first)
        if first not in self.columns or not is_nearly_always(years, (abs(years - 1950) < 250) & (years % 1 == 0)):
            return {}
        parts = {first: "year"}
        for index, part in enumerate(PART_ORDER[1 : len(self.names) - first], first + 1):
            is_unique = self.build_from_parts(parts).distinct_count > 0.9 * len(years)
            if is_unique or not is_valid_part(part, self.parse_numbers(index)):
                break
            parts[index] = part
        may_be_measurement = first > 0 and len(parts) == 1 and not (np.diff(years) == 1).mean() > 0.9
        return parts if (np.diff(years) >= 0).mean() > 0.9 and not may_be_measurement else {}

    def iterate_dates(self) -> Iterator[TimeCandidate]:
        for index in filter(self.is_date, self.columns):
            yield self.add_time_of_day(self.build_candidate({index: "date"}))
        yield from filter(None, map(self.find_numeric_date, self.columns))
        for part in "year", "month":
            for index in self.columns:
                if is_named(self.names[index], DATE_PARTS[part]) and is_valid_part(part, self.parse_numbers(index)):
                    parts = {index: part} | self.find_finer_parts(part, [index])
                    if len(parts) > 1 or np.nanmedian(self.parse_numbers(index)) >= 1000:
                        yield self.build_from_parts(parts)
                        return
        if not self.raw.has_header:
            for index in range(min(2, len(self.names))):  # A station's number may precede the date.
                if parts := self.find_leading_parts(index):
                    yield self.build_from_parts(parts)
                    return

    def find_undated_time(self, index: int) -> TimeCandidate | None:
        """A clock, labels such as "Week 12", a number that counts steps, or the schedule that series share."""
        name = self.names[index]
        sample = self.sample[index]
        has_name = bool(self.options.time) or is_named(name, TIME, DATE)
        has_time_word = column_names.contains_time_word(name)
        if self.is_clock(index):
            is_ordered = _is_mostly_monotonic(dates.parse_clock_seconds(sample)) and (index == 0 or has_time_word)
            return (
                self.build_candidate({index: "clock"}) if has_name or is_ordered or sample.dtype.kind == "m" else None
            )
        if labels := visits.infer_label_times(self.raw, index, has_name):
            return replace(self.build_candidate({index: "label"}, labels), is_certain=bool(self.options.time))
        is_index = index == self.raw.index_level_count - 1 and index > 0
        has_hint = (
            is_index or has_time_word or is_named(name, *DATE_PARTS.values()) or contains_word(name, STEP, "year")
        )
        if has_name or has_hint:
            values = self.parse_numbers(index)
            is_complete = np.isnan(values).sum() <= (sample.isna().sum() + 3 if self.raw.preamble else 0)
            is_monotonic = has_name and _is_mostly_monotonic(values)
            if self.options.time or is_monotonic or (is_complete and _is_evenly_spaced(values)):
                is_certain = has_name or is_index or is_named(name, STEP)
                return replace(self.build_candidate({index: "number"}), is_certain=is_certain)
        if visits.is_schedule(self.raw, index, has_name or has_hint):
            return replace(self.build_candidate({index: "number"}), is_certain=False)
        return None

    def iterate_undated_times(self) -> Iterator[TimeCandidate]:
        return filter(None, map(self.find_undated_time, self.columns))

    def build_requested_time(self) -> TimeCandidate:
        """Use all of the columns that the user named: by their names, or else from the year down."""
        if self.options.dates and "%" in self.options.dates:
            candidate = self.build_candidate(dict.fromkeys(self.columns, "date"))
            if not np.isnat(candidate.times).all():
                return candidate
            return self.add_time_of_day(self.build_candidate({self.columns[0]: "date"}))
        for candidate in (*self.iterate_dates(), *self.iterate_undated_times()):
            if len(candidate.encodings) == len(self.columns):
                return candidate
        parts = dict(zip(self.columns, PART_ORDER, strict=False))
        if len(parts) > 1 and not is_valid_part("month", self.parse_numbers(self.columns[1])):
            parts = dict(zip(self.columns, ["year", "day of the year", *PART_ORDER[3:]], strict=False))
        if not all(is_valid_part(part, self.parse_numbers(index)) for index, part in parts.items()):
            raise DataError(
                f"cannot make a time of {', '.join(self.options.time)}; name a date and a time of day, or the parts "
                "of a date from the year down"
            )
        return self.build_from_parts(parts)

    def find_best_date(self) -> TimeCandidate | None:
        """Return the first date, unless a later one has far more distinct times and as clear a name."""

        def has_clear_name(candidate: TimeCandidate) -> bool:
            return is_named(self.names[next(iter(candidate.encodings))], DATE, TIME, *DATE_PARTS.values())

        best = None
        for candidate in self.iterate_dates():
            is_finer = best is not None and candidate.distinct_count > 1.5 * best.distinct_count
            if best is None or (is_finer and has_clear_name(candidate) >= has_clear_name(best)):
                best = candidate
            if best.distinct_count > self.raw.cells.row_count / 1.5:
                break
        return best


def _choose_undated_time(candidates: list[TimeCandidate]) -> TimeCandidate | None:
    """Prefer the weeks of a schedule to the numbers of its visits, which order the rows alike."""
    best = max(candidates, key=lambda candidate: (candidate.is_certain, candidate.distinct_count), default=None)
    if best is None or best.times.dtype.kind == "M" or visits.has_uneven_spacing(best.times):
        return best
    ranks = pd.factorize(best.times, sort=True)[0]
    for other in candidates:
        if visits.has_uneven_spacing(other.times) and np.array_equal(ranks, pd.factorize(other.times, sort=True)[0]):
            return other
    return best


def infer_time(raw: RawTable, columns: list[int], options: TableOptions) -> TimeCandidate | None:
    """Return how to read the time from `options.time`, or else from some of `columns`; None if they hold no time."""
    if options.dates not in (None, "day-first", "month-first") and "%" not in options.dates:
        raise DataError(f"--dates takes day-first, month-first or a format such as %d.%m.%Y, not {options.dates!r}")
    if options.time:
        requested = [column_names.find_columns(name, raw.names)[0] for name in options.time]
        return _TimeSearch(raw, requested, options).build_requested_time()
    search = _TimeSearch(raw, columns, options)
    if options.dates and "%" in options.dates:
        for index in columns:
            if not np.isnat(dates.parse_dates(search.sample[index].head(20), options.dates)).all():
                return search.add_time_of_day(search.build_candidate({index: "date"}))
    date = search.find_best_date()
    if date and date.distinct_count > 1:
        return date
    if best := _choose_undated_time(list(search.iterate_undated_times())) or date:
        return best
    for index in columns:  # An unknown date format, which the selection of rows then reports.
        sample = search.sample[index]
        if is_named(raw.names[index], TIME, "date") and matches_majority(sample, r".*\d.*"):
            is_numeric = matches_majority(sample, cell_patterns.NUMBER)
            return None if is_numeric else search.build_candidate({index: "date"})
    return None
