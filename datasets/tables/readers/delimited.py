"""Read text files whose cells are separated by a delimiter or by spaces."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from clwfbench.datasets.core.errors import DataError
from clwfbench.datasets.tables.cell_patterns import CLOCK, DATE, DATE_WITH_MONTH_NAME, DAY, NUMERIC_CELL, is_comment
from clwfbench.datasets.tables.options import TableOptions
from clwfbench.datasets.tables.readers import header, raw_table
from clwfbench.datasets.tables.readers.raw_table import RawTable, SpooledCellStore
from clwfbench.datasets.tables.schema import FileSchema

DELIMITERS = "\t;|, "  # In the order of precedence.
TIMESTAMP = rf"(?:{DAY}[ t]?)?(?:{CLOCK})?(?:z|[-+][\d:]+)?|{DATE_WITH_MONTH_NAME}(?::[\d:]+)?"
VALUE_REGEX = re.compile(f"{NUMERIC_CELL}|{TIMESTAMP}", re.IGNORECASE)
VALUE_OR_DATE_REGEX = re.compile(f"{VALUE_REGEX.pattern}|{DATE}", re.IGNORECASE)


def _split_lines(lines: Iterable[str], delimiter: str) -> Iterator[list[str]]:
    if delimiter == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def detect_delimiter(lines: list[str]) -> str:
    """Return the delimiter under which the most digits are in cells that are numbers or times."""
    lines = [line for line in lines if line.strip() and not is_comment(line)]
    sample = [line[:2000] for line in lines[len(lines) // 2 :][:30]]

    def count_digits(delimiter: str) -> int:
        cells = (cell.strip() for line in sample for cell in next(_split_lines([line], delimiter)))
        pattern = VALUE_OR_DATE_REGEX if delimiter == "\t" else VALUE_REGEX
        return sum(sum(map(str.isdigit, cell)) for cell in cells if pattern.fullmatch(cell))

    candidates = [mark for mark in DELIMITERS if 2 * sum(mark in line.strip(" \r\n") for line in sample) > len(sample)]
    unsplit_count = sum(
        any(re.search("[,;|]", cell) and not VALUE_REGEX.fullmatch(cell) for cell in line.split()) for line in sample
    )
    if " " in candidates and 2 * unsplit_count > len(sample) and len(candidates) > 1:
        candidates.remove(" ")
    # Tabs that give the header and the rows one width, which spaces do not, surround cells such as "Week 12".
    tab_widths, space_widths = ({len(line.split(mark)) for line in lines[:1] + sample} for mark in ("\t", None))
    if "\t" in candidates and len(tab_widths) == 1 < len(space_widths):
        return "\t"
    titles = [line for line in lines[:30] if re.search(r"[^\W\d]{2}|^[^\W\d]", line)]
    if candidates == [","] and titles and "," not in "".join(titles) and max(line.count(",") for line in sample) == 1:
        return ";"  # A single column with decimal commas.
    return max(candidates, key=count_digits, default=";" if any("," in line for line in sample) else ",")


def _split_leading_rows(lines: list[str], delimiter: str) -> tuple[list[list[str]], list[int]]:
    """Return the rows, and the index of the line on which each starts: a quoted cell may span several lines."""
    line_count = 0
    starts = [0]
    rows = []

    def iterate_lines() -> Iterator[str]:
        nonlocal line_count
        for line in lines:
            line_count += 1
            yield re.sub(r"^#\s+(?=[^\s,;])", "#", line).replace('"', "") if is_comment(line) else line

    for row in _split_lines(iterate_lines(), delimiter):
        rows.append(row)
        starts.append(line_count)
    return rows, starts


def _transpose_rows(rows: pa.Array, width: int, delimiter: str) -> list[pa.Array]:
    """Return `width` columns, null where a row is too short, and one more with the cells beyond them."""
    offsets = rows.offsets.to_numpy()
    lengths = np.diff(offsets)
    columns = [rows.values.take(pa.array(offsets[:-1] + index, mask=lengths <= index)) for index in range(width)]
    overflow = pc.binary_join(pc.list_slice(rows, width), pa.scalar(delimiter, pa.large_string()))
    return [*columns, pc.if_else(lengths > width, overflow, None)]


def _iterate_blocks(rows: Iterator[list[str]], width: int, delimiter: str) -> Iterator[list[pa.Array]]:
    row_type = pa.list_(pa.large_string())
    while True:
        # Small chunks keep Python's strings in the CPU cache.
        block = islice(rows, raw_table.get_block_size(width + 1))
        chunks = [pa.array(chunk, row_type) for chunk in iter(lambda: list(islice(block, 256)), [])]  # noqa: B023
        if not chunks:
            return
        yield _transpose_rows(pa.concat_arrays(chunks), width, delimiter)


def _count_lines(file: IO[bytes]) -> tuple[int, bool]:
    """Return the number of lines, whatever their terminator, and whether the last one has none."""
    size = line_feeds = carriage_returns = 0
    ending = b""
    while chunk := file.read(2**22):
        size += len(chunk)
        line_feeds += chunk.count(b"\n")
        carriage_returns += chunk.count(b"\r")
        ending = chunk[-2:]
        if size > raw_table.MAX_BYTES:
            raise DataError("the file decompresses to more than the limit of 4 GiB")
    file.seek(0)
    return max(line_feeds, carriage_returns), not ending.rstrip(b"\0").endswith((b"\n", b"\r"))


def _align_header(names: list[str], body: list[list[str]], delimiter: str) -> list[str]:
    """Add the name that a header lacks over R's row numbers, or over a timestamp that a space splits in two."""
    longer_rows = [row for row in body if len(row) == len(names) + 1]
    if 2 * len(longer_rows) <= len(body):
        return names
    if all(row[0] == str(index + 1) for index, row in enumerate(body)):
        return ["", *names]
    if delimiter == " " and all(re.fullmatch(CLOCK, row[1]) for row in longer_rows):
        return [names[0], "time of day", *names[1:]]
    return names


def read_delimited(file: IO[bytes], layout: FileSchema, options: TableOptions) -> RawTable:
    """Read a text file, and record in `layout` whatever it does not yet specify."""
    options.reject_options({"sheet"}, "a text file")
    line_count, ends_mid_line = _count_lines(file)
    with io.TextIOWrapper(file, layout.encoding or options.encoding, newline="") as text:
        lines = list(islice(text, header.MAX_PREAMBLE_ROWS))
        if any("\0" in line for line in lines[:2]):
            raise DataError("it has NUL characters; if it is UTF-16 text, pass --encoding utf-16")
        layout.encoding = layout.encoding or options.encoding
        delimiter = layout.delimiter = layout.delimiter or options.delimiter or detect_delimiter(lines)
        rows, starts = _split_leading_rows(lines, delimiter)
        raw_table.check_size(line_count, int(np.median([len(row) for row in rows[len(rows) // 2 :]] or [0])))
        header_index, start = header.resolve_header(rows, layout, options)
        body = [row for row in rows[start : start + 50] if row and not is_comment(row[0])]
        if header_index < 0:
            names = header.generate_names(max(map(len, body), default=1))
        else:
            names = _align_header(rows[header_index], body, delimiter) or [""]
        raw_table.check_size(line_count, len(names))
        blocks = _iterate_blocks(_split_lines(chain(lines[starts[start] :], text), delimiter), len(names), delimiter)
        return RawTable(
            SpooledCellStore(blocks, len(names) + 1),
            names,
            layout,
            preamble=rows[:start],
            preamble_lines=["".join(lines[starts[row] : starts[row + 1]]).rstrip("\r\n") for row in range(start)],
            ends_mid_line=ends_mid_line,
        )
