"""One method on one task, in memory: fitting, sampling, metrics and cost."""

from clwfbench.bench.evaluation.fitting import FitResult, fit_method, load_method
from clwfbench.bench.evaluation.sampling import SampleResult, draw_samples, iterate_sample_batches
from clwfbench.bench.evaluation.scoring import evaluate_samples

__all__ = [
    "FitResult",
    "SampleResult",
    "draw_samples",
    "evaluate_samples",
    "fit_method",
    "iterate_sample_batches",
    "load_method",
]
