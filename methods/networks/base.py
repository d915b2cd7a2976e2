"""The interface between a generative method and its network. States are (samples, windows, time, features)."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from clwfbench.methods.conditioning import Conditioning
from clwfbench.methods.networks.configs import SizeConfig


@dataclass(frozen=True)
class Level:
    """A noise level: a point on a method's path. Tensors are (windows, 1, 1), or (1, 1, 1) for all windows.

    The state is x_t = signal·x1 + noise·ε, and the regression target is of_data·x1 + of_noise·ε.

    Attributes:
        step: The timestep for the network's embedding, from 0 to 49.
        signal: α_t, the coefficient of the data x1 in the state.
        noise: σ_t, the coefficient of the standard normal ε in the state.
        of_data: The coefficient of x1 in the regression target.
        of_noise: The coefficient of ε in the regression target.
        unexplained: The variance of the regression target that x1 and ε do not determine.

    Example:
        The velocity of a straight path from noise to data:

        >>> t = torch.full((1, 1, 1), 0.25)
        >>> level = Level(step=49 * t, signal=t, noise=1 - t, of_data=1.0, of_noise=-1.0)
    """

    step: Tensor
    signal: Tensor
    noise: Tensor
    of_data: Tensor | float = 0.0
    of_noise: Tensor | float = 1.0
    unexplained: Tensor | float = 0.0


@dataclass(frozen=True)
class Batch:
    """Training windows in standard units, (windows, time, features), NaN where missing.

    `given` is the ground truth `truth` with the training targets masked.
    """

    given: Tensor
    truth: Tensor
    times: np.ndarray | None = None  # (windows, time)

    @property
    def target(self) -> Tensor:
        """The target mask: True where `truth` has a value and `given` has none."""
        return self.given.isnan() & ~self.truth.isnan()


@dataclass(frozen=True)
class Blueprint:
    """What a network is built from.

    Attributes:
        length: The time steps of a window.
        features: The number of features.
        config: The network's own settings. For a user's network they are `width` and `blocks`.
        whole_steps: Whether `Level.step` takes only integer values.
        homogeneous_features: Whether the features are one quantity at several locations.
        bfloat16: Whether to compute in mixed precision.
        cell_units: Whether states are in each cell's own units. Otherwise they are in standard units.
        has_kriging_prior: Whether `Conditioning.prior` is present.
        calendar_feature_count: The last dimension of `Conditioning.calendar_features`.
        coordinate_count: The last dimension of `Conditioning.coordinates`.

    Example:
        >>> Blueprint(length=24, features=3).width
        32
    """

    length: int
    features: int
    config: Any = field(default_factory=SizeConfig)
    whole_steps: bool = False
    homogeneous_features: bool = False
    bfloat16: bool = False
    cell_units: bool = False
    has_kriging_prior: bool = False
    calendar_feature_count: int = 0
    coordinate_count: int = 0

    @property
    def width(self) -> int:
        return self.config.width

    @property
    def blocks(self) -> int:
        return self.config.blocks


class Network(nn.Module):
    """A conditional network. It encodes each window once, and `forward` then runs for every step and sample.

    A subclass defines `forward(context, state, level)`, which returns a tensor of the state's shape, and one of
    `encode` and `encode_conditioning`. docs/plug-ins.md has examples of both.

    Args:
        blueprint: The window's shape and the network's settings.
    """

    uses_published_masks = False  # Whether it trains under CSDI's training masks.
    pools_features = False  # Whether it makes use of `homogeneous_features`.
    has_transformer_auxiliaries = False  # Whether a method's auxiliary networks are Transformers.
    validation_sample_count = 16  # The sample count in model selection.

    noise_draw_count = 1  # Noise draws that share one context in training.
    max_cpu_chunk_cells = 2**16  # The cells of state to evaluate together on a CPU, which should fit its cache.
    max_gpu_chunk_cells = 2**20
    context_size_in_samples = 1  # The memory of a window's context, over that of one sample's state.

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        self.use_bfloat16 = blueprint.bfloat16
        self.uses_cell_units = blueprint.cell_units

    def with_mixed_precision(self, like: Tensor) -> torch.autocast:
        """Return the autocast context for the device of `like`."""
        return torch.autocast(like.device.type, torch.bfloat16, enabled=self.use_bfloat16)

    def estimate_bytes_per_cell(self, length: int, features: int) -> int:
        """Return the approximate memory that sampling needs for each cell of state."""
        return 256

    def use_compiler(self) -> None:
        """Fuse the costly part with torch.compile. Only training repeats one shape often enough to gain from it."""
        self.compile(dynamic=False)

    def initialize_from_data(self, windows: Tensor) -> None:
        """Set initial weights from some training windows, (windows, time, features) in standard units."""

    def encode(self, given: Tensor) -> Any:
        """Return the context of `given`, (windows, time, features) in standard units, NaN where missing."""
        return given

    def encode_conditioning(self, conditioning: Conditioning) -> Any:
        """Return the context. A network that reads covariates overrides this, and lists their names in `uses`."""
        return self.encode(conditioning.given)

    def complete(self, context: Any, truth: Tensor, generator: torch.Generator) -> Tensor:
        """Return x1 for training, (noise draws, windows, time, features): `truth`, with a substitute for each NaN."""
        return truth.nan_to_num()[None]

    def convert_to_standard_units(self, context: Any, x1: Tensor) -> Tensor:
        """Map samples from the units of `complete` to standard units."""
        return x1

    def loss(self, context: Any, batch: Batch, state: Tensor, level: Level, wanted: Tensor) -> Tensor:
        """Return the mean squared error of the output at `state` against the regression target `wanted`.

        The mean is over `batch.target`.
        """
        return compute_masked_mean((self(context, state, level) - wanted).square(), batch.target)


def compute_masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """Return the mean where `mask` is true, or 0 if it is true nowhere. The mask is broadcast over leading axes."""
    return torch.where(mask, values, 0).sum() / (mask.sum().clamp(min=1) * (values.numel() // mask.numel()))


def cast_to_autocast_dtype(x: Tensor) -> Tensor:
    """Cast once. Autocast leaves sums in float32, and then converts them again for every product that reads them."""
    return x.bfloat16() if torch.is_autocast_enabled(x.device.type) else x


def normal(like: Tensor, generator: torch.Generator) -> Tensor:
    """Return standard normal noise from `generator`, with the shape and the device of `like`.

    Example:
        >>> normal(torch.empty(2, 3), torch.Generator().manual_seed(0)).shape
        torch.Size([2, 3])
    """
    return torch.randn(like.shape, generator=generator, device=like.device)
