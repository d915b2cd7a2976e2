"""Tuning finds a known optimum from validation data alone, within its budget, and can be resumed and rerun."""

import tomllib
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from support import assert_same_metrics

from clwfbench.bench import run, tune
from clwfbench.bench.evaluation.validation import build_validation_splits, compute_validation_metrics
from clwfbench.bench.execution import job, scheduler
from clwfbench.bench.publishing.loading import load_results
from clwfbench.bench.publishing.run_specs import build_run_specs
from clwfbench.bench.results.store import Store
from clwfbench.bench.study import overrides
from clwfbench.bench.study.loading import load_study
from clwfbench.bench.study.searches import plan_searches
from clwfbench.bench.study.tasks import build_study_tasks
from clwfbench.datasets.core.errors import UserError
from clwfbench.datasets.masking import tasks
from clwfbench.datasets.sources import synthetic
from clwfbench.methods.registry import BUILT_IN
from clwfbench.methods.variants import build_variant
from clwfbench.reports.build import build_report

pytestmark = pytest.mark.usefixtures("in_process")
BIASED = "own_methods:Biased"
METHODS = {"methods": [BIASED, "linear"], "device": "cpu"}


@pytest.fixture
def write_study(small_study):
    def append_to_study(text):
        small_study.write_text(small_study.read_text() + text)
        return small_study

    return append_to_study


def read_candidates(directory):
    (search,) = Store(directory).read_searches().values()
    return search["tried"]


def plan_study_searches(name, data_directory, **changes):
    study = load_study(name, tune={}, **changes)
    return plan_searches(build_study_tasks(study, data_directory), overrides.build_variants(study, {}), study)


def test_the_search_finds_the_optimum_and_its_study_file_gives_the_same_rows(tmp_path):
    study = tmp_path / "study.toml"
    study.write_text('methods = ["mean"]\n[[data]]\nname = "synthetic"\npattern = "block"\n[tune]\ntrials = 25\n')
    rows = run(study, tmp_path / "a", **METHODS).rows
    candidates = read_candidates(tmp_path / "a")
    (chosen,) = tomllib.loads((tmp_path / "a/tuned.toml").read_text())["chosen"]
    assert len(candidates) == 25
    assert candidates[0]["settings"] == {}
    assert abs(chosen["settings"]["bias"]) < 1
    by_method = rows.set_index("method")
    assert by_method.loc[f"{BIASED}-tuned", "validation_mae"] == min(row["validation_mae"] for row in candidates)
    assert by_method.loc[f"{BIASED}-tuned", "mae"] < 1.1 * by_method.loc["linear", "mae"]
    assert len(Store(tmp_path / "a").list_keys("evaluations")) == 2
    assert_same_metrics(rows, run(tmp_path / "a/tuned.toml", tmp_path / "b", device="cpu").rows)


def test_corrupted_test_data_changes_no_candidate_and_reaches_no_search(tmp_path, monkeypatch):
    study = tmp_path / "study.toml"
    study.write_text('[[data]]\nname = "synthetic"\npattern = "block"\n')
    clean_rows = tune(study, tmp_path / "clean", budget={"trials": 7}, **METHODS).rows
    dataset = tasks.load_dataset("synthetic", 0)
    corrupted = replace(dataset, test=replace(dataset.test, rows=dataset.test.rows + 1e6))
    monkeypatch.setattr(synthetic, "load_splits", lambda *arguments: corrupted)
    max_values = {}

    def record_max_value(current_job, emit):
        evaluation = current_job.evaluations[0]
        task = evaluation.task
        max_values[evaluation.role] = max(np.nanmax(task.test.truth), np.nanmax(task.dataset.test.rows))
        job.run_job(current_job, emit)

    monkeypatch.setattr(scheduler, "run_job", record_max_value)
    corrupted_rows = tune(study, tmp_path / "corrupted", budget={"trials": 7}, **METHODS).rows
    assert max_values["search"] < 1e3 < max_values["main"]
    tables = [pd.DataFrame(read_candidates(tmp_path / name)).drop(columns="seconds") for name in ("clean", "corrupted")]
    pd.testing.assert_frame_equal(*tables)
    assert list(clean_rows["validation_mae"]) == list(corrupted_rows["validation_mae"])


def test_an_interrupted_search_repeats_nothing_and_force_repeats_all(small_study, tmp_path, monkeypatch):
    options = METHODS | {"budget": {"trials": 8}}
    expected_rows = tune(small_study, tmp_path / "uninterrupted", **options).rows
    roles = []

    def stop_at_seventh_job(current_job, emit):
        roles.append(current_job.evaluations[0].role)
        if len(roles) == 7:
            raise KeyboardInterrupt
        job.run_job(current_job, emit)

    monkeypatch.setattr(scheduler, "run_job", stop_at_seventh_job)
    with pytest.raises(KeyboardInterrupt):
        tune(small_study, tmp_path / "out", **options)
    assert_same_metrics(expected_rows, tune(small_study, tmp_path / "out", **options).rows)
    assert roles.count("search") == 9
    assert_same_metrics(expected_rows, tune(small_study, tmp_path / "out", force=True, **options).rows)
    assert roles.count("search") == 9 + 8


def test_a_budget_in_seconds_ends_with_the_candidate_that_exceeds_it(write_study, tmp_path):
    tune(write_study("[tune]\ntrials = 3\n"), tmp_path, budget={"seconds": 0.01}, **METHODS)
    spent_seconds = np.cumsum([row["seconds"] for row in read_candidates(tmp_path)])
    assert spent_seconds[-1] >= 0.01
    assert (spent_seconds[:-1] < 0.01).all()


def test_a_failed_candidate_is_recorded_and_not_chosen(write_study, tmp_path):
    study = write_study(f'[tune]\ntrials = 8\ntogether = 3\n[tune.space."{BIASED}"]\nbias = [1.0, -100.0]\n')
    result = run(study, tmp_path, **METHODS)
    assert {"error" in row for row in read_candidates(tmp_path)} == {True, False}
    assert result.failures.empty
    assert '{"bias": 1.0}' in set(result.rows["settings"])


def test_trials_with_different_chosen_settings_share_a_config_and_no_other_trial_gets_them(write_study, tmp_path):
    entry = f'[[chosen]]\nmethod = "{BIASED}"\ndata = "table"\npattern = "point"\nratio = 0.1\n'
    study = write_study("".join(f"{entry}trials = [{trial}]\nsettings.bias = {trial}.5\n" for trial in (0, 1)))
    tuned_rows = run(study, tmp_path / "a", trials=2, **METHODS).rows.query("method != 'linear'")
    assert list(tuned_rows["settings"]) == ['{"bias": 0.5}', '{"bias": 1.5}']
    assert tuned_rows["config"].nunique() == 1
    with pytest.raises(UserError, match=r"no settings .* trial 2"):
        run(study, tmp_path / "b", trials=3, **METHODS)


@pytest.mark.parametrize(("name", "search_count"), [("pm25", 1), ("physionet", 2)])
def test_only_trials_with_the_same_split_share_a_search(data_dir, name, search_count):
    searches = plan_study_searches(name, data_dir, trials=2, methods=["clwf"])
    assert len(searches) == search_count
    for search in searches:
        search_task = search.validation_only_task
        windows = (*search_task.validation.truth, *search_task.dataset.train.subsample_windows(9999))
        visible_windows = {window.tobytes() for window in windows}
        assert not any(window.tobytes() in visible_windows for task in search.tasks for window in task.test.truth)


def test_every_method_that_trains_has_a_valid_search_space():
    methods = [*BUILT_IN, "pypots:SAITS"]
    searches = plan_study_searches("demo", None, methods=methods)
    untuned_methods = set(methods) - {search.variant.label for search in searches}
    assert untuned_methods - {"auto"} == {"oracle", "kriging", "linear", "locf", "mean"}
    assert not any("blocks" in search.space for search in searches)  # The study sets it.


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[tune]\ntrials = 5\nseconds = 5", "not both"),
        ("[tune.space.lineer]\nbias = [1]", "not among the methods"),
        ("[tune.space.linear]\nbias = [1]", "no (setting|hyperparameter) 'bias'"),
        (f'[tune.space."{BIASED}"]\nbias = {{low = 2, high = 1}}', "low must be"),
        ("[tune]\n[settings]\nbias = 1.0", "left to tune"),
    ],
)
def test_an_invalid_search_is_rejected_before_anything_runs(write_study, tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        run(write_study(text), tmp_path / "out", **METHODS)
    assert not (tmp_path / "out").exists()


def test_few_validation_targets_are_supplemented_by_further_masks(data_dir):
    task = tasks.build_builtin_task("pm25", "file", None, 0, data_dir)
    splits = build_validation_splits(task)
    assert splits[0].target.sum() == 2937
    assert sum(split.target.sum() for split in splits) > 10_000
    assert len({split.artificial_mask.tobytes() for split in splits}) == len(splits)
    method = build_variant("mean").build_method()
    method.fit(*task.fit_inputs)
    mean = np.nanmean(task.dataset.train.rows, axis=0)
    errors = np.concatenate([np.abs(split.truth - mean)[split.target] for split in splits])
    metrics, _ = compute_validation_metrics(lambda: method, "mean", task, 1)
    assert metrics[1]["validation_mae"] == pytest.approx(errors.mean())


def test_candidates_are_child_runs_of_their_search(small_study, tmp_path):
    tune(small_study, tmp_path, budget={"trials": 5}, **METHODS)
    results = load_results([tmp_path])[1]
    parent = build_run_specs(results, build_report(results, {}), Store(tmp_path).read_searches())[-1]
    scores = [
        next(value for name, value, _ in run.metrics if name == "validation_mae") for run in (parent, *parent.children)
    ]
    assert scores[1:] == [row["validation_mae"] for row in read_candidates(tmp_path)]
    assert scores[0] == min(scores[1:])
