"""Device selection and the reuse of GPU workers, as far as a CPU can check them."""

import os
import shutil
import warnings
from contextlib import closing, nullcontext

import pytest
import torch

from clwfbench.bench import run
from clwfbench.bench.execution import cluster, devices
from clwfbench.bench.execution.events import KeepAlive
from clwfbench.bench.execution.executors import InlineExecutor, ProcessExecutor
from clwfbench.datasets.core.errors import UserError


def test_a_cpu_method_neither_reserves_a_gpu_nor_is_attributed_to_one(tmp_path, monkeypatch):
    requested_devices = []

    class RecordingExecutor(InlineExecutor):
        def execute(self, function, argument, emit, device):
            requested_devices.append(device)
            super().execute(function, argument, emit, device)

    executor = RecordingExecutor(device="cuda")
    monkeypatch.setattr("clwfbench.bench.api.run.open_executor", lambda *arguments: nullcontext(executor))
    rows = run("demo", tmp_path, methods=["linear", "oracle"], report=False).rows
    assert rows["device"].str.endswith("1 thread").all()
    assert requested_devices == ["cpu", "cpu"]


@pytest.mark.parametrize("is_available", [True, False])
def test_the_error_says_why_torch_cannot_use_a_gpu(monkeypatch, is_available):
    def check_availability():
        warnings.warn("the driver is too old", stacklevel=1)
        return is_available

    def fail_without_kernel(*arguments, **options):
        raise RuntimeError("no kernel image is available\nmore")

    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_available", check_availability)
    monkeypatch.setattr(torch, "ones", fail_without_kernel)
    monkeypatch.setattr(shutil, "which", lambda name: name)
    with pytest.raises(UserError, match="no kernel image.*too old" if is_available else "no GPU.*too old"):
        devices.resolve_device("cuda")
    messages = []
    assert devices.resolve_device("auto", messages.append) == "cpu"
    assert "too old" in messages[0]


def test_the_cpu_precision_is_that_which_torch_detects():
    assert (devices.detect_cpu_precision() == "bfloat16") == torch.cpu._is_avx512_bf16_supported()


def test_a_ray_client_address_is_rejected():
    with pytest.raises(UserError, match="ray job submit"), cluster.open_executor("ray://127.0.0.1:1", "cpu", 1):
        pass


def test_only_gpu_jobs_reuse_a_worker_and_only_one_that_asked_for_it():
    def emit_pid(keep_alive, emit):
        emit(os.getpid())
        if keep_alive:
            emit(KeepAlive())

    pids = []
    with closing(ProcessExecutor(device="cuda")) as executor:
        for device, keep_alive in ("cuda", True), ("cpu", False), ("cuda", False), ("cuda", False):
            executor.execute(emit_pid, keep_alive, pids.append, device)
    assert [pid == pids[0] for pid in pids] == [True, False, True, False]
