"""Read a file by its extension: text, a workbook, Parquet or an array, compressed or not."""

import bz2
import csv
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice, zip_longest
from pathlib import Path, PurePath
from typing import IO, Any

import numpy as np
import pandas as pd
from pyarrow import parquet

from clwfbench.datasets.core.errors import DataError
from clwfbench.datasets.tables.options import FILE_OPTIONS, TableOptions, format_option
from clwfbench.datasets.tables.readers import header, raw_table
from clwfbench.datasets.tables.readers.delimited import read_delimited
from clwfbench.datasets.tables.readers.raw_table import CellStore, RawTable
from clwfbench.datasets.tables.schema import FileSchema

COMPRESSORS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
READ_ERRORS = ValueError, OSError, EOFError, LookupError, csv.Error, zipfile.BadZipFile, zlib.error, lzma.LZMAError


def _get_only_table(names: list[str], container: str) -> str:
    if not names:
        raise DataError(f"the {container} holds no table")
    if len(names) > 1:
        choices = " or ".join(format_option("sheet", name) for name in names[:20])
        raise DataError(f"the {container} holds {len(names)} tables; choose one with {choices}")
    return names[0]


def _read_workbook(file: IO[bytes], layout: FileSchema, options: TableOptions) -> RawTable:
    import openpyxl

    options.reject_options({"delimiter", "encoding"}, "a workbook")
    with zipfile.ZipFile(file) as archive:
        if sum(member.file_size for member in archive.infolist()) > raw_table.MAX_BYTES / 4:
            raise DataError("the workbook decompresses to more than the limit of 1 GiB; save it as CSV or Parquet")
    file.seek(0)
    content = file.read()
    workbook = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
    numeric_row_counts = {}
    for sheet in workbook.worksheets:
        sheet.reset_dimensions()  # Some programs record them wrongly.
        leading_rows = islice(sheet.values, 200)
        numeric_row_counts[sheet.title] = sum(any(str(cell)[-1:].isdigit() for cell in row) for row in leading_rows)
    # A sheet of notes has few rows with numbers.
    tables = [name for name, count in numeric_row_counts.items() if count >= min(20, max(numeric_row_counts.values()))]
    name = layout.sheet = layout.sheet or options.sheet or _get_only_table(tables, "workbook")
    if name not in numeric_row_counts:
        raise DataError(f"the workbook has no sheet {name!r}, only {', '.join(map(repr, numeric_row_counts))}")
    frame = pd.DataFrame(dict(enumerate(zip_longest(*workbook[name].values))), dtype=object)
    used_rows, used_columns = frame.notna().to_numpy().nonzero()
    frame = frame.iloc[: used_rows.max(initial=-1) + 1, : used_columns.max(initial=-1) + 1]
    raw_table.check_size(*frame.shape)
    rows = frame.head(header.MAX_PREAMBLE_ROWS).astype("str").fillna("").to_numpy().tolist()
    header_index, start = header.resolve_header(rows, layout, options)
    names = header.generate_names(frame.shape[1]) if header_index < 0 else rows[header_index]
    return RawTable(CellStore(frame.iloc[start:]), names, layout, preamble=rows[:start], workbook=content)


def _read_parquet(file: IO[bytes], layout: FileSchema, options: TableOptions) -> RawTable:
    options.reject_options(FILE_OPTIONS, "Parquet")
    metadata = parquet.read_metadata(file)
    raw_table.check_size(metadata.num_rows, metadata.num_columns)
    raw = RawTable.from_frame(parquet.read_table(file).to_pandas(split_blocks=True, self_destruct=True))
    raw.file.archive_member = layout.archive_member
    return raw


def _read_array(path: Path, options: TableOptions) -> RawTable:
    options.reject_options(FILE_OPTIONS, "an array")
    array = np.load(path, mmap_mode="r", allow_pickle=False)
    if array.dtype.kind not in "fiu" or not 1 <= array.ndim <= 3 or not array.size:
        raise DataError(
            "an array must hold numbers, as (time), (time, features) or (series, time, features); "
            f"got dtype {array.dtype} and shape {array.shape}"
        )
    feature_count = array.shape[-1] if array.ndim > 1 else 1
    raw_table.check_size(array.size // feature_count, feature_count)
    cells = CellStore(pd.DataFrame(np.array(array).reshape(-1, feature_count), copy=False))
    return RawTable(cells, [str(index) for index in range(feature_count)], array_shape=array.shape)


@contextmanager
def _open_decompressed(path: Path, layout: FileSchema, options: TableOptions) -> Iterator[tuple[IO[bytes], str]]:
    """Yield the content, and the file extension that gives its format."""
    extension = path.suffix.lower()
    if extension == ".zip":
        with zipfile.ZipFile(path) as archive:
            members = [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX" not in name]
            if not layout.archive_member:
                is_chosen = options.sheet in members
                layout.archive_member = options.sheet if is_chosen else _get_only_table(members, "archive")
            with archive.open(str(layout.archive_member)) as file:
                yield file, PurePath(file.name).suffix.lower()
    else:
        with COMPRESSORS.get(extension, open)(path, "rb") as file:
            yield file, PurePath(path.stem).suffix.lower() if extension in COMPRESSORS else extension


def _read_by_extension(path: Path, layout: FileSchema, options: TableOptions) -> RawTable:
    if path.stat().st_size > raw_table.MAX_BYTES:
        raise DataError("the file is larger than the limit of 4 GiB")
    if path.suffix.lower() == ".npy":
        return _read_array(path, options)
    with _open_decompressed(path, layout, options) as (file, extension):
        if extension in (".xls", ".ods", ".xlsb", ".npy", ".tar", ".json", ".nc"):
            raise DataError(f"{extension} files are not supported; save the table as CSV, Parquet or xlsx")
        if options.sheet == layout.archive_member:
            options = options.model_copy(update={"sheet": None})
        readers = {".xlsx": _read_workbook, ".xlsm": _read_workbook, ".parquet": _read_parquet}
        return readers.get(extension, read_delimited)(file, layout, options)


def read_file(path: Path, options: TableOptions, layout: FileSchema | None = None) -> RawTable:
    """Read the cells of a file.

    Args:
        path: A text, Parquet, xlsx or .npy file. Text may be compressed.
        options: Only the options that describe the file are used.
        layout: The `file` section of a schema. What it does not specify is detected.

    Returns:
        The cells, with the complete layout in `file`.
    """
    layout = layout.model_copy() if layout else FileSchema()
    try:
        raw = _read_by_extension(path, layout, options)
    except UnicodeError as error:
        if getattr(error, "object", b"")[:2] in (b"\xff\xfe", b"\xfe\xff"):
            raise DataError("it starts like UTF-16 text; pass --encoding utf-16") from error
        raise DataError(
            f"it is not {(layout.encoding or options.encoding).removesuffix('-sig')} text; name its encoding, as in "
            "--encoding cp1252 for Western Windows (Chinese Windows uses gb18030, and Japanese cp932)"
        ) from error
    except READ_ERRORS as error:
        raise DataError(str(error).strip()) from error
    if not raw.cells.row_count:
        raise DataError("the table has no values")
    return raw
