"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

Settings = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="A hyperparameter, as updates=500 or clwf.steps=5. Repeatable."),
]
Device = Annotated[str, Option(metavar="auto|cpu|cuda", help="auto selects CUDA if there is a GPU.")]
Study = Annotated[str, Argument(help="A built-in study or TOML file; or your table, .npz splits or MODULE:LOADER.")]
Trials = Annotated[int | None, Option(metavar="N", help="The number of trials. Trial i has seed i.")]
DataDir = Annotated[Path | None, Option(help="Holds a subdirectory for each data set. [env: CLWFBENCH_DATA]")]
Pattern = Annotated[
    str | None, Option(help="The test patterns for every data set; each may be MODULE:FUNCTION.", metavar="A,B")
]
TrainPattern = Annotated[
    str | None, Option(metavar="NAME", help="Train under this pattern, once for all test patterns.")
]
Ratios = Annotated[list[float] | None, Option(help="The fraction of values to mask. Repeatable.")]
Mask = Annotated[Path | None, Option(help="An .npy file of test targets, in place of a pattern.")]
Report = Annotated[bool, Option(help="Write the report and the MLflow runs. results.csv is always written.")]
Track = Annotated[bool, Option(help="Update the MLflow runs.")]


def drop_unset_options(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None and value != []}


def split_list(text: str | None) -> list[str] | None:
    """Split the value of an option at commas."""
    return None if text is None else [item.strip() for item in text.split(",") if item.strip()]
