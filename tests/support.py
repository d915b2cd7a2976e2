"""Small data, and short ways to make methods and run commands."""

import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

from clwfbench.datasets.core.windows import MaskedWindows, TrainingData
from clwfbench.methods.variants import build_variant

ROOT = Path(__file__).parent.parent
COMMAND = [sys.executable, "-P", "-m", "clwfbench.bench.cli"]
COSTS = ["train_seconds", "sample_seconds", "peak_memory_mb", "shared_device"]
COSTS += ["train_cpu_seconds", "sample_cpu_seconds", "created_at"]


def make_method(name, runtime=None, **settings):
    return build_variant(name, **settings).build_method(runtime)


def make_windows(count, seed, length=8, features=4):
    rng = np.random.default_rng(seed)
    values = 20 + 3 * np.arange(features) + rng.normal(size=(count, length, features)).cumsum(1)
    return np.where(rng.random(values.shape) < 0.15, np.nan, values)


def make_inputs(change=lambda values: values):
    """Training and validation data, and windows to fill."""
    train, truth, given = (change(make_windows(count, count)) for count in (24, 5, 3))
    hidden = np.random.default_rng(0).random(truth.shape) < 0.3
    training = TrainingData(train.reshape(-1, train.shape[2]), np.arange(len(train)) * train.shape[1], train.shape[1])
    return training, MaskedWindows.from_ground_truth(np.where(hidden, np.nan, truth), truth), given


def make_sensor_table(rows=240, gaps=0.1):
    """An hourly table of three related columns."""
    rng, hours = np.random.default_rng(0), np.arange(rows)
    wave = np.sin(hours / 5) + rng.normal(0, 0.05, rows)
    frame = pd.DataFrame({"a": 1500 + 400 * wave, "b": 3 * wave, "c": 20 + np.cos(hours / 9)}).round(2)
    frame = frame.mask(rng.random(frame.shape) < gaps)
    frame.insert(0, "time", pd.date_range("2024-03-08", periods=rows, freq="h"))
    return frame


def write_small_study(directory):
    """Write a study of `mean` and `linear` on one small table, and return its path."""
    make_sensor_table().to_csv(directory / "table.csv", index=False)
    path = directory / "study.toml"
    path.write_text('methods = ["mean", "linear"]\n[[data]]\nfile = "table.csv"\npattern = "point"\nwindow = 12\n')
    return path


def get_modification_times(directory):
    return {path: path.stat().st_mtime_ns for path in directory.rglob("*")}


def wait_until(predicate, timeout=60):
    deadline = time.monotonic() + timeout
    while not predicate():
        assert time.monotonic() < deadline, f"the condition did not hold within {timeout} s"
        time.sleep(0.02)


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def invoke_cli(*words):
    """Run a command in this process. An exception that the command does not handle is raised."""
    from typer.testing import CliRunner

    from clwfbench.bench.cli import app

    return CliRunner().invoke(app, [str(word) for word in words], catch_exceptions=False)


def run_inline(function, *arguments, threads):
    events = []
    function(*arguments, events.append)
    return events


def build_environment(**more):
    paths = filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")])
    return os.environ | {"PYTHONPATH": os.pathsep.join(paths)} | more


def run_cli(*words, cwd=None, **variables):
    command = [*COMMAND, *map(str, words)]
    return subprocess.run(command, cwd=cwd, env=build_environment(**variables), capture_output=True, text=True)


def assert_same_metrics(first, second):
    pd.testing.assert_frame_equal(first.drop(columns=COSTS), second.drop(columns=COSTS), check_exact=True)
