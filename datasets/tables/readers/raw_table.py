"""A user's table as named columns of uninterpreted cells."""

import tempfile
import weakref
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import parquet

from clwfbench.datasets.core.errors import DataError
from clwfbench.datasets.tables.cell_patterns import SAMPLE_SIZE
from clwfbench.datasets.tables.column_names import find_columns
from clwfbench.datasets.tables.schema import FileSchema

MAX_ROWS = 20_000_000
MAX_COLUMNS = 1000
MAX_CELLS = 200_000_000
MAX_BYTES = 4 * 2**30
BLOCK_CELLS = 2**20


def check_size(row_count: int, column_count: int) -> None:
    if row_count > MAX_ROWS or column_count > MAX_COLUMNS or row_count * column_count > MAX_CELLS:
        raise DataError(
            f"the table has {row_count:,} rows and {column_count:,} columns; the limits are {MAX_ROWS:,} rows, "
            f"{MAX_COLUMNS:,} columns and {MAX_CELLS:,} cells"
        )


def get_block_size(column_count: int) -> int:
    """Return the number of rows in a block."""
    return max(1, BLOCK_CELLS // max(1, column_count))


class CellStore:
    """The rows below the header, by column or in blocks of rows. Rows and columns are numbered from 0."""

    def __init__(self, frame: pd.DataFrame) -> None:
        self.row_count, self.column_count = frame.shape
        self._frame = frame.set_axis(range(self.row_count)).set_axis(range(self.column_count), axis=1)

    def get_column(self, index: int) -> pd.Series:
        return self._frame[index]

    def get_block(self, index: int) -> pd.DataFrame:
        size = get_block_size(self.column_count)
        return self._frame.iloc[index * size : (index + 1) * size]

    def iterate_blocks(self) -> Iterator[pd.DataFrame]:
        return map(self.get_block, range(-(-self.row_count // get_block_size(self.column_count))))

    def take_rows(self, rows: np.ndarray) -> pd.DataFrame:
        blocks = map(self.get_block, np.unique(rows // get_block_size(self.column_count)))
        return pd.concat([self.sample.head(0), *(block[block.index.isin(rows)] for block in blocks)])

    @cached_property
    def sample(self) -> pd.DataFrame:
        """The leading rows."""
        return self.get_block(0).head(SAMPLE_SIZE).copy()


class SpooledCellStore(CellStore):
    """Text cells, spooled to disk if they are many: text takes more memory than the numbers that it encodes."""

    def __init__(self, blocks: Iterable[list[pa.Array]], column_count: int) -> None:
        spool = tempfile.SpooledTemporaryFile(2**25)  # noqa: SIM115
        weakref.finalize(self, spool.close)
        schema = pa.schema([(str(index), pa.large_string()) for index in range(column_count)])
        with parquet.ParquetWriter(spool, schema, use_dictionary=False, write_statistics=False) as writer:
            for columns in blocks:
                writer.write_table(pa.table(columns, schema=schema))
        self._file = parquet.ParquetFile(spool)
        self.row_count = self._file.metadata.num_rows
        self.column_count = column_count

    def get_column(self, index: int) -> pd.Series:
        return pd.Series(self._file.read([str(index)], use_threads=False).column(0), dtype="str")

    def get_block(self, index: int) -> pd.DataFrame:
        columns = self._file.read_row_group(index, use_threads=False).columns
        frame = pd.DataFrame(dict(enumerate(pd.Series(column, dtype="str") for column in columns)))
        start = index * get_block_size(self.column_count)
        return frame.set_axis(pd.RangeIndex(start, start + len(frame)))


@dataclass(frozen=True)
class RawTable:
    """The cells of a table, and what a writer needs to reproduce its file.

    Attributes:
        cells: For a text file, an additional last column holds the cells beyond the header.
        header: The names as written. Columns are numbered if the file has no header.
        file: The layout by which the file was read.
        preamble: The rows above the values: titles, comments, the header and rows of units.
        preamble_lines: The same rows as the lines of a text file.
        workbook: The content of an xlsx file.
        array_shape: The shape of a NumPy array.
        index_level_count: The number of leading columns that are levels of a frame's index.
    """

    cells: CellStore
    header: list[str]
    file: FileSchema = field(default_factory=FileSchema)
    preamble: list[list[str]] = field(default_factory=list)
    preamble_lines: list[str] = field(default_factory=list)
    ends_mid_line: bool = False
    workbook: bytes | None = None
    array_shape: tuple[int, ...] | None = None
    index_level_count: int = 0

    @classmethod
    def from_frame(cls, frame: pd.DataFrame) -> "RawTable":
        """The index gives the first columns, unless it is a single unnamed level that holds no times."""
        check_size(*frame.shape)
        if not frame.size:
            raise DataError("the table has no values")
        names = []
        columns = []
        for index in range(frame.index.nlevels):
            level = frame.index.get_level_values(index)
            is_time = level.dtype.kind in "Mm" or isinstance(level, pd.PeriodIndex) or level.inferred_type == "date"
            if level.name is not None or is_time or frame.index.nlevels > 1:
                default_name = "time" if is_time else f"level_{index}"
                names.append(default_name if level.name is None else str(level.name))
                columns.append(pd.Series(level))
        cells = pd.concat([*columns, frame.reset_index(drop=True).set_axis(range(frame.shape[1]), axis=1)], axis=1)
        return cls(CellStore(cells), [*names, *map(str, frame.columns)], index_level_count=len(names))

    @property
    def has_header(self) -> bool:
        return self.file.header_row != 0

    @cached_property
    def names(self) -> list[str]:
        first, *others = (name.strip() for name in self.header)
        return [first.lstrip("# ") or first if self.file.delimiter else first, *others]

    @cached_property
    def unique_names(self) -> list[str]:
        """The names by which a schema refers to the columns."""
        counts = Counter(self.names)
        return [name if name and counts[name] == 1 else f"{name}#{index + 1}" for index, name in enumerate(self.names)]

    def get_index(self, unique_name: str) -> int:
        return find_columns(unique_name, self.unique_names)[0]

    def get_row_number(self, row: int) -> int:
        """Return the number of a row as an editor shows it."""
        return int(row) + len(self.preamble) + 1
