"""How configurations rank across tasks."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from clwfbench.reports.analysis.costs import get_comparable_seconds
from clwfbench.reports.analysis.grouping import Configuration, TaskResults
from clwfbench.reports.analysis.statistics import draw_bootstrap_weights, merge_ties

BASELINE_METHOD = "linear"


@dataclass(frozen=True)
class IntervalEstimate:
    """A statistic by configuration, with its 95% confidence interval. The ends are NaN on a single data set."""

    value: pd.Series
    low: pd.Series
    high: pd.Series


@dataclass(frozen=True)
class Leaderboard:
    """The ranking by one metric on some tasks.

    Attributes:
        metric: The metric that ranks.
        tasks: The tasks, with only the ranked configurations and the trials that all of these have.
        incomplete: The other configurations, with the number of these tasks that they have.
        has_dropped_trials: Whether finished trials of ranked configurations are left out.
    """

    metric: str
    tasks: list[TaskResults]
    incomplete: dict[Configuration, int]
    has_dropped_trials: bool

    @classmethod
    def from_tasks(cls, tasks: Sequence[TaskResults], metric: str) -> "Leaderboard | None":
        """Return the leaderboard, or None if fewer than two configurations have `metric` on all of `tasks`."""
        counts: dict[Configuration, int] = {}
        for task in tasks:
            for configuration, trials in task.competitors.items():
                counts[configuration] = counts.get(configuration, 0) + bool(trials.get_values(metric))
        ranked = {configuration for configuration, count in counts.items() if count == len(tasks)}
        if len(ranked) < 2:
            return None
        whole = [task.select_configurations(ranked) for task in tasks]
        shared = [task.select_shared_trials() for task in whole]
        has_dropped_trials = any(
            len(trials.finished) > len(part.finished[configuration].finished)
            for task, part in zip(whole, shared, strict=True)
            for configuration, trials in task.finished.items()
        )
        incomplete = {configuration: count for configuration, count in counts.items() if configuration not in ranked}
        return cls(metric, shared, incomplete, has_dropped_trials)

    @cached_property
    def errors(self) -> pd.DataFrame:
        """The mean metric as (tasks, configurations), the best mean rank first. Errors that tie are exactly equal."""
        configurations = list(self.tasks[0].finished)
        rows = [
            merge_ties([task.finished[item].compute_mean(self.metric) for item in configurations])
            for task in self.tasks
        ]
        errors = pd.DataFrame(rows, columns=pd.Index(configurations, dtype=object))
        return errors.iloc[:, np.argsort(errors.rank(axis=1).mean().to_numpy(), kind="stable")]

    @property
    def configurations(self) -> list[Configuration]:
        """The ranked configurations, the best first."""
        return list(self.errors.columns)

    @property
    def dataset_count(self) -> int:
        return len({task.dataset for task in self.tasks})

    def _estimate_mean(self, values: pd.DataFrame) -> IntervalEstimate:
        """Bootstrap the mean of `values` over tasks. The tasks of one data set are resampled together."""
        if self.dataset_count < 2:
            blank = pd.Series(np.nan, values.columns)
            return IntervalEstimate(values.mean(), blank, blank)
        dataset_indices = pd.factorize(np.array([task.dataset for task in self.tasks]))[0]
        weights = draw_bootstrap_weights(self.dataset_count, 0)[:, dataset_indices]
        low, high = np.quantile(weights @ values.to_numpy() / weights.sum(1, keepdims=True), [0.025, 0.975], axis=0)
        return IntervalEstimate(values.mean(), pd.Series(low, values.columns), pd.Series(high, values.columns))

    @cached_property
    def mean_rank(self) -> IntervalEstimate:
        return self._estimate_mean(self.errors.rank(axis=1))

    @cached_property
    def win_rate(self) -> IntervalEstimate:
        """The fraction of pairwise comparisons on each task that a configuration wins. A tie counts as half."""
        count = len(self.configurations)
        return self._estimate_mean((count - self.errors.rank(axis=1)) / (count - 1))

    @cached_property
    def baseline(self) -> Configuration | None:
        """The configuration of BASELINE_METHOD, if it is ranked and all errors are positive."""
        baselines = [configuration for configuration in self.configurations if configuration.method == BASELINE_METHOD]
        return baselines[0] if baselines and (self.errors > 0).all(axis=None) else None

    @cached_property
    def skill(self) -> IntervalEstimate | None:
        """One minus the geometric mean of a configuration's error over the baseline's."""
        if self.baseline is None:
            return None
        logs = self._estimate_mean(np.log(self.errors.div(self.errors[self.baseline], axis=0)))
        return IntervalEstimate(*(1 - np.exp(values) for values in (logs.value, logs.high, logs.low)))

    @cached_property
    def critical_difference(self) -> float:
        """Of mean ranks, by Nemenyi's test at 5% (Demšar 2006)."""
        from scipy.stats import studentized_range

        task_count, count = self.errors.shape
        return float(studentized_range.ppf(0.95, count, np.inf) * np.sqrt(count * (count + 1) / (12 * task_count)))

    def compute_seconds(self) -> dict[Configuration, tuple[float, str]]:
        """Return the mean time to train and sample a task, and the device, where all times are comparable."""
        timed = {}
        for configuration in self.configurations:
            rows_by_task = [list(task.finished[configuration].finished.values()) for task in self.tasks]
            devices = {row[column] for rows in rows_by_task for row in rows for column in ("device", "train_device")}
            seconds = [
                np.array([[get_comparable_seconds(row, phase) for phase in ("train", "sample")] for row in rows], float)
                for rows in rows_by_task
            ]
            mean = float(np.mean([values.sum(1).mean() for values in seconds]))
            if mean > 0 and len(devices) == 1:
                timed[configuration] = mean, devices.pop()
        return timed

    def compare_with_best_other(self, configuration: Configuration) -> list["TaskStanding"]:
        """Return the standing of a ranked `configuration` on each task, the weakest first."""
        others = self.errors.drop(columns=[configuration])
        ranks = self.errors.rank(axis=1, method="min")[configuration]
        columns = self.tasks, self.errors[configuration], ranks.astype(int), others.idxmin(axis=1), others.min(axis=1)
        standings = [TaskStanding(*values) for values in zip(*columns, strict=True)]
        return sorted(standings, key=lambda standing: -standing.relative_difference)


@dataclass(frozen=True)
class TaskStanding:
    """A configuration's `error` and `rank` on one task, beside the best other configuration."""

    task: TaskResults
    error: float
    rank: int
    best_other: Configuration
    best_other_error: float

    @property
    def relative_difference(self) -> float:
        if self.error == self.best_other_error:
            return 0.0
        return self.error / self.best_other_error - 1 if self.best_other_error else np.inf
