"""Curves of metrics against the step count and the sample count."""

from dataclasses import dataclass
from functools import cached_property

from clwfbench.reports.analysis.costs import get_comparable_seconds, select_timing_device
from clwfbench.reports.analysis.grouping import Configuration, ResultValues, TaskResults, Trials, group_items

Curve = dict[int, Trials]  # By step count or sample count, in rising order.
STEP_TOLERANCE = 0.01


def _group_curve(rows: list[ResultValues], column: str) -> Curve:
    groups = group_items((row for row in rows if row[column] is not None), lambda row: row[column])
    return {count: Trials(groups[count]) for count in sorted(groups)}


def build_step_curve(sweep: list[ResultValues]) -> Curve:
    """Return the rows of `sweep` at its largest sample count, which is the one whose cost was measured."""
    sample_count = max(row["samples"] for row in sweep if row["role"] == "sweep")
    return _group_curve([row for row in sweep if row["samples"] == sample_count], "steps")


def build_sample_curve(sweep: list[ResultValues]) -> Curve:
    """Return the rows of `sweep` at the method's own step count, or at the largest if that was not swept."""
    swept_counts = {row["steps"] for row in sweep if row["role"] == "sweep"} - {None}
    own_counts = {row["steps"] for row in sweep if row["role"] == "main"} & swept_counts
    step_count = max(own_counts or swept_counts, default=None)
    return _group_curve([row for row in sweep if step_count in (None, row["steps"])], "samples")


def find_min_steps(curve: Curve, metric: str) -> int | None:
    """Return the lowest step count within STEP_TOLERANCE of the best `metric`, on the trials that have every count."""
    if len(curve) < 2:
        return None
    shared = set.intersection(*(set(trials.finished) for trials in curve.values()))
    values = {count: Trials([trials.finished[trial] for trial in shared]) for count, trials in curve.items()}
    means = {count: trials.compute_mean(metric) for count, trials in values.items() if trials.get_values(metric)}
    return next((count for count, mean in means.items() if mean <= (1 + STEP_TOLERANCE) * min(means.values())), None)


@dataclass(frozen=True)
class StepCurves:
    """The step curves of one task, and the one `device` whose sampling times the table and the plots show."""

    curves: dict[Configuration, Curve]

    @classmethod
    def from_task(cls, task: TaskResults) -> "StepCurves":
        curves = {variant: build_step_curve(sweep) for variant, sweep in task.sweeps.items()}
        return cls({variant: curve for variant, curve in curves.items() if curve})

    @property
    def rows(self) -> list[ResultValues]:
        return [row for curve in self.curves.values() for trials in curve.values() for row in trials.rows]

    @cached_property
    def device(self) -> str | None:
        return select_timing_device(self.rows)

    def get_seconds(self, trials: Trials) -> list[float]:
        """Return the comparable sampling times of `trials` on `device`."""
        seconds = (get_comparable_seconds(row, "sample") for row in trials.rows if row["device"] == self.device)
        return [value for value in seconds if value is not None]
