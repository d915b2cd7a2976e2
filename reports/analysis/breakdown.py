"""Errors of the sample median by gap length and by feature."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from clwfbench.reports.analysis.grouping import Configuration, TaskResults
from clwfbench.reports.analysis.records import StoredEvaluation, StoredWindows

GAP_EDGES = [1, 2, 4, 8, 16, 32]
GAP_NAMES = ["1", "2–3", "4–7", "8–15", "16–31", "32+"]
BREAKDOWN_METRICS = ("mae", "rmse", "mse")  # The records hold the median, and not the samples.


@dataclass(frozen=True)
class ErrorBreakdown:
    """One metric of each configuration on one task, pooled over trials. A class without targets has NaN.

    Attributes:
        features: The feature names.
        by_gap: For each configuration, (len(GAP_NAMES),).
        by_feature: For each configuration, (features,).
    """

    features: list[str]
    by_gap: dict[Configuration, np.ndarray]
    by_feature: dict[Configuration, np.ndarray]


class _TargetClasses:
    """The targets of one test set, each in a class of gap length and feature."""

    def __init__(self, windows: StoredWindows) -> None:
        ground_truth = windows.read_ground_truth()
        gap_lengths = windows.compute_gap_lengths(windows.artificial_mask | np.isnan(ground_truth))
        feature_indices = np.nonzero(windows.target_mask)[2]
        gap_indices = np.digitize(gap_lengths[windows.target_mask], GAP_EDGES) - 1
        self.shape = len(GAP_EDGES), len(windows.features)
        self.indices = np.ravel_multi_index((gap_indices, feature_indices), self.shape)
        self.ground_truth = ground_truth[windows.target_mask]
        self.scored_mask = windows.target_mask[windows.artificial_mask]
        self.scale = windows.read_array("unit")
        self.counts = self._sum_by_class(None)

    def _sum_by_class(self, values: np.ndarray | None) -> np.ndarray:
        return np.bincount(self.indices, values, np.prod(self.shape)).reshape(self.shape)

    def sum_errors(self, median: np.ndarray, power: int) -> np.ndarray:
        """Return the sums of the absolute errors of `median` to the `power`, as (gap classes, features)."""
        return self._sum_by_class(np.abs(median[self.scored_mask] - self.ground_truth) ** power) / self.scale**power


def compute_breakdown(
    task: TaskResults, metric: str, evaluations: Mapping[str, StoredEvaluation], windows: Mapping[str, StoredWindows]
) -> ErrorBreakdown:
    """Return `metric`, one of BREAKDOWN_METRICS, for the configurations of `task`, which must all have records."""
    classes: dict[str, _TargetClasses] = {}
    breakdown = ErrorBreakdown(windows[next(iter(task.finished.values())).first["task"]].features, {}, {})
    for configuration, trials in task.finished.items():
        sums = []
        for row in trials.finished.values():
            if row["task"] not in classes:
                classes[row["task"]] = _TargetClasses(windows[row["task"]])
            median = evaluations[row["key"]].read_array("quantiles", 1)
            sums.append(classes[row["task"]].sum_errors(median, 1 if metric == "mae" else 2))
        counts = [classes[row["task"]].counts for row in trials.finished.values()]
        for errors, axes in (breakdown.by_gap, (0, 2)), (breakdown.by_feature, (0, 1)):
            total_counts = np.sum(counts, axes)
            means = np.sum(sums, axes) / np.where(total_counts, total_counts, np.nan)
            errors[configuration] = np.sqrt(means) if metric == "rmse" else means
    return breakdown
