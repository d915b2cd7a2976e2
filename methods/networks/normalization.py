"""How a window is normalized and interpolated before a network reads it."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from clwfbench.methods.preprocessing.interpolation import interpolate_gaps


class Interpolation(NamedTuple):
    """The observed neighbours in time of each cell. All are (windows, time, features)."""

    linear: Tensor
    previous: Tensor  # The previous observed value, or the next if there is none.
    following: Tensor
    previous_proximity: Tensor  # 1 / (1 + distance), or 0 if there is none.
    following_proximity: Tensor


def interpolate_with_neighbours(values: Tensor, observed_mask: Tensor) -> Interpolation:
    """Interpolate `values`, (windows, time, features), between the cells of `observed_mask`."""
    length = values.shape[1]
    time = torch.arange(length, device=values.device)[:, None]
    linear, previous, following, before, after = interpolate_gaps(values, observed_mask, time)
    previous_proximity = (before >= 0) / (1 + (time - before).abs())
    following_proximity = (after < length) / (1 + (after - time).abs())
    return Interpolation(linear, previous, following, previous_proximity, following_proximity)


def apply_asinh(x: Tensor) -> Tensor:
    """Return asinh(x), by operations that are vectorized on a CPU."""
    return (x.abs() + (x.square() + 1).sqrt_()).log_().copysign_(x)


class InputNormalizer(nn.Module):
    """Centres homogeneous features on their mean at each time step, and others on their training median."""

    median: Tensor
    unit: Tensor  # The mean absolute deviation. Its name is a checkpoint key.

    def __init__(self, feature_count: int, homogeneous_features: bool) -> None:
        super().__init__()
        self.homogeneous_features = homogeneous_features
        self.typical_error = 0.2 if homogeneous_features else 0.5  # Brings an L1 loss near 1.
        self.register_buffer("median", torch.zeros(feature_count))
        self.register_buffer("unit", torch.ones(feature_count))

    @torch.no_grad()
    def fit_transform(self, windows: Tensor) -> Tensor:
        """Fit robust statistics to training windows, and return their normalized rows, (rows, features)."""
        rows = windows.flatten(0, 1)
        if self.homogeneous_features:
            return rows - rows.nanmean(1, keepdim=True)
        self.median.copy_(rows.nanmedian(0).values.nan_to_num())
        self.unit.copy_((rows - self.median).abs().nanmean(0).nan_to_num(1).clamp(min=1e-3))
        return (rows - self.median) / self.unit

    def compute_location_scale(self, given: Tensor) -> tuple[Tensor, Tensor]:
        """Return the location to subtract and the scale to divide by, both in the shape of `given`."""
        if not self.homogeneous_features:
            return self.median.expand_as(given), self.unit.expand_as(given)
        row_mean = given.nanmean(2, keepdim=True)
        location = interpolate_with_neighbours(row_mean.nan_to_num(), ~row_mean.isnan()).linear
        scale = (given - location).abs().nanmean((1, 2), keepdim=True).nan_to_num(1) + 0.06
        return location.expand_as(given), scale.expand_as(given)
