"""`load_table`: a user's table as series of features on a regular grid, whatever its layout."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

from clwfbench.datasets.core.errors import DataError
from clwfbench.datasets.tables import grid
from clwfbench.datasets.tables.column_names import find_columns, format_list
from clwfbench.datasets.tables.inference.schema_inference import SchemaInference
from clwfbench.datasets.tables.options import ALL_COLUMNS, FILE_OPTIONS, TableOptions
from clwfbench.datasets.tables.parsing.numbers import MINUTES_PER_DAY, is_circular
from clwfbench.datasets.tables.parsing.parser import Feature, TableParser
from clwfbench.datasets.tables.parsing.rows import RowSelection
from clwfbench.datasets.tables.parsing.structural import RuleEvaluator
from clwfbench.datasets.tables.readers.files import read_file
from clwfbench.datasets.tables.readers.raw_table import RawTable
from clwfbench.datasets.tables.schema import MeasurementSchema, StructuralRule, TableSchema

NO_CELL = -1


@dataclass(frozen=True)
class CensoredCells:
    """Cells of the grid whose value is known only to lie in [lower, upper], sorted by row and then by feature.

    The grid has NaN in them. They are in `impute_mask` only if the user declared their text missing.
    """

    rows: np.ndarray
    features: np.ndarray
    lower: np.ndarray
    upper: np.ndarray


@dataclass(frozen=True)
class EmptyCells:
    """The cells without a value in one measurement column.

    Attributes:
        rows: Their rows in the `RawTable`, ascending.
        cells: Their indices in the flattened grid, or `NO_CELL` for those that stay empty.
    """

    rows: np.ndarray = field(repr=False)
    cells: np.ndarray = field(repr=False)


@dataclass(frozen=True)
class CellMapping:
    """The way back from the grid to the user's cells, and what the summary reports about them.

    Attributes:
        empty_cells: By the index of each measurement column, ascending.
        censored_columns: The indices of the columns that have censored cells.
        code_counts: By missing code and then by feature, the number of cells that held the code.
        structural: The name, the rules and the number of structurally empty cells of each feature that has any.
    """

    raw: RawTable
    rows: RowSelection
    axis: grid.TimeAxis
    empty_cells: dict[int, EmptyCells]
    censored_columns: set[int]
    code_counts: dict[str, dict[str, int]]
    structural: list[tuple[str, list[StructuralRule], int]]


@dataclass(frozen=True)
class GriddedTable:
    """A table on a regular grid. The series follow one another along the rows.

    Attributes:
        grid: (steps of all series, features), with NaN for no value.
        impute_mask: The cells of `grid` to impute: those for which the user's table has a missing value.
        features: The name of each feature.
        series: The label of each series.
        sizes: The number of steps in each series.
        step_indices: For each row, the steps since the start of its series. They jump where an outage was truncated.
        times: The time of each row, if the table has dates.
        step_seconds: The step, if the table has dates.
        merged: The rows whose values may be means of several observations, with `repeated="mean"`.
        passthrough_columns: The columns that are copied unchanged, and the features that have no value.
        schema: The schema by which the table was read.
        structural_mask: The structurally empty cells of `grid`, if there are any.
        censored: The censored cells, if there are any.
        periods: The period of each circular feature, by name. Clock times are in minutes.
        series_constants: The value in each series, by name, of the numeric columns that are passed through as constant.
    """

    grid: np.ndarray
    impute_mask: np.ndarray
    features: list[str]
    series: list[str]
    sizes: list[int]
    step_indices: np.ndarray
    times: np.ndarray | None
    step_seconds: float | None
    merged: np.ndarray | None
    passthrough_columns: list[str]
    schema: TableSchema
    _mapping: CellMapping | None = field(repr=False)
    structural_mask: np.ndarray | None = None
    censored: CensoredCells | None = None
    periods: dict[str, float] = field(default_factory=dict)
    series_constants: dict[str, np.ndarray] = field(default_factory=dict)

    @property
    def mapping(self) -> CellMapping:
        """The way back to the user's cells."""
        assert self._mapping, "the mapping was stripped"
        return self._mapping

    def strip_mapping(self) -> "GriddedTable":
        """Return the table without the user's cells, so that it can be pickled."""
        return replace(self, _mapping=None)

    @property
    def mean_step_seconds(self) -> float | None:
        """The step averaged over a week, which has five working days."""
        return self.step_seconds * 7 / 5 if self.step_seconds and self.schema.time.working_days else self.step_seconds


def _build_conflict_error(parser: TableParser, feature: Feature, conflict: tuple[int, int]) -> DataError:
    times = parser.get_local_times()
    assert times is not None
    entries = np.arange(len(times))[feature.entries][list(conflict)]
    first, second = map(parser.raw.get_row_number, parser.rows.observations[entries // parser.entries_per_row])
    time = times[entries[0]]
    if times.dtype.kind == "M":
        time = pd.Timestamp(time)
        if time.month in (3, 4, 10, 11) and time.day_of_week == 6 and 0 < time.hour < 4:
            time = f"{time}, perhaps at the end of summer time"
    return DataError(
        f"rows {first} and {second} have different values of {feature.name!r} for the same time ({time}). If the "
        "table holds several series, name the column that distinguishes them as the id; otherwise pass "
        "--repeated mean, --repeated first or --repeated last"
    )


def _compute_bounds(feature: Feature) -> pd.DataFrame:
    """Return `lower` and `upper` of the censored cells. A strict bound lies one resolution beyond its limit."""
    assert feature.bounds is not None
    is_below = feature.bounds["is_below"]
    observed = feature.values[~np.isnan(feature.values)]
    limits = feature.bounds["limit"].fillna(is_below.map({True: observed.min(), False: observed.max()}))
    sample = np.r_[observed[:5000], limits.unique()]
    decimals = next((count for count in range(9) if (sample.round(count) == sample).all()), 9)
    resolution = 10.0**-decimals * feature.bounds["is_strict"]
    # A quantity that is never negative is not negative below its detection limit either.
    minimum = np.where((observed.min() >= 0) & (limits > 0), 0, -np.inf)
    lower = (limits + resolution).round(decimals).mask(is_below, minimum)
    upper = (limits - resolution).round(decimals).where(is_below, np.inf)
    return pd.DataFrame({"lower": lower, "upper": upper})


class _GridBuilder:
    """Moves the parser's features into a grid, one at a time, so that the values are never in memory twice."""

    def __init__(self, parser: TableParser) -> None:
        self.parser = parser
        self.axis = parser.axis
        self.features = [feature for feature in parser.features if not np.isnan(feature.values).all()]
        if not self.features:
            raise DataError(f"the measurements have no values: {format_list(list(parser.schema.measurements))}")
        self.shape = sum(self.axis.sizes), len(self.features)
        self.empty_cells: dict[str, list[tuple[np.ndarray, np.ndarray]]] = defaultdict(list)
        self.structural_cells: list[np.ndarray] = []
        self.structural: list[tuple[str, list[StructuralRule], int]] = []
        self.bounds: list[pd.DataFrame] = []

    def map_cells(self, feature: Feature, index: int | None, structural_mask: np.ndarray | None) -> None:
        """Record where the cells without a value lie. `index` is the feature's column of the grid, if it has one."""
        absent = np.flatnonzero(np.isnan(feature.values))
        entries = absent if isinstance(feature.entries, slice) else feature.entries[absent]
        cells = np.full(len(absent), NO_CELL, np.int32)
        if index is not None:
            cells[:] = self.axis.positions[entries] * self.shape[1] + index
            if structural_mask is not None and structural_mask.any():
                self.structural_cells.append(cells[structural_mask[absent]])
                rules = self.parser.get_feature_schema(feature).structural
                self.structural.append((feature.name, rules, int(structural_mask.sum())))
                cells[structural_mask[absent]] = NO_CELL
            if feature.bounds is not None:
                censored = np.searchsorted(absent, feature.bounds.index)
                self.bounds.append(_compute_bounds(feature).set_axis(cells[censored].astype(np.int64)))
                cells[censored[~feature.bounds["is_missing"]]] = NO_CELL
        rows, offsets = np.divmod(entries, self.parser.entries_per_row)
        rows = self.parser.rows.observations[rows].astype(np.int32)
        for offset, name in enumerate(feature.columns):
            self.empty_cells[name].append((rows[offsets == offset], cells[offsets == offset]))

    def build_grid(self) -> np.ndarray:
        evaluator = RuleEvaluator(self.parser)
        indices = {id(feature): index for index, feature in enumerate(self.features)}
        for feature in self.parser.features:
            if id(feature) in indices or self.parser.schema.variable:
                self.map_cells(feature, indices.get(id(feature)), evaluator.compute_mask(feature))
        del evaluator  # It refers to the values.
        columns = np.empty(self.shape[::-1])
        for column, feature in zip(columns, self.features, strict=True):
            column[:] = np.nan
            positions = self.axis.positions[feature.entries]
            if conflict := grid.write_values(column, positions, feature.values, self.parser.schema.time.repeated):
                raise _build_conflict_error(self.parser, feature, conflict)
            feature.values = np.empty(0)
        return np.ascontiguousarray(columns.T)

    def build_mapping(self) -> CellMapping:
        raw = self.parser.raw
        empty_cells = {}
        for name in sorted(self.empty_cells, key=raw.get_index):
            rows, cells = (np.concatenate(arrays) for arrays in zip(*self.empty_cells.pop(name), strict=True))
            order = np.argsort(rows, kind="stable")
            empty_cells[raw.get_index(name)] = EmptyCells(rows[order], cells[order])
        code_counts: dict[str, dict[str, int]] = defaultdict(dict)
        for feature in self.parser.features:
            for code, count in feature.code_counts.items():
                if count:
                    code_counts[code][feature.name] = count
        censored = {
            raw.get_index(name) for each in self.parser.features if each.bounds is not None for name in each.columns
        }
        return CellMapping(raw, self.parser.rows, self.axis, empty_cells, censored, dict(code_counts), self.structural)

    def build_censored_cells(self, values: np.ndarray) -> CensoredCells | None:
        if not self.bounds:
            return None
        bounds = pd.concat(self.bounds).groupby(level=0).agg({"lower": "min", "upper": "max"})
        bounds = bounds[np.isnan(values.ravel()[bounds.index])]
        rows, features = np.divmod(bounds.index.to_numpy(), self.shape[1])
        return CensoredCells(rows, features, bounds["lower"].to_numpy(), bounds["upper"].to_numpy())

    def find_merged_rows(self) -> np.ndarray:
        positions = self.axis.positions
        row_count = self.shape[0]
        groups = self.parser.expand_to_entries(self.parser.row_groups)
        distinct = positions[np.unique(groups * row_count + positions, return_index=True)[1]]
        return np.bincount(positions, minlength=row_count) > np.bincount(distinct, minlength=row_count)

    def read_series_constants(self) -> dict[str, np.ndarray]:
        """Another table that is read by the same schema may lack these numbers, or have several in a series."""
        parser = self.parser
        constants = {}
        for name in [name for name, reason in parser.schema.passthrough.items() if reason == "constant"]:
            by_series = pd.Series(parser.parse_numbers(name, MeasurementSchema()).values).groupby(parser.row_series)
            if by_series.nunique().eq(1).all():
                constants[name] = by_series.first().to_numpy()
        return constants

    def build_table(self) -> GriddedTable:
        parser = self.parser
        schema = parser.schema
        empty_features = [feature.name for feature in parser.features if np.isnan(feature.values).all()]
        values = self.build_grid()
        mapping = self.build_mapping()
        impute_mask = np.zeros(self.shape, bool)
        for empty in mapping.empty_cells.values():
            cells = empty.cells[empty.cells != NO_CELL]
            impute_mask.ravel()[cells] = np.isnan(values.ravel()[cells])
        structural_mask = np.zeros(self.shape, bool) if self.structural_cells else None
        for cells in self.structural_cells:
            assert structural_mask is not None
            structural_mask.ravel()[cells] = np.isnan(values.ravel()[cells]) & ~impute_mask.ravel()[cells]
        passthrough = [parser.raw.names[parser.raw.get_index(name)] for name in schema.passthrough]
        circular = [feature for feature in self.features if is_circular(schema.measurements[feature.columns[0]])]
        step = self.axis.step
        return GriddedTable(
            grid=values,
            impute_mask=impute_mask,
            features=[feature.name for feature in self.features],
            series=parser.get_series_labels(),
            sizes=self.axis.sizes,
            step_indices=self.axis.step_indices,
            times=self.axis.times,
            step_seconds=step.size if step and step.has_dates and max(self.axis.sizes) > 1 else None,
            merged=self.find_merged_rows() if schema.time.repeated == "mean" else None,
            passthrough_columns=[*filter(None, passthrough), *empty_features],
            schema=schema,
            _mapping=mapping,
            structural_mask=structural_mask,
            censored=self.build_censored_cells(values),
            periods={feature.name: MINUTES_PER_DAY for feature in circular},
            series_constants=self.read_series_constants(),
        )


def _check_roles(raw: RawTable, schema: TableSchema) -> None:
    """Every column must have a role, and the schema must name no other column."""
    keys = [*schema.ids, *filter(None, [schema.variable])]
    active = [*schema.time.columns, *keys, *schema.measurements]
    for name in [*active, *schema.passthrough]:
        raw.get_index(name)
    if unassigned := [name for name in raw.unique_names if name not in {*active, *schema.passthrough}]:
        raise DataError(
            f"table_schema gives the column {unassigned[0]!r} no role; add it to measurements or passthrough"
        )
    if conflicting := schema.passthrough.keys() & set(active):
        raise DataError(f"table_schema gives the column {min(conflicting)!r} two roles; remove it from passthrough")
    if not schema.measurements:
        raise DataError("table_schema has no measurements")
    if schema.time.grid_column not in (None, *schema.measurements):
        raise DataError(f"time.grid_column must be a measurement, got {schema.time.grid_column!r}")
    if schema.time.header and schema.time.header.keys() != schema.measurements.keys():
        raise DataError("time.header and measurements must name the same columns")
    if schema.variables and not (schema.variable or schema.time.header):
        raise DataError(f"variables needs variable or time.header; move {min(schema.variables)!r} to measurements")


def _parse_by_schema(raw: RawTable, schema: TableSchema, options: TableOptions) -> TableParser:
    _check_roles(raw, schema)
    parser = TableParser(raw, schema)
    parser.drop_unused_rows()
    names = [feature.name for feature in parser.features]
    for name in set(options.not_structural) - {ALL_COLUMNS}:
        find_columns(name, names)
    for feature in parser.features:
        if {ALL_COLUMNS, feature.name} & set(options.not_structural):
            parser.get_feature_schema(feature).structural = []
    return parser


def _build_table(
    raw: RawTable, schema: TableSchema | None, options: TableOptions, model_features: Sequence[str]
) -> GriddedTable:
    parser = _parse_by_schema(raw, schema, options) if schema else SchemaInference(raw, options, model_features).run()
    table = _GridBuilder(parser).build_table()
    variables = table.schema.variables
    table.schema.variables = {name: each for name, each in variables.items() if each.missing or each.structural}
    return table


def load_table(source: Path | pd.DataFrame, options: TableOptions, model_features: Sequence[str] = ()) -> GriddedTable:
    """Read a table onto a grid, by `options.table_schema` or else by an inferred schema.

    Args:
        source: A frame, or the path of a text, Parquet, xlsx or .npy file.
        options: The options for reading.
        model_features: The features of a saved model, which are measurements whatever they look like.

    Returns:
        The grid, with the schema that was used.

    Raises:
        DataError: If the table cannot be read, or can be read in two ways. The message names the options.

    Example:
        >>> frame = pd.DataFrame({"time": pd.date_range("2024", periods=3), "level": [1.5, None, 2.5]})
        >>> load_table(frame, TableOptions()).impute_mask.ravel().tolist()
        [False, True, False]
    """
    schema = options.load_schema()
    if isinstance(source, pd.DataFrame):
        options.reject_options(FILE_OPTIONS, "a frame")
        return _build_table(RawTable.from_frame(source), schema, options, model_features)
    try:
        return _build_table(
            read_file(source, options, schema.file if schema else None), schema, options, model_features
        )
    except DataError as error:
        raise DataError(f"{source}: {error}") from error
