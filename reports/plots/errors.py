"""Where methods err: calibration, error by gap length and by feature, and training curves."""

import textwrap

import numpy as np
from matplotlib.axes import Axes

from clwfbench.reports.analysis.breakdown import GAP_NAMES
from clwfbench.reports.analysis.grouping import Configuration, TaskResults
from clwfbench.reports.plots.context import Plot, PlotContext
from clwfbench.reports.plots.style import add_legend, count_characters, label_log_axis

MAX_FEATURES = 60
MAX_FEATURE_NAME_LENGTH = 24
INTERVAL_LEVELS = np.arange(1, 10) / 10


def _draw_errors(
    context: PlotContext, axes: Axes, task: TaskResults, errors: dict[Configuration, np.ndarray], has_lines: bool
) -> str:
    """Draw the featured configurations on a logarithmic axis, and return the note on the others."""
    results = context.results
    featured = results.select_featured(errors)
    for configuration in featured:
        values = errors[configuration]
        axes.plot(
            np.where(values > 0, values, np.nan),
            **context.get_style(configuration, has_lines),
        )
    axes.set_ylabel(context.format_axis_label(results.breakdown_metric or "", task))
    if any((errors[configuration] > 0).any() for configuration in featured):
        axes.set_yscale("log")
        label_log_axis(axes.yaxis)
    axes.grid(axis="x", alpha=0.25)
    return results.describe_omitted(len(featured), len(errors))


def plot_gap_errors(context: PlotContext, task: TaskResults) -> Plot | None:
    breakdown = context.results.get_breakdown(task)
    if breakdown is None:
        return None
    figure, (axes,) = context.create_grid(1, 1, (6.5, 3.6), task.label)
    note = _draw_errors(context, axes, task, breakdown.by_gap, has_lines=True)
    axes.set_xticks(range(len(GAP_NAMES)), GAP_NAMES)
    axes.set_xlabel("gap length, in time steps")
    add_legend(figure)
    return Plot(figure, f"Error by the length of the gap, within its window, that a target lies in. {note}")


def plot_feature_errors(context: PlotContext, task: TaskResults) -> Plot | None:
    breakdown = context.results.get_breakdown(task)
    if breakdown is None:
        return None
    figure, (axes,) = context.create_grid(1, 1, (10, 3.8), task.label)
    capacity = count_characters(figure.get_figwidth())
    names = [name[:MAX_FEATURE_NAME_LENGTH] for name in breakdown.features[: min(MAX_FEATURES, int(capacity / 2.2))]]
    errors = {configuration: values[: len(names)] for configuration, values in breakdown.by_feature.items()}
    note = _draw_errors(context, axes, task, errors, has_lines=False)
    is_crowded = len(names) * (1 + max(map(len, names))) > 0.8 * capacity
    axes.set_xticks(range(len(names)), names, rotation=90 * is_crowded)
    add_legend(figure)
    scope = f", for the first {len(names)}" * (len(names) < len(breakdown.features))
    return Plot(figure, f"Error by station or feature{scope}. {note}")


def plot_calibration(context: PlotContext, task: TaskResults) -> Plot | None:
    results = context.results
    if not (results.has_records(task) and results.is_metric_shown("coverage_90")):
        return None
    sampled = {
        item: trials for item, trials in results.select_recorded(task).finished.items() if trials.first["samples"] > 1
    }
    if not sampled:
        return None
    figure, (axes,) = context.create_grid(1, 1, (6.5, 3.8), task.label)
    axes.plot([0, 1], [0, 1], ":", color="#888888", label="calibrated")
    featured = results.select_featured(sampled)
    for configuration in featured:
        coverages = [
            results.evaluations[row["key"]].read_array("coverage") for row in sampled[configuration].finished.values()
        ]
        axes.plot(INTERVAL_LEVELS, np.mean(coverages, axis=0), **context.get_style(configuration))
    axes.set(xlabel="nominal coverage", ylabel="observed coverage", xlim=(0, 1), ylim=(0, 1))
    add_legend(figure)
    note = results.describe_omitted(len(featured), len(sampled))
    return Plot(figure, f"Calibration of central prediction intervals. Below the diagonal they are too narrow. {note}")


def plot_training(context: PlotContext, task: TaskResults) -> Plot | None:
    results = context.results
    if not results.has_records(task):
        return None
    losses: dict[Configuration, tuple[str, list[list[float]], list[list[float]]]] = {}
    for configuration, trials in results.select_recorded(task).finished.items():
        curves = results.evaluations[trials.first["key"]].metadata.get("curves", {})
        name = next((name for name in ("training/loss", *curves) if curves.get(name)), None)
        if name and all(curves[name] != points for _, points, _ in losses.values()):  # Variants may share a model.
            losses[configuration] = name, curves[name], curves.get(f"{name.removesuffix('/loss')}/validation", [])
    featured = results.select_featured(losses)
    if not featured:
        return None
    figure, grid = context.create_grid(len(featured), 4, (2.6, 2.1), task.label)
    for axes, configuration in zip(grid, featured, strict=True):
        name, training, validation = losses[configuration]
        axes.plot(*np.array(training).T, color=context.get_color(configuration), label="training")
        if validation:
            axes.plot(*np.array(validation).T, "k.--", linewidth=0.8, label="validation")
        axes.set(title=textwrap.fill(configuration.label, 32), xlabel="update", ylabel=name.rpartition("/")[2])
        axes.locator_params(nbins=4)
    add_legend(figure)
    note = results.describe_omitted(len(featured), len(losses))
    return Plot(figure, f"Training curves of the first trial. Each method has its own loss. {note}")
