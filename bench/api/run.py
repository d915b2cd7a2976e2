"""`run` and `tune`: compute the results of a study that a result directory lacks."""

import contextlib
import inspect
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np

from clwfbench.bench.api import report as reporting
from clwfbench.bench.api.run_result import RunResult
from clwfbench.bench.evaluation.scoring import MetricFunction
from clwfbench.bench.execution.display import Display
from clwfbench.bench.execution.launcher import ExecutorOptions, open_executor, open_planning_executor
from clwfbench.bench.execution.scheduler import Scheduler, SchedulerOptions, is_cached
from clwfbench.bench.execution.selection import Shard, list_jobs, select_datasets, validate_seeds
from clwfbench.bench.execution.time_limit import TimeLimitReached, compute_deadline
from clwfbench.bench.publishing.state import save_study_options
from clwfbench.bench.results.recording import build_planned_row
from clwfbench.bench.results.store import Store
from clwfbench.bench.study import overrides, plan, schema
from clwfbench.bench.study.keys import compute_task_key
from clwfbench.bench.study.loading import StudySource, get_default_directory, load_study
from clwfbench.bench.study.plugins import get_function_label
from clwfbench.bench.study.searches import Search, plan_searches
from clwfbench.bench.study.tasks import build_study_tasks
from clwfbench.bench.study.writing import write_study
from clwfbench.datasets.core.errors import UserError
from clwfbench.methods.user_code.snapshot import snapshot_user_code
from clwfbench.methods.variants import Variant

TUNED_STUDY_FILE = "tuned.toml"


def _convert_to_literal(value: Any) -> Any:
    if isinstance(value, Mapping):
        return ... if "train_X" in value else {key: _convert_to_literal(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [_convert_to_literal(item) for item in value]
    if isinstance(value, type):
        return f"{value.__module__}:{value.__name__}"
    if callable(value):
        return get_function_label(value)
    return str(value) if isinstance(value, Path) else value


def _format_call(arguments: Mapping[str, Any]) -> str:
    """Return a shell command that repeats a call of `run`, without the arguments that affect no result."""
    parameters = inspect.signature(run).parameters
    omitted = ("study", "time_limit", "force", "debug", "report", "track", "quiet")
    words = [repr(_convert_to_literal(arguments["study"]))]
    for name, parameter in parameters.items():
        value = _convert_to_literal(arguments[name])
        if name not in omitted and value != _convert_to_literal(parameter.default):
            words.append(f"{name}={value!r}")
    program = f"from clwfbench.bench import run; run({', '.join(words)})"
    return f"python -c {shlex.quote(program)}"


def _tune_study(
    study: schema.Study, variants: list[Variant], searches: list[Search], scheduler: Scheduler
) -> schema.Study:
    """Run the searches, and return `study` with the best settings in place of its `[tune]` section."""
    from clwfbench.bench.execution.tuning import run_searches

    assert study.tune
    tuned_study = study.model_copy(update={"tune": None, "chosen": run_searches(searches, study.tune, scheduler)})
    path = scheduler.store.directory / TUNED_STUDY_FILE
    write_study(tuned_study, variants, path)
    scheduler.display.log(f"The chosen settings are in {path}.")
    return tuned_study


@snapshot_user_code()
def run(
    study: StudySource,
    out: str | Path | None = None,
    *,
    methods: Sequence[str | type] | None = None,
    datasets: Sequence[str] | None = None,
    trials: int | None = None,
    seeds: Sequence[int] | None = None,
    shard: str | tuple[int, int] | None = None,
    settings: Mapping[str, Any] | None = None,
    data: Mapping[str, Any] | None = None,
    scores: Sequence[str | MetricFunction] | None = None,
    keep_samples: bool | None = None,
    tune: Mapping[str, Any] | None = None,
    device: str = "auto",
    data_dir: str | Path | None = None,
    reuse: Sequence[str | Path] = (),
    threads: int | None = None,
    jobs: int = 1,
    ray: str | None = None,
    time_limit: str | float | timedelta | None = None,
    force: bool = False,
    dry_run: bool = False,
    debug: bool = False,
    report: bool = True,
    track: bool = True,
    quiet: bool = False,
    command: str | None = None,
) -> RunResult:
    """Run the evaluations of a study that `out` lacks, and rebuild its report.

    An exception in a method becomes a failed row. Invalid input raises a `UserError`, which is a `ValueError`.

    Args:
        study: A built-in study's name, a TOML file, or a dict with its keys. Or your data: a table, an .npz archive of
            splits, a dict of splits, or a function that returns one.
        out: The result directory. The default is runs/STUDY, or runs/STUDY-shard-I-of-N.
        methods: Names or classes that replace the study's methods.
        datasets: Run only these of the study's data sets.
        trials: The number of trials. Trial i has seed i.
        seeds: Run the trials with these seeds, in place of `trials`.
        shard: "I/N" or (I, N): run the I-th of N disjoint subsets of the jobs, counted from 1.
        settings: Hyperparameters, as `{"updates": 500, "clwf.steps": 5}`.
        data: Changes to every data entry, as `{"pattern": "block", "missing": [-200]}`.
        scores: Custom metrics: functions of (samples, truth), or their names as "module:function".
        keep_samples: Store all samples, for `samples`.
        tune: Changes to the study's `[tune]` section. Any mapping enables tuning.
        device: "auto", "cpu" or "cuda".
        data_dir: A directory with a subdirectory for each data set.
        reuse: Other result directories, whose matching checkpoints are copied.
        threads: Threads for each job. The default divides the cores among the concurrent jobs.
        jobs: The number of concurrent jobs on this machine, or on each GPU of a Ray cluster.
        ray: "local", or the address of a Ray cluster.
        time_limit: Seconds, or a duration such as "25m". Jobs then save a checkpoint and stop; the same call resumes.
        force: Delete the stored results and checkpoints of these evaluations, and compute them again.
        dry_run: Return the jobs and what is cached, and write nothing.
        debug: Run jobs in this process, and raise a method's exception.
        report: Write the report and the MLflow runs. results.csv is always written.
        track: Update the MLflow runs with the report.
        quiet: Print no progress.
        command: The command that the report shows for reproducing the run.

    Returns:
        The result directory, this call's rows, and the report.

    Example:
        >>> result = run("demo", methods=["clwf", "linear"], settings={"updates": 200})  # doctest: +SKIP
        >>> result.rows[["method", "mae", "crps"]]  # doctest: +SKIP
    """
    command = command or _format_call(locals())
    display = Display(quiet, animate=not debug)
    executor_options = ExecutorOptions(device, threads, jobs, ray, debug)
    deadline = compute_deadline(time_limit)
    job_shard = Shard.from_argument(shard)
    if force and reuse:
        raise UserError("force trains every model again, and reuse copies trained models; give only one of them")
    reuse_stores = tuple(Store.open_existing(Path(directory)) for directory in reuse)

    config = load_study(
        study, data, methods=methods, trials=trials, scores=scores, keep_samples=keep_samples, tune=tune
    )
    config = select_datasets(config, datasets)
    if shard and config.tune:
        raise UserError(
            f"shard={shard!r} cannot split a search, since each candidate depends on the earlier ones. Tune with jobs "
            f"or ray, or shard the study {TUNED_STUDY_FILE} that tuning writes"
        )
    variants = overrides.build_variants(config, settings or {})
    tasks = build_study_tasks(config, Path(data_dir) if data_dir else None, display.log, validate_seeds(seeds, trials))
    evaluations = plan.plan_evaluations(tasks, variants, config, "cpu", display.log)
    if not evaluations:
        raise UserError("the study's [only] section leaves none of these methods a data set")
    evaluations = job_shard.select_evaluations(evaluations)
    searches = plan_searches(tasks, variants, config) if config.tune else []
    store = Store(Path(out or f"{get_default_directory(study, config)}{job_shard.suffix}"), display.log)
    options = SchedulerOptions(reuse_stores, config.keep_samples, deadline, force, raise_errors=debug)

    with contextlib.ExitStack() as stack:
        open_run_executor = open_planning_executor if dry_run else open_executor
        executor = stack.enter_context(open_run_executor(executor_options, evaluations, display.log))
        evaluations = executor.assign_devices(evaluations)
        plan.validate_window_shapes([item for item in evaluations if not is_cached(item, store, options)])
        job_table = list_jobs(evaluations, store, options)
        if dry_run:
            for search in searches:
                display.log(f"A search for {search.variant.label} on {search.description} runs before these jobs.")
            return RunResult.from_store(store, evaluations, job_table)

        stack.enter_context(store.acquire_lock())
        stack.enter_context(display)
        store.validate_masks([build_planned_row(evaluation) for evaluation in evaluations])
        try:
            if config.tune:
                config = _tune_study(config, variants, searches, Scheduler(store, executor, display, options))
                evaluations = plan.plan_evaluations(tasks, variants, config, "cpu", lambda line: None)
                evaluations = executor.assign_devices(evaluations)
                options = replace(options, reuse=(*reuse_stores, store.open_tuning_store()))
                job_table = list_jobs(evaluations, store, options)
            for task_key, task in {compute_task_key(task): task for task in tasks}.items():
                store.put_task(task_key, task)
            store.put_plan(config.name, command, [build_planned_row(evaluation) for evaluation in evaluations])
            save_study_options(store, config.report)
            with store.update_results_file():
                Scheduler(store, executor, display, options).run(evaluations)
        except TimeLimitReached:
            return replace(RunResult.from_store(store, evaluations, job_table), timed_out=True)
        executor.close()
        result = RunResult.from_store(store, evaluations, job_table)
        return replace(result, report=reporting.publish(store, track, display)) if report and evaluations else result


def tune(
    study: StudySource, out: str | Path | None = None, *, budget: Mapping[str, Any] | None = None, **options: Any
) -> RunResult:
    """Search each method's hyperparameters on validation data, then run the study with the best ones.

    Args:
        study, out, **options: As for `run`.
        budget: `{"trials": N}` or `{"seconds": S}`, for each method on each split. The default is 20 candidates.

    Returns:
        As `run`. A tuned method is named NAME-tuned.

    Example:
        >>> tune("pm25", methods=["clwf"], budget={"trials": 20}).rows  # doctest: +SKIP
    """
    return run(study, out, tune=budget or {}, **options)


def samples(folder: str | Path, key: str) -> np.ndarray:
    """Load the samples of one row of a run with `keep_samples`.

    Args:
        folder: The result directory.
        key: The row's column `key`.

    Returns:
        An array of shape (samples, windows, time, features), NaN where the ground truth is unknown.

    Example:
        >>> result = run("demo", methods=["kriging"], keep_samples=True)  # doctest: +SKIP
        >>> samples(result.folder, result.rows["key"][0]).shape  # doctest: +SKIP
    """
    return Store.open_existing(Path(folder)).read_samples(key)
