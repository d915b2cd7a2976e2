"""A task: a data set under one pattern and ratio, for one trial. Arrays are (windows, time, features)."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from clwfbench.datasets.core.covariates import StaticCovariates
from clwfbench.datasets.core.windows import MaskedWindows, TrainingData, Windows, hash_arrays

# Training and validation masks do not depend on the test ratio, so that one trained model serves every ratio.
VALIDATION_RATIO = 0.2
MASK_BANK_RATIOS = (0.05, 0.1, 0.2)
MASK_BANK_WINDOW_COUNT = 256  # For each of those ratios.


@dataclass(frozen=True)
class DatasetSplits(StaticCovariates):
    """A data set that is split for one trial and not yet masked, with its covariates.

    Attributes:
        name: The label in the column `dataset`.
        features: The name of each feature.
        data_hash: The SHA-256 of the parsed content.
        units: The name of the units in which metrics are reported.
        metric_scale: Metrics are computed on `(value - metric_offset) / metric_scale`. Both are (features,).
        natural_missing_mask: The naturally missing cells of training windows, which the mask bank may copy.
        historical_windows: The training windows that `natural_missing_mask` is taken from, if only some are eligible.
        may_drift: Whether local means may trend or shift, as they may in a user's table.
        labels: The label of each window, by split: "train", "validation" or "test". No imputer receives them.
    """

    name: str
    train: Windows
    validation: Windows
    test: Windows
    features: list[str]
    data_hash: str
    units: str
    metric_scale: np.ndarray
    metric_offset: np.ndarray
    natural_missing_mask: np.ndarray
    historical_windows: Windows | None = field(default=None, repr=False)
    may_drift: bool = False
    labels: Mapping[str, np.ndarray] = field(default_factory=dict, repr=False)


@dataclass(frozen=True)
class Task:
    """A data set with its masks.

    Attributes:
        pattern: The label in the column `pattern`.
        ratio: The fraction of observed test cells that is masked, or None for predefined masks.
        trial: The index of the trial, which is also its seed.
        mask_bank: Missing patterns to train on, (masks, time, features), True where masked; or None.
        training_mean: The mean of each feature before the training split was masked, if it was.
    """

    dataset: DatasetSplits
    pattern: str
    ratio: float | None
    trial: int
    validation: MaskedWindows
    test: MaskedWindows
    mask_bank: np.ndarray | None
    training_mean: np.ndarray | None = None

    def _build_training_data(self) -> TrainingData:
        train = self.dataset.train
        return TrainingData(
            train.rows,
            train.starts,
            train.length,
            times=train.times,
            donors=self.mask_bank,
            seed=self.trial,
            mean=self.training_mean,
            may_drift=self.dataset.may_drift,
            **self.dataset.static_covariates,
        )

    @property
    def fit_inputs(self) -> tuple[TrainingData, MaskedWindows]:
        """The arguments of `fit`, as copies, since tasks share the arrays of their data set."""
        validation = replace(self.validation, target=self.validation.artificial_mask)
        return deepcopy((self._build_training_data(), validation))

    @property
    def covariates(self) -> dict[str, Any]:
        """The covariates of the training data, by name. They are not copies."""
        return self._build_training_data().covariates

    @cached_property
    def mask_hash(self) -> str:
        """The SHA-256 of the test target mask as C-ordered uint8."""
        return hash_arrays(self.test.target.astype(np.uint8))

    @cached_property
    def training_hash(self) -> str:
        """The hash of all that every method receives in `fit`."""
        train = self.dataset.train
        shape = np.array([train.length, *train.rows.shape, *([1] if self.dataset.may_drift else [])])
        optional_arrays = [array for array in (self.mask_bank, self.training_mean) if array is not None]
        return hash_arrays(
            shape, train.rows, train.starts, *optional_arrays, self.validation.truth, self.validation.artificial_mask
        )

    @cached_property
    def test_hash(self) -> str:
        """The hash of all that is sampled and scored."""
        test = self.test
        return hash_arrays(
            test.truth, test.artificial_mask, test.target, self.dataset.metric_scale, self.dataset.metric_offset
        )

    @cached_property
    def covariate_hash(self) -> str:
        """The hash of the covariates, which only the methods that declare them receive."""
        splits = (self.dataset.train, self.validation, self.test)
        times = [split.times.astype("datetime64[ms]") for split in splits if split.times is not None]
        return hash_arrays(*self.dataset.feature_covariates.values(), *times)
