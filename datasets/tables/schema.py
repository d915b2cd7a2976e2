"""`TableSchema`: every decision about how a table is read. docs/reading.md describes each key."""

import tomllib
from pathlib import Path
from typing import Literal

import tomli_w
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from clwfbench.datasets.core.errors import DataError, format_validation_error

TimeEncoding = Literal[
    "date",
    "date digits",
    "serial date",
    "unix s",
    "unix ms",
    "unix us",
    "unix ns",
    "year",
    "quarter",
    "month",
    "week",
    "day",
    "day of the year",
    "clock",
    "hour",
    "hhmm",
    "fraction of a day",
    "minute",
    "second",
    "number",
    "label",
]
Cycle = Literal["time of day", "weekday", "day of the month", "number of days to the end of the month", "month", "step"]
HEADER_FEATURE = "value"  # The name of the only feature if the time runs along the header.


class SchemaModel(BaseModel):
    model_config = ConfigDict(extra="forbid", validate_assignment=True)


class FileSchema(SchemaModel):
    """Where the cells are in a file. Rows are numbered from 1, and `header_row = 0` means no header."""

    archive_member: str | None = None
    sheet: str | None = None
    encoding: str | None = None
    delimiter: str | None = Field(None, min_length=1, max_length=1)
    header_row: int | None = Field(None, ge=0)
    first_data_row: int | None = Field(None, ge=1)


class TimeSchema(SchemaModel):
    """How to compute the time of a row, and the grid of steps. Without columns or a header, each row is a step."""

    columns: dict[str, TimeEncoding] = {}
    dates: str | None = Field(None, pattern="^(?:day|month)-first$|%")  # The order, or a strptime format.
    labels: dict[str, float] = {}  # The time of each cell of a "label" column.
    missing: list[str] = []  # Cells that mean "no time".
    header: dict[str, str] = {}  # The date, or the time of day, of each column if the time runs along the header.
    step: str | None = None
    round_to_step: bool = False
    working_days: bool = False
    summer_time_zone: str | None = None
    grid_column: str | None = None  # Rows that have no value in it and lie between the steps are passed through.
    repeated: Literal["mean", "first", "last"] | None = None


class StructuralRule(SchemaModel):
    """Selects empty cells that are not missing values. A rule with no field selects all of them.

    Attributes:
        stride: Values are due only every `stride` steps, counted from the previous observed value.
        cycle: The calendar variable, or the step since the start of the series, that `values` refer to.
        column: The column that `values` refer to.
        values: Labels, numbers or inclusive ranges such as "21:00..05:00" or "..0".
        margin: Further values, at which a cell is selected only if its gap extends into `values`.
    """

    stride: int | None = Field(None, ge=2)
    cycle: Cycle | None = None
    column: str | None = None
    values: list[str] = []
    margin: list[str] = []


class FeatureSchema(SchemaModel):
    """The cells of a feature that hold no value: its missing codes, and its structurally empty cells."""

    missing: list[str] = []
    structural: list[StructuralRule] = []


class MeasurementSchema(FeatureSchema):
    """A column to impute.

    Attributes:
        prefix: A currency before each number.
        suffix: A unit after each number.
        clock: The format of a column of clock times, such as "HH:MM" or "h:MM AM", or of durations, "[H]:MM".
        censored: The bound that each word stands for, as {"Low": "<40"}. "<" and ">" alone mean below the
            smallest, and above the largest, observed value.
    """

    prefix: str = ""
    suffix: str = ""
    clock: str | None = Field(None, pattern=r"^(?:(?:HH?|\[HH?\]):MM(?::SS)?|hh?:MM(?::SS)? ?(?:AM|am))$")
    censored: dict[str, str] = {}


class TableSchema(SchemaModel):
    """How to read a table. `str(schema)` is TOML that `from_file` reads back.

    Columns are identified by name. A repeated or empty name gets `#` and the number of its column, as in "temp#4".

    Attributes:
        decimal: The decimal mark.
        ids: The columns that distinguish series.
        split_at_restarts: Whether a new series starts wherever the time goes backwards.
        variable: In a long table, the column that names the variable of each row.
        variables: Settings of the features that are not columns, as in a long table.
        passthrough: The columns that are copied unchanged, each with the reason.

    Example:
        >>> schema = infer_schema(frame)  # doctest: +SKIP
        >>> schema.measurements["dose"].structural = [StructuralRule()]  # doctest: +SKIP
        >>> impute(frame, table_schema=schema)  # doctest: +SKIP
    """

    decimal: Literal[".", ","] = "."
    ids: list[str] = []
    split_at_restarts: bool = False
    variable: str | None = None
    file: FileSchema = FileSchema()
    time: TimeSchema = TimeSchema()
    measurements: dict[str, MeasurementSchema] = {}
    variables: dict[str, FeatureSchema] = {}
    passthrough: dict[str, str] = {}

    def __str__(self) -> str:
        return tomli_w.dumps(self.model_dump(exclude_defaults=True))

    @classmethod
    def from_file(cls, path: str | Path) -> "TableSchema":
        """Read a schema from the TOML file at `path`. Raises `DataError` if it is invalid."""
        try:
            return cls.model_validate(tomllib.loads(Path(path).read_text("utf-8-sig")))
        except ValidationError as error:
            raise DataError(f"table_schema {path}: {format_validation_error(error)}") from None
        except (OSError, ValueError) as error:
            raise DataError(f"table_schema {path} cannot be read as TOML: {error}") from None
