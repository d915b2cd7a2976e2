"""The time and memory of `impute` at its defaults, through the command and through Python."""

import contextlib
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import psutil
import pyarrow
from pyarrow import csv, parquet
from scipy import signal

from clwfbench.bench.speed.workloads import BenchmarkConfig

HEADINGS = ["Rows", "Columns", "Through", "Seconds", "Peak memory, all processes (GB)"]
COMMAND = "the command, CSV to CSV"
PYTHON = "Python, frame to frame"
# Rows, columns and interfaces. The last two show how the time grows with the column count.
CASES = (
    (10_000, 10, (COMMAND, PYTHON)),
    (1_000_000, 50, (COMMAND, PYTHON)),
    (3000, 30, (COMMAND,)),
    (3000, 300, (COMMAND,)),
)
FACTOR_COUNT = 6
STEPS_PER_DAY = 144
PROGRAM = """
import sys, pandas, pyarrow
from clwfbench.bench import impute
frame = pandas.read_parquet(sys.argv[1])
pyarrow.default_memory_pool().release_unused()
assert impute(frame, device=sys.argv[2], quiet=True).notna().all(axis=None)
"""


def generate_sensor_table(row_count: int, column_count: int) -> pyarrow.Table:
    """Return readings every ten minutes that share slow factors and a daily cycle, with one meter and one outlier.

    5% are missing: half as single cells, and half in gaps of up to a day.
    """
    rng = np.random.default_rng(0)
    steps = np.arange(row_count)
    factors = signal.lfilter([0.2], [1, -0.98], rng.standard_normal((FACTOR_COUNT, row_count)))
    columns = {"time": np.datetime64("2005-01-01T00:00:00") + 600 * steps}
    for index in range(column_count):
        cycle = np.sin(2 * np.pi * (steps / STEPS_PER_DAY + rng.random()))
        values = 20 + rng.standard_normal(FACTOR_COUNT) @ factors + cycle + 0.2 * rng.standard_normal(row_count)
        missing_mask = rng.random(row_count) < 0.025
        for start in rng.integers(row_count, size=round(0.025 * row_count / (STEPS_PER_DAY / 2))):
            missing_mask[start : start + rng.integers(2, STEPS_PER_DAY + 1)] = True
        if index == 0:
            values = np.abs(values).cumsum()
        if index == 1:
            values[row_count // 3] = 54_321.5
        columns[f"sensor_{index}"] = pyarrow.array(values.round(2), mask=missing_mask)
    return pyarrow.table(columns)


def measure_command(command: Sequence[str]) -> tuple[float, float]:
    """Return the seconds that `command` takes, and the peak resident bytes of it and its children together."""
    with tempfile.TemporaryFile() as log:
        start = time.perf_counter()
        peak_bytes = 0
        process = psutil.Popen(command, stdout=log, stderr=subprocess.STDOUT)
        try:
            while process.poll() is None:
                with contextlib.suppress(psutil.NoSuchProcess):
                    processes = (process, *process.children(recursive=True))
                    peak_bytes = max(peak_bytes, sum(member.memory_info().rss for member in processes))
                time.sleep(0.05)
        finally:
            if process.poll() is None:
                process.kill()
        if process.returncode:
            log.seek(0)
            raise OSError(f"impute failed: {log.read().decode(errors='replace')[-2000:]}")
        return time.perf_counter() - start, peak_bytes


def measure_imputation(config: BenchmarkConfig) -> Iterator[list[str]]:
    """Yield a row for each of CASES and its interfaces."""
    for row_count, column_count, interfaces in CASES:
        with tempfile.TemporaryDirectory() as directory:
            csv_path, parquet_path, output_path = (str(Path(directory, n)) for n in ("in.csv", "in.parquet", "out.csv"))
            table = generate_sensor_table(row_count, column_count)
            csv.write_csv(table, csv_path)
            parquet.write_table(table, parquet_path)
            del table
            arguments = {
                COMMAND: [
                    "-m",
                    "clwfbench.bench.cli",
                    "impute",
                    csv_path,
                    "-o",
                    output_path,
                    "--device",
                    config.device,
                ],
                PYTHON: ["-c", PROGRAM, parquet_path, config.device],
            }
            for interface in interfaces:
                seconds, peak_bytes = measure_command([sys.executable, "-P", *arguments[interface]])
                yield [f"{row_count:,}", str(column_count), interface, f"{seconds:.0f}", f"{peak_bytes / 1e9:.2f}"]
