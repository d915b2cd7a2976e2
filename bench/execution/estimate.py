"""Estimate the duration of a study from a few timed updates and sampling steps of each network that it uses."""

from dataclasses import dataclass
from itertools import islice
from typing import Any

from clwfbench.bench.evaluation.cost import Cost, measure_cost
from clwfbench.bench.execution.devices import release_gpu
from clwfbench.bench.execution.events import Emit
from clwfbench.bench.study.plan import Evaluation
from clwfbench.methods.base import Runtime
from clwfbench.methods.settings import NetworkTrainingConfig, TrainingConfig
from clwfbench.methods.variants import build_variant

KRIGING_PRIOR_COST = 1.5  # The approximate cost of an update with the kriging prior, relative to one without.
TIMED_UPDATES = 3  # In each of two rounds. CUDA graphs are captured in the first.
TIMED_STEPS = 5
MIN_TIMED_SIZE = 1e7  # Cells through a compact network. A smaller study ends before the timing would.


@dataclass
class Workload:
    """The work of a study for one network on one shape of data."""

    example: Evaluation
    network_settings: dict[str, Any]  # Those that determine its speed.
    batch_size: int
    trained_windows: float = 0
    sampled_windows: float = 0  # Multiplied by samples and steps.

    @property
    def relative_cost(self) -> int:
        from clwfbench.methods.networks.registry import find_network

        return find_network(self.network_settings["network"]).relative_cost

    @property
    def size(self) -> float:
        window_count = self.trained_windows + self.sampled_windows / 200
        return self.relative_cost * window_count * self.example.task.test.truth[0].size


def collect_workloads(pending: list[Evaluation], trained_keys: set[str]) -> tuple[list[Workload], list[str]]:
    """Return the workloads of the built-in networks, and the labels of other methods that may take long."""
    workloads: dict[tuple[object, ...], Workload] = {}
    untimed_methods: dict[str, None] = {}
    counted_keys = set(trained_keys)
    for evaluation in pending:
        settings = evaluation.variant.settings
        if isinstance(settings, NetworkTrainingConfig):
            row = evaluation.identity
            window_count, *window_shape = evaluation.task.test.truth.shape
            network_settings = settings.model_dump(include={"network", "width", "blocks", "precision"})
            train = evaluation.task.dataset.train
            batch_size = settings.resolve_batch_size(train.rows.shape, train.length)
            key = (*network_settings.values(), batch_size, *window_shape)
            workload = workloads.setdefault(key, Workload(evaluation, network_settings, batch_size))
            workload.sampled_windows += window_count * row["samples"] * (row["steps"] or 0)
            if evaluation.checkpoint_keys[0] not in counted_keys:
                counted_keys.add(evaluation.checkpoint_keys[0])
                workload.trained_windows += row["updates"] * batch_size * (KRIGING_PRIOR_COST if settings.guide else 1)
        elif evaluation.variant.spec.custom_class or isinstance(settings, TrainingConfig):
            untimed_methods[evaluation.variant.label] = None
    return list(workloads.values()), list(untimed_methods)


def _time_workload(workload: Workload) -> float:
    device = workload.example.device
    train, validation = workload.example.task.fit_inputs
    window_count, sample_count = (64, 50) if device == "cuda" else (8, 50) if workload.relative_cost == 1 else (2, 1)
    given = validation.given[:window_count]
    # A GPU takes as long for a small batch as for a large one, so there the actual size is timed.
    batch_size = workload.batch_size if device == "cuda" else min(workload.batch_size, window_count)
    variant = build_variant("csdi", **workload.network_settings, steps=TIMED_STEPS, batch=batch_size)
    method: Any = variant.build_method(Runtime(device, auto_precision=workload.example.auto_precision))
    method.prepare(train)
    updates = method.iterate_bare_updates(train)
    for _ in range(2):  # The last round counts.
        with measure_cost(training_cost := Cost(), device):
            list(islice(updates, TIMED_UPDATES))
    method.network.eval()
    for _ in range(2):
        with measure_cost(sampling_cost := Cost(), device):
            method.sample(given, sample_count, 0)
    training_seconds = workload.trained_windows * training_cost.seconds / (TIMED_UPDATES * batch_size)
    sampling_seconds = workload.sampled_windows * sampling_cost.seconds / (len(given) * sample_count * TIMED_STEPS)
    return training_seconds + sampling_seconds


def time_workloads(workloads: list[Workload], emit: Emit) -> None:
    """Emit the estimated seconds of all workloads."""
    emit(sum(_time_workload(workload) for workload in workloads))
    if workloads[0].example.device == "cuda":
        release_gpu(emit)


def format_duration(seconds: float) -> str:
    for unit, unit_seconds in ("days", 86400), ("hours", 3600), ("minutes", 60):
        if seconds >= 2 * unit_seconds:
            return f"about {seconds / unit_seconds:.0f} {unit}"
    return f"about {max(10, round(seconds, -1)):.0f} seconds"
