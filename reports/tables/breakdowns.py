"""Tables of errors by data set, by gap length and by feature."""

import math
from collections.abc import Mapping, Sequence

from clwfbench.reports.analysis.breakdown import GAP_NAMES
from clwfbench.reports.analysis.grouping import Configuration, TaskResults, group_items
from clwfbench.reports.analysis.metrics import get_metric_display
from clwfbench.reports.analysis.results import Results
from clwfbench.reports.analysis.statistics import merge_ties
from clwfbench.reports.tables.cells import BLANK, assign_marks, format_number, mark_cell
from clwfbench.reports.tables.formats import BEST, Cell, ReportTable
from clwfbench.reports.tables.layouts import Rows, assemble_table, describe_units, stack_tasks

POOLED_NOTE = "Targets are pooled over each method's finished trials."


def _build_cells(errors: Mapping[Configuration, float], unranked: Sequence[Configuration]) -> dict[Configuration, Cell]:
    """Return a cell for each error that is not NaN, with the lowest in bold."""
    errors = {configuration: float(error) for configuration, error in errors.items() if not math.isnan(error)}
    ranked = [item for item in errors if not item.is_oracle and item not in unranked]
    marks = assign_marks(dict(zip(ranked, merge_ties([errors[item] for item in ranked]), strict=True)), [BEST])
    return {
        configuration: mark_cell(Cell(format_number(error), numbers={"": error}), marks.get(configuration, ""))
        for configuration, error in errors.items()
    }


def build_dataset_table(results: Results) -> ReportTable | None:
    """Return each metric's mean over the tasks of each data set, if some data set has several tasks."""
    ranked_datasets = {task.dataset_label for task in results.ranked_tasks}
    tasks = [
        task for task in results.tasks if task in results.ranked_tasks or task.dataset_label not in ranked_datasets
    ]
    datasets = group_items(tasks, lambda task: task.dataset_label)
    if len(datasets) == len(tasks):
        return None
    metrics = results.choose_metrics("mae")

    def build_column(group: list[TaskResults], metric: str) -> dict[Configuration, Cell]:
        means = {
            configuration: sum(task.finished[configuration].compute_mean(metric) for task in group) / len(group)
            for configuration in results.configurations
            if all(configuration in task.finished for task in group)
        }
        return _build_cells(means, [] if get_metric_display(metric).is_ranked else list(means))

    shared = [[task.select_shared_trials() for task in group] for group in datasets.values()]
    cells = [build_column(group, metric) for group in shared for metric in metrics]
    rows = [[Cell(item.label), *(column.get(item, BLANK) for column in cells)] for item in results.configurations]
    columns = [(label, results.get_metric_label(metric)) for label in datasets for metric in metrics]
    notes = [
        describe_units([task for group in shared for task in group]),
        "The mean over a data set's tasks, on the trials that all methods have.",
    ]
    if len(tasks) < len(results.tasks):
        notes.append(f"Where {results.focus[0]} has only some of a data set's tasks, only those count.")
    return assemble_table("by_dataset", "Error by data set", ["Method", *columns], [rows], notes)


def build_gap_table(results: Results) -> ReportTable | None:
    """Return the error by the length of the gap that a target lies in."""
    sections: dict[TaskResults, Rows] = {}
    for task in results.tasks:
        if breakdown := results.get_breakdown(task):
            columns = [
                _build_cells({item: errors[index] for item, errors in breakdown.by_gap.items()}, task.unranked)
                for index in range(len(GAP_NAMES))
            ]
            sections[task] = [
                [Cell(item.label), *(column.get(item, BLANK) for column in columns)] for item in breakdown.by_gap
            ]
    title = f"{results.get_metric_label(results.breakdown_metric or '')} by gap length"
    notes = ["A gap is a run of missing values in one feature, within its window.", POOLED_NOTE]
    return stack_tasks("by_gap", title, ["Method", *(("Gap length", name) for name in GAP_NAMES)], sections, notes)


def build_feature_table(results: Results) -> ReportTable | None:
    """Return the error by feature, with a column for each featured configuration."""
    breakdowns = {task: breakdown for task in results.tasks if (breakdown := results.get_breakdown(task))}
    recorded = {configuration for breakdown in breakdowns.values() for configuration in breakdown.by_feature}
    featured = results.select_featured(item for item in results.configurations if item in recorded)
    sections: dict[TaskResults, Rows] = {task: [] for task in breakdowns}
    for task, breakdown in breakdowns.items():
        for index, feature in enumerate(breakdown.features):
            errors = {item: breakdown.by_feature[item][index] for item in featured if item in breakdown.by_feature}
            if cells := _build_cells(errors, task.unranked):
                sections[task].append([Cell(feature), *(cells.get(item, BLANK) for item in featured)])
    title = f"{results.get_metric_label(results.breakdown_metric or '')} by feature"
    notes = [POOLED_NOTE, results.describe_omitted(len(featured), len(recorded))]
    return stack_tasks("by_feature", title, ["Feature", *(item.label for item in featured)], sections, notes)
