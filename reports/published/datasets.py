"""The public data sets, identified by name and content hash."""

from dataclasses import dataclass
from functools import cache

from clwfbench.datasets.core.labels import parse_dataset_label
from clwfbench.reports.published import read_resource_rows


@dataclass(frozen=True)
class PublicDataset:
    """A built-in data set under its standard or another `window_length`."""

    name: str
    title: str
    window_length: int


@cache
def find_public_dataset(label: str, data_hash: str) -> PublicDataset | None:
    """Return the built-in data set of a result row, or None for a user's data.

    Args:
        label: The row's `dataset`.
        data_hash: The row's `data_hash`.
    """
    name, window_length = parse_dataset_label(label)
    for row in read_resource_rows("datasets.csv"):
        if (row["dataset"], row["data_hash"]) == (name, data_hash):
            title = f"{row['title']} (window {window_length})" if window_length else row["title"]
            return PublicDataset(name, title, window_length or int(row["window_length"]))
    return None
