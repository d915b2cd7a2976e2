"""Commands that are killed, interrupted or timed out, in real processes."""

import os
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import pandas as pd
import pytest
from support import assert_same_metrics, build_environment, get_modification_times, is_running, run_cli, wait_until

from clwfbench.bench import run
from clwfbench.bench.execution import scheduler
from clwfbench.bench.results.store import Store

pytestmark = pytest.mark.skipif(os.name != "posix", reason="it needs POSIX signals")
METHODS = """
import multiprocessing, os, signal, subprocess, sys, time
import numpy as np
from own_methods import Noisy


def write_pids(*pids):
    with open("pids", "a") as file:
        print(os.getpid(), *pids, file=file)


class Silent(Noisy):
    def fit(self, train, validation):
        write_pids(subprocess.Popen([sys.executable, "-S", "-c", "import time; time.sleep(60)"]).pid)
        time.sleep(60)


class KilledWithPool(Noisy):
    def fit(self, train, validation):
        pool = multiprocessing.get_context("fork").Pool(1)
        write_pids(pool.apply(os.getpid))
        os.kill(os.getpid(), signal.SIGKILL)


class Resumable(Noisy):
    def __init__(self, runtime):
        super().__init__()
        self.monitor = runtime.monitor

    def fit(self, train, validation):
        total = (self.monitor.kept("training") or {"total": np.zeros(2)})["total"].copy()
        while total[0] < 3:
            total += [1, np.sqrt(total[0])]
            self.monitor.keep("training", {"total": total})
            with open("updates", "a") as file:
                print(int(total[0]), file=file)
            time.sleep(float(os.environ.get("UPDATE_SECONDS", 0)))
        self.mean = total[1]
"""


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    (tmp_path / "process_methods.py").write_text(METHODS)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("process_methods", None)


def start_command(study, *words, **variables):
    program = (
        "from clwfbench.bench import cli; from clwfbench.bench.execution import job; "
        "job.CHECKPOINT_SECONDS = 0; cli.app()"
    )
    command = [sys.executable, "-P", "-c", program, "run", study, "--out=out", "--device=cpu", "--no-report", *words]
    return subprocess.Popen(command, env=build_environment(**variables), stderr=subprocess.PIPE, text=True)


def read_numbers(name):
    if not os.path.exists(name):
        return []
    with open(name) as file:
        return [int(word) for word in file.read().split()]


def has_started():
    return bool(read_numbers("pids"))


def wait_for_process_trees():
    wait_until(lambda: not any(map(is_running, read_numbers("pids"))), timeout=10)


def test_killed_and_interrupted_runs_resume_to_the_rows_of_an_uninterrupted_one(tmp_path, small_study, in_process):
    methods = ["mean", "process_methods:Resumable"]
    out = tmp_path / "out"
    results = []
    for update, (signal_number, status) in enumerate([(signal.SIGKILL, -9), (signal.SIGINT, 130)], 1):
        with start_command(small_study, "--methods", ",".join(methods), UPDATE_SECONDS="60") as process:

            def has_saved_checkpoint(update=update):
                assert process.poll() is None
                checkpoints = [Store(out).get_record("partials", key) for key in Store(out).list_keys("partials")]
                totals = [checkpoint.arrays["training/total"][0] for checkpoint in checkpoints]
                return totals == [update] and len(read_numbers("updates")) == update

            wait_until(has_saved_checkpoint)
            process.send_signal(signal_number)
            log = process.communicate(timeout=20)[1]  # The worker holds the pipe open until it ends.
        assert process.returncode == status
        assert "Traceback" not in log
        assert list(pd.read_csv(out / "results.csv")["method"]) == ["mean"]
        results.append(get_modification_times(out / "evaluations"))
    assert "the same command resumes" in log
    assert results[0] == results[1]
    assert list(Store(out).read_rows()["status"]) == ["ok", "missing"]
    resumed_rows = run(small_study, out, methods=methods, device="cpu").rows
    assert read_numbers("updates") == [1, 2, 3]
    assert_same_metrics(resumed_rows, run(small_study, "uninterrupted", methods=methods, device="cpu").rows)


@pytest.mark.parametrize(("signal_name", "status"), [("SIGINT", 130), ("SIGTERM", 130), ("SIGKILL", -9)])
def test_a_signal_stops_concurrent_silent_jobs_and_their_children(small_study, signal_name, status):
    with start_command(small_study, "--methods=process_methods:Silent", "--trials=2", "--jobs=2") as process:
        wait_until(lambda: len(read_numbers("pids")) == 4)
        process.send_signal(getattr(signal, signal_name))
        assert process.wait(timeout=10) == status
    wait_for_process_trees()
    assert set(Store("out").read_rows()["status"]) == {"missing"}


def test_the_time_limit_kills_a_job_that_saves_no_checkpoint(small_study, monkeypatch, capsys):
    read_clock = time.time
    monkeypatch.setattr(scheduler, "time", SimpleNamespace(time=lambda: read_clock() + 3600 * has_started()))
    result = run(small_study, "out", methods=["process_methods:Silent"], time_limit="25m", device="cpu")
    assert result.timed_out
    assert list(result.rows["status"]) == ["missing"]
    assert "it may be too short" in capsys.readouterr().err
    assert len(read_numbers("pids")) == 2
    wait_for_process_trees()


def test_a_killed_worker_with_a_child_fails_alone_without_optional_libraries(tmp_path, small_study):
    (tmp_path / "absent").mkdir()
    for name in "mlflow", "optuna", "ray", "matplotlib", "torch":
        (tmp_path / "absent" / f"{name}.py").write_text("raise ModuleNotFoundError")
    search_path = os.pathsep.join([str(tmp_path / "absent"), build_environment()["PYTHONPATH"]])
    words = "run", small_study, "--methods=process_methods:KilledWithPool,mean", "--device=cpu", "--no-report"
    result = run_cli(*words, PYTHONPATH=search_path)
    assert result.returncode == 1
    assert "killed by SIGKILL" in result.stderr
    assert list(Store("runs/study").read_rows()["status"]) == ["ok", "failed"]
    wait_for_process_trees()
