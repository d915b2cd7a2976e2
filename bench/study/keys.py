"""The hashes that identify tasks, checkpoints and results."""

import hashlib
import json
from typing import Any

from clwfbench.datasets.core.labels import parse_pattern_label
from clwfbench.datasets.core.task import Task


def compute_key(*components: Any) -> str:
    """Return 20 hexadecimal digits of the SHA-256 of `components` as JSON."""
    return hashlib.sha256(json.dumps(components, sort_keys=True, default=str).encode()).hexdigest()[:20]


def compute_task_key(task: Task) -> str:
    """Return the key of the data and the test masks. Trials with the same masks share it."""
    return compute_key(task.dataset.name, task.dataset.data_hash, task.dataset.features, task.test_hash)


def get_export_name(task: Task) -> str:
    """Return the name of the task's exported directory and of its predictions file, `KEY-TRIAL`.

    A training pattern changes the exported files but not the test masks, so it adds a hash of its own.
    """
    name = f"{compute_task_key(task)}-{task.trial}"
    return f"{name}-{task.training_hash[:8]}" if parse_pattern_label(task.pattern)[1] else name
