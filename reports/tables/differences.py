"""Tables that compare every configuration with a reference."""

import math

from clwfbench.reports.analysis.grouping import Configuration, TaskResults, group_items
from clwfbench.reports.analysis.results import MAX_DETAILED_TASKS, Results
from clwfbench.reports.analysis.statistics import SIGNIFICANCE_LEVEL, Difference
from clwfbench.reports.tables.cells import (
    BLANK,
    SINGLE_TRIAL_NOTE,
    append_footnote,
    build_difference_cell,
    build_p_value_cell,
    format_number,
    format_signed,
    get_number_format,
)
from clwfbench.reports.tables.formats import Cell, ReportTable
from clwfbench.reports.tables.layouts import Rows, assemble_table, describe_units, stack_tasks

HOLM_NOTE = (
    "p is from a paired t-test, with Holm's correction over the methods on one task and metric. Intervals are not "
    "corrected."
)
SIGNIFICANCE_NOTE = f"* p < {SIGNIFICANCE_LEVEL} in a paired t-test, with Holm's correction over the methods."


def build_differences_table(results: Results, reference: Configuration) -> ReportTable | None:
    """Return each configuration minus `reference`, with confidence intervals and Holm-corrected p-values."""
    metrics = results.choose_metrics("mae", "crps")

    def build_section(task: TaskResults) -> Rows:
        by_metric = [results.comparer.compare_with_reference(task, reference, metric) for metric in metrics]
        rows = []
        for configuration in task.finished:
            differences = [column.get(configuration) for column in by_metric]
            if trial_counts := [difference.trial_count for difference in differences if difference]:
                row = [Cell(configuration.label), Cell(str(max(trial_counts)))]
                for difference in differences:
                    row += [build_difference_cell(difference), build_p_value_cell(difference, HOLM_NOTE)]
                rows.append(row)
        return rows

    columns = [(results.get_metric_label(metric), heading) for metric in metrics for heading in ("Difference", "p")]
    sections = {task: build_section(task) for task in results.tasks}
    notes = [f"Each method minus {reference}, on the trials that both have: a negative difference is a lower value."]
    title = f"Paired differences from {reference}"
    return stack_tasks("differences", title, ["Method", "Trials", *columns], sections, notes)


def _build_delta_cell(difference: Difference | None, reference_value: float) -> Cell:
    if difference is None:
        return BLANK
    text = format_signed(difference.value, get_number_format(reference_value))
    if difference.value and not float(text.replace("−", "-")):
        text = format_signed(difference.value, ".1g")
    footnotes = (SINGLE_TRIAL_NOTE,) * (difference.trial_count == 1)
    cell = Cell(text, "", {"": difference.value, "p": difference.p_value}, footnotes)
    return append_footnote(cell, "*", SIGNIFICANCE_NOTE) if difference.p_value < SIGNIFICANCE_LEVEL else cell


def _compute_ratio(task: TaskResults, configuration: Configuration, reference: Configuration, metric: str) -> float:
    """Return the ratio of the two means over shared trials, or NaN if it is undefined."""
    if configuration not in task.finished:
        return math.nan
    first, second = task.finished[configuration].finished, task.finished[reference].finished
    pairs = [(first[trial][metric], second[trial][metric]) for trial in first.keys() & second.keys()]
    if not pairs or not all(value and value > 0 for pair in pairs for value in pair):
        return math.nan
    return sum(value for value, _ in pairs) / sum(value for _, value in pairs)


def _build_change_cell(
    tasks: list[TaskResults], configuration: Configuration, reference: Configuration, metric: str
) -> Cell:
    logs = [math.log(_compute_ratio(task, configuration, reference, metric)) for task in tasks]
    change = math.expm1(sum(logs) / len(logs))
    if configuration is reference or math.isnan(change):
        return BLANK
    note = "The change is relative, by the geometric mean over tasks." if len(tasks) > 1 else "The change is relative."
    return Cell(format_signed(change, ".1%"), "", {"": change}, (note,))


def build_ablation_table(results: Results, reference: Configuration) -> ReportTable | None:
    """Return the values of `reference`, and below them each other configuration's difference from them.

    With many tasks, each data set has one column with the relative change.
    """
    tasks = results.find_tasks(reference)
    others = [item for item in results.configurations if item is not reference and not item.is_oracle]
    if not (tasks and others):
        return None
    metrics = results.choose_metrics("mae")
    configurations = [reference, *others]
    columns: dict[tuple[str, str], list[Cell]] = {}
    groups = {"Change" if len(tasks) == 1 else "Mean change": tasks}
    if len(tasks) > MAX_DETAILED_TASKS:
        groups = group_items(tasks, lambda task: task.dataset_label) | groups
    else:
        for task in tasks:
            for metric in metrics:
                value = task.finished[reference].compute_mean(metric)
                differences = results.comparer.compare_with_reference(task, reference, metric)
                own = BLANK if math.isnan(value) else Cell(format_number(value), numbers={"": value})
                deltas = [_build_delta_cell(differences.get(other), value) for other in others]
                columns[task.label, results.get_metric_label(metric)] = [own, *deltas]
    for label, group in groups.items():
        for metric in metrics:
            cells = [_build_change_cell(group, configuration, reference, metric) for configuration in configurations]
            columns[label, results.get_metric_label(metric)] = cells
    rows = [[Cell(item.label), *cells] for item, *cells in zip(configurations, *columns.values(), strict=True)]
    sections = [[row for row in section if any(cell != BLANK for cell in row[1:])] for section in (rows[:1], rows[1:])]
    notes = [describe_units(tasks), f"A signed value is a method minus {reference}, on the trials that both have."]
    return assemble_table("ablation", f"Change relative to {reference}", ["Method", *columns], sections, notes)
