"""Users' functions that a study names: patterns, metrics and loaders."""

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping
from numbers import Number
from types import FunctionType, MethodType
from typing import Any

from clwfbench.bench.study.schema import StudyError
from clwfbench.methods import names

Function = Callable[..., Any]
MAX_VALUE_LENGTH = 20  # Of a bound value in a label.


def _format_value(value: Any) -> str | None:
    text = str(value) if value is None or isinstance(value, Number) else repr(value) if isinstance(value, str) else ""
    return text if 0 < len(text) <= MAX_VALUE_LENGTH else None


def _unwrap_function(function: Function) -> tuple[Any, list[tuple[str, Any]]]:
    """Return the function or class that names `function`, and its bound values with their keywords."""
    from clwfbench.methods.user_code.serialization import get_import_name

    if isinstance(function, functools.partial):
        inner, values = _unwrap_function(function.func)
        return inner, [*values, *(("", value) for value in function.args), *function.keywords.items()]
    if get_import_name(function):
        return function, []
    if isinstance(function, MethodType):
        return function, list(getattr(function.__self__, "__dict__", {}).items())
    if not isinstance(function, FunctionType):
        return type(function), list(getattr(function, "__dict__", {}).items())
    parameters = inspect.signature(function).parameters.values()
    defaults = {
        parameter.name: parameter.default for parameter in parameters if parameter.default is not parameter.empty
    }
    is_nested = "<locals>" in function.__qualname__ or function.__name__ == "<lambda>"
    return function, [*inspect.getclosurevars(function).nonlocals.items(), *(defaults.items() if is_nested else ())]


def get_function_label(function: Function) -> str:
    """Return the label of a user's callable in the results. Callables that differ in bound values differ in it.

    Examples are `metrics:worst`, `metrics:pinball(q=0.1)` for a partial, `metrics:make_pinball.score(q=0.1)` for a
    closure, and `metrics:<lambda>#3fa2c1`, where a hash stands for what has no short text.
    """
    from clwfbench.methods.user_code.hashing import ValueHasher

    inner, values = _unwrap_function(function)
    texts = [(keyword, _format_value(value)) for keyword, value in values]
    arguments = ", ".join(f"{keyword}={text}" if keyword else text for keyword, text in texts if text)
    is_lambda = inner.__name__ == "<lambda>"
    name = inner.__name__ if is_lambda else inner.__qualname__.replace(".<locals>", "")
    label = f"{inner.__module__}:{name}" + (f"({arguments})" if arguments else "")
    if is_lambda or not all(text for _, text in texts):
        label += f"#{ValueHasher().hash_value(function).hex()[:6]}"
    return label


def resolve_function(reference: str | Function, description: str) -> tuple[str, Function]:
    """Return the label and the function for `module:function` or a callable. Every label has a colon.

    `description` says what the function is, such as "pattern", for error messages.
    """
    if not isinstance(reference, str):
        function = names.resolve_code(reference)
        return get_function_label(function), function
    if ":" not in reference:
        raise StudyError(f"a {description} of your own is named as module:function, got {reference!r}")
    function = names.import_object(reference, description)
    if not callable(function):
        raise StudyError(f"the {description} {reference} is a {type(function).__name__}, not a function")
    return reference, function


def resolve_metrics(references: Iterable[str | Function]) -> Mapping[str, Function]:
    """Return users' metrics by their labels, which are their columns in the results."""
    metrics: dict[str, Function] = {}
    for reference in references:
        label, function = resolve_function(reference, "score")
        if label in metrics and names.compute_fingerprint(metrics[label]) != names.compute_fingerprint(function):
            raise StudyError(f"two different scores are named {label}; rename one of the functions")
        metrics[label] = function
    return metrics
