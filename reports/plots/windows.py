"""Imputations of one test window, with the observed values, the ground truth and 90% prediction intervals."""

import textwrap
from collections.abc import Sequence
from typing import Literal

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from clwfbench.reports.analysis.grouping import ResultValues, TaskResults
from clwfbench.reports.analysis.records import StoredEvaluation, StoredWindows
from clwfbench.reports.analysis.results import MAX_FEATURED_CONFIGURATIONS
from clwfbench.reports.options import ReportOptions
from clwfbench.reports.plots.context import Plot, PlotContext
from clwfbench.reports.plots.style import add_legend, count_characters

MAX_FEATURES = 36
MAX_COLUMNS = 6
MAIN_FEATURE_COUNT = 4
MIN_AXES_WIDTH = 1.1  # In inches.
MAX_NAME_LENGTH = 24


class PlottedWindow:
    """The test window that plots show. Unless the options choose it, it follows from the mask alone.

    Attributes:
        index: Its index among the test windows.
        is_requested: Whether the option `window` chose it.
        ranked_features: Feature indices by their number of targets, those with two or more observed values first.
        requested_features: The indices of those of the option `features` that the data has.
    """

    def __init__(self, windows: StoredWindows, options: ReportOptions) -> None:
        target_counts = windows.target_mask.sum(axis=(1, 2))
        usable = np.flatnonzero(target_counts)
        default_index = int(usable[np.argsort(target_counts[usable], kind="stable")[len(usable) * 3 // 4]])
        is_valid = options.window is not None and options.window < len(target_counts)
        self.index = options.window if options.window is not None and is_valid else default_index
        self.is_requested = is_valid
        self.features = windows.features
        self.ground_truth = windows.read_ground_truth(self.index)
        self.artificial_mask = windows.artificial_mask[self.index]
        self.first_cell = int(windows.artificial_mask[: self.index].sum())
        self.observed = np.where(self.artificial_mask, np.nan, self.ground_truth)
        self.ranked_features = np.lexsort(
            (-self.artificial_mask.sum(0), (~np.isnan(self.observed)).sum(0) < 2)
        ).tolist()
        self.requested_features = [self.features.index(name) for name in options.features if name in self.features]
        self.times = None
        if windows.has_times:
            self.times = pd.DatetimeIndex(windows.read_array("times", self.index).astype("datetime64[ms]"))

    @property
    def main_features(self) -> list[int]:
        return self.requested_features or self.ranked_features[:MAIN_FEATURE_COUNT]

    @property
    def title(self) -> str:
        span = "" if self.times is None else f", {self.times.min():%Y-%m-%d %H:%M} to {self.times.max():%Y-%m-%d %H:%M}"
        return f"test window {self.index}{span}"

    def get_feature_name(self, feature: int) -> str:
        name = self.features[feature]
        return name if len(name) <= MAX_NAME_LENGTH else name[: MAX_NAME_LENGTH - 1] + "…"

    def read_quantiles(self, evaluation: StoredEvaluation) -> np.ndarray:
        """Return the 5%, 50% and 95% quantiles as (3, time, features), with NaN outside the masked cells."""
        quantiles = np.full((3, *self.observed.shape), np.nan)
        if cell_count := int(self.artificial_mask.sum()):
            cells = slice(self.first_cell, self.first_cell + cell_count)
            quantiles[:, self.artificial_mask] = evaluation.read_array("quantiles", (slice(None), cells))
        return quantiles

    def draw_data(self, axes: Axes, feature: int) -> None:
        """Draw the observed values and the ground truth of `feature`."""
        steps = np.flatnonzero(self.artificial_mask[:, feature])
        axes.plot(self.observed[:, feature], ".", color="#888888", markersize=3.5, label="observed")
        axes.plot(steps, self.ground_truth[steps, feature], "kx", markersize=3, mew=0.7, zorder=3, label="ground truth")
        axes.set_xlim(-1, len(self.observed))
        axes.yaxis.set_major_locator(MaxNLocator(3))
        axes.tick_params(labelsize="small", pad=1.5, length=2)

    def draw_imputation(self, axes: Axes, feature: int, quantiles: np.ndarray, color: str) -> list[Artist]:
        """Draw a result of `read_quantiles` at `feature`, and return the new artists."""
        steps = np.flatnonzero(self.artificial_mask[:, feature])
        low, median, high = quantiles[:, steps, feature]
        artists: list[Artist] = []
        if (high > low).any():
            width = 72 * axes.bbox.width / axes.figure.dpi / (len(self.observed) + 1)
            artists.append(axes.vlines(steps, low, high, color, alpha=0.3, linewidth=width, label="90% interval"))
        return artists + axes.plot(steps, median, "o", color=color, markersize=2.8, label="imputed median")

    def label_time_axes(self, grid: np.ndarray) -> None:
        """Put ticks on the lowest axes of each column only, since ticks take most of the drawing time."""
        length = len(self.observed)
        ticks = np.array([length // 6, length // 2, length * 5 // 6])
        for column in grid.T:
            *upper, lowest = (axes for axes in column if axes.get_visible())
            for axes in upper:
                axes.set_xticks([])
            if self.times is None:
                lowest.set_xticks(ticks)
                lowest.set_xlabel("time step", fontsize="small", labelpad=1)
            else:
                is_short = self.times.max() - self.times.min() < pd.Timedelta(days=10)
                lowest.set_xticks(
                    ticks, self.times[ticks].strftime("%H:%M\n%d %b" if is_short else "%d %b\n%Y").fillna("")
                )


def create_window_grid(
    row_count: int, column_count: int, width: float | None, title: str, is_row_shared: bool = False
) -> tuple[Figure, np.ndarray]:
    """Return a figure and its axes. Margins are fixed, since computing them for many axes is slow."""
    axes_height = 0.9 if width else 1.25
    width = width or max(7.5, 1.9 * column_count + 0.6)
    em = mpl.rcParams["font.size"] / 72
    title = textwrap.fill(title, count_characters(width) - 4)
    legend_rows = 1 if count_characters(width) > 80 else 2
    top = em * (3.4 + 1.25 * (title.count("\n") + 1))
    bottom = em * (4.2 + 1.6 * legend_rows)
    height = top + bottom + axes_height * row_count
    margins = {"left": 5.5 * em / width, "right": 1 - em / width, "bottom": bottom / height, "top": 1 - top / height}
    spacing = {"wspace": 0.08, "hspace": 0.15} if is_row_shared else {"wspace": 0.28, "hspace": 0.3}
    figure = Figure((width, height))
    figure.suptitle(title, y=1 - 0.6 * em / height, fontsize="medium")
    sharey: Literal["row", "none"] = "row" if is_row_shared else "none"
    return figure, figure.subplots(row_count, column_count, squeeze=False, sharey=sharey, gridspec_kw=margins | spacing)


def _select_first_trial(context: PlotContext, task: TaskResults) -> tuple[list[ResultValues], PlottedWindow, str]:
    """Return the rows of the first stored trial, their window, and a caption's sentences on both."""
    results = context.results
    rows = [row for trials in results.select_recorded(task).finished.values() for row in trials.finished.values()]
    trial = min(row["trial"] for row in rows)
    rows = [row for row in rows if row["trial"] == trial]
    window = PlottedWindow(results.windows[rows[0]["task"]], results.options)
    rule = "as requested" if window.is_requested else "the one at the upper quartile by number of targets"
    return rows, window, f"Values are in the data's own units. Trial {trial}. The window is {rule}."


def _choose_subject(context: PlotContext, task: TaskResults, rows: Sequence[ResultValues]) -> ResultValues:
    """Return the row of the user's method or the reference, or else the first but an oracle's; among many, the best."""
    results = context.results
    preferred = results.focus
    if results.primary_metric and len(rows) > MAX_FEATURED_CONFIGURATIONS:
        preferred = [*preferred, *task.rank_configurations(results.primary_metric)]
    by_configuration = {row["configuration"]: row for row in rows}
    candidates = [*preferred, *sorted(by_configuration, key=lambda item: item.is_oracle)]
    return next(by_configuration[item] for item in candidates if item in by_configuration)


def _plot_features(context: PlotContext, task: TaskResults, row: ResultValues, window: PlottedWindow) -> Figure:
    column_count = context.count_columns(MAX_COLUMNS, MIN_AXES_WIDTH * 1.3)
    features = sorted(window.ranked_features[: min(MAX_FEATURES, column_count**2)])
    if column_count < MAX_COLUMNS:
        features = window.requested_features or features
    row_count = -(-len(features) // column_count)
    column_count = -(-len(features) // row_count)
    title = f"{row['configuration']} on {task}: {window.title}"
    figure, grid = create_window_grid(row_count, column_count, context.width, title)
    quantiles = window.read_quantiles(context.results.evaluations[row["key"]])
    for axes, feature in zip(grid.flat, features, strict=False):
        window.draw_data(axes, feature)
        window.draw_imputation(axes, feature, quantiles, context.get_color(row["configuration"]))
        axes.set_title(window.get_feature_name(feature), fontsize="small", pad=2, y=1)
    for axes in grid.flat[len(features) :]:
        axes.set_visible(False)
    window.label_time_axes(grid)
    add_legend(figure)
    return figure


def plot_imputation(context: PlotContext, task: TaskResults) -> Plot | None:
    """Return the CLWF paper's Figure 2: one method at each station or feature."""
    if not context.results.has_records(task):
        return None
    rows, window, note = _select_first_trial(context, task)
    row = _choose_subject(context, task, rows)
    caption = f"{row['configuration']} at each station or feature. {note}"
    return Plot(_plot_features(context, task, row, window), caption, shows_data=True)


def plot_best_imputation(context: PlotContext, task: TaskResults) -> Plot | None:
    """Return `plot_imputation` for the best method, if that is another."""
    metric = context.results.primary_metric
    if not (metric and context.results.has_records(task)):
        return None
    rows, window, note = _select_first_trial(context, task)
    best = next(iter(task.rank_configurations(metric)), None)
    for row in rows:
        if row["configuration"] is best and row is not _choose_subject(context, task, rows):
            label = context.results.get_metric_label(metric)
            caption = f"{best}, which has the lowest {label}, at each station or feature. {note}"
            return Plot(_plot_features(context, task, row, window), caption, shows_data=True)
    return None


def plot_side_by_side(context: PlotContext, task: TaskResults) -> Plot | None:
    results = context.results
    if not results.has_records(task):
        return None
    all_rows, window, note = _select_first_trial(context, task)
    column_count = max(2, context.count_columns(MAX_COLUMNS, MIN_AXES_WIDTH))
    featured = results.select_featured((row["configuration"] for row in all_rows), column_count)
    rows = [row for row in all_rows if row["configuration"] in featured]
    if len(rows) < 2:
        return None
    features = window.main_features
    figure, grid = create_window_grid(
        len(features), len(rows), context.width, f"{task}: {window.title}", is_row_shared=True
    )
    for column, row in zip(grid.T, rows, strict=True):
        quantiles = window.read_quantiles(results.evaluations[row["key"]])
        for axes, feature in zip(column, features, strict=True):
            window.draw_data(axes, feature)
            window.draw_imputation(axes, feature, quantiles, context.get_color(row["configuration"]))
        column[0].set_title(textwrap.fill(row["configuration"].label, 24, max_lines=2, placeholder="…"), y=1)
    for axes, feature in zip(grid[:, 0], features, strict=True):
        axes.set_ylabel(window.get_feature_name(feature), fontsize="small")
    window.label_time_axes(grid)
    add_legend(figure)
    rule = (
        "as requested" if window.requested_features else "those with the most targets and two or more observed values"
    )
    caption = (
        f"Methods side by side. {note} The features are {rule}. {results.describe_omitted(len(rows), len(all_rows))}"
    )
    return Plot(figure, caption, shows_data=True)
