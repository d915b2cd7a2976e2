"""`remove`: delete the results of some methods from a result directory."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from clwfbench.bench.api import report as reporting
from clwfbench.bench.execution.display import Display
from clwfbench.bench.results.removal import remove_methods, select_rows
from clwfbench.bench.results.store import Store


def remove(
    folder: str | Path,
    *,
    methods: Sequence[str],
    dry_run: bool = False,
    report: bool = True,
    track: bool = True,
    quiet: bool = False,
) -> pd.DataFrame:
    """Delete all results of some methods, with their samples, searches and checkpoints.

    A checkpoint that a remaining result shares is kept.

    Args:
        folder: The result directory.
        methods: Names, as in the column `method` of results.csv.
        dry_run: Return the rows, and delete nothing.
        report: Rebuild the report and the MLflow runs afterwards.
        track: Update the MLflow runs with the report.
        quiet: Print no progress.

    Returns:
        The deleted rows, with the columns of results.csv.

    Example:
        >>> remove("runs/demo", methods=["my_module:MyImputer"])  # doctest: +SKIP
    """
    display = Display(quiet)
    store = Store.open_existing(Path(folder), display.log)
    if dry_run:
        return select_rows(store, methods)
    with store.acquire_lock():
        rows = select_rows(store, methods)
        remove_methods(store, set(rows["method"]))
        if report:
            reporting.publish(store, track, display)
    return rows
