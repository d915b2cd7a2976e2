"""Fit a method, or load its fitted state."""

import copy
import sys
from dataclasses import dataclass, replace
from typing import Any

from clwfbench.bench.evaluation.cost import Cost, measure_cost
from clwfbench.bench.evaluation.seeding import seed_globals
from clwfbench.datasets.core.windows import MaskedWindows, TrainingData
from clwfbench.methods.base import Method, Runtime, State
from clwfbench.methods.preprocessing.instance_normalization import InstanceNormalizedImputer, LocationScale
from clwfbench.methods.variants import Variant


@dataclass(frozen=True)
class FitResult:
    """A fitted method, and the cost of fitting it."""

    method: Method
    cost: Cost


def fit_method(
    variant: Variant,
    train: TrainingData,
    validation: MaskedWindows,
    runtime: Runtime | None = None,
    base: State | None = None,
) -> FitResult:
    """Build a method and fit it. It receives only the covariates that it declares.

    Args:
        runtime: The device and the monitor. By default, the CPU and no monitor.
        base: The state of the fitted method that this one extends, if there is one already.

    Example:
        >>> fit_method(build_variant("kriging"), *task.fit_inputs).cost.seconds  # doctest: +SKIP
    """
    runtime = runtime or Runtime()
    train = train.select_covariates(variant.side_information)
    validation = replace(validation, times=None if train.times is None else validation.times)
    if variant.spec.custom_class:
        train, validation = copy.deepcopy((train, validation))
    seed_globals(train.seed)
    method: Any = variant.build_method(runtime)
    if train.may_drift and variant.schema.scales_locally:
        method = InstanceNormalizedImputer(method)
    if torch := sys.modules.get("torch"):  # The first optimizer imports much of torch, which is not training time.
        torch.optim.SGD([torch.zeros(1, device=runtime.device)])
    cost = Cost()
    with measure_cost(cost, runtime.device):
        if base is None:
            method.fit(train, validation)
        else:
            method.extend(base, train, validation)
    return FitResult(method, cost)


def load_method(variant: Variant, state: State, runtime: Runtime | None = None) -> Method:
    """Build a method, and restore the `state` that its fitted instance gave."""
    seed_globals(0)
    method = variant.build_method(runtime)
    if LocationScale.from_state(state) and variant.schema.scales_locally:
        method = InstanceNormalizedImputer(method)
    method.restore(state)
    return method
