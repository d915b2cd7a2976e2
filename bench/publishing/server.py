"""Serve a result directory's MLflow UI on loopback, in this process, so that no child process can outlive it."""

import contextlib
import os
import socket
import warnings
from collections.abc import Callable
from pathlib import Path

import jinja2

from clwfbench.bench.publishing import state
from clwfbench.bench.publishing.mlflow_settings import DEFAULT_COLUMNS, QUIET_ENVIRONMENT, format_database_uri
from clwfbench.bench.results.store import Store
from clwfbench.datasets.core.errors import UserError

HOST = "127.0.0.1"
DEFAULT_PORT = 5000
START_PATH = "/clwfbench"
SHUTDOWN_TIMEOUT = 2  # In seconds.
MINIMAL_ENVIRONMENT = {
    "MLFLOW_ENABLE_AI_GATEWAY": "false",
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    "MLFLOW_MODEL_CATALOG_URI": "",
}


def open_listener(port: int | None) -> socket.socket:
    """Return a socket that listens on `port`. For None it takes DEFAULT_PORT, or any port if that is in use."""
    for candidate in (DEFAULT_PORT, 0) if port is None else (port,):
        with contextlib.suppress(OSError):
            return socket.create_server((HOST, candidate))
    raise UserError(f"port {port} is not free; choose another with --port")


def build_server_environment(directory: Path) -> dict[str, str]:
    """Return the variables with which `mlflow server` configures its application, for the store in `directory`."""
    database_uri = format_database_uri(directory / state.DATABASE_FILE_NAME)
    store_environment = {
        "_MLFLOW_SERVER_FILE_STORE": database_uri,
        "_MLFLOW_SERVER_REGISTRY_STORE": database_uri,
        "_MLFLOW_SERVER_ARTIFACT_ROOT": "mlflow-artifacts:/",
        "_MLFLOW_SERVER_ARTIFACT_DESTINATION": (directory.resolve() / state.ARTIFACTS_DIRECTORY_NAME).as_uri(),
        "_MLFLOW_SERVER_SERVE_ARTIFACTS": "true",
        "_MLFLOW_SGI_NAME": "uvicorn",
    }
    return QUIET_ENVIRONMENT | MINIMAL_ENVIRONMENT | dict(os.environ) | store_environment


def _render_index_page(store: Store, mlflow_page: str) -> str:
    """Return MLflow's page, with a script that keeps the browser's state and title apart for each directory."""
    template = jinja2.Template(Path(__file__).with_name("browser_state.html").read_text("utf-8"))
    script = template.render(
        directory_id=store.identifier,
        experiment_id=state.EXPERIMENT_ID,
        title=state.get_experiment_name(store),
        columns=DEFAULT_COLUMNS,
    )
    return mlflow_page.replace("</head>", f"{script}</head>", 1)


def serve_ui(store: Store, listener: socket.socket, announce: Callable[[str], object]) -> None:
    """Serve the runs of `store` on `listener` until a signal arrives. `announce` gets the address of the run list."""
    os.environ.update(build_server_environment(store.directory))
    warnings.filterwarnings("ignore", module="mlflow")  # Its deprecations are of no use to someone who browses.
    import uvicorn
    from mlflow.server import app as flask_app
    from mlflow.server.fastapi_app import create_fastapi_app
    from starlette.responses import HTMLResponse, RedirectResponse
    from starlette.routing import Route

    page = _render_index_page(store, Path(flask_app.static_folder or "", "index.html").read_text("utf-8"))
    app = create_fastapi_app()
    app.router.routes[:0] = [
        Route("/", lambda request: HTMLResponse(page)),
        Route(START_PATH, lambda request: RedirectResponse(f"/#/experiments/{state.EXPERIMENT_ID}/runs")),
    ]
    config = uvicorn.Config(app, log_level="critical", lifespan="off", timeout_graceful_shutdown=SHUTDOWN_TIMEOUT)
    announce(f"http://{HOST}:{listener.getsockname()[1]}{START_PATH}")
    uvicorn.Server(config).run([listener])
