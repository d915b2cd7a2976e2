"""The effect of bfloat16 on the metrics of the paper network."""

from collections.abc import Iterator

from clwfbench.bench.evaluation import draw_samples, evaluate_samples, fit_method
from clwfbench.bench.speed.workloads import BenchmarkConfig
from clwfbench.datasets.masking.tasks import build_builtin_task
from clwfbench.methods.base import Runtime

HEADINGS = ["Metric", "float32", "bfloat16", "Difference"]


def compare_precisions(config: BenchmarkConfig) -> Iterator[list[str]]:
    """Train one CSDI briefly, and sample it from the same noise in both precisions."""
    task = build_builtin_task("synthetic", "block", 0.25, 0)
    csdi = config.build_variant("csdi", network="paper", updates=config.settings.get("updates", 300))
    state = fit_method(csdi, *task.fit_inputs, Runtime(config.device)).method.state()
    test = task.test.pick(slice(16))
    metrics = {}
    for precision in "float32", "bfloat16":
        method = config.build_method("csdi", network="paper", precision=precision)
        method.restore(state)
        metrics[precision] = evaluate_samples(draw_samples(method, "csdi", test, 8, 0), test, task.dataset).metrics
    for name in "mae", "rmse", "crps":
        full = metrics["float32"][name]
        reduced = metrics["bfloat16"][name]
        yield [name.upper(), f"{full:.4f}", f"{reduced:.4f}", f"{reduced / full - 1:+.2%}"]
