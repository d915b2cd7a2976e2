"""Tables of metrics: one row for each configuration."""

from collections.abc import Sequence

from clwfbench.reports.analysis.grouping import Configuration, TaskResults, Trials, group_items
from clwfbench.reports.analysis.metrics import get_metric_display
from clwfbench.reports.analysis.results import MAX_DETAILED_TASKS, Results
from clwfbench.reports.analysis.selection import get_custom_metric_names
from clwfbench.reports.published.figures import PublishedFigure, PublishedSource, load_published_figures
from clwfbench.reports.tables.cells import (
    BLANK,
    HYPERPARAMETER_HEADINGS,
    append_footnote,
    assign_marks,
    build_published_cell,
    describe_hyperparameters,
    join_distinct,
    mark_cell,
    summarize_trials,
)
from clwfbench.reports.tables.formats import BEST, Cell, ReportTable
from clwfbench.reports.tables.layouts import Rows, assemble_table, describe_deviations, describe_units, stack_tasks
from clwfbench.reports.text import join_names

TIE_NOTE = "† A tie with the best: the 95% confidence interval of the difference includes zero."
TARGET_NOTE = (
    "The coverage target is what exact samples would reach at this sample count. It is a range for stratified or "
    "antithetic samples."
)
PROBABILISTIC_METRICS = ("crps", "crps_fair", "crps_quantile", "coverage_90", "width_90", "energy", "variogram")


def _build_metric_cells(results: Results, task: TaskResults, metric: str) -> dict[Configuration, Cell]:
    """Return the cells of one column, with the best two marked, and ties on the primary metric."""
    marks = assign_marks(task.rank_configurations(metric)) if get_metric_display(metric).is_ranked else {}
    ties = results.comparer.find_ties_with_best(task, metric) if metric == results.primary_metric else []
    cells = {}
    for configuration, trials in task.planned.items():
        mark = marks.get(configuration, "")
        cell = mark_cell(summarize_trials(trials, metric, task.trial_count), mark)
        cells[configuration] = append_footnote(cell, "†", TIE_NOTE) if configuration in ties and mark != BEST else cell
    return cells


def _build_measured_rows(results: Results, tasks: Sequence[TaskResults], metrics: list[str]) -> Rows:
    columns = [_build_metric_cells(results, task, metric) for task in tasks for metric in metrics]
    rows = []
    for configuration in results.configurations:
        if values := [
            row for task in tasks if configuration in task.planned for row in task.planned[configuration].rows
        ]:
            cells = [column.get(configuration, BLANK) for column in columns]
            rows.append([Cell(configuration.label), *describe_hyperparameters(values), *cells])
    return rows


def _build_published_rows(
    tasks: Sequence[TaskResults],
    metrics: list[str],
    figures: Sequence[PublishedFigure],
    sources: dict[PublishedSource, int],
) -> Rows:
    """Return a row for each published method and source, and add the sources to `sources` with their numbers."""
    rows = []
    for (method, source), group in group_items(figures, lambda figure: (figure.method, figure.source)).items():
        by_task = [{figure.metric: figure for figure in task.find_figures(group)} for task in tasks]
        cells = [build_published_cell(by_metric.get(metric)) for by_metric in by_task for metric in metrics]
        if any(cell != BLANK for cell in cells):
            label = Cell(f"{method} (published [{sources.setdefault(source, len(sources) + 1)}])")
            sample_count = join_distinct([group[0].sample_count])
            rows.append(
                [label, *(sample_count if name == "samples" else BLANK for name in HYPERPARAMETER_HEADINGS), *cells]
            )
    return rows


def build_metrics_table(
    results: Results, name: str, title: str, tasks: Sequence[TaskResults], metrics: list[str]
) -> ReportTable | None:
    """Return `metrics` on `tasks`, above the figures that figures.csv lists for the table `name`.

    Few tasks stand side by side, and many one below the other.
    """
    figures = load_published_figures(name)
    sources: dict[PublishedSource, int] = {}
    groups = [[task] for task in tasks] if len(tasks) > MAX_DETAILED_TASKS else [list(tasks)]
    measured = [_build_measured_rows(results, group, metrics) for group in groups]
    published = [_build_published_rows(group, metrics, figures, sources) for group in groups]
    closing_notes = []
    if sources:
        closing_notes = describe_deviations(results, [task for task in tasks if task.find_figures(figures)])
        closing_notes.append("Published figures are their authors' own, and were not rerun:")
        closing_notes += [f"[{number}] {source.description}." for source, number in sources.items()]
    headings = ["Method", *HYPERPARAMETER_HEADINGS.values()]
    if len(groups) > 1:
        sections = {task: first + second for task, first, second in zip(tasks, measured, published, strict=True)}
        columns = [*headings, *map(results.get_metric_label, metrics)]
        return stack_tasks(name, title, columns, sections, label_count=2, closing_notes=closing_notes)
    metric_columns = [(task.label, results.get_metric_label(metric)) for task in tasks for metric in metrics]
    notes = [describe_units(tasks)]
    return assemble_table(
        name, title, [*headings, *metric_columns], measured + published, notes, 2, None, closing_notes
    )


def build_accuracy_table(results: Results) -> ReportTable | None:
    """Return the main table: the selected metrics, or MAE and RMSE."""
    selected = results.options.metrics
    title = (
        join_names(map(results.get_metric_label, selected)) + " on the test set"
        if selected
        else "Error of the sample median"
    )
    return build_metrics_table(results, "accuracy", title, results.tasks, results.choose_metrics("mae", "rmse"))


def build_single_sample_table(results: Results) -> ReportTable | None:
    """Return the error of one sample. If the options select metrics, the main table has them instead."""
    sampled = {
        task: [item for item, trials in task.planned.items() if trials.first["samples"] > 1] for task in results.tasks
    }
    tasks = [
        task.select_configurations(set(configurations)) for task, configurations in sampled.items() if configurations
    ]
    if results.options.metrics or not tasks:
        return None
    title = "Error of a single sample, beside the coverage of all samples"
    return build_metrics_table(results, "single_sample", title, tasks, ["mae_single", "rmse_single", "coverage_90"])


def _build_target_cell(trials: Trials) -> Cell:
    if not trials.get_values("coverage_90"):
        return BLANK
    return Cell("–".join(dict.fromkeys(f"{value:.3f}" for value in trials.coverage_target)), footnotes=(TARGET_NOTE,))


def build_probabilistic_table(results: Results) -> ReportTable | None:
    """Return the metrics of the samples' distribution, unless the options select metrics for the main table."""
    if results.options.metrics:
        return None

    def build_section(task: TaskResults) -> Rows:
        rankings = {metric: task.rank_configurations(metric) for metric in PROBABILISTIC_METRICS}
        # A metric that some methods lack has no best.
        marks = {
            metric: assign_marks(ranking, [BEST])
            for metric, ranking in rankings.items()
            if get_metric_display(metric).is_ranked and len(ranking) == len(rankings["crps"])
        }
        rows = []
        for configuration, trials in task.planned.items():
            row = [Cell(configuration.label), *describe_hyperparameters(trials.rows)]
            for metric in PROBABILISTIC_METRICS:
                cell = summarize_trials(trials, metric, task.trial_count)
                row.append(mark_cell(cell, marks.get(metric, {}).get(configuration, "")))
                row += [_build_target_cell(trials)] if metric == "coverage_90" else []
            if trials.first["samples"] == 1:
                row[0] = append_footnote(
                    row[0], "", "A method with one sample is deterministic, and its CRPS is its MAE."
                )
            rows.append(row)
        return rows

    headings = list(map(results.get_metric_label, PROBABILISTIC_METRICS))
    headings.insert(PROBABILISTIC_METRICS.index("coverage_90") + 1, "Coverage target")
    columns = ["Method", *HYPERPARAMETER_HEADINGS.values(), *headings]
    sections = {task: build_section(task) for task in results.tasks}
    return stack_tasks("probabilistic", "Probabilistic metrics", columns, sections, label_count=2)


def build_custom_metrics_table(results: Results) -> ReportTable | None:
    """Return the users' metrics. If the options select metrics, the main table has them instead."""
    metrics = [] if results.options.metrics else get_custom_metric_names(results.rows)
    sections = {
        task: [
            [
                Cell(configuration.label),
                *describe_hyperparameters(trials.rows),
                *(summarize_trials(trials, metric, task.trial_count) for metric in metrics),
            ]
            for configuration, trials in task.planned.items()
            if any(trials.get_values(metric) for metric in metrics)
        ]
        for task in results.tasks
    }
    columns = ["Method", *HYPERPARAMETER_HEADINGS.values(), *map(results.get_metric_label, metrics)]
    return stack_tasks("own_scores", "Custom metrics", columns, sections, label_count=2)
