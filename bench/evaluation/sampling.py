"""Draw samples from a fitted method, in batches of windows."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from clwfbench.bench.evaluation.contract import ContractError, validate_samples
from clwfbench.bench.evaluation.cost import Cost, count_output_cells, measure_cost
from clwfbench.bench.evaluation.seeding import seed_globals
from clwfbench.datasets.core.windows import MaskedWindows
from clwfbench.methods.base import Method, derive_seed

MAX_BATCH_VALUES = 2**23  # In the output of one call of `sample`, so that memory does not grow with the test split.


@dataclass(frozen=True)
class SampleResult:
    """The samples of one method on one split.

    Attributes:
        samples: (samples, artificially masked cells). One sample if all are equal.
        cost: None for stored predictions.
        nfe: The number of network evaluations for one sample, if it is known.
        independent: Whether the samples were drawn independently of each other.
    """

    samples: np.ndarray
    cost: Cost | None = None
    nfe: int | None = None
    independent: bool = True


def split_into_batches(shape: tuple[int, ...], sample_count: int, seed: int) -> Iterator[tuple[slice, int]]:
    """Yield the windows and the seed of each call of `sample`, for windows of `shape` (windows, time, features)."""
    window_count, length, feature_count = shape
    batch_size = max(1, MAX_BATCH_VALUES // (sample_count * length * feature_count))
    for start in range(0, window_count, batch_size):
        yield slice(start, min(window_count, start + batch_size)), derive_seed(seed, start)


def iterate_sample_batches(
    method: Method,
    label: str,
    given: np.ndarray,
    sample_count: int,
    seed: int,
    times: np.ndarray | None = None,
    cost: Cost | None = None,
) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield each batch of windows with its validated samples, (samples, windows of the batch, time, features).

    Args:
        label: The method's name in error messages.
        given: The observed values, (windows, time, features), NaN where they are to be imputed.
        times: The time stamps, (windows, time). Only a method that declares them receives them.
        cost: The method's time and memory are added to it.
    """
    monitor = method.runtime.monitor
    for batch, batch_seed in split_into_batches(given.shape, sample_count, seed):
        covariates = {}
        if "times" in method.side_information:
            covariates["times"] = None if times is None else times[batch].copy()
        windows = given[batch].copy()
        monitor.part = (batch.start / len(given), len(windows) / len(given))
        seed_globals(batch_seed)
        with measure_cost(cost or Cost(), method.runtime.device):
            output = method.sample(windows, sample_count, batch_seed, **covariates)
        yield batch, validate_samples(label, output, given[batch], sample_count)
        monitor.progress("sampling", 1, 1)
    monitor.part = (0.0, 1.0)


def concatenate_samples(label: str, batches: list[np.ndarray]) -> np.ndarray:
    """Join the samples of all batches along axis 1, and keep one sample if all are equal."""
    if len({len(samples) for samples in batches}) > 1:
        raise ContractError(f"{label} returned one sample for some windows and several for others")
    samples = np.concatenate(batches, axis=1)
    return samples[:1] if (samples == samples[0]).all() else samples


def draw_samples(
    method: Method, label: str, split: MaskedWindows, sample_count: int, seed: int, warm_up: bool = True
) -> SampleResult:
    """Return the samples at the artificially masked cells of `split`. The method cannot tell which those are.

    With `warm_up`, one untimed call on the first window comes first.
    """
    given = split.given
    if warm_up:
        first_window = split.pick(slice(1))
        next(iterate_sample_batches(method, label, first_window.given, 1, 0, first_window.times))
    cost = Cost()
    networks = method.step_networks()
    with count_output_cells(networks or []) as cell_counts:
        outputs = iterate_sample_batches(method, label, given, sample_count, seed, split.times, cost)
        batches = [samples[:, split.artificial_mask[batch]] for batch, samples in outputs]
    nfe = None if networks is None else round(sum(cell_counts) / (len(batches[0]) * given.size))
    return SampleResult(concatenate_samples(label, batches), cost, nfe, method.independent)


def load_predictions(predictions: np.ndarray, label: str, split: MaskedWindows) -> SampleResult:
    """Validate stored `predictions` (samples, windows, time, features) as the output of `sample` is validated."""
    given = split.given
    if predictions.shape[1:] != given.shape or not len(predictions):
        raise ContractError(f"{label} has the shape {predictions.shape}; expected (samples, {str(given.shape)[1:]}")
    batches = [
        validate_samples(label, predictions[:, batch], given[batch], len(predictions))[:, split.artificial_mask[batch]]
        for batch, _ in split_into_batches(given.shape, len(predictions), 0)
    ]
    return SampleResult(concatenate_samples(label, batches))
