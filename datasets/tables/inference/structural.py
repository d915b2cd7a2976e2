"""Infer which empty cells are structural: those of a class in which the feature is never observed.

A class is a value of a calendar variable or of another column. Gaps come in runs, so a class may lie inside them by
chance. A rule is therefore accepted only if it shortens the description of the feature's emptiness, as a two-state
Markov chain, by clearly more than it takes to state the rule.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy import ndimage, special

from clwfbench.datasets.core.errors import DataError
from clwfbench.datasets.tables.cell_patterns import format_number, is_na, to_text
from clwfbench.datasets.tables.column_names import find_columns, format_list, is_flag
from clwfbench.datasets.tables.frequency import DAY, MONTH, to_numbers
from clwfbench.datasets.tables.options import ALL_COLUMNS, TableOptions, format_option
from clwfbench.datasets.tables.parsing.parser import Feature, TableParser
from clwfbench.datasets.tables.parsing.structural import (
    UNCHANGED,
    EmptinessPattern,
    RuleEvaluator,
    describe_rule,
    format_value,
)
from clwfbench.datasets.tables.schema import Cycle, StructuralRule

CYCLE_SECONDS: dict[Cycle, float] = {
    "time of day": DAY,
    "weekday": 7 * DAY,
    "day of the month": MONTH,
    "number of days to the end of the month": MONTH,
    "month": 12 * MONTH,
}
MIN_GAIN = 6.0  # In nats, beyond the cost of the rule: about the negative log of a corrected p-value.
MIN_LABEL_GAIN = 3.0  # For a text label or a record type that explains most empty cells.
MIN_UNCERTAIN_GAIN = 1.5  # From here on the user is asked, if the rule would explain most of the empty cells.
MAX_RULES = 4
MAX_LABELS = 30
MAX_DISCRETE_VALUES = 12
MAX_STRAY_FRACTION = 0.03  # Of the values that a class would have at the feature's overall rate.
MAX_MARGIN_RATE = 0.8
MAX_SPARSE_RATE = 0.25
MIN_SERIES_FOR_STEP = 5
SCREENING_ROWS = 20_000
PROBE_COUNT = 8
# A label that reports a failed measurement marks ordinary gaps.
FAILURE_LABEL = (
    r"(?i)miss|\bgap|\bno.?(?:data|read|signal|value|comm)|invalid|error|\berr\b|fault|fail|offline|outage|lost|"
    r"\bbad|unknown|unavail|not.?(?:avail|done|measured|recorded|collected)|maint|calib|timeout|reject|suspect|^m$|^\W*$"
)


@dataclass(frozen=True)
class _Partition:
    """A division of the entries into classes.

    Attributes:
        rule: Has the `cycle` or `column` whose values the classes are.
        labels: The value of each class, or None for a class that cannot be structural.
        codes: The class of each entry.
    """

    rule: StructuralRule
    labels: list[str | None] = field(repr=False)
    codes: np.ndarray = field(repr=False)
    is_text: bool = False


@dataclass(frozen=True)
class _Proposal:
    """A rule, its gain beyond its cost, and whether it explains most of the empty cells."""

    rule: StructuralRule
    gain: float
    explains_most: bool
    is_descriptive: bool = False

    @property
    def is_accepted(self) -> bool:
        return self.gain > (MIN_LABEL_GAIN if self.is_descriptive and self.explains_most else MIN_GAIN)


@dataclass(frozen=True)
class _Finding:
    """The accepted rules of a feature, whether its other cells are sparse, and a rule with inconclusive evidence."""

    rules: list[StructuralRule]
    is_sparse: bool = False
    uncertain_rule: StructuralRule | None = None


def _compute_code_length(empty_mask: np.ndarray) -> float:
    """Return the negative log-likelihood of the sequence under its own Markov chain.

    Single cells and long outages together fit no chain, so the gaps may instead have a histogram of log lengths.
    """
    counts = np.bincount(2 * empty_mask[:-1] + empty_mask[1:], minlength=4).reshape(2, 2)
    from_observed, from_empty = -special.xlogy(counts, counts / counts.sum(axis=1, keepdims=True).clip(min=1)).sum(
        axis=1
    )
    edges = np.flatnonzero(np.diff(empty_mask, prepend=False, append=False))
    octaves = np.log2(edges[1::2] - edges[::2]).astype(int)
    histogram = np.bincount(octaves)
    by_histogram = np.log(2) * octaves.sum() - special.xlogy(histogram, histogram / max(1, len(octaves))).sum()
    return float(from_observed + min(from_empty, by_histogram + np.count_nonzero(histogram) + 1))


def _compute_gain(empty_mask: np.ndarray, explained_mask: np.ndarray, series: np.ndarray) -> float:
    """Return by how much the description of `empty_mask` shrinks without the explained cells."""
    sizes = np.bincount(series)
    explained_counts = np.bincount(series, explained_mask)
    if ((explained_counts == 0) | (explained_counts == sizes)).all():
        # Whole series lack the feature, and each is one independent observation.
        empty_fraction = (np.bincount(series, empty_mask) > 0.9 * sizes).sum() / np.count_nonzero(sizes)
        series_count = np.count_nonzero(explained_counts)
        return -series_count * np.log(empty_fraction) if series_count >= 3 and empty_fraction else 0.0
    return _compute_code_length(empty_mask) - _compute_code_length(empty_mask[~explained_mask])


def _count_runs(mask: np.ndarray) -> int:
    return int(mask[0] + np.count_nonzero(mask[1:] & ~mask[:-1]))


def _has_aligned_edges(class_mask: np.ndarray, empty_mask: np.ndarray) -> bool:
    """Return whether a class recurs, or starts and ends where the gaps do, unlike a label inside one long outage."""
    edges = np.flatnonzero(class_mask[1:] != class_mask[:-1])
    return len(edges) > 4 or 2 * (empty_mask[edges] != empty_mask[edges + 1]).sum() >= len(edges)


def _label_cyclic_runs(mask: np.ndarray) -> np.ndarray:
    """Return a positive id for each run of `mask`, whose ends are adjacent, and 0 elsewhere."""
    ids = ndimage.label(mask)[0]
    return np.where(ids == ids[-1], ids[0], ids) if mask[0] and mask[-1] else ids


def _drop_chance_ranges(is_core: np.ndarray, counts: np.ndarray, observed_counts: np.ndarray) -> np.ndarray:
    """In a few cycles, ordinary gaps may overlap. Keep a small range only if chance cannot explain it."""
    ids = _label_cyclic_runs(is_core)
    sizes = np.bincount(ids, is_core)[ids]
    gap_rate = 1 - observed_counts.sum() / (counts[~is_core].sum() + 1)
    is_significant = -counts * np.log(max(gap_rate, 1e-9)) > 2 * np.log(len(counts))
    return is_core & ((4 * sizes >= sizes.max()) | (np.bincount(ids, is_significant)[ids] > 0))


def _format_ranges(labels: list[str | None], mask: np.ndarray, wraps: bool) -> list[str]:
    """Return the runs of `mask` as ranges of labels."""
    edges = np.diff(mask.astype(int), prepend=0, append=0)
    starts = np.flatnonzero(edges == 1).tolist()
    ends = (np.flatnonzero(edges == -1) - 1).tolist()
    if wraps and len(starts) > 1 and mask[0] and mask[-1]:
        starts[0] = starts.pop()
        ends.pop()
    pairs = zip(starts, ends, strict=True)
    return [str(labels[start]) if start == end else f"{labels[start]}..{labels[end]}" for start, end in pairs]


def _select_probes(codes: np.ndarray) -> np.ndarray:
    """Return the positions (classes, PROBE_COUNT) of evenly spaced members of each class."""
    counts = np.bincount(codes)
    counts = counts[counts > 0]
    offsets = (counts[:, None] * (np.arange(PROBE_COUNT) + 0.5) / PROBE_COUNT).astype(int)
    return np.argsort(codes, kind="stable")[(counts.cumsum() - counts)[:, None] + offsets]


def _infer_stride(pattern: EmptinessPattern) -> StructuralRule | None:
    observed_mask = ~pattern.empty_mask
    spacings = np.diff(pattern.steps[observed_mask])[np.diff(pattern.series[observed_mask]) == 0]
    spacings = spacings[spacings > 0]
    if len(spacings) < 3:
        return None
    stride = int(pd.Series(spacings).mode()[0])
    is_regular = stride > 1 and (spacings % stride == 0).mean() >= 0.9 and (spacings == stride).mean() >= 0.4
    return StructuralRule(stride=stride) if is_regular and len(spacings) * np.log(stride) >= MIN_GAIN else None


class _RuleSearch:
    """Searches the partitions of one table for the rules of each feature."""

    def __init__(self, parser: TableParser) -> None:
        self.parser = parser
        self.evaluator = RuleEvaluator(parser)
        self.entry_count = len(parser.axis.positions)
        self.sample = np.arange(self.entry_count)
        if self.entry_count > SCREENING_ROWS:
            self.sample = np.unique(np.random.default_rng(0).integers(self.entry_count, size=SCREENING_ROWS))
        self.sources: list[_Partition | str] = []  # A string names a measurement, whose ranges are the classes.
        probes = [np.zeros((0, PROBE_COUNT), int)]
        for partition in (*self.iterate_cycles(), *self.iterate_label_columns(), *self.iterate_counters()):
            self.sources.append(partition)
            probes.append(self.sample[_select_probes(partition.codes[self.sample])])
        for name, values in self.evaluator.numeric_columns.items():
            self.sources.append(name)
            probes.append(self.select_numeric_probes(values))
        self.probes = np.concatenate(probes)
        self.probe_sources = np.repeat(np.arange(len(self.sources)), [len(each) for each in probes[1:]])
        self.record_type_columns: set[str | None] = set()  # Those that already explain another feature.
        self.numeric_partitions: dict[str, _Partition] = {}

    def iterate_cycles(self) -> Iterator[_Partition]:
        axis = self.parser.axis
        times = self.evaluator.times
        has_dates = axis.times is not None
        if times is not None and has_dates and axis.step:
            seconds = to_numbers(times)
            for cycle, period in CYCLE_SECONDS.items():
                max_step = period / 2 if cycle in ("time of day", "month") else DAY
                if axis.step.size <= max_step and seconds.max() >= period:
                    codes, values = pd.factorize(self.evaluator.get_cycle(cycle), sort=True)
                    first = np.full(len(values), np.inf)
                    np.minimum.at(first, codes, seconds)
                    recurs = np.bincount(codes, seconds - first[codes] > period / 2) > 0
                    labels = [
                        format_value(each, cycle) if ok else None for each, ok in zip(values, recurs, strict=True)
                    ]
                    yield _Partition(StructuralRule(cycle=cycle), labels, codes.astype(np.int16))
        # Series that start at the same date are empty at the same step in any common outage.
        is_aligned = axis.times is not None and len(np.unique(axis.times[axis.step_indices == 0])) < len(axis.sizes) / 2
        if len(axis.sizes) >= MIN_SERIES_FOR_STEP and not is_aligned:
            codes, values = pd.factorize(self.evaluator.get_cycle("step"), sort=True)
            is_shared = np.bincount(codes) >= max(MIN_SERIES_FOR_STEP, len(axis.sizes) / 2)
            labels = [str(value) if ok else None for value, ok in zip(values, is_shared, strict=True)]
            yield _Partition(StructuralRule(cycle="step"), labels, codes)

    def iterate_label_columns(self) -> Iterator[_Partition]:
        raw = self.parser.raw
        for name, reason in self.parser.schema.passthrough.items():
            index = raw.get_index(name)
            if reason in ("empty", "row number") or raw.cells.sample[index].nunique() > MAX_LABELS:
                continue
            column = self.evaluator.get_labels(name)
            if not 1 < len(column.labels) <= min(MAX_LABELS, len(self.parser.rows.observations) / 3):
                continue
            text = to_text(pd.Series(column.labels))
            is_failure = is_na(text) | text.map(lambda label: bool(re.search(FAILURE_LABEL, label)))
            if is_flag(raw.names[index], raw.names):  # Its codes describe the quality of a value.
                is_failure |= text.str.len().le(2) | text.str.fullmatch(r"[-\d.]+")
            labels = [None if failure else label for label, failure in zip(column.labels, is_failure, strict=True)]
            yield _Partition(StructuralRule(column=name), labels, column.codes.astype(np.int8), reason == "text")

    def iterate_counters(self) -> Iterator[_Partition]:
        """A cumulative column that stands still shows that nothing happened, as an inverter's yield does at night."""
        leading = np.argsort(self.parser.axis.positions, kind="stable")[:SCREENING_ROWS]
        for name, values in self.evaluator.numeric_columns.items():
            changes = np.diff(values[leading])
            rise_count, fall_count = sorted(((changes > 0).sum(), (changes < 0).sum()), reverse=True)
            if rise_count >= max(10, 20 * fall_count) and (changes == 0).any():
                codes = self.evaluator.find_unchanged(name).astype(np.int8)
                yield _Partition(StructuralRule(column=name), [None, UNCHANGED], codes)

    def select_numeric_probes(self, values: np.ndarray) -> np.ndarray:
        """Probe each value of a discrete column; otherwise zero and both extremes."""
        entries = self.sample[~np.isnan(values[self.sample])]
        distinct, codes = np.unique(values[entries], return_inverse=True)
        if len(distinct) <= MAX_DISCRETE_VALUES:
            return entries[_select_probes(codes)]
        extremes = entries[np.argsort(codes)][np.repeat([[0, 1, 2, 3], [-1, -2, -3, -4]], PROBE_COUNT // 4, axis=1)]
        zeros = entries[values[entries] == 0]
        return np.concatenate([extremes, zeros[_select_probes(np.zeros(len(zeros), int))]])

    def get_numeric_partition(self, name: str) -> _Partition:
        """The classes are the values of a discrete column, or else zero."""
        if name not in self.numeric_partitions:
            values = self.evaluator.numeric_columns[name]
            codes, distinct = pd.factorize(values, sort=True)
            if len(distinct) > MAX_DISCRETE_VALUES:
                codes = np.where(values == 0, 0, -1)
                distinct = np.zeros(1)
            labels = [None, *map(format_number, distinct)]
            self.numeric_partitions[name] = _Partition(StructuralRule(column=name), labels, (codes + 1).astype(np.int8))
        return self.numeric_partitions[name]

    def filter_sources(self, feature: Feature, empty_mask: np.ndarray) -> list[_Partition | str]:
        """Return the sources that have a class whose probes are nearly all empty. This avoids a pass for each pair."""
        if not isinstance(feature.entries, slice):
            return self.sources
        is_empty = empty_mask[self.probes].sum(axis=1) >= PROBE_COUNT - 1
        sources = (self.sources[index] for index in np.unique(self.probe_sources[is_empty]))
        return [source for source in sources if not isinstance(source, str) or source != feature.columns[0]]

    def find_margin(self, partition: _Partition, pattern: EmptinessPattern, remaining: np.ndarray) -> np.ndarray:
        """Return the classes of a cycle that are often empty, as at dawn, outside outages of a whole period."""
        assert partition.rule.cycle and self.parser.axis.step
        steps = pd.Series(pattern.steps).groupby(pattern.run_ids)
        seconds = (steps.transform("max") - steps.transform("min")).to_numpy() * self.parser.axis.step.size
        is_counted = remaining & ~(pattern.empty_mask & (seconds > 1.1 * CYCLE_SECONDS[partition.rule.cycle]))
        codes = partition.codes[pattern.entries[is_counted]]
        counts = np.bincount(codes, minlength=len(partition.labels))
        empty_counts = np.bincount(codes, pattern.empty_mask[is_counted], len(counts))
        is_named = np.array([label is not None for label in partition.labels])
        return is_named & (empty_counts >= 2) & (counts - empty_counts < MAX_MARGIN_RATE * counts)

    def propose_classes(
        self, partition: _Partition, pattern: EmptinessPattern, remaining: np.ndarray, min_rate: float
    ) -> _Proposal | None:
        """Propose the classes without values."""
        codes = partition.codes[pattern.entries[remaining]]
        empty_mask = pattern.empty_mask[remaining]
        counts = np.bincount(codes, minlength=len(partition.labels))
        observed_counts = np.bincount(codes[~empty_mask], minlength=len(counts))
        is_core = (counts > 0) & (observed_counts <= MAX_STRAY_FRACTION * counts * (1 - empty_mask.mean()))
        is_core &= np.array([label is not None for label in partition.labels])
        if partition.rule.cycle in CYCLE_SECONDS and is_core.any():
            is_core = _drop_chance_ranges(is_core, counts, observed_counts)
        core_mask = is_core[codes]
        if core_mask.sum() < 3 or (partition.rule.column and not _has_aligned_edges(core_mask, empty_mask)):
            return None
        rule = partition.rule.model_copy()
        if rule.cycle:
            rule.values = _format_ranges(partition.labels, is_core, wraps=rule.cycle != "step")
            cost = sum(1 + (".." in text) for text in rule.values) * np.log(len(counts))
        else:
            rule.values = [str(partition.labels[index]) for index in np.flatnonzero(is_core)]
            cost = min(is_core.sum(), ((counts > 0) & ~is_core).sum()) * np.log(np.count_nonzero(counts))
        cost += observed_counts[is_core].sum() * np.log(len(codes))
        explained_mask = core_mask
        if rule.cycle in CYCLE_SECONDS:
            ids = _label_cyclic_runs(is_core | self.find_margin(partition, pattern, remaining))
            rule.margin = _format_ranges(partition.labels, np.isin(ids, ids[is_core]) & ~is_core, wraps=True)
            explained_mask = core_mask | self.evaluator.select_cells(rule, pattern)[remaining]
            run_count = _count_runs(explained_mask)
            cost += 2 * run_count * np.log1p((explained_mask.sum() - core_mask.sum()) / run_count)
        if observed_counts.sum() < min_rate * (~explained_mask).sum():
            return None
        gain = _compute_gain(empty_mask, explained_mask, pattern.series[remaining])
        is_descriptive = partition.is_text or rule.column in self.record_type_columns
        return _Proposal(rule, gain - cost, 2 * explained_mask.sum() >= empty_mask.sum(), is_descriptive)

    def propose_range(
        self, name: str, pattern: EmptinessPattern, remaining: np.ndarray, min_rate: float
    ) -> _Proposal | None:
        """Propose the values of a measurement beyond those at which the feature is observed."""
        values = self.evaluator.numeric_columns[name][pattern.entries[remaining]]
        empty_mask = pattern.empty_mask[remaining]
        low = np.fmin.reduce(values[~empty_mask], initial=np.inf)
        high = np.fmax.reduce(values[~empty_mask], initial=-np.inf)
        below = values[values < low]
        above = values[values > high]
        if low > high:
            ranges = [".."]
        elif len(below) > len(above):
            ranges = [f"..{format_number(below.max())}"]
        else:
            ranges = [f"{format_number(above.min(initial=np.inf))}.."]
        explained_mask = values < low if len(below) > len(above) else values > high
        if _count_runs(explained_mask) < 3 or (low <= high and 2 * explained_mask.sum() < empty_mask.sum()):
            return None
        if (~empty_mask).sum() < min_rate * (~explained_mask).sum():
            return None
        gain = _compute_gain(empty_mask, explained_mask, pattern.series[remaining])
        rule = StructuralRule(column=name, values=ranges)
        return _Proposal(rule, gain - np.log(len(self.sources)), 2 * explained_mask.sum() >= empty_mask.sum())

    def find_best_rule(
        self, sources: list[_Partition | str], pattern: EmptinessPattern, remaining: np.ndarray
    ) -> _Proposal | None:
        # A sparse feature is absent from many small classes, so its rule must explain most of its emptiness.
        min_rate = 0.5 if pattern.empty_mask[remaining].mean() > 1 - MAX_SPARSE_RATE else 0
        proposals = []
        for source in sources:
            partition = self.get_numeric_partition(source) if isinstance(source, str) else source
            proposals.append(self.propose_classes(partition, pattern, remaining, min_rate))
            if isinstance(source, str):
                proposals.append(self.propose_range(source, pattern, remaining, min_rate))
        return max(
            filter(None, proposals),
            key=lambda each: (each.is_accepted, each.is_accepted or each.explains_most, each.gain),
            default=None,
        )

    def find_rules(self, feature: Feature) -> _Finding:
        empty_mask = feature.get_empty_mask()
        sources = self.filter_sources(feature, empty_mask)
        if not sources and empty_mask.mean() < 0.1:
            return _Finding([])
        pattern = self.evaluator.build_pattern(feature)
        remaining = np.ones(len(empty_mask), bool)
        rules: list[StructuralRule] = []

        def add_rule(rule: StructuralRule) -> bool:
            selected = self.evaluator.select_cells(rule, pattern) & remaining
            remaining[selected] = False
            rules.extend([rule] if selected.any() else [])
            return bool(selected.any())

        if stride := _infer_stride(pattern):  # It replaces a rule by calendar, but not one by column.
            columns = [source for source in sources if isinstance(source, str) or source.rule.column]
            if (best := self.find_best_rule(columns, pattern, remaining)) and best.is_accepted:
                add_rule(best.rule)
            add_rule(stride)
        best = None
        while len(rules) < MAX_RULES and pattern.empty_mask[remaining].any():
            best = self.find_best_rule(sources, pattern, remaining)
            if not (best and best.is_accepted and add_rule(best.rule)):
                break
        self.record_type_columns |= {rule.column for rule in rules if rule.column}
        is_sparse = _is_sparse(pattern.empty_mask[remaining], pattern.run_ids[remaining])
        is_small = empty_mask.sum() < 10
        if best and not rules and best.explains_most and best.gain > MIN_UNCERTAIN_GAIN * (3 if is_small else 1):
            return _Finding(rules, is_sparse, best.rule)
        return _Finding(rules, is_sparse)


def _is_sparse(empty_mask: np.ndarray, run_ids: np.ndarray) -> bool:
    """Return whether values are few and scattered, unlike those of a sensor that was installed late."""
    if len(empty_mask) < 8 or empty_mask.mean() <= 1 - MAX_SPARSE_RATE:
        return False
    observed_runs, empty_runs = (np.unique(run_ids[mask], return_counts=True)[1] for mask in (~empty_mask, empty_mask))
    is_scattered = len(observed_runs) >= 3 or observed_runs.mean() <= 2
    return bool(is_scattered and np.median(empty_runs) >= 2 * np.median(observed_runs))


def _measure_autocorrelation(feature: Feature, pattern: EmptinessPattern) -> tuple[bool, int]:
    """Return whether successive values of a series are more alike than independent ones, and the number of pairs."""
    values = feature.values[pattern.order]
    observed_mask = ~np.isnan(values)
    ranks = pd.Series(values[observed_mask]).rank().to_numpy()
    changes = np.abs(np.diff(ranks))[np.diff(pattern.series[observed_mask]) == 0]
    return len(changes) >= 5 and bool(changes.mean() < 0.85 * np.sqrt(4 / 3) * ranks.std()), len(changes)


def _count_distinct(feature: Feature) -> int:
    return pd.Series(feature.values).nunique()


def _find_ambiguous(sparse: list[Feature], feature_count: int, search: _RuleSearch) -> list[Feature]:
    """Return the sparse features that may be events. In a sparse panel, as of patients, most are samples."""
    if len(sparse) == feature_count:
        return []
    if len(search.parser.axis.sizes) < 3 or len(sparse) < max(3, feature_count / 3):
        return sparse
    results = [_measure_autocorrelation(each, search.evaluator.build_pattern(each)) for each in sparse]
    # Among many evident samples, a feature needs strong evidence to count as independent.
    min_pair_count = 50 if sum(is_correlated for is_correlated, _ in results) >= 5 else 0
    independent = [
        feature
        for feature, (is_correlated, pair_count) in zip(sparse, results, strict=True)
        if not is_correlated and pair_count >= min_pair_count
    ]
    is_discrete = [_count_distinct(each) <= min(20, np.isfinite(each.values).sum() / 2) for each in independent]
    return independent if any(is_discrete) else []


def infer_structural_rules(parser: TableParser, options: TableOptions) -> None:
    """Set the `structural` rules of each feature. Raises `DataError` if sparse values may be events or samples."""
    features = [feature for feature in parser.features if not np.isnan(feature.values).all()]
    for name in {*options.structural, *options.not_structural} - {ALL_COLUMNS}:
        find_columns(name, [feature.name for feature in features])
    if conflicting := set(options.structural) & set(options.not_structural):
        raise DataError(f"{min(conflicting)!r} is given both as structural and as not_structural")
    search = None
    sparse = []
    uncertain = {}
    for feature in sorted(features, key=lambda feature: -np.isnan(feature.values).mean()):
        is_requested = feature.name in options.structural or ALL_COLUMNS in options.structural
        is_declined = feature.name in options.not_structural or (
            ALL_COLUMNS in options.not_structural and not is_requested
        )
        if is_declined or not feature.get_empty_mask().any():
            continue
        search = search or _RuleSearch(parser)
        finding = search.find_rules(feature)
        rules = finding.rules
        # A marker or a fixed dose: one value, of which only the times carry information.
        is_marker = finding.is_sparse and _count_distinct(feature) == 1 and np.isfinite(feature.values).sum() >= 3
        if is_marker or (is_requested and finding.is_sparse):
            rules = [StructuralRule()]
        elif is_requested:
            rules = rules or [finding.uncertain_rule or StructuralRule()]
        elif finding.is_sparse:
            sparse.append(feature)
        elif finding.uncertain_rule:
            uncertain[feature.name] = finding.uncertain_rule
        parser.get_feature_schema(feature).structural = rules
    if uncertain:
        name, rule = next(iter(uncertain.items()))
        raise DataError(
            f"{name!r} is always empty {describe_rule(rule)}, which may be chance in a table of this size. Pass "
            f"{format_option('structural', *uncertain)} if such cells are to stay empty, or "
            f"{format_option('not-structural', *uncertain)} if they are missing values"
        )
    if search and (ambiguous := _find_ambiguous(sparse, len(features), search)):
        names = [feature.name for feature in ambiguous]
        counts = [
            f"{each.name!r} ({(~each.get_empty_mask()).sum():,} of {len(each.values):,} rows)" for each in ambiguous
        ]
        raise DataError(
            f"few rows have a value of {format_list(counts, 6)}. Pass {format_option('structural', *names)} if the "
            "values are events, such as doses, and the other cells are to stay empty; or "
            f"{format_option('not-structural', *names)} if they are samples, such as laboratory values, and the "
            "other cells are to be imputed"
        )
