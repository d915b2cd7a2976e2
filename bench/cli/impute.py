"""`clwfbench impute`."""

import io
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from clwfbench.bench.cli import flags
from clwfbench.bench.cli.output import handle_errors
from clwfbench.bench.cli.table_flags import with_table_flags
from clwfbench.datasets.core.errors import UserError

KIND_HELP = (
    "A column's constraints: real, whole (integer), states (categorical), rising, falling, constant, angle, not-whole "
    "and the like, or bounds such as 0..100. Repeatable. [default: inferred]"
)


def _parse_kinds(pairs: list[str]) -> dict[str, str]:
    kinds: dict[str, str] = {}
    for pair in pairs:
        name, _, words = map(str.strip, pair.rpartition("="))
        if not name:
            raise UserError(f"--kind must be COLUMN=KIND, as in humidity=0..100, got {pair!r}")
        kinds[name] = f"{kinds[name]},{words}" if name in kinds else words
    return kinds


@with_table_flags
def impute(
    file: Annotated[Path, Argument(help="A CSV, Parquet, xlsx or .npy table.")],
    out: Annotated[Path, Option("--out", "-o", help="The imputed table. Its extension sets its format.")],
    method: Annotated[str | None, Option(help="auto is an ensemble, fitted on simulated gaps. [default: auto]")] = None,
    quantile: Annotated[list[float] | None, Option(help="Add columns at this quantile level. Repeatable.")] = None,
    draws: Annotated[int, Option(min=0, help="Multiple imputation: also write OUT_draw1 to OUT_drawN.")] = 0,
    add_indicator: Annotated[bool, Option("--flags", help="Add indicator columns NAME_filled.")] = False,
    kind: Annotated[list[str] | None, Option(metavar="COLUMN=KIND", help=KIND_HELP)] = None,
    longest_gap: Annotated[str | None, Option(metavar="STEPS|DURATION", help="Leave longer gaps empty.")] = None,
    causal: Annotated[bool, Option("--causal", help="Impute each value only from rows up to its time.")] = False,
    plot: Annotated[Path | None, Option(help="Plot the result in this .png, .pdf or .svg file.")] = None,
    seed: Annotated[int, Option(min=0, help="For the simulated gaps, the training and the draws.")] = 0,
    settings: flags.Settings = None,
    model: Annotated[Path | None, Option(help="Use this saved model, and train none.")] = None,
    save_model: Annotated[Path | None, Option(help="Save the trained model here.")] = None,
    device: flags.Device = "auto",
    threads: Annotated[int | None, Option(min=1, help="[default: all cores]")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace existing outputs, though never the input.")] = False,
    **table: Any,
) -> None:
    """Impute the missing values of a table."""
    with handle_errors():
        from clwfbench.bench.execution.display import Display, print_table
        from clwfbench.bench.imputation.pipeline import impute_table
        from clwfbench.bench.imputation.request import ImputationRequest
        from clwfbench.bench.study.overrides import parse_overrides
        from clwfbench.bench.study.schema import validate_config

        values = {
            "method": method,
            "settings": parse_overrides(settings or []),
            "quantiles": quantile or [],
            "draws": draws,
            "flags": add_indicator,
            "kinds": _parse_kinds(kind or []),
            "longest_gap": longest_gap,
            "causal": causal,
            "seed": seed,
            "threads": threads,
            "device": device,
            "out": out,
            "plot": plot,
            "model": model,
            "save_model": save_model,
            "overwrite": overwrite,
        }
        request = validate_config(ImputationRequest, values, "options")
        with Display() as display:
            summary = impute_table(file, request, flags.drop_unset_options(**table), display)[2]
    if isinstance(sys.stdout, io.TextIOWrapper):  # The locale's encoding may lack characters of a column's name.
        sys.stdout.reconfigure(errors="backslashreplace")
    counts = [row["filled"] for row in summary.columns if row["filled"]]
    typer.echo(f"Filled {sum(counts):,} cells in {len(counts)} of {len(summary.columns)} columns: {out}")
    if draws:
        typer.echo(f"Draws: {request.draw_paths[0]} to {request.draw_paths[-1]}")
    print_table(summary.build_table())
    typer.echo("\n".join(summary.format_lines()))
