"""The point estimators of a table: an interpolation rule, one trained method, or the stacked ensemble."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from clwfbench.methods.ensemble import base_estimators
from clwfbench.methods.ensemble.arrays import CellTable
from clwfbench.methods.ensemble.base_estimators import BASE_ESTIMATORS, BaseParameters
from clwfbench.methods.ensemble.boosting import BoostedTrees, fit_boosted_trees
from clwfbench.methods.ensemble.columns import FeatureProfile
from clwfbench.methods.ensemble.grid import GAP_CLASS_COUNT, SeriesGrid
from clwfbench.methods.ensemble.holdout import HoldoutEvaluation, Member
from clwfbench.methods.ensemble.stacking import StackingWeights, fit_shared_weight, fit_stacking_weights

RULES = ("linear", "locf")  # Fields of `describe_cells`.
MEMBER_DECAY = 0.5  # Members see one window, so their gain in short gaps says little about longer, untested ones.


@dataclass
class TableImputer:
    """Imputes by one of RULES, and is the base class of the others. `index` is always a column index.

    Attributes:
        label: The method's name.
        profiles: One for each column.
        members: The trained methods. Each adds a field of its name to the cells: its correction to `linear`.
    """

    label: str
    profiles: Sequence[FeatureProfile]
    members: dict[str, Member] = field(default_factory=dict)

    def compute_cells(self, grid: SeriesGrid) -> list[CellTable]:
        """Describe the missing cells of each column, with all fields that the estimate needs but the members'."""
        columns = base_estimators.interpolate_columns(grid, self.profiles)
        return [base_estimators.describe_cells(grid, column) for column in columns]

    def fit_column(self, index: int, cells: CellTable) -> np.ndarray:
        """Fit on a column's holdout cells. Return out-of-fold estimates, NaN where a member was not evaluated."""
        return self.predict_column(index, cells)

    def predict_column(self, index: int, cells: CellTable) -> np.ndarray:
        """Return the estimates, (cells,), before constraints."""
        return cells[self.label]

    def predict_without_members(self, index: int, cells: CellTable) -> np.ndarray:
        """Return the estimates that would be made with no member."""
        return cells["linear"]

    def get_member_mask(self, index: int, name: str) -> np.ndarray:
        """Return the mask of the gap classes in which the column needs the member `name`."""
        return np.ones(GAP_CLASS_COUNT, bool)

    def compute_contributions(self, index: int, gap_class: np.ndarray) -> Counter[str]:
        """Return the total weight of each estimator, by label, over cells of these gap classes."""
        return Counter({self.label: len(gap_class)})

    def fit_holdout(self, holdout: HoldoutEvaluation) -> None:
        """Fit all evaluated columns, and add `is_evaluated`, `estimate`, `error` and `base_error` to their cells.

        Where a member is needed and was not evaluated, `is_evaluated` is False and `error` equals `base_error`.
        """
        for index, cells in holdout.cells.items():
            constraints = self.profiles[index].constraints
            estimate = self.fit_column(index, cells)
            base_estimate = self.predict_without_members(index, cells)
            cells["is_evaluated"] = ~np.isnan(estimate)
            cells["estimate"] = constraints.clip_values(np.where(np.isnan(estimate), base_estimate, estimate), cells)
            base_estimate = constraints.clip_values(base_estimate, cells)
            cells["error"] = constraints.subtract_values(cells["ground_truth"], cells["estimate"])
            cells["base_error"] = constraints.subtract_values(cells["ground_truth"], base_estimate)


class SingleMemberImputer(TableImputer):
    """Imputes with the one member whose name is `label`."""

    def predict_column(self, index: int, cells: CellTable) -> np.ndarray:
        if self.profiles[index].constraints.constant:
            return cells["linear"]
        return cells["linear"] + cells[self.label]


def _fit_stage(
    cells: CellTable, baseline: np.ndarray, corrections: np.ndarray, decay: float = 1.0
) -> tuple[StackingWeights, np.ndarray]:
    """Fit on the validation cells. Return the weights, and `baseline` plus the out-of-fold correction."""
    mask = cells["is_validation"] & ~np.isnan(corrections).any(axis=1)
    positions = CellTable({name: cells[name][mask] for name in ("row", "effective_length", "gap_class")})
    target = (cells["ground_truth"] - baseline)[mask]
    weights, out_of_fold = fit_stacking_weights(corrections[mask], target, positions, decay)
    combined = weights.combine_corrections(corrections, cells["gap_class"])
    combined[mask] = out_of_fold
    return weights, baseline + combined


@dataclass
class StackedImputer(TableImputer):
    """Stacks in three stages: the base estimators, boosted trees on their errors, and the members.

    Attributes:
        base_parameters: If None, the base estimators are fitted on each grid that they impute.
        base_weights: The first stage, by column index.
        trees: The second stage's model, if there is one.
        tree_weights: The second stage.
        member_weights: The third stage, which is fitted in rows that the members did not train on.
        base_labels: The labels of the base estimators in each column.
        tree_gains: The fraction of the first stage's validation error that the trees remove.
    """

    base_parameters: BaseParameters | None = None
    base_weights: dict[int, StackingWeights] = field(default_factory=dict)
    trees: BoostedTrees | None = None
    tree_weights: dict[int, StackingWeights] = field(default_factory=dict)
    member_weights: dict[int, StackingWeights] = field(default_factory=dict)
    base_labels: dict[int, list[str]] = field(default_factory=dict)
    tree_gains: dict[int, float] = field(default_factory=dict)

    def fit_base_estimators(self, grid: SeriesGrid) -> None:
        """Fix the parameters of the base estimators, so that no later grid changes them."""
        self.base_parameters = base_estimators.compute_base_estimates(grid, self.profiles)[1]

    def fit_base_stages(self, holdout: HoldoutEvaluation, with_trees: bool) -> None:
        """Fit the stages that need no member, before `fit_holdout`. It adds the out-of-fold field `base_estimate`.

        The trees read later rows, so a causal grid gets none.
        """
        for index, cells in holdout.cells.items():
            self.base_labels[index] = base_estimators.label_estimators(cells)
            corrections = cells.stack_fields(list(BASE_ESTIMATORS))
            self.base_weights[index], cells["base_estimate"] = _fit_stage(cells, cells["linear"], corrections)
        estimates = {index: cells["base_estimate"] for index, cells in holdout.cells.items()}
        self.trees = fit_boosted_trees(holdout, estimates) if with_trees and not holdout.grid.is_causal else None
        for index in self.trees.units if self.trees else ():
            cells = holdout.cells[index]
            arrays = (cells["boosted"], cells["ground_truth"] - estimates[index], cells["gap_class"])
            self.tree_weights[index] = weights = fit_shared_weight(*(array[cells["is_validation"]] for array in arrays))
            correction = weights.combine_corrections(cells["boosted"][:, None], cells["gap_class"])
            cells["base_estimate"] = estimates[index] + correction
            before, after = (np.abs(arrays[1] - change)[cells["is_validation"]].sum() for change in (0, correction))
            self.tree_gains[index] = max(0.0, 1 - after / before) if before else 0.0

    def _predict_first_stage(self, index: int, cells: CellTable) -> np.ndarray:
        if index not in self.base_weights:
            return cells["linear"]
        corrections = cells.stack_fields(list(BASE_ESTIMATORS))
        return cells["linear"] + self.base_weights[index].combine_corrections(corrections, cells["gap_class"])

    def compute_cells(self, grid: SeriesGrid) -> list[CellTable]:
        tables = base_estimators.compute_base_estimates(grid, self.profiles, self.base_parameters)[0]
        if self.trees:
            estimates = {index: self._predict_first_stage(index, tables[index]) for index in self.tree_weights}
            self.trees.predict_errors(grid, self.profiles, tables, estimates)
        return tables

    def fit_column(self, index: int, cells: CellTable) -> np.ndarray:
        estimate = cells["base_estimate"]
        if self.members:
            corrections = cells.stack_fields(list(self.members)) - (estimate - cells["linear"])[:, None]
            self.member_weights[index], estimate = _fit_stage(cells, estimate, corrections, MEMBER_DECAY)
        return estimate

    def predict_without_members(self, index: int, cells: CellTable) -> np.ndarray:
        estimate = self._predict_first_stage(index, cells)
        if index not in self.tree_weights:
            return estimate
        return estimate + self.tree_weights[index].combine_corrections(cells["boosted"][:, None], cells["gap_class"])

    def predict_column(self, index: int, cells: CellTable) -> np.ndarray:
        estimate = self.predict_without_members(index, cells)
        if index not in self.member_weights:
            return estimate
        corrections = cells.stack_fields(list(self.members)) - (estimate - cells["linear"])[:, None]
        return estimate + self.member_weights[index].combine_corrections(corrections, cells["gap_class"])

    def get_member_mask(self, index: int, name: str) -> np.ndarray:
        if index not in self.member_weights:
            return np.zeros(GAP_CLASS_COUNT, bool)
        return self.member_weights[index].weights[:, list(self.members).index(name)] > 0

    def compute_contributions(self, index: int, gap_class: np.ndarray) -> Counter[str]:
        if index not in self.base_weights:
            return Counter({"linear": len(gap_class)})
        base = self.base_weights[index].weights
        base = np.column_stack([(1 - base.sum(axis=1)).clip(min=0), base])
        tree_fraction = self.tree_gains.get(index, 0.0)
        base = np.column_stack([(1 - tree_fraction) * base, tree_fraction * base.sum(axis=1)])
        members = np.zeros((GAP_CLASS_COUNT, len(self.members)))
        if index in self.member_weights:
            members = self.member_weights[index].weights
        weights = np.column_stack([base * (1 - members.sum(axis=1, keepdims=True)).clip(min=0), members])
        totals = np.bincount(gap_class, minlength=GAP_CLASS_COUNT) @ (weights / weights.sum(axis=1, keepdims=True))
        contributions: Counter[str] = Counter()
        for label, total in zip(["linear", *self.base_labels[index], "trees", *self.members], totals, strict=True):
            contributions[label] += total
        return contributions
