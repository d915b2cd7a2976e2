"""Read result directories for a report."""

import shlex
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from safetensors import safe_open

from clwfbench.bench.publishing import sources
from clwfbench.bench.publishing.descriptions import (
    collect_descriptions,
    infer_implementation,
    is_superseded,
    is_user_implementation,
)
from clwfbench.bench.results.records import StoreError
from clwfbench.bench.results.rows import decode_rows, normalize_results
from clwfbench.bench.results.store import Store
from clwfbench.methods.gaps import compute_gap_lengths
from clwfbench.reports.analysis.records import StoredEvaluation, StoredWindows
from clwfbench.reports.analysis.results import Results
from clwfbench.reports.analysis.selection import drop_absent_names, find_outdated_rows
from clwfbench.reports.analysis.sums import SUMS_FILE_NAME, WindowSums, decode_sums
from clwfbench.reports.options import ReportOptions
from clwfbench.reports.page.notices import validate_window_options

STORED_PLOT_PATTERN = "*_imputation.png"


def _read_array(path: Path, name: str, index: Any = slice(None)) -> np.ndarray:
    with safe_open(path, "np") as file:
        return file.get_slice(name)[index]


@dataclass
class _Attachments:
    """All that directories store besides their rows. As among rows, the first directory that has an item wins."""

    evaluations: dict[str, StoredEvaluation] = field(default_factory=dict)
    windows: dict[str, StoredWindows] = field(default_factory=dict)
    sums: dict[str, WindowSums] = field(default_factory=dict)
    tracebacks: dict[str, str] = field(default_factory=dict)
    stored_plots: dict[str, bytes] = field(default_factory=dict)

    def add_records(self, store: Store, rows: pd.DataFrame) -> None:
        windows_hashes = {}
        for key in set(rows["task"]) & set(store.list_keys("tasks")):
            if record := store.get_record("tasks", key, arrays=False):
                read_array = partial(_read_array, store.get_path("tasks", key))
                with safe_open(store.get_path("tasks", key), "np") as file:
                    has_times = "times" in file.keys()  # noqa: SIM118
                self.windows.setdefault(
                    key, StoredWindows(record.metadata["features"], has_times, read_array, compute_gap_lengths)
                )
                windows_hashes[key] = zlib.crc32(read_array("truth").tobytes())
        creation_times = dict(rows[["key", "created_at"]].to_numpy())
        main_tasks = dict(rows.loc[rows["role"] == "main", ["key", "task"]].to_numpy())
        for key in set(rows["key"]) & set(store.list_keys("evaluations")) - self.evaluations.keys():
            record = store.get_record("evaluations", key, arrays=False)
            # After `run --force`, a key's record is not that of a row which was merged earlier.
            if record and creation_times[key] in ("", record.metadata["rows"][0].get("created_at")):
                read_array = partial(_read_array, store.get_path("evaluations", key))
                self.evaluations[key] = StoredEvaluation(record.metadata, read_array)
                if main_tasks.get(key) in windows_hashes:
                    self.sums.setdefault(
                        key, WindowSums.from_array(read_array("window_sums"), windows_hashes[main_tasks[key]])
                    )
        for key in set(rows.loc[rows["status"] == "failed", "key"]) & set(store.list_keys("failures")):
            self.tracebacks.setdefault(key, store.read_traceback(key))

    def add_files(self, directory: Path, rows: pd.DataFrame) -> None:
        path = directory / SUMS_FILE_NAME
        try:
            sums = decode_sums(path.read_bytes()) if path.is_file() else {}
        except ValueError as error:
            raise StoreError(f"{path} is not as clwfbench wrote it: {error}") from error
        main_keys = set(rows.loc[rows["role"] == "main", "key"])
        self.sums = {key: item for key, item in sums.items() if key in main_keys} | self.sums
        self.stored_plots = {
            path.stem: path.read_bytes() for path in directory.glob(STORED_PLOT_PATTERN)
        } | self.stored_plots


def _read_rows(store: Store) -> pd.DataFrame:
    """Return the rows of a run's directory, or of one that has only a CSV file of them."""
    if store.marker.is_file():
        return store.read_rows()
    is_merged = sources.is_merged_directory(store.directory)
    path = store.directory / (sources.MERGED_ROWS_FILE_NAME if is_merged else sources.RESULTS_FILE_NAME)
    if not path.is_file():
        raise StoreError(f"{store.directory} is not a result directory and has no {path.name}")
    try:
        rows = decode_rows(path.read_bytes())
    except (ValueError, TypeError) as error:
        raise StoreError(f"{path} is not as clwfbench wrote it: {error}") from error
    if sources.get_published_name(store.directory):
        versions = rows["method"].map(infer_implementation).map(sources.read_published_versions()).fillna("")
        rows["code_version"] = rows["code_version"].where(rows["code_version"] != "", versions)
    return rows


def _describe_source(store: Store, rows: pd.DataFrame) -> sources.MergedManifest:
    """Return the manifest of one source, with its outdated rows: versions compare only within a directory."""
    if sources.is_merged_directory(store.directory):
        return sources.read_merged_manifest(store.directory)
    plan: dict[str, Any] = store.read_plan() if store.marker.is_file() else {"name": "", "commands": [], "rows": []}
    published_name = sources.get_published_name(store.directory)
    outdated_mask = find_outdated_rows(rows, {row["key"] for row in plan["rows"]})
    return sources.MergedManifest(
        title=published_name or plan["name"],
        commands=plan["commands"],
        sources=[published_name or str(store.directory.resolve())],
        outdated_keys=list(rows["key"][outdated_mask]),
    )


def _find_user_rows(
    rows: pd.DataFrame, published_configs: set[str], manifests: Sequence[sources.MergedManifest]
) -> pd.Series:
    """Mark the user's own methods, or without any, the configurations that the user sets against published rows."""
    is_unpublished = ~rows["config"].isin(published_configs)
    is_own = rows["implementation"].map(is_user_implementation).astype(bool) & is_unpublished
    is_own |= rows["key"].isin([key for manifest in manifests for key in manifest.user_keys])
    return is_unpublished if published_configs and not is_own.any() else is_own


def _add_flag_columns(
    rows: pd.DataFrame, published: Sequence[pd.DataFrame], manifests: Sequence[sources.MergedManifest]
) -> pd.DataFrame:
    """Complete the code columns of older rows, and add the flags `is_user_method` and `is_superseded`."""
    inferred = rows["method"].map(infer_implementation).astype(str)
    rows = rows.assign(implementation=rows["implementation"].where(rows["implementation"] != "", inferred))
    pairs = list(zip(rows["implementation"], rows["code_version"], strict=True))
    superseded = {pair: is_superseded(*pair) for pair in set(pairs)}
    published_configs = {config for part in published for config in part["config"]}
    return rows.assign(
        is_user_method=_find_user_rows(rows, published_configs, manifests),
        is_superseded=[superseded[pair] for pair in pairs],
    )


@dataclass(frozen=True)
class LoadedSources:
    """The merged content of some directories, before any option applies.

    Attributes:
        rows: All rows, with the columns of results.csv.
        manifest: Their title, commands and origin.
        command: The command that reports them with the default options.
    """

    rows: pd.DataFrame
    manifest: sources.MergedManifest
    command: str
    _annotated_rows: pd.DataFrame
    _attachments: _Attachments

    @property
    def sums(self) -> dict[str, WindowSums]:
        return self._attachments.sums

    def build_results(
        self, defaults: ReportOptions | None = None, overrides: Mapping[str, Any] | None = None
    ) -> Results:
        """Return the input of a report.

        Args:
            defaults: A study's options. A name that the rows lack gives a notice.
            overrides: The command's options, by field. A name that the rows lack is an error.
        """
        overrides = dict(overrides or {})
        study_values = (defaults or ReportOptions()).model_dump(exclude=overrides.keys() - {"labels"})
        options, notices = drop_absent_names(ReportOptions(**study_values), self._annotated_rows)
        options = options.model_copy(update=overrides | {"labels": options.labels | overrides.get("labels", {})})
        commands = self.manifest.commands
        if ReportOptions(**overrides).format_arguments():
            commands = [command for command in commands if command != self.command]
            commands.append(f"{self.command} {shlex.join(options.format_arguments())}")
        results = Results(
            self._annotated_rows,
            options,
            **vars(self._attachments),
            descriptions=collect_descriptions(self._annotated_rows),
            title=self.manifest.title or "Results",
            commands=commands,
            notices=notices,
        )
        if overrides.keys() & {"window", "features"}:
            validate_window_options(results)
        return results


def load_sources(directories: Sequence[Path]) -> LoadedSources:
    """Merge `directories`. Where several have the same evaluation, the first wins."""
    stores = [Store(directory) for directory in directories]
    parts = [_read_rows(store) for store in stores]
    manifests = [_describe_source(store, part) for store, part in zip(stores, parts, strict=True)]
    rows = normalize_results(pd.concat(parts)) if len(parts) > 1 else parts[0]
    origins = list(dict.fromkeys(source for manifest in manifests for source in manifest.sources))
    attachments = _Attachments()
    for directory in dict.fromkeys(
        [*(path.resolve() for path in directories), *map(sources.resolve_results_path, origins)]
    ):
        if (store := Store(directory)).marker.is_file():
            attachments.add_records(store, rows)
        else:
            attachments.add_files(directory, rows)

    outdated_keys = [set(manifest.outdated_keys) for manifest in manifests]
    current_keys = {key for part, keys in zip(parts, outdated_keys, strict=True) for key in set(part["key"]) - keys}
    published = [part for part, path in zip(parts, directories, strict=True) if sources.get_published_name(path)]
    annotated = _add_flag_columns(rows, published, manifests).assign(is_outdated=~rows["key"].isin(current_keys))
    commands = [command for manifest in manifests for command in manifest.commands]
    names = (sources.get_published_name(path) or str(path) for path in directories)
    report_command = shlex.join(["clwfbench", "report", *names])
    if len(directories) > 1 or published:
        commands.append(report_command)
    manifest = sources.MergedManifest(
        title=", ".join(dict.fromkeys(manifest.title for manifest in manifests if manifest.title)),
        commands=list(dict.fromkeys(commands)),
        sources=origins,
        user_keys=sorted(set(rows["key"][annotated["is_user_method"]])),
        outdated_keys=sorted(set(rows["key"][annotated["is_outdated"]])),
    )
    return LoadedSources(rows, manifest, report_command, annotated, attachments)


def load_results(directories: Sequence[Path]) -> tuple[pd.DataFrame, Results]:
    """Return the merged rows of `directories`, and the input of their report under the default options."""
    loaded = load_sources(directories)
    return loaded.rows, loaded.build_results()
