"""Time-Series-Library's data sets, with the measured mean over its four ratios above the published ones."""

from dataclasses import replace

from clwfbench.reports.analysis.grouping import ResultValues, TaskResults, Trials, group_items
from clwfbench.reports.analysis.results import Results
from clwfbench.reports.published.figures import PublishedFigure, load_published_figures
from clwfbench.reports.tables.cells import BLANK, build_published_cell, format_number, mark_cell, summarize_trials
from clwfbench.reports.tables.formats import BEST, Cell, ReportTable
from clwfbench.reports.tables.layouts import Rows, assemble_table, describe_deviations, describe_units
from clwfbench.reports.tables.tsi_bench import RECORD_NOTE, find_record

NAME = "tslib"
RATIOS = (0.125, 0.25, 0.375, 0.5)
METRICS = ("mse", "mae")


def _choose_metrics(results: Results) -> list[str]:
    return [metric for metric in results.choose_metrics(*METRICS) if metric in METRICS]


def find_tslib_tasks(results: Results) -> list[tuple[list[TaskResults], list[PublishedFigure]]]:
    """Return each data set that has all of RATIOS under the benchmark's protocol: its tasks, and its figures."""
    figures = group_items(load_published_figures(NAME), lambda figure: (figure.dataset, figure.pattern))
    candidates = [task for task in results.tasks if task.public_dataset and task.ratio in RATIOS]
    return [
        (sorted(tasks, key=lambda task: task.ratio or 0), figures[key])
        for key, tasks in group_items(candidates, lambda task: (task.dataset, task.pattern)).items()
        if key in figures and len(tasks) == len(RATIOS) and _choose_metrics(results)
    ]


def _average_rows(rows: list[ResultValues]) -> ResultValues:
    """Return one trial's mean over the ratios. It has finished once all its ratios have."""
    statuses = [row["status"] for row in rows]
    if statuses.count("ok") < len(RATIOS):
        return rows[0] | {"status": "failed" if "failed" in statuses else "missing"}
    values = {metric: [row[metric] for row in rows] for metric in METRICS}
    return rows[0] | {metric: None if None in items else sum(items) / len(items) for metric, items in values.items()}


def _build_mean_cell(trials: Trials | None, metric: str, trial_count: int) -> Cell:
    """Return the mean without its deviation, unless trials are lacking."""
    cell = summarize_trials(trials, metric, trial_count)
    if cell.numbers.get("trials") != trial_count:
        return cell
    return Cell(format_number(cell.numbers[""]), numbers={"": cell.numbers[""]})


def _build_section(results: Results, tasks: list[TaskResults], figures: list[PublishedFigure]) -> Rows:
    metrics = _choose_metrics(results)
    main_rows = (row for task in tasks for row in task.rows if row["role"] == "main")
    by_trial = group_items(main_rows, lambda row: (row["configuration"], row["trial"]))
    means = replace(tasks[0], rows=[_average_rows(rows) for rows in by_trial.values()])
    leaders = {}
    for metric in metrics:
        ranking = means.rank_configurations(metric)
        record = find_record([figure for figure in figures if figure.metric == metric])
        lowest = min(ranking.values(), default=None)
        leaders[metric] = [item for item, error in ranking.items() if error == lowest and record.is_beaten_by(error)]
    dataset = Cell(means.dataset_label)
    rows = []
    for item in (item for item in results.configurations if item in means.planned):
        cells = [summarize_trials(means.planned[item], metric, means.trial_count) for metric in metrics]
        cells = [
            mark_cell(cell, BEST * (item in leaders[metric]), RECORD_NOTE)
            for cell, metric in zip(cells, metrics, strict=True)
        ]
        by_ratio = [_build_mean_cell(task.planned.get(item), metrics[0], task.trial_count) for task in tasks]
        rows.append([dataset, Cell(item.label), *cells, *by_ratio])
    for method, group in group_items(figures, lambda figure: figure.method).items():
        by_metric = {figure.metric: figure for figure in group}
        cells = [build_published_cell(by_metric.get(metric)) for metric in metrics]
        rows.append([dataset, Cell(f"{method} (published)"), *cells, *[BLANK] * len(RATIOS)])
    return rows


def build_tslib_table(results: Results) -> ReportTable | None:
    """Return a section for each of Time-Series-Library's data sets that has all four ratios."""
    datasets = find_tslib_tasks(results)
    if not datasets:
        return None
    labels = list(map(results.get_metric_label, _choose_metrics(results)))
    columns = [*(("Mean", label) for label in labels), *((f"{labels[0]} at", f"{100 * ratio:g}%") for ratio in RATIOS)]
    all_tasks = [task for tasks, _ in datasets for task in tasks]
    sources = dict.fromkeys(figure.source.description for _, figures in datasets for figure in figures)
    closing_notes = describe_deviations(results, all_tasks)
    closing_notes.append(f"Published figures were not rerun. They are from {', and from '.join(sources)}.")
    return assemble_table(
        NAME,
        "Time-Series-Library: the mean over four missing ratios",
        ["Data set", "Method", *columns],
        [_build_section(results, tasks, figures) for tasks, figures in datasets],
        [describe_units(all_tasks)],
        label_count=2,
        closing_notes=closing_notes,
    )
