"""`clwf-base`: the flow of CLWF (Algorithms 1 and 2 of its paper) without the Rao-Blackwell step."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from clwfbench.methods.base import Method
from clwfbench.methods.generative.paths import FlowPath
from clwfbench.methods.generative.schemas import FLOW_SCHEMA, FlowObjectiveConfig, FlowSamplerConfig
from clwfbench.methods.generative.solvers import Correction, get_time_grid, sample_flow
from clwfbench.methods.generative.transport import pair_noise
from clwfbench.methods.networks.base import Batch, Network, normal
from clwfbench.methods.training.neural import NeuralImputer


@dataclass(frozen=True)
class FlowObjective:
    """Algorithm 1, with the loss of Eq. 14."""

    config: FlowObjectiveConfig

    @classmethod
    def from_method(cls, method: Method) -> "FlowObjective":
        return cls(method.get_config(FlowObjectiveConfig))

    @property
    def path(self) -> FlowPath:
        assert self.config.sigma_0
        return FlowPath(self.config.sigma_0, self.config.sigma_gamma, self.config.alpha)

    def draw_times(self, windows: Tensor, generator: torch.Generator) -> Tensor:
        """Return a training time for each of `windows`, as (windows, 1, 1)."""
        return torch.rand(len(windows), 1, 1, generator=generator, device=windows.device) ** self.config.time_power

    def __call__(self, network: Network, context: Any, batch: Batch, generator: torch.Generator) -> Tensor:
        x1 = network.complete(context, batch.truth, generator)
        x0 = self.path.sigma_0 * normal(x1, generator)
        if self.config.ot:
            # A cost over the targets alone prefers noise of small norm there, unlike sampling. In cell units the cost
            # can cover all cells, with the others at their mean of 0, which biases the norm less.
            cost_mask = torch.ones_like(batch.target) if network.uses_cell_units else batch.target
            pairs = zip(x0, x1 * batch.target, strict=True)
            x0 = torch.stack([pair_noise(noise, data, cost_mask) for noise, data in pairs])
        t = self.draw_times(batch.given, generator)
        x_t = self.path.interpolate(x0, x1, t, normal(x1, generator))
        return network.loss(context, batch, x_t, self.path.get_level(t), x1 - x0)


@dataclass(frozen=True)
class FlowSampler:
    """Algorithm 2. `build_correction(given, x0)` may return a correction to apply after every step."""

    config: FlowSamplerConfig
    path: FlowPath
    build_correction: Callable[[Tensor, Tensor], Correction] | None = None

    @classmethod
    def from_method(cls, method: Method) -> "FlowSampler":
        return cls(method.get_config(FlowSamplerConfig), FlowObjective.from_method(method).path)

    def __call__(self, network: Network, context: Any, given: Tensor, count: int, generator: torch.Generator) -> Tensor:
        def compute_velocity(x: Tensor, t: float) -> Tensor:
            return network(context, x, self.path.get_level(torch.full((1, 1, 1), t, device=x.device)))

        x0 = self.path.sigma_0 * normal(given.expand(count, -1, -1, -1), generator)
        draw_noise = partial(normal, x0, generator) if self.config.sampler == "sde" else None
        corrections = [self.build_correction(given, x0)] if self.build_correction else []
        times = get_time_grid(self.config.steps, self.config.grid_power)
        return sample_flow(compute_velocity, x0, self.path, times, draw_noise, corrections, self.config.order)


class Flow(NeuralImputer):
    """Conditional flow matching with minibatch optimal transport."""

    schema = FLOW_SCHEMA
    supports_cuda_graph = True

    def build_objective(self) -> FlowObjective:
        return FlowObjective.from_method(self)

    def build_sampler(self) -> FlowSampler:
        return FlowSampler.from_method(self)
