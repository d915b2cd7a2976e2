"""Executors, which decide in which process a job runs."""

import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from clwfbench.bench.execution.devices import DeviceStatus, detect_cpu_precision, emit_device_status
from clwfbench.bench.execution.events import Emit, KeepAlive
from clwfbench.bench.execution.worker import Worker, WorkerDied, serialize_call
from clwfbench.bench.study.plan import Evaluation


@dataclass(kw_only=True, eq=False)
class Executor:
    """The interface between the scheduler and the processes. A subclass implements `execute` and `close`."""

    device: str = "cpu"  # Of the methods that can use a GPU.
    threads: int = 1  # Of each job.
    concurrency: int = 1  # The scheduler calls `execute` from this many threads.
    max_attempts: int = 1  # Of a job whose worker dies.
    shares_gpu: bool = False  # Whether concurrent jobs run on one GPU.
    runs_in_caller: bool = False  # Whether `execute` must be called from the main thread.
    device_statuses: dict[str, DeviceStatus] = field(default_factory=dict)

    def execute(self, function: Callable[[Any, Emit], None], argument: Any, emit: Emit, device: str) -> None:
        """Call `function(argument, emit)` in a process that can use `device`. Raise `WorkerDied` if it terminates."""
        raise NotImplementedError

    def close(self) -> None:
        """Terminate all workers, so that running and later calls raise `WorkerDied`. Any thread may call this."""

    def is_shared(self, device: str) -> bool:
        """Return whether concurrent jobs distort the wall-clock times on `device`."""
        return self.concurrency > 1 and (device == "cpu" or self.shares_gpu)

    def get_device_status(self, device: str) -> DeviceStatus:
        if device not in self.device_statuses:
            events: list[Any] = []
            self.execute(emit_device_status, device, events.append, device)
            self.device_statuses[device] = events[0]
        return self.device_statuses[device]

    def assign_devices(self, evaluations: Iterable[Evaluation]) -> list[Evaluation]:
        """Return the evaluations with the device and the precision that they get here. Both enter their keys."""
        assigned = []
        for evaluation in evaluations:
            device = evaluation.variant.resolve_device(self.device)
            is_auto = evaluation.variant.precision == "auto"
            precision = self.get_device_status(device).auto_precision if is_auto else None
            assigned.append(replace(evaluation, device=device, auto_precision=precision))
        return assigned


@dataclass(kw_only=True, eq=False)
class InlineExecutor(Executor):
    """Runs jobs in the calling thread, where debuggers and profilers see them."""

    runs_in_caller: bool = True

    def execute(self, function: Callable[[Any, Emit], None], argument: Any, emit: Emit, device: str) -> None:
        from threadpoolctl import threadpool_limits

        # threadpoolctl reaches loaded libraries only, so import those of the job's methods first.
        for evaluation in getattr(argument, "evaluations", ()):
            _ = evaluation.variant.method_class
        with threadpool_limits(self.threads):
            function(argument, emit)


@dataclass(kw_only=True, eq=False)
class ProcessExecutor(Executor):
    """Runs each job in a subprocess.

    A CPU job gets a new one, whose peak memory is the job's. A worker that emits `KeepAlive` serves the next GPU job,
    which saves importing torch, creating a CUDA context and compiling again.
    """

    def __post_init__(self) -> None:
        self.device_statuses["cpu"] = DeviceStatus(detect_cpu_precision())
        self._lock = threading.Lock()
        self._is_closed = False
        self._busy_workers: set[Worker] = set()
        self._idle_gpu_workers: list[Worker] = []

    def _acquire_worker(self, device: str) -> Worker:
        with self._lock:
            if self._is_closed:
                raise WorkerDied("the run was stopped")
            can_reuse = device == "cuda" and self._idle_gpu_workers
            worker = self._idle_gpu_workers.pop() if can_reuse else Worker(self.threads)
            self._busy_workers.add(worker)
            return worker

    def _release_worker(self, worker: Worker, keep_alive: bool) -> None:
        with self._lock:
            self._busy_workers.remove(worker)
            if keep_alive and not self._is_closed:
                self._idle_gpu_workers.append(worker)
                return
        worker.close()

    def execute(self, function: Callable[[Any, Emit], None], argument: Any, emit: Emit, device: str) -> None:
        worker = self._acquire_worker(device)
        keep_alive = False
        try:
            event = None
            for event in worker.run_call(serialize_call(function, argument)):
                if not isinstance(event, KeepAlive):
                    emit(event)
            keep_alive = isinstance(event, KeepAlive)
        finally:
            self._release_worker(worker, keep_alive)

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            for worker in self._busy_workers:
                worker.kill()
            while self._idle_gpu_workers:
                self._idle_gpu_workers.pop().close()
