"""Detect the header among titles, comments and rows of units, and the row at which the values start."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from clwfbench.datasets.core.errors import DataError
from clwfbench.datasets.tables import column_names
from clwfbench.datasets.tables.cell_patterns import (
    CLOCK_OR_INTERVAL,
    DATE,
    NUMERIC_CELL,
    is_comment,
    is_na,
    match_cells,
    to_text,
)
from clwfbench.datasets.tables.options import TableOptions
from clwfbench.datasets.tables.schema import FileSchema

MAX_PREAMBLE_ROWS = 1000
BELOW_LIMIT = r"b[dq]l|blo?q|< ?l\w+"
NUMBER_WITH_UNIT = r"[-+]?[\d.,]+\s?[^\d\s]{1,6}"


class _LeadingRows:
    """The first rows of a file, with masks (rows, columns) that classify their cells."""

    def __init__(self, rows: Sequence[Sequence[str]], options: TableOptions) -> None:
        max_length = max(map(len, rows))
        self.text = np.array([[*row, *[""] * (max_length - len(row))] for row in rows], object)
        cells = to_text(pd.Series(self.text.ravel())).str.strip(",;")
        codes = [str(code).rpartition("=")[2].lower() for code in options.missing]
        is_numeric = match_cells(cells, NUMERIC_CELL)

        def to_mask(matches: pd.Series) -> np.ndarray:
            return matches.to_numpy(bool).reshape(self.text.shape)

        self.lengths = np.array([len(row) for row in rows])
        self.comment_rows = np.array([bool(row) and is_comment(row[0]) for row in rows])
        self.nonempty_mask = to_mask(cells != "")
        self.value_mask = to_mask(~is_na(cells) & (is_numeric | ~cells.str.lower().isin(codes)))
        self.date_mask = to_mask(match_cells(cells, DATE))
        self.numeric_mask = to_mask(is_numeric) | self.date_mask
        if not self.numeric_mask[~self.comment_rows].any():
            self.numeric_mask = to_mask(match_cells(cells, NUMBER_WITH_UNIT))
        self.word_mask = self.value_mask & ~self.numeric_mask & ~to_mask(match_cells(cells, BELOW_LIMIT))
        # The later rows show what the columns hold.
        body = np.flatnonzero(self.numeric_mask.any(axis=1) & ~self.comment_rows)
        if not len(body):
            raise DataError("the table has no numbers")
        body = body[len(body) // 2 :]
        value_counts = self.value_mask[body].sum(axis=0)
        self.width = int(np.median(self.lengths[body]))
        self.used_columns = (value_counts > 0) & (np.arange(max_length) < self.width)
        self.numeric_columns = self.used_columns & (2 * self.numeric_mask[body].sum(axis=0) >= value_counts)
        self.date_columns = self.used_columns & (2 * self.date_mask[body].sum(axis=0) > value_counts)

    def find_name_rows(self) -> np.ndarray:
        """Return a mask of the rows that have words, or a sequence of times, where the others have values."""
        word_counts = (self.word_mask & self.numeric_columns).sum(axis=1)
        number_counts = (self.numeric_mask & self.numeric_columns).sum(axis=1)
        has_date = (self.date_mask & self.date_columns).any(axis=1)
        starts_with_word = self.word_mask[:, self.numeric_columns.argmax()]
        has_time_name = starts_with_word.copy()
        has_time_name[starts_with_word] = [_has_time_name(row[:3]) for row in self.text[starts_with_word]]
        name_rows = (word_counts >= np.maximum(1, number_counts)) | (self.word_mask & self.date_columns).any(axis=1)
        name_rows = (name_rows | has_time_name) & ~has_date
        name_rows |= (self.date_mask & self.numeric_columns & ~self.date_columns).sum(axis=1) > 2
        # A row with a word for a value, such as BLQ, is data if the other rows have its label too.
        data_rows = self.numeric_mask.any(axis=1) & ~name_rows & ~self.comment_rows
        for column in np.flatnonzero(self.used_columns & ~self.numeric_columns):
            labels = self.text[data_rows & self.word_mask[:, column], column]
            name_rows &= ~pd.Index(self.text[:, column]).isin(labels)
        for row in np.flatnonzero(self.value_mask[:, self.used_columns].mean(axis=1) > 0.6)[:1]:
            name_rows[row] |= word_counts[row] > 0 and not has_date[row] and self.word_mask[row, 0]
            name_rows[row] |= _is_sequence(self.text[row, self.numeric_mask[row]], self.word_mask[row].any())
            is_clock = all(re.fullmatch(CLOCK_OR_INTERVAL, cell.strip()) for cell in self.text[row, -4:])
            name_rows[row] |= is_clock and not has_date[row] and self.date_columns.any()
        return name_rows

    def score_header(self, row: int) -> float:
        """Names are distinct and align with the columns; units repeat, and titles have any length."""
        distinct_count = len(set(self.text[row, self.value_mask[row] & self.used_columns]))
        number_count = (self.numeric_mask[row] & self.used_columns).sum()
        misalignment = self.value_mask[row, self.width :].sum() + 0.5 * (self.lengths[row] < self.width)
        return distinct_count - 0.25 * number_count - misalignment + 1.5 * _has_time_name(self.text[row])


def _has_time_name(cells: np.ndarray) -> bool:
    vocabularies = column_names.DATE, column_names.TIME, column_names.DATE_PARTS["year"]
    return any(column_names.is_named(cell, *vocabularies) for cell in cells if cell[-1:].isalpha())


def _is_sequence(cells: np.ndarray, has_words: bool) -> bool:
    """Return True for 0, 1, 2 and for 1960, 1961, 1962."""
    if not len(cells) or not all(re.fullmatch(r"\d{1,4}", cell.strip()) for cell in cells):
        return False
    numbers = cells.astype(int)
    if len(numbers) > 3 and numbers.min() > 1700 and numbers.max() < 2200:
        return bool(np.isin(np.diff(numbers), [1, 5, 10]).all() or (np.diff(numbers) == -1).all())
    return not has_words and np.array_equal(numbers, np.arange(len(numbers)))


def _find_start_without_header(leading: _LeadingRows, data_rows: np.ndarray) -> int:
    start = int(np.argmax(data_rows))
    integer_mask = np.vectorize(lambda cell: cell.strip().isdigit())(leading.text[start : start + 50])
    integer_mask = integer_mask[:, leading.numeric_columns & ~leading.date_columns]
    is_atypical = integer_mask[0].all() and len(integer_mask) > 1 and integer_mask[1:].mean() < 0.3
    if is_atypical or (leading.word_mask[start] & leading.numeric_columns).any():
        raise DataError(
            f"cannot tell whether row {start + 1} holds the names of the columns; pass --header {start + 1} if it "
            "does, or --header 0 if the table has no header"
        )
    return start


def _detect_header(rows: Sequence[Sequence[str]], options: TableOptions) -> tuple[int, int]:
    """Return the index of the header, or -1 if there is none, and the index of the first row of values."""
    leading = _LeadingRows(rows, options)
    name_rows = leading.find_name_rows()
    comment_rows = leading.comment_rows
    data_rows = leading.numeric_mask.any(axis=1) & ~name_rows & ~comment_rows

    def find_start(header: int) -> int:
        first_data_row = header + 1 + int(np.argmax(np.r_[data_rows[header + 1 :], True]))
        return int(max([header, *np.flatnonzero((name_rows | comment_rows)[:first_data_row])])) + 1

    if options.header == 0:
        return -1, int(np.argmax(leading.nonempty_mask.any(axis=1) & ~comment_rows))
    if options.header:
        return options.header - 1, find_start(options.header - 1)

    used_count = leading.used_columns.sum()
    cell_counts = leading.nonempty_mask[:, leading.used_columns].sum(axis=1)
    is_wide = cell_counts >= max(min(2, used_count), 0.6 * used_count)
    is_wide |= (cell_counts == 1) & (used_count == 2) & ~leading.nonempty_mask[:, 0]
    # Below a row that names the date column, a row with nothing in that column is a record without a time.
    has_time_name = is_wide & name_rows
    has_time_name[has_time_name] = [_has_time_name(row[leading.date_columns]) for row in leading.text[has_time_name]]
    is_wide &= ~np.maximum.accumulate(has_time_name) | leading.nonempty_mask[:, leading.date_columns].any(axis=1)
    candidates = np.flatnonzero(name_rows & is_wide & (~comment_rows | (leading.lengths == leading.width)))
    # A block of metadata may have a header of its own, but has few rows below it.
    counts_below = np.add.reduceat(data_rows, candidates) if len(candidates) else np.zeros(0)
    if not counts_below.any() or data_rows[: candidates[0]].sum() > max(30, counts_below.max()):
        return -1, _find_start_without_header(leading, data_rows)
    last = int(np.argmax(counts_below >= min(3, counts_below.max())))
    first = last
    while first > 0 and not counts_below[first - 1]:
        first -= 1
    block = candidates[first : last + 1]
    block = block[~comment_rows[block]] if not comment_rows[block].all() else block[-2:]
    # Any "key, value" line could be the header of a narrow table. Blank rows and the distance to the values decide.
    last_blank = max(np.flatnonzero(~leading.nonempty_mask[: block[-1]].any(axis=1)), default=-1)
    header = int(max(block, key=lambda row: leading.score_header(row) + (row > last_blank) + (row > block[-1] - 3)))
    return header, find_start(header)


def resolve_header(rows: Sequence[Sequence[str]], layout: FileSchema, options: TableOptions) -> tuple[int, int]:
    """Set `header_row` and `first_data_row` in `layout`, unless it has them.

    Returns:
        The index in `rows` of the header, or -1 if there is none, and that of the first row of values.
    """
    if not any(cell.strip() for row in rows for cell in row):
        raise DataError("the file is empty")
    if (requested := options.header or layout.header_row or 0) > len(rows):
        raise DataError(f"the header must be among the first {len(rows)} rows, got {requested}")
    if layout.header_row is None:
        header, start = _detect_header(rows, options)
        layout.header_row = header + 1
        layout.first_data_row = start + 1
    first_data_row = layout.first_data_row or layout.header_row + 1
    if not layout.header_row < first_data_row <= len(rows) + 1:
        raise DataError(f"first_data_row must be from {layout.header_row + 1} to {len(rows)}, got {first_data_row}")
    return layout.header_row - 1, first_data_row - 1


def generate_names(column_count: int) -> list[str]:
    return [f"column{index + 1}" for index in range(column_count)]
