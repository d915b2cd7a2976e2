"""Imputation methods behind one interface. The names here are those on which users' methods and networks build."""

from importlib import import_module
from typing import Any

LAZY_IMPORTS = {
    "Blueprint": "networks.base",
    "Conditioning": "conditioning",
    "Generative": "generative.base",
    "Level": "networks.base",
    "Network": "networks.base",
    "normal": "networks.base",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that planning a study needs no torch."""
    if name not in LAZY_IMPORTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{LAZY_IMPORTS[name]}"), name)
