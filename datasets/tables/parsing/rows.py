"""Select the rows that are observations. Empty rows, comments, totals and repeated headers are copied unchanged."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from clwfbench.datasets.core.errors import DataError
from clwfbench.datasets.tables.cell_patterns import (
    NUMBER,
    NUMERIC_CELL,
    is_comment,
    is_na,
    match_cells,
    matches_majority,
    to_text,
)
from clwfbench.datasets.tables.options import format_option
from clwfbench.datasets.tables.readers.raw_table import RawTable
from clwfbench.datasets.tables.schema import TimeSchema

TOTAL = (
    r"(?:(?:grand|sub|annual|monthly|daily|\d{4})[- ]?)?"
    r"(?:totals?|totale|sum|summe|gesamt|mean|average|avg|median|min|max|minimum|maximum|count|std|合计|合計|总计|平均)"
    r"(?:[ :.].*)?"
)
MAX_FOOTER_ROWS = 20


@dataclass(frozen=True)
class RowSelection:
    """Indices into the rows of a `RawTable`.

    Attributes:
        observations: The rows that are placed on the grid.
        passthrough: Rows of data that are not on the grid. Every output format keeps them.
        notes: Which rows are not used, for the summary.
    """

    observations: np.ndarray
    passthrough: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    notes: tuple[str, ...] = ()

    def drop_rows(self, rows: np.ndarray, reason: str, raw: RawTable) -> "RowSelection":
        """Return the selection with `rows` passed through."""
        if not len(rows):
            return self
        first = raw.get_row_number(rows[0])
        note = f"row {first} {reason}" if len(rows) == 1 else f"{len(rows):,} rows {reason}, from row {first} on"
        return replace(
            self,
            observations=self.observations[~np.isin(self.observations, rows)],
            passthrough=np.union1d(self.passthrough, rows),
            notes=(*self.notes, note),
        )


class _RowClassifier:
    """Classifies the few rows that may not be observations. Each Series is indexed by row."""

    def __init__(self, raw: RawTable, rows: np.ndarray, time_columns: list[int]) -> None:
        self.raw = raw
        self.cells = raw.cells.take_rows(rows)
        self.text = pd.DataFrame({index: to_text(column) for index, column in self.cells.items()})
        numeric = self.match_pattern(NUMERIC_CELL)
        self.number_counts = numeric.drop(columns=time_columns).sum(axis=1)
        self.word_counts = self.apply_to_cells(lambda text: ~is_na(text)).sum(axis=1) - numeric.sum(axis=1)
        self.is_total = self.match_pattern(TOTAL).any(axis=1)
        self.is_annotation = self.text[0].map(is_comment).astype(bool)
        for row in filter(any, raw.preamble):
            width = min(len(row), len(raw.header))
            self.is_annotation |= self.text.iloc[:, :width].eq([cell.strip() for cell in row[:width]]).all(axis=1)

    def apply_to_cells(self, predicate: Callable[[pd.Series], pd.Series]) -> pd.DataFrame:
        flat = predicate(pd.Series(self.text.to_numpy().ravel(), dtype="str"))
        return pd.DataFrame(flat.to_numpy(bool).reshape(self.text.shape), self.text.index)

    def match_pattern(self, pattern: str) -> pd.DataFrame:
        return self.apply_to_cells(lambda text: match_cells(text, pattern))


def _is_truncated(raw: RawTable) -> bool:
    """Return whether the file ends in the middle of its last row, whose last number may then lack digits."""
    row_count = raw.cells.row_count
    if not raw.ends_mid_line or row_count < 3:
        return False
    lengths = raw.cells.take_rows(np.arange(max(0, row_count - MAX_FOOTER_ROWS), row_count)).notna().sum(axis=1)
    if lengths.iloc[-1] < lengths.iloc[:-1].min():
        return True
    # A row with all of its cells is truncated if its last number is shorter than any other of that column.
    text = to_text(raw.cells.get_column(len(raw.header) - 1))
    lengths = text[match_cells(text, NUMBER)].str.len()
    is_last = len(lengths) > MAX_FOOTER_ROWS and lengths.index[-1] == row_count - 1
    return is_last and lengths.iloc[-1] < lengths.iloc[:-1].min()


def _check_row_lengths(raw: RawTable, rows: np.ndarray) -> None:
    """A number beyond the header, or too few cells between spaces, means that cells are in the wrong columns."""
    width = len(raw.header)
    overflow = to_text(raw.cells.get_column(width).iloc[rows].dropna())
    overflow = overflow[overflow.str.match(r"[-+.,;\s|]*\d")]
    if len(overflow):
        raise DataError(
            f"row {raw.get_row_number(overflow.index[0])} has more cells than the header's {width}, and ends in "
            f"{overflow.iloc[0][:40]!r}; name every column, and quote cells that hold {raw.file.delimiter!r}"
        )
    if raw.file.delimiter == " " and (is_short := raw.cells.get_column(width - 1).iloc[rows].isna()).any():
        raise DataError(
            f"row {raw.get_row_number(is_short.idxmax())} has fewer cells than the header's {width}, and spaces do "
            "not show which are empty; write NA in empty cells"
        )


def _find_candidate_rows(raw: RawTable) -> np.ndarray:
    """Without times: the last rows, and those whose first cell is absent, a comment or a name."""
    if not (raw.file.delimiter or raw.workbook):
        return np.arange(raw.cells.row_count)[-MAX_FOOTER_ROWS:]
    first = raw.cells.get_column(0)
    text = to_text(first)
    is_candidate = text.str.startswith("#") | text.isin(
        [row[0].strip() for row in raw.preamble if row and row[0].strip()]
    )
    is_candidate |= first.isna() & bool(raw.file.delimiter)
    return np.flatnonzero(is_candidate | (first.index >= len(first) - MAX_FOOTER_ROWS))


def _find_untimed_rows(raw: RawTable, times: np.ndarray) -> np.ndarray:
    """Return the rows without a time, and a last row of totals that also sums a numeric time."""
    untimed_mask = pd.isna(times)
    if times.dtype.kind != "M" and raw.cells.sample[0].dtype.kind == "O":
        is_total = match_cells(to_text(raw.cells.get_column(0)), TOTAL)
        untimed_mask[-1] |= is_total.iloc[-1] and is_total.sum() == 1
    return np.flatnonzero(untimed_mask)


def _classify_without_times(rows: _RowClassifier) -> tuple[pd.Series, pd.Series]:
    """Return which rows are excluded, and which are totals. A row of empty cells is a step with no values."""
    raw = rows.raw
    sample = raw.cells.sample
    footer_start = raw.cells.row_count - MAX_FOOTER_ROWS
    is_total = rows.is_total
    if is_total.any():  # Unless a label such as "max" also occurs above the footer.
        is_total &= not any(
            match_cells(to_text(sample[index][: max(1, footer_start)]), TOTAL).any() for index in sample
        )
    is_note = (
        (rows.number_counts == 0) & (rows.word_counts == 1) & (rows.match_pattern(r".*\S\s+\S.*").sum(axis=1) == 1)
    )
    if is_note.any():
        is_note &= all(matches_majority(column, NUMERIC_CELL) or column.isna().all() for _, column in sample.items())
    is_empty = rows.word_counts + rows.number_counts == 0
    is_blank_line = rows.cells.isna().all(axis=1) & bool(raw.file.delimiter)
    in_footer = (is_note | is_total | rows.is_annotation | is_empty)[::-1].cummin()[::-1]
    in_footer &= rows.text.index >= footer_start
    is_below_table = ((is_note | is_total) & in_footer).cummax()
    is_excluded = rows.is_annotation | is_below_table | (is_blank_line & (in_footer | (len(raw.header) > 1)))
    return is_excluded | (in_footer & is_empty & is_below_table.any()), is_total & in_footer


def _check_single_table(rows: _RowClassifier, times: np.ndarray, has_no_time: pd.Series) -> None:
    last_row = len(times) - 1 - int(pd.notna(times)[::-1].argmax())
    is_header = ~(rows.is_annotation | has_no_time) & (rows.word_counts >= max(2, 0.6 * len(rows.raw.header)))
    is_header &= (rows.number_counts == 0) & (rows.text.index < last_row)
    is_header &= rows.match_pattern(r"\d+[sdn]").sum(axis=1) < rows.word_counts  # Column widths in USGS files.
    if is_header.any():
        number = rows.raw.get_row_number(is_header.idxmax())
        raise DataError(f"row {number} looks like the header of a second table; give each table a file of its own")


def _build_time_error(raw: RawTable, cells: pd.DataFrame) -> DataError:
    """`cells` are the time cells of the rows whose time cannot be parsed."""
    names = [raw.names[index] for index in cells]
    text = " ".join(cells.iloc[0]).strip()
    problem = f"has the time {text!r}, which cannot be parsed" if text else "has no time, and nor have most rows"
    if text and len(names) == 1 and cells.iloc[:, 0].nunique() <= 5 and 2 * len(cells) < raw.cells.row_count:
        codes = [f"{names[0]}={cell}" for cell in cells.iloc[:, 0].unique()]
        remedy = f"{format_option('missing', *codes)} to leave such rows as they are"
    else:
        remedy = f"{format_option('text', *names)} to ignore that time"
    number = raw.get_row_number(cells.index[0])
    return DataError(f"row {number} {problem}. Correct it, give the format of the dates, or pass {remedy}")


def select_rows(raw: RawTable, time: TimeSchema, times: np.ndarray | None) -> RowSelection:
    """Select the observations among the rows of `raw`. `times` has the time of each row, or is None."""
    row_count = raw.cells.row_count
    time_columns = [raw.get_index(name) for name in time.columns]
    candidates = _find_candidate_rows(raw) if times is None else _find_untimed_rows(raw, times)
    observed_mask = np.ones(row_count, bool)
    is_truncated = _is_truncated(raw)
    notes = []
    timeless_rows = candidates[:0]
    if len(candidates):
        rows = _RowClassifier(raw, candidates, time_columns)
        if times is None:
            is_excluded, is_total = _classify_without_times(rows)
            observed_mask[candidates[is_excluded]] = False
        else:
            is_total = rows.is_total
            observed_mask[candidates] = False
            is_missing = rows.apply_to_cells(lambda text: is_na(text) | text.isin(time.missing))[time_columns]
            has_no_time = is_missing.any(axis=1) | bool(time.labels)
            _check_single_table(rows, times, has_no_time)
            is_data = ~(rows.is_annotation | is_total) & ~(is_truncated & (candidates == row_count - 1))
            has_values = is_data & (rows.number_counts > 0)
            is_invalid = has_values if has_values.sum() > observed_mask.sum() else has_values & ~has_no_time
            if is_invalid.any():
                raise _build_time_error(raw, rows.text.loc[is_invalid, time_columns])
            timeless_rows = candidates[has_values | (is_data & has_no_time & rows.match_pattern(r".*\w.*").any(axis=1))]
        notes = [f"row {raw.get_row_number(row)} is a total" for row in candidates[is_total][:3]]
    if is_truncated and (observed_mask[-1] or (times is not None and rows.number_counts.iloc[-1])):
        observed_mask[-1] = False
        notes.append(f"row {raw.get_row_number(row_count - 1)} is truncated")
    if not observed_mask.any():
        raise DataError("the table has no values")
    selection = RowSelection(np.flatnonzero(observed_mask), notes=tuple(notes))
    if raw.file.delimiter:
        _check_row_lengths(raw, selection.observations)
    return selection.drop_rows(timeless_rows, "without a time", raw)
