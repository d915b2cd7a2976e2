"""On macOS, LightGBM beside torch crashes with several OpenMP threads (pytorch#191933)."""

from types import SimpleNamespace

import lightgbm
import pytest
import torch
from support import make_inputs, make_method
from threadpoolctl import threadpool_info

from clwfbench.methods.baselines import trees


@pytest.mark.parametrize(("platform", "expected_threads"), [("darwin", 1), ("linux", 2)])
def test_lightgbm_gets_one_thread_on_macos_only(monkeypatch, request, platform, expected_threads):
    thread_counts = []
    initialize_booster = lightgbm.Booster.__init__
    predict = lightgbm.Booster.predict

    def record_initialization(self, params=None, *arguments, **options):
        runtime_threads = max(pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "openmp")
        thread_counts.extend([runtime_threads, (params or {}).get("num_threads", runtime_threads)])
        initialize_booster(self, params, *arguments, **options)

    def record_prediction(self, table, num_threads):
        thread_counts.append(num_threads)
        return predict(self, table, num_threads=1)

    monkeypatch.setattr(trees, "sys", SimpleNamespace(platform=platform))
    monkeypatch.setattr(lightgbm.Booster, "__init__", record_initialization)
    monkeypatch.setattr(lightgbm.Booster, "predict", record_prediction)
    request.addfinalizer(lambda: torch.set_num_threads(1))
    torch.set_num_threads(2)
    train, validation, given = make_inputs()
    method = make_method("trees", rounds=1, examples=100)
    method.fit(train, validation)
    method.sample(given, 1, 0)
    assert set(thread_counts) == {expected_threads}
    assert torch.get_num_threads() == 2
