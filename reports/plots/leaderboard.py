"""Plots across all tasks: critical differences, error against the missing ratio, and skill against seconds."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from clwfbench.reports.analysis.grouping import group_items
from clwfbench.reports.analysis.leaderboard import Leaderboard
from clwfbench.reports.analysis.naming import describe_mask
from clwfbench.reports.plots.context import Plot, PlotContext
from clwfbench.reports.plots.style import add_legend, label_log_axis


def find_cliques(ranks: np.ndarray, difference: float) -> list[tuple[int, int]]:
    """Return the first and last index of each maximal run of the sorted `ranks` that spans at most `difference`."""
    ends = np.searchsorted(ranks, ranks + difference, "right") - 1
    return [
        (start, int(end)) for start, end in enumerate(ends) if end > start and (start == 0 or end > ends[start - 1])
    ]


def plot_ranks(context: PlotContext, leaderboard: Leaderboard) -> Plot | None:
    """Return the critical-difference diagram (Demšar 2006)."""
    if len(leaderboard.tasks) < 2:
        return None
    featured = context.results.select_featured(leaderboard.configurations)
    ranks = leaderboard.mean_rank.value[featured].to_numpy()
    cliques = find_cliques(ranks, leaderboard.critical_difference)
    max_rank = len(featured) if len(featured) == len(leaderboard.configurations) else max(2, np.ceil(ranks[-1]))
    margin = 0.025 * (max_rank - 1)
    left_count = -(-len(featured) // 2)
    depth = 0.35 * len(cliques) + 1
    row_height = 0.17 if context.width else 0.25
    figure = Figure((context.width or 7.5, row_height * (3 + depth + left_count)), layout="constrained")
    axes = figure.subplots()
    for index, (configuration, rank) in enumerate(zip(featured, ranks, strict=True)):
        is_left = index < left_count
        edge = 1 - margin if is_left else max_rank + margin
        height = depth + (index if is_left else len(featured) - 1 - index)
        axes.plot([rank, rank, edge], [0, height, height], color=context.get_color(configuration), clip_on=False)
        axes.text(edge, height, f" {configuration} ({rank:.2f}) ", ha="right" if is_left else "left", va="center")
    for index, (first, last) in enumerate(cliques):
        ends = [ranks[first] - margin / 8, ranks[last] + margin / 8]
        axes.plot(ends, [0.5 + 0.35 * index] * 2, color="black", linewidth=12 * row_height)
    axes.set(xlim=(1, max_rank), ylim=(depth + left_count - 0.5, 0), yticks=[], xlabel="mean rank")
    axes.xaxis.set(ticks_position="top", label_position="top", major_locator=MaxNLocator("auto", integer=True))
    axes.spines[["left", "bottom"]].set_visible(False)
    axes.spines["top"].set_visible(True)
    caption = (
        f"Mean ranks over {len(leaderboard.tasks)} tasks. A black bar joins methods that Nemenyi's test, which "
        "treats tasks as independent, cannot tell apart at 5%: their ranks differ by at most "
        f"{leaderboard.critical_difference:.2f}. "
    )
    return Plot(figure, caption + context.results.describe_omitted(len(featured), len(leaderboard.configurations)))


def plot_ratios(context: PlotContext, leaderboard: Leaderboard) -> Plot | None:
    groups = group_items(leaderboard.tasks, lambda task: (task.dataset_label, task.pattern))
    groups = {key: sorted(tasks, key=lambda task: task.ratio or 0) for key, tasks in groups.items() if len(tasks) > 1}
    if not groups:
        return None
    featured = context.results.select_featured(leaderboard.configurations)
    figure, grid = context.create_grid(len(groups), 4 if len(groups) % 4 == 0 else 3, (2.7, 2.4))
    for axes, ((dataset_label, pattern), tasks) in zip(grid, groups.items(), strict=True):
        ratios = [task.ratio or 0 for task in tasks]
        for configuration in featured:
            errors = [task.finished[configuration].compute_mean(leaderboard.metric) for task in tasks]
            axes.plot(ratios, errors, **context.get_style(configuration))
        axes.set(
            title=f"{dataset_label}, {describe_mask(pattern, None)}", xlabel="missing ratio", xticks=ratios, ylim=0
        )
        axes.set_ylabel(context.format_axis_label(leaderboard.metric, tasks[0]))
    add_legend(figure)
    note = context.results.describe_omitted(len(featured), len(leaderboard.configurations))
    return Plot(figure, f"Error against the missing ratio. {note}")


def plot_skill_seconds(context: PlotContext, leaderboard: Leaderboard) -> Plot | None:
    """Return one axes for each device, since times on different devices do not compare."""
    timed = leaderboard.compute_seconds()
    featured = context.results.select_featured(timed)
    devices = {
        device: group for device, group in group_items(featured, lambda item: timed[item][1]).items() if len(group) > 1
    }
    skill = leaderboard.skill
    if skill is None or not devices:
        return None
    figure, grid = context.create_grid(len(devices), 2, (5.0, 3.4))
    for axes, (device, configurations) in zip(grid, devices.items(), strict=True):
        for configuration in configurations:
            seconds = timed[configuration][0]
            axes.vlines(
                seconds, skill.low[configuration], skill.high[configuration], color=context.get_color(configuration)
            )
            axes.plot(
                seconds,
                skill.value[configuration],
                **context.get_style(configuration, has_line=False),
            )
        axes.set(title=device, xscale="log", xlabel="seconds to train and sample a task")
        axes.set_ylabel(f"skill over {leaderboard.baseline}")
        label_log_axis(axes.xaxis)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    add_legend(figure)
    caption = (
        "Accuracy against cost, with the leaderboard's confidence intervals. One-thread jobs that shared their device "
        "count with their CPU time. Other methods that shared or changed their device are left out. "
    )
    return Plot(figure, caption + context.results.describe_omitted(len(featured), len(timed)))
