"""Fits a `GaussianProcess` to training rows with gaps. Its hyperparameters minimize the validation MAE of its mean."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.cluster import hierarchy
from torch import Tensor

from clwfbench.datasets.core.windows import MaskedWindows, TrainingData
from clwfbench.methods.base import State
from clwfbench.methods.gaussian.process import HARMONIC_COUNT, MAX_RESIDUAL, GaussianProcess, apply_power_transform
from clwfbench.methods.preprocessing.interpolation import interpolate_linearly
from clwfbench.methods.preprocessing.scaling import Scaler
from clwfbench.methods.preprocessing.time_features import compute_fourier_features, select_periods

MAX_GROUP_SIZE = 144  # Features. The cost of a cell grows with the square of its group's size.
MAX_TRAINING_CELLS = 1_000_000  # Of one group.
MAX_VALIDATION_CELLS = 150_000
EM_STEP_COUNTS = (1, 1, 2, 4, 8)  # Between checks of whether stochastic EM still helps.
SHRINKAGES = (0.0, 0.003, 0.015, 0.06, 0.2, 0.5)
NUGGETS = (1e-4, 1e-3, 0.005, 0.02, 0.08, 0.3)
MIN_ROWS_PER_REGRESSOR = 10  # Training rows for each cell on which a value is regressed.
PROFILE_RIDGE = 20.0  # Shrinks Fourier coefficients that rest on few values toward zero.


def augment_validation(train: TrainingData, validation: MaskedWindows) -> MaskedWindows:
    """Subsample `validation`, and repeat it under the mask bank, as a few long gaps can dominate a small set."""
    max_windows = max(8, MAX_VALIDATION_CELLS // (train.length * min(MAX_GROUP_SIZE, train.rows.shape[1])))
    subset = validation.subsample_windows(max_windows)
    repeat_count = min(128, max_windows - len(subset.truth))
    if train.donors is None or not repeat_count:
        return MaskedWindows.from_ground_truth(subset.given, subset.truth, subset.times)
    original_index = np.arange(len(subset.truth))
    repeat_index = np.resize(original_index, repeat_count)
    masks = np.random.default_rng(0).choice(train.donors, repeat_count)
    given = np.concatenate([subset.given, np.where(masks, np.nan, subset.truth[repeat_index])])
    combined = subset.pick(np.r_[original_index, repeat_index])
    return MaskedWindows.from_ground_truth(given, combined.truth, combined.times)


def group_features(residuals: np.ndarray) -> np.ndarray:
    """Return each feature's group: the largest branches, of a clustering by correlation, within MAX_GROUP_SIZE."""
    feature_count = residuals.shape[1]
    groups = np.zeros(feature_count, int)
    if feature_count <= MAX_GROUP_SIZE:
        return groups
    rows = np.nan_to_num(residuals[:: -(-len(residuals) // 4096)])
    rows /= np.linalg.norm(rows, axis=0) + 1e-9
    distances = np.sqrt((1 - np.abs(rows.T @ rows)).clip(min=0))[np.triu_indices(feature_count, 1)]
    branches = [hierarchy.to_tree(hierarchy.linkage(distances, "ward"))]
    group_index = 0
    group_size = 0
    while branches:
        branch = branches.pop()
        if branch.count > MAX_GROUP_SIZE:
            branches += [branch.left, branch.right]
            continue
        if group_size + branch.count > MAX_GROUP_SIZE:
            group_index += 1
            group_size = 0
        groups[branch.pre_order()] = group_index
        group_size += branch.count
    return groups


def compute_markov_order(train: TrainingData, group_size: int, memory_cells: int) -> int:
    """Return the number of earlier rows on which a row of `group_size` features depends."""
    regressor_count = min(memory_cells, len(train.rows) / MIN_ROWS_PER_REGRESSOR)
    return min(train.length - 1, max(1, round(regressor_count / group_size)))


def _fit_profile(standardized: np.ndarray, fourier_features: np.ndarray) -> np.ndarray:
    """Return, for each feature, the ridge regression of its observed values on `fourier_features`."""
    profile = np.zeros((fourier_features.shape[1], standardized.shape[1]))
    gram = fourier_features.T @ fourier_features + PROFILE_RIDGE * np.eye(fourier_features.shape[1])
    for feature, values in enumerate(standardized.T):
        at_missing = fourier_features[np.isnan(values)]
        moments = np.nan_to_num(values).clip(-4, 4) @ fourier_features
        profile[:, feature] = np.linalg.solve(gram - at_missing.T @ at_missing, moments)
    return profile


def _estimate_lag_covariance(windows: Tensor, markov_order: int, is_robust: bool) -> np.ndarray:
    """Of `markov_order` + 1 consecutive rows. If `is_robust`, a sample with a large innovation has less weight."""
    samples = windows.unfold(1, markov_order + 1, 1).transpose(2, 3).flatten(2).flatten(0, 1)
    covariance = samples.T @ samples / len(samples)
    if not is_robust:
        return covariance.numpy()
    factor = torch.linalg.cholesky(covariance + NUGGETS[0] * torch.eye(len(covariance)))
    innovation = (samples @ factor.inverse()[-windows.shape[2] :].T).square().mean(1, keepdim=True)
    weights = (innovation / (innovation.mean() + 1e-12) + 0.1).rsqrt()
    return (samples.T @ (weights * samples) / weights.sum()).numpy()


@dataclass(frozen=True)
class ProcessEstimate:
    """A candidate process, with the training windows from which it is re-estimated."""

    base_state: State  # All of a process except its lag covariances.
    windows: Tensor  # Residuals of training windows, NaN where missing.
    imputed_windows: Tensor
    markov_order: int
    lag_covariances: tuple[np.ndarray, ...] = ()
    shrinkage: float = SHRINKAGES[2]  # Of the covariances between different features, toward zero.
    nugget: float = NUGGETS[1]  # The variance of white noise.

    @classmethod
    def from_interpolation(
        cls, train: TrainingData, power: float, periods: np.ndarray, memory_cells: int
    ) -> "ProcessEstimate":
        """Estimate from linearly interpolated windows. A row depends on about `memory_cells` cells before it."""
        rows = apply_power_transform(train.rows, power)
        scaler = Scaler.fit(rows)
        standardized = scaler.transform(rows)
        fourier_features = compute_fourier_features(train.times, rows.shape[:1], periods, HARMONIC_COUNT)
        profile = _fit_profile(standardized, fourier_features)
        residuals = (standardized - fourier_features @ profile).clip(-MAX_RESIDUAL, MAX_RESIDUAL)
        groups = group_features(residuals)
        group_size = int(np.bincount(groups).max())
        markov_order = compute_markov_order(train, group_size, memory_cells)
        covering_count = 2 * len(rows) // (train.length - markov_order)  # These windows hold each sample about twice.
        window_count = max(1, min(covering_count, MAX_TRAINING_CELLS // (train.length * group_size)))
        windows = replace(train, rows=residuals).subsample_windows(window_count)
        state = scaler.state() | {"power": np.array(power), "periods": periods, "profile": profile, "group": groups}
        imputed = torch.tensor(interpolate_linearly(windows)).nan_to_num()
        return cls(state, torch.tensor(windows), imputed, markov_order).estimate_covariances()

    def estimate_covariances(self, is_robust: bool = False) -> "ProcessEstimate":
        """Return a copy with the lag covariances of `imputed_windows`."""
        groups = self.base_state["group"]
        covariances = tuple(
            _estimate_lag_covariance(self.imputed_windows[..., groups == index], self.markov_order, is_robust)
            for index in range(groups.max() + 1)
        )
        return replace(self, lag_covariances=covariances)

    def run_em_step(self, generator: torch.Generator) -> "ProcessEstimate":
        """Return the next estimate of stochastic EM. The last imputation's errors decay, so it needs no shrinkage."""
        noise = torch.randn(1, *self.windows.shape, generator=generator, dtype=torch.float64)
        process = replace(self, shrinkage=0, nugget=NUGGETS[0]).build_process()
        posterior = process.compute_posterior(self.windows, noise, with_std=False)
        return replace(self, imputed_windows=posterior.mean + posterior.errors[0]).estimate_covariances()

    def build_process(self) -> GaussianProcess:
        state = dict(self.base_state)
        for index, covariance in enumerate(self.lag_covariances):
            feature = np.arange(len(covariance)) % (len(covariance) // (self.markov_order + 1))
            taper = np.where(feature[:, None] == feature, 1, 1 - self.shrinkage)
            state[f"stretch{index}"] = taper * covariance + self.nugget * np.eye(len(covariance))
        return GaussianProcess(state, self.windows.shape[1], "cpu")


def _select_by_early_stopping(
    initial: ProcessEstimate, candidates: Iterable[ProcessEstimate], compute_error: Callable[[ProcessEstimate], float]
) -> ProcessEstimate:
    """Return the last estimate before the error stops falling."""
    best = initial
    min_error = compute_error(initial)
    for candidate in candidates:
        error = compute_error(candidate)
        if error >= min_error:
            break
        best = candidate
        min_error = error
    return best


def _iterate_em_estimates(estimate: ProcessEstimate) -> Iterator[ProcessEstimate]:
    generator = torch.Generator().manual_seed(0)
    for step_count in EM_STEP_COUNTS if estimate.windows.isnan().any() else ():
        for _ in range(step_count):
            estimate = estimate.run_em_step(generator)
        yield estimate


def fit_process(train: TrainingData, validation: MaskedWindows, memory_cells: int) -> GaussianProcess:
    """Fit a process in which a row depends on about `memory_cells` cells before it.

    The power transform, the periods, the EM steps, the shrinkage and the nugget are selected on all of `validation`.
    """
    scaler = Scaler.fit(train.rows)
    given = validation.given
    truth = scaler.transform(validation.truth)[validation.target]

    def compute_error(estimate: ProcessEstimate) -> float:
        process = estimate.build_process()
        mean = process.compute_mean(validation.times, given.shape)
        residuals = process.compute_residuals(process.convert_to_tensor(given), mean)
        imputed = process.compute_values(process.compute_posterior(residuals, with_std=False).mean, mean).numpy()
        return float(np.abs(scaler.transform(imputed)[validation.target] - truth).mean())

    def select_regularization(estimate: ProcessEstimate) -> ProcessEstimate:
        shrunk = min((replace(estimate, shrinkage=shrinkage) for shrinkage in SHRINKAGES), key=compute_error)
        noisier = (replace(shrunk, nugget=nugget) for nugget in NUGGETS[1:])
        return _select_by_early_stopping(replace(shrunk, nugget=NUGGETS[0]), noisier, compute_error)

    periods = select_periods(train.times)
    powers = (1.0, 0.5) if (np.nan_to_num(train.rows) >= 0).all() else (1.0,)
    aperiodic = (ProcessEstimate.from_interpolation(train, power, periods[:0], memory_cells) for power in powers)
    best = min(aperiodic, key=compute_error)
    power = float(best.base_state["power"])
    periodic = (
        ProcessEstimate.from_interpolation(train, power, periods[: count + 1], memory_cells)
        for count in range(len(periods))
    )
    best = select_regularization(min([best, *periodic], key=compute_error))
    best = _select_by_early_stopping(best, _iterate_em_estimates(best), compute_error)
    best = min(best, best.estimate_covariances(is_robust=True), key=compute_error)
    return select_regularization(best).build_process()
