"""Accuracy and calibration against steps, network evaluations, seconds and samples."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from clwfbench.reports.analysis.costs import describe_timing
from clwfbench.reports.analysis.grouping import Configuration, TaskResults, Trials
from clwfbench.reports.analysis.metrics import compute_ideal_coverage, get_metric_display
from clwfbench.reports.analysis.results import MAX_FEATURED_CONFIGURATIONS
from clwfbench.reports.analysis.statistics import find_pareto_front
from clwfbench.reports.analysis.sweeps import Curve, StepCurves, build_sample_curve
from clwfbench.reports.plots.context import Plot, PlotContext
from clwfbench.reports.plots.style import add_legend, label_log_axis
from clwfbench.reports.tables.cells import format_number
from clwfbench.reports.text import join_names

DEFAULT_METRICS = ("mae", "crps", "coverage_90")
MAX_LABELED_CURVES = 3  # Of more curves, only the ends get their step count.
Curves = dict[Configuration, Curve]


@dataclass(frozen=True)
class CostAxis:
    """A horizontal axis. `get_values` returns a point's cost in each trial that has one."""

    label: str
    get_values: Callable[[Trials], list[float]]


STEPS = CostAxis("sampling steps", lambda trials: trials.get_values("steps"))
NFE = CostAxis("network evaluations a sample", lambda trials: trials.get_values("nfe"))
SAMPLES = CostAxis("samples", lambda trials: trials.get_values("samples"))


def _get_seconds_axis(step_curves: StepCurves) -> CostAxis:
    return CostAxis("sampling seconds", step_curves.get_seconds)


def _compute_points(curve: Curve, axis: CostAxis, metric: str) -> np.ndarray:
    """Return (5, points): the count, the mean cost, and the mean, minimum and maximum of `metric`."""
    points = [
        (count, np.mean(costs), np.mean(values), min(values), max(values))
        for count, trials in curve.items()
        if (costs := axis.get_values(trials)) and min(costs) > 0 and (values := trials.get_values(metric))
    ]
    return np.array(points, float).reshape(-1, 5).T


def _find_error_limit(curves: Curves, metric: str) -> float | None:
    """Return an upper limit that keeps very poor points from flattening the rest. Each curve's best stays in view."""
    points = [values for curve in curves.values() if (values := _compute_points(curve, STEPS, metric)).size]
    if not (points and get_metric_display(metric).is_ranked):
        return None
    lowest_means = [values[2].min() for values in points]
    top = max(2 * min(lowest_means), 1.1 * max(lowest_means))
    if not max(values[2].max() for values in points) > top > 0:
        return None
    return top


def _draw_curves(context: PlotContext, axes: Axes, curves: Curves, axis: CostAxis, metric: str) -> None:
    points = {variant: _compute_points(curve, axis, metric) for variant, curve in curves.items()}
    for variant, (_, costs, means, lows, highs) in points.items():
        if len(costs):
            axes.plot(costs, means, **context.get_style(variant, has_line=len(costs) > 1))
            axes.fill_between(costs, lows, highs, color=context.get_color(variant), alpha=0.12, linewidth=0)
    _, costs, means, _, _ = np.concatenate(list(points.values()), axis=1)
    if not len(costs):
        return
    if metric == "coverage_90":
        positions = np.unique(costs)
        max_count = max(trials.first["samples"] for curve in curves.values() for trials in curve.values())
        ideals = [compute_ideal_coverage(position if axis is SAMPLES else max_count) for position in positions]
        axes.plot(positions, ideals, ":", color="#555555", label="exact independent samples")
        axes.set_ylim(0, 1)
    elif axis is not SAMPLES and get_metric_display(metric).is_ranked:
        front = find_pareto_front(costs, means)
        line = np.r_[costs[front], costs.max()], np.r_[means[front], means[front][-1]]
        axes.step(*line, where="post", color="black", alpha=0.15, linewidth=4, zorder=0, label="Pareto front")
    axes.set_xscale("log")
    label_log_axis(axes.xaxis)


def _label_points(context: PlotContext, axes: Axes, curves: Curves, axis: CostAxis, metric: str) -> None:
    """Write step counts, alternately above and below by curve. A point above the axes gets its value instead."""
    top = axes.get_ylim()[1]
    is_crowded = sum(len(curve) > 1 for curve in curves.values()) > MAX_LABELED_CURVES
    for index, (variant, curve) in enumerate(curves.items()):
        style: dict[str, Any] = {"color": context.get_color(variant), "fontsize": "x-small", "ha": "center"}
        style["textcoords"] = "offset points"
        for count, cost, mean in _compute_points(curve, axis, metric)[:3].T:
            if mean > top:
                axes.annotate(f"↑{format_number(mean)}", (cost, top), (0, 2), annotation_clip=False, **style)
            elif count and (not is_crowded or count in (min(curve), max(curve))):
                axes.annotate(f"{count:g}", (cost, mean), (0, 7 if index % 2 else -8), va="center", **style)


def _find_unswept_points(task: TaskResults, step_curves: StepCurves) -> Curves:
    """Return a curve of one point for each timed generative method without a sweep."""
    return {
        configuration: {trials.first["steps"] or 0: trials}
        for configuration, trials in task.competitors.items()
        if trials.first["variant"] not in step_curves.curves
        and trials.first["samples"] > 1
        and step_curves.get_seconds(trials)
    }


def _choose_metrics(context: PlotContext, curves: Curves) -> list[str]:
    points = [trials for curve in curves.values() for trials in curve.values()]
    return [
        name
        for name in context.results.choose_metrics(*DEFAULT_METRICS)
        if any(trials.get_values(name) for trials in points)
    ]


def _describe_seconds(step_curves: StepCurves, curves: Curves) -> list[str]:
    untimed = [variant for variant, curve in curves.items() if not any(map(step_curves.get_seconds, curve.values()))]
    return [
        describe_timing(step_curves.rows, step_curves.device or ""),
        f"There are none of {join_names(untimed)}." if untimed else "",
    ]


def _plot_against_costs(
    context: PlotContext, task: TaskResults, step_curves: StepCurves, cost_axes: Sequence[CostAxis]
) -> Plot | None:
    """Return a row of axes for each metric and a column for each cost, or one row if there is one cost.

    A plot against seconds alone also has the step counts, and a point for each method without a sweep.
    """
    seconds_axis = _get_seconds_axis(step_curves)
    is_seconds_plot = list(cost_axes) == [seconds_axis]
    swept = {variant: curve for variant, curve in step_curves.curves.items() if len(curve) > 1}
    curves = {variant: swept[variant] for variant in context.results.select_featured(swept)}
    points = [trials for curve in curves.values() for trials in curve.values()]
    cost_axes = [axis for axis in cost_axes if any(max(axis.get_values(trials), default=0) > 0 for trials in points)]
    metrics = _choose_metrics(context, curves)
    if not (cost_axes and metrics):
        return None
    limits = {metric: _find_error_limit(curves, metric) for metric in metrics}
    total_count = len(swept)
    if is_seconds_plot:
        unswept = _find_unswept_points(task, step_curves)
        featured = context.results.select_featured(unswept, MAX_FEATURED_CONFIGURATIONS - len(curves))
        curves |= {configuration: unswept[configuration] for configuration in featured}
        total_count += len(unswept)
    cost_axes = cost_axes[: context.count_columns(len(cost_axes))]
    sample_counts = dict.fromkeys(
        str(trials.first["samples"]) for curve in curves.values() for trials in curve.values()
    )
    layout = (len(cost_axes), (3.4, 2.3)) if len(cost_axes) > 1 else (3, (3.6, 3.3))
    figure, grid = context.create_grid(
        len(metrics) * len(cost_axes), *layout, f"{task}, {' / '.join(sample_counts)} samples"
    )
    for axes, (metric, axis) in zip(grid, product(metrics, cost_axes), strict=True):
        _draw_curves(context, axes, curves, axis, metric)
        if limits[metric]:
            axes.set_ylim(0.9 * axes.dataLim.ymin, limits[metric])
        if is_seconds_plot:
            _label_points(context, axes, curves, axis, metric)
        axes.set(xlabel=axis.label, ylabel=context.format_axis_label(metric, task))
        if len(cost_axes) > 1 or context.count_columns(len(metrics)) == 1:
            axes.label_outer()
    for start in range(0, len(grid), len(cost_axes)):
        for axes in grid[start + 1 : start + len(cost_axes)]:
            axes.set_ylim(grid[start].get_ylim())
    add_legend(figure)
    sentences = [
        "Each method at several step counts" + ", which the small numbers give" * is_seconds_plot + ".",
        "Shading spans the trials." * (task.trial_count > 1),
        "Errors of over twice the best may lie above the axes." * any(limits.values()),
        context.results.describe_omitted(len(curves), total_count),
    ]
    if seconds_axis in cost_axes:
        sentences += _describe_seconds(step_curves, curves)
    elif step_curves.device is None:
        sentences.append("Seconds are left out: the jobs were not timed, or shared their device.")
    return Plot(figure, " ".join(filter(None, sentences)))


def plot_steps(context: PlotContext, task: TaskResults) -> Plot | None:
    step_curves = StepCurves.from_task(task)
    return _plot_against_costs(context, task, step_curves, [STEPS, NFE, _get_seconds_axis(step_curves)])


def plot_nfe(context: PlotContext, task: TaskResults) -> Plot | None:
    return _plot_against_costs(context, task, StepCurves.from_task(task), [NFE])


def plot_seconds(context: PlotContext, task: TaskResults) -> Plot | None:
    step_curves = StepCurves.from_task(task)
    return _plot_against_costs(context, task, step_curves, [_get_seconds_axis(step_curves)])


def plot_samples(context: PlotContext, task: TaskResults) -> Plot | None:
    swept = {variant: curve for variant, sweep in task.sweeps.items() if len(curve := build_sample_curve(sweep)) > 1}
    curves = {variant: swept[variant] for variant in context.results.select_featured(swept)}
    metrics = _choose_metrics(context, curves)
    if not metrics:
        return None
    figure, grid = context.create_grid(len(metrics), 3, (3.4, 2.9), task.label)
    for axes, metric in zip(grid, metrics, strict=True):
        _draw_curves(context, axes, curves, SAMPLES, metric)
        axes.set(xlabel=SAMPLES.label, ylabel=context.format_axis_label(metric, task))
    add_legend(figure)
    step_counts = {variant: next(iter(curve.values())).first["steps"] for variant, curve in curves.items()}
    steps = ", ".join(f"{variant} {count}" for variant, count in step_counts.items() if count)
    sentences = [
        "Metrics against the number of samples.",
        "Shading spans the trials." * (task.trial_count > 1),
        steps and f"Steps: {steps}.",
        context.results.describe_omitted(len(curves), len(swept)),
    ]
    return Plot(figure, " ".join(filter(None, sentences)))
