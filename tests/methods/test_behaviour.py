"""Stored results are reused while a method's version stays, so its samples must stay too.

After raising a version, run this file with the directory `tests` on PYTHONPATH to pin the method again. It takes the
names of cases, and by default goes through all.
"""

import json
import sys
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest

from clwfbench.bench.evaluation import draw_samples, fit_method, metrics
from clwfbench.datasets.masking import tasks
from clwfbench.methods.registry import BUILT_IN, find_method
from clwfbench.methods.variants import build_variant

PINS = Path(__file__).with_name("behaviour.json")
SHORT = {"updates": 6, "batch": 4, "width": 8, "blocks": 1, "precision": "float32"}
SHORT |= {"s0": 0.01, "length_scale": 0.02, "stages": 1, "paths": 2, "rounds": 3, "examples": 2000, "train": "none"}
CASES = {name: (name, {}) for name in (*BUILT_IN, "pypots:SAITS")}
CASES |= {f"{name} native": (name, {"trainer": "pypots"}) for name in ("gpvae", "pypots:SAITS")}
CASES |= {f"{name} paper": (name, {"network": "paper", "steps": 2}) for name in ("clwf", "csdi")}


@patch("clwfbench.methods.adapters.pypots_sizes.MIXED_PRECISION", ())  # Only some processors would use bfloat16.
def measure_behaviour(case):
    """Return the version, and some numbers that any change in the results would move."""
    task = tasks.build_builtin_task("synthetic", "block", 0.25, 0)
    test = task.test.subsample_windows(3)
    if case == "scorer":
        truth = test.truth[test.target]
        noise = np.random.default_rng(0).normal(size=(5, len(truth)))
        return str(metrics.VERSION), metrics.compute_metrics(truth + noise, truth, test.target).metrics
    name, settings = CASES[case]
    variant = build_variant(name, **find_method(name).schema.select_settings(SHORT, settings) | settings)
    train, validation = task.fit_inputs
    method = fit_method(variant, train, validation.subsample_windows(4)).method
    errors = (draw_samples(method, name, test, 2, 0).samples - test.truth[test.artificial_mask]).ravel()
    return variant.spec.version, {f"part {index}": np.abs(errors[index::4]).mean() for index in range(4)}


@pytest.mark.parametrize("case", [*CASES, "scorer"])
def test_results_change_only_with_the_version(case):
    version, values = measure_behaviour(case)
    pin = json.loads(PINS.read_text())[case]
    assert version == pin["version"], "pin the new version by running this file"
    # Another processor rounds differently. A new metric changes no other.
    actual = {name: values.get(name) for name in pin["values"]}
    assert actual == pytest.approx(pin["values"], rel=2e-4), f"{case} gives other results: raise its version"


if __name__ == "__main__":
    pins = json.loads(PINS.read_text())
    for case in sys.argv[1:] or (*CASES, "scorer"):
        version, values = measure_behaviour(case)
        if pins.get(case, {}).get("version") != version:
            pins[case] = {"version": version, "values": {name: float(f"{x:.7g}") for name, x in values.items()}}
    PINS.write_text(json.dumps(pins, indent=1) + "\n")
