"""The type of one row. Workers import this module, so it does not import pandas."""

from dataclasses import dataclass, field
from typing import Any

Row = dict[str, Any]  # A `ResultRow` as it is stored.


@dataclass(frozen=True, kw_only=True)
class ResultRow:
    """One row. The fields define the order and types of the columns, which docs/protocol.md describes."""

    dataset: str
    pattern: str
    ratio: float | None
    method: str
    network: str | None
    trial: int
    steps: int | None
    samples: int
    targets: int
    mask_hash: str
    metrics: dict[str, float] = field(default_factory=dict)  # One column for each.
    nfe: int | None = None
    parameter_count: int | None = None
    precision: str | None = None
    train_seconds: float | None = None
    sample_seconds: float | None = None
    train_cpu_seconds: float | None = None
    sample_cpu_seconds: float | None = None
    peak_memory_mb: float | None = None
    device: str | None = None
    train_device: str | None = None
    threads: int | None = None
    shared_device: bool = False
    status: str = "missing"  # Or "ok" or "failed".
    error: str | None = None
    role: str
    updates: int | None
    trainer: str | None
    side: str
    units: str
    settings: str
    config: str
    implementation: str
    code_version: str
    created_at: str | None = None
    data_hash: str
    task: str
    key: str

    def to_dict(self) -> Row:
        """Return the row as it is stored, with one item for each metric."""
        return {name: value for name, value in vars(self).items() if name != "metrics"} | self.metrics


def escape_surrogates(text: str) -> str:
    """Return `text` with backslash escapes for lone surrogates, which UTF-8 cannot encode."""
    return text.encode(errors="backslashreplace").decode()
