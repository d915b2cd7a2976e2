"""The CUDA path, as far as a CPU can check it."""

import numpy as np
import pytest
import torch
from fake_cuda import FakeCudaMode, FakeGenerator
from support import make_inputs, make_method

from clwfbench.methods.base import Runtime
from clwfbench.methods.generative.csdi import Csdi
from clwfbench.methods.registry import BUILT_IN, find_method
from clwfbench.methods.training import loop, updating
from clwfbench.methods.training.neural import NeuralImputer

TINY_SETTINGS = {"updates": 2, "batch": 2, "width": 8, "blocks": 1, "precision": "float32", "steps": 2}
TINY_SETTINGS |= {"s0": 0.01, "length_scale": 0.02, "stages": 1, "paths": 2}
GPU_METHODS = [
    name for name, entry in BUILT_IN.items() if not entry.schema.cpu_only and name != "auto"
]  # Its network is clwf-plus.


@pytest.fixture
def fake_cuda(monkeypatch):
    make_method("pypots:SAITS")  # Imports PyPOTS, which inspects torch.
    monkeypatch.setattr(torch, "Generator", FakeGenerator)
    monkeypatch.setattr("clwfbench.methods.networks.kernels.HAS_TRITON", False)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda: (2**30, 2**30))
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **options: False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(NeuralImputer, "can_use_cuda_graph", lambda self: False)
    monkeypatch.setattr("pypots.base.BaseModel._setup_device", lambda self, device: setattr(self, "device", device))
    with FakeCudaMode() as mode:
        yield mode


def make_gpu_method(name, **overrides):
    settings = find_method(name).schema.select_settings(TINY_SETTINGS, overrides) | overrides
    return make_method(name, Runtime("cuda"), **settings | ({"steps": 20} if name == "csbi" else {}))


def test_the_fake_device_rejects_what_cuda_would(fake_cuda):
    gpu_tensor = torch.ones(3, device="cuda")
    assert (gpu_tensor * 2).is_cuda
    assert not gpu_tensor.cpu().is_cuda
    for invalid_call in (
        lambda: gpu_tensor + torch.ones(3),
        gpu_tensor.numpy,
        lambda: torch.rand(3, generator=FakeGenerator(), device="cuda"),
    ):
        with pytest.raises((RuntimeError, TypeError), match=r"device|GPU"):
            invalid_call()


@pytest.mark.parametrize(
    ("name", "overrides"),
    [
        *((name, {}) for name in (*GPU_METHODS, "pypots:SAITS", "pypots:BRITS")),
        *((name, {"network": "paper"}) for name in ("clwf", "csdi")),
    ],
    ids=str,
)
def test_tensors_of_two_devices_are_never_mixed(fake_cuda, name, overrides):
    (train, validation, given), method, restored = (
        make_inputs(),
        make_gpu_method(name, **overrides),
        make_gpu_method(name, **overrides),
    )
    method.fit(train, validation)
    restored.restore(method.state())
    assert np.isfinite(restored.sample(given, 2, 0)).all()
    assert all(
        p.is_cuda for module in getattr(restored, "inner", restored).get_modules().values() for p in module.parameters()
    )


@pytest.mark.parametrize(
    ("name", "overrides", "expected_counts"),
    [
        *((name, {}, {0}) for name in ("csdi", "dspd-gp", "csbi", "encoder", "clwf-plus")),
        ("clwf", {}, {4, 0}),  # The flow copies a cost and a pairing for each of two noise draws; the potential none.
        ("clwf", {"network": "paper", "potential": "vae"}, {2, 0}),
    ],
    ids=str,
)
def test_graphed_updates_copy_between_devices_only_to_pair_noise(
    fake_cuda, monkeypatch, name, overrides, expected_counts
):
    counts = set()
    iterate_updates = loop.iterate_updates

    def iterate_counted_updates(module, optimizers, compute_loss, *arguments):
        def compute_counted_loss(*inputs):
            before = fake_cuda.sync_count
            loss = compute_loss(*inputs)
            counts.add(fake_cuda.sync_count - before)
            return loss

        return iterate_updates(module, optimizers, compute_counted_loss, *arguments)

    monkeypatch.setattr(loop, "iterate_updates", iterate_counted_updates)
    make_gpu_method(name, **overrides).fit(*make_inputs()[:2])
    assert counts == expected_counts


def test_chunks_are_halved_until_they_fit():
    train, validation, given = make_inputs()
    method = make_method("clwf-base", updates=1, blocks=1, steps=1)
    method.fit(train, validation)
    draw, sizes = method.build_sampler(), []

    def draw_within_memory(network, context, scaled, count, generator):
        if count * scaled.numel() > limit:
            raise torch.OutOfMemoryError
        sizes.append(count * scaled.numel())
        return draw(network, context, scaled, count, generator)

    method.build_sampler, limit = lambda: draw_within_memory, 100
    assert np.isfinite(method.sample(given, 7, 0)).all()
    assert sum(sizes) == 7 * given.size
    limit = 10
    with pytest.raises(torch.OutOfMemoryError):
        method.sample(given, 7, 0)


def test_inputs_prefetched_give_the_same_weights(monkeypatch):
    def train_weights():
        method = make_method("encoder", guide=True, blocks=1, updates=7, batch=2, precision="float32")
        method.fit(*make_inputs()[:2])
        return np.concatenate([value.ravel() for name, value in method.state().items() if name.startswith("network/")])

    expected = train_weights()
    monkeypatch.setitem(updating.PREFETCH_STEPS, "cpu", 3)
    np.testing.assert_allclose(train_weights(), expected, atol=1e-5)


def test_the_quantile_loss_over_all_cells_is_that_over_the_targets(fake_cuda):
    results = []
    for device in "cpu", "cuda":
        method = make_method("clwf-plus", Runtime(device), guide=False, blocks=1, precision="float32")
        method.prepare(*make_inputs()[:2], members=1)
        batch, before = (
            method.trainer.batch_sampler.draw_batch(4, FakeGenerator(device).manual_seed(0)),
            fake_cuda.sync_count,
        )
        loss, scores = method.network.compute_quantile_loss(method.encode(batch.given, None), batch)
        assert fake_cuda.sync_count == before
        results.append([loss.item(), *scores[batch.target].tolist()])
    np.testing.assert_allclose(*results, rtol=1e-5, atol=1e-6)


def test_only_built_in_methods_use_cuda_graphs():
    class CustomCsdi(Csdi):
        pass

    def uses_cuda_graph(method_class, device):
        return method_class(Runtime(device)).build_trainer_config(make_inputs()[0]).use_cuda_graph

    assert [uses_cuda_graph(Csdi, "cuda"), uses_cuda_graph(Csdi, "cpu"), uses_cuda_graph(CustomCsdi, "cuda")] == [
        True,
        False,
        False,
    ]


def test_pypots_on_the_cpu_reads_no_gpu_generator(monkeypatch):
    method = make_method("pypots:SAITS", updates=1)
    method.fit(*make_inputs()[:2])
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: False)
    monkeypatch.setattr(torch.cuda, "get_rng_state", lambda device: pytest.fail("this initializes the GPU"))
    assert np.isfinite(method.sample(make_inputs()[2], 1, 0)).all()
