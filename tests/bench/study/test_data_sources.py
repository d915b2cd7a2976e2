"""Studies on users' splits, at other window lengths, and under other training patterns."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner
from user_splits import make_optional_arrays, make_splits

from clwfbench.bench import export, run, tune
from clwfbench.bench.cli import app
from clwfbench.bench.study.loading import load_study
from clwfbench.bench.study.tasks import build_study_tasks
from clwfbench.datasets.core.errors import UserError

pytestmark = pytest.mark.usefixtures("in_process", "working_directory")
SPLITS = make_splits()


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("splits.npz", **SPLITS)


class Pretrained:
    """It has no `fit`."""

    def __init__(self, value: float = 100.0):
        self.value = value

    def sample(self, given, count, seed):
        return np.nan_to_num(given, nan=self.value)[None]


def build_tasks(source, trials=1, data_dir=None, **data):
    return build_study_tasks(load_study(source, data, trials=trials), data_dir)


def test_an_archive_a_dict_and_a_loader_give_the_same_row_in_the_arrays_units():
    sources = ["splits.npz", SPLITS, "user_splits:make_splits", make_splits]
    results = [run(source, methods=[Pretrained], quiet=True) for source in sources]
    names = ["splits", "arrays", "user_splits.make_splits", "make_splits"]
    assert [result.folder for result in results] == [Path("runs", name) for name in names]
    rows = pd.concat(result.rows for result in results)
    errors = np.abs(SPLITS["test_X_ori"] - 100)[np.isnan(SPLITS["test_X"])]
    assert rows["dataset"].tolist() == names
    assert rows["mae"].tolist() == pytest.approx([np.nanmean(errors)] * 4)
    assert rows[["pattern", "targets", "units"]].to_numpy().tolist() == [["file", sum(errors >= 0), "array units"]] * 4


def test_without_ground_truth_our_patterns_mask_the_splits():
    tasks = build_tasks({key: array for key, array in SPLITS.items() if not key.endswith("ori")})
    assert [(task.pattern, task.ratio) for task in tasks] == [("point", 0.1), ("block", 0.1)]
    np.testing.assert_array_equal(tasks[0].test.truth, SPLITS["test_X"])
    [task] = build_tasks(SPLITS, pattern="blackout", ratios=[0.4])
    np.testing.assert_array_equal(task.test.truth, SPLITS["test_X_ori"])
    assert task.test.target.sum() / np.isfinite(task.test.truth).sum() == pytest.approx(0.4, abs=0.05)


def test_a_loader_is_seeded_and_is_called_for_each_trial_only_if_it_takes_one():
    calls = []

    def load_random_splits():
        calls.append(np.random.randint(10**9))
        return make_splits(calls[-1])

    hashes = {task.dataset.data_hash for _ in range(2) for task in build_tasks(load_random_splits, trials=2)}
    assert (len(calls), len(hashes)) == (2, 1)
    first, second = build_tasks(make_splits, trials=2)
    assert (first.training_hash == second.training_hash, first.test_hash == second.test_hash) == (False, False)
    assert first.dataset.data_hash == second.dataset.data_hash


def test_covariates_reach_the_methods_that_declare_them_and_the_export():
    class Graph(Pretrained):
        uses = ("adjacency",)

        def fit(self, train, validation):
            assert (train.adjacency.sum(), train.coordinates, train.times) == (6, None, None)

    splits = SPLITS | make_optional_arrays()
    rows = run(splits, methods=[Graph], quiet=True).rows
    assert rows[["status", "side"]].to_numpy().tolist() == [["ok", "adjacency"]]
    other_rows = run(splits | {"adjacency": 2 * np.eye(3)}, methods=[Graph], quiet=True).rows
    assert other_rows["key"][0] != rows["key"][0]
    [directory] = export(splits, "tasks")
    np.testing.assert_array_equal(np.load(directory / "adjacency.npy"), splits["adjacency"])
    assert not list(directory.glob("*_y.npy"))


def test_a_tuned_study_on_a_dict_can_be_run_again_from_its_file():
    study = {
        "data": [{"name": "mine", "arrays": SPLITS, "pattern": ["point", "block"], "train_pattern": "feature"}],
        "methods": ["own_methods:Noisy"],
        "tune": {"trials": 2, "space": {"own_methods:Noisy": {"width": [0.1, 0.2]}}},
    }
    tuned = tune(study, "out", quiet=True)
    assert len(list(Path("out/searches").iterdir())) == 1
    assert run("out/tuned.toml", "again", quiet=True).rows["key"].tolist() == tuned.rows["key"].tolist()


def test_one_fit_serves_all_test_patterns_at_another_window_length():
    arguments = "run demo --methods mean --pattern point,block,blackout --train-pattern block --window 12 --no-report"
    result = CliRunner().invoke(app, arguments.split())
    assert result.exit_code == 0, result.output
    rows = pd.read_csv("runs/demo/results.csv")
    assert set(rows["dataset"]) == {"synthetic-window12"}
    assert rows["pattern"].tolist() == ["blackout (trained on block)", "block", "point (trained on block)"]
    assert len(list(Path("runs/demo/checkpoints").iterdir())) == 1


def test_only_and_sweep_name_a_dataset_at_any_window_length():
    study = {
        "data": [{"name": "synthetic", "window": 8}, {"file": "splits.npz"}],
        "methods": ["mean", "own_methods:Noisy"],
        "only": {"mean": ["synthetic"]},
        "sweep": {"data": ["synthetic"], "samples": [2]},
    }
    rows = run(study, dry_run=True, quiet=True).rows
    assert rows.groupby("dataset").size().to_dict() == {"splits": 1, "synthetic-window8": 3}


def test_tasks_under_different_training_patterns_are_exported_apart():
    directories = [export("demo", "tasks", data={"train_pattern": name})[0] for name in (None, "point", "feature")]
    assert len(set(directories)) == 3


@pytest.mark.parametrize(
    ("name", "train_pattern", "patterns"),
    [
        ("pm25", "file", ["file", "point"]),
        ("pedestrian", "tsi-subsequence", ["tsi-point", "block"]),
        ("italy-air", "block", ["tsi-point", "tsi-block"]),
    ],
)
def test_published_patterns_can_train_or_test(data_dir, name, train_pattern, patterns):
    study = {"data": [{"name": name}], "methods": ["mean"]}
    training_task = build_tasks(study, data_dir=data_dir, pattern=train_pattern)[0]
    standard_tasks = build_tasks(study, data_dir=data_dir, pattern=patterns)
    tasks = build_tasks(study, data_dir=data_dir, pattern=patterns, train_pattern=train_pattern)
    assert {task.training_hash for task in tasks} == {training_task.training_hash}
    assert [task.mask_hash for task in tasks] == [task.mask_hash for task in standard_tasks]
    for task in tasks:
        np.testing.assert_array_equal(task.test.truth, training_task.test.truth)


@pytest.mark.parametrize(
    ("source", "data", "message"),
    [
        ("absent.npz", {}, "there is no file 'absent.npz'"),
        ("splits.npz", {"missing": [-200]}, "missing: only for your own tables"),
        ("splits.npz", {"window": 13}, "window must be between 2 and 12"),
        ("splits.npz", {"pattern": "file", "ratios": [0.1]}, "'file' takes no ratio"),
        ("splits.npz", {"name": "pm25"}, "is a built-in data set"),
        ("splits.npz", {"loader": make_splits}, "got file and loader"),
        ("demo", {"train_pattern": "blok"}, "did you mean 'block'"),
        ("demo", {"window_length": 5}, "did you mean 'window'"),
        ("etth1", {}, "it is a data set"),
        ("user_splits:absent", {}, "cannot load the loader user_splits:absent"),
        (lambda path: SPLITS, {}, "must take no argument, or only `trial`"),
        (lambda: tuple(SPLITS.values()), {}, "gave a tuple, expected a dict"),
        ({"X_train": [], "X_test": []}, {}, "did you mean 'train_X'"),
        (
            {"data": [{"name": "synthetic"}], "methods": [Pretrained()]},
            {},
            "pass the class Pretrained, not an instance",
        ),
        (SPLITS["train_X"], {}, "got a ndarray"),
    ],
)
def test_invalid_data_is_rejected_by_cause(source, data, message):
    with pytest.raises(UserError, match=message):
        run(source, data=data, quiet=True)
    assert not Path("runs").exists()
