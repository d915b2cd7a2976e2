"""The built-in protocols, data sets and patterns.

This module imports nothing heavy: each entry names its code by an `import_path` within `clwfbench.datasets`.
`citations` are BibTeX keys of the bibliography in `reports/published`.
"""

import pkgutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from clwfbench.datasets.core.errors import DataError, suggest_name

DEFAULT_PATTERN = "point"
DEFAULT_RATIO = 0.1
PREDEFINED_PATTERN = "file"  # Targets that come with the data.
STANDARD_PATTERN_TERMS = {"historical": "borrowed", "predefined": PREDEFINED_PATTERN}


@dataclass(frozen=True)
class Pattern:
    """A missing pattern that applies to any data set.

    Attributes:
        import_path: Of a function `(values, ratio, rng) -> mask`.
        is_pointwise: It masks independent cells, as every trainer does itself, and so needs no mask bank.
        is_historical: The function also takes the natural missing masks that it copies.
    """

    description: str
    import_path: str
    is_pointwise: bool = False
    is_historical: bool = False


@dataclass(frozen=True)
class PublishedPattern:
    """The masks that were published for one data set.

    Attributes:
        import_path: Of a function `(dataset, ratio, trial, data_dir) -> Task`.
        closest_pattern: The general pattern that fills the mask bank at a non-standard window length.
        ratios: All ratios that exist. Empty if any ratio is valid.
    """

    description: str
    import_path: str
    closest_pattern: str
    ratios: tuple[float | None, ...] = ()


@dataclass(frozen=True)
class UserPattern:
    """A user's function `(values, ratio, rng) -> mask`, and its label in the results."""

    label: str
    function: Callable[..., Any]


@dataclass(frozen=True)
class EvaluationProtocol:
    """The rules by which a benchmark splits, masks and scores its data sets.

    Attributes:
        evaluation_starts_path: Of a function `(segment_sizes, length) -> starts` for validation and test windows.
    """

    description: str
    citations: tuple[str, ...]
    evaluation_starts_path: str = "core.windows:get_tiled_starts"


@dataclass(frozen=True)
class DatasetSpec:
    """A built-in data set.

    Attributes:
        credit: Its authors and terms of use.
        import_path: Of a function `(trial, data_dir) -> DatasetSplits`.
        protocol: A key of `PROTOCOLS`.
        default_masks: The (pattern, ratio) pairs of a study that names neither.
        covariates: The names of the covariates that it has.
    """

    description: str
    credit: str
    citations: tuple[str, ...]
    import_path: str
    protocol: str
    default_masks: tuple[tuple[str, float | None], ...] = ((DEFAULT_PATTERN, DEFAULT_RATIO),)
    patterns: Mapping[str, PublishedPattern] = field(default_factory=dict)
    covariates: frozenset[str] = frozenset({"times"})


PROTOCOLS = {
    "csdi": EvaluationProtocol(
        "CSDI's splits and targets. Methods train on all observed training values, and each target is scored once.",
        ("tashiro2021csdi",),
    ),
    "tsi-bench": EvaluationProtocol(
        "TSI-Bench's splits and windows, with metrics in training z units. Under a tsi- pattern the masks are the "
        "authors' own, and the training split is masked too. Training windows start at every row where the data is "
        "one series; the authors' do not overlap.",
        ("du2024tsibench",),
    ),
    "tslib": EvaluationProtocol(
        "Time-Series-Library's training and test rows, with metrics in training z units. Unlike the authors' test "
        "windows ours do not overlap, and the validation split shares no row with the other two.",
        ("wu2023timesnet",),
        "protocols.tslib:get_spaced_starts",
    ),
    "synthetic": EvaluationProtocol("Each window is an independent draw from one Gaussian distribution.", ()),
}

GENERAL_PATTERNS = {
    "point": Pattern("Random cells", "masking.patterns:generate_point_mask", is_pointwise=True),
    "block": Pattern("Time intervals in single features", "masking.patterns:generate_block_mask"),
    "subsequence": Pattern(
        "Three quarters of a window in single features", "masking.patterns:generate_subsequence_mask"
    ),
    "feature": Pattern("Features missing for a whole window", "masking.patterns:generate_feature_mask"),
    "blackout": Pattern("Time intervals in all features at once", "masking.patterns:generate_blackout_mask"),
    "borrowed": Pattern(
        "Historical: the natural missing patterns of other windows",
        "masking.patterns:generate_historical_mask",
        is_historical=True,
    ),
    "mnar": Pattern(
        "Missing not at random: high values more often than low ones",
        "masking.patterns:generate_mnar_mask",
        is_pointwise=True,
    ),
}

_ETT_CREDIT = 'Zhou et al., "Informer", AAAI 2021 (CC BY-ND 4.0)'
_ETT_CITATIONS = ("zhou2021informer",)
_TSI_BENCH_MASKS = (("tsi-point", 0.1),)
_TSLIB_MASKS = tuple(("point", ratio) for ratio in (0.125, 0.25, 0.375, 0.5))


def _define_tsi_bench_patterns(module: str, *names: str) -> dict[str, PublishedPattern]:
    definitions = {
        "point": ("TSI-Bench's random cells", (0.1, 0.5, 0.9)),
        "subsequence": ("TSI-Bench's long intervals", (0.5,)),
        "block": ("TSI-Bench's squares of time steps and features", (0.5,)),
    }
    return {
        f"tsi-{name}": PublishedPattern(description, f"{module}:build_{name}_task", name, ratios)
        for name, (description, ratios) in definitions.items()
        if name in names
    }


def _define_tsi_bench_dataset(description: str, credit: str, citations: tuple[str, ...], path: str) -> DatasetSpec:
    patterns = _define_tsi_bench_patterns("protocols.tsi_bench", "point", "subsequence", "block")
    return DatasetSpec(description, credit, citations, path, "tsi-bench", _TSI_BENCH_MASKS, patterns)


def _define_ett_dataset(description: str, path: str) -> DatasetSpec:
    return DatasetSpec(description, _ETT_CREDIT, _ETT_CITATIONS, path, "tslib", _TSLIB_MASKS)


DATASETS = {
    "pm25": DatasetSpec(
        "Hourly PM2.5 at 36 Beijing stations",
        'Yi, Zheng, Zhang and Li, "ST-MVL", IJCAI 2016',
        ("yi2016stmvl",),
        "sources.pm25:load_splits",
        "csdi",
        default_masks=((PREDEFINED_PATTERN, None),),
        patterns={
            PREDEFINED_PATTERN: PublishedPattern(
                "Predefined: the targets that come with the data",
                "sources.pm25:build_predefined_task",
                "borrowed",
                (None,),
            )
        },
        covariates=frozenset({"times", "coordinates"}),
    ),
    "physionet": DatasetSpec(
        "PhysioNet 2012, set A: 35 measurements in 3,997 ICU stays",
        "Silva et al., PhysioNet/CinC Challenge 2012 (ODC-By 1.0)",
        ("silva2012physionet",),
        "sources.physionet:load_splits",
        "csdi",
        patterns={
            "point": PublishedPattern(
                "Random cells, drawn as CSDI draws them", "sources.physionet:build_point_task", "point"
            )
        },
        covariates=frozenset(),
    ),
    "synthetic": DatasetSpec(
        "A generated sensor network with a known distribution",
        "Generated by clwfbench",
        (),
        "sources.synthetic:load_splits",
        "synthetic",
        covariates=frozenset({"law"}),
    ),
    "beijing-air": _define_tsi_bench_dataset(
        "TSI-Bench's BeijingAir: 11 hourly variables at 12 stations",
        "Zhang et al. 2017; UCI Machine Learning Repository, data set 501",
        ("zhang2017beijing",),
        "sources.beijing_air:load_splits",
    ),
    "italy-air": _define_tsi_bench_dataset(
        "TSI-Bench's ItalyAir: 13 hourly readings of one gas sensor device",
        "De Vito et al. 2008; UCI Machine Learning Repository, data set 360",
        ("devito2008air",),
        "sources.italy_air:load_splits",
    ),
    "etth1-tsi": _define_tsi_bench_dataset(
        "TSI-Bench's ETTh1: windows of 48 hours", _ETT_CREDIT, _ETT_CITATIONS, "sources.ett:load_etth1_tsi"
    ),
    "pedestrian": DatasetSpec(
        "TSI-Bench's Pedestrian: days of hourly counts in Melbourne",
        "City of Melbourne; UCR Time Series Classification Archive 2018",
        ("dau2019ucr",),
        "sources.pedestrian:load_splits",
        "tsi-bench",
        _TSI_BENCH_MASKS,
        _define_tsi_bench_patterns("sources.pedestrian", "point", "subsequence"),
        covariates=frozenset(),
    ),
    "etth1": _define_ett_dataset("Loads and oil temperature of a transformer, hourly", "sources.ett:load_etth1"),
    "etth2": _define_ett_dataset("A second transformer, hourly", "sources.ett:load_etth2"),
    "ettm1": _define_ett_dataset("The first transformer, every 15 minutes", "sources.ett:load_ettm1"),
    "ettm2": _define_ett_dataset("The second transformer, every 15 minutes", "sources.ett:load_ettm2"),
    "weather": DatasetSpec(
        "21 weather readings in Jena, every 10 minutes of 2020",
        "Max Planck Institute for Biogeochemistry; prepared by Wu et al. 2021",
        ("wu2021autoformer",),
        "sources.weather:load_splits",
        "tslib",
        _TSLIB_MASKS,
    ),
}

PATTERNS: dict[str, Pattern | PublishedPattern] = dict(GENERAL_PATTERNS)
PATTERNS |= {
    name: pattern for spec in DATASETS.values() for name, pattern in spec.patterns.items() if name not in PATTERNS
}


def import_function(import_path: str) -> Callable[..., Any]:
    """Import the function that a registry entry names as `module:function`."""
    return pkgutil.resolve_name(f"{__package__}.{import_path}")


def get_dataset_spec(name: str) -> DatasetSpec:
    """Return the entry of a built-in data set, or raise a `DataError` that suggests the closest name."""
    if name not in DATASETS:
        raise DataError(f"unknown data set {name!r}{suggest_name(name, DATASETS)}")
    return DATASETS[name]


def check_user_label(label: str) -> None:
    """Reject a built-in pattern's name for a user's masks, since tables compare that name with published results."""
    if label in PATTERNS:
        raise DataError(f"{label!r} is the name of a built-in pattern; give yours another")


def _check_pattern_name(pattern: str, published_patterns: Mapping[str, PublishedPattern]) -> None:
    if pattern in GENERAL_PATTERNS or pattern in published_patterns:
        return
    if pattern in STANDARD_PATTERN_TERMS:
        raise DataError(f"the pattern {pattern!r} is named {STANDARD_PATTERN_TERMS[pattern]!r}")
    if pattern not in PATTERNS:
        raise DataError(f"unknown pattern {pattern!r}{suggest_name(pattern, [*GENERAL_PATTERNS, *published_patterns])}")
    dataset_names = ", ".join(name for name, spec in DATASETS.items() if pattern in spec.patterns)
    raise DataError(f"the pattern {pattern!r} is for {dataset_names} only")


def resolve_masks(
    dataset_name: str | None, pattern: str | UserPattern | None, ratios: Sequence[float]
) -> list[tuple[str | UserPattern, float | None]]:
    """Validate a pattern and its ratios, and complete them with defaults.

    Args:
        dataset_name: A built-in data set, or None for a user's data.
        pattern: None selects the default.
        ratios: An empty sequence selects the default.

    Returns:
        The (pattern, ratio) pair of each task.

    Example:
        >>> resolve_masks("italy-air", "tsi-block", [])
        [('tsi-block', 0.5)]
    """
    published_patterns = {} if dataset_name is None else get_dataset_spec(dataset_name).patterns
    if dataset_name and pattern is None and not ratios:
        return list(DATASETS[dataset_name].default_masks)
    pattern = pattern or DEFAULT_PATTERN
    for ratio in ratios:
        if not 0 < ratio < 1:
            raise DataError(f"ratio must be between 0 and 1, got {ratio}")
    valid_ratios: tuple[float | None, ...] = ()
    if isinstance(pattern, UserPattern):
        check_user_label(pattern.label)
    else:
        _check_pattern_name(pattern, published_patterns)
        valid_ratios = published_patterns[pattern].ratios if pattern in published_patterns else ()
    if valid_ratios and not set(ratios) <= set(valid_ratios):
        allowed = "no ratio" if valid_ratios == (None,) else f"only the ratios {', '.join(map(str, valid_ratios))}"
        raise DataError(
            f"the pattern {pattern!r} takes {allowed}, got {', '.join(map(str, ratios))}; "
            f"these take any ratio: {', '.join(GENERAL_PATTERNS)}"
        )
    return [(pattern, ratio) for ratio in dict.fromkeys(ratios or valid_ratios or [DEFAULT_RATIO])]
