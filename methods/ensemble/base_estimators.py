"""The base estimators, which need no training loop. Each estimate is stored as a correction to linear interpolation."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from clwfbench.methods.ensemble import seasonality
from clwfbench.methods.ensemble.anchors import Anchors
from clwfbench.methods.ensemble.arrays import CellTable
from clwfbench.methods.ensemble.columns import FeatureProfile
from clwfbench.methods.ensemble.cross_column_regression import ColumnGroup, regress_columns
from clwfbench.methods.ensemble.grid import UNANCHORED, Gaps, InterpolatedColumn, SeriesGrid
from clwfbench.methods.ensemble.seasonality import PhaseMeans, SeasonalComponent

# Each base estimator, and the labels under which it is reported: the first one that applies to the column.
BASE_ESTIMATORS = {
    "nearest": ["nearest"],
    "spline": ["spline"],
    "smooth": ["smooth"],
    "local_mean": ["smooth"],
    "median": ["median"],
    "seasonal": ["seasonal", "linear"],
    "seasonal_smooth": ["seasonal", "smooth"],
    "related": ["related", "linear"],
    "related_smooth": ["related", "smooth"],
    "related_seasonal": ["related", "seasonal", "linear"],
    "related_seasonal_smooth": ["related", "seasonal", "smooth"],
}
DIVERSE_ESTIMATORS = ["smooth", "seasonal", "related", "related_seasonal"]


def label_estimators(cells: CellTable) -> list[str]:
    """Return the label of each base estimator. Without seasonality or related columns, some equal simpler ones."""
    applies = {"related": (cells["unexplained_variance"] - 0.9).sum() < 0, "seasonal": cells["is_seasonal"].any()}
    return [next(label for label in labels if applies.get(label, True)) for labels in BASE_ESTIMATORS.values()]


def interpolate_columns(grid: SeriesGrid, profiles: Sequence[FeatureProfile]) -> list[InterpolatedColumn]:
    """Interpolate each column of `grid` linearly. Circular columns are unwrapped first."""
    columns = []
    for profile, values in zip(profiles, grid.values.T.copy(), strict=True):
        values = profile.constraints.unwrap_values(values, grid)
        columns.append(InterpolatedColumn.from_values(grid, values, Gaps.from_column(grid, values), profile.median))
    return columns


def _compute_roughness(grid: SeriesGrid, column: InterpolatedColumn, widths: Sequence[int]) -> np.ndarray:
    """Return (len(widths), cells): the mean absolute change per step over that many observed values on each side."""
    rows = np.flatnonzero(~np.isnan(column.values))
    cells = column.gaps.rows
    if len(rows) < 2:
        return np.zeros((len(widths), len(cells)))
    changes = np.zeros(len(column.values))
    distances = np.diff(grid.step_indices[rows]).clip(min=1)
    changes[rows[1:]] = (
        (np.diff(grid.first_rows[rows]) == 0) * np.abs(np.diff(column.values[rows])) / np.sqrt(distances)
    )
    sums = grid.compute_prefix_sums(changes)[grid.get_sum_indices(rows) + 1]
    following = np.searchsorted(rows, cells)
    width = np.array(widths)[:, None]
    low = (following - 1 - width).clip(0, len(rows) - 2)
    high = (following + width).clip(1, len(rows) - 1)
    if grid.scope != "table":
        last = cells if grid.is_causal else grid.last_rows[cells]
        high = np.minimum(following + width, np.searchsorted(rows, last, side="right") - 1).clip(min=0)
        low = np.minimum(np.maximum(following - 1 - width, np.searchsorted(rows, grid.first_rows[cells])), high)
    return ((sums[high] - sums[low]) / np.maximum(high - low, 1)).clip(min=0)


def describe_cells(grid: SeriesGrid, column: InterpolatedColumn) -> CellTable:
    """Describe the missing cells of a column.

    Returns:
        The fields `row`, `start`, `length`, `effective_length` and `gap_class` as in `Gaps`; `value_before` and
        `value_after`, NaN at an open end; the estimates `linear` and `locf`; `local_roughness` and
        `regional_roughness`; and neutral values of the fields that `compute_base_estimates` sets.
    """
    gaps = column.gaps
    count = len(gaps.rows)
    local_roughness, regional_roughness = _compute_roughness(grid, column, (3, 36))
    return CellTable(
        row=gaps.rows,
        start=gaps.start,
        length=gaps.length,
        effective_length=gaps.effective_length,
        gap_class=gaps.gap_class,
        value_before=np.where(gaps.has_before, column.values[gaps.before], np.nan),
        value_after=np.where(gaps.has_after, column.values[gaps.after], np.nan),
        linear=column.linear,
        locf=np.where(gaps.gap_class == UNANCHORED, column.linear, gaps.carry_forward(column.values)),
        local_roughness=local_roughness,
        regional_roughness=regional_roughness,
        at_lower_bound=np.zeros(count, bool),
        is_seasonal=np.zeros(count, bool),
        unexplained_variance=np.ones(count),
        disagreement=np.zeros(count),
    )


def _compute_spline_correction(grid: SeriesGrid, column: InterpolatedColumn) -> np.ndarray:
    """Return a cubic Hermite spline less the linear interpolation. At an open end the slope is extrapolated."""
    gaps = column.gaps
    steps = grid.step_indices
    two_sided_mask = gaps.has_before & gaps.has_after
    width = np.where(two_sided_mask, np.ceil(gaps.effective_length / 8), np.maximum(gaps.length, 4)).astype(int)
    earlier = np.maximum(gaps.before - width, grid.first_rows[gaps.rows])
    later = np.minimum(gaps.after + width, grid.last_rows[gaps.rows])

    def compute_slope(start: np.ndarray, end: np.ndarray, default: np.ndarray | float) -> np.ndarray:
        change = column.complete[end] - column.complete[start]
        return np.where(end > start, change / np.maximum(steps[end] - steps[start], 1), default)

    chord = compute_slope(gaps.before, gaps.after, 0)
    incoming = compute_slope(earlier, gaps.before, chord) - chord
    outgoing = compute_slope(gaps.after, later, chord) - chord
    left = steps[gaps.rows] - steps[gaps.before]
    right = steps[gaps.after] - steps[gaps.rows]
    cubic = (incoming * right - outgoing * left) * left * right / np.maximum(left + right, 1.0) ** 2
    return np.where(two_sided_mask, cubic, left * np.where(gaps.has_before, incoming, outgoing))


@dataclass(frozen=True)
class BoxCoxTransform:
    """The transform under which a positive column changes equally at all its magnitudes, as flows do in logarithms."""

    power: float = 1.0
    shift: float = 0.0

    @classmethod
    def from_values(cls, column: np.ndarray) -> "BoxCoxTransform":
        """Fit the power to the slope of the mean absolute change against the magnitude, on logarithmic axes."""
        values = column[~np.isnan(column)]
        if len(values) < 50 or values.min() < 0 or not values.any():
            return cls()
        shift = float(np.quantile(values[values > 0], 0.05)) / 2
        magnitudes = (values[1:] + values[:-1]) / 2 + shift
        changes = np.abs(np.diff(values))
        quartiles = np.searchsorted(np.quantile(magnitudes, [0.25, 0.5, 0.75]), magnitudes)
        used_mask = np.bincount(quartiles, changes) > 0
        counts = np.bincount(quartiles)[used_mask]
        log_magnitudes = np.log(np.bincount(quartiles, magnitudes)[used_mask] / counts)
        log_changes = np.log(np.bincount(quartiles, changes)[used_mask] / counts)
        if len(counts) < 2 or np.ptp(log_magnitudes) < 0.4:
            return cls()
        return cls(float(np.clip(1 - np.polyfit(log_magnitudes, log_changes, 1)[0], 0, 1)), shift)

    def transform_values(self, values: np.ndarray) -> np.ndarray:
        """Apply the transform. Negative values, which the fitted data did not have, are treated as 0."""
        return values if self.power == 1 else special.boxcox(values.clip(min=0) + self.shift, self.power)

    def invert_values(self, values: np.ndarray) -> np.ndarray:
        """Undo the transform."""
        return values if self.power == 1 else special.inv_boxcox(values, self.power) - self.shift


@dataclass(frozen=True)
class ColumnParameters:
    """The fitted parameters of one column. `median`, `low` and `high` are those of its transformed values."""

    transform: BoxCoxTransform
    median: float
    low: float
    high: float
    components: list[SeasonalComponent]
    rest_rates: list[PhaseMeans]


@dataclass(frozen=True)
class BaseParameters:
    """The fitted parameters of the base estimators: of each column that varies, and of the two regressions."""

    columns: dict[int, ColumnParameters]
    raw_groups: list[ColumnGroup] | None
    deseasonalized_groups: list[ColumnGroup] | None


@dataclass(frozen=True)
class DeseasonalizedColumn:
    """A transformed column less its seasonal profile. `profile`, `low` and `high` are (cells,) or scalars."""

    remainder: InterpolatedColumn
    parameters: ColumnParameters
    profile: np.ndarray
    low: np.ndarray | float
    high: np.ndarray | float

    @classmethod
    def from_column(
        cls, grid: SeriesGrid, column: InterpolatedColumn, lower_bound: float, parameters: ColumnParameters | None
    ) -> "DeseasonalizedColumn":
        """If `parameters` is None, they are fitted on this column."""
        transform = parameters.transform if parameters else BoxCoxTransform.from_values(column.values)
        complete = transform.transform_values(column.complete)
        values = np.where(np.isnan(column.values), np.nan, complete)
        if parameters:
            profile = seasonality.predict_profile(grid, values, complete, parameters.components)
        else:
            periods = seasonality.find_periods(grid, column.complete)
            components, profile = seasonality.fit_profile(grid, values, complete, periods)
            rest_rates = seasonality.fit_rest_rates(grid, column, lower_bound, periods)
            statistics = (float(np.median(complete)), complete.min(), complete.max())
            parameters = ColumnParameters(transform, *statistics, components, rest_rates)
        # Estimates stay near the fitted range, which is extended to the values beside a gap if those have left it.
        margin = 0.25 * (parameters.high - parameters.low)
        interpolated = complete[column.gaps.rows]
        low = np.minimum(parameters.low, interpolated) - (transform.power == 1) * margin
        high = np.maximum(parameters.high, interpolated) + margin
        remainder = InterpolatedColumn.from_values(grid, values - profile, column.gaps, parameters.median)
        return cls(remainder, parameters, profile[column.gaps.rows], low, high)

    def restore_values(self, remainder: np.ndarray) -> np.ndarray:
        """Convert estimates of the remainder, (cells,), to the column's units."""
        return self.parameters.transform.invert_values((remainder + self.profile).clip(self.low, self.high))


def _estimate_column(
    grid: SeriesGrid, column: InterpolatedColumn, deseasonalized: DeseasonalizedColumn, median: float
) -> dict[str, np.ndarray]:
    """Return the estimates that use no other column."""
    gaps = column.gaps
    sums = grid.compute_prefix_sums(column.complete - median)
    remainder_sums = grid.compute_prefix_sums(deseasonalized.remainder.complete)
    smooth_remainder = Anchors.from_distances(grid, gaps, 2).interpolate_means(remainder_sums)
    nearest_rows = np.where(gaps.rows - gaps.before <= gaps.after - gaps.rows, gaps.before, gaps.after)
    return {
        "nearest": column.complete[nearest_rows],
        "spline": column.linear + _compute_spline_correction(grid, column),
        "smooth": Anchors.from_distances(grid, gaps).interpolate_means(sums) + median,
        "local_mean": Anchors.from_distances(grid, gaps, 8).interpolate_means(sums) + median,
        "median": np.full(len(gaps.rows), median),
        "seasonal": deseasonalized.restore_values(deseasonalized.remainder.linear),
        "seasonal_smooth": deseasonalized.restore_values(smooth_remainder),
    }


def _is_varying(column: InterpolatedColumn, profile: FeatureProfile) -> bool:
    observed_count = len(column.values) - len(column.gaps.rows)
    return observed_count > 2 and np.ptp(column.complete) > 0 and not profile.constraints.constant


def compute_base_estimates(
    grid: SeriesGrid, profiles: Sequence[FeatureProfile], parameters: BaseParameters | None = None
) -> tuple[list[CellTable], BaseParameters]:
    """Run all base estimators on the missing cells of a grid.

    Args:
        profiles: One for each column.
        parameters: The parameters from an earlier call. If None, they are fitted on this grid.

    Returns:
        For each column, `describe_cells` with a field for each of BASE_ESTIMATORS; and the parameters.
    """
    columns = interpolate_columns(grid, profiles)
    tables = [describe_cells(grid, column) for column in columns]
    varying = [index for index, column in enumerate(columns) if _is_varying(column, profiles[index])]
    fitted = parameters.columns if parameters else dict.fromkeys(varying)
    estimates: list[dict[str, np.ndarray]] = [{} for _ in columns]
    deseasonalized = {}
    for index, column_parameters in fitted.items():
        column = columns[index]
        bound = profiles[index].constraints.low
        deseasonalized[index] = result = DeseasonalizedColumn.from_column(grid, column, bound, column_parameters)
        estimates[index] = _estimate_column(grid, column, result, profiles[index].median)
        rest_mask = seasonality.predict_rest_mask(grid, column, bound, result.parameters.rest_rates)
        tables[index] |= {"is_seasonal": result.profile != 0, "at_lower_bound": rest_mask[column.gaps.rows]}
    raw_groups = parameters.raw_groups if parameters else None
    groups = parameters.deseasonalized_groups if parameters else None
    if len(fitted) > 1:
        gaps = [columns[index].gaps for index in fitted]
        complete = np.column_stack([columns[index].complete for index in fitted])
        raw_estimates, raw_groups = regress_columns(grid, complete, gaps, raw_groups)
        complete = np.column_stack([result.remainder.complete for result in deseasonalized.values()])
        remainder_estimates, groups = regress_columns(grid, complete, gaps, groups)
        for index, raw, remainder in zip(fitted, raw_estimates, remainder_estimates, strict=True):
            estimates[index] |= {
                "related": raw.narrow,
                "related_smooth": raw.wide,
                "related_seasonal": deseasonalized[index].restore_values(remainder.narrow),
                "related_seasonal_smooth": deseasonalized[index].restore_values(remainder.wide),
            }
            tables[index]["unexplained_variance"] = remainder.unexplained_variance
    for cells, column_estimates in zip(tables, estimates, strict=True):
        anchored_mask = cells["gap_class"] != UNANCHORED
        for name in BASE_ESTIMATORS:
            cells[name] = np.where(anchored_mask, column_estimates.get(name, cells["linear"]) - cells["linear"], 0)
        cells["disagreement"] = cells.stack_fields(DIVERSE_ESTIMATORS).std(axis=1)
    column_parameters_by_index = {index: result.parameters for index, result in deseasonalized.items()}
    return tables, BaseParameters(column_parameters_by_index, raw_groups, groups)
