"""The cost of scoring, loading and starting, and the growth of sampling with size."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from clwfbench.bench.evaluation import draw_samples, fit_method
from clwfbench.bench.evaluation.cost import Cost, measure_cost
from clwfbench.bench.evaluation.metrics import compute_metrics
from clwfbench.bench.execution.events import Emit
from clwfbench.bench.execution.worker import count_available_threads, run_in_subprocess
from clwfbench.datasets.core.windows import MaskedWindows, TrainingData
from clwfbench.datasets.download import fetch_dataset
from clwfbench.datasets.sources import physionet
from clwfbench.methods.base import Runtime
from clwfbench.methods.variants import Variant

if TYPE_CHECKING:
    from clwfbench.bench.speed.workloads import BenchmarkConfig

HEADINGS = ["What", "Seconds", "Peak memory of its process (MB)"]


def _format_row(label: str, cost: Cost) -> list[str]:
    return [label, f"{cost.seconds:.2f}", f"{cost.peak_memory_mb:.0f}" if cost.peak_memory_mb else "–"]


def _measure_scoring(emit: Emit) -> None:
    rng = np.random.default_rng(0)
    target_mask = (rng.permutation(800 * 48 * 35) < 130_000).reshape(800, 48, 35)
    samples = rng.standard_normal((100, 130_000))
    truth = rng.standard_normal(130_000)
    compute_metrics(samples[:2, :1], truth[:1], np.ones((1, 1, 1), bool))  # Imports SciPy.
    with measure_cost(cost := Cost(), "cpu"):
        compute_metrics(samples, truth, target_mask)
    emit(_format_row("Scoring 130,000 targets × 100 samples", cost))


def _measure_loading(directory: Path, emit: Emit) -> None:
    with tempfile.TemporaryDirectory() as cache_directory:
        os.environ["CLWFBENCH_CACHE"] = cache_directory
        for state in "cold", "cached":
            with measure_cost(cost := Cost(), "cpu"):
                physionet.parse_records(directory)
            emit(_format_row(f"Loading PhysioNet, {state}", cost))


def measure_overheads(config: "BenchmarkConfig") -> Iterator[list[str]]:
    yield from run_in_subprocess(_measure_scoring, threads=count_available_threads())
    directory = fetch_dataset(physionet.REMOTE, lambda path: path, config.data_directory)
    yield from run_in_subprocess(_measure_loading, directory, threads=count_available_threads())
    for word in "--help", "list":
        command = [sys.executable, "-m", "clwfbench.bench.cli", word]
        run_command = partial(subprocess.run, command, check=True, capture_output=True)
        yield _format_row(f"clwfbench {word}", Cost(config.measure_median_seconds({word: (run_command, 1)})[word]))


def _measure_sampling(variant: Variant, window_count: int, device: str, emit: Emit) -> None:
    rng = np.random.default_rng(0)
    train, *held_out = (TrainingData.from_array(rng.standard_normal((size, 36, 36))) for size in (16, 4, window_count))
    validation, test = (MaskedWindows.from_mask(split, rng.random(split.windows.shape) < 0.2) for split in held_out)
    method = fit_method(variant, train, validation, Runtime(device)).method
    result = draw_samples(method, variant.label, test, variant.samples, 0)
    assert result.cost
    megabytes = result.samples.nbytes / 2**20
    label = f"{window_count} windows, {len(result.samples)} samples ({megabytes:.0f} MB of them kept)"
    emit(_format_row(label, result.cost))


def measure_scaling(config: "BenchmarkConfig") -> Iterator[list[str]]:
    threads = count_available_threads()
    for window_count, sample_count in (82, 50), (82, 500), (820, 50):
        variant = config.build_variant("clwf", updates=1, s0=0.001, samples=sample_count)
        yield from run_in_subprocess(_measure_sampling, variant, window_count, config.device, threads=threads)
