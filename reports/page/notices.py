"""Notices on what a report leaves out, and on options that cannot act."""

from clwfbench.datasets.core.errors import suggest_name
from clwfbench.reports.analysis.breakdown import BREAKDOWN_METRICS
from clwfbench.reports.analysis.records import StoredWindows
from clwfbench.reports.analysis.results import MAX_FEATURED_CONFIGURATIONS, Results
from clwfbench.reports.errors import ReportError
from clwfbench.reports.text import format_count, join_names


def _get_windows(results: Results) -> dict[str, StoredWindows]:
    """Return the test windows of each plotted task's first trial, by the task's label."""
    rows = {
        task.label: [trials.first for trials in results.select_recorded(task).finished.values()]
        for task in results.detailed_tasks
    }
    return {label: results.windows[min(group, key=lambda row: row["trial"])["task"]] for label, group in rows.items()}


def validate_window_options(results: Results) -> None:
    """Raise a ReportError if there is test data, and none of it has the options' window or one of their features."""
    options = results.options
    if options.window is None and not options.features:
        return
    windows = list(_get_windows(results).values())
    features = dict.fromkeys(name for item in windows for name in item.features)
    max_count = max((len(item.target_mask) for item in windows), default=None)
    if options.window is not None and max_count is not None and options.window >= max_count:
        raise ReportError(f"there is no test window {options.window}; window must be between 0 and {max_count - 1}")
    for name in options.features:
        if windows and name not in features:
            raise ReportError(f"there is no feature {name!r}{suggest_name(name, features)}")


def _list_window_notices(results: Results) -> list[str]:
    options = results.options
    requested = [
        name for name, is_set in (("--window", options.window is not None), ("--feature", options.features)) if is_set
    ]
    notices = []
    if absent := [task for task in results.tasks if task.finished and not results.has_records(task)]:
        datasets = join_names(dict.fromkeys(task.dataset_label for task in absent))
        scope = "These rows"
        if len(absent) < len(results.tasks):
            scope = f"The rows of {format_count(len(absent), 'task')} on {datasets}"
        notices.append(
            f"{scope} come without test data and predictions, so plots of imputations and calibration, and errors "
            "by gap length and by feature, cannot be made anew"
            + f", and {join_names(requested)} cannot act on them" * bool(requested)
            + "."
        )
    windows = _get_windows(results) if requested else {}
    if short := [label for label, item in windows.items() if len(item.target_mask) <= (options.window or 0)]:
        notices.append(
            f"--window {options.window} is beyond the test set of {join_names(short)}; the default is shown."
        )
    for name in options.features:
        if lacking := [label for label, item in windows.items() if name not in item.features]:
            notices.append(f"--feature {name} is not a feature of {join_names(lacking)}.")
    return notices


def list_notices(results: Results) -> list[str]:
    """Return the notices on `results`, including those from loading and selecting its rows."""
    notices = [*results.notices, *_list_window_notices(results)]
    if superseded := dict.fromkeys(
        row["variant"] for task in results.tasks for row in task.rows if row["is_superseded"]
    ):
        notices.append(
            f"The rows of {join_names(superseded, MAX_FEATURED_CONFIGURATIONS)} are of earlier method versions than "
            "the installed ones, so a new run gives other values."
        )
    metrics = results.options.metrics
    if blank := [name for name in metrics if all(row[name] is None for task in results.tasks for row in task.rows)]:
        notices.append(f"--metrics names {join_names(blank)}, of which no selected row has a value.")
    if results.primary_metric is None:
        notices.append("No selected metric is an error that ranks methods, so there is no ranking.")
    if results.breakdown_metric is None and results.detailed_tasks:
        notices.append(f"Errors by gap length and by feature need one of the metrics {join_names(BREAKDOWN_METRICS)}.")
    return notices
