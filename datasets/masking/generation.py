"""Seeded masks for the test split, the validation split and the mask bank.

Each depends only on the data set, the pattern, the ratio, the trial and its purpose. The strings "test", "validation"
and "donors" name the purposes and are hashed into the seeds.
"""

import zlib
from dataclasses import replace
from typing import Any

import numpy as np

from clwfbench.datasets import registry
from clwfbench.datasets.core.errors import DataError
from clwfbench.datasets.core.task import MASK_BANK_RATIOS, MASK_BANK_WINDOW_COUNT, VALIDATION_RATIO, DatasetSplits
from clwfbench.datasets.core.windows import MaskedWindows, Windows
from clwfbench.datasets.registry import GENERAL_PATTERNS, UserPattern


def get_pattern_label(pattern: str | UserPattern) -> str:
    """Return the pattern's label in the results."""
    return pattern if isinstance(pattern, str) else pattern.label


def is_historical(pattern: str | UserPattern) -> bool:
    """Return whether the pattern copies natural missing masks."""
    return isinstance(pattern, str) and GENERAL_PATTERNS[pattern].is_historical


def validate_mask(mask: Any, values: np.ndarray, description: str) -> np.ndarray:
    """Return a user's `mask` as an array, if it is Boolean and marks only observed cells of `values`."""
    mask = np.asarray(mask)
    if mask.shape != values.shape:
        raise DataError(f"{description} has the shape {mask.shape}, not {values.shape}: (windows, time, features)")
    if mask.dtype != bool:
        raise DataError(f"{description} has the dtype {mask.dtype}, not bool; True marks a cell to mask and score")
    if missing_count := (mask & np.isnan(values)).sum():
        raise DataError(
            f"{description} marks {missing_count:,} cells that have no value; use `mask & ~numpy.isnan(values)`"
        )
    return mask


def _generate_mask(
    dataset: DatasetSplits, values: np.ndarray, pattern: str | UserPattern, ratio: float, trial: int, purpose: str
) -> np.ndarray:
    rng = np.random.default_rng([trial, zlib.crc32(f"{get_pattern_label(pattern)} {ratio} {purpose}".encode())])
    if isinstance(pattern, UserPattern):
        mask = pattern.function(values.copy(), ratio, rng)
        return validate_mask(mask, values, f"the mask from the pattern {pattern.label!r}")
    generate = registry.import_function(GENERAL_PATTERNS[pattern].import_path)
    if is_historical(pattern):
        return generate(values, ratio, rng, dataset.natural_missing_mask)
    return generate(values, ratio, rng)


def _mask_split(
    dataset: DatasetSplits, windows: Windows, pattern: str | UserPattern, ratio: float, trial: int, purpose: str
) -> MaskedWindows:
    split = MaskedWindows.from_mask(windows, _generate_mask(dataset, windows.windows, pattern, ratio, trial, purpose))
    if not split.target.any():
        raise DataError(
            f"the pattern {get_pattern_label(pattern)!r} at the ratio {ratio} masks nothing in the {purpose} split of "
            f"{dataset.name}, which may have too few values"
        )
    return split


def mask_test_split(
    dataset: DatasetSplits, pattern: str | UserPattern, ratio: float, trial: int
) -> tuple[MaskedWindows, DatasetSplits]:
    """Return the masked test split, and `dataset` with only the natural missing masks that training may still copy.

    A historical pattern copies the natural missing masks of the test split. If those cannot reach `ratio`, it takes
    those of the training split, and none are left for training.
    """
    if not is_historical(pattern):
        return _mask_split(dataset, dataset.test, pattern, ratio, trial, "test"), dataset
    try:
        with_test_masks = replace(dataset, natural_missing_mask=np.isnan(dataset.test.windows))
        return _mask_split(with_test_masks, dataset.test, pattern, ratio, trial, "test"), dataset
    except DataError:
        test = _mask_split(dataset, dataset.test, pattern, ratio, trial, "test")
        return test, replace(dataset, natural_missing_mask=dataset.natural_missing_mask[:0])


def mask_validation_split(dataset: DatasetSplits, pattern: str | UserPattern, trial: int) -> MaskedWindows:
    """Return the validation split under `pattern`, at `VALIDATION_RATIO`."""
    return _mask_split(dataset, dataset.validation, pattern, VALIDATION_RATIO, trial, "validation")


def mask_mixed_validation_split(dataset: DatasetSplits, trial: int) -> MaskedWindows:
    """Return the validation split under the union of a point mask and a block mask."""
    point = _mask_split(dataset, dataset.validation, "point", 0.1, trial, "validation")
    block = _mask_split(dataset, dataset.validation, "block", 0.1, trial, "validation")
    return MaskedWindows.from_mask(dataset.validation, point.artificial_mask | block.artificial_mask)


def build_mask_bank(dataset: DatasetSplits, pattern: str | UserPattern, trial: int) -> np.ndarray | None:
    """Return training masks of `pattern`, (masks, time, features); or None if it masks independent cells."""
    if isinstance(pattern, UserPattern):  # It may depend on the values.
        values = dataset.train.subsample_windows(MASK_BANK_WINDOW_COUNT)
    elif GENERAL_PATTERNS[pattern].is_pointwise:
        return None
    elif is_historical(pattern):
        return dataset.natural_missing_mask
    else:
        values = np.zeros((MASK_BANK_WINDOW_COUNT, dataset.train.length, len(dataset.features)))
    masks = [_generate_mask(dataset, values, pattern, ratio, trial, "donors") for ratio in MASK_BANK_RATIOS]
    return np.concatenate(masks)


def build_mixed_mask_bank(dataset: DatasetSplits, trial: int) -> np.ndarray:
    """Return the natural missing masks with block, feature and blackout masks, (masks, time, features)."""
    natural_masks = dataset.natural_missing_mask[dataset.natural_missing_mask.any(axis=(1, 2))]
    mask_banks = [build_mask_bank(dataset, pattern, trial) for pattern in ("block", "feature", "blackout")]
    return np.concatenate([natural_masks, *(masks for masks in mask_banks if masks is not None)])
