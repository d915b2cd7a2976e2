"""Build a report, write its files, and update the MLflow runs."""

import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from clwfbench.bench.execution.events import Emit
from clwfbench.bench.execution.worker import run_in_subprocess
from clwfbench.bench.publishing import sources, state
from clwfbench.bench.publishing.files import write_report_files
from clwfbench.bench.publishing.loading import LoadedSources, load_sources
from clwfbench.bench.publishing.request import PublishRequest
from clwfbench.bench.publishing.run_specs import RunSpec, build_run_specs
from clwfbench.bench.results.store import Store
from clwfbench.reports.analysis.results import Results
from clwfbench.reports.analysis.sums import SUMS_FILE_NAME, encode_sums
from clwfbench.reports.build import PAGE_FILE_NAME, Report, build_empty_report, build_report
from clwfbench.reports.csv_format import encode_csv
from clwfbench.reports.errors import ReportError
from clwfbench.reports.options import COLUMN_WIDTH, ReportOptions
from clwfbench.reports.output import ReportOutput
from clwfbench.reports.page.notices import list_notices
from clwfbench.reports.page.rendering import RenderedPlot
from clwfbench.reports.plots import registry as plots

MIN_PLOTS_A_PROCESS = 8  # Fewer do not repay the start of a process.


def _emit_plots(results: Results, requests: Sequence[plots.PlotRequest], emit: Emit) -> None:
    emit(plots.render_plots(results, requests))


def _render_in_parallel(
    results: Results, requests: Sequence[plots.PlotRequest], core_count: int
) -> dict[str, RenderedPlot]:
    process_count = max(1, min(core_count, len(requests) // MIN_PLOTS_A_PROCESS))
    own_share, *shares = (requests[start::process_count] for start in range(process_count))
    with ThreadPoolExecutor() as pool:
        others = pool.map(next, [run_in_subprocess(_emit_plots, results, share, threads=1) for share in shares])
        rendered = plots.render_plots(results, own_share)
        for other in others:
            rendered |= other
    return rendered


def _publish_plots(request: PublishRequest, loaded: LoadedSources) -> ReportOutput:
    width = {"plot_width": request.defaults.plot_width or COLUMN_WIDTH}
    results = loaded.build_results(request.defaults, width | request.overrides)
    by_name = {name: plots.find_plots(results, name) for name in request.plots}
    requests = list(dict.fromkeys(item for group in by_name.values() for item in group))
    rendered = _render_in_parallel(results, requests, request.core_count)
    notices = list_notices(results)
    for name, group in by_name.items():
        if not any(item.name in rendered for item in group):
            reason = " ".join(notices) or "They lack the sweep, the times, the samples or the tasks that it shows."
            raise ReportError(f"the plot {name!r} cannot be drawn from these rows. {reason}")
    files = {f"{plot.name}.{extension}": data for plot in rendered.values() for extension, data in plot.files.items()}
    write_report_files(files, request.output_directory, is_complete=False, is_owned=False)
    paths = sorted(request.output_directory / name for name in files)
    return ReportOutput(request.output_directory, notices=notices, plot_paths=paths)


def _remove_password(text: str) -> str:
    return re.sub(r"(?<=//)[^/]*@", "", text)


def _send_to_remote(store: Store, runs: list[RunSpec], upload_figures: bool, emit: Emit) -> bool:
    """Return whether the server of the environment took all runs. A failure is a warning."""
    from clwfbench.bench.publishing import mlflow_sync

    address = state.get_remote_address() or ""
    experiment = mlflow_sync.get_remote_experiment_name(store)
    message = (
        f"Sending the runs to {_remove_password(address)} (MLFLOW_TRACKING_URI), into the experiment {experiment!r}."
    )
    if not upload_figures and any(run.has_private_files for root in runs for run in root.list_runs()):
        command = f"clwfbench report {store.directory} --upload-figures"
        message += f" Plots of your data's values are not sent; `{command}` sends them."
    emit(message)
    try:
        mlflow_sync.sync_remote(address, store, runs, upload_figures)
    except mlflow_sync.DeletedExperimentError as error:
        emit(f"The tracking server {_remove_password(address)} did not take the runs: {error}")
    except Exception as error:
        reason = f"{type(error).__name__}: {_remove_password(str(error)):.150}"
        emit(
            f"The tracking server {_remove_password(address)} did not take the runs ({reason}). "
            f"All results are in {store.directory}; `clwfbench report {store.directory}` will send them."
        )
    else:
        return True
    return False


def _sync_runs(request: PublishRequest, loaded: LoadedSources, report: Report, fingerprint: str, emit: Emit) -> None:
    """MLflow gets every row, whatever the options select."""
    from clwfbench.bench.publishing import mlflow_sync

    store = Store(request.sources[0])
    results = None if loaded.rows.empty else loaded.build_results(ReportOptions(all_versions=True))
    runs = build_run_specs(results, report, store.read_searches())
    try:
        artifacts = mlflow_sync.sync_local(store, runs, emit)
    except mlflow_sync.STORE_ERRORS as error:
        raise OSError(
            f"cannot update {store.directory / state.DATABASE_FILE_NAME} ({error!s:.300}). No result is lost: "
            "`clwfbench report` tries again, and rebuilds that file if it is deleted"
        ) from error
    state.save_local_state(store, fingerprint, artifacts)
    upload_figures = request.overrides.get("upload_figures", request.defaults.upload_figures)
    if request.send_remote and state.get_remote_address() and _send_to_remote(store, runs, upload_figures, emit):
        state.save_remote_state(store, fingerprint)


def publish_results(request: PublishRequest, emit: Emit) -> None:
    """Carry out `request`. Emits a ReportOutput, and messages for the user as text."""
    fingerprint = state.compute_fingerprint(Store(request.sources[0])) if request.is_in_place else ""
    loaded = load_sources(request.sources)
    if request.plots:
        emit(_publish_plots(request, loaded))
        return
    if loaded.rows.empty and request.is_in_place:
        report = build_empty_report(loaded.manifest.title)
    else:
        results = loaded.build_results(request.defaults, request.overrides)
        report = build_report(
            results, _render_in_parallel(results, plots.list_report_plots(results), request.core_count)
        )
    files = report.files | {SUMS_FILE_NAME: encode_sums(loaded.sums)}
    if not request.is_in_place:
        files[sources.MERGED_ROWS_FILE_NAME] = encode_csv(loaded.rows)
        files[sources.MERGED_MANIFEST_FILE_NAME] = loaded.manifest.model_dump_json(indent=1).encode()
    write_report_files(files, request.output_directory, is_complete=True, is_owned=request.is_in_place)
    content = report.content
    output = ReportOutput(
        page=request.output_directory / PAGE_FILE_NAME,
        tables=content.tables,
        findings=content.findings,
        headline=content.headline,
        notices=content.notices,
        main_table_names=report.main_table_names,
        has_many_tasks=content.is_collapsed,
    )
    emit(output)
    if request.is_in_place:
        store = Store(request.sources[0])
        is_default = not request.overrides and request.defaults == state.load_study_options(store.directory)
        state.save_output(store, fingerprint if is_default else None, output)
        if request.track:
            _sync_runs(request, loaded, report, fingerprint, emit)
