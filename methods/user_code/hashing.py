"""Hash an object by value: closures, lambdas, partials, and classes from a script or a notebook.

Unlike a pickle's bytes, the hash is the same in every process, and does not depend on line numbers or cell names.
"""

import dis
import hashlib
import sys
from collections.abc import Iterator
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle
import numpy as np

from clwfbench.datasets.core.errors import UserError
from clwfbench.methods.user_code.serialization import get_import_name

PRIMITIVE_TYPES = (type(None), bool, int, float, complex, str, bytes, type(...))
# Python creates these itself, some of them at the first use of a class.
IMPLICIT_ATTRIBUTES = {"__annotations__", "__dict__", "__firstlineno__", "__slotnames__", "__weakref__", "_abc_impl"}


def _iterate_instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iterate_instructions(constant)


class ValueHasher:
    """Hashes objects with all that they refer to. An importable class or function counts by its name.

    Attributes:
        module_names: The modules that the hashed objects refer to or import, whose sources the hash does not cover.
    """

    def __init__(self) -> None:
        self.module_names: set[str] = set()
        self._visited: dict[int, tuple[Any, bytes]] = {}

    def hash_value(self, value: Any) -> bytes:
        """Return the SHA-256 digest of `value`."""
        if type(value) in PRIMITIVE_TYPES:
            content = value if isinstance(value, bytes) else ascii(value).encode()
            return hashlib.sha256(type(value).__name__.encode() + content).digest()
        if id(value) not in self._visited:
            self._visited[id(value)] = (value, b"cycle")
            digests = [self.hash_value(component) for component in self._decompose_value(value)]
            if type(value) in (set, frozenset):
                digests.sort()
            self._visited[id(value)] = (value, hashlib.sha256(b"".join(digests)).digest())
        return self._visited[id(value)][1]

    def _decompose_value(self, value: Any) -> list[Any]:
        if type(value) in (list, tuple, set, frozenset):
            return [type(value).__name__, *value]
        if type(value) is dict:
            return ["dict", *value.items()]
        if isinstance(value, ModuleType):
            # `import package.module` binds the package only, so any submodule may be used through it.
            self.module_names.add(f"{value.__name__}.*")
            return ["module", value.__name__]
        if name := get_import_name(value):
            self.module_names.add(value.__module__)
            return ["import", name]
        if isinstance(value, FunctionType):
            return self._decompose_function(value)
        if isinstance(value, CodeType):
            arguments = (value.co_argcount, value.co_kwonlyargcount, value.co_varnames)
            return [value.co_code, value.co_consts, value.co_names, value.co_exceptiontable, arguments]
        if isinstance(value, CellType):
            return [] if value == CellType() else [value.cell_contents]
        if isinstance(value, type):
            attributes = {name: item for name, item in vars(value).items() if name not in IMPLICIT_ATTRIBUTES}
            return [value.__name__, value.__bases__, {} if value.__module__ == "builtins" else attributes]
        if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
            return [str(value.dtype), value.detach().to_dense().cpu().double().numpy()]
        if type(value) is np.ndarray:
            return [value.dtype.descr, value.shape, value.tolist() if value.dtype.hasobject else value.tobytes()]
        return self._reduce_value(value)

    def _decompose_function(self, function: FunctionType) -> list[Any]:
        global_values = {}
        imported_module = ""
        for instruction in _iterate_instructions(function.__code__):
            name = instruction.argval
            if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME") and name in function.__globals__:
                global_values[name] = function.__globals__[name]
            elif instruction.opname == "IMPORT_NAME":
                imported_module = name
                self.module_names.add(name)
            elif instruction.opname == "IMPORT_FROM":
                self.module_names.add(f"{imported_module}.{name}")
        self.module_names.add(function.__module__ or "")
        defaults = (function.__defaults__, function.__kwdefaults__)
        return [function.__code__, defaults, function.__closure__, global_values, vars(function)]

    def _reduce_value(self, value: Any) -> list[Any]:
        """Return the components from which pickle would rebuild `value`."""
        reduce_value = cloudpickle.Pickler.dispatch_table.get(type(value))
        try:
            components = reduce_value(value) if reduce_value else value.__reduce_ex__(4)
        except Exception as error:
            raise UserError(
                f"your code refers to a {type(value).__name__} that cannot be sent to a worker process ({error}); "
                "create it inside the function, or move the code to a module"
            ) from error
        if isinstance(components, str):
            return [type(value).__name__, components, getattr(value, "__wrapped__", None)]
        return [list(component) if isinstance(component, Iterator) else component for component in components]
