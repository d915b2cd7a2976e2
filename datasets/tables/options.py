"""Options for reading and splitting a user's table. docs/reading.md describes each of them."""

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, get_origin

from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_validator

from clwfbench.datasets.core.errors import DataError
from clwfbench.datasets.tables.schema import TableSchema

ALL_COLUMNS = "*"
FILE_OPTIONS = {"delimiter", "encoding", "header", "sheet"}
SPLIT_OPTIONS = {"window", "split", "held_out"}
OPTIONS_OUTSIDE_SCHEMA = {"table_schema", "not_structural", *SPLIT_OPTIONS}


class TableOptions(BaseModel):
    """The user's answers to what inference cannot decide, or a whole `table_schema`; and how to split the table."""

    model_config = ConfigDict(extra="forbid")

    missing: list[str | float] = []
    not_missing: list[str | float] = []
    below: list[str] = []
    above: list[str] = []
    structural: list[str] = []
    not_structural: list[str] = []
    time: list[str] = Field([], max_length=6)
    id: list[str] = []
    variable: str | None = None
    measure: list[str] = []
    text: list[str] = []
    header: int | None = Field(None, ge=0)
    dates: str | None = None
    decimal: Literal[".", ","] | None = None
    delimiter: str | None = Field(None, min_length=1, max_length=1)
    encoding: str = "utf-8-sig"
    sheet: str | None = None
    repeated: Literal["mean", "first", "last"] | None = None
    step: str | None = None
    table_schema: TableSchema | Path | None = None
    window: int | None = Field(None, ge=2, le=512)
    split: Literal["time", "id"] | None = None
    held_out: float = Field(0.2, gt=0, le=0.5)

    def reject_options(self, names: set[str], source: str) -> None:
        """Raise `DataError` if one of the options `names` is set, since it does not apply to `source`."""
        for name in sorted(names):
            if getattr(self, name) != TableOptions.model_fields[name].default:
                raise DataError(f"the option {name}={getattr(self, name)!r} does not apply to {source}")

    def load_schema(self) -> TableSchema | None:
        """Return a copy of `table_schema`, read from its file if it is a path."""
        if self.table_schema is None:
            return None
        self.reject_options(
            TableOptions.model_fields.keys() - OPTIONS_OUTSIDE_SCHEMA, "a table read by table_schema; edit the schema"
        )
        if isinstance(self.table_schema, Path):
            return TableSchema.from_file(self.table_schema)
        return TableSchema.model_validate(self.table_schema.model_dump(warnings=False))

    @field_validator("*", mode="before")
    @classmethod
    def _convert_to_list(cls, value: Any, info: ValidationInfo) -> Any:
        """A repeatable option also takes one value, or a mapping from columns to values."""
        field = TableOptions.model_fields.get(info.field_name or "")
        if field is None or get_origin(field.annotation) is not list:
            return value
        if isinstance(value, Mapping):
            return [f"{name}={code}" for name, codes in value.items() for code in cls._convert_to_list(codes, info)]
        if value is None:
            return []
        return [value] if isinstance(value, str | int | float) else value

    @field_validator("delimiter", mode="before")
    @classmethod
    def _parse_delimiter(cls, value: Any) -> Any:
        return {"tab": "\t", "\\t": "\t", "space": " "}.get(value, value) if isinstance(value, str) else value


def format_option(option: str, *values: object) -> str:
    """Return `--option value` as it is typed in a shell, once for each distinct value."""
    return " ".join(f"--{option} {shlex.quote(str(value))}" for value in dict.fromkeys(values))
