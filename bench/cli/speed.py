"""`clwfbench speed`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from clwfbench.bench.cli import flags
from clwfbench.bench.cli.output import handle_errors


def measure_speed(
    parts: Annotated[
        list[str] | None,
        Argument(help="Any of network, precision, goal, race, jobs, plumbing, workflow, scaling, filling."),
    ] = None,
    settings: flags.Settings = None,
    device: flags.Device = "auto",
    data_dir: flags.DataDir = None,
    rounds: Annotated[int, Option(min=1, help="Timed rounds, of which the median counts.")] = 5,
    out: Annotated[Path | None, Option("--out", "-o", help="Also write the tables here, as Markdown.")] = None,
) -> None:
    """Time the built-in methods and PyPOTS's CSDI side by side, and the harness's overheads."""
    with handle_errors():
        from clwfbench.bench.speed import benchmark
        from clwfbench.bench.study.overrides import parse_overrides

        benchmark.run_benchmark(parts or [], parse_overrides(settings or []), device, data_dir, rounds, out)
