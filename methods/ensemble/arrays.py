"""The array containers of the ensemble."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
from pydantic import PlainSerializer, PlainValidator

# An array field of a fitted model, which pydantic stores as nested lists.
Array = Annotated[np.ndarray, PlainValidator(np.asarray), PlainSerializer(np.ndarray.tolist)]


class CellTable(dict[str, np.ndarray]):
    """Named arrays with one element for each missing or masked cell of one column. It is cheaper than a DataFrame.

    `base_estimators.describe_cells` lists the fields that every such table starts with.
    """

    @property
    def count(self) -> int:
        """The number of cells."""
        return len(self["row"])

    def select_cells(self, selection: np.ndarray) -> "CellTable":
        """Return the cells at these indices, or under this mask."""
        return CellTable({name: values[selection] for name, values in self.items()})

    def with_fields(self, **fields: np.ndarray) -> "CellTable":
        """Return a table with added or replaced fields, which shares the other arrays."""
        return CellTable(self | fields)

    def stack_fields(self, names: Sequence[str]) -> np.ndarray:
        """Return (cells, len(names))."""
        return np.column_stack([self[name] for name in names])

    @classmethod
    def from_tables(cls, tables: Sequence["CellTable"]) -> "CellTable":
        """Concatenate tables that have the same fields."""
        return cls({name: np.concatenate([table[name] for table in tables]) for name in tables[0]})
