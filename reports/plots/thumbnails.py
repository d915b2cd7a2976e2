"""A small plot of each evaluation's imputations, for MLflow."""

import io
import warnings

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from PIL import Image

from clwfbench.reports.analysis.records import StoredEvaluation, StoredWindows
from clwfbench.reports.options import ReportOptions
from clwfbench.reports.plots.style import add_legend, apply_style
from clwfbench.reports.plots.windows import PlottedWindow, create_window_grid

COLOR = "#0072B2"
MARGIN = 0.3  # Of the range of the true values.


class ThumbnailRenderer:
    """Renders the evaluations of one test set. The axes and the data are drawn once, and reused for each evaluation.

    All thumbnails thus share their vertical range. An imputed value beyond it is drawn at its edge.
    """

    def __init__(self, windows: StoredWindows, title: str) -> None:
        self.window = PlottedWindow(windows, ReportOptions())
        features = self.window.main_features
        with apply_style(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing from font")
            figure, grid = create_window_grid(1, len(features), None, f"{title}: {self.window.title}")
            self.axes = dict(zip(features, grid.flat, strict=True))
            for feature, axes in self.axes.items():
                self.window.draw_data(axes, feature)
                axes.set_title(self.window.get_feature_name(feature), fontsize="small", pad=2, y=1)
                axes.set_ymargin(MARGIN)
                axes.set_ylim(axes.get_ylim())
            first_axes = grid.flat[0]
            first_axes.vlines([], [], [], COLOR, alpha=0.3, linewidth=4, label="90% interval")
            first_axes.plot([], [], "o", color=COLOR, markersize=2.8, label="imputed median")
            self.window.label_time_axes(grid)
            add_legend(figure)
            self.canvas = FigureCanvasAgg(figure)
            self.canvas.draw()
        self.background = self.canvas.copy_from_bbox(figure.bbox)

    def render_png(self, evaluation: StoredEvaluation) -> bytes:
        """Return the PNG file of `evaluation`, which must be on this renderer's test set."""
        quantiles = self.window.read_quantiles(evaluation)
        self.canvas.restore_region(self.background)
        for feature, axes in self.axes.items():
            for artist in self.window.draw_imputation(axes, feature, np.clip(quantiles, *axes.get_ylim()), COLOR):
                axes.draw_artist(artist)
                artist.remove()
        buffer = io.BytesIO()
        Image.fromarray(np.asarray(self.canvas.buffer_rgba())).convert("RGB").save(buffer, "png", compress_level=1)
        return buffer.getvalue()
