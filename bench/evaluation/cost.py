"""Measure time, peak memory and network evaluations, and describe the hardware and software."""

import contextlib
import functools
import os
import platform
import sys
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import metadata
from typing import Any

import psutil


@dataclass
class Cost:
    """The wall-clock seconds, peak memory and CPU seconds of the blocks that `measure_cost` has measured."""

    seconds: float = 0.0
    peak_memory_mb: float = 0.0
    cpu_seconds: float = 0.0


def _may_have_children() -> bool:
    """This is much faster than listing the children, which scans all processes of the machine."""
    try:
        if sys.platform == "linux":
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def read_cpu_seconds() -> float:
    """Return the CPU time so far of all threads of this process and of its descendants, running or terminated."""
    process = psutil.Process()
    own_times = process.cpu_times()
    total = time.process_time() + own_times.children_user + own_times.children_system
    for child in process.children(recursive=True) if _may_have_children() else ():
        with contextlib.suppress(psutil.Error):
            times = child.cpu_times()
            total += times.user + times.system + times.children_user + times.children_system
    return total


def _get_cuda_module(device: str) -> Any:
    """Return `torch.cuda` if the method may be using it."""
    torch = sys.modules.get("torch")
    return torch.cuda if torch and device == "cuda" else None


@contextlib.contextmanager
def measure_cost(cost: Cost, device: str) -> Iterator[None]:
    """Add the block's time to `cost`. Peak memory is that of the GPU on CUDA, and otherwise that of the process."""
    process = psutil.Process()
    finished = threading.Event()
    cuda = _get_cuda_module(device)
    peak = process.memory_info().rss

    def track_peak_memory() -> None:
        nonlocal peak
        while not finished.wait(0.05):
            peak = max(peak, process.memory_info().rss)

    threading.Thread(target=track_peak_memory, daemon=True).start()
    if cuda:
        cuda.synchronize()
        cuda.reset_peak_memory_stats()
    cpu_start = read_cpu_seconds()
    start = time.perf_counter()
    try:
        yield
        if cuda:
            cuda.synchronize()
    finally:
        cost.seconds += time.perf_counter() - start
        cost.cpu_seconds += max(0.0, read_cpu_seconds() - cpu_start)
        finished.set()
    peak_bytes = cuda.max_memory_allocated() if cuda else max(peak, process.memory_info().rss)
    cost.peak_memory_mb = max(cost.peak_memory_mb, peak_bytes / 2**20)


@contextlib.contextmanager
def count_output_cells(networks: list[Any]) -> Iterator[list[int]]:
    """Yield a list that receives the output size of each call of the torch modules `networks`."""
    counts: list[int] = []
    hooks = [net.register_forward_hook(lambda _, __, output: counts.append(output.numel())) for net in networks]
    try:
        yield counts
    finally:
        for hook in hooks:
            hook.remove()


@functools.cache
def _read_processor_name() -> str:
    with contextlib.suppress(OSError), open("/proc/cpuinfo") as lines:
        for line in lines:
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def describe_hardware(device: str, threads: int) -> str:
    """Return the name of the GPU, or that of the CPU with the thread count."""
    if device == "cuda":
        import torch

        return torch.cuda.get_device_name()
    return f"{_read_processor_name()}, {threads} thread{'s' * (threads > 1)}"


def get_package_versions() -> dict[str, str]:
    """Return the versions of Python and of the installed packages that affect results."""
    versions = {"python": platform.python_version()}
    for name in "clwfbench", "numpy", "torch", "pot", "pypots":
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions
