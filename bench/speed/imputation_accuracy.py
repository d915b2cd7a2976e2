"""The accuracy of `impute` at its defaults, on real tables on which no default was tuned."""

import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

from clwfbench.bench.imputation.api import impute
from clwfbench.bench.speed.workloads import BenchmarkConfig
from clwfbench.datasets.download import RemoteFiles, fetch_dataset
from clwfbench.datasets.sources import beijing_air, ett, weather
from clwfbench.methods.gaps import compute_gap_lengths

HEADINGS = [
    "Table",
    "Rows × columns",
    "Error",
    "Geometric mean of columns",
    "Worst column",
    "90% coverage: gaps to 24 steps",
    "Longer gaps",
]
MAX_ROWS = 10_000
MASK_RATIO = 0.1
GAP_LENGTH_RANGES = ((1, 1), (2, 24), (25, 168))  # Each gets a third of the masked cells.
MAX_GAP_FRACTION = 1 / 30  # Of the rows.
MAX_SHORT_GAP = 24


def _load_ett(file_name: str, data_directory: Path | None) -> pd.DataFrame:
    remote = RemoteFiles("ett", {file_name: ett.HASHES[file_name]}, (ett.URL,))
    return fetch_dataset(
        remote, lambda path: pd.read_csv(path / file_name, index_col=0, parse_dates=True), data_directory
    )


def _read_weather(directory: Path) -> pd.DataFrame:
    with zipfile.ZipFile(directory / weather.ARCHIVE) as archive, archive.open("weather/weather.csv") as file:
        table = pd.read_csv(file, index_col="date", parse_dates=True, na_values=[-9999])
    return table[~table.index.duplicated()]


def _read_dingling(directory: Path) -> pd.DataFrame:
    (path,) = directory.glob("*Dingling*.csv")
    table = pd.read_csv(path)
    times = pd.to_datetime(table[["year", "month", "day", "hour"]])
    return table.set_index(times).drop(columns=["No", "year", "month", "day", "hour"]).select_dtypes("number")


def _load_vega(name: str) -> pd.DataFrame:
    from vega_datasets import local_data

    table = local_data(name)
    return table.set_index(pd.to_datetime(table.iloc[:, 0])).select_dtypes("number")


TABLES: dict[str, Callable[[Path | None], pd.DataFrame]] = {
    "ETTh2, first rows": lambda path: _load_ett("ETTh2.csv", path)[:MAX_ROWS],
    "ETTm1, last rows": lambda path: _load_ett("ETTm1.csv", path)[-MAX_ROWS:],
    "Weather, from row 20,001": lambda path: fetch_dataset(weather.REMOTE, _read_weather, path)[20_000:][:MAX_ROWS],
    "Beijing air, Dingling, last rows": lambda path: fetch_dataset(beijing_air.REMOTE, _read_dingling, path)[
        -MAX_ROWS:
    ],
    "Seattle weather": lambda path: _load_vega("seattle-weather"),
    "US employment": lambda path: _load_vega("us-employment"),
}


def mask_table(table: pd.DataFrame, seed: int = 0) -> pd.DataFrame:
    """Return `table` with MASK_RATIO of each column masked, in gaps of GAP_LENGTH_RANGES."""
    rng = np.random.default_rng(seed)
    mask = np.zeros(table.shape, bool)
    max_length = max(1, int(MAX_GAP_FRACTION * len(table)))
    for column in mask.T:
        for index, (shortest, longest) in enumerate(GAP_LENGTH_RANGES[::-1], 1):
            while column.mean() < MASK_RATIO * index / len(GAP_LENGTH_RANGES):
                length = min(int(rng.integers(shortest, longest + 1)), max_length)
                start = rng.integers(1, len(column) - length)
                column[start : start + length] = True
    return table.mask(mask)


def compute_error_ratios(table: pd.DataFrame, masked: pd.DataFrame, imputed: pd.DataFrame) -> tuple[float, pd.Series]:
    """Return the MAE over that of linear interpolation: of the standardized table, and of each column."""
    errors, linear_errors = (
        (estimate[table.columns] - table).abs().sum() / table.std()
        for estimate in (imputed, masked.interpolate(limit_direction="both"))
    )
    return errors.sum() / linear_errors.sum(), (errors / linear_errors)[linear_errors > 0]


def _format_coverage(table: pd.DataFrame, imputed: pd.DataFrame, mask: np.ndarray) -> str:
    low, high = (imputed[[f"{name}_q{level}" for name in table]].to_numpy() for level in (0.05, 0.95))
    above_mask = table.to_numpy() >= low - 1e-9
    below_mask = table.to_numpy() <= high + 1e-9
    covered_mask = np.where(low <= high, above_mask & below_mask, above_mask | below_mask)  # An angle may wrap.
    return f"{covered_mask[mask].mean():.0%}" if mask.any() else "-"


def measure_accuracy(config: BenchmarkConfig) -> Iterator[list[str]]:
    """Yield a row for each of TABLES, and their geometric means."""
    errors = []
    for name, load_table in TABLES.items():
        table = load_table(config.data_directory).astype(float)
        masked = mask_table(table)
        imputed = impute(masked, quantiles=[0.05, 0.95], device=config.device, quiet=True)
        error, column_errors = compute_error_ratios(table, masked, imputed)
        errors.append((error, stats.gmean(column_errors.clip(lower=0.01))))  # An identity gives an error of 0.
        target_mask = (masked.isna() & table.notna()).to_numpy()
        short_mask = compute_gap_lengths(masked.isna().to_numpy()[None])[0] <= MAX_SHORT_GAP
        coverages = [_format_coverage(table, imputed, target_mask & mask) for mask in (short_mask, ~short_mask)]
        ratios = [f"{value:.2f}" for value in (*errors[-1], column_errors.max())]
        yield [name, f"{len(table):,} × {table.shape[1]}", *ratios, *coverages]
    yield ["Geometric mean", "", *(f"{value:.2f}" for value in stats.gmean(errors)), "", "", ""]
