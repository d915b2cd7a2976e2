"""Conversions, on load, of what earlier releases stored in a result directory. The files stay unchanged."""

import math
from typing import TYPE_CHECKING

from clwfbench.bench.results.records import Record

if TYPE_CHECKING:
    import pandas as pd


def migrate_rows(rows: "pd.DataFrame") -> "pd.DataFrame":
    """Derive the columns `mse` and `side` for rows that predate them. `rows` has all current columns."""
    is_unlabelled_oracle = rows["method"].eq("oracle") & rows["side"].eq("")
    return rows.assign(mse=rows["mse"].fillna(rows["rmse"] ** 2), side=rows["side"].mask(is_unlabelled_oracle, "law"))


def migrate_checkpoint(record: Record) -> Record:
    """Mark the CPU time of a checkpoint that predates it as unknown, which leaves it blank in the rows."""
    return Record({"train_cpu_seconds": math.nan} | record.metadata, record.arrays)
