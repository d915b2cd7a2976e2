"""Paired comparisons of two configurations on one task."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from clwfbench.reports.analysis.grouping import Configuration, TaskResults, Trials
from clwfbench.reports.analysis.statistics import (
    Difference,
    apply_holm_correction,
    bootstrap_difference,
    compute_t_difference,
    draw_bootstrap_weights,
    is_rounding_error,
)
from clwfbench.reports.analysis.sums import WindowSums


class Comparer:
    """Computes paired differences, and caches them.

    Args:
        sums: The window sums by evaluation key. Without them, only the trials give an interval.
    """

    def __init__(self, sums: Mapping[str, WindowSums]) -> None:
        self.sums = sums
        self._weights: dict[tuple[int, int], np.ndarray] = {}
        self._resampled_targets: dict[tuple[int, bytes], np.ndarray] = {}
        self._differences: dict[tuple[str, ...], Difference] = {}

    def _resample_difference(self, first: WindowSums, second: WindowSums, metric: str) -> np.ndarray:
        """Return the difference in the mean `metric` under each resample of the windows."""
        targets = first.by_group["targets"]
        windows_key = len(targets), first.windows_hash
        if windows_key not in self._weights:
            self._weights[windows_key] = draw_bootstrap_weights(*windows_key)
        weights = self._weights[windows_key]
        targets_key = first.windows_hash, targets.tobytes()
        if targets_key not in self._resampled_targets:
            self._resampled_targets[targets_key] = np.maximum(weights @ targets, 1)
        return weights @ (first.by_group[metric] - second.by_group[metric]) / self._resampled_targets[targets_key]

    def _bootstrap_pairs(self, key_pairs: list[tuple[str, str]], differences: np.ndarray, metric: str) -> Difference:
        cache_key = (metric, *(key for pair in key_pairs for key in pair))
        if cache_key not in self._differences:
            resampled = np.stack([self._resample_difference(self.sums[a], self.sums[b], metric) for a, b in key_pairs])
            resampled[differences == 0] = 0
            group_count = len(self.sums[key_pairs[0][0]].by_group["targets"])
            self._differences[cache_key] = bootstrap_difference(differences, resampled, group_count)
        return self._differences[cache_key]

    def compare_trials(self, first: Trials, second: Trials, metric: str, use_sums: bool = True) -> Difference | None:
        """Return `metric` of `first` minus that of `second`, over the trials in which both have it.

        Returns:
            None if there is no such trial. The interval is a bootstrap's if `use_sums` and all rows have window sums of
            `metric`, and else a t-interval over the trials.
        """
        pairs = [(row, second.finished[trial]) for trial, row in first.finished.items() if trial in second.finished]
        pairs = [(a, b) for a, b in pairs if a[metric] is not None and b[metric] is not None]
        if not pairs:
            return None
        differences = np.array(
            [0 if is_rounding_error(a[metric], b[metric]) else a[metric] - b[metric] for a, b in pairs]
        )
        key_pairs = [(a["key"], b["key"]) for a, b in pairs]
        keys = [key for pair in key_pairs for key in pair]
        if use_sums and all(key in self.sums and metric in self.sums[key].by_group for key in keys):
            return self._bootstrap_pairs(key_pairs, differences, metric)
        return compute_t_difference(differences)

    def compare_configurations(
        self, task: TaskResults, first: Configuration, second: Configuration, metric: str
    ) -> Difference | None:
        """Return `compare_trials` of two configurations that have finished on `task`."""
        return self.compare_trials(task.finished[first], task.finished[second], metric)

    def find_ties_with_best(self, task: TaskResults, metric: str) -> list[Configuration]:
        """Return the ranked configurations whose `metric` equals the best one's, or whose interval of it holds zero."""
        ranking = task.rank_configurations(metric)
        if not ranking:
            return []
        best, *others = ranking
        return [
            other
            for other in others
            if ranking[other] == ranking[best]
            or ((difference := self.compare_configurations(task, other, best, metric)) and difference.is_tie)
        ]

    def compare_with_reference(
        self, task: TaskResults, reference: Configuration, metric: str
    ) -> dict[Configuration, Difference]:
        """Return each other configuration's `metric` minus that of `reference`, with Holm-corrected p-values."""
        if reference not in task.finished:
            return {}
        differences = {
            other: difference
            for other in task.finished
            if other is not reference and (difference := self.compare_configurations(task, other, reference, metric))
        }
        p_values = apply_holm_correction([difference.p_value for difference in differences.values()])
        return {
            other: replace(difference, p_value=p_value)
            for (other, difference), p_value in zip(differences.items(), p_values, strict=True)
        }
