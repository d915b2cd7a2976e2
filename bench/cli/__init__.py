"""The command line. Each command imports what it needs, so that `--help` and `list` are instant."""

import os
from importlib import metadata
from typing import Annotated

import typer

from clwfbench.bench.cli import export, impute, listing, remove, report, run, schema, speed
from clwfbench.bench.execution.threads import get_spin_environment

app = typer.Typer(
    help="Compare time-series imputation methods under identical masks and seeds.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

app.command(cls=run.RunCommand)(run.run)
app.command("tune", cls=run.RunCommand, help="Tune a study's methods on validation data, then run it.")(run.run)
app.command()(report.report)
app.command()(report.ui)
app.command()(remove.remove)
app.command()(export.export)
app.command()(impute.impute)
app.command("schema")(schema.print_schema)
app.command("speed")(speed.measure_speed)
app.command("list")(listing.list_all)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        typer.echo(f"clwfbench {metadata.version('clwfbench')}")
        raise typer.Exit


@app.callback()
def parse_global_options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    os.environ.update(get_spin_environment())  # For the commands that compute in this process.
