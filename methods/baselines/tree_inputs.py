"""The inputs of `trees` for a missing cell. Values are relative to linear interpolation, and NaN if unknown."""

import torch
import torch.nn.functional as F
from torch import Tensor

from clwfbench.methods.gaps import find_nearest_observed
from clwfbench.methods.networks.normalization import InputNormalizer, interpolate_with_neighbours

MAX_SIMILAR_FEATURES = 8
MAX_CORRELATION_ROWS = 20_000


def find_similar_features(rows: Tensor, homogeneous_features: bool) -> Tensor:
    """Return, for each feature, the indices of the most correlated others: (features, ≤ MAX_SIMILAR_FEATURES)."""
    rows = rows[:: len(rows) // MAX_CORRELATION_ROWS + 1]
    rows = rows - rows.nanmean(1, keepdim=True) if homogeneous_features else rows
    rows = F.normalize((rows - rows.nanmean(0)).nan_to_num().clamp(-4, 4), dim=0)
    similarity = rows.T @ rows if homogeneous_features else (rows.T @ rows).abs()
    ranking = similarity.fill_diagonal_(-2).argsort(dim=1, descending=True, stable=True)
    return ranking[:, : min(MAX_SIMILAR_FEATURES, len(similarity) - 1)]


class TreeInputs:
    """Of standardized windows. `baseline` is the linear interpolation of the normalized values, in standard units."""

    def __init__(self, given: Tensor, similar_features: Tensor, homogeneous_features: bool) -> None:
        self.similar_features = similar_features
        self.observed_mask = ~given.isnan()
        self.location, self.scale = InputNormalizer(given.shape[2], homogeneous_features).compute_location_scale(given)
        self.values = (given - self.location) / self.scale
        self.interpolated = interpolate_with_neighbours(self.values.nan_to_num(), self.observed_mask).linear
        self.baseline = self.location + self.scale * self.interpolated
        self.gap_ends = find_nearest_observed(self.observed_mask, torch.arange(given.shape[1])[:, None])

    def build_table(self, mask: Tensor) -> Tensor:
        """Return (cells, inputs) for the cells of `mask`."""
        window, time, feature = mask.nonzero(as_tuple=True)
        length = mask.shape[1]
        estimate = self.interpolated[mask]
        before, after = (end[mask] for end in self.gap_ends)

        def read_series(values: Tensor, index: Tensor) -> Tensor:
            """Return each cell's own series at the time `index`, or NaN outside the window."""
            is_inside = (index >= 0) & (index < length)
            return values[window, index.clamp(0, length - 1), feature].where(is_inside, torch.nan)

        scaled_location = self.location / self.scale
        window_mean = self.values.nanmean(1)
        roughness = self.interpolated.diff(dim=1).abs().mean(1).nan_to_num()
        columns = [
            feature,
            time,
            time - before,
            after - time,
            estimate,
            self.location[mask],
            self.scale[mask].log(),
            read_series(self.values, before) - estimate,
            read_series(self.values, after) - estimate,
            read_series(self.interpolated, before) - read_series(self.interpolated, before - 1),
            read_series(self.interpolated, after + 1) - read_series(self.interpolated, after),
            window_mean[window, feature] - estimate,
            roughness[window, feature],
            self.observed_mask.float().mean(2)[window, time],
            *(read_series(scaled_location, time + lag) - scaled_location[mask] for lag in (-3, -1, 1, 3)),
        ]
        # Another feature's most useful input is its residual from its own interpolation across this cell's gap.
        others = self.similar_features[feature]
        window = window[:, None]
        first = before.where(before >= 0, after)
        last = after.where(after < length, before)
        gap_fraction = ((time - first) / (last - first).clamp(min=1))[:, None]
        start, end = (self.interpolated[window, index.clamp(0, length - 1)[:, None], others] for index in (first, last))
        current = self.values[window, time[:, None], others]
        residual = current - start.lerp(end, gap_fraction)
        shifted = current - window_mean[window, others] + window_mean[window, feature[:, None]] - estimate[:, None]
        difference = current - estimate[:, None]
        columns += [group[:, :count].nanmean(1) for group in (residual, shifted, difference) for count in (3, 8)]
        interpolated_difference = self.interpolated[window, time[:, None], others] - estimate[:, None]
        table = torch.stack([column.float() for column in columns], 1)
        return torch.cat([table, residual, shifted[:, :4], interpolated_difference], 1)
