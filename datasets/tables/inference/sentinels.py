"""Sentinels: numbers that stand for "no value". Assign the declared ones to features, and detect undeclared ones."""

import re
from collections import defaultdict

import numpy as np

from clwfbench.datasets.core.errors import DataError
from clwfbench.datasets.tables.cell_patterns import format_number
from clwfbench.datasets.tables.column_names import format_list
from clwfbench.datasets.tables.inference.declarations import Declarations
from clwfbench.datasets.tables.options import format_option
from clwfbench.datasets.tables.parsing.parser import Feature, TableParser

NINES = r"-9+(\.9+)?|9{2,}(\.9+)?|-?9{3,}0+"
OTHER_SENTINELS = r"-?(8{3,}|7{4,})(\.[78]+)?|-?[67]999|-999\.25|-3276[78]|3276[67]|6553[45]|-?214748364[78]|4294967295"
MIN_FILL_VALUE = 1e19  # The fill values of NetCDF and of many instruments are larger.
MAX_SENTINELS = 6


def _is_common_sentinel(value: float) -> bool:
    return bool(re.fullmatch(f"{NINES}|{OTHER_SENTINELS}", format_number(value)))


def _is_reached_smoothly(observed: np.ndarray, value: float) -> bool:
    """Return whether the series reaches and leaves `value` in steps of its ordinary size."""
    is_value = observed == value
    changes = np.abs(np.diff(observed))
    edges = changes[is_value[1:] != is_value[:-1]]
    ordinary = changes[~is_value[1:] & ~is_value[:-1] & (changes > 0)]
    return bool(len(edges) and len(ordinary) and np.median(edges) <= 1.5 * np.quantile(ordinary, 0.75))


def _is_isolated(value: float, count: int, others: np.ndarray, distinct: np.ndarray) -> bool:
    """Return whether an extreme lies farther from the other values than their tail would explain."""
    tail = distinct[:5] if value < distinct[0] else distinct[-5:]
    distance = np.abs(tail - value).min()
    dispersion = max(np.ptp(np.quantile(others, [0.25, 0.75])), others.std())
    if distance > 0.75 * np.ptp(distinct):
        return True
    return distance > (max(0.5 * dispersion, np.ptp(tail)) if count > 2 else max(3 * dispersion, 2 * np.ptp(tail)))


def _is_sentinel_extreme(value: float, observed: np.ndarray, distinct: np.ndarray) -> bool:
    """`distinct` are the other values, sorted."""
    if abs(value) >= MIN_FILL_VALUE and abs(value) > 1e6 * np.abs(np.median(distinct)):
        return True
    is_common = _is_common_sentinel(value)
    count = int((observed == value).sum())
    is_negative = value < 0 and value.is_integer() and value < distinct[0] and (count > 1 or value == -1)
    if not (is_common or is_negative):
        return False
    if not is_common and len(distinct) < 5 and -value <= distinct[-1] and count > 0.15 * len(observed):
        return False  # States, such as -1, 0 and 1.
    if value > 0 and len(distinct) > 1 and all(format_number(other).endswith("9") for other in distinct[-10:]):
        return False  # Prices.
    others = observed[observed != value]
    if is_negative and distinct[0] >= 0:
        minimum_count, next_count = ((others == other).sum() for other in np.resize(distinct, 2))
        # A temperature goes negative gradually, and has no point mass at zero as rain has.
        is_smooth = np.abs(np.diff(others)).mean() < min(0.7 * others.std(), -4 * value)
        return not (is_smooth and _is_reached_smoothly(observed, value) and minimum_count <= 3 * max(next_count, 2))
    return (is_common or len(distinct) >= 5) and _is_isolated(value, count, others, distinct)


def _find_extreme_sentinel(observed: np.ndarray, distinct: np.ndarray) -> int | None:
    """Return 0 if the smallest of `distinct` looks like a sentinel, -1 if the largest does, else None."""
    for end, neighbour in (0, 1), (-1, -2):
        # Sentinels may come in families, such as 8888 and 9999, whose members are close to each other.
        is_family = len(distinct) > 2 and all(map(_is_common_sentinel, distinct[[end, neighbour]]))
        remaining = observed[observed != distinct[neighbour]] if is_family else observed
        if _is_sentinel_extreme(
            float(distinct[end]), remaining, np.delete(distinct, [end, neighbour][: 1 + is_family])
        ):
            return end
    return None


def detect_sentinels(values: np.ndarray) -> list[float]:
    """Return the values that look like sentinels: isolated extremes, and point masses at 99, 999 and the like."""
    observed = values[~np.isnan(values)]
    distinct, counts = np.unique(observed, return_counts=True)
    sentinels: list[float] = []
    while len(distinct) > 1 and len(sentinels) < MAX_SENTINELS:
        if (end := _find_extreme_sentinel(observed, distinct)) is None:
            break
        sentinels.append(float(distinct[end]))
        observed = observed[observed != distinct[end]]
        distinct = np.delete(distinct, end)
        counts = np.delete(counts, end)
    if len(distinct) == 1 and re.fullmatch(r"-?9{3,}(\.9+)?", format_number(distinct[0])):
        sentinels.append(float(distinct[0]))
    if len(distinct) >= 20:
        for index in np.flatnonzero((counts >= 5) & np.isin(np.abs(distinct), [99, 99.9, 99.99, 999, 999.9, 9999])):
            neighbours = np.delete(counts[max(0, index - 5) : index + 6], min(int(index), 5))
            if counts[index] >= 5 * neighbours.max() and not _is_reached_smoothly(observed, distinct[index]):
                sentinels.append(float(distinct[index]))
    return sentinels


def _get_names(parser: TableParser, feature: Feature) -> list[str]:
    """Return the names under which an option can refer to a feature."""
    return [feature.name, parser.raw.names[parser.raw.get_index(feature.columns[0])]]


def _is_ordinary_value(code: float, values: np.ndarray, codes: list[float]) -> bool:
    if not re.fullmatch(f"{NINES}|-1", format_number(code)):
        return False
    others = values[~np.isin(values, codes) & ~np.isnan(values)]
    return len(others) > 20 and others.min() < code < others.max() and code not in detect_sentinels(values)


def assign_missing_codes(parser: TableParser, declarations: Declarations) -> None:
    """Record each declared numeric code with the features that it applies to. A code for one column takes precedence.

    Raises `DataError` if a code for all columns is a sentinel in one feature and an ordinary value in another.
    """
    if not (declarations.missing.entries or declarations.not_missing.entries):
        return
    feature_names = list(parser.raw.names)
    ordinary_in = defaultdict(list)
    sentinels = set()
    for feature in parser.iterate_raw_features():
        names = _get_names(parser, feature)
        feature_names.append(feature.name)
        specific = declarations.missing.get_numbers(*names)
        exempt = [*specific, *declarations.not_missing.get_numbers(*names)]
        shared = [code for code in declarations.missing.get_numbers(None) if code not in exempt]
        for code in (code for code in [*specific, *shared] if (feature.values == code).any()):
            if code in shared and _is_ordinary_value(code, feature.values, [*specific, *shared]):
                ordinary_in[code].append(feature.name)
            else:
                sentinels.add(code)
        schema = parser.get_feature_schema(feature)
        schema.missing = list(dict.fromkeys([*schema.missing, *map(format_number, [*specific, *shared])]))
    declarations.missing.check_names(feature_names)
    declarations.not_missing.check_names(feature_names)
    for code in sorted(sentinels & ordinary_in.keys()):
        arguments = [f"{name}={format_number(code)}" for name in ordinary_in[code]]
        raise DataError(
            f"{format_number(code)} was declared missing in all columns, but in "
            f"{format_list(list(map(repr, ordinary_in[code])))} it lies among the ordinary values. Add "
            f"{format_option('not-missing', *arguments)} if it was measured there, or "
            f"{format_option('missing', *arguments)} if not"
        )


def check_undeclared_sentinels(parser: TableParser, declarations: Declarations) -> None:
    """Raise one `DataError` about all the values that look like sentinels and were not declared either way."""
    counts: dict[float, dict[str, int]] = defaultdict(dict)
    for feature in parser.features:
        if not parser.schema.measurements[feature.columns[0]].clock:
            measured = declarations.not_missing.get_numbers(*_get_names(parser, feature), None)
            for code in (code for code in detect_sentinels(feature.values) if code not in measured):
                counts[code][feature.name] = int((feature.values == code).sum())
    findings = []
    arguments = []
    for code, by_feature in counts.items():
        text = format_number(code)
        locations = [f"{name!r} ({count:,} of its rows)" for name, count in by_feature.items()]
        findings.append(f"{text} in {format_list(locations, 6)}")
        is_elsewhere = any((each.values == code).any() for each in parser.features if each.name not in by_feature)
        arguments += [f"{name}={text}" for name in by_feature] if is_elsewhere else [text]
    if findings:
        raise DataError(
            f"some values lie apart from the rest of their column, like missing codes: {'; '.join(findings)}. Pass "
            f"{format_option('missing', *arguments)} if they are codes, or "
            f"{format_option('not-missing', *arguments)} if they were measured"
        )
