"""Times that the series of a panel share: a numeric schedule, or labels such as "Baseline" and "Week 12"."""

import re
import unicodedata

import numpy as np
import pandas as pd

from clwfbench.datasets.tables.cell_patterns import has_numeric_dtype, is_na, match_cells, to_text
from clwfbench.datasets.tables.column_names import contains_word
from clwfbench.datasets.tables.parsing.dates import parse_date_part
from clwfbench.datasets.tables.readers.raw_table import RawTable

MAX_SCHEDULE_LENGTH = 500
MINUTES_PER_UNIT = {"minute": 1, "hour": 60, "day": 1440, "week": 7 * 1440, "month": 30 * 1440, "year": 360 * 1440}
UNIT_PATTERNS = {
    "minute": "min(?:ute)?s?",
    "hour": "h(?:ou)?rs?|h",
    "day": "days?|dy|d|tag|jour",
    "week": "w(?:ee)?ks?|w|woche|semaine",
    "month": "months?|mos?|mths?|m|monat|mois",
    "year": "y(?:ea)?rs?|y",
    "cycle": "cycle|c",
    "visit": "visit|v|wave|session|time ?point|tp|t|round|period",
}
UNIT = "|".join(f"(?P<{unit}>{pattern})" for unit, pattern in UNIT_PATTERNS.items())
UNIT_THEN_NUMBER = re.compile(rf"(?<![a-z])(?:{UNIT})(?:[ _.#]*|-)(?P<number>(?:(?<=[ _])-)?\d+(?:\.\d+)?)")
NUMBER_THEN_UNIT = re.compile(rf"(?<![\w.])(?P<number>-?\d+(?:\.\d+)?)[ _-]?(?:{UNIT})(?![a-z])")
# Labels without a number, in chronological order.
LABELS_BEFORE = [r"scr(?:een(?:ing)?)?|enrol+ment", r"run.?in", r"base.?line|bl|randomi[sz]ation|pre(?:.?\w+)?"]
LABELS_AFTER = [r"end of treatment|eot", r"end of (?:study|trial)|eos|final(?: visit)?", r"(?:safety )?follow.?up|fu"]
SCHEDULE_WORDS = "day days week weeks month months hour hours visit visitnum visitdy avisitn ady"


def has_uneven_spacing(times: np.ndarray) -> bool:
    distinct = np.unique(times[pd.notna(times)])
    return times.dtype.kind != "M" and len(np.unique(np.diff(distinct).round(9))) > 1


def is_crossed(labels: pd.Series, times: np.ndarray) -> bool:
    """Return whether most labels occur at most times, and each pair equally often, as subjects do at visits."""
    pairs = pd.DataFrame({"label": labels.to_numpy(), "time": times}).dropna()
    label_count = pairs["label"].nunique()
    time_count = pairs["time"].nunique()
    if label_count < 2 or label_count * time_count > 2 * len(pairs):
        return False
    counts = pairs.value_counts()
    return 2 * len(counts) >= label_count * time_count and (counts == counts.max()).mean() >= 0.8


def has_crossed_column(raw: RawTable, times: np.ndarray) -> bool:
    """Return whether some column of `raw` can be the series id of a panel with these times."""
    sample = raw.cells.sample
    is_complete_sample = len(sample) == raw.cells.row_count
    max_label_count = 2 * raw.cells.row_count / pd.Series(times).nunique()
    columns = [index for index in sample if 1 < sample[index].nunique() <= max_label_count]
    if not is_complete_sample:  # Only ids that are text or integers justify reading a whole column.
        columns = [index for index in columns if not to_text(sample[index]).str.contains(r"\d[.,]\d*[1-9]").any()]
    return any(is_crossed(raw.cells.get_column(index), times) for index in columns[:10])


def _has_restarts_with_blocks(raw: RawTable, values: np.ndarray) -> bool:
    """Return whether `values`, of the leading rows, rise within each block of some column and fall between them."""
    restarts = np.diff(values) < 0
    if restarts.sum() < 2 or 3 * restarts.sum() > len(values):
        return False
    codes = (pd.factorize(column.head(len(values)))[0] for _, column in raw.cells.sample.items())
    return any(((np.diff(each) != 0) == restarts).all() for each in codes)


def is_schedule(raw: RawTable, index: int, has_time_name: bool) -> bool:
    """Return whether a column of numbers holds times, such as weeks 0, 2, 4, 8, that several series share."""
    sample = parse_date_part(raw.cells.sample[index])
    sample = sample[: len(sample) - np.isnan(sample)[::-1].argmin()]
    if np.isnan(sample).any() or len(np.unique(sample)) > min(MAX_SCHEDULE_LENGTH, len(sample) / 2):
        return False
    has_time_name |= contains_word(raw.names[index], SCHEDULE_WORDS)
    restarts = _has_restarts_with_blocks(raw, sample)
    if not (has_time_name or (restarts and has_uneven_spacing(sample))):
        return False
    times = parse_date_part(raw.cells.get_column(index))
    return pd.Series(times).nunique() >= 3 and ((has_time_name and restarts) or has_crossed_column(raw, times))


def _normalize_label(label: str) -> str:
    return unicodedata.normalize("NFKC", label).lower().rstrip(".")


def _parse_label(label: str) -> dict[str, float]:
    """Return the number of each unit in a label, as {"cycle": 2, "day": 8}."""
    text = _normalize_label(label)
    pattern = UNIT_THEN_NUMBER if UNIT_THEN_NUMBER.search(text) and not re.match(r"-?\d", text) else NUMBER_THEN_UNIT
    if re.search(r"\d|unsched", pattern.sub("", text)):
        return {}
    matches = pattern.finditer(text)
    return {next(unit for unit in UNIT_PATTERNS if match[unit]): float(match["number"]) for match in matches}


def _combine_units(numbers: pd.DataFrame) -> pd.Series:
    """Return the time of each label in the smallest unit that occurs. `numbers` has a column for each unit."""
    units = [unit for unit in MINUTES_PER_UNIT if unit in numbers]
    if not units or ("visit" in numbers and numbers["visit"].notna().all() and numbers[units].isna().all(axis=1).any()):
        return numbers["visit" if "visit" in numbers else "cycle"].dropna()
    sizes = pd.Series(MINUTES_PER_UNIT)[units] / MINUTES_PER_UNIT[units[0]]
    times = (numbers[units] * sizes).sum(axis=1, min_count=1).dropna()
    times = times if units[0] != "week" else times.where(numbers["week"].notna(), times.round())
    if "cycle" in numbers:  # The length of a cycle is unknown: assume the least whole number of weeks.
        times += (numbers["cycle"].fillna(1)[times.index] - 1) * 7 * np.ceil(times.max() / 7)
    return times


def _add_unnumbered_labels(times: dict[str, float], labels: list[str]) -> dict[str, float]:
    """Place labels such as "Baseline" before the numbered ones, and labels such as "Follow-up" after them."""
    intervals = np.diff(np.unique(list(times.values())))
    unnumbered = [label for label in labels if label not in times]
    for pattern in reversed(LABELS_BEFORE):
        first = min(times.values())
        time = 0.0 if first > 0 else float(first - intervals[0])
        times |= {label: time for label in unnumbered if re.fullmatch(pattern, _normalize_label(label))}
    for pattern in LABELS_AFTER:
        time = float(max(times.values()) + intervals[-1])
        times |= {label: time for label in unnumbered if re.fullmatch(pattern, _normalize_label(label))}
    return dict(sorted(times.items(), key=lambda item: item[1]))


def infer_label_times(raw: RawTable, index: int, has_time_name: bool) -> dict[str, float]:
    """Return the time of each label of a column such as "Baseline", "Week 2", "Week 12"; empty for other columns."""
    if has_numeric_dtype(raw.cells.sample[index]):
        return {}
    sample = to_text(raw.cells.sample[index])
    if not match_cells(sample, r".*[a-z].*").mean() > 0.5 or not any(map(_parse_label, sample.unique()[:10])):
        return {}
    text = to_text(raw.cells.get_column(index))
    labels = text[~is_na(text)].unique().tolist()
    if len(labels) > 10 * MAX_SCHEDULE_LENGTH:
        return {}
    numbered = _combine_units(pd.DataFrame([_parse_label(label) for label in labels], labels)).to_dict()
    if len(set(numbered.values())) < 2:
        return {}
    times = _add_unnumbered_labels(numbered.copy(), labels)
    if text.isin(times).mean() < 0.7:
        return {}
    # M1 or T2 may be a machine or a turbine, so a single letter needs further evidence.
    has_unit_word = any(re.search(r"[a-z]{2}|^\d", label.lower()) for label in numbered)
    has_time_name |= contains_word(raw.names[index], SCHEDULE_WORDS, "timepoint avisit")
    is_uneven = text.ne(text.shift()).sum() > len(labels) and has_uneven_spacing(np.array([*times.values()]))
    return times if has_unit_word or has_time_name or is_uneven or len(times) > len(numbered) else {}
