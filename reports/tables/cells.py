"""How numbers and hyperparameters are written in cells."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from clwfbench.reports.analysis.grouping import Configuration, ResultValues, Trials
from clwfbench.reports.analysis.statistics import SIGNIFICANCE_LEVEL, Difference
from clwfbench.reports.published.figures import PublishedFigure
from clwfbench.reports.tables.formats import BEST, SECOND, Cell

HYPERPARAMETER_HEADINGS = {
    "network": "Network",
    "updates": "Updates",
    "steps": "Steps",
    "samples": "Samples",
    "side": "Side information",
}
BLANK = Cell("–")
DEVIATION_NOTE = "± is the standard deviation over trials."
APPROXIMATE_NOTE = "* Approximate: the authors' masks have the same rate as ours, but not the same cells."
WINDOWS_NOTE = "Brackets are 95% confidence intervals from a paired bootstrap over test windows and trials."
TRIALS_NOTE = "§ A paired t-interval over trials alone, which takes the test set as fixed."
SINGLE_TRIAL_NOTE = "With one trial, no interval or p-value covers the variance across seeds."
MARK_NOTES = {BEST: "The best is bold.", SECOND: "The best is bold, and the second best underlined."}


def get_number_format(value: float) -> str:
    """Return the format that gives `value` three significant digits, or four from 10 on."""
    if not value or not math.isfinite(value):
        return ".3f"
    if not 1e-6 <= abs(value) < 1e9:
        return ".2e"
    return f".{max(0, 3 - math.floor(math.log10(abs(value))) - (abs(value) < 10))}f"


def format_number(value: float) -> str:
    return format(value, get_number_format(value))


def format_signed(value: float, number_format: str) -> str:
    """Return `value` with a plus or a typographic minus sign."""
    return format(value, f"+{number_format}").replace("-", "−")


def append_footnote(cell: Cell, suffix: str, footnote: str) -> Cell:
    """Return `cell` with `suffix` after its text, and the `footnote` that explains it."""
    return replace(cell, text=cell.text + suffix, footnotes=(*cell.footnotes, footnote))


def mark_cell(cell: Cell, mark: str, footnote: str | None = None) -> Cell:
    """Return `cell` bold or underlined, or unchanged if `mark` is ""."""
    return replace(cell, mark=mark, footnotes=(*cell.footnotes, footnote or MARK_NOTES[mark])) if mark else cell


def assign_marks(
    ranking: Mapping[Configuration, float], marks: Sequence[str] = (BEST, SECOND)
) -> dict[Configuration, str]:
    """Return `marks` for the lowest values of `ranking`, which has exactly equal values at ties."""
    by_value = dict(zip(sorted(set(ranking.values())), marks[: len(ranking) - 1], strict=False))
    return {configuration: by_value[value] for configuration, value in ranking.items() if value in by_value}


def summarize_values(values: Sequence[float], number_format: str | None = None) -> Cell:
    """Return the mean ± the standard deviation of `values`, or a blank cell if there are none."""
    if not values:
        return BLANK
    count = len(values)
    mean = sum(values) / count
    number_format = number_format or get_number_format(mean)
    if count == 1:
        return Cell(format(mean, number_format), numbers={"": mean, "sd": math.nan, "trials": 1})
    deviation = math.sqrt(sum((value - mean) * (value - mean) for value in values) / (count - 1))
    text = f"{mean:{number_format}} ± {deviation:{number_format}}"
    return Cell(text, "", {"": mean, "sd": deviation, "trials": count}, (DEVIATION_NOTE,))


def summarize_trials(trials: Trials | None, metric: str, trial_count: int) -> Cell:
    """Return `metric` over the finished `trials`, with their number if that is below the task's `trial_count`."""
    if trials is None:
        return BLANK
    if not trials.finished:
        return Cell("failed" if any(row["status"] == "failed" for row in trials.rows) else "missing")
    values = trials.get_values(metric)
    cell = summarize_values(values)
    if 0 < len(values) < trial_count:
        note = "(k/n): only k of n trials finished. A method with fewer trials than another is not ranked."
        return append_footnote(cell, f" ({len(values)}/{trial_count})", note)
    return cell


def join_distinct(values: Iterable[object]) -> Cell:
    """Return the distinct `values` that are not blank, separated by slashes."""
    texts = [str(value) for value in dict.fromkeys(values) if value not in (None, "")]
    return Cell(" / ".join(texts)) if texts else BLANK


def describe_hyperparameters(rows: Sequence[ResultValues]) -> list[Cell]:
    """Return a cell for each of HYPERPARAMETER_HEADINGS."""
    return [join_distinct(row[column] for row in rows) for column in HYPERPARAMETER_HEADINGS]


def format_difference(difference: Difference) -> str:
    """Return a difference with its interval, such as "−0.024 [−0.105, +0.073]"."""
    if not difference.has_interval:
        return format_signed(difference.value, get_number_format(difference.value))
    number_format = get_number_format(max(abs(difference.low), abs(difference.high)))
    value, low, high = (format_signed(x, number_format) for x in (difference.value, difference.low, difference.high))
    return f"{value} [{low}, {high}]"


def build_difference_cell(difference: Difference | None) -> Cell:
    if difference is None:
        return BLANK
    cell = Cell(
        format_difference(difference), "", {"": difference.value, "low": difference.low, "high": difference.high}
    )
    if difference.has_interval:
        cell = append_footnote(cell, *(("", WINDOWS_NOTE) if difference.is_over_windows else ("§", TRIALS_NOTE)))
    return append_footnote(cell, "", SINGLE_TRIAL_NOTE) if difference.trial_count == 1 else cell


def build_p_value_cell(difference: Difference | None, footnote: str) -> Cell:
    """Return the p-value, bold if it is significant. It is rounded down, so that 0.0499 does not read as 0.050."""
    if difference is None or math.isnan(difference.p_value):
        return BLANK
    p_value = difference.p_value
    text = "<0.001" if p_value < 0.001 else f"{math.floor(1000 * p_value) / 1000:.3f}"
    cell = Cell(text, "", {"": p_value}, (footnote,))
    return mark_cell(cell, BEST * (p_value < SIGNIFICANCE_LEVEL), f"Bold: p < {SIGNIFICANCE_LEVEL}.")


def build_published_cell(figure: PublishedFigure | None) -> Cell:
    if figure is None:
        return BLANK
    cell = Cell(figure.text, numbers={"": figure.value})
    return append_footnote(cell, "*", APPROXIMATE_NOTE) if figure.is_approximate else cell
