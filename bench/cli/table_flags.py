"""The command-line options for reading and splitting a user's table."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Option

Command = Callable[..., None]
Flags = dict[str, tuple[Any, str, str]]  # By parameter name: the type, the metavariable and the help text.

READING_FLAGS: Flags = {
    "missing": (list[str], "[COLUMN=]CODE", "A value or word that means no value, as -200 or dir=999. Repeatable."),
    "not_missing": (list[str], "[COLUMN=]VALUE", "A measured value that looks like a missing code. Repeatable."),
    "below": (list[str], "[COLUMN=]WORD", "A word for a value below the measurable range (censored). Repeatable."),
    "above": (list[str], "[COLUMN=]WORD", "A word for a value above the measurable range (censored). Repeatable."),
    "structural": (list[str], "COLUMN", "A column of events, whose empty cells stay empty. Repeatable."),
    "not_structural": (list[str], "COLUMN", "A column whose empty cells are all imputed; '*' for all. Repeatable."),
    "time": (list[str], "COLUMN", "The time column. Repeat it for date and time of day, or from the year down."),
    "id": (list[str], "COLUMN", "A column that distinguishes series. Repeatable."),
    "variable": (str, "COLUMN", "In a long table, the column that names each row's variable."),
    "measure": (list[str], "COLUMN", "A value column to impute, though it looks like an id or a flag. Repeatable."),
    "text": (list[str], "COLUMN", "A column to pass through unchanged. Repeatable."),
    "header": (int, "ROW", "The row that names the columns, or 0 if none does."),
    "dates": (str, "ORDER", "day-first, month-first, or a format such as %d.%m.%Y."),
    "decimal": (str, "MARK", "The decimal mark: a point or a comma."),
    "delimiter": (str, "CHARACTER", "The column separator; also tab or space."),
    "encoding": (str, "NAME", "The text encoding. [default: UTF-8]"),
    "sheet": (str, "NAME", "The sheet of a workbook, or the file in a zip archive."),
    "repeated": (str, "mean|first|last", "How to aggregate duplicate rows of the same time."),
    "step": (str, "DURATION", "The frequency to round times to, as 1h or 1month."),
    "table_schema": (Path, "FILE", "Read the table by this output of `clwfbench schema`, and infer nothing."),
}
SPLIT_FLAGS: Flags = {
    "window": (int, "STEPS", "The window length. [default: the data set's; for a table, up to 48]"),
    "split": (str, "time|id", "How to hold data out. [default: by id from ten series on]"),
    "held_out": (float, "FRACTION", "The test size; half as much validates. [default: 0.2; for impute 0.1]"),
}


def _add_flags(command: Command, flags: Flags) -> Command:
    """Replace the `**` parameter in the signature of `command` by `flags`."""
    signature = inspect.signature(command)
    added = [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=None,
            annotation=Annotated[value_type | None, Option(f"--{name.replace('_', '-')}", metavar=metavar, help=text)],
        )
        for name, (value_type, metavar, text) in flags.items()
    ]
    command.__signature__ = signature.replace(parameters=[*list(signature.parameters.values())[:-1], *added])  # type: ignore[attr-defined]
    return command


def with_reading_flags(command: Command) -> Command:
    return _add_flags(command, READING_FLAGS)


def with_table_flags(command: Command) -> Command:
    return _add_flags(command, READING_FLAGS | SPLIT_FLAGS)
