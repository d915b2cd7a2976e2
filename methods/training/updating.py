"""Optimizer updates. An update's randomness depends only on its index, so resuming changes nothing."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from clwfbench.methods.training.cuda_graphs import GraphedStep
from clwfbench.methods.training.muon import Muon

# From the completed fraction of training to the factor on the learning rate.
SCHEDULES: dict[str, Callable[[float], float]] = {
    "hold": lambda progress: min(1.0, 2 * (1 - progress)),
    "linear": lambda progress: 1 - progress,
    "drops": lambda progress: 0.1 ** ((progress >= 0.75) + (progress >= 0.9)),
    "constant": lambda progress: 1.0,
}
PREFETCH_STEPS = {"cpu": 1, "cuda": 128}  # Updates whose inputs are prepared together.
BatchProvider = Callable[[list[torch.Generator]], list[tuple[Any, ...]]]  # From updates' generators to their inputs.


@dataclass(frozen=True)
class TrainerConfig:
    """The budget and the optimizer of one training phase. `schedule` is a key of SCHEDULES."""

    updates: int
    learning_rate: float
    schedule: str
    muon: bool = False  # For the hidden matrices; Adam takes the rest.
    max_grad_norm: float | None = 1.0
    keep_best: bool = True  # Whether weights with a clearly lower validation loss replace the last.
    ema_decay: float | None = None  # Decay of a moving average of the weights, which replaces them at the end.
    use_cuda_graph: bool = False  # Whether an update is run as CUDA graphs.


@contextlib.contextmanager
def seed_global_generators(seed: int) -> Iterator[None]:
    """Seed torch's global generators, of the CPU and of a GPU in use, and restore them afterwards."""
    gpus = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
    with torch.random.fork_rng(devices=gpus):
        for generator in torch.default_generator, *(torch.cuda.default_generators[gpu] for gpu in gpus):
            generator.manual_seed(seed)
        yield


def build_optimizers(module: nn.Module, config: TrainerConfig) -> list[torch.optim.Optimizer]:
    """Return Adam for all parameters, or Muon for the linear layers' weights and AdamW for the rest."""
    layers = [layer for layer in module.modules() if config.muon and isinstance(layer, nn.Linear)]
    matrices = [layer.weight for layer in layers if isinstance(layer.weight, nn.Parameter)]
    others = [p for p in module.parameters() if not any(p is matrix for matrix in matrices)]
    options: dict[str, Any] = {"fused": not any(p.is_complex() for p in others), "capturable": config.use_cuda_graph}
    if not matrices:
        return [torch.optim.Adam(others, config.learning_rate, weight_decay=1e-6, **options)]
    return [
        torch.optim.AdamW(others, config.learning_rate, betas=(0.9, 0.99), weight_decay=0.0, **options),
        Muon(matrices, config.learning_rate, getattr(module, "use_bfloat16", False)),
    ]


def _iterate_inputs(
    batch_provider: BatchProvider | None,
    get_seed: Callable[[int], int],
    steps: range,
    generator: torch.Generator,
    device: torch.device,
) -> Iterator[tuple[Any, ...]]:
    """Yield each update's inputs, with `generator` set to continue from where their drawing ended."""
    prefetch_count = PREFETCH_STEPS[device.type]
    for first in steps[::prefetch_count]:
        prefetched = range(first, min(first + prefetch_count, steps.stop))
        sources = [torch.Generator(device).manual_seed(get_seed(step)) for step in prefetched]
        batches = batch_provider(sources) if batch_provider else [()] * len(sources)
        for source, inputs in zip(sources, batches, strict=True):
            generator.set_state(source.get_state())
            yield inputs


def iterate_updates(
    module: nn.Module,
    optimizers: list[torch.optim.Optimizer],
    compute_loss: Callable[..., Tensor],
    config: TrainerConfig,
    get_seed: Callable[[int], int],
    batch_provider: BatchProvider | None = None,
    first_step: int = 0,
) -> Iterator[Tensor]:
    """Run the updates from `first_step` on, and yield each one's `compute_loss(generator, *inputs)`."""
    parameters = list(module.parameters())
    trainable = [parameter for parameter in parameters if parameter.requires_grad]
    device = parameters[0].device
    generator = torch.Generator(device)
    steps = range(first_step, config.updates)
    # A CUDA graph would record a Python float as a constant.
    learning_rate: Any = torch.zeros((), device=device) if config.use_cuda_graph else 0.0

    def run_update(*inputs: Any) -> Tensor:
        for parameter in parameters:
            parameter.grad = None
        loss = compute_loss(generator, *inputs)
        loss.backward(inputs=trainable)
        if config.max_grad_norm:
            nn.utils.clip_grad_norm_(parameters, config.max_grad_norm, foreach=True)
        for optimizer in optimizers:
            optimizer.param_groups[0]["lr"] = learning_rate
            optimizer.step()
        return loss.detach()

    run_step = GraphedStep(run_update, generator) if config.use_cuda_graph else run_update
    for step, inputs in zip(steps, _iterate_inputs(batch_provider, get_seed, steps, generator, device), strict=True):
        scheduled = config.learning_rate * SCHEDULES[config.schedule](step / config.updates)
        learning_rate = learning_rate.fill_(scheduled) if config.use_cuda_graph else scheduled
        with seed_global_generators(get_seed(step) + 1):  # For dropout.
            loss = run_step(*inputs)
        yield loss
