"""The return value of `run`."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from clwfbench.bench.results.recording import build_planned_row
from clwfbench.bench.results.store import Store
from clwfbench.bench.study import plan

if TYPE_CHECKING:
    from clwfbench.reports.output import ReportOutput

ROW_LABEL_COLUMNS = ["dataset", "pattern", "ratio", "trial", "method"]
SUMMARY_COLUMNS = [*ROW_LABEL_COLUMNS, "steps", "samples", "mae", "rmse", "crps", "status"]


@dataclass(frozen=True)
class RunResult:
    """The result of `run`.

    Attributes:
        folder: The result directory.
        rows: The rows of this call's evaluations; the directory may hold more. `status` is "ok", "failed", or "missing"
            for an evaluation that has not run.
        failures: The failed rows, with the further column `traceback`.
        jobs: One row for each job, with what was cached before the call.
        report: The report's tables and page, or None if the call wrote no report.
        timed_out: Whether the call stopped at its `time_limit`.
    """

    folder: Path
    rows: pd.DataFrame
    failures: pd.DataFrame
    jobs: pd.DataFrame
    report: "ReportOutput | None" = None
    timed_out: bool = False

    @classmethod
    def from_store(cls, store: Store, evaluations: list[plan.Evaluation], jobs: pd.DataFrame) -> "RunResult":
        rows = store.read_rows([build_planned_row(evaluation) for evaluation in evaluations])
        failures = rows[rows["status"] == "failed"]
        return cls(store.directory, rows, failures.assign(traceback=failures["key"].map(store.read_traceback)), jobs)

    def _repr_html_(self) -> str:
        """In Jupyter: the report's headline tables, or else the rows; and any failures."""
        html = self.report._repr_html_() if self.report else self.rows[SUMMARY_COLUMNS].to_html(border=0, max_rows=60)
        failures = self.failures[[*ROW_LABEL_COLUMNS, "error"]]
        return html + (f"<p>Failed:</p>{failures.to_html(border=0, max_rows=20)}" if len(failures) else "")
