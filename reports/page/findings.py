"""What the results show, in sentences."""

import math

from clwfbench.reports.analysis.grouping import Configuration, TaskResults, Trials
from clwfbench.reports.analysis.leaderboard import Leaderboard, TaskStanding
from clwfbench.reports.analysis.results import Results
from clwfbench.reports.analysis.sweeps import STEP_TOLERANCE, StepCurves, find_min_steps
from clwfbench.reports.clwf_paper.findings import describe_clwf
from clwfbench.reports.tables.cells import format_number
from clwfbench.reports.text import format_count, join_names

MAX_STANDINGS = 3


def _format_fraction(fraction: float) -> str:
    return f"{fraction:.1%}" if fraction >= 0.0005 else "less than 0.1%"


def _describe_leader(results: Results, task: TaskResults, metric: str) -> str:
    ranking = task.rank_configurations(metric)
    lowest = min(ranking.values())
    leaders = [item for item, error in ranking.items() if error == lowest]
    others = list(ranking)[len(leaders) :]
    verb = "has" if len(leaders) == 1 else "tie for"
    text = f"{join_names(leaders)} {verb} the lowest {results.get_metric_label(metric)}, {format_number(lowest)}"
    if not others:
        return f"{text}."
    if ranking[others[0]] > 0:
        text += f", which is {_format_fraction(1 - lowest / ranking[others[0]])} below that of {others[0]}"
    if ties := [item for item in results.comparer.find_ties_with_best(task, metric) if item not in leaders]:
        return f"{text}. Within the 95% confidence interval, that is a tie with {join_names(ties)}."
    difference = results.comparer.compare_configurations(task, others[0], leaders[0], metric)
    if not (difference and difference.has_interval):
        return f"{text}."
    if difference.trial_count == 1:
        return f"{text}. The lead holds across test windows, but one trial cannot show that it holds across seeds."
    scope = "test windows and " * difference.is_over_windows + f"{difference.trial_count} trials"
    return f"{text}. The 95% confidence interval of that lead, over {scope}, excludes zero."


def _describe_leaders(results: Results, task: TaskResults, metric: str) -> list[str]:
    """If some methods have fewer trials, first rank all on the shared trials, as the leaderboard does."""
    sentences = []
    if not task.unranked:
        return [_describe_leader(results, task, metric)] if task.rank_configurations(metric) else []
    shared = task.select_shared_trials()
    if not shared.unranked and shared.rank_configurations(metric):
        trials = format_count(shared.trial_count, "trial")
        sentences.append(f"On the {trials} that all methods have, {_describe_leader(results, shared, metric)}")
    if ranking := task.rank_configurations(metric):
        trials = format_count(len(task.finished[next(iter(ranking))].finished), "trial")
        scope = f"Among the methods with {trials}, so without {join_names(task.unranked)}"
        sentences.append(f"{scope}, {_describe_leader(results, task, metric)}")
    return sentences


def _round_coverage(trials: Trials) -> tuple[int, int, int]:
    """Return the coverage and the two ends of its target in tenths of a percent, which is how they are printed."""
    low, high = trials.coverage_target
    return round(1000 * trials.compute_mean("coverage_90")), round(1000 * low), round(1000 * high)


def _describe_calibration(results: Results, task: TaskResults) -> list[str]:
    coverages = {
        item: _round_coverage(trials) for item, trials in task.finished.items() if trials.get_values("coverage_90")
    }
    if not (coverages and results.is_metric_shown("coverage_90")):
        return []
    distances = {
        item: max(low - value, value - high, 0) for item, (value, low, high) in coverages.items() if not item.is_oracle
    }
    min_distance = min(distances.values(), default=0)
    nearest = [item for item, distance in distances.items() if distance == min_distance]
    listed = {*results.select_featured(coverages), *nearest[:1]}
    texts = []
    for configuration, (value, *target) in coverages.items():
        if configuration in listed:
            target_text = " to ".join(f"{end / 10:.1f}%" for end in dict.fromkeys(target))
            texts.append(f"{configuration} {value / 10:.1f}% (target {target_text})")
    sentences = [f"Coverage of the 90% prediction interval: {', '.join(texts)}."]
    if len(distances) > 1:
        verb = "is nearest to its target" if len(nearest) == 1 else "tie as nearest to their targets"
        sentences.append(f"{join_names(nearest)} {verb}.")
    return sentences


def _describe_min_steps(results: Results, task: TaskResults) -> list[str]:
    curves = StepCurves.from_task(task).curves
    for metric in results.choose_ranked_metrics("crps")[:1]:
        counts = {variant: find_min_steps(curves[variant], metric) for variant in results.select_featured(curves)}
        if texts := [f"{variant} {count}" for variant, count in counts.items() if count]:
            best = f"the method's own best {results.get_metric_label(metric)}"
            return [f"Fewest steps within {STEP_TOLERANCE:.0%} of {best}: {', '.join(texts)}."]
    return []


def describe_task(results: Results, task: TaskResults) -> list[str]:
    """Return the findings on `task`."""
    metrics = results.choose_ranked_metrics("mae", "crps")
    sentences = [sentence for metric in metrics for sentence in _describe_leaders(results, task, metric)]
    sentences += describe_clwf(results, task)
    sentences += _describe_calibration(results, task)
    sentences += [
        f"{configuration} samples from the true distribution. It shows the lowest expected error, and is not ranked."
        for configuration in task.finished
        if configuration.is_oracle
    ]
    sentences += _describe_min_steps(results, task)
    if unfinished_count := sum(row["status"] != "ok" for row in task.rows):
        sentences.append(f"{unfinished_count} of {len(task.rows)} evaluations failed or are missing.")
    return sentences


def _describe_gap(standing: TaskStanding) -> str:
    change = standing.relative_difference
    if change == 0:
        return f"equal to that of {standing.best_other}"
    amount = f"{_format_fraction(abs(change))} " if math.isfinite(change) else ""
    return f"{amount}{'above' if change > 0 else 'below'} that of {standing.best_other}"


def _describe_standing(results: Results, configuration: Configuration, metric: str) -> list[str]:
    tasks = results.find_tasks(configuration)
    leaderboard = results.leaderboard if tasks == results.ranked_tasks else None
    leaderboard = leaderboard or Leaderboard.from_tasks(tasks, metric)
    if leaderboard is None or configuration not in leaderboard.configurations:
        return []
    ranks = leaderboard.mean_rank.value
    is_tied = (ranks == ranks[configuration]).sum() > 1
    position = f"{'shares' if is_tied else 'has'} rank {1 + (ranks < ranks[configuration]).sum()} of {len(ranks)}"
    label = results.get_metric_label(metric)
    weakest, *others = leaderboard.compare_with_best_other(configuration)
    if not others:
        return [f"{configuration} {position} on {tasks[0]}. Its {label} is {_describe_gap(weakest)}."]
    scope = f"the {len(tasks)} of {len(results.tasks)} tasks that it has finished"
    scope = scope if len(tasks) < len(results.tasks) else f"all {len(tasks)} tasks"
    win_count = sum(standing.rank == 1 for standing in (weakest, *others))
    return [
        f"{configuration} {position} on {scope}, with a mean rank of {ranks[configuration]:.2f}. "
        f"It is best on {win_count} of them. "
        f"It is weakest on {weakest.task}, where its {label} is {_describe_gap(weakest)}, "
        f"and strongest on {others[-1].task}, where it is {_describe_gap(others[-1])}."
    ]


def _describe_leaderboard(leaderboard: Leaderboard) -> str:
    ranks = leaderboard.mean_rank.value
    leaders = list(ranks.index[ranks == ranks.iloc[0]])
    scope = f"Over {format_count(len(leaderboard.tasks), 'task')}"
    scope += ", on the trials that all ranked methods have" * leaderboard.has_dropped_trials
    verb = "has" if len(leaders) == 1 else "tie for"
    text = f"{scope}, {join_names(leaders)} {verb} the best mean rank, {ranks.iloc[0]:.2f}"
    if len(leaders) < len(ranks):
        followers = ranks.index[ranks == ranks.iloc[len(leaders)]]
        verb = "follows" if len(followers) == 1 else "follow"
        text += f"; {join_names(followers)} {verb} with {ranks.iloc[len(leaders)]:.2f}"
    if leaderboard.skill and leaderboard.baseline not in leaders:
        text += (
            f". {leaders[0]} removes {leaderboard.skill.value[leaders[0]]:.0%} of the error of {leaderboard.baseline}"
        )
    return f"{text}."


def describe_overall(results: Results) -> list[str]:
    """Return the sentences that the report leads with: where the user's methods stand, and then who leads."""
    metric = results.primary_metric
    if metric is None:
        return []
    sentences = [text for item in results.focus[:MAX_STANDINGS] for text in _describe_standing(results, item, metric)]
    return sentences + ([_describe_leaderboard(results.leaderboard)] if results.leaderboard else [])
