"""Tables of result rows: their columns, types and order."""

from dataclasses import fields
from types import NoneType
from typing import Any, get_args

import numpy as np
import pandas as pd

from clwfbench.bench.evaluation.metrics import METRIC_NAMES
from clwfbench.bench.evaluation.validation import VALIDATION_METRIC_NAMES
from clwfbench.bench.results.migrations import migrate_rows
from clwfbench.bench.results.result_row import ResultRow, Row, escape_surrogates
from clwfbench.reports.analysis.selection import get_custom_metric_names
from clwfbench.reports.csv_format import read_csv


def _get_column_types() -> dict[str, type]:
    column_types: dict[str, type] = {}
    for row_field in fields(ResultRow):
        if row_field.name == "metrics":
            column_types |= dict.fromkeys((*METRIC_NAMES, *VALIDATION_METRIC_NAMES), float)
        else:
            options = get_args(row_field.type) or (row_field.type,)
            column_types[row_field.name] = next(option for option in options if option is not NoneType)
    return column_types


COLUMN_TYPES = _get_column_types()
COLUMNS = list(COLUMN_TYPES)
TEXT_COLUMNS = [name for name in COLUMNS if COLUMN_TYPES[name] is str]
TRIAL_COLUMNS = ["dataset", "data_hash", "pattern", "ratio", "trial"]
# Rows that agree in these columns are one result.
IDENTITY_COLUMNS = [*TRIAL_COLUMNS, "method", "config", "steps", "samples", "mask_hash"]
# Any other column may be newer than a file.
REQUIRED_COLUMNS = [*IDENTITY_COLUMNS, "targets", "mae", "status", "role", "task", "key"]


def _convert_column(values: np.ndarray, column_type: type) -> Any:
    """Convert an array of objects, with None for a blank."""
    if column_type is str:
        return pd.array(["" if value is None else escape_surrogates(str(value)) for value in values], dtype="str")
    if column_type is bool:
        return np.equal(values, True)
    return pd.array(values.astype(float), dtype="Int64") if column_type is int else values.astype(float)


def normalize_results(rows: pd.DataFrame) -> pd.DataFrame:
    """Return `rows` with the standard columns, types and order, and without duplicates. Custom metrics come last.

    Among duplicates, a result is preferred to a failure, a study's own setting to a sweep's, a measured cost to a
    blank, and otherwise the earlier row.
    """
    column_types = COLUMN_TYPES | dict.fromkeys(get_custom_metric_names(rows), float)
    values = rows.reindex(columns=list(column_types)).to_numpy(object, copy=True)
    values[pd.isna(values)] = None
    columns = zip(column_types.items(), values.T, strict=True)
    rows = migrate_rows(pd.DataFrame({name: _convert_column(column, kind) for (name, kind), column in columns}))
    rank = rows["status"].map({"ok": 0, "failed": 4, "missing": 8}).astype(float)
    rank += 2 * rows["role"].ne("main") + rows["sample_seconds"].isna()
    ranked = rows.loc[rank.sort_values(kind="stable").index]
    return ranked.drop_duplicates(IDENTITY_COLUMNS).sort_values(IDENTITY_COLUMNS, ignore_index=True)


def build_frame(rows: list[Row]) -> pd.DataFrame:
    """Return stored rows as a normalized table."""
    return normalize_results(pd.DataFrame(rows, dtype=object))


def decode_rows(content: bytes) -> pd.DataFrame:
    """Parse the content of a results.csv. Raise a ValueError or a TypeError if it is invalid."""
    rows = read_csv(content, TEXT_COLUMNS)
    if absent_columns := [name for name in REQUIRED_COLUMNS if name not in rows]:
        raise ValueError(f"it has no column {absent_columns[0]!r}")
    return normalize_results(rows)
