"""The per-window error sums behind paired comparisons. They are small enough to publish beside the rows."""

import io
from dataclasses import dataclass

import numpy as np
import pandas as pd

from clwfbench.reports.csv_format import encode_csv

SUMS_FILE_NAME = "sums.csv"
MAX_WINDOW_GROUPS = 100
SUMMED_COLUMNS = ("targets", "mae", "crps")


@dataclass(frozen=True)
class WindowSums:
    """The sums of one evaluation.

    Attributes:
        windows_hash: Equal for evaluations on the same test windows.
        by_group: For each of SUMMED_COLUMNS, its sum over the targets of each group of adjacent windows: (groups,).
    """

    windows_hash: int
    by_group: dict[str, np.ndarray]

    @classmethod
    def from_array(cls, window_sums: np.ndarray, windows_hash: int) -> "WindowSums":
        """Pool `window_sums`, of shape (windows, 3), into at most MAX_WINDOW_GROUPS groups."""
        group_count = min(MAX_WINDOW_GROUPS, len(window_sums))
        size, remainder = divmod(len(window_sums), group_count)
        indices = np.arange(group_count)
        columns = np.add.reduceat(window_sums, size * indices + np.minimum(indices, remainder)).T
        return cls(windows_hash, dict(zip(SUMMED_COLUMNS, columns, strict=True)))


def encode_sums(sums: dict[str, WindowSums]) -> bytes:
    """Return the content of sums.csv for `sums`, which are by evaluation key."""

    def format_values(values: np.ndarray) -> str:
        return " ".join(map("{:.7g}".format, values.tolist()))

    rows = [
        [key, item.windows_hash, *(format_values(item.by_group[name]) for name in SUMMED_COLUMNS)]
        for key, item in sorted(sums.items())
    ]
    return encode_csv(pd.DataFrame(rows, columns=["key", "windows", *SUMMED_COLUMNS]))


def decode_sums(content: bytes) -> dict[str, WindowSums]:
    """Invert `encode_sums`."""
    names = ["key", "windows", *SUMMED_COLUMNS]
    rows = pd.read_csv(io.BytesIO(content), dtype=str, usecols=names, keep_default_na=False)
    sums = {}
    for row in rows.to_dict("records"):
        columns = np.array([row[name].split() for name in SUMMED_COLUMNS], float)
        sums[row["key"]] = WindowSums(int(row["windows"]), dict(zip(SUMMED_COLUMNS, columns, strict=True)))
    return sums
