"""The components of clwf-plus, against SciPy and closed forms."""

import numpy as np
import pytest
import torch
from scipy import stats
from support import make_inputs, make_method

from clwfbench.bench import run
from clwfbench.datasets.core.windows import MaskedWindows, TrainingData
from clwfbench.methods.generative.plus import draw_stratified_noise
from clwfbench.methods.networks.compact.prior_encoder import PriorEncoder
from clwfbench.methods.networks.compact.quantile_head import LAPLACE_SLOPES, PIECE_COUNT, PIECE_LENGTH, QuantileFunction

KNOTS = PIECE_LENGTH * np.arange(-PIECE_COUNT, PIECE_COUNT + 1)


def build_quantile_function(distribution):
    steps = np.diff(distribution.ppf(stats.norm.cdf(KNOTS))) / PIECE_LENGTH
    slopes = np.stack([steps[PIECE_COUNT:], steps[:PIECE_COUNT][::-1]])[..., None]
    return QuantileFunction(torch.tensor([distribution.median()]), torch.tensor(slopes))


def test_a_quantile_function_passes_through_scipys_quantiles():
    skewed = stats.gamma(3)
    values = build_quantile_function(skewed).compute_values(torch.tensor(KNOTS))
    np.testing.assert_allclose(values, skewed.ppf(stats.norm.cdf(KNOTS)))
    np.testing.assert_allclose(build_quantile_function(stats.laplace()).slopes[0, :, 0], LAPLACE_SLOPES, atol=0.01)


@pytest.mark.parametrize("seed", range(3))
def test_normal_scores_invert_values_far_into_the_tails(seed):
    rng = np.random.default_rng(seed)
    quantiles = QuantileFunction(
        torch.tensor(rng.normal(size=200)), torch.tensor(rng.lognormal(0, 2, (2, PIECE_COUNT, 200)))
    )
    scores = torch.tensor(rng.normal(0, 3, 200))
    np.testing.assert_allclose(quantiles.compute_normal_scores(quantiles.compute_values(scores)), scores, atol=1e-8)


def test_the_quantile_loss_is_stationary_at_the_true_quantiles():
    skewed = stats.gamma(3)
    quantiles = build_quantile_function(skewed)
    truth = torch.tensor(skewed.ppf((np.arange(20_000) + 0.5) / 20_000))
    quantiles.slopes.requires_grad_()
    (min_loss := quantiles.compute_pinball_loss(truth).mean()).backward()
    assert quantiles.slopes.grad.abs().max() < 1e-3
    assert all(
        QuantileFunction(quantiles.median, k * quantiles.slopes).compute_pinball_loss(truth).mean() > min_loss
        for k in (0.9, 1.1)
    )


@pytest.mark.parametrize("count", [1, 7, 10])
def test_each_stratified_draw_is_white_noise(count):
    draws = draw_stratified_noise(torch.empty(count, 2, 3000), torch.Generator().manual_seed(0)).numpy()
    assert len(draws) == count
    for draw in draws[0], draws[-1]:
        assert stats.kstest(draw.ravel(), "norm").pvalue > 0.01
        assert abs(np.corrcoef(draw)[0, 1]) < 0.06


def test_stratified_draws_take_one_value_from_each_stratum():
    draws = draw_stratified_noise(torch.empty(10, 50), torch.Generator().manual_seed(0))
    assert (np.arange(10) == np.sort((10 * stats.norm.cdf(draws)).astype(int), axis=0).T).all()


@pytest.mark.parametrize(("batch_size", "member_count"), [(4, 2), (1000, 3)])
def test_a_budget_of_many_passes_is_split_among_more_members(batch_size, member_count):
    method = make_method("clwf-plus", updates=4, batch=batch_size, width=4, blocks=1)
    method.fit(*make_inputs()[:2])
    assert len({member.encoder.identity.sum().item() for member in method.members}) == member_count
    assert [isinstance(member.encoder, PriorEncoder) for member in method.members] == [True, False, True][:member_count]


@pytest.mark.parametrize(("settings", "weight_count"), [({"members": 1}, 1), ({"guide": False}, 2), ({}, 3)])
def test_kriging_joins_only_an_ensemble_with_the_prior(settings, weight_count):
    method = make_method("clwf-plus", updates=2, batch=4, width=4, blocks=1, **settings)
    method.fit(*make_inputs()[:2])
    assert len(method.selected_hyperparameters["weights"]) == weight_count


@pytest.mark.parametrize(("window_length", "has_own_process"), [(8, False), (24, True)])
def test_stacking_falls_back_on_the_method_kriging_when_the_networks_diverge(window_length, has_own_process):
    """Over 8 steps, the prior's memory already spans the window. At this `spread` all samples are the median."""
    rng = np.random.default_rng(0)
    windows = rng.normal(size=(500, window_length, 4)).cumsum(1)
    split = MaskedWindows.from_ground_truth(np.where(rng.random(windows.shape) < 0.3, np.nan, windows), windows)
    test = split.pick(slice(50))
    errors = []
    ensemble = make_method("clwf-plus", updates=4, rate=0.5, spread=1e-9, batch=4, width=4, blocks=1)
    for method in ensemble, make_method("kriging"):
        method.fit(TrainingData.from_array(windows[300:]), split.pick(slice(50, 300)))
        errors.append(np.abs(np.median(method.sample(test.given, 20, 0), axis=0) - test.truth)[test.target].mean())
    assert (ensemble.kriging is not None) == has_own_process
    assert ensemble.selected_hyperparameters["weights"][-1] > 0.7
    assert errors[0] < 1.1 * errors[1]


@pytest.mark.usefixtures("in_process")
def test_only_independent_samples_get_a_fair_crps(tmp_path):
    for sampler in "stratified", "independent":
        settings = {"updates": 2, "samples": 4, "blocks": 1, "sampler": sampler}
        rows = run("demo", tmp_path, methods=["clwf-plus"], settings=settings, device="cpu").rows
        assert (list(rows["crps_fair"].notna()), list(rows["nfe"])) == ([sampler == "independent"], [4])
    assert len(list((tmp_path / "checkpoints").iterdir())) == 1
