"""Instance normalization for users' tables, whose columns may trend, count up or shift beyond the training range."""

import warnings
from dataclasses import astuple, dataclass, replace
from typing import Any

import numpy as np

from clwfbench.datasets.core.windows import MaskedWindows, TrainingData
from clwfbench.methods.base import Method, State

MIN_DRIFT_RATIO = 20  # A column drifts if its local location ranges over this many times its local scale.
MAX_DETRENDED_RATIO = 0.3  # A column trends if a linear fit to a window leaves at most this fraction of its scale.
MAX_TRAINING_CELLS = 2**23
PREFIX = "levels/"
STATE_KEYS = tuple(PREFIX + name for name in ("low", "high", "swing", "trends"))  # Of the fields of `LocationScale`.


@dataclass(frozen=True)
class LocationScale:
    """The range of local locations, and the largest local scale, in the training data. All are (features,)."""

    low: np.ndarray  # Equal to `high` for a column that drifts: its location is always subtracted.
    high: np.ndarray
    max_scale: np.ndarray
    trend_mask: np.ndarray  # Whether the location within a window is a linear function of time.

    @classmethod
    def fit(cls, locations: np.ndarray, scales: np.ndarray) -> "LocationScale":
        """Fit to local locations and scales, both (windows, features), NaN where unknown."""
        empty_mask = np.isnan(locations).all(axis=0)
        locations = np.where(empty_mask, 0, locations)
        scales = np.where(empty_mask, 0, scales)
        minimum, low, median, high, maximum = np.nanquantile(locations, [0, 0.005, 0.5, 0.995, 1], axis=0)
        drift_mask = high - low > MIN_DRIFT_RATIO * np.nanmean(scales, axis=0)
        bounds = np.where(drift_mask, median, np.array([minimum, maximum]))
        return cls(bounds[0], bounds[1], np.nanmax(scales, axis=0), np.zeros(len(drift_mask), bool))

    @classmethod
    def from_windows(cls, windows: np.ndarray) -> "LocationScale":
        """Fit to training windows, (windows, time, features), and detect the columns that trend."""
        location, scale = _estimate_location_scale(windows, False)
        _, detrended_scale = _estimate_location_scale(windows, True)
        fitted = cls.fit(location[:, 0], scale[:, 0])
        linear_count = (detrended_scale < MAX_DETRENDED_RATIO * scale).sum(axis=(0, 1))
        trend_mask = (linear_count > 0.5 * (scale > 0).sum(axis=(0, 1))) & (fitted.low == fitted.high)
        max_scale = np.where(trend_mask, np.fmax.reduce(detrended_scale[:, 0]), fitted.max_scale)
        return replace(fitted, trend_mask=trend_mask, max_scale=max_scale)

    @classmethod
    def from_state(cls, state: State) -> "LocationScale | None":
        """Return None for the state of a method that was fitted without instance normalization."""
        return cls(*(state[key] for key in STATE_KEYS)) if STATE_KEYS[0] in state else None

    def state(self) -> State:
        return dict(zip(STATE_KEYS, astuple(self), strict=True))

    def compute_offset(self, locations: np.ndarray) -> np.ndarray:
        """Return what to subtract from values at the local `locations`, (..., features).

        It is 0 within the training range. The farther outside a location is, the nearer to the middle it is moved.
        """
        clipped = locations.clip(self.low, self.high)
        middle = (self.low + self.high) / 2
        range_size = np.where(self.high > self.low, self.high - self.low, np.inf)
        weight = (np.abs(locations - clipped) / range_size).clip(max=1)
        return np.nan_to_num(locations - clipped + weight * (clipped - middle))


def strip_location_scale(state: State) -> State:
    """Return the wrapped method's own state."""
    return {name: value for name, value in state.items() if not name.startswith(PREFIX)}


def _estimate_location_scale(windows: np.ndarray, trend_mask: np.ndarray | bool) -> tuple[np.ndarray, np.ndarray]:
    """Return each window's median, about its least-squares line at `trend_mask`; and the mean absolute deviation."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # A window may lack a feature.
        location = np.nanmedian(windows, axis=1, keepdims=True)
        if np.any(trend_mask):
            time = np.arange(windows.shape[1])[:, None] + np.zeros(windows.shape)
            time -= np.nanmean(time + 0 * windows, axis=1, keepdims=True)
            moments = (np.nansum(time * x, axis=1, keepdims=True) for x in (windows - location, time + 0 * windows))
            trend = time * np.where(trend_mask, np.nan_to_num(np.divide(*moments)), 0)
            location = trend + np.nanmedian(windows - trend, axis=1, keepdims=True)
        return location, np.nanmean(np.abs(windows - location), axis=1, keepdims=True)


class InstanceNormalizedImputer(Method):
    """Wraps `inner`, which then sees each window shifted to a location, and shrunk to a scale, that it trained on."""

    def __init__(self, inner: Method) -> None:
        self.inner = inner
        self.settings = inner.settings
        self.runtime = inner.runtime
        self.storable = inner.storable

    def _estimate_locations(self, windows: np.ndarray) -> np.ndarray:
        return _estimate_location_scale(windows, self.statistics.trend_mask)[0]

    def _compute_offset_and_factor(self, given: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Normalized values are values / factor − offset."""
        max_scale = self.statistics.max_scale
        location, scale = _estimate_location_scale(given, self.statistics.trend_mask)
        is_too_wide = (scale > max_scale) & (max_scale > 0)
        factor = np.divide(scale, max_scale, out=np.ones(scale.shape), where=is_too_wide)
        return self.statistics.compute_offset(location) + np.where(is_too_wide, location / factor - location, 0), factor

    def _fit_transform_training(self, train: TrainingData) -> TrainingData:
        stride = len(train.starts) * train.length * train.rows.shape[1] // MAX_TRAINING_CELLS + 1
        index = train.starts[::stride, None] + np.arange(train.length)
        windows = train.rows[index]
        self.statistics = LocationScale.from_windows(windows)
        location = self._estimate_locations(windows)
        if not self.statistics.compute_offset(location).any():
            return train
        if train.donors is not None:  # A location must reveal as little about masked values as it will in sampling.
            masked = np.where(np.random.default_rng(train.seed).choice(train.donors, len(windows)), np.nan, windows)
            has_enough_values = (~np.isnan(masked)).sum(axis=1, keepdims=True) >= 3
            location = np.where(has_enough_values, self._estimate_locations(masked), location)
        rows = (windows - self.statistics.compute_offset(location)).reshape(index.size, -1)
        times = None if train.times is None else train.times[index.ravel()]
        return replace(train, rows=rows, starts=np.arange(len(index)) * train.length, times=times)

    def _transform_validation(self, validation: MaskedWindows) -> MaskedWindows:
        offset, factor = self._compute_offset_and_factor(validation.given)
        # Where a window has no observed value of a feature, the method cannot be expected to find its location.
        empty_mask = np.isnan(validation.given).all(axis=1, keepdims=True)
        offset = np.where(
            empty_mask, self.statistics.compute_offset(self._estimate_locations(validation.truth)), offset
        )
        return replace(validation, truth=validation.truth / factor - offset)

    def fit(self, train: TrainingData, validation: MaskedWindows) -> None:
        self.inner.fit(self._fit_transform_training(train), self._transform_validation(validation))
        self.selected_hyperparameters = self.inner.selected_hyperparameters

    def extend(self, base_state: State, train: TrainingData, validation: MaskedWindows) -> None:
        """Like `fit`, for an `inner` that extends the trained model `base_state`."""
        inputs = self._fit_transform_training(train), self._transform_validation(validation)
        self.inner.extend(strip_location_scale(base_state), *inputs)  # type: ignore[attr-defined]
        self.selected_hyperparameters = self.inner.selected_hyperparameters

    def sample(self, given: np.ndarray, count: int, seed: int, **covariates: Any) -> np.ndarray:
        offset, factor = self._compute_offset_and_factor(given)
        samples = (self.inner.sample(given / factor - offset, count, seed, **covariates) + offset) * factor
        np.copyto(samples, given, where=~np.isnan(given))
        return samples

    def state(self) -> State:
        return self.inner.state() | self.statistics.state()

    def restore(self, state: State) -> None:
        statistics = LocationScale.from_state(state)
        assert statistics
        self.statistics = statistics
        self.inner.restore(strip_location_scale(state))

    @property
    def independent(self) -> bool:
        return self.inner.independent

    @property
    def side_information(self) -> tuple[str, ...]:
        return self.inner.side_information

    def count_parameters(self) -> int | None:
        return self.inner.count_parameters()

    def step_networks(self) -> list[Any] | None:
        return self.inner.step_networks()
