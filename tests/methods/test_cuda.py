import subprocess
import sys
from dataclasses import replace
from itertools import islice, product

import numpy as np
import pytest
import torch
from support import build_environment, make_inputs, make_method

from clwfbench.bench import run
from clwfbench.bench.evaluation import contract
from clwfbench.methods.base import Runtime
from clwfbench.methods.generative.paths import DiffusionPath
from clwfbench.methods.networks import kernels
from clwfbench.methods.training.cuda_graphs import GraphedStep
from clwfbench.methods.training.neural import NeuralImputer

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")


@pytest.mark.parametrize(
    ("name", "network"),
    [*product(["clwf", "csdi", "dspd-gp", "csbi"], ["compact", "paper"]), ("clwf-plus", "compact")],
)
def test_a_model_trains_on_the_gpu_and_restores_on_the_cpu(name, network):
    train, validation, given = make_inputs()
    method, cpu_method = (
        make_method(name, Runtime(device), network=network, updates=4, batch=4) for device in ("cuda", "cpu")
    )
    method.fit(train, validation)
    cpu_method.restore(method.state())
    assert method.trainer.batch_sampler.rows.is_cuda
    for instance in method, cpu_method:
        assert len(np.unique(contract.validate_samples(name, instance.sample(given, 3, 0), given, 3), axis=0)) == 3


def fit_on_gpu(name, **settings):
    method = make_method(name, Runtime("cuda"), batch=4, precision="float32", **settings)
    method.fit(*make_inputs()[:2])
    return method


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("clwf", {"s0": 0.004}),
        ("clwf", {"network": "paper", "potential": "vae", "s0": 0.004}),
        ("csdi", {"network": "paper", "optimiser": "muon"}),
        ("csbi", {"stages": 1, "stage_updates": 5, "steps": 20}),
        ("clwf-plus", {"members": 2}),
    ],
    ids=str,
)
def test_graphed_updates_give_the_weights_of_eager_ones(name, settings, monkeypatch):
    replay, replays = torch.cuda.CUDAGraph.replay, []
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: replays.append(replay(graph)))
    graphed, count = fit_on_gpu(name, updates=16, **settings).state(), len(replays)
    monkeypatch.setattr(NeuralImputer, "can_use_cuda_graph", lambda self: False)
    eager = fit_on_gpu(name, updates=16, **settings).state()
    assert len(replays) == count >= 12
    matrices = [key for key, value in eager.items() if "/" in key and value.ndim == 2]
    differences = np.concatenate([np.abs(graphed[key] - eager[key]).ravel() for key in matrices])
    assert differences.mean() < 1e-5  # One update moves a weight by about 1e-3.


def test_timed_updates_train_on_data_with_time_stamps():
    train, validation, _ = make_inputs()
    train = replace(train, times=np.datetime64("2020-01-01T00", "s") + 3600 * np.arange(len(train.rows)))
    method = make_method("clwf", Runtime("cuda"), batch=4, guide=True, s0=0.004)
    method.prepare(train, validation)
    before = [weight.clone() for weight in method.network.parameters()]
    list(islice(method.iterate_bare_updates(train), 8))
    assert not all(map(torch.equal, before, method.network.parameters()))


@pytest.mark.parametrize(("name", "network"), [("encoder", "compact"), ("csdi", "paper")])
def test_a_network_gives_the_same_output_on_both_devices(name, network):
    method, cpu_method = (
        fit_on_gpu(name, network=network, updates=30),
        make_method(name, network=network, precision="float32"),
    )
    cpu_method.restore(method.state())
    outputs = []
    for instance in method, cpu_method:
        given = instance.standardize(make_inputs()[2])
        context = instance.encode(given)
        level = DiffusionPath(instance.runtime.device).get_level(9)
        output = context.location if name == "encoder" else instance.network(context, given.nan_to_num()[None], level)
        outputs.append(output.detach().cpu().numpy())
    assert outputs[0].std() > 0.05
    np.testing.assert_allclose(*outputs, atol=1e-4)


def test_a_study_on_the_gpu_comes_close_to_the_oracle(tmp_path, no_report):
    rows = run("demo", tmp_path, methods=["oracle", "clwf", "csdi", "gpvae"], device="cuda").rows.set_index("method")
    assert set(rows["status"]) == {"ok"}
    assert rows.loc["clwf", "device"] == torch.cuda.get_device_name()
    assert (rows.loc[["clwf", "csdi"], "crps"] < 1.15 * rows.loc["oracle", "crps"]).all()


@pytest.mark.parametrize("use_kernels", [True, False])
def test_the_compiled_paper_network_matches_float32_on_the_cpu(use_kernels, monkeypatch):
    """This covers the kernels inside the network, and the padded chunks of compiled sampling."""
    monkeypatch.setattr(kernels, "USE_KERNELS", use_kernels)
    method = make_method("csdi", Runtime("cuda"), network="paper", precision="bfloat16", compile=True)
    cpu_method = make_method("csdi", network="paper", precision="float32")
    cpu_method.restore(fit_on_gpu("csdi", network="paper", updates=30).state())
    method.restore(cpu_method.state())
    outputs = []
    gradients = []
    for instance in method, cpu_method:
        device = instance.runtime.device
        given = instance.standardize(make_inputs()[2])
        state = torch.randn(5, *given.shape, generator=torch.Generator().manual_seed(0)).to(device)
        level = DiffusionPath(device).get_level(9)
        with torch.no_grad():
            outputs.append(instance.network(instance.encode(given), state, level).cpu())
        instance.network.training = True  # This selects the compiled stages; the layers keep dropout off.
        instance.network._draw_dropout_masks = lambda x: [None, None]
        instance.network(instance.encode(given), state, level).square().mean().backward()
        gradients.append(torch.cat([parameter.grad.flatten().cpu() for parameter in instance.network.parameters()]))
    for actual, expected in outputs, gradients:
        assert (actual - expected).norm() < 0.03 * expected.norm()


def test_each_replay_of_a_graph_draws_a_new_attention_dropout_mask(monkeypatch):
    monkeypatch.setattr(kernels, "USE_KERNELS", True)
    qkv = torch.randn(4, 36, 192, device="cuda", dtype=torch.bfloat16)
    step = GraphedStep(lambda: kernels.compute_attention(qkv, 8, 0.5), torch.Generator("cuda"))
    assert len(torch.stack([step() for _ in range(6)]).float().unique(dim=0)) == 6


def test_pypots_on_the_cpu_does_not_initialize_cuda():
    code = (
        "import torch; from support import make_inputs, make_method; "
        "make_method('pypots:SAITS', updates=1).fit(*make_inputs()[:2]); "
        "assert not torch.cuda.is_initialized()"
    )
    subprocess.run([sys.executable, "-P", "-c", code], env=build_environment(), check=True)
