"""Trains a network on an objective: it draws masked batches, conditions the network, and runs the training loop."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from clwfbench.datasets.core.windows import MaskedWindows
from clwfbench.methods.base import Runtime
from clwfbench.methods.conditioning import Conditioner, Conditioning
from clwfbench.methods.networks.base import Batch, Network
from clwfbench.methods.preprocessing.scaling import Scaler
from clwfbench.methods.training import calibration
from clwfbench.methods.training.loop import train_module
from clwfbench.methods.training.masking import BatchSampler
from clwfbench.methods.training.updating import BatchProvider, TrainerConfig, build_optimizers, iterate_updates
from clwfbench.methods.training.weights import create_generator

# The training loss, from the network, its context of `batch.given`, the batch and a generator.
Objective = Callable[[Any, Any, Batch, torch.Generator], Tensor]
VALIDATION_WINDOW_COUNT = 64
CALIBRATION_BATCH_COUNT = 32  # Of training windows.


@dataclass(frozen=True)
class Trainer:
    """Holds the training data of one method on its device. `seed` is the trial's."""

    config: TrainerConfig
    batch_size: int
    batch_sampler: BatchSampler
    conditioner: Conditioner
    scaler: Scaler
    seed: int
    runtime: Runtime

    def with_updates(self, updates: int) -> "Trainer":
        """Return a copy with another number of training steps."""
        return replace(self, config=replace(self.config, updates=max(1, updates)))

    def compute_loss(
        self,
        network: Network,
        objective: Objective,
        generator: torch.Generator,
        batch: Batch | None = None,
        conditioning: Conditioning | None = None,
    ) -> Tensor:
        """Return the objective on `batch`. By default it draws a batch, and builds its conditioning."""
        batch = batch or self.batch_sampler.draw_batch(self.batch_size, generator, self.conditioner.needs_cpu)
        conditioning = conditioning or self.conditioner.build(batch.given, batch.times)
        return objective(network, network.encode_conditioning(conditioning), batch, generator)

    def _provide_batches(self, generators: list[torch.Generator]) -> list[tuple[Batch, Conditioning]]:
        """Condition several updates at once: kriging runs row by row, and on a GPU is no slower for many windows."""
        size = self.batch_size
        batches = [self.batch_sampler.draw_batch(size, generator, with_times=True) for generator in generators]
        times = [batch.times for batch in batches if batch.times is not None]
        given = torch.cat([batch.given for batch in batches])
        conditioning = self.conditioner.build(given, np.concatenate(times) if times else None)
        return [
            (batch, conditioning.select_windows(slice(i * size, (i + 1) * size))) for i, batch in enumerate(batches)
        ]

    @property
    def batch_provider(self) -> BatchProvider | None:
        """Prepares an update's inputs outside it, if that needs the CPU. Otherwise the update draws them itself."""
        return self._provide_batches if self.conditioner.needs_cpu else None

    def _build_validator(
        self, network: Network, objective: Objective, validation: MaskedWindows
    ) -> Callable[[], float]:
        """Validate under fixed training masks, which give far more targets than the validation masks."""
        subset = validation.subsample_windows(VALIDATION_WINDOW_COUNT)
        truth = torch.as_tensor(self.scaler.transform(subset.truth), dtype=torch.float32, device=self.runtime.device)
        order = np.arange(max(VALIDATION_WINDOW_COUNT, self.batch_size)) % len(truth)

        @torch.no_grad()
        def validate() -> float:
            generator = create_generator(self.runtime.device, "validation")
            losses = []
            for start in range(0, len(order), self.batch_size):
                index = order[start : start + self.batch_size]
                times = None if subset.times is None else subset.times[index]
                batch = self.batch_sampler.apply_training_mask(truth[index], generator, times)
                losses.append(self.compute_loss(network, objective, generator, batch))
            return torch.stack(losses).mean().item()

        return validate

    def train_network(
        self, phase: str, network: Network, objective: Objective, validation: MaskedWindows | None = None
    ) -> None:
        """Minimize `objective` over `network`. `phase` names the curves and checkpoints, and enters the seeds."""
        compute_loss = partial(self.compute_loss, network, objective)
        validate = self._build_validator(network, objective, validation) if validation else None
        monitor = self.runtime.monitor
        train_module(phase, network, compute_loss, self.config, self.seed, monitor, validate, self.batch_provider)
        if validation and network.uses_cell_units:
            self._calibrate_scale(network, validation)

    @torch.no_grad()
    def _calibrate_scale(self, network: Any, validation: MaskedWindows) -> None:
        """Scale samples by the ratio of validation to training residuals. No sampler is involved in this fit."""

        def compute_residuals(batch: Batch) -> Tensor:
            context = network.encode_conditioning(self.conditioner.build(batch.given, batch.times))
            return network.compute_residuals(context, batch.truth)[batch.target & varying_mask]

        device = self.runtime.device
        varying_mask = torch.as_tensor(self.scaler.std > 0, device=device)
        generator = create_generator(device, self.seed, "calibration")
        batch_count = min(CALIBRATION_BATCH_COUNT, self.config.updates)
        training_batches = (self.batch_sampler.draw_batch(self.batch_size, generator, True) for _ in range(batch_count))
        factor = calibration.fit_dispersion_factor(
            map(compute_residuals, calibration.iterate_validation_batches(validation, self.scaler, device)),
            map(compute_residuals, training_batches),
            calibration.compute_validation_weight(validation),
        )
        network.dispersion_factor.fill_(factor)

    def iterate_bare_updates(self, network: Network, objective: Objective) -> Iterator[Tensor]:
        """Yield the losses of updates with nothing between them, for timing. The first few include the setup."""
        config = replace(self.config, updates=10**6)
        compute_loss = partial(self.compute_loss, network, objective)
        optimizers = build_optimizers(network, config)
        return iterate_updates(network.train(), optimizers, compute_loss, config, int, self.batch_provider)
