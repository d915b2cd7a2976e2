import pytest
import torch

from clwfbench.methods.adapters.gpvae import Gpvae, build_encoder_input
from clwfbench.methods.adapters.gpvae_loss import NegativeElbo
from clwfbench.methods.adapters.pypots_retrained import NormalizedWindows


def build_backbone(length, **settings):
    method = Gpvae(latent_size=6, trainer="pypots", **settings).inner
    method.build_untrained_model(length, 3, 0)
    return method.model.model.backbone


@pytest.mark.filterwarnings("ignore:Sparse invariant")
@pytest.mark.parametrize(
    ("length", "settings"),
    [(24, {}), (2, {}), (9, {"M": 3, "beta": 2.0}), (12, {"kernel": "matern", "kernel_scales": 2})],
)
def test_the_loss_and_its_gradients_are_those_of_pypots(length, settings):
    model = build_backbone(length, **settings)
    generator = torch.Generator().manual_seed(length)
    assert isinstance(model.forward, NegativeElbo)
    observed = (torch.rand(5, length, 3, generator=generator) < 0.6).float()
    values = 3 * torch.randn(observed.shape, generator=generator) * observed
    results = []
    for forward in model.forward, type(model).forward.__get__(model):
        torch.manual_seed(0)
        loss = forward(values, observed)
        results.append([loss, *torch.autograd.grad(loss, list(model.parameters()))])
    for actual, expected in zip(*results, strict=True):
        assert (actual - expected).norm() <= 1e-3 * expected.norm()


def test_importance_samples_are_left_to_pypots():
    assert not isinstance(build_backbone(8, K=2).forward, NegativeElbo)


def test_the_encoder_reads_a_gap_as_its_linear_interpolation():
    context = NormalizedWindows(torch.tensor([1, torch.nan, 3]).view(1, 3, 1), torch.zeros(()), torch.ones(()))
    assert build_encoder_input(context).flatten().tolist() == [1, 2, 3]
