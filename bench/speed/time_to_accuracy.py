"""CLWF on the real data, against the time that CSDI's recipe would take in PyPOTS."""

import statistics
from collections.abc import Iterator
from typing import Any

from clwfbench.bench.evaluation import draw_samples, evaluate_samples, fit_method
from clwfbench.bench.speed.workloads import (
    RECIPE_EVALUATIONS,
    RECIPE_UPDATES,
    BenchmarkConfig,
    build_pypots_workloads,
)
from clwfbench.datasets.core.task import Task
from clwfbench.datasets.masking.tasks import build_builtin_task
from clwfbench.methods.base import Runtime

HEADINGS = ["Workload", "PyPOTS CSDI", "Compact clwf", "Ratio"]


def _evaluate_clwf(config: BenchmarkConfig, task: Task, **settings: Any) -> dict[str, Any]:
    clwf = config.build_variant("clwf", **settings)
    fit_result = fit_method(clwf, *task.fit_inputs, Runtime(config.device))
    sample_result = draw_samples(fit_result.method, clwf.label, task.test, clwf.samples, task.trial)
    assert sample_result.cost
    seconds = {"train_seconds": fit_result.cost.seconds, "sample_seconds": sample_result.cost.seconds}
    return evaluate_samples(sample_result, task.test, task.dataset).metrics | seconds


def measure_time_to_accuracy(config: BenchmarkConfig) -> Iterator[list[str]]:
    pm25 = build_builtin_task("pm25", "file", None, 0, config.data_directory)
    physionet = build_builtin_task("physionet", "point", 0.1, 0, config.data_directory)
    workloads = build_pypots_workloads(config, pm25.fit_inputs[0])
    before = config.time_rounds(workloads)
    row = _evaluate_clwf(config, pm25)
    after = config.time_rounds(workloads)
    update_seconds, step_seconds = (statistics.median(before[name] + after[name]) for name in workloads)
    training_seconds = update_seconds * RECIPE_UPDATES
    sampling_seconds = step_seconds * RECIPE_EVALUATIONS * len(pm25.test.truth)
    total_label = f"PM2.5, training and sampling, to MAE {row['mae']:.2f} and RMSE {row['rmse']:.2f}"
    for label, baseline_seconds, seconds in (
        (total_label, training_seconds + sampling_seconds, row["train_seconds"] + row["sample_seconds"]),
        ("PM2.5, sampling alone", sampling_seconds, row["sample_seconds"]),
    ):
        yield [label, f"{baseline_seconds:,.0f} s*", f"{seconds:,.1f} s", f"{baseline_seconds / seconds:,.0f}*"]
    # The sampling time does not depend on the number of updates.
    physionet_row = _evaluate_clwf(config, physionet, updates=10)
    yield ["PhysioNet, sampling one fold", "–", f"{physionet_row['sample_seconds']:.1f} s", "–"]
