"""The result directory. The report, MLflow and results.csv are rebuilt from its records."""

import contextlib
import json
import re
import uuid
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, get_args

import numpy as np
import pandas as pd
from filelock import FileLock, Timeout

from clwfbench.bench.results.records import (
    FORMAT,
    DamagedFileError,
    Record,
    RecordKind,
    StoreError,
    check_format,
    read_record,
)
from clwfbench.bench.results.result_row import ResultRow, Row, escape_surrogates
from clwfbench.bench.results.results_file import ResultsFile
from clwfbench.bench.results.rows import TRIAL_COLUMNS, build_frame
from clwfbench.datasets.core.files import write_atomically
from clwfbench.datasets.core.task import Task

DERIVED_FILES = ("results.csv", "tuned.toml", "study.json", "mlflow.db", "mlartifacts", "report")
ROW_STATUSES: dict[RecordKind, str] = {"evaluations": "ok", "failures": "failed"}
SUPERSEDED_KINDS: dict[RecordKind, RecordKind] = {"checkpoints": "partials", "evaluations": "failures"}
PLAN_TYPES: dict[str, type] = {"name": str, "commands": list, "rows": list}


class StoreLockedError(StoreError):
    """Another command holds the directory's lock."""


def _read_json(path: Path, field_types: dict[str, type]) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise DamagedFileError(f"{path} is damaged ({error})") from error
    for name, field_type in field_types.items():
        if not isinstance(content, dict) or not isinstance(content.get(name), field_type):
            raise DamagedFileError(f"{path} is damaged (it has no valid field {name!r})")
    return content


def _expand_rows(kind: RecordKind, key: str, record: Record) -> list[Row]:
    return [row | {"status": ROW_STATUSES[kind], "key": key} for row in record.metadata["rows"]]


def _get_trial(row: Row) -> tuple[Any, ...]:
    return tuple(None if pd.isna(row.get(name)) else row[name] for name in TRIAL_COLUMNS)


class Store:
    """The records in `directory`. Writing requires `acquire_lock`, and `log` receives warnings.

    While the lock is held, a damaged file is moved to damaged/ and then counts as absent. Otherwise it is an error.
    """

    def __init__(self, directory: Path, log: Callable[[str], object] = lambda text: None) -> None:
        self.directory = Path(directory)
        self.log = log
        self.marker = self.directory / "format.json"
        self.results_file = ResultsFile(self.directory / "results.csv", log)
        self._is_locked = False
        self._appends_rows = False
        if self.marker.is_file():
            with contextlib.suppress(DamagedFileError):  # Each record states its format too.
                check_format(_read_json(self.marker, {"format": int})["format"], self.directory)

    @classmethod
    def open_existing(cls, directory: Path, log: Callable[[str], object] = lambda text: None) -> "Store":
        store = cls(directory, log)
        if not store.marker.is_file():
            raise StoreError(f"{directory} is not a result directory; `clwfbench run` creates one")
        return store

    def open_tuning_store(self) -> "Store":
        """Return the store of the tuning candidates."""
        return Store(self.directory / "tuning", self.log)

    @property
    def identifier(self) -> str:
        """Distinguishes this directory's runs from others on a shared tracking server."""
        identifier = _read_json(self.marker, {"format": int, "id": str})["id"]
        try:
            return uuid.UUID(identifier).hex
        except ValueError:
            raise DamagedFileError(f"{self.marker} is damaged (its id is {identifier!r})") from None

    @contextlib.contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Acquire the exclusive right to write, and create the directory if necessary."""
        existing_files = [name for name in DERIVED_FILES if (self.directory / name).exists()]
        if existing_files and not self.marker.is_file():
            raise StoreError(
                f"{self.directory} is not a result directory and already has {existing_files[0]}; choose another --out"
            )
        self.directory.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.directory / ".lock", timeout=0)
        try:
            lock.acquire()
        except Timeout:
            raise StoreLockedError(
                f"another command is writing to {self.directory}; wait, or choose another --out"
            ) from None
        self._is_locked = True
        try:
            self._prepare_directory()
            yield
        finally:
            self._is_locked = False
            lock.release()

    def _prepare_directory(self) -> None:
        """Remove incomplete writes, set damaged files aside, and create the marker. Checkpoints are verified on use."""
        if self.marker.is_file():
            with self._handle_damage(self.marker):
                _ = self.identifier
        if not self.marker.is_file():
            write_atomically(self.marker, json.dumps({"format": FORMAT, "id": uuid.uuid4().hex}).encode())
        for kind in get_args(RecordKind):
            for path in self.directory.glob(f"{kind}/.*.tmp"):
                path.unlink()
            if kind not in ("checkpoints", "partials"):
                for key in self.list_keys(kind):
                    self.get_record(kind, key, arrays=False)

    @contextlib.contextmanager
    def _handle_damage(self, path: Path) -> Iterator[None]:
        try:
            yield
        except DamagedFileError as error:
            if not self._is_locked:
                raise DamagedFileError(
                    f"{error}. Delete that file; `clwfbench run` with --out {self.directory} then computes it again"
                ) from error
            relative_path = path.relative_to(self.directory)
            destination = self.directory / "damaged" / relative_path.with_stem(f"{path.stem}-{uuid.uuid4().hex[:6]}")
            destination.parent.mkdir(parents=True, exist_ok=True)
            path.replace(destination)
            self.log(f"{error}. It was moved to {destination}, and is computed again when a run needs it.")

    def get_path(self, kind: RecordKind, key: str) -> Path:
        if not re.fullmatch("[0-9a-f]+", key):
            raise StoreError(f"{self.directory}: {key!r} is not the key of a record")
        return self.directory / kind / f"{key}.safetensors"

    def list_keys(self, kind: RecordKind) -> list[str]:
        paths = self.directory.glob(f"{kind}/*.safetensors")
        return sorted(path.stem for path in paths if re.fullmatch("[0-9a-f]+", path.stem))

    def has_record(self, kind: RecordKind, key: str) -> bool:
        return self.get_path(kind, key).is_file()

    def get_record(self, kind: RecordKind, key: str, arrays: bool = True) -> Record | None:
        path = self.get_path(kind, key)
        if path.is_file():
            with self._handle_damage(path):
                record = read_record(path, arrays)
                if kind in ROW_STATUSES and "rows" not in record.metadata:
                    raise DamagedFileError(f"{path} is not the record of an evaluation")
                return record
        return None

    def put_record(self, kind: RecordKind, key: str, record: Record) -> None:
        write_atomically(self.get_path(kind, key), record.encode())
        if kind in SUPERSEDED_KINDS:
            self.delete_record(SUPERSEDED_KINDS[kind], key)
        if self._appends_rows and kind in ROW_STATUSES:
            self._append_rows(_expand_rows(kind, key, record))

    def delete_record(self, kind: RecordKind, key: str) -> None:
        self.get_path(kind, key).unlink(missing_ok=True)

    def read_metadata(self, kind: RecordKind) -> dict[str, dict[str, Any]]:
        """Return the metadata of all records of one kind, by key."""
        records = {key: self.get_record(kind, key, arrays=False) for key in self.list_keys(kind)}
        return {key: record.metadata for key, record in records.items() if record}

    def put_task(self, key: str, task: Task) -> None:
        """Store the test windows, which plots need."""
        if self.has_record("tasks", key):
            return
        arrays = {
            "truth": task.test.truth,
            "hidden": task.test.artificial_mask,
            "target": task.test.target,
            "unit": task.dataset.metric_scale,
        }
        if task.test.times is not None:
            arrays["times"] = task.test.times.astype("datetime64[ms]").astype(np.int64)
        self.put_record("tasks", key, Record({"features": task.dataset.features}, arrays))

    def read_searches(self) -> dict[str, dict[str, Any]]:
        """Return the candidates and results of each search, by its key."""
        return self.read_metadata("searches")

    def read_traceback(self, key: str) -> str:
        """Return the traceback of a failed evaluation. It is empty if the process was killed."""
        record = self.get_record("failures", key, arrays=False)
        return escape_surrogates(record.metadata.get("trace", "")) if record else ""

    def read_samples(self, key: str) -> np.ndarray:
        """Return stored samples as (samples, windows, time, features), NaN where the ground truth is unknown."""
        record = self.get_record("samples", key)
        task = record and self.get_record("tasks", record.metadata["task"])
        if not (record and task):
            raise StoreError(f"{self.directory} has no samples of {key}; run the study again with --keep-samples")
        samples = np.repeat(task.arrays["truth"][None], len(record.arrays["samples"]), axis=0)
        samples[:, task.arrays["hidden"]] = record.arrays["samples"]
        return samples

    def validate_masks(self, planned_rows: Sequence[ResultRow]) -> None:
        """Reject a trial that is stored under another mask, since no report could compare the two."""
        planned_masks = {_get_trial(row.to_dict()): row.mask_hash for row in planned_rows}
        for row in self._read_finished_rows():
            if planned_masks.get(_get_trial(row), row["mask_hash"]) != row["mask_hash"]:
                raise StoreError(
                    f"{self.directory} has results of {row['dataset']} under {row['pattern']!r}, trial {row['trial']}, "
                    "with another mask, and the two cannot be compared; name a new directory with --out"
                )

    def read_plan(self) -> dict[str, Any]:
        """Return the `commands` so far, and the study's `name` and the planned `rows` of the last command."""
        path = self.directory / "study.json"
        if path.is_file():
            with self._handle_damage(path):
                plan = _read_json(path, PLAN_TYPES)
                if not all(isinstance(row, dict) and isinstance(row.get("key"), str) for row in plan["rows"]):
                    raise DamagedFileError(f"{path} is damaged (a row has no key)")
                return plan
        return {"name": "study", "commands": [], "rows": []}

    def write_plan(self, plan: dict[str, Any]) -> None:
        if plan != self.read_plan():
            write_atomically(self.directory / "study.json", json.dumps(plan, indent=1).encode())

    def put_plan(self, name: str, command: str, planned_rows: Sequence[ResultRow]) -> None:
        commands = list(dict.fromkeys([*self.read_plan()["commands"], escape_surrogates(command)]))
        rows = [{column: value for column, value in row.to_dict().items() if value is not None} for row in planned_rows]
        self.write_plan({"name": escape_surrogates(name), "commands": commands, "rows": rows})

    def _read_orphaned_rows(self) -> list[Row]:
        """Return the results in results.csv whose record is gone, and which therefore exist only there."""
        with contextlib.suppress(DamagedFileError), self._handle_damage(self.results_file.path):
            return self.results_file.read_other_results(self.list_keys("evaluations"))
        return []

    def _read_finished_rows(self, keys: Collection[str] | None = None) -> list[Row]:
        """Return the results and failures with `keys`, or all of them, the newest first."""
        dated_rows = [(row, 0) for row in self._read_orphaned_rows()] if keys is None else []
        for kind in ROW_STATUSES:
            for key in self.list_keys(kind) if keys is None else sorted(keys):
                if record := self.get_record(kind, key, arrays=False):
                    modification_time = self.get_path(kind, key).stat().st_mtime_ns  # For rows without `created_at`.
                    dated_rows += [(row, modification_time) for row in _expand_rows(kind, key, record)]
        dated_rows.sort(key=lambda pair: (pair[0].get("created_at", ""), pair[1]), reverse=True)
        return [row for row, _ in dated_rows]

    def read_rows(self, planned_rows: Sequence[ResultRow] | None = None) -> pd.DataFrame:
        """Return the rows of `planned_rows`, or by default all rows and those that the last command has not reached."""
        planned = self.read_plan()["rows"] if planned_rows is None else [row.to_dict() for row in planned_rows]
        planned_keys = {row["key"] for row in planned}
        rows = self._read_finished_rows(None if planned_rows is None else planned_keys)
        # After a change to a metric or to stored predictions, the last command's row counts, or else the newest.
        rows.sort(key=lambda row: row["key"] not in planned_keys)
        finished_keys = {row["key"] for row in rows}
        return build_frame(rows + [row | {"status": "missing"} for row in planned if row["key"] not in finished_keys])

    def write_rows(self) -> None:
        """Rewrite results.csv in sorted order."""
        with self.results_file.handle_locked_file():
            self.results_file.write_rows(self.read_rows())

    def _append_rows(self, rows: list[Row]) -> None:
        if not self.results_file.can_append(rows):
            self.write_rows()
            return
        with self.results_file.handle_locked_file():
            self.results_file.append_rows(rows)

    @contextlib.contextmanager
    def update_results_file(self) -> Iterator[None]:
        """Append the rows of each new record to results.csv, and sort the file at the end. The total cost is linear."""
        self._appends_rows = True
        try:
            yield
        finally:
            self._appends_rows = False
            self.write_rows()
