"""Write a completed table as delimited text."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from typing import IO

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from clwfbench.datasets.tables.parsing.numbers import format_values
from clwfbench.datasets.tables.readers.raw_table import RawTable
from clwfbench.datasets.tables.schema import MeasurementSchema
from clwfbench.datasets.tables.writers.completion import CompletedTable

FORMULA_PREFIXES = "=", "+", "-", "@"


def _format_line(cells: Sequence[str], delimiter: str) -> str:
    line = io.StringIO()
    csv.writer(line, delimiter=delimiter, lineterminator="\n").writerow(cells)
    return line.getvalue()[:-1]


def _iterate_preamble(raw: RawTable, added_names: list[str], delimiter: str) -> Iterator[str]:
    """Titles and comments are copied verbatim, and so are the header and its units if nothing changes in them."""
    # An apostrophe keeps a spreadsheet from evaluating a name that we add.
    header = [*raw.header, *(f"'{name}" if name.startswith(FORMULA_PREFIXES) else name for name in added_names)]
    header_row = raw.file.header_row
    is_unchanged = delimiter == raw.file.delimiter and not added_names
    for number, row in enumerate(raw.preamble, 1):
        is_title = not header_row or number < header_row or len(row) < 2 <= len(raw.header)
        if raw.preamble_lines and (is_unchanged or is_title):
            yield raw.preamble_lines[number - 1]
        else:
            yield _format_line(header if number == header_row else row, delimiter)
    if not header_row and (raw.has_header or added_names):
        yield _format_line(header, delimiter)


def _escape_cells(cells: pa.Array, delimiter: str) -> pa.Array:
    if delimiter == " ":
        cells = pc.if_else(pc.equal(cells, ""), "NaN", cells)
    content = (cells.buffers()[2] or pa.py_buffer(b"")).to_pybytes()
    if not any(character.encode() in content for character in f'{delimiter}"\r\n'):
        return cells
    text = pd.Series(cells, dtype="str")
    quoted = text.mask(text.str.contains(f'[{re.escape(delimiter)}"\r\n]'), '"' + text.str.replace('"', '""') + '"')
    return pa.chunked_array(quoted).combine_chunks()


def _format_typed_blocks(completed: CompletedTable) -> Iterator[list[pa.Array]]:
    """As `CompletedTable.iterate_text_blocks`, for a table that was not read from text."""
    cells = completed.raw.cells
    width = len(completed.raw.header)
    # pandas formats dates as briefly as a column allows, so they are formatted for all blocks at once.
    dates = {
        index: cells.get_column(index).astype("str") for index in range(width) if cells.sample[index].dtype.kind == "M"
    }
    for block, frame in zip(cells.iterate_blocks(), completed.iterate_frames(), strict=True):
        columns = []
        for index, (_, column) in enumerate(frame.items()):
            if column.dtype == float:
                text = format_values(column.to_numpy(), ".", MeasurementSchema())
                column = pd.Series(text, dtype="str").set_axis(column.index)
            column = dates.get(index, column).astype("str").reindex(block.index)
            if index < width and len(frame) < len(block):
                column = column.where(completed.data_mask[block.index], block[index].astype("str"))
            columns.append(pa.chunked_array(column.fillna("")).combine_chunks())
        yield [*columns, pa.nulls(len(block), pa.large_string())]


def write_delimited(completed: CompletedTable, file: IO[bytes], extension: str) -> None:
    """Write UTF-8 text with the delimiter of the input, unless `extension` requires another."""
    raw = completed.raw
    delimiter = "\t" if extension == ".tsv" else raw.file.delimiter or ","
    if extension == ".csv" and delimiter == " ":
        delimiter = ","
    file.write("".join(f"{line}\n" for line in _iterate_preamble(raw, completed.added_names, delimiter)).encode())
    separator, empty, line_end = (pa.scalar(text, pa.large_string()) for text in (delimiter, "", "\n"))
    blocks = completed.iterate_text_blocks() if raw.file.delimiter else _format_typed_blocks(completed)
    for *columns, overflow in blocks:
        first, *others = (_escape_cells(column, delimiter) for column in columns)
        lines = pc.binary_join_element_wise(first.fill_null(""), *others, overflow, separator, null_handling="skip")
        lines = pc.binary_join_element_wise(lines, empty, line_end)
        file.write(lines.buffers()[2][: pc.sum(pc.binary_length(lines)).as_py()])
