"""Infer the columns that distinguish series and, in a long table, the column that names each row's variable.

The evidence is structural: a column separates rows of the same time, or its labels form blocks at whose edges the
time restarts or breaks or the values jump, or its labels alternate and each has a smoother series than all together.
"""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import special

from clwfbench.datasets.core.errors import DataError
from clwfbench.datasets.tables import column_names
from clwfbench.datasets.tables.cell_patterns import DATE, matches_majority
from clwfbench.datasets.tables.column_names import ENTITY, VARIABLE, is_identifier, is_label_name, is_named
from clwfbench.datasets.tables.frequency import compute_intervals, sort_by_series, to_numbers
from clwfbench.datasets.tables.inference.formats import ColumnProfile
from clwfbench.datasets.tables.options import format_option
from clwfbench.datasets.tables.parsing.labels import combine_codes, count_restarts
from clwfbench.datasets.tables.parsing.parser import TableParser

MIN_SERIES_LENGTH = 3  # On average.
MAX_RECORD_TYPES = 12
MAX_EVIDENCE_COLUMNS = 5
CERTAIN_P_VALUE = 2e-4
UNCERTAIN_P_VALUE = 3e-3


@dataclass(frozen=True)
class KeyCandidate:
    """A complete column of labels. `codes` has the index of each row's label."""

    column: ColumnProfile
    codes: np.ndarray = field(repr=False)
    labels: list[str] = field(repr=False)
    is_index_level: bool

    @property
    def label_count(self) -> int:
        return len(self.labels)

    @property
    def is_date(self) -> bool:
        return self.is_text and matches_majority(pd.Series(self.labels), DATE)

    @property
    def is_text(self) -> bool:
        return self.column.parsed is None

    @property
    def is_discrete(self) -> bool:
        return self.column.values is None or bool((self.column.values % 1 == 0).all())

    @cached_property
    def is_in_blocks(self) -> bool:
        return np.count_nonzero(np.diff(self.codes)) + 1 == self.label_count

    @cached_property
    def has_variable_name(self) -> bool:
        """Numbers under `quantity` or `signal` are readings, unless the name says that they are codes."""
        return is_label_name(self.column.name, VARIABLE) and (self.is_text or is_identifier(self.column.name))

    @cached_property
    def has_entity_name(self) -> bool:
        return is_label_name(self.column.name, ENTITY) or is_named(self.column.name, "id uniqueid")

    @property
    def has_key_name(self) -> bool:
        return self.is_index_level or self.has_variable_name or self.has_entity_name or is_identifier(self.column.name)


def _is_record_type(key: KeyCandidate, columns: list[ColumnProfile]) -> bool:
    """Return whether the labels determine which columns have values, as "reading" and "dose" do."""
    if key.label_count > MAX_RECORD_TYPES or key.has_variable_name or key.is_index_level:
        return False
    row_counts = np.bincount(key.codes)
    column_count = 0
    for values in (column.values for column in columns if column.values is not None):
        fractions = np.bincount(key.codes, ~np.isnan(values)) / row_counts
        if fractions.min() < 1:
            if fractions.min() > 0 or ((fractions > 0) & (fractions < 0.5)).any():
                return False
            column_count += 1
    return column_count >= 2


def _find_candidates(parser: TableParser, columns: list[ColumnProfile], max_repeats: int) -> list[KeyCandidate]:
    """Return the complete columns of few labels. Numbers must form blocks, occur once at a time, or be named as ids."""
    row_count = len(parser.rows.observations)
    candidates = []
    for column in columns:
        is_index_level = column.index < parser.raw.index_level_count
        if (values := column.values) is not None:
            if np.isnan(values).any():
                continue
            label_count = len(pd.unique(values))
            is_in_blocks = label_count == np.count_nonzero(np.diff(values)) + 1
            has_name = is_identifier(column.name) or (label_count <= 10 and is_named(column.name, ENTITY))
            is_plausible = is_index_level or is_in_blocks or label_count <= max_repeats
            if not (1 < label_count <= row_count / 2 and (is_plausible or (has_name and (values % 1 == 0).all()))):
                continue
        labels = parser.get_labels(column.unique_name)
        if labels.labels[0] != "" and 1 < len(labels.labels) <= row_count / 2:
            candidates.append(KeyCandidate(column, labels.codes, labels.labels, is_index_level))
    candidates = [key for key in candidates if not _is_record_type(key, columns)]
    return sorted(candidates, key=lambda key: (not key.has_variable_name, not key.has_key_name, not key.is_text))


def _find_separating_keys(candidates: list[KeyCandidate], cells: np.ndarray, max_repeats: int) -> list[KeyCandidate]:
    """Return keys that separate the rows with equal `cells`. Unless they form blocks, they must separate nearly all."""
    row_count = len(cells)
    keys: list[KeyCandidate] = []
    candidates = [
        key for key in candidates if key.has_key_name or key.is_in_blocks or key.label_count <= 3 * max_repeats
    ]
    while (cell_count := cells.max() + 1) < row_count:
        growths = [len(pd.unique(cells * key.label_count + key.codes)) / cell_count for key in candidates]
        sufficient = max(1.2, 0.999 * row_count / cell_count)  # To leave no repeat.
        named = []
        useful = []
        for key, growth in zip(candidates, growths, strict=True):
            if key.has_key_name and growth > (1 if key.is_in_blocks else 1.05):
                named.append((key, growth))
            # Scattered numbers may be a measurement, unless nearly each of them occurs at each time.
            if growth >= min(sufficient, 1.2 if key.is_text or key.is_in_blocks else 0.8 * key.label_count):
                useful.append((key, growth))
        if not (named or useful):
            break
        keys.append(max(named or useful, key=lambda pair: (pair[0].has_variable_name, pair[1]))[0])
        cells = combine_codes(row_count, cells, keys[-1].codes)
    is_separated = cells.max() + 1 >= 0.98 * row_count
    return [key for key in keys if is_separated or key.has_key_name or (key.is_in_blocks and key.is_discrete)]


def _get_changes(values: np.ndarray, blocks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the absolute changes between successive observed values: within the blocks, and across their edges.

    A change over a gap is scaled as that of a random walk.
    """
    observed_mask = ~np.isnan(values)
    changes = np.abs(np.diff(values[observed_mask])) / np.sqrt(np.diff(np.flatnonzero(observed_mask)))
    is_edge = np.diff(blocks[observed_mask]) != 0
    return changes[~is_edge], changes[is_edge]


def _compute_jump_p_value(values: np.ndarray, blocks: np.ndarray) -> float:
    """Return the probability of such large changes at the edges if they were changes within a block."""
    within, across = _get_changes(values, blocks)
    if len(within) < 4 or not len(across) or across.mean() <= 1.3 * within.mean():
        return 1.0
    if np.median(across) > 3 * within.max() or across.max() > 6 * within.max():
        return 0.0
    p_values = (len(within) - np.searchsorted(np.sort(within), across) + 1) / (len(within) + 1)
    return float(special.chdtrc(2 * len(across), -2 * np.log(p_values).sum()))  # Fisher's method.


def _is_continuous(values: np.ndarray, blocks: np.ndarray) -> bool:
    """Return whether the changes at the edges are far smaller than those between unrelated rows."""
    across = _get_changes(values, blocks)[1]
    return len(across) > 0 and across.mean() < 0.5 * np.nanstd(values)


def _is_calendar_label(codes: np.ndarray, times: np.ndarray | None) -> bool:
    """Return whether each label is a day, a week, a month, a year or a weekday."""
    if times is None or times.dtype.kind != "M":
        return False
    days = times.astype("datetime64[D]").astype(np.int64) + 3  # From a Monday.
    months = times.astype("datetime64[M]").astype(np.int64)
    label_count = len(pd.unique(codes))
    return any(
        len(pd.unique(unit)) == label_count == len(pd.unique(unit * (codes.max() + 1) + codes))
        for unit in (days, days // 7, days % 7, months, months // 3, months // 12)
    )


class _KeyTest:
    """Tests whether a column distinguishes series although no two rows have the same time."""

    def __init__(self, groups: np.ndarray, times: np.ndarray | None, measurements: list[np.ndarray]) -> None:
        self.groups = groups
        self.times = times
        self.clock = np.arange(len(groups)) if times is None else to_numbers(times)
        self.order = sort_by_series(self.clock, groups)
        self.measurements = measurements

    def has_separate_blocks(self, key: KeyCandidate) -> bool | None:
        """For labels that follow one another in time. None if the evidence is inconclusive."""
        blocks = key.codes[self.order]
        lengths = np.bincount(blocks)
        if not key.is_text and lengths.min() < MIN_SERIES_LENGTH and not key.has_key_name:
            return False  # A counter.
        if self.times is not None:
            within, across = _get_changes(self.clock[self.order].astype(float), blocks)
            if np.median(across) > 1.5 * np.quantile(within, 0.95):
                return True
        if key.label_count > 2 and _is_calendar_label(key.codes, self.times):
            return False
        ordered = [values[self.order] for values in self.measurements]
        p_value = min((_compute_jump_p_value(values, blocks) for values in ordered), default=1) * max(1, len(ordered))
        if p_value < UNCERTAIN_P_VALUE:
            return True if p_value < CERTAIN_P_VALUE or key.has_entity_name else None
        if any(_is_continuous(values, blocks) for values in ordered):
            return None if key.has_entity_name else False
        # The values are no evidence either way, so without a time the blocks themselves decide.
        if (
            self.times is None
            and key.label_count > 2
            and (key.is_text or key.column.index == 0 or np.ptp(lengths) == 0)
        ):
            return True
        return None if key.has_entity_name else False

    def has_smoother_series(self, key: KeyCandidate, series: np.ndarray) -> bool | None:
        """For labels that alternate. On one regular clock they are more likely a category, so the bar is higher."""
        if _is_calendar_label(key.codes, self.times):
            return False
        intervals = compute_intervals(self.clock, self.groups)
        is_regular = self.times is None or (intervals == np.median(intervals)).mean() > 0.9
        by_series = sort_by_series(self.clock, series)
        for values in self.measurements:
            separate = _get_changes(values[by_series], series[by_series])[0]
            merged = _get_changes(values[self.order], self.groups[self.order])[0]
            if len(separate) and (3 if is_regular or len(separate) < 30 else 1.3) * separate.mean() < merged.mean():
                return True
        if not is_regular:
            intervals = compute_intervals(self.clock, series)
            if (np.abs(intervals / np.median(intervals) - 1) < 0.05).mean() > 0.9:
                return True
        return None if key.has_entity_name and not is_regular else False

    def is_key(self, key: KeyCandidate, variable_count: int) -> bool | None:
        row_count = len(self.groups)
        series = combine_codes(row_count, self.groups, key.codes)
        series_count = series.max() + 1
        if series_count == self.groups.max() + 1 or MIN_SERIES_LENGTH * series_count > row_count:
            return False
        if key.is_index_level and self.times is not None:
            return True
        run_count = int(np.count_nonzero(np.diff(series[self.order]))) + 1
        is_in_blocks = bool(np.count_nonzero(np.diff(series)) + 1 == series_count)
        if key.has_variable_name:
            return is_in_blocks or run_count > row_count / 3
        if not key.is_discrete or key.is_date:
            return False
        if run_count == series_count <= key.label_count * variable_count:
            return self.has_separate_blocks(key)
        if is_in_blocks and run_count > series_count:  # The time restarts with the blocks.
            return True
        return run_count > row_count / 3 and (key.is_text or key.has_key_name) and self.has_smoother_series(key, series)


def infer_keys(
    parser: TableParser, columns: list[ColumnProfile], given_groups: np.ndarray | None, merges_repeats: bool
) -> list[KeyCandidate]:
    """Return those of `columns` that distinguish series or variables.

    Args:
        parser: With the time of each row.
        columns: The columns that have no other role.
        given_groups: The codes of the ids and the variable that the user named, if any.
        merges_repeats: Whether the user said how to aggregate rows of the same time.
    """
    times = parser.row_times
    row_count = len(parser.rows.observations)
    time_codes = np.arange(row_count) if times is None else pd.factorize(times)[0]
    max_repeats = int(np.bincount(time_codes).max())
    all_candidates = _find_candidates(parser, columns, max_repeats)
    candidates = [key for key in all_candidates if key.has_key_name or key.is_in_blocks or not merges_repeats]
    groups = np.zeros(row_count, np.int64) if given_groups is None else given_groups
    if not candidates:
        return []
    keys = _find_separating_keys(candidates, combine_codes(row_count, time_codes, groups), max_repeats)
    label_columns = {key.column.index for key in all_candidates}
    measurements = [each.values for each in columns if each.values is not None and each.index not in label_columns]
    uncertain = []
    for key in candidates:
        if key.has_variable_name or given_groups is None:
            current = combine_codes(row_count, groups, *(each.codes for each in keys))
            variable_count = max((each.label_count for each in keys if each.has_variable_name), default=1)
            decision = _KeyTest(current, times, measurements[:MAX_EVIDENCE_COLUMNS]).is_key(key, variable_count)
            if decision:
                keys.append(key)
            elif decision is None:
                uncertain.append(key)
    if uncertain and not keys:
        name = max(uncertain, key=lambda key: key.label_count).column.name
        raise DataError(
            f"cannot tell whether the column {name!r} distinguishes series. Pass {format_option('id', name)} if it "
            f"does, or {format_option('text', *(key.column.name for key in uncertain))} if the rows are one series"
        )
    return keys


def infer_variable(keys: list[KeyCandidate], measurements: list[ColumnProfile]) -> KeyCandidate | None:
    """Return the key that is named as a variable, or else a text key beside a single column named like `value`."""
    variables = [key for key in keys if key.has_variable_name]
    if (
        not variables
        and len(measurements) == 1
        and column_names.contains_word(measurements[0].name, column_names.VALUE)
    ):
        variables = [key for key in reversed(keys) if key.is_text and not key.has_key_name and key.label_count <= 100]
    return variables[0] if variables else None


def has_restarting_time(times: np.ndarray, measurements: list[ColumnProfile]) -> bool:
    """Return whether a table without ids holds several series, each of which runs through the same period."""
    runs = count_restarts(times)
    if not 0 < runs[-1] < len(times) / MIN_SERIES_LENGTH or (times[1:] == times[:-1]).any():
        return False
    by_run = pd.Series(to_numbers(times)).groupby(runs)
    common_span = by_run.max().min() - by_run.min().max()
    if by_run.size().min() < MIN_SERIES_LENGTH or common_span < 0.5 * (by_run.max() - by_run.min()).min():
        return False
    # Exports that overlap repeat the same values.
    differing = (pd.Series(column.values).groupby(times).nunique().gt(1).sum() for column in measurements)
    return any(count >= max(2, by_run.size().min() / 2) for count in differing)
