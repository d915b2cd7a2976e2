"""Imputation runs in the caller's process, to avoid copying a large table. Its global state is restored after."""

import contextlib
import os
import random
import sys
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow
from threadpoolctl import threadpool_limits

from clwfbench.bench.execution.devices import resolve_device
from clwfbench.bench.execution.display import Display
from clwfbench.bench.execution.events import Progress
from clwfbench.bench.execution.monitor import JobMonitor
from clwfbench.bench.execution.threads import get_spin_environment
from clwfbench.methods.base import Runtime
from clwfbench.methods.ensemble.holdout import ProgressCallback


@contextlib.contextmanager
def reject_system_exit() -> Iterator[None]:
    """Turn a method's `sys.exit` into an error, so that it neither ends the caller nor passes for success."""
    try:
        yield
    except SystemExit as error:
        raise RuntimeError(f"the method called sys.exit({error.code!r}), so nothing was imputed") from error


@dataclass(frozen=True)
class ExecutionContext:
    """The device, threads, seed and progress display of one imputation. `cleanup` undoes the thread limits."""

    device: str
    thread_count: int
    seed: int
    display: Display
    cleanup: contextlib.ExitStack

    def limit_threads(self) -> None:
        """Limit the thread pools of the libraries that are loaded by now."""
        if torch := sys.modules.get("torch"):
            self.cleanup.callback(torch.set_num_threads, torch.get_num_threads())
            self.cleanup.callback(torch.set_rng_state, torch.get_rng_state())
            torch.set_num_threads(self.thread_count)
        self.cleanup.enter_context(threadpool_limits(self.thread_count))
        # NumPy's matrix products are small here, and its idle threads would spin beside those of torch.
        self.cleanup.enter_context(threadpool_limits(1, "blas"))

    def create_progress_callback(self, text: str) -> ProgressCallback:
        """Return a function that displays the completed fraction of the phase `text`."""
        return lambda fraction: self.display.show("impute", Progress(text, fraction, 1))

    def create_runtime(self, title: str | None) -> Runtime:
        """Return the runtime of a method whose class is imported. Without `title` it displays no progress."""
        self.limit_threads()
        if title is None:
            return Runtime(resolve_device(self.device))
        monitor = JobMonitor(lambda event: self.display.show("impute", event))
        monitor.begin(title)
        return Runtime(resolve_device(self.device), monitor)


@contextlib.contextmanager
def open_context(device: str, thread_count: int, seed: int, display: Display) -> Iterator[ExecutionContext]:
    """Limit the threads. On exit, restore them and the global random generators, which methods seed."""
    with contextlib.ExitStack() as cleanup, reject_system_exit():
        cleanup.callback(random.setstate, random.getstate())
        cleanup.callback(np.random.set_state, np.random.get_state())
        cleanup.callback(pyarrow.set_cpu_count, pyarrow.cpu_count())
        pyarrow.set_cpu_count(thread_count)
        for name, value in get_spin_environment().items():
            os.environ[name] = value
            cleanup.callback(os.environ.pop, name, None)
        context = ExecutionContext(device, thread_count, seed, display, cleanup)
        context.limit_threads()
        yield context
