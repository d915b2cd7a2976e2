"""Write a study as a self-contained file: overrides are merged in, and paths are relative to the file."""

import io
import os
from pathlib import Path
from typing import Any

import numpy as np
import tomli_w

from clwfbench.bench.study.plugins import get_function_label
from clwfbench.bench.study.schema import DataConfig, Study
from clwfbench.datasets.arrays import KEYS, convert_to_numpy
from clwfbench.datasets.core.files import write_atomically
from clwfbench.methods.variants import Variant


def _convert_to_toml(value: Any, directory: Path) -> Any:
    """TOML has no null, so a key with None is left out."""
    if isinstance(value, dict):
        return {key: _convert_to_toml(item, directory) for key, item in value.items() if item is not None}
    if isinstance(value, list | tuple):
        return [_convert_to_toml(item, directory) for item in value]
    if isinstance(value, Path):
        return Path(os.path.relpath(value.resolve(), directory.resolve())).as_posix()
    if isinstance(value, type):
        return f"{value.__module__}:{value.__name__}"
    return get_function_label(value) if callable(value) else value


def _build_data_table(entry: DataConfig, archive_path: Path) -> dict[str, Any]:
    """Return a `[[data]]` entry. Arrays that were given in memory are saved to `archive_path`."""
    table = entry.model_dump(exclude_defaults=True, exclude={"arrays"})
    if entry.arrays is not None:
        arrays: dict[str, Any] = {key: convert_to_numpy(entry.arrays[key]) for key in KEYS if key in entry.arrays}
        arrays |= {key: array.astype(str) for key, array in arrays.items() if array.dtype.hasobject}
        buffer = io.BytesIO()
        np.savez(buffer, **arrays)
        write_atomically(archive_path, buffer.getvalue())
        table["file"] = archive_path
    return table if entry.is_builtin or entry.file else {"name": entry.label} | table


def _build_method_table(variant: Variant) -> dict[str, Any]:
    spec = variant.spec
    if spec.custom_class and ":" not in spec.name:
        return {"use": spec.custom_class} | variant.explicit_settings
    return ({} if spec.name == variant.label else {"use": spec.name}) | variant.explicit_settings


def _build_sweep_table(study: Study, variants: list[Variant]) -> dict[str, Any]:
    labels = study.sweep.methods
    variants = [variant for variant in variants if labels is None or variant.label in labels]
    grid: dict[str, list[Any]] = {}
    for key, values in study.sweep.values.items():
        for value in values:
            if any(labels or variant.schema.accepts_setting(key, value) for variant in variants):
                grid.setdefault(key, []).append(value)
    return grid and {"data": study.sweep.data, "methods": labels and [variant.label for variant in variants]} | grid


def write_study(study: Study, variants: list[Variant], path: Path) -> None:
    """Write `study` to the TOML file `path`, with the methods `variants` and without its section `[tune]`."""
    labels = [variant.label for variant in variants]
    values = study.model_dump(exclude_defaults=True, exclude={"data", "settings", "method", "only", "sweep", "tune"})
    values |= {
        "methods": labels,
        "data": [
            _build_data_table(entry, path.with_name(f"{path.stem}-data-{index}.npz"))
            for index, entry in enumerate(study.data)
        ],
        "method": {variant.label: table for variant in variants if (table := _build_method_table(variant))},
        "only": {label: names for label, names in study.only.items() if label in labels},
        "sweep": _build_sweep_table(study, variants),
    }
    document = _convert_to_toml({key: value for key, value in values.items() if value != {}}, path.parent)
    write_atomically(path, tomli_w.dumps(document).encode())
