"""Air quality and weather at 12 Beijing stations (Zhang et al. 2017), as TSI-Bench's BeijingAir."""

from pathlib import Path

import pandas as pd

from clwfbench.datasets.core.task import DatasetSplits
from clwfbench.datasets.download import RemoteFiles, fetch_dataset
from clwfbench.datasets.protocols import series, tsi_bench

FILE_TEMPLATE = "PRSA_Data_{station}_20130301-20170228.csv"
STATIONS = {  # In the benchmark's order, with the SHA-256 of each station's file.
    "Gucheng": "10ae48801ea55869fee56a48b885fb1127859c130551888d71673f34216ba951",
    "Huairou": "812dcbe848b3ba2c2d25731064797bff803c46eb0c602156a1fa044df136dc26",
    "Tiantan": "0743e34799cf1ee36195b73321b91baa5625276532e7263c588f68cdef3b4daa",
    "Changping": "a2e21402a6d95fb7043f87959e6e3dcbecb957aac356a6f8028a85b047c772e7",
    "Guanyuan": "59390fee3b032597b387491f5230e7edb90a8558e30217ebd6d9befbe669fbf9",
    "Nongzhanguan": "572cf87b65ef543cd55d3a711b28474def224a46b0ec3fc8add8aaf13b67a487",
    "Wanliu": "0b1a6d754a07f0def2f55434ddfa3870dcd0063b7f766a6f66b6c11bb05a377a",
    "Dongsi": "9c0020214425e5ee2a64d42f97a1f632e1d8f6b53ad50edd85a686cc7999f27e",
    "Wanshouxigong": "ab1d6a356d6997a45f6d657ad47de1e05a4a08d4a7015b38a329a90665ab74d0",
    "Aotizhongxin": "a94fbcfc71708b6ffdc033360163d91efb7f675e496f6b5860929aa96b96351b",
    "Dingling": "3d8dff81f18a80d9f455876a785642bffe1e9b9924ec1e6b7ce8cca790432eeb",
    "Shunyi": "520b59e4ead3b0cfe7f1ed673e30275de8441e999db6f413d5172d2277b8c15a",
}
REMOTE = RemoteFiles(
    "beijing_multisite",
    {FILE_TEMPLATE.format(station=station): sha256 for station, sha256 in STATIONS.items()},
    (
        "https://raw.githubusercontent.com/Peiris94-dev/Beijing-Multi-Site-Air-Quality-Analysis"
        "/0aa46c055fcca7da49ebac9329435ffe674b74c3/{file}",
    ),
)
TIME_COLUMNS = ["year", "month", "day", "hour"]
VARIABLES = ["PM2.5", "PM10", "SO2", "NO2", "CO", "O3", "TEMP", "PRES", "DEWP", "RAIN", "WSPM"]


def _read_station(directory: Path, station: str) -> pd.DataFrame:
    table = pd.read_csv(directory / FILE_TEMPLATE.format(station=station), usecols=TIME_COLUMNS + VARIABLES)
    return table[VARIABLES].set_index(pd.to_datetime(table[TIME_COLUMNS])).add_prefix(f"{station} ")


def _read_splits(directory: Path) -> DatasetSplits:
    table = pd.concat([_read_station(directory, station) for station in STATIONS], axis=1, sort=False)
    return tsi_bench.split_series("beijing-air", series.validate_shape(table, 35_064, 132), "2015-07", "2016-05")


def load_splits(trial: int, data_dir: Path | None) -> DatasetSplits:
    """Load the data set. All trials have the same splits."""
    return fetch_dataset(REMOTE, _read_splits, data_dir)
