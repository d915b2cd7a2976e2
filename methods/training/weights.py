"""Weights as arrays, seeded construction of modules, and the choice of precision."""

from collections.abc import Callable
from typing import TypeVar

import torch
from torch import nn

from clwfbench.methods.base import Runtime, State, derive_seed, extract_section
from clwfbench.methods.training.updating import seed_global_generators

ModuleT = TypeVar("ModuleT", bound=nn.Module)


def detect_precision(device: str) -> str:
    """Return "bfloat16" if `device` computes it natively, and otherwise "float32"."""
    if device == "cuda":
        is_native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        is_native = torch.cpu._is_avx512_bf16_supported()
    return "bfloat16" if is_native else "float32"


def use_bfloat16(precision: str, runtime: Runtime) -> bool:
    """Return whether the setting `precision` means bfloat16 in `runtime`."""
    if precision == "auto":
        precision = runtime.auto_precision or detect_precision(runtime.device)
    return precision == "bfloat16"


def create_generator(device: str, *seed_names: object) -> torch.Generator:
    """Return a generator on `device` whose seed depends only on `seed_names`."""
    return torch.Generator(device).manual_seed(derive_seed(*seed_names))


def build_seeded_module(factory: Callable[[], ModuleT], device: str, *seed_names: object) -> ModuleT:
    """Return `factory()` on `device` in evaluation mode. Its initial weights depend only on `seed_names`."""
    with seed_global_generators(derive_seed(*seed_names)):
        return factory().to(device).eval()


def export_weights(module: nn.Module, prefix: str = "") -> State:
    """Return a copy of the module's state dict as arrays, with `prefix` before each key."""
    return {prefix + name: value.detach().cpu().numpy().copy() for name, value in module.state_dict().items()}


def load_weights(module: nn.Module, state: State, prefix: str = "") -> None:
    """Load what `export_weights` returned for the same `prefix`."""
    module.load_state_dict({name: torch.tensor(value) for name, value in extract_section(state, prefix).items()})


def strip_weights(state: State) -> State:
    """Return the arrays that belong to no module. A module's keys are MODULE/NAME."""
    return {name: value for name, value in state.items() if "/" not in name}
