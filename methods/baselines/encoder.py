"""`encoder`: the point estimate of the compact network's encoder, trained without any generative loss."""

from typing import Any

from clwfbench.methods.baselines.schemas import ENCODER_SCHEMA
from clwfbench.methods.training.neural import NeuralImputer, Sampler
from clwfbench.methods.training.trainer import Objective


class EncoderAlone(NeuralImputer):
    """Imputes each cell's predicted location."""

    schema = ENCODER_SCHEMA
    is_deterministic = True
    supports_cuda_graph = True

    def build_objective(self) -> Objective:
        return lambda network, context, batch, generator: network.compute_encoder_loss(context, batch)

    def build_sampler(self) -> Sampler:
        return lambda network, context, given, count, generator: context.location[None]

    def step_networks(self) -> list[Any]:
        return []
