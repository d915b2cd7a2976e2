"""Seed the global random generators, from which users' code may draw. torch is never imported for this."""

import contextlib
import importlib.util
import random
import sys
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import numpy as np


class TorchSeeder:
    """An import hook that seeds torch as soon as it has been imported, as by a class that imports it inside `fit`."""

    def __init__(self, seed: int) -> None:
        self.seed = seed

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        """Return torch's own spec, with a loader that seeds it. The hook stays, since a lookup may import nothing."""
        if name != "torch":
            return None
        sys.meta_path.remove(self)
        try:
            spec = importlib.util.find_spec(name)
        finally:
            sys.meta_path.insert(0, self)
        loader: Any = spec and spec.loader
        if loader:
            execute_module = loader.exec_module

            def execute_and_seed(module: ModuleType) -> None:
                execute_module(module)
                module.manual_seed(self.seed)

            loader.exec_module = execute_and_seed
        return spec


def _remove_import_hook() -> None:
    sys.meta_path[:] = [finder for finder in sys.meta_path if not isinstance(finder, TorchSeeder)]


def seed_globals(seed: int) -> None:
    """Seed the global generators of Python and NumPy, and that of torch now or when it is imported."""
    random.seed(seed)
    np.random.seed(seed)
    _remove_import_hook()
    if torch := sys.modules.get("torch"):
        torch.manual_seed(seed)
    else:
        sys.meta_path.insert(0, TorchSeeder(seed))


@contextlib.contextmanager
def fork_global_generators(seed: int) -> Iterator[None]:
    """Seed the global generators for the block, and restore the caller's states of those on the CPU afterwards."""
    with contextlib.ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        stack.callback(_remove_import_hook)
        if torch := sys.modules.get("torch"):
            stack.callback(torch.set_rng_state, torch.get_rng_state())
        seed_globals(seed)
        yield
