"""The workloads that the benchmark compares, and how they are timed."""

import statistics
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch

from clwfbench.bench.evaluation.cost import Cost, measure_cost
from clwfbench.datasets.core.windows import TrainingData
from clwfbench.methods.base import Runtime
from clwfbench.methods.registry import BUILT_IN, find_method
from clwfbench.methods.variants import Variant, build_variant

# CSDI's recipe on PM2.5: its training steps, and its network evaluations for each test window.
RECIPE_UPDATES = 60_600
RECIPE_EVALUATIONS = 50 * 50
MAX_BATCH_SIZE = 16
MAX_BATCH_CELLS = 27_000  # PyPOTS needs many gigabytes for more.
Workload = tuple[Callable[[], object], int]  # A function to time, and the number of units of work in one call.


@dataclass(frozen=True)
class RoundSize:
    """The work in one timed round."""

    update_count: int
    pypots_sample_count: int  # Of one batch of windows.
    window_count: int
    sample_count: int
    step_count: int


# On a CPU one step is timed: an untrained model's later states have no realistic scale, which changes the speed there.
ROUND_SIZES = {"cpu": RoundSize(1, 1, 2, 16, 1), "cuda": RoundSize(20, 16, 64, 50, 5)}


@dataclass(frozen=True)
class BenchmarkConfig:
    device: str
    round_count: int
    settings: Mapping[str, Any]  # For the built-in methods.
    data_directory: Path | None = None

    def build_variant(self, name: str, **settings: Any) -> Variant:
        shared = find_method(name).schema.select_settings(self.settings, settings) if name in BUILT_IN else {}
        return build_variant(name, **shared | settings)

    def build_method(self, name: str, **settings: Any) -> Any:
        return self.build_variant(name, **settings).build_method(Runtime(self.device))

    def time_rounds(self, workloads: Mapping[str, Workload]) -> dict[str, list[float]]:
        """Return the seconds per unit of work in each round. The workloads alternate, after one warm-up round."""
        seconds: dict[str, list[float]] = {name: [] for name in workloads}
        for _ in range(self.round_count + 1):
            for name, (function, unit_count) in workloads.items():
                with measure_cost(cost := Cost(), self.device):
                    function()
                seconds[name].append(cost.seconds / unit_count)
        return {name: values[1:] for name, values in seconds.items()}

    def measure_median_seconds(self, workloads: Mapping[str, Workload]) -> dict[str, float]:
        return {name: statistics.median(seconds) for name, seconds in self.time_rounds(workloads).items()}


def generate_data(feature_count: int, window_length: int, window_count: int = 64) -> TrainingData:
    """Return white noise with 20% missing. The time of a step does not depend on the values."""
    rng = np.random.default_rng(0)
    values = rng.standard_normal((window_count * window_length, feature_count))
    values[rng.random(values.shape) < 0.2] = np.nan
    return TrainingData(values, np.arange(window_count) * window_length, window_length)


def choose_batch_size(data: TrainingData) -> int:
    return min(MAX_BATCH_SIZE, MAX_BATCH_CELLS // (data.length * data.rows.shape[1]))


def build_pypots_workloads(config: BenchmarkConfig, data: TrainingData) -> dict[str, Workload]:
    """Return the workloads of PyPOTS's CSDI: an update, and one sampling step of one window and sample."""
    batch_size = choose_batch_size(data)
    size = ROUND_SIZES[config.device]
    step_count = max(2, size.step_count)
    method = config.build_method("pypots:CSDI", batch=batch_size, n_diffusion_steps=step_count).inner
    method.build_untrained_model(data.length, data.rows.shape[1], 0)
    windows = data.pick(slice(batch_size))
    values = torch.tensor(windows, dtype=torch.float32, device=config.device).mT
    condition_mask = (~values.isnan() & (torch.rand_like(values) < 0.5)).float()
    inputs = {
        "X_ori": values.nan_to_num(),
        "cond_mask": condition_mask,
        "indicating_mask": (~values.isnan()).float() - condition_mask,
        "observed_tp": torch.arange(data.length, device=config.device).float().expand(batch_size, -1),
    }

    def run_updates() -> None:
        for _ in range(size.update_count):
            method.model.optimizer.zero_grad()
            method.model.model.train()(inputs, calc_criterion=True)["loss"].backward()
            method.model.optimizer.step()

    evaluation_count = step_count * batch_size * size.pypots_sample_count
    return {
        "PyPOTS update": (run_updates, size.update_count),
        "PyPOTS step": (lambda: method.sample(windows, size.pypots_sample_count, 0), evaluation_count),
    }


def build_paper_workloads(config: BenchmarkConfig, data: TrainingData) -> dict[str, Workload]:
    """Return the same workloads for the built-in `csdi` on the paper network, compiled as in the study `paper`."""
    size = ROUND_SIZES[config.device]
    settings = {"network": "paper", "steps": size.step_count, "batch": choose_batch_size(data)}
    settings["compile"] = config.settings.get("compile", "auto")
    trained_method = config.build_method("csdi", **settings)
    sampled_method = config.build_method("csdi", **settings)
    trained_method.prepare(data)
    sampled_method.prepare(data)
    updates = trained_method.iterate_bare_updates(data)
    windows = data.pick(slice(size.window_count))
    evaluation_count = size.step_count * len(windows) * size.sample_count
    return {
        "paper update": (lambda: list(islice(updates, size.update_count)), size.update_count),
        "paper step": (lambda: sampled_method.sample(windows, size.sample_count, 0), evaluation_count),
    }
