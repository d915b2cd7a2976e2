"""The registry of built-in metrics. They are computed from samples, in float64, pooled over all targets."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from clwfbench.methods.crps import compute_ensemble_crps

VERSION = 1  # Increment it when a change alters a metric, so that stored rows are computed again.
QUANTILE_LEVELS = np.arange(1, 20) / 20
MEDIAN_INDEX = 9
CHUNK_SIZE = 2**21  # The number of values that are processed at once.


@dataclass(frozen=True)
class TargetStatistics:
    """What the metrics are computed from. Each array is (targets,) unless stated otherwise.

    Attributes:
        samples: (samples, targets).
        indices: The window, time and feature index of each target, in C order.
        pinball_loss: Twice the pinball loss, averaged over `QUANTILE_LEVELS`.
        interval_width: Of the central 90% prediction interval.
        coverage: The fraction of targets in the central 10%, 20%, ..., 90% intervals, (9,).
    """

    samples: np.ndarray
    truth: np.ndarray
    indices: tuple[np.ndarray, ...]
    median_error: np.ndarray
    mean_error: np.ndarray
    first_sample_error: np.ndarray
    crps: np.ndarray
    fair_crps: np.ndarray
    pinball_loss: np.ndarray
    interval_width: np.ndarray
    coverage: np.ndarray


@dataclass(frozen=True)
class Metric:
    """A built-in metric. `citations` are BibTeX keys of the bibliography in `reports/published`.

    Attributes:
        needs_several_samples: It is NaN for a deterministic method.
        needs_independent_samples: It is NaN for stratified or antithetic samples, for which it would be too low.
    """

    description: str
    compute: Callable[[TargetStatistics], float]
    citations: tuple[str, ...] = ()
    needs_several_samples: bool = False
    needs_independent_samples: bool = False


@dataclass(frozen=True)
class MetricResult:
    """The metrics of one draw of samples.

    Attributes:
        metrics: The value of each metric, by name.
        window_sums: For paired comparisons, each window's target count, absolute error and CRPS, (windows, 3).
        coverage: As in `TargetStatistics`.
    """

    metrics: dict[str, float]
    window_sums: np.ndarray
    coverage: np.ndarray


def _compute_mae(errors: np.ndarray) -> float:
    return np.abs(errors).mean()


def _compute_rmse(errors: np.ndarray) -> float:
    return np.sqrt(np.mean(errors**2))


def _compute_quantile_crps(statistics: TargetStatistics) -> float:
    return statistics.pinball_loss.sum() / np.abs(statistics.truth).sum() if statistics.truth.any() else np.nan


def _compute_energy_score(statistics: TargetStatistics) -> float:
    def score_window(samples: np.ndarray, truth: np.ndarray) -> float:
        mean_distance = np.linalg.norm(samples - truth, axis=1).mean()
        if len(samples) == 1:
            return mean_distance
        from scipy.spatial.distance import pdist

        return mean_distance - pdist(samples).sum() / len(samples) ** 2

    boundaries = np.flatnonzero(np.diff(statistics.indices[0])) + 1
    window_samples = np.split(statistics.samples, boundaries, axis=1)
    return float(np.mean(list(map(score_window, window_samples, np.split(statistics.truth, boundaries)))))


def _compute_variogram_score(statistics: TargetStatistics) -> float:
    samples = statistics.samples
    truth = statistics.truth
    window, time, feature = statistics.indices
    squared_errors = [np.empty(0)]
    for fixed_index, varying_index in (feature, time), (time, feature):
        order = np.lexsort((varying_index, fixed_index, window))
        neighbor_mask = (np.diff(window[order]) == 0) & (np.diff(fixed_index[order]) == 0)
        pairs = np.stack([order[:-1], order[1:]], axis=1)[neighbor_mask]
        for first, second in (chunk.T for chunk in np.array_split(pairs, samples.size // CHUNK_SIZE + 1)):
            expected = np.sqrt(np.abs(samples[:, first] - samples[:, second])).mean(axis=0)
            squared_errors.append((np.sqrt(np.abs(truth[first] - truth[second])) - expected) ** 2)
    pooled = np.concatenate(squared_errors)
    return float(pooled.mean()) if pooled.size else np.nan


METRICS = {
    "mae": Metric("Mean absolute error of the sample median", lambda stats: _compute_mae(stats.median_error)),
    "rmse": Metric("Root mean squared error of the sample median", lambda stats: _compute_rmse(stats.median_error)),
    "mse": Metric("Mean squared error of the sample median", lambda stats: float(np.mean(stats.median_error**2))),
    "mae_of_mean": Metric("Mean absolute error of the sample mean", lambda stats: _compute_mae(stats.mean_error)),
    "rmse_of_mean": Metric("Root mean squared error of the sample mean", lambda stats: _compute_rmse(stats.mean_error)),
    "mae_single": Metric(
        "Mean absolute error of the first sample", lambda stats: _compute_mae(stats.first_sample_error)
    ),
    "rmse_single": Metric(
        "Root mean squared error of the first sample", lambda stats: _compute_rmse(stats.first_sample_error)
    ),
    "crps": Metric(
        "Continuous ranked probability score of the ensemble",
        lambda stats: stats.crps.mean(),
        ("gneiting2007scoring",),
    ),
    "crps_fair": Metric(
        "CRPS without the bias of a small ensemble",
        lambda stats: stats.fair_crps.mean(),
        ("ferro2014fair",),
        needs_independent_samples=True,
    ),
    "crps_quantile": Metric(
        "Twice the pinball loss, averaged over the levels 0.05 to 0.95, relative to the sum of the absolute truth",
        _compute_quantile_crps,
        ("tashiro2021csdi",),
    ),
    "coverage_90": Metric(
        "Fraction of targets between the 5% and 95% sample quantiles",
        lambda stats: stats.coverage[-1],
        needs_several_samples=True,
    ),
    "width_90": Metric(
        "Mean distance between the 5% and 95% sample quantiles",
        lambda stats: stats.interval_width.mean(),
        needs_several_samples=True,
    ),
    "energy": Metric(
        "Energy score over a window's targets, averaged over windows", _compute_energy_score, ("gneiting2007scoring",)
    ),
    "variogram": Metric(
        "Variogram score of order 1/2, over each target and the next one in time and across features",
        _compute_variogram_score,
        ("scheuerer2015variogram",),
    ),
}
METRIC_NAMES = tuple(METRICS)


def _interpolate_quantiles(sorted_samples: np.ndarray) -> np.ndarray:
    position = QUANTILE_LEVELS * (len(sorted_samples) - 1)
    lower = sorted_samples[np.floor(position).astype(int)]
    upper = sorted_samples[np.ceil(position).astype(int)]
    return lower + (upper - lower) * (position % 1)[:, None]


def _compute_chunk_statistics(samples: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Return the per-target fields of `TargetStatistics` in their order, then one row for each interval's coverage."""
    sorted_samples = np.sort(samples, axis=0)
    quantiles = _interpolate_quantiles(sorted_samples)
    residuals = truth - quantiles
    errors = (residuals[MEDIAN_INDEX], truth - samples.mean(axis=0), truth - samples[0])
    pinball_loss = 2 * (residuals * (QUANTILE_LEVELS[:, None] - (residuals < 0))).mean(axis=0)
    covered_mask = (residuals[MEDIAN_INDEX - 1 :: -1] >= 0) & (residuals[MEDIAN_INDEX + 1 :] <= 0)
    interval_width = quantiles[-1] - quantiles[0]
    return np.stack(
        [*errors, *compute_ensemble_crps(sorted_samples, truth), pinball_loss, interval_width, *covered_mask]
    )


def _compute_statistics(samples: np.ndarray, truth: np.ndarray, target_mask: np.ndarray) -> TargetStatistics:
    size = max(1, CHUNK_SIZE // (len(samples) + 8 * len(QUANTILE_LEVELS)))  # Each level fills several arrays.
    chunks = [slice(start, start + size) for start in range(0, len(truth), size)]
    rows = np.concatenate([_compute_chunk_statistics(samples[:, chunk], truth[chunk]) for chunk in chunks], axis=1)
    coverage = rows[-MEDIAN_INDEX:].mean(axis=1)
    return TargetStatistics(samples, truth, np.nonzero(target_mask), *[*rows[:-MEDIAN_INDEX], coverage])


def compute_metrics(
    samples: np.ndarray, truth: np.ndarray, target_mask: np.ndarray, is_independent: bool = True
) -> MetricResult:
    """Compute all of `METRICS`.

    Args:
        samples: (samples, targets), with the targets in the C order of `target_mask`.
        truth: (targets,).
        target_mask: (windows, time, features), True at the targets.
        is_independent: Whether the samples were drawn independently of each other.

    Example:
        >>> compute_metrics(np.array([[1.0, 5.0]]), np.array([2.0, 2.0]), np.ones((1, 2, 1), bool)).metrics["mae"]
        2.0
    """
    samples = np.asarray(samples, np.float64)
    if not np.isfinite(samples).all():
        raise ValueError("samples must be finite")
    statistics = _compute_statistics(samples, np.asarray(truth, np.float64), target_mask)
    values = dict.fromkeys(METRICS, np.nan)
    for name, metric in METRICS.items():
        if (len(samples) > 1 or not metric.needs_several_samples) and (
            is_independent or not metric.needs_independent_samples
        ):
            values[name] = float(metric.compute(statistics))
    weights = (None, np.abs(statistics.median_error), statistics.crps)
    window_sums = [np.bincount(statistics.indices[0], column, len(target_mask)) for column in weights]
    return MetricResult(values, np.stack(window_sums, axis=1), statistics.coverage)
