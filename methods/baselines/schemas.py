"""The schemas of the baselines whose code takes long to import. This module imports no torch."""

from pydantic import Field

from clwfbench.methods.schema import MethodSchema
from clwfbench.methods.settings import MAX_COUNT, SamplingConfig, Settings
from clwfbench.methods.training.schema import NeuralSchema


class TreesConfig(Settings):
    rounds: int = Field(
        600, ge=1, le=MAX_COUNT, description="Maximum boosting rounds; it stops early on validation data"
    )
    leaves: int = Field(127, ge=2, le=4096, description="Maximum leaves of a tree")
    shrinkage: float = Field(0.08, gt=0, le=1, description="Learning rate")
    examples: int = Field(400_000, ge=100, le=20_000_000, description="Number of training samples (masked cells)")


ENCODER_SCHEMA = NeuralSchema(choices={"network": ("compact",)})
ORACLE_SCHEMA = MethodSchema(configs=(SamplingConfig,), uses=("law",), needs=("law",), cpu_only=True)
TREES_SCHEMA = MethodSchema(
    configs=(TreesConfig,),
    cpu_only=True,
    search_space={
        "leaves": {"low": 15, "high": 255, "log": True},
        "shrinkage": {"low": 0.02, "high": 0.3, "log": True},
    },
)
