"""The MLflow runs of a result directory. A second SQLite store stands in for the tracking server."""

import io
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
from PIL import Image
from report_support import list_run_names, publish_in_process, query_database
from support import make_sensor_table

from clwfbench.bench import remove, report, run
from clwfbench.bench.api.report import update_local_runs
from clwfbench.bench.execution.display import Display
from clwfbench.bench.publishing import server, state
from clwfbench.bench.publishing.loading import load_results
from clwfbench.bench.publishing.run_specs import build_metric_keys, build_run_specs
from clwfbench.bench.results.store import Store
from clwfbench.reports.build import build_report
from clwfbench.reports.page.rendering import RenderedPlot
from clwfbench.reports.plots.thumbnails import ThumbnailRenderer

STUDY = """
methods = ["noisy", "linear"]
[[data]]
file = "sensors.csv"
[method.noisy]
use = "report_support:NoisyMean"
samples = 4
[report]
methods = ["noisy"]
"""
RUN_NAMES = ["linear trial 0, sensors point 0.1", "noisy trial 0, sensors point 0.1", "report"]
PLOTS = {
    name: RenderedPlot(name, name, {"png": name.encode()}, shows_data="imputation" in name)
    for name in ("sensors_point_0.1_imputation", "sensors_point_0.1_by_gap")
}


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    """A tracked directory, and the database files that were open whenever it wrote one."""
    from clwfbench.bench.publishing import mlflow_sync

    home = tmp_path_factory.mktemp("template")
    make_sensor_table().to_csv(home / "sensors.csv", index=False)
    (home / "s.toml").write_text(STUDY)

    def write_closed_file(path, content, write=mlflow_sync.write_atomically):
        """Windows cannot move or delete an open database."""
        assert not [file.path for file in psutil.Process().open_files() if file.path.endswith("mlflow.db")]
        write(path, content)

    with pytest.MonkeyPatch.context() as monkeypatch:
        publish_in_process(monkeypatch)
        monkeypatch.setattr(mlflow_sync, "write_atomically", write_closed_file)
        monkeypatch.chdir(home)
        run("s.toml", "out", device="cpu", quiet=True)
    return home


@pytest.fixture
def directory(template, tmp_path, monkeypatch):
    publish_in_process(monkeypatch)
    monkeypatch.chdir(shutil.copytree(template, tmp_path / "home"))
    return Path.cwd() / "out"


@pytest.fixture
def remote(directory, tmp_path, monkeypatch):
    """The directory of the server's store. The runs go into its experiment 1, under the name `team`."""
    path = tmp_path / "server"
    path.mkdir()
    shutil.copy(directory / "mlflow.db", path)
    query_database(path, "update runs set experiment_id = 0")
    query_database(
        path, f"update experiments set name = 'team', artifact_location = '{path.as_uri()}' where experiment_id = 1"
    )
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{path / 'mlflow.db'}")
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "team")
    monkeypatch.setattr("clwfbench.reports.plots.registry.render_plots", lambda *arguments: PLOTS)
    return path


def is_tracked(directory):
    return state.is_tracked_locally(Store(directory), state.compute_fingerprint(Store(directory)))


def test_every_row_is_a_run_with_its_costs_and_duration(directory):
    assert list_run_names(directory) == RUN_NAMES
    row = pd.read_csv(directory / "results.csv").query("method == 'noisy'").iloc[0]
    condition = f"run_uuid = (select run_uuid from runs where name = '{RUN_NAMES[1]}')"
    metrics = dict(query_database(directory, f"select key, value from latest_metrics where {condition}"))
    columns = ["mae", "train_cpu_seconds", "sample_cpu_seconds"]
    assert [metrics[name] for name in (*columns, "training/loss")] == pytest.approx([*row[columns], 1.0])
    ((duration,),) = query_database(directory, f"select end_time - start_time from runs where {condition}")
    assert duration == pytest.approx(1000 * (row["train_seconds"] + row["sample_seconds"]), abs=1)
    results = load_results([directory])[1]
    results.tasks[0].rows[0] |= {"parameter_count": 123, "precision": "bfloat16"}
    spec = build_run_specs(results, build_report(results, {}), {})[1]
    assert ("parameter_count", 123, 0) in spec.metrics and spec.params["precision"] == "bfloat16"


def test_a_thumbnail_keeps_nothing_of_the_previous_one(directory):
    results = load_results([directory])[1]
    noisy, linear = (results.evaluations[row["key"]] for row in results.tasks[0].rows)
    renderer = ThumbnailRenderer(*results.windows.values(), "task")
    first, second, third = (
        np.asarray(Image.open(io.BytesIO(renderer.render_png(item)))) for item in (linear, noisy, linear)
    )
    assert (first == third).all() and (first != second).any()


def test_custom_metrics_get_distinct_keys():
    keys = build_metric_keys(["m:worst", "m:pinball(q=0.1)", "m:f(q=[1])", "m:f(q=(1))", "m:<lambda>#a1"])
    assert keys["m:worst"] == "m_worst" and len(set(keys.values())) == 5


def test_a_search_marks_its_best_candidate_and_counts_from_one(directory):
    tried = [{"settings": {"width": index}, "validation_mae": error} for index, error in enumerate([3.0, 1.0, 2.0])]
    search = {"method": "noisy", "about": "sensors", "tried": tried, "best": 1}
    parent = build_run_specs(None, build_report(load_results([directory])[1], {}), {"a": search})[-1]
    assert [child.name for child in parent.children] == [
        f"#{text} noisy candidate, sensors" for text in ("1", "2 (best)", "3")
    ]
    assert [child.params["best"] for child in parent.children] == ["false", "true", "false"]
    assert (parent.params["candidate"], parent.params["width"]) == ("2", "1")


def test_new_rows_are_added_removed_rows_are_dropped_and_a_rerun_sends_nothing(directory, monkeypatch):
    run("s.toml", directory, methods=["mean"], device="cpu", track=False)
    assert not is_tracked(directory)
    remove(directory, methods=["linear"])
    assert list_run_names(directory) == ["mean trial 0, sensors point 0.1", *RUN_NAMES[1:]]
    monkeypatch.delattr("clwfbench.bench.api.report.run_in_subprocess")
    run("s.toml", directory, methods=["mean"], device="cpu", track=False)
    update_local_runs(Store(directory), Display())


def apply_damage(directory, damage):
    path = directory / "mlflow.db"
    content = path.read_bytes()
    if damage.startswith(("delete", "drop", "update")):
        query_database(directory, damage)
    else:
        middle = len(content) // 2
        damaged = {"empty": b"", "text": b"no database" * 99, "truncated": content[:middle]}
        path.write_bytes(damaged.get(damage, content[:middle] + b"\xff" * (len(content) - middle)))


@pytest.mark.parametrize("damage", ["empty", "text", "overwritten", "drop table metrics"])
def test_a_corrupt_database_is_noticed(directory, damage):
    assert is_tracked(directory)
    apply_damage(directory, damage)
    assert not state.is_database_intact(directory) and not is_tracked(directory)


@pytest.mark.parametrize(
    "damage",
    [
        "truncated",
        "delete from runs where name like 'noisy%'",
        "update runs set status = 'RUNNING' where name like 'linear%'",
        "update experiments set lifecycle_stage = 'deleted'",
    ],
)
def test_ui_repairs_a_corrupt_or_incomplete_database(directory, damage, capsys):
    apply_damage(directory, damage)
    assert not is_tracked(directory)
    update_local_runs(Store(directory), Display())
    assert list_run_names(directory) == RUN_NAMES and is_tracked(directory)
    assert ("is damaged" in capsys.readouterr().err) == any(directory.glob("damaged/*.db")) == (damage == "truncated")


def test_ui_restores_artifacts_and_names_the_experiment_after_the_moved_directory(directory):
    moved = directory.rename(directory.with_name("second"))
    shutil.rmtree(moved / "mlartifacts")
    update_local_runs(Store(moved), Display())
    assert len(list(moved.glob("mlartifacts/1/*/artifacts/imputation.png"))) == 2
    assert query_database(moved, "select name from experiments where experiment_id = 1") == [("s in second",)]


def test_figures_of_a_users_data_reach_an_inherited_server_only_on_request(directory, remote, capsys):
    update_local_runs(Store(directory), Display())
    run("s.toml", directory, device="cpu")
    messages = capsys.readouterr().err
    assert f"Sending the runs to sqlite:///{remote}" in messages and "--upload-figures" in messages
    assert list_run_names(remote) == RUN_NAMES
    assert [path.name for path in remote.rglob("*.png")] == ["sensors_point_0.1_by_gap.png"]
    (page,) = remote.rglob("index.html")
    assert "by_gap" in page.read_text("utf-8") and "0.1_imputation" not in page.read_text("utf-8")
    report(directory, upload_figures=True)
    assert len(list(remote.rglob("*imputation.png"))) == 3
    run_count = query_database(remote, "select count(*) from runs")
    report(directory)
    assert list_run_names(remote) == RUN_NAMES and query_database(remote, "select count(*) from runs") == run_count


def test_local_runs_equal_those_that_mlflows_client_creates(directory, remote):
    from mlflow import MlflowClient

    def describe_runs(path):
        client = MlflowClient(f"sqlite:///{path / 'mlflow.db'}")
        return [
            (
                run.data.to_dictionary(),
                (run.info.run_name, run.info.status, run.info.user_id, run.info.end_time - run.info.start_time),
                [(point.step, point.value) for point in client.get_metric_history(run.info.run_id, "training/loss")],
            )
            for run in client.search_runs(["1"], "params.role = 'main'")
        ]

    report(directory, upload_figures=True)
    assert len(describe_runs(directory)) == 2 and describe_runs(directory) == describe_runs(remote)


def test_figures_of_built_in_data_reach_the_server(directory, remote):
    run("demo", "public", methods=["linear"], device="cpu", track=False)
    shutil.copy(directory / "mlflow.db", "public")  # Creating one takes seconds.
    report("public")
    assert len(list(remote.rglob("imputation.png"))) == 1


def test_a_deleted_remote_experiment_gets_a_remedy(directory, remote, capsys):
    query_database(remote, "update experiments set lifecycle_stage = 'deleted' where name = 'team'")
    run("s.toml", directory, device="cpu")
    assert "`mlflow experiments restore --experiment-id 1`, or set MLFLOW_EXPERIMENT_NAME" in capsys.readouterr().err
    query_database(remote, "update experiments set lifecycle_stage = 'active'")
    run("s.toml", directory, device="cpu")
    assert list_run_names(remote) == RUN_NAMES


def test_the_server_listens_on_loopback_without_telemetry(monkeypatch, tmp_path):
    monkeypatch.delenv("MLFLOW_DISABLE_TELEMETRY", raising=False)
    assert server.build_server_environment(tmp_path)["MLFLOW_DISABLE_TELEMETRY"] == "true"
    monkeypatch.setattr(server, "DEFAULT_PORT", 0)
    with server.open_listener(None) as listener:
        host, port = listener.getsockname()
        assert host == "127.0.0.1"
        with pytest.raises(ValueError, match=f"port {port} is not free"):
            server.open_listener(port)
