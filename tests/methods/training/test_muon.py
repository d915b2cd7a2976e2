import pytest
import torch

from clwfbench.methods.training.muon import MOMENTUM, WEIGHT_DECAY, Muon


@pytest.mark.parametrize("use_bfloat16", [False, True])
def test_muon_takes_the_steps_of_torchs(use_bfloat16):
    """torch orthogonalizes in bfloat16, which limits the agreement."""
    generator = torch.Generator().manual_seed(0)
    initial = [torch.randn(shape, generator=generator) for shape in [(8, 24), (8, 24), (40, 6), (48, 96)]]
    actual = [torch.nn.Parameter(matrix.clone()) for matrix in initial]
    expected = [torch.nn.Parameter(matrix.clone()) for matrix in initial]
    optimizers = (
        Muon(actual, 0.5, use_bfloat16),
        torch.optim.Muon(expected, 0.5, weight_decay=WEIGHT_DECAY, momentum=MOMENTUM, adjust_lr_fn="match_rms_adamw"),
    )
    for _ in range(4):
        for first, second in zip(actual, expected, strict=True):
            first.grad = torch.randn(first.shape, generator=generator)
            second.grad = first.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    for start, first, second in zip(initial, actual, expected, strict=True):
        assert (first - second).norm() < 0.025 * (second - start).norm()
