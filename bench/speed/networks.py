"""The networks against PyPOTS's, on generated data of several shapes."""

from collections.abc import Iterator

from clwfbench.bench.speed.workloads import (
    RECIPE_EVALUATIONS,
    BenchmarkConfig,
    build_paper_workloads,
    build_pypots_workloads,
    choose_batch_size,
    generate_data,
)
from clwfbench.datasets.core.windows import MaskedWindows

SHAPES = {"PM2.5": (36, 36), "PhysioNet": (35, 48), "long": (7, 96), "wide": (200, 24)}  # Features, time steps.
HEADINGS = ["Workload", "Features × steps", "PyPOTS CSDI", "clwfbench", "Ratio"]


def _format_milliseconds(seconds: float) -> str:
    """With at least three significant digits."""
    return f"{1000 * seconds:,.1f} ms" if seconds >= 0.01 else f"{1000 * seconds:#.3g} ms"


def _measure_shape(config: BenchmarkConfig, name: str) -> Iterator[list[str]]:
    feature_count, window_length = SHAPES[name]
    window_count = 8 if config.device == "cpu" else 64
    data = generate_data(feature_count, window_length, 2 * window_count)
    windows = data.pick(slice(window_count))
    clwf = config.build_method("clwf", updates=1, s0=0.001)
    clwf.fit(data, MaskedWindows.from_ground_truth(windows, data.pick(slice(window_count, None))))
    workloads = build_pypots_workloads(config, data) | build_paper_workloads(config, data)
    workloads["compact"] = lambda: clwf.sample(windows, 50, 0), window_count
    seconds = config.measure_median_seconds(workloads)
    update_label = f"paper network, an update of {choose_batch_size(data)} windows"
    for label, baseline_seconds, our_seconds, mark in (
        (update_label, seconds["PyPOTS update"], seconds["paper update"], ""),
        ("paper network, a window and step", seconds["PyPOTS step"], seconds["paper step"], ""),
        ("compact clwf, a window's 50 samples", seconds["PyPOTS step"] * RECIPE_EVALUATIONS, seconds["compact"], "*"),
    ):
        yield [
            label,
            f"{feature_count} × {window_length} ({name})",
            _format_milliseconds(baseline_seconds) + mark,
            _format_milliseconds(our_seconds),
            f"{baseline_seconds / our_seconds:,.1f}{mark}",
        ]


def measure_networks(config: BenchmarkConfig) -> Iterator[list[str]]:
    for name in SHAPES:
        yield from _measure_shape(config, name)
