"""What building a report returns to its caller. This module imports no plotting code."""

from dataclasses import dataclass, field
from html import escape
from pathlib import Path

from clwfbench.reports.tables.formats import ReportTable


@dataclass(frozen=True)
class ReportOutput:
    """A written report. Jupyter displays its headline and main tables.

    Attributes:
        page: The path of index.html, or of the directory with the plots if only single plots were requested.
        tables: All tables, in the order of the page.
        findings: The sentences on each task, by a summary of the task.
        headline: The sentences across tasks.
        notices: What the report leaves out, and options that had no effect.
        main_table_names: The tables that a summary shows.
        has_many_tasks: Whether a summary leaves out `findings`.
        plot_paths: The files of single plots that were requested.
    """

    page: Path
    tables: list[ReportTable] = field(default_factory=list)
    findings: dict[str, list[str]] = field(default_factory=dict)
    headline: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    main_table_names: list[str] = field(default_factory=list)
    has_many_tasks: bool = False
    plot_paths: list[Path] = field(default_factory=list)

    @property
    def main_tables(self) -> list[ReportTable]:
        return [table for table in self.tables if table.name in self.main_table_names]

    def _repr_html_(self) -> str:
        lines = [*self.headline, *self.notices, *map(str, self.plot_paths)]
        paragraphs = "".join(f"<p>{escape(line)}</p>" for line in lines)
        return paragraphs + "".join(table._repr_html_() for table in self.main_tables)
