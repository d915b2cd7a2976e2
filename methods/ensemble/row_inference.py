"""Find the linear identities and the inequalities between columns that hold in all observed rows."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from fractions import Fraction

import numpy as np

from clwfbench.methods.ensemble.columns import FeatureProfile, count_decimals
from clwfbench.methods.ensemble.row_constraints import LinearConstraint

IDENTITY_SAMPLE_ROWS = 400
MAX_CANDIDATES = 48  # The regressors that are considered for one column.
MAX_REGRESSORS = 30
MAX_WEIGHTED_REGRESSORS = 4  # If the coefficients are not simple fractions, more could approximate any relation.
MIN_DEGREES_OF_FREEDOM = 6
MIN_VARIANCE_REDUCTION = 0.02
MIN_T_STATISTIC = 6
EXACT = 1e-9  # A residual of this size, in standard deviations, is a floating-point error.
INEQUALITY_SAMPLE_ROWS = 4000
MIN_INEQUALITY_ROWS = 10
MIN_VIOLATION_RATE = 0.01  # If one side were taken from a nearby row.
MIN_SUM_VIOLATION_RATE = 0.1
LAGS = np.array([-32, -16, -8, -4, -2, -1, 1, 2, 4, 8, 16, 32])


def _get_resolution(column: np.ndarray) -> float:
    """Return the unit to which the observed values are rounded."""
    observed = column[~np.isnan(column)]
    decimals = count_decimals(observed[:: len(observed) // 20_000 + 1])
    if decimals is not None:
        return 10.0**-decimals
    is_single_precision = (observed.astype(np.float32) == observed).all()
    return float(np.abs(observed).max()) * (2.0**-23 if is_single_precision else 2.0**-50)


def _select_regressors(sample: np.ndarray, target: int, candidates: list[int]) -> list[int]:
    """Choose regressors of a column of `sample`, which is standardized, by forward selection on the complete rows."""
    sample = sample[~np.isnan(sample[:, target])]
    response = sample[:, target]
    regressors = sample[:, candidates]
    selected: list[int] = []
    while len(selected) < min(MAX_REGRESSORS, len(candidates)):
        basis = np.linalg.qr(np.column_stack([np.ones(len(response)), regressors[:, selected]]))[0]
        residual = response - basis @ (basis.T @ response)
        if residual.std() < EXACT:
            break
        missing_mask = np.isnan(regressors)
        remainders = np.where(missing_mask, 0, regressors)
        for _ in range(4):  # Regress each candidate on the basis, within the rows in which it is observed.
            remainders = np.where(missing_mask, 0, remainders - basis @ (basis.T @ remainders))
        norms = (remainders**2).sum(axis=0)
        gains = (residual @ remainders) ** 2 / np.maximum(norms * (residual**2 @ ~missing_mask), 1e-300)
        gains[(norms < EXACT) | ((~missing_mask).sum(axis=0) < len(selected) + 2 + MIN_DEGREES_OF_FREEDOM)] = 0
        best = int(gains.argmax())
        if gains[best] < MIN_VARIANCE_REDUCTION:
            break
        selected.append(best)
        response = response[~missing_mask[:, best]]
        regressors = regressors[~missing_mask[:, best]]
    return [candidates[index] for index in selected]


def _fit_slopes(sample: np.ndarray, target: int, regressors: list[int]) -> tuple[np.ndarray, np.ndarray, float]:
    """Return the least-squares slopes on the complete rows, their t statistics, and the residual standard deviation."""
    rows = sample[:, [target, *regressors]]
    rows = rows[~np.isnan(rows).any(axis=1)]
    rows = rows - rows.mean(axis=0)
    inverse = np.linalg.pinv(rows[:, 1:])
    slopes = inverse @ rows[:, 0]
    deviation = np.linalg.norm(rows[:, 0] - rows[:, 1:] @ slopes) / np.sqrt(len(rows) - len(regressors) - 1)
    standard_errors = max(deviation, EXACT) * np.linalg.norm(inverse, axis=1)
    return slopes, np.abs(slopes) / np.maximum(standard_errors, 1e-300), float(deviation)


def _iterate_rounded_slopes(slopes: np.ndarray) -> Iterator[tuple[np.ndarray, bool]]:
    """Yield ever more precise roundings of `slopes`, each with whether it consists of simple fractions."""
    yield slopes.round(), True
    yield np.array([float(Fraction(slope).limit_denominator(12)) for slope in slopes]), True
    if len(slopes) <= MAX_WEIGHTED_REGRESSORS:
        for digits in (2, 3, 4, 5, 6, 8, 17):
            yield np.array([float(f"{slope:.{digits}g}") for slope in slopes]), False


def _verify_identity(
    values: np.ndarray, columns: list[int], slopes: np.ndarray, resolutions: np.ndarray
) -> LinearConstraint | None:
    """Return the simplest identity near `columns[0]` = `slopes` @ `columns[1:]` that holds in all complete rows."""
    rows = values[:, columns]
    rows = rows[~np.isnan(rows).any(axis=1)]
    if np.count_nonzero(np.diff(rows[:, 0])) < len(slopes) + MIN_DEGREES_OF_FREEDOM:
        return None
    magnitudes = np.abs(rows).max(axis=0)
    for is_exact in (True, False):
        for rounded, is_simple in _iterate_rounded_slopes(slopes):
            coefficients = np.r_[-1, rounded]
            residuals = rows @ coefficients
            rounding_errors = np.abs(coefficients) * resolutions[columns] * (not is_exact)
            limit = rounding_errors.sum() / 2 + 1e-12 * np.abs(coefficients) @ magnitudes
            # The residuals must be rounding errors, and those must be small against the column's variation.
            is_rounding = is_exact or residuals.std() <= 1.3 * np.linalg.norm(rounding_errors) / np.sqrt(12)
            is_informative = rows[:, 0].std() >= (3 if is_simple else 20) * limit
            if not (rounded.all() and is_rounding and is_informative and np.ptp(residuals) <= 2 * limit):
                continue
            center = -(residuals.min() + residuals.max()) / 2
            for intercept in (0.0, *(round(center, decimals) for decimals in range(8)), center):
                error = float(np.abs(residuals + intercept).max())
                if error <= limit:
                    terms = (tuple(columns), tuple(coefficients.tolist()))
                    return LinearConstraint(
                        *terms, float(intercept), is_identity=True, tolerance=error * (not is_exact)
                    )
    return None


def _orient_identity(identity: LinearConstraint) -> LinearConstraint:
    """Prefer `total = a + b` to `b + a = total`, and order the terms by column."""
    order = np.argsort(identity.columns)
    coefficients = np.array(identity.coefficients)[order]
    sign = -1 if (coefficients > 0).sum() == 1 < (coefficients < 0).sum() else 1
    columns = tuple(np.array(identity.columns)[order].tolist())
    return replace(
        identity,
        columns=columns,
        coefficients=tuple((sign * coefficients).tolist()),
        intercept=sign * identity.intercept,
    )


def _find_identities(values: np.ndarray, columns: list[int]) -> list[LinearConstraint]:
    """Regress each column on the others. One that an identity explains is no longer a regressor."""
    rows = np.random.default_rng(0).permutation(len(values))[: 25 * IDENTITY_SAMPLE_ROWS]
    missing_counts = np.isnan(values[rows][:, columns]).sum(axis=1)
    sample = np.ma.masked_invalid(values[rows[np.argsort(missing_counts, kind="stable")[:IDENTITY_SAMPLE_ROWS]]])
    scales = sample.std(axis=0).filled(0)
    remaining = [column for column in columns if scales[column] > 0]
    standardized = ((sample - sample.mean(axis=0)) / np.where(scales > 0, scales, 1)).filled(np.nan)
    filled = np.nan_to_num(standardized)
    resolutions = np.zeros(values.shape[1])
    resolutions[remaining] = [_get_resolution(values[:, column]) for column in remaining]
    identities = []
    for target in remaining[::-1]:  # Derived columns usually come last.
        others = np.array([column for column in remaining if column != target], int)
        is_adjacent = np.abs(others - target) <= MAX_CANDIDATES // 4
        relevance = np.abs(filled[:, target] @ filled)[others] + len(filled) * is_adjacent
        regressors = _select_regressors(standardized, target, others[np.argsort(-relevance)[:MAX_CANDIDATES]].tolist())
        while regressors:
            slopes, t_statistics, deviation = _fit_slopes(standardized, target, regressors)
            slopes *= scales[target] / scales[regressors]
            if (
                deviation * scales[target]
                > resolutions[target] + np.abs(slopes) @ resolutions[regressors] + EXACT * scales[target]
            ):
                break
            if t_statistics.min() < MIN_T_STATISTIC:
                del regressors[t_statistics.argmin()]
                continue
            if identity := _verify_identity(values, [target, *regressors], slopes, resolutions):
                identities.append(_orient_identity(identity))
                remaining.remove(target)
            break
    return identities[::-1]


def _find_binding(lower: np.ndarray, upper: np.ndarray, lagged_upper: np.ndarray, sum_mask: np.ndarray) -> np.ndarray:
    """Return which inequalities `lower` <= `upper` nearby rows would violate, so that an imputed value could too.

    Args:
        lower: (rows, inequalities).
        upper: (rows,).
        lagged_upper: (LAGS, rows).
        sum_mask: (inequalities,), whether `lower` is a sum. Unrelated small columns often have a sum near a large one.
    """
    common_counts = (lower <= upper[:, None]).sum(axis=0)
    violation_counts = np.array([(lower > shifted[:, None]).sum(axis=0) for shifted in lagged_upper])
    # A short overlap of two slow columns is no evidence for the other rows, unless even adjacent rows would differ.
    is_representative = common_counts >= 0.5 * (~np.isnan(lower) | ~np.isnan(upper[:, None])).sum(axis=0)
    min_counts = common_counts * np.where(sum_mask, MIN_SUM_VIOLATION_RATE, MIN_VIOLATION_RATE)
    is_near = is_representative & ~sum_mask & (violation_counts.mean(axis=0) >= np.maximum(3, min_counts))
    is_tight = violation_counts[np.abs(LAGS) == 1].mean(axis=0) >= np.maximum(8, min_counts)
    return (common_counts >= MIN_INEQUALITY_ROWS) & (lower < upper[:, None]).any(axis=0) & (is_near | is_tight)


def _find_inequalities(values: np.ndarray, columns: list[int]) -> list[LinearConstraint]:
    """Find a <= b, and a + b + ... <= total for non-negative parts, in a sample of rows; then verify them in all."""
    rows = np.random.default_rng(0).permutation(len(values))[:INEQUALITY_SAMPLE_ROWS]
    sample = values[rows]
    minima = np.fmin.reduce(sample, axis=0)
    inequalities = []
    for upper in columns:
        lower = np.array([column for column in columns if column != upper], int)
        for row_count in (64, len(rows)):
            lower = lower[~(sample[:row_count, lower] > sample[:row_count, upper, None]).any(axis=0)]
        parts = lower[minima[lower] >= 0]
        sides = [[column] for column in lower] + [parts.tolist()] * bool(1 < len(parts) <= MAX_REGRESSORS)
        if not sides:
            continue
        sums = np.column_stack([sample[:, side].sum(axis=1) for side in sides])
        lagged_upper = values[(rows + LAGS[:, None]) % len(values), upper]
        sum_mask = np.array([len(side) > 1 for side in sides])
        for index in np.flatnonzero(_find_binding(sums, sample[:, upper], lagged_upper, sum_mask)):
            inequality = LinearConstraint((*map(int, sides[index]), upper), (*[-1.0] * len(sides[index]), 1.0))
            if not inequality.find_violations(values).any():
                inequalities.append(inequality)
    return inequalities


def _is_implied(inequality: LinearConstraint, identity: LinearConstraint, profiles: Sequence[FeatureProfile]) -> bool:
    """Whether the identity and the signs of its other terms imply the inequality, as in part <= total."""
    terms = dict(zip(identity.columns, identity.coefficients, strict=True))
    if not terms.keys() >= set(inequality.columns):
        return False
    factor = terms[inequality.columns[-1]]
    if any(
        terms.pop(column) != factor * value
        for column, value in zip(inequality.columns, inequality.coefficients, strict=True)
    ):
        return False
    bounds = {column: (profiles[column].constraints.low, profiles[column].constraints.high) for column in terms}
    lowest = sum(min(-value / factor * bound for bound in bounds[column]) for column, value in terms.items())
    return lowest - (identity.intercept + identity.tolerance) / factor >= -2 * identity.tolerance / abs(factor)


def get_constrainable_columns(profiles: Sequence[FeatureProfile]) -> list[int]:
    """Return the indices of the columns that may occur in constraints across columns."""
    return [
        index
        for index, profile in enumerate(profiles)
        if not (profile.constraints.circle or profile.constraints.independent)
    ]


def infer_row_constraints(values: np.ndarray, profiles: Sequence[FeatureProfile]) -> list[LinearConstraint]:
    """Find the identities, up to rounding, and the inequalities that hold in every row that has all their terms.

    An inequality is returned only if values from nearby rows would violate it, and no identity implies it.

    Args:
        values: (rows, columns), NaN where missing.
        profiles: One for each column.
    """
    columns = [index for index in get_constrainable_columns(profiles) if profiles[index].standard_deviation > 0]
    if len(columns) < 2:
        return []
    identities = _find_identities(values, columns)
    inequalities = [
        inequality
        for inequality in _find_inequalities(values, columns)
        if not any(_is_implied(inequality, identity, profiles) for identity in identities)
    ]
    return identities + inequalities


def format_constraints(constraints: Sequence[LinearConstraint], names: Sequence[str]) -> list[str]:
    """Return the constraints as text. Orderings are grouped, as `a, b <= c`, and transitive ones are omitted."""
    lower_columns: dict[int, set[int]] = {}
    for constraint in constraints:
        if constraint.is_ordering:
            lower_columns.setdefault(constraint.columns[1], set()).add(constraint.columns[0])
    upper_columns: dict[tuple[int, ...], list[int]] = {}
    for upper, lower in lower_columns.items():
        direct = lower.difference(*(lower_columns.get(column, ()) for column in lower))
        upper_columns.setdefault(tuple(sorted(direct or lower)), []).append(upper)
    lines = [constraint.format_equation(names) for constraint in constraints if not constraint.is_ordering]
    for sides in upper_columns.items():
        lines.append(" <= ".join(", ".join(names[column] for column in side) for side in sides))
    return lines
