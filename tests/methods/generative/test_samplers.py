"""Solvers and samplers on cases with a closed form."""

import math

import numpy as np
import pytest
import torch
from scipy import integrate, optimize
from support import make_inputs, make_method

from clwfbench.datasets.core.windows import MaskedWindows, TrainingData
from clwfbench.methods.generative import csbi, dspd_gp
from clwfbench.methods.generative.paths import ALPHA_BAR, FlowPath
from clwfbench.methods.generative.potentials import compute_potential_step
from clwfbench.methods.generative.solvers import (
    get_time_grid,
    get_timesteps,
    sample_ddpm,
    sample_euler,
    sample_flow,
    wrap_dpm_solver_2m,
)
from clwfbench.methods.generative.transport import pair_noise, solve_assignment
from clwfbench.methods.networks.base import Network
from clwfbench.methods.networks.registry import NETWORKS, NetworkSpec

MEAN = 1.5
STD = 0.6


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


def test_euler_on_fields_with_known_integrals():
    one = torch.ones(1, dtype=torch.float64)
    assert sample_euler(lambda x, t: 3 * one, one, get_time_grid(1), []).item() == pytest.approx(4)
    assert sample_euler(lambda x, t: x, one, get_time_grid(15), []).item() == pytest.approx((1 + 1 / 15) ** 15)
    assert sample_euler(lambda x, t: math.cos(t) * one, 0 * one, get_time_grid(1000), []).item() == pytest.approx(
        math.sin(1), abs=1e-3
    )


@pytest.mark.parametrize(("alpha", "sde"), [(0, False), (0, True), (0.2, True)])
def test_the_exact_velocity_carries_the_noise_to_the_data(alpha, sde):
    path = FlowPath(0.1, 0.001, alpha)

    def compute_velocity(x, t):
        """E[x1 − x0 | x_t] for Gaussian data."""
        variance = (t * STD) ** 2 + path.compute_sigma(t) ** 2
        return MEAN + (t * STD**2 - (1 - t) * 0.1**2) / variance * (x - t * MEAN)

    x = sample_flow(
        compute_velocity,
        0.1 * torch.randn(20_000),
        path,
        get_time_grid(300),
        (lambda: torch.randn(20_000)) if sde else None,
        [],
    )
    assert (x.mean().item(), x.std().item()) == pytest.approx((MEAN, STD), rel=0.03)


@pytest.mark.parametrize("s0", [0.001, 0.1, 100])
def test_the_rao_blackwell_step_solves_its_equation_and_never_overshoots(s0):
    exponent = integrate.quad(lambda t: s0 * t * (1 - t) / 0.01, 0, 1)[0]
    for steps in 1, 15, 200:
        fractions = np.array([compute_potential_step(s0, 0.1, i / steps, (i + 1) / steps) for i in range(steps)])
        assert ((fractions > 0) & (fractions <= 1)).all()
        assert np.prod(1 - fractions) == pytest.approx(math.exp(-exponent), abs=1e-9)


@pytest.mark.parametrize("size", [1, 2, 16, 64])
def test_the_ot_pairing_is_scipys_assignment_on_the_targets(size):
    noise, data = torch.randn(2, size, 5, 3)
    target = torch.rand(size, 5, 3) < 0.6
    cost = ((noise[:, None] - data).square() * target).sum((2, 3))
    assert torch.equal(pair_noise(noise, data, target), noise[optimize.linear_sum_assignment(cost.T)[1]])


def test_ot_rejects_a_nan_cost():
    with pytest.raises(FloatingPointError):
        solve_assignment(np.array([[0, np.nan], [1, 2]]))


def predict_exact_noise(x, level):
    signal = ALPHA_BAR[level]
    return (1 - signal) ** 0.5 * (x - signal**0.5 * MEAN) / (signal * STD**2 + 1 - signal)


@pytest.mark.parametrize("ddim", [False, True])
def test_diffusion_finds_the_mean_at_any_step_count_and_the_std_with_many(ddim):
    samples = [
        sample_ddpm(predict_exact_noise, lambda: torch.randn(20_000), get_timesteps(steps), ddim)
        for steps in (1, 3, 10, 50)
    ]
    assert [x.mean().item() for x in samples] == pytest.approx([MEAN] * 4, abs=0.02)
    stds = [x.std().item() for x in samples]
    assert stds == sorted(stds)
    assert 0.88 * STD < stds[-1] < STD
    assert all(len(set(get_timesteps(steps))) == steps and get_timesteps(steps)[0] == 49 for steps in range(1, 51))


@pytest.mark.parametrize("power", [1, 2])
@pytest.mark.parametrize("order", [1, 2])
def test_twice_the_steps_divide_the_flow_solvers_error_by_two_to_its_order(order, power):
    one = torch.ones(1, dtype=torch.float64)
    errors = [
        sample_euler(lambda x, t: x, one, get_time_grid(steps, power), [], order).item() - math.e for steps in (50, 100)
    ]
    assert errors[0] / errors[1] == pytest.approx(2**order, rel=0.05)


def test_the_second_order_diffusion_solver_comes_closer_to_the_std_of_the_data():
    timesteps = get_timesteps(15)
    start = torch.randn(20_000, dtype=torch.float64)
    first, second = (
        sample_ddpm(predict, lambda: start, timesteps, True).std().item() / start.std().item() - STD
        for predict in (predict_exact_noise, wrap_dpm_solver_2m(predict_exact_noise, timesteps))
    )
    assert abs(second) < abs(first) / 3


@pytest.mark.parametrize("power", [0.3, 1, 3])
def test_any_grid_has_distinct_timesteps_from_the_noisiest(power):
    for steps in range(1, 51):
        timesteps = get_timesteps(steps, power)
        assert (timesteps[0], len(timesteps)) == (49, steps)
        assert timesteps == sorted(set(timesteps) & set(range(50)), reverse=True)
        assert power != 1 or timesteps == [49 - index * 50 // steps for index in range(steps)]


@pytest.mark.parametrize("power", [0.5, 4])
def test_training_times_are_uniform_draws_to_the_power(power):
    flow, diffusion = (make_method(name, time_power=power).build_objective() for name in ("clwf-base", "csdi"))
    in_noisy_fifth = (
        flow.draw_times(torch.empty(20_000), torch.Generator()) < 0.2,
        diffusion.draw_timesteps(torch.empty(20_000), torch.Generator()) >= 40,
    )
    assert [side.float().mean().item() for side in in_noisy_fifth] == pytest.approx([0.2 ** (1 / power)] * 2, abs=0.01)


def test_dspd_noise_has_the_kernels_covariance():
    method = make_method("dspd-gp")
    method.prepare(make_inputs()[0], length_scale=0.05)
    noise = method.build_sampler().draw_noise(torch.empty(1, 20_000, 8, 2), torch.Generator())[0].numpy()
    np.testing.assert_allclose(np.cov(noise[..., 0].T), dspd_gp.compute_kernel(8, 0.05), atol=0.04)
    assert np.corrcoef(noise[:, 0, 0], noise[:, 1, 0])[0, 1] == pytest.approx(0.84, abs=0.01)
    assert abs(np.corrcoef(noise[:, 0].T)[0, 1]) < 0.03


@pytest.mark.parametrize("network", ["compact", "paper"])
def test_dspd_with_an_identity_kernel_is_csdi(network, monkeypatch):
    monkeypatch.setattr(dspd_gp, "compute_kernel", lambda length, scale: np.eye(length))
    train, validation, given = make_inputs()
    settings = {"network": network, "updates": 3, "batch": 4, "steps": 4}
    methods = make_method("csdi", **settings), make_method("dspd-gp", length_scale=1, **settings)
    for method in methods:
        method.fit(train, validation)
    np.testing.assert_array_equal(*(method.sample(given, 2, 0) for method in methods))


def test_the_bridge_loss_is_minimal_at_the_gaussian_optimum():
    grid = csbi.BridgeGrid.from_step_count(100)
    index = torch.tensor([[[70]]])
    variance = STD**2 + grid.sigma[70].item() ** 2
    x = variance**0.5 * torch.randn(1, 5000, 4, 2)
    optimum = -csbi.DIFFUSION_RATIO * grid.sigma[70].item() / variance

    def compute_loss(slope, frozen_slope):
        return csbi.compute_bridge_loss(
            lambda x, i: slope * x, x, index, frozen_slope * x, torch.ones_like(x), grid, torch.Generator()
        )

    for frozen_slope in 0.0, 0.8:  # The two policies add up to g times the score.
        result = optimize.minimize_scalar(lambda slope, o=frozen_slope: compute_loss(float(slope), o).item(), (-10, 0))
        assert result.x + frozen_slope == pytest.approx(optimum, rel=0.03)


def test_the_optimal_backward_policy_gives_the_std_of_the_data():
    grid = csbi.BridgeGrid.from_step_count(100)

    def evaluate_policy(x, index):
        return -csbi.DIFFUSION_RATIO * grid.sigma[index] * x / (STD**2 + grid.sigma[index] ** 2)

    *_, last = csbi.sample_euler_maruyama(
        evaluate_policy, csbi.SIGMA_MAX * torch.randn(1, 20_000, 1, 1), grid, True, torch.Generator()
    )
    assert last[2].std().item() == pytest.approx(STD, rel=0.02)


class GaussianNoise(Network):
    """The exact noise estimate for independent cells, whose variance it has to learn."""

    def __init__(self, blueprint):
        super().__init__(blueprint)
        self.log_variance = torch.nn.Parameter(torch.tensor(2.0))

    def forward(self, context, state, level):
        return level.noise * state / (level.signal**2 * self.log_variance.exp() + level.noise**2)


@pytest.fixture
def bridge(monkeypatch):
    """On standard normal data, with rates at which one parameter can travel far. The warm-up does nothing."""
    monkeypatch.setitem(NETWORKS, "gaussian", NetworkSpec(custom_class=GaussianNoise))
    monkeypatch.setattr(csbi, "BACKWARD_LEARNING_RATE", 0.04)
    rows = np.random.default_rng(0).normal(size=(4096, 4))
    validation = MaskedWindows.from_ground_truth(np.full((2, 8, 4), np.nan), rows[:16].reshape(2, 8, 4))
    method = make_method(
        "csbi", network="gaussian", rate=1e-9, updates=1, stages=1, stage_updates=200, paths=256, batch=256
    )
    return method, TrainingData(rows, np.arange(512) * 8, 8), validation


def test_a_stage_fits_the_backward_policy_to_the_forward_paths(bridge):
    method, train, validation = bridge
    method.fit(train, validation)
    assert method.network.log_variance.exp().item() == pytest.approx(1, abs=0.2)
    assert method.sample(validation.given, 100, 0).std() == pytest.approx(1, abs=0.1)


def test_a_stage_fits_the_forward_policy_to_the_backward_paths(bridge, monkeypatch):
    """With no backward drift, the paths only spread, and the forward policy is g times their known score."""
    method, train, _ = bridge
    method.prepare(train)
    sigma = method.grid.sigma
    steps = (csbi.DIFFUSION_RATIO * sigma) ** 2 * method.grid.step_size
    variance = csbi.SIGMA_MAX**2 + steps.sum() - steps.cumsum(0)
    method.forward_network = torch.nn.ParameterList([torch.tensor(0.0)])
    fraction = method.forward_network
    method._get_forward_policy = lambda: (
        lambda x, index: -fraction[0] * csbi.DIFFUSION_RATIO * sigma[index] * x / variance[index]
    )
    method._get_backward_policy = lambda given, times: lambda x, index: 0 * x
    monkeypatch.setattr(csbi, "FORWARD_LEARNING_RATE", 0.03)
    method.train_policy("forward", 200, is_backward=False)
    assert fraction[0].item() == pytest.approx(1, abs=0.1)
