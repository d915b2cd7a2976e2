"""Write a table with its imputed values to a file or a frame, in the user's own layout."""

import os
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import parquet

from clwfbench.datasets.core.errors import DataError
from clwfbench.datasets.tables.readers.files import COMPRESSORS
from clwfbench.datasets.tables.table import GriddedTable
from clwfbench.datasets.tables.writers.completion import CompletedTable, ImputedValues, get_added_names
from clwfbench.datasets.tables.writers.delimited import write_delimited

__all__ = ["ImputedValues", "build_output_frame", "check_output", "get_format_extension", "write_table"]

TEXT_EXTENSIONS = (".csv", ".tsv", ".txt", ".dat", ".tab", ".psv", ".rdb", ".data")
ALL_EXTENSIONS = (*TEXT_EXTENSIONS, ".parquet", ".xlsx", ".npy")


def get_format_extension(path: Path) -> str:
    """Return the file extension that sets the format of an output: .csv for both a.csv and a.csv.gz."""
    is_compressed = path.suffix.lower() in (*COMPRESSORS, ".zip")
    extension = Path(path.stem).suffix.lower() if is_compressed else path.suffix.lower()
    if extension not in (TEXT_EXTENSIONS if is_compressed else ALL_EXTENSIONS):
        raise DataError(f"{path} must end in one of {', '.join(ALL_EXTENSIONS)}; text may add .gz, .bz2, .xz or .zip")
    return extension


def check_output(table: GriddedTable, extension: str, suffixes: Sequence[str]) -> None:
    """Raise `DataError`, before any training, if the result could not be written.

    Args:
        table: The table that is to be imputed.
        extension: The result of `get_format_extension`, or "" for a frame.
        suffixes: Those of the columns that will be added.
    """
    mapping = table.mapping
    raw = mapping.raw
    added_names = get_added_names(table, suffixes)
    if conflicts := set(added_names) & set(raw.names):
        raise DataError(f"the table already has a column {min(conflicts)!r}, which is the name of a column to be added")
    has_text = len(raw.header) > len(mapping.empty_cells) and not raw.array_shape
    has_text |= bool(mapping.censored_columns) or any(each.clock for each in table.schema.measurements.values())
    if extension == ".npy" and (added_names or has_text):
        raise DataError("an .npy file cannot hold times, text or added columns; write .csv or .parquet")
    names = [name for name in raw.header if name.strip(" ,;")]
    if extension == ".parquet" and len(set(names)) < len(names):
        raise DataError("Parquet cannot hold two columns of one name; write .csv")
    if extension == ".xlsx":
        from clwfbench.datasets.tables.writers.workbook import check_workbook_limits

        check_workbook_limits(mapping, len(added_names))


def build_output_frame(frame: pd.DataFrame, table: GriddedTable, imputed: ImputedValues) -> pd.DataFrame:
    """Return a copy of `frame`, from which `table` was loaded, with the imputed values and the added columns."""
    completed = CompletedTable(table, imputed)
    level_count = completed.raw.index_level_count
    result = frame.copy(deep=False)
    added = []
    for index in completed.empty_cells:
        column, *extra = completed.build_columns(index, completed.raw.cells.get_column(index))
        if index >= level_count:
            result.isetitem(index - level_count, column.set_axis(frame.index))
        added += extra
    if not added:
        return result
    labels = pd.Index(completed.added_names)
    if frame.columns.nlevels > 1:
        parents = [frame.columns[index - level_count] for index in completed.empty_cells]
        tuples = [(*parent[:-1], f"{parent[-1]}_{suffix}") for parent in parents for suffix in imputed.suffixes]
        labels = pd.MultiIndex.from_tuples(tuples, names=frame.columns.names)
    return pd.concat([result, pd.concat(added, axis=1).set_axis(labels, axis=1).set_axis(frame.index)], axis=1)


def _write_parquet(completed: CompletedTable, file: IO[bytes]) -> None:
    writer = None
    for frame in completed.iterate_frames():
        frame.columns = [name if name.strip(" ,;") else f"Unnamed: {index}" for index, name in enumerate(frame.columns)]
        frame = frame.astype(dict.fromkeys(frame.columns[frame.dtypes.eq(object)], "str"))
        block = pa.Table.from_pandas(frame, preserve_index=False, nthreads=1)
        writer = writer or parquet.ParquetWriter(file, block.schema)
        writer.write_table(block)
    assert writer
    writer.close()


@contextmanager
def _open_compressed(file: IO[bytes], path: Path) -> Iterator[IO[bytes]]:
    extension = path.suffix.lower()
    if extension == ".zip":
        with (
            zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive,
            archive.open(path.stem, "w", force_zip64=True) as member,
        ):
            yield member
    elif extension in COMPRESSORS:
        with COMPRESSORS[extension](file, "wb") as compressed:
            yield compressed
    else:
        yield file


def write_table(table: GriddedTable, imputed: ImputedValues, path: Path) -> None:
    """Write `table` with the `imputed` values to `path`, atomically, in the format of its extension."""
    completed = CompletedTable(table, imputed)
    extension = get_format_extension(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    staging_path = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with open(staging_path, "wb") as staging_file, _open_compressed(staging_file, path) as file:
            if extension == ".xlsx":
                from clwfbench.datasets.tables.writers.workbook import write_workbook

                write_workbook(completed, file)
            elif extension == ".parquet":
                _write_parquet(completed, file)
            elif extension == ".npy":
                array = np.concatenate([frame.to_numpy() for frame in completed.iterate_frames()])
                np.save(file, array.reshape(completed.raw.array_shape or array.shape), allow_pickle=False)
            else:
                write_delimited(completed, file, extension)
        staging_path.replace(path)
    finally:
        staging_path.unlink(missing_ok=True)
