"""The interface of all methods. Arrays are (windows, time, features) in the data's units, NaN where missing."""

import zlib
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeVar

import numpy as np

from clwfbench.datasets.core.windows import MaskedWindows, TrainingData
from clwfbench.methods.schema import MethodSchema
from clwfbench.methods.settings import Settings

State = dict[str, np.ndarray]
ConfigT = TypeVar("ConfigT", bound=Settings)


class Monitor:
    """Receives a method's progress, curves and mid-training checkpoints. This base class discards them."""

    part = (0.0, 1.0)  # The start and the length, as fractions of the whole, of the work that `progress` reports.

    def progress(self, phase: str, done: int, total: int) -> None:
        """Report that `done` of the `total` steps of `phase` are complete."""

    def curve(self, name: str, points: list[tuple[int, float]]) -> None:
        """Log the (training step, value) `points` of the curve `name`."""

    def due(self) -> bool:
        """Return whether a mid-training checkpoint is due."""
        return False

    def keep(self, phase: str, state: State) -> None:
        """Save `state` as the mid-training checkpoint of `phase`."""

    def kept(self, phase: str) -> State | None:
        """Load the last mid-training checkpoint of `phase`, or return None if there is none."""
        return None


@dataclass(frozen=True)
class Runtime:
    """Where a method runs: `device` is "cpu" or "cuda", and `monitor` receives its reports."""

    device: str = "cpu"
    monitor: Monitor = field(default_factory=Monitor)
    auto_precision: str | None = None  # The meaning of `precision = "auto"`. None detects it from the hardware.


class Method:
    """An imputer. `schema` declares its settings and capabilities, and its fitted state is a dict of arrays.

    Args:
        runtime: The device and the monitor. The default is the CPU, with no monitor.
        **values: Settings that `schema` declares.
    """

    schema: ClassVar[MethodSchema] = MethodSchema()
    storable = True  # Whether `state` and `restore` reproduce the fitted method.

    def __init__(self, runtime: Runtime | None = None, **values: Any) -> None:
        self.settings: Any = self.schema.resolve_settings(self.schema.get_settings_class(values)(**values))
        self.runtime = runtime or Runtime()
        self.fitted_state: State = {}
        self.selected_hyperparameters: dict[str, Any] = {}  # What `fit` selected on validation data, for the record.

    def get_config(self, config_class: type[ConfigT]) -> ConfigT:
        """Return the resolved settings of one of the schema's configs."""
        return config_class(**{key: getattr(self.settings, key) for key in config_class.model_fields})

    def fit(self, train: TrainingData, validation: MaskedWindows) -> None:
        """Learn from `train`, and select hyperparameters on `validation`."""
        raise NotImplementedError

    def sample(self, given: np.ndarray, count: int, seed: int) -> np.ndarray:
        """Impute windows.

        Args:
            given: The observed values, (windows, time, features), NaN where missing.
            count: The number of samples.
            seed: Determines the samples. A method that uses time stamps also receives the keyword `times`, which is
                (windows, time) or None.

        Returns:
            (count, windows, time, features) with no NaN, or one sample if the method is deterministic.
        """
        raise NotImplementedError

    def state(self) -> State:
        """Return all that `fit` has learned."""
        return self.fitted_state

    def restore(self, state: State) -> None:
        """Load what `state()` returned, in place of `fit`."""
        self.fitted_state = dict(state)

    @property
    def independent(self) -> bool:
        """Whether its samples are drawn independently of each other."""
        return True

    @property
    def side_information(self) -> tuple[str, ...]:
        """The names of the covariates that it receives."""
        return self.schema.get_side_information(self.settings)

    def step_networks(self) -> list[Any] | None:
        """Return the torch modules that run at every sampling step, whose calls are the NFE. None if unknown."""
        return []

    def count_parameters(self) -> int | None:
        """Return the number of network parameters of the fitted method, or None if it has no network."""
        return None

    @classmethod
    def from_family_argument(cls, argument: Any) -> type["Method"]:
        """Return the class of one member, if this class stands for a family such as `pypots:NAME`."""
        raise NotImplementedError


def derive_seed(*names: object) -> int:
    """Return a 32-bit seed that depends only on the string forms of `names`."""
    return zlib.crc32(" ".join(map(str, names)).encode())


def extract_section(state: State, prefix: str) -> State:
    """Return the arrays whose keys start with `prefix`, under the rest of their keys."""
    return {name.removeprefix(prefix): value for name, value in state.items() if name.startswith(prefix)}
