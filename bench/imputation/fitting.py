"""Fit an imputer to a table: train or restore its members, and evaluate it on simulated gaps."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from importlib import import_module

import numpy as np

from clwfbench.bench.evaluation import load_method
from clwfbench.bench.imputation.context import ExecutionContext
from clwfbench.bench.imputation.model_file import ModelFile
from clwfbench.bench.imputation.task import ImputationTask
from clwfbench.bench.imputation.windowed import FittedModel, WindowedMember, train_method
from clwfbench.datasets.tables import splitting
from clwfbench.datasets.tables.options import TableOptions
from clwfbench.methods.ensemble.gap_simulation import GapSimulator
from clwfbench.methods.ensemble.holdout import (
    MAX_TOTAL_CELLS,
    HoldoutEvaluation,
    choose_round_count,
    select_excerpt_rows,
)
from clwfbench.methods.ensemble.imputers import RULES, SingleMemberImputer, StackedImputer, TableImputer
from clwfbench.methods.ensemble.members import AUTO, MemberPolicy
from clwfbench.methods.ensemble.prediction import FittedImputer
from clwfbench.methods.ensemble.residual_model import JointResidualModel
from clwfbench.methods.ensemble.row_constraints import LinearConstraint
from clwfbench.methods.ensemble.row_inference import get_constrainable_columns, infer_row_constraints
from clwfbench.methods.variants import Variant

ImputerSpec = MemberPolicy | Variant | ModelFile  # `auto`, a named method, or a saved model.
MAX_VALIDATION_FRACTION = 0.15
MAX_NAMED_METHOD_CELLS = 200_000  # Over all rounds. It may sample slowly, and its simulated gaps decide no weight.
MAX_CAUSAL_ROUNDS = 8  # A causal imputation is fitted many times.


@dataclass(frozen=True)
class TableFit:
    """A fitted imputer, with its holdout evaluation and its members."""

    fitted: FittedImputer
    holdout: HoldoutEvaluation
    members: dict[str, WindowedMember]
    window_length: int


def _plan_holdout(
    task: ImputationTask, window_length: int, options: TableOptions, seed: int
) -> tuple[HoldoutEvaluation, np.ndarray, list[int]]:
    """Return the rounds of simulated gaps, the split of each of their rows, and the columns that they mask."""
    rng = np.random.default_rng([seed, 1])
    ranges = select_excerpt_rows(task.grid)
    rows = np.concatenate(ranges)
    grid = task.grid.take_rows(rows).split_series(np.arange(len(ranges)) * len(ranges[0]))
    indices = [index for index, profile in enumerate(task.profiles) if profile.is_varying]
    if not grid.is_causal:  # Otherwise any column may have a gap later.
        indices = [index for index in indices if len(task.gaps[index])] or indices
    simulator = GapSimulator.from_gaps(task.grid, {index: task.gaps[index] for index in indices}, rng)
    if len(grid.sizes) >= 3 and splitting.is_split_by_id(task.grid.sizes, options):
        blocks = grid.series_indices
    else:
        block_size = min(len(rows) // 40, max(2 * window_length, simulator.max_length))
        blocks = np.arange(len(rows)) // max(window_length // 2, 1, block_size)
    validation_fraction = min(options.held_out, MAX_VALIDATION_FRACTION)
    splits = splitting.assign_random_splits(grid.values, blocks, validation_fraction, options.held_out)
    round_count = choose_round_count(grid)
    if grid.is_causal:  # Later gaps may be unlike the earlier ones.
        simulators = [simulator, GapSimulator.from_defaults(indices, len(task.profiles))]
        rounds = [simulators[i % 2].mask_grid(grid, False, rng) for i in range(min(round_count, MAX_CAUSAL_ROUNDS))]
    else:
        rounds = [simulator.mask_grid(grid, i % 2 == 1, rng) for i in range(round_count)]
    test_mask = splits == splitting.TEST
    holdout = HoldoutEvaluation(grid, task.profiles, splits == splitting.TRAIN, test_mask, rounds, task.observed[rows])
    return holdout, splits, indices


def _find_row_constraints(task: ImputationTask, spec: ImputerSpec) -> list[LinearConstraint]:
    """Infer them, and keep those of a saved model that still hold: a short table cannot show them by itself."""
    constraints = infer_row_constraints(task.observed, task.observed_profiles)
    constraints = [constraint for constraint in constraints if min(constraint.columns) < len(task.profiles)]
    known = {constraint.columns for constraint in constraints}
    allowed = set(get_constrainable_columns(task.profiles))
    for saved in spec.row_constraints if isinstance(spec, ModelFile) else []:
        if (
            saved.columns not in known
            and allowed >= set(saved.columns)
            and not saved.find_violations(task.observed).any()
        ):
            constraints.append(saved)
    return constraints


def fit_imputer(
    task: ImputationTask, spec: ImputerSpec, options: TableOptions, context: ExecutionContext, with_residuals: bool
) -> TableFit:
    """Fit the imputer that `spec` describes. `with_residuals` requests the model for quantiles and draws."""
    grid = task.grid
    profiles = task.profiles
    imputer_class = (
        StackedImputer if spec.label == AUTO else TableImputer if spec.label in RULES else SingleMemberImputer
    )
    imputer = imputer_class("locf" if grid.is_causal and spec.label in RULES else spec.label, profiles)
    if isinstance(spec, ModelFile):
        window_length = spec.window_length
    else:
        window_length = splitting.choose_window_length(grid.sizes, len(profiles), options)
    holdout, splits, indices = _plan_holdout(task, window_length, options, context.seed)
    report_progress = context.create_progress_callback("imputing simulated gaps")
    holdout.evaluate_rounds(imputer.compute_cells, indices, context.thread_count, report_progress)
    sources: Mapping[str, Variant | FittedModel]
    if isinstance(spec, MemberPolicy):
        sources = spec.select_members(grid, window_length)
    else:
        sources = {} if spec.label in RULES else spec.models if isinstance(spec, ModelFile) else {spec.label: spec}
    if isinstance(imputer, StackedImputer):
        # The trees are not saved: like the weights, they are fitted on each table's simulated gaps.
        has_trees = (
            spec.is_training(grid) if isinstance(spec, MemberPolicy) else isinstance(spec, ModelFile) and spec.has_trees
        )
        if has_trees:
            import_module("lightgbm")
            context.limit_threads()
        imputer.fit_base_stages(holdout, has_trees)
    members = {}
    for name, source in sources.items():
        variant = source.variant if isinstance(source, FittedModel) else source
        assert variant.method_class  # Imports the libraries whose threads the runtime limits.
        if isinstance(source, FittedModel):
            method = load_method(variant, source.state, context.create_runtime(None))
        else:
            splitting.check_table_size(holdout.grid.values, task.declarations.names)
            variant.schema.check_window_shape(variant.settings, window_length, len(profiles))
            runtime = context.create_runtime(name)
            method = train_method(variant, holdout.grid, profiles, splits, window_length, runtime, context.seed)
        member = WindowedMember(variant, method, window_length, profiles, context.seed)
        max_cells = MAX_TOTAL_CELLS if spec.label == AUTO else MAX_NAMED_METHOD_CELLS
        holdout.evaluate_member(name, member, max_cells, context.create_progress_callback(f"{name}: simulated gaps"))
        imputer.members[name] = members[name] = replace(member, isolates_windows=grid.is_causal)
    imputer.fit_holdout(holdout)
    if grid.is_causal and isinstance(imputer, StackedImputer):
        imputer.fit_base_estimators(holdout.grid)
    row_constraints = _find_row_constraints(task, spec)
    residual_model = JointResidualModel.from_holdout(holdout) if with_residuals or row_constraints else None
    return TableFit(FittedImputer(imputer, residual_model, row_constraints), holdout, members, window_length)
