"""Tables of what methods cost."""

from clwfbench.reports.analysis.costs import describe_timing, get_cpu_seconds
from clwfbench.reports.analysis.grouping import ResultValues, TaskResults, group_items
from clwfbench.reports.analysis.results import Results
from clwfbench.reports.analysis.sweeps import STEP_TOLERANCE, StepCurves, find_min_steps
from clwfbench.reports.tables.cells import (
    BLANK,
    HYPERPARAMETER_HEADINGS,
    append_footnote,
    describe_hyperparameters,
    join_distinct,
    mark_cell,
    summarize_trials,
    summarize_values,
)
from clwfbench.reports.tables.formats import BEST, Cell, ReportTable
from clwfbench.reports.tables.layouts import Rows, stack_tasks

NFE_NOTE = "NFE is the number of network evaluations for one sample."
SHARED_NOTE = "‡ Other jobs shared the device, which inflates wall-clock time, but not a one-thread job's CPU time."
TIME_FORMATS = {"train": ".1f", "sample": ".2f"}
PHASE_HEADINGS = ["Training", "Sampling"]


def _describe_device(row: ResultValues) -> tuple[str, bool]:
    suffix = f" (trained on {row['train_device']})" if row["train_device"] != row["device"] else ""
    return row["device"] + suffix, row["shared_device"]


def _is_timed(row: ResultValues) -> bool:
    return row["sample_seconds"] is not None or get_cpu_seconds(row, "sample") is not None


def _summarize_measurements(values: list[float | None], number_format: str) -> Cell:
    return summarize_values([value for value in values if value is not None], number_format)


def _build_count_cell(rows: list[ResultValues], column: str, footnote: str = "") -> Cell:
    """Return the mean of a count, without the deviation."""
    counts = [row[column] for row in rows if row[column]]
    if not counts:
        return BLANK
    mean = sum(counts) / len(counts)
    return Cell(f"{mean:,.0f}", "", {"": mean}, (footnote,))


def _build_cost_cells(rows: list[ResultValues], finished_count: int) -> list[Cell]:
    device, is_shared = _describe_device(rows[0])
    timed_count = sum(map(_is_timed, rows))
    return [
        _build_count_cell(rows, "parameter_count"),
        join_distinct(row["precision"] for row in rows),
        _build_count_cell(rows, "nfe", NFE_NOTE),
        *(
            _summarize_measurements([row[f"{phase}_seconds"] for row in rows], spec)
            for phase, spec in TIME_FORMATS.items()
        ),
        *(
            _summarize_measurements([get_cpu_seconds(row, phase) for row in rows], spec)
            for phase, spec in TIME_FORMATS.items()
        ),
        _summarize_measurements([row["peak_memory_mb"] for row in rows], ".0f"),
        Cell(f"{timed_count} of {finished_count}"),
        append_footnote(Cell(device), " ‡", SHARED_NOTE) if is_shared else Cell(device),
    ]


def build_cost_table(results: Results) -> ReportTable | None:
    """Return sizes, times and memory, with a row for each configuration and device that has a time."""
    sections = {
        task: [
            [Cell(configuration.label), *describe_hyperparameters(rows), *_build_cost_cells(rows, len(trials.finished))]
            for configuration, trials in task.finished.items()
            for rows in group_items(filter(_is_timed, trials.finished.values()), _describe_device).values()
        ]
        for task in results.tasks
    }
    times = [(clock, phase) for clock in ("Wall-clock seconds", "CPU seconds") for phase in PHASE_HEADINGS]
    columns = ["Method", *HYPERPARAMETER_HEADINGS.values(), "Parameters", "Precision", "NFE"]
    trailing = ["Peak memory (MB)", "Trials timed", "Device"]
    notes = ["Sampling covers the whole test set."]
    return stack_tasks("cost", "Cost", [*columns, *times, *trailing], sections, notes, label_count=2)


def build_steps_table(results: Results) -> ReportTable | None:
    """Return the points of step sweeps, with the seconds that their plots show."""
    metrics = results.choose_metrics("mae", "crps", "coverage_90")
    marked_metric = next(iter(results.choose_ranked_metrics("crps")), None)
    mark_note = (
        f"Bold marks each method's fewest steps that come within {STEP_TOLERANCE:.0%} of its best "
        f"{results.get_metric_label(marked_metric or '')}."
    )

    def build_section(task: TaskResults) -> Rows:
        step_curves = StepCurves.from_task(task)
        timing_note = describe_timing(step_curves.rows, step_curves.device or "")
        rows = []
        for variant, curve in step_curves.curves.items():
            min_steps = find_min_steps(curve, marked_metric) if marked_metric else None
            for step_count, trials in curve.items():
                row = [Cell(variant.label), *describe_hyperparameters(trials.rows)]
                for metric in metrics:
                    mark = BEST * (metric == marked_metric and step_count == min_steps)
                    row.append(mark_cell(summarize_trials(trials, metric, task.trial_count), mark, mark_note))
                seconds = summarize_values(step_curves.get_seconds(trials), TIME_FORMATS["sample"])
                row.append(_build_count_cell(trials.rows, "nfe", NFE_NOTE))
                rows.append([*row, seconds if seconds == BLANK else append_footnote(seconds, "", timing_note)])
        return rows

    columns = [
        "Method",
        *HYPERPARAMETER_HEADINGS.values(),
        *map(results.get_metric_label, metrics),
        "NFE",
        "Sampling (s)",
    ]
    sections = {task: build_section(task) for task in results.tasks}
    return stack_tasks("steps", "Accuracy against sampling steps", columns, sections, label_count=2)
