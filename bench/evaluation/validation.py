"""A method's metrics on validation data, by which hyperparameters are selected without test data."""

from collections.abc import Callable, Iterable

import numpy as np

from clwfbench.bench.evaluation.sampling import SampleResult, draw_samples
from clwfbench.bench.evaluation.scoring import evaluate_samples
from clwfbench.datasets.core.task import Task
from clwfbench.datasets.core.windows import MaskedWindows
from clwfbench.methods.base import Method, derive_seed

VALIDATION_METRIC_NAMES = ("validation_mae", "validation_crps")
MIN_TARGET_COUNT = 10_000
MAX_TARGET_COUNT = 30_000
MAX_MASK_COUNT = 5


def build_validation_splits(task: Task) -> list[MaskedWindows]:
    """Return the task's validation split, subsampled to about `MAX_TARGET_COUNT` targets.

    Below `MIN_TARGET_COUNT`, further splits follow, in which each window has the mask of another window.
    """
    validation = task.validation
    window_count = len(validation.truth)
    target_count = int(validation.target.sum())
    if target_count > MAX_TARGET_COUNT:
        return [validation.subsample_windows(-(-window_count * MAX_TARGET_COUNT // target_count))]
    mask_count = min(MAX_MASK_COUNT, window_count, -(-MIN_TARGET_COUNT // target_count))
    shifts = (index * window_count // mask_count for index in range(1, mask_count))
    masks = (np.roll(validation.artificial_mask, shift, axis=0) for shift in shifts)
    splits = (MaskedWindows.from_mask(task.dataset.validation, mask) for mask in masks)
    return [validation, *(split for split in splits if split.target.any())]


def compute_validation_metrics(
    create_method: Callable[[], Method], label: str, task: Task, sample_count: int, subsample_counts: Iterable[int] = ()
) -> tuple[dict[int, dict[str, float]], float]:
    """Return the validation metrics by sample count, and the seconds of sampling.

    Each of `subsample_counts` is scored on the first of the `sample_count` samples. Each mask has its own calls and its
    own instance from `create_method`, since one mask reveals the targets of another.
    """
    sums = {count: np.zeros(3) for count in (sample_count, *subsample_counts)}
    seconds = 0.0
    for index, split in enumerate(build_validation_splits(task)):
        seed = derive_seed(task.trial, "validation", index)
        result = draw_samples(create_method(), label, split, sample_count, seed, warm_up=False)
        seconds += result.cost.seconds if result.cost else 0
        for count, total in sums.items():
            total += evaluate_samples(SampleResult(result.samples[:count]), split, task.dataset).window_sums.sum(axis=0)
    means = {count: (total[1:] / total[0]).tolist() for count, total in sums.items()}
    return {count: dict(zip(VALIDATION_METRIC_NAMES, pair, strict=True)) for count, pair in means.items()}, seconds
