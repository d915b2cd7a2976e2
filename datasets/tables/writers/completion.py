"""The user's cells with the imputed values in place, block by block, as text or as typed columns."""

import datetime
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from clwfbench.datasets.tables.cell_patterns import has_numeric_dtype, to_text
from clwfbench.datasets.tables.parsing.numbers import format_values, parse_column, round_to_seconds
from clwfbench.datasets.tables.schema import MeasurementSchema
from clwfbench.datasets.tables.table import NO_CELL, GriddedTable


@dataclass(frozen=True)
class ImputedValues:
    """What to write into a table. Arrays are in the order of `table.grid[table.impute_mask]`; NaN leaves a gap.

    Attributes:
        values: The imputed values.
        extra_columns: Each adds a column NAME_KEY for each measurement, such as a quantile.
        indicator_suffix: Adds a column NAME_SUFFIX for each measurement, with 1 in the imputed cells.
    """

    values: np.ndarray
    extra_columns: Mapping[str, np.ndarray] = field(default_factory=dict)
    indicator_suffix: str | None = None

    @property
    def suffixes(self) -> list[str]:
        return [*self.extra_columns, *filter(None, [self.indicator_suffix])]


def get_added_names(table: GriddedTable, suffixes: Sequence[str]) -> list[str]:
    return [f"{table.mapping.raw.names[index]}_{suffix}" for index in table.mapping.empty_cells for suffix in suffixes]


def _clip_to_bounds(table: GriddedTable, cells: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Keep the values of the censored cells that the user declared missing within their bounds."""
    if not (censored := table.censored):
        return values
    is_imputed = table.impute_mask[censored.rows, censored.features]
    positions = np.searchsorted(cells, (censored.rows * len(table.features) + censored.features)[is_imputed])
    values = values.astype(float)
    values[positions] = values[positions].clip(censored.lower[is_imputed], censored.upper[is_imputed])
    return values


class CompletedTable:
    """Combines a table with its imputed values. A version is the values, or one of their extra columns."""

    def __init__(self, table: GriddedTable, imputed: ImputedValues) -> None:
        self.table = table
        self.imputed = imputed
        self.raw = table.mapping.raw
        self.empty_cells = table.mapping.empty_cells
        self.imputed_cells = np.flatnonzero(table.impute_mask)
        versions = [imputed.values, *imputed.extra_columns.values()]
        if any(values.shape != self.imputed_cells.shape for values in versions):
            raise RuntimeError(f"expected {len(self.imputed_cells):,} imputed values, got {[*map(len, versions)]}")
        self.versions = [_clip_to_bounds(table, self.imputed_cells, values) for values in versions]
        self.data_mask = np.zeros(self.raw.cells.row_count, bool)  # False for comments, totals and the like.
        self.data_mask[table.mapping.rows.observations] = True
        self.data_mask[table.mapping.rows.passthrough] = True
        self.added_names = get_added_names(table, imputed.suffixes)

    def get_schema(self, index: int) -> MeasurementSchema:
        return self.table.schema.measurements[self.raw.unique_names[index]]

    def get_estimates(self, index: int, rows: pd.Index) -> tuple[np.ndarray, list[np.ndarray]]:
        """Return the positions of a column's empty cells in the consecutive `rows`, and each version's values there."""
        empty = self.empty_cells[index]
        span = slice(*np.searchsorted(empty.rows, np.array([rows[0], rows[-1] + 1], empty.rows.dtype)))
        cells = empty.cells[span].astype(np.int64)
        known = np.where(cells != NO_CELL, self.table.grid.ravel()[cells], np.nan)  # From another row of the same step.
        is_imputed = np.isnan(known) & (cells != NO_CELL)
        positions = np.searchsorted(self.imputed_cells, cells[is_imputed])
        estimates = []
        for version in self.versions:
            estimates.append(known.copy())
            estimates[-1][is_imputed] = version[positions]
        return empty.rows[span] - rows[0], estimates

    @staticmethod
    def _build_indicator(row_count: int, positions: np.ndarray, values: np.ndarray) -> np.ndarray:
        indicator = np.zeros(row_count, np.int8)
        indicator[positions] = ~np.isnan(values)
        return indicator

    def iterate_text_blocks(self) -> Iterator[list[pa.Array]]:
        """Yield a text file's columns, the added ones and the overflow. Null is a cell that a row does not have."""
        for block in self.raw.cells.iterate_blocks():
            is_data = self.data_mask[block.index]
            columns = [pa.chunked_array(column).combine_chunks() for _, column in block.items()]
            added = []
            for index in self.empty_cells:
                positions, versions = self.get_estimates(index, block.index)
                texts = []
                for values in versions:
                    mask = np.zeros(len(block), bool)
                    mask[positions[~np.isnan(values)]] = True
                    text = format_values(values[~np.isnan(values)], self.table.schema.decimal, self.get_schema(index))
                    texts.append(pc.replace_with_mask(columns[index], mask, text))
                columns[index] = texts[0]
                added += texts[1:]
                if self.imputed.indicator_suffix:
                    indicator = self._build_indicator(len(block), positions, versions[0])
                    added.append(pa.array(indicator).cast(pa.large_string()))
            overflow = columns.pop()
            columns += [pc.if_else(is_data, column, None) for column in added]
            padded = [pc.if_else(is_data, each.fill_null(""), each) if each.null_count else each for each in columns]
            yield [*padded, overflow]

    @cached_property
    def text_columns(self) -> set[int]:
        """The measurements that would lose cells as numbers: clock times, censored values, words in unused rows."""
        unused = self.raw.cells.take_rows(self.table.mapping.rows.passthrough)
        decimal = self.table.schema.decimal
        indices = set(self.table.mapping.censored_columns)
        for index in self.empty_cells:
            parsed = parse_column(unused[index], decimal, self.get_schema(index)) if len(unused) else None
            if self.get_schema(index).clock or (parsed and (len(parsed.words) or parsed.bounds is not None)):
                indices.add(index)
        return indices

    def _choose_dtype(self, index: int) -> Any:
        """Floats keep their width, and integers stay integers if every value can be one."""
        dtype = self.raw.cells.sample[index].dtype
        if dtype.kind == "f":
            return dtype
        if dtype.kind in "iu":
            values = np.concatenate(self.get_estimates(index, pd.RangeIndex(self.raw.cells.row_count))[1])
            if not isinstance(dtype, np.dtype):  # It is nullable.
                values = values[~np.isnan(values)]
            limits = np.iinfo(getattr(dtype, "numpy_dtype", dtype))
            if ((values == np.rint(values)) & (values >= limits.min) & (values <= limits.max)).all():
                return dtype
        return np.dtype(float)

    @cached_property
    def dtypes(self) -> dict[int, Any]:
        return {index: self._choose_dtype(index) for index in self.empty_cells}

    def _convert_like_cells(self, index: int, values: np.ndarray) -> list[Any]:
        """Return `values` in the type of the cells of a text column: times, durations, numbers or strings."""
        schema = self.get_schema(index)
        types = set(map(type, self.raw.cells.sample[index].dropna()))
        if schema.clock and types & {datetime.time, datetime.timedelta}:
            spans = [datetime.timedelta(seconds=each) for each in round_to_seconds(values, schema).tolist()]
            return spans if datetime.timedelta in types else [(datetime.datetime.min + span).time() for span in spans]
        if not schema.clock and types - {str}:
            return values.tolist()
        return format_values(values, self.table.schema.decimal, schema).to_pylist()

    def build_columns(self, index: int, cells: pd.Series) -> list[pd.Series]:
        """Return consecutive `cells` of a measurement with the imputed values, and then its added columns."""
        positions, versions = self.get_estimates(index, cells.index)
        is_text = index in self.text_columns
        if not (is_text or has_numeric_dtype(cells)):
            cells = pd.Series(
                parse_column(cells, self.table.schema.decimal, self.get_schema(index)).values, cells.index
            )
        columns = []
        for values in versions:
            column = cells.astype(object if is_text else self.dtypes[index])
            if is_text:
                has_value = ~np.isnan(values)
                column.iloc[positions[has_value]] = np.array(self._convert_like_cells(index, values[has_value]), object)
                column = column.astype(cells.dtype) if isinstance(cells.dtype, pd.StringDtype) else column
            elif len(positions):
                column.iloc[positions] = pd.Series(values).astype(self.dtypes[index]).array
            columns.append(column)
        if self.imputed.indicator_suffix:
            columns.append(pd.Series(self._build_indicator(len(cells), positions, versions[0]), cells.index))
        return columns

    @cached_property
    def _numeric_passthrough(self) -> dict[int, str]:
        """The dtype of each passthrough column of a text file that loses nothing as numbers."""
        dtypes = {}
        for index in range(len(self.raw.header)) if self.raw.file.delimiter else ():
            if index not in self.empty_cells:
                text = to_text(self.raw.cells.get_column(index))[self.data_mask]
                text = text[text != ""]
                if len(text) and text.str.fullmatch(r"-?(?:0|[1-9]\d*)(?:\.\d+)?").all() and text.str.len().max() <= 15:
                    dtypes[index] = (
                        "float64[pyarrow]" if text.str.contains(".", regex=False).any() else "int64[pyarrow]"
                    )
        return dtypes

    def iterate_frames(self) -> Iterator[pd.DataFrame]:
        """Yield blocks of the rows of data with typed measurements, under the header and the added names."""
        for block in self.raw.cells.iterate_blocks():
            is_data = self.data_mask[block.index]
            columns = [block[index] for index in range(len(self.raw.header))]
            added = []
            for index in self.empty_cells:
                columns[index], *extra = self.build_columns(index, block[index])
                added += extra
            for index, dtype in self._numeric_passthrough.items():
                text = to_text(block[index])
                numbers = text.where(is_data & (text != "")).astype(dtype)
                columns[index] = numbers.astype("Int64" if dtype.startswith("int") else float)
            yield pd.concat([*columns, *added], axis=1).set_axis([*self.raw.header, *self.added_names], axis=1)[is_data]
