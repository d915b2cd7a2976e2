"""`clwfbench schema`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument

from clwfbench.bench.cli import flags
from clwfbench.bench.cli.output import handle_errors
from clwfbench.bench.cli.table_flags import with_reading_flags


@with_reading_flags
def print_schema(file: Annotated[Path, Argument(help="A CSV, Parquet, xlsx or .npy table.")], **options: Any) -> None:
    """Print how a table is read, as TOML that you can edit and pass to --table-schema."""
    with handle_errors():
        from clwfbench.bench.api.schema import infer_schema

        schema = infer_schema(file, **flags.drop_unset_options(**options))
    typer.echo(str(schema).encode(), nl=False)  # TOML is UTF-8 in any locale.
