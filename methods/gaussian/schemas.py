"""The schema of `kriging`. This module imports no torch."""

from typing import Literal

from pydantic import Field

from clwfbench.methods.schema import MethodSchema
from clwfbench.methods.settings import SamplingConfig, Settings


class KrigingSamplerConfig(Settings):
    sampler: Literal["mirrored", "independent"] = Field(
        "mirrored", description="Antithetic pairs, whose median is the conditional one, or independent samples"
    )


KRIGING_SCHEMA = MethodSchema(
    configs=(SamplingConfig, KrigingSamplerConfig), sampling_keys=("sampler",), uses=("times",), cpu_only=True
)
