"""Build the record of one evaluation."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

import numpy as np

from clwfbench.bench.evaluation import SampleResult, evaluate_samples
from clwfbench.bench.evaluation.cost import get_package_versions
from clwfbench.bench.results.records import Record
from clwfbench.bench.results.result_row import ResultRow, escape_surrogates
from clwfbench.bench.study.keys import compute_key
from clwfbench.bench.study.plan import Evaluation
from clwfbench.methods.variants import Variant

MetricsBySampleCount = dict[int, dict[str, float]]


@dataclass(frozen=True)
class JobEnvironment:
    hardware: str
    threads: int | None  # None on a GPU.
    shared_device: bool


def format_code_version(variant: Variant) -> str:
    """Return the column `code_version`: the method's version, and a hash of its dependencies' versions."""
    _, version, dependencies = variant.code
    return f"{version}+{compute_key(dependencies)[:8]}" if dependencies else version


def build_planned_row(evaluation: Evaluation) -> ResultRow:
    """Return the columns that are known before `evaluation` runs, with the status "missing"."""
    return ResultRow(
        **evaluation.identity,
        precision=evaluation.precision,
        implementation=evaluation.variant.spec.name,
        code_version=format_code_version(evaluation.variant),
        key=evaluation.key,
    )


def _build_finished_row(evaluation: Evaluation, status: str, **columns: Any) -> ResultRow:
    created_at = datetime.now(UTC).isoformat(timespec="microseconds")
    return replace(build_planned_row(evaluation), status=status, created_at=created_at, **columns)


def _build_metadata(evaluation: Evaluation, rows: list[ResultRow]) -> dict[str, Any]:
    return {"rows": [row.to_dict() for row in rows], "checkpoints": evaluation.checkpoint_keys}


def build_failure_record(evaluation: Evaluation, error: str, traceback: str = "") -> Record:
    row = _build_finished_row(evaluation, "failed", error=escape_surrogates(error))
    return Record(_build_metadata(evaluation, [row]) | {"trace": escape_surrogates(traceback)})


def build_search_record(
    evaluation: Evaluation, training: dict[str, Any], validation_metrics: MetricsBySampleCount, seconds: float
) -> Record:
    """Return the record of a tuning candidate, which has validation metrics only."""
    metrics = validation_metrics[evaluation.variant.samples]
    row = _build_finished_row(
        evaluation, "ok", metrics=metrics, train_seconds=training["train_seconds"], sample_seconds=seconds
    )
    return Record(_build_metadata(evaluation, [row]))


def build_result_record(
    evaluation: Evaluation,
    samples: SampleResult,
    training: dict[str, Any] | None = None,
    validation_metrics: MetricsBySampleCount | None = None,
    environment: JobEnvironment | None = None,
    parameter_count: int | None = None,
) -> Record:
    """Score `samples`, and return the record with one row for all of them and one for each smaller sample count.

    `training` is the checkpoint's metadata. Stored predictions have only `samples`.
    """
    task = evaluation.task
    validation_metrics = validation_metrics or {}
    base_row = _build_finished_row(evaluation, "ok")
    sampling_costs: dict[str, Any] = {}
    if training and samples.cost and environment:
        base_row = replace(
            base_row,
            updates=training["chosen"].get("updates", base_row.updates),
            nfe=samples.nfe,
            parameter_count=parameter_count,
            train_seconds=training["train_seconds"],
            train_cpu_seconds=training["train_cpu_seconds"],
            device=environment.hardware,
            train_device=training["device"],
            threads=environment.threads,
            shared_device=environment.shared_device or training["shared_device"],
        )
        sampling_costs = {
            "sample_seconds": samples.cost.seconds,
            "sample_cpu_seconds": samples.cost.cpu_seconds,
            "peak_memory_mb": max(samples.cost.peak_memory_mb, training["peak_memory_mb"]),
        }
    result = evaluate_samples(samples, task.test, task.dataset, evaluation.custom_metrics)
    metrics = result.metrics | validation_metrics.get(evaluation.variant.samples, {})
    rows = [replace(base_row, samples=len(samples.samples), metrics=metrics, **sampling_costs)]
    for count in evaluation.subsample_counts:
        if count < len(samples.samples):
            subsample = replace(samples, samples=samples.samples[:count])
            metrics = evaluate_samples(subsample, task.test, task.dataset, evaluation.custom_metrics).metrics
            rows.append(replace(base_row, samples=count, metrics=metrics | validation_metrics.get(count, {})))
    arrays = {"window_sums": result.window_sums, "coverage": result.coverage}
    if evaluation.role == "main":
        arrays["quantiles"] = np.quantile(samples.samples, [0.05, 0.5, 0.95], axis=0)
    details = {"settings": evaluation.variant.values, "versions": get_package_versions()}
    details |= {name: (training or {}).get(name, {}) for name in ("chosen", "curves")}
    return Record(_build_metadata(evaluation, rows) | details, arrays)
