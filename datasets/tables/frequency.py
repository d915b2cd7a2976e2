"""The step between the times of a table, and the index of each time on the grid of steps."""

import re
from dataclasses import dataclass
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np
import pandas as pd

from clwfbench.datasets.core.errors import DataError

HOUR = 3600.0
DAY = 86400.0
MONTH = 2_629_746.0  # The mean length.
UNITS = {"D": DAY, "h": HOUR, "min": 60.0, "s": 1.0, "ms": 1e-3, "us": 1e-6}
MAX_JITTER = 0.21  # The fraction of a step by which the interval between two rows may deviate.


@dataclass(frozen=True)
class TimeStep:
    """The interval between steps: in seconds if the table has dates, else in the units of its time column."""

    size: float
    has_dates: bool

    @classmethod
    def from_text(cls, text: str, has_dates: bool) -> "TimeStep":
        calendar = re.fullmatch(r"(\d*) ?(months?|mo|M[SE]?|quarters?|Q[SE]?|years?|Y[SE]?|y)", text.strip())
        duration = re.fullmatch(rf"([\d.]+(?:e[-+]\d+)?)({'|'.join(UNITS)})", text)
        try:
            if not has_dates:
                size = float(text)
            elif calendar:
                size = int(calendar[1] or 1) * {"m": 1, "q": 3, "y": 12}[calendar[2][0].lower()] * MONTH
            elif duration:
                size = float(duration[1]) * UNITS[duration[2]]
            elif text[-1:].isalpha() or ":" in text:
                size = pd.Timedelta(re.sub(r"(?<=\d)d$", "D", text)) / pd.Timedelta(seconds=1)
            else:
                size = 0
        except ValueError:
            size = 0
        if not 0 < size < np.inf:
            expected = (
                "duration such as 10min, 1h, 1D or 1month" if has_dates else "number, since the times are numbers"
            )
            raise DataError(f"the step must be a positive {expected}, not {text!r}")
        return cls(size, has_dates)

    @property
    def month_count(self) -> int:
        return round(self.size / MONTH) if self.has_dates and self.size % MONTH == 0 else 0

    def __str__(self) -> str:
        """In the format of `from_text`."""
        if not self.has_dates:
            return f"{self.size:.9g}"
        if months := self.month_count:
            count, unit = (months // 12, "year") if months % 12 == 0 else (months, "month")
            return f"{count}{unit}" if count == 1 else f"{count}{unit}s"
        divisors = (unit for unit, size in UNITS.items() if round(self.size / size, 9) % 1 == 0 and self.size >= size)
        unit = next(divisors, "s")
        return f"{self.size / UNITS[unit]:.12g}{unit}"


def to_numbers(times: np.ndarray, by_month: bool = False) -> np.ndarray:
    """Return dates as seconds since the first, or with `by_month` as multiples of `MONTH`."""
    if times.dtype.kind != "M":
        return times
    if by_month:
        return times.astype("datetime64[M]").astype(np.int64) * MONTH
    return (times - times.min()) / np.timedelta64(1, "s")


def sort_by_series(values: np.ndarray, series: np.ndarray) -> np.ndarray:
    """Return the stable order by series and then by value."""
    is_sorted = (series[1:] > series[:-1]) | ((series[1:] == series[:-1]) & (values[1:] >= values[:-1]))
    return np.arange(len(values)) if is_sorted.all() else np.lexsort((values, series))


def compute_intervals(times: np.ndarray, series: np.ndarray) -> np.ndarray:
    """Return the intervals between the successive times of each series."""
    values = to_numbers(times)
    order = sort_by_series(values, series)
    return np.diff(values[order])[np.diff(series[order]) == 0]


def to_standard_time(times: np.ndarray, series: np.ndarray, zone: str) -> np.ndarray:
    """Return local `times` without the summer time of `zone`. A time that does not exist there becomes NaT."""
    try:
        zone_info = ZoneInfo(zone)
    except (ZoneInfoNotFoundError, ValueError):
        raise DataError(f"summer_time_zone must be a zone such as Europe/Berlin, got {zone!r}") from None
    differences = np.diff(times)
    is_ascending = (differences > np.timedelta64(0)).sum() >= (differences < np.timedelta64(0)).sum()
    is_repeat = pd.DataFrame({"series": series, "time": times}).duplicated(keep="first" if is_ascending else "last")
    localized = pd.DatetimeIndex(times).tz_localize(zone_info, ambiguous=~is_repeat.to_numpy(), nonexistent="NaT")
    offsets = times - localized.tz_convert(None).to_numpy()
    return times - (offsets - np.nanmin(offsets))


def compute_step_indices(times: np.ndarray, series: np.ndarray, step: TimeStep, round_to_step: bool) -> np.ndarray:
    """Return the number of steps from the start of its series to each time.

    With `round_to_step`, each time is rounded to the grid. Otherwise steps are counted from row to row, so that the
    drift of a clock does not accumulate.
    """
    values = to_numbers(times, by_month=step.month_count > 0)
    if not round_to_step:
        order = sort_by_series(values, series)
        counts = np.empty(len(values))
        counts[order] = np.r_[0, np.rint(np.diff(values[order]) / step.size).cumsum()]
        values = counts * step.size
    elapsed = values - pd.Series(values).groupby(series).transform("min").to_numpy()
    if elapsed.max() / step.size > 2**53:
        raise DataError(f"the step {step} is too short for these times")
    return np.rint(elapsed / step.size).astype(np.int64)


def find_off_grid(intervals: np.ndarray, step_size: float) -> np.ndarray:
    """Return which intervals are not multiples of the step. After a long outage a logger may resume at any time."""
    steps = intervals / step_size
    return (np.abs(steps - np.maximum(1, np.rint(steps))) > MAX_JITTER) & (steps < 10)


def find_event_rows(times: np.ndarray, series: np.ndarray, anchor_mask: np.ndarray, step: TimeStep) -> np.ndarray:
    """Return a mask of the rows that lie between, or repeat, the steps of the rows in `anchor_mask`."""
    steps = to_numbers(times) / step.size
    order = np.lexsort((~anchor_mask, steps, series))
    anchors = pd.Series(np.where(anchor_mask, steps, np.nan)[order]).groupby(series[order])
    distances = np.stack([steps[order] - anchors.ffill(), anchors.bfill() - steps[order]])
    nearest = np.fmin(*distances)
    intervals = compute_intervals(steps[anchor_mask], series[anchor_mask])
    jitter = np.abs(intervals - np.rint(intervals))[intervals < 10].max(initial=0)
    is_event = (np.rint(nearest) == 0) | (np.abs(nearest - np.rint(nearest)) > 1.5 * jitter + 1e-6)
    event_mask = np.empty(len(times), bool)
    event_mask[order] = is_event
    return event_mask & ~anchor_mask
