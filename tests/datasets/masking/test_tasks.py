"""Tasks from users' patterns and masks, at other window lengths, and under other training patterns."""

import subprocess
import sys

import numpy as np
import pytest

from clwfbench.bench import run
from clwfbench.datasets.core.errors import DataError
from clwfbench.datasets.masking import tasks
from clwfbench.datasets.registry import UserPattern


def test_a_new_process_gives_the_same_hashes_and_another_trial_another_mask():
    code = (
        "from clwfbench.datasets.masking.tasks import build_builtin_task; "
        "task = build_builtin_task('synthetic', 'block', .2, 0); print(task.mask_hash, task.training_hash)"
    )
    output = subprocess.check_output([sys.executable, "-P", "-c", code], text=True)
    first, second = (tasks.build_builtin_task("synthetic", "block", 0.2, trial) for trial in (0, 1))
    assert output.split() == [first.mask_hash, first.training_hash]
    assert first.mask_hash != second.mask_hash


def test_a_users_function_shapes_test_validation_and_training_masks_and_cannot_change_the_data():
    def mask_evenings(values, ratio, rng):
        mask = (np.arange(24)[:, None] >= 20) & (rng.random(values.shape) < 6 * ratio) & ~np.isnan(values)
        values[:] = 0
        return mask

    task = tasks.build_builtin_task("synthetic", UserPattern("evenings", mask_evenings), 0.1, 0)
    assert task.pattern == "evenings"
    for mask in task.test.target, task.validation.target, task.mask_bank:
        assert mask.any(axis=(0, 2)).tolist() == [False] * 20 + [True] * 4
    assert np.nanmin(task.test.truth) != np.nanmax(task.test.truth)


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda observed: observed[0], r"shape \(24, 8\), not \(120, 24, 8\)"),
        (lambda observed: None, r"shape \(\)"),
        (lambda observed: observed * 0.5, "float64, not bool"),
        (lambda observed: observed | True, "cells that have no value"),
        (lambda observed: observed & False, "masks nothing|False everywhere"),
    ],
)
def test_a_users_bad_mask_is_rejected(corrupt, message):
    dataset = tasks.load_dataset("synthetic", 0)
    with pytest.raises(DataError, match=message):
        tasks.build_builtin_task(
            "synthetic", UserPattern("mine", lambda values, *_: corrupt(~np.isnan(values))), 0.1, 0
        )
    with pytest.raises(DataError, match=message):
        tasks.build_task_from_mask(dataset, corrupt(~np.isnan(dataset.test.windows)), "mine", 0)


def test_a_users_targets_are_scored_as_given_and_reach_no_training():
    dataset = tasks.load_dataset("synthetic", 0)
    target_masks = [~np.isnan(dataset.test.windows) & (np.arange(8) == feature) for feature in (0, 1)]
    first, second = (tasks.build_task_from_mask(dataset, targets, "mine", 0) for targets in target_masks)
    np.testing.assert_array_equal(first.test.target, target_masks[0])
    assert first.training_hash == second.training_hash


def test_a_directory_rejects_another_mask_for_a_trial_that_it_holds(tmp_path, in_process):
    study = tmp_path / "study.toml"
    study.write_text('methods = ["mean"]\n[[data]]\nname = "synthetic"\nmask = "mask.npy"')
    observed = ~np.isnan(tasks.load_dataset("synthetic", 0).test.windows)
    np.save(tmp_path / "mask.npy", observed & (np.arange(8) == 0))
    run(study, tmp_path / "out", quiet=True)
    before = {path: path.read_bytes() for path in (tmp_path / "out").rglob("*.*")}
    np.save(tmp_path / "mask.npy", observed & (np.arange(8) == 1))
    with pytest.raises(ValueError, match="with another mask"):
        run(study, tmp_path / "out", quiet=True)
    assert before == {path: path.read_bytes() for path in (tmp_path / "out").rglob("*.*")}


def test_shorter_windows_stay_within_the_original_ones_and_have_their_marginal_distribution():
    dataset = tasks.load_dataset("synthetic", 0, window_length=10)
    assert dataset.name == "synthetic-window10"
    for split in dataset.train, dataset.validation, dataset.test:
        assert (split.index[:, 0] // 24 == split.index[:, -1] // 24).all()
    windows = dataset.train.windows.reshape(-1, 80)
    assert np.cov(windows[np.isfinite(windows).all(axis=1)].T) == pytest.approx(dataset.law[1], abs=5)
    assert tasks.load_dataset("synthetic", 0, window_length=24).name == "synthetic"
    with pytest.raises(DataError, match=r"window must be between 2 and 24 .* got 25"):
        tasks.load_dataset("synthetic", 0, window_length=25)


@pytest.mark.parametrize(("name", "pattern"), [("pm25", "file"), ("physionet", "point"), ("etth1-tsi", "tsi-block")])
def test_published_targets_are_the_same_at_another_window_length(data_dir, name, pattern):
    standard, resized = (tasks.build_builtin_task(name, pattern, None, 0, data_dir, length) for length in (None, 20))
    np.testing.assert_array_equal(resized.test.truth[resized.test.target], standard.test.truth[standard.test.target])
    np.testing.assert_array_equal(resized.dataset.train.rows, standard.dataset.train.rows)
    assert resized.mask_bank is None or resized.mask_bank.shape[1] == 20


def test_a_training_pattern_gives_its_own_training_data_and_keeps_the_test_masks():
    point, block, feature = (
        tasks.build_builtin_task("synthetic", name, 0.3, 0) for name in ("point", "block", "feature")
    )
    for task in point, feature:
        combined = tasks.with_training_pattern(task, task.dataset, "block")
        assert (combined.training_hash, combined.test_hash) == (block.training_hash, task.test_hash)
        assert (combined.pattern, combined.ratio) == (f"{task.pattern} (trained on block)", 0.3)
    assert tasks.with_training_pattern(block, block.dataset, "block") is block
