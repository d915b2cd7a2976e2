"""GP-VAE (Fortuin et al. 2020): PyPOTS's model, made to draw distinct samples, under our trainer or PyPOTS's."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from clwfbench.datasets.core.windows import MaskedWindows, TrainingData
from clwfbench.methods.adapters.gpvae_loss import NegativeElbo
from clwfbench.methods.adapters.pypots_model import Pypots
from clwfbench.methods.adapters.pypots_native import PypotsTrainerAdapter
from clwfbench.methods.adapters.pypots_retrained import ModelFactory, NormalizedWindows, PypotsNetwork
from clwfbench.methods.adapters.pypots_schema import GPVAE_SCHEMA
from clwfbench.methods.base import Runtime
from clwfbench.methods.networks.base import Batch, Blueprint, normal
from clwfbench.methods.networks.normalization import interpolate_with_neighbours
from clwfbench.methods.training.neural import NeuralImputer, Sampler
from clwfbench.methods.training.trainer import Objective
from clwfbench.methods.training.updating import seed_global_generators

NATIVE_CHUNK_WINDOWS = 16


def _decode_posterior_samples(backbone: Any, given: Tensor, count: int) -> Tensor:
    latents = backbone.encode(given.nan_to_num()).sample((count,))
    return backbone.decode(latents.flatten(0, 1)).mean.reshape(count, *given.shape)


def _fit_decoder_noise(method: "NativeGpvae | SharedTrainerGpvae", validation: MaskedWindows) -> None:
    """The decoder's fixed variance of 1 is as large as the data's, so its noise is fitted to validation errors."""
    method.fitted_state["noise"] = np.array(0.0)
    subset = validation.subsample_windows(256)
    decoded = method.scaler.transform(method.sample(subset.given, 16, seed=0))[:, subset.target]
    error = np.abs(decoded.mean(0) - method.scaler.transform(subset.truth)[subset.target]).mean()
    noise_std = max(0.0, np.pi / 2 * error**2 - decoded.var(0).mean()) ** 0.5
    method.fitted_state["noise"] = np.array(noise_std)
    method.selected_hyperparameters["noise"] = round(float(noise_std), 4)


class NativeGpvae(PypotsTrainerAdapter):
    """Trained as published: it encodes and decodes all observed values."""

    def patch_model(self) -> None:
        backbone = self.model.model.backbone
        if backbone.K == 1:
            backbone.forward = NegativeElbo(backbone, self.runtime.device)

    def fit(self, train: TrainingData, validation: MaskedWindows) -> None:
        super().fit(train, validation)
        _fit_decoder_noise(self, validation)

    @torch.no_grad()
    def predict_samples(self, windows: np.ndarray, count: int) -> np.ndarray:
        backbone = self.model.model.backbone.eval()
        chunks = []
        for chunk in torch.as_tensor(windows, device=self.runtime.device).split(NATIVE_CHUNK_WINDOWS):
            decoded = _decode_posterior_samples(backbone, chunk, count)
            chunks.append((decoded + float(self.fitted_state["noise"]) * torch.randn_like(decoded)).cpu().numpy())
        return np.concatenate(chunks, axis=1)


def build_encoder_input(context: NormalizedWindows) -> Tensor:
    """Interpolate the gaps linearly. The encoder reads no mask, so it would take a zero for a value."""
    return interpolate_with_neighbours(context.given.nan_to_num(), ~context.given.isnan()).linear


def compute_masked_elbo_loss(
    network: PypotsNetwork, context: NormalizedWindows, batch: Batch, generator: torch.Generator
) -> Tensor:
    """Return the negative ELBO for each cell of all observed values, given those that the training mask leaves."""
    truth = context.transform(batch.truth)
    with seed_global_generators(generator.initial_seed()):
        loss = network.model.backbone(truth.nan_to_num(), ~truth.isnan(), build_encoder_input(context))
    return loss / truth[0].numel()


def sample_gpvae(
    noise_std: float,
    network: PypotsNetwork,
    context: NormalizedWindows,
    given: Tensor,
    count: int,
    generator: torch.Generator,
) -> Tensor:
    """Decode samples of the posterior, and add decoder noise."""
    outputs = _decode_posterior_samples(network.model.backbone, build_encoder_input(context), count)
    decoded = context.inverse_transform(outputs)
    return decoded + noise_std * normal(decoded, generator)


class SharedTrainerGpvae(NeuralImputer):
    """Trained under our masks. Windows are always centred, since the encoder reads no mask."""

    network_class = PypotsNetwork

    def __init__(self, build_model: ModelFactory, runtime: Runtime, **values: Any) -> None:
        super().__init__(runtime, **values)
        self.build_model = build_model

    def create_network(self, blueprint: Blueprint) -> PypotsNetwork:
        model, padded_length = self.build_model(*self.window_shape, int(self.fitted_state["seed"]))
        return PypotsNetwork(blueprint, model, padded_length, is_centred=True)

    def build_objective(self) -> Objective:
        return compute_masked_elbo_loss

    def build_sampler(self) -> Sampler:
        return partial(sample_gpvae, float(self.fitted_state["noise"]))

    def fit(self, train: TrainingData, validation: MaskedWindows) -> None:
        super().fit(train, validation)
        _fit_decoder_noise(self, validation)


class Gpvae(Pypots):
    """`gpvae`."""

    schema = GPVAE_SCHEMA
    native_adapter_class = NativeGpvae
    shared_adapter_class = SharedTrainerGpvae
