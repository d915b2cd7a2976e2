"""Write a task as plain files, for a method in another language or environment. docs/export.md has the format."""

import io
import json
from pathlib import Path

import numpy as np

from clwfbench.bench.evaluation.sampling import split_into_batches
from clwfbench.bench.study.keys import get_export_name
from clwfbench.datasets.core.files import write_atomically
from clwfbench.datasets.core.task import Task

FORMAT = 1


def _convert_to_seconds(times: np.ndarray | None) -> np.ndarray | None:
    return None if times is None else (times - np.datetime64(0, "s")) / np.timedelta64(1, "s")


def write_task(task: Task, output_directory: Path, sample_count: int) -> Path:
    """Write all that a method would receive, and so no test target and no label. Return the task's directory.

    `sample_count` decides the calls of `sample` and their seeds, which task.json lists.
    """
    train, validation = task.fit_inputs
    directory = output_directory / get_export_name(task)
    arrays = {
        "train_rows": train.rows,
        "train_starts": train.starts,
        "train_donors": train.donors,
        "validation_given": validation.given,
        "validation_truth": validation.truth,
        "test_given": task.test.given,
        "train_times": _convert_to_seconds(train.times),
        "validation_times": _convert_to_seconds(validation.times),
        "test_times": _convert_to_seconds(task.test.times),
        "train_mean": train.mean,
        **train.feature_covariates,
    }
    for name, array in arrays.items():
        if array is not None:
            buffer = io.BytesIO()
            np.save(buffer, np.ascontiguousarray(array))
            write_atomically(directory / f"{name}.npy", buffer.getvalue())
    batches = split_into_batches(task.test.truth.shape, sample_count, task.trial)
    metadata = {
        "format": FORMAT,
        "answer": f"{directory.name}.npy",
        "dataset": task.dataset.name,
        "pattern": task.pattern,
        "ratio": task.ratio,
        "seed": task.trial,
        "length": train.length,
        "features": task.dataset.features,
        "samples": sample_count,
        "calls": [{"start": batch.start, "stop": batch.stop, "seed": seed} for batch, seed in batches],
    }
    # Written last, so that a directory with this file is complete.
    write_atomically(directory / "task.json", json.dumps(metadata, indent=1, ensure_ascii=False).encode())
    return directory
