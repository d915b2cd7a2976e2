"""Converts the models that earlier releases saved, once, on load. A converted model gives the samples that it gave."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from clwfbench.datasets.core.errors import UserError
from clwfbench.methods.base import Method, State
from clwfbench.methods.preprocessing.scaling import Scaler
from clwfbench.methods.registry import MethodSpec
from clwfbench.methods.schema import MethodSchema
from clwfbench.methods.settings import SamplingConfig

SavedModel = tuple[MethodSpec, dict[str, Any], State]  # The method, its settings and its fitted state.
# The defaults of PyPOTS that applied, unrecorded, before we had our own.
FORMER_DEFAULTS = {"pypots:HELIX": {"d_model": 256, "n_heads": 8, "n_layers": 2, "d_feature_embed": 1, "dropout": 0.1}}


class UnknownVersionError(UserError):
    """A saved model has a version of its method that this release cannot convert."""


class DenseKriging(Method):
    """Samples from a model of `kriging` version 1: the eigendecomposition of a whole window's covariance.

    No later version can represent that covariance, which is not stationary.
    """

    schema = MethodSchema(configs=(SamplingConfig,), cpu_only=True)

    def sample(self, given: np.ndarray, count: int, seed: int) -> np.ndarray:
        from clwfbench.methods.gaussian.dense import DenseGaussian

        state = self.fitted_state
        scaler = Scaler.from_state(state)
        gaussian = DenseGaussian(state["vectors"] * np.sqrt(state["values"]))
        standardized = scaler.transform(np.sign(given) * np.abs(given) ** state["power"])
        samples = scaler.inverse_transform(gaussian.sample(standardized, count, seed), given)
        return samples if state["power"] == 1 else np.where(np.isnan(given), samples.clip(min=0) ** 2, given)


def _migrate_kriging_1(spec: MethodSpec, settings: dict[str, Any], state: State) -> SavedModel:
    dense_spec = replace(spec, import_path="migrations:DenseKriging", version="1", schema_path=None)
    return dense_spec, {key: value for key, value in settings.items() if key != "sampler"}, state


def _migrate_plus_1(spec: MethodSpec, settings: dict[str, Any], state: State) -> SavedModel:
    """Version 1 had no kriging prior."""
    return _migrate_plus_2(spec, settings | {"guide": False}, state)


def _migrate_plus_2(spec: MethodSpec, settings: dict[str, Any], state: State) -> SavedModel:
    """Version 2 averaged networks of one kind with equal weights, without kriging."""
    member_count = int(state["members"])
    weights = np.full((member_count, state["shape"][1]), 1 / member_count)
    ensemble = {"stacking": weights, "precision_exponent": np.array(0.0), "prior_stride": np.array(1)}
    # A model of version 1 has no calibration factor, even if it was saved again as version 2.
    return spec, settings, {"width": np.array(1.0)} | state | ensemble


def _migrate_path_2(spec: MethodSpec, settings: dict[str, Any], state: State) -> SavedModel:
    """Version 2 of CLWF and of the diffusion methods ran its path in standard units on every network."""
    return spec, settings | {"path_units": "standard"}, state


def _migrate_pypots_1(spec: MethodSpec, settings: dict[str, Any], state: State) -> SavedModel:
    """Version 1 had only PyPOTS's trainer, padded no window, and stored a budget even for models without a network."""
    unused = {"updates", "epochs", "batch", "rate"} - set(spec.schema.get_setting_names())
    settings = {key: value for key, value in settings.items() if key not in unused}
    return spec, settings | {"trainer": "pypots"}, state | {"steps": state["shape"][0], "seed": np.array(0)}


def _migrate_gpvae_3(spec: MethodSpec, settings: dict[str, Any], state: State) -> SavedModel:
    """Version 3 had the authors' β by default."""
    return _migrate_pypots_1(spec, {"beta": 0.2} | settings, state)


# By the method's or the family's name, and the version that a release saved.
MIGRATIONS: dict[tuple[str, str], Callable[[MethodSpec, dict[str, Any], State], SavedModel]] = {
    ("kriging", "1"): _migrate_kriging_1,
    ("clwf-plus", "1"): _migrate_plus_1,
    ("clwf-plus", "2"): _migrate_plus_2,
    **{(name, "2"): _migrate_path_2 for name in ("clwf", "clwf-base", "csdi", "dspd-gp", "csbi")},
    ("pypots", "1"): _migrate_pypots_1,
    ("gpvae", "3"): _migrate_gpvae_3,
}


def _migrate_settings(spec: MethodSpec, settings: dict[str, Any]) -> dict[str, Any]:
    """Apply the changes that left the versions as they were. Current settings pass through unchanged."""
    # Earlier releases stored settings that had no effect, such as `width` for a network that has none.
    unused = spec.schema.get_hashed_placeholders().keys() - set(spec.schema.get_setting_names(settings))
    if settings.get("trainer") == "clwfbench" and not spec.custom_class:
        unused.add("patience")
    return FORMER_DEFAULTS.get(spec.name, {}) | {key: value for key, value in settings.items() if key not in unused}


def migrate_model(spec: MethodSpec, version: str, settings: Mapping[str, Any], state: State) -> SavedModel:
    """Convert a saved model of any release. Call this for every model, also for one of the current version.

    Args:
        spec: The current registry entry of the model's method.
        version: The `saved_version` that is stored with the model.
        settings: The stored constructor arguments.
        state: The stored arrays. Those that are not the method's own, as of instance normalization, pass through.

    Returns:
        The registry entry, settings and state from which this release restores the model.

    Raises:
        UnknownVersionError: No release that this one can read saved that version.
    """
    model = spec, dict(settings), state
    # 235d4bf saved such a model again under its own version number, without converting it.
    if spec.name == "kriging" and "vectors" in state:
        version = "1"
    if version != spec.saved_version:
        migration = None if spec.custom_class else MIGRATIONS.get((spec.name.partition(":")[0], version))
        if migration is None:
            raise UnknownVersionError(
                f"version {version} of {spec.name} cannot be read; it is now at {spec.saved_version}"
            )
        model = migration(*model)
    spec, settings, state = model
    return spec, _migrate_settings(spec, settings), state
