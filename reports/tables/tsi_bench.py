"""TSI-Bench's tasks, with measured errors beside the published ones."""

import math

from clwfbench.reports.analysis.grouping import Configuration, TaskResults, group_items
from clwfbench.reports.analysis.results import Results
from clwfbench.reports.published.figures import PublishedFigure, load_published_figures
from clwfbench.reports.tables.cells import BLANK, build_published_cell, mark_cell, summarize_trials
from clwfbench.reports.tables.formats import BEST, Cell, ReportTable
from clwfbench.reports.tables.layouts import assemble_table, describe_deviations, describe_units

NAME = "tsi_bench"
METRIC = "mae"
PUBLISHED_COLUMNS = ("HELIX", "SAITS", "CSDI")
RECORD_NOTE = "The best measured method is bold where it beats all published figures."


def find_tsi_bench_tasks(results: Results) -> dict[TaskResults, list[PublishedFigure]]:
    """Return the tasks that the table shows, each with its published figures."""
    figures = load_published_figures(NAME) if results.is_metric_shown(METRIC) else ()
    by_task = {task: matching for task in results.tasks if (matching := task.find_figures(figures))}
    if results.options.datasets:
        return by_task
    return dict(sorted(by_task.items(), key=lambda pair: figures.index(pair[1][0])))


def find_record(figures: list[PublishedFigure]) -> PublishedFigure:
    """Return the lowest of `figures`. Among equal ones, an exact figure wins."""
    return min(figures, key=lambda figure: (figure.value, figure.is_approximate))


def _build_row(task: TaskResults, figures: list[PublishedFigure], configurations: list[Configuration]) -> list[Cell]:
    record = find_record(figures)
    ranking = task.rank_configurations(METRIC)
    leaders = [item for item, error in ranking.items() if error == min(ranking.values()) and record.is_beaten_by(error)]
    by_method = {figure.method: figure for figure in figures}
    return [
        Cell(task.label),
        *(
            mark_cell(
                summarize_trials(task.planned.get(item), METRIC, task.trial_count),
                BEST * (item in leaders),
                RECORD_NOTE,
            )
            for item in configurations
        ),
        build_published_cell(record),
        Cell(record.method),
        *(build_published_cell(by_method.get(method)) for method in PUBLISHED_COLUMNS),
    ]


def _summarize_configuration(records: dict[TaskResults, PublishedFigure], item: Configuration) -> tuple[Cell, Cell]:
    """Return the geometric mean over the records, and how many it beats. Both are blank if it lacks a task."""
    if not all(item in task.finished for task in records):
        return BLANK, BLANK
    pairs = [(task.finished[item].compute_mean(METRIC), record) for task, record in records.items()]
    ratio = math.prod((error / record.value) ** (1 / len(pairs)) for error, record in pairs)
    win_count = sum(record.is_beaten_by(error) for error, record in pairs)
    return Cell(f"{ratio:.3f}", numbers={"": ratio}), Cell(f"{win_count} of {len(pairs)}", numbers={"": win_count})


def build_tsi_bench_table(results: Results) -> ReportTable | None:
    """Return a row for each of TSI-Bench's tasks, and a summary against the best published figures."""
    tasks = find_tsi_bench_tasks(results)
    if not tasks:
        return None
    present = [item for item in results.configurations if any(item in task.planned for task in tasks)]
    configurations = results.select_featured(present)
    sections = [
        [_build_row(task, tasks[task], configurations) for task in group]
        for group in group_items(tasks, lambda task: task.dataset).values()
    ]
    summarized = [task for task in tasks if task in results.ranked_tasks] or list(tasks)
    records = {task: find_record(tasks[task]) for task in summarized}
    ratios, wins = zip(*(_summarize_configuration(records, item) for item in configurations), strict=True)
    published = [("Published", heading) for heading in ("Best", "by", *PUBLISHED_COLUMNS)]
    blanks = [BLANK] * len(published)
    footer = [[Cell("Over the best published"), *ratios, *blanks], [Cell("Ahead of it in"), *wins, *blanks]]
    scope = f", over the tasks that {results.focus[0]} has" if results.focus and len(records) < len(tasks) else ""
    notes = [
        describe_units(list(tasks)),
        f"The last two rows are a geometric mean and a count{scope}.",
        results.describe_omitted(len(configurations), len(present)),
    ]
    sources = dict.fromkeys(figure.source.description for figures in tasks.values() for figure in figures)
    closing_notes = describe_deviations(results, tasks)
    closing_notes.append(f"Published figures were not rerun. They are from {', and from '.join(sources)}.")
    columns = [*(("Measured", item.label) for item in configurations), *published]
    title = f"{results.get_metric_label(METRIC)} on TSI-Bench"
    return assemble_table(NAME, title, ["Task", *columns], sections, notes, 1, footer, closing_notes)
