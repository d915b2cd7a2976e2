"""A study's sweep: a grid of hyperparameters for some of its methods."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any

from clwfbench.bench.study.overrides import build_unused_setting_error, find_study_method, get_method_label
from clwfbench.bench.study.schema import Study, StudyError
from clwfbench.datasets.core.errors import UserError
from clwfbench.methods.variants import Variant

CURVE_AXES = ("steps", "samples")  # These give the points of a curve. Each value of another key gives a variant.
Grid = dict[str, list[Any]]


@dataclass(frozen=True)
class SweepPoint:
    """One point of a grid.

    Attributes:
        role: "main", or "sweep" for a point on a curve.
        subsample_counts: Smaller sample counts, which are scored on the first samples of this point's draw.
    """

    variant: Variant
    role: str = "main"
    subsample_counts: tuple[int, ...] = ()


def _iterate_combinations(grid: Grid) -> Iterator[dict[str, Any]]:
    return (dict(zip(grid, values, strict=True)) for values in product(*grid.values()))


def _expand_grid(variant: Variant, grid: Grid) -> list[SweepPoint]:
    curve_grid = {key: grid[key] for key in CURVE_AXES if key in grid}
    subsample_counts: list[int] = []
    if "samples" in curve_grid and "samples" in variant.sampling_keys:
        *subsample_counts, max_count = sorted(set(curve_grid["samples"]))
        curve_grid["samples"] = [max_count]
    points = []
    for combination in _iterate_combinations({key: grid[key] for key in grid if key not in CURVE_AXES}):
        # A swept network may lack another swept key.
        keys = variant.schema.get_setting_names(variant.explicit_settings | combination)
        values = {key: value for key, value in combination.items() if key in keys or variant.schema.allows_extra_keys}
        points.append(SweepPoint(variant.with_settings(values)))
        for curve_values in _iterate_combinations(curve_grid) if curve_grid else ():
            points.append(SweepPoint(variant.with_settings(values | curve_values), "sweep", tuple(subsample_counts)))
    return points


def _build_grids(study: Study, variants: list[Variant]) -> dict[str, Grid]:
    """Return each method's part of the sweep. A method that accepts any key gets those that no other declares."""
    labels = study.sweep.methods
    swept_values = study.sweep.values
    variants = [variant for variant in variants if labels is None or variant.label in labels]
    excluded_methods = [
        method for method in study.excluded_methods if labels is None or get_method_label(method) in labels
    ]

    def accepts_value(variant: Variant, key: str, value: Any) -> bool:
        fixed_values = {name: item for name, item in variant.explicit_settings.items() if name not in swept_values}
        return variant.schema.accepts_setting(key, value, fixed_values)

    grids: dict[str, Grid] = {variant.label: {} for variant in variants}
    for key, values in swept_values.items():
        for value in values:
            recipients = [variant for variant in variants if accepts_value(variant, key, value)]
            excluded_specs = (find_study_method(study, method) for method in excluded_methods)
            if not recipients and not any(spec.schema.accepts_setting(key, value) for spec in excluded_specs):
                recipients = [variant for variant in variants if labels and variant.schema.accepts_any_setting()]
                if not recipients:
                    raise build_unused_setting_error([variant.spec for variant in variants], key, value, "[sweep]")
            for variant in recipients:
                grids[variant.label].setdefault(key, []).append(value)
    return grids


def expand_sweep(study: Study, variants: list[Variant], log: Callable[[str], object]) -> dict[str, list[SweepPoint]]:
    """Return the points of the study's sweep by method label. `log` is told of each method that is left out."""
    sweep = study.sweep
    if sweep.model_fields_set and not sweep.values:
        raise StudyError("[sweep] has no values; add some, as in steps = [1, 5]")
    grids = _build_grids(study, variants)
    points = {}
    for variant in (variant for variant in variants if variant.label in grids):
        grid = grids[variant.label]
        if not grid and sweep.methods:
            raise StudyError(f"[sweep] names {variant.label}, which has no setting {' or '.join(sweep.values)}")
        try:
            points[variant.label] = _expand_grid(variant, grid)
        except UserError as error:
            if sweep.methods or grid.keys() <= variant.sampling_keys:
                raise StudyError(f"the sweep of {variant.label}: {error}") from None
            log(f"The sweep leaves out {variant.label}, which cannot be fitted with its values ({error}).")
    if any(grids.values()) and not any(grids[label] for label in points) and not study.excluded_methods:
        raise StudyError("[sweep] reaches no method: none can be fitted with its values")
    return points
