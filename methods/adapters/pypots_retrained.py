"""A PyPOTS network under our trainer, with the training masks and the scaling of our own methods."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from clwfbench.datasets.core.windows import MaskedWindows, TrainingData
from clwfbench.methods.base import Runtime
from clwfbench.methods.gaps import find_nearest_observed
from clwfbench.methods.networks.base import Batch, Blueprint, Network, compute_masked_mean
from clwfbench.methods.networks.normalization import InputNormalizer, apply_asinh
from clwfbench.methods.training.neural import NeuralImputer, Sampler
from clwfbench.methods.training.trainer import Objective

MODEL_LOSS_WEIGHT = 0.1  # Of the model's own loss, beside the error at the targets.
MAX_TRANSFORMED_VALUE = 8.0
MAX_CENTRED_ERROR_RATIO = 0.8  # Windows are centred if that leaves at most this fraction of the error.
# From the window length, the feature count and the seed to PyPOTS's module and the length that it is built for.
ModelFactory = Callable[[int, int, int], tuple[nn.Module, int]]


@dataclass(frozen=True)
class NormalizedWindows:
    """`given` is asinh((values − location) / scale). All are (windows, time, features)."""

    given: Tensor
    location: Tensor
    scale: Tensor

    def transform(self, values: Tensor) -> Tensor:
        return apply_asinh((values - self.location) / self.scale)

    def inverse_transform(self, outputs: Tensor) -> Tensor:
        return self.location + self.scale * outputs.clamp(-MAX_TRANSFORMED_VALUE, MAX_TRANSFORMED_VALUE).sinh()


def _build_directional_inputs(values: Tensor) -> dict[str, Tensor]:
    """Include the time steps since the last observed value, which recurrent models read."""
    observed_mask = ~values.isnan()
    time = torch.arange(values.shape[1], device=values.device)[:, None]
    last_observed = F.pad(find_nearest_observed(observed_mask, time)[0].clamp(min=0), (0, 0, 1, -1))
    return {"X": values.nan_to_num(), "missing_mask": observed_mask.float(), "deltas": (time - last_observed).float()}


def build_model_inputs(given: Tensor, truth: Tensor) -> dict[str, Any]:
    """Return the dictionary that PyPOTS's modules read, for (windows, time, features) that are NaN where missing."""
    forward = _build_directional_inputs(given)
    targets = {"X_ori": truth.nan_to_num(), "indicating_mask": (given.isnan() & ~truth.isnan()).float()}
    return forward | targets | {"forward": forward, "backward": _build_directional_inputs(given.flip(1))}


def has_drifting_mean(train: TrainingData, validation: MaskedWindows) -> bool:
    """Return whether a feature's mean in its window predicts targets clearly better than its training median.

    If not, as with few observed values, centring on that mean only adds its noise.
    """
    normalizer = InputNormalizer(train.rows.shape[1], homogeneous_features=False)
    normalizer.fit_transform(torch.tensor(train.subsample_windows(1024)))
    subset = validation.subsample_windows(1024)
    given = (torch.tensor(subset.given) - normalizer.median) / normalizer.unit
    truth = (torch.tensor(subset.truth) - normalizer.median) / normalizer.unit
    centred = truth - given.nanmean(1, keepdim=True).nan_to_num()
    target = torch.tensor(subset.target)
    return bool(centred[target].abs().sum() < MAX_CENTRED_ERROR_RATIO * truth[target].abs().sum())


class PypotsNetwork(Network):
    """`model` was built for windows of `padded_length`, which may exceed the data's.

    If `is_centred`, it reads each feature about its mean in the window. It then follows local means that training never
    had, and a missing value, which it reads as zero, is no outlier.
    """

    pools_features = True
    context_size_in_samples = 4

    def __init__(self, blueprint: Blueprint, model: nn.Module, padded_length: int, is_centred: bool) -> None:
        super().__init__(blueprint)
        self.model: Any = model
        self.scaling = InputNormalizer(blueprint.features, blueprint.homogeneous_features)
        self.length = blueprint.length
        self.padded_length = padded_length
        self.is_centred = is_centred

    def initialize_from_data(self, windows: Tensor) -> None:
        self.scaling.fit_transform(windows)

    def encode(self, given: Tensor) -> NormalizedWindows:
        location, scale = self.scaling.compute_location_scale(given)
        if self.is_centred:
            window_mean = apply_asinh((given - location) / scale).nanmean(1, keepdim=True).nan_to_num()
            location = location + scale * window_mean.sinh()
        return NormalizedWindows(apply_asinh((given - location) / scale), location, scale)

    def forward(self, context: NormalizedWindows, truth: Tensor | None = None) -> tuple[Tensor, Tensor | float]:
        """Return the imputation, and in training the model's own loss."""
        windows = context.given, context.given if truth is None else context.transform(truth)
        padded = (F.pad(values, (0, 0, 0, self.padded_length - self.length), value=torch.nan) for values in windows)
        with self.with_mixed_precision(context.given):
            results = self.model(build_model_inputs(*padded), calc_criterion=self.training)
        return context.inverse_transform(results["imputation"][:, : self.length].float()), results.get("loss", 0.0)


def compute_imputation_loss(
    network: PypotsNetwork, context: NormalizedWindows, batch: Batch, generator: torch.Generator
) -> Tensor:
    """Return the L1 error at the targets, plus the model's own loss."""
    imputation, model_loss = network(context, batch.truth)
    error = compute_masked_mean((imputation - batch.truth.nan_to_num()).abs(), batch.target)
    return error / network.scaling.typical_error + MODEL_LOSS_WEIGHT * model_loss


class SharedTrainerAdapter(NeuralImputer):
    """Trains the deterministic PyPOTS module that `build_model` returns."""

    network_class = PypotsNetwork
    is_deterministic = True

    def __init__(self, build_model: ModelFactory, runtime: Runtime, **values: Any) -> None:
        super().__init__(runtime, **values)
        self.build_model = build_model

    def create_network(self, blueprint: Blueprint) -> PypotsNetwork:
        model, padded_length = self.build_model(*self.window_shape, int(self.fitted_state["seed"]))
        return PypotsNetwork(blueprint, model, padded_length, bool(self.fitted_state["centred"]))

    def prepare(self, train: TrainingData, validation: MaskedWindows | None = None, **constants: float) -> None:
        is_centred = validation is not None and has_drifting_mean(train, validation)
        super().prepare(train, validation, centred=is_centred, **constants)

    def build_objective(self) -> Objective:
        return compute_imputation_loss

    def build_sampler(self) -> Sampler:
        return lambda network, context, given, count, generator: network(context)[0][None]
