"""Fonts, legends and file formats of all plots."""

import contextlib
import io
import logging
import re
import warnings
from functools import cache
from itertools import pairwise
from typing import Any

import matplotlib as mpl
from matplotlib import font_manager
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

RC_PARAMS: Any = {
    "axes.titlesize": "medium",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "figure.titlesize": "large",
    "legend.frameon": False,
    "legend.columnspacing": 1.2,
    "lines.markersize": 4,
    "lines.linewidth": 1.3,
    "pdf.fonttype": 42,
    "text.parse_math": False,  # Users' names are text.
}
# Fonts with Chinese and Japanese characters, as Linux, macOS and Windows name them.
CJK_FONTS = ["Noto Sans CJK SC", "Noto Sans CJK JP", "Source Han Sans", "WenQuanYi Zen Hei", "WenQuanYi Micro Hei"]
CJK_FONTS += ["PingFang SC", "Hiragino Sans", "Arial Unicode MS", "Microsoft YaHei", "Yu Gothic", "Malgun Gothic"]
CJK_PATTERN = re.compile("[\u2e80-\ud7ff\uf900-\ufaff\uff00-\uffef]")
CHARACTER_WIDTH = 0.6  # On average, as a fraction of the font size.
LEGEND_HANDLE_CHARACTERS = 7


@cache
def find_cjk_fonts() -> list[str]:
    """Return those of CJK_FONTS that are installed."""
    manager = font_manager.fontManager
    listed = {font.fname for font in manager.ttflist}
    for path in set(font_manager.findSystemFonts()) - listed:  # Matplotlib lists fonts once, and misses later ones.
        with contextlib.suppress(OSError, RuntimeError):
            manager.addfont(path)
    return [name for name in CJK_FONTS if name in manager.get_font_names()]


def apply_style(is_for_print: bool = False) -> Any:
    """Return the context in which figures are created and saved. `is_for_print` gives small type at 300 dpi."""
    sizes = {"font.size": 7, "savefig.dpi": 300} if is_for_print else {"font.size": 9, "savefig.dpi": 130}
    return mpl.rc_context(RC_PARAMS | sizes | {"font.family": ["DejaVu Sans", *find_cjk_fonts()]})


def count_characters(width: float) -> int:
    """Return how many characters fit in `width` inches, at the current font size."""
    return int(72 * width / (CHARACTER_WIDTH * mpl.rcParams["font.size"]))


def add_legend(figure: Figure) -> None:
    """Add one legend below all axes, in as many columns as fit. The figure grows by its height."""
    handles: dict[str, Any] = {}
    for axes in figure.axes:
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True):
            handles.setdefault(label, handle)
    labels = list(handles)

    def count_row_characters(column_count: int) -> int:
        size, remainder = divmod(len(labels), column_count)
        starts = [size * index + min(index, remainder) for index in range(column_count + 1)]
        return sum(max(map(len, labels[start:end])) + LEGEND_HANDLE_CHARACTERS for start, end in pairwise(starts))

    capacity = count_characters(figure.get_figwidth())
    column_count = next((count for count in range(len(labels), 1, -1) if count_row_characters(count) <= capacity), 1)
    location: Any = "lower center"
    if figure.get_layout_engine():
        location = "outside lower center"
        row_count = -(-len(labels) // column_count)
        figure.set_figheight(figure.get_figheight() + row_count * 1.6 * mpl.rcParams["font.size"] / 72)
    figure.legend(list(handles.values()), labels, loc=location, ncols=column_count)


def label_log_axis(axis: Axis) -> None:
    """Give a logarithmic `axis`, whose data is drawn, a few ticks with plain numbers."""
    low, high = axis.get_view_interval()
    axis.set_major_locator(
        MaxNLocator(5) if high < 4 * low else LogLocator(subs=(1, 2, 5) if high < 400 * low else (1,))
    )
    axis.set_major_formatter("{x:g}")
    axis.set_minor_locator(NullLocator())


@cache
def warn_missing_font() -> None:
    logging.getLogger(__name__).warning(
        "No installed font has Chinese or Japanese characters, so plots show boxes in their place. Install Noto Sans "
        "CJK (on Debian and Ubuntu, the package fonts-noto-cjk) and make the plots again."
    )


def encode_figure(figure: Figure, file_format: str) -> bytes:
    """Return `figure` as a file in `file_format`, such as "png" or "pdf". Equal figures give equal bytes."""
    buffer = io.BytesIO()
    has_cjk = any(CJK_PATTERN.search(text.get_text()) for text in figure.findobj(Text))
    if has_cjk and not find_cjk_fonts():
        warn_missing_font()
    # Type 42 cannot hold the outlines of OpenType fonts, which most of these are.
    with warnings.catch_warnings(), mpl.rc_context({"pdf.fonttype": 3} if has_cjk else {}):
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure.savefig(buffer, format=file_format, metadata={"CreationDate": None} if file_format == "pdf" else None)
    # The layout is computed once, for all formats. Without an engine, saving also skips its dry run.
    with mpl.rc_context({"figure.constrained_layout.use": False, "figure.autolayout": False}):
        figure.set_layout_engine(None)
    return buffer.getvalue()
