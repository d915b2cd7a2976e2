"""A stored result is reused only while all that decides it stays, and it never depends on the test targets."""

from dataclasses import replace

import numpy as np
import pytest

from clwfbench.bench import run, samples
from clwfbench.bench.study.plan import Evaluation
from clwfbench.datasets.core.windows import Windows
from clwfbench.datasets.masking import tasks
from clwfbench.datasets.masking.generation import mask_test_split
from clwfbench.datasets.sources import synthetic
from clwfbench.methods.networks.registry import NETWORKS
from clwfbench.methods.registry import BUILT_IN
from clwfbench.methods.variants import build_variant

COMPACT = NETWORKS["compact"]
TASK = tasks.build_builtin_task("synthetic", "block", 0.25, 0)


def compute_keys(name, **values):
    evaluation = Evaluation(TASK, build_variant(name, **values), "cpu")
    return np.array([evaluation.key, evaluation.checkpoint_keys[-1], evaluation.identity["config"]])


@pytest.mark.parametrize(
    ("name", "target", "value"),
    [
        ("csdi", "clwfbench.methods.training.schema.DEFAULT_UPDATES", 99),
        ("clwf", "clwfbench.methods.networks.registry.NETWORKS", {"compact": replace(COMPACT, default_batch_size=9)}),
        ("clwf", "clwfbench.methods.training.schema.DEFAULT_LEARNING_RATES", {"muon": 0.5}),
        ("gpvae", "clwfbench.methods.adapters.pypots_schema.DEFAULT_UPDATES", 99),
        ("gpvae", "importlib.metadata.version", lambda name: "99"),
        ("pypots:SAITS", "clwfbench.methods.adapters.pypots_sizes.MODEL_ARGUMENTS", {"SAITS": {"dropout": 0.3}}),
    ],
)
def test_a_changed_default_or_library_changes_the_keys(name, target, value, monkeypatch):
    before = compute_keys(name)
    monkeypatch.setattr(target, value)
    assert (compute_keys(name) != before).all()


def test_a_default_that_is_explicit_trains_nothing_anew():
    assert list(compute_keys("csdi", updates=2500, batch=8) == compute_keys("csdi"))[1:] == [True, True]


def test_a_new_metric_version_scores_again_from_the_same_checkpoint(monkeypatch):
    before = compute_keys("csdi")
    monkeypatch.setattr("clwfbench.bench.evaluation.metrics.VERSION", 99)
    assert list(compute_keys("csdi") == before) == [False, True, True]


@pytest.mark.usefixtures("in_process")
def test_poisoned_test_targets_change_no_sample_of_a_whole_run(tmp_path, monkeypatch):
    def run_all_methods(dataset, directory):
        monkeypatch.setattr(synthetic, "load_splits", lambda *arguments: dataset)
        settings = {"updates": 3, "batch": 4, "samples": 2, "blocks": 1, "width": 8, "paths": 2, "stages": 1}
        settings |= {"steps": 2, "csbi.steps": 20, "examples": 2000, "rounds": 3}
        methods = [*BUILT_IN, "pypots:SAITS"]
        rows = run("demo", directory, methods=methods, settings=settings, device="cpu", keep_samples=True).rows
        return rows, [samples(directory, key)[:, target_mask].tobytes() for key in rows["key"]]

    window_counts = {"train": 40, "validation": 2, "test": 4}
    splits = {name: Windows.from_array(getattr(TASK.dataset, name).pick(slice(n))) for name, n in window_counts.items()}
    clean = replace(TASK.dataset, **splits)
    target_mask = mask_test_split(clean, "block", 0.25, 0)[0].target
    poisoned = replace(clean, test=Windows.from_array(np.where(target_mask, 1e6, clean.test.windows)))
    _, clean_samples = run_all_methods(clean, tmp_path / "clean")
    rows, poisoned_samples = run_all_methods(poisoned, tmp_path / "poisoned")
    assert (rows["mae"] > 9e5).all()
    for name, first, second in zip(rows["method"], clean_samples, poisoned_samples, strict=True):
        assert first == second, name
