"""Seeds, data sets, shards, dry runs, time limits and the cost columns."""

import shutil
import time

import pandas as pd
import pytest
from support import assert_same_metrics, make_sensor_table, write_small_study

from clwfbench.bench import run
from clwfbench.bench.execution import devices
from clwfbench.bench.execution.monitor import JobMonitor
from clwfbench.bench.publishing.loading import load_results
from clwfbench.bench.results.store import Store
from clwfbench.datasets.core.errors import UserError

pytestmark = pytest.mark.usefixtures("in_process")
BASELINES = {"methods": ["mean", "linear"], "device": "cpu"}
NETWORK = {"methods": ["csdi"], "settings": {"updates": 6, "samples": 2, "steps": 1, "blocks": 1}, "device": "cpu"}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return write_small_study(tmp_path_factory.mktemp("selection"))


def test_seeds_select_the_same_rows_as_trials(study, tmp_path):
    all_rows = run(study, tmp_path / "all", trials=3, **BASELINES).rows
    selected_rows = run(study, tmp_path / "some", seeds=[2, 1], **BASELINES).rows
    assert_same_metrics(selected_rows, all_rows.query("trial > 0").reset_index(drop=True))


def test_datasets_that_are_not_selected_are_not_loaded(tmp_path):
    make_sensor_table().to_csv(tmp_path / "mine.csv", index=False)
    study = tmp_path / "study.toml"
    study.write_text(
        'methods = ["mean", "linear"]\n[[data]]\nfile = "absent.csv"\n[[data]]\nfile = "mine.csv"\npattern = "point"\n'
        '[only]\nlinear = ["absent"]'
    )
    rows = run(study, tmp_path / "out", datasets=["mine"]).rows
    assert list(zip(rows["dataset"], rows["method"], strict=True)) == [("mine", "mean")]


def test_merged_shards_equal_one_run_and_each_has_every_method(study, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    expected = run(study, trials=3, **BASELINES).rows
    shards = [run(study, trials=3, shard=shard, **BASELINES) for shard in ("1/3", (2, 3), "3/3")]
    assert [sorted(shard.rows["method"]) for shard in shards] == [["linear", "mean"]] * 3
    assert shards[1].folder.name == "study-shard-2-of-3"
    assert_same_metrics(load_results([shard.folder for shard in shards])[0], expected)
    assert run(study, shard="9/9", **BASELINES).rows.empty


def test_methods_that_share_a_model_are_in_one_shard(study, tmp_path):
    shards = [run(study, tmp_path, methods=["clwf", "clwf-base"], shard=(i, 2), dry_run=True) for i in (1, 2)]
    assert [list(shard.jobs["methods"]) for shard in shards] == [["clwf, clwf-base"], []]


def test_a_dry_run_lists_what_is_cached_and_writes_nothing(study, tmp_path):
    assert list(run(study, tmp_path / "out", dry_run=True, **BASELINES).jobs["cached"]) == [0, 0]
    assert not (tmp_path / "out").exists()
    run(study, tmp_path, methods=["linear"])
    files = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    jobs = run(study, tmp_path, dry_run=True, **BASELINES).jobs
    assert jobs[["methods", "cached", "checkpoint"]].to_numpy().tolist() == [
        ["mean", 0, "none"],
        ["linear", 1, "trained"],
    ]
    assert files == {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}


def test_a_dry_run_plans_for_a_gpu_on_a_machine_without_one(study, tmp_path, monkeypatch):
    monkeypatch.setattr("clwfbench.bench.execution.launcher.has_gpu_driver", lambda: False)
    result = run(study, tmp_path, methods=["csdi", "mean"], device="cuda", dry_run=True)
    assert list(result.jobs["device"]) == ["cuda", "cpu"]
    assert list(result.rows["precision"]) == ["bfloat16", ""]


@pytest.fixture(scope="module")
def network_rows(study, tmp_path_factory):
    return run(study, tmp_path_factory.mktemp("network"), debug=True, report=False, **NETWORK).rows


def test_a_copy_of_a_directory_resumes_from_the_update_at_the_time_limit(study, tmp_path, monkeypatch, network_rows):
    updates = []
    read_clock = time.time

    def record_update(self, phase, done, total):
        if phase == "training":
            updates.append(done)

    monkeypatch.setattr(JobMonitor, "progress", record_update)
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: read_clock() + 3600 * (len(updates) >= 2))
        stopped = run(study, tmp_path / "first", time_limit="25m", **NETWORK)
    assert stopped.timed_out
    assert stopped.failures.empty
    assert list(stopped.rows["status"]) == ["missing"]
    resumed = run(study, shutil.copytree(tmp_path / "first", tmp_path / "copy"), time_limit="25m", **NETWORK)
    assert list(resumed.jobs["checkpoint"]) == ["partial"]
    assert not resumed.timed_out
    assert updates == [1, 2, 4, 5, 6]  # The third update ended with the checkpoint.
    assert_same_metrics(resumed.rows, network_rows)
    (checkpoint,) = Store(tmp_path / "first").read_metadata("partials").values()
    assert resumed.rows["train_cpu_seconds"][0] > checkpoint["train_cpu_seconds"] > 0


def test_rows_state_their_cost_and_version(network_rows):
    row = network_rows.iloc[0]
    assert row["parameter_count"] > 1000
    assert min(row["train_cpu_seconds"], row["sample_cpu_seconds"]) > 0
    assert row["precision"] == devices.detect_cpu_precision()
    assert (row["implementation"], row["threads"]) == ("csdi", 1)
    assert row["code_version"].isdigit()
    assert abs(pd.Timestamp.now("UTC") - pd.Timestamp(row["created_at"])) < pd.Timedelta("1h")


def test_auto_precision_is_resolved_before_hashing_and_reaches_the_network(study, tmp_path, monkeypatch):
    rows = {}
    for precision in "float32", "bfloat16":
        monkeypatch.setattr(devices, "detect_cpu_precision", lambda precision=precision: precision)
        rows[precision] = run(study, tmp_path, **NETWORK).rows.iloc[0]
        assert rows[precision]["precision"] == precision
        explicit = NETWORK | {"settings": NETWORK["settings"] | {"precision": precision}}
        planned = run(study, tmp_path, dry_run=True, **explicit)
        assert (planned.jobs["checkpoint"][0], planned.rows["config"][0]) == ("trained", rows[precision]["config"])
    assert all(rows["float32"][column] != rows["bfloat16"][column] for column in ("key", "config", "mae"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seeds": [1], "trials": 2}, "either trials or seeds"),
        ({"seeds": [-1]}, r"seeds must be .* got \[-1\]"),
        ({"seeds": 3}, "seeds must be a list"),
        ({"datasets": ["tabel"]}, "did you mean 'table'"),
        ({"shard": "0/4"}, "1 <= I <= N"),
        ({"shard": "5/4"}, "got '5/4'"),
        ({"shard": "1/2", "tune": {}}, "cannot split a search"),
        ({"time_limit": "25"}, "duration with units"),
        ({"time_limit": 0}, "must be positive"),
        ({"jobs": 0}, "jobs must be >= 1, got 0"),
        ({"debug": True, "jobs": 2}, "excludes jobs=2"),
        ({"force": True, "reuse": ["other"]}, "only one of them"),
    ],
)
def test_an_invalid_option_is_rejected_before_anything_is_written(study, tmp_path, options, message):
    with pytest.raises(UserError, match=message):
        run(study, tmp_path / "out", **BASELINES, **options)
    assert not (tmp_path / "out").exists()
