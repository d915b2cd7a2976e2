"""Select what the plot of an imputed table shows."""

import numpy as np

from clwfbench.bench.imputation.result import ImputationResult
from clwfbench.reports.plots import style
from clwfbench.reports.plots.imputed_table import ImputedColumn, plot_imputed_table

MAX_COLUMNS = 16


def render_plot(result: ImputationResult, image_format: str) -> bytes:
    """Plot the columns with the most imputed cells, each in the series that has its longest gap."""
    table = result.source.table
    task = result.source.task
    grid = task.grid
    cell_rows, cell_features = np.divmod(result.cell_indices, len(table.features))
    estimates = np.array([result.values, *result.compute_quantiles([0.05, 0.95])])
    counts = np.bincount(cell_features[~np.isnan(result.values)], minlength=len(table.features))
    features = np.argsort(-counts, kind="stable")[: min(MAX_COLUMNS, np.count_nonzero(counts) or MAX_COLUMNS)]
    times = grid.step_indices + 1 if grid.times is None else grid.times
    columns = []
    for feature in np.sort(features):
        index = result.source.column_indices[feature]
        gaps = task.gaps[index].sort_values(["open_sides", "length"], ascending=[True, False])
        start, row_count = (gaps["start"].iloc[0], gaps["row_count"].iloc[0]) if len(gaps) else (0, 0)
        rows = np.arange(grid.first_rows[start], grid.last_rows[start] + 1)
        lines = np.full((3, len(grid.values)), np.nan)
        lines[:, cell_rows[cell_features == feature]] = estimates[:, cell_features == feature]
        label = ", ".join(filter(None, [table.features[feature], table.series[grid.series_indices[start]]]))
        observed = np.where(np.isnan(task.observed[rows, index]), np.nan, grid.get_column(index)[rows])
        values, low, high = lines[:, rows]
        gap = slice(start - rows[0], start - rows[0] + row_count)
        columns.append(ImputedColumn(label, times[rows], observed, values, low, high, gap))
    with style.apply_style():
        return style.encode_figure(plot_imputed_table(columns), image_format)
