"""Result rows, result directories and a cheap generative method, for the tests of reports and MLflow."""

import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
from support import run_inline

from clwfbench.bench.results.rows import normalize_results
from clwfbench.reports.analysis.results import Results
from clwfbench.reports.analysis.sums import WindowSums
from clwfbench.reports.build import build_tables
from clwfbench.reports.options import ReportOptions
from clwfbench.reports.published import read_resource_rows

DATA_HASHES = {row["dataset"]: row["data_hash"] for row in read_resource_rows("datasets.csv")}
SPECIAL_TEXT = r"=1+1 <b>&amp; 50% $x_1$ \input{a} |µé 温 [#]"


def make_row(method, trial, mae, task=("pm25", "file", None), **columns):
    """A finished row whose metrics all equal `mae`. A built-in data set's name gives it that data set's hash."""
    dataset, pattern, ratio = task
    row = {"dataset": dataset, "pattern": pattern, "ratio": ratio, "data_hash": DATA_HASHES.get(dataset, "own")}
    row |= {
        "units": "z units",
        "targets": 100,
        "mask_hash": f"mask{trial}",
        "samples": 50,
        "status": "ok",
        "role": "main",
    }
    row |= {"method": method, "implementation": method, "config": method, "trial": trial}
    row |= {"device": "cpu", "train_device": "cpu", "train_seconds": 1.0}
    row |= dict.fromkeys(("mae", "rmse", "crps", "coverage_90", "sample_seconds"), mae)
    row |= columns
    return {"key": f"{row['config']} {task} {trial} {row.get('steps')}"} | row


def make_results(rows, user_methods=(), sums=None, **options):
    frame = normalize_results(pd.DataFrame(rows))
    frame["is_user_method"] = frame["method"].isin(user_methods)
    return Results(frame, ReportOptions(**options), sums=sums or {})


def make_windowed_results(errors, **options):
    """Results with window sums. `errors` has each method's errors as (trials, windows), with one target a window."""
    rows, sums = [], {}
    for method, by_trial in errors.items():
        for trial, values in enumerate(by_trial):
            rows.append(make_row(method, trial, values.mean()))
            sums[rows[-1]["key"]] = WindowSums.from_array(np.stack([np.ones_like(values), values, values], 1), 0)
    return make_results(rows, sums=sums, **options)


def get_tables(results):
    return {table.name: table for table in build_tables(results)}


def get_texts(table):
    return [[cell.text for cell in row] for row in table.rows]


def get_column(table, heading, key="Method"):
    """The cells of a column, by the text of the column `key`."""
    return {row[table.headings.index(key)].text: row[table.headings.index(heading)] for row in table.rows}


def query_database(directory, sql):
    with closing(sqlite3.connect(directory / "mlflow.db")) as database, database:
        return database.execute(sql).fetchall()


def list_run_names(directory, experiment_id=1):
    sql = f"select name from runs where lifecycle_stage = 'active' and experiment_id = {experiment_id}"
    return sorted(name for (name,) in query_database(directory, sql))


def publish_in_process(monkeypatch, draw_plots=False):
    """Run jobs and reports in this process. Plots take most of a report's time, so they are left out by default."""
    from clwfbench.bench.execution import executors

    monkeypatch.setattr(executors, "ProcessExecutor", executors.InlineExecutor)
    monkeypatch.setattr("clwfbench.bench.api.report.run_in_subprocess", run_inline)
    if not draw_plots:
        monkeypatch.setattr("clwfbench.reports.plots.registry.render_plots", lambda *arguments: {})


class NoisyMean:
    """The training mean plus noise, which shrinks with the number of steps. A negative `width` raises an error."""

    sampling_settings = ("steps",)

    def __init__(self, runtime, width: float = 1.0, steps: int = 2):
        self.monitor = runtime.monitor
        self.width = width
        self.steps = steps

    def fit(self, train, validation):
        if self.width < 0:
            raise RuntimeError("negative <b>width \udc80")
        self.moments = np.stack([np.nanmean(train.rows, 0), np.nanstd(train.rows, 0)])
        self.monitor.curve("training/loss", [(1, 2.0), (2, 1.0)])

    def state(self):
        return {"moments": self.moments}

    def restore(self, state):
        self.moments = np.asarray(state["moments"])

    def sample(self, given, count, seed):
        noise = np.random.default_rng(seed).normal(size=(count, *given.shape))
        return np.where(np.isnan(given), self.moments[0] + self.width / self.steps * self.moments[1] * noise, given)
