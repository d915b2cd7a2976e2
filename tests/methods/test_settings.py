"""Every setting changes the result, is described, and is rejected where it cannot act."""

import functools
import json
import pickle
import subprocess
import sys
from itertools import combinations

import numpy as np
import pytest
from support import invoke_cli, make_inputs

from clwfbench.bench.evaluation import contract
from clwfbench.bench.study.overrides import build_variants
from clwfbench.bench.study.schema import Study
from clwfbench.bench.study.sweeps import expand_sweep
from clwfbench.datasets.core.errors import UserError
from clwfbench.methods.registry import BUILT_IN, find_method
from clwfbench.methods.settings import SETTINGS_BY_STANDARD_TERM, NetworkTrainingConfig, format_choices
from clwfbench.methods.variants import build_variant, merge_settings

# Each method takes those that it has.
BASE_SETTINGS = {"updates": 5, "batch": 4, "width": 8, "blocks": 1, "precision": "float32", "steps": 4, "s0": 0.01}
BASE_SETTINGS |= {"length_scale": 0.02, "stages": 1, "paths": 2, "members": 1, "rounds": 3, "examples": 600}
METHOD_SETTINGS = {"csbi": {"steps": 20}, "gpvae": {"latent_size": 4}, "pypots:SAITS": {"n_layers": 1}}
# Values to compare with the base. Any other number is doubled, and every choice of any other setting is tried.
ALTERNATIVES = {
    "network": ["paper"],
    "epochs": [1],
    "most_updates": [2],
    "alpha": [0.05],
    "sigma_gamma": [0, 0.1],
    "rounds": [1],
    "stages": [0, 2],
    "stage_updates": [2],
    "leaves": [2],
    "steps": [1, 25],
    "order": [2],
}
# What a setting needs beside it to have an effect.
CONTEXTS = {
    "keep": {"rate": 3.0, "updates": 2, "schedule": "constant"},  # Training diverges.
    "most_updates": {"trainer": "pypots"},
}
# `samples` is an argument of `sample`, and `compile` must change nothing: test_contract and test_networks test them.
NEUTRAL_KEYS = {"samples", "compile"}
# Only the trainer reads these, so one method stands for all.
TRAINER_KEYS = {*NetworkTrainingConfig.model_fields, "width", "blocks"} - {"network", "guide", "updates"}
METHODS = [name for name in (*BUILT_IN, "pypots:SAITS") if name not in ("oracle", "auto")]


def build_base_variant(name, context):
    fixed = METHOD_SETTINGS.get(name, {}) | context
    return build_variant(name, **find_method(name).schema.select_settings(BASE_SETTINGS, fixed) | fixed)


def list_alternatives(variant, key):
    """Return the other values of `key`. "auto" stands for one of the other choices."""
    field = type(variant.settings).model_fields[key]
    current = variant.values[key]
    choices = [{"true": True, "false": False}.get(text, text) for text in format_choices(field.annotation).split(" | ")]
    values = ALTERNATIVES.get(key) or (choices if choices != [""] else [2 * current])
    if key == "steps" and key not in variant.sampling_keys:
        values = values[1:]
    return [value for value in values if value not in ("auto", current)]


def list_setting_cases():
    for name in METHODS:
        schema = find_method(name).schema if name in BUILT_IN else find_method("gpvae").schema
        keys = schema.get_setting_names()
        for key in keys:
            is_covered = key in TRAINER_KEYS and "network" in keys and name != "csdi"
            is_fixed = len(schema.choices.get(key, "..")) == 1
            if key not in NEUTRAL_KEYS and not is_covered and not is_fixed:
                yield name, key


@functools.cache
def fit_state(name, training_settings):
    method = build_variant(name, **json.loads(training_settings)).build_method()
    method.fit(*make_inputs()[:2])
    return method.state()


def draw_samples(variant):
    """Variants that differ only in sampling settings share one fit, as they do in a study."""
    training_settings = {key: value for key, value in variant.arguments.items() if key not in variant.sampling_keys}
    method = variant.build_method()
    method.restore(fit_state(variant.spec.name, json.dumps(training_settings, sort_keys=True)))
    given = make_inputs()[2]
    return contract.validate_samples(variant.label, method.sample(given, 2, 0), given, 2)


@pytest.mark.parametrize(("name", "key"), list(list_setting_cases()))
def test_every_value_of_a_setting_gives_other_samples(name, key):
    base = build_base_variant(name, CONTEXTS.get(key, {}))
    samples = {str(value): draw_samples(base.with_settings({key: value})) for value in list_alternatives(base, key)}
    if base.values[key] != "auto":
        samples[str(base.values[key])] = draw_samples(base)
    assert len(samples) > 1
    for first, second in combinations(samples, 2):
        assert not np.array_equal(samples[first], samples[second]), f"{key} = {first} and {second} are equivalent"


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("clwf", {"alpha": 0.05, "sampler": "sde"}),
        ("clwf", {"network": "paper", "potential": "vae", "precision": "bfloat16"}),
        ("csbi", {"network": "paper", "precision": "bfloat16", "updates": 2}),
        ("clwf", {"s0": None}),
        ("dspd-gp", {"length_scale": None}),
    ],
    ids=str,
)
def test_combinations_with_their_own_code_path_train_and_sample(name, settings):
    assert len(np.unique(draw_samples(build_base_variant(name, settings)), axis=0)) == 2


def test_the_paper_network_rejects_the_sizes_of_the_compact_network():
    with pytest.raises(UserError, match="no setting 'width' or 'blocks' on the network 'paper'"):
        build_variant("csdi", network="paper", width=16, blocks=2)


def build_study(**values):
    return Study(**{"methods": ["csdi", "clwf", "encoder"], "data": [{"name": "synthetic"}]} | values)


def test_a_study_wide_setting_reaches_only_methods_whose_network_has_it():
    study = build_study(settings={"width": 16, "guide": True}, method={"csdi": {"network": "paper"}})
    csdi, clwf, encoder = build_variants(study, {})
    assert csdi.explicit_settings == {"network": "paper"}
    assert clwf.explicit_settings == encoder.explicit_settings == {"width": 16, "guide": True}
    _, clwf, encoder = build_variants(study, {"network": "paper"})
    assert (clwf.explicit_settings, encoder.values["width"]) == ({"network": "paper"}, 16)
    with pytest.raises(UserError, match="none of the methods takes blocks = 2"):
        build_variants(build_study(methods=["csdi", "clwf"]), {"network": "paper", "blocks": 2})


def test_a_sweep_over_networks_gives_the_sizes_only_to_the_network_that_has_them():
    study = build_study(methods=["csdi"], settings={"blocks": 2}, sweep={"network": ["compact", "paper"], "width": [8]})
    points = expand_sweep(study, build_variants(study, {}), print)["csdi"]
    expected = [{"network": "compact", "blocks": 2, "width": 8}, {"network": "paper"}]
    assert [point.variant.explicit_settings for point in points] == expected


def test_either_budget_replaces_both():
    assert merge_settings({"updates": 5, "batch": 2}, {"epochs": 1}) == {"batch": 2, "epochs": 1}


@pytest.mark.parametrize("term", [term for term in SETTINGS_BY_STANDARD_TERM if term != "side_information"])
def test_a_standard_term_gives_an_error_that_names_our_setting(term):
    study = build_study(methods=["clwf-plus", "trees", "gpvae"])
    with pytest.raises(UserError, match=f"{term}'; it is called '{SETTINGS_BY_STANDARD_TERM[term][0]}'"):
        build_variants(study, {term: 1})


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("trees", {"learning_rate": 0.1}, "it is called 'shrinkage' here"),
        ("gpvae", {"learning_rate": 0.1}, "it is called 'rate' here"),
        ("kriging", {"sampler": "antithetic"}, "is called 'mirrored' here"),
        ("csdi", {"network": "csdi-transformer"}, "is called 'paper' here"),
        ("csdi", {"network": 5}, "network: Input should be a valid string; got network = 5"),
        ("csdi", {"updates": 10**20}, "got updates = 100000000000000000000"),
        ("encoder", {"network": "paper"}, "got network = 'paper'"),
    ],
)
def test_an_error_names_the_setting(name, settings, message):
    with pytest.raises(UserError, match=message):
        build_variant(name, **settings)


@pytest.mark.parametrize("name", BUILT_IN)
def test_list_prints_every_setting_with_its_description(name):
    output = invoke_cli("list", name).stdout
    for key, field in find_method(name).schema.get_settings_class().model_fields.items():
        (line,) = (line for line in output.splitlines() if line.split()[0] == key and line.startswith("  "))
        assert field.description and field.description in line


def test_list_prints_resolved_defaults_and_rejects_an_unknown_method():
    assert "  rate = 0.008 " in invoke_cli("list", "csdi").stdout
    assert "d_model = 128" in invoke_cli("list", "pypots:SAITS").stdout
    assert "width = 1.0" in invoke_cli("list", "own_methods:Noisy").stdout
    result = invoke_cli("list", "csd")
    assert (result.exit_code, "did you mean 'csdi'" in result.output) == (2, True)


@pytest.mark.parametrize(("name", "settings"), [("clwf-plus", {"width": 8}), ("gpvae", {"beta": 0.5})])
def test_a_variant_survives_pickling(name, settings):
    variant = build_variant(name, **settings)
    assert pickle.loads(pickle.dumps(variant)).values == variant.values


def test_planning_imports_no_torch():
    program = """
import sys
from clwfbench.methods.registry import BUILT_IN
from clwfbench.methods.variants import build_variant

for variant in map(build_variant, BUILT_IN):
    variant.values, variant.code, variant.base, variant.schema.check_window_shape(variant.settings, 8, 3)
print(*sys.modules)
"""
    modules = subprocess.run([sys.executable, "-P", "-c", program], capture_output=True, text=True, check=True).stdout
    assert not {"torch", "pypots", "lightgbm"} & set(modules.split())
