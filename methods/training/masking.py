"""Training batches: windows with some observed cells masked. All methods on one network share these masks."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from clwfbench.datasets.core.windows import MaskedWindows, TrainingData
from clwfbench.methods.base import State
from clwfbench.methods.networks.base import Batch, normal
from clwfbench.methods.preprocessing.scaling import Scaler

# Scale augmentation: the standard deviations of the log factor of a window, and of each feature in it.
WINDOW_LOG_SCALE_STD = 0.3
FEATURE_LOG_SCALE_STD = 0.04  # Sensors drift, so a model should not rely on their exact ratios.


@dataclass(frozen=True)
class MaskingConfig:
    """The distribution of training masks, and their augmentation."""

    max_ratio: float = 0.8  # A random mask covers a fraction of its window that is uniform up to this.
    pattern_count: int = 2  # A historical mask is the union of this many patterns from the mask bank.
    is_published: bool = False  # CSDI's masks, in place of both: any fraction, or one pattern.
    augments_scale: bool = False  # Whether non-negative data is scaled about its own zero at random.

    @classmethod
    def from_validation(cls, train: TrainingData, validation: MaskedWindows) -> "MaskingConfig":
        """Return a config whose masked windows resemble the validation windows."""
        training_observed_rate = np.mean(~np.isnan(train.rows))
        given_rate = np.mean(~np.isnan(validation.given))
        # The training rows may already be as sparse as the masked validation windows.
        max_ratio = cls.max_ratio if training_observed_rate > 1.1 * given_rate else cls.max_ratio / 2
        if train.donors is None or not train.donors.any():
            return cls(max_ratio)
        target_ratio = 1 - given_rate / np.mean(~np.isnan(validation.truth))
        return cls(max_ratio, int(np.clip(round(1.5 * target_ratio / train.donors.mean()), cls.pattern_count, 6)))

    @classmethod
    def from_state(cls, state: State) -> "MaskingConfig":
        max_ratio, pattern_count = state["hiding"]
        return cls(float(max_ratio), int(pattern_count))

    def state(self) -> State:
        """Return the fields that `from_validation` fits."""
        return {"hiding": np.array([self.max_ratio, self.pattern_count])}


class BatchSampler:
    """Draws masked training windows from standardized rows that stay on `device`."""

    def __init__(self, data: TrainingData, scaler: Scaler, config: MaskingConfig, device: str = "cpu") -> None:
        self.config = config
        self.rows = torch.as_tensor(scaler.transform(data.rows), dtype=torch.float32, device=device)
        self.times = data.times
        self.window_starts = torch.tensor(data.starts, device=device)
        self.mask_bank = None if data.donors is None else torch.tensor(data.donors, device=device)
        self.time_offsets = torch.arange(data.length, device=device)
        is_augmented = config.augments_scale and np.nanmin(data.rows) >= 0
        self.standardized_zero = float(scaler.transform(np.zeros(1))[0]) if is_augmented else None

    @staticmethod
    def _choose_rows(population: Tensor, count: int, generator: torch.Generator) -> Tensor:
        return population[torch.randint(len(population), (count,), generator=generator, device=population.device)]

    def draw_batch(self, batch_size: int, generator: torch.Generator, with_times: bool = False) -> Batch:
        """Draw windows with replacement. Time stamps are on the CPU, so `with_times` synchronizes a GPU."""
        index = self._choose_rows(self.window_starts, batch_size, generator)[:, None] + self.time_offsets
        windows = self.rows[index]
        if self.standardized_zero is not None:
            noise = normal(windows[:, :2], generator)
            factor = (WINDOW_LOG_SCALE_STD * noise[:, :1, :1] + FEATURE_LOG_SCALE_STD * noise[:, 1:]).exp()
            windows = self.standardized_zero + factor * (windows - self.standardized_zero)
        times = self.times[index.cpu().numpy()] if with_times and self.times is not None else None
        return self.apply_training_mask(windows, generator, times)

    def apply_training_mask(
        self, windows: Tensor, generator: torch.Generator, times: np.ndarray | None = None
    ) -> Batch:
        """Mask each of `windows`, (windows, time, features), at random or by patterns from the mask bank."""

        def draw_uniform(*shape: int) -> Tensor:
            return torch.rand(shape, generator=generator, device=windows.device)

        window_count, _, feature_count = windows.shape
        is_published = self.config.is_published
        cell_draws = draw_uniform(*windows.shape)
        mask = cell_draws < draw_uniform(window_count, 1, 1) * (1.0 if is_published else self.config.max_ratio)
        if self.mask_bank is not None:
            historical_mask = self._choose_rows(self.mask_bank, window_count, generator)
            if not is_published:
                second = self._choose_rows(self.mask_bank, window_count, generator)
                permuted = second[..., draw_uniform(feature_count).argsort()]
                historical_mask = historical_mask | permuted | (cell_draws < 0.05)
                for _ in range(self.config.pattern_count - 2):
                    historical_mask = historical_mask | self._choose_rows(self.mask_bank, window_count, generator)
            historical_rate = 0.5 if is_published else 0.7
            mask = torch.where(draw_uniform(window_count, 1, 1) < historical_rate, historical_mask, mask)
        return Batch(windows.masked_fill(mask, torch.nan), windows, times)
