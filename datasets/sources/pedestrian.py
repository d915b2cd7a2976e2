"""Days of hourly pedestrian counts (City of Melbourne; UCR archive 2018), as TSI-Bench's Pedestrian."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from clwfbench.datasets.core.task import DatasetSplits, Task
from clwfbench.datasets.core.windows import Windows, hash_arrays
from clwfbench.datasets.download import RemoteFiles, fetch_dataset
from clwfbench.datasets.protocols import series, tsi_bench

REMOTE = RemoteFiles(
    "pedestrian",
    {
        "MelbournePedestrian_TRAIN.tsv": "1e6ae5c4d8bb833a286583f1c6175e035150365cae03dd9e58c702712798c868",
        "MelbournePedestrian_TEST.tsv": "c1d765e1f69a5855fa593bc6141cfc05ba17c7f17b93c079e3e19061733d4406",
    },
    (
        "https://raw.githubusercontent.com/iwuqing/Time-Series-Classification-based-on-KNN"
        "/6f961db51e2633ba46524913177c518bd03bb843/data/MelbournePedestrian/{file}",
    ),
)
NAME = "pedestrian"
TRAIN_DAY_COUNT, VALIDATION_DAY_COUNT, TEST_DAY_COUNT = tsi_bench.MASK_CONFIGS[NAME].window_counts


def _read_days(directory: Path) -> list[np.ndarray]:
    """Return the counts (days, hours) of both files. Days that are -1 throughout are dropped; other -1 are values."""
    arrays = []
    day_counts = (TRAIN_DAY_COUNT + VALIDATION_DAY_COUNT, TEST_DAY_COUNT)
    for file_name, day_count in zip(REMOTE.files, day_counts, strict=True):
        days = pd.read_csv(directory / file_name, sep="\t", header=None, index_col=0)
        arrays.append(series.validate_shape(days[(days != -1).any(axis=1)], day_count, 24).to_numpy())
    return arrays


def _split_days(pattern: str, ratio: float, data_dir: Path | None) -> DatasetSplits:
    """Split the first file as TSI-Bench does under `pattern` and `ratio`, and standardize each hour of the day."""
    order = tsi_bench.replay_stream(pattern, ratio).day_order
    days, test_days = fetch_dataset(REMOTE, _read_days, data_dir)
    train_days = days[order[VALIDATION_DAY_COUNT:]]
    validation_days = days[order[:VALIDATION_DAY_COUNT]]

    def standardize_days(values: np.ndarray) -> Windows:
        return Windows.from_array(((values - train_days.mean(axis=0)) / train_days.std(axis=0))[..., None])

    train = standardize_days(train_days)
    return DatasetSplits(
        name=NAME,
        train=train,
        validation=standardize_days(validation_days),
        test=standardize_days(test_days),
        features=["pedestrians"],
        data_hash=hash_arrays(days, test_days),
        units=series.UNITS,
        metric_scale=np.ones(1),
        metric_offset=np.zeros(1),
        natural_missing_mask=np.isnan(train.windows),
    )


def load_splits(trial: int, data_dir: Path | None) -> DatasetSplits:
    """Load the data set, split as under `tsi-point` at 0.1."""
    return _split_days("point", 0.1, data_dir)


def _build_task(pattern: str, dataset: DatasetSplits, ratio: float, trial: int, data_dir: Path | None) -> Task:
    """Ignore `dataset`, since each pattern and ratio of the benchmark splits the days in its own way."""
    return tsi_bench.build_task(pattern, _split_days(pattern, ratio, data_dir), ratio, trial)


build_point_task = partial(_build_task, "point")
build_subsequence_task = partial(_build_task, "subsequence")
