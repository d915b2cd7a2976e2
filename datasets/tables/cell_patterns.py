"""Regular expressions for cells: numbers, dates, clock times and the usual notations for NA."""

import pandas as pd

NA_VALUES = ["", "na", "n/a", "n.a.", "#n/a", "#na", "<na>", "nan", "-nan", "nat", "null", "none", "nil", "missing"]
NA_VALUES += ["\\n", "#div/0!", "#value!", "#num!", "#ref!"]
NA_VALUES += [mark * count for mark in "-–—.?*/" for count in range(1, 8)]

SAMPLE_SIZE = 2000  # The number of leading cells from which the format of a column is inferred.
THOUSANDS_SEPARATORS = "' \u00a0\u202f’"  # In addition to the point or comma that is not the decimal mark.
MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
MONTH = rf"(?:{'|'.join(MONTHS)})[a-z]*"
CLOCK = r"(?:\d+ days? )?\d{1,3}(?::\d\d(?::\d\d(?:[.,]\d+)?)?|\.\d\d\.\d\d)(?: ?[ap]m)?"
CLOCK_OR_INTERVAL = rf"{CLOCK}(?: ?[-–] ?{CLOCK})?"
DAY = r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}"
PERIOD = r"\d{4}(?:[-/]\d\d?|[- ]?[qmw]\d\d?|年.*)|(?:q\d[- /]?|\d\d?[-/])\d{4}"
DATE_WITH_MONTH_NAME = rf"(?:[a-z]+,? )?(?:\d{{1,4}}[-. /]*)?{MONTH}[-. /]*\d[\d/, -]*"
DATE = rf"(?:{DAY}|\d{{8}}t\d{{4,6}}z?|{PERIOD})(?:[ t,_].*)?|{DATE_WITH_MONTH_NAME}(?:[:.t].*)?"


def build_number_pattern(decimal: str) -> str:
    """Return the pattern of a number with the decimal mark `decimal`."""
    separator = f"[{THOUSANDS_SEPARATORS}{',' if decimal == '.' else '.'}]"
    integer = rf"\d+|[1-9]\d{{0,2}}(?:{separator}\d{{3}})+"
    pattern = rf"[-+−]?(?:(?:{integer})(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][-+]?\d+)?"
    return pattern.replace(r"\d", "[0-9]")  # Other scripts' digits cannot be cast.


NUMBER = f"{build_number_pattern('.')}|{build_number_pattern(',')}"
NUMERIC_CELL = rf"[<>≤≥$€£]?=?\s?(?:{NUMBER})\s?[%$€£*#]?|{CLOCK}"


def has_numeric_dtype(column: pd.Series) -> bool:
    return column.dtype.kind in "fiu"


def to_text(column: pd.Series) -> pd.Series:
    """Return the cells as stripped strings, with "" for null."""
    return column.astype("str").fillna("").str.strip()


def match_cells(text: pd.Series, pattern: str) -> pd.Series:
    """Return whether each cell matches `pattern` in full, ignoring case."""
    if text.empty:  # Compiling a pattern takes longer than matching a small table.
        return pd.Series(False, text.index)
    return text.str.fullmatch(f"(?:{pattern})", case=False)


def is_na(text: pd.Series) -> pd.Series:
    return text.str.lower().isin(NA_VALUES)


def matches_majority(column: pd.Series, pattern: str) -> bool:
    """Return whether more than half of the leading cells that are not NA match `pattern`."""
    text = to_text(column.head(SAMPLE_SIZE))
    return bool(match_cells(text[~is_na(text)], pattern).mean() > 0.5)


def is_comment(first_cell: str) -> bool:
    """Return whether a row is a comment. `#` alone is the name of a column, and `#N/A` is a value."""
    cell = first_cell.strip()
    return cell.startswith("#") and cell.lower() not in NA_VALUES


def format_number(value: float) -> str:
    return repr(float(value)).removesuffix(".0")
