"""On a real Ray instance on loopback."""

import ipaddress
import os
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib.util import find_spec
from types import SimpleNamespace

import psutil
import pytest
from support import assert_same_metrics, is_running, wait_until

from clwfbench.bench import run
from clwfbench.bench.execution import cluster, scheduler

pytestmark = pytest.mark.skipif(not find_spec("ray"), reason="the extra `ray` is not installed")
SELF_KILLING_METHOD = "own_methods:KillsItsRayWorkerOnce"


@pytest.fixture(scope="module")
def proxied_requests():
    """Starts Ray under a loopback proxy, which would receive any HTTP request of its processes."""
    request_paths = []

    class Proxy(BaseHTTPRequestHandler):
        def do_GET(self):
            request_paths.append(self.path)
            self.send_error(403)

        do_CONNECT = do_POST = do_GET

    with HTTPServer(("127.0.0.1", 0), Proxy) as proxy, pytest.MonkeyPatch.context() as patch:
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        for name in "http_proxy", "https_proxy":
            patch.setenv(name, f"http://127.0.0.1:{proxy.server_port}")
        patch.setenv("no_proxy", "127.0.0.1,localhost")
        with cluster.open_executor("local", "cpu", 1):
            yield request_paths
        proxy.shutdown()


def test_rows_equal_a_serial_runs_and_a_killed_worker_costs_one_retry(
    tmp_path, small_study, proxied_requests, in_process
):
    log = tmp_path / "fits"
    settings = {"updates": 5, "steps": 2, "samples": 3, f"{SELF_KILLING_METHOD}.log": str(log)}
    options = {"methods": ["csdi", "linear", SELF_KILLING_METHOD], "settings": settings, "device": "cpu", "threads": 1}
    ray_rows = run(small_study, tmp_path / "ray", ray="local", **options).rows
    assert log.read_text().split() == ["fit", "fit"]
    assert set(ray_rows["status"]) == {"ok"}
    assert ray_rows["shared_device"].all() == (psutil.cpu_count() > 1)
    assert_same_metrics(ray_rows, run(small_study, tmp_path / "serial", **options).rows)


def test_tuning_chooses_what_it_chooses_without_ray(tmp_path, small_study, proxied_requests, in_process):
    options = {"methods": ["own_methods:Biased"], "tune": {"trials": 4, "together": 2}, "device": "cpu", "threads": 1}
    assert_same_metrics(
        run(small_study, tmp_path / "ray", ray="local", **options).rows,
        run(small_study, tmp_path / "serial", **options).rows,
    )


def test_the_time_limit_cancels_a_running_task(tmp_path, small_study, proxied_requests, no_report, monkeypatch):
    pid_file = tmp_path / "pid"

    class Silent:
        def fit(self, train, validation):
            pid_file.with_suffix(".tmp").write_text(str(os.getpid()))
            pid_file.with_suffix(".tmp").replace(pid_file)
            time.sleep(60)

        def sample(self, given, count, seed):
            raise NotImplementedError

    read_clock = time.time
    monkeypatch.setattr(scheduler, "time", SimpleNamespace(time=lambda: read_clock() + 3600 * pid_file.exists()))
    result = run(small_study, tmp_path / "out", methods=[Silent], ray="local", device="cpu", time_limit="25m")
    assert result.timed_out
    wait_until(lambda: not is_running(int(pid_file.read_text())), timeout=10)


def test_a_local_instance_listens_on_loopback_and_sends_nothing(proxied_requests):
    listening = [
        (child.name(), connection.laddr.ip)
        for child in psutil.Process().children(recursive=True)
        if child.status() != psutil.STATUS_ZOMBIE
        for connection in child.net_connections("tcp")
        if connection.status == psutil.CONN_LISTEN
    ]
    assert listening
    assert [pair for pair in listening if not ipaddress.ip_address(pair[1].removeprefix("::ffff:")).is_loopback] == []
    assert proxied_requests == []
