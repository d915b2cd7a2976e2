"""CSV files in which users' text is never a spreadsheet formula."""

import contextlib
import io
import re

import pandas as pd

from clwfbench.reports.text import encode_text

# A spreadsheet evaluates a cell that starts like this. A leading apostrophe prevents it, and `read_csv` removes that.
FORMULA_PATTERN = r"^('*[=+\-@\t\r])"
BOOLEAN_TEXTS = ("True", "False", "TRUE", "FALSE")  # A spreadsheet saves the last two.


def encode_csv(frame: pd.DataFrame) -> bytes:
    """Return `frame` as CSV in which no text is a spreadsheet formula."""

    def escape_formula(value: object) -> object:
        return re.sub(FORMULA_PATTERN, r"'\1", value) if isinstance(value, str) else value

    text_columns = [name for name, dtype in frame.dtypes.items() if dtype.kind == "O"]
    frame = frame.assign(**{name: frame[name].map(escape_formula) for name in text_columns})
    return encode_text(frame.rename(columns=escape_formula).to_csv(index=False, lineterminator="\n"))


def read_csv(content: bytes, text_columns: list[str]) -> pd.DataFrame:
    """Invert `encode_csv`, given the names of the columns that hold text."""
    frame = pd.read_csv(io.BytesIO(content), dtype="str", keep_default_na=False, na_values=[""])
    for name in frame.columns.difference(text_columns):
        values = frame[name].astype(object)
        with contextlib.suppress(ValueError):  # Python's parser is exact, which pandas's is not in all versions.
            frame[name] = values.str.lower() == "true" if values.isin(BOOLEAN_TEXTS).any() else values.astype(float)
    return frame.replace(dict.fromkeys(text_columns, f"^'{FORMULA_PATTERN[1:]}"), r"\1", regex=True)
