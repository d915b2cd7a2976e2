import functools
import re

import numpy as np
import torch
from support import make_inputs, make_method

from clwfbench.datasets.core.windows import TrainingData
from clwfbench.methods.generative.paths import DiffusionPath
from clwfbench.methods.generative.solvers import get_timesteps, sample_ddpm
from clwfbench.methods.networks.base import Blueprint, Level
from clwfbench.methods.networks.csdi_transformer import CsdiTransformer
from clwfbench.methods.networks.row_network import RowNetwork, run_transformer

# From parts of the authors' parameter names, which PyPOTS shares, to ours.
NAMES_BY_AUTHORS_NAME = {
    "diffmodel.": "",
    "backbone.diff_model.": "",
    "embed_layer": "features",
    "diffusion_embedding.projection1": "step.0",
    "diffusion_embedding.projection2": "step.2",
    "input_projection": "entry",
    "output_projection1": "merge",
    "output_projection2": "exit",
    "residual_layers": "blocks",
    "diffusion_projection": "step",
    "cond_projection": "side",
    "mid_projection": "middle",
    "output_projection": "out",
    "linear1": "up",
    "linear2": "down",
    "time_layer.layers.0": "along_time",
    "feature_layer.layers.0": "along_features",
    "self_attn.in_proj_": "qkv.",
    "self_attn.out_proj": "out",
}


def load_authors_weights(network, weights):
    """The authors' projections are 1×1 convolutions."""
    pattern = re.compile("|".join(map(re.escape, NAMES_BY_AUTHORS_NAME)))
    renamed = {pattern.sub(lambda match: NAMES_BY_AUTHORS_NAME[match[0]], name): w for name, w in weights.items()}
    network.load_state_dict({name: torch.as_tensor(w[..., 0] if w.ndim == 3 else w) for name, w in renamed.items()})


def load_authors_csdi(reference, precision):
    """Return CSDI with the authors' trained weights, and the inputs and outputs of their code."""
    method = make_method("csdi", network="paper", precision=precision)
    method.prepare(TrainingData(np.random.default_rng(0).normal(size=(48, 35)), np.array([0]), 48))
    load_authors_weights(method.network, np.load(reference / "csdi_physionet_weights.npz"))
    return method, {name: torch.tensor(array) for name, array in np.load(reference / "csdi_case.npz").items()}


@torch.no_grad()
def test_the_paper_network_equals_the_csdi_of_pypots_under_random_weights():
    adapter = make_method("pypots:CSDI").inner
    adapter.build_untrained_model(7, 5, 0)
    model = adapter.model.model.eval()
    generator = torch.Generator().manual_seed(0)
    for parameter in model.parameters():
        parameter.add_(0.05 * torch.randn(parameter.shape, generator=generator))
    network = CsdiTransformer(Blueprint(7, 5, whole_steps=True)).eval()
    load_authors_weights(network, dict(model.named_parameters()))
    values, state = torch.randn(2, 3, 7, 5, generator=generator)
    observed_mask = torch.rand(values.shape, generator=generator) < 0.5
    timesteps = torch.tensor([0, 17, 49])
    side_information = model.get_side_info(torch.arange(7.0).expand(3, -1), observed_mask.mT.float())
    inputs = model.backbone.set_input_to_diffmodel(state.mT, values.mT, observed_mask.mT.float())
    expected = model.backbone.diff_model(inputs, side_information, timesteps).mT
    context = network.encode(values.where(observed_mask, torch.nan))
    assert expected.std() > 0.05
    torch.testing.assert_close(
        network(context, state[None], DiffusionPath().get_level(timesteps))[0], expected, atol=1e-3, rtol=0
    )


@torch.no_grad()
def test_the_row_networks_gpu_path_equals_torchs_transformer():
    torch.manual_seed(0)
    transformer = RowNetwork(6, 3, 3, use_transformer=True).transformer
    for parameter in transformer.parameters():
        parameter.add_(0.1 * torch.randn_like(parameter))
    tokens = torch.randn(5, 6, 64)
    torch.testing.assert_close(run_transformer(transformer, tokens), transformer(tokens), atol=1e-4, rtol=0)


@torch.no_grad()
def test_the_paper_network_and_sampler_reproduce_the_authors_code(reference):
    method, case = load_authors_csdi(reference, "float32")
    context = method.network.encode(case["given"])
    missing = case["given"].isnan()
    noise = case["noise"].float()
    output = method.network(context, noise[:1], DiffusionPath().get_level(case["step"]))[0]
    assert (output - case["network_output"])[missing].abs().max() < 1e-3
    draws = iter(noise[:, None])
    sample = sample_ddpm(
        lambda x, level: method.network(context, x, DiffusionPath().get_level(level)),
        lambda: next(draws),
        get_timesteps(50),
        False,
    )
    assert (sample[0] - case["sample"])[missing].abs().max() < 1e-3


@torch.no_grad()
def test_bfloat16_stays_close_to_the_authors_code(reference):
    method, case = load_authors_csdi(reference, "bfloat16")
    output = method.network(
        method.network.encode(case["given"]), case["noise"][:1].float(), DiffusionPath().get_level(case["step"])
    )
    missing = case["given"].isnan()
    assert (output[0] - case["network_output"])[missing].norm() < 0.02 * case["network_output"][missing].norm()


@torch.no_grad()
def test_the_flow_is_smooth_in_time_on_the_paper_network():
    torch.manual_seed(0)
    network = CsdiTransformer(Blueprint(6, 3)).eval()
    state = torch.randn(1, 1, 6, 3)
    torch.nn.init.normal_(network.exit.weight)
    context = network.encode(torch.full((1, 6, 3), torch.nan))
    one = torch.ones(1, 1, 1)
    before, between, after = (network(context, state, Level(step * one, one, one)) for step in (20, 20.25, 20.5))
    assert (between - (before + after) / 2).norm() < 0.15 * (after - before).norm()


def test_compiled_training_gives_the_same_model(monkeypatch):
    """The graphs are traced as usual. Turning them into C++ is torch's part, and takes a minute."""
    monkeypatch.setattr(torch, "compile", functools.partial(torch.compile, backend="aot_eager"))
    train, validation, given = make_inputs()
    samples = []
    for compiled in False, True:
        method = make_method(
            "csdi", updates=2, batch=4, width=8, blocks=1, steps=2, precision="float32", compile=compiled
        )
        method.fit(train, validation)
        samples.append(method.sample(given, 2, 0))
    np.testing.assert_allclose(*samples, rtol=1e-3)
