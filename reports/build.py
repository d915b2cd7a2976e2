"""The whole report, as file names and their content."""

from collections.abc import Mapping
from dataclasses import dataclass

from clwfbench.reports.analysis.results import Results
from clwfbench.reports.clwf_paper import PAPER_METHOD
from clwfbench.reports.clwf_paper.ablations import build_rao_blackwell_table
from clwfbench.reports.clwf_paper.claims import build_claims_table
from clwfbench.reports.page.findings import describe_overall, describe_task
from clwfbench.reports.page.notices import list_notices
from clwfbench.reports.page.protocol import write_protocol
from clwfbench.reports.page.rendering import PageContent, RenderedPlot, render_page
from clwfbench.reports.plots.registry import list_all_plots
from clwfbench.reports.published.figures import load_published_figures
from clwfbench.reports.tables import accuracy, breakdowns, costs, differences, leaderboard, tsi_bench, tslib
from clwfbench.reports.tables.failures import build_unfinished_table, group_tracebacks
from clwfbench.reports.tables.formats import ReportTable, as_csv, as_markdown
from clwfbench.reports.tables.latex import as_latex, format_latex_document
from clwfbench.reports.text import encode_text

PAGE_FILE_NAME = "index.html"
MAIN_TABLE_NAMES = ("leaderboard", tsi_bench.NAME, tslib.NAME, "unfinished")
STORED_PLOT_CAPTION = (
    "Imputations at each station or feature, as in the CLWF paper's Figure 2. This picture was stored with the rows. "
    "The test data is not, so it cannot be drawn again, and no option changes it."
)


@dataclass(frozen=True)
class Report:
    """A report in memory: its `files` by name, the content of its page, and the tables that a summary shows."""

    files: dict[str, bytes]
    content: PageContent
    main_table_names: list[str]


def build_tables(results: Results) -> list[ReportTable]:
    """Return all tables that `results` allow, in the order of the page."""
    reference = results.choose_reference(PAPER_METHOD)
    tables = [
        leaderboard.build_leaderboard_table(results),
        leaderboard.build_standing_table(results),
        tsi_bench.build_tsi_bench_table(results),
        tslib.build_tslib_table(results),
        accuracy.build_accuracy_table(results),
        build_unfinished_table(results),
        differences.build_ablation_table(results, reference) if reference and results.focus else None,
        differences.build_differences_table(results, reference) if reference else None,
        breakdowns.build_dataset_table(results),
        accuracy.build_probabilistic_table(results),
        accuracy.build_custom_metrics_table(results),
        accuracy.build_single_sample_table(results),
        build_rao_blackwell_table(results),
        costs.build_cost_table(results),
        costs.build_steps_table(results),
        build_claims_table(results),
        breakdowns.build_gap_table(results),
        breakdowns.build_feature_table(results),
    ]
    return [table for table in tables if table]


def _list_main_table_names(results: Results) -> list[str]:
    """The benchmarks' tables replace the accuracy table if they cover all tasks."""
    covered = {*tsi_bench.find_tsi_bench_tasks(results)}
    covered.update(task for tasks, _ in tslib.find_tslib_tasks(results) for task in tasks)
    return [*MAIN_TABLE_NAMES, *([] if len(covered) == len(results.tasks) else ["accuracy"])]


def _group_plots(results: Results, rendered: Mapping[str, RenderedPlot]) -> dict[str, list[RenderedPlot]]:
    """Return the plots by the heading of their section, with stored pictures for tasks without test data."""
    sections: dict[str, list[RenderedPlot]] = {}
    for request in list_all_plots(results):
        task = None if request.task_index is None else results.tasks[request.task_index]
        plot = rendered.get(request.name)
        if task and not results.has_records(task) and request.name in results.stored_plots:
            plot = RenderedPlot(request.name, STORED_PLOT_CAPTION, {"png": results.stored_plots[request.name]}, True)
        if plot:
            sections.setdefault(task.label if task else "Across tasks", []).append(plot)
    return sections


def build_report(results: Results, rendered: Mapping[str, RenderedPlot]) -> Report:
    """Return the report on `results`.

    Args:
        results: The rows, records and options.
        rendered: The plots by name, from `render_plots`. Without them the report has only tables and text.
    """
    tables = build_tables(results)
    content = PageContent(
        title=results.title,
        headline=describe_overall(results),
        notices=list_notices(results),
        findings={task.summary: describe_task(results, task) for task in results.tasks},
        tables=tables,
        tracebacks=group_tracebacks(results),
        plots=_group_plots(results, rendered),
        commands=results.commands,
        is_collapsed=results.has_many_tasks,
    )
    floats = {f"{table.name}.tex": as_latex(table, results.labeler.latex_sources) for table in tables}
    texts = floats | {f"{table.name}.md": as_markdown(table) for table in tables}
    texts["tables.tex"] = format_latex_document(list(floats.values()))
    sources = [
        figure.source
        for table in tables
        for figure in load_published_figures(table.name)
        if any(figure.source.description in note for note in table.notes)
    ]
    texts["protocol.md"], texts["references.bib"] = write_protocol(results, sources)
    texts[PAGE_FILE_NAME] = render_page(content)
    files = {name: encode_text(text) for name, text in texts.items()}
    files |= {f"{table.name}.csv": as_csv(table) for table in tables}
    for plots in content.plots.values():
        files |= {f"{plot.name}.{extension}": data for plot in plots for extension, data in plot.files.items()}
    return Report(files, content, _list_main_table_names(results))


def build_empty_report(title: str) -> Report:
    """Return the report of a directory without rows."""
    content = PageContent(title, [], ["There are no results."], {}, [], [], {}, [], is_collapsed=False)
    return Report({PAGE_FILE_NAME: encode_text(render_page(content, has_file_links=False))}, content, [])
