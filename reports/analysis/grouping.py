"""Result rows, grouped by task and configuration."""

import json
import math
from collections.abc import Callable, Collection, Hashable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

from clwfbench.reports.analysis.metrics import NOMINAL_COVERAGE, compute_ideal_coverage
from clwfbench.reports.analysis.statistics import merge_ties
from clwfbench.reports.published.datasets import PublicDataset
from clwfbench.reports.published.figures import PublishedFigure
from clwfbench.reports.text import format_count

ResultValues = dict[str, Any]  # One result row by column. A blank number is None, and a blank text is "".
Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)


def group_items(items: Iterable[Item], get_key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    """Return `items` by their key, in the order of first occurrence."""
    groups: dict[Key, list[Item]] = {}
    for item in items:
        groups.setdefault(get_key(item), []).append(item)
    return groups


@dataclass(frozen=True, eq=False)
class Configuration:
    """A method with its hyperparameters. It prints as its label.

    Attributes:
        name: Its identifier, such as `csdi (rate=0.01), 5 steps`.
        label: Its display text.
        method: The column `method`.
        implementation: The registry name of the method's code, such as `csdi` for the method `csdi-ddim`.
        is_oracle: Whether it was given the true distribution. It then is a lower bound, and is not ranked.
        is_user_method: Whether it is the user's own method, or one that the user sets against published rows.
    """

    name: str
    label: str
    method: str
    implementation: str
    is_oracle: bool
    is_user_method: bool

    def __str__(self) -> str:
        return self.label


@dataclass(frozen=True, eq=False)
class Trials:
    """The rows of one configuration on one task: one a trial, finished or not."""

    rows: list[ResultValues]

    @cached_property
    def finished(self) -> dict[int, ResultValues]:
        """The successful rows by trial."""
        return {row["trial"]: row for row in self.rows if row["status"] == "ok"}

    @property
    def first(self) -> ResultValues:
        """The first finished row, or else the first row."""
        return next(iter(self.finished.values()), self.rows[0])

    @property
    def hyperparameters(self) -> dict[str, Any]:
        """Those that differ from the defaults and have no column."""
        return json.loads(self.first["settings"] or "{}")

    @property
    def coverage_target(self) -> tuple[float, float]:
        """The lowest and highest 90% coverage that exact samples would have.

        Stratified or antithetic samples, which have no fair CRPS, come closer to the nominal level.
        """
        ideal = compute_ideal_coverage(self.first["samples"])
        return ideal, ideal if self.get_values("crps_fair") else NOMINAL_COVERAGE

    def get_values(self, column: str) -> list[float]:
        """Return `column` in each finished trial, or no values if a finished trial lacks it."""
        values = [row[column] for row in self.finished.values()]
        return [] if None in values else values

    def compute_mean(self, column: str) -> float:
        """Return the mean of `get_values(column)`, or NaN."""
        values = self.get_values(column)
        return sum(values) / len(values) if values else math.nan


@dataclass(frozen=True, eq=False)
class TaskResults:
    """The rows of one data set under one pattern and ratio. It prints as its label.

    Attributes:
        name: Its identifier, such as `physionet point 0.1`.
        label: Its display text, such as `PhysioNet, point 10%`.
        dataset_label: The display text of its data set.
        public_dataset: None for a user's data.
        rows: All its rows. Each has its `Configuration` under `configuration`, and that of its sweep under `variant`.
    """

    name: str
    label: str
    dataset_label: str
    public_dataset: PublicDataset | None
    rows: list[ResultValues]

    def __str__(self) -> str:
        return self.label

    @property
    def dataset(self) -> str:
        return self.rows[0]["dataset"]

    @property
    def pattern(self) -> str:
        return self.rows[0]["pattern"]

    @property
    def ratio(self) -> float | None:
        return self.rows[0]["ratio"]

    @property
    def units(self) -> str:
        return self.rows[0]["units"]

    @cached_property
    def trial_count(self) -> int:
        return len({row["trial"] for row in self.rows})

    @cached_property
    def planned(self) -> dict[Configuration, Trials]:
        """The trials of each configuration, without the points of sweeps."""
        groups = group_items((row for row in self.rows if row["role"] == "main"), lambda row: row["configuration"])
        return {configuration: Trials(rows) for configuration, rows in groups.items()}

    @cached_property
    def finished(self) -> dict[Configuration, Trials]:
        """The part of `planned` that has a finished trial."""
        return {configuration: trials for configuration, trials in self.planned.items() if trials.finished}

    @cached_property
    def competitors(self) -> dict[Configuration, Trials]:
        """`finished` without oracles."""
        return {configuration: trials for configuration, trials in self.finished.items() if not configuration.is_oracle}

    @cached_property
    def sweeps(self) -> dict[Configuration, list[ResultValues]]:
        """The finished rows of each variant that was swept."""
        groups = group_items((row for row in self.rows if row["status"] == "ok"), lambda row: row["variant"])
        return {variant: rows for variant, rows in groups.items() if any(row["role"] == "sweep" for row in rows)}

    @cached_property
    def unranked(self) -> list[Configuration]:
        """The competitors that have fewer finished trials than another."""
        max_count = max((len(trials.finished) for trials in self.competitors.values()), default=0)
        return [configuration for configuration, trials in self.competitors.items() if len(trials.finished) < max_count]

    @property
    def summary(self) -> str:
        counts = [row["targets"] for row in self.rows]
        targets = f"{min(counts):,}" if min(counts) == max(counts) else f"{min(counts):,} to {max(counts):,}"
        return f"{self}: {self.units}, {targets} targets a trial, {format_count(self.trial_count, 'trial')}."

    def rank_configurations(self, metric: str) -> dict[Configuration, float]:
        """Return the mean `metric` of the ranked competitors, lowest first. Means that tie are exactly equal."""
        unranked = set(self.unranked)
        means = {item: trials.compute_mean(metric) for item, trials in self.competitors.items() if item not in unranked}
        means = {configuration: mean for configuration, mean in means.items() if not math.isnan(mean)}
        return dict(sorted(zip(means, merge_ties(list(means.values())), strict=True), key=lambda pair: pair[1]))

    def find_configurations(self, method: str) -> list[Configuration]:
        """Return the finished configurations of `method`."""
        return [configuration for configuration in self.finished if configuration.method == method]

    def find_figures(self, figures: Iterable[PublishedFigure]) -> list[PublishedFigure]:
        """Return those of `figures` that were measured on this task."""
        key = self.dataset, self.pattern, self.ratio
        return [item for item in figures if self.public_dataset and (item.dataset, item.pattern, item.ratio) == key]

    def select_configurations(self, configurations: Collection[Configuration]) -> "TaskResults":
        """Return this task with only the rows of `configurations`, at least one of which must have rows."""
        return replace(self, rows=[row for row in self.rows if row["configuration"] in configurations])

    def select_shared_trials(self) -> "TaskResults":
        """Return this task with only the trials that all competitors finished, or whole if there is no such trial.

        Trials differ in their masks, so means over different trials do not compare.
        """
        trial_sets = [set(trials.finished) for trials in self.competitors.values()]
        shared = set.intersection(*trial_sets) if trial_sets else set()
        return replace(self, rows=[row for row in self.rows if row["trial"] in shared]) if shared else self
