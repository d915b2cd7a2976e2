"""Write a completed table as an xlsx workbook. The user's text is never stored as a formula."""

import io
import zipfile
from collections.abc import Iterable
from typing import IO, Any
from xml.etree import ElementTree

import numpy as np
import openpyxl
import pandas as pd
from openpyxl.cell import Cell, WriteOnlyCell
from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, TIME_TYPES
from openpyxl.utils.datetime import to_excel
from openpyxl.worksheet.worksheet import Worksheet
from openpyxl.xml.constants import SHEET_MAIN_NS

from clwfbench.datasets.core.errors import DataError
from clwfbench.datasets.tables.cell_patterns import to_text
from clwfbench.datasets.tables.parsing.numbers import parse_column
from clwfbench.datasets.tables.table import CellMapping
from clwfbench.datasets.tables.writers.completion import CompletedTable

MAX_ROWS = 1_048_576
MAX_COLUMNS = 16_384
MAX_CHARACTERS = 32_767


def check_workbook_limits(mapping: CellMapping, added_count: int) -> None:
    raw = mapping.raw
    row_count = raw.cells.row_count + len(raw.preamble)
    column_count = len(raw.header) + added_count
    if row_count >= MAX_ROWS or column_count > MAX_COLUMNS:
        raise DataError(
            f"a workbook cannot hold {row_count:,} rows of {column_count:,} columns; write .csv or .parquet"
        )
    for index in (index for index in range(len(raw.header)) if index not in mapping.empty_cells):
        if to_text(raw.cells.get_column(index)).str.len().max() > MAX_CHARACTERS:
            raise DataError(f"column {raw.names[index]!r} has more text in a cell than a workbook holds; write .csv")


def _set_value(cell: Cell, value: Any) -> Cell:
    """A workbook has no time zones, keeps 15 digits, and escapes control characters as _x000B_."""
    is_too_long = isinstance(value, int) and abs(value) >= 10**15
    if pd.api.types.is_scalar(value) and pd.isna(value):
        value = None
    elif is_too_long or getattr(value, "tzinfo", None) or not isinstance(value, (int, float, *TIME_TYPES)):
        value = str(value)
    if isinstance(value, str):
        cell.value = ILLEGAL_CHARACTERS_RE.sub(lambda match: f"_x{ord(match[0]):04X}_", value) or None
        cell.data_type = "s"
    else:
        cell.value = value
    return cell


def _update_sheet(completed: CompletedTable, sheet: Worksheet) -> None:
    raw = completed.raw
    first_row = raw.get_row_number(0)
    column_number = len(raw.header)
    # Recalculating a formula from imputed values would change an observed value.
    for row, cells in enumerate(sheet.iter_rows(first_row, first_row + raw.cells.row_count - 1, 1, column_number)):
        for index, cell in enumerate(cells):
            if cell.data_type == "f":
                _set_value(cell, raw.cells.get_column(index).iloc[row])
    added_names = iter(completed.added_names)
    for index, empty in completed.empty_cells.items():
        values, *added = (column.tolist() for column in completed.build_columns(index, raw.cells.get_column(index)))
        for row in (row for row in empty.rows.tolist() if not pd.isna(values[row])):
            cell = sheet.cell(first_row + row, index + 1)
            if not isinstance(cell, Cell):  # It is merged with another.
                sheet.unmerge_cells(str(next(area for area in sheet.merged_cells.ranges if cell.coordinate in area)))
            _set_value(sheet.cell(first_row + row, index + 1), values[row])
        for values in added:
            column_number += 1
            name = next(added_names)
            if raw.file.header_row:
                _set_value(sheet.cell(raw.file.header_row, column_number), name)
            for row in np.flatnonzero(completed.data_mask).tolist():
                _set_value(sheet.cell(first_row + row, column_number), values[row])


def _insert_cached_values(sheet_xml: bytes, cached: Worksheet) -> bytes:
    """Return the XML of a sheet with the result of each formula, which openpyxl does not write."""
    root = ElementTree.fromstring(sheet_xml)
    for element in root.iterfind(f".//{{{SHEET_MAIN_NS}}}c[{{{SHEET_MAIN_NS}}}f]"):
        cell = cached[element.attrib["r"]]
        if (value := cell.value) is None:
            continue
        if isinstance(value, str):
            element.set("t", "e" if cell.data_type == "e" else "str")
        elif isinstance(value, bool):
            element.set("t", "b")
            value = int(value)
        elif isinstance(value, TIME_TYPES):
            value = to_excel(value, cached.parent.epoch)
        element.findall(f"{{{SHEET_MAIN_NS}}}v")[0].text = str(value)
    ElementTree.register_namespace("", SHEET_MAIN_NS)
    return ElementTree.tostring(root, "utf-8")


def _write_into_original(completed: CompletedTable, content: bytes, file: IO[bytes]) -> None:
    """Keep the other sheets, the formatting, and the cached results of formulas, which other programs read."""
    workbook = openpyxl.load_workbook(io.BytesIO(content))
    _update_sheet(completed, workbook[completed.raw.file.sheet])
    titles = [each.title for each in workbook.worksheets if any(cell.data_type == "f" for row in each for cell in row)]
    if not titles:
        workbook.save(file)
        return
    workbook.save(saved := io.BytesIO())
    cached = openpyxl.load_workbook(io.BytesIO(content), data_only=True)
    cached_sheets = {workbook[title].path.lstrip("/"): cached[title] for title in titles}
    with zipfile.ZipFile(saved) as source, zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as target:
        for name in source.namelist():
            data = source.read(name)
            target.writestr(name, _insert_cached_values(data, cached_sheets[name]) if name in cached_sheets else data)


def _convert_numeric_text(completed: CompletedTable, frame: pd.DataFrame) -> pd.DataFrame:
    """A column of a workbook may mix numbers with text, such as censored values."""
    frame = frame.astype(object)
    suffix_count = len(completed.imputed.suffixes)
    for rank, index in enumerate(completed.empty_cells):
        schema = completed.get_schema(index)
        if index in completed.text_columns and not schema.clock:
            first_added = len(completed.raw.header) + rank * suffix_count
            for position in index, *range(first_added, first_added + len(completed.imputed.extra_columns)):
                cells = frame.iloc[:, position]
                values = parse_column(cells, completed.table.schema.decimal, schema).values
                frame.isetitem(position, cells.where(np.isnan(values), values))
    return frame


def _write_new(completed: CompletedTable, file: IO[bytes]) -> None:
    raw = completed.raw
    workbook = openpyxl.Workbook(write_only=True)
    sheet = workbook.create_sheet("Sheet1")
    header = [*raw.header, *completed.added_names]

    def append_row(values: Iterable[Any]) -> None:
        sheet.append([_set_value(WriteOnlyCell(sheet), value) for value in values])

    if not raw.file.header_row:
        append_row(header)
    for number, row in enumerate(raw.preamble, 1):
        append_row(header if number == raw.file.header_row else row)
    for block, frame in zip(raw.cells.iterate_blocks(), completed.iterate_frames(), strict=True):
        data_rows = iter(_convert_numeric_text(completed, frame).to_numpy())
        for index, cells in zip(block.index, block.astype(object).to_numpy(), strict=True):
            append_row(next(data_rows) if completed.data_mask[index] else cells)
    workbook.save(file)


def write_workbook(completed: CompletedTable, file: IO[bytes]) -> None:
    """Write into a copy of the input if that is a workbook, or else a new one."""
    if completed.raw.workbook:
        _write_into_original(completed, completed.raw.workbook, file)
    else:
        _write_new(completed, file)
