"""The citations of methods, and how the implementations deviate from their papers."""

import re
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from typing import Any

from clwfbench.reports.published import read_resource


@dataclass(frozen=True)
class Deviation:
    """A difference between an implementation and its paper. `footnote` is its short form, if tables must show it."""

    text: str
    footnote: str


@cache
def _load_methods() -> dict[str, Any]:
    return tomllib.loads(read_resource("methods.toml"))


def get_method_citations(implementation: str) -> list[str]:
    """Return the BibTeX keys of the built-in method `implementation`."""
    citations = _load_methods()["citations"]
    return [key for pattern, keys in citations.items() if fnmatchcase(implementation, pattern) for key in keys]


def find_deviations(implementation: str, hyperparameters: Mapping[str, Any]) -> list[Deviation]:
    """Return how the method `implementation`, run with `hyperparameters`, differs from its paper.

    Example:
        >>> find_deviations("csdi", {"network": "paper", "epochs": 200, "steps": 50})
        []
    """

    def has_values(expected: Mapping[str, Any]) -> bool:
        return all(hyperparameters.get(name) == value for name, value in expected.items())

    return [
        Deviation(entry["text"], entry.get("footnote", ""))
        for entry in _load_methods()["deviation"]
        if any(fnmatchcase(implementation, pattern) for pattern in entry["methods"])
        and has_values(entry.get("when", {}))
        and not ("unless" in entry and has_values(entry["unless"]))
    ]


def format_bibliography(keys: Iterable[str]) -> str:
    """Return the BibTeX entries of `keys`, each once."""
    matches = re.finditer(r"^@\w+\{([^,]+),.*?^\}\n", read_resource("references.bib"), re.DOTALL | re.MULTILINE)
    entries = {match[1]: match[0] for match in matches}
    return "\n".join(entries[key] for key in dict.fromkeys(keys))
