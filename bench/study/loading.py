"""Turn the first argument of `run` into a study: a built-in name, a TOML file, a dict, or a user's data."""

import re
import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from clwfbench.bench.study.catalog import ARCHIVE_EXTENSION, STUDIES, TABLE_EXTENSIONS
from clwfbench.bench.study.schema import DataConfig, Study, StudyError, validate_config
from clwfbench.datasets import registry
from clwfbench.datasets.core.errors import suggest_name
from clwfbench.methods.variants import merge_settings

StudySource = str | Path | Mapping[str, Any] | Callable[..., Any]
DEFAULT_METHODS = ["mean", "locf", "linear", "kriging", "auto", "clwf", "csdi"]
DEFAULT_PATTERNS = ["point", "block"]  # For a user's data without targets of its own.


def _has_splits(source: Mapping[str, Any]) -> bool:
    """Return whether a dict is meant as splits. No key of a study has the word X, and no value of one is an array."""
    return any("x" in str(key).lower().split("_") or hasattr(source[key], "shape") for key in source)


def describe_user_data(source: StudySource) -> dict[str, Any] | None:
    """Return the `[[data]]` entry for a user's table, archive, loader or splits; or else None."""
    if isinstance(source, Mapping):
        return {"arrays": source} if _has_splits(source) else None
    if callable(source):
        return {"loader": source}
    if not isinstance(source, str | Path):
        raise StudyError(
            f"a study must be a name, a path, a dict or a loader function, got a {type(source).__name__}; save a table "
            "to a file, or give arrays as a dict with train_X, val_X and test_X"
        )
    path = Path(source)
    if not path.is_file() and re.fullmatch(r"[\w.]+:[\w.]+", str(source)):
        return {"loader": str(source)}
    if path.suffix.lower() not in (*TABLE_EXTENSIONS, ARCHIVE_EXTENSION):
        return None
    if not path.is_file():
        raise StudyError(f"there is no file {str(source)!r}")
    return {"file": path}


def _read_study_file(source: str | Path) -> tuple[dict[str, Any], Path]:
    path = STUDIES.get(str(source), Path(source))
    if not path.is_file():
        hint = "" if path.suffix else suggest_name(str(source), STUDIES)
        if str(source) in registry.DATASETS:
            hint = f'; it is a data set, which a study names as [[data]] name = "{source}"'
        raise StudyError(f"there is no study or file {str(source)!r}{hint}")
    if path.suffix.lower() != ".toml":
        raise StudyError(
            f"{path} is neither a .toml study, nor {ARCHIVE_EXTENSION} splits, "
            f"nor a table ({', '.join(TABLE_EXTENSIONS)})"
        )
    try:
        return {"name": path.stem} | tomllib.loads(path.read_text("utf-8-sig")), path.parent
    except ValueError as error:
        raise StudyError(f"{path} is not valid TOML: {error}") from None


def _override_entry(entry: DataConfig, directory: Path, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Resolve paths in `directory`, and apply `overrides`. A mask replaces a pattern and ratios, and vice versa."""
    values = {key: getattr(entry, key) for key in entry.model_fields_set}
    path_keys = "file", "mask", "table_schema"
    values |= {key: directory / values[key] for key in path_keys if isinstance(values.get(key), Path)}
    replaced_keys = {"pattern", "ratios"} if "mask" in overrides else set()
    if overrides.keys() & {"pattern", "ratios"}:
        replaced_keys.add("mask")
    return {key: value for key, value in values.items() if key not in replaced_keys} | dict(overrides)


def load_study(
    source: StudySource, data: Mapping[str, Any] | None = None, tune: Mapping[str, Any] | None = None, **overrides: Any
) -> Study:
    """Load and validate a study.

    Args:
        source: A built-in study's name, a TOML file or a dict with the same keys. Or a user's data, which gets the
            default study: a table, an `.npz` archive, a dict of splits, or a loader of one.
        data: Overrides for every `[[data]]` entry.
        tune: Overrides for the section `[tune]`. Any mapping enables tuning.
        **overrides: Top-level keys. None leaves a key as it is.

    Example:
        >>> load_study({"data": [{"name": "synthetic"}], "methods": ["mean"]}, trials=2).trials
        2
    """
    origin = str(source) if isinstance(source, str | Path) else "the study"
    directory = Path()
    values: dict[str, Any]
    if entry := describe_user_data(source):
        config = validate_config(DataConfig, entry, origin)
        entry |= {"pattern": DEFAULT_PATTERNS} if config.is_table else {}
        values = {"name": config.label, "data": [entry], "methods": DEFAULT_METHODS}
    elif isinstance(source, Mapping):
        values = dict(source)
    else:
        assert isinstance(source, str | Path)
        values, directory = _read_study_file(source)
    listed_methods = values.get("methods")
    values |= {key: value for key, value in overrides.items() if value is not None}
    if tune is not None:
        section = values.get("tune") or {}
        values["tune"] = merge_settings(section, tune, {"trials", "seconds"}) if isinstance(section, dict) else section
    study = validate_config(Study, values, origin)
    if isinstance(listed_methods, list | tuple):
        study._excluded_methods = [
            method for method in listed_methods if isinstance(method, str | type) and method not in study.methods
        ]
    study.data = [
        validate_config(DataConfig, _override_entry(entry, directory, data or {}), origin) for entry in study.data
    ]
    return study


def get_default_directory(source: StudySource, study: Study) -> Path:
    """Return `runs/NAME`, where NAME is that of the study's file, or else the study's own."""
    is_file = isinstance(source, str | Path) and (str(source) in STUDIES or Path(source).is_file())
    return Path("runs", Path(str(source)).stem if is_file else re.sub(r"[^\w.-]+|^\.+$", "-", study.name))
