"""Run the parts of the benchmark, and show their tables."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

from clwfbench.bench.evaluation.cost import describe_hardware, get_package_versions
from clwfbench.bench.execution.devices import resolve_device
from clwfbench.bench.execution.display import Display, print_table
from clwfbench.bench.execution.events import Emit
from clwfbench.bench.execution.worker import count_available_threads, run_in_subprocess
from clwfbench.bench.study.schema import StudyError, validate_config
from clwfbench.datasets.core.errors import suggest_name
from clwfbench.datasets.core.files import write_atomically
from clwfbench.methods.generative.schemas import GENERATIVE_SCHEMA
from clwfbench.reports.tables.formats import Cell, ReportTable, as_markdown


@dataclass(frozen=True)
class BenchmarkPart:
    """`function` of `module` maps a `BenchmarkConfig` to rows under the module's HEADINGS."""

    title: str
    module: str
    function: str
    accepts_settings: bool = True
    extrapolates: bool = False


PARTS = {
    "network": BenchmarkPart("The networks against PyPOTS", "networks", "measure_networks", extrapolates=True),
    "precision": BenchmarkPart("Metrics of the paper network in both precisions", "precision", "compare_precisions"),
    "goal": BenchmarkPart(
        "Time to the paper's accuracy", "time_to_accuracy", "measure_time_to_accuracy", extrapolates=True
    ),
    "race": BenchmarkPart(
        "Time to the validation error of a short PyPOTS run", "time_to_baseline", "measure_time_to_baseline"
    ),
    "jobs": BenchmarkPart("Concurrent compact jobs on one device", "concurrency", "measure_concurrency"),
    "plumbing": BenchmarkPart("Overheads of the harness", "overheads", "measure_overheads"),
    "workflow": BenchmarkPart("Overheads of repeated runs", "workflow", "measure_workflow", accepts_settings=False),
    "scaling": BenchmarkPart("Sampling compact clwf at ten times the size", "overheads", "measure_scaling"),
    "filling": BenchmarkPart("Imputing tables", "imputation", "measure_imputation", accepts_settings=False),
    "accuracy": BenchmarkPart(
        "Error of impute over that of linear interpolation", "imputation_accuracy", "measure_accuracy", False
    ),
}
EXTRAPOLATION_NOTE = (
    "* Extrapolated from single updates and steps to CSDI's recipe: 60,600 updates, and 50 steps × 50 samples."
)


def _measure_part(
    name: str, settings: Mapping[str, Any], device: str, data_directory: Path | None, round_count: int, emit: Emit
) -> None:
    from clwfbench.bench.speed.workloads import BenchmarkConfig

    part = PARTS[name]
    module = import_module(f"clwfbench.bench.speed.{part.module}")
    config = BenchmarkConfig(device, round_count, settings if part.accepts_settings else {}, data_directory)
    rows = [[Cell(text) for text in row] for row in getattr(module, part.function)(config)]
    versions = get_package_versions()
    overrides = "".join(f", {key}={value}" for key, value in config.settings.items())
    notes = [f"{describe_hardware(device, count_available_threads())}, torch {versions['torch']}{overrides}."]
    if part.extrapolates:
        notes.append(f"PyPOTS {versions['pypots']}. Single updates and steps are medians of {round_count} rounds.")
        notes.append(EXTRAPOLATION_NOTE)
    emit(ReportTable(name, part.title, [("", heading) for heading in module.HEADINGS], [rows], notes))


def run_benchmark(
    part_names: Sequence[str],
    settings: Mapping[str, Any],
    device: str,
    data_directory: Path | None,
    round_count: int,
    output_path: Path | None,
) -> None:
    """Measure each named part, or all, in a process of its own. Print its table, and add it to `output_path`."""
    part_names = part_names or list(PARTS)
    for name in set(part_names) - set(PARTS):
        raise StudyError(f"the benchmark has no part {name!r}{suggest_name(name, PARTS)}")
    if settings and not any(PARTS[name].accepts_settings for name in part_names):
        raise StudyError(f"the part {part_names[0]} times the default settings, and takes no --set")
    if {"updates", "epochs"} & settings.keys() and set(part_names) == {"race"}:
        raise StudyError("the part race chooses its own numbers of updates, and takes no --set updates or epochs")
    validate_config(GENERATIVE_SCHEMA.get_settings_class(), settings, "settings")
    device = resolve_device(device)
    tables = []
    for name in part_names:
        Display().log(f"Measuring: {PARTS[name].title}")
        arguments = name, settings, device, data_directory, round_count
        (table,) = run_in_subprocess(_measure_part, *arguments, threads=count_available_threads())
        print_table(table)
        tables.append(as_markdown(table))
        if output_path:
            write_atomically(output_path, "\n".join(tables).encode())
