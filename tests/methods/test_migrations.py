"""The conversion of saved models. tests/end_to_end/test_released_formats.py runs it on files that releases wrote."""

import numpy as np
import pytest

from clwfbench.methods.migrations import UnknownVersionError, migrate_model
from clwfbench.methods.registry import find_method
from clwfbench.methods.variants import Variant


def migrate_settings(name, settings, version=None):
    spec = find_method(name)
    spec, settings, _ = migrate_model(spec, version or spec.saved_version, settings, {})
    return Variant.from_settings(name, spec, settings).arguments


def test_stored_sizes_are_dropped_only_for_a_network_that_has_none():
    assert "width" not in migrate_settings("csdi", {"network": "paper", "width": 16, "blocks": 2})
    assert migrate_settings("csdi", {"network": "compact", "width": 16, "blocks": 2})["width"] == 16


def test_a_stored_helix_keeps_the_sizes_of_pypots_unless_it_has_its_own():
    settings = migrate_settings("pypots:HELIX", {"n_layers": 1, "trainer": "clwfbench", "patience": 3})
    assert (settings["d_model"], settings["n_heads"], settings["n_layers"]) == (256, 8, 1)
    assert migrate_settings("pypots:HELIX", migrate_settings("pypots:HELIX", {"d_model": 64}))["d_model"] == 64


@pytest.mark.parametrize(("name", "version"), [("gpvae", "4"), ("pypots:SAITS", "2"), ("clwf", "99")])
def test_a_version_that_no_release_saved_is_rejected(name, version):
    with pytest.raises(UnknownVersionError, match=f"version {version} of {name}"):
        migrate_settings(name, {}, version)


@pytest.mark.parametrize("version", ["1", "2"])
def test_a_dense_kriging_model_samples_its_conditional_even_if_it_was_saved_again(version):
    """Two cells with a correlation of 0.8: given 1 in the first, the second is N(0.8, 0.6²)."""
    values, vectors = np.linalg.eigh([[1, 0.8], [0.8, 1]])
    state = {"values": values, "vectors": vectors, "power": np.array(1), "mean": np.zeros(1), "deviation": np.ones(1)}
    spec, settings, state = migrate_model(find_method("kriging"), version, {"sampler": "independent"}, state)
    method = Variant.from_settings("kriging", spec, settings).build_method()
    method.restore(state)
    samples = method.sample(np.array([[[1], [np.nan]]]), 10_000, 0)[:, 0, 1]
    assert (samples.mean(), samples.std()) == pytest.approx((0.8, 0.6), abs=0.02)
