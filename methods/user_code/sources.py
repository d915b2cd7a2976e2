"""Find the source of a user's module, and the modules that it may import, without executing anything."""

import ast
import importlib.util
import pkgutil
import re
import sys
import sysconfig
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.machinery import ModuleSpec
from pathlib import Path

IMPORT_FUNCTIONS = ("import_module", "__import__")
STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))


@dataclass(frozen=True)
class ModuleSource:
    """The source of one module at one moment.

    Attributes:
        path: Its file, or None for a namespace package.
        search_locations: The directories of its submodules, or None if it is no package.
        imports: The absolute name of everything that it may import, also inside functions. Some are not modules.
    """

    path: str | None
    content: bytes
    search_locations: tuple[str, ...] | None
    imports: tuple[str, ...]


def is_installed(path: str) -> bool:
    """Return whether `path` is in the standard library or in an installed package. Editable installs are not."""
    return bool({"site-packages", "dist-packages"} & set(Path(path).parts)) or STANDARD_LIBRARY in Path(path).parents


def _list_modules(directories: Sequence[str], prefix: str) -> Iterator[str]:
    for module in pkgutil.iter_modules(directories):
        yield prefix + module.name
        if module.ispkg:
            yield from _list_modules([str(Path(path, module.name)) for path in directories], f"{prefix}{module.name}.")


def _get_literal_prefix(node: ast.AST) -> str:
    """Return the constant start of a string expression: a literal, an f-string, `+`, `%` or `str.format`."""
    match node:
        case ast.Constant(value=str(text)):
            return re.split("[{%]", text)[0]
        case ast.JoinedStr(values=[first, *_]) | ast.BinOp(left=first) | ast.Call(func=ast.Attribute(value=first)):
            return _get_literal_prefix(first)
    return ""


def _list_import_targets(tree: ast.AST) -> Iterator[str]:
    """Yield the names in import statements and calls. They may be relative, and `*` stands for a computed name."""
    for node in ast.walk(tree):
        match node:
            case ast.Import(names=aliases):
                yield from (alias.name for alias in aliases)
            case ast.ImportFrom(module=module, names=aliases, level=level):
                prefix = "." * level + (f"{module}." if module else "")
                yield from (prefix + alias.name for alias in aliases)
            case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name), args=[first, *_]) if (
                name in IMPORT_FUNCTIONS
            ):
                prefix = _get_literal_prefix(first)
                yield prefix if isinstance(first, ast.Constant) else prefix[: prefix.rfind(".") + 1] + "*"


def _list_imports(content: bytes, path: str, package: str) -> tuple[str, ...]:
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(content)
    except (SyntaxError, ValueError):  # Importing the module reports this.
        return ()
    names: list[str] = []
    for target in _list_import_targets(tree):
        if target == "*":  # Nothing is known of the name, so any module beside this one may be meant.
            names += _list_modules([str(Path(path).parent)], f"{package}." if package else "")
        elif not target.startswith(".") or package.count(".") + bool(package) >= len(target) - len(target.lstrip(".")):
            names.append(importlib.util.resolve_name(target, package))
    return tuple(dict.fromkeys(names))


def _read_source(name: str, path: str | None, search_locations: Sequence[str] | None) -> ModuleSource:
    locations = None if search_locations is None else tuple(search_locations)
    if path is None:
        return ModuleSource(None, b"", locations, ())
    content = Path(path).read_bytes()
    package = name if locations else name.rpartition(".")[0]
    return ModuleSource(path, content, locations, _list_imports(content, path, package))


def read_top_level_source(name: str, finders: Sequence[object]) -> ModuleSource | None:
    """Return the source of the top-level module `name`, or None unless it is a user's Python module or package."""
    if name in ("clwfbench", "__main__"):
        return None
    spec: ModuleSpec | None = getattr(sys.modules.get(name), "__spec__", None)
    for finder in finders:
        if spec is None and hasattr(finder, "find_spec"):
            spec = finder.find_spec(name, None)
    if spec is None:
        return None
    if spec.origin is None and spec.submodule_search_locations:
        locations = [path for path in spec.submodule_search_locations if not is_installed(path)]
        return _read_source(name, None, list(spec.submodule_search_locations)) if locations else None
    if spec.origin and spec.origin.endswith(".py") and Path(spec.origin).is_file() and not is_installed(spec.origin):
        return _read_source(name, spec.origin, spec.submodule_search_locations)
    return None


def read_submodule_source(name: str, parent: ModuleSource) -> ModuleSource | None:
    """Return the source of the submodule `name` of the package `parent`, or None if it has no such Python module."""
    stems = [Path(path, name.rpartition(".")[2]) for path in parent.search_locations or () if not is_installed(path)]
    for stem in stems:
        if (stem / "__init__.py").is_file():
            return _read_source(name, str(stem / "__init__.py"), [str(stem)])
        if stem.with_suffix(".py").is_file():
            return _read_source(name, str(stem.with_suffix(".py")), None)
    directories = [str(stem) for stem in stems if stem.is_dir()]
    return _read_source(name, None, directories) if directories else None


def list_submodules(name: str, package: ModuleSource) -> list[str]:
    """Return the names of all modules below the package `name`."""
    return list(_list_modules(package.search_locations or (), f"{name}."))
