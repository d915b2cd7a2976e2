"""What the registries say about the data sets, patterns, methods and metrics of result rows."""

import re

import pandas as pd

from clwfbench.bench.evaluation.metrics import METRICS
from clwfbench.datasets.registry import DATASETS, PATTERNS, PROTOCOLS
from clwfbench.methods import registry as method_registry
from clwfbench.reports.analysis.records import Description


def infer_implementation(method: str) -> str:
    """Return the registry name behind the label `method`, for rows from before the column `implementation`."""
    candidates = [name for name in method_registry.BUILT_IN if method.startswith(f"{name}-")]
    return method if method_registry.is_builtin(method) else max(candidates, key=len, default=method)


def is_user_implementation(implementation: str) -> bool:
    """Return whether `implementation` is a user's class, or another program's stored predictions."""
    family = method_registry.FAMILIES.get(implementation.partition(":")[0])
    return not method_registry.is_builtin(implementation) or family is method_registry.FAMILIES["predictions"]


def is_superseded(implementation: str, code_version: str) -> bool:
    """Return whether a row's `code_version` is an earlier version of a built-in method than the installed one."""
    version = re.match(r"\d+", code_version)
    if version is None or is_user_implementation(implementation):
        return False
    return int(version[0]) < int(method_registry.find_method(implementation).version)


def collect_descriptions(rows: pd.DataFrame) -> dict[tuple[str, str], Description]:
    """Return the registries' descriptions by kind and name, as `Results.descriptions` takes them."""
    descriptions = {("pattern", name): Description(pattern.description) for name, pattern in PATTERNS.items()}
    for name, metric in METRICS.items():
        descriptions["metric", name] = Description(metric.description, metric.citations)
    for name, dataset in DATASETS.items():
        protocol = PROTOCOLS[dataset.protocol]
        text = f"{dataset.description}. Credit: {dataset.credit}. Protocol: {protocol.description}"
        descriptions["dataset", name] = Description(text, (*dataset.citations, *protocol.citations))
    for name in filter(method_registry.is_builtin, rows["implementation"].unique()):
        descriptions["method", name] = Description(method_registry.find_method(name).description)
    return descriptions
