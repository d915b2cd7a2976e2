"""The overheads of running studies repeatedly, through the command and through Python.

Each call runs in a new interpreter, so that its time includes the imports.
"""

import contextlib
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from clwfbench.bench import run
from clwfbench.bench.evaluation.cost import Cost, measure_cost
from clwfbench.bench.execution.worker import count_available_threads
from clwfbench.bench.results.records import Record
from clwfbench.bench.results.store import Store
from clwfbench.bench.study.keys import compute_key

if TYPE_CHECKING:
    from clwfbench.bench.speed.workloads import BenchmarkConfig

HEADINGS = ["What", "Command", "Python"]
INTERFACES = ("command", "python")
TRAINING_SETTINGS = {"updates": 100, "samples": 1, "steps": 1}
RERUN_METHODS = ["csdi", "gpvae", "linear"]
GNU_DEFAULT_SPIN_COUNT = "300000"
STORED_ROW_COUNTS = (200, 2000)
REPORT_SIZE = (100, 19)  # Methods and tasks.
TRACKED_SIZE = (20, 19)
ERROR_METRICS = ("mae", "rmse", "crps")


@dataclass(frozen=True)
class Invocation:
    """One call of a function of `clwfbench.bench`, or of the command of that name."""

    function: str
    argument: str | Path
    options: dict[str, Any]

    def build_command(self, interface: str) -> list[str]:
        if interface == "python":
            call = f"bench.{self.function}({str(self.argument)!r}, **{self.options!r})"
            return [sys.executable, "-P", "-c", f"from clwfbench import bench; {call}"]
        words = [sys.executable, "-P", "-m", "clwfbench.bench.cli", self.function, str(self.argument)]
        for name, value in self.options.items():
            if name == "settings":
                words += [f"--set={key}={item}" for key, item in value.items()]
            elif isinstance(value, bool):
                words.append(f"--{name}" if value else f"--no-{name}")
            else:
                words.append(f"--{name}={','.join(value) if isinstance(value, list) else value}")
        return words

    def measure_cost(self, interface: str, **variables: str) -> Cost:
        """Run with the default spin count, which this process has inherited as a variable, and no tracking server."""
        omitted = ("GOMP_SPINCOUNT", "MLFLOW_TRACKING_URI")
        environment = {name: value for name, value in os.environ.items() if name not in omitted} | variables
        with measure_cost(cost := Cost(), "cpu"):
            process = subprocess.run(self.build_command(interface), env=environment, capture_output=True, text=True)
        if process.returncode:
            raise RuntimeError(f"{self.function} exited with status {process.returncode}:\n{process.stderr}")
        return cost


@contextlib.contextmanager
def _run_busy_processes() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for _ in range(count_available_threads()):
            stack.callback(stack.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"])).kill)
        yield


def _time_training(directory: Path, interface: str, threads: int, **variables: str) -> float:
    shutil.rmtree(directory, ignore_errors=True)
    options = {"out": str(directory), "methods": ["csdi"], "settings": TRAINING_SETTINGS, "device": "cpu"}
    Invocation("run", "demo", options | {"threads": threads, "report": False}).measure_cost(interface, **variables)
    return Store(directory).read_rows()["train_seconds"].iloc[0]


def measure_thread_waiting(directory: Path, round_count: int) -> Iterator[list[str]]:
    threads = count_available_threads()

    def format_ratio(interface: str, baseline_threads: int, **baseline_variables: str) -> str:
        ratios = [
            _time_training(directory, interface, threads)
            / _time_training(directory, interface, baseline_threads, **baseline_variables)
            for _ in range(round_count)
        ]
        return f"{statistics.median(ratios):.2f} ×"

    with _run_busy_processes():
        busy_ratios = [format_ratio(interface, 1) for interface in INTERFACES]
    yield [f"Training at {threads} threads over 1 thread, while other programs occupy the cores", *busy_ratios]
    idle_ratios = [format_ratio(interface, threads, GOMP_SPINCOUNT=GNU_DEFAULT_SPIN_COUNT) for interface in INTERFACES]
    yield [f"Training at {threads} threads on idle cores, over OpenMP's default spin count", *idle_ratios]


def measure_rerun(directory: Path, round_count: int) -> Iterator[list[str]]:
    settings = {"updates": 2, "samples": 2}
    invocation = Invocation("run", "demo", {"out": str(directory), "methods": RERUN_METHODS, "settings": settings})
    cells = []
    for interface in INTERFACES:
        invocation.measure_cost(interface)  # The first call computes; a new command enters the report.
        costs = [invocation.measure_cost(interface) for _ in range(round_count)]
        seconds = statistics.median(cost.seconds for cost in costs)
        cells.append(f"{seconds:.2f} s ({statistics.median(cost.cpu_seconds for cost in costs):.2f} CPU s)")
    yield [f"A rerun of {', '.join(RERUN_METHODS)} with nothing to do", *cells]


def generate_results(directory: Path, method_count: int, task_count: int) -> float:
    """Store one evaluation of each task under many names, with scaled errors. Return the seconds of storing those."""
    ratios = [round(0.01 * (index + 1), 2) for index in range(task_count)]
    data = {"pattern": "point", "ratios": ratios}
    run("demo", directory, methods=["kriging"], data=data, settings={"samples": 5}, report=False, quiet=True)
    store = Store(directory)
    originals = [record for key in store.list_keys("evaluations") if (record := store.get_record("evaluations", key))]
    rng = np.random.default_rng(0)
    start = time.perf_counter()
    with store.acquire_lock(), store.update_results_file():
        for index in range(1, method_count):
            for original in originals:
                (row,) = original.metadata["rows"]
                factor = 1 + index / method_count + rng.normal(0, 0.02)
                row = row | {name: factor * row[name] for name in ERROR_METRICS}
                row |= {"method": f"method-{index}", "config": compute_key(index)}
                arrays = original.arrays | {"window_sums": original.arrays["window_sums"] * [1, factor, factor]}
                record = Record(original.metadata | {"rows": [row]}, arrays)
                store.put_record("evaluations", compute_key(row["key"], index), record)
    return time.perf_counter() - start


def measure_storing(directory: Path) -> Iterator[list[str]]:
    for row_count in STORED_ROW_COUNTS:
        seconds = generate_results(directory / str(row_count), row_count + 1, 1)
        label = f"Storing a row and updating results.csv, in a run of {row_count:,} rows"
        yield [label, "–", f"{1000 * seconds / row_count:.1f} ms"]


def measure_publishing(directory: Path) -> Iterator[list[str]]:
    generate_results(directory / "tracked", *TRACKED_SIZE)
    row_count = TRACKED_SIZE[0] * TRACKED_SIZE[1]
    cells = []
    for interface in INTERFACES:
        copy = shutil.copytree(directory / "tracked", directory / interface)
        untracked_cost = Invocation("report", copy, {"track": False}).measure_cost(interface)
        tracked_cost = Invocation("report", copy, {"track": True}).measure_cost(interface)
        cells.append(f"{(tracked_cost.seconds - untracked_cost.seconds) / row_count:.3f} s")
    yield [f"MLflow, for each of {row_count} rows, with its start", *cells]
    generate_results(directory / "large", *REPORT_SIZE)
    invocation = Invocation("report", directory / "large", {"track": False})
    cells = [f"{invocation.measure_cost(interface).seconds:.1f} s" for interface in INTERFACES]
    yield [f"A report of {REPORT_SIZE[0]} methods on {REPORT_SIZE[1]} tasks, without MLflow", *cells]


def measure_workflow(config: "BenchmarkConfig") -> Iterator[list[str]]:
    with tempfile.TemporaryDirectory() as name:
        yield from measure_thread_waiting(Path(name, "threads"), config.round_count)
        yield from measure_rerun(Path(name, "rerun"), config.round_count)
        yield from measure_storing(Path(name, "storing"))
        yield from measure_publishing(Path(name, "publishing"))
