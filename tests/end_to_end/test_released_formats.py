"""What each release stored opens whole. The releases' code is taken from the repository's history, and run."""

import io
import shutil
import subprocess
import sys
import tarfile

import numpy as np
import pandas as pd
import pytest
from support import ROOT, build_environment, make_sensor_table, run_inline

from clwfbench.bench import impute, remove, report, run
from clwfbench.bench.evaluation import load_method
from clwfbench.bench.imputation.model_file import ModelFile
from clwfbench.bench.publishing.loading import load_results
from clwfbench.bench.results.records import Record, read_record
from clwfbench.bench.results.store import Store
from clwfbench.datasets.core.errors import UserError

RELEASES = ("e04fae7", "235d4bf")  # Both wrote format 1.
TINY_SETTINGS = {"updates": 3, "samples": 5, "steps": 2, "blocks": 1}
MODEL_SETTINGS = {
    "clwf": TINY_SETTINGS,
    "clwf-plus": TINY_SETTINGS | {"members": 2},
    "csdi": TINY_SETTINGS | {"network": "paper"},
    "gpvae": {"updates": 2, "samples": 3},
    "pypots:SAITS": {"updates": 2},
    "kriging": {},
    "mean": {},
}
# One process runs both releases, so that it imports torch and PyPOTS once. The names in it are the releases'.
STORE_PROGRAM = f"""
import os, sys
from pathlib import Path
import numpy as np
import pandas as pd

def run_inline(function, *arguments, threads):
    events = []
    function(*arguments, events.append)
    return events

frame = pd.read_parquet("table.parquet")
for release, directory in [(release, Path(release).resolve()) for release in {RELEASES}]:
    for name in [name for name in sys.modules if name.partition(".")[0] == "clwfbench"]:
        del sys.modules[name]
    os.chdir(directory)
    sys.path.insert(0, str(directory))
    from clwfbench.bench import api, filling, impute, run
    assert Path(api.__file__).is_relative_to(directory)
    api.isolated = filling.isolated = run_inline
    api._publish = lambda *arguments: None
    run("demo", "results", methods=["oracle", "csdi", "linear"], settings={TINY_SETTINGS}, device="cpu")
    given = frame[["a", "b", "c"]].to_numpy()[:32].reshape(4, 8, 3)
    for index, (name, settings) in enumerate({MODEL_SETTINGS}.items()):
        path = Path(f"{{index}}.model")
        impute(frame, name, settings=settings, save_model=path, device="cpu", window=8)
        if release == "e04fae7":
            saved = filling.Model.read(path)
            method = saved.choice.make(filling.Runtime())
            method.restore(saved.state)
        else:
            from clwfbench.bench.evaluation import restored
            from clwfbench.bench.filling.saved import Model
            (saved,) = Model.read(path, None, {{}}).learnt.values()
            method = restored(saved.variant, saved.state)
        np.save(f"{{index}}.npy", method.sample(given, 3, 0))
impute(frame, save_model="auto.model", device="cpu")
"""


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """A directory for each release, with a result directory, saved models and their samples."""
    directory = tmp_path_factory.mktemp("released")
    for release in RELEASES:
        command = ["git", "archive", release, "bench", "datasets", "methods", "reports"]
        archive = subprocess.run(command, cwd=ROOT, capture_output=True) if shutil.which("git") else None
        if not archive or archive.returncode:
            pytest.skip(f"the git history with {release} is not available")
        with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
            files.extractall(directory / release / "clwfbench", filter="data")
        (directory / release / "clwfbench" / "__init__.py").touch()  # It then shadows the installed package.
    make_sensor_table().to_parquet(directory / "table.parquet")
    command = [sys.executable, "-c", STORE_PROGRAM]
    process = subprocess.run(command, cwd=directory, env=build_environment(), capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return directory


@pytest.mark.parametrize("release", RELEASES)
def test_a_result_directory_gives_its_rows_plots_and_runs_and_can_change(
    stored, tmp_path, release, in_process, monkeypatch
):
    monkeypatch.setattr("clwfbench.bench.api.report.run_in_subprocess", run_inline)
    directory = shutil.copytree(stored / release / "results", tmp_path / "results")
    original_rows = pd.read_csv(directory / "results.csv")
    output = report(directory)
    pd.testing.assert_frame_equal(pd.read_csv(directory / "results.csv")[list(original_rows)], original_rows)
    assert {"accuracy", "differences", "cost"} <= {table.name for table in output.tables}
    assert not any("oracle has the lowest" in line for lines in output.findings.values() for line in lines)
    assert list(directory.glob("report/*imputation.png"))
    assert len(list(directory.glob("mlartifacts/**/imputation.png"))) == 3
    run("demo", directory, methods=["mean"], device="cpu")
    assert set(pd.read_csv(directory / "results.csv")["method"]) == {"oracle", "csdi", "linear", "mean"}
    remove(directory, methods=["csdi"])
    assert set(pd.read_csv(directory / "results.csv")["method"]) == {"oracle", "linear", "mean"}


def test_cached_results_and_checkpoints_stay_valid(stored, tmp_path, in_process):
    directory = shutil.copytree(stored / "235d4bf/results", tmp_path / "results")
    cached = run("demo", directory, methods=["linear"], device="cpu")
    assert list(cached.jobs["cached"]) == [1]
    Store(directory).delete_record("evaluations", cached.rows["key"][0])
    row = run("demo", directory, methods=["linear"], device="cpu").rows.iloc[0]
    assert row[["mae", "train_seconds"]].equals(cached.rows.iloc[0][["mae", "train_seconds"]])
    assert np.isnan(row["train_cpu_seconds"])  # The checkpoint predates that column.
    assert row["sample_cpu_seconds"] > 0


@pytest.mark.parametrize("release", RELEASES)
def test_rows_without_records_open_though_columns_have_been_added(stored, tmp_path, release):
    original_rows = pd.read_csv(stored / release / "results/results.csv")
    original_rows.drop(columns="variogram").to_csv(tmp_path / "results.csv", index=False)
    rows = load_results([tmp_path])[0]
    assert list(rows["mae"]) == pytest.approx(list(original_rows["mae"]), rel=1e-12)
    assert rows["variogram"].isna().all()


@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.parametrize(("index", "name"), list(enumerate(MODEL_SETTINGS)))
def test_a_saved_model_gives_its_original_samples_and_imputes_a_table(stored, release, index, name):
    path = stored / release / f"{index}.model"
    frame = make_sensor_table()
    (saved,) = ModelFile.from_file(path, None, {}).models.values()
    given = frame[["a", "b", "c"]].to_numpy()[:32].reshape(4, 8, 3)
    samples = load_method(saved.variant, saved.state).sample(given, 3, 0)
    np.testing.assert_allclose(samples, np.load(path.with_suffix(".npy")), rtol=1e-5, atol=1e-5)
    assert impute(frame, name, model=path, device="cpu").notna().all(axis=None)


def test_a_saved_auto_model_imputes_a_table(stored):
    assert impute(make_sensor_table(), model=stored / "235d4bf/auto.model", device="cpu").notna().all(axis=None)


def test_a_model_of_an_unknown_version_is_rejected(stored, tmp_path):
    record = read_record(stored / "e04fae7/0.model")
    (tmp_path / "model").write_bytes(Record(record.metadata | {"version": "99"}, record.arrays).encode())
    with pytest.raises(UserError, match="version 99 of clwf"):
        impute(make_sensor_table(), model=tmp_path / "model")
