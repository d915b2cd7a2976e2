"""What failed or has not run."""

from dataclasses import dataclass

from clwfbench.reports.analysis.grouping import TaskResults, group_items
from clwfbench.reports.analysis.results import Results
from clwfbench.reports.tables.cells import BLANK
from clwfbench.reports.tables.formats import Cell, ReportTable
from clwfbench.reports.tables.layouts import Rows, assemble_table
from clwfbench.reports.text import join_names

MAX_ERROR_LENGTH = 300


def build_unfinished_table(results: Results) -> ReportTable | None:
    """Return a row for each variant and error, with its trials."""

    def build_section(task: TaskResults) -> Rows:
        unfinished = (row for row in task.rows if row["status"] != "ok")
        groups = group_items(unfinished, lambda row: (row["variant"], row["status"], row["error"]))
        return [
            [
                *map(Cell, (task.label, variant.label, status)),
                Cell(error[:MAX_ERROR_LENGTH]) if error else BLANK,
                Cell(", ".join(dict.fromkeys(str(row["trial"]) for row in rows))),
            ]
            for (variant, status, error), rows in groups.items()
        ]

    columns = ["Task", "Method", "Status", "Error", "Trial numbers"]
    notes = ["Running the same command again retries them."]
    return assemble_table(
        "unfinished", "Failed and missing trials", columns, map(build_section, results.tasks), notes, 4
    )


@dataclass(frozen=True)
class TracebackGroup:
    """One traceback, and a heading that names the failures that share it."""

    heading: str
    text: str


def group_tracebacks(results: Results) -> list[TracebackGroup]:
    """Return the first traceback of each variant and error."""
    failures = [(task, row) for task in results.tasks for row in task.rows if results.tracebacks.get(row["key"])]
    groups = group_items(failures, lambda pair: (pair[1]["variant"], pair[1]["error"]))
    return [
        TracebackGroup(
            f"{variant} on {join_names(dict.fromkeys(task for task, _ in pairs), 3)}",
            results.tracebacks[pairs[0][1]["key"]],
        )
        for (variant, _), pairs in groups.items()
    ]
