"""Infer how each column writes its values: the decimal mark, units, clock formats and censored values."""

import re
from dataclasses import dataclass, field
from itertools import islice

import numpy as np
import pandas as pd

from clwfbench.datasets.core.errors import DataError
from clwfbench.datasets.tables import cell_patterns
from clwfbench.datasets.tables.cell_patterns import (
    NA_VALUES,
    SAMPLE_SIZE,
    build_number_pattern,
    is_na,
    match_cells,
    to_text,
)
from clwfbench.datasets.tables.column_names import format_list
from clwfbench.datasets.tables.inference.declarations import Declarations
from clwfbench.datasets.tables.options import format_option
from clwfbench.datasets.tables.parsing.dates import parse_clock_seconds
from clwfbench.datasets.tables.parsing.numbers import ParsedColumn, split_codes
from clwfbench.datasets.tables.parsing.parser import TableParser
from clwfbench.datasets.tables.readers.raw_table import RawTable
from clwfbench.datasets.tables.schema import MeasurementSchema

CURRENCY = r"[$€£¥]\s?"
UNIT = r"\s?(?:[%$€£]|°[CF]?)|\s[a-zA-Zµ/²³]{1,6}"
CLOCK_VALUE = r"\d{1,3}:[0-5]\d(?::[0-5]\d)?(?: ?[ap]m)?"
LIMIT = r"(?:[lu]?lo[dq]|[mpr]?[dqr]l|(?:the )?(?:(?:detection|quantification|reporting) )?(?:limit|range)(?: of \w+)?)"
CENSORED_WORDS = {
    "<": rf"low?|b[dq]l|bl[dq]|bl?lo[dq]|(?:<|below|under) ?{LIMIT}|not? ?detect(?:ed)?|non-?detect|undetectable",
    ">": rf"hi(?:gh)?|a[dq]l|alq|au?loq|(?:>|above|over) ?{LIMIT}",
}
POSSIBLY_CENSORED = r"[<>]|^(?:n\.?d\.?|tr?|l|h|ol|u)$|trace|neg|under|over|below|above|lim|range|sat|min|max|det"


@dataclass
class ColumnProfile:
    """What inference knows about a column.

    Attributes:
        parsed: None for text.
        is_integer: Whether it is typed or written without decimals.
        is_padded: Whether it has leading zeros.
        remnants: Cells such as `.0` that may be what remains of a deleted missing code.
    """

    index: int
    name: str
    unique_name: str
    schema: MeasurementSchema = field(default_factory=MeasurementSchema)
    parsed: ParsedColumn | None = field(default=None, repr=False)
    is_integer: bool = False
    is_padded: bool = False
    remnants: pd.Series | None = None

    @property
    def values(self) -> np.ndarray | None:
        return self.parsed.values if self.parsed else None


def infer_decimal_mark(parser: TableParser, indices: list[int]) -> str:
    """Return the mark under which more cells are numbers. A tie, as with 1,234 alone, raises `DataError`."""
    raw = parser.raw
    delimiter = raw.file.delimiter
    text_columns = [index for index in indices if raw.cells.sample[index].dtype.kind == "O"]
    leading = "\n".join(raw.cells.sample[index].astype("str").str.cat(sep="\n") for index in text_columns)
    if "," not in leading and re.search(r"(?m)^ *-?\d+\.\d\d?$", leading):  # This spares a pass over the table.
        return "."
    names = []
    samples = []
    for index in text_columns:
        text = parser.get_cells(raw.unique_names[index]).astype("str")
        commas = text[text.str.contains(",", regex=False)].head(SAMPLE_SIZE)
        points = text if len(commas) or delimiter != ";" else text[text.str.contains(".", regex=False)]
        samples += [commas, points.head(SAMPLE_SIZE)]
        names += [raw.names[index]] * 2
    if not samples or (delimiter != ";" and not any(map(len, samples[::2]))):
        return "."
    sample = to_text(pd.concat(samples, keys=range(len(samples))))
    sample = sample.str.replace(f"^[<>]=? ?|{CURRENCY}|(?:{UNIT})$", "", regex=True)
    fits_point, fits_comma = (match_cells(sample, build_number_pattern(mark)) for mark in ".,")
    ambiguous = sample[fits_point & fits_comma & sample.str.contains("[.,]" if delimiter == ";" else ",")]
    if fits_point.sum() == fits_comma.sum() and len(ambiguous):
        raise DataError(
            f"column {names[ambiguous.index[0][0]]!r} has {ambiguous.iloc[0]!r}, where the mark may separate decimals "
            "or thousands; pass --decimal . or --decimal ,"
        )
    return "," if fits_comma.sum() > fits_point.sum() else "."


def _infer_affixes(sample: list[str], decimal: str) -> tuple[str, str]:
    """Return the currency and the unit that most of the cells have."""
    pattern = re.compile(rf"(?:[<>]=? ?)?-?({CURRENCY})?(?:{build_number_pattern(decimal)})({UNIT})?")
    affixes = [match.groups("") for cell in sample if (match := pattern.fullmatch(cell))]
    prefix, suffix = max(affixes, key=affixes.count, default=("", ""))
    return (prefix, suffix) if 2 * affixes.count((prefix, suffix)) > len(sample) else ("", "")


def _infer_clock_format(text: pd.Series) -> str:
    cells = text[match_cells(text, CLOCK_VALUE)]
    hours = "H" if cells.str.match(r"\d:").any() else "HH"
    seconds = ":SS" if cells.str.count(":").max() > 1 else ""
    if meridiem := re.search(r"( ?)([AaPp])[Mm]$", cells.iloc[0]):
        hours = "hh" if cells.str.match(r"0\d").any() else "h"
        return f"{hours}:MM{seconds}{meridiem[1]}{'AM' if meridiem[2].isupper() else 'am'}"
    return f"[{hours}]:MM{seconds}" if parse_clock_seconds(cells).max() > 86400 else f"{hours}:MM{seconds}"


def _is_text(column: ParsedColumn) -> bool:
    """A few words for "no value" may outnumber the numbers, so distinct cells are counted."""
    if not len(column.words):
        return False
    distinct = pd.Series(column.words.unique())
    resembles_numbers = match_cells(distinct, r"[<>$€£]?\s?[-+]?[\d.,]+\s?[%$€£°a-zµ/³]{0,6}").mean() >= 0.9
    has_few_numbers = len(pd.unique(column.values[~np.isnan(column.values)])) < len(distinct)
    is_mostly_words = len(column.words) > np.isfinite(column.values).sum()
    return has_few_numbers and is_mostly_words and not (resembles_numbers and len(distinct) > 10)


def _find_remnants(text: pd.Series, decimal: str) -> pd.Series:
    """Return cells such as .0 in a column that otherwise writes 0.5: what remains when -200 is deleted from -200.0."""
    has_bare_mark = text.str.startswith(decimal)
    if not has_bare_mark.any():
        return text.head(0)
    is_zero = text.str.fullmatch(f"[{decimal}]0+")
    is_atypical = text.str.match(f"-?0[{decimal}]").any() and not (has_bare_mark & ~is_zero & ~is_na(text)).any()
    return text[is_zero & bool(is_atypical)]


def _infer_censored_words(words: list[str], name: str, declarations: Declarations) -> dict[str, str]:
    censored: dict[str, str] = {}
    for sign, declared in ("<", declarations.below), (">", declarations.above):
        censored |= {word: sign for word in words if re.fullmatch(CENSORED_WORDS[sign], word.lower())}
        censored |= dict.fromkeys(declared.get_values(name, None), sign)
    return censored


def profile_column(parser: TableParser, index: int, declarations: Declarations) -> ColumnProfile:
    """Infer the format of a column, and parse it unless it is text."""
    raw = parser.raw
    profile = ColumnProfile(index, raw.names[index], raw.unique_names[index])
    schema = profile.schema
    cells = parser.get_cells(profile.unique_name)
    if cells.dtype.kind in "Mmb":
        return profile
    declared_numbers, schema.missing = split_codes(declarations.missing.get_values(profile.name, None))
    if cell_patterns.has_numeric_dtype(cells):
        profile.parsed = parser.parse_numbers(profile.unique_name, schema, cells)
        profile.is_integer = cells.dtype.kind != "f"
        return profile
    text = to_text(cells)
    sample = list(islice((cell for cell in text.head(SAMPLE_SIZE).tolist() if cell.lower() not in NA_VALUES), 50))
    if 2 * sum(bool(re.fullmatch(CLOCK_VALUE, cell.lower())) for cell in sample) > len(sample):
        schema.clock = _infer_clock_format(text)
    else:
        schema.prefix, schema.suffix = _infer_affixes(sample, parser.schema.decimal)
    remnants = _find_remnants(text, parser.schema.decimal)
    remnants = remnants[~remnants.isin(schema.missing)] if len(remnants) else remnants
    if len(remnants) and 0 not in declarations.not_missing.get_numbers(profile.name, None):
        if declared_numbers:
            schema.missing = [*schema.missing, *remnants.unique()]
        else:
            profile.remnants = remnants
    schema.censored = _infer_censored_words(schema.missing, profile.name, declarations)
    parsed = parser.parse_numbers(profile.unique_name, schema, text)
    if len(parsed.words) and not np.isnan(parsed.values).all():
        words = [*schema.missing, *parsed.words.unique()[:100]]
        schema.censored = _infer_censored_words(words, profile.name, declarations)
        parsed = parser.parse_numbers(profile.unique_name, schema, text)
    if _is_text(parsed):
        parser.discard_numbers(profile.unique_name)
        return profile
    numbers = text.iloc[np.flatnonzero(~np.isnan(parsed.values))[:: len(text) // SAMPLE_SIZE + 1]]
    profile.parsed = parsed
    profile.is_integer = bool(numbers.str.fullmatch(r"-?\d+").all())
    profile.is_padded = profile.is_integer and bool(numbers.str.match(r"0\d").any())
    return profile


def check_words(measurements: list[ColumnProfile], raw: RawTable) -> None:
    """Raise one `DataError` about all the cells of the measurements that are not values."""

    def describe_first(cells: pd.Series, column: ColumnProfile) -> str:
        return f"row {raw.get_row_number(cells.index[0])}, column {column.name!r} has {cells.iloc[0]!r}"

    if invalid := [(each.parsed.words, each) for each in measurements if each.parsed and len(each.parsed.words)]:
        words = list(dict.fromkeys(word for cells, _ in invalid for word in cells.unique()[:20]))
        remedies = ["Correct it"]
        if len(words) <= 10 and all(column.parsed and np.isfinite(column.parsed.values).any() for _, column in invalid):
            codes = [
                f"{column.name}={word}" if "=" in word.lstrip("<>=!") else word
                for cells, column in invalid
                for word in cells.unique()
            ]
            remedies.append(f"pass {format_option('missing', *codes)} if that means no value")
            if all(re.search(POSSIBLY_CENSORED, word.lower()) for word in words):
                remedies.append(f"{format_option('below', *codes)} if it means less than can be measured")
                remedies.append(f"{format_option('above', *codes)} if it means more")
        if len(invalid) < len(measurements):
            remedies.append(
                f"pass {format_option('text', *(column.name for _, column in invalid))} to leave it as it is"
            )
        others = f" (nor are {format_list(list(map(repr, words[1:])), 6)})" if words[1:] else ""
        raise DataError(f"{describe_first(*invalid[0])}, which is not a number{others}. {', or '.join(remedies)}")
    if invalid := [(each.remnants, each) for each in measurements if each.remnants is not None]:
        remnants = (remnant for cells, _ in invalid for remnant in cells.unique())
        raise DataError(
            f"{describe_first(*invalid[0])}, unlike its other numbers, as if a missing code had been partly deleted. "
            f"Pass {format_option('missing', *remnants)} if so, or --not-missing 0 if it is zero"
        )
