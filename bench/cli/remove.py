"""`clwfbench remove`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from clwfbench.bench.cli import flags
from clwfbench.bench.cli.output import handle_errors


def remove(
    directory: Annotated[Path, Argument(metavar="DIR", help="A result directory.")],
    methods: Annotated[str, Option(metavar="A,B", help="Names, as in the column `method` of results.csv.")],
    dry_run: Annotated[bool, Option("--dry-run", help="Count the rows, and delete nothing.")] = False,
    report: flags.Report = True,
    track: flags.Track = True,
) -> None:
    """Delete the results and checkpoints of some methods, and rebuild the report."""
    with handle_errors():
        from clwfbench import bench

        names = flags.split_list(methods) or []
        rows = bench.remove(directory, methods=names, dry_run=dry_run, report=report, track=track)
    for method, row_count in rows["method"].value_counts(sort=False).items():
        typer.echo(f"{'Would remove' if dry_run else 'Removed'} {row_count} row{'s' * (row_count > 1)} of {method}.")
