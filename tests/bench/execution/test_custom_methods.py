"""A user's class has all the capabilities of a built-in method."""

import numpy as np
import pandas as pd
import pytest
from own_methods import Noisy
from support import make_sensor_table

from clwfbench.bench import impute, run
from clwfbench.bench.execution import job
from clwfbench.bench.execution.monitor import JobMonitor
from clwfbench.bench.results.store import Store
from clwfbench.methods.variants import build_variant

pytestmark = pytest.mark.usefixtures("in_process", "examples")
DATA = '[[data]]\nname = "synthetic"\n'
OFFSET = "own_methods:Offset"
SMOOTHER = "my_smoother:Smoother"


def run_study(methods, text="", out="out", **options):
    with open("study.toml", "w") as file:
        file.write(f"methods = {methods}\n{DATA}{text}")
    rows = run("study.toml", out, device="cpu", **options).rows
    assert list(rows["error"].unique()) == [""]
    return rows


def get_offset(row):
    """Far above all values, the error is the offset."""
    return round(row["mae"], -1)


@pytest.mark.parametrize(
    ("text", "settings"),
    [
        ("[settings]\nsteps = 7", {}),
        (f'[settings]\nsteps = 2\n[method."{OFFSET}"]\nsteps = 7', {}),
        (f'[method."{OFFSET}"]\nsteps = 2', {"steps": 7}),
        ("", {"steps": 2, f"{OFFSET}.steps": 7}),
    ],
)
def test_every_layer_of_settings_reaches_the_class(text, settings):
    row = run_study([OFFSET], text, settings=settings).iloc[0]
    assert (get_offset(row), row["steps"]) == (70, 7)


def test_variants_that_differ_in_steps_have_their_own_fits():
    rows = run_study(["a", "b"], f'[method.a]\nuse = "{OFFSET}"\nsteps = 2\n[method.b]\nuse = "{OFFSET}"\nsteps = 4')
    assert [get_offset(row) for _, row in rows.iterrows()] == [20, 40]


def test_a_sweep_refits_and_runs_the_grid_of_any_settings():
    rows = run_study([OFFSET, "mean"], f'[sweep]\nmethods = ["{OFFSET}"]\nsteps = [2, 3]\nshift = [0.0, 100]')
    swept = rows[rows["role"] == "sweep"]
    assert sorted(get_offset(row) for _, row in swept.iterrows()) == [20, 30, 120, 130]
    assert list(swept.groupby("config").size()) == [2, 2]  # Two curves.
    assert list(rows[rows["role"] == "main"]["settings"].sort_values()) == ['{"shift": 100}', "{}", "{}"]


def test_a_class_that_opts_in_is_fitted_once_and_has_calls_curves_and_a_checkpoint(examples):
    rows = run_study([SMOOTHER], "[settings]\nupdates = 20\n[sweep]\nsteps = [1, 3]")
    assert list(rows["nfe"]) == list(rows["steps"]) == [1, 3, 5]
    assert (rows["mae"].nunique(), rows["train_seconds"].nunique(), set(rows["updates"])) == (3, 1, {20})
    assert (
        len(Store(examples / "out").get_record("evaluations", rows["key"][0]).metadata["curves"]["training/loss"]) == 20
    )
    reused = run_study([SMOOTHER], "[settings]\nupdates = 20", out="other", reuse=["out"])
    assert reused[["mae", "train_seconds"]].iloc[0].equals(rows[["mae", "train_seconds"]].iloc[2])


def test_a_class_resumes_its_training(monkeypatch):
    def stop_at_third_update(self, phase, done, total):
        updates.append(done)
        if updates == [1, 2, 3]:
            raise KeyboardInterrupt

    updates = []
    uninterrupted = run_study([SMOOTHER], "[settings]\nupdates = 5", out="uninterrupted")
    monkeypatch.setattr(job, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(JobMonitor, "progress", stop_at_third_update)
    with pytest.raises(KeyboardInterrupt):
        run_study([SMOOTHER], "[settings]\nupdates = 5")
    assert run_study([SMOOTHER], "[settings]\nupdates = 5")["mae"][0] == uninterrupted["mae"][0]
    assert updates[:6] == [1, 2, 3, 3, 4, 5]


@pytest.mark.parametrize(
    ("method", "settings", "load_options"),
    [
        (SMOOTHER, {"updates": 5}, {"method": SMOOTHER}),
        (
            "csdi",
            {"network": "my_network:Rows", "updates": 2, "steps": 2},
            {"settings": {"network": "my_network:Rows"}},
        ),
    ],
)
def test_a_saved_model_of_users_code_opens_only_when_they_name_that_code(method, settings, load_options):
    first = impute(make_sensor_table(), method, settings=settings, save_model="model")
    with pytest.raises(ValueError, match=r"name (that class|it) with --"):
        impute(make_sensor_table(), model="model")
    pd.testing.assert_frame_equal(impute(make_sensor_table(), model="model", **load_options), first)


def test_side_information_reaches_only_methods_that_declare_it_and_rows_list_it():
    hours = np.arange(24 * 30)
    pd.DataFrame(
        {"time": pd.date_range("2024-01-01", periods=len(hours), freq="h"), "load": np.sin(hours % 24)}
    ).to_csv("daily.csv", index=False)
    rows = run("daily.csv", "out", methods=["own_methods:ByHour", "own_methods:Blind"], data={"pattern": "block"}).rows
    assert list(zip(rows["side"], rows["mae"] < 1e-9, rows["status"], strict=True)) == [
        ("", False, "ok"),
        ("times", True, "ok"),
    ]
    assert list(run_study(["own_methods:Blind", "oracle"], out="law")["side"]) == ["law", ""]


def test_pm25_has_coordinates(data_dir):
    rows = run("pm25", "out", methods=["own_methods:ByHour"], data_dir=data_dir).rows
    assert (rows["side"][0], rows["status"][0]) == ("times, coordinates", "ok")


def test_the_generative_example_learns_as_the_built_in_methods_do():
    rows = run_study(
        ["my_flow:Rectified", "linear", "oracle"], "[settings]\nupdates = 250\nblocks = 2\nsamples = 20"
    ).set_index("method")
    flow = rows.loc["my_flow:Rectified"]
    assert flow["crps"] < min(1.2 * rows.loc["oracle", "crps"], rows.loc["linear", "crps"])
    assert (flow["nfe"], flow["network"], flow["updates"]) == (8, "compact", 250)


@pytest.mark.parametrize("network", ["paper", "my_network:Rows"])
def test_custom_and_built_in_methods_run_on_any_network(small_study, network):
    settings = {"network": network, "updates": 2, "batch": 2, "steps": 1, "samples": 1, "precision": "float32"}
    rows = run(small_study, "out", methods=["my_flow:Rectified", "clwf-base"], settings=settings, device="cpu").rows
    assert (set(rows["network"]), set(rows["nfe"])) == ({network}, {1})


def test_the_example_network_learns_and_an_edit_trains_it_again(examples):
    def run_flow(updates):
        return run_study(
            ["my_flow:Rectified"], settings={"network": "my_network:Rows", "updates": updates, "samples": 9}
        )

    assert run_flow(200)["mae"][0] < 0.6 * (before := run_flow(1))["mae"][0]
    with open("my_network.py", "a") as file:
        file.write("EDITED = True\n")
    assert run_flow(1)["key"][0] != before["key"][0]


def create_subclass(**members):
    return type("Mine", (Noisy,), members)


@pytest.mark.parametrize(
    ("cls", "values", "message"),
    [
        (Noisy, {"widht": 2}, "did you mean 'width'"),
        (Noisy, {"width": object()}, "so that it can be stored"),
        (OFFSET, {"steps": "many"}, "steps: Input should be a valid integer"),
        ("own_methods:KillsItsRayWorkerOnce", {}, "needs the setting 'log'"),
        (create_subclass(sampling_settings=["width"]), {}, r"needs state\(\) and restore"),
        (create_subclass(sampling_settings=["stpes"]), {}, "names 'stpes', which is unknown"),
        (create_subclass(uses="times"), {}, "must be a list"),
        (create_subclass(uses=["times"]), {}, r"needs sample\(given, count, seed, times\)"),
    ],
)
def test_a_class_that_cannot_work_is_rejected_with_the_cause(cls, values, message):
    with pytest.raises(ValueError, match=message):
        build_variant(cls, **values)


def test_keywords_reach_a_base_class_and_unstorable_defaults_are_kept():
    class Child(Noisy):
        def __init__(self, activation=np.tanh, **options):
            super().__init__(**options)
            self.activation = activation

    variant = build_variant(Child, width=3)
    assert (variant.build_method().imputer.width, variant.build_method().imputer.activation) == (3, np.tanh)
    assert variant.values == {"samples": 50, "width": 3}
