"""Workers: their errors, their standard input, their process trees and their CPU time."""

import errno
import os
import signal
import subprocess
import sys
import time
from contextlib import closing
from unittest.mock import Mock

import psutil
import pytest
from support import is_running, wait_until

from clwfbench.bench.evaluation.cost import Cost, measure_cost
from clwfbench.bench.execution import worker
from clwfbench.bench.execution.processes import ProcessTree
from clwfbench.bench.execution.worker import Worker, WorkerDied, run_in_subprocess, serialize_call

posix_only = pytest.mark.skipif(os.name != "posix", reason="it needs fork and POSIX signals")
SLEEP_COMMAND = [sys.executable, "-S", "-c", "import time; time.sleep(60)"]


@pytest.fixture(scope="module")
def call_in_worker():
    with closing(Worker(threads=1)) as shared_worker:
        yield lambda function: list(shared_worker.run_call(serialize_call(function)))


@pytest.mark.parametrize(
    "statement", ["breakpoint()", "input('?')", "import sys; sys.stdin.read()", "import pdb; pdb.set_trace(); pass"]
)
def test_waiting_for_a_terminal_fails_and_names_the_option(call_in_worker, statement):
    with pytest.raises((OSError, RuntimeError), match="--debug"):
        call_in_worker(lambda emit: exec(statement))


def test_an_exception_keeps_its_type_and_its_traceback(call_in_worker):
    def divide_by_zero(emit):
        return 1 / 0

    def raise_unpicklable(emit):
        raise KeyError(lambda: None)

    with pytest.raises(ZeroDivisionError) as caught:
        call_in_worker(divide_by_zero)
    assert "in divide_by_zero" in caught.value.__notes__[0]
    with pytest.raises(RuntimeError, match="KeyError"):
        call_in_worker(raise_unpicklable)


def test_no_thread_waits_on_standard_input_while_a_call_runs(call_in_worker):
    """On Windows, a pending read of a piped standard input deadlocks `import numpy` (numpy#24290)."""

    def describe_input(emit):
        import threading

        emit(os.path.samestat(os.fstat(0), os.stat(os.devnull)))
        frames = [frame for thread, frame in sys._current_frames().items() if thread != threading.get_ident()]
        emit([frame.f_code.co_filename for frame in frames])

    is_null_device, thread_files = call_in_worker(describe_input)
    assert is_null_device
    assert all(path.endswith("processes.py") or "psutil" in path for path in thread_files)


@pytest.mark.parametrize("error_code", [errno.EPIPE, errno.EINVAL])
def test_writing_to_a_dead_worker_reports_its_exit(error_code):
    """Windows gives EINVAL in place of EPIPE, both for the write and for closing the pipe."""
    with closing(Worker(threads=1)) as dead_worker:
        dead_worker.kill()
        dead_worker.process.stdin.close()
        error = OSError(error_code, os.strerror(error_code))
        dead_worker.process.stdin = Mock(**{"write.side_effect": error, "close.side_effect": error})
        with pytest.raises(WorkerDied, match="its process"):
            list(dead_worker.run_call(b""))


@posix_only
@pytest.mark.parametrize("ending", ["return", "kill", "close"])
def test_all_descendants_end_with_the_worker(ending):
    def start_descendants(command, emit):
        forked_pid = os.fork()  # It inherits the pipes, as a DataLoader's worker does.
        if not forked_pid:
            time.sleep(60)
        emit([os.getpid(), forked_pid, subprocess.Popen(command, start_new_session=True).pid])
        if ending != "return":
            time.sleep(60)

    events = run_in_subprocess(start_descendants, SLEEP_COMMAND, threads=1)
    pids = next(events)
    assert all(map(is_running, pids))
    if ending == "kill":
        time.sleep(0.6)  # A descendant in another session must have been recorded before the worker dies.
        os.kill(pids[0], signal.SIGKILL)
        with pytest.raises(WorkerDied, match="killed by SIGKILL"):
            next(events)
    elif ending == "return":
        assert list(events) == []
    events.close()
    wait_until(lambda: not any(map(is_running, pids)), timeout=5)


def test_recorded_descendants_are_killed_without_process_groups(monkeypatch):
    """As on Windows."""
    program = f"import subprocess; print(subprocess.Popen({SLEEP_COMMAND}).pid, flush=True); input()"
    with subprocess.Popen([sys.executable, "-S", "-c", program], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as root:
        child_pid = int(root.stdout.readline())
        tree = ProcessTree(root.pid)
        tree.record_descendants()
        root.kill()
    monkeypatch.setattr(sys, "platform", "win32")
    monkeypatch.delattr(os, "killpg", raising=False)
    tree.kill()
    monkeypatch.undo()
    wait_until(lambda: not is_running(child_pid), timeout=5)


def test_a_crash_on_macos_names_the_duplicate_openmp_runtime(monkeypatch):
    assert "--threads 1" not in worker.describe_exit(-signal.SIGSEGV)
    monkeypatch.setattr(sys, "platform", "darwin")
    assert "--threads 1" in worker.describe_exit(-signal.SIGSEGV)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not report the CPU time of terminated children")
def test_cpu_time_includes_terminated_and_running_children():
    program = "import time\nwhile time.process_time() < 0.15: pass\nprint(flush=True); input()"
    command = [sys.executable, "-S", "-c", program]
    start = time.process_time()
    with measure_cost(cost := Cost(), "cpu"):
        subprocess.run(command, input=b"\n", capture_output=True, check=True)
        child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        child.stdout.readline()
    own_seconds = time.process_time() - start
    assert psutil.pid_exists(child.pid)
    child.communicate(b"\n")
    assert cost.cpu_seconds - own_seconds > 0.2


@pytest.mark.parametrize(
    ("variables", "expected"),
    [({}, "300"), ({"GOMP_SPINCOUNT": "7"}, "7"), ({"OMP_WAIT_POLICY": "ACTIVE"}, None)],
)
def test_openmp_spins_briefly_unless_the_user_sets_a_policy(monkeypatch, variables, expected):
    for name in "GOMP_SPINCOUNT", "OMP_WAIT_POLICY":
        monkeypatch.delenv(name, raising=False)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert list(run_in_subprocess(lambda emit: emit([os.environ.get("GOMP_SPINCOUNT")]), threads=2)) == [[expected]]


def test_a_job_imports_no_table_or_plotting_library():
    def list_modules(emit):
        import clwfbench.bench.execution.job  # noqa: F401

        emit(set(sys.modules))

    (modules,) = run_in_subprocess(list_modules, threads=1)
    assert not modules & {"pandas", "matplotlib", "scipy", "torch", "mlflow"}
