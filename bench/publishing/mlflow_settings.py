"""Settings that MLflow's client and its server share."""

from pathlib import Path
from urllib.parse import quote

# The columns with which the run list opens.
DEFAULT_COLUMNS = [
    *(f"metrics.`{name}`" for name in ("mae", "rmse", "crps", "coverage_90", "validation_mae", "sample_seconds")),
    *(f"params.`{name}`" for name in ("dataset", "ratio", "method", "network", "trial", "steps", "samples")),
]
# MLflow reads these on import. A variable that the user has set wins.
QUIET_ENVIRONMENT = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}


def format_database_uri(path: Path) -> str:
    """Return SQLAlchemy's URI of the SQLite file at `path`."""
    return f"sqlite:///{quote(path.resolve().as_posix(), '/:')}"
