"""The benchmark runs, and computes its ratios from its times. No test asserts a time."""

import pytest

from clwfbench.bench.speed import networks, time_to_baseline
from clwfbench.bench.speed.workloads import BenchmarkConfig
from clwfbench.datasets.masking.tasks import build_builtin_task


def test_workloads_alternate_and_the_warm_up_is_dropped():
    calls = []
    workloads = {name: (lambda name=name: calls.append(name), 1) for name in "ab"}
    seconds = BenchmarkConfig("cpu", 2, {}).time_rounds(workloads)
    assert "".join(calls) == "ababab"
    assert len(seconds["a"]) == 2


def test_ratios_follow_from_the_times_and_extrapolation_is_marked(monkeypatch):
    monkeypatch.setattr(networks, "SHAPES", {"tiny": (3, 6)})
    update_row, _, window_row = networks.measure_networks(BenchmarkConfig("cpu", 1, {}))
    baseline_time, time, ratio = (float(text.rstrip(" ms").replace(",", "")) for text in update_row[2:])
    assert ratio == pytest.approx(baseline_time / time, abs=0.1)
    assert [text.endswith("*") for text in window_row[2:]] == [True, False, True]


@pytest.mark.parametrize(
    ("baseline_mae", "expected_row"),
    [(26.0, ["40", "25.00", "4.0", "75.0"]), (0.01, ["10,240", "0.10", "1024.0", "not reached"])],
)
def test_training_stops_at_the_first_update_count_that_reaches_the_baseline(monkeypatch, baseline_mae, expected_row):
    def train_and_validate(config, task, name, update_count):
        return (baseline_mae, 300.0) if name == "pypots:CSDI" else (1000 / update_count, update_count / 10)

    task = build_builtin_task("synthetic", "block", 0.25, 0)
    monkeypatch.setattr(time_to_baseline, "build_builtin_task", lambda *arguments: task)
    monkeypatch.setattr(time_to_baseline, "build_pypots_workloads", lambda *arguments: {})
    monkeypatch.setattr(BenchmarkConfig, "measure_median_seconds", lambda *arguments: {"PyPOTS update": 1.5})
    monkeypatch.setattr(time_to_baseline, "_train_and_validate", train_and_validate)
    baseline_row, row = time_to_baseline.measure_time_to_baseline(BenchmarkConfig("cpu", 1, {}))
    assert baseline_row[1] == "200"
    assert row[1:] == expected_row
