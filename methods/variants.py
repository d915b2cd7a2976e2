"""A method with its settings."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from clwfbench.datasets.core.errors import UserError, format_validation_error
from clwfbench.methods.base import Method, Runtime
from clwfbench.methods.registry import BUILT_IN, MethodSpec, find_method
from clwfbench.methods.schema import MethodSchema
from clwfbench.methods.settings import Settings, suggest_value
from clwfbench.methods.signature import is_serializable

BUDGETS = {"updates", "epochs"}


def merge_settings(values: Mapping[str, Any], later: Mapping[str, Any], budgets: set[str] = BUDGETS) -> dict[str, Any]:
    """Return `values` updated by `later`. The keys in `budgets` are alternatives, so any of them replaces all."""
    replaced = budgets if later.keys() & budgets else set()
    return {key: value for key, value in values.items() if key not in replaced} | dict(later)


def _check_keys(label: str, schema: MethodSchema, values: Mapping[str, Any]) -> None:
    names = schema.get_setting_names(values)
    unknown = [key for key in values if key not in names]
    if unknown and not schema.accepts_any_setting():
        raise UserError(f"{label} {schema.describe_unknown_settings(unknown, values)}")
    for key, value in values.items():
        if not is_serializable(value):
            raise UserError(
                f"{label}: {key} must be a number, a string, a list or a table, so that it can be stored; "
                f"got a {type(value).__name__}"
            )
    if absent := [name for name in schema.signature.required if name not in values]:
        raise UserError(f"{label} needs the setting {absent[0]!r}, as in --set {label}.{absent[0]}=VALUE")


@dataclass(frozen=True)
class Variant:
    """A method with validated settings. Only `method_class` and `build_method` import the method's code."""

    label: str  # The name in tables.
    spec: MethodSpec
    explicit_settings: dict[str, Any]  # The values that the user gave.
    settings: Settings  # Those of the schema's configs, resolved.
    custom_settings: dict[str, Any]  # The explicit values that a user's `__init__` names.

    @classmethod
    def from_settings(cls, label: str, spec: MethodSpec, values: Mapping[str, Any]) -> "Variant":
        """Validate and resolve `values`, or raise a `UserError` that names the setting."""
        schema = spec.schema
        signature = schema.signature
        _check_keys(label, schema, values)
        shared = {key: value for key, value in values.items() if key not in signature.parameters}
        try:
            custom = {key: signature.validate_argument(key, values[key]) for key in values if key not in shared}
            validated = schema.get_settings_class(values)(**shared)
            settings = schema.resolve_settings(validated)
        except ValidationError as error:
            invalid = {str(item["loc"][0]) for item in error.errors() if item["loc"]} & values.keys()
            details = "".join(f"; got {key} = {values[key]!r}{suggest_value(key, values[key])}" for key in invalid)
            raise UserError(f"settings of {label}: {format_validation_error(error)}{details}") from None
        except UserError as error:
            raise UserError(f"settings of {label}: {error}") from error
        return cls(label, spec, validated.model_dump(exclude_unset=True) | custom, settings, custom)

    @property
    def schema(self) -> MethodSchema:
        return self.spec.schema

    @property
    def method_class(self) -> type[Method]:
        return self.spec.method_class

    @property
    def arguments(self) -> dict[str, Any]:
        """The constructor arguments that reproduce this method, even after our defaults have changed."""
        parameters = self.schema.signature.parameters
        shared = {key: value for key, value in self.settings.model_dump().items() if key not in parameters}
        return shared | self.custom_settings

    @property
    def values(self) -> dict[str, Any]:
        """Every setting with its resolved value, as keys hash them."""
        shared = self.schema.get_hashed_placeholders() | self.settings.model_dump()
        return shared | self.schema.signature.defaults | self.custom_settings

    @property
    def non_default_settings(self) -> dict[str, Any]:
        """The explicit settings that differ from their defaults."""
        defaults = type(self.settings)().model_dump() | self.schema.signature.defaults
        return {
            key: value for key, value in self.explicit_settings.items() if key not in defaults or defaults[key] != value
        }

    @property
    def sampling_keys(self) -> set[str]:
        """The settings that leave the trained model unchanged."""
        return self.schema.get_sampling_keys()

    @property
    def training_settings(self) -> dict[str, Any]:
        sampling_keys = self.sampling_keys
        return {key: value for key, value in self.values.items() if key not in sampling_keys}

    @property
    def samples(self) -> int:
        return self.values.get("samples", 1)

    @property
    def precision(self) -> str | None:
        """The requested precision of its networks: "auto", "float32", "bfloat16", or None without a network."""
        return self.schema.get_precision(self.settings)

    @property
    def code(self) -> list[Any]:
        """Identifies all the code that determines its results."""
        return [self.spec.name, self.spec.version, self.schema.get_dependencies(self.settings)]

    @property
    def side_information(self) -> tuple[str, ...]:
        return self.schema.get_side_information(self.settings)

    @property
    def base(self) -> "Variant | None":
        """The variant whose trained model this one extends."""
        if not self.spec.extends:
            return None
        spec = BUILT_IN[self.spec.extends]
        names = spec.schema.get_setting_names(self.explicit_settings)
        values = {key: value for key, value in self.explicit_settings.items() if key in names}
        return Variant.from_settings(self.label, spec, values)

    def resolve_device(self, study_device: str) -> str:
        """Return the device on which it runs in a study on `study_device`."""
        return "cpu" if self.schema.cpu_only else study_device

    def with_settings(self, values: Mapping[str, Any]) -> "Variant":
        """Return a copy with `values` changed. If they select another network, the old network's settings lapse."""
        merged = merge_settings(self.explicit_settings, values)
        lapsed = {*self.schema.get_setting_names(self.explicit_settings)} - {*self.schema.get_setting_names(merged)}
        kept = {key: value for key, value in merged.items() if key in values or key not in lapsed}
        return Variant.from_settings(self.label, self.spec, kept)

    def build_method(self, runtime: Runtime | None = None) -> Method:
        """Return a new, unfitted method."""
        return self.method_class(runtime=runtime, **self.arguments)


def build_variant(method: str | type, /, **values: Any) -> Variant:
    """Return the variant of `method`, a name or a class, with the settings `values`, labelled by its own name.

    Example:
        >>> build_variant("csdi", steps=5).values["rate"]
        0.008
    """
    spec = find_method(method)
    return Variant.from_settings(spec.name, spec, values)
