"""The events that a job sends to the process that started it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from clwfbench.bench.results.records import Record, RecordKind

Emit = Callable[[Any], object]


@dataclass(frozen=True)
class Progress:
    text: str
    done: float
    total: float


@dataclass(frozen=True)
class SaveRecord:
    kind: RecordKind
    key: str
    record: Record


@dataclass(frozen=True)
class KeepAlive:
    """The worker holds a clean CUDA context, so the next job can skip the start-up."""
