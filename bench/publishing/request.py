"""What a command asks of the process that builds its report."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from clwfbench.reports.options import ReportOptions


@dataclass(frozen=True)
class PublishRequest:
    """One report.

    Attributes:
        sources: The directories to merge.
        output_directory: Where its files go.
        defaults: The study's options.
        overrides: The command's options, by field of ReportOptions.
        plots: The names of the only plots to draw. Empty means the whole report.
        is_in_place: Whether this is the report of the one source, a run's directory whose lock the command holds.
        track: Whether to update the MLflow runs, which only a report in place does.
        send_remote: Whether that includes the tracking server of the environment.
        core_count: How many processes may draw plots.
    """

    sources: list[Path]
    output_directory: Path
    defaults: ReportOptions
    overrides: dict[str, Any] = field(default_factory=dict)
    plots: tuple[str, ...] = ()
    is_in_place: bool = False
    track: bool = False
    send_remote: bool = True
    core_count: int = 1
