"""What every plot function gets, and what it returns."""

import re
import textwrap
from dataclasses import dataclass
from itertools import cycle
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from clwfbench.reports.analysis.grouping import Configuration, TaskResults, group_items
from clwfbench.reports.analysis.metrics import get_metric_display
from clwfbench.reports.analysis.results import Results
from clwfbench.reports.appearance import APPEARANCES, SPARE_COLORS, SPARE_MARKERS, Appearance
from clwfbench.reports.plots.style import count_characters

MIN_AXES_WIDTH = 2.1  # In inches, with its labels.
LINE_STYLES = ["-", "--", ":", "-."]


@dataclass(frozen=True)
class Plot:
    """A figure with its caption, and whether it shows values of the data itself."""

    figure: Figure
    caption: str
    shows_data: bool = False


class PlotContext:
    """The results, the line style of each configuration, and the width of figures.

    A method has one color and marker in all plots, and its variants differ in their dashes.
    """

    def __init__(self, results: Results) -> None:
        self.results = results
        self.width = results.options.plot_width
        variants = [variant for task in results.tasks for variant in task.sweeps]
        configurations = list(dict.fromkeys([*results.configurations, *variants]))
        featured = results.select_featured(configurations)
        spare_methods = dict.fromkeys(
            item.method for item in (*featured, *configurations) if item.method not in APPEARANCES
        )
        spares = zip(spare_methods, cycle(SPARE_COLORS), cycle(SPARE_MARKERS), strict=False)
        appearances = APPEARANCES | {method: Appearance(color, marker) for method, color, marker in spares}
        self._styles: dict[Configuration, dict[str, Any]] = {}
        for method, group in group_items(configurations, lambda item: item.method).items():
            appearance = appearances[method]
            for configuration, line_style in zip(group, cycle(LINE_STYLES), strict=False):
                label = re.sub("^_", " _", configuration.label)  # A legend omits labels that start with an underscore.
                style = {
                    "color": appearance.color,
                    "marker": appearance.marker,
                    "linestyle": line_style,
                    "label": label,
                }
                self._styles[configuration] = style | appearance.line_options

    def get_style(self, configuration: Configuration, has_line: bool = True) -> dict[str, Any]:
        """Return the arguments of matplotlib's `plot` for `configuration`: its markers, and a line if `has_line`."""
        return self._styles[configuration] | ({} if has_line else {"linestyle": ""})

    def get_color(self, configuration: Configuration) -> str:
        return self._styles[configuration]["color"]

    def format_axis_label(self, metric: str, task: TaskResults) -> str:
        label = self.results.get_metric_label(metric)
        return f"{label} ({task.units})" if get_metric_display(metric).has_units and task.units else label

    def count_columns(self, max_count: int, min_width: float = MIN_AXES_WIDTH) -> int:
        """Return how many axes of at least `min_width` inches stand side by side."""
        return max(1, min(max_count, int(self.width / min_width))) if self.width else max_count

    def create_grid(
        self, count: int, max_columns: int, size: tuple[float, float], title: str = ""
    ) -> tuple[Figure, list[Axes]]:
        """Return a figure with `count` axes, in rows of at most `max_columns`.

        Args:
            size: The width and height of one axes with its labels, in inches. Under the option `plot_width` the axes
                share that width, and are at most as high as they are wide times 0.7.
        """
        column_count = self.count_columns(min(count, max_columns))
        row_count = -(-count // column_count)
        width = self.width or max(4.5, size[0] * column_count)
        height = (
            min(size[1], 0.7 * width / column_count if row_count < 3 else 0.55 * width / column_count)
            if self.width
            else size[1]
        )
        figure = Figure((width, height * row_count + 0.2 * bool(title)), layout="constrained")
        if title:
            figure.suptitle(textwrap.fill(title, int(0.8 * count_characters(width))))
        return figure, [figure.add_subplot(row_count, column_count, index + 1) for index in range(count)]
