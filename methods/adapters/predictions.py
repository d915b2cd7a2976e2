"""`predictions:DIR`: the predictions that another program stored for exported tasks."""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Literal

import numpy as np
from pydantic import Field

from clwfbench.datasets.core.errors import UserError
from clwfbench.datasets.core.windows import MaskedWindows, TrainingData
from clwfbench.methods.base import Method
from clwfbench.methods.schema import MethodSchema
from clwfbench.methods.settings import Settings


class PredictionsConfig(Settings):
    uses: list[Literal["times", "coordinates", "adjacency"]] = Field(
        [], description="The side information that the other program used, for the column `side`"
    )


@dataclass(frozen=True, kw_only=True)
class PredictionsSchema(MethodSchema):
    def get_side_information(self, settings: PredictionsConfig) -> tuple[str, ...]:
        return tuple(settings.uses)


class Predictions(Method):
    """It is neither fitted nor sampled: the harness scores what `read` returns."""

    schema = PredictionsSchema(configs=(PredictionsConfig,), cpu_only=True)
    storable = False
    directory: ClassVar[Path]

    @classmethod
    @functools.cache
    def from_family_argument(cls, argument: str) -> type["Predictions"]:
        """Return the class that reads the directory `argument`."""
        return type("Predictions", (Predictions,), {"directory": Path(argument)})

    def fit(self, train: TrainingData, validation: MaskedWindows) -> None:
        raise UserError("stored predictions apply to exported tasks only")

    @classmethod
    def read(cls, task_hash: str) -> np.ndarray:
        """Return (samples, windows, time, features), memory-mapped from the task's file."""
        path = cls.directory / f"{task_hash}.npy"
        if not cls.directory.is_dir():
            raise UserError(f"there is no directory {cls.directory}")
        if not path.is_file():
            raise UserError(
                f"there is no {path}. A file is named by its task's hash, so the others there are for other data, "
                "masks or trials; `clwfbench export` with this study's options writes the task"
            )
        try:
            return np.lib.format.open_memmap(path, mode="r")
        except (ValueError, EOFError) as error:
            raise UserError(f"{path} is not a whole .npy array of numbers: {error}") from error
