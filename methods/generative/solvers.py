"""ODE, SDE and diffusion solvers, as functions of a vector field or a noise predictor."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np
import torch
from scipy import special
from torch import Tensor

from clwfbench.methods.generative.paths import ALPHA_BAR, FlowPath

VectorField = Callable[[Tensor, float], Tensor]  # Of x and t.
Correction = Callable[[Tensor, float, float], Tensor]  # From x after a step, and the step's start and end, to a new x.
NoisePredictor = Callable[[Tensor, int], Tensor]  # Of x and the timestep.


def get_time_grid(step_count: int, power: float = 1.0) -> list[float]:
    """Return `step_count` + 1 times from 0 to 1: evenly spaced ones to `power`."""
    return [(index / step_count) ** power for index in range(step_count + 1)]


def sample_euler(
    drift: VectorField, x: Tensor, times: list[float], corrections: Sequence[Correction] = (), order: int = 1
) -> Tensor:
    """Integrate dx/dt = drift(x, t) over `times` by Euler's method, or at `order` 2 by Adams–Bashforth.

    `corrections` are applied after every step.
    """
    previous: tuple[Tensor, float] | None = None
    for start, end in pairwise(times):
        derivative = drift(x, start)
        slope = derivative
        if previous and order == 2:
            slope = derivative.lerp(previous[0], -(end - start) / (2 * previous[1]))
        x = torch.add(x, slope, alpha=end - start)
        previous = derivative, end - start
        for correct in corrections:
            x = correct(x, start, end)
    return x


def sample_flow(
    velocity: VectorField,
    x0: Tensor,
    path: FlowPath,
    times: list[float],
    draw_noise: Callable[[], Tensor] | None = None,
    corrections: Sequence[Correction] = (),
    order: int = 1,
) -> Tensor:
    """Solve the flow's ODE from `x0`, or with `draw_noise` its SDE by Euler–Maruyama."""
    if draw_noise is None:
        return sample_euler(velocity, x0, times, corrections, order)

    def compute_drift(x: Tensor, t: float) -> Tensor:
        return path.compute_sde_drift(x, t, velocity(x, t))

    def add_noise(x: Tensor, start: float, end: float) -> Tensor:
        return torch.add(x, draw_noise(), alpha=path.compute_diffusion(start) * (end - start) ** 0.5)

    return sample_euler(compute_drift, x0, times, [add_noise, *corrections], order)


def get_timesteps(step_count: int, power: float = 1.0) -> list[int]:
    """Return distinct diffusion timesteps from the noisiest down. They are evenly spaced at a `power` of 1."""
    level_count = len(ALPHA_BAR)
    timesteps = [level_count]
    for index in range(step_count):
        ideal = level_count - 1 - int(level_count * (index / step_count) ** power + 1e-9)
        timesteps.append(max(step_count - 1 - index, min(ideal, timesteps[-1] - 1)))
    return timesteps[1:]


def wrap_dpm_solver_2m(predict_noise: NoisePredictor, timesteps: list[int]) -> NoisePredictor:
    """Return a predictor whose data estimate is extrapolated from the last step's: DPM-Solver++(2M), Lu et al. 2022."""
    estimates: list[Tensor] = []

    def extrapolate_noise(x: Tensor, timestep: int) -> Tensor:
        index = timesteps.index(timestep)
        alpha_t = ALPHA_BAR[timestep] ** 0.5
        sigma_t = (1 - ALPHA_BAR[timestep]) ** 0.5
        data = (x - sigma_t * predict_noise(x, timestep)) / alpha_t
        estimates[:] = [*estimates[-1:], data]
        if 0 < index < len(timesteps) - 1:
            previous_step, next_step = np.diff(special.logit(ALPHA_BAR[timesteps[index - 1 : index + 2]]))
            data = data.lerp(estimates[0], -next_step / (2 * previous_step))
        return (x - alpha_t * data) / sigma_t

    return extrapolate_noise


def sample_ddpm(
    predict_noise: NoisePredictor, draw_noise: Callable[[], Tensor], timesteps: list[int], use_ddim: bool = False
) -> Tensor:
    """Sample over a subset of the timesteps, ancestrally (Ho et al. 2020) or by DDIM (Song et al. 2021)."""
    x = draw_noise()
    next_alpha_bars = [*ALPHA_BAR[timesteps[1:]], 1.0]
    for timestep, alpha_bar, next_alpha_bar in zip(timesteps, ALPHA_BAR[timesteps], next_alpha_bars, strict=True):
        variance = 0.0 if use_ddim else (1 - alpha_bar / next_alpha_bar) * (1 - next_alpha_bar) / (1 - alpha_bar)
        gain = (next_alpha_bar / alpha_bar) ** 0.5
        noise_weight = (1 - next_alpha_bar - variance) ** 0.5 - gain * (1 - alpha_bar) ** 0.5
        x = torch.add(gain * x, predict_noise(x, timestep), alpha=noise_weight)
        if variance:
            x = torch.add(x, draw_noise(), alpha=variance**0.5)
    return x
