"""`clwfbench export`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from clwfbench.bench.cli import flags
from clwfbench.bench.cli.output import handle_errors
from clwfbench.bench.cli.table_flags import with_table_flags


@with_table_flags
def export(
    study: flags.Study,
    out: Annotated[Path, Option("--out", "-o", help="It gets a subdirectory for each task.")],
    trials: flags.Trials = None,
    data_dir: flags.DataDir = None,
    pattern: flags.Pattern = None,
    train_pattern: flags.TrainPattern = None,
    ratio: flags.Ratios = None,
    mask: flags.Mask = None,
    samples: Annotated[int, Option(help="The sample count for which the calls and their seeds are listed.")] = 50,
    **table: Any,
) -> None:
    """Write a study's tasks as plain files, for a method that runs elsewhere."""
    with handle_errors():
        from clwfbench import bench

        data = flags.drop_unset_options(pattern=pattern, train_pattern=train_pattern, ratios=ratio, mask=mask, **table)
        for directory in bench.export(study, out, trials=trials, data=data, samples=samples, data_dir=data_dir):
            typer.echo(directory)
    typer.echo(
        "Save each task's predictions as DIR/NAME.npy, and score them with `clwfbench run --methods predictions:DIR`.",
        err=True,
    )
