"""Small splits under the keys of BenchPOTS."""

import numpy as np

WINDOW_COUNTS = {"train": 30, "val": 8, "test": 10}
WINDOW_LENGTH = 12
FEATURE_COUNT = 3


def make_splits(trial=0):
    """Return random walks with natural gaps, and with targets in the validation and test splits."""
    rng = np.random.default_rng(trial)
    splits = {}
    for prefix, count in WINDOW_COUNTS.items():
        shape = (count, WINDOW_LENGTH, FEATURE_COUNT)
        truth = np.where(rng.random(shape) < 0.1, np.nan, 100 + rng.integers(-8, 9, shape).cumsum(axis=1) / 4)
        splits[f"{prefix}_X"] = truth
        if prefix != "train":
            splits |= {f"{prefix}_X_ori": truth, f"{prefix}_X": np.where(rng.random(shape) < 0.3, np.nan, truth)}
    return splits


def make_optional_arrays():
    """Return every optional array for `make_splits`."""
    arrays = {"coordinates": np.arange(6.0).reshape(3, 2), "adjacency": 1 - np.eye(3), "feature_names": ["a", "b", "c"]}
    for year, (prefix, count) in enumerate(WINDOW_COUNTS.items(), 2020):
        hours = np.arange(count * WINDOW_LENGTH).reshape(count, -1)
        arrays |= {f"{prefix}_times": np.datetime64(f"{year}-01-01T00") + hours, f"{prefix}_y": np.arange(count)}
    return arrays
