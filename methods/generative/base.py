"""The base class of users' generative methods."""

from typing import Any

import torch
from torch import Tensor

from clwfbench.methods.generative.schemas import GENERATIVE_SCHEMA, resolve_path_units
from clwfbench.methods.networks.base import Batch
from clwfbench.methods.training.neural import NeuralImputer, Sampler
from clwfbench.methods.training.trainer import Objective


class Generative(NeuralImputer):
    """A generative imputer. A subclass defines `loss` and `draw` over `self.network`, which may be any network.

    It gets the scaling, the training masks, the trainer, checkpoints and their settings from this class. Its own
    `__init__` must pass `**shared` on. docs/own-method.md has an example.

    Attributes:
        path_units: The units of `network.complete`, of the states and of the result of `draw`. With "cell" they are
            each cell's own, which needs the compact network. "auto" is "cell" on that network, and else "standard".
    """

    schema = GENERATIVE_SCHEMA
    path_units = "standard"

    @property
    def uses_cell_units(self) -> bool:
        return resolve_path_units(self.path_units, self.settings.network) == "cell"

    def loss(self, context: Any, batch: Batch, generator: torch.Generator) -> Tensor:
        """Compute the training loss.

        Args:
            context: The network's encoding of `batch.given`.
            batch: Training windows in standard units, (windows, time, features).
            generator: The source of all randomness, on the network's device.

        Returns:
            A scalar.
        """
        raise NotImplementedError

    def draw(self, context: Any, given: Tensor, count: int, generator: torch.Generator) -> Tensor:
        """Generate samples.

        Args:
            context: The network's encoding of `given`.
            given: The observed values in standard units, (windows, time, features), NaN where missing.
            count: The number of samples.
            generator: The source of all randomness, on the network's device.

        Returns:
            (count, windows, time, features) in `path_units`. Only the missing cells are used.
        """
        raise NotImplementedError

    def build_objective(self) -> Objective:
        return lambda network, *arguments: self.loss(*arguments)

    def build_sampler(self) -> Sampler:
        return lambda network, *arguments: self.draw(*arguments)
