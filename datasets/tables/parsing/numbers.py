"""Parse the cells of a measurement column: numbers, censored values and clock times. And format values alike."""

import re
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from clwfbench.datasets.core.errors import DataError
from clwfbench.datasets.tables import cell_patterns
from clwfbench.datasets.tables.cell_patterns import is_na, match_cells, to_text
from clwfbench.datasets.tables.parsing.dates import parse_clock_seconds
from clwfbench.datasets.tables.schema import MeasurementSchema

MINUTES_PER_DAY = 1440.0
FOOTNOTE_MARKS = "*#"  # After a number, these mark it as an estimate or the like.
COMMON_NA_VALUES = [variant for word in cell_patterns.NA_VALUES for variant in (word, word.upper(), word.title())]
NUMERIC_CODE = r"[-+]?(?:\d+[.,]?\d*|[.,]\d*[1-9]\d*)(?:[eE][-+]?\d+)?"
COMPARISON = r"^([<>≤≥])(=?)\s?(.*)$"


@dataclass
class ParsedColumn:
    """The cells of a column as numbers.

    Attributes:
        values: NaN where a cell is not a number. Clock times are in minutes.
        words: The cells that are neither values, censored values, NA nor declared codes, indexed by row.
        bounds: For each censored cell, indexed by its position in `values`: `is_below`, `limit` (NaN if unknown),
            `is_strict` and `is_missing` (whether the user declared the cell missing).
        code_counts: The number of cells that hold each declared word.
    """

    values: np.ndarray
    words: pd.Series = field(default_factory=lambda: pd.Series([], dtype="str"))
    bounds: pd.DataFrame | None = None
    code_counts: dict[str, int] = field(default_factory=dict)


def split_codes(codes: list[str]) -> tuple[list[float], list[str]]:
    """Return the missing codes that are numbers, and those that are words. `.0` does not stand for every zero."""
    is_number = [bool(re.fullmatch(NUMERIC_CODE, code, re.ASCII)) for code in codes]
    numbers = [float(code.replace(",", ".")) for code, flag in zip(codes, is_number, strict=True) if flag]
    numbers += [float(code) for code in codes if re.fullmatch(r"(?i)[-+]?inf(?:inity)?", code)]
    return numbers, [code for code, flag in zip(codes, is_number, strict=True) if not flag]


def _cast_numbers(text: pd.Series, decimal: str, codes: list[str]) -> np.ndarray | None:
    """The fast path: plain numbers and common NA values need no regular expression."""
    cells = pa.array(text)
    cells = pc.if_else(pc.is_in(cells, pa.array([*COMMON_NA_VALUES, *codes], cells.type)), None, cells)
    if decimal == ",":
        if pc.any(pc.match_substring(cells, ".")).as_py():
            return None
        cells = pc.replace_substring(cells, ",", ".")
    try:
        cells[:100].cast(pa.float64())  # A cast continues to the end after a failure.
        values = np.array(cells.cast(pa.float64()).to_numpy(zero_copy_only=False))
    except pa.ArrowInvalid:
        return None
    return None if np.isinf(values).any() else values


def _match_numbers(cells: pd.Series, decimal: str) -> np.ndarray:
    cells = cells.str.rstrip(FOOTNOTE_MARKS).str.replace(r"^\((.*)\)$", r"-\1", regex=True)  # Accounting notation.
    separators = cell_patterns.THOUSANDS_SEPARATORS + ("," if decimal == "." else ".")
    cells = cells.where(match_cells(cells, cell_patterns.build_number_pattern(decimal)))
    cells = cells.str.replace(f"[{separators}]|^\\+", "", regex=True).str.replace(",", ".").str.replace("−", "-")
    return cells.astype("float64[pyarrow]").to_numpy(float, na_value=np.nan, copy=True)


def _parse_bounds(cells: pd.Series, decimal: str, schema: MeasurementSchema) -> pd.DataFrame:
    """Return the bounds of those of the distinct `cells` that are censored values."""
    for word, bound in schema.censored.items():
        if not re.fullmatch(r"[<>]=?\s?(?:-?\d+(?:\.\d*)?)?", bound):
            raise DataError(f"censored[{word!r}] must be a bound such as '<', '<5' or '>=400', got {bound!r}")
    words = {word.lower(): bound.replace(".", decimal) for word, bound in schema.censored.items()}
    is_word = cells.str.lower().isin(words)
    cells = cells.mask(is_word, cells[is_word].str.lower().map(words))
    fields = cells[cells.str.match(COMPARISON)].str.extract(COMPARISON)
    limits = _match_numbers(fields[2], decimal)
    bounds = pd.DataFrame({"is_below": fields[0].isin(["<", "≤"]), "limit": limits})
    bounds["is_strict"] = fields[0].isin(["<", ">"]) & (fields[1] == "")
    return bounds[~np.isnan(limits) | is_word[fields.index]]


def parse_column(cells: pd.Series, decimal: str, schema: MeasurementSchema) -> ParsedColumn:
    """Parse `cells` in the format that `schema` gives. Missing codes that are numbers are left in place."""
    if cell_patterns.has_numeric_dtype(cells):
        return ParsedColumn(cells.to_numpy(float, na_value=np.nan))
    text = to_text(cells)
    codes = split_codes(schema.missing)[1]
    stripped = text.str.replace(schema.prefix, "", n=1, regex=False) if schema.prefix else text
    stripped = stripped.str.removesuffix(schema.suffix) if schema.suffix else stripped
    needs_patterns = schema.clock or any(re.match(COMPARISON, code) or code in schema.censored for code in codes)
    values = None if needs_patterns else _cast_numbers(stripped, decimal, codes)
    if values is not None:
        column = ParsedColumn(values)
    else:
        indices, distinct = pd.factorize(stripped)
        distinct = pd.Series(distinct)
        is_code = distinct.str.lower().isin([code.lower() for code in codes])
        if schema.clock:
            values = parse_clock_seconds(distinct.where(match_cells(distinct, cell_patterns.CLOCK), "")) / 60
            values = values % MINUTES_PER_DAY if is_circular(schema) else values
        else:
            values = _match_numbers(distinct, decimal)
        values[is_code] = np.nan
        bounds = _parse_bounds(distinct, decimal, schema)
        bounds["is_missing"] = is_code[bounds.index]
        is_censored = distinct.index.isin(bounds.index)
        is_word = np.isnan(values) & ~(is_na(distinct) | is_code).to_numpy() & ~is_censored
        column = ParsedColumn(values[indices], text[is_word[indices]])
        if len(censored := np.flatnonzero(is_censored[indices])):
            column.bounds = bounds.loc[indices[censored]].set_axis(censored)
    for code in codes:
        column.code_counts[code] = int(text[np.isnan(column.values)].str.lower().eq(code.lower()).sum())
    return column


def is_circular(schema: MeasurementSchema) -> bool:
    """Return whether a column holds clock times, as opposed to durations or numbers."""
    return schema.clock is not None and not schema.clock.startswith("[")


def round_to_seconds(minutes: np.ndarray, schema: MeasurementSchema) -> np.ndarray:
    """Return the values of a column of clock times or durations in seconds, at the resolution of its format."""
    resolution = 1 if "SS" in str(schema.clock) else 60
    seconds = (np.rint(minutes * 60 / resolution) * resolution).astype(np.int64)
    return seconds % 86400 if is_circular(schema) else seconds.clip(min=0)


def _format_clock(seconds: int, clock: str) -> str:
    hours = seconds // 3600
    meridiem = "PM" if hours >= 12 else "AM"
    fields = {"HH": f"{hours:02}", "H": str(hours), "hh": f"{(hours - 1) % 12 + 1:02}", "h": str((hours - 1) % 12 + 1)}
    fields |= {"MM": f"{seconds // 60 % 60:02}", "SS": f"{seconds % 60:02}", "AM": meridiem, "am": meridiem.lower()}
    return re.sub(r"\[?(HH?|hh?|MM|SS|AM|am)\]?", lambda match: fields[match[1]], clock)


def format_values(values: np.ndarray, decimal: str, schema: MeasurementSchema) -> pa.Array:
    """Return `values` as strings in the format of their column, with null for NaN. Integers have no decimals."""
    if schema.clock:
        seconds = round_to_seconds(np.nan_to_num(values), schema).tolist()
        return pa.array([_format_clock(each, schema.clock) for each in seconds], pa.large_string(), np.isnan(values))
    is_integer = (values == np.rint(values)) & (np.abs(values) < 2**53)
    integers = pa.array(np.where(is_integer, values, 0).astype(np.int64)).cast(pa.large_string())
    text = pc.if_else(is_integer, integers, pa.array(values, from_pandas=True).cast(pa.large_string()))
    if decimal == "." and not (schema.prefix or schema.suffix):
        return text
    formatted = schema.prefix + pd.Series(text, dtype="str").str.replace(".", decimal) + schema.suffix
    return pa.chunked_array(formatted, pa.large_string()).combine_chunks()
