"""The one training loop: updates, with validation, curves and mid-training checkpoints between them."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from clwfbench.methods.base import Monitor, State, derive_seed, extract_section
from clwfbench.methods.training.updating import BatchProvider, TrainerConfig, build_optimizers, iterate_updates
from clwfbench.methods.training.weights import export_weights, load_weights

MAX_VALIDATIONS = 8  # In one phase.
CURVE_POINT_COUNT = 50
# Earlier weights replace the last only if their validation loss is lower by this fraction. Less is mostly noise.
MIN_RELATIVE_IMPROVEMENT = 0.05


class TrainingState:
    """All that changes during a phase. The keys of `state_dict` are stored in mid-training checkpoints."""

    def __init__(self, module: nn.Module, config: TrainerConfig) -> None:
        self.module = module
        self.optimizers = build_optimizers(module, config)
        self.step_count = 0
        self.curves: dict[str, list[tuple[int, float]]] = {"loss": [], "validation": []}
        self.best_weights: State = {}
        self.ema_weights = [weight.detach().clone() for weight in module.parameters()] if config.ema_decay else []

    def state_dict(self) -> State:
        state = export_weights(self.module, "weights/")
        state |= {f"best/{name}": value for name, value in self.best_weights.items()}
        state |= {f"curve/{name}": np.array(points, float).reshape(-1, 2) for name, points in self.curves.items()}
        state |= {f"average/{index}": value.cpu().numpy().copy() for index, value in enumerate(self.ema_weights)}
        for index, optimizer in enumerate(self.optimizers):
            for parameter, slots in optimizer.state_dict()["state"].items():
                state |= {f"optimiser{index}/{parameter}/{k}": v.cpu().numpy().copy() for k, v in slots.items()}
        return state | {"done": np.array(self.step_count)}

    def load_state_dict(self, state: State) -> None:
        load_weights(self.module, state, "weights/")
        self.step_count = int(state["done"])
        self.best_weights = extract_section(state, "best/")
        self.curves = {
            name: [(int(step), float(value)) for step, value in points]
            for name, points in extract_section(state, "curve/").items()
        }
        for index, value in enumerate(self.ema_weights):
            value.copy_(torch.tensor(state[f"average/{index}"]))
        for index, optimizer in enumerate(self.optimizers):
            slots: dict[int, dict[str, Tensor]] = {}
            for name, array in extract_section(state, f"optimiser{index}/").items():
                parameter, slot = name.split("/")
                slots.setdefault(int(parameter), {})[slot] = torch.tensor(array)
            optimizer.load_state_dict(optimizer.state_dict() | {"state": slots})

    def update_ema(self, max_decay: float) -> None:
        """Update the moving average, whose decay warms up."""
        decay = min(max_decay, (1 + self.step_count) / (10 + self.step_count))
        update_averages: Any = get_ema_multi_avg_fn(decay)
        update_averages(self.ema_weights, list(self.module.parameters()), None)

    def record_validation(self, loss: float) -> None:
        """Add a point to the validation curve, and copy the weights if it is the lowest."""
        if all(loss < earlier for _, earlier in self.curves["validation"]):
            self.best_weights = export_weights(self.module)
        self.curves["validation"].append((self.step_count, loss))

    def select_weights(self, keep_best: bool) -> None:
        """Load the final weights into the module: the moving average, the best by validation loss, or the last."""
        for average, parameter in zip(self.ema_weights, self.module.parameters(), strict=False):
            parameter.data.copy_(average)
        losses = [loss for _, loss in self.curves["validation"]]
        if keep_best and self.best_weights and min(losses) < losses[-1] - MIN_RELATIVE_IMPROVEMENT * abs(losses[-1]):
            load_weights(self.module, self.best_weights)


def _get_evenly_spaced_steps(total: int, count: int) -> set[int]:
    return {math.ceil(total * (index + 1) / count) for index in range(count)}


def train_module(
    phase: str,
    module: nn.Module,
    compute_loss: Callable[..., Tensor],
    config: TrainerConfig,
    seed: int,
    monitor: Monitor,
    validate: Callable[[], float] | None = None,
    batch_provider: BatchProvider | None = None,
) -> None:
    """Minimize a loss, and leave `module` in evaluation mode with the selected weights.

    Args:
        phase: Names the curves and the mid-training checkpoint, from which it resumes. It also enters the seeds.
        module: Holds the parameters to train.
        compute_loss: Is called as `compute_loss(generator, *inputs)`.
        config: The budget and the optimizer.
        seed: Determines all randomness, together with `phase`.
        monitor: Receives progress, curves and checkpoints.
        validate: Returns the validation loss.
        batch_provider: Supplies `inputs`. Without it there are none.
    """
    state = TrainingState(module, config)
    if checkpoint := monitor.kept(phase):
        state.load_state_dict(checkpoint)
    validation_steps = _get_evenly_spaced_steps(config.updates, min(MAX_VALIDATIONS, max(2, config.updates // 100)))
    curve_steps = _get_evenly_spaced_steps(config.updates, CURVE_POINT_COUNT)
    get_seed = partial(derive_seed, seed, phase)
    losses = []
    module.train()
    for loss in iterate_updates(
        module, state.optimizers, compute_loss, config, get_seed, batch_provider, state.step_count
    ):
        losses.append(loss)
        if config.ema_decay:
            state.update_ema(config.ema_decay)
        state.step_count += 1
        is_checkpoint_due = monitor.due()
        if state.step_count in curve_steps or is_checkpoint_due:
            mean_loss = torch.stack(losses).mean().item()
            if not math.isfinite(mean_loss):
                raise FloatingPointError(f"the {phase} loss was {mean_loss} by update {state.step_count}")
        if state.step_count in curve_steps:
            state.curves["loss"].append((state.step_count, mean_loss))
            losses = []
        if validate and state.step_count in validation_steps:
            module.eval()
            state.record_validation(validate())
            module.train()
        if is_checkpoint_due or state.step_count == config.updates:
            monitor.keep(phase, state.state_dict())
        monitor.progress(phase, state.step_count, config.updates)
    module.eval()
    state.select_weights(config.keep_best)
    for name, curve in state.curves.items():
        if curve:
            monitor.curve(f"{phase}/{name}", curve)
