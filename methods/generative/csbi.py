"""CSBI (Chen et al. 2023): a conditional Schrödinger bridge over the reference process dX = g(t)·dW.

A policy's output Z is in units of g × score. The backward policy is the shared network; it imputes.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from clwfbench.datasets.core.windows import MaskedWindows, TrainingData
from clwfbench.methods.generative.schemas import CSBI_SCHEMA, BridgeConfig
from clwfbench.methods.networks.base import Batch, Level, Network, normal
from clwfbench.methods.networks.row_network import RowNetwork
from clwfbench.methods.training.loop import train_module
from clwfbench.methods.training.model_selection import compute_validation_crps
from clwfbench.methods.training.neural import NeuralImputer, Sampler
from clwfbench.methods.training.trainer import Objective
from clwfbench.methods.training.updating import TrainerConfig
from clwfbench.methods.training.weights import create_generator

SIGMA_MIN = 0.001
SIGMA_MAX = 20.0
DIFFUSION_RATIO = math.sqrt(2 * math.log(SIGMA_MAX / SIGMA_MIN))  # g(t) / σ(t)
BACKWARD_LEARNING_RATE = 5e-6
FORWARD_LEARNING_RATE = 1e-6
EMA_DECAY = 0.99
Policy = Callable[[Tensor, Tensor], Tensor]  # Of the state, and of grid indices (windows, 1, 1) or (1, 1, 1).


@dataclass(frozen=True)
class BridgeGrid:
    """The time grid of the variance-exploding reference process. `t` and `sigma` are (steps,)."""

    t: Tensor
    sigma: Tensor
    step_size: float

    @classmethod
    def from_step_count(cls, step_count: int, device: str = "cpu") -> "BridgeGrid":
        t = torch.linspace(0.001, 1, step_count, device=device)
        return cls(t, SIGMA_MIN * (SIGMA_MAX / SIGMA_MIN) ** t, 0.999 / (step_count - 1))

    def get_level(self, index: Tensor) -> Level:
        """Networks read the state times `signal`, which has unit scale at every noise level, and predict the noise."""
        sigma = self.sigma[index]
        signal = (1 + sigma.square()).rsqrt()
        return Level(49 * self.t[index], signal, sigma * signal)


def evaluate_backward_policy(grid: BridgeGrid, network: Network, context: Any, x: Tensor, index: Tensor) -> Tensor:
    level = grid.get_level(index)
    return -DIFFUSION_RATIO * network(context, level.signal * x, level)


def evaluate_forward_policy(grid: BridgeGrid, network: nn.Module, x: Tensor, index: Tensor) -> Tensor:
    return network(grid.get_level(index).signal * x, grid.t[index])


def sample_euler_maruyama(
    policy: Policy, x: Tensor, grid: BridgeGrid, is_backward: bool, generator: torch.Generator
) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Yield, for each step of the grid, the state before it, the policy's output there, and the state after it."""
    indices = torch.arange(len(grid.t), device=x.device).view(-1, 1, 1, 1)
    for index in indices.flip(0) if is_backward else indices:
        z = policy(x, index)
        g = DIFFUSION_RATIO * grid.sigma[index]
        next_x = x.addcmul(z, g * grid.step_size).addcmul(normal(x, generator), g * grid.step_size**0.5)
        yield x, z, next_x
        x = next_x


def compute_bridge_loss(
    policy: Policy,
    x: Tensor,
    index: Tensor,
    frozen_output: Tensor,
    weight: Tensor,
    grid: BridgeGrid,
    generator: torch.Generator,
) -> Tensor:
    """Return Δ·Σ W·(Z²/2 + Z·Z' + div(g·Z)) for each path. Z' is `frozen_output`; div is Hutchinson's estimate."""
    x = x.detach().requires_grad_()
    z = policy(x, index)
    probe = weight * normal(x, generator).sign()
    (gradient,) = torch.autograd.grad((probe * DIFFUSION_RATIO * grid.sigma[index] * z).sum(), x, create_graph=True)
    return grid.step_size * (weight * (z.square() / 2 + z * frozen_output) + probe * gradient).sum() / x.shape[1]


def compute_warm_up_loss(
    grid: BridgeGrid, network: Network, context: Any, batch: Batch, generator: torch.Generator
) -> Tensor:
    """Return the denoising score matching loss of the backward policy."""
    x1 = network.complete(context, batch.truth, generator)
    index = torch.randint(len(grid.t), (len(batch.given),), generator=generator, device=x1.device)
    level = grid.get_level(index.view(-1, 1, 1))
    noise = normal(x1, generator)
    return network.loss(context, batch, level.signal * x1 + level.noise * noise, level, noise)


def sample_bridge(
    grid: BridgeGrid, network: Network, context: Any, given: Tensor, count: int, generator: torch.Generator
) -> Tensor:
    """Follow the backward policy from the prior N(0, SIGMA_MAX²)."""
    x = SIGMA_MAX * normal(given.expand(count, -1, -1, -1), generator)
    policy = partial(evaluate_backward_policy, grid, network, context)
    for _, _, next_x in sample_euler_maruyama(policy, x, grid, True, generator):
        x = next_x
    return x


class Csbi(NeuralImputer):
    """A warm-up by score matching, and then stages that alternate between the two policies."""

    schema = CSBI_SCHEMA
    supports_cuda_graph = True

    def build_objective(self) -> Objective:
        return partial(compute_warm_up_loss, self.grid)

    def build_sampler(self) -> Sampler:
        return partial(sample_bridge, self.grid)

    def build(self) -> None:
        super().build()
        length, feature_count = self.window_shape
        self.grid = BridgeGrid.from_step_count(self.get_config(BridgeConfig).steps, self.runtime.device)
        factory = partial(RowNetwork, length, feature_count, feature_count, use_transformer=False)
        self.forward_network = self.build_module(factory, "forward")

    def get_modules(self) -> dict[str, nn.Module]:
        return super().get_modules() | {"forward": self.forward_network}

    def fit(self, train: TrainingData, validation: MaskedWindows) -> None:
        """Keep the stage that is best on validation data."""
        self.prepare(train, validation)
        config = self.get_config(BridgeConfig)
        total_updates = self.trainer.config.updates
        stage_updates = config.stage_updates or max(1, total_updates // (20 * max(1, config.stages)))
        warm_up = self.trainer.with_updates(total_updates - config.stages * stage_updates)
        warm_up.train_network("warm-up", self.network, self.build_objective(), validation)
        results = []
        for stage in range(1, config.stages + 1):
            self.train_policy(f"forward {stage}", stage_updates, is_backward=False)
            self.train_policy(f"backward {stage}", stage_updates, is_backward=True)
            crps = compute_validation_crps(self, validation) if config.stages > 1 else 0.0
            results.append((crps, stage, self.state()))
        if results:
            _, self.selected_hyperparameters["stage"], state = min(results, key=lambda result: result[:2])
            self.restore(state)

    def _get_forward_policy(self) -> Policy:
        return partial(evaluate_forward_policy, self.grid, self.forward_network)

    def _get_backward_policy(self, given: Tensor, times: np.ndarray | None) -> Policy:
        return partial(evaluate_backward_policy, self.grid, self.network, self.encode(given, times))

    @torch.no_grad()
    def _simulate_paths(self, batch: Batch, is_backward: bool, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        """Return states, and the frozen policy's outputs there. Both are (grid index, path, time, features)."""
        if is_backward:
            unconditional_policy = self._get_backward_policy(batch.given * np.nan, batch.times)
            start = SIGMA_MAX * normal(batch.given[None], generator)
            steps = list(sample_euler_maruyama(unconditional_policy, start, self.grid, True, generator))[::-1]
        else:
            start = self.network.complete(self.encode(batch.given, batch.times), batch.truth, generator)[:1]
            steps = list(sample_euler_maruyama(self._get_forward_policy(), start, self.grid, False, generator))
        return torch.cat([step[0] for step in steps]), torch.cat([step[1] for step in steps])

    def train_policy(self, phase: str, updates: int, is_backward: bool) -> None:
        """Train one policy on cached paths of the other."""
        trainer = self.trainer
        device = self.runtime.device
        needs_cpu = self.conditioner.needs_cpu
        path_generator = create_generator(device, trainer.seed, phase)
        batch = trainer.batch_sampler.draw_batch(self.get_config(BridgeConfig).paths, path_generator, needs_cpu)
        states, frozen_outputs = self._simulate_paths(batch, not is_backward, path_generator)

        def compute_loss(generator: torch.Generator) -> Tensor:
            index = torch.randint(states.shape[0], (trainer.batch_size,), generator=generator, device=device)
            path = torch.randint(states.shape[1], (trainer.batch_size,), generator=generator, device=device)
            x = states[index, path][None]
            policy = self._get_forward_policy()
            weight = torch.ones_like(x)
            if is_backward:
                times = None if batch.times is None else batch.times[path.cpu().numpy()]
                policy = self._get_backward_policy(batch.given[path], times)
                weight = batch.target[path].float()
            frozen_output = frozen_outputs[index, path][None]
            return compute_bridge_loss(policy, x, index.view(-1, 1, 1), frozen_output, weight, self.grid, generator)

        config = TrainerConfig(
            updates,
            BACKWARD_LEARNING_RATE if is_backward else FORWARD_LEARNING_RATE,
            "constant",
            ema_decay=EMA_DECAY,
            use_cuda_graph=trainer.config.use_cuda_graph and not needs_cpu,
        )
        module = self.network if is_backward else self.forward_network
        # Compiled code and fused attention have no second derivatives.
        with torch.compiler.set_stance("force_eager"), sdpa_kernel(SDPBackend.MATH):
            train_module(phase, module, compute_loss, config, trainer.seed, self.runtime.monitor)
