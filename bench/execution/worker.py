"""Call functions in a subprocess, and stream their events.

A method that crashes or runs out of memory then fails only its job, and its memory is measured in isolation. Pickles
pass through the pipes only; none is stored.
"""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

import psutil

from clwfbench.bench.execution import worker_main
from clwfbench.bench.execution.processes import POLL_SECONDS, ProcessTree
from clwfbench.bench.execution.threads import get_spin_environment
from clwfbench.datasets.core.cache import get_cache_directory
from clwfbench.methods.user_code.serialization import serialize_with_user_code

THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
# glibc returns large freed blocks to the system, so that each temporary tensor causes page faults again.
ALLOCATOR_ENVIRONMENT = {"MALLOC_MMAP_THRESHOLD_": str(2**28), "MALLOC_TRIM_THRESHOLD_": str(2**29)}


class WorkerDied(RuntimeError):
    """A worker process terminated before its call returned."""


def count_available_threads() -> int:
    """Return OMP_NUM_THREADS if it is set, and otherwise the number of physical cores that this process may use."""
    requested = os.environ.get("OMP_NUM_THREADS", "")
    if requested.isdigit():
        return max(1, int(requested))
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(allowed, psutil.cpu_count(logical=False) or allowed)


def serialize_call(function: Callable[..., None], *arguments: Any) -> bytes:
    """Return the payload with which a worker calls `function(*arguments, emit)`."""
    return serialize_with_user_code((function, arguments))


def _build_environment(threads: int) -> dict[str, str]:
    defaults = ALLOCATOR_ENVIRONMENT | {"TORCHINDUCTOR_CACHE_DIR": str(get_cache_directory() / "compiled")}
    defaults |= get_spin_environment()
    return defaults | dict(os.environ) | dict.fromkeys(THREAD_VARIABLES, str(threads))


def describe_exit(status: int) -> str:
    if status >= 0:
        return f"its process exited with status {status}"
    name = next((known.name for known in signal.Signals if known == -status), f"signal {-status}")
    causes = {"SIGKILL": ", perhaps for lack of memory"}
    if sys.platform == "darwin":  # pytorch#191933
        causes["SIGSEGV"] = "; if it loads torch and LightGBM, their OpenMP runtimes conflict: try --threads 1"
    return f"its process was killed by {name}{causes.get(name, '')}"


class Worker:
    """A subprocess with `threads` compute threads, which runs one call at a time.

    All processes that it starts are killed when it terminates, when it is closed, and when this process terminates.
    """

    def __init__(self, threads: int) -> None:
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", worker_main.__name__, str(os.getpid())],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=_build_environment(threads),
            start_new_session=True,
        )
        self._kill_requested = threading.Event()
        self._supervisor = threading.Thread(
            target=self._kill_tree_on_exit, args=[ProcessTree(self.process.pid)], daemon=True
        )
        self._supervisor.start()

    def _kill_tree_on_exit(self, tree: ProcessTree) -> None:
        """A forked descendant holds the worker's pipes open, so `run_call` gets EOF only once it is killed too."""
        while not self._kill_requested.wait(POLL_SECONDS) and self.process.poll() is None:
            tree.record_descendants()
        tree.kill()

    def run_call(self, payload: bytes) -> Iterator[Any]:
        """Yield the events of a call from `serialize_call`, and raise its exception if it has one."""
        assert self.process.stdin and self.process.stdout
        with self._detect_exit():
            pickle.dump((sys.path, payload), self.process.stdin)
            self.process.stdin.flush()
        del payload
        while True:
            with self._detect_exit():
                event = pickle.load(self.process.stdout)
            if event is None:
                return
            if isinstance(event, BaseException):
                raise event
            yield event

    @contextlib.contextmanager
    def _detect_exit(self) -> Iterator[None]:
        try:
            yield
        except (EOFError, OSError, pickle.UnpicklingError):  # A closed pipe gives EPIPE, or EINVAL on Windows.
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(timeout=2)
            self.kill()
            raise WorkerDied(describe_exit(self.process.wait())) from None

    def kill(self) -> None:
        """Kill the process tree. Any thread may call this."""
        self._kill_requested.set()
        self._supervisor.join()

    def close(self) -> None:
        self.kill()
        self.process.wait()
        for pipe in filter(None, (self.process.stdin, self.process.stdout)):
            with contextlib.suppress(OSError):
                pipe.close()


def iterate_call_events(payload: bytes, threads: int) -> Iterator[Any]:
    """Yield the events of a call from `serialize_call`, in a new worker that is closed with the iterator."""
    with contextlib.closing(Worker(threads)) as worker:
        yield from worker.run_call(payload)


def run_in_subprocess(function: Callable[..., None], *arguments: Any, threads: int) -> Iterator[Any]:
    """Yield what `function(*arguments, emit)` emits in a new worker. The arguments are copied before this returns."""
    return iterate_call_events(serialize_call(function, *arguments), threads)
