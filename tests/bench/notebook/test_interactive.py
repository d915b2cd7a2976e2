"""`load_task`, `score_predictions` and `load_model` agree with a study's rows."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from own_methods import Noisy
from user_splits import make_optional_arrays, make_splits

from clwfbench.bench import load_model, load_task, run, samples, score_predictions
from clwfbench.bench.evaluation.metrics import METRIC_NAMES
from clwfbench.bench.results.records import Record
from clwfbench.bench.results.store import Store
from clwfbench.datasets.core.errors import UserError

SPLITS = make_splits() | make_optional_arrays()
TASK = load_task(SPLITS)
SMOOTHER = "my_smoother:Smoother"


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    settings = {"updates": 2, "width": 8, "blocks": 1, "samples": 3, "steps": 2, "precision": "float32"}
    options = {"keep_samples": True, "debug": True, "report": False, "quiet": True, "device": "cpu"}
    directory = tmp_path_factory.mktemp("results")
    return run(SPLITS, directory, methods=["clwf", "kriging", "mean", Noisy], seeds=[1], settings=settings, **options)


@pytest.mark.parametrize("method", ["clwf", "kriging", "mean"])
def test_a_loaded_model_gives_the_rows_samples_and_those_give_its_metrics(result, method):
    row = result.rows.set_index("method", drop=False).loc[method]
    task = load_task(SPLITS, trial=1)
    assert {name: value for name, value in task.identity.items() if value is not None}.items() <= row.to_dict().items()
    predictions = load_model(result.folder, method).sample(task)
    target_mask = task.test.target
    np.testing.assert_array_equal(predictions[:, target_mask], samples(result.folder, row["key"])[:, target_mask])
    metrics = score_predictions(task, predictions, independent=method != "kriging").iloc[0]
    np.testing.assert_array_equal(metrics[list(METRIC_NAMES)], row[list(METRIC_NAMES)].astype(float))


def test_a_row_is_selected_by_key_series_or_frame_and_takes_other_sampling_settings(result):
    rows = result.rows.query("method == 'clwf'")
    predictions = [load_model(result.folder, row).sample(TASK) for row in (rows, rows.iloc[0], rows["key"].item())]
    np.testing.assert_array_equal(predictions[1:], predictions[:2])
    model = load_model(result.folder, "clwf", settings={"steps": 5})
    assert not np.array_equal(model.sample(TASK), predictions[0])
    assert model.sample(TASK.test.given[:2], count=7, seed=0).shape == (7, 2, 12, 3)


def test_a_model_opens_from_a_record_that_names_no_checkpoint(result, tmp_path):
    store = Store(shutil.copytree(result.folder, tmp_path / "old"))
    for key in store.list_keys("evaluations"):
        metadata = store.get_record("evaluations", key).metadata
        store.put_record("evaluations", key, Record({name: metadata[name] for name in ("rows", "settings")}))
    expected = load_model(result.folder, "clwf").sample(TASK)
    np.testing.assert_array_equal(load_model(store.directory, "clwf").sample(TASK), expected)


@pytest.mark.parametrize(
    ("use_model", "message"),
    [
        (lambda result: load_model(result.folder, "clfw"), "did you mean 'clwf'"),
        (lambda result: load_model(result.folder, result.rows), "row matches 4 rows"),
        (lambda result: load_model(result.folder, "Noisy", code=Noisy), r"needs state\(\) and restore"),
        (lambda result: load_model(result.folder, "clwf", settings={"width": 4}), "'width' is not a sampling setting"),
        (lambda result: load_model(result.folder, "mean").sample(np.zeros((1, 5, 3))), r"expected \(windows, 12, 3\)"),
        (lambda result: load_model(result.folder, "mean").sample(TASK, count=0), "count must be an integer >= 1"),
        (lambda result: load_model(result.folder, "kriging").sample(TASK.test.given), "uses time stamps"),
    ],
)
def test_a_model_that_cannot_be_used_is_rejected_by_cause(result, use_model, message):
    with pytest.raises(UserError, match=message):
        use_model(result)


@pytest.mark.usefixtures("in_process", "examples")
@pytest.mark.parametrize(
    ("method", "settings", "code"),
    [(SMOOTHER, {}, SMOOTHER), ("csdi", {"network": "my_network:Rows", "samples": 2}, "my_network:Rows")],
)
def test_users_code_runs_only_if_it_is_named_and_unchanged(method, settings, code):
    rows = run(SPLITS, "out", methods=[method], settings=settings | {"updates": 2, "steps": 2}, quiet=True).rows
    module_name = code.partition(":")[0]
    del sys.modules[module_name]
    with pytest.raises(UserError, match=f"pass code='{code}'"):
        load_model("out", method)
    assert module_name not in sys.modules
    predictions = load_model("out", method, code=code).sample(TASK)
    assert score_predictions(TASK, predictions)["mae"].item() == rows["mae"][0]
    path = Path(f"{module_name}.py")
    path.write_text(f"{path.read_text()}# An edit.\n")
    with pytest.raises(UserError, match="has changed since"):
        load_model("out", method, code=code)
    np.testing.assert_array_equal(
        load_model("out", method, code=code, allow_changed_code=True).sample(TASK), predictions
    )


def test_predictions_are_scored_in_the_datasets_units_whatever_happens_to_the_loaded_arrays():
    task = load_task("synthetic", "block", 0.25, window=12)
    predictions = np.where(
        np.isnan(task.validation.given), np.nan_to_num(task.validation.truth) + 2, task.validation.given
    )
    for array in task.validation.truth, task.test.truth, task.train.rows:
        array[:] = 0
    row = score_predictions(task, predictions, split="validation", scores=[lambda samples, truth: len(truth)], name="a")
    assert (row.loc["a", "mae"], row.loc["a", "samples"]) == (pytest.approx(2), 1)
    assert row.filter(like="<lambda>").squeeze() == row.loc["a", "targets"] == task.validation.target.sum()
    assert np.nanmax(load_task("synthetic", "block", 0.25, window=12).test.truth) > 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: score_predictions(TASK, np.zeros((8, 12, 3))), r"\(8, 12, 3\); for split='test' expected .*\(10, 12"),
        (lambda: score_predictions(TASK, TASK.test.given), "non-finite"),
        (lambda: score_predictions(TASK, np.zeros((10, 12, 3))), "altered given values"),
        (lambda: score_predictions(TASK, 0, split="val"), "split must be 'test' or 'validation', got 'val'"),
        (lambda: score_predictions(TASK.test.given, TASK), "task must be the result of load_task"),
        (lambda: load_task("syntetic"), "did you mean 'synthetic'"),
        (lambda: load_task("synthetic", trial=-1), "trial must be an integer from 0"),
        (lambda: load_task("synthetic", "point,block"), "one pattern and one ratio"),
        (lambda: load_task("synthetic", windw=3), "did you mean 'window'"),
    ],
)
def test_invalid_arguments_are_named(call, message):
    with pytest.raises(UserError, match=message):
        call()


def test_tasks_and_results_display_as_tables_with_users_text_escaped(result):
    html = load_task(SPLITS, name="<b>")._repr_html_()
    assert "&lt;b&gt;, file, trial 0" in html
    assert f"<td>{TASK.test.target.sum()}</td>" in html
    assert "<td>kriging</td>" in result._repr_html_()
    assert TASK.labels["train"].tolist() == list(range(30))
