"""The HTML page."""

from base64 import b64encode
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

import jinja2

from clwfbench.reports.tables.failures import TracebackGroup
from clwfbench.reports.tables.formats import ReportTable, as_html

MAX_UNFILTERED_ROWS = 30


@dataclass(frozen=True)
class RenderedPlot:
    """A plot's files by format ("png", "pdf"), and whether it shows values of the data itself."""

    name: str
    caption: str
    files: dict[str, bytes]
    shows_data: bool = False


@dataclass(frozen=True)
class PageContent:
    """All that the page shows.

    Attributes:
        headline: The sentences that it leads with.
        notices: What it leaves out, and options that had no effect.
        findings: The sentences on each task, by the task's summary.
        plots: By the heading of their section.
        is_collapsed: Whether the findings and the plots of each task start collapsed.
    """

    title: str
    headline: list[str]
    notices: list[str]
    findings: dict[str, list[str]]
    tables: list[ReportTable]
    tracebacks: list[TracebackGroup]
    plots: dict[str, list[RenderedPlot]]
    commands: list[str]
    is_collapsed: bool


def render_page(content: PageContent, has_file_links: bool = True) -> str:
    """Return one self-contained HTML page.

    Args:
        content: What it shows.
        has_file_links: Whether it links to the report's other files. In MLflow's frame such links cannot resolve.
    """
    template, style, script = (
        Path(__file__).with_name(name).read_text("utf-8") for name in ("template.html", "style.css", "tables.js")
    )
    return jinja2.Template(template, autoescape=True, trim_blocks=True, lstrip_blocks=True).render(
        page=content,
        has_file_links=has_file_links,
        max_unfiltered_rows=MAX_UNFILTERED_ROWS,
        as_html=as_html,
        encode_base64=lambda data: b64encode(data).decode(),
        style=style,
        script=script,
        script_hash=b64encode(sha256(script.encode()).digest()).decode(),
    )
