"""A user's class behind the interface of the built-in methods."""

import functools
import inspect
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from clwfbench.datasets.core.covariates import COVARIATE_NAMES
from clwfbench.datasets.core.errors import UserError
from clwfbench.datasets.core.windows import MaskedWindows, TrainingData
from clwfbench.methods.base import Method, Runtime, State
from clwfbench.methods.schema import MethodSchema
from clwfbench.methods.settings import SamplingConfig
from clwfbench.methods.signature import Signature, get_declared_names


@dataclass(frozen=True, kw_only=True)
class PlainClassSchema(MethodSchema):
    """The schema of a class that does not derive from `Method`."""

    def get_sampling_keys(self) -> set[str]:
        """A class whose `__init__` takes `samples` may train by it, unless it declares otherwise."""
        return set(self.sampling_keys) if "samples" in self.signature.parameters else super().get_sampling_keys()


def _build_schema(cls: Any) -> MethodSchema:
    """Add what a user's class declares to the schema of its base."""
    signature = Signature.from_class(cls)
    if issubclass(cls, Method):
        base = cls.schema
    else:
        base = PlainClassSchema(configs=(SamplingConfig,), allows_extra_keys=signature.has_var_keyword)
    uses = get_declared_names(cls, "uses", COVARIATE_NAMES)
    if "times" in uses and "times" not in inspect.signature(cls.sample).parameters:
        raise UserError(f"{cls.__name__} uses times, so it needs sample(given, count, seed, times)")
    setting_names = [*signature.parameters, *base.get_setting_names()]
    sampling_keys = base.sampling_keys
    search_space = dict(base.search_space)
    # A subclass of one of ours adds to the declarations of its bases; a plain class follows Python's inheritance.
    for owner in cls.__mro__[::-1] if issubclass(cls, Method) else [cls]:
        sampling_keys += get_declared_names(owner, "sampling_settings", setting_names)
        if not isinstance(space := getattr(owner, "search_space", {}), dict):
            raise UserError(
                f'{cls.__name__}.search_space must be a dictionary, as in {{"size": [8, 16]}}; got {space!r}'
            )
        search_space |= space
    return replace(
        base,
        signature=signature,
        sampling_keys=sampling_keys,
        uses=(*base.uses, *uses),
        search_space=search_space,
        scales_locally=False,
    )


def _convert_to_array(name: str, value: Any) -> np.ndarray:
    array = np.array(value.detach().cpu().numpy() if hasattr(value, "detach") else value)
    if not isinstance(name, str) or array.dtype.kind not in "biuf":
        raise UserError(f"state() must return arrays of numbers under names, got a {type(value).__name__} as {name!r}")
    return array


@functools.cache
def _adapt_class(cls: type) -> type[Method]:
    schema = _build_schema(cls)
    if issubclass(cls, Method):
        if not schema.signature.has_var_keyword:
            raise UserError(f"{cls.__name__}.__init__ must take **shared, and pass it to super().__init__")
        return type(cls.__name__, (cls,), {"schema": schema, "__module__": cls.__module__})
    storable = all(callable(getattr(cls, name, None)) for name in ("state", "restore"))
    if set(schema.sampling_keys) - {"samples"} and not storable:
        raise UserError(
            f"{cls.__name__} has sampling_settings, so it needs state() and restore(state), "
            "which carry a fit over to an object with other settings"
        )
    return type(cls.__name__, (CustomMethodAdapter,), {"wrapped_class": cls, "schema": schema, "storable": storable})


class CustomMethodAdapter(Method):
    """Wraps a plain class. That has `sample`, and may opt in to `fit` and the rest of `Method`."""

    wrapped_class: ClassVar[type]

    @classmethod
    def from_family_argument(cls, argument: type) -> type[Method]:
        """Return a `Method` class whose schema has the settings and capabilities of the user's class `argument`."""
        return _adapt_class(argument)

    def __init__(self, runtime: Runtime | None = None, **values: Any) -> None:
        super().__init__(runtime)
        signature = self.schema.signature
        if "samples" not in signature.parameters:
            values.pop("samples", None)
        if signature.has_runtime:
            values["runtime"] = self.runtime
        self.imputer = self.wrapped_class(**values)

    def fit(self, train: TrainingData, validation: MaskedWindows) -> None:
        if hasattr(self.imputer, "fit"):
            self.imputer.fit(train, validation)

    def sample(self, given: np.ndarray, count: int, seed: int, **covariates: Any) -> np.ndarray:
        return self.imputer.sample(given, count, seed, **covariates)

    def state(self) -> State:
        return {name: _convert_to_array(name, value) for name, value in self.imputer.state().items()}

    def restore(self, state: State) -> None:
        self.imputer.restore({name: value.copy() for name, value in state.items()})

    @property
    def independent(self) -> bool:
        return bool(getattr(self.imputer, "independent", True))

    def count_parameters(self) -> int | None:
        if hasattr(self.imputer, "count_parameters"):
            return int(self.imputer.count_parameters())
        networks = self.step_networks() or []
        return sum(parameter.numel() for parameter in {p for net in networks for p in net.parameters()}) or None

    def step_networks(self) -> list[Any] | None:
        return list(self.imputer.step_networks()) if hasattr(self.imputer, "step_networks") else None
