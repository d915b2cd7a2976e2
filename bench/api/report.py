"""`report`: rebuild the report and the MLflow runs of result directories."""

import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from clwfbench.bench.execution.display import Display
from clwfbench.bench.execution.events import Emit
from clwfbench.bench.execution.worker import count_available_threads, run_in_subprocess
from clwfbench.bench.publishing import sources, state
from clwfbench.bench.publishing.request import PublishRequest
from clwfbench.bench.results.store import Store
from clwfbench.datasets.core.errors import UserError, format_validation_error
from clwfbench.reports.options import ReportOptions
from clwfbench.reports.output import ReportOutput

MERGED_DIRECTORY = Path("runs", "merged")
PLOTS_DIRECTORY_NAME = "plots"


def _publish_results(request: PublishRequest, emit: Emit) -> None:
    from clwfbench.bench.publishing.assembly import publish_results  # Only the subprocess imports matplotlib.

    publish_results(request, emit)


def _run_request(request: PublishRequest, display: Display) -> ReportOutput:
    """Run in a subprocess, which leaves the caller's MLflow and matplotlib settings unchanged."""
    display.log("Writing the report and the MLflow runs." if request.track else "Writing the report.")
    for event in run_in_subprocess(_publish_results, replace(request, core_count=count_available_threads()), threads=1):
        if isinstance(event, ReportOutput):
            output = event
        else:
            display.log(event)
    return output


def _build_directory_request(store: Store, track: bool) -> PublishRequest:
    output_directory = store.directory / state.REPORT_DIRECTORY_NAME
    defaults = state.load_study_options(store.directory)
    return PublishRequest([store.directory], output_directory, defaults, is_in_place=True, track=track)


def publish(store: Store, track: bool, display: Display) -> ReportOutput:
    """Update the report and the MLflow runs of `store`, whose lock the caller holds, unless they are current."""
    fingerprint = state.compute_fingerprint(store)
    output = state.load_output(store, fingerprint)
    if output and not track:
        return output
    if output and state.is_tracked_locally(store, fingerprint) and state.is_tracked_remotely(store, fingerprint):
        return output
    return _run_request(_build_directory_request(store, track), display)


def update_local_runs(store: Store, display: Display) -> None:
    """Make the MLflow store inside `store` intact and complete. Nothing is sent to a tracking server."""
    if not state.is_tracked_locally(store, state.compute_fingerprint(store)):
        with store.acquire_lock():
            store.write_rows()
            _run_request(replace(_build_directory_request(store, track=True), send_remote=False), display)


def _validate_options(values: Mapping[str, Any], origin: str = "") -> ReportOptions:
    try:
        return ReportOptions.model_validate(values)
    except ValidationError as error:
        raise UserError(origin + format_validation_error(error)) from None


def _read_study_options(path: Path) -> ReportOptions:
    try:
        study = tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise UserError(f"study={str(path)!r} cannot be read: {error}") from error
    if "report" not in study:
        raise UserError(f"study={str(path)!r} has no [report] section")
    return _validate_options(study["report"], f"[report] of {path}: ")


def _choose_output_directory(directories: Sequence[Path], has_plots: bool) -> Path:
    if len(directories) > 1 or sources.get_published_name(directories[0]):
        return MERGED_DIRECTORY / PLOTS_DIRECTORY_NAME if has_plots else MERGED_DIRECTORY
    if has_plots:
        return directories[0] / PLOTS_DIRECTORY_NAME
    return (
        directories[0] if sources.is_merged_directory(directories[0]) else directories[0] / state.REPORT_DIRECTORY_NAME
    )


def report(
    *folders: str | Path,
    out: str | Path | None = None,
    methods: Sequence[str] | None = None,
    datasets: Sequence[str] | None = None,
    metrics: Sequence[str] | None = None,
    labels: Mapping[str, str] | None = None,
    reference: str | None = None,
    window: int | None = None,
    features: Sequence[str] | None = None,
    plots: Sequence[str] = (),
    plot_width: float | None = None,
    all_versions: bool | None = None,
    upload_figures: bool | None = None,
    study: str | Path | None = None,
    track: bool = True,
    quiet: bool = False,
) -> ReportOutput:
    """Rebuild a directory's report and MLflow runs, or merge several directories into one report. Nothing is trained.

    An option that is None has the value of the study's `[report]` section.

    Args:
        folders: Result directories, merged reports, or `published:STUDY`.
        out: The output directory. The default is DIR/report, or runs/merged for several; with `plots`, DIR/plots.
        methods: The methods to show, in this order.
        datasets: The data sets to show, in this order.
        metrics: The metrics to show, in this order. The first error metric ranks the methods.
        labels: Display text by the name of a method, data set or metric. The prefix `latex:` marks LaTeX source.
        reference: The method that every other method is compared with.
        window: The index of the test window to plot.
        features: The features to plot side by side.
        plots: Draw only these plots, each named by its file stem or its kind, at the width of a paper's column.
        plot_width: The width of plots, in inches.
        all_versions: Show the rows of a method's older code versions too.
        upload_figures: Send plots of a user's data to the server of MLFLOW_TRACKING_URI.
        study: A TOML file whose `[report]` section replaces the one that the directory was run with.
        track: Update the MLflow runs. Only the report in DIR/report does.
        quiet: Print no progress.

    Returns:
        The path of the page, the tables, and the findings.

    Example:
        >>> report("runs/mine", "published:tsi-bench", reference="mine", labels={"mine": "Ours"})  # doctest: +SKIP
    """
    arguments = {
        name: value for name, value in locals().items() if name in ReportOptions.model_fields and value is not None
    }
    overrides = _validate_options(arguments).model_dump(exclude_unset=True)
    if isinstance(plots, str):
        raise UserError(f"plots must be a list of names, got {plots!r}")
    directories = [sources.resolve_results_path(folder) for folder in folders]
    if not directories:
        raise UserError("name at least one result directory")
    display = Display(quiet)
    store = Store(directories[0], display.log)
    stored_options = state.load_study_options(store.directory) if len(directories) == 1 else ReportOptions()
    defaults = _read_study_options(Path(study)) if study else stored_options
    output_directory = Path(out) if out else _choose_output_directory(directories, bool(plots))
    request = PublishRequest(directories, output_directory, defaults, overrides, tuple(plots))
    is_own_report = output_directory.resolve() == (store.directory / state.REPORT_DIRECTORY_NAME).resolve()
    is_in_place = len(directories) == 1 and store.marker.is_file() and is_own_report and not plots
    if upload_figures and not (is_in_place and track and state.get_remote_address()):
        display.log("--upload-figures has no effect: this command sends no runs to a tracking server.")
    if not is_in_place:
        return _run_request(request, display)
    with store.acquire_lock():
        store.write_rows()
        return _run_request(replace(request, is_in_place=True, track=track), display)
