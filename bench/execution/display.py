"""Progress on standard error: bars on a terminal, and periodic lines in a log."""

import time
from datetime import timedelta

from rich import progress
from rich.console import Console

from clwfbench.bench.execution.events import Progress
from clwfbench.reports.tables.formats import ReportTable, as_terminal_table

LOG_SECONDS = 30.0


def print_table(table: ReportTable) -> None:
    """Print to standard output at full width: in a narrow terminal the lines wrap."""
    Console(width=10_000).print(as_terminal_table(table))
    Console(highlight=False, markup=False, emoji=False).print(" ".join(table.notes))


class Display:
    """A log, with progress bars while it is entered. `animate=False` leaves the terminal to a debugger."""

    def __init__(self, quiet: bool = False, animate: bool = True) -> None:
        self.console = Console(stderr=True, quiet=quiet, markup=False, emoji=False, highlight=False, soft_wrap=True)
        self.bars = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TimeRemainingColumn(),
            console=self.console,
            transient=True,
            refresh_per_second=2,
            disable=quiet or not animate or not self.console.is_terminal,
        )
        self.tasks: dict[object, tuple[str, progress.TaskID]] = {}
        self.log_time = time.monotonic()

    def __enter__(self) -> "Display":
        self.bars.start()
        return self

    def __exit__(self, *exception_info: object) -> None:
        if not self.bars.disable:
            self.bars.stop()

    def log(self, text: str) -> None:
        self.console.print(text)

    def clear(self, bar_key: object) -> None:
        if bar_key in self.tasks:
            self.bars.remove_task(self.tasks.pop(bar_key)[1])

    def show(self, bar_key: object, event: Progress) -> None:
        if self.tasks.get(bar_key, ("",))[0] != event.text:
            self.clear(bar_key)
            self.tasks[bar_key] = event.text, self.bars.add_task(event.text, total=event.total)
        task_id = self.tasks[bar_key][1]
        self.bars.update(task_id, completed=event.done)
        if self.bars.disable and time.monotonic() - self.log_time > LOG_SECONDS:
            remaining_seconds = next(task.time_remaining for task in self.bars.tasks if task.id == task_id)
            if remaining_seconds:
                self.log_time = time.monotonic()
                self.log(f"  {event.text} {event.done / event.total:.0%}, {timedelta(seconds=remaining_seconds)} left")
