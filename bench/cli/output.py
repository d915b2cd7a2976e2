"""What the commands print: errors without a traceback, and a report's summary."""

import contextlib
import signal
from collections.abc import Iterator
from typing import TYPE_CHECKING, NoReturn

import typer

if TYPE_CHECKING:
    from clwfbench.reports.output import ReportOutput

from clwfbench.datasets.core.errors import UserError


def exit_with_error(message: str, status: int) -> NoReturn:
    typer.echo(f"error: {message}", err=True)
    raise typer.Exit(status)


@contextlib.contextmanager
def handle_errors(interrupt_message: str = "interrupted") -> Iterator[None]:
    """Exit with status 2 for a `UserError`, 1 for a system error, and 130 for Ctrl-C or SIGTERM.

    Any other exception is a bug, and keeps its traceback.
    """
    from clwfbench.bench.execution.worker import WorkerDied

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    except UserError as error:
        exit_with_error(str(error), 2)
    except (OSError, WorkerDied) as error:
        exit_with_error(str(error), 1)
    except KeyboardInterrupt:
        exit_with_error(interrupt_message, 130)


def print_summary(output: "ReportOutput") -> None:
    """Print the main tables and the headline, and the findings unless they would push those off the screen."""
    from clwfbench.bench.execution.display import print_table

    for table in output.main_tables:
        print_table(table)
    if not output.has_many_tasks:
        for summary, sentences in output.findings.items():
            typer.echo("\n".join([f"\n{summary}", *(f"  {sentence}" for sentence in sentences)]))
    for sentence in output.headline:
        typer.echo(f"\n{sentence}")
    for notice in output.notices:
        typer.echo(f"\nNote: {notice}", err=True)
    typer.echo("\n".join(map(str, output.plot_paths)) or f"\nAll tables and plots: {output.page}")
