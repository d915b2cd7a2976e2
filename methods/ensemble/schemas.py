"""The schema of `auto`. This module imports no torch."""

from typing import Any, Literal

from pydantic import Field

from clwfbench.methods.registry import BUILT_IN
from clwfbench.methods.schema import MethodSchema
from clwfbench.methods.settings import MAX_COUNT, SamplingConfig, Settings

NETWORK_METHOD = "clwf-plus"


class EnsembleConfig(Settings):
    """Selects the members that `auto` trains."""

    train: Literal["none", "kriging", "network"] | None = Field(
        None, description="kriging adds kriging and boosted trees, network also a network; by default the size decides"
    )
    updates: int | None = Field(None, ge=1, le=MAX_COUNT, description="Training steps of the network of train=network")


class EnsembleSchema(MethodSchema):
    """The results of `auto` change with those of its members."""

    def get_dependencies(self, settings: Any) -> dict[str, str]:
        return {name: BUILT_IN[name].version for name in ("kriging", NETWORK_METHOD)}


ENSEMBLE_SCHEMA = EnsembleSchema(configs=(SamplingConfig, EnsembleConfig), uses=("times",), scales_locally=False)
