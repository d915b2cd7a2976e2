"""How CLWF compares with the best baseline and with its own base, in sentences."""

from clwfbench.reports.analysis.grouping import TaskResults
from clwfbench.reports.analysis.results import Results
from clwfbench.reports.clwf_paper import PAPER_METHOD
from clwfbench.reports.clwf_paper.ablations import find_rao_blackwell_pairs
from clwfbench.reports.tables.cells import format_difference
from clwfbench.reports.text import format_count


def describe_clwf(results: Results, task: TaskResults) -> list[str]:
    """Return the paired differences of CLWF on `task`, in the primary metric."""
    metric = results.primary_metric
    sentences = []
    for clwf in task.find_configurations(PAPER_METHOD)[:1]:
        if metric is None:
            break
        baselines = [item for item in task.rank_configurations(metric) if not item.method.startswith(PAPER_METHOD)]
        for other in baselines[:1] + [base for item, base in find_rao_blackwell_pairs(task) if item is clwf]:
            difference = results.comparer.compare_configurations(task, clwf, other, metric)
            if difference and difference.has_interval:
                verb = "ties with" if difference.is_tie else "is below" if difference.value < 0 else "is above"
                sentences.append(
                    f"In {results.get_metric_label(metric)}, {clwf} {verb} {other}: the difference over "
                    f"{format_count(difference.trial_count, 'trial')} is {format_difference(difference)}."
                )
    return sentences
