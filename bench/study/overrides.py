"""Merge a study's layers of hyperparameters into each method's own. One that applies to no method is an error."""

import math
import tomllib
from collections.abc import Mapping, Sequence
from functools import reduce
from itertools import chain
from typing import Any

from clwfbench.bench.study.schema import Study, StudyError
from clwfbench.datasets.core.errors import suggest_name
from clwfbench.methods.names import resolve_code
from clwfbench.methods.registry import MethodSpec, find_method
from clwfbench.methods.settings import suggest_setting, suggest_value
from clwfbench.methods.variants import Variant, merge_settings

MAX_SWEEP_POINTS = 10_000  # For each method.
MAX_COUNT = 10**9
COUNT_SETTINGS = ("updates", "steps", "samples")  # These fill integer columns of the results, for users' classes too.


def parse_overrides(pairs: Sequence[str]) -> dict[str, Any]:
    """Parse the arguments of `--set`. Each is KEY=VALUE, where VALUE is TOML or else plain text.

    Example:
        >>> parse_overrides(["updates=500", "clwf.sampler=sde"])
        {'updates': 500, 'clwf.sampler': 'sde'}
    """
    overrides = {}
    for pair in pairs:
        key, separator, text = pair.partition("=")
        if not separator:
            raise StudyError(f"--set takes KEY=VALUE, got {pair!r}")
        try:
            overrides[key.strip()] = tomllib.loads(f"value = {text}")["value"]
        except ValueError:
            overrides[key.strip()] = text.strip()
    return overrides


def get_method_label(method: str | type) -> str:
    """Return the label of an element of `Study.methods`."""
    return method if isinstance(method, str) else method.__name__


def find_study_method(study: Study, method: str | type) -> MethodSpec:
    """Return the registry entry of a study's method, or of the method that its key `use` names."""
    return find_method(resolve_code(study.method.get(get_method_label(method), {}).get("use", method)))


def build_unused_setting_error(specs: Sequence[MethodSpec], key: str, value: Any, origin: str) -> StudyError:
    """Return the error for a hyperparameter in `origin` that none of the methods `specs` accepts."""
    valid_keys = [name for spec in specs for name in spec.schema.get_setting_names()]
    if key in valid_keys:
        hint = suggest_value(key, value) or " with the networks and other settings that they have"
        return StudyError(f"{origin}: none of the methods takes {key} = {value!r}{hint}")
    return StudyError(f"{origin}: none of the methods has the setting {key!r}{suggest_setting(key, valid_keys)}")


def _check_labels(study: Study, method_overrides: Mapping[str, Any]) -> None:
    selected_labels = [get_method_label(method) for method in study.methods]
    all_labels = selected_labels + [get_method_label(method) for method in study.excluded_methods]
    references = (
        ("--set", method_overrides, selected_labels),
        ("[method]", study.method, all_labels),
        ("[only]", study.only, all_labels),
        ("[sweep]", study.sweep.methods or (), all_labels),
        ("[tune.space]", study.tune.space if study.tune else (), all_labels),
        ("[[chosen]]", [entry.method for entry in study.chosen], all_labels),
    )
    for origin, labels, valid_labels in references:
        for label in labels:
            if label not in valid_labels:
                hint = suggest_name(label, valid_labels)
                raise StudyError(f"{origin} names {label!r}, which is not among the methods{hint}")
    for method, label in zip(study.methods, selected_labels, strict=True):
        if study.methods[selected_labels.index(label)] != method:
            raise StudyError(f"two of the methods are called {label!r}; rename one of the classes")


def _check_limits(study: Study, variant: Variant) -> None:
    """Reject counts and sweeps that could never finish, before any data is loaded or any grid is expanded."""
    swept_values = {}
    if study.sweep.methods is None or variant.label in study.sweep.methods:
        accepts_any_key = study.sweep.methods and variant.schema.accepts_any_setting()
        keys = variant.schema.get_setting_names()
        swept_values = {key: values for key, values in study.sweep.values.items() if accepts_any_key or key in keys}
    point_count = math.prod(map(len, swept_values.values()))
    if point_count > MAX_SWEEP_POINTS:
        sizes = " x ".join(f"{len(values):,} {key}" for key, values in swept_values.items())
        raise StudyError(
            f"[sweep] has {point_count:,} points for {variant.label} ({sizes}), and the limit is "
            f"{MAX_SWEEP_POINTS:,}; search a grid of that size with [tune]"
        )
    for key in COUNT_SETTINGS:
        for value in variant.values.get(key), *swept_values.get(key, ()):
            if isinstance(value, int) and abs(value) > MAX_COUNT:
                raise StudyError(f"settings of {variant.label}: {key} must be at most {MAX_COUNT:,}, got {value}")


def _merge_layers(
    spec: MethodSpec,
    study_settings: Mapping[str, Any],
    method_settings: Mapping[str, Any],
    shared_overrides: Mapping[str, Any],
    method_overrides: Mapping[str, Any],
) -> dict[str, Any]:
    """Return a method's explicit settings. The first pass finds its network, on which the other settings depend."""
    values: dict[str, Any] = {}
    for _ in range(2):
        layers = (method_settings, spec.schema.select_settings(shared_overrides, values), method_overrides)
        values = reduce(merge_settings, layers, spec.schema.select_settings(study_settings, values))
    return values


def build_variants(study: Study, overrides: Mapping[str, Any]) -> list[Variant]:
    """Return the study's methods with their hyperparameters.

    In ascending precedence, these come from `[settings]`, `[method.NAME]`, `overrides` under KEY, and `overrides` under
    NAME.KEY.
    """
    shared_overrides = {key: value for key, value in overrides.items() if "." not in key}
    method_overrides: dict[str, dict[str, Any]] = {}
    for key in overrides.keys() - shared_overrides:
        label, _, setting = key.rpartition(".")
        method_overrides.setdefault(label, {})[setting] = overrides[key]
    _check_labels(study, method_overrides)

    def resolve_method(method: str | type) -> tuple[MethodSpec, dict[str, Any]]:
        label = get_method_label(method)
        spec = find_study_method(study, method)
        table = {key: value for key, value in study.method.get(label, {}).items() if key != "use"}
        return spec, _merge_layers(spec, study.settings, table, shared_overrides, method_overrides.get(label, {}))

    resolved = {get_method_label(method): resolve_method(method) for method in study.methods}
    for origin, layer in ("[settings]", study.settings), ("--set", shared_overrides):
        excluded_methods = study.excluded_methods if layer is study.settings else []
        for key, value in layer.items():
            candidates = chain(resolved.values(), map(resolve_method, excluded_methods))
            if not any(spec.schema.accepts_setting(key, value, values) for spec, values in candidates):
                raise build_unused_setting_error([spec for spec, _ in resolved.values()], key, value, origin)
    for entry in study.chosen:
        if keys := entry.settings.keys() & (shared_overrides.keys() | method_overrides.get(entry.method, {}).keys()):
            raise StudyError(f"--set {min(keys)}: tuning has chosen that for {entry.method}; edit [[chosen]] instead")
    variants = [Variant.from_settings(label, spec, values) for label, (spec, values) in resolved.items()]
    for variant in variants:
        _check_limits(study, variant)
    return variants


def build_single_variant(method: str | type, overrides: Mapping[str, Any]) -> Variant:
    """Return one method with hyperparameters as `--set` gives them: under KEY or NAME.KEY."""
    label = get_method_label(method)
    values = {key.removeprefix(f"{label}."): value for key, value in overrides.items()}
    return Variant.from_settings(label, find_method(resolve_code(method)), values)
