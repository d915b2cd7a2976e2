"""The options whose values have the form `[COLUMN=]VALUE`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from clwfbench.datasets.tables.column_names import find_columns
from clwfbench.datasets.tables.options import TableOptions
from clwfbench.datasets.tables.parsing.numbers import split_codes


class DeclaredValues:
    """The values of one option, each for one column or, under the name None, for all columns."""

    def __init__(self, arguments: Sequence[str | float], column_names: Sequence[str]) -> None:
        self.entries: list[tuple[str | None, str]] = []
        for argument in (str(argument).strip() for argument in arguments):
            prefixes = [name for name in column_names if argument.startswith(f"{name}=")]
            name = max(prefixes, key=len, default=argument.rpartition("=")[0])
            has_name = re.search(r"[^<>=!]", name)  # `<=5` names no column.
            self.entries.append((name.strip(), argument[len(name) + 1 :].strip()) if has_name else (None, argument))

    def get_values(self, *names: str | None) -> list[str]:
        return [value for name, value in self.entries if name in names]

    def get_numbers(self, *names: str | None) -> list[float]:
        return split_codes(self.get_values(*names))[0]

    def check_names(self, valid_names: Sequence[str]) -> None:
        for name, _ in self.entries:
            if name is not None:
                find_columns(name, valid_names)


@dataclass(frozen=True)
class Declarations:
    missing: DeclaredValues
    not_missing: DeclaredValues
    below: DeclaredValues
    above: DeclaredValues

    @classmethod
    def from_options(cls, options: TableOptions, column_names: Sequence[str]) -> "Declarations":
        arguments = options.missing, options.not_missing, options.below, options.above
        return cls(*(DeclaredValues(each, column_names) for each in arguments))
