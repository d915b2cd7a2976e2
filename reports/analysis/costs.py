"""Which measured times may be compared."""

from collections import Counter
from collections.abc import Iterable

from clwfbench.reports.analysis.grouping import ResultValues


def get_cpu_seconds(row: ResultValues, phase: str) -> float | None:
    """Return the CPU time of `phase`, "train" or "sample", or None if other jobs may have inflated it.

    Threads that wait for each other on a busy machine consume CPU time, so a shared job counts only with one thread.
    """
    return row[f"{phase}_cpu_seconds"] if not row["shared_device"] or row["threads"] == 1 else None


def get_comparable_seconds(row: ResultValues, phase: str) -> float | None:
    """Return the wall-clock time of `phase`, or for a job that shared its device, `get_cpu_seconds`."""
    return get_cpu_seconds(row, phase) if row["shared_device"] else row[f"{phase}_seconds"]


def select_timing_device(rows: Iterable[ResultValues]) -> str | None:
    """Return the device with the most comparable sampling times in `rows`. Devices do not compare."""
    counts = Counter(row["device"] for row in rows if get_comparable_seconds(row, "sample") is not None)
    return max(counts, key=counts.__getitem__, default=None)


def describe_timing(rows: Iterable[ResultValues], device: str) -> str:
    """Return a note on the sampling times of `rows` that were measured on `device`."""
    rows = list(rows)
    timed = [row for row in rows if row["device"] == device and get_comparable_seconds(row, "sample") is not None]
    note = f"Seconds are for the whole test set, on {device}."
    if any(row["shared_device"] for row in timed):
        note += " For one-thread jobs that shared it, they are CPU time."
    if len(timed) < len(rows):
        note += " They leave out jobs that were not timed, shared the device, or ran on another."
    return note
