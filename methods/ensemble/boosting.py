"""Gradient-boosted trees that predict the error of the stacked base estimators. One model serves all columns.

They train on the validation gaps of the holdout evaluation. Their inputs are the base estimates, the gap's geometry,
the calendar, and the values around the cell: beside the gap, one season away, and in the most correlated columns.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from clwfbench.methods.ensemble import seasonality
from clwfbench.methods.ensemble.arrays import Array, CellTable
from clwfbench.methods.ensemble.base_estimators import BASE_ESTIMATORS, interpolate_columns
from clwfbench.methods.ensemble.columns import FeatureProfile
from clwfbench.methods.ensemble.grid import SeriesGrid
from clwfbench.methods.ensemble.holdout import HoldoutEvaluation

NEIGHBOR_COUNT = 6  # Other columns that a cell is compared with.
CORRELATION_LAG = 6  # Columns are ranked by the correlation of their changes over this many steps.
FOLD_COUNT = 3
FOLD_BLOCK_COUNT = 30
MIN_TRAINING_CELLS = 4000
MAX_TRAINING_CELLS = 120_000
BOOSTING_ROUNDS = 120
PARAMETERS = {
    "objective": "l1",
    "num_leaves": 47,
    "learning_rate": 0.12,
    "min_data_in_leaf": 100,
    "feature_fraction": 0.5,
    "max_bin": 63,
    "deterministic": True,
    "force_col_wise": True,
    "verbosity": -1,
}


@dataclass(frozen=True)
class StandardizedGrid:
    """Standardized values, (rows, columns): `observed` has NaN in the gaps, and `complete` interpolates them."""

    grid: SeriesGrid
    observed: np.ndarray
    complete: np.ndarray

    @classmethod
    def from_grid(cls, grid: SeriesGrid, profiles: Sequence[FeatureProfile]) -> "StandardizedGrid":
        """Subtract each column's median, and divide by its standard deviation."""
        complete = np.column_stack([column.complete for column in interpolate_columns(grid, profiles)])
        complete -= [profile.median for profile in profiles]
        complete /= [profile.standard_deviation or 1.0 for profile in profiles]
        return cls(grid, np.where(np.isnan(grid.values), np.nan, complete), complete)


@dataclass(frozen=True)
class BoostedTrees:
    """The fitted trees, and what defines their inputs.

    Attributes:
        neighbors: (columns, at most NEIGHBOR_COUNT), the most correlated other columns.
        signs: The signs of those correlations.
        lags: The calendar periods in steps.
        units: By column index, the typical roughness. Inputs and outputs are relative to it and the local roughness.
        models: LightGBM's text for the model of each fold. Their predictions are averaged.
    """

    neighbors: Array
    signs: Array
    lags: list[int]
    units: dict[int, float]
    models: list[str]

    @cached_property
    def boosters(self) -> list[Any]:
        """The loaded `models`."""
        import lightgbm

        return [lightgbm.Booster(model_str=model) for model in self.models]

    def build_inputs(
        self, table: StandardizedGrid, index: int, profile: FeatureProfile, cells: CellTable, estimate: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the inputs, (cells, inputs), and the scale, (cells,), of the error of `estimate`."""
        grid = table.grid
        rows = cells["row"]
        first = grid.first_rows[rows]
        last = grid.last_rows[rows]
        before = np.maximum(cells["start"] - 1, first)
        after = np.minimum(cells["start"] + cells["length"], last)
        fraction = (rows - before) / np.maximum(after - before, 1)
        scale = (cells["regional_roughness"] + self.units[index]) / 2
        standardized = (estimate - profile.median) / profile.standard_deviation
        to_scale = profile.standard_deviation / scale
        correction = (estimate - cells["linear"]) / scale

        def get_difference(other_rows: np.ndarray) -> np.ndarray:
            values = table.observed[other_rows.clip(first, last), index]
            return np.where((other_rows >= first) & (other_rows <= last), values - standardized, np.nan) * to_scale

        inputs = [np.full(cells.count, index), cells["effective_length"], rows - before, after - rows, cells["length"]]
        inputs += [cells["unexplained_variance"], scale / self.units[index], correction, standardized]
        inputs += [cells[name] / scale for name in ("local_roughness", "disagreement")]
        inputs += [cells[name] / scale - correction for name in BASE_ESTIMATORS]
        inputs += [get_difference(row) for row in (before, before - 1, before - 2, after, after + 1, after + 2)]
        for lag in (*self.lags, *(-lag for lag in self.lags)):
            interpolated = (1 - fraction) * get_difference(before + lag) + fraction * get_difference(after + lag)
            inputs += [get_difference(rows + lag), get_difference(rows + lag) - interpolated - correction]
        days = np.full(cells.count, np.nan)
        if grid.times is not None:
            days = (grid.times[rows] - np.datetime64("1970-01-05")) / np.timedelta64(1, "D")
        inputs += [days % 1, days % 7 // 1]
        for neighbor, sign in zip(self.neighbors[index], self.signs[index], strict=True):
            values = table.observed[rows, neighbor]
            interpolated = (1 - fraction) * table.complete[before, neighbor] + fraction * table.complete[
                after, neighbor
            ]
            inputs += [sign * values, sign * (values - interpolated) * to_scale]
        # Rounding keeps floating-point noise, as in the difference of two equal estimates, from deciding splits.
        return np.array(inputs).T.round(6).astype(np.float32), scale

    def predict_errors(
        self,
        grid: SeriesGrid,
        profiles: Sequence[FeatureProfile],
        tables: Sequence[CellTable],
        estimates: Mapping[int, np.ndarray],
    ) -> None:
        """Add the field `boosted` to the cells of each column in `units`: the predicted error of its `estimates`."""
        from clwfbench.methods.baselines.trees import limit_threads_on_macos

        table = StandardizedGrid.from_grid(grid, profiles)
        for index in self.units:
            inputs, scale = self.build_inputs(table, index, profiles[index], tables[index], estimates[index])
            with limit_threads_on_macos():
                predictions = [booster.predict(inputs) for booster in self.boosters if len(inputs)]
            tables[index]["boosted"] = scale * np.mean(predictions or [0], axis=0)


def _rank_neighbors(table: StandardizedGrid) -> tuple[np.ndarray, np.ndarray]:
    changes = table.complete[CORRELATION_LAG:] - table.complete[:-CORRELATION_LAG]
    changes /= np.linalg.norm(changes, axis=0) + 1e-300
    correlation = changes.T @ changes
    distances = np.where(np.eye(len(correlation)), 1, -np.abs(correlation))
    neighbors = distances.argsort(axis=1, kind="stable")[:, : min(NEIGHBOR_COUNT, len(correlation) - 1)]
    return neighbors, np.sign(np.take_along_axis(correlation, neighbors, axis=1))


def fit_boosted_trees(holdout: HoldoutEvaluation, estimates: Mapping[int, np.ndarray]) -> BoostedTrees | None:
    """Train on the errors of `estimates`, by column index, and add the out-of-fold field `boosted` to those cells.

    Folds are blocks of rows, since several rounds may mask the same cell. Returns None if there are too few cells.
    """
    roughness = {index: cells["regional_roughness"] for index, cells in holdout.cells.items()}
    units = {index: float(values.mean()) for index, values in roughness.items() if values.any()}
    if sum(holdout.cells[index]["is_validation"].sum() for index in units) < MIN_TRAINING_CELLS:
        return None
    import lightgbm

    from clwfbench.methods.baselines.trees import limit_threads_on_macos

    profiles = holdout.profiles
    lags = [round(period) for period in seasonality.list_calendar_periods(holdout.grid)[:2]]
    trees = BoostedTrees(*_rank_neighbors(StandardizedGrid.from_grid(holdout.rounds[0], profiles)), lags, units, [])
    parts: dict[int, list[CellTable]] = {index: [] for index in units}
    for round_index, grid in enumerate(holdout.rounds):
        table = StandardizedGrid.from_grid(grid, profiles)
        for index in units:
            mask = holdout.cells[index]["round"] == round_index
            cells = holdout.cells[index].select_cells(mask)
            inputs, scale = trees.build_inputs(table, index, profiles[index], cells, estimates[index][mask])
            target = (cells["ground_truth"] - estimates[index][mask]) / scale
            weight = cells["is_validation"] * scale / profiles[index].standard_deviation
            parts[index].append(CellTable(row=cells["row"], inputs=inputs, scale=scale, target=target, weight=weight))
    examples = CellTable.from_tables([part for index in units for part in parts[index]])
    folds = examples["row"] * FOLD_BLOCK_COUNT // len(holdout.test_mask) % FOLD_COUNT
    sample_mask = (examples["weight"] > 0) & (
        np.arange(examples.count) % (examples.count // MAX_TRAINING_CELLS + 1) == 0
    )
    predictions = np.zeros(examples.count)
    models = []
    for fold in range(FOLD_COUNT):
        training = examples.select_cells(sample_mask & (folds != fold))
        if not (training.count and (folds == fold).any()):
            return None
        with limit_threads_on_macos():
            dataset = lightgbm.Dataset(training["inputs"], training["target"], weight=training["weight"])
            booster = lightgbm.train(PARAMETERS | {"seed": fold}, dataset, BOOSTING_ROUNDS)
            predictions[folds == fold] = booster.predict(examples["inputs"][folds == fold])
        models.append(booster.model_to_string())
    borders = np.cumsum([holdout.cells[index].count for index in units])[:-1]
    for index, errors in zip(units, np.split(predictions * examples["scale"], borders), strict=True):
        holdout.cells[index]["boosted"] = errors
    return replace(trees, models=models)
