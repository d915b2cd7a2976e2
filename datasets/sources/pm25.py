"""PM2.5 at 36 Beijing stations (Yi et al., IJCAI 2016), under the protocol of CSDI."""

from pathlib import Path

import numpy as np
import pandas as pd

from clwfbench.datasets.core.task import DatasetSplits, Task
from clwfbench.datasets.core.windows import MaskedWindows, hash_arrays
from clwfbench.datasets.download import RemoteFiles, fetch_dataset
from clwfbench.datasets.protocols import csdi

TRUTH_FILE = "pm25_ground.txt"
MASKED_FILE = "pm25_missing.txt"
COORDINATES_FILE = "pm25_latlng.txt"
REMOTE = RemoteFiles(
    "pm25",
    {
        TRUTH_FILE: "8f77b738ae4c50621705a308e606e6229564ad7ad20358986bd6031355f0ab5f",
        MASKED_FILE: "3f991eab5bbc5e644e61360e6b71ce45179c86cf650b3bb9a53771d8f9953fe3",
        COORDINATES_FILE: "a7423dafe4ecdec5ba04b4b6b047a53df1b9c04aed0a2957f1c698761715d7c1",
    },
    (
        "https://raw.githubusercontent.com/LMZZML/PriSTI/8ba37cc1a84cf706e767ae071101b3f02c921c9a"
        "/data/pm25/SampleData/{file}",
        "https://www.microsoft.com/en-us/research/wp-content/uploads/2016/06/STMVL-Release.zip",
    ),
    optional=(COORDINATES_FILE,),
)


def read_tables(directory: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the ground truth (hours, stations), and the same table with NaN at the targets."""
    truth, masked = (pd.read_csv(directory / name, index_col=0).astype(float) for name in (TRUTH_FILE, MASKED_FILE))
    for table in truth, masked:
        if table.shape != (8759, 36):
            raise ValueError(f"expected 8,759 hours of 36 stations, found {table.shape[0]:,} of {table.shape[1]}")
        table.index = pd.to_datetime(table.index, format="%Y/%m/%d %H:%M:%S")
    target_count = (truth.notna() & masked.isna())[truth.index.month.isin(csdi.TEST_MONTHS)].to_numpy().sum()
    if target_count != 20434:
        raise ValueError(f"expected 20,434 test targets, found {target_count:,}")
    return truth, masked


def _read_coordinates(path: Path, stations: list[str]) -> np.ndarray | None:
    if not path.is_file():
        return None
    table = pd.read_csv(path, index_col="sensor_id", dtype={"sensor_id": str})
    return table.loc[stations, ["latitude", "longitude"]].to_numpy(float)


def _read_splits(directory: Path) -> tuple[DatasetSplits, np.ndarray, np.ndarray]:
    """Return the data set, and the predefined masks of its validation and test windows."""
    truth, masked = read_tables(directory)
    historical_windows = csdi.build_month_windows(truth, csdi.HISTORICAL_MONTHS, sliding=True)
    dataset = DatasetSplits(
        name="pm25",
        train=csdi.build_month_windows(truth, csdi.TRAIN_MONTHS, sliding=True),
        validation=csdi.build_month_windows(truth, csdi.VALIDATION_MONTHS),
        test=csdi.build_month_windows(truth, csdi.TEST_MONTHS),
        features=list(truth.columns),
        data_hash=hash_arrays(truth.to_numpy(), masked.to_numpy()),
        units="µg/m³",
        metric_scale=np.ones(truth.shape[1]),
        metric_offset=np.zeros(truth.shape[1]),
        natural_missing_mask=np.isnan(historical_windows.rows)[historical_windows.index],
        historical_windows=historical_windows,
        coordinates=_read_coordinates(directory / COORDINATES_FILE, list(truth.columns)),
    )
    validation_mask = csdi.build_month_windows(masked.isna(), csdi.VALIDATION_MONTHS).windows
    test_mask = csdi.build_month_windows(masked.isna(), csdi.TEST_MONTHS).windows
    return dataset, validation_mask, test_mask


def load_splits(trial: int, data_dir: Path | None) -> DatasetSplits:
    """Load the data set. All trials have the same splits."""
    return fetch_dataset(REMOTE, _read_splits, data_dir)[0]


def build_predefined_task(dataset: DatasetSplits, ratio: None, trial: int, data_dir: Path | None) -> Task:
    """Build the task whose targets are the cells that `TRUTH_FILE` has and `MASKED_FILE` lacks."""
    _, validation_mask, test_mask = fetch_dataset(REMOTE, _read_splits, data_dir)
    validation = MaskedWindows.from_mask(dataset.validation, validation_mask)
    test = MaskedWindows.from_mask(dataset.test, test_mask)
    return Task(dataset, "file", None, trial, validation, test, dataset.natural_missing_mask)
