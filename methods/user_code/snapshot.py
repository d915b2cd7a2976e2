"""One version of a user's modules for a whole run.

Each file is read once, when the run first names it. From then on the run's process and its workers import the module
from that copy. `__file__` stays the original path, so that data files beside it, and breakpoints, work as usual.
"""

import contextlib
import hashlib
import importlib.util
import linecache
import os
import sys
import threading
import uuid
from collections.abc import Iterable, Iterator
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import CodeType, ModuleType
from typing import Any

from clwfbench.methods.user_code.sources import (
    ModuleSource,
    list_submodules,
    read_submodule_source,
    read_top_level_source,
)


class SnapshotLoader(SourceFileLoader):
    """Executes a module from a snapshot. It bypasses `.pyc` files, which miss an edit within the same second."""

    def __init__(self, name: str, path: str, content: bytes) -> None:
        super().__init__(name, path)
        self.content = content
        self.closure_hash = ""  # Of the module and all that it imports, as they were when it was executed.

    def get_code(self, fullname: str | None) -> CodeType:
        code = self.source_to_code(self.content, self.path)
        if _active_snapshot:  # Tracebacks then show the lines that ran.
            lines = importlib.util.decode_source(self.content).splitlines(keepends=True)
            linecache.cache[self.path] = (len(self.content), None, lines, self.path)
        return code

    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        if _active_snapshot:
            self.closure_hash = _active_snapshot.hash_modules(_active_snapshot.capture_modules([self.name]))


def _has_changed_since_startup(path: str) -> bool:
    import psutil

    try:
        stat = os.stat(path)
    except OSError:
        return True
    return max(stat.st_mtime, stat.st_ctime) >= psutil.Process().create_time()


class Snapshot:
    """The sources of a user's modules, and the import hook that serves them.

    Attributes:
        token: Identifies the snapshot across processes.
        is_frozen: Whether it reads no more files, as in a worker.
        replaced_modules: The outdated modules that it has removed from `sys.modules`, until it is deactivated.
        fingerprints: By `id`, each object whose fingerprint is known, with that fingerprint.
    """

    def __init__(self, token: str | None = None, is_frozen: bool = False) -> None:
        self.token = token or uuid.uuid4().hex
        self.is_frozen = is_frozen
        self.sources: dict[str, ModuleSource] = {}
        self.replaced_modules: dict[str, ModuleType] = {}
        self.fingerprints: dict[int, tuple[Any, str]] = {}
        self._imported_names: set[str] = set()

    def get_source(self, name: str) -> ModuleSource | None:
        """Return the source of the module `name`, reading it at the first request; or None if it is not a user's."""
        if name not in self.sources and not self.is_frozen:
            parent_name = name.rpartition(".")[0]
            if parent_name:
                parent = self.get_source(parent_name)
                source = parent and read_submodule_source(name, parent)
            else:
                source = read_top_level_source(name, [finder for finder in sys.meta_path if finder is not self])
            if source:
                self.sources[name] = source
        return self.sources.get(name)

    def capture_modules(self, names: Iterable[str]) -> list[str]:
        """Read the user's modules among `names` and all that they import, transitively. Return their sorted names."""
        pending = list(names)
        visited = set()
        while pending:
            name = pending.pop()
            if not name or name in visited:
                continue
            visited.add(name)
            parent_name, _, last_name = name.rpartition(".")
            pending.append(parent_name)
            if last_name != "*":
                source = self.get_source(name)
                pending += source.imports if source else ()
            elif self.is_frozen:
                pending += [known for known in self.sources if known.startswith(f"{parent_name}.")]
            elif package := self.get_source(parent_name):
                pending += list_submodules(parent_name, package)
        self._imported_names |= visited
        return sorted(visited & self.sources.keys())

    def hash_modules(self, names: Iterable[str]) -> str:
        """Return a hash of the captured modules `names`."""
        hasher = hashlib.sha256()
        for name in names:
            hasher.update(name.encode() + hashlib.sha256(self.sources[name].content).digest())
        return hasher.hexdigest()

    def _is_outdated(self, name: str, module: ModuleType) -> bool:
        closure = self.capture_modules([name])
        loader = getattr(module.__spec__, "loader", None)
        if isinstance(loader, SnapshotLoader):
            return loader.closure_hash not in ("", self.hash_modules(closure))
        paths = filter(None, (self.sources[imported].path for imported in closure))
        return any(map(_has_changed_since_startup, paths))

    def unload_outdated_modules(self, names: Iterable[str]) -> None:
        """Capture `names`, and unload each of their modules that may have been executed from other sources."""
        for name in self.capture_modules(names):
            if name in sys.modules and self._is_outdated(name, sys.modules[name]):
                self.replaced_modules.setdefault(name, sys.modules[name])
                _set_module(name, None)

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        """The import hook. A module that was not found before may be now, if its importer changed `sys.path`."""
        source = self.get_source(name) if name in self._imported_names else self.sources.get(name)
        if source is None:
            return None
        if source.path is None:
            spec = ModuleSpec(name, None)
        else:
            spec = ModuleSpec(name, SnapshotLoader(name, source.path, source.content), origin=source.path)
            spec.has_location = True
        if source.search_locations is not None:
            spec.submodule_search_locations = list(source.search_locations)
        return spec


def _set_module(name: str, module: ModuleType | None) -> None:
    """Replace or remove a module in `sys.modules`, and in its package, where `from package import module` finds it."""
    previous = sys.modules.pop(name, None)
    parent_name, _, attribute = name.rpartition(".")
    namespace = vars(sys.modules[parent_name]) if parent_name in sys.modules else {}
    if namespace.get(attribute) is previous:
        namespace.pop(attribute, None)
    if module is not None:
        sys.modules[name] = module
        namespace.setdefault(attribute, module)


_active_snapshot: Snapshot | None = None
_active_block_count = 0
_lock = threading.Lock()


def get_active_snapshot() -> Snapshot | None:
    """Return the snapshot from which this process imports users' modules, if there is one."""
    return _active_snapshot


def _set_active_snapshot(snapshot: Snapshot | None) -> None:
    global _active_snapshot
    if _active_snapshot:
        sys.meta_path.remove(_active_snapshot)
        for name, module in sorted(_active_snapshot.replaced_modules.items()):
            _set_module(name, module)
        _active_snapshot.replaced_modules.clear()
        for source in _active_snapshot.sources.values():
            linecache.cache.pop(source.path or "", None)
    _active_snapshot = snapshot
    if snapshot:
        sys.meta_path.insert(0, snapshot)
        snapshot.unload_outdated_modules(list(snapshot.sources))


@contextlib.contextmanager
def snapshot_user_code(snapshot: Snapshot | None = None) -> Iterator[Snapshot]:
    """Within the block or decorated function, each of the user's files has the content that it had when first needed.

    A module that the caller imported before an edit is imported again, and the caller's is put back afterwards. Nested
    blocks share the outermost snapshot. `snapshot` continues an earlier one.
    """
    global _active_block_count
    with _lock:
        if not _active_snapshot:
            importlib.invalidate_caches()
            _set_active_snapshot(snapshot or Snapshot())
        _active_block_count += 1
    try:
        assert _active_snapshot
        yield _active_snapshot
    finally:
        with _lock:
            _active_block_count -= 1
            if not _active_block_count:
                _set_active_snapshot(None)


def install_snapshot(token: str, sources: dict[str, ModuleSource]) -> None:
    """Make a worker import from the snapshot of the run that sent its job."""
    global _active_block_count
    if _active_snapshot and _active_snapshot.token == token:
        _active_snapshot.sources |= sources
        return
    snapshot = Snapshot(token, is_frozen=True)
    snapshot.sources = sources
    _set_active_snapshot(snapshot)
    _active_block_count += 1  # It stays active until the worker exits.
