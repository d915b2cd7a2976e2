"""Tables across tasks."""

import math

from clwfbench.reports.analysis.grouping import Configuration
from clwfbench.reports.analysis.leaderboard import IntervalEstimate
from clwfbench.reports.analysis.results import Results
from clwfbench.reports.tables.cells import BLANK, format_number, format_signed
from clwfbench.reports.tables.formats import BEST, Cell, ReportTable
from clwfbench.reports.tables.layouts import assemble_table
from clwfbench.reports.text import format_count


def _build_estimate_cell(
    estimate: IntervalEstimate | None, item: Configuration, number_format: str, mark: str = ""
) -> Cell:
    if estimate is None:
        return BLANK
    value, low, high = (float(values[item]) for values in (estimate.value, estimate.low, estimate.high))
    text = format(value, number_format) + (
        "" if math.isnan(low) else f" [{low:{number_format}}, {high:{number_format}}]"
    )
    return Cell(text.replace("-", "−"), mark, {"": value, "low": low, "high": high})


def build_leaderboard_table(results: Results) -> ReportTable | None:
    """Return the mean rank, win rate and skill of each configuration."""
    leaderboard = results.leaderboard
    if leaderboard is None:
        return None
    task_count = len(leaderboard.tasks)
    ranks = leaderboard.mean_rank
    best_rank = ranks.value.min()
    ranked = [
        [
            Cell(configuration.label),
            Cell(f"{task_count} of {task_count}"),
            _build_estimate_cell(ranks, configuration, ".2f", BEST if ranks.value[configuration] == best_rank else ""),
            _build_estimate_cell(leaderboard.win_rate, configuration, ".0%"),
            _build_estimate_cell(leaderboard.skill, configuration, ".1%"),
        ]
        for configuration in leaderboard.configurations
    ]
    incomplete_note = "Methods that lack some of these tasks are not ranked."
    incomplete = [
        [Cell(configuration.label), Cell(f"{count} of {task_count}", footnotes=(incomplete_note,)), *[BLANK] * 3]
        for configuration, count in leaderboard.incomplete.items()
    ]
    notes = [f"By {results.get_metric_label(leaderboard.metric)}. A task is a data set under one pattern and ratio."]
    if results.focus and task_count < len(results.tasks):
        notes.append(f"Only the {task_count} of {len(results.tasks)} tasks that {results.focus[0]} has finished count.")
    if leaderboard.has_dropped_trials:
        notes.append("Only the trials that all ranked methods have count.")
    notes.append("The win rate is over pairwise comparisons on each task.")
    if leaderboard.skill:
        notes.append(
            f"Skill is the fraction of the error of {leaderboard.baseline} that is removed, by the geometric mean."
        )
    if leaderboard.dataset_count > 1:
        datasets = format_count(leaderboard.dataset_count, "data set")
        notes.append(f"Brackets are 95% confidence intervals from a bootstrap over the {datasets}.")
    else:
        notes.append("The tasks are of one data set, so there are no confidence intervals.")
    columns = ["Method", "Tasks", "Mean rank", "Win rate", "Skill"]
    return assemble_table("leaderboard", "Leaderboard", columns, [ranked, incomplete], notes)


def build_standing_table(results: Results) -> ReportTable | None:
    """Return the first configuration of `results.focus` beside the best other one on each task, the weakest first."""
    leaderboard = results.leaderboard
    if not (leaderboard and results.focus and results.focus[0] in leaderboard.configurations):
        return None
    configuration = results.focus[0]
    rows = [
        [
            Cell(standing.task.label),
            Cell(standing.best_other.label),
            *(Cell(format_number(error), numbers={"": error}) for error in (standing.best_other_error, standing.error)),
            Cell(format_signed(standing.relative_difference, ".1%"), numbers={"": standing.relative_difference}),
            Cell(f"{standing.rank} of {len(leaderboard.configurations)}", numbers={"": standing.rank}),
        ]
        for standing in leaderboard.compare_with_best_other(configuration)
    ]
    metric = results.get_metric_label(leaderboard.metric)
    columns = [
        *(("Best other method", heading) for heading in ("Name", metric)),
        *((configuration.label, heading) for heading in (metric, "Difference", "Rank")),
    ]
    title = f"{configuration} on each task, the weakest first"
    return assemble_table(
        "standing", title, ["Task", *columns], [rows], ["On the trials that all ranked methods have."], 2
    )
