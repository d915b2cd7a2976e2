"""Users' scores, patterns, masks and stored predictions, as the docs show them."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from clwfbench.bench import export, run, samples
from clwfbench.bench.cli import app
from clwfbench.bench.evaluation import sampling
from clwfbench.bench.evaluation.metrics import METRIC_NAMES
from clwfbench.bench.publishing.loading import load_results
from clwfbench.datasets.masking import tasks
from clwfbench.reports.build import build_report

pytestmark = pytest.mark.usefixtures("in_process", "examples")
TASK = tasks.build_builtin_task("synthetic", "block", 0.25, 0)


def run_demo(*methods, **options):
    return run("demo", "out", methods=methods, device="cpu", **options).rows


def test_a_score_is_that_of_the_kept_samples_and_an_edit_replaces_its_value():
    assert "my_score:worst" not in run_demo("own_methods:Noisy")
    row = run_demo("own_methods:Noisy", scores=["my_score:worst"], keep_samples=True).iloc[0]
    errors = np.abs(np.median(samples("out", row["key"]), axis=0) - TASK.test.truth)[TASK.test.target]
    assert (row["my_score:worst"], row["mae"]) == pytest.approx((errors.max(), errors.mean()))
    assert f"| {errors.max():.2f} |" in build_report(load_results([Path("out")])[1], {}).files["own_scores.md"].decode()
    Path("my_score.py").write_text("def worst(samples, truth):\n    return len(samples)\n")
    run_demo("own_methods:Noisy", scores=["my_score:worst"])
    assert list(pd.read_csv("out/results.csv")["my_score:worst"]) == [50]


def test_samples_are_kept_when_they_are_requested_later():
    key = run_demo("linear")["key"][0]
    with pytest.raises(ValueError, match="--keep-samples"):
        samples("out", key)
    run_demo("linear", keep_samples=True)
    assert samples("out", key).shape == (1, *TASK.test.truth.shape)


def test_a_pattern_makes_the_test_and_training_masks():
    data = {"pattern": "my_pattern:endings", "ratios": [0.2]}
    row = run_demo("linear", data=data).iloc[0]
    (directory,) = export("demo", "tasks", data=data)
    mask = np.isnan(np.load(directory / "test_given.npy")) & ~np.isnan(TASK.test.truth)
    assert (row["pattern"], row["targets"]) == ("my_pattern:endings", mask.sum())
    assert mask.mean() == pytest.approx(0.2, abs=0.02)
    assert not mask[:, :14].any()
    assert not np.load(directory / "train_donors.npy")[:, :14].any()


def test_a_target_mask_gives_the_scores_of_the_pattern_that_made_it():
    np.save("targets0.npy", TASK.test.target.astype(np.uint8))
    from_mask = run_demo("linear", data={"mask": "targets{trial}.npy"})
    built_in = run_demo("linear")
    pd.testing.assert_frame_equal(from_mask[["mask_hash", *METRIC_NAMES]], built_in[["mask_hash", *METRIC_NAMES]])
    np.save("short.npy", TASK.test.target[1:])
    with pytest.raises(ValueError, match=r"shape \(119, 24, 8\), not \(120, 24, 8\)"):
        run_demo("linear", data={"mask": "short.npy"})


def test_a_separate_script_scores_the_same_as_the_method_inside(monkeypatch):
    monkeypatch.setattr(sampling, "MAX_BATCH_VALUES", 2**19)
    assert CliRunner().invoke(app, ["export", "demo", "-o", "tasks", "--trials", "2"]).exit_code == 0
    assert len(json.loads(next(Path("tasks").glob("*/task.json")).read_text())["calls"]) == 3
    subprocess.run([sys.executable, "answer.py"], check=True)
    rows = run_demo("predictions:answers", "own_methods:Noisy", trials=2)
    inside, outside = (part[["mask_hash", "samples", *METRIC_NAMES]].to_numpy() for _, part in rows.groupby("method"))
    np.testing.assert_array_equal(inside, outside)
    assert list(rows["sample_seconds"].isna()) == [False, True, False, True]
    assert "predictions:answers" in build_report(load_results([Path("out")])[1], {}).files["accuracy.md"].decode()


def test_an_export_holds_no_test_target():
    (directory,) = export("demo", "tasks")
    np.testing.assert_array_equal(
        np.isnan(np.load(directory / "test_given.npy")), np.isnan(TASK.test.truth) | TASK.test.artificial_mask
    )
    assert {path.name for path in directory.glob("test*")} == {"test_given.npy"}


@pytest.mark.parametrize(
    ("corrupt", "data", "message"),
    [
        (lambda predictions: predictions, {"ratios": [0.3]}, "named by its task's hash"),
        (lambda predictions: predictions[0], {}, r"expected \(samples, 120, 24, 8\)"),
        (lambda predictions: predictions[:, ::-1], {}, "altered given values"),
        (lambda predictions: predictions * np.nan, {}, "non-finite"),
    ],
)
def test_predictions_for_another_task_are_rejected_before_anything_runs(corrupt, data, message):
    (directory,) = export("demo", "tasks")
    np.save(f"tasks/{directory.name}.npy", corrupt(np.nan_to_num(np.load(directory / "test_given.npy"))[None]))
    with pytest.raises(ValueError, match=message):
        run_demo("mean", "predictions:tasks", data=data)
    assert not Path("out").exists()


def test_changed_predictions_replace_their_row():
    (directory,) = export("demo", "tasks")
    for value in 1000, 20, 1000:
        np.save(f"tasks/{directory.name}.npy", np.nan_to_num(np.load(directory / "test_given.npy"), nan=value)[None])
        run_demo("predictions:tasks")
        assert list(pd.read_csv("out/results.csv")["mae"]) == pytest.approx(
            [np.abs(value - TASK.test.truth[TASK.test.target]).mean()]
        )
