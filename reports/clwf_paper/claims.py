"""The CLWF paper's claims, each as a paired difference that is negative if the claim holds."""

from collections.abc import Iterator
from dataclasses import dataclass

from clwfbench.reports.analysis.grouping import Configuration, TaskResults
from clwfbench.reports.analysis.results import Results
from clwfbench.reports.analysis.statistics import Difference
from clwfbench.reports.analysis.sweeps import StepCurves
from clwfbench.reports.clwf_paper import PAPER_METHOD
from clwfbench.reports.clwf_paper.ablations import find_rao_blackwell_pairs, find_transport_pairs
from clwfbench.reports.tables.cells import build_difference_cell
from clwfbench.reports.tables.formats import Cell, ReportTable
from clwfbench.reports.tables.layouts import Rows, stack_tasks

DIFFUSION_METHODS = ("csdi", "csdi-ddim", "csdi-fast", "dspd-gp", "csbi")
MAX_FEW_STEPS = 5
COMPONENT_NOTE = "A component of CLWF is compared with the same variant without it, and only where it was on."


@dataclass(frozen=True)
class ClaimTest:
    """CLWF minus `other` in `metric`, under `condition`."""

    claim: str
    other: Configuration
    metric: str
    difference: Difference | None
    condition: str = ""
    footnote: str = ""


def _evaluate_few_steps(
    results: Results, task: TaskResults, clwf: Configuration, other: Configuration
) -> Iterator[ClaimTest]:
    curves = StepCurves.from_task(task).curves
    first, second = (curves.get(task.finished[item].first["variant"], {}) for item in (clwf, other))
    if counts := [count for count in first.keys() & second.keys() if count <= MAX_FEW_STEPS]:
        count = max(counts)
        difference = results.comparer.compare_trials(first[count], second[count], "crps", use_sums=False)
        yield ClaimTest("Fewer steps", other, "crps", difference, f", both at {count} steps")


def _evaluate_claims(results: Results, task: TaskResults, clwf: Configuration) -> Iterator[ClaimTest]:
    compare = results.comparer.compare_configurations
    baselines = [item for method in DIFFUSION_METHODS for item in task.find_configurations(method)]
    for other in baselines:
        yield ClaimTest("Lower error", other, "mae", compare(task, clwf, other, "mae"))
    for other in baselines:
        yield from _evaluate_few_steps(results, task, clwf, other)
    for other in baselines:
        yield ClaimTest("Better single sample", other, "mae_single", compare(task, clwf, other, "mae_single"))
    for claim, find_pairs in (
        ("Rao-Blackwell gain", find_rao_blackwell_pairs),
        ("OT pairing helps", find_transport_pairs),
    ):
        for configuration, other in find_pairs(task):
            for metric in "mae", "crps":
                yield ClaimTest(
                    claim, other, metric, compare(task, configuration, other, metric), footnote=COMPONENT_NOTE
                )


def _describe_verdict(difference: Difference) -> str:
    if not difference.has_interval:
        return "no interval"
    if difference.is_tie:
        return "tie"
    verdict = "holds" if difference.value < 0 else "reversed"
    return verdict if difference.trial_count > 1 else f"{verdict} in one trial"


def build_claims_table(results: Results) -> ReportTable | None:
    """Return the claims that the selected methods and metrics can test."""

    def build_section(task: TaskResults) -> Rows:
        return [
            [
                Cell(test.claim, footnotes=(test.footnote,)),
                Cell(test.other.label),
                Cell(results.get_metric_label(test.metric) + test.condition),
                Cell(str(test.difference.trial_count)),
                build_difference_cell(test.difference),
                Cell(_describe_verdict(test.difference)),
            ]
            for clwf in task.find_configurations(PAPER_METHOD)[:1]
            for test in _evaluate_claims(results, task, clwf)
            if test.difference and results.is_metric_shown(test.metric)
        ]

    columns = ["Claim", "Against", "Metric", "Trials", "CLWF minus the other", "Verdict"]
    sections = {task: build_section(task) for task in results.tasks}
    notes = ["A tie is an interval that includes zero. Verdicts are not corrected for the number of comparisons."]
    return stack_tasks("claims", "The CLWF paper's claims", columns, sections, notes, label_count=3)
