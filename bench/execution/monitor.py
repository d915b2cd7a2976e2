"""The monitor that a job passes to its methods."""

import math
import time

import numpy as np

from clwfbench.bench.evaluation.cost import read_cpu_seconds
from clwfbench.bench.execution.events import Emit, Progress, SaveRecord
from clwfbench.bench.execution.time_limit import TimeLimitReached
from clwfbench.bench.results.records import Record
from clwfbench.methods.base import Monitor, State, extract_section

PROGRESS_SECONDS = 0.25


class JobMonitor(Monitor):
    """Emits a method's progress, and its training checkpoints with the time spent so far.

    From `deadline` on, a value of `time.time()`, a checkpoint is due at once, and saving it stops the job.
    """

    def __init__(self, emit: Emit, checkpoint_seconds: float = math.inf, deadline: float = math.inf) -> None:
        self.emit = emit
        self.checkpoint_seconds = checkpoint_seconds
        self.deadline = deadline
        self.progress_time = 0.0
        self.begin("")

    def begin(self, title: str, checkpoint_key: str | None = None, checkpoint: Record | None = None) -> None:
        """Start monitoring a model. Without a `checkpoint_key`, no checkpoint is saved."""
        self.title = title
        self.checkpoint_key = checkpoint_key
        self.part = (0.0, 1.0)
        self.phase_states = dict(checkpoint.arrays) if checkpoint else {}
        self.resumed_seconds = checkpoint.metadata["seconds"] if checkpoint else 0.0
        self.resumed_cpu_seconds = checkpoint.metadata["train_cpu_seconds"] if checkpoint else 0.0
        self.curves: dict[str, list[tuple[int, float]]] = {}
        self.start_cpu_seconds = read_cpu_seconds() if checkpoint_key else 0.0
        self.start_time = time.perf_counter()
        self.checkpoint_time = self.start_time

    def progress(self, phase: str, done: int, total: int) -> None:
        if time.perf_counter() - self.progress_time > PROGRESS_SECONDS:
            self.progress_time = time.perf_counter()
            start, fraction = self.part
            self.emit(Progress(f"{self.title}: {phase}", start + fraction * done / total, 1.0))

    def curve(self, name: str, points: list[tuple[int, float]]) -> None:
        self.curves[name] = [(int(update), float(value)) for update, value in points]

    def due(self) -> bool:
        if self.checkpoint_key is None:
            return False
        return time.perf_counter() - self.checkpoint_time > self.checkpoint_seconds or time.time() >= self.deadline

    def keep(self, phase: str, state: State) -> None:
        prefix = f"{phase}/"
        self.phase_states = {name: value for name, value in self.phase_states.items() if not name.startswith(prefix)}
        self.phase_states |= {prefix + name: np.array(value) for name, value in state.items()}
        if not (self.checkpoint_key and self.due()):
            return
        self.checkpoint_time = time.perf_counter()
        metadata = {
            "seconds": self.resumed_seconds + self.checkpoint_time - self.start_time,
            "train_cpu_seconds": self.resumed_cpu_seconds + read_cpu_seconds() - self.start_cpu_seconds,
        }
        self.emit(SaveRecord("partials", self.checkpoint_key, Record(metadata, self.phase_states)))
        if time.time() >= self.deadline:
            raise TimeLimitReached

    def kept(self, phase: str) -> State | None:
        return extract_section(self.phase_states, f"{phase}/")
