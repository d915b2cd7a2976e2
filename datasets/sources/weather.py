"""Weather in Jena in 2020 (Max Planck Institute for Biogeochemistry), as Wu et al. prepared it."""

import zipfile
from pathlib import Path

import pandas as pd

from clwfbench.datasets.core.task import DatasetSplits
from clwfbench.datasets.download import RemoteFiles, fetch_dataset
from clwfbench.datasets.protocols import series, tslib

ARCHIVE = "weather.zip"
REMOTE = RemoteFiles(
    "weather",
    {ARCHIVE: "c2459c2abce68e58140a74e14eb3ff7a7f4d917d25da0a28a34571f8d733aba0"},
    (
        "https://raw.githubusercontent.com/aspire-zero/long_term_forecast_data"
        "/e9ac8b3ea5521219ece2b5d1baa7c09d4b6fd24a/{file}",
    ),
)
ROW_COUNT = 52_696


def _read_splits(directory: Path) -> DatasetSplits:
    """Keep the 81 training cells of -9999: published results use the standard deviations that they inflate."""
    with zipfile.ZipFile(directory / ARCHIVE) as archive, archive.open("weather/weather.csv") as file:
        table = pd.read_csv(file, index_col="date", parse_dates=True)
    # The file has lost the characters of three units.
    table.columns = [name.replace("\ufffdmol", "µmol").replace("\ufffd", "²") for name in table.columns]
    return tslib.split_series("weather", series.validate_shape(table, ROW_COUNT, 21), 36_887, 42_157, ROW_COUNT)


def load_splits(trial: int, data_dir: Path | None) -> DatasetSplits:
    """Load the data set. All trials have the same splits."""
    return fetch_dataset(REMOTE, _read_splits, data_dir)
