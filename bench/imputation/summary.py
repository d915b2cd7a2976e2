"""What was imputed, by which method, and with what error in the simulated gaps that were held out from all fitting."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from clwfbench.bench.imputation.fitting import TableFit
from clwfbench.bench.imputation.result import ImputationResult
from clwfbench.bench.imputation.task import MIN_OBSERVED_VALUES, TableTask
from clwfbench.methods.ensemble.arrays import CellTable
from clwfbench.methods.ensemble.columns import FeatureProfile
from clwfbench.methods.ensemble.grid import GAP_CLASS_COUNT
from clwfbench.methods.ensemble.imputation import Imputation
from clwfbench.methods.ensemble.row_inference import format_constraints
from clwfbench.reports.tables.formats import Cell, ReportTable

MIN_RELIABLE_VALUES = 30
MIN_RELIABLE_GAPS = 5
LONG_GAP_STEPS = 500  # A shorter gap is listed too if it is long relative to the column's observed values.
MAX_LISTED_LINES = 10


def score_test_cells(fit: TableFit, real_gap_classes: Mapping[int, np.ndarray]) -> dict[int, CellTable]:
    """Impute the test cells under all constraints.

    Args:
        real_gap_classes: The gap class of each real imputed cell, by column index.

    Returns:
        By column index, the cells with the absolute errors `mae` and `linear_mae`, and a `weight` that gives each gap
        class the share that it has among the real gaps.
    """
    holdout = fit.holdout
    fitted = fit.fitted
    if not holdout.cells:
        return {}
    row_count = len(holdout.test_mask)
    no_cells = next(iter(holdout.cells.values())).select_cells(np.zeros(0, int))
    tables = []
    for index in range(len(holdout.profiles)):
        cells = holdout.cells.get(index, no_cells)
        cells = cells.select_cells(
            cells["is_test"] & cells["is_evaluated"] & ~np.isnan(holdout.observed[cells["row"], index])
        )
        if fitted.row_constraints and fitted.residual_model:
            cells["scale"] = fitted.residual_model.columns[index].predict_scale(cells)
        tables.append(cells.with_fields(row=cells["round"] * row_count + cells["row"]))
    # The rounds are concatenated. A masked cell that is not scored leaves its row's constraints unused.
    rounds = holdout.rounds if fitted.row_constraints else []
    observed = np.tile(holdout.observed, (len(rounds), 1))
    for block, grid in zip(observed.reshape(len(rounds), *holdout.observed.shape), rounds, strict=True):
        block[np.nonzero(np.isnan(grid.values))] = np.nan
    values = Imputation(holdout.profiles, tables, fitted.residual_model, fitted.row_constraints, observed).values
    scored = {}
    for index in holdout.cells:
        cells = tables[index]
        weight = np.ones(cells.count)
        if len(real_gap_classes.get(index, ())):
            real_counts = np.bincount(real_gap_classes[index], minlength=GAP_CLASS_COUNT)
            weight = (real_counts / np.bincount(cells["gap_class"], minlength=GAP_CLASS_COUNT).clip(min=1))[
                cells["gap_class"]
            ]
        scored[index] = CellTable(
            row=cells["row"] % row_count + index * row_count,  # These two are unique across columns.
            gap=cells["gap"] + index * row_count * len(holdout.rounds),
            length=cells["length"],
            weight=weight,
            mae=np.abs(holdout.profiles[index].constraints.subtract_values(values[index], cells["ground_truth"])),
            linear_mae=np.abs(cells["linear"] - cells["ground_truth"]),
        ).select_cells(weight > 0)
    return scored


def _average_errors(cells: CellTable | None) -> dict[str, Any]:
    if cells is None or not cells.count:
        return {"targets": 0, "mae": None, "linear_mae": None, "few": True}
    weights = cells["weight"] / cells["weight"].sum()
    totals = (np.bincount(np.unique(cells[key], return_inverse=True)[1], weights) for key in ("row", "gap"))
    value_count, gap_count = (1 / (total**2).sum() for total in totals)  # Effective sample sizes.
    return {
        "targets": len(np.unique(cells["row"])),
        "mae": float(cells["mae"] @ weights),
        "linear_mae": float(cells["linear_mae"] @ weights),
        "few": bool(value_count < MIN_RELIABLE_VALUES or gap_count < MIN_RELIABLE_GAPS),
    }


def compute_holdout_errors(scored: Mapping[int, CellTable], profiles: Sequence[FeatureProfile]) -> list[dict[str, Any]]:
    """Average `score_test_cells` over all columns, in standard deviations: in gaps of one step, and in longer ones."""
    tables = []
    for index, cells in scored.items():
        scale = profiles[index].standard_deviation or 1.0
        tables.append(cells.with_fields(mae=cells["mae"] / scale, linear_mae=cells["linear_mae"] / scale))
    cells = CellTable.from_tables(tables or [CellTable(row=np.zeros(0), length=np.zeros(0))])
    masks = {"point": cells["length"] == 1, "block": cells["length"] != 1}
    return [{"pattern": pattern} | _average_errors(cells.select_cells(mask)) for pattern, mask in masks.items()]


def _format_contributions(contributions: Counter[str]) -> str:
    ranked = sorted(contributions.items(), key=lambda item: (-item[1], item[0]))[:3]
    fractions = {label: weight / contributions.total() for label, weight in ranked}
    if fractions[ranked[0][0]] > 0.9:
        return ranked[0][0]
    return ", ".join(f"{label} {fraction:.0%}" for label, fraction in fractions.items() if fraction >= 0.1)


def _format_error(value: float | None) -> str:
    return "-" if value is None else f"{value:,.0f}" if value >= 1000 else f"{value:.3g}"


def _truncate_lines(lines: list[str], noun: str) -> list[str]:
    if len(lines) <= MAX_LISTED_LINES + 1:
        return lines
    return [*lines[:MAX_LISTED_LINES], f"And {len(lines) - MAX_LISTED_LINES:,} more {noun}."]


def _list_constraints(result: ImputationResult) -> list[str]:
    """Return the constraints across columns, without those that the last rows of a causal imputation violate."""
    task = result.source.task
    constraints = result.fit.fitted.row_constraints if result.fit else []
    valid = [constraint for constraint in constraints if not constraint.find_violations(task.observed).any()]
    return format_constraints(valid, [profile.name for profile in task.observed_profiles])


def _describe_long_gaps(source: TableTask) -> list[str]:
    task = source.task
    entries = []
    for profile, gaps in zip(task.profiles, task.gaps, strict=True):
        if task.grid.is_causal:  # A cell with no earlier value is reported as empty.
            gaps = gaps[gaps["start"] != task.grid.first_rows[gaps["start"]]]
        long_mask = (gaps["length"] >= LONG_GAP_STEPS) | (gaps["length"] > max(10, profile.observed_count / 4))
        for gap in gaps[long_mask & (gaps["open_sides"] < 2) & (not profile.constraints.constant)].itertuples():
            is_leading = gap.start == task.grid.first_rows[gap.start]
            side = "" if not gap.open_sides else " before its first value" if is_leading else " after its last value"
            span = f"{source.format_row(gap.start)} to {source.format_row(gap.start + gap.row_count - 1)}"
            entries.append((gap.length, f"{profile.name!r}: {gap.length:,} steps{side}, {span}."))
        if len(empty_series := gaps[gaps["open_sides"] == 2]):
            text = f"{profile.name!r}: {len(empty_series):,} of the series have no value of it, and get a typical one."
            entries.append((empty_series["length"].sum(), text))
    lines = [f"  {text}" for _, text in sorted(entries, key=lambda entry: -entry[0])]
    heading = "Long gaps, imputed with wide prediction intervals (--longest-gap leaves them empty):"
    return [heading, *_truncate_lines(lines, "long gaps")] if lines else []


def _describe_columns(source: TableTask, empty_counts: np.ndarray) -> list[str]:
    task = source.task
    lines = []
    for feature, index in enumerate(source.column_indices):
        name = task.profiles[index].name
        observed_count = task.profiles[index].observed_count
        if observed_count < MIN_OBSERVED_VALUES and len(task.gaps[index]):
            counts = f"{observed_count} of {len(task.impute_mask):,}"
            lines.append(f"Column {name!r} has only {counts} values, so its imputed values are guesses.")
        outlier_rows = task.grid.outlier_rows[index]
        if len(outlier_rows) and not task.grid.is_causal:
            example = f"{task.grid.values[outlier_rows[0], index]:g} at {source.format_row(outlier_rows[0])}"
            lines.append(f"Spikes in {name!r} are kept, but not imputed from: {len(outlier_rows):,}, as {example}.")
        if skipped_count := source.skipped_counts[feature]:
            lines.append(f"Left empty in {name!r}, as their gaps are too long: {skipped_count:,} cells.")
        if leading_count := empty_counts[feature] - skipped_count:
            lines.append(f"Left empty in {name!r}, as no earlier row has a value: {leading_count:,} cells.")
    return _truncate_lines(lines, "such remarks")


@dataclass(frozen=True)
class ImputationSummary:
    """What `impute` reports.

    Attributes:
        label: The method's name.
        columns: A row for each imputed column, as in `attrs["columns"]`.
        holdout_errors: As in `attrs["held_out"]`.
        constraints: The constraints across columns, as in `attrs["constraints"]`.
        causal: If True, the baseline under the key `linear_mae` is LOCF.
    """

    label: str
    columns: list[dict[str, Any]]
    holdout_errors: list[dict[str, Any]]
    constraints: list[str]
    notes: list[str]
    causal: bool

    @classmethod
    def from_result(cls, result: ImputationResult, label: str) -> "ImputationSummary":
        """Score and describe `result`."""
        source = result.source
        task = source.task
        gap_classes = {
            index: np.concatenate(
                [np.zeros(0, int), *(block.imputation.cells[index]["gap_class"] for block in result.blocks)]
            )
            for index in source.column_indices
        }
        scored = score_test_cells(result.fit, gap_classes) if result.fit else {}
        features = result.cell_indices % len(source.column_indices)
        imputed_counts, empty_counts = (
            np.bincount(features[np.isnan(result.values) == is_empty], minlength=len(source.column_indices))
            for is_empty in (False, True)
        )
        rows = []
        for feature, index in enumerate(source.column_indices):
            profile = task.profiles[index]
            contributions: Counter[str] = Counter()
            for block in result.blocks:
                contributions += block.imputer.compute_contributions(index, block.imputation.cells[index]["gap_class"])
            contributions += Counter(censored=imputed_counts[feature] - len(gap_classes[index]))
            method = _format_contributions(contributions) if contributions else ""
            kind = str(profile.constraints)
            row = {
                "column": profile.name,
                "kind": kind.replace("angle", "clock") if profile.name in source.table.periods else kind,
                "gaps": len(task.gaps[index]),
                "filled": int(imputed_counts[feature]),
                "longest": int(task.gaps[index]["length"].to_numpy().max(initial=0)),
                "method": "constant" if method and profile.constraints.constant else method,
            }
            rows.append(row | _average_errors(scored.get(index)))
        constraints = _list_constraints(result)
        notes = _describe_long_gaps(source) + _describe_columns(source, empty_counts)
        if constraints:
            heading = "Constraints that hold in all observed rows, and are kept (--kind COLUMN=real releases a column):"
            notes = [heading, *_truncate_lines([f"  {text}" for text in constraints], "constraints"), *notes]
        return cls(label, rows, compute_holdout_errors(scored, task.profiles), constraints, notes, task.grid.is_causal)

    def build_table(self) -> ReportTable:
        """Return the table of columns."""
        baseline = "LOCF" if self.causal else "Linear"
        headings = ["Column", "Kind", "Method", "Gaps", "Cells", "Longest", "MAE", baseline, "Values"]
        body = []
        for row in self.columns:
            mark = "*" if row["few"] and row["method"] not in ("", "constant") else ""
            counts = [f"{row[key]:,}" for key in ("gaps", "filled", "longest")]
            errors = [_format_error(row["mae"]), _format_error(row["linear_mae"]), f"{row['targets']:,}{mark}"]
            body.append([Cell(text) for text in (row["column"], row["kind"], row["method"], *counts, *errors)])
        notes = ["Errors are in each column's units, on masked values that were held out from all fitting."]
        if any(row["kind"].startswith("clock") for row in self.columns):
            notes.append("Those of clock times are in minutes.")
        if any(cells[-1].text.endswith("*") for cells in body):
            notes.append("* These errors rest on too few values or gaps to be reliable.")
        return ReportTable("columns", "Columns", [("", heading) for heading in headings], [body], notes, 3)

    def format_lines(self) -> list[str]:
        """Return the overall errors and the notes."""
        baseline = "LOCF" if self.causal else "linear interpolation"
        lines = []
        for row in self.holdout_errors:
            if row["targets"]:
                errors = f"{self.label} {row['mae']:.4f}, {baseline} {row['linear_mae']:.4f}"
                warning = ", too few to rely on" if row["few"] else ""
                lines.append(f"  {row['pattern']} gaps: {errors} ({row['targets']:,} values{warning})")
        heading = "MAE on held-out values, in standard deviations:" if lines else "No values could be held out."
        return [heading, *lines, *self.notes]
