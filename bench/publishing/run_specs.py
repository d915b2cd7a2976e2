"""The MLflow runs of a result directory: one for each row, parents over trials, sweeps and searches, and the report."""

import hashlib
import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial
from typing import Any

from clwfbench.bench.evaluation.metrics import METRIC_NAMES
from clwfbench.bench.evaluation.validation import VALIDATION_METRIC_NAMES
from clwfbench.bench.results.rows import escape_surrogates
from clwfbench.bench.study.keys import compute_key
from clwfbench.reports.analysis.grouping import ResultValues, TaskResults, group_items
from clwfbench.reports.analysis.results import Results
from clwfbench.reports.analysis.selection import get_custom_metric_names
from clwfbench.reports.analysis.sweeps import build_sample_curve, build_step_curve
from clwfbench.reports.build import PAGE_FILE_NAME, Report
from clwfbench.reports.page.rendering import render_page
from clwfbench.reports.plots.registry import list_all_plots
from clwfbench.reports.plots.thumbnails import ThumbnailRenderer
from clwfbench.reports.text import encode_text

ACCURACY_COLUMNS = [*METRIC_NAMES, *VALIDATION_METRIC_NAMES]
TRAINING_TIME_COLUMNS = ["train_seconds", "train_cpu_seconds"]
DEVICE_COST_COLUMNS = [*TRAINING_TIME_COLUMNS, "sample_seconds", "sample_cpu_seconds", "peak_memory_mb"]
VARIANT_PARAMS = ["dataset", "pattern", "ratio", "method", "network", "updates", "trainer", "side", "units"]
ROW_PARAMS = ["trial", "steps", "samples", "targets", "role", "device", "mask_hash", "data_hash"]
CODE_PARAMS = ["precision", "code_version"]
SWEEP_PLOT_KINDS = ("steps", "seconds", "samples")
MAX_KEY_LENGTH = 200
MAX_PARAM_LENGTH = 500
PRIVATE_FILES_NOTICE = "Plots of the data's values, and tracebacks, were not sent to this server."
LoggedValue = tuple[str, float, int]  # A metric's key, its value and its step.
FileLoader = Callable[[bool], dict[str, bytes]]  # Takes whether to include the files that show private data.


def _load_no_files(include_private: bool) -> dict[str, bytes]:
    return {}


@dataclass
class RunSpec:
    """One MLflow run.

    Attributes:
        key: A run replaces the stored one with the same key.
        load_files: Returns its artifacts by name. They are rendered only if the run is sent.
        has_private_files: Whether some artifact shows the values of a user's data.
        content_hash: Covers whatever else distinguishes it from an earlier run with its key.
    """

    key: str
    name: str
    params: dict[str, str]
    metrics: list[LoggedValue]
    load_files: FileLoader = _load_no_files
    has_private_files: bool = False
    error: str = ""
    content_hash: str = ""
    children: list["RunSpec"] = field(default_factory=list)

    @property
    def seconds(self) -> float:
        """The time of its training and sampling, or of its children's. The points of a sweep share one training."""
        metrics = [metric for run in self.children or [self] for metric in run.metrics]
        training_times = {value for name, value, _ in metrics if name == "train_seconds"}
        return sum(training_times) + sum(value for name, value, _ in metrics if name in ("sample_seconds", "seconds"))

    @cached_property
    def version(self) -> str:
        return compute_key(self.key, self.params, self.metrics, self.error, self.content_hash)

    def list_runs(self) -> list["RunSpec"]:
        """Return this run and its children."""
        return [self, *self.children]


def format_mlflow_key(name: str) -> str:
    """Return `name` with only the characters that MLflow accepts in a key on every platform."""
    return re.sub(r"[^\w .\-/]", "_", name, flags=re.ASCII).replace("..", "_").strip("/. ")[:MAX_KEY_LENGTH]


def build_metric_keys(names: Sequence[str]) -> dict[str, str]:
    """Return a distinct MLflow key for each of `names`. Names that sanitize to the same key get a hash."""
    counts = Counter(map(format_mlflow_key, names))
    return {
        name: key if counts[key := format_mlflow_key(name)] == 1 else f"{key}_{compute_key(name)[:6]}" for name in names
    }


def _format_params(values: Mapping[str, Any]) -> dict[str, str]:
    return {
        format_mlflow_key(name): escape_surrogates(str(value))[:MAX_PARAM_LENGTH]
        for name, value in values.items()
        if value not in (None, "")
    }


def _is_finite(value: float | None) -> bool:
    return value is not None and math.isfinite(value)


class _RowRunBuilder:
    """Builds the runs of result rows."""

    def __init__(self, results: Results, report: Report) -> None:
        self.results = results
        self.report = report
        columns = [
            *ACCURACY_COLUMNS,
            "nfe",
            *DEVICE_COST_COLUMNS,
            "parameter_count",
            *get_custom_metric_names(results.rows),
        ]
        self.metric_keys = build_metric_keys(columns)
        self.plot_requests = list_all_plots(results)
        self.get_renderer = lru_cache(maxsize=8)(lambda key, title: ThumbnailRenderer(results.windows[key], title))

    def compute_means(self, rows: Sequence[ResultValues], suffix: str = "", step: int = 0) -> list[LoggedValue]:
        """Return the mean of each metric. Costs count only on one device, and a sweep has no training time."""
        has_one_device = len({(row["device"], row["train_device"], row["shared_device"]) for row in rows}) == 1
        omitted = [*([] if has_one_device else DEVICE_COST_COLUMNS), *(TRAINING_TIME_COLUMNS if suffix else [])]
        values = {
            key: [row[name] for row in rows if _is_finite(row[name])]
            for name, key in self.metric_keys.items()
            if name not in omitted
        }
        return [(key + suffix, sum(items) / len(items), step) for key, items in values.items() if items]

    def load_row_files(self, task: TaskResults, row: ResultValues, include_private: bool) -> dict[str, bytes]:
        if not (include_private or task.public_dataset):
            return {}
        if traceback := self.results.tracebacks.get(row["key"]):
            return {"traceback.txt": encode_text(traceback)}
        return {
            "imputation.png": self.get_renderer(row["task"], task.label).render_png(
                self.results.evaluations[row["key"]]
            )
        }

    def build_row_run(self, task: TaskResults, row: ResultValues) -> RunSpec:
        evaluation = self.results.evaluations.get(row["key"])
        metadata = evaluation.metadata if evaluation else {}
        params = metadata.get("settings", {}) | {name: row[name] for name in (*VARIANT_PARAMS, *ROW_PARAMS)}
        params |= {name: row[name] for name in CODE_PARAMS if row[name]}
        for section, prefix in ("chosen", "chosen_"), ("versions", "version_"):
            params |= {prefix + name: value for name, value in metadata.get(section, {}).items()}
        is_sweep = row["role"] == "sweep"
        name = f"{row['variant'].name} trial {row['trial']}, {task.name}"
        key = compute_key(row["key"], row["samples"] if is_sweep else 0)
        run = RunSpec(key, name, _format_params(params), self.compute_means([row]), error=row["error"])
        if is_sweep:
            run.name += f", {row['steps']} steps" * (row["steps"] is not None) + f", {row['samples']} samples"
            return run
        for curve, points in metadata.get("curves", {}).items():
            run.metrics += [
                (format_mlflow_key(curve), value, int(update)) for update, value in points if _is_finite(value)
            ]
        is_plotted = (
            evaluation
            and row["task"] in self.results.windows
            and (row["trial"] == 0 or not self.results.has_many_tasks)
        )
        if is_plotted or self.results.tracebacks.get(row["key"]):
            run.load_files = partial(self.load_row_files, task, row)
            run.has_private_files = task.public_dataset is None
        return run

    def load_sweep_files(self, task: TaskResults, include_private: bool) -> dict[str, bytes]:
        index = self.results.tasks.index(task)
        names = [
            f"{item.name}.png"
            for item in self.plot_requests
            if item.task_index == index and item.kind in SWEEP_PLOT_KINDS
        ]
        return {name: self.report.files[name] for name in names if name in self.report.files}

    def build_parent_run(self, task: TaskResults, rows: list[ResultValues], children: list[RunSpec]) -> RunSpec:
        first = rows[0]
        finished = [row for row in rows if row["status"] == "ok"]
        params = {name: first[name] for name in VARIANT_PARAMS} | {"role": f"{first['role']} summary"}
        # Stored keys were computed with NaN for a blank ratio.
        key = compute_key(
            first["data_hash"],
            params | {"ratio": math.nan if first["ratio"] is None else first["ratio"]},
            first["config"],
        )
        params |= {name: first[name] for name in CODE_PARAMS}
        if first["role"] == "main":
            params |= {"steps": first["steps"], "samples": first["samples"], "trials": len(finished)}
            key = compute_key(key, first["steps"], first["samples"])
            name = f"{first['configuration'].name} mean of {len(finished)}, {task.name}"
            return RunSpec(key, name, _format_params(params), self.compute_means(finished), children=children)
        parent = RunSpec(
            key, f"{first['variant'].name} sweep, {task.name}", _format_params(params), [], children=children
        )
        if sweep := task.sweeps.get(first["variant"]):
            # MLflow shows a metric's value at its last step, so curves get keys of their own.
            for axis, curve in ("steps", build_step_curve(sweep)), ("samples", build_sample_curve(sweep)):
                for count, trials in curve.items():
                    parent.metrics += self.compute_means(trials.rows, f"_by_{axis}", count)
            parent.load_files = partial(self.load_sweep_files, task)
        return parent

    def iterate_runs(self) -> Iterator[RunSpec]:
        for task in self.results.tasks:
            rows = (row for row in task.rows if row["status"] != "missing")
            for group in group_items(
                rows, lambda row: (row["role"], row["configuration" if row["role"] == "main" else "variant"])
            ).values():
                children = [self.build_row_run(task, row) for row in group]
                yield children[0] if len(children) == 1 else self.build_parent_run(task, group, children)


def _build_search_run(key: str, search: dict[str, Any]) -> RunSpec:
    """Return a parent with the best candidate's values, and a child for each. They count from 1, as in the terminal."""
    children = []
    for index, candidate in enumerate(search["tried"]):
        is_best = index == search["best"]
        params = {"method": search["method"], "role": "candidate", "candidate": index + 1, "best": str(is_best).lower()}
        metrics = [
            (name, float(candidate[name]), 0)
            for name in (*VALIDATION_METRIC_NAMES, "seconds")
            if _is_finite(candidate.get(name))
        ]
        # The run list shows only the start of a name.
        name = f"#{index + 1}{' (best)' * is_best} {search['method']} candidate, {search['about']}"
        children.append(
            RunSpec(
                compute_key(key, index),
                name,
                _format_params(candidate["settings"] | params),
                metrics,
                error=escape_surrogates(candidate.get("error", "")),
            )
        )
    best = children[search["best"]]
    params = {name: value for name, value in best.params.items() if name != "best"} | {
        "role": "tuning",
        "candidates": str(len(children)),
    }
    name = f"{search['method']} tuning (best: #{search['best'] + 1}), {search['about']}"
    return RunSpec(key, name, params, best.metrics, children=children)


def _build_report_run(results: Results | None, report: Report) -> RunSpec:
    is_private = results is not None and not all(task.public_dataset for task in results.tasks)

    def load_files(include_private: bool) -> dict[str, bytes]:
        content = report.content
        if is_private and not include_private:
            plots = {
                heading: [plot for plot in group if not plot.shows_data] for heading, group in content.plots.items()
            }
            content = replace(content, plots=plots, tracebacks=[], notices=[*content.notices, PRIVATE_FILES_NOTICE])
        files = {name: data for name, data in report.files.items() if name.endswith((".md", ".csv", ".bib"))}
        files |= {f"{plot.name}.png": plot.files["png"] for group in content.plots.values() for plot in group}
        return files | {PAGE_FILE_NAME: encode_text(render_page(content, has_file_links=False))}

    content_hash = hashlib.sha256(report.files[PAGE_FILE_NAME]).hexdigest()
    return RunSpec("report", "report", {"role": "report"}, [], load_files, is_private, content_hash=content_hash)


def build_run_specs(results: Results | None, report: Report, searches: dict[str, dict[str, Any]]) -> list[RunSpec]:
    """Return the top-level runs, in the order of the tables.

    Args:
        results: All rows of the directory, or None if it has none.
        report: Its report.
        searches: The metadata of its searches, by key.
    """
    row_runs = _RowRunBuilder(results, report).iterate_runs() if results else []
    return [
        _build_report_run(results, report),
        *row_runs,
        *(_build_search_run(key, search) for key, search in searches.items()),
    ]
