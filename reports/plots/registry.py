"""Which plots a report has, their names, and how they are rendered."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from clwfbench.datasets.core.errors import suggest_name
from clwfbench.reports.analysis.grouping import TaskResults
from clwfbench.reports.analysis.results import Results
from clwfbench.reports.errors import ReportError
from clwfbench.reports.page.rendering import RenderedPlot
from clwfbench.reports.plots import errors, leaderboard, sweeps, windows
from clwfbench.reports.plots.context import Plot, PlotContext
from clwfbench.reports.plots.style import apply_style, encode_figure

LEADERBOARD_STEM = "leaderboard"
FILE_FORMATS = ("png", "pdf")
MAX_STEM_LENGTH = 80


@dataclass(frozen=True)
class PlotKind:
    """One kind of plot.

    Attributes:
        draw: Takes a context, and a task or the leaderboard. It returns None if the results do not allow the plot.
        is_detailed: Whether a report of many tasks has it only for `Results.detailed_tasks`, since it is slow to draw.
        is_default: Whether a report has it, or else it is drawn only on request.
    """

    draw: Callable[[PlotContext, Any], Plot | None]
    is_detailed: bool = False
    is_default: bool = True


LEADERBOARD_PLOTS = {
    "ranks": PlotKind(leaderboard.plot_ranks),
    "ratios": PlotKind(leaderboard.plot_ratios),
    "seconds": PlotKind(leaderboard.plot_skill_seconds),
}
TASK_PLOTS = {
    "steps": PlotKind(sweeps.plot_steps),
    "nfe": PlotKind(sweeps.plot_nfe, is_default=False),
    "seconds": PlotKind(sweeps.plot_seconds),
    "samples": PlotKind(sweeps.plot_samples),
    "imputation": PlotKind(windows.plot_imputation, is_detailed=True),
    "winner": PlotKind(windows.plot_best_imputation, is_detailed=True),
    "side_by_side": PlotKind(windows.plot_side_by_side, is_detailed=True),
    "calibration": PlotKind(errors.plot_calibration, is_detailed=True),
    "by_gap": PlotKind(errors.plot_gap_errors, is_detailed=True),
    "by_feature": PlotKind(errors.plot_feature_errors, is_detailed=True),
    "training": PlotKind(errors.plot_training, is_detailed=True),
}


@dataclass(frozen=True)
class PlotRequest:
    """One plot: its file stem, its kind, and the index of its task, which is None for the leaderboard."""

    name: str
    kind: str
    task_index: int | None


def _build_file_stems(tasks: Sequence[TaskResults]) -> list[str]:
    stems = [re.sub(r"[^a-z0-9.]+", "_", task.name.lower()).strip("_.")[:MAX_STEM_LENGTH] or "data" for task in tasks]
    taken = [*stems, LEADERBOARD_STEM]
    return [stem if taken.count(stem) == 1 else f"{stem}_{index + 1}" for index, stem in enumerate(stems)]


def list_all_plots(results: Results) -> list[PlotRequest]:
    """Return a request for each kind of plot on the leaderboard and on each task."""
    requests = [
        PlotRequest(f"{LEADERBOARD_STEM}_{kind}", kind, None) for kind in LEADERBOARD_PLOTS if results.leaderboard
    ]
    for index, stem in enumerate(_build_file_stems(results.tasks)):
        requests += [PlotRequest(f"{stem}_{kind}", kind, index) for kind in TASK_PLOTS]
    return requests


def list_report_plots(results: Results) -> list[PlotRequest]:
    """Return the requests of a whole report."""

    def is_included(kind: PlotKind, task: TaskResults) -> bool:
        return kind.is_default and (task in results.detailed_tasks if kind.is_detailed else bool(task.sweeps))

    return [
        request
        for request in list_all_plots(results)
        if request.task_index is None or is_included(TASK_PLOTS[request.kind], results.tasks[request.task_index])
    ]


def find_plots(results: Results, name: str) -> list[PlotRequest]:
    """Return the requests whose file stem or kind is `name`.

    Raises:
        ReportError: If there is none.
    """
    requests = list_all_plots(results)
    if matching := [request for request in requests if name in (request.name, request.kind)]:
        return matching
    valid_names = [request.name if "_" in name else request.kind for request in requests]
    raise ReportError(f"there is no plot {name!r}{suggest_name(name, [*valid_names, *TASK_PLOTS])}")


def render_plots(results: Results, requests: Sequence[PlotRequest]) -> dict[str, RenderedPlot]:
    """Return those of `requests` that the results allow, by name. This is the slow part of a report."""
    context = PlotContext(results)
    rendered = {}
    with apply_style(is_for_print=context.width is not None):
        for request in requests:
            if request.task_index is None:
                plot = LEADERBOARD_PLOTS[request.kind].draw(context, results.leaderboard)
            else:
                plot = TASK_PLOTS[request.kind].draw(context, results.tasks[request.task_index])
            if plot:
                files = {file_format: encode_figure(plot.figure, file_format) for file_format in FILE_FORMATS}
                rendered[request.name] = RenderedPlot(request.name, plot.caption.strip(), files, plot.shows_data)
    return rendered
