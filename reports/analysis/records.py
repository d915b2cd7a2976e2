"""What a result directory stores besides its rows. Arrays are read on demand, since a large study has gigabytes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np


@dataclass(frozen=True)
class StoredEvaluation:
    """The record of one evaluation.

    Attributes:
        metadata: Its hyperparameters, package versions and training curves.
        read_array: Takes an array's name and optionally an index, and returns that part. `quantiles` is
            (3, masked cells), at 5%, 50% and 95%; `coverage` is (9,), of the central intervals from 10% to 90%.
    """

    metadata: dict[str, Any]
    read_array: Callable[..., np.ndarray]


@dataclass(frozen=True)
class StoredWindows:
    """The test windows of one task. Arrays are (windows, time, features) unless stated."""

    features: list[str]
    has_times: bool
    read_array: Callable[..., np.ndarray]
    compute_gap_lengths: Callable[[np.ndarray], np.ndarray]

    @cached_property
    def artificial_mask(self) -> np.ndarray:
        return self.read_array("hidden")

    @cached_property
    def target_mask(self) -> np.ndarray:
        return self.read_array("target")

    def read_ground_truth(self, index: int | slice = slice(None)) -> np.ndarray:
        """Return the true values of the windows at `index`, with NaN at natural gaps."""
        return self.read_array("truth", index)


@dataclass(frozen=True)
class Description:
    """The registry's text on a data set, pattern, method or metric, and its BibTeX keys."""

    text: str
    citations: tuple[str, ...] = ()
