"""The protocol of TSI-Bench (Du et al. 2024), with its authors' own masks.

They drew the masks of one pattern and ratio from one random stream, data set after data set. We replay that stream.
"""

import math
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.random import RandomState

from clwfbench.datasets.core.task import MASK_BANK_RATIOS, MASK_BANK_WINDOW_COUNT, DatasetSplits, Task
from clwfbench.datasets.core.windows import MaskedWindows
from clwfbench.datasets.protocols import series

SEED = 2024


@dataclass(frozen=True)
class MaskConfig:
    """The shape of one data set, and the parameters of its masks.

    Attributes:
        window_counts: Of the training, validation and test splits.
        block_size: The side of a square block, or 0 if the data set has no block pattern.
        block_factor: Sets the number of blocks, so that about half of the cells are masked.
        is_available: If False, we lack the data set, and its masks are drawn only to advance the stream.
    """

    window_counts: tuple[int, int, int]
    length: int
    feature_count: int
    subsequence_length: int
    block_size: int = 0
    block_factor: float = 0.0
    is_available: bool = True


MASK_CONFIGS = {  # In the order of the stream.
    "beijing-air": MaskConfig((851, 304, 303), 24, 132, 18, block_size=6, block_factor=0.0055),
    "italy-air": MaskConfig((466, 154, 154), 12, 13, 8, block_size=4, block_factor=0.07),
    "electricity": MaskConfig((851, 304, 302), 96, 370, 72, block_size=8, block_factor=0.002, is_available=False),
    "etth1-tsi": MaskConfig((212, 75, 71), 48, 7, 36, block_size=6, block_factor=0.36),
    "pems": MaskConfig((455, 122, 150), 24, 862, 18, block_size=6, block_factor=0.0008, is_available=False),
    "pedestrian": MaskConfig((955, 239, 2439), 24, 1, 18),
}


def _draw_point_mask(rng: RandomState, config: MaskConfig, window_count: int, ratio: float) -> np.ndarray:
    return np.stack([rng.random_sample((config.length, config.feature_count)) < ratio for _ in range(window_count)])


def _draw_subsequence_mask(rng: RandomState, config: MaskConfig, window_count: int, ratio: float) -> np.ndarray:
    hit_rate = ratio * config.length / config.subsequence_length
    candidate_count = window_count * config.feature_count
    selected = rng.choice(candidate_count, math.ceil(candidate_count * hit_rate), replace=False)
    window, feature = np.divmod(selected, config.feature_count)
    start = rng.choice(config.length - config.subsequence_length, len(window))
    mask = np.zeros((window_count, config.length, config.feature_count), bool)
    mask[window[:, None], start[:, None] + np.arange(config.subsequence_length), feature[:, None]] = True
    return mask


def _draw_block_mask(rng: RandomState, config: MaskConfig, window_count: int, ratio: float) -> np.ndarray:
    hit_rate = ratio / 0.5 * config.block_factor * config.length * config.feature_count / config.block_size**2
    offset_count = config.feature_count - config.block_size + 1
    candidate_count = window_count * offset_count
    selected = rng.choice(candidate_count, math.ceil(candidate_count * hit_rate), replace=hit_rate > 1)
    window, first_feature = np.divmod(selected, offset_count)
    start = rng.choice(config.length - config.block_size + 1, len(window))
    mask = np.zeros((window_count, config.length, config.feature_count), bool)
    for time_offset, feature_offset in np.ndindex(config.block_size, config.block_size):
        mask[window, start + time_offset, first_feature + feature_offset] = True
    return mask


MASK_FUNCTIONS = {"point": _draw_point_mask, "subsequence": _draw_subsequence_mask, "block": _draw_block_mask}


@dataclass(frozen=True)
class RandomStream:
    """All that the authors drew for one pattern and ratio.

    Attributes:
        masks: By data set, the masks of its training, validation and test splits.
        day_order: The permutation that splits Pedestrian's days into validation and training.
    """

    masks: dict[str, list[np.ndarray]]
    day_order: np.ndarray


@cache
def replay_stream(pattern: str, ratio: float) -> RandomStream:
    """Repeat the authors' draws for `pattern`, a key of `MASK_FUNCTIONS`, at `ratio`."""
    rng = RandomState(SEED)
    masks = {}
    if (pattern, ratio) == ("point", 0.1):  # Only this stream began with two clinical data sets.
        for count in 554, 443, 3443, 2754:
            rng.permutation(count)
        rng.random_sample((640 + 800) * 48 * 35)
    for name, config in MASK_CONFIGS.items():
        if name == "pedestrian":
            day_order = rng.permutation(sum(config.window_counts[:2]))
        if pattern != "block" or config.block_size:
            split_masks = [MASK_FUNCTIONS[pattern](rng, config, count, ratio) for count in config.window_counts]
            if config.is_available:
                masks[name] = split_masks
    return RandomStream(masks, day_order)


def split_series(name: str, table: pd.DataFrame, validation_start: object, test_start: object) -> DatasetSplits:
    """Split `table` at two time stamps. Each split keeps its complete windows but the last."""
    config = MASK_CONFIGS[name]
    split_index = (table.index >= validation_start).astype(int) + (table.index >= test_start)
    tables = [table[split_index == index][: count * config.length] for index, count in enumerate(config.window_counts)]
    return series.build_splits(name, tables, config.length, scaling_table=table[split_index == 0])


def build_task(pattern: str, dataset: DatasetSplits, ratio: float, trial: int, data_dir: Path | None = None) -> Task:
    """Mask all three splits of `dataset`. No method receives the masked training values."""
    train_mask, validation_mask, test_mask = replay_stream(pattern, ratio).masks[dataset.name]
    rows = np.where(train_mask.reshape(dataset.train.rows.shape), np.nan, dataset.train.rows)
    mask_bank = None
    if pattern != "point":  # At low ratios, since the training split is already masked as densely as the test split.
        draw_mask = partial(MASK_FUNCTIONS[pattern], RandomState(trial), MASK_CONFIGS[dataset.name])
        mask_bank = np.concatenate([draw_mask(MASK_BANK_WINDOW_COUNT, bank_ratio) for bank_ratio in MASK_BANK_RATIOS])
    return Task(
        dataset=replace(dataset, train=replace(dataset.train, rows=rows)),
        pattern=f"tsi-{pattern}",
        ratio=ratio,
        trial=trial,
        validation=MaskedWindows.from_mask(dataset.validation, validation_mask),
        test=MaskedWindows.from_mask(dataset.test, test_mask),
        mask_bank=mask_bank,
        training_mean=dataset.metric_offset,  # The authors' methods receive standardized data, and so know the mean.
    )


build_point_task = partial(build_task, "point")
build_subsequence_task = partial(build_task, "subsequence")
build_block_task = partial(build_task, "block")
