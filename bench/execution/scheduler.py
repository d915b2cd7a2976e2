"""Run the evaluations that a result directory lacks. Only this process writes to the directory."""

import contextlib
import math
import threading
import time
from collections.abc import Iterable
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import partial
from typing import Any

from clwfbench.bench.execution import estimate
from clwfbench.bench.execution.display import Display
from clwfbench.bench.execution.events import Progress, SaveRecord
from clwfbench.bench.execution.executors import Executor
from clwfbench.bench.execution.job import Job, run_job
from clwfbench.bench.execution.processes import POLL_SECONDS
from clwfbench.bench.execution.time_limit import GRACE_SECONDS, TimeLimitReached
from clwfbench.bench.execution.worker import WorkerDied
from clwfbench.bench.results.recording import build_failure_record
from clwfbench.bench.results.records import Record, RecordKind
from clwfbench.bench.results.removal import remove_evaluations
from clwfbench.bench.results.store import Store
from clwfbench.bench.study.plan import Evaluation, group_into_jobs


@dataclass(frozen=True)
class SchedulerOptions:
    reuse: tuple[Store, ...] = ()  # Further sources of checkpoints.
    keep_samples: bool = False
    deadline: float = math.inf  # A value of `time.time()`.
    force: bool = False  # Delete the stored results and checkpoints of the evaluations first.
    raise_errors: bool = False  # Raise a method's exception after recording it.


def is_cached(evaluation: Evaluation, store: Store, options: SchedulerOptions) -> bool:
    has_samples = not options.keep_samples or store.has_record("samples", evaluation.key)
    return has_samples and store.has_record("evaluations", evaluation.key)


def describe_evaluation(row: dict[str, Any]) -> str:
    task = f"{row['dataset']} {row['pattern']} {row['ratio'] or ''}".strip()
    description = f"{task}, trial {row['trial']}, {row['method']}"
    if row["role"] == "search":
        return f"{description}, {row['settings']}"
    return f"{description}, {row['steps']} steps" if row["role"] == "sweep" and row["steps"] else description


def describe_result(row: dict[str, Any]) -> str:
    if row.get("error"):
        return f"FAILED: {row['error']}"
    return f"MAE {row['mae']:.4g}" if "mae" in row else f"validation MAE {row['validation_mae']:.4g}"


class Scheduler:
    """Groups evaluations into jobs, runs them on `executor`, and saves their records in `store`."""

    def __init__(self, store: Store, executor: Executor, display: Display, options: SchedulerOptions) -> None:
        self.store = store
        self.executor = executor
        self.display = display
        self.options = options
        self._lock = threading.Lock()
        self._done_count = 0
        self._total_count = 0
        self._saved_count = 0
        self._is_stopped = False  # Jobs that end after this were terminated by the scheduler, and have not failed.
        self._forced_keys: set[str] = set()
        self._logged_tracebacks: set[str] = set()

    def run(self, evaluations: list[Evaluation], announce: bool = True) -> None:
        """Run the evaluations that are not cached. Raise `TimeLimitReached` if some remain at the deadline."""
        if self.options.force:
            self._remove_stored_results(evaluations)
        pending = [evaluation for evaluation in evaluations if not is_cached(evaluation, self.store, self.options)]
        self._total_count = len(evaluations)
        self._done_count = len(evaluations) - len(pending)
        self._copy_checkpoints({key for evaluation in pending for key in evaluation.checkpoint_keys})
        calls = [partial(self._run_job, job) for job in group_into_jobs(pending)]
        if announce:
            self.display.log(f"{len(pending)} of {self._total_count} evaluations to run on {self.executor.device}.")
            self._run_calls([partial(self._log_estimate, pending)])
        self._run_calls(calls)
        if self._done_count < self._total_count:
            if not self._saved_count:
                self.display.log("No checkpoint or result was saved within the time limit; it may be too short.")
            raise TimeLimitReached

    def _remove_stored_results(self, evaluations: list[Evaluation]) -> None:
        """Remove each result and checkpoint once, since a search may repeat a candidate."""
        keys = {evaluation.key for evaluation in evaluations} - self._forced_keys
        checkpoint_keys = {key for evaluation in evaluations for key in evaluation.checkpoint_keys} - self._forced_keys
        remove_evaluations(self.store, keys, checkpoint_keys)
        self._forced_keys |= keys | checkpoint_keys

    def _copy_checkpoints(self, keys: Iterable[str]) -> None:
        for key in keys:
            for source in self.options.reuse:
                if not self.store.has_record("checkpoints", key) and (record := source.get_record("checkpoints", key)):
                    self.store.put_record("checkpoints", key, record)

    def _run_calls(self, calls: list[partial[None]]) -> None:
        """Run the calls concurrently. The main thread only waits, so that it handles signals and the deadline."""
        if self.executor.runs_in_caller:
            for call in calls:
                call()
            return
        pool = ThreadPoolExecutor(self.executor.concurrency)
        is_complete = False
        try:
            running = {pool.submit(call) for call in calls}
            while running and time.time() < self.options.deadline + GRACE_SECONDS:
                finished, running = wait(running, POLL_SECONDS, FIRST_EXCEPTION)
                for future in finished:
                    future.result()
            is_complete = not running
        finally:
            if not is_complete:
                with self._lock:
                    self._is_stopped = True
                self.executor.close()
            pool.shutdown(wait=False, cancel_futures=True)

    def _can_start(self) -> bool:
        return not self._is_stopped and time.time() < self.options.deadline

    def _log_estimate(self, pending: list[Evaluation]) -> None:
        base_keys = {evaluation.checkpoint_keys[0] for evaluation in pending}
        trained_keys = {key for key in base_keys if self.store.has_record("checkpoints", key)}
        workloads, untimed_methods = estimate.collect_workloads(pending, trained_keys)
        is_long = sum(workload.size for workload in workloads) >= estimate.MIN_TIMED_SIZE
        if not is_long or self.options.raise_errors or not self._can_start():
            return
        events: list[Any] = []
        with contextlib.suppress(Exception):  # The jobs will raise the same error, and record it.
            self.executor.execute(estimate.time_workloads, workloads, events.append, self.executor.device)
            duration = estimate.format_duration(events[0] / self.executor.concurrency)
            exclusions = f", not counting {', '.join(untimed_methods)}" if untimed_methods else ""
            self.display.log(f"Estimated time: {duration}{exclusions}.")

    def _load_records(self, kind: RecordKind, keys: set[str]) -> dict[str, Record]:
        with self._lock:
            return {key: record for key in keys if (record := self.store.get_record(kind, key))}

    def _build_job(self, evaluations: list[Evaluation]) -> Job:
        keys = {key for evaluation in evaluations for key in evaluation.checkpoint_keys}
        return Job(
            evaluations,
            checkpoints=self._load_records("checkpoints", keys),
            training_checkpoints=self._load_records("partials", keys),
            threads=self.executor.threads,
            # A debugger's pauses distort the times too.
            shared_device=self.executor.is_shared(evaluations[0].device) or self.options.raise_errors,
            keep_samples=self.options.keep_samples,
            deadline=self.options.deadline,
            raise_errors=self.options.raise_errors,
        )

    def _run_job(self, evaluations: list[Evaluation]) -> None:
        remaining = {evaluation.key: evaluation for evaluation in evaluations}
        handle_event = partial(self._handle_event, evaluations[0].key, remaining)
        for attempt in range(1, self.executor.max_attempts + 1):
            if not remaining or not self._can_start():
                break
            try:
                job = self._build_job(list(remaining.values()))
                self.executor.execute(run_job, job, handle_event, evaluations[0].device)
            except WorkerDied as error:
                if self._is_stopped:
                    break
                if attempt < self.executor.max_attempts:
                    self.display.log(f"Trying {describe_evaluation(evaluations[0].identity)} again: {error}")
                    continue
                for key, evaluation in list(remaining.items()):
                    handle_event(SaveRecord("failures", key, build_failure_record(evaluation, str(error))))

    def _handle_event(self, job_key: str, remaining: dict[str, Evaluation], event: object) -> None:
        with self._lock:
            if self._is_stopped:
                raise WorkerDied("the run was stopped")
            if isinstance(event, Progress):
                self.display.show(job_key, event)
            elif isinstance(event, SaveRecord):
                self.store.put_record(event.kind, event.key, event.record)
                self._saved_count += 1
                if event.kind in ("evaluations", "failures"):
                    del remaining[event.key]
                    self._done_count += 1
                    self.display.clear(job_key)
                    self._log_result(event.record)

    def _log_result(self, record: Record) -> None:
        row = record.metadata["rows"][0]
        self.display.log(f"[{self._done_count}/{self._total_count}] {describe_evaluation(row)}: {describe_result(row)}")
        traceback = record.metadata.get("trace")
        if traceback and traceback not in self._logged_tracebacks and not self.options.raise_errors:
            self._logged_tracebacks.add(traceback)
            self.display.log(traceback.rstrip())
