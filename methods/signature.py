"""The settings of a user's class: the parameters of its `__init__`."""

import inspect
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, get_args, get_origin

from pydantic import TypeAdapter, ValidationError

from clwfbench.datasets.core.errors import UserError, suggest_name

NAMED_KINDS = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
VALIDATED_TYPES = {"int": int, "float": float, "bool": bool, "str": str}  # By name, for postponed annotations too.


def is_serializable(value: Any) -> bool:
    """Return whether a result can record `value` as JSON."""
    try:
        json.dumps(value, sort_keys=True)
    except (TypeError, ValueError):
        return False
    return True


def is_excluded_choice(annotation: Any, value: Any) -> bool:
    """Return whether `annotation` is a `Literal` that does not list `value`."""
    return get_origin(annotation) is Literal and value not in get_args(annotation)


def _has_var_keyword(parameters: list[inspect.Parameter]) -> bool:
    return any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)


@dataclass(frozen=True)
class Signature:
    """The named parameters of an `__init__`, except `runtime`."""

    parameters: dict[str, inspect.Parameter] = field(default_factory=dict)
    required: list[str] = field(default_factory=list)
    has_var_keyword: bool = False
    has_runtime: bool = False

    @classmethod
    def from_class(cls, owner: type) -> "Signature":
        """Inspect `owner`. An `__init__` with **keywords is assumed to pass them on to its base."""
        chain = []
        for base in owner.__mro__[:-1]:
            if "__init__" in vars(base) and not getattr(base, "_is_protocol", False):
                chain.append(list(inspect.signature(vars(base)["__init__"]).parameters.values())[1:])
                if not _has_var_keyword(chain[-1]):
                    break
        outermost = chain[0] if chain else []
        parameters = {p.name: p for inherited in reversed(chain) for p in inherited if p.kind in NAMED_KINDS}
        has_runtime = parameters.pop("runtime", None) is not None
        required = [p.name for p in outermost if p.name in parameters and p.default is p.empty]
        return cls(parameters, required, _has_var_keyword(outermost), has_runtime)

    @property
    def defaults(self) -> dict[str, Any]:
        """The serializable defaults. The fingerprint of the class's code covers the others."""
        return {name: p.default for name, p in self.parameters.items() if is_serializable(p.default)}

    def validate_argument(self, name: str, value: Any) -> Any:
        """Return `value` converted to the parameter's annotation, if that is a `Literal` or in VALIDATED_TYPES."""
        parameter = self.parameters[name]
        annotation = parameter.annotation
        type_name = annotation if isinstance(annotation, str) else getattr(annotation, "__name__", "")
        scalar_type = VALIDATED_TYPES.get(type_name)
        if value is parameter.default or not (scalar_type or get_origin(annotation) is Literal):
            return value
        try:
            return TypeAdapter(scalar_type or annotation).validate_python(value)
        except ValidationError as error:
            raise UserError(f"{name}: {error.errors()[0]['msg']}, got {value!r}") from None


def get_declared_names(cls: type, attribute: str, valid_names: Sequence[str]) -> tuple[str, ...]:
    """Return the names that a user's class lists in `attribute`. Raise a `UserError` for one not in `valid_names`."""
    declared = getattr(cls, attribute, ())
    where = f"{cls.__name__}.{attribute}"
    if not isinstance(declared, tuple | list | set | frozenset):
        raise UserError(f'{where} must be a list of names, as in ["{valid_names[0]}"]; got {declared!r}')
    for name in declared:
        if name not in valid_names:
            raise UserError(f"{where} names {name!r}, which is unknown{suggest_name(str(name), valid_names)}")
    return tuple(declared)
