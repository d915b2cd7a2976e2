"""Apply `StructuralRule`s: select the empty cells that are not missing values."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from clwfbench.datasets.core.errors import DataError
from clwfbench.datasets.tables.cell_patterns import MONTHS, format_number
from clwfbench.datasets.tables.column_names import format_list
from clwfbench.datasets.tables.parsing.labels import LabelColumn
from clwfbench.datasets.tables.parsing.parser import Feature, TableParser
from clwfbench.datasets.tables.schema import Cycle, StructuralRule

UNCHANGED = "unchanged"  # The value of a rule that selects the rows in which a counter stands still.
CYCLE_LABELS = {
    "weekday": ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"],
    "month": [month.title() for month in MONTHS],
    "day of the month": [str(day) for day in range(1, 32)],
    "number of days to the end of the month": [str(count) for count in range(31)],
    "time of day": [f"{minute // 60:02}:{minute % 60:02}" for minute in range(1440)],
}


@dataclass(frozen=True)
class EmptinessPattern:
    """The cells of a feature in the order of series and time. All arrays have one element for each cell.

    Attributes:
        order: The position of each cell in the feature's values.
        entries: Its entry.
        steps: Its step since the start of its series.
    """

    order: np.ndarray
    entries: np.ndarray
    empty_mask: np.ndarray
    series: np.ndarray
    steps: np.ndarray

    @cached_property
    def run_ids(self) -> np.ndarray:
        """The index of each cell's run of empty, or of observed, cells within its series."""
        starts_run = (self.empty_mask[1:] != self.empty_mask[:-1]) | (self.series[1:] != self.series[:-1])
        return np.r_[0, starts_run.cumsum()]


def format_value(value: float, cycle: Cycle | None) -> str:
    return CYCLE_LABELS[cycle][int(value)] if cycle in CYCLE_LABELS else format_number(value)


def describe_rule(rule: StructuralRule) -> str:
    """Return the cells that `rule` selects, in words."""
    if rule.stride:
        return f"between its values, which come every {rule.stride} steps"
    if not rule.values:
        return "as its values are events"
    if rule.values == [".."]:
        return f"where {rule.column} has a value"
    values = format_list([text.replace("..", " to ") if rule.cycle else text for text in rule.values], 6)
    if rule.cycle:
        return f"where the {rule.cycle} is {values}{' or next to it' if rule.margin else ''}"
    return f"where {rule.column} is {values}"


def _parse_value(text: str, cycle: Cycle | None) -> float:
    try:
        return CYCLE_LABELS[cycle].index(text) if cycle in CYCLE_LABELS else float(text)
    except ValueError:
        example = format_value(5, cycle)
        raise DataError(f"a structural rule takes values such as {example!r} here, got {text!r}") from None


def _match_ranges(values: np.ndarray, ranges: list[str], cycle: Cycle | None) -> np.ndarray:
    """A range whose start is above its end wraps around, as 21:00..05:00 does."""
    distinct, inverse = (np.arange(len(CYCLE_LABELS[cycle])), values) if cycle in CYCLE_LABELS else (values, None)
    mask = np.zeros(len(distinct), bool)
    for text in ranges:
        start, end = text.split("..", 1) if ".." in text else (text, text)
        low = _parse_value(start, cycle) if start else -np.inf
        high = _parse_value(end, cycle) if end else np.inf
        mask |= (distinct >= low) & (distinct <= high) if low <= high else (distinct >= low) | (distinct <= high)
    return mask if inverse is None else mask[inverse]


def _find_off_stride(pattern: EmptinessPattern, stride: int) -> np.ndarray:
    observed_steps = pd.Series(np.where(pattern.empty_mask, np.nan, pattern.steps)).groupby(pattern.series)
    previous = (pattern.steps - observed_steps.ffill().to_numpy()) % stride
    following = (pattern.steps - observed_steps.bfill().to_numpy()) % stride
    return np.fmax(previous, following) != 0


class RuleEvaluator:
    """Evaluates rules on the entries of a table."""

    def __init__(self, parser: TableParser) -> None:
        self.parser = parser
        self._cycles: dict[str, np.ndarray] = {}

    @cached_property
    def times(self) -> np.ndarray | None:
        return self.parser.get_local_times()

    @cached_property
    def numeric_columns(self) -> dict[str, np.ndarray]:
        """The measurements that have one value for each entry, by unique name."""
        schema = self.parser.schema
        if schema.variable or schema.time.header:
            return {}
        return {feature.columns[0]: feature.values for feature in self.parser.features}

    @property
    def minutes_per_class(self) -> int:
        """The resolution of the time of day."""
        step = self.parser.axis.step
        return int(np.clip(step.size / 60, 1, 60)) if step else 1

    def get_cycle(self, cycle: Cycle) -> np.ndarray:
        """Return the value of `cycle` for each entry, as an index into its labels."""
        if cycle == "step":
            return self.parser.axis.step_indices[self.parser.axis.positions]
        if self.times is None or self.times.dtype.kind != "M":
            raise DataError(f"a structural rule has cycle = {cycle!r}, but the table has no dates")
        if cycle not in self._cycles:
            days = self.times.astype("datetime64[D]")
            if cycle == "time of day":
                minutes = (self.times - days) / np.timedelta64(1, "m")
                values = np.floor(minutes / self.minutes_per_class + 0.45) * self.minutes_per_class
                values[values >= 1440] = 0
            elif cycle == "weekday":
                values = (days.astype(np.int64) + 3) % 7
            elif cycle == "month":
                values = days.astype("datetime64[M]").astype(np.int64) % 12
            elif cycle == "day of the month":
                values = (days - days.astype("datetime64[M]")).astype(np.int64)
            else:
                values = (days.astype("datetime64[M]") + 1 - days).astype(np.int64) - 1
            self._cycles[cycle] = values.astype(np.int16)
        return self._cycles[cycle]

    def get_labels(self, name: str) -> LabelColumn:
        """Return the labels of a column by entry."""
        column = self.parser.get_labels(name)
        return LabelColumn(self.parser.expand_to_entries(column.codes), column.labels)

    def find_unchanged(self, name: str) -> np.ndarray:
        """Return the entries at which the measurement `name` equals its previous value, or its next if it has none."""
        order = np.argsort(self.parser.axis.positions, kind="stable")
        changes = pd.Series(self.numeric_columns[name][order]).groupby(self.parser.row_series[order]).diff()
        unchanged_mask = np.empty(len(order), bool)
        unchanged_mask[order] = changes.bfill(limit=1) == 0
        return unchanged_mask

    def build_pattern(self, feature: Feature) -> EmptinessPattern:
        axis = self.parser.axis
        order = np.argsort(axis.positions[feature.entries], kind="stable")
        entries = np.arange(len(axis.positions))[feature.entries][order]
        series = self.parser.expand_to_entries(self.parser.row_series)[entries]
        steps = axis.step_indices[axis.positions[entries]]
        return EmptinessPattern(order, entries, feature.get_empty_mask()[order], series, steps)

    def _match_values(self, rule: StructuralRule, values: list[str], entries: np.ndarray) -> np.ndarray:
        if rule.cycle:
            return _match_ranges(self.get_cycle(rule.cycle)[entries], values, rule.cycle)
        if rule.column in self.numeric_columns and values == [UNCHANGED]:
            return self.find_unchanged(rule.column)[entries]
        if rule.column in self.numeric_columns:
            return _match_ranges(self.numeric_columns[rule.column][entries], values, None)
        column = self.get_labels(str(rule.column))
        return np.isin(column.labels, values)[column.codes[entries]]

    def select_cells(self, rule: StructuralRule, pattern: EmptinessPattern) -> np.ndarray:
        """Return which cells of `pattern` are structurally empty under `rule`."""
        has_variable = bool(rule.cycle or rule.column)
        if sum(map(bool, (rule.stride, rule.cycle, rule.column))) > 1 or has_variable != bool(rule.values):
            raise DataError(f"a structural rule takes a stride, or a cycle or column with values, got {rule}")
        if rule.stride:
            return pattern.empty_mask & _find_off_stride(pattern, rule.stride)
        if not has_variable:
            return pattern.empty_mask
        selected = pattern.empty_mask & self._match_values(rule, rule.values, pattern.entries)
        if rule.margin:
            in_selected_run = np.bincount(pattern.run_ids, selected)[pattern.run_ids] > 0
            selected |= in_selected_run & self._match_values(rule, rule.margin, pattern.entries)
        return selected

    def compute_mask(self, feature: Feature) -> np.ndarray | None:
        """Return which of the feature's values are structurally empty, or None if it has no rule."""
        if not (rules := self.parser.get_feature_schema(feature).structural):
            return None
        pattern = self.build_pattern(feature)
        mask = np.empty(len(pattern.order), bool)
        mask[pattern.order] = np.any([self.select_cells(rule, pattern) for rule in rules], axis=0)
        return mask
