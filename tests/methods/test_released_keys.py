"""Stored results stay valid: a method whose version is unchanged has the keys that release 235d4bf computed."""

import json
from pathlib import Path

import pytest

from clwfbench.bench.study.plan import Evaluation
from clwfbench.datasets.masking import tasks
from clwfbench.methods.variants import build_variant

CASES = json.loads(Path(__file__).with_name("released_keys.json").read_text("utf-8"))
TASK = tasks.build_builtin_task("synthetic", "block", 0.25, 0)


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case['method']} {case['settings']}")
def test_keys_equal_those_of_the_release(case, monkeypatch):
    variant = build_variant(case["method"], **case["settings"])
    monkeypatch.setattr("importlib.metadata.version", lambda name: "1")  # Keys cover the version of PyPOTS.
    evaluation = Evaluation(TASK, variant, "cpu")
    assert evaluation.checkpoint_keys == case["checkpoints"]
    assert evaluation.identity["config"] == case["config"]
    assert evaluation.identity["settings"] == case["column"]
    assert evaluation.key == case["key"]


def test_keys_on_the_paper_network_cover_the_default_sizes_that_it_does_not_accept():
    variant = build_variant("csdi", network="paper")
    assert (variant.training_settings["width"], variant.training_settings["blocks"]) == (32, 4)
    assert not {"width", "blocks"} & variant.arguments.keys()
