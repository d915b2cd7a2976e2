"""Send users' code to a worker. Code from a file goes by name, with the snapshot; any other code goes by value."""

import importlib
import io
import linecache
import marshal
import operator
import pkgutil
import sys
from functools import reduce
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from clwfbench.methods.user_code.snapshot import get_active_snapshot, install_snapshot


def get_import_name(code: Any) -> str | None:
    """Return `module:name` if a class or function can be imported so, or None for lambdas, closures and `__main__`.

    An object from a module that the active snapshot has replaced stands for the object of that name in the new module.
    """
    module_name = getattr(code, "__module__", None)
    qualified_name = getattr(code, "__qualname__", None)
    if not (isinstance(module_name, str) and isinstance(qualified_name, str)) or module_name == "__main__":
        return None
    snapshot = get_active_snapshot()
    for module in sys.modules.get(module_name), snapshot and snapshot.replaced_modules.get(module_name):
        if reduce(lambda parent, name: getattr(parent, name, None), qualified_name.split("."), module) is code:
            return f"{module_name}:{qualified_name}"
    return None


class _Call:
    """Unpickles as the result of `function(*arguments)`."""

    def __init__(self, function: Any, *arguments: Any) -> None:
        self.call = (function, arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        return self.call


def _load_code(content: bytes, source_lines: list[str]) -> CodeType:
    code = marshal.loads(content)
    if source_lines:
        linecache.cache[code.co_filename] = (0, None, source_lines, code.co_filename)
    return code


class _UserCodePickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):  # cloudpickle would drop the file and source that a traceback shows.
            return _load_code, (marshal.dumps(value), linecache.getlines(value.co_filename))
        # It would also send the outdated code of a replaced module by value.
        snapshot = get_active_snapshot()
        replaced_modules = snapshot.replaced_modules if snapshot else {}
        if isinstance(value, ModuleType) and value.__name__ in replaced_modules:
            return importlib.import_module, (value.__name__,)
        is_replaced = isinstance(value, type | FunctionType) and value.__module__ in replaced_modules
        if is_replaced and (name := get_import_name(value)):
            return pkgutil.resolve_name, (name,)
        return super().reducer_override(value)


def serialize_with_user_code(value: Any) -> bytes:
    """Return a pickle of `value`. Loading it first makes that process import from the active snapshot."""
    snapshot = get_active_snapshot()
    if snapshot and snapshot.sources:
        installation = _Call(install_snapshot, snapshot.token, dict(snapshot.sources))
        value = _Call(operator.getitem, (installation, value), 1)
    buffer = io.BytesIO()
    _UserCodePickler(buffer).dump(value)
    return buffer.getvalue()
