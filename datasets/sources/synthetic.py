"""A generated sensor network. Each window is one draw of a known Gaussian, so every conditional is known too."""

from functools import cache
from pathlib import Path

import numpy as np

from clwfbench.datasets.core.task import DatasetSplits
from clwfbench.datasets.core.windows import Windows, hash_arrays

SENSOR_COUNT = 8
HOUR_COUNT = 24


def _compute_distribution() -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and covariance of a flattened window: a field that is smooth in space and time, plus noise."""
    rng = np.random.default_rng(0)
    locations = rng.random((SENSOR_COUNT, 2))
    spatial_kernel = np.exp(-np.linalg.norm(locations[:, None] - locations, axis=-1) / 0.8)
    hours = np.arange(HOUR_COUNT)
    temporal_kernel = np.exp(-np.abs(hours[:, None] - hours) / 8)
    covariance = 25 * (np.kron(temporal_kernel, spatial_kernel) + 0.02 * np.eye(HOUR_COUNT * SENSOR_COUNT))
    return np.tile(rng.uniform(15, 25, SENSOR_COUNT), HOUR_COUNT), covariance


@cache
def _generate_splits() -> DatasetSplits:
    mean, covariance = _compute_distribution()
    rng = np.random.default_rng(1)
    noise = rng.standard_normal((1200, len(mean)))
    # Rounded, so that the data and its hash do not depend on the linear algebra library.
    values = (mean + noise @ np.linalg.cholesky(covariance).T).round(3).reshape(-1, HOUR_COUNT, SENSOR_COUNT)
    outage_start = rng.integers(-3, 4 * HOUR_COUNT, (len(values), 1, SENSOR_COUNT))
    hours_since_start = np.arange(HOUR_COUNT)[:, None] - outage_start
    values[(hours_since_start >= 0) & (hours_since_start < 4)] = np.nan
    train, validation, test = np.split(values, [1000, 1080])
    return DatasetSplits(
        name="synthetic",
        train=Windows.from_array(train),
        validation=Windows.from_array(validation),
        test=Windows.from_array(test),
        features=[f"sensor {index + 1}" for index in range(SENSOR_COUNT)],
        data_hash=hash_arrays(values),
        units="synthetic units",
        metric_scale=np.ones(SENSOR_COUNT),
        metric_offset=np.zeros(SENSOR_COUNT),
        natural_missing_mask=np.isnan(train),
        law=(mean, covariance),
    )


def load_splits(trial: int, data_dir: Path | None) -> DatasetSplits:
    """Generate the data set. All trials have the same splits."""
    return _generate_splits()
