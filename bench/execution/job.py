"""One job: train or load a model, then sample and score. It accesses no result directory, so it can run anywhere."""

import math
import time
import traceback
from dataclasses import dataclass, field

from clwfbench.bench.evaluation import draw_samples
from clwfbench.bench.evaluation.cost import describe_hardware
from clwfbench.bench.execution.devices import release_gpu
from clwfbench.bench.execution.events import Emit, SaveRecord
from clwfbench.bench.execution.model_cache import ModelCache
from clwfbench.bench.execution.monitor import JobMonitor
from clwfbench.bench.execution.time_limit import TimeLimitReached
from clwfbench.bench.results.recording import (
    JobEnvironment,
    build_failure_record,
    build_result_record,
    build_search_record,
)
from clwfbench.bench.results.records import Record
from clwfbench.bench.study.plan import Evaluation

CHECKPOINT_SECONDS = 20.0


@dataclass(frozen=True)
class Job:
    """Evaluations that share a trained model, with the stored checkpoints of that model by key."""

    evaluations: list[Evaluation]
    checkpoints: dict[str, Record]
    training_checkpoints: dict[str, Record]
    threads: int
    shared_device: bool = False
    keep_samples: bool = False
    deadline: float = math.inf
    raise_errors: bool = False
    checkpoint_seconds: float = field(default_factory=lambda: CHECKPOINT_SECONDS)

    @property
    def device(self) -> str:
        return self.evaluations[0].device

    @property
    def has_user_code(self) -> bool:
        return any(
            evaluation.variant.spec.custom_class or ":" in (evaluation.identity["network"] or "")
            for evaluation in self.evaluations
        )

    def describe_environment(self) -> JobEnvironment:
        threads = self.threads if self.device == "cpu" else None
        return JobEnvironment(describe_hardware(self.device, self.threads), threads, self.shared_device)


def _evaluate_method(job: Job, evaluation: Evaluation, models: ModelCache, emit: Emit) -> Record:
    task = evaluation.task
    variant = evaluation.variant
    if samples := evaluation.stored_predictions:
        record = build_result_record(evaluation, samples)
    else:
        method, training = models.load_model(evaluation)
        if evaluation.role == "search":
            return build_search_record(evaluation, training, *models.validate_model(evaluation, method))
        samples = draw_samples(method, variant.label, task.test, variant.samples, task.trial)
        validation_metrics, _ = models.validate_model(evaluation, method)
        environment = job.describe_environment()
        record = build_result_record(
            evaluation, samples, training, validation_metrics, environment, method.count_parameters()
        )
    if job.keep_samples:
        samples_record = Record({"task": evaluation.identity["task"]}, {"samples": samples.samples})
        emit(SaveRecord("samples", evaluation.key, samples_record))
    return record


def _describe_exception(error: BaseException) -> str:
    summary = traceback.TracebackException.from_exception(error, lookup_lines=False)  # Handles a failing __str__.
    return f"{type(error).__name__}: {summary}"


def _format_traceback(error: BaseException) -> str:
    """Omit the outer frames of this package, which are the same for every failure."""
    trace = error.__traceback__
    while trace and trace.tb_next and trace.tb_frame.f_globals.get("__package__") == __package__:
        trace = trace.tb_next
    return "".join(traceback.format_exception(type(error), error, trace))


def run_job(job: Job, emit: Emit) -> None:
    """Emit a result or a failure for each evaluation of `job` that finishes before its deadline."""
    monitor = JobMonitor(emit, job.checkpoint_seconds, job.deadline)
    models = ModelCache(job.checkpoints, job.training_checkpoints, monitor, job.describe_environment)
    has_failed = False
    for evaluation in job.evaluations:
        if time.time() >= job.deadline:
            return
        try:
            record = _evaluate_method(job, evaluation, models, emit)
        except TimeLimitReached:
            return
        except (Exception, SystemExit) as error:
            has_failed = True
            failure = build_failure_record(evaluation, _describe_exception(error), _format_traceback(error))
            emit(SaveRecord("failures", evaluation.key, failure))
            if job.raise_errors:
                raise
        else:
            emit(SaveRecord("evaluations", evaluation.key, record))
    # An error can corrupt the CUDA context, and a user's code can keep global state.
    if job.device == "cuda" and not has_failed and not job.has_user_code:
        del models, monitor
        release_gpu(emit)
