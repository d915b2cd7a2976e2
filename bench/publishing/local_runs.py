"""Insert new runs into a result directory's MLflow database in one transaction.

MLflow's client takes three transactions and about 40 ms for each run. A test holds these runs equal to the client's.
"""

import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from clwfbench.bench.publishing import state
from clwfbench.bench.publishing.run_specs import RunSpec
from clwfbench.datasets.core.files import write_atomically

ARTIFACT_ROOT = f"mlflow-artifacts:/{state.EXPERIMENT_ID}"  # Relative to the directory, so artifacts move with it.


@dataclass(frozen=True)
class NewRun:
    """A run to create. Times are in milliseconds since the epoch, and `files` are its artifacts by name."""

    spec: RunSpec
    name: str
    tags: dict[str, str]
    status: str
    start_time: int
    end_time: int
    files: dict[str, bytes]


def write_artifacts(directory: Path, run_id: str, files: dict[str, bytes]) -> None:
    for name, content in files.items():
        write_atomically(state.get_artifact_directory(directory, run_id) / name, content)


class LocalRunWriter:
    """Writes each run's artifacts at once, and keeps its table rows until `commit_runs`."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.rows: dict[str, list[dict[str, Any]]] = {
            table: [] for table in ("runs", "tags", "params", "metrics", "latest_metrics")
        }

    def add_run(self, run: NewRun) -> str:
        """Return the id that `run` will have."""
        run_id = uuid.uuid4().hex
        write_artifacts(self.directory, run_id, run.files)
        self.rows["runs"].append(
            {
                "run_uuid": run_id,
                "name": run.name,
                "experiment_id": state.EXPERIMENT_ID,
                "status": run.status,
                "start_time": run.start_time,
                "end_time": run.end_time,
                "artifact_uri": f"{ARTIFACT_ROOT}/{run_id}/artifacts",
                "lifecycle_stage": "active",
                "user_id": "unknown",
                "source_type": "UNKNOWN",
            }
        )
        for table, values in ("tags", run.tags | {"mlflow.runName": run.name}), ("params", run.spec.params):
            self.rows[table] += [{"run_uuid": run_id, "key": key, "value": value} for key, value in values.items()]
        metrics = [
            {"run_uuid": run_id, "key": key, "value": value, "step": step, "timestamp": run.start_time, "is_nan": False}
            for key, step, value in sorted({(key, step, value) for key, value, step in run.spec.metrics})
        ]
        self.rows["metrics"] += metrics
        self.rows["latest_metrics"] += {metric["key"]: metric for metric in metrics}.values()
        return run_id

    def commit_runs(self) -> None:
        with state.connect_database(self.directory) as database, database:
            for table, rows in self.rows.items():
                if rows:
                    placeholders = ", ".join(f":{column}" for column in rows[0])
                    database.executemany(f"insert into {table} ({', '.join(rows[0])}) values ({placeholders})", rows)
