"""Splits under the keys of BenchPOTS, as researchers save them."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from user_splits import make_optional_arrays, make_splits

from clwfbench.datasets.arrays import read_archive, read_arrays
from clwfbench.datasets.core.errors import DataError

SPLITS = make_splits()
OPTIONAL = make_optional_arrays()
TARGET_MASK = np.isnan(SPLITS["test_X"]) & ~np.isnan(SPLITS["test_X_ori"])


def build_task(arrays):
    return read_arrays(arrays, "mine", "mine").build_predefined_task(0)


def get_hashes(task):
    return task.dataset.data_hash, task.training_hash, task.test_hash


def test_methods_receive_exactly_x_and_the_targets_are_what_only_x_ori_has():
    task = build_task(SPLITS | {"train_X_ori": np.zeros((30, 12, 3))})
    train, validation = task.fit_inputs
    for actual, key in (train.windows, "train_X"), (validation.given, "val_X"), (task.test.given, "test_X"):
        np.testing.assert_array_equal(actual, SPLITS[key])
    np.testing.assert_array_equal(task.test.target, TARGET_MASK)
    np.testing.assert_array_equal(task.test.truth, SPLITS["test_X_ori"])


def convert_to_tensor(array):
    import torch

    return torch.tensor(array, requires_grad=True)


@pytest.mark.parametrize(
    "convert",
    [
        lambda array: array.astype(np.float32),
        lambda array: array.astype(">f8"),
        lambda array: np.ma.masked_equal(np.nan_to_num(array, nan=-999), -999),
        np.asfortranarray,
        np.ndarray.tolist,
        convert_to_tensor,
    ],
)
def test_other_representations_give_the_same_task(convert):
    converted = {key: convert(array) for key, array in SPLITS.items()}
    assert get_hashes(build_task(converted)) == get_hashes(build_task(SPLITS))


def test_zeros_for_an_unknown_truth_are_not_scored_if_there_is_an_indicating_mask():
    old_format = {"test_X_ori": np.nan_to_num(SPLITS["test_X_ori"]), "test_X_indicating_mask": TARGET_MASK * 1.0}
    assert get_hashes(build_task(SPLITS | old_format)) == get_hashes(build_task(SPLITS))


class TouchesFile:
    def __reduce__(self):
        return Path.touch, (Path("touched"),)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_whole_benchpots_dict_can_be_saved_and_its_pickles_are_not_loaded(save, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save("splits.npz", **SPLITS, **OPTIONAL, n_steps=12, n_features=3, scaler=TouchesFile(), task_type="a")
    splits = read_archive(Path("splits.npz"), "mine")
    assert get_hashes(splits.build_predefined_task(0)) == get_hashes(build_task(SPLITS))
    assert splits.notes[-2:] == ["Covariates: times, coordinates, adjacency.", "Not used: scaler, task_type."]
    save("splits.npz", **SPLITS, feature_names=np.array([TouchesFile()] * 3))
    with pytest.raises(DataError, match="feature_names cannot be read"):
        read_archive(Path("splits.npz"), "mine")
    assert not Path("touched").exists()


def test_optional_arrays_become_covariates_and_labels_reach_no_method():
    iso_times = {key: array.astype(str) for key, array in OPTIONAL.items() if key.endswith("times")}
    task = build_task(SPLITS | OPTIONAL | iso_times)
    train, _ = task.fit_inputs
    np.testing.assert_array_equal(train.adjacency, OPTIONAL["adjacency"])
    np.testing.assert_array_equal(task.test.times, OPTIONAL["test_times"])
    assert (task.dataset.features, task.dataset.labels["test"].tolist()) == (["a", "b", "c"], list(range(10)))
    relabelled = build_task(SPLITS | OPTIONAL | {"train_y": np.zeros(30), "test_y": np.zeros(10)})
    assert pickle.dumps(relabelled.fit_inputs) == pickle.dumps(task.fit_inputs)


def test_shorter_windows_keep_the_targets_and_the_labels():
    splits = read_arrays(SPLITS | OPTIONAL, "mine", "mine").with_window_length(5)
    test = splits.build_predefined_task(0).test
    np.testing.assert_array_equal(test.truth[test.target], SPLITS["test_X_ori"][TARGET_MASK])
    assert splits.dataset.labels["test"].tolist() == np.repeat(range(10), 3).tolist()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"val_X": None}, "the key 'val_X' is missing"),
        ({"val_X": None, "X_val": [0]}, "unknown key 'X_val'; did you mean 'val_X'"),
        ({"test_X_ori": None, "test_X_orig": [0]}, "unknown key 'test_X_orig'; did you mean 'test_X_ori'"),
        ({"train_X": SPLITS["train_X"][..., 0]}, r"train_X has the shape \(30, 12\), expected \(windows, time, f"),
        ({"train_X": SPLITS["train_X"][:, :1]}, "a window needs 2 time steps"),
        ({"test_X": SPLITS["test_X"].swapaxes(1, 2)}, r"test_X has the shape \(10, 3, 12\), expected \(windows, 12, 3"),
        ({"val_X": SPLITS["val_X"][:0]}, r"val_X has the shape \(0, 12, 3\)"),
        ({"val_X_ori": SPLITS["val_X_ori"][1:]}, r"val_X_ori has the shape \(7, 12, 3\), expected \(8, 12, 3\)"),
        ({"train_X": [[[1.0]], [[1.0, 2.0]]]}, "train_X cannot be read"),
        ({"train_X": SPLITS["train_X"].astype(str)}, "train_X has the dtype <U"),
        ({"train_X": np.nan_to_num(SPLITS["train_X"], nan=np.inf)}, r"train_X is infinite at index \[0, 0, 2\]"),
        ({"train_X": SPLITS["train_X"] * [1, np.nan, 1]}, "train_X has no value of 'feature 1'"),
        ({"test_X_ori": SPLITS["test_X_ori"] / 2}, "test_X_ori differs from test_X"),
        ({"test_X": np.nan_to_num(SPLITS["test_X"])}, "with NaN in test_X at the targets"),
        ({"test_X": SPLITS["test_X_ori"], "test_X_ori": SPLITS["test_X"]}, "test_X_ori differs from test_X"),
        ({"test_X_indicating_mask": ~TARGET_MASK}, "test_X_indicating_mask marks index"),
        ({"test_X": SPLITS["val_X"], "test_X_ori": SPLITS["val_X_ori"]}, "8 of the 8 test windows are also in val_X"),
        ({"test_X_ori": None}, "needs targets in mine"),
        ({"n_steps": 3}, "n_steps is 3"),
        ({"adjacency": np.eye(2)}, r"adjacency has the shape \(2, 2\), expected \(3, 3\)"),
        ({"adjacency": -np.eye(3)}, "adjacency is negative"),
        ({"coordinates": np.full((3, 2), np.nan)}, "coordinates is NaN"),
        ({"train_times": OPTIONAL["train_times"]}, "the key 'val_times' is missing"),
        (OPTIONAL | {"val_times": np.zeros((8, 12))}, "val_times has the dtype float64, expected datetime64"),
        (OPTIONAL | {"val_times": np.full((8, 12), "01/02/2024")}, "val_times must hold datetime64 values or ISO"),
        (OPTIONAL | {"test_y": np.zeros(3)}, r"test_y has the shape \(3,\), expected 10 labels"),
    ],
)
def test_an_error_names_the_key_and_its_shape_or_value(changes, message):
    with pytest.raises(DataError, match=message):
        build_task({key: value for key, value in (SPLITS | changes).items() if value is not None})


@pytest.mark.parametrize(
    ("corrupt_file", "message"),
    [
        (lambda path: np.savez(path, SPLITS), r"numpy\.savez\(path, \*\*splits\)"),
        (lambda path: path.write_bytes(path.read_bytes()[:2000]), r"not a complete \.npz archive"),
        (lambda path: path.write_bytes(pickle.dumps(SPLITS)), r"not a complete \.npz archive"),
        (lambda path: path.write_bytes(path.read_bytes().replace(b"Y@", b"X@", 1)), "train_X cannot be read"),
        (Path.unlink, "there is no file"),
    ],
)
def test_a_badly_saved_archive_is_named(tmp_path, corrupt_file, message):
    np.savez(tmp_path / "splits.npz", **SPLITS)
    corrupt_file(tmp_path / "splits.npz")
    with pytest.raises(DataError, match=message):
        read_archive(tmp_path / "splits.npz", "mine")
