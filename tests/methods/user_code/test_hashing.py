"""Code that has no importable name is identified by value."""

import functools
import subprocess
import sys
import threading

import numpy as np
import pytest

from clwfbench.bench import run
from clwfbench.datasets.core.errors import UserError
from clwfbench.methods.names import compute_fingerprint

NOTEBOOK_CELL = """
import dataclasses, enum, functools
import numpy as np

WEIGHTS = np.arange(3.0)
NAMES = {"a", "b", "c", "d"}

class Mode(enum.Enum):
    FAST = 1

@dataclasses.dataclass
class Config:
    width: float = 0.5

def scale(values, factor=2):
    return factor * values * WEIGHTS.sum()

class Mine:
    config = Config()

    @property
    def mode(self):
        return Mode.FAST if self.train in {"x", "y", "z"} | NAMES else super().mode

    @staticmethod
    def sample(given, count, seed):
        return [functools.partial(scale, given) for _ in range(count)]
"""


def compute_cell_fingerprint(source, filename="cell"):
    namespace = {"__name__": "__main__"}
    exec(compile(source, filename, "exec"), namespace)
    return compute_fingerprint(namespace["Mine"])


def make_quantile_metric(level):
    def compute_quantile(samples, truth):
        return np.quantile(truth, level)

    return compute_quantile


def compute_quantile(samples, truth, level):
    return np.quantile(truth, level)


class QuantileMetric:
    def __init__(self, level):
        self.level = level

    def __call__(self, samples, truth):
        return np.quantile(truth, self.level)


METRIC_FACTORIES = {
    "closure": make_quantile_metric,
    "partial": lambda level: functools.partial(compute_quantile, level=level),
    "instance": QuantileMetric,
    "method": lambda level: QuantileMetric(level).__call__,
    "array": lambda level: make_quantile_metric(np.array([level])),
    "lambda": {0.1: lambda _, truth: np.quantile(truth, 0.1), 0.9: lambda _, truth: np.quantile(truth, 0.9)}.get,
}


@pytest.mark.usefixtures("in_process")
def test_metrics_that_differ_only_in_a_value_get_their_own_columns_and_results(tmp_path):
    def score_levels(*levels):
        scores = [make_metric(level) for level in levels for make_metric in METRIC_FACTORIES.values()]
        rows = run("demo", tmp_path, methods=["mean"], scores=scores, quiet=True).rows
        return rows.filter(like=":").dropna(axis=1).iloc[0].round(9)

    low, high, both = (score_levels(*levels) for levels in ([0.1], [0.9], [0.1, 0.9]))
    assert (len(low), low.nunique(), len(high), high.nunique()) == (len(METRIC_FACTORIES), 1) * 2
    assert low.iloc[0] < high.iloc[0]
    assert both.to_dict() == low.to_dict() | high.to_dict()
    assert f"{__name__}:compute_quantile(level=0.1)" in low


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("arange(3.0)", "arange(4.0)"),
        ("factor=2", "factor=3"),
        ("factor * values", "factor + values"),
        ("= 0.5", "= 0.25"),
        ('"y"', '"w"'),
        ('"b"', '"e"'),
        ("FAST = 1", "FAST = 2"),
    ],
)
def test_a_notebook_class_changes_with_everything_that_it_refers_to(old, new):
    assert compute_cell_fingerprint(NOTEBOOK_CELL.replace(old, new)) != compute_cell_fingerprint(NOTEBOOK_CELL)


def test_a_notebook_class_is_the_same_in_another_cell_and_another_process(monkeypatch):
    expected = compute_cell_fingerprint(NOTEBOOK_CELL)
    assert compute_cell_fingerprint(f"train = 'unrelated'\n# A comment.\n{NOTEBOOK_CELL}", "another cell") == expected
    program = f"{NOTEBOOK_CELL}\nfrom clwfbench.methods import names\nprint(names.compute_fingerprint(Mine))"
    monkeypatch.setenv("PYTHONHASHSEED", "7")
    assert subprocess.check_output([sys.executable, "-P", "-c", program], text=True).strip() == expected


def test_a_captured_network_is_hashed_by_its_weights():
    import torch

    def make_metric(seed):
        torch.manual_seed(seed)
        return QuantileMetric(torch.nn.Linear(2, 2))

    first, again, other = (compute_fingerprint(make_metric(seed)) for seed in (0, 0, 1))
    assert first == again != other


def test_an_object_that_no_worker_can_receive_is_named():
    with pytest.raises(UserError, match="refers to a lock that cannot be sent"):
        compute_fingerprint(make_quantile_metric(threading.Lock()))
