"""CSDI (Tashiro et al. 2021): a conditional diffusion model that predicts the noise."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from clwfbench.methods.base import Method
from clwfbench.methods.generative.paths import DiffusionPath
from clwfbench.methods.generative.schemas import (
    CSDI_SCHEMA,
    DIFFUSION_LEVEL_COUNT,
    DiffusionSamplerConfig,
    TimestepConfig,
)
from clwfbench.methods.generative.solvers import get_timesteps, sample_ddpm, wrap_dpm_solver_2m
from clwfbench.methods.networks.base import Batch, Network, normal
from clwfbench.methods.training.neural import NeuralImputer

NoiseSource = Callable[[Tensor, torch.Generator], Tensor]  # Returns noise in the shape of its first argument.


@dataclass(frozen=True)
class DiffusionObjective:
    """Denoising: the network predicts the noise at a random timestep."""

    config: TimestepConfig
    path: DiffusionPath
    draw_noise: NoiseSource = normal

    @classmethod
    def from_method(cls, method: Method, draw_noise: NoiseSource = normal) -> "DiffusionObjective":
        return cls(method.get_config(TimestepConfig), DiffusionPath(method.runtime.device), draw_noise)

    def draw_timesteps(self, windows: Tensor, generator: torch.Generator) -> Tensor:
        """Return a training timestep for each of `windows`, as (windows,)."""
        level_count = DIFFUSION_LEVEL_COUNT
        timesteps = torch.randint(level_count, (len(windows),), generator=generator, device=windows.device)
        if self.config.time_power == 1:
            return timesteps
        t = 1 - (timesteps + 1 - torch.rand(len(windows), generator=generator, device=windows.device)) / level_count
        return (level_count - 1 - (level_count * t.clamp(min=0) ** self.config.time_power).long()).clamp(min=0)

    def __call__(self, network: Network, context: Any, batch: Batch, generator: torch.Generator) -> Tensor:
        x1 = network.complete(context, batch.truth, generator)
        level = self.path.get_level(self.draw_timesteps(batch.given, generator))
        noise = self.draw_noise(x1, generator)
        return network.loss(context, batch, level.signal * x1 + level.noise * noise, level, noise)


@dataclass(frozen=True)
class DiffusionSampler:
    """Ancestral sampling or DDIM, over a subset of the timesteps."""

    config: DiffusionSamplerConfig
    path: DiffusionPath
    draw_noise: NoiseSource = normal

    @classmethod
    def from_method(cls, method: Method, draw_noise: NoiseSource = normal) -> "DiffusionSampler":
        return cls(method.get_config(DiffusionSamplerConfig), DiffusionPath(method.runtime.device), draw_noise)

    def __call__(self, network: Network, context: Any, given: Tensor, count: int, generator: torch.Generator) -> Tensor:
        def predict_noise(x: Tensor, timestep: int) -> Tensor:
            return network(context, x, self.path.get_level(timestep))

        timesteps = get_timesteps(self.config.steps, self.config.grid_power)
        predictor = wrap_dpm_solver_2m(predict_noise, timesteps) if self.config.order == 2 else predict_noise
        draw_noise = partial(self.draw_noise, given.expand(count, -1, -1, -1), generator)
        return sample_ddpm(predictor, draw_noise, timesteps, use_ddim=self.config.sampler == "ddim")


class Csdi(NeuralImputer):
    """Conditional diffusion with white noise."""

    schema = CSDI_SCHEMA
    has_integer_timesteps = True
    supports_cuda_graph = True

    def build_objective(self) -> DiffusionObjective:
        return DiffusionObjective.from_method(self)

    def build_sampler(self) -> DiffusionSampler:
        return DiffusionSampler.from_method(self)
