"""What a network is conditioned on: the observed values, the task's covariates and, optionally, the kriging prior."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from clwfbench.datasets.core.windows import MaskedWindows, TrainingData
from clwfbench.methods.base import State, extract_section
from clwfbench.methods.gaussian.kriging_prior import KrigingPrior, PriorFeatures
from clwfbench.methods.preprocessing.scaling import Scaler
from clwfbench.methods.preprocessing.time_features import compute_fourier_features, select_periods

HARMONIC_COUNT = 2  # Of each period, among the calendar features.
# Keys of stored states.
PRIOR_PREFIX = "guide."
PERIODS_KEY = "guide.clock"
COORDINATES_KEY = "guide.places"
COVARIATE_PREFIX = "covariate."


@dataclass(frozen=True)
class Conditioning:
    """All that a network knows of a batch of windows. A covariate that the network has not declared is None.

    Attributes:
        given: The observed values in standard units, (windows, time, features), NaN where missing.
        times: `datetime64` on the CPU, (windows, time). None also if the data has no time stamps.
        calendar_features: Sines and cosines of the time of day, week and year, (windows, time,
            `blueprint.calendar_feature_count`). That count is 0 if the data has no time stamps.
        coordinates: Standardized, (features, `blueprint.coordinate_count`). That count is 0 if the data has none.
        static_covariates: The declared covariates that the data has and that are constant in time, by name, unscaled.
        prior: The kriging prior, if the setting `guide` is true.
    """

    given: Tensor
    times: np.ndarray | None = None
    calendar_features: Tensor | None = None
    coordinates: Tensor | None = None
    static_covariates: Mapping[str, Tensor] = field(default_factory=dict)
    prior: PriorFeatures | None = None

    @property
    def observed_mask(self) -> Tensor:
        """True where `given` has a value."""
        return ~self.given.isnan()

    def select_windows(self, index: slice) -> "Conditioning":
        """Return the conditioning of the windows at `index`."""
        prior = self.prior and PriorFeatures(*(tensor[index] for tensor in vars(self.prior).values()))
        times = None if self.times is None else self.times[index]
        calendar_features = None if self.calendar_features is None else self.calendar_features[index]
        return replace(self, given=self.given[index], times=times, calendar_features=calendar_features, prior=prior)


@dataclass(frozen=True)
class ConditioningConfig:
    """Which inputs a network receives besides the observed values."""

    covariate_names: Collection[str] = ()
    use_kriging_prior: bool = False


class Conditioner:
    """Builds the `Conditioning` of windows.

    Args:
        config: Which inputs to provide.
        state: Holds what `fit_state` returned for the same `config`.
        scaler: From the data's units to the network's.
        window_length: The time steps of a window.
        device: Where the tensors live.
    """

    def __init__(
        self, config: ConditioningConfig, state: State, scaler: Scaler, window_length: int, device: str
    ) -> None:
        self.device = device
        self.periods = state[PERIODS_KEY] if "times" in config.covariate_names else None
        self.coordinates = None
        if "coordinates" in config.covariate_names:
            self.coordinates = self._convert_to_tensor(state[COORDINATES_KEY])
        self.static_covariates = {
            name: self._convert_to_tensor(value) for name, value in extract_section(state, COVARIATE_PREFIX).items()
        }
        self.prior = None
        if config.use_kriging_prior:
            self.prior = KrigingPrior(extract_section(state, PRIOR_PREFIX), scaler, window_length, device)

    @staticmethod
    def fit_state(config: ConditioningConfig, train: TrainingData, validation: MaskedWindows | None) -> State:
        """Return the arrays from which a conditioner is built. Only the kriging prior needs `validation`."""
        covariates = train.static_covariates
        state = {COVARIATE_PREFIX + name: covariates[name] for name in config.covariate_names if name in covariates}
        if "times" in config.covariate_names:
            state[PERIODS_KEY] = select_periods(train.times)
        if "coordinates" in config.covariate_names:
            state[COORDINATES_KEY] = np.empty((train.rows.shape[1], 0))
            if train.coordinates is not None:
                state[COORDINATES_KEY] = Scaler.fit(train.coordinates).transform(train.coordinates)
        if config.use_kriging_prior:
            assert validation is not None
            state |= {PRIOR_PREFIX + key: value for key, value in KrigingPrior.fit_state(train, validation).items()}
        return state

    @property
    def calendar_feature_count(self) -> int:
        return 0 if self.periods is None else 2 * HARMONIC_COUNT * len(self.periods)

    @property
    def coordinate_count(self) -> int:
        return 0 if self.coordinates is None else self.coordinates.shape[1]

    @property
    def needs_cpu(self) -> bool:
        """Whether `build` does work on the CPU, which a CUDA graph cannot record."""
        return self.periods is not None or self.prior is not None

    def _convert_to_tensor(self, values: np.ndarray) -> Tensor:
        return torch.tensor(values, dtype=torch.float32, device=self.device)

    def build(self, given: Tensor, times: np.ndarray | None = None) -> Conditioning:
        """Return the conditioning of `given`, (windows, time, features) in standard units, at `times`."""
        prior = self.prior.compute_features(given, times) if self.prior else None
        if self.periods is None:
            return Conditioning(given, None, None, self.coordinates, self.static_covariates, prior)
        calendar = self._convert_to_tensor(
            compute_fourier_features(times, given.shape[:2], self.periods, HARMONIC_COUNT)
        )
        return Conditioning(given, times, calendar, self.coordinates, self.static_covariates, prior)
