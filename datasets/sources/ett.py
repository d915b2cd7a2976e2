"""Electricity transformer loads and temperature (Zhou et al., AAAI 2021), under two protocols."""

from collections.abc import Callable
from pathlib import Path

import pandas as pd

from clwfbench.datasets.core.task import DatasetSplits
from clwfbench.datasets.download import RemoteFiles, fetch_dataset
from clwfbench.datasets.protocols import series, tsi_bench, tslib

URL = "https://raw.githubusercontent.com/zhouhaoyi/ETDataset/1d16c8f4f943005d613b5bc962e9eeb06058cf07/ETT-small/{file}"
HASHES = {
    "ETTh1.csv": "f18de3ad269cef59bb07b5438d79bb3042d3be49bdeecf01c1cd6d29695ee066",
    "ETTh2.csv": "a3dc2c597b9218c7ce1cd55eb77b283fd459a1d09d753063f944967dd6b9218b",
    "ETTm1.csv": "6ce1759b1a18e3328421d5d75fadcb316c449fcd7cec32820c8dafda71986c9e",
    "ETTm2.csv": "db973ca252c6410a30d0469b13d696cf919648d0f3fd588c60f03fdbdbadd1fd",
}
HOUR_COUNT = 17_420
HOURS_PER_MONTH = 30 * 24
Loader = Callable[[int, Path | None], DatasetSplits]


def _make_loader(file_name: str, rows_per_hour: int, split_table: Callable[[pd.DataFrame], DatasetSplits]) -> Loader:
    def read_splits(directory: Path) -> DatasetSplits:
        table = pd.read_csv(directory / file_name, index_col="date", parse_dates=True)
        return split_table(series.validate_shape(table, HOUR_COUNT * rows_per_hour, 7))

    def load_splits(trial: int, data_dir: Path | None) -> DatasetSplits:
        return fetch_dataset(RemoteFiles("ett", {file_name: HASHES[file_name]}, (URL,)), read_splits, data_dir)

    return load_splits


def _make_tslib_loader(name: str, file_name: str, rows_per_hour: int) -> Loader:
    ends = [month_count * HOURS_PER_MONTH * rows_per_hour for month_count in (12, 16, 20)]
    return _make_loader(file_name, rows_per_hour, lambda table: tslib.split_series(name, table, *ends))


load_etth1 = _make_tslib_loader("etth1", "ETTh1.csv", 1)
load_etth2 = _make_tslib_loader("etth2", "ETTh2.csv", 1)
load_ettm1 = _make_tslib_loader("ettm1", "ETTm1.csv", 4)
load_ettm2 = _make_tslib_loader("ettm2", "ETTm2.csv", 4)
load_etth1_tsi = _make_loader(
    "ETTh1.csv", 1, lambda table: tsi_bench.split_series("etth1-tsi", table, "2017-09", "2018-02")
)
