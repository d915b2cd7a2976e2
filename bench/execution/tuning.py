"""Run hyperparameter searches. A search resumes by replaying from its seed, with the stored candidates' results."""

from dataclasses import dataclass, field, replace
from typing import Any

import optuna

from clwfbench.bench.execution.executors import Executor
from clwfbench.bench.execution.scheduler import Scheduler
from clwfbench.bench.results.records import Record
from clwfbench.bench.study.plan import Evaluation
from clwfbench.bench.study.schema import MAX_CANDIDATES, BestSettings, Range, SearchSpace, TuneConfig
from clwfbench.bench.study.searches import Search
from clwfbench.methods.base import derive_seed

DEFAULT_CANDIDATE_COUNT = 20
RANDOM_CANDIDATE_COUNT = 4  # Before the sampler uses the results.


def _suggest_settings(trial: optuna.Trial, space: SearchSpace) -> dict[str, Any]:
    settings = {}
    for key, values in space.items():
        if not isinstance(values, Range):
            settings[key] = values[trial.suggest_categorical(key, range(len(values)))]
        elif isinstance(values.low, int) and isinstance(values.high, int):
            settings[key] = trial.suggest_int(key, values.low, values.high, log=values.log)
        else:
            settings[key] = trial.suggest_float(key, values.low, values.high, log=values.log)
    return settings


@dataclass(frozen=True)
class Candidate:
    settings: dict[str, Any]
    evaluation: Evaluation
    trial: optuna.Trial | None  # None for the method's defaults, which are the first candidate.


@dataclass
class SearchState:
    """One search, with the results of its candidates so far."""

    search: Search
    config: TuneConfig
    results: list[dict[str, Any]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.metric = f"validation_{self.config.score}"
        seed = derive_seed(self.search.variant.label, self.search.validation_only_task.trial)
        sampler = optuna.samplers.TPESampler(n_startup_trials=RANDOM_CANDIDATE_COUNT, seed=seed, constant_liar=True)
        self.study = optuna.create_study(sampler=sampler)

    @property
    def successful_results(self) -> list[dict[str, Any]]:
        return [result for result in self.results if self.metric in result]

    @property
    def best_result(self) -> dict[str, Any]:
        """If all candidates failed, that of the defaults, whose failure then appears in the study's rows."""
        return min(self.successful_results or self.results[:1], key=lambda result: result.get(self.metric, 0))

    def count_remaining_candidates(self) -> int:
        """Return how many more the budget allows. A failed candidate is charged the mean time of the others."""
        if not self.config.seconds:
            return (self.config.trials or DEFAULT_CANDIDATE_COUNT) - len(self.results)
        seconds = [result["seconds"] for result in self.successful_results]
        spent_seconds = sum(seconds) * len(self.results) / len(seconds) if seconds else 0
        all_failed = len(self.results) >= RANDOM_CANDIDATE_COUNT and not seconds
        return 0 if spent_seconds >= self.config.seconds or all_failed else MAX_CANDIDATES - len(self.results)

    def propose_candidates(self, executor: Executor) -> list[Candidate]:
        candidates: list[Candidate] = []
        for _ in range(min(self.config.together, self.count_remaining_candidates())):
            trial = self.study.ask() if self.results or candidates else None
            settings = _suggest_settings(trial, self.search.space) if trial else {}
            variant = self.search.variant.with_settings(settings)
            (evaluation,) = executor.assign_devices(
                [Evaluation(self.search.validation_only_task, variant, "cpu", "search")]
            )
            candidates.append(Candidate(settings, evaluation, trial))
        return candidates

    def add_result(self, candidate: Candidate, record: Record) -> None:
        (row,) = record.metadata["rows"]
        result = {name: value for name, value in row.items() if name.startswith("validation_")}
        if row.get("error"):
            result["error"] = row["error"]
        else:
            result["seconds"] = row["train_seconds"] + row["sample_seconds"]
        self.results.append(result | {"settings": candidate.settings})
        if candidate.trial:
            state = optuna.trial.TrialState.FAIL if "error" in result else None
            self.study.tell(candidate.trial, row.get(self.metric), state)

    def build_record(self) -> Record:
        metadata = {
            "method": self.search.variant.label,
            "about": self.search.description,
            "score": self.metric,
            "tried": self.results,
            "best": self.results.index(self.best_result),
        }
        return Record(metadata)


def run_searches(searches: list[Search], config: TuneConfig, main_scheduler: Scheduler) -> list[BestSettings]:
    """Return the best settings of each search. Each round runs candidates of all searches, to fill a cluster."""
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    executor = main_scheduler.executor
    display = main_scheduler.display
    store = main_scheduler.store.open_tuning_store()
    scheduler = Scheduler(store, executor, display, replace(main_scheduler.options, reuse=(), keep_samples=False))
    states = [SearchState(search, config) for search in searches]
    with store.acquire_lock(), store.update_results_file():
        while proposals := [(state, candidate) for state in states for candidate in state.propose_candidates(executor)]:
            evaluations = {candidate.evaluation.key: candidate.evaluation for _, candidate in proposals}
            display.log(f"Tuning, candidate {len(proposals[0][0].results) + 1}:")
            scheduler.run(list(evaluations.values()), announce=False)
            for state, candidate in proposals:
                key = candidate.evaluation.key
                record = store.get_record("evaluations", key) or store.get_record("failures", key)
                assert record
                state.add_result(candidate, record)
            for state in {id(state): state for state, _ in proposals}.values():
                main_scheduler.store.put_record("searches", state.search.key, state.build_record())
    for state in states:
        search = state.search
        settings = state.best_result["settings"] or "its defaults"
        display.log(
            f"Of {len(state.results)} candidates for {search.variant.label} on {search.description}: {settings}."
        )
    return [entry for state in states for entry in state.search.build_best_settings(state.best_result["settings"])]
