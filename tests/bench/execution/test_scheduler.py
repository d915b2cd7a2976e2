"""What a run computes, caches and reuses."""

import re
import threading
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from support import ROOT, assert_same_metrics, get_modification_times, make_sensor_table

from clwfbench.bench import run
from clwfbench.bench.evaluation import draw_samples, fit_method, sampling
from clwfbench.bench.execution import executors
from clwfbench.bench.results.store import Store
from clwfbench.datasets.core.windows import MaskedWindows, Windows
from clwfbench.datasets.masking.tasks import build_builtin_task
from clwfbench.methods.registry import BUILT_IN
from clwfbench.methods.variants import build_variant

pytestmark = pytest.mark.usefixtures("in_process")
TINY_SETTINGS = {"updates": 3, "samples": 4, "steps": 3, "blocks": 1}


@pytest.fixture
def run_methods(small_study):
    def run_study(out, *methods, settings=None, **options):
        if settings is None:
            settings = TINY_SETTINGS if {"clwf", "csdi"} & set(methods) else {}
        return run(small_study, out, methods=methods, settings=settings, device="cpu", **options)

    return run_study


def test_methods_share_masks_and_the_same_seed_gives_the_same_rows(tmp_path, run_methods):
    methods = "clwf", "clwf-base", "csdi", "mean"
    rows = run_methods(tmp_path / "a", *methods, trials=2).rows
    repeated_rows = run_methods(tmp_path / "b", *methods, seeds=[1]).rows
    assert_same_metrics(rows.query("trial == 1").reset_index(drop=True), repeated_rows)
    assert list(rows.groupby("trial")["mask_hash"].nunique()) == [1, 1]
    assert rows["mask_hash"].nunique() == 2
    assert dict(zip(rows["method"], rows["nfe"], strict=True)) == {"clwf": 6, "clwf-base": 3, "csdi": 3, "mean": 0}
    assert len(Store(tmp_path / "a").list_keys("checkpoints")) == 8


def test_working_memory_is_constant_from_10_to_100_samples(monkeypatch):
    monkeypatch.setattr(sampling, "MAX_BATCH_VALUES", 2**17)
    task = build_builtin_task("synthetic", "point", 0.02, 0)
    peak_bytes = []
    for sample_count in 10, 100:
        method = fit_method(build_variant("own_methods:Noisy"), *task.fit_inputs).method
        tracemalloc.start()
        sample_bytes = draw_samples(method, "Noisy", task.test, sample_count, 0).samples.nbytes
        peak_bytes.append(tracemalloc.get_traced_memory()[1] - sample_bytes)
        tracemalloc.stop()
    assert peak_bytes[1] < 1.2 * peak_bytes[0]


def test_an_estimate_precedes_the_first_result(tmp_path, run_methods, capsys, monkeypatch):
    monkeypatch.setattr("clwfbench.bench.execution.estimate.MIN_TIMED_SIZE", 1)
    run_methods(tmp_path, "csdi")
    assert re.search(r"Estimated time: about \d+ seconds.*\[1/1\]", capsys.readouterr().err, re.DOTALL)


def test_nothing_is_repeated_and_a_changed_setting_adds_a_result(tmp_path, run_methods):
    rows = run_methods(tmp_path, "csdi", "mean").rows
    evaluations = get_modification_times(tmp_path / "evaluations")
    checkpoints = get_modification_times(tmp_path / "checkpoints")
    assert run_methods(tmp_path, "csdi", "mean").rows.equals(rows)
    run_methods(tmp_path, "csdi", settings=TINY_SETTINGS | {"steps": 2})
    assert get_modification_times(tmp_path / "checkpoints") == checkpoints
    run_methods(tmp_path, "csdi", settings=TINY_SETTINGS | {"batch": 4})
    assert evaluations.items() < get_modification_times(tmp_path / "evaluations").items()
    assert Store(tmp_path).read_rows()["mae"].nunique() == 4


def test_changed_data_or_a_new_method_version_is_not_served_from_the_cache(tmp_path, monkeypatch):
    def compute_mae(frame):
        frame.to_csv(tmp_path / "table.csv", index=False)
        return run(tmp_path / "table.csv", tmp_path / "out", methods=["mean"], data={"pattern": "point"}).rows["mae"][0]

    assert compute_mae(make_sensor_table()) != compute_mae(make_sensor_table().assign(a=lambda frame: frame["a"] ** 2))
    new_version = replace(BUILT_IN["mean"], import_path=BUILT_IN["locf"].import_path, version="next")
    monkeypatch.setitem(BUILT_IN, "mean", new_version)
    compute_mae(make_sensor_table())
    rows = Store(tmp_path / "out").read_rows().sort_values("created_at")
    assert rows["mae"].nunique() == 3
    assert list(rows["code_version"]) == ["1", "1", "next"]


def test_a_sweep_reuses_checkpoints_of_another_directory_and_leaves_unmeasured_costs_blank(
    tmp_path, small_study, run_methods
):
    main_rows = run_methods(tmp_path / "first", "csdi").rows
    small_study.write_text(small_study.read_text() + "[sweep]\nsteps = [1, 3]\nsamples = [1, 2, 8]\n")
    rows = run_methods(tmp_path / "second", "csdi", reuse=[tmp_path / "first"]).rows
    assert set(rows["train_seconds"]) == set(main_rows["train_seconds"])
    sweep = rows[rows["role"] == "sweep"]
    assert len(sweep) == 6
    for column in "sample_seconds", "sample_cpu_seconds":
        assert list(sweep[column].notna()) == list(sweep["samples"] == 8)
    assert list(sweep[sweep["samples"] == 1]["mae"]) == list(sweep[sweep["samples"] == 8]["mae_single"])


def test_invalid_samples_fail_their_method_only(tmp_path, run_methods):
    expected_errors = {"WrongShape": "wrong shape", "NotFinite": "non-finite", "Altering": "altered given"}
    result = run_methods(tmp_path, *(f"own_methods:{name}" for name in (*expected_errors, "Raising", "Noisy")))
    errors = dict(zip(result.rows["method"], result.rows["error"], strict=True))
    for name, expected_error in expected_errors.items():
        assert re.search(f"own_methods:{name} returned.*{expected_error}", errors[f"own_methods:{name}"])
    assert errors["own_methods:Raising"] == "MemoryError: too much"
    assert errors["own_methods:Noisy"] == ""
    assert result.failures["mae"].isna().all()


def test_the_custom_method_in_the_docs_works_and_an_edit_reruns_it(tmp_path, monkeypatch):
    code = re.search(r"```python\n(.*?)```", (ROOT / "docs/own-method.md").read_text(), re.DOTALL)[1]
    monkeypatch.syspath_prepend(tmp_path)
    versions = set()
    for suffix in "", "EDITED = True\n":
        (tmp_path / "my_module.py").write_text(code + suffix)
        rows = run("demo", tmp_path / "out", methods=["my_module:MyImputer", "mean"]).rows.set_index("method")
        versions.add(rows.loc["my_module:MyImputer", "code_version"])
    assert rows.loc["my_module:MyImputer", "crps"] < rows.loc["mean", "crps"]
    assert len(versions) == 2
    assert len(Store(tmp_path / "out").list_keys("evaluations")) == 3


def test_concurrent_jobs_give_the_same_metrics_and_are_marked(tmp_path, run_methods, monkeypatch):
    barrier = threading.Barrier(2)

    class ThreadExecutor(executors.Executor):
        def execute(self, function, argument, emit, device):
            barrier.wait(20)
            function(argument, emit)

    serial_rows = run_methods(tmp_path / "serial", "linear", "locf", threads=1).rows
    monkeypatch.setattr(executors, "ProcessExecutor", ThreadExecutor)
    concurrent_rows = run_methods(tmp_path / "concurrent", "linear", "locf", threads=1, jobs=2).rows
    assert_same_metrics(serial_rows, concurrent_rows)
    assert set(serial_rows["shared_device"]) == {False}
    assert set(concurrent_rows["shared_device"]) == {True}


def test_force_trains_again_and_leaves_other_results(tmp_path, run_methods):
    class ReadsFile:
        def __init__(self, path):
            self.path = path

        def fit(self, train, validation):
            self.value = np.loadtxt(self.path)

        def state(self):
            return {"value": self.value}

        def restore(self, state):
            self.value = state["value"]

        def sample(self, given, count, seed):
            return np.where(np.isnan(given), self.value, given)[None]

    def compute_mae(value, **options):
        (tmp_path / "value").write_text(value)
        return run_methods(tmp_path, ReadsFile, settings={"path": str(tmp_path / "value")}, **options).rows["mae"][0]

    mean_row = run_methods(tmp_path, "mean").rows
    assert compute_mae("1e5") == compute_mae("2e5")
    assert run_methods(tmp_path, "mean", force=True, dry_run=True).jobs["cached"][0] == 0
    assert compute_mae("2e5", force=True) > 1.9 * compute_mae("1e5", force=True)
    assert run_methods(tmp_path, "mean").rows.equals(mean_row)
    (tmp_path / "value").unlink()
    run_methods(tmp_path, ReadsFile, settings={"path": str(tmp_path / "value")}, force=True)
    assert list(Store(tmp_path).read_rows()["status"]) == ["failed", "ok"]


def test_overlapping_windows_score_each_cell_once():
    windows = Windows(np.ones((5, 1)), np.array([0, 2]), 3)
    assert MaskedWindows.from_mask(windows, np.ones((2, 3, 1), bool)).target.sum() == 5
