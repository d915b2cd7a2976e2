"""A gas sensor device in an Italian city (De Vito et al. 2008), as TSI-Bench's ItalyAir."""

import zipfile
from pathlib import Path

import pandas as pd

from clwfbench.datasets.core.task import DatasetSplits
from clwfbench.datasets.download import RemoteFiles, fetch_dataset
from clwfbench.datasets.protocols import series, tsi_bench

ARCHIVE = "air+quality.zip"
REMOTE = RemoteFiles(
    "italy_air",
    {ARCHIVE: "d4a64013fb385288a8a48d9d193ca7079b2e1bbddf6f8d458feb8c08ab2b8a2a"},
    ("https://raw.githubusercontent.com/mayyahsor/air_quality/bbcde36ccb2400b997bbc2edaf0c93e14a06840d/{file}",),
)


def _read_splits(directory: Path) -> DatasetSplits:
    """The sentinel -200 counts as a value, as it does in the published results."""
    with zipfile.ZipFile(directory / ARCHIVE) as archive, archive.open("AirQualityUCI.csv") as file:
        table = pd.read_csv(file, sep=";", decimal=",", usecols=range(15)).dropna(how="all")
    table.index = pd.to_datetime(table.pop("Date") + " " + table.pop("Time"), format="%d/%m/%Y %H.%M.%S")
    table = series.validate_shape(table, 9357, 13)
    return tsi_bench.split_series("italy-air", table, table.index[5615], table.index[5615 + 1871])


def load_splits(trial: int, data_dir: Path | None) -> DatasetSplits:
    """Load the data set. All trials have the same splits."""
    return fetch_dataset(REMOTE, _read_splits, data_dir)
