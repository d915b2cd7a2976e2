"""Create the executor that the options of a run describe."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from clwfbench.bench.execution import cluster, executors
from clwfbench.bench.execution.devices import DeviceStatus, check_device, has_gpu_driver, select_device
from clwfbench.bench.execution.worker import count_available_threads
from clwfbench.bench.study.plan import Evaluation
from clwfbench.datasets.core.errors import UserError


@dataclass(frozen=True)
class ExecutorOptions:
    """The parameters of `run` with these names."""

    device: str = "auto"
    threads: int | None = None
    jobs: int = 1
    ray: str | None = None
    debug: bool = False

    def __post_init__(self) -> None:
        check_device(self.device)
        if self.jobs < 1:
            raise UserError(f"jobs must be >= 1, got {self.jobs}")
        if self.threads is not None and self.threads < 1:
            raise UserError(f"threads must be >= 1, got {self.threads}")
        if self.debug and (self.jobs > 1 or self.ray):
            conflict = f"ray={self.ray!r}" if self.ray else f"jobs={self.jobs}"
            raise UserError(f"debug runs one job at a time in this process, so it excludes {conflict}")


@contextlib.contextmanager
def open_executor(
    options: ExecutorOptions, evaluations: list[Evaluation], log: Callable[[str], object]
) -> Iterator[executors.Executor]:
    """Yield an executor for `evaluations`, with its device resolved. Its workers are terminated on exit."""
    if options.ray:
        with cluster.open_executor(options.ray, options.device, options.threads, log, options.jobs) as ray:
            yield ray
        return
    executor_class = executors.InlineExecutor if options.debug else executors.ProcessExecutor
    threads = options.threads or max(1, count_available_threads() // options.jobs)
    with contextlib.closing(executor_class(threads=threads, concurrency=options.jobs, shares_gpu=True)) as executor:
        can_use_gpu = any(evaluation.variant.resolve_device("cuda") == "cuda" for evaluation in evaluations)
        if options.device == "cuda" or (options.device == "auto" and can_use_gpu and has_gpu_driver()):
            executor.device = select_device(options.device, executor.get_device_status("cuda").error, log)
        yield executor


@contextlib.contextmanager
def open_planning_executor(
    options: ExecutorOptions, evaluations: list[Evaluation], log: Callable[[str], object]
) -> Iterator[executors.Executor]:
    """Yield a local executor for a dry run, which may plan for a GPU on a login node that has none."""
    device = "cpu" if options.device == "cpu" else "auto"
    with open_executor(replace(options, device=device, ray=None), evaluations, log) as executor:
        if options.device == "cuda" and executor.device != "cuda":
            log("Planning for a GPU with bfloat16.")
            executor.device = "cuda"
            executor.device_statuses["cuda"] = DeviceStatus("bfloat16")
        yield executor
