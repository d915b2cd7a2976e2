"""Whether a result directory's report and MLflow runs are current. This imports neither matplotlib nor MLflow."""

import contextlib
import hashlib
import json
import os
import sqlite3
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from clwfbench import reports
from clwfbench.bench.publishing.files import read_json, read_listing
from clwfbench.bench.results.records import StoreError
from clwfbench.bench.results.store import Store
from clwfbench.datasets.core.errors import format_validation_error
from clwfbench.datasets.core.files import write_atomically
from clwfbench.reports.options import ReportOptions
from clwfbench.reports.output import ReportOutput

REPORT_DIRECTORY_NAME = "report"
DATABASE_FILE_NAME = "mlflow.db"
ARTIFACTS_DIRECTORY_NAME = "mlartifacts"
EXPERIMENT_ID = "1"
OPTIONS_FILE_NAME = ".report-options.json"
OUTPUT_FILE_NAME = ".output.json"
LOCAL_STATE_FILE_NAME = ".tracked"
REMOTE_STATE_FILE_NAME = ".tracked-remote"
INPUT_PATTERNS = ("evaluations/*", "failures/*", "searches/*", "tasks/*")
REQUIRED_TABLES = {"alembic_version", "experiments", "runs", "params", "tags", "metrics", "latest_metrics"}


def save_study_options(store: Store, options: ReportOptions) -> None:
    """Store a study's `[report]`, which later reports of the directory start from."""
    path = store.directory / OPTIONS_FILE_NAME
    if options == ReportOptions():
        path.unlink(missing_ok=True)
    else:
        write_atomically(path, options.model_dump_json(exclude_defaults=True).encode())


def load_study_options(directory: Path) -> ReportOptions:
    """Invert `save_study_options`."""
    path = directory / OPTIONS_FILE_NAME
    try:
        return ReportOptions.model_validate_json(path.read_bytes()) if path.is_file() else ReportOptions()
    except ValidationError as error:
        raise StoreError(
            f"{path} is damaged ({format_validation_error(error)}); delete it, or run the study again"
        ) from error


@cache
def _hash_report_code() -> bytes:
    paths = [path for root in (Path(reports.__file__).parent, Path(__file__).parent) for path in root.rglob("*.*")]
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(paths) if path.suffix != ".pyc")).digest()


def compute_fingerprint(store: Store) -> str:
    """Return a hash of all that the views of `store` depend on. Records count by name, size and modification time."""
    paths = sorted(path for pattern in INPUT_PATTERNS for path in store.directory.glob(pattern))
    records = [(path.parent.name, path.name, (status := path.stat()).st_size, status.st_mtime_ns) for path in paths]
    digest = hashlib.sha256(_hash_report_code() + json.dumps([records, store.read_plan()]).encode())
    for path in store.results_file.path, store.directory / OPTIONS_FILE_NAME:
        digest.update(path.read_bytes() if path.is_file() else b"")
    return digest.hexdigest()


def save_output(store: Store, fingerprint: str | None, output: ReportOutput) -> None:
    """Store `output` for `load_output`. A `fingerprint` of None marks a report that was made with other options."""
    content = {
        "fingerprint": fingerprint,
        "output": replace(output, page=Path(output.page.name)) if fingerprint else None,
    }
    text = json.dumps(content, default=lambda value: str(value) if isinstance(value, Path) else vars(value))
    write_atomically(store.directory / REPORT_DIRECTORY_NAME / OUTPUT_FILE_NAME, text.encode())


def load_output(store: Store, fingerprint: str) -> ReportOutput | None:
    """Return the stored output if the report was made from `fingerprint` and has all its files, and else None."""
    directory = store.directory / REPORT_DIRECTORY_NAME
    content = read_json(directory / OUTPUT_FILE_NAME)
    if not isinstance(content, dict) or content.get("fingerprint") != fingerprint:
        return None
    names = read_listing(directory)
    if not (names and all((directory / name).is_file() for name in names)):
        return None
    with contextlib.suppress(ValidationError):
        output = TypeAdapter(ReportOutput).validate_python(content.get("output"))
        return replace(output, page=directory / output.page.name)
    return None


def connect_database(directory: Path) -> contextlib.closing[sqlite3.Connection]:
    return contextlib.closing(sqlite3.connect(directory / DATABASE_FILE_NAME))


def is_database_intact(directory: Path) -> bool:
    """Return whether the MLflow database of `directory` exists, passes SQLite's check, and has its experiment."""
    if not (directory / DATABASE_FILE_NAME).is_file():
        return False
    try:
        with connect_database(directory) as database:
            tables = {name for (name,) in database.execute("select name from sqlite_master")}
            if not tables >= REQUIRED_TABLES or database.execute("pragma quick_check(1)").fetchone() != ("ok",):
                return False
            return bool(
                database.execute("select 1 from experiments where experiment_id = ?", [EXPERIMENT_ID]).fetchone()
            )
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            return False
        raise OSError(f"cannot read {directory / DATABASE_FILE_NAME}: {error}") from error


def get_artifact_directory(directory: Path, run_id: str) -> Path:
    return directory / ARTIFACTS_DIRECTORY_NAME / EXPERIMENT_ID / run_id / "artifacts"


def get_experiment_name(store: Store) -> str:
    """Return the title under which the local MLflow store shows `store`."""
    return f"{store.read_plan()['name']} in {store.directory.resolve().name}"


def save_local_state(store: Store, fingerprint: str, artifacts: Mapping[str, list[str]]) -> None:
    """Record that the local MLflow store has all runs: `artifacts` has their file names by run id."""
    content = {"fingerprint": fingerprint, "artifacts": artifacts}
    write_atomically(store.directory / LOCAL_STATE_FILE_NAME, json.dumps(content).encode())


def read_artifact_names(store: Store) -> dict[str, list[str]]:
    """Return the `artifacts` of the last `save_local_state`."""
    state = read_json(store.directory / LOCAL_STATE_FILE_NAME)
    return state.get("artifacts", {}) if isinstance(state, dict) else {}


def is_tracked_locally(store: Store, fingerprint: str) -> bool:
    """Return whether the local MLflow store is intact, and has every run and artifact of `fingerprint`."""
    state = read_json(store.directory / LOCAL_STATE_FILE_NAME)
    if (
        not isinstance(state, dict)
        or state.get("fingerprint") != fingerprint
        or not is_database_intact(store.directory)
    ):
        return False
    with connect_database(store.directory) as database:
        run_ids = {run_id for (run_id,) in database.execute("select run_uuid from runs where status != 'RUNNING'")}
        query = "select name, lifecycle_stage from experiments where experiment_id = ?"
        experiment = database.execute(query, [EXPERIMENT_ID]).fetchone()
    artifacts = read_artifact_names(store)
    paths = (
        get_artifact_directory(store.directory, run_id) / name for run_id, names in artifacts.items() for name in names
    )
    is_current = experiment == (get_experiment_name(store), "active") and artifacts.keys() <= run_ids
    return is_current and all(path.is_file() for path in paths)


def get_remote_address() -> str | None:
    return os.environ.get("MLFLOW_TRACKING_URI") or None


def _compute_remote_state(fingerprint: str) -> str:
    text = json.dumps([fingerprint, get_remote_address(), os.environ.get("MLFLOW_EXPERIMENT_NAME")])
    return hashlib.sha256(text.encode()).hexdigest()


def save_remote_state(store: Store, fingerprint: str) -> None:
    """Record that the tracking server of the environment has all runs of `fingerprint`."""
    write_atomically(store.directory / REMOTE_STATE_FILE_NAME, json.dumps(_compute_remote_state(fingerprint)).encode())


def is_tracked_remotely(store: Store, fingerprint: str) -> bool:
    """Return whether the environment names no tracking server, or one that was sent all runs of `fingerprint`."""
    return not get_remote_address() or read_json(store.directory / REMOTE_STATE_FILE_NAME) == _compute_remote_state(
        fingerprint
    )
