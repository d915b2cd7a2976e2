"""The benchmark harness: studies, evaluation, the result store, MLflow and the command line."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from clwfbench.bench.api.export import export
    from clwfbench.bench.api.remove import remove
    from clwfbench.bench.api.report import report
    from clwfbench.bench.api.run import run, samples, tune
    from clwfbench.bench.api.schema import infer_schema
    from clwfbench.bench.imputation.api import impute
    from clwfbench.bench.imputation.transformer import SeriesImputer
    from clwfbench.bench.notebook.models import load_model
    from clwfbench.bench.notebook.tasks import load_task, score_predictions

__all__ = [
    "SeriesImputer",
    "export",
    "impute",
    "infer_schema",
    "load_model",
    "load_task",
    "remove",
    "report",
    "run",
    "samples",
    "score_predictions",
    "tune",
]
LAZY_IMPORTS = {
    "SeriesImputer": "imputation.transformer",
    "export": "api.export",
    "impute": "imputation.api",
    "infer_schema": "api.schema",
    "load_model": "notebook.models",
    "load_task": "notebook.tasks",
    "remove": "api.remove",
    "report": "api.report",
    "run": "api.run",
    "samples": "api.run",
    "score_predictions": "notebook.tasks",
    "tune": "api.run",
}


def __getattr__(name: str) -> Any:
    """Import a public name on first use, so that `--help` starts quickly."""
    if name not in LAZY_IMPORTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{LAZY_IMPORTS[name]}"), name)
