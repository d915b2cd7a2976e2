"""The values that one column can take: inferred from its observed values or declared, and applied to imputed ones."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from clwfbench.datasets.core.errors import DataError
from clwfbench.methods.ensemble.arrays import CellTable
from clwfbench.methods.ensemble.grid import SeriesGrid


class Circle(NamedTuple):
    """The range of a circular column: from `low`, for one `period`."""

    low: float
    period: float


DEGREE_CIRCLES = (Circle(0.0, 360.0), Circle(-180.0, 360.0))
RADIAN_CIRCLES = (Circle(0.0, math.tau), Circle(-math.pi, math.tau))
CIRCLE_TOLERANCE = 0.01  # For rounded multiples of pi.
COMPASS_STEP = 22.5
MAX_CATEGORIES = 12
MAX_REVERSAL_RATE = 0.01  # Of the changes of a monotone column.
KIND_WORDS = "real, whole, states, rising, falling, constant, angle, not-whole and the like, or bounds such as 0..100"


@dataclass(frozen=True)
class ColumnConstraints:
    """The constraints of one column. `str()` gives them in the words of `--kind`.

    Attributes:
        integer: Whether all values are integers.
        categories: The only possible values, ascending, if there are few.
        low: The lower bound.
        high: The upper bound.
        direction: 1 for an increasing column and -1 for a decreasing one. A counter may be reset.
        constant: Whether the column is constant within each series.
        circle: The range of an angle or a clock time.
        independent: Whether the column is left out of constraints across columns.
    """

    integer: bool = False
    categories: tuple[float, ...] = ()
    low: float = -math.inf
    high: float = math.inf
    direction: int = 0
    constant: bool = False
    circle: Circle | None = None
    independent: bool = False

    def __str__(self) -> str:
        low, high = (f"{bound:.10g}" if math.isfinite(bound) else "" for bound in (self.low, self.high))
        words = {
            "constant": self.constant,
            "angle": self.circle,
            "states": self.categories and not self.constant,
            "whole": self.integer and not self.categories,
            "rising": self.direction > 0,
            "falling": self.direction < 0,
            f"{low}..{high}": (low or high) and not (self.categories or self.constant),
        }
        return ",".join(word for word, applies in words.items() if applies) or "real"

    def unwrap_values(self, column: np.ndarray, grid: SeriesGrid) -> np.ndarray:
        """Return a circular column as a continuous path, which takes the shorter way from each value to the next."""
        if not self.circle:
            return column
        rows = np.flatnonzero(~np.isnan(column))
        turns = np.round(np.diff(column[rows], prepend=column[rows[:1]]) / self.circle.period).cumsum()
        if grid.scope != "table":
            turns -= turns[np.searchsorted(rows, grid.first_rows[rows])]
        path = column.copy()
        path[rows] -= self.circle.period * turns
        return path

    def subtract_values(self, minuend: np.ndarray, subtrahend: np.ndarray) -> np.ndarray:
        """Return the difference; for a circular column, the shorter one."""
        if not self.circle:
            return minuend - subtrahend
        period = self.circle.period
        return (minuend - subtrahend + period / 2) % period - period / 2

    def compute_bounds(self, cells: CellTable) -> tuple[np.ndarray, np.ndarray]:
        """Return the lower and upper bound of each cell. A monotone column lies between the ends of its gap."""
        low = np.full(cells.count, self.low)
        high = np.full(cells.count, self.high)
        if self.direction:
            smaller, larger = (cells["value_before"], cells["value_after"])[:: self.direction]
            reset_mask = smaller > larger
            low = np.where(reset_mask, low, np.fmax(low, smaller))
            high = np.where(reset_mask, high, np.fmin(high, larger))
        return np.where(cells["at_lower_bound"], self.low, low), np.where(cells["at_lower_bound"], self.low, high)

    def clip_values(self, values: np.ndarray, cells: CellTable) -> np.ndarray:
        """Apply the bounds and the direction to `values`, (cells,)."""
        values = values.clip(*self.compute_bounds(cells))
        if not self.direction:
            return values
        increasing = pd.Series(self.direction * values)
        upper = increasing.groupby(cells["gap"]).cummax().to_numpy()
        lower = increasing[::-1].groupby(cells["gap"][::-1]).cummin().to_numpy()[::-1]
        # Without a value after the gap, no cell is changed by a later one. Across a reset, no order is imposed.
        ordered = self.direction * np.where(np.isnan(cells["value_after"]), upper, (upper + lower) / 2)
        return np.where(self.direction * (cells["value_after"] - cells["value_before"]) < 0, values, ordered)

    def apply_constraints(self, values: np.ndarray, cells: CellTable, decimals: int | None = None) -> np.ndarray:
        """Apply all constraints to `values`, (cells,), after rounding them to `decimals` if that is given."""
        values = self.clip_values(round_values(values, decimals), cells)
        if self.integer:
            values = values.round().clip(np.ceil(self.low), np.floor(self.high))
        if self.circle:
            values = (values - self.circle.low) % self.circle.period + self.circle.low
        if self.categories:
            categories = np.array(self.categories)
            return categories[np.searchsorted((categories[1:] + categories[:-1]) / 2, values)]
        return round_values(values, decimals).clip(self.low, self.high) + 0.0  # Adding 0 turns -0 into 0.

    def find_violations(self, grid: SeriesGrid, column: np.ndarray) -> np.ndarray:
        """Return the mask, (rows,), of the observed values that violate a constraint, given the previous value."""
        observed_mask = ~np.isnan(column)
        violation_mask = (column < self.low) | (column > self.high)
        if self.integer:
            violation_mask |= observed_mask & (column != column.round())
        if self.categories:
            violation_mask |= observed_mask & ~np.isin(column, self.categories)
        if self.circle:
            violation_mask |= observed_mask & ~_is_on_circle(column, self.circle)
        if self.direction or self.constant:
            rows, changes = _compute_changes(grid, column)
            violation_mask[rows[changes != 0 if self.constant else self.direction * changes < 0]] = True
        return violation_mask


def round_values(values: np.ndarray, decimals: int | None) -> np.ndarray:
    """Round to `decimals`, unless that is None or beyond the precision of a value."""
    if decimals is None:
        return values
    scale = 10.0**decimals
    return np.where(np.abs(values * scale) < 2**50, np.rint(values * scale) / scale, values)


def _compute_changes(grid: SeriesGrid, column: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows whose value follows another in its series, and the changes from that one."""
    rows = np.flatnonzero(~np.isnan(column))
    changes = np.diff(column[rows])
    changes[np.abs(changes) <= 1e-15 * np.abs(column[rows[1:]])] = 0  # The rounding error of a mean of equal values.
    same_series_mask = np.diff(grid.first_rows[rows]) == 0
    return rows[1:][same_series_mask], changes[same_series_mask]


def _is_on_circle(values: np.ndarray, circle: Circle) -> np.ndarray:
    return (values >= circle.low - CIRCLE_TOLERANCE) & (values <= circle.low + circle.period + CIRCLE_TOLERANCE)


def _find_circle(distinct: np.ndarray) -> Circle | None:
    """Return the smallest circle that contains the values."""
    return next(
        (circle for circle in (*RADIAN_CIRCLES, *DEGREE_CIRCLES) if _is_on_circle(distinct, circle).all()), None
    )


def _is_angle(circle: Circle, distinct: np.ndarray, changes: np.ndarray) -> bool:
    """An angle reaches both ends of its circle, and jumps from one to the other more often than half way round."""
    turns = np.abs(changes) / circle.period
    positions = (distinct - circle.low) / circle.period
    wrap_mask = turns > 0.75
    wrap_count = wrap_mask.sum()
    half_turn_count = (np.abs(turns - 0.5) < 0.125).sum()
    uncovered = 1 - np.ptp(positions)
    if not wrap_count or len(distinct) < 4:
        return False
    if circle in DEGREE_CIRCLES and not (distinct % COMPASS_STEP).any():
        return bool(uncovered <= 0.125 and wrap_count > half_turn_count / 2)
    if uncovered < 0.03 and wrap_count >= 3 and min((positions < 1 / 8).sum(), (positions > 7 / 8).sum()) >= 3:
        # Between independent uniform values, a wrap is a quarter as frequent as a half turn.
        return bool(wrap_count > half_turn_count or wrap_count > max(20, half_turn_count / 2))
    # With few wraps or a visible seam, the wraps must be ordinary changes once they are taken the shorter way.
    ordinary_change = 2.5 * turns[~wrap_mask].mean() if wrap_count < len(turns) else 0
    is_smooth = not half_turn_count and max(uncovered, np.median(1 - turns[wrap_mask])) <= min(0.1, ordinary_change)
    return bool(is_smooth and (circle in DEGREE_CIRCLES or wrap_count >= 3))


def _infer_bounds(distinct: np.ndarray, counts: np.ndarray, direction: int) -> tuple[float, float]:
    """Return zero if it is never crossed, 1 or 100 for a fraction or percentage, and an extreme with a point mass."""
    minimum = float(distinct[0])
    maximum = float(distinct[-1])
    low = 0.0 if minimum >= 0 else -math.inf
    high = 0.0 if maximum <= 0 and minimum < 0 else math.inf
    if len(distinct) <= 2 or direction:  # A counter that pauses has point masses, and no limit.
        return low, high
    for ceiling in (1.0, 100.0):
        if minimum >= 0 and maximum <= ceiling:
            is_reached = maximum == ceiling and counts[-1] > 1
            is_approached = counts[distinct > 0.97 * ceiling].sum() >= max(10, 0.005 * counts.sum())
            high = ceiling if is_reached or is_approached else high
    min_count = max(3, 0.002 * counts.sum())
    if counts[0] >= max(min_count, 3 * counts[1:4].mean()):
        low = minimum
    if counts[-1] >= max(min_count, 3 * counts[-4:-1].mean()):
        high = maximum
    return low, high


def infer_constraints(grid: SeriesGrid, column: np.ndarray) -> ColumnConstraints:
    """Infer the constraints of `column`, (rows,), from its values alone.

    Example:
        >>> counts = np.array([3.0, 8, 5, 1, 4])
        >>> str(infer_constraints(SeriesGrid(counts[:, None], np.array([5]), np.arange(5)), counts))
        'whole,0..'
    """
    distinct, counts = np.unique(column[~np.isnan(column)], return_counts=True)
    if not len(distinct):
        return ColumnConstraints()
    changes = _compute_changes(grid, column)[1]
    signs = np.sign(changes[changes != 0])
    integer = bool((distinct == distinct.round()).all())
    is_categorical = (
        len(distinct) <= min(MAX_CATEGORIES, counts.sum() / 4) and (counts == 1).sum() <= 0.02 * counts.sum()
    )
    categories = tuple(distinct.tolist()) if is_categorical else ()
    circle = _find_circle(distinct)
    if circle and _is_angle(circle, distinct, changes):
        return ColumnConstraints(integer, categories, circle=circle)
    is_monotone = len(signs) >= 10 and abs(signs.mean()) >= 1 - 2 * MAX_REVERSAL_RATE
    direction = int(np.sign(signs.sum())) if is_monotone else 0
    constant = not len(signs) and (len(changes) >= 3 or len(distinct) == 1)
    bounds = _infer_bounds(distinct, counts, direction)
    return ColumnConstraints(integer, () if direction else categories, *bounds, direction, constant)


def _parse_bounds(word: str, name: str) -> tuple[float, float]:
    try:
        left, right = word.split("..")
        low = float(left or "-inf")
        high = float(right or "inf")
    except ValueError:
        raise DataError(f"{word!r} is no kind for column {name!r}; use {KIND_WORDS}") from None
    if not low <= high:
        raise DataError(f"the bounds {word} of column {name!r} hold no value")
    return low, high


def _find_contradiction(declared: ColumnConstraints, grid: SeriesGrid, column: np.ndarray) -> str | None:
    """Describe the observed values that contradict `declared`, if any do."""
    rows = np.flatnonzero(declared.find_violations(grid, column))
    if not (len(rows) and (declared.direction or declared.constant)):
        return f"has values such as {column[rows[0]]:.10g} ({len(rows):,} in all)" if len(rows) else None
    change_rows, changes = _compute_changes(grid, column)
    previous = column[rows] - changes[np.searchsorted(change_rows, rows)]
    if declared.direction:
        # A reset returns most of the way to the column's starting value, and is rare.
        origin = np.nanmin(declared.direction * column)
        reset_mask = declared.direction * column[rows] - origin <= 0.25 * (declared.direction * previous - origin)
        change_count = np.count_nonzero(changes)
        if len(rows) <= max(1, 0.2 * change_count) and (~reset_mask).sum() <= MAX_REVERSAL_RATE * change_count:
            return None
    return f"changes within a series, as from {previous[0]:.10g} to {column[rows[0]]:.10g} ({len(rows):,} times)"


def declare_constraints(
    constraints: ColumnConstraints, words: str, grid: SeriesGrid, column: np.ndarray, name: str, verify: bool = True
) -> ColumnConstraints:
    """Override `constraints` with the comma-separated `words` of `--kind`, in order.

    Raises:
        DataError: A word is unknown, or `verify` is set and the values of `column`, called `name`, contradict it.
    """
    distinct = np.unique(column[~np.isnan(column)])
    overrides: dict[str, dict] = {
        "real": vars(ColumnConstraints(independent=True)),
        "whole": {"integer": True},
        "not-whole": {"integer": False, "categories": ()},
        "states": {"categories": tuple(distinct.tolist())},
        "not-states": {"categories": ()},
        "rising": {"direction": 1},
        "falling": {"direction": -1},
        "not-rising": {"direction": 0},
        "not-falling": {"direction": 0},
        "constant": {"constant": True},
        "not-constant": {"constant": False},
        "not-angle": {"circle": None},
    }
    for word in map(str.strip, words.split(",")):
        if word == "angle":
            circle = constraints.circle or (_find_circle(distinct) if len(distinct) else DEGREE_CIRCLES[0])
            if not circle:
                raise DataError(f"column {name!r} is declared an angle, and lies neither in 0..360 nor in -180..180")
            constraints = ColumnConstraints(constraints.integer, circle=circle)
            continue
        fields = overrides.get(word) or dict(zip(("low", "high"), _parse_bounds(word, name), strict=True))
        if verify and (contradiction := _find_contradiction(ColumnConstraints(**fields), grid, column)):
            raise DataError(f"column {name!r} is declared {word}, but {contradiction}; correct the kind or the data")
        constraints = replace(constraints, **fields)
    return constraints
