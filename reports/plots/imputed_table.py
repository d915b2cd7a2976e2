"""A plot of an imputed table: each column whole, and in detail around one gap."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from clwfbench.reports.plots.style import add_legend

OBSERVED_COLOR = "#444444"
IMPUTED_COLOR = "#D55E00"
MAX_POINTS = 20_000


@dataclass(frozen=True)
class ImputedColumn:
    """One column of one series. Arrays are (rows,).

    Attributes:
        times: Dates or step numbers.
        imputed: NaN outside the gaps, like `low` and `high`, the ends of the 90% prediction interval.
        gap: The rows to show in detail.
    """

    name: str
    times: np.ndarray
    observed: np.ndarray
    imputed: np.ndarray
    low: np.ndarray
    high: np.ndarray
    gap: slice


def _draw_column(axes: Axes, column: ImputedColumn, rows: slice, size: float) -> None:
    times = column.times[rows]
    observed = column.observed[rows]
    imputed = column.imputed[rows]
    low, high = (np.where(np.isnan(imputed), observed, edge[rows]) for edge in (column.low, column.high))
    near_gap_mask = np.convolve(~np.isnan(imputed), [1, 1, 1])[1:-1] > 0
    interval_mask = near_gap_mask & (low <= high)  # The interval of an angle may wrap around.
    label = "90% prediction interval"
    axes.fill_between(
        times, low, high, where=interval_mask, color=IMPUTED_COLOR, alpha=0.25, lw=0, label=label, rasterized=True
    )
    axes.plot(
        times, observed, ".-", color=OBSERVED_COLOR, lw=size / 4, markersize=size / 2, label="observed", rasterized=True
    )
    axes.plot(times, imputed, ".", color=IMPUTED_COLOR, markersize=size, label="imputed", rasterized=True)
    axes.margins(x=0.01)
    if times.dtype.kind == "M":
        locator = dates.AutoDateLocator(minticks=3, maxticks=7)
        axes.xaxis.set(major_locator=locator, major_formatter=dates.ConciseDateFormatter(locator))


def plot_imputed_table(columns: Sequence[ImputedColumn]) -> Figure:
    """Return a figure with one row of axes for each of `columns`."""
    figure = Figure(figsize=(12, 0.5 + 1.7 * len(columns)), layout="constrained")
    grid = figure.subplots(len(columns), 2, squeeze=False, width_ratios=[3, 2])
    for (overview, detail), column in zip(grid, columns, strict=True):
        _draw_column(overview, column, slice(None, None, len(column.times) // MAX_POINTS + 1), 1.5)
        margin = max(24, (column.gap.stop - column.gap.start) // 2)
        start = max(0, column.gap.start - margin)
        stop = column.gap.stop + margin
        _draw_column(detail, column, slice(start, stop, (stop - start) // MAX_POINTS + 1), 4)
        overview.set_title(column.name, loc="left")
        detail.set_title("detail", loc="left")
    add_legend(figure)
    return figure
