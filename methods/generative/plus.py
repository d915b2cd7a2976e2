"""`clwf-plus`: a flow between noise and data that have the same marginals, so that it only learns their dependence.

Quantile functions map values to normal scores z1. With noise z0, the path is cos θ·z0 + sin θ·z1 for θ from 0 to π/2.
Its velocity is zero wherever cells are independent, so few steps lose little dispersion.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from clwfbench.datasets.core.windows import MaskedWindows, TrainingData
from clwfbench.methods.base import extract_section
from clwfbench.methods.conditioning import PRIOR_PREFIX, Conditioner, ConditioningConfig
from clwfbench.methods.gaussian.fitting import augment_validation, compute_markov_order, fit_process
from clwfbench.methods.gaussian.kriging import MEMORY_CELLS
from clwfbench.methods.gaussian.kriging_prior import MEMORY_CELLS as PRIOR_MEMORY_CELLS
from clwfbench.methods.gaussian.kriging_prior import KrigingPrior
from clwfbench.methods.generative.schemas import PLUS_DEFAULT_STEPS, PLUS_SCHEMA, PlusEnsembleConfig, PlusSamplerConfig
from clwfbench.methods.generative.stacking import MemberPredictions, fit_stacking_weights
from clwfbench.methods.networks.base import Batch, compute_masked_mean, normal
from clwfbench.methods.networks.compact.head import CompactContext
from clwfbench.methods.networks.compact.network import METHOD_LOSS_WEIGHT
from clwfbench.methods.networks.compact.quantile_head import QuantileFunction, QuantileNetwork
from clwfbench.methods.training import calibration
from clwfbench.methods.training.neural import NeuralImputer
from clwfbench.methods.training.trainer import Trainer
from clwfbench.methods.training.weights import create_generator

PASSES_PER_MEMBER = 50  # Over the training rows. Beyond that, more networks gain more than more passes.
DEFAULT_MEMBER_RANGE = (2, 4)
BATCH_RATIO_WITHOUT_PRIOR = 2.5
MAX_ENLARGED_BATCH_SIZE = 8  # The compact network's default.
DEFAULT_KRIGING_WEIGHT = 0.2
CALIBRATION_SAMPLE_COUNT = 2
KRIGING_PREFIX = "kriging."  # Of keys of the stored state.


def draw_stratified_noise(like: Tensor, generator: torch.Generator) -> Tensor:
    """Return standard normal noise that, in each cell, has one value in each of len(like) equally likely strata.

    Draws come in antithetic pairs, which keeps them balanced when the flow mixes cells.
    """
    pair_count = (len(like) + 1) // 2
    cell_shape = like.shape[1:]
    sort_keys, offsets = torch.rand(2, *cell_shape, pair_count, generator=generator, device=like.device)
    magnitudes = torch.special.ndtri(((sort_keys.argsort() + offsets) / (2 * pair_count)).clamp_(min=1e-7))
    signs = torch.rand(pair_count, *cell_shape, generator=generator, device=like.device) - 0.5
    draws = magnitudes.movedim(-1, 0).copysign(signs)
    return torch.stack([draws, -draws], 1).flatten(0, 1)[: len(like)]


@dataclass(frozen=True)
class PlusObjective:
    """The encoder's and the quantile loss, and if `trains_flow` flow matching on the normal scores."""

    trains_flow: bool = True

    def __call__(
        self, network: QuantileNetwork, context: CompactContext, batch: Batch, generator: torch.Generator
    ) -> Tensor:
        loss, normal_scores = network.compute_quantile_loss(context, batch)
        if self.trains_flow:
            z1 = normal_scores.clamp(-4, 4).where(batch.target, normal(batch.truth, generator))
            z0 = normal(z1.expand(network.noise_draw_count, -1, -1, -1), generator)
            angle = math.pi / 2 * torch.rand(len(z1), 1, 1, generator=generator, device=z1.device)
            velocity = network(context, angle.cos() * z0 + angle.sin() * z1, angle)
            loss = loss + compute_masked_mean((velocity - angle.cos() * z1 + angle.sin() * z0).square(), batch.target)
        return network.compute_encoder_loss(context, batch) + METHOD_LOSS_WEIGHT * loss


def integrate_flow(network: QuantileNetwork, context: CompactContext, z: Tensor, step_count: int) -> Tensor:
    """Take Euler steps from the noise `z` to normal scores, each with the velocity at its middle angle."""
    step_size = math.pi / 2 / step_count
    for index in range(step_count):
        angle = torch.full((1, 1, 1), (index + 0.5) * step_size, device=z.device)
        z = torch.add(z, network(context, z, angle), alpha=step_size)
    return z


@dataclass(frozen=True)
class Ensemble:
    """The networks, and kriging if `weights`, (members, features), has one more row: `kriging`, or else the prior."""

    networks: list[QuantileNetwork]
    kriging: KrigingPrior | None
    weights: Tensor
    precision_exponent: float  # In each cell, a network's weight is divided by this power of its scale.

    def predict_members(self, context: CompactContext, mask: Tensor) -> tuple[MemberPredictions, Tensor]:
        """Return the predictions of the cells of `mask`, and the networks' slopes. `context` is the first network's."""
        conditioning = context.conditioning
        contexts = [context, *(network.encode_conditioning(conditioning) for network in self.networks[1:])]
        functions = [network.predict_quantiles(c, mask) for network, c in zip(self.networks, contexts, strict=True)]
        medians = [function.median for function in functions]
        log_scales = torch.stack([member_context.scale[mask] for member_context in contexts]).log()
        precisions = list((self.precision_exponent * (log_scales.mean(0) - log_scales)).exp())
        if len(self.weights) > len(self.networks):
            kriging = self.kriging and self.kriging.compute_features(conditioning.given, conditioning.times)
            features = kriging or conditioning.prior
            assert features
            medians.append(features.median[mask])
            precisions.append(torch.ones_like(precisions[0]))
        predictions = MemberPredictions(torch.stack(medians), torch.stack(precisions), mask.nonzero()[:, -1])
        return predictions, torch.stack([function.slopes for function in functions])

    def combine_members(self, predictions: MemberPredictions, slopes: Tensor) -> QuantileFunction:
        """Return the weighted mean of the members' medians, and that of the networks' slopes."""
        weights = predictions.compute_cell_weights(self.weights)
        network_weights = weights[: len(slopes)] / weights[: len(slopes)].sum(0)
        return QuantileFunction(
            (weights * predictions.medians).sum(0), (network_weights[:, None, None] * slopes).sum(0)
        )


@dataclass(frozen=True)
class PlusSampler:
    """Flows noise to normal scores, scales them, and maps them through the ensemble's quantile functions."""

    config: PlusSamplerConfig
    ensemble: Ensemble
    calibration_factor: float

    def __call__(
        self, network: QuantileNetwork, context: CompactContext, given: Tensor, count: int, generator: torch.Generator
    ) -> Tensor:
        draw_noise = normal if self.config.sampler == "independent" else draw_stratified_noise
        z = integrate_flow(network, context, draw_noise(given.expand(count, -1, -1, -1), generator), self.config.steps)
        missing_mask = given.isnan()
        quantiles = self.ensemble.combine_members(*self.ensemble.predict_members(context, missing_mask))
        z[:, missing_mask] = quantiles.compute_values(self.config.spread * self.calibration_factor * z[:, missing_mask])
        return z


class Plus(NeuralImputer):
    """A stacked ensemble of quantile networks and kriging.

    The first network is `network`, and only it has the flow. Every second one has no prior, and so errs differently.
    """

    schema = PLUS_SCHEMA
    supports_cuda_graph = True
    network_class = QuantileNetwork

    @property
    def independent(self) -> bool:
        return self.get_config(PlusSamplerConfig).sampler == "independent"

    def build_objective(self) -> PlusObjective:
        return PlusObjective()

    def build_sampler(self) -> PlusSampler:
        return PlusSampler(self.get_config(PlusSamplerConfig), self.ensemble, float(self.fitted_state["width"]))

    @property
    def ensemble(self) -> Ensemble:
        weights = torch.as_tensor(self.fitted_state["stacking"], dtype=torch.float32, device=self.runtime.device)
        return Ensemble(self.members, self.kriging, weights, float(self.fitted_state["precision_exponent"]))

    def _has_prior(self, member_index: int) -> bool:
        return self.settings.guide and member_index % int(self.fitted_state["prior_stride"]) == 0

    def build(self) -> None:
        super().build()
        self.members: list[Any] = [self.network]
        for index in range(1, int(self.fitted_state["members"])):
            self.members.append(self.build_network(index, has_kriging_prior=self._has_prior(index)))
        self._build_kriging()

    def _build_kriging(self) -> None:
        state = extract_section(self.fitted_state, KRIGING_PREFIX)
        self.kriging = KrigingPrior(state, self.scaler, self.window_shape[0], self.runtime.device) if state else None

    def get_modules(self) -> dict[str, nn.Module]:
        return {f"member{index + 1}": member for index, member in enumerate(self.members)}

    def prepare(self, train: TrainingData, validation: MaskedWindows | None = None, **constants: float) -> None:
        """Start from an ensemble of untrained networks with equal weights."""
        batch_size = self.settings.resolve_batch_size(train.rows.shape, train.length)
        pass_count = self.build_trainer_config(train).updates * batch_size * train.length / len(train.rows)
        default_count = int(np.clip(pass_count // PASSES_PER_MEMBER, *DEFAULT_MEMBER_RANGE))
        member_count = self.get_config(PlusEnsembleConfig).members or default_count
        scalars = {"members": member_count, "prior_stride": 2, "precision_exponent": 1.0, "width": 1.0}
        super().prepare(train, validation, **scalars | constants)
        self.fitted_state["stacking"] = np.full((member_count, train.rows.shape[1]), 1 / member_count)

    def _build_member_trainer(self, index: int) -> Trainer:
        """A network without the prior spends the time that kriging would take on a larger batch."""
        trainer = self.trainer.with_updates((self.trainer.config.updates + index) // len(self.members))
        if self._has_prior(index):
            return trainer
        larger_size = min(int(BATCH_RATIO_WITHOUT_PRIOR * trainer.batch_size), MAX_ENLARGED_BATCH_SIZE)
        conditioner = Conditioner(ConditioningConfig(), {}, self.scaler, self.window_shape[0], self.runtime.device)
        batch_size = self.settings.batch or max(trainer.batch_size, larger_size)
        return replace(trainer, conditioner=conditioner, batch_size=batch_size)

    def fit(self, train: TrainingData, validation: MaskedWindows) -> None:
        self.prepare(train, validation)
        for index, (phase, member) in enumerate(zip(self.get_modules(), self.members, strict=True)):
            objective = PlusObjective(trains_flow=index == 0)
            self._build_member_trainer(index).train_network(phase, member, objective, validation)
        if self.settings.guide and len(self.members) > 1:
            self._add_kriging(train, validation)
        self._fit_ensemble(validation)
        self.selected_hyperparameters = {
            "members": len(self.members),
            "batch": self.trainer.batch_size,
            "weights": self.fitted_state["stacking"].mean(1, dtype=float).round(2).tolist(),
            "width": round(float(self.fitted_state["width"]), 3),
        }

    def _add_kriging(self, train: TrainingData, validation: MaskedWindows) -> None:
        """Add the process of the method `kriging`. On wide data that is the prior, which needs no second fit."""
        group_size = int(np.bincount(self.fitted_state[PRIOR_PREFIX + "group"]).max())
        orders = {compute_markov_order(train, group_size, cells) for cells in (PRIOR_MEMORY_CELLS, MEMORY_CELLS)}
        if len(orders) > 1:
            state = fit_process(train, augment_validation(train, validation), MEMORY_CELLS).state
            self.fitted_state |= {KRIGING_PREFIX + key: value for key, value in state.items()}
            self._build_kriging()
        weights = (1 - DEFAULT_KRIGING_WEIGHT) * self.fitted_state["stacking"]
        self.fitted_state["stacking"] = np.vstack([weights, np.full(weights.shape[1], DEFAULT_KRIGING_WEIGHT)])

    @torch.no_grad()
    def _fit_ensemble(self, validation: MaskedWindows) -> None:
        """Fit the stacking weights, and then the factor on normal scores that gives 90% intervals 90% coverage."""
        ensemble = self.ensemble
        generator = create_generator(self.runtime.device, "width")
        chunks = []
        sampled_scores = []
        for batch in calibration.iterate_validation_batches(validation, self.scaler, self.runtime.device):
            context = self.encode(batch.given, batch.times)
            predictions, slopes = ensemble.predict_members(context, batch.target)
            chunks.append((*vars(predictions).values(), slopes, batch.truth[batch.target]))
            noise = normal(batch.given.expand(CALIBRATION_SAMPLE_COUNT, -1, -1, -1), generator)
            scores = integrate_flow(self.network, context, noise, PLUS_DEFAULT_STEPS)
            sampled_scores.append(scores[:, batch.target].flatten())
        # On the CPU, whose sums over features are deterministic.
        *fields, slopes, truth = (torch.cat(tensors, -1).cpu() for tensors in zip(*chunks, strict=True))
        predictions = MemberPredictions(*fields)
        weight = calibration.compute_validation_weight(validation)
        # The ranking of the members varies more between months than their dispersion does, hence the square.
        weights = fit_stacking_weights(predictions, truth, ensemble.weights.cpu(), weight**2)
        true_scores = (
            replace(ensemble, weights=weights).combine_members(predictions, slopes).compute_normal_scores(truth)
        )
        self.fitted_state["stacking"] = weights.numpy()
        self.fitted_state["width"] = np.array(calibration.fit_dispersion_factor([true_scores], sampled_scores, weight))
