"""A table, and how it is written as Markdown, CSV, HTML and for the terminal. Users' text stays literal in each."""

from dataclasses import dataclass, field
from html import escape
from itertools import groupby

import pandas as pd
from rich import box
from rich.table import Table as RichTable
from rich.text import Text

from clwfbench.reports.csv_format import encode_csv
from clwfbench.reports.text import escape_markdown

BEST = "best"
SECOND = "second"


@dataclass(frozen=True)
class Cell:
    """One cell of a table.

    Attributes:
        text: What is printed.
        mark: BEST for bold, SECOND for underlined, or "".
        numbers: The unrounded values for CSV, by the suffix of their column.
        footnotes: The notes that a table needs if it shows this cell.
    """

    text: str
    mark: str = ""
    numbers: dict[str, float] = field(default_factory=dict)
    footnotes: tuple[str, ...] = ()


@dataclass(frozen=True)
class ReportTable:
    """A table, independent of its output format. Jupyter displays it.

    Attributes:
        name: The stem of its files.
        title: Its caption.
        columns: Each column's group, which may be "", and heading.
        sections: Groups of rows.
        notes: The sentences below it.
        label_count: The number of leading columns that identify a row.
        footer: Summary rows, which sorting leaves in place.

    Example:
        >>> ReportTable("errors", "Errors", [("", "Method")], [[[Cell("linear")]]], []).headings
        ['Method']
    """

    name: str
    title: str
    columns: list[tuple[str, str]]
    sections: list[list[list[Cell]]]
    notes: list[str]
    label_count: int = 1
    footer: list[list[Cell]] = field(default_factory=list)

    @property
    def headings(self) -> list[str]:
        return [f"{group}: {name}" if group else name for group, name in self.columns]

    @property
    def groups(self) -> list[tuple[str, int]]:
        """Each column group with its number of columns. Empty if no column has a group."""
        spans = [(group, len(list(run))) for group, run in groupby(group for group, _ in self.columns)]
        return spans if any(group for group, _ in spans) else []

    @property
    def all_sections(self) -> list[list[list[Cell]]]:
        return [section for section in (*self.sections, self.footer) if section]

    @property
    def rows(self) -> list[list[Cell]]:
        return [row for section in self.all_sections for row in section]

    def _repr_html_(self) -> str:
        return f"<h4>{escape(self.title)}</h4>{as_html(self)}<p><small>{escape(' '.join(self.notes))}</small></p>"


def as_csv(table: ReportTable) -> bytes:
    """Return `table` as CSV, with unrounded numbers. The first row holds the notes."""
    columns: dict[str, list[object]] = {}
    for heading, cells in zip(table.headings, zip(*table.rows, strict=True), strict=True):
        suffixes = dict.fromkeys(suffix for cell in cells for suffix in cell.numbers)
        columns |= {f"{heading} {suffix}".strip(): [cell.numbers.get(suffix) for cell in cells] for suffix in suffixes}
        if not suffixes:
            columns[heading] = [cell.text for cell in cells]
    return encode_csv(pd.DataFrame(columns).assign(notes=pd.Series([" ".join(table.notes)])))


def as_markdown(table: ReportTable) -> str:
    """Return `table` as a Markdown section."""

    def format_line(texts: list[str]) -> str:
        return f"| {' | '.join(texts)} |"

    marks = {"": "{}", BEST: "**{}**", SECOND: "<u>{}</u>"}
    lines = [f"### {escape_markdown(table.title)}", "", format_line(list(map(escape_markdown, table.headings)))]
    lines.append(format_line([":--" if index < table.label_count else "--:" for index in range(len(table.columns))]))
    lines += [format_line([marks[cell.mark].format(escape_markdown(cell.text)) for cell in row]) for row in table.rows]
    return "\n".join([*lines, "", " ".join(map(escape_markdown, table.notes)), ""])


def as_html(table: ReportTable) -> str:
    """Return `table` as an HTML element without its title and notes. The column of class `name` identifies a row."""
    name_index = table.label_count - 1 if "Method" not in table.headings else table.headings.index("Method")
    classes = [
        " ".join(["label"] * (index < table.label_count) + ["name"] * (index == name_index))
        for index in range(len(table.columns))
    ]
    attributes = [f' class="{names}"' if names else "" for names in classes]
    marks = {"": "{}", BEST: "<b>{}</b>", SECOND: "<u>{}</u>"}

    def format_rows(tag: str, rows: list[list[Cell]]) -> str:
        lines = (
            "".join(
                f"<td{own}>{marks[cell.mark].format(escape(cell.text))}</td>"
                for own, cell in zip(attributes, row, strict=True)
            )
            for row in rows
        )
        return f"<{tag}>" + "\n".join(f"<tr>{line}</tr>" for line in lines) + f"</{tag}>" if rows else ""

    group_class = ' class="group"'
    groups = "".join(
        f'<th colspan="{span}"{group and group_class}>{escape(group)}</th>' for group, span in table.groups
    )
    headings = "".join(
        f"<th{own}>{escape(name)}</th>" for own, (_, name) in zip(attributes, table.columns, strict=True)
    )
    head = "".join(f"<tr>{line}</tr>" for line in (groups, headings) if line)
    body = "".join(format_rows("tbody", section) for section in table.sections) + format_rows("tfoot", table.footer)
    return f'<table id="{escape(table.name)}"><thead>{head}</thead>{body}</table>'


def as_terminal_table(table: ReportTable) -> RichTable:
    """Return `table` as a renderable of the library rich, without its notes."""
    rendered = RichTable(title=Text(table.title), box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for index, (group, name) in enumerate(table.columns):
        heading = Text("\n".join([*group.split(", "), name]).strip())
        rendered.add_column(heading, justify="left" if index < table.label_count else "right", overflow="fold")
    styles = {"": "", BEST: "bold", SECOND: "underline"}
    for section in table.all_sections:
        for row in section:
            rendered.add_row(*(Text(cell.text, styles[cell.mark]) for cell in row))
        rendered.add_section()
    return rendered
