"""Windows of a time series. Arrays are (windows, time, features), NaN where missing."""

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from clwfbench.datasets.core.covariates import COVARIATE_NAMES, StaticCovariates


def hash_arrays(*arrays: np.ndarray) -> str:
    """Return the SHA-256 of the arrays' C-ordered bytes. All NaN bit patterns hash alike."""
    hasher = hashlib.sha256()
    for array in arrays:
        canonical = np.where(np.isnan(array), np.nan, array) if array.dtype.kind == "f" else array
        hasher.update(np.ascontiguousarray(canonical).tobytes())
    return hasher.hexdigest()


@dataclass(frozen=True)
class Windows:
    """Windows of equal length over the rows of a time series. They may overlap.

    Attributes:
        rows: The values, (rows, features).
        starts: The index of each window's first row, (windows,), in ascending order.
        length: The number of rows in a window.
        times: The time stamp of each row as datetime64, NaT where unknown; or None.
        segment_sizes: The row counts of the contiguous segments of `rows`, which no window may cross. Empty if each
            window is a segment.

    Example:
        >>> Windows(np.zeros((10, 3)), np.array([0, 2, 6]), 4).windows.shape
        (3, 4, 3)
    """

    rows: np.ndarray
    starts: np.ndarray
    length: int
    times: np.ndarray | None = field(default=None, kw_only=True)
    segment_sizes: Sequence[int] = field(default=(), kw_only=True, repr=False)

    @classmethod
    def from_array(cls, values: np.ndarray, times: np.ndarray | None = None) -> Self:
        """Return disjoint windows with `values` (windows, time, features) and `times` (windows, time)."""
        window_count, length, feature_count = values.shape
        row_times = None if times is None else times.ravel()
        return cls(values.reshape(-1, feature_count), np.arange(window_count) * length, length, times=row_times)

    @property
    def index(self) -> np.ndarray:
        """The row index of each (window, time)."""
        return self.starts[:, None] + np.arange(self.length)

    @property
    def windows(self) -> np.ndarray:
        """A copy of all windows, (windows, time, features)."""
        return self.rows[self.index]

    def pick(self, indices: np.ndarray | slice) -> np.ndarray:
        """Return a copy of the windows at `indices`, (windows, time, features)."""
        return replace(self, starts=self.starts[indices]).windows

    def subsample_windows(self, max_count: int) -> np.ndarray:
        """Return at most `max_count` evenly spaced windows, (windows, time, features)."""
        return self.pick(slice(None, None, -(-len(self.starts) // max_count)))

    @property
    def first_occurrence_mask(self) -> np.ndarray:
        """True at each (window, time) whose row is in no earlier window."""
        previous_ends = np.r_[0, self.starts[:-1] + self.length]
        return self.index >= previous_ends[:, None]


@dataclass(frozen=True)
class TrainingData(Windows, StaticCovariates):
    """The argument `train` of `fit`: all that a method may learn from, besides the validation split.

    It has the attributes of `Windows` and of `StaticCovariates`.

    Attributes:
        donors: The mask bank, (masks, time, features): missing patterns to train on, True where masked. None if the
            pattern masks independent cells.
        seed: The seed of the trial.
        mean: The mean of each feature, (features,), if the protocol provides it because `rows` are masked.
        may_drift: Whether local means may trend or shift, so that built-in methods use instance normalization.
    """

    donors: np.ndarray | None = None
    seed: int = 0
    mean: np.ndarray | None = None
    may_drift: bool = False

    @property
    def covariates(self) -> dict[str, Any]:
        """The covariates that are present, by name, the time stamps of the rows included."""
        return ({} if self.times is None else {"times": self.times}) | self.static_covariates

    def select_covariates(self, names: Collection[str]) -> Self:
        """Return the same data, with None for each covariate that is not in `names`."""
        withheld: dict[str, Any] = {name: None for name in COVARIATE_NAMES if name not in names}
        return replace(self, **withheld)


def get_sliding_starts(segment_sizes: Sequence[int], length: int) -> np.ndarray:
    """Return the start of every window of `length` rows that lies within one of the consecutive segments."""
    segments = zip(segment_sizes, np.cumsum(segment_sizes), strict=True)
    return np.concatenate([np.arange(end - size, end - length + 1) for size, end in segments])


def get_tiled_starts(segment_sizes: Sequence[int], length: int, stride: int | None = None) -> np.ndarray:
    """Return window starts that tile each segment. A remainder gets one more window that ends with the segment."""
    segments = zip(segment_sizes, np.cumsum(segment_sizes), strict=True)
    return np.concatenate(
        [np.r_[np.arange(end - size, end - length, stride or length), end - length] for size, end in segments]
    )


@dataclass(frozen=True)
class MaskedWindows:
    """Validation or test windows with their masks. All arrays but `times` are (windows, time, features).

    Attributes:
        truth: The ground truth, NaN where naturally missing.
        artificial_mask: True at the observed cells that are withheld from the method.
        target: True at the artificially masked cells that are scored. A row in two windows is scored in the first.
        times: The time stamps as datetime64, (windows, time); or None.
    """

    truth: np.ndarray
    artificial_mask: np.ndarray
    target: np.ndarray
    times: np.ndarray | None = None

    @classmethod
    def from_mask(cls, windows: Windows, mask: np.ndarray) -> Self:
        """Mask the cells of `windows` where `mask` is True. The first window that holds a row decides its mask."""
        truth = windows.windows
        index = windows.index
        first_occurrence_mask = windows.first_occurrence_mask
        row_mask = np.zeros(windows.rows.shape, bool)
        row_mask[index[first_occurrence_mask]] = mask[first_occurrence_mask]
        artificial_mask = row_mask[index] & ~np.isnan(truth)
        times = None if windows.times is None else windows.times[index]
        return cls(truth, artificial_mask, artificial_mask & first_occurrence_mask[..., None], times)

    @classmethod
    def from_ground_truth(cls, given: np.ndarray, truth: np.ndarray, times: np.ndarray | None = None) -> Self:
        """Take as targets the cells that are observed in `truth` and missing in `given`."""
        artificial_mask = np.isnan(given) & ~np.isnan(truth)
        return cls(truth, artificial_mask, artificial_mask, times)

    @property
    def given(self) -> np.ndarray:
        """The observed values that a method receives: NaN where masked or naturally missing."""
        return np.where(self.artificial_mask, np.nan, self.truth)

    def pick(self, indices: np.ndarray | slice) -> "MaskedWindows":
        """Return the windows at `indices`, with their masks."""
        times = None if self.times is None else self.times[indices]
        return MaskedWindows(self.truth[indices], self.artificial_mask[indices], self.target[indices], times)

    def subsample_windows(self, max_count: int) -> "MaskedWindows":
        """Return at most `max_count` of the windows that have targets, evenly spaced."""
        indices = np.flatnonzero(self.target.any(axis=(1, 2)))
        return self.pick(indices[:: -(-len(indices) // max_count)])
