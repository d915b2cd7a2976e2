"""The schema of a study: its data, methods and hyperparameters, as a TOML file or a dict gives them."""

from collections.abc import Callable, Mapping
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    FiniteFloat,
    PositiveInt,
    PrivateAttr,
    StrictInt,
    ValidationError,
    field_validator,
    model_validator,
)

from clwfbench.bench.study.catalog import ARCHIVE_EXTENSION
from clwfbench.datasets import registry
from clwfbench.datasets.core.errors import UserError, format_validation_error, suggest_name
from clwfbench.datasets.core.labels import parse_dataset_label
from clwfbench.datasets.tables.options import TableOptions
from clwfbench.reports.options import ReportOptions

Model = TypeVar("Model", bound=BaseModel)
FunctionReference = str | Callable[..., Any]  # A built-in name, `module:function`, or the function itself.
MAX_CANDIDATES = 1000
MAX_TRIALS = 1000
DATA_SOURCE_KEYS = ("file", "loader", "arrays")
# By the standard term that a user may type, the key that we use for it.
STANDARD_KEY_TERMS = {
    "metrics": "scores",
    "window_length": "window",
    "candidate_count": "trials",
    "concurrency": "together",
    "best_settings": "chosen",
}


class StudyError(UserError):
    """A study cannot be run as it is given. The message names the key and its value."""


class StrictModel(BaseModel):
    """A model that rejects an unknown key, and suggests the closest valid one."""

    model_config = ConfigDict(extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, values: Any) -> Any:
        for key in values if isinstance(values, dict) else ():
            if key not in cls.model_fields:
                term = STANDARD_KEY_TERMS[key] if STANDARD_KEY_TERMS.get(key) in cls.model_fields else str(key)
                raise ValueError(f"unknown key {key!r}{suggest_name(term, cls.model_fields)}")
        return values


class TableConfig(StrictModel, TableOptions):
    """The options for reading a user's table."""


class DataConfig(TableConfig):
    """One `[[data]]` entry: a data set with its patterns and ratios.

    Attributes:
        name: A built-in data set; or, beside `file`, `loader` or `arrays`, the label of the user's data.
        file: A table, or an `.npz` archive of splits.
        loader: A function that returns splits as a dict. It may take `trial`.
        arrays: Splits as a dict.
        pattern: The test patterns. Empty selects the data set's default.
        train_pattern: The pattern of the training and validation masks, if it is not to follow `pattern`.
        mask: An `.npy` file of the test targets. Its name may hold `{trial}`.
    """

    name: str | None = Field(None, min_length=1)
    file: Path | None = None
    loader: FunctionReference | None = None
    arrays: Any = Field(None, repr=False)
    pattern: list[FunctionReference] = []
    train_pattern: FunctionReference | None = None
    ratios: list[Annotated[float, Field(gt=0, lt=1)]] = []
    mask: Path | None = None

    @field_validator("pattern", mode="before")
    @classmethod
    def _split_patterns(cls, value: Any) -> Any:
        if isinstance(value, str):
            return [name.strip() for name in value.split(",")]
        return [] if value is None else value if isinstance(value, list | tuple) else [value]

    @model_validator(mode="after")
    def _check_combination(self) -> "DataConfig":
        source_keys = [key for key in DATA_SOURCE_KEYS if getattr(self, key) is not None]
        if len(source_keys) > 1 or not (source_keys or self.name):
            given = " and ".join(source_keys) or "none"
            raise ValueError(f"give one of the name of a built-in data set, file, loader and arrays; got {given}")
        if not source_keys:
            registry.get_dataset_spec(self.label)
        elif self.name in registry.DATASETS:
            raise ValueError(f"name = {self.name!r} is a built-in data set; give your {source_keys[0]} another name")
        table_keys = self.model_fields_set & set(TableOptions.model_fields) - {"window"}
        if table_keys and not self.is_table:
            raise ValueError(f"{', '.join(sorted(table_keys))}: only for your own tables, not for {self.label}")
        if self.mask and (self.pattern or self.ratios):
            raise ValueError("a mask of your own takes no pattern and no ratio")
        return self

    @property
    def is_builtin(self) -> bool:
        """Whether `name` is a built-in data set."""
        return all(getattr(self, key) is None for key in DATA_SOURCE_KEYS)

    @property
    def is_table(self) -> bool:
        """Whether `file` is a table, which has no splits of its own."""
        return self.file is not None and self.file.suffix.lower() != ARCHIVE_EXTENSION

    @property
    def label(self) -> str:
        """The data set's name in the study and, at its standard window length, in the results."""
        if self.name:
            return self.name
        if self.file:
            return self.file.name if self.file.stem in registry.DATASETS and not self.is_table else self.file.stem
        if self.loader is None:
            return "arrays"
        if isinstance(self.loader, str):
            return self.loader.replace(":", ".")
        name = getattr(getattr(self.loader, "func", self.loader), "__name__", "")
        return name if name.isidentifier() and name not in registry.DATASETS else "loader"


class SweepConfig(BaseModel):
    """The section `[sweep]`. Any further key is a hyperparameter with a list of values.

    Attributes:
        data: The data sets to sweep on. By default, all.
        methods: By default, all that have one of the hyperparameters.
    """

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, list[Any]] = Field(init=False)
    data: list[str] | None = None
    methods: list[str] | None = None
    steps: list[PositiveInt] = []
    samples: list[PositiveInt] = []

    @property
    def values(self) -> dict[str, list[Any]]:
        """The values of each swept hyperparameter."""
        return {key: values for key, values in self.model_dump(exclude={"data", "methods"}).items() if values}


class Range(StrictModel):
    """An interval of a search space. It is of integers if both bounds are."""

    low: StrictInt | FiniteFloat
    high: StrictInt | FiniteFloat
    log: bool = False

    @model_validator(mode="after")
    def _check_bounds(self) -> "Range":
        if self.low >= self.high or (self.log and self.low <= 0):
            raise ValueError(f"low must be below high, and above 0 on a log scale; got {self.low} and {self.high}")
        return self


SearchSpace = dict[str, Range | Annotated[list[Any], Field(min_length=1)]]


class TuneConfig(StrictModel):
    """The section `[tune]`. The budget applies to each method on each split.

    Attributes:
        trials: The budget as a number of candidates.
        seconds: The budget as a duration.
        together: The number of candidates of one search that are proposed at once.
        space: By method, a search space that replaces the one which the method declares.
    """

    trials: int | None = Field(None, ge=2, le=MAX_CANDIDATES)
    seconds: float | None = Field(None, gt=0, allow_inf_nan=False)
    score: Literal["mae", "crps"] = "mae"
    together: int = Field(1, ge=1, le=64)
    space: dict[str, SearchSpace] = {}

    @model_validator(mode="after")
    def _check_budget(self) -> "TuneConfig":
        if self.trials and self.seconds:
            raise ValueError("give the budget in trials or in seconds, not both")
        return self


class BestSettings(StrictModel):
    """One `[[chosen]]` entry: the hyperparameters that tuning selected for a method on some tasks."""

    method: str
    data: str
    pattern: str
    ratio: float | None = None
    trials: list[int]
    settings: dict[str, Any] = {}


def _is_listed(dataset_label: str, names: list[str] | None) -> bool:
    return names is None or dataset_label in names or parse_dataset_label(dataset_label)[0] in names


class Study(StrictModel):
    """A whole study. docs/studies.md describes each key.

    Attributes:
        settings: Hyperparameters for every method that has the key.
        method: Hyperparameters by method. With the key `use`, the label names a variant of that method.
        only: By method, the data sets that it runs on, if not all.
        scores: Users' metrics.
    """

    name: str = "study"
    description: str = ""
    trials: int = Field(1, ge=1, le=MAX_TRIALS)
    data: list[DataConfig] = Field(min_length=1)
    methods: list[str | type] = Field(min_length=1)
    settings: dict[str, Any] = {}
    method: dict[str, dict[str, Any]] = {}
    only: dict[str, list[str]] = {}
    sweep: SweepConfig = SweepConfig()
    tune: TuneConfig | None = None
    chosen: list[BestSettings] = []
    scores: list[FunctionReference] = []
    keep_samples: bool = False
    report: ReportOptions = ReportOptions()
    _excluded_methods: list[str | type] = PrivateAttr([])

    @property
    def excluded_methods(self) -> list[str | type]:
        """The study's methods that this run leaves out. Their hyperparameters in the study are no error."""
        return self._excluded_methods

    def should_run(self, method_label: str, dataset_label: str) -> bool:
        """Return whether `[only]` lets the method run on the data set, whatever its window length."""
        return _is_listed(dataset_label, self.only.get(method_label))

    def should_sweep(self, dataset_label: str) -> bool:
        """Return whether the sweep applies to the data set, whatever its window length."""
        return _is_listed(dataset_label, self.sweep.data)

    @field_validator("methods", mode="before")
    @classmethod
    def _check_methods(cls, methods: Any) -> Any:
        for method in methods if isinstance(methods, list | tuple) else ():
            if not isinstance(method, str | type):
                hint = f"; pass the class {type(method).__name__}, not an instance" * hasattr(method, "sample")
                raise ValueError(f"each must be a name or a class, got {method!r:.60}{hint}")
        return methods

    @model_validator(mode="after")
    def _check_references(self) -> "Study":
        labels = dict.fromkeys(entry.label for entry in self.data)
        for name in {*(self.sweep.data or ()), *chain(*self.only.values())} - labels.keys():
            raise ValueError(f"{name!r} is not among the study's data{suggest_name(name, labels)}")
        for label, table in self.method.items():
            if not isinstance(table.get("use", ""), str | type):
                raise ValueError(f"method.{label}.use must be the name of a method, got {table['use']!r}")
        if self.tune and self.chosen:
            raise ValueError("a study with [[chosen]] settings has been tuned; tune the study that it came from")
        return self


def validate_config(model: type[Model], values: Mapping[str, Any], origin: str) -> Model:
    """Return `values` as an instance of `model`, or raise a `StudyError` that starts with `origin`."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        raise StudyError(f"{origin}: {format_validation_error(error)}") from None
