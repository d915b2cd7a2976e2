"""Assemble tables without empty columns, and with only the footnotes that their cells need."""

from collections.abc import Iterable, Sequence

from clwfbench.reports.analysis.grouping import TaskResults, group_items
from clwfbench.reports.analysis.results import MAX_FEATURED_CONFIGURATIONS, Results
from clwfbench.reports.published.methods import find_deviations
from clwfbench.reports.tables.cells import BLANK, MARK_NOTES
from clwfbench.reports.tables.formats import BEST, SECOND, Cell, ReportTable
from clwfbench.reports.text import format_count, join_names

Rows = list[list[Cell]]
Column = str | tuple[str, str]  # A heading, or a group and a heading.


def assemble_table(
    name: str,
    title: str,
    columns: Sequence[Column],
    sections: Iterable[Rows],
    notes: Iterable[str] = (),
    label_count: int = 1,
    footer: Rows | None = None,
    closing_notes: Iterable[str] = (),
) -> ReportTable | None:
    """Return a table, or None if it has no values. The cells' footnotes follow `notes`, and precede `closing_notes`."""
    sections = [rows for rows in sections if rows]
    rows = [row for section in (*sections, footer or []) for row in section]
    kept = [index for index in range(len(columns)) if any(row[index].text != BLANK.text for row in rows)]
    if not kept or kept[-1] < label_count:
        return None

    def select_cells(section: Rows) -> Rows:
        return [[row[index] for index in kept] for row in section]

    footnotes = dict.fromkeys(note for row in rows for cell in row for note in cell.footnotes)
    if MARK_NOTES[SECOND] in footnotes:  # It explains both marks.
        footnotes.pop(MARK_NOTES[BEST], None)
    return ReportTable(
        name,
        title,
        [("", column) if isinstance(column, str) else column for column in (columns[index] for index in kept)],
        [select_cells(section) for section in sections],
        [note for note in dict.fromkeys([*notes, *footnotes, *closing_notes]) if note],
        sum(index < label_count for index in kept),
        select_cells(footer or []),
    )


def describe_units(tasks: Sequence[TaskResults]) -> str:
    """Return a sentence on the units and trial counts of `tasks`."""
    groups = group_items(tasks, lambda task: f"{task.units}, {format_count(task.trial_count, 'trial')}")
    if len(groups) == 1:
        return f"In {next(iter(groups))}."
    datasets = {text: dict.fromkeys(task.dataset_label for task in group) for text, group in groups.items()}
    return " ".join(f"{join_names(labels)}: {text}." for text, labels in datasets.items())


def stack_tasks(
    name: str,
    title: str,
    columns: Sequence[Column],
    sections: dict[TaskResults, Rows],
    notes: Iterable[str] = (),
    label_count: int = 1,
    closing_notes: Iterable[str] = (),
) -> ReportTable | None:
    """Return a table with a section for each task that has rows, and the task in the first column."""
    sections = {task: rows for task, rows in sections.items() if rows}
    body = [[[Cell(task.label), *row] for row in rows] for task, rows in sections.items()]
    notes = [describe_units(list(sections)), *notes]
    return assemble_table(name, title, ["Task", *columns], body, notes, label_count + 1, closing_notes=closing_notes)


def describe_deviations(results: Results, tasks: Iterable[TaskResults]) -> list[str]:
    """Return the footnotes on how methods that stand beside published figures differ from their papers."""
    labels: dict[str, dict[str, None]] = {}
    for task in tasks:
        for configuration, trials in task.finished.items():
            for deviation in find_deviations(configuration.implementation, results.get_hyperparameters(trials)):
                labels.setdefault(deviation.footnote, {})[configuration.label] = None
    return [
        f"{join_names(names, MAX_FEATURED_CONFIGURATIONS)}: run with {footnote}."
        for footnote, names in labels.items()
        if footnote
    ]
