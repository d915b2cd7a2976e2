"""Pairs of configurations that differ in one component of CLWF: the one with it, and the one without."""

from clwfbench.reports.analysis.grouping import Configuration, TaskResults
from clwfbench.reports.analysis.results import Results
from clwfbench.reports.clwf_paper import PAPER_METHOD
from clwfbench.reports.tables.accuracy import build_metrics_table
from clwfbench.reports.tables.formats import ReportTable

AblationPair = tuple[Configuration, Configuration]


def find_rao_blackwell_pairs(task: TaskResults) -> list[AblationPair]:
    """Return at most one pair. Where the step is on, its potential adds to the network evaluations."""
    return [
        (configuration, base)
        for base in task.find_configurations("clwf-base")[:1]
        for configuration in task.find_configurations(PAPER_METHOD) + task.find_configurations("clwf-rb")
        if task.finished[configuration].compute_mean("nfe") > task.finished[configuration].compute_mean("steps")
    ][:1]


def find_transport_pairs(task: TaskResults) -> list[AblationPair]:
    """Return the methods named X and X-no-ot, if `ot` is their only difference."""
    return [
        (configuration, other)
        for other, other_trials in task.finished.items()
        if other.method.endswith("-no-ot")
        for configuration in task.find_configurations(other.method.removesuffix("-no-ot"))
        if other_trials.hyperparameters == task.finished[configuration].hyperparameters | {"ot": False}
    ]


def build_rao_blackwell_table(results: Results) -> ReportTable | None:
    """Return the paper's Table 3."""
    tasks = [task.select_configurations(pair) for task in results.tasks for pair in find_rao_blackwell_pairs(task)]
    title = "CLWF with and without the Rao-Blackwell step"
    return build_metrics_table(results, "rao_blackwell", title, tasks, results.choose_metrics("mae", "rmse", "crps"))
