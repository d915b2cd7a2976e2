"""Bring an MLflow store up to date with a result directory. Only this module imports MLflow's client."""

import json
import os
import sqlite3
import tempfile
import time
import uuid
from collections.abc import Callable, Sequence
from pathlib import Path

from clwfbench.bench.publishing import state
from clwfbench.bench.publishing.local_runs import ARTIFACT_ROOT, LocalRunWriter, NewRun, write_artifacts
from clwfbench.bench.publishing.mlflow_settings import DEFAULT_COLUMNS, QUIET_ENVIRONMENT, format_database_uri
from clwfbench.bench.publishing.run_specs import RunSpec
from clwfbench.bench.results.store import Store
from clwfbench.datasets.core.files import write_atomically

# A server that is down is given up within seconds, since a later command sends the runs.
HTTP_TIMEOUT_ENVIRONMENT = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0", "MLFLOW_HTTP_REQUEST_TIMEOUT": "15"}
# Without a pool, a database is closed after each use. Windows cannot move or delete one that is open.
POOL_ENVIRONMENT = {"MLFLOW_SQLALCHEMYSTORE_POOLCLASS": "NullPool"}
os.environ.update(QUIET_ENVIRONMENT | HTTP_TIMEOUT_ENVIRONMENT | POOL_ENVIRONMENT | dict(os.environ))

from mlflow import MlflowClient, MlflowException  # noqa: E402
from mlflow.entities import LifecycleStage, Metric, Param, Run, ViewType  # noqa: E402
from sqlalchemy.exc import SQLAlchemyError  # noqa: E402

STORE_ERRORS = (MlflowException, SQLAlchemyError, sqlite3.Error)
DIRECTORY_TAG = "clwfbench.folder"
KEY_TAG = "clwfbench.slot"
VERSION_TAG = "clwfbench.version"
PARENT_TAG = "mlflow.parentRunId"
PUBLIC_VERSION_SUFFIX = "-public"  # Of a run that was sent without the files that show private data.
EXPERIMENT_TAGS = {
    "mlflow.experimentKind": "custom_model_development",  # Otherwise the UI opens in its GenAI mode.
    "mlflow.sharedViewState.scores": json.dumps({"selectedColumns": DEFAULT_COLUMNS}),
}
MAX_NAME_LENGTH = 250
MAX_ERROR_LENGTH = 2000


class DeletedExperimentError(Exception):
    """The experiment on the tracking server is deleted. The message names the remedy."""


class RunSynchronizer:
    """Sends each run once. A stored run that is incomplete, or outdated by one with its key, is replaced.

    Args:
        client: The client of the MLflow store.
        experiment_id: The experiment that gets the runs.
        directory_id: Tells the result directory's runs from others in that experiment.
        add_run: Creates a run in the store, and returns its id.
        include_private: Whether to send the artifacts that show private data.

    Attributes:
        sent_runs: The runs that the store now has, by run id.
    """

    def __init__(
        self,
        client: MlflowClient,
        experiment_id: str,
        directory_id: str,
        add_run: Callable[[NewRun], str],
        include_private: bool,
    ) -> None:
        self.client = client
        self.experiment_id = experiment_id
        self.directory_id = directory_id
        self.add_run = add_run
        self.start_time = 0
        self.include_private = include_private
        self.sent_runs: dict[str, RunSpec] = {}
        self.stored_runs: dict[str, list[Run]] = {}
        token = None
        while True:
            page = client.search_runs(
                [experiment_id], f"tags.`{DIRECTORY_TAG}` = '{directory_id}'", ViewType.ALL, page_token=token
            )
            for run in page:
                self.stored_runs.setdefault(run.data.tags[KEY_TAG], []).append(run)
            if not (token := page.token):
                break

    def _get_version(self, spec: RunSpec) -> str:
        return spec.version + PUBLIC_VERSION_SUFFIX * (spec.has_private_files and not self.include_private)

    def _create_run(self, spec: RunSpec, parent_id: str | None) -> str:
        tags = {
            DIRECTORY_TAG: self.directory_id,
            KEY_TAG: spec.key,
            VERSION_TAG: self._get_version(spec),
            "mlflow.source.name": "clwfbench",
        }
        tags |= {PARENT_TAG: parent_id} if parent_id else {}
        tags |= {"error": spec.error[:MAX_ERROR_LENGTH]} if spec.error else {}
        self.start_time = max(self.start_time + 1, int(1000 * time.time()))  # Distinct times keep the UI's order.
        end_time = self.start_time + round(1000 * spec.seconds)
        status = "FAILED" if spec.error else "FINISHED"
        files = spec.load_files(self.include_private)
        return self.add_run(NewRun(spec, spec.name[:MAX_NAME_LENGTH], tags, status, self.start_time, end_time, files))

    def _delete_run(self, run: Run) -> None:
        if run.info.lifecycle_stage == LifecycleStage.ACTIVE:
            self.client.delete_tag(run.info.run_id, DIRECTORY_TAG)
            self.client.delete_run(run.info.run_id)

    def _send_run(self, spec: RunSpec, parent_id: str | None) -> None:
        stored = self.stored_runs.pop(spec.key, [])
        versions = spec.version, self._get_version(spec)
        current = next(
            (run for run in stored if run.data.tags[VERSION_TAG] in versions and run.info.status != "RUNNING"), None
        )
        run_id = current.info.run_id if current else self._create_run(spec, parent_id)
        self.sent_runs[run_id] = spec
        for run in stored:
            if run is not current:
                self._delete_run(run)
        if (
            current
            and current.info.lifecycle_stage == LifecycleStage.ACTIVE
            and current.data.tags.get(PARENT_TAG) != parent_id
        ):
            if parent_id:
                self.client.set_tag(run_id, PARENT_TAG, parent_id)
            else:
                self.client.delete_tag(run_id, PARENT_TAG)
        for child in reversed(spec.children):
            self._send_run(child, run_id)

    def send_runs(self, specs: Sequence[RunSpec]) -> None:
        """Send `specs`, and move the directory's other runs, whose rows were removed, to MLflow's deleted runs."""
        for spec in reversed(specs):  # The UI lists the newest first.
            self._send_run(spec, None)
        for runs in self.stored_runs.values():
            for run in runs:
                self._delete_run(run)


def _prepare_database(store: Store, log: Callable[[str], object]) -> MlflowClient:
    path = store.directory / state.DATABASE_FILE_NAME
    name = state.get_experiment_name(store)
    if not state.is_database_intact(store.directory):
        if path.exists():
            destination = store.directory / "damaged" / f"mlflow-{uuid.uuid4().hex[:6]}.db"
            destination.parent.mkdir(exist_ok=True)
            path.replace(destination)
            log(f"{path} is damaged. It was moved to {destination}, and is rebuilt from the records.")
        # A database whose creation was interrupted cannot be opened, so it gets its name once it is complete.
        with tempfile.TemporaryDirectory(dir=store.directory, prefix=".mlflow") as staging:
            staged_path = Path(staging, path.name)
            MlflowClient(format_database_uri(staged_path)).create_experiment(name, ARTIFACT_ROOT, EXPERIMENT_TAGS)
            write_atomically(path, staged_path.read_bytes())
    client = MlflowClient(format_database_uri(path))
    experiment = client.get_experiment(state.EXPERIMENT_ID)
    if experiment.lifecycle_stage != LifecycleStage.ACTIVE:
        client.restore_experiment(state.EXPERIMENT_ID)
    if experiment.name != name:
        client.rename_experiment(state.EXPERIMENT_ID, name)
    return client


def sync_local(store: Store, specs: Sequence[RunSpec], log: Callable[[str], object]) -> dict[str, list[str]]:
    """Update the MLflow store inside `store`, and return the names of each run's artifacts by run id.

    Artifacts that are gone are written again.
    """

    def list_files(run_id: str) -> list[str]:
        return sorted(path.name for path in state.get_artifact_directory(store.directory, run_id).glob("*"))

    expected_files = state.read_artifact_names(store)
    writer = LocalRunWriter(store.directory)
    client = _prepare_database(store, log)
    synchronizer = RunSynchronizer(client, state.EXPERIMENT_ID, store.identifier, writer.add_run, include_private=True)
    synchronizer.send_runs(specs)
    writer.commit_runs()
    for run_id, spec in synchronizer.sent_runs.items():
        names = list_files(run_id)
        if not names or not set(names) >= set(expected_files.get(run_id, [])):
            write_artifacts(store.directory, run_id, spec.load_files(True))
    return {run_id: list_files(run_id) for run_id in synchronizer.sent_runs}


def get_remote_experiment_name(store: Store) -> str:
    return os.environ.get("MLFLOW_EXPERIMENT_NAME") or f"clwfbench {store.read_plan()['name']}"


def sync_remote(address: str, store: Store, specs: Sequence[RunSpec], include_private: bool) -> None:
    """Update the tracking server at `address`. Artifacts that show private data are sent only if `include_private`.

    Raises:
        DeletedExperimentError: If the experiment is among the server's deleted ones, which blocks its name.
    """
    client = MlflowClient(address)
    name = get_remote_experiment_name(store)
    experiment = client.get_experiment_by_name(name)
    if experiment and experiment.lifecycle_stage != LifecycleStage.ACTIVE:
        raise DeletedExperimentError(
            f"its experiment {name!r} is deleted. Restore it with `mlflow experiments restore --experiment-id "
            f"{experiment.experiment_id}`, or set MLFLOW_EXPERIMENT_NAME to another name; then run "
            f"`clwfbench report {store.directory}`."
        )

    experiment_id = experiment.experiment_id if experiment else client.create_experiment(name, tags=EXPERIMENT_TAGS)

    def add_run(run: NewRun) -> str:
        run_id = client.create_run(experiment_id, run.start_time, run.tags, run.name).info.run_id
        metrics = [Metric(key, value, run.start_time, step) for key, value, step in run.spec.metrics]
        client.log_batch(run_id, metrics, [Param(*pair) for pair in run.spec.params.items()])
        if run.files:
            with tempfile.TemporaryDirectory() as staging:
                for file_name, content in run.files.items():
                    Path(staging, file_name).write_bytes(content)
                client.log_artifacts(run_id, staging)
        client.set_terminated(run_id, run.status, run.end_time)
        return run_id

    RunSynchronizer(client, experiment_id, store.identifier, add_run, include_private).send_runs(specs)
