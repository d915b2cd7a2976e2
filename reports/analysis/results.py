"""The input of a report."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pandas as pd

from clwfbench.reports.analysis.breakdown import BREAKDOWN_METRICS, ErrorBreakdown, compute_breakdown
from clwfbench.reports.analysis.comparisons import Comparer
from clwfbench.reports.analysis.grouping import Configuration, ResultValues, TaskResults, Trials, group_items
from clwfbench.reports.analysis.leaderboard import Leaderboard
from clwfbench.reports.analysis.metrics import get_metric_display
from clwfbench.reports.analysis.naming import Labeler, add_name_columns, describe_mask
from clwfbench.reports.analysis.records import Description, StoredEvaluation, StoredWindows
from clwfbench.reports.analysis.selection import select_rows
from clwfbench.reports.analysis.sums import WindowSums
from clwfbench.reports.errors import ReportError
from clwfbench.reports.options import ReportOptions
from clwfbench.reports.published.datasets import find_public_dataset

MAX_DETAILED_TASKS = 8  # A report of more tasks has a denser layout.
MAX_FEATURED_CONFIGURATIONS = 12  # In one plot, and as the columns of one table.
MIN_LEADERBOARD_TASKS = 3
ORACLE_SIDE_INFORMATION = "law"
FLAG_COLUMNS = ("is_outdated", "is_superseded", "is_user_method")


@dataclass
class Results:
    """Result rows, and all that is stored with them. A report shows what the stored data allows.

    Attributes:
        rows: Normalized rows of results.csv. Optional Boolean columns mark those of an older code version than others
            in their directory (`is_outdated`) or than the installed method (`is_superseded`), and those of the methods
            that the report leads with (`is_user_method`).
        options: What to show.
        evaluations: The records, by the rows' `key`.
        windows: The test windows, by the rows' `task`.
        sums: The window sums, by `key`.
        tracebacks: The tracebacks of failures, by `key`.
        stored_plots: PNG files that came with rows whose test data is absent, by file stem.
        descriptions: By kind ("dataset", "pattern", "protocol", "method" or "metric") and name.
        title: The page's heading.
        commands: The commands that reproduce the report.
        notices: What the report leaves out, and options that had no effect.
        tasks: The selected rows, grouped.
        configurations: The selected configurations, in the order of tables.

    Raises:
        ReportError: If there are no rows, or an option is invalid for them.
    """

    rows: pd.DataFrame
    options: ReportOptions = field(default_factory=ReportOptions)
    evaluations: dict[str, StoredEvaluation] = field(default_factory=dict)
    windows: dict[str, StoredWindows] = field(default_factory=dict)
    sums: dict[str, WindowSums] = field(default_factory=dict)
    tracebacks: dict[str, str] = field(default_factory=dict)
    stored_plots: dict[str, bytes] = field(default_factory=dict)
    descriptions: dict[tuple[str, str], Description] = field(default_factory=dict)
    title: str = "Results"
    commands: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    tasks: list[TaskResults] = field(init=False)
    configurations: list[Configuration] = field(init=False)

    def __post_init__(self) -> None:
        if self.rows.empty:
            raise ReportError("there are no results yet")
        rows = self.rows.assign(**{name: False for name in FLAG_COLUMNS if name not in self.rows})
        rows, notices = select_rows(rows, self.options)
        self.notices = [*self.notices, *notices]
        self.labeler = Labeler(self.options.labels)
        self.comparer = Comparer(self.sums)
        self._breakdowns: dict[str, ErrorBreakdown] = {}
        rows = add_name_columns(rows, self.options)
        columns = [rows[name].astype(object).where(rows[name].notna(), None).tolist() for name in rows]
        records = [dict(zip(rows.columns, values, strict=True)) for values in zip(*columns, strict=True)]
        self.configurations = self._attach_configurations(records)
        self.tasks = [self._build_task(group) for group in group_items(records, lambda row: row["task_name"]).values()]
        for items in self.configurations, self.tasks:
            for label, count in Counter(map(str, items)).items():
                if count > 1 and self.options.labels:
                    raise ReportError(f"labels gives {count} different methods or tasks the same text {label!r}")

    def _attach_configurations(self, rows: list[ResultValues]) -> list[Configuration]:
        """Replace the names under `variant` and `configuration` by objects, and return those outside sweeps."""
        user_variants = {row["variant"] for row in rows if row["is_user_method"]}
        by_name: dict[str, Configuration] = {}
        ordered = sorted(rows, key=lambda row: (row["method_order"], row["variant"]))
        for row in ordered:
            is_user_method = row["variant"] in user_variants
            method = row["method"]
            for column in "variant", "configuration":
                name = row[column]
                if name not in by_name:
                    label = self.labeler.format_label(method, method, name.removeprefix(method))
                    is_oracle = ORACLE_SIDE_INFORMATION in row["side"].split(", ")
                    by_name[name] = Configuration(name, label, method, row["implementation"], is_oracle, is_user_method)
                row[column] = by_name[name]
        return list(dict.fromkeys(row["configuration"] for row in ordered if row["role"] == "main"))

    def _build_task(self, rows: list[ResultValues]) -> TaskResults:
        first = rows[0]
        public_dataset = find_public_dataset(first["dataset"], first["data_hash"])
        title = public_dataset.title if public_dataset else first["dataset"]
        mask = describe_mask(first["pattern"], first["ratio"])
        dataset_label = self.labeler.format_label(first["dataset"], title, first["data_suffix"])
        label = self.labeler.format_label(first["dataset"], title, first["data_suffix"] + (mask and f", {mask}"))
        return TaskResults(first["task_name"], label, dataset_label, public_dataset, rows)

    @property
    def has_many_tasks(self) -> bool:
        return len(self.tasks) > MAX_DETAILED_TASKS

    def choose_metrics(self, *defaults: str) -> list[str]:
        """Return the metrics that the options select, or else `defaults`."""
        return list(self.options.metrics or defaults)

    def choose_ranked_metrics(self, *defaults: str) -> list[str]:
        """Return those of `choose_metrics` in which lower is better."""
        return [metric for metric in self.choose_metrics(*defaults) if get_metric_display(metric).is_ranked]

    def is_metric_shown(self, metric: str) -> bool:
        return metric in self.choose_metrics(metric)

    @property
    def primary_metric(self) -> str | None:
        """The metric that ranks, or None if no selected metric is an error."""
        return next(iter(self.choose_ranked_metrics("mae")), None)

    def get_metric_label(self, metric: str) -> str:
        return self.labeler.format_label(metric, get_metric_display(metric).label)

    def get_hyperparameters(self, trials: Trials) -> dict[str, Any]:
        """Return all hyperparameters of `trials` if its record is stored, and else those that its rows show."""
        row = trials.first
        stored = self.evaluations[row["key"]].metadata.get("settings", {}) if row["key"] in self.evaluations else {}
        columns = {name: row[name] for name in ("network", "trainer", "updates", "steps", "samples") if row[name]}
        return stored | trials.hyperparameters | columns

    @cached_property
    def focus(self) -> list[Configuration]:
        """The configurations that the report leads with: the user's own, or else those of the option `reference`."""
        finished = {configuration for task in self.tasks for configuration in task.competitors}
        candidates = [configuration for configuration in self.configurations if configuration in finished]
        references = [item for item in candidates if item.method == self.options.reference]
        own = [item for item in candidates if item.is_user_method]
        own.sort(key=lambda item: (item not in references, -len(self.find_tasks(item))))
        return own or references

    def find_tasks(self, configuration: Configuration) -> list[TaskResults]:
        """Return the tasks on which `configuration` has a finished trial."""
        return [task for task in self.tasks if configuration in task.finished]

    @cached_property
    def ranked_tasks(self) -> list[TaskResults]:
        """The tasks of the leaderboard: those that the first configuration of `focus` has, or else all."""
        return self.find_tasks(self.focus[0]) if self.focus else [task for task in self.tasks if task.competitors]

    @cached_property
    def leaderboard(self) -> Leaderboard | None:
        if not self.primary_metric or len(self.tasks) < MIN_LEADERBOARD_TASKS:
            return None
        return Leaderboard.from_tasks(self.ranked_tasks, self.primary_metric)

    @cached_property
    def _configurations_by_merit(self) -> list[Configuration]:
        metric = self.primary_metric
        leaders = self.leaderboard.configurations if self.leaderboard else []
        rankings = [item for task in self.tasks if metric for item in task.rank_configurations(metric)]
        return list(dict.fromkeys([*leaders, *rankings, *self.configurations]))

    def choose_reference(self, default_method: str) -> Configuration | None:
        """Return the configuration of the option `reference`, the user's own, `default_method`'s, or else the best."""
        ranking = self._configurations_by_merit
        requested = [item for item in self.configurations if item.method == self.options.reference]
        defaults = [item for item in ranking if item.method == default_method]
        return next(iter(requested or self.focus or defaults or ranking), None)

    def select_featured(
        self, configurations: Iterable[Configuration], limit: int = MAX_FEATURED_CONFIGURATIONS
    ) -> list[Configuration]:
        """Return at most `limit` of `configurations`, in their order: the reference, the user's own, and the best."""
        candidates = list(configurations)
        ranking = {configuration: index for index, configuration in enumerate(self._configurations_by_merit)}
        leading = set(self.focus[: limit // 2])
        by_priority = sorted(
            candidates,
            key=lambda item: (item.method != self.options.reference, item not in leading, ranking.get(item, 0)),
        )
        return [configuration for configuration in candidates if configuration in by_priority[:limit]]

    @staticmethod
    def describe_omitted(shown_count: int, total_count: int) -> str:
        """Return a note on what `select_featured` left out, or "" if it kept all."""
        note = f"Only {shown_count} of {total_count} methods are shown, the best among them; --methods selects others."
        return note if shown_count < total_count else ""

    def has_records(self, task: TaskResults) -> bool:
        """Return whether the predictions and test windows of some finished rows of `task` are stored."""
        return bool(self._find_recorded(task))

    def _find_recorded(self, task: TaskResults) -> Sequence[Configuration]:
        return [
            configuration
            for configuration, trials in task.finished.items()
            if all(row["key"] in self.evaluations and row["task"] in self.windows for row in trials.finished.values())
        ]

    def select_recorded(self, task: TaskResults) -> TaskResults:
        """Return `task`, which `has_records`, with only the configurations whose predictions are stored."""
        return task.select_configurations(set(self._find_recorded(task)))

    @cached_property
    def detailed_tasks(self) -> list[TaskResults]:
        """The tasks that get plots and tables of single features. Among many, the first of each data set."""
        tasks = [task for task in self.tasks if self.has_records(task)]
        if not self.has_many_tasks or self.options.window is not None or self.options.features:
            return tasks
        return [group[0] for group in group_items(tasks, lambda task: task.dataset).values()]

    @property
    def breakdown_metric(self) -> str | None:
        """The metric of the errors by gap length and by feature, or None if no selected metric has them."""
        return next((metric for metric in self.choose_metrics("mae") if metric in BREAKDOWN_METRICS), None)

    def get_breakdown(self, task: TaskResults) -> ErrorBreakdown | None:
        """Return the errors of `task` by gap length and by feature, or None without records or a `breakdown_metric`."""
        if task.name not in self._breakdowns and self.breakdown_metric and self.has_records(task):
            recorded = self.select_recorded(task)
            self._breakdowns[task.name] = compute_breakdown(
                recorded, self.breakdown_metric, self.evaluations, self.windows
            )
        return self._breakdowns.get(task.name)
