"""Score samples on a task, in the units of its data set."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from clwfbench.bench.evaluation.metrics import MetricResult, compute_metrics
from clwfbench.bench.evaluation.sampling import SampleResult
from clwfbench.datasets.core.errors import UserError
from clwfbench.datasets.core.task import DatasetSplits
from clwfbench.datasets.core.windows import MaskedWindows

MetricFunction = Callable[[np.ndarray, np.ndarray], float]  # Of samples (samples, targets) and truth (targets,).


def _compute_custom_metric(label: str, function: MetricFunction, samples: np.ndarray, truth: np.ndarray) -> float:
    value = np.asarray(function(samples.copy(), truth.copy()))
    if value.size != 1 or value.dtype.kind not in "biuf":
        raise UserError(f"the score {label} must return one number, and returned {value!r:.80}")
    return float(value.item())


def evaluate_samples(
    sample_result: SampleResult,
    split: MaskedWindows,
    dataset: DatasetSplits,
    custom_metrics: Mapping[str, MetricFunction] | None = None,
) -> MetricResult:
    """Return the built-in and custom metrics of the samples at the targets of `split`, a split of `dataset`."""
    feature_indices = np.nonzero(split.target)[2]
    offset = dataset.metric_offset[feature_indices]
    scale = dataset.metric_scale[feature_indices]
    samples = (sample_result.samples[:, split.target[split.artificial_mask]] - offset) / scale
    truth = (split.truth[split.target] - offset) / scale
    result = compute_metrics(samples, truth, split.target, sample_result.independent)
    custom_values = {
        label: _compute_custom_metric(label, function, samples, truth)
        for label, function in (custom_metrics or {}).items()
    }
    return replace(result, metrics=result.metrics | custom_values)
