"""Users' code by name: import `module:name`, and compute the fingerprint that enters the keys of its results."""

import hashlib
import os
import pkgutil
import sys
import traceback
from pathlib import Path
from typing import Any, TypeVar

from clwfbench.datasets.core.errors import UserError
from clwfbench.methods.user_code.snapshot import Snapshot, get_active_snapshot
from clwfbench.methods.user_code.sources import is_installed

T = TypeVar("T")


def _format_import_error(error: BaseException) -> str:
    """Return the exception with the frames of its traceback that are in the user's files."""
    package_directory = Path(__file__).parent.parent
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not (frame.filename.startswith("<") or is_installed(frame.filename))
        and package_directory not in Path(frame.filename).parents
    ]
    return f"{type(error).__name__}: {error}\n{''.join(traceback.format_list(frames))}".rstrip()


def import_object(name: str, description: str) -> Any:
    """Import `module:name` from an installed module or one in the working directory, through the active snapshot.

    `description` says what the object is, such as "method", for the `UserError` that any failure raises.
    """
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        if snapshot := get_active_snapshot():
            snapshot.unload_outdated_modules([name.partition(":")[0]])
        return pkgutil.resolve_name(name)
    except (Exception, SystemExit) as error:
        raise UserError(f"cannot load the {description} {name}: {_format_import_error(error)}") from error


def resolve_code(code: T) -> T:
    """Return the snapshot's version of a class or function whose file has changed since its import, or else `code`."""
    from clwfbench.methods.user_code.serialization import get_import_name

    name = get_import_name(code)
    return import_object(name, "object") if name and get_active_snapshot() else code


def _read_installed_file(module_name: str) -> bytes:
    path = getattr(sys.modules.get(module_name), "__file__", None)
    return Path(path).read_bytes() if path and os.path.isfile(path) else module_name.encode()


def _list_installed_siblings(module_name: str) -> list[Path]:
    """Return the other files of an installed module's package, any of which a reinstallation may change."""
    directories = getattr(sys.modules.get(module_name.partition(".")[0]), "__path__", ())
    paths = sorted(path for directory in directories for path in Path(directory).rglob("*.py"))
    return [path for path in paths if str(path) != getattr(sys.modules[module_name], "__file__", None)]


def _hash_code(code: Any, snapshot: Snapshot) -> str:
    from clwfbench.methods.user_code.hashing import ValueHasher
    from clwfbench.methods.user_code.serialization import get_import_name

    hasher = hashlib.sha256(str(getattr(code, "version", "")).encode())
    value_hasher = ValueHasher()
    defining_modules = set()
    for component in code.__mro__[:-1] if isinstance(code, type) else [code]:
        if not get_import_name(component):
            hasher.update(value_hasher.hash_value(component))
        elif source := snapshot.get_source(component.__module__):
            hasher.update(source.content)
            defining_modules.add(component.__module__)
        elif not component.__module__.startswith("clwfbench."):
            hasher.update(_read_installed_file(component.__module__))
            for path in _list_installed_siblings(component.__module__) if component is code else ():
                hasher.update(path.read_bytes())
    root_modules = defining_modules | value_hasher.module_names
    if snapshot is get_active_snapshot():
        snapshot.unload_outdated_modules(root_modules)
    if imported_modules := [name for name in snapshot.capture_modules(root_modules) if name not in defining_modules]:
        hasher.update(snapshot.hash_modules(imported_modules).encode())
    return hasher.hexdigest()[:12]


def compute_fingerprint(code: Any) -> str:
    """Return 12 hexadecimal digits that change whenever a user's class or callable may behave differently.

    They cover its attribute `version`, the files that define it and its bases, and the user's modules that those
    import. Code that cannot be imported by name is hashed by value. Our own base classes count by their versions, and
    not here. Within one snapshot, the fingerprint of an object is constant.
    """
    snapshot = get_active_snapshot() or Snapshot()
    if id(code) not in snapshot.fingerprints:
        snapshot.fingerprints[id(code)] = (code, _hash_code(code, snapshot))
    return snapshot.fingerprints[id(code)][1]
