"""`clwfbench report` and `clwfbench ui`, the views of a result directory."""

import contextlib
import re
import sys
import threading
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from clwfbench.bench.cli import flags
from clwfbench.bench.cli.output import handle_errors, print_summary
from clwfbench.datasets.core.errors import UserError


def _split_names(text: str | None) -> list[str] | None:
    """Split at the commas outside parentheses, since a custom metric's name may have arguments."""
    return None if text is None else [name.strip() for name in re.split(r",(?![^(]*\))", text) if name.strip()]


def _parse_labels(items: list[str] | None) -> dict[str, str] | None:
    labels = {}
    for item in items or []:
        match = re.fullmatch(r"((?:[^=(]|\([^)]*\))+)=(.*)", item, re.DOTALL)
        if not match:
            raise UserError(f"--label must be NAME=TEXT, got {item!r}")
        labels[match[1].strip()] = match[2]
    return labels or None


def report(
    folders: Annotated[
        list[Path],
        Argument(metavar="DIR...", help="Result directories, merged reports, or published:STUDY. Several are merged."),
    ],
    out: Annotated[Path | None, Option("--out", "-o", help="[default: DIR/report; for several, runs/merged]")] = None,
    methods: Annotated[str | None, Option(metavar="A,B", help="The methods to show, in this order.")] = None,
    datasets: Annotated[str | None, Option(metavar="A,B", help="The data sets to show, in this order.")] = None,
    metrics: Annotated[
        str | None, Option(metavar="A,B", help="The metrics to show, in this order. The first ranks.")
    ] = None,
    label: Annotated[
        list[str] | None,
        Option(
            metavar="NAME=TEXT",
            help="The display text of a method, data set or metric. latex:TEXT is LaTeX. Repeatable.",
        ),
    ] = None,
    reference: Annotated[str | None, Option(metavar="NAME", help="Compare every method with this one.")] = None,
    window: Annotated[int | None, Option(help="The index of the test window to plot.")] = None,
    feature: Annotated[list[str] | None, Option(help="A station or feature to plot side by side. Repeatable.")] = None,
    plot: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Draw only this plot, at column width, into DIR/plots. Repeatable."),
    ] = None,
    plot_width: Annotated[float | None, Option(metavar="INCHES", help="The width of plots. [with --plot: 3.3]")] = None,
    all_versions: Annotated[bool | None, Option(help="Show the rows of a method's older code versions too.")] = None,
    study: Annotated[
        Path | None, Option(metavar="FILE", help="Take the defaults from this file's [report] section.")
    ] = None,
    upload_figures: Annotated[
        bool | None, Option(help="Send plots of your own data to the server of MLFLOW_TRACKING_URI.")
    ] = None,
    track: flags.Track = True,
) -> None:
    """Rebuild tables, plots and MLflow runs without training."""
    with handle_errors():
        from clwfbench import bench

        output = bench.report(
            *folders,
            out=out,
            methods=_split_names(methods),
            datasets=_split_names(datasets),
            metrics=_split_names(metrics),
            labels=_parse_labels(label),
            reference=reference,
            window=window,
            features=feature or None,
            plots=plot or (),
            plot_width=plot_width,
            all_versions=all_versions,
            upload_figures=upload_figures,
            study=study,
            track=track,
        )
        print_summary(output)


def ui(
    folder: Annotated[Path, Argument(metavar="DIR", help="A result directory.")],
    port: Annotated[int | None, Option(min=1, max=65535, help="[default: 5000, or a free one]")] = None,
    browser: Annotated[bool, Option(help="Open a browser, if this is a terminal.")] = True,
) -> None:
    """Browse a directory's runs in MLflow, on this machine only."""
    with handle_errors():
        import webbrowser

        from clwfbench.bench.api.report import update_local_runs
        from clwfbench.bench.execution.display import Display
        from clwfbench.bench.publishing import server, state
        from clwfbench.bench.results.store import Store, StoreLockedError

        def print_address(address: str) -> None:
            typer.echo(f"The runs are at {address} (Ctrl-C stops the server)")
            if browser and sys.stdout.isatty():
                threading.Thread(
                    target=webbrowser.open, args=[address], daemon=True
                ).start()  # It may wait for the page.

        display = Display()
        store = Store.open_existing(folder, display.log)
        with server.open_listener(port) as listener:
            try:
                update_local_runs(store, display)
            except StoreLockedError:
                if not state.is_database_intact(folder):
                    raise
                display.log("Another command is writing to the directory. Its rows will appear when it ends.")
            with contextlib.suppress(KeyboardInterrupt):
                server.serve_ui(store, listener, print_address)
