"""Causal imputation: no value, quantile or draw depends on a row with a later time.

The rows of all series are ranked by time. The imputer, its constraints and its residual model are fitted on the rows
before a rank, and impute the following rows with estimators that read only the past. They are fitted again when the
past has grown by a constant factor, and sooner if an observed value has violated a column's constraints.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from clwfbench.bench.imputation.context import ExecutionContext
from clwfbench.bench.imputation.fitting import ImputerSpec, TableFit, fit_imputer
from clwfbench.bench.imputation.model_file import ModelFile
from clwfbench.bench.imputation.task import ImputationTask
from clwfbench.datasets.tables.options import TableOptions
from clwfbench.methods.ensemble.arrays import CellTable
from clwfbench.methods.ensemble.columns import FeatureProfile
from clwfbench.methods.ensemble.constraints import ColumnConstraints
from clwfbench.methods.ensemble.grid import UNANCHORED, SeriesGrid
from clwfbench.methods.ensemble.imputation import Imputation
from clwfbench.methods.ensemble.imputers import RULES, TableImputer
from clwfbench.methods.ensemble.members import MemberPolicy
from clwfbench.methods.ensemble.prediction import FittedImputer, get_chunk_size
from clwfbench.methods.variants import build_variant

MIN_FIT_ROWS = 12  # Earlier rows are imputed by LOCF, with no residual model.
MIN_TRAINING_WINDOWS = 10  # The longest series must have this many windows of the requested length, or of 4 steps.
GROWTH = 2
TRAINING_GROWTH = 4  # For an imputer that trains a method.
MIN_GROWTH = 1.25  # After a violation.


@dataclass(frozen=True)
class ImputedBlock:
    """The estimates of some cells, and the imputer that made them."""

    imputer: TableImputer
    imputation: Imputation


@dataclass(frozen=True)
class _CausalModel:
    """A fit on the first rows. `grid` has their outliers; from `expiries` on, a column's constraints are violated."""

    fitted: FittedImputer
    grid: SeriesGrid
    expiries: np.ndarray
    refit_rank: float


def _find_first_rank(violation_mask: np.ndarray, time_ranks: np.ndarray, start: int) -> float:
    ranks = time_ranks[violation_mask]
    return float(ranks[ranks >= start].astype(float).min(initial=np.inf))


def _is_trainable(past: ImputationTask, options: TableOptions) -> bool:
    sizes = past.raw_grid.sizes
    length = options.window or 4
    has_windows = sizes.max() >= MIN_TRAINING_WINDOWS * length or (len(sizes) >= 10 and np.median(sizes) >= length)
    return bool(has_windows and max(profile.observed_count for profile in past.profiles) >= 40)


def _fit_past(
    task: ImputationTask,
    time_ranks: np.ndarray,
    start: int,
    spec: ImputerSpec,
    options: TableOptions,
    context: ExecutionContext,
    with_residuals: bool,
) -> tuple[_CausalModel, TableFit]:
    """Fit on the rows before the rank `start`."""
    rows = np.flatnonzero(time_ranks < start)
    past = task.take_rows(rows)
    is_trained = not isinstance(spec, ModelFile) and spec.label not in RULES
    if isinstance(spec, MemberPolicy):
        is_trained = spec.train not in (None, "none")
    if is_trained and not _is_trainable(past, options):
        spec = MemberPolicy("none", {}) if isinstance(spec, MemberPolicy) else build_variant("locf")
        is_trained = False
    if not is_trained:
        options = options.model_copy(update={"window": None})
    fit = fit_imputer(past, spec, options, context, with_residuals)
    grid = task.raw_grid
    expiries = []
    for index, profile in enumerate(past.profiles):
        column = task.observed[:, index]
        violation_mask = (
            profile.constraints.find_violations(grid, column) if profile.observed_count else ~np.isnan(column)
        )
        expiries.append(_find_first_rank(violation_mask, time_ranks, start))
    row_constraints = [
        replace(constraint, expiry=_find_first_rank(constraint.find_violations(task.observed), time_ranks, start))
        for constraint in fit.fitted.row_constraints
    ]
    refit_rank: float = (TRAINING_GROWTH if is_trained else GROWTH) * start
    if not is_trained:
        refit_rank = min(refit_rank, max(MIN_GROWTH * start, min(expiries) + 1))
    grid = replace(grid, outlier_rows=[rows[outlier_rows] for outlier_rows in past.grid.outlier_rows])
    return _CausalModel(replace(fit.fitted, row_constraints=row_constraints), grid, np.array(expiries), refit_rank), fit


def _select_context_rows(grid: SeriesGrid, rows: np.ndarray, margin: int) -> np.ndarray:
    """Return the ascending `rows`, `margin` earlier rows of their series, and each column's last value before those."""
    first_positions = np.flatnonzero(np.diff(grid.first_rows[rows], prepend=-1))
    starts = np.maximum(rows[first_positions] - margin, grid.first_rows[rows[first_positions]])
    stops = np.maximum.reduceat(rows, first_positions) + 1
    context = [np.arange(start, stop) for start, stop in zip(starts, stops, strict=True)]
    truncated_starts = starts[starts > grid.first_rows[starts]]
    for index in range(grid.values.shape[1] if len(truncated_starts) else 0):
        observed_rows = np.r_[-1, np.flatnonzero(~np.isnan(grid.get_column(index)))]
        previous_rows = observed_rows[np.searchsorted(observed_rows, truncated_starts) - 1]
        context.append(np.maximum(previous_rows, grid.first_rows[truncated_starts]))
    return np.unique(np.concatenate(context))


def _split_at_expiries(
    model: _CausalModel, tables: list[CellTable], task: ImputationTask, time_ranks: np.ndarray, rounded: bool
) -> Iterator[Imputation]:
    """Yield an imputation for each range of ranks. A column whose constraints have expired falls back to LOCF."""
    fitted = model.fitted
    borders = np.unique(model.expiries)
    segments = [np.searchsorted(borders, time_ranks[cells["row"]], side="right") for cells in tables]
    for segment in np.unique(np.concatenate(segments)):
        profiles = list(fitted.imputer.profiles)
        selected = []
        for index, profile in enumerate(profiles):
            # With no earlier value in its column, a cell stays empty.
            known_mask = (tables[index]["gap_class"] != UNANCHORED) | (profile.observed_count > 0)
            cells = tables[index].select_cells((segments[index] == segment) & known_mask)
            if model.expiries[index] in borders[:segment]:
                circle = profile.constraints.circle if profile.name in task.declarations.periods else None
                profiles[index] = replace(profile, constraints=ColumnConstraints(circle=circle), output_decimals=None)
                last_values = model.grid.values[cells["gap"] - 1, index]
                cells["estimate"] = np.where(cells["gap_class"] == UNANCHORED, cells["estimate"], last_values)
                cells["at_lower_bound"] = np.zeros(cells.count, bool)
            selected.append(cells)
        yield Imputation(
            profiles, selected, fitted.residual_model, fitted.row_constraints, task.observed, time_ranks, rounded
        )


def impute_causally(
    task: ImputationTask,
    spec: ImputerSpec,
    options: TableOptions,
    context: ExecutionContext,
    with_residuals: bool,
    rounded: bool,
) -> tuple[list[ImputedBlock], TableFit | None]:
    """Impute the cells of `task`, whose grid is causal. Time is the date, or else the step within the series.

    Returns:
        The blocks in the order of time, and the last fit, which is None if all gaps are in the first rows.
    """
    grid = task.raw_grid
    times = grid.step_indices if grid.times is None else grid.times
    order = np.argsort(times, kind="stable")
    sorted_times = times[order]
    time_ranks = np.argsort(order)
    pending_ranks = np.flatnonzero(task.impute_mask[order].any(axis=1))
    chunk_size = get_chunk_size(grid.values.shape[1])
    profiles = [FeatureProfile(name, ColumnConstraints(), np.zeros(101), 0.0, 0) for name in task.declarations.names]
    locf = FittedImputer(TableImputer("locf", profiles), None, [])
    model = _CausalModel(locf, grid, np.full(len(profiles), np.inf), MIN_FIT_ROWS)
    fit = None
    blocks = []
    while len(pending_ranks):
        start = int(np.searchsorted(sorted_times, sorted_times[pending_ranks[0]]))
        if start >= model.refit_rank:
            model, fit = _fit_past(task, time_ranks, start, spec, options, context, with_residuals)
        last_rank = int(min(np.ceil(model.refit_rank), start + chunk_size, len(order))) - 1
        block_ranks, pending_ranks = np.split(
            pending_ranks, [np.searchsorted(sorted_times[pending_ranks], sorted_times[last_rank], side="right")]
        )
        block_rows = order[start : block_ranks[-1] + 1]
        rows = _select_context_rows(model.grid, np.sort(block_rows), chunk_size // 2)
        tables = model.fitted.predict_rows(
            model.grid, rows, task.impute_mask[rows] & (time_ranks[rows] >= start)[:, None]
        )
        for imputation in _split_at_expiries(model, tables, task, time_ranks, rounded):
            blocks.append(ImputedBlock(model.fitted.imputer, imputation))
    return blocks, fit
