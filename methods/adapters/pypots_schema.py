"""The settings of `pypots:NAME` and `gpvae`. Those of `gpvae` resolve without importing PyPOTS or torch."""

from collections.abc import Mapping
from dataclasses import dataclass
from importlib import import_module, metadata
from typing import Any, Literal

from pydantic import Field

from clwfbench.datasets.core.errors import UserError
from clwfbench.methods.adapters import pypots_sizes as sizes
from clwfbench.methods.schema import NO_SETTINGS, MethodSchema, SettingDescription
from clwfbench.methods.settings import (
    DEFAULT_UPDATES,
    MAX_COUNT,
    SamplingConfig,
    Settings,
    TrainingConfig,
    suggest_setting,
)
from clwfbench.methods.signature import is_serializable

# Constructor arguments that follow from the task and from our own settings.
DERIVED_ARGUMENTS = (
    *("n_steps", "n_features", "device", "verbose", "saving_path"),
    *("optimizer", "G_optimizer", "D_optimizer"),
)
INFRASTRUCTURE_ARGUMENTS = ("num_workers", "model_saving_strategy")  # These change no result.
TRAINING_KEYS = (*TrainingConfig.model_fields, "most_updates")
NATIVE_TRAINER_KEYS = ("most_updates", "patience")
GPVAE_BETA = 0.001  # With the authors' 0.2 the latents carry too little information.


def import_pypots() -> Any:
    """Return the module that wraps PyPOTS, whose first import takes seconds."""
    return import_module("clwfbench.methods.adapters.pypots_library")


class PypotsTrainerConfig(Settings):
    trainer: Literal["auto", "clwfbench", "pypots"] = Field(
        "auto", description="Whose training loop and masks; auto is clwfbench where the model allows it"
    )
    most_updates: int | None = Field(
        None, ge=1, le=MAX_COUNT, description="Maximum training steps under PyPOTS's trainer; it cuts epochs short"
    )


@dataclass(frozen=True, kw_only=True)
class PypotsSchema(MethodSchema):
    """Keys that no config has are arguments of the PyPOTS model `model_name`."""

    model_name: str
    configs: tuple[type[Settings], ...] = (TrainingConfig, SamplingConfig, PypotsTrainerConfig)
    allows_extra_keys: bool = True

    @property
    def has_network(self) -> bool:
        return self.model_name not in sizes.WITHOUT_NETWORK

    @property
    def supports_our_trainer(self) -> bool:
        return self.model_name not in sizes.NATIVE_TRAINER_ONLY

    def get_model_defaults(self) -> dict[str, Any]:
        """Return our values for the model's constructor arguments."""
        parameters = import_pypots().get_parameters(self.model_name)
        required = {key for key, parameter in parameters.items() if parameter.default is parameter.empty}
        generic = {key: value for key, value in sizes.GENERIC_ARGUMENTS.items() if key in required}
        return generic | sizes.MODEL_ARGUMENTS.get(self.model_name, {})

    def get_setting_names(self, values: Mapping[str, Any] = NO_SETTINGS) -> list[str]:
        unused = () if self.has_network else (*TRAINING_KEYS, "trainer")
        return [name for name in super().get_setting_names(values) if name not in unused]

    def describe_settings(self) -> list[SettingDescription]:
        """Add the arguments of the model's constructor that a setting can hold."""
        defaults = self.get_model_defaults()
        reserved = *DERIVED_ARGUMENTS, *self.get_settings_class().model_fields, *INFRASTRUCTURE_ARGUMENTS, "batch_size"
        descriptions = super().describe_settings()
        for name, parameter in import_pypots().get_parameters(self.model_name).items():
            default = defaults.get(name, parameter.default)
            if name not in reserved and is_serializable(default):
                descriptions.append(
                    SettingDescription(name, default, import_pypots().describe_parameter(self.model_name, name))
                )
        return descriptions

    def resolve_settings(self, settings: Any) -> Any:
        name = self.model_name
        defaults = self.get_model_defaults()
        arguments = dict(settings.model_extra or {})
        for key in arguments.keys() - defaults:
            accepted = [
                argument for argument in import_pypots().get_parameters(name) if argument not in DERIVED_ARGUMENTS
            ]
            if key not in accepted:
                suggestion = suggest_setting(key, [*accepted, *self.get_setting_names()])
                raise UserError(f"PyPOTS's {name} has no setting {key!r}{suggestion}")
        values = settings.model_dump(exclude=set(arguments))
        values["batch"] = arguments.pop("batch_size", None) or settings.batch
        if self.has_network:
            values |= self._resolve_training(settings.model_copy(update=values))
        elif unused := [key for key in TRAINING_KEYS if values[key]]:
            raise UserError(f"PyPOTS's {name} trains no network, and has no setting {unused[0]!r}")
        if not self.supports_our_trainer:
            if settings.trainer == "clwfbench":
                raise UserError(f"PyPOTS's {name} can only have PyPOTS's trainer, got trainer = 'clwfbench'")
            values["trainer"] = "pypots"
        return self.get_settings_class()(**values | defaults | arguments)

    def _get_recipe(self, uses_our_trainer: bool) -> sizes.TrainingRecipe:
        return sizes.get_recipe(self.model_name, uses_our_trainer)

    def _resolve_training(self, settings: Any) -> dict[str, Any]:
        """Return the trainer, with its defaults for what `settings` leave open."""
        uses_our_trainer = settings.trainer != "pypots" and self.supports_our_trainer
        for key in NATIVE_TRAINER_KEYS:
            if uses_our_trainer and (value := getattr(settings, key, None)):
                raise UserError(f"{key} = {value} is for trainer = 'pypots'; set updates")
        recipe = self._get_recipe(uses_our_trainer)
        values: dict[str, Any] = {
            "trainer": "clwfbench" if uses_our_trainer else "pypots",
            "batch": settings.batch or recipe.batch_size,
            "rate": settings.rate or recipe.learning_rate,
        }
        if settings.updates or settings.epochs:
            return values
        if uses_our_trainer:
            return values | {"updates": DEFAULT_UPDATES}
        return values | {"epochs": recipe.epochs, "most_updates": settings.most_updates or recipe.max_updates}

    def get_precision(self, settings: Any) -> str | None:
        if not self.has_network:
            return None
        return "auto" if settings.trainer == "clwfbench" and self.model_name in sizes.MIXED_PRECISION else "float32"

    def get_dependencies(self, settings: Any) -> dict[str, str]:
        return {"pypots": metadata.version("pypots")}

    def check_window_shape(self, settings: Any, window_length: int, feature_count: int) -> None:
        """Build the model and call it once, since PyPOTS validates few of its arguments."""
        from clwfbench.methods.adapters.pypots_native import check_model

        check_model(self.model_name, settings, window_length, feature_count)


@dataclass(frozen=True, kw_only=True)
class GpvaeSchema(PypotsSchema):
    """Our own adapter lets GP-VAE use our trainer, and its default sizes suit any windows."""

    @property
    def supports_our_trainer(self) -> bool:
        return True

    def get_model_defaults(self) -> dict[str, Any]:
        return sizes.MODEL_ARGUMENTS[self.model_name] | {"beta": GPVAE_BETA}

    def _get_recipe(self, uses_our_trainer: bool) -> sizes.TrainingRecipe:
        return super()._get_recipe(True) if uses_our_trainer else sizes.TrainingRecipe(64, 3e-3, 60)

    def check_window_shape(self, settings: Any, window_length: int, feature_count: int) -> None:
        arguments = settings.model_extra or {}
        if settings.trainer == "clwfbench" and arguments.get("K", 1) != 1:
            raise UserError(f"importance samples (K = {arguments['K']}) are for trainer = 'pypots'")
        if arguments != self.get_model_defaults():
            super().check_window_shape(settings, window_length, feature_count)


GPVAE_SCHEMA = GpvaeSchema(
    model_name="GPVAE",
    search_space={
        "rate": sizes.LEARNING_RATE_RANGE,
        "beta": {"low": 3e-4, "high": 1.0, "log": True},
        "latent_size": [16, 35, 64],
        "window_size": [5, 11, 24],
    },
)
