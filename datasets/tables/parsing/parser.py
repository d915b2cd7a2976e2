"""`TableParser`: the rows, series and features of a table under a schema."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from clwfbench.datasets.core.errors import DataError
from clwfbench.datasets.tables import frequency, grid
from clwfbench.datasets.tables.cell_patterns import format_number
from clwfbench.datasets.tables.options import format_option
from clwfbench.datasets.tables.parsing.labels import LabelColumn, combine_codes, count_restarts
from clwfbench.datasets.tables.parsing.numbers import ParsedColumn, parse_column, split_codes
from clwfbench.datasets.tables.parsing.rows import RowSelection, select_rows
from clwfbench.datasets.tables.parsing.times import parse_header_times, parse_times
from clwfbench.datasets.tables.readers.raw_table import RawTable, check_size
from clwfbench.datasets.tables.schema import HEADER_FEATURE, FeatureSchema, MeasurementSchema, TableSchema

MAX_MAGNITUDE = 1e100


@dataclass
class Feature:
    """One column of the grid.

    Attributes:
        columns: The unique names of its columns: one, unless the time runs along the header.
        entries: The entries for which it has a value or an empty cell.
        values: One for each of `entries`.
        bounds: Its censored cells, as in `ParsedColumn`, indexed by position in `values`.
        code_counts: The number of cells that hold each missing code.
    """

    name: str
    columns: list[str]
    entries: np.ndarray | slice = field(repr=False)
    values: np.ndarray = field(repr=False)
    bounds: pd.DataFrame | None = field(default=None, repr=False)
    code_counts: dict[str, int] = field(default_factory=dict)

    def get_empty_mask(self) -> np.ndarray:
        """Return which cells hold neither a value nor a censored value."""
        empty_mask = np.isnan(self.values)
        if self.bounds is not None:
            empty_mask[self.bounds.index] = False
        return empty_mask


class TableParser:
    """Applies `schema` to `raw`, and caches each stage.

    Inference completes the schema section by section and reads only the stages that are already determined, so a
    table is parsed once. An entry has one time and one series: it is an observation row, or a cell if the time runs
    along the header.
    """

    def __init__(self, raw: RawTable, schema: TableSchema, row_times: np.ndarray | None = None) -> None:
        """`row_times` is the result of `parse_times`, if the caller already has it."""
        self.raw = raw
        self.schema = schema
        self._columns: dict[str, tuple[tuple[object, ...], ParsedColumn]] = {}
        self._labels: dict[str, LabelColumn] = {}
        self._row_times = parse_times(raw, schema.time) if row_times is None and schema.time.columns else row_times
        self.rows = select_rows(raw, schema.time, self._row_times)

    def set_rows(self, rows: RowSelection) -> None:
        if not np.array_equal(rows.observations, self.rows.observations):
            self._columns.clear()
            self._labels.clear()
        self.rows = rows
        for stage in "row_groups", "row_series":
            self.__dict__.pop(stage, None)

    def remove_time(self) -> None:
        """Continue with the rows as the steps."""
        self.schema.time = type(self.schema.time)()
        self._row_times = None
        self.set_rows(select_rows(self.raw, self.schema.time, None))

    def get_cells(self, name: str) -> pd.Series:
        """Return a column's cells in the observation rows."""
        cells = self.raw.cells.get_column(self.raw.get_index(name))
        return cells if len(cells) == len(self.rows.observations) else cells.iloc[self.rows.observations]

    def parse_numbers(self, name: str, schema: MeasurementSchema, cells: pd.Series | None = None) -> ParsedColumn:
        """`cells` are those of `get_cells`, if the caller already has them."""
        key = schema.prefix, schema.suffix, schema.clock, dict(schema.censored), split_codes(schema.missing)[1]
        if name not in self._columns or self._columns[name][0] != key:
            cells = self.get_cells(name) if cells is None else cells
            self._columns[name] = key, parse_column(cells, self.schema.decimal, schema)
        return self._columns[name][1]

    def discard_numbers(self, name: str) -> None:
        self._columns.pop(name, None)

    def get_labels(self, name: str) -> LabelColumn:
        if name not in self._labels:
            self._labels[name] = LabelColumn.from_cells(self.get_cells(name))
        return self._labels[name]

    def get_key(self, name: str) -> LabelColumn:
        """Return the labels of an id or variable column, which must have one in every row."""
        column = self.get_labels(name)
        if column.labels[0] == "":
            number = self.raw.get_row_number(self.rows.observations[column.codes.argmin()])
            raise DataError(f"row {number} has no {name!r}")
        return column

    @property
    def row_times(self) -> np.ndarray | None:
        return None if self._row_times is None else self._row_times[self.rows.observations]

    @cached_property
    def row_series(self) -> np.ndarray:
        rows = self.rows.observations
        if self.raw.array_shape and len(self.raw.array_shape) == 3:
            return rows // self.raw.array_shape[1]
        if self.schema.time.header and not self.schema.time.columns:
            return np.arange(len(rows))
        codes = [self.get_key(name).codes for name in self.schema.ids]
        if self.schema.split_at_restarts:
            if self.row_times is None:
                raise DataError("split_at_restarts needs time.columns")
            codes.append(count_restarts(self.row_times))
        return combine_codes(len(rows), *codes)

    @cached_property
    def row_groups(self) -> np.ndarray:
        """The series and, in a long table, its variable."""
        if not self.schema.variable:
            return self.row_series
        return combine_codes(len(self.row_series), self.row_series, self.get_key(self.schema.variable).codes)

    def get_series_labels(self) -> list[str]:
        first_rows = np.unique(self.row_series, return_index=True)[1]
        if self.schema.split_at_restarts or (self.schema.time.header and not self.schema.time.columns):
            return [f"row {self.raw.get_row_number(row)}" for row in self.rows.observations[first_rows]]
        keys = [self.get_key(name) for name in self.schema.ids]
        return [" / ".join(key.labels[key.codes[row]] for key in keys) for row in first_rows]

    def get_observed_mask(self, name: str) -> np.ndarray:
        """Return the rows in which the measurement `name` has a value or a censored value."""
        schema = self.schema.measurements[name]
        column = self.parse_numbers(name, schema)
        observed_mask = ~np.isnan(column.values) & ~np.isin(column.values, split_codes(schema.missing)[0])
        if column.bounds is not None:
            observed_mask[column.bounds.index] = True
        return observed_mask

    def drop_unused_rows(self) -> None:
        """Pass through the event rows between the steps, and the rows that would be series without a value."""
        time = self.schema.time
        if time.header and not time.columns:
            is_used = np.any([self.get_observed_mask(name) for name in time.header], axis=0)
            self.set_rows(self.rows.drop_rows(self.rows.observations[~is_used], "without a value", self.raw))
        elif time.grid_column and time.step and (times := self.row_times) is not None:
            step = frequency.TimeStep.from_text(time.step, times.dtype.kind == "M")
            is_event = frequency.find_event_rows(times, self.row_series, self.get_observed_mask(time.grid_column), step)
            reason = f"between the steps with no {time.grid_column}"
            self.set_rows(self.rows.drop_rows(self.rows.observations[is_event], reason, self.raw))
        if not len(self.rows.observations):
            raise DataError("the table has no values")

    @property
    def entries_per_row(self) -> int:
        return len(self.schema.time.header) or 1

    def expand_to_entries(self, row_values: np.ndarray) -> np.ndarray:
        return np.repeat(row_values, self.entries_per_row) if self.schema.time.header else row_values

    def get_local_times(self) -> np.ndarray | None:
        """Return the time of each entry, as written."""
        times = self.row_times
        if not self.schema.time.header:
            return times
        header_times = parse_header_times(self.schema.time)
        if times is None:
            return np.tile(header_times, len(self.rows.observations))
        return (times[:, None] + header_times).ravel()

    def get_standard_times(self) -> np.ndarray | None:
        times = self.get_local_times()
        if times is None or not (zone := self.schema.time.summer_time_zone):
            return times
        standard = frequency.to_standard_time(times, self.expand_to_entries(self.row_groups), zone)
        if np.isnat(standard).any():
            raise DataError(f"the time {times[np.isnat(standard)][0]} does not exist in summer_time_zone {zone}")
        return standard

    def _get_checked_numbers(self, name: str) -> ParsedColumn:
        column = self.parse_numbers(name, self.schema.measurements[name])
        if len(column.words):
            raise DataError(
                f"row {self.raw.get_row_number(column.words.index[0])}, column {name!r} has {column.words.iloc[0]!r}, "
                "which is not a value; add it to `missing` or `censored` of that measurement in the schema"
            )
        return column

    def _iterate_sources(self) -> Iterator[tuple[str, list[str], ParsedColumn]]:
        """Yield the name, the columns and the values by entry of each measurement."""
        if not (names := list(self.schema.time.header)):
            for name in sorted(self.schema.measurements, key=self.raw.get_index):
                yield self.raw.names[self.raw.get_index(name)], [name], self._get_checked_numbers(name)
            return
        columns = [self._get_checked_numbers(name) for name in names]
        stacked = ParsedColumn(np.column_stack([column.values for column in columns]).ravel())
        bounds = [
            column.bounds.set_axis(column.bounds.index * len(names) + index)
            for index, column in enumerate(columns)
            if column.bounds is not None
        ]
        stacked.bounds = pd.concat(bounds).sort_index() if bounds else None
        stacked.code_counts = pd.DataFrame([column.code_counts for column in columns]).sum().astype(int).to_dict()
        yield HEADER_FEATURE, names, stacked

    def iterate_raw_features(self) -> Iterator[Feature]:
        """Yield the features with their numeric missing codes still in place."""
        if not self.schema.variable:
            for name, columns, parsed in self._iterate_sources():
                yield Feature(name, columns, slice(None), parsed.values, parsed.bounds, dict(parsed.code_counts))
            return
        variable = self.get_key(self.schema.variable)
        is_single = bool(self.schema.time.header) or len(self.schema.measurements) == 1
        check_size(1, len(variable.labels) * (1 if is_single else len(self.schema.measurements)))
        codes = self.expand_to_entries(variable.codes)
        entries_by_code = pd.Series(codes).groupby(codes).indices
        for name, columns, parsed in self._iterate_sources():
            for code, entries in entries_by_code.items():
                label = variable.labels[code] if is_single else f"{variable.labels[code]} {name}"
                feature = Feature(label, columns, entries, parsed.values[entries])
                if parsed.bounds is not None and len(bounds := parsed.bounds[codes[parsed.bounds.index] == code]):
                    feature.bounds = bounds.set_axis(np.searchsorted(entries, bounds.index))
                yield feature

    def get_feature_schema(self, feature: Feature) -> FeatureSchema:
        """Return the section of the schema that belongs to `feature` alone."""
        if self.schema.variable or self.schema.time.header:
            return self.schema.variables.setdefault(feature.name, FeatureSchema())
        return self.schema.measurements[feature.columns[0]]

    def _remove_codes(self, feature: Feature) -> Feature:
        codes = [*self.get_feature_schema(feature).missing, *self.schema.measurements[feature.columns[0]].missing]
        for code in dict.fromkeys(split_codes(codes)[0]):
            if (is_code := feature.values == code).any():  # Otherwise a frame's column needs no copy.
                feature.code_counts[format_number(code)] = int(is_code.sum())
                feature.values = np.where(is_code, np.nan, feature.values)
        if (too_large := feature.values[np.abs(feature.values) > MAX_MAGNITUDE]).size:
            option = format_option("missing", *map(format_number, np.unique(too_large)[:10]))
            raise DataError(
                f"column {feature.name!r} has {too_large[0]}, which is too large; if it means no value, pass {option}"
            )
        return feature

    @cached_property
    def features(self) -> list[Feature]:
        """Including those that have no value. The parsed columns are released, since the grid needs the memory."""
        features = []
        for feature in self.iterate_raw_features():
            features.append(self._remove_codes(feature))
            self.discard_numbers(feature.columns[0])
        self._columns.clear()
        return features

    @cached_property
    def axis(self) -> grid.TimeAxis:
        series = self.expand_to_entries(self.row_series)
        groups = self.expand_to_entries(self.row_groups)
        return grid.build_axis(self.get_standard_times(), series, groups, len(self.features), self.schema.time)
