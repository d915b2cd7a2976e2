"""The configs of the generative methods' components, and the methods' schemas. This module imports no torch."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from pydantic import Field

from clwfbench.datasets.core.errors import UserError
from clwfbench.methods.networks.registry import find_network
from clwfbench.methods.schema import NO_SETTINGS
from clwfbench.methods.settings import MAX_COUNT, SamplingConfig, Settings
from clwfbench.methods.training.schema import NeuralSchema

DIFFUSION_LEVEL_COUNT = 50
PLUS_DEFAULT_STEPS = 4
# By the path's units: CLWF's default σ0, and its search range. The default in standard units is the paper's.
DEFAULT_SIGMA_0 = {"cell": 1.0, "standard": 0.1}
SIGMA_0_RANGES = {"cell": {"low": 0.3, "high": 2.0, "log": True}, "standard": {"low": 0.05, "high": 1.0, "log": True}}


class PathUnitsConfig(Settings):
    path_units: Literal["auto", "cell", "standard"] = Field(
        "auto", description="Units of the path from noise to data; auto is cell on the compact network, else standard"
    )


class TimestepConfig(Settings):
    """The distribution of training times, which run from 0 at the noise to 1 at the data."""

    time_power: float = Field(
        1.0, ge=0.1, le=10, description="Training times are uniform draws to this power; above 1 favours high noise"
    )


class SolverConfig(Settings):
    """The time grid and the order of a solver from noise to data."""

    grid_power: float = Field(
        1.0, ge=0.1, le=10, description="Step times are evenly spaced ones to this power; above 1 favours high noise"
    )
    order: Literal[1, 2] = Field(1, description="Order of the solver; 2 is a multistep method with the same NFE")


class FlowObjectiveConfig(TimestepConfig):
    ot: bool = Field(True, description="Couple noise and data by minibatch optimal transport")
    alpha: float = Field(0.0, ge=0, description="Scale of the path's Brownian-bridge noise")
    sigma_0: float | None = Field(
        None, gt=0, description="Standard deviation of the source distribution; by default 1 in cell units, else 0.1"
    )
    sigma_gamma: float = Field(0.001, ge=0, description="Standard deviation of the noise that is added to the data")


class FlowSamplerConfig(SolverConfig):
    steps: int = Field(15, ge=1, le=10_000, description="Sampling steps")
    sampler: Literal["ode", "sde"] = Field("ode", description="Euler's method on the ODE, or Euler–Maruyama on the SDE")


class PotentialConfig(Settings):
    rao_blackwell: Literal["auto"] | bool = Field(
        "auto", description="Apply the Rao-Blackwell step; auto does if over half of the training cells are observed"
    )
    potential: Literal["dae", "vae"] = Field(
        "dae", description="The potential: a denoising or a variational autoencoder"
    )
    sigma_p: float = Field(0.1, gt=0, description="Standard deviation of the potential")
    s0: float | None = Field(
        None, ge=0, description="Strength of the Rao-Blackwell step; by default selected on validation data"
    )


class DiffusionSamplerConfig(SolverConfig):
    steps: int = Field(DIFFUSION_LEVEL_COUNT, ge=1, le=DIFFUSION_LEVEL_COUNT, description="Sampling steps")
    sampler: Literal["ancestral", "ddim"] = Field("ancestral", description="DDPM's ancestral sampling, or DDIM")


class NoiseKernelConfig(Settings):
    length_scale: float | None = Field(
        None,
        gt=0,
        description="Length scale of the noise's RBF kernel, in 48 time steps; by default selected on validation data",
    )


class BridgeConfig(Settings):
    # The bridge is trained on the grid on which it samples. On a coarser one its Euler steps overshoot.
    steps: int = Field(100, ge=20, le=1000, description="Steps of the time grid, in training and in sampling")
    stages: int = Field(2, ge=0, le=MAX_COUNT, description="Stages of alternating training; 0 is the warm-up alone")
    stage_updates: int | None = Field(
        None,
        ge=1,
        le=MAX_COUNT,
        description="Training steps of each policy in a stage; by default 5% of updates in all",
    )
    paths: int = Field(32, ge=1, le=MAX_COUNT, description="Cached trajectories for training each policy in a stage")


class PlusEnsembleConfig(Settings):
    members: int | None = Field(
        None, ge=1, le=32, description="Networks in the ensemble, which share the updates; by default 2 to 4"
    )


class PlusSamplerConfig(Settings):
    steps: int = Field(PLUS_DEFAULT_STEPS, ge=1, le=10_000, description="Sampling steps")
    sampler: Literal["stratified", "independent"] = Field(
        "stratified", description="Source noise: stratified and antithetic in each cell, or independent"
    )
    # The 5% and 95% quantiles of 50 samples are too close together by the default factor.
    spread: float = Field(1.05, gt=0, le=10, description="Temperature: a factor on the samples' dispersion")


def resolve_path_units(path_units: str, network: str) -> str:
    """Return "cell" or "standard" for the setting `path_units` on `network`, or raise a `UserError`."""
    is_supported = find_network(network).supports_cell_units
    if path_units == "auto":
        return "cell" if is_supported else "standard"
    if path_units not in ("cell", "standard"):
        raise UserError(f"path_units must be 'auto', 'cell' or 'standard', got {path_units!r}")
    if path_units == "cell" and not is_supported:
        raise UserError(f"path_units = 'cell' needs the network 'compact', got network = {network!r}")
    return path_units


@dataclass(frozen=True, kw_only=True)
class PathSchema(NeuralSchema):
    """Of a method with the setting `path_units`."""

    def get_configs(self, values: Mapping[str, Any]) -> tuple[type[Settings], ...]:
        return *super().get_configs(values), PathUnitsConfig

    def accepts_setting(self, key: str, value: Any, values: Mapping[str, Any] = NO_SETTINGS) -> bool:
        if key == "path_units" and value == "cell" and not self._find_network(values).supports_cell_units:
            return False
        return super().accepts_setting(key, value, values)

    def resolve_settings(self, settings: Any) -> Any:
        path_units = resolve_path_units(settings.path_units, settings.network)
        return super().resolve_settings(settings.model_copy(update={"path_units": path_units}))

    def uses_cell_units(self, settings: Any) -> bool:
        return settings.path_units == "cell"


@dataclass(frozen=True, kw_only=True)
class FlowSchema(PathSchema):
    """Of CLWF, whose σ0 depends on the path's units."""

    def resolve_settings(self, settings: Any) -> Any:
        settings = super().resolve_settings(settings)
        return settings.model_copy(update={"sigma_0": settings.sigma_0 or DEFAULT_SIGMA_0[settings.path_units]})

    def get_search_space(self, settings: Any) -> dict[str, Any]:
        return super().get_search_space(settings) | {"sigma_0": SIGMA_0_RANGES[settings.path_units]}


GENERATIVE_SCHEMA = NeuralSchema(configs=(SamplingConfig,))
FLOW_SCHEMA = FlowSchema(
    configs=(SamplingConfig, FlowObjectiveConfig, FlowSamplerConfig),
    sampling_keys=tuple(FlowSamplerConfig.model_fields),
    search_space={"time_power": [1.0, 2.0, 4.0]},
    published_batch_size=64,
    published_schedule="linear",
)
CLWF_SCHEMA = replace(FLOW_SCHEMA, configs=(*FLOW_SCHEMA.configs, PotentialConfig))
CSDI_SCHEMA = PathSchema(
    configs=(SamplingConfig, TimestepConfig, DiffusionSamplerConfig),
    sampling_keys=tuple(DiffusionSamplerConfig.model_fields),
    search_space={"sampler": ["ancestral", "ddim"], "time_power": [0.5, 1.0, 2.0]},
)
DSPD_GP_SCHEMA = replace(CSDI_SCHEMA, configs=(*CSDI_SCHEMA.configs, NoiseKernelConfig))
CSBI_SCHEMA = PathSchema(configs=(SamplingConfig, BridgeConfig), published_schedule="constant")
PLUS_SCHEMA = NeuralSchema(
    configs=(SamplingConfig, PlusEnsembleConfig, PlusSamplerConfig),
    defaults={"guide": True, "blocks": 3},
    choices={"network": ("compact",)},
    sampling_keys=tuple(PlusSamplerConfig.model_fields),
    search_space={"members": [2, 3, 4]},
    update_multiple=2,
)
