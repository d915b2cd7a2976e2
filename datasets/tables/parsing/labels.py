"""Columns of labels, such as series ids, as integer codes."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from clwfbench.datasets.tables.cell_patterns import to_text

MAX_TYPO_FRACTION = 0.05  # Of the rows of the label that a variant in case or punctuation is merged into.


@dataclass(frozen=True)
class LabelColumn:
    """`labels` are sorted, and `codes` has the index of each row's label."""

    codes: np.ndarray = field(repr=False)
    labels: list[str] = field(repr=False)

    @classmethod
    def from_cells(cls, cells: pd.Series) -> "LabelColumn":
        """A rare variant, such as `north.` among rows of `North`, gets the code of the common label."""
        codes, labels = pd.factorize(to_text(cells), sort=True)
        counts = np.bincount(codes)
        normalized = labels.str.normalize("NFKC").str.casefold().str.rstrip(".")
        common = pd.Series(counts).groupby(pd.factorize(normalized)[0]).transform("idxmax").to_numpy()
        merged = np.where(counts <= MAX_TYPO_FRACTION * counts[common], common, np.arange(len(labels)))
        kept, new_codes = np.unique(merged, return_inverse=True)
        return cls(new_codes[codes], labels[kept].tolist())


def combine_codes(row_count: int, *code_arrays: np.ndarray) -> np.ndarray:
    """Return one code for each combination of codes, in lexicographic order."""
    combined = np.zeros(row_count, np.int64)
    for codes in code_arrays:
        combined = pd.factorize(combined * (int(codes.max()) + 1) + codes, sort=True)[0]
    return combined


def count_restarts(times: np.ndarray) -> np.ndarray:
    """Return for each row how often the time has gone backwards up to it."""
    return np.r_[0, np.cumsum(times[1:] < times[:-1])]
