"""What holds for every method."""

import functools

import numpy as np
import pytest
from support import make_inputs, make_method

from clwfbench.bench.evaluation import contract
from clwfbench.bench.results.records import Record, read_record
from clwfbench.methods.registry import BUILT_IN

SHORT = {"updates": 3, "batch": 4}
COMPACT = SHORT | {"width": 8, "blocks": 1, "precision": "float32"}
PAPER = SHORT | {"network": "paper", "precision": "float32", "steps": 2}
FIXED_HYPERPARAMETERS = {
    "clwf": {"s0": 0.01},
    "csdi": {"steps": 4},
    "csbi": {"steps": 20, "paths": 2, "stages": 1},
    "dspd-gp": {"length_scale": 0.02, "steps": 4},
    "clwf-plus": {"members": 2},
}
GENERATIVE = ["clwf", "clwf-base", "csdi", "dspd-gp", "csbi"]
PYPOTS_NETWORKS = ["pypots:SAITS", "pypots:BRITS", "pypots:ImputeFormer", "pypots:HELIX"]
DETERMINISTIC = ["mean", "locf", "linear", "encoder", "trees", *PYPOTS_NETWORKS, "pypots:SAITS native", "pypots:LOCF"]
CASES = {
    **{name: (name, {}) for name in ("mean", "locf", "linear", "kriging", "pypots:LOCF", "own_methods:Noisy")},
    **{name: (name, COMPACT | FIXED_HYPERPARAMETERS.get(name, {})) for name in (*GENERATIVE, "clwf-plus", "encoder")},
    **{f"{name} paper": (name, FIXED_HYPERPARAMETERS.get(name, {}) | PAPER) for name in GENERATIVE},
    "csbi paper": ("csbi", PAPER | FIXED_HYPERPARAMETERS["csbi"]),
    **{name: (name, SHORT) for name in ("gpvae", *PYPOTS_NETWORKS)},
    **{f"{name} native": (name, SHORT | {"trainer": "pypots"}) for name in ("gpvae", "pypots:SAITS")},
    "auto": ("auto", {"train": "kriging"}),
    "trees": ("trees", {"rounds": 3, "examples": 300}),
    "pypots:CSDI": ("pypots:CSDI", SHORT | {"n_layers": 1, "n_diffusion_steps": 3}),
}
for_every_method = pytest.mark.parametrize("case", CASES)
for_builtin_methods = pytest.mark.parametrize("case", [case for case in CASES if not case.startswith("own_methods")])


def fit_case(case, transform=lambda values: values):
    """Return the fitted method, and windows to impute."""
    name, settings = CASES[case]
    train, validation, given = make_inputs(transform)
    method = make_method(name, **settings)
    method.fit(train, validation)
    return method, given


get_fitted_case = functools.cache(fit_case)


def test_the_suite_covers_every_method():
    assert set(BUILT_IN) - {"oracle"} <= set(CASES)


@for_every_method
def test_seven_samples_differ_and_keep_the_observed_values(case):
    method, given = get_fitted_case(case)
    original = given.copy()
    samples = contract.validate_samples(case, method.sample(given, 7, 0), given, 7)
    np.testing.assert_array_equal(given, original)
    assert (samples[:, ~np.isnan(given)] == given[~np.isnan(given)]).all()
    assert len(np.unique(samples, axis=0)) == len(samples) == (1 if case in DETERMINISTIC else 7)


@for_builtin_methods
def test_another_fit_on_data_times_four_gives_exactly_the_samples_times_four(case):
    """Scaling by 4, and its square root, round nothing. So this tests both determinism and scale equivariance."""
    method, given = get_fitted_case(case)
    scaled_method, _ = fit_case(case, lambda values: 4 * values)
    samples = method.sample(given, 2, 5)
    np.testing.assert_array_equal(scaled_method.sample(4 * given, 2, 5), 4 * samples)
    assert (samples == method.sample(given, 2, 6)).all() == (case in DETERMINISTIC)


@for_builtin_methods
def test_a_stored_model_gives_the_same_samples(case, tmp_path):
    method, given = get_fitted_case(case)
    (tmp_path / "model").write_bytes(Record({}, method.state()).encode())
    restored = make_method(CASES[case][0], **CASES[case][1])
    restored.restore(read_record(tmp_path / "model").arrays)
    np.testing.assert_array_equal(method.sample(given, 2, 0), restored.sample(given, 2, 0))


@for_builtin_methods
def test_an_empty_window_an_empty_column_and_a_constant_column(case):
    def add_edge_cases(values):
        values[0] = np.nan
        values[..., 0] = np.nan
        values[..., 1] = 0 * values[..., 1] - 7
        return values

    method, given = fit_case(case, add_edge_cases)
    assert (contract.validate_samples(case, method.sample(given, 2, 0), given, 2)[..., 1] == -7).all()
