"""The kernels against float64: on a GPU if there is one, and otherwise under Triton's interpreter."""

import os

import pytest
import torch
import torch.nn.functional as F

from clwfbench.methods.networks import kernels
from clwfbench.methods.networks.kernels.cpu import compute_cpu_attention

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
# The interpreter has no bfloat16.
TOLERANCES = {torch.bfloat16: 1e-2, torch.float32: 1e-5} if DEVICE == "cuda" else {torch.float32: 1e-5}
requires_triton = pytest.mark.skipif(
    not kernels.HAS_TRITON or (DEVICE == "cpu" and os.environ.get("TRITON_INTERPRET") != "1"),
    reason="the kernels need Triton, and a GPU or TRITON_INTERPRET=1",
)


def draw_normal(*shape, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))).to(DEVICE, dtype)


def compute_exact_attention(qkv, head_size, dropout_mask=1.0):
    query, key, value = qkv.unflatten(-1, (3, -1, head_size)).permute(2, 0, 3, 1, 4)
    weights = (query @ key.mT * head_size**-0.5).softmax(-1) * dropout_mask
    return (weights @ value).transpose(1, 2).flatten(2)


def assert_matches_float64(function, exact_function, inputs, tolerance):
    """Compare the output and the gradient of each input by their relative error."""
    inputs = [tensor.requires_grad_() for tensor in inputs]
    exact_inputs = [tensor.detach().double().requires_grad_() for tensor in inputs]
    output = function(*inputs)
    exact_output = exact_function(*exact_inputs)
    output_grad = draw_normal(*output.shape, dtype=output.dtype)
    actual = [output, *torch.autograd.grad(output, inputs, output_grad)]
    expected = [exact_output, *torch.autograd.grad(exact_output, exact_inputs, output_grad.double())]
    for result, exact_result in zip(actual, expected, strict=True):
        assert (result.double() - exact_result).norm() < tolerance * exact_result.norm()


def recover_dropout_mask(qkv, seed, head_size, dropout):
    """With zero logits and one-hot values, each output channel shows whether the weight of one key was kept."""
    sequence_count, position_count, packed_channels = qkv.shape
    columns = []
    for one_hot in torch.eye(position_count, device=DEVICE).split(head_size, 1):
        probe = torch.zeros_like(qkv)
        values = F.pad(one_hot, (0, head_size - one_hot.shape[1]))
        probe[..., 2 * packed_channels // 3 :] = values.repeat(1, packed_channels // 3 // head_size)
        output = kernels.attention.compute_seeded_attention(probe, seed, head_size, dropout)
        columns.append(output.view(sequence_count, position_count, -1, head_size) > 0)
    return torch.cat(columns, -1)[..., :position_count].transpose(1, 2).double() / (1 - dropout)


@requires_triton
@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
@pytest.mark.parametrize(
    ("position_count", "head_size", "dropout"),
    [(36, 8, 0.0), (36, 8, 0.1), (7, 8, 0.0), (24, 16, 0.3), (48, 16, 0.0), (96, 8, 0.0)],
)
def test_attention_and_its_gradient_match_float64(position_count, head_size, dropout, dtype):
    qkv = draw_normal(40 if DEVICE == "cuda" else 2, position_count, 96, dtype=dtype)
    seed = torch.tensor([12345], dtype=torch.int32, device=DEVICE)
    mask = recover_dropout_mask(qkv, seed, head_size, dropout) if dropout else 1.0
    assert_matches_float64(
        lambda x: kernels.attention.compute_seeded_attention(x, seed, head_size, dropout),
        lambda x: compute_exact_attention(x, head_size, mask),
        [qkv],
        TOLERANCES[dtype],
    )


@requires_triton
def test_dropout_has_its_rate_and_is_independent_across_heads_sequences_and_seeds():
    qkv = torch.zeros(2, 32, 96, device=DEVICE)
    seeds = torch.tensor([[1], [2_000_000_000]], dtype=torch.int32, device=DEVICE)
    dropped = torch.stack([recover_dropout_mask(qkv, seed, 8, 0.25) == 0 for seed in seeds]).flatten(0, 2).flatten(1)
    assert dropped.double().mean().item() == pytest.approx(0.25, abs=0.015)
    assert torch.corrcoef(dropped.double()).fill_diagonal_(0).abs().max() < 0.13  # Four standard errors.


@requires_triton
@pytest.mark.parametrize("output_count", [64, 128, 192])
def test_the_linear_layer_and_its_gradients_match_float64(output_count, monkeypatch):
    monkeypatch.setattr(kernels.linear, "MAX_PROGRAMS", 2)  # Each program then sums over several tiles.
    dtype, tolerance = next(iter(TOLERANCES.items()))
    inputs = [draw_normal(9, 37, 64, dtype=dtype), draw_normal(output_count, 64) / 8, draw_normal(output_count)]
    assert_matches_float64(kernels.linear.compute_narrow_linear, F.linear, inputs, tolerance)


@pytest.mark.parametrize("position_count", [11, 300])
def test_attention_runs_without_triton_and_on_long_sequences(position_count, monkeypatch):
    monkeypatch.setattr(kernels, "HAS_TRITON", kernels.HAS_TRITON and position_count == 300)
    assert_matches_float64(
        lambda x: kernels.compute_attention(x, 8),
        lambda x: compute_exact_attention(x, 8),
        [draw_normal(2, position_count, 48)],
        1e-5,
    )


@pytest.mark.parametrize("scale", [1, 30])
@torch.no_grad()
def test_cpu_attention_is_exact_even_where_the_shortcut_would_overflow(scale):
    qkv = scale * draw_normal(2, 11, 192).cpu()
    expected = compute_exact_attention(qkv.double(), 8).float()
    torch.testing.assert_close(compute_cpu_attention(qkv, 8), expected, rtol=1e-3, atol=1e-3 * scale)
