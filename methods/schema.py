"""What planning knows of a method: its settings and its declared capabilities. This module imports no torch."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any

from clwfbench.methods.settings import (
    Settings,
    compose_settings,
    format_allowed_values,
    format_choices,
    suggest_setting,
)
from clwfbench.methods.signature import Signature, is_excluded_choice

NO_SETTINGS: Mapping[str, Any] = MappingProxyType({})


@dataclass(frozen=True)
class SettingDescription:
    """What `clwfbench list METHOD` shows of one setting."""

    name: str
    default: Any  # Resolved. None if it has none, or if the data determines it.
    description: str
    allowed_values: str = ""


@dataclass(frozen=True, kw_only=True)
class MethodSchema:
    """A method's settings and capabilities.

    Which settings exist can depend on other settings, as `width` does on `network`. So some methods below take
    `values`, the settings that are already fixed.

    Attributes:
        configs: The typed configs of its components. Their fields are its settings.
        defaults: Defaults that replace those of `configs`.
        choices: For a setting, the only values that this method accepts.
        allows_extra_keys: Whether it accepts keys that no config has.
        signature: The settings that a user's `__init__` adds.
        sampling_keys: The settings besides `samples` that leave the trained model unchanged.
        uses: The covariates that it receives. It receives no other.
        needs: Those of `uses` without which it cannot run.
        cpu_only: Whether it runs on the CPU, and is recorded so, whatever the study's device.
        scales_locally: Whether the harness applies instance normalization to it on data that may drift.
        search_space: For tuning, by setting: a list of choices, or a range `{"low": ..., "high": ..., "log": ...}`.

    Example:
        >>> from clwfbench.methods.settings import SamplingConfig
        >>> MethodSchema(configs=(SamplingConfig,), cpu_only=True).get_setting_names()
        ['samples']
    """

    configs: tuple[type[Settings], ...] = ()
    defaults: Mapping[str, Any] = field(default_factory=dict)
    choices: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    allows_extra_keys: bool = False
    signature: Signature = field(default_factory=Signature)
    sampling_keys: tuple[str, ...] = ()
    uses: tuple[str, ...] = ()
    needs: tuple[str, ...] = ()
    cpu_only: bool = False
    scales_locally: bool = True
    search_space: Mapping[str, Any] = field(default_factory=dict)

    def get_configs(self, values: Mapping[str, Any]) -> tuple[type[Settings], ...]:
        """Return the configs that apply under `values`."""
        return self.configs

    def get_settings_class(self, values: Mapping[str, Any] = NO_SETTINGS) -> type[Settings]:
        """Return the flat class that validates its settings, except those of `signature`."""
        return compose_settings(
            self.get_configs(values), tuple(self.defaults.items()), tuple(self.choices.items()), self.allows_extra_keys
        )

    def get_setting_names(self, values: Mapping[str, Any] = NO_SETTINGS) -> list[str]:
        """Return the keys that it declares."""
        return list(dict.fromkeys([*self.signature.parameters, *self.get_settings_class(values).model_fields]))

    def accepts_any_setting(self) -> bool:
        """Return whether it accepts any key that is addressed to it by name."""
        return self.allows_extra_keys

    def accepts_setting(self, key: str, value: Any, values: Mapping[str, Any] = NO_SETTINGS) -> bool:
        """Return whether a study-wide setting applies: it declares `key`, and `value` if it lists choices."""
        declared: Any = self.signature.parameters.get(key) or self.get_settings_class(values).model_fields.get(key)
        return key in self.get_setting_names(values) and not is_excluded_choice(declared.annotation, value)

    def select_settings(self, shared: Mapping[str, Any], values: Mapping[str, Any] = NO_SETTINGS) -> dict[str, Any]:
        """Return those of the study-wide settings `shared` that apply. `values` take precedence over them."""
        candidates = {key: value for key, value in shared.items() if self.accepts_setting(key, value, values)}
        fixed = candidates | dict(values)
        return {key: value for key, value in candidates.items() if self.accepts_setting(key, value, fixed)}

    def describe_unknown_settings(self, keys: list[str], values: Mapping[str, Any]) -> str:
        """Return the error message for `keys`, which it does not declare. The method's name goes before it."""
        return f"has no setting {keys[0]!r}{suggest_setting(keys[0], self.get_setting_names(values))}"

    def get_sampling_keys(self) -> set[str]:
        """Return the settings that leave the trained model unchanged."""
        return {"samples", *self.sampling_keys} & set(self.get_setting_names())

    def resolve_settings(self, settings: Any) -> Any:
        """Return `settings` with a value for each default that stands for one. This is idempotent."""
        return settings

    def describe_settings(self) -> list[SettingDescription]:
        """Return all its settings with their resolved defaults, on the default network."""
        settings_class = self.get_settings_class()
        defaults = self.resolve_settings(settings_class()).model_dump()
        descriptions = []
        for name in self.get_setting_names():
            if parameter := self.signature.parameters.get(name):
                text = f"{'Required parameter' if name in self.signature.required else 'Parameter'} of its __init__"
                setting = SettingDescription(
                    name, self.signature.defaults.get(name), text, format_choices(parameter.annotation)
                )
            else:
                info = settings_class.model_fields[name]
                setting = SettingDescription(
                    name, defaults[name], info.description or name, format_allowed_values(info)
                )
            descriptions.append(setting)
        return descriptions

    def get_hashed_placeholders(self) -> dict[str, Any]:
        """Return the values that keys hash for settings that exist only under some `values`."""
        return {}

    def get_search_space(self, settings: Any) -> dict[str, Any]:
        """Return its search space for resolved `settings`."""
        return dict(self.search_space)

    def get_side_information(self, settings: Any) -> tuple[str, ...]:
        """Return the names of the covariates that it receives under resolved `settings`."""
        return self.uses

    def get_precision(self, settings: Any) -> str | None:
        """Return the requested precision of its networks ("auto", "float32" or "bfloat16"), or None."""
        return None

    def get_dependencies(self, settings: Any) -> dict[str, str]:
        """Return the versions of other code that determines its results."""
        return {}

    def check_window_shape(self, settings: Any, window_length: int, feature_count: int) -> None:
        """Raise a `UserError` if it cannot run on such windows. This is called before any training."""
