"""`infer_schema`: how a user's table would be read."""

from pathlib import Path
from typing import Any

import pandas as pd

from clwfbench.bench.study.schema import validate_config
from clwfbench.datasets.core.errors import UserError
from clwfbench.datasets.tables.options import SPLIT_OPTIONS, TableOptions
from clwfbench.datasets.tables.schema import TableSchema
from clwfbench.datasets.tables.table import load_table


def infer_schema(table: pd.DataFrame | str | Path, **options: Any) -> TableSchema:
    """Infer how to read a table. The result can be printed, edited, and passed back as `table_schema`.

    Args:
        table: A frame, or the path of a file.
        **options: The options for reading a table, such as `missing=[-200]`.

    Returns:
        Every decision about the table. `str` of it is TOML.

    Example:
        >>> schema = infer_schema(frame)  # doctest: +SKIP
        >>> schema.measurements["power"].structural = []  # doctest: +SKIP
        >>> impute(frame, table_schema=schema)  # doctest: +SKIP
    """
    if not isinstance(table, pd.DataFrame | str | Path):
        raise UserError(f"table must be a pandas DataFrame or a path, got {type(table).__name__}")
    table_options = validate_config(TableOptions, options, "options")
    table_options.reject_options(SPLIT_OPTIONS, "a schema")
    return load_table(table if isinstance(table, pd.DataFrame) else Path(table), table_options).schema
