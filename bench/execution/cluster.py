"""Run jobs on Ray. A job carries its data and sends its results back, so nodes need no shared files.

No other module imports Ray.
"""

import contextlib
import logging
import os
import socket
import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from clwfbench.bench.execution.devices import resolve_device
from clwfbench.bench.execution.events import Emit
from clwfbench.bench.execution.executors import Executor
from clwfbench.bench.execution.worker import WorkerDied, iterate_call_events, serialize_call
from clwfbench.datasets.core.errors import UserError

PROXY_VARIABLES = ("http_proxy", "https_proxy", "no_proxy")
MAX_ATTEMPTS = 3
AUTOSCALER_CONCURRENCY = 8  # On a cluster that has no node for a job yet.

Environment = Mapping[str, str | None]


def _set_environment(values: Environment) -> None:
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


@contextlib.contextmanager
def _disable_http_requests(closed_socket: socket.socket) -> Iterator[None]:
    """Send the HTTP requests of processes started in this block to a local port on which nothing listens.

    Even with usage statistics off, a starting Ray instance queries the metadata services of cloud providers.
    """
    original_values = {name: os.environ.get(name) for name in PROXY_VARIABLES}
    proxy = f"http://127.0.0.1:{closed_socket.getsockname()[1]}"
    _set_environment({"http_proxy": proxy, "https_proxy": proxy, "no_proxy": "127.0.0.1,localhost"})
    try:
        yield
    finally:
        _set_environment(original_values)


def _run_on_node(payload: bytes, threads: int, environment: Environment) -> Iterator[Any]:
    _set_environment(environment)
    try:
        yield from iterate_call_events(payload, threads)
    except WorkerDied as error:
        yield error


@dataclass(kw_only=True, eq=False)
class RayExecutor(Executor):
    """Runs each job in a subprocess of a Ray task."""

    gpu_fraction: float = 0  # Reserved for each GPU job.
    environment: Environment = field(default_factory=dict)  # Set on the node.

    def __post_init__(self) -> None:
        self._lock = threading.Lock()
        self._is_closed = False
        self._running_tasks: list[Any] = []

    def execute(self, function: Callable[[Any, Emit], None], argument: Any, emit: Emit, device: str) -> None:
        import ray

        gpu_fraction = self.gpu_fraction if device == "cuda" else 0
        remote: Any = ray.remote(num_cpus=self.threads, num_gpus=gpu_fraction, max_retries=0)(_run_on_node)
        with self._lock:
            if self._is_closed:
                raise WorkerDied("the run was stopped")
            task = remote.remote(serialize_call(function, argument), self.threads, self.environment)
            self._running_tasks.append(task)
        try:
            for reference in task:
                event = ray.get(reference)
                if isinstance(event, WorkerDied):
                    raise event
                emit(event)
        except ray.exceptions.RayError as error:
            raise WorkerDied(f"its Ray worker was lost ({type(error).__name__}: {error!s:.300})") from error
        finally:
            with self._lock:
                self._running_tasks.remove(task)

    def close(self) -> None:
        import ray

        with self._lock:
            self._is_closed = True
            for task in self._running_tasks:
                ray.cancel(task, force=True)


@contextlib.contextmanager
def _connect_to_ray(address: str) -> Iterator[tuple[Any, Environment]]:
    """Yield the initialized module `ray`, and the environment variables that jobs must restore."""
    if address.startswith("ray://"):
        raise UserError(
            f"ray={address!r}: Ray Client (ray://) cannot stream a job's results. Run the command on a node of the "
            "cluster with --ray auto, or through `ray job submit`"
        )
    is_local = address == "local"
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    os.environ.setdefault("RAY_ENABLE_AUTO_CONNECT", "0")
    os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")  # Or `uv run` would upload the working directory.
    if is_local:
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # Selects loopback, on any system.
        os.environ.setdefault("RAY_worker_niceness", "0")
    try:
        import ray
    except ImportError:
        raise UserError("--ray needs the extra `ray`: pip install '.[ray]'") from None
    if ray.is_initialized():
        yield ray, {}
        return
    with socket.socket() as closed_socket:
        closed_socket.bind(("127.0.0.1", 0))
        try:
            try:
                with _disable_http_requests(closed_socket) if is_local else contextlib.nullcontext():
                    ray.init(address, include_dashboard=False if is_local else None, logging_level=logging.ERROR)
            except ConnectionError as error:
                raise UserError(f"cannot reach the Ray cluster at {address}: {error}") from error
            yield ray, {name: os.environ.get(name) for name in PROXY_VARIABLES if is_local}
        finally:
            ray.shutdown()


@contextlib.contextmanager
def open_executor(
    address: str,
    device: str,
    threads: int | None,
    log: Callable[[str], object] = print,
    jobs: int = 1,
) -> Iterator[Executor]:
    """Yield an executor on the cluster at `address`, or on a new loopback instance if that is "local".

    `jobs` is the number of jobs that share a GPU.
    """
    is_local = address == "local"
    threads = threads or 1
    with _connect_to_ray(address) as (ray, environment), contextlib.ExitStack() as stack:
        gpu_count = int(ray.cluster_resources().get("GPU", 0))
        core_count = int(ray.cluster_resources().get("CPU", 0))
        uses_gpu = device == "cuda" or (device == "auto" and gpu_count > 0)
        has_large_enough_node = threads <= max(node["Resources"].get("CPU", 0) for node in ray.nodes())
        if is_local and uses_gpu:
            uses_gpu = resolve_device(device, log) == "cuda"
        if is_local and not has_large_enough_node:
            raise UserError(f"threads={threads}, but this machine has {core_count} CPUs")
        if jobs > 1 and not uses_gpu:
            raise UserError(f"on Ray, jobs={jobs} is the number of jobs that share a GPU, but these run on CPUs")
        concurrency = gpu_count * jobs if uses_gpu else core_count // threads
        # An autoscaler starts nodes only when tasks wait for them.
        if not is_local and (not has_large_enough_node or (uses_gpu and not gpu_count)):
            log("No node of the cluster can run a job yet. Jobs will wait for its autoscaler; Ctrl-C stops them.")
            concurrency = AUTOSCALER_CONCURRENCY
        elif not is_local and device == "auto" and not gpu_count:
            log("No GPU node is up, so jobs run on CPUs. With --device cuda they wait for the cluster to start one.")
        executor = RayExecutor(
            device="cuda" if uses_gpu else "cpu",
            threads=threads,
            concurrency=max(1, concurrency),
            max_attempts=MAX_ATTEMPTS,
            shares_gpu=jobs > 1,
            gpu_fraction=1 / jobs,
            environment=environment,
        )
        yield stack.enter_context(contextlib.closing(executor))
