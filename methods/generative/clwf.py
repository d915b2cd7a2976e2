"""`clwf`: the trained flow of `clwf-base`, with the Rao-Blackwell step of Eq. 16."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from clwfbench.datasets.core.windows import MaskedWindows, TrainingData
from clwfbench.methods.base import State
from clwfbench.methods.generative.flow import FlowObjective, FlowSampler
from clwfbench.methods.generative.potentials import DaePotential, Potential, VaePotential
from clwfbench.methods.generative.schemas import CLWF_SCHEMA, PotentialConfig
from clwfbench.methods.generative.solvers import Correction
from clwfbench.methods.networks.base import normal
from clwfbench.methods.training.loop import train_module
from clwfbench.methods.training.model_selection import select_hyperparameter
from clwfbench.methods.training.neural import NeuralImputer
from clwfbench.methods.training.trainer import Trainer
from clwfbench.methods.training.weights import create_generator

POTENTIAL_NAMES = ("none", "vae", "dae")  # The fitted state holds an index into this.
POTENTIAL_CLASSES = {"vae": VaePotential, "dae": DaePotential}
POTENTIAL_BATCH_SIZE = 16
POTENTIAL_LEARNING_RATE = 3e-3
S0_CANDIDATES = (0.001, 0.004, 0.016, 0.064)
# In cell units the potential trains on a pool of windows, which the encoder standardizes once.
MAX_POOL_WINDOWS = 2048
MAX_POOL_CELLS = 2**21
# From a generator to x1, zero where unknown, and the mask of the loss. Both are (windows, time, features).
WindowSource = Callable[[torch.Generator], tuple[Tensor, Tensor]]


class Clwf(NeuralImputer):
    """The flow's objective, and its sampler with a learned potential."""

    schema = CLWF_SCHEMA
    supports_cuda_graph = True
    potential: Potential | None

    def build_objective(self) -> FlowObjective:
        return FlowObjective.from_method(self)

    def build_sampler(self) -> FlowSampler:
        sampler = FlowSampler.from_method(self)
        return replace(sampler, build_correction=self._build_correction) if self.potential else sampler

    def _build_correction(self, given: Tensor, x0: Tensor) -> Correction:
        """In cell units an observed cell has no residual, so its path ends at 0."""
        assert self.potential
        observed_x1 = 0 * given if self.uses_cell_units else given
        return self.potential.build_correction(float(self.fitted_state["s0"]), observed_x1, x0)

    def build(self) -> None:
        super().build()
        self.potential = self._build_potential()

    def _build_potential(self) -> Potential | None:
        name = POTENTIAL_NAMES[int(self.fitted_state["potential"])]
        if name == "none":
            return None
        arguments = (
            *self.window_shape,
            self.network.has_transformer_auxiliaries,
            self.get_config(PotentialConfig).sigma_p,
        )
        return self.build_module(partial(POTENTIAL_CLASSES[name], *arguments), name)

    def get_modules(self) -> dict[str, nn.Module]:
        return super().get_modules() | ({"potential": self.potential} if self.potential else {})

    def step_networks(self) -> list[Any]:
        return list(self.get_modules().values())

    def prepare(self, train: TrainingData, validation: MaskedWindows | None = None, **constants: float) -> None:
        """Start without a potential."""
        super().prepare(train, validation, **{"potential": 0, **constants})

    def fit(self, train: TrainingData, validation: MaskedWindows) -> None:
        super().fit(train, validation)
        self.extend(self.state(), train, validation)

    def extend(self, flow_state: State, train: TrainingData, validation: MaskedWindows) -> None:
        """Add the potential to `flow_state`, the state of a trained `clwf-base`."""
        config = self.get_config(PotentialConfig)
        # As in the paper, sparse data has no potential by default.
        is_enabled = np.isnan(train.rows).mean() < 0.5 if config.rao_blackwell == "auto" else config.rao_blackwell
        name = config.potential if is_enabled else "none"
        self.restore(flow_state | {"potential": np.array(0)})
        self.fitted_state["potential"] = np.array(POTENTIAL_NAMES.index(name))
        self.selected_hyperparameters["potential"] = name
        self.potential = self._build_potential()
        if self.potential:
            self._train_potential(self.potential, train)
            candidates = S0_CANDIDATES if config.s0 is None else (config.s0,)
            self.selected_hyperparameters["s0"] = select_hyperparameter(self, "s0", candidates, validation)

    @torch.no_grad()
    def _build_window_source(self, trainer: Trainer) -> WindowSource:
        """Return the source of the potential's training batches, in the units of the path."""

        def draw_standardized(generator: torch.Generator) -> tuple[Tensor, Tensor]:
            truth = trainer.batch_sampler.draw_batch(POTENTIAL_BATCH_SIZE, generator).truth
            return truth.nan_to_num().clamp(-10, 10), ~truth.isnan()

        if not self.uses_cell_units:
            return draw_standardized
        length, feature_count = self.window_shape
        window_count = min(MAX_POOL_WINDOWS, MAX_POOL_CELLS // (length * feature_count))
        batch_count = max(1, min(window_count, trainer.config.updates) // trainer.batch_size)
        pool_generator = create_generator(self.runtime.device, trainer.seed, "potential")
        windows = []
        target_masks = []
        for _ in range(batch_count):
            batch = trainer.batch_sampler.draw_batch(trainer.batch_size, pool_generator, with_times=True)
            x1 = self.network.complete(self.encode(batch.given, batch.times), batch.truth, pool_generator)[0]
            windows.append(x1 * batch.given.isnan())
            target_masks.append(batch.target)
        pool = torch.cat(windows)
        pool_mask = torch.cat(target_masks)

        def draw_from_pool(generator: torch.Generator) -> tuple[Tensor, Tensor]:
            index = torch.randint(len(pool), (POTENTIAL_BATCH_SIZE,), generator=generator, device=pool.device)
            return pool[index], pool_mask[index]

        return draw_from_pool

    def _train_potential(self, potential: Potential, train: TrainingData) -> None:
        trainer = self.build_trainer(train)
        objective = self.build_objective()
        path = objective.path
        draw_windows = self._build_window_source(trainer)

        def compute_loss(generator: torch.Generator) -> Tensor:
            x1, loss_mask = draw_windows(generator)
            t = objective.draw_times(x1, generator)
            x_t = path.interpolate(path.sigma_0 * normal(x1, generator), x1, t, normal(x1, generator))
            return potential.compute_loss(x1, x_t, t, loss_mask, generator)

        config = replace(
            trainer.config, learning_rate=POTENTIAL_LEARNING_RATE, schedule="linear", muon=False, max_grad_norm=1.0
        )
        train_module("potential", potential, compute_loss, config, train.seed, self.runtime.monitor)
