"""A user's data with fixed splits, as arrays under the keys of BenchPOTS. docs/arrays.md describes the format."""

import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from clwfbench.datasets.core.covariates import FEATURE_COVARIATE_SHAPES
from clwfbench.datasets.core.errors import DataError, suggest_name
from clwfbench.datasets.core.task import DatasetSplits, Task
from clwfbench.datasets.core.windows import MaskedWindows, Windows, hash_arrays
from clwfbench.datasets.masking import generation
from clwfbench.datasets.masking.resizing import MAX_HISTORICAL_WINDOWS, resize_dataset, transfer_mask
from clwfbench.datasets.registry import PREDEFINED_PATTERN

UNITS = "array units"
PREFIXES = {"train": "train", "validation": "val", "test": "test"}  # Of the keys of each split.
REQUIRED_KEYS = ("train_X", "val_X", "test_X")
KEYS = (
    *REQUIRED_KEYS,
    *(f"{prefix}_{suffix}" for prefix in ("val", "test") for suffix in ("X_ori", "X_indicating_mask")),
    *(f"{prefix}_{suffix}" for prefix in PREFIXES.values() for suffix in ("times", "y")),
    *FEATURE_COVARIATE_SHAPES,
    *("feature_names", "n_steps", "n_features"),
)
# Further arrays that BenchPOTS returns.
UNUSED_KEYS = (
    *("train_X_ori", "train_X_indicating_mask"),
    *(f"{prefix}_{suffix}" for prefix in PREFIXES.values() for suffix in ("ICUType", "anomaly_y")),
)


@dataclass(frozen=True)
class ArraySplits:
    """A user's splits.

    Attributes:
        dataset: Its validation and test windows hold the ground truth.
        validation_mask, test_mask: The predefined targets, in the shape of those windows; or None without `X_ori`.
        notes: What was read, for the log.
    """

    dataset: DatasetSplits
    validation_mask: np.ndarray | None
    test_mask: np.ndarray | None
    notes: list[str]

    def with_window_length(self, length: int | None) -> "ArraySplits":
        """Return the same splits and targets in windows of `length` time steps."""
        dataset = resize_dataset(self.dataset, length)
        validation_mask, test_mask = (
            None if mask is None else transfer_mask(mask, getattr(self.dataset, split), getattr(dataset, split))
            for mask, split in ((self.validation_mask, "validation"), (self.test_mask, "test"))
        )
        return replace(self, dataset=dataset, validation_mask=validation_mask, test_mask=test_mask)

    def build_predefined_task(self, trial: int) -> Task:
        """Build the task whose targets are the cells that `test_X_ori` has and `test_X` lacks."""
        dataset = self.dataset
        if self.test_mask is None:
            raise DataError(
                f"the pattern {PREDEFINED_PATTERN!r} needs targets in {dataset.name}: cells that test_X_ori has and "
                "test_X lacks"
            )
        if self.validation_mask is None:
            validation = generation.mask_mixed_validation_split(dataset, trial)
        else:
            validation = MaskedWindows.from_mask(dataset.validation, self.validation_mask)
        test = MaskedWindows.from_mask(dataset.test, self.test_mask)
        mask_bank = generation.build_mixed_mask_bank(dataset, trial)
        return Task(dataset, PREDEFINED_PATTERN, None, trial, validation, test, mask_bank)


def _is_array(arrays: Mapping[str, Any], key: str) -> bool:
    """Return False for metadata, such as a number, a string or a pickled scaler."""
    try:
        return _read_array(arrays, key).ndim > 0
    except DataError:
        return False


def _check_keys(arrays: Mapping[str, Any]) -> None:
    keys = list(arrays)
    for key in keys:
        if key not in KEYS and key not in UNUSED_KEYS and _is_array(arrays, key):
            # The same words in another order, as in scikit-learn's X_train.
            matches = [valid for valid in KEYS if set(valid.lower().split("_")) == set(str(key).lower().split("_"))]
            hint = suggest_name(matches[0] if matches else str(key), [valid for valid in KEYS if valid not in keys])
            raise DataError(f"unknown key {key!r}{hint}")
    if missing_keys := [key for key in REQUIRED_KEYS if key not in keys]:
        raise DataError(
            f"the key {missing_keys[0]!r} is missing; {', '.join(REQUIRED_KEYS)} are required, and it has "
            f"{', '.join(map(str, keys)) or 'no keys'}"
        )


def convert_to_numpy(value: Any) -> np.ndarray:
    """Return an array, nested list or torch tensor as a NumPy array. Masked entries of a masked array become NaN."""
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        value = value.double() if value.is_floating_point() else value  # NumPy has no bfloat16.
    return np.ma.filled(value.astype(float), np.nan) if np.ma.isMaskedArray(value) else np.asarray(value)


def _read_array(arrays: Mapping[str, Any], key: str, shape: tuple[int | str, ...] | None = None) -> np.ndarray:
    """A string in `shape` names an axis of any positive size."""
    try:
        array = convert_to_numpy(arrays[key])
    except (ValueError, TypeError, OSError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise DataError(f"{key} cannot be read as an array without running code: {error}") from error
    if shape is not None and not (
        array.ndim == len(shape)
        and all(
            size > 0 if isinstance(axis, str) else size == axis for size, axis in zip(array.shape, shape, strict=True)
        )
    ):
        hint = "; for one feature, add an axis with array[..., None]" if (array.ndim, len(shape)) == (2, 3) else ""
        raise DataError(f"{key} has the shape {array.shape}, expected ({', '.join(map(str, shape))}){hint}")
    return array


def _read_numbers(arrays: Mapping[str, Any], key: str, shape: tuple[int | str, ...]) -> np.ndarray:
    array = _read_array(arrays, key, shape)
    if array.dtype.kind not in "biuf":
        raise DataError(f"{key} has the dtype {array.dtype}, expected real numbers with NaN where missing")
    if np.isinf(array).any():
        raise DataError(f"{key} is infinite at {_format_first_index(np.isinf(array))}; use NaN for a missing value")
    return np.array(array, np.float64, order="C")


def _format_first_index(mask: np.ndarray) -> str:
    return f"index {np.argwhere(mask)[0].tolist()}"


def _read_times(arrays: Mapping[str, Any], key: str, shape: tuple[int, ...]) -> np.ndarray:
    times = _read_array(arrays, key, shape)
    if times.dtype.kind not in "MUSO":
        raise DataError(
            f"{key} has the dtype {times.dtype}, expected datetime64; convert seconds since 1970 with "
            '.astype("datetime64[s]")'
        )
    try:
        return times.astype("datetime64[ms]")
    except (ValueError, TypeError) as error:
        raise DataError(f"{key} must hold datetime64 values or ISO 8601 strings: {error}") from error


def _read_ground_truth(
    arrays: Mapping[str, Any], prefix: str, given: np.ndarray
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the values of a validation or test split, and its target mask if it has targets."""
    key = f"{prefix}_X_ori"
    mask_key = f"{prefix}_X_indicating_mask"
    if key not in arrays:
        if mask_key in arrays:
            raise DataError(f"{mask_key} needs the ground truth in {key}")
        return given, None
    truth = _read_numbers(arrays, key, given.shape)
    # The two may have been saved in different precisions.
    mismatch_mask = ~np.isnan(given) & ~np.isclose(given, truth, rtol=1e-5, atol=1e-8)
    if mismatch_mask.any():
        raise DataError(
            f"{key} differs from {prefix}_X in {mismatch_mask.sum():,} cells that {prefix}_X has, first at "
            f"{_format_first_index(mismatch_mask)}: {truth[mismatch_mask][0]:g} and {given[mismatch_mask][0]:g}. They "
            f"must have the same units and order, with NaN in {prefix}_X at the targets"
        )
    target_mask = np.isnan(given) & ~np.isnan(truth)
    if mask_key in arrays:  # Older releases of BenchPOTS put 0 in `X_ori` where the truth is unknown.
        indicating_mask = _read_numbers(arrays, mask_key, given.shape) > 0
        if (indicating_mask & ~target_mask).any():
            index = _format_first_index(indicating_mask & ~target_mask)
            raise DataError(f"{mask_key} marks {index}, which {prefix}_X has or {key} lacks")
        target_mask = indicating_mask
    return np.where(target_mask, truth, given), target_mask if target_mask.any() else None


def _read_covariates(arrays: Mapping[str, Any], feature_count: int) -> dict[str, Any]:
    covariates = {}
    for key, shape in FEATURE_COVARIATE_SHAPES.items():
        if key in arrays:
            array = _read_numbers(arrays, key, tuple(feature_count if size == "features" else size for size in shape))
            if np.isnan(array).any():
                raise DataError(f"{key} is NaN at {_format_first_index(np.isnan(array))}")
            covariates[key] = array
    if (covariates.get("adjacency", np.empty(0)) < 0).any():
        raise DataError(f"adjacency is negative at {_format_first_index(covariates['adjacency'] < 0)}")
    return covariates


def _has_all_or_none(arrays: Mapping[str, Any], suffix: str) -> bool:
    """Return whether every split has an array with this suffix. It is an error if only some have."""
    keys = [f"{prefix}_{suffix}" for prefix in PREFIXES.values()]
    missing_keys = [key for key in keys if key not in arrays]
    if 0 < len(missing_keys) < len(keys):
        raise DataError(f"the key {missing_keys[0]!r} is missing; give all of {', '.join(keys)} or none")
    return not missing_keys


def _check_splits(values: Mapping[str, np.ndarray], features: list[str]) -> list[str]:
    """Reject splits that cannot give a valid result, and return notes on doubtful ones."""
    for split, array in values.items():
        if np.isnan(array).all():
            raise DataError(f"{PREFIXES[split]}_X is NaN everywhere")
    unobserved_mask = np.isnan(values["train"]).all(axis=(0, 1))
    if unobserved_mask.any():
        raise DataError(f"train_X has no value of {features[unobserved_mask.argmax()]!r}; drop that feature")
    notes = []
    # Constant windows, such as a sensor's zeros at night, repeat by nature.
    test_windows = [window for window in values["test"] if len(np.unique(window)) > len(features) + 1]
    test_hashes = [hash_arrays(window) for window in test_windows]
    for split in "train", "validation":
        known_hashes = {hash_arrays(window) for window in values[split]}
        if count := sum(window_hash in known_hashes for window_hash in test_hashes):
            message = f"{count:,} of the {len(values['test']):,} test windows are also in {PREFIXES[split]}_X"
            if 2 * count > len(test_hashes):
                raise DataError(f"{message}, so methods would see the test targets; use disjoint splits")
            notes.append(f"Warning: {message}.")
    return notes


def _build_splits(arrays: Mapping[str, Any], name: str) -> ArraySplits:
    _check_keys(arrays)
    values = {"train": _read_numbers(arrays, "train_X", ("windows", "time", "features"))}
    _, length, feature_count = values["train"].shape
    if length < 2:
        raise DataError(f"train_X has the shape {values['train'].shape}, and a window needs 2 time steps on axis 1")
    for key, size in ("n_steps", length), ("n_features", feature_count):
        if key in arrays and _read_array(arrays, key).ravel().tolist() != [size]:
            raise DataError(
                f"{key} is {arrays[key]}, but train_X is {values['train'].shape}: (windows, time, features)"
            )
    masks = {}
    for split in "validation", "test":
        given = _read_numbers(arrays, f"{PREFIXES[split]}_X", ("windows", length, feature_count))
        values[split], masks[split] = _read_ground_truth(arrays, PREFIXES[split], given)
    features = [f"feature {index}" for index in range(feature_count)]
    if "feature_names" in arrays:
        features = _read_array(arrays, "feature_names", (feature_count,)).astype(str).tolist()
    warnings = _check_splits(values, features)
    has_times = _has_all_or_none(arrays, "times")
    has_labels = _has_all_or_none(arrays, "y")
    windows = {}
    labels = {}
    for split, prefix in PREFIXES.items():
        times = _read_times(arrays, f"{prefix}_times", values[split].shape[:2]) if has_times else None
        windows[split] = Windows.from_array(values[split], times)
        if has_labels:
            labels[split] = _read_array(arrays, f"{prefix}_y").copy()
            if labels[split].shape[:1] != values[split].shape[:1]:
                raise DataError(f"{prefix}_y has the shape {labels[split].shape}, expected {len(values[split])} labels")
    target_masks = [mask for mask in masks.values() if mask is not None]
    dataset = DatasetSplits(
        name=name,
        train=windows["train"],
        validation=windows["validation"],
        test=windows["test"],
        features=features,
        data_hash=hash_arrays(np.array([array.shape for array in values.values()]), *values.values(), *target_masks),
        units=UNITS,
        metric_scale=np.ones(feature_count),
        metric_offset=np.zeros(feature_count),
        natural_missing_mask=np.isnan(windows["train"].subsample_windows(MAX_HISTORICAL_WINDOWS)),
        labels=labels,
        **_read_covariates(arrays, feature_count),
    )
    notes = [*_describe_splits(dataset, masks, [str(key) for key in arrays if key not in KEYS]), *warnings]
    return ArraySplits(dataset, masks["validation"], masks["test"], notes)


def _describe_splits(
    dataset: DatasetSplits, masks: Mapping[str, np.ndarray | None], unused_keys: list[str]
) -> list[str]:
    counts = ", ".join(f"{len(getattr(dataset, split).starts):,} {split}" for split in PREFIXES)
    notes = [f"Windows of {dataset.train.length} time steps and {len(dataset.features)} features: {counts}."]
    for split, mask in masks.items():
        key = f"{PREFIXES[split]}_X_ori"
        notes.append(
            f"No targets in {key}: a pattern masks the {split} split."
            if mask is None
            else f"{key} has {mask.sum():,} targets."
        )
    if covariates := ["times"] * (dataset.train.times is not None) + list(dataset.static_covariates):
        notes.append(f"Covariates: {', '.join(covariates)}.")
    return notes + [f"Not used: {', '.join(unused_keys)}."] * bool(unused_keys)


def read_arrays(arrays: Mapping[str, Any], name: str, origin: str) -> ArraySplits:
    """Validate a user's splits, and return copies of them as the data set `name`.

    Args:
        arrays: `train_X`, `val_X` and `test_X` as (windows, time, features), and optionally any other of `KEYS`.
        origin: The file or loader, for error messages.

    Example:
        >>> windows = np.random.default_rng(0).normal(size=(30, 8, 2))
        >>> splits = read_arrays({"train_X": windows[:20], "val_X": windows[20:25], "test_X": windows[25:]}, "a", "a")
        >>> splits.dataset.test.windows.shape
        (5, 8, 2)
    """
    if not isinstance(arrays, Mapping):
        raise DataError(f"{origin} gave a {type(arrays).__name__}, expected a dict with {', '.join(REQUIRED_KEYS)}")
    try:
        return _build_splits(arrays, name)
    except DataError as error:
        raise DataError(f"{origin}: {error}") from None


def read_archive(path: Path, name: str) -> ArraySplits:
    """Read a user's splits from an `.npz` file, as `read_arrays` does. No pickle in it is loaded."""
    if not path.is_file():
        raise DataError(f"there is no file {path}")
    with path.open("rb") as file:
        try:
            archive = np.lib.npyio.NpzFile(file, allow_pickle=False)
        except zipfile.BadZipFile as error:
            raise DataError(f"{path} is not a complete .npz archive, as `numpy.savez` writes it: {error}") from error
        if "arr_0" in archive:
            raise DataError(f"{path} has arrays without keys; save a dict with numpy.savez(path, **splits)")
        return read_arrays(archive, name, str(path))
