"""Infer a whole schema: the time, the formats, the series, the measurements, the grid and the empty cells."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from clwfbench.datasets.core.errors import DataError
from clwfbench.datasets.tables.column_names import find_columns, format_list
from clwfbench.datasets.tables.inference import formats, header_times, roles, sentinels, series_ids, time_steps
from clwfbench.datasets.tables.inference.declarations import Declarations
from clwfbench.datasets.tables.inference.formats import ColumnProfile
from clwfbench.datasets.tables.inference.structural import infer_structural_rules
from clwfbench.datasets.tables.inference.time_columns import infer_time
from clwfbench.datasets.tables.options import TableOptions, format_option
from clwfbench.datasets.tables.parsing.labels import combine_codes
from clwfbench.datasets.tables.parsing.numbers import split_codes
from clwfbench.datasets.tables.parsing.parser import TableParser
from clwfbench.datasets.tables.readers.raw_table import RawTable
from clwfbench.datasets.tables.schema import TableSchema

# The reasons for passing a column through that `--measure` cannot overrule.
FINAL_REASONS = "text", "empty", "censored throughout", "as requested", "no name", "label"


class SchemaInference:
    """Completes a schema section by section, while its parser caches the stages that are already determined.

    Args:
        raw: The cells.
        options: What the user specified.
        model_features: The features of a saved model, which are measurements whatever they look like.
    """

    def __init__(self, raw: RawTable, options: TableOptions, model_features: Sequence[str]) -> None:
        self.raw = raw
        self.options = options
        self.model_features = model_features
        self.declarations = Declarations.from_options(options, raw.names)
        self.declarations.below.check_names(raw.names)
        self.declarations.above.check_names(raw.names)
        self.schema = TableSchema(file=raw.file)
        self.reasons = dict.fromkeys(self.find_indices(options.text), "as requested")
        self.forced = set(self.find_indices(options.measure))
        keys = self.find_indices([*options.id, *filter(None, [options.variable])])
        assigned = [*self.reasons, *keys, *self.forced, *self.find_indices(options.time)]
        if repeated := [index for index in assigned if assigned.count(index) > 1]:
            raise DataError(f"column {raw.names[repeated[0]]!r} is given two roles")
        self.unassigned = [index for index in range(len(raw.names)) if index not in assigned]
        self.time = None if raw.array_shape else infer_time(raw, self.unassigned, options)
        time_columns = list(self.time.encodings) if self.time else []
        self.forced |= {index for index in [*self.unassigned, *time_columns] if raw.names[index] in model_features}
        self.unassigned = [index for index in self.unassigned if index not in time_columns]
        if self.time:
            self.schema.time = self.time.schema
            names = [raw.names[index] for index in time_columns]
            self.schema.time.missing = self.declarations.missing.get_values(*names)
        self.schema.time.header = self.infer_header_times()
        self.parser = TableParser(raw, self.schema, self.time.times if self.time else None)

    def find_indices(self, names: Sequence[str]) -> list[int]:
        return [index for name in dict.fromkeys(names) for index in find_columns(name, self.raw.names)]

    def infer_header_times(self) -> dict[str, str]:
        if self.raw.array_shape or self.forced:
            return {}
        if not self.time or not self.time.is_certain:
            if header := header_times.infer_header_dates(self.raw, self.unassigned, self.options.dates):
                self.unassigned += list(self.time.encodings) if self.time else []
                self.time = None
                self.schema.time = type(self.schema.time)()
            return header
        return header_times.infer_header_clock(self.raw, self.unassigned) if self.time.has_whole_days else {}

    def profile_columns(self) -> list[ColumnProfile]:
        indices = sorted({*self.unassigned, *self.forced})
        decimal = self.options.decimal or formats.infer_decimal_mark(self.parser, indices)
        self.schema.decimal = "," if decimal == "," else "."
        profiles = [formats.profile_column(self.parser, index, self.declarations) for index in indices]
        for column in profiles:
            if column.parsed is None and column.unique_name in self.schema.time.header:
                raise DataError(f"the time runs along the header, but column {column.name!r} holds text")
            if column.parsed is None and column.name in self.options.measure:
                raise DataError(f"column {column.name!r} holds text, and so cannot be a measurement")
        return profiles

    def infer_reason(self, column: ColumnProfile) -> str | None:
        if column.unique_name in self.schema.time.header:
            return None
        if column.values is not None and np.isfinite(column.values).any():
            if column.index in self.forced or self.raw.array_shape:
                return None
            if column.index < self.raw.index_level_count:
                return "index"
            if column.schema.clock and self.model_features:
                return "clock time"
        return roles.infer_passthrough_reason(column, self.raw.names, self.parser.row_times)

    def infer_keys(self, columns: list[ColumnProfile]) -> list[series_ids.KeyCandidate]:
        """Set the ids and the variable that the user named, and return the further keys that the table needs."""
        schema = self.schema
        options = self.options
        schema.ids = [
            self.raw.unique_names[find_columns(name, self.raw.names)[0]] for name in dict.fromkeys(options.id)
        ]
        if options.variable:
            schema.variable = self.raw.unique_names[find_columns(options.variable, self.raw.names)[0]]
        if self.raw.array_shape or (schema.time.header and not schema.time.columns):
            return []
        given = [self.parser.get_key(name).codes for name in [*schema.ids, *filter(None, [schema.variable])]]
        groups = combine_codes(len(self.parser.rows.observations), *given) if given else None
        return series_ids.infer_keys(self.parser, columns, groups, bool(options.repeated))

    def infer_roles(self) -> None:
        """Assign each column to the ids, the variable, the measurements or the passthrough columns."""
        schema = self.schema
        parser = self.parser
        columns = self.profile_columns()
        reasons = {column.index: self.infer_reason(column) for column in columns}
        candidates = [each for each in columns if reasons[each.index] in (None, "text", "id", "index")]
        keys = self.infer_keys([each for each in candidates if each.name not in self.options.measure])
        schema.ids = [*schema.ids, *(key.column.unique_name for key in keys)]
        times = parser.row_times
        if self.time and not self.time.is_certain and self.has_repeated_times():
            # Hours or months that recur: the rows are the steps.
            self.reasons |= dict.fromkeys(self.time.encodings.keys() - self.forced, "part of the date")
            self.time = None
            parser.remove_time()
            del columns, candidates, keys
            self.infer_roles()
            return
        columns = [each for each in columns if each.index in self.forced or each.unique_name not in schema.ids]
        if schema.time.header:
            reasons = {each.index: None if each.unique_name in schema.time.header else "label" for each in columns}
        else:
            reasons |= {
                each.index: "constant" for each in columns if not reasons[each.index] and self.is_constant(each)
            }
        if all(reasons[column.index] for column in columns):  # Then a constant is the measurement.
            reasons |= {index: None for index, reason in reasons.items() if reason == "constant"}
        self.reasons |= {column.index: reason for column in columns if (reason := reasons[column.index])}
        measurements = [column for column in columns if not reasons[column.index]]
        formats.check_words(measurements, self.raw)
        schema.measurements = {column.unique_name: column.schema for column in measurements}
        may_be_long = not schema.variable and not any(column.name in self.model_features for column in measurements)
        if may_be_long and (variable := series_ids.infer_variable(keys, measurements)):
            schema.variable = variable.column.unique_name
            schema.ids = [name for name in schema.ids if name != schema.variable]
        if times is not None and not (schema.ids or schema.variable or self.options.repeated):
            schema.split_at_restarts = series_ids.has_restarting_time(times, measurements)
        parser.set_rows(parser.rows)
        for name in set(self.raw.unique_names) - schema.measurements.keys():
            parser.discard_numbers(name)

    def has_repeated_times(self) -> bool:
        groups = self.parser.row_groups
        return pd.Series(self.parser.row_times).groupby(groups).nunique().sum() < len(groups)

    def is_constant(self, column: ColumnProfile) -> bool:
        if column.parsed is None or column.index in self.forced or self.raw.array_shape:
            return False
        codes = split_codes(self.declarations.missing.get_values(column.name, None))[0]
        values = column.parsed.values
        return roles.is_constant(values, self.parser.row_groups) and not np.isin(values, codes).any()

    def check_measurements(self) -> None:
        features = self.parser.features if self.schema.measurements else []
        if any(not np.isnan(feature.values).all() for feature in features):
            return
        names = self.raw.names
        columns = [f"{names[index]!r} ({reason})" for index, reason in self.reasons.items()]
        columns += [f"{feature.name!r} (empty)" for feature in features]
        message = f"the table has no column of measurements, only {format_list(columns) or 'its time and ids'}"
        if numeric := [index for index, reason in self.reasons.items() if reason not in FINAL_REASONS]:
            message += f"; to impute one, pass {format_option('measure', names[numeric[-1]])}"
        raise DataError(message)

    def run(self) -> TableParser:
        """Return the parser, whose `schema` is complete."""
        parser = self.parser
        self.infer_roles()
        names = self.raw.unique_names
        active = {*self.schema.time.columns, *self.schema.ids, self.schema.variable, *self.schema.measurements}
        reasons = {names[index]: reason for index, reason in sorted(self.reasons.items())}
        self.schema.passthrough = {name: reason for name, reason in reasons.items() if name not in active}
        sentinels.assign_missing_codes(parser, self.declarations)
        time_steps.infer_grid_column(parser, self.options)
        parser.drop_unused_rows()
        sentinels.check_undeclared_sentinels(parser, self.declarations)
        self.check_measurements()
        time_steps.infer_grid(parser, self.options)
        infer_structural_rules(parser, self.options)
        return parser
