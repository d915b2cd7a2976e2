"""`pypots:NAME`: any PyPOTS imputer behind our interface, under our trainer or its own."""

import functools
from typing import Any, ClassVar

import numpy as np
from torch import nn

from clwfbench.datasets.core.windows import MaskedWindows, TrainingData
from clwfbench.methods.adapters import pypots_sizes as sizes
from clwfbench.methods.adapters.pypots_native import PypotsTrainerAdapter
from clwfbench.methods.adapters.pypots_retrained import SharedTrainerAdapter
from clwfbench.methods.adapters.pypots_schema import PypotsSchema, import_pypots
from clwfbench.methods.base import Method, Runtime, State
from clwfbench.methods.settings import TrainingConfig


class Pypots(Method):
    """Delegates to `inner`, the adapter of the selected trainer, with PyPOTS's global generators seeded."""

    schema: ClassVar[PypotsSchema]
    native_adapter_class: ClassVar[type[PypotsTrainerAdapter]] = PypotsTrainerAdapter
    shared_adapter_class: ClassVar[Any] = SharedTrainerAdapter

    @classmethod
    @functools.cache
    def from_family_argument(cls, argument: str) -> type["Pypots"]:
        """Return the class for the PyPOTS imputer named `argument`."""
        import_pypots().get_imputer_class(argument)
        schema = PypotsSchema(
            model_name=argument,
            search_space=sizes.get_search_space(argument),
            cpu_only=argument in sizes.WITHOUT_NETWORK,
        )
        return type(argument, (Pypots,), {"schema": schema})

    def __init__(self, runtime: Runtime | None = None, **values: Any) -> None:
        super().__init__(runtime, **values)
        self.inner: Method = self._build_native_adapter()
        if self.settings.trainer == "clwfbench":
            budget = self.get_config(TrainingConfig).model_dump()
            precision = self.schema.get_precision(self.settings)
            self.inner = self.shared_adapter_class(self._build_model, self.runtime, precision=precision, **budget)

    def _build_native_adapter(self) -> PypotsTrainerAdapter:
        return self.native_adapter_class(self.schema.model_name, self.settings, self.runtime)

    def _build_model(self, window_length: int, feature_count: int, seed: int) -> tuple[nn.Module, int]:
        adapter = self._build_native_adapter()
        adapter.build_untrained_model(window_length, feature_count, seed)
        return adapter.model.model, adapter.padded_length

    def fit(self, train: TrainingData, validation: MaskedWindows) -> None:
        with import_pypots().supervise_pypots(train.seed):
            self.inner.fit(train, validation)
        self.selected_hyperparameters = self.inner.selected_hyperparameters

    def state(self) -> State:
        return self.inner.state()

    def restore(self, state: State) -> None:
        self.inner.restore(state)

    def count_parameters(self) -> int | None:
        return self.inner.count_parameters()

    def step_networks(self) -> list[Any] | None:
        return self.inner.step_networks() if self.settings.trainer == "pypots" else []

    def sample(self, given: np.ndarray, count: int, seed: int) -> np.ndarray:
        with import_pypots().supervise_pypots(seed):
            return self.inner.sample(given, count, seed)
