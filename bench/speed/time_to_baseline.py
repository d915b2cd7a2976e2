"""A ratio without extrapolation: PyPOTS's CSDI trains for a fixed time, and CLWF until its error is as low."""

from collections.abc import Iterator

from clwfbench.bench.evaluation import draw_samples, evaluate_samples, fit_method
from clwfbench.bench.speed.workloads import BenchmarkConfig, build_pypots_workloads
from clwfbench.datasets.core.task import Task
from clwfbench.datasets.masking.tasks import build_builtin_task
from clwfbench.methods.base import Runtime

HEADINGS = ["Method", "Updates", "Validation MAE", "Seconds of training", "Ratio"]
BASELINE_SECONDS = {"cpu": 300, "cuda": 30}
SAMPLE_COUNTS = {"cpu": 5, "cuda": 16}
UPDATE_COUNTS = tuple(10 * 2**exponent for exponent in range(11))  # CLWF trains from scratch with each.


def _train_and_validate(config: BenchmarkConfig, task: Task, name: str, update_count: int) -> tuple[float, float]:
    """Return the validation MAE and the training seconds."""
    variant = config.build_variant(name, updates=update_count)
    fit_result = fit_method(variant, *task.fit_inputs, Runtime(config.device))
    samples = draw_samples(fit_result.method, name, task.validation, SAMPLE_COUNTS[config.device], 0, warm_up=False)
    return evaluate_samples(samples, task.validation, task.dataset).metrics["mae"], fit_result.cost.seconds


def measure_time_to_baseline(config: BenchmarkConfig) -> Iterator[list[str]]:
    task = build_builtin_task("pm25", "file", None, 0, config.data_directory)
    update_seconds = config.measure_median_seconds(build_pypots_workloads(config, task.fit_inputs[0]))["PyPOTS update"]
    baseline_updates = max(1, round(BASELINE_SECONDS[config.device] / update_seconds))
    baseline_mae, baseline_seconds = _train_and_validate(config, task, "pypots:CSDI", baseline_updates)
    yield ["PyPOTS CSDI", f"{baseline_updates:,}", f"{baseline_mae:.2f}", f"{baseline_seconds:.1f}", "–"]
    for update_count in UPDATE_COUNTS:
        mae, seconds = _train_and_validate(config, task, "clwf", update_count)
        if mae <= baseline_mae:
            break
    ratio = f"{baseline_seconds / seconds:,.1f}" if mae <= baseline_mae else "not reached"
    yield ["Compact clwf", f"{update_count:,}", f"{mae:.2f}", f"{seconds:.1f}", ratio]
