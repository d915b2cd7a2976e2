"""Over every data set and pattern: no method receives a target, and training never sees the test masks."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from clwfbench.datasets import registry
from clwfbench.datasets.core.errors import DataError
from clwfbench.datasets.core.windows import Windows
from clwfbench.datasets.masking import tasks
from clwfbench.datasets.registry import GENERAL_PATTERNS, UserPattern
from clwfbench.datasets.tables import splitting, table
from clwfbench.datasets.tables.options import TableOptions

BERNOULLI = UserPattern("bernoulli", lambda values, ratio, rng: (rng.random(values.shape) < ratio) & ~np.isnan(values))


def assert_no_target_is_given(task):
    """Cells are identified by time stamp. Without time stamps, windows are independent and identified by value."""
    test = task.test
    train, validation = task.fit_inputs
    assert np.isfinite(test.truth[test.target]).all()
    assert np.isnan(test.given[test.target]).all()
    if test.times is None:
        training_windows = {window.tobytes() for window in (*train.windows, *validation.truth)}
        assert not any(
            window.tobytes() in training_windows for window in test.truth[np.isfinite(test.truth).sum(axis=(1, 2)) > 9]
        )
        return
    assert not np.isin(test.times, np.r_[train.times, validation.times.ravel()]).any()
    time_index = np.unique(test.times, return_inverse=True)[1].reshape(*test.times.shape, 1)
    cell_ids = time_index * test.truth.shape[2] + np.arange(test.truth.shape[2])
    target_counts = np.bincount(cell_ids[test.target], minlength=cell_ids.size)
    assert target_counts.max() == 1
    assert not target_counts[cell_ids[np.isfinite(test.given)]].any()


@pytest.mark.parametrize("name", registry.DATASETS)
def test_every_pattern_masks_its_ratio_of_every_data_set_and_gives_no_target(name, request):
    data_dir = None if name == "synthetic" else request.getfixturevalue("data_dir")
    spec = registry.DATASETS[name]
    dataset = tasks.load_dataset(name, 1, data_dir)
    for pattern in [*GENERAL_PATTERNS, BERNOULLI]:
        if pattern == "borrowed" and not dataset.natural_missing_mask.any():
            with pytest.raises(DataError, match="needs naturally missing values"):
                tasks.build_builtin_task(name, pattern, 0.3, 1, data_dir)
            continue
        task = tasks.build_builtin_task(name, pattern, 0.3, 1, data_dir)
        assert task.test.artificial_mask.sum() / np.isfinite(task.test.truth).sum() == pytest.approx(0.3, abs=0.015)
        assert task.covariates.keys() == spec.covariates
        assert_no_target_is_given(task)
    for pattern, published in spec.patterns.items():
        for ratio in published.ratios:
            assert_no_target_is_given(tasks.build_builtin_task(name, pattern, ratio, 1, data_dir))


def build_table_splits(tmp_path, rows, missing_mask):
    """A table whose values are all different, so that a value names its cell."""
    values = np.random.default_rng(rows).permutation(rows * 3).reshape(rows, 3) + 0.5
    frame = pd.DataFrame(np.where(missing_mask, np.nan, values), columns=["a", "b", "c"])
    frame.insert(0, "time", pd.date_range("2020-01-01", periods=rows, freq="h"))
    frame.to_csv(tmp_path / "table.csv", index=False)
    options = TableOptions(window=12)
    return splitting.split_table(table.load_table(tmp_path / "table.csv", options), "table", options)


@pytest.mark.parametrize("rows", [305, 333, 440])
def test_no_target_of_a_users_table_is_given(tmp_path, rows):
    dataset = build_table_splits(tmp_path, rows, np.random.default_rng(0).random((rows, 3)) < 0.1)
    assert not dataset.test.first_occurrence_mask.all()
    last_only = np.isfinite(dataset.test.windows)
    last_only[:-1] = False
    mask_task = tasks.build_task_from_mask(dataset, last_only, "last", 0)
    assert sorted(mask_task.test.truth[mask_task.test.target]) == sorted(dataset.test.windows[last_only])
    for task in [
        mask_task,
        *(tasks.build_table_task(dataset, pattern, 0.3, 0) for pattern in [*GENERAL_PATTERNS, BERNOULLI]),
    ]:
        train, validation = task.fit_inputs
        scored = task.test.truth[task.test.target]
        assert len(set(scored)) == len(scored)
        assert not np.isin(scored, np.r_[task.test.given.ravel(), train.rows.ravel(), validation.truth.ravel()]).any()
        assert not np.isin(validation.truth[validation.target], validation.given).any()


@pytest.mark.parametrize("name", ["synthetic", "pm25", "physionet", "beijing-air"])
def test_borrowed_test_masks_do_not_depend_on_the_masks_that_training_copies(name, request, monkeypatch):
    data_dir = None if name == "synthetic" else request.getfixturevalue("data_dir")
    task = tasks.build_builtin_task(name, "borrowed", 0.2, 0, data_dir)
    monkeypatch.setattr(
        tasks,
        "load_dataset",
        lambda *_: replace(task.dataset, natural_missing_mask=task.dataset.natural_missing_mask[..., ::-1]),
    )
    other = tasks.build_builtin_task(name, "borrowed", 0.2, 0, data_dir)
    assert (other.mask_bank != task.mask_bank).any()
    assert other.mask_hash == task.mask_hash


def test_natural_masks_of_the_training_split_shape_the_test_masks_or_the_training_masks_but_never_both(tmp_path):
    missing_mask = np.zeros((400, 3), bool)
    missing_mask[10:200:2, 0] = True  # No generated mask alternates like this.
    dataset = build_table_splits(tmp_path, 400, missing_mask)

    def has_alternating_mask(mask):
        return (np.diff(mask[..., 0], axis=1).sum(axis=1) > 8).any()

    borrowed, block = (tasks.build_table_task(dataset, pattern, 0.05, 0) for pattern in ("borrowed", "block"))
    assert (has_alternating_mask(borrowed.test.artificial_mask), has_alternating_mask(borrowed.mask_bank)) == (
        True,
        False,
    )
    assert has_alternating_mask(block.mask_bank)
    rows = dataset.test.rows.copy()
    rows[:6, 1] = np.nan
    task = tasks.build_table_task(replace(dataset, test=Windows(rows, dataset.test.starts, 12)), "borrowed", 0.05, 0)
    assert (task.test.artificial_mask[..., 0].any(), has_alternating_mask(task.mask_bank)) == (False, True)


@pytest.mark.parametrize(
    ("name", "pattern", "window_length"),
    [("synthetic", "block", 10), ("pm25", "file", 100), ("etth1", "point", 336), ("italy-air", "tsi-block", 50)],
)
def test_no_target_is_given_at_another_window_length(name, pattern, window_length, request):
    data_dir = None if name == "synthetic" else request.getfixturevalue("data_dir")
    task = tasks.build_builtin_task(name, pattern, None, 0, data_dir, window_length)
    assert task.test.truth.shape[1] == task.fit_inputs[0].length == window_length
    assert_no_target_is_given(task)
