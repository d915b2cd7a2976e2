"""PyPOTS's models under both trainers."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from support import invoke_cli, make_inputs, make_method, make_windows

from clwfbench.bench.evaluation import contract
from clwfbench.datasets.core.errors import UserError
from clwfbench.methods.adapters.pypots_retrained import build_model_inputs
from clwfbench.methods.adapters.pypots_schema import import_pypots
from clwfbench.methods.base import Monitor, Runtime
from clwfbench.methods.variants import build_variant

SHORT = {"updates": 2, "batch": 4}


@pytest.mark.parametrize(
    ("name", "trainer"),
    [
        *((name, "auto") for name in ("DLinear", "FEDformer", "CSAI", "TimeMixerPP", "MICN", "Koopa", "TimesNet")),
        *((name, "pypots") for name in ("FEDformer", "MICN", "Koopa")),
    ],
)
def test_a_model_with_special_handling_trains_and_is_restored(name, trainer):
    # On windows this long, FEDformer draws its Fourier modes at random.
    train, validation, given = make_inputs(lambda values: np.tile(values, (1, 9, 1))[:, :70])
    method, restored = (make_method(f"pypots:{name}", **SHORT, trainer=trainer) for _ in range(2))
    method.fit(replace(train, seed=3), validation)
    restored.restore(method.state())
    samples = contract.validate_samples(name, method.sample(given, 1, 0), given, 1)
    np.testing.assert_allclose(samples, restored.sample(given, 1, 0), rtol=1e-5)  # Koopa's solver rounds at random.


def test_recurrent_models_get_the_time_deltas_that_pypots_computes():
    import_pypots()
    from pypots.data.utils import parse_delta

    given = torch.tensor(make_windows(5, 0))
    inputs = build_model_inputs(given, given)
    for direction, values in ("forward", given), ("backward", given.flip(1)):
        np.testing.assert_array_equal(inputs[direction]["deltas"], parse_delta((~values.isnan()).float()))


def test_a_model_follows_a_local_mean_that_training_never_had():
    def add_window_offsets(values):
        return values + np.random.default_rng(0).normal(0, 10, (len(values), 1, values.shape[2]))

    train, validation, given = make_inputs(add_window_offsets)
    method = make_method("pypots:SAITS", **SHORT)
    method.fit(train, validation)
    target_mask = np.isnan(given) & ~np.isnan(given).all(1, keepdims=True)
    assert np.median(method.sample(given + 10_000, 1, 0)[0][target_mask]) == pytest.approx(10_000, rel=0.02)


@pytest.mark.parametrize(
    ("error", "expected_error"), [(ZeroDivisionError, RuntimeError), (KeyboardInterrupt, KeyboardInterrupt)]
)
def test_an_error_inside_pypots_after_an_epoch_is_raised(error, expected_error):
    class RaisingMonitor(Monitor):
        def progress(self, phase, done, total):
            if done == 3:
                raise error

    method = make_method("pypots:BRITS", Runtime(monitor=RaisingMonitor()), epochs=4, trainer="pypots")
    with pytest.raises(expected_error):
        method.fit(*make_inputs()[:2])


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("pypots:Saits", {}, "did you mean 'SAITS'"),
        ("pypots:MOMENT", {}, "downloads"),
        ("gpvae", {"betta": 1}, "no setting 'betta'; did you mean 'beta'"),
        ("pypots:LOCF", {"updates": 5}, "trains no network"),
        ("pypots:CSDI", {"trainer": "clwfbench"}, "only have PyPOTS's trainer"),
        ("pypots:SAITS", {"most_updates": 5}, "set updates"),
        ("pypots:SAITS", {"patience": 5}, "patience = 5 is for trainer = 'pypots'"),
    ],
)
def test_a_model_or_a_setting_that_cannot_run_is_rejected(name, settings, message):
    with pytest.raises(UserError, match=message):
        build_variant(name, **settings)


def test_list_says_why_a_model_cannot_be_named():
    assert any("pypots:MOMENT" in line and "downloads" in line for line in invoke_cli("list").stdout.splitlines())
