"""`auto` as a benchmark method. Like every method it imputes each window from that window and the training data."""

import json
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from clwfbench.datasets.core.windows import MaskedWindows, TrainingData
from clwfbench.methods.base import Method, Runtime, State, derive_seed, extract_section
from clwfbench.methods.ensemble.base_estimators import BaseParameters
from clwfbench.methods.ensemble.boosting import BoostedTrees
from clwfbench.methods.ensemble.columns import FeatureProfile
from clwfbench.methods.ensemble.constraints import infer_constraints
from clwfbench.methods.ensemble.grid import SeriesGrid
from clwfbench.methods.ensemble.holdout import HoldoutEvaluation, choose_round_count, select_excerpt_rows
from clwfbench.methods.ensemble.imputation import Imputation
from clwfbench.methods.ensemble.imputers import StackedImputer
from clwfbench.methods.ensemble.members import AUTO, MemberPolicy
from clwfbench.methods.ensemble.prediction import FittedImputer
from clwfbench.methods.ensemble.residual_model import JointResidualModel
from clwfbench.methods.ensemble.row_constraints import LinearConstraint
from clwfbench.methods.ensemble.row_inference import infer_row_constraints
from clwfbench.methods.ensemble.schemas import ENSEMBLE_SCHEMA
from clwfbench.methods.ensemble.stacking import StackingWeights
from clwfbench.methods.preprocessing.instance_normalization import InstanceNormalizedImputer, LocationScale
from clwfbench.methods.preprocessing.interpolation import interpolate_linearly
from clwfbench.methods.variants import Variant, build_variant

MAX_HOLDOUT_CELLS = 150_000  # Of the validation windows, and of the training windows.
MAX_MEMBER_CELLS = 600_000  # Over all rounds.
MAX_SAMPLE_VALUES = 2**23  # In one call of a member.


@dataclass(frozen=True)
class EnsembleState:
    """All fitted parameters but the members' arrays. `members` has each member's method and arguments, by name."""

    profiles: list[FeatureProfile]
    base_parameters: BaseParameters | None
    base_weights: dict[int, StackingWeights]
    trees: BoostedTrees | None
    tree_weights: dict[int, StackingWeights]
    member_weights: dict[int, StackingWeights]
    residual_model: JointResidualModel
    row_constraints: list[LinearConstraint]
    step_seconds: float | None
    members: dict[str, tuple[str, dict[str, Any]]]


@dataclass(frozen=True)
class WindowMember:
    """A fitted method as a `holdout.Member`, for a grid whose series are windows."""

    variant: Variant
    method: Method

    def __call__(self, grid: SeriesGrid, row_mask: np.ndarray) -> np.ndarray:
        """Return the median of the method's samples, (rows, columns). Rows outside `row_mask` may be NaN."""
        shape = (len(grid.sizes), -1)
        estimates = grid.values.reshape(*shape, grid.values.shape[1]).copy()
        windows = np.flatnonzero(row_mask.reshape(shape).any(axis=1))
        batch_size = max(1, MAX_SAMPLE_VALUES // (self.variant.samples * estimates[0].size))
        for start in range(0, len(windows), batch_size):
            batch = windows[start : start + batch_size]
            times = None if grid.times is None else grid.times.reshape(shape)[batch]
            covariates = {"times": times} if "times" in self.variant.side_information else {}
            samples = self.method.sample(estimates[batch], self.variant.samples, start, **covariates)
            estimates[batch] = np.median(samples, axis=0)
        return estimates.reshape(grid.values.shape)


def _build_grid(
    values: np.ndarray, sizes: np.ndarray, times: np.ndarray | None, step_seconds: float | None
) -> SeriesGrid:
    """Steps count from the epoch if there are time stamps, so that all series share their seasonal phases."""
    starts = np.cumsum(sizes) - sizes
    first_steps = np.zeros(len(sizes))
    if times is not None and step_seconds:
        first_steps = np.nan_to_num((times[starts] - np.datetime64(0, "s")) / np.timedelta64(1, "s") / step_seconds)
    step_indices = np.arange(len(values)) + np.repeat(first_steps.round().astype(int) - starts, sizes)
    return SeriesGrid(values, sizes, step_indices, step_seconds, times, scope="series")


def _build_window_grid(windows: np.ndarray, times: np.ndarray | None, step_seconds: float | None) -> SeriesGrid:
    count, length, feature_count = windows.shape
    row_times = None if times is None else times.ravel()
    return _build_grid(windows.reshape(-1, feature_count), np.full(count, length), row_times, step_seconds)


def _build_training_grid(train: TrainingData) -> SeriesGrid:
    """Join the windows that overlap into series."""
    linked_mask = np.zeros(len(train.rows), bool)  # Whether a window holds both this row and the previous one.
    linked_mask[train.index[:, 1:]] = True
    step_seconds = None
    if train.times is not None:
        steps = (np.diff(train.times) / np.timedelta64(1, "s"))[linked_mask[1:]]
        step_seconds = float(np.median(steps[steps > 0])) if (steps > 0).any() else None
    sizes = np.diff(np.flatnonzero(~linked_mask), append=len(linked_mask))
    return _build_grid(train.rows, sizes, train.times, step_seconds)


def _plan_holdout(
    train: TrainingData, validation: MaskedWindows, profiles: list[FeatureProfile], step_seconds: float | None
) -> HoldoutEvaluation:
    """Mask validation windows and training windows with the validation masks, in a new order in each round."""
    max_count = max(4, MAX_HOLDOUT_CELLS // validation.truth[0].size)
    validation = validation.subsample_windows(max_count)
    disjoint = np.unique(train.starts // train.length, return_index=True)[1]
    index = train.index[disjoint[:: len(disjoint) // max_count + 1]]
    windows = np.concatenate([validation.truth, train.rows[index]])
    times = None if train.times is None or validation.times is None else np.r_[validation.times, train.times[index]]
    grid = _build_window_grid(windows, times, step_seconds)
    rng = np.random.default_rng(derive_seed(train.seed, AUTO))
    masks = (rng.choice(validation.artificial_mask, len(windows)) for _ in range(choose_round_count(grid)))
    rounds = [replace(grid, values=np.where(mask, np.nan, windows).reshape(grid.values.shape)) for mask in masks]
    training_mask = grid.series_indices >= len(validation.truth)
    return HoldoutEvaluation(grid, profiles, training_mask, np.zeros(len(training_mask), bool), rounds, grid.values)


def _ignore_progress(fraction: float) -> None:
    pass


class EnsembleImputer(Method):
    """The ensemble of `impute`, with the same base estimators, members, stacking, residual model and constraints.

    Its samples come in antithetic pairs, so their median is the point estimate.
    """

    schema = ENSEMBLE_SCHEMA

    @property
    def independent(self) -> bool:
        return False

    def step_networks(self) -> None:
        return None

    def fit(self, train: TrainingData, validation: MaskedWindows) -> None:
        grid = _build_training_grid(train)
        columns = grid.values.T
        profiles = [FeatureProfile.from_values(grid, column, "", infer_constraints(grid, column)) for column in columns]
        imputer = StackedImputer(AUTO, profiles)
        ranges = select_excerpt_rows(grid)
        excerpt = grid.take_rows(np.concatenate(ranges)).split_series(np.arange(len(ranges)) * len(ranges[0]))
        imputer.fit_base_estimators(excerpt)
        holdout = _plan_holdout(train, validation, profiles, grid.step_seconds)
        indices = [index for index, profile in enumerate(profiles) if profile.is_varying]
        holdout.evaluate_rounds(imputer.compute_cells, indices, 1, _ignore_progress)
        updates = self.settings.updates
        policy = MemberPolicy(self.settings.train, {"updates": updates} if updates else {})
        imputer.fit_base_stages(holdout, policy.is_training(grid))
        members = {}
        for name, variant in policy.select_members(grid, train.length).items():
            method = variant.build_method(self.runtime)
            method = InstanceNormalizedImputer(method) if train.may_drift else method
            times = validation.times if "times" in variant.side_information else None
            method.fit(train.select_covariates(variant.side_information), replace(validation, times=times))
            imputer.members[name] = members[name] = WindowMember(variant, method)
            holdout.evaluate_member(name, members[name], MAX_MEMBER_CELLS, _ignore_progress)
        imputer.fit_holdout(holdout)
        state = EnsembleState(
            profiles,
            imputer.base_parameters,
            imputer.base_weights,
            imputer.trees,
            imputer.tree_weights,
            imputer.member_weights,
            JointResidualModel.from_holdout(holdout),
            infer_row_constraints(grid.values, profiles),
            grid.step_seconds,
            {name: (member.variant.spec.name, member.variant.arguments) for name, member in members.items()},
        )
        text = json.dumps(TypeAdapter(EnsembleState).dump_python(state))
        arrays = {f"{name}/{key}": array for name in members for key, array in members[name].method.state().items()}
        self.restore(arrays | {"ensemble": np.frombuffer(text.encode(), np.uint8)})
        self.selected_hyperparameters = {"members": ["trees"] * bool(imputer.trees) + list(members)}

    def restore(self, state: State) -> None:
        super().restore(state)
        saved = TypeAdapter(EnsembleState).validate_python(json.loads(state["ensemble"].tobytes()))
        stages = (saved.base_parameters, saved.base_weights, saved.trees, saved.tree_weights, saved.member_weights)
        imputer = StackedImputer(AUTO, saved.profiles, {}, *stages)
        for name, (method_name, arguments) in saved.members.items():
            variant = build_variant(method_name, **arguments)
            member_state = extract_section(state, f"{name}/")
            method = variant.build_method(Runtime(self.runtime.device, auto_precision=self.runtime.auto_precision))
            method = InstanceNormalizedImputer(method) if LocationScale.from_state(member_state) else method
            method.restore(member_state)
            imputer.members[name] = WindowMember(variant, method)
        self.fitted = FittedImputer(imputer, saved.residual_model, saved.row_constraints)
        self.step_seconds = saved.step_seconds

    def sample(self, given: np.ndarray, count: int, seed: int, times: np.ndarray | None = None) -> np.ndarray:
        fitted = self.fitted
        profiles = fitted.imputer.profiles
        grid = _build_window_grid(given, times, self.step_seconds)
        cells = fitted.predict_rows(grid, np.arange(len(grid.values)), np.isnan(grid.values))
        imputation = Imputation(profiles, cells, fitted.residual_model, fitted.row_constraints, grid.values)
        samples = np.tile(grid.values, (count, 1, 1))
        for index, sample in enumerate(samples):
            draw = imputation.draw_values(np.random.default_rng([seed, index // 2]), antithetic=index % 2 == 1)
            for feature, values in enumerate(draw):
                sample[cells[feature]["row"], feature] = values
        # Where a window's values violate the constraints of the training data, the fitted model does not apply.
        violations = [
            p.constraints.find_violations(grid, column) for p, column in zip(profiles, grid.values.T, strict=True)
        ]
        violation_mask = np.column_stack(violations).reshape(given.shape).any(axis=1, keepdims=True)
        return np.where(violation_mask, interpolate_linearly(given), samples.reshape(count, *given.shape))
