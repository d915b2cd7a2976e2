"""Describe how a table was read, for the user to check before any training."""

import re

import numpy as np
import pandas as pd

from clwfbench.datasets.tables.column_names import format_list
from clwfbench.datasets.tables.inference.schema_inference import FINAL_REASONS
from clwfbench.datasets.tables.parsing.structural import describe_rule
from clwfbench.datasets.tables.schema import TimeSchema
from clwfbench.datasets.tables.table import GriddedTable


def _format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def _format_counts(counts: np.ndarray, features: list[str]) -> str:
    by_feature = [
        f"{features[index]} {counts[index]:,}" for index in np.argsort(-counts, kind="stable") if counts[index]
    ]
    return f"{_format_count(counts.sum(), 'cell')} ({format_list(by_feature, 8)})"


def _describe_encoding(time: TimeSchema) -> list[str]:
    encodings = set(time.columns.values())
    conditions = {
        "Unix time": any(encoding.startswith("unix") for encoding in encodings),
        "a spreadsheet's serial dates": "serial date" in encodings,
        "without a year": "month" in encodings and "year" not in encodings,
        "without a date": encodings == {"clock"},
        format_list([f"{label} = {value:g}" for label, value in time.labels.items()], 8): bool(time.labels),
        "along the header": bool(time.header),
        f"with summer time as in {time.summer_time_zone}; shown here in standard time": bool(time.summer_time_zone),
    }
    return [remark for remark, applies in conditions.items() if applies]


def _describe_time(table: GriddedTable) -> str:
    time = table.schema.time
    if not (time.columns or time.header):
        return f"no column; each of the {len(table.grid):,} rows is a step"
    source = format_list([*time.columns, *time.header], 6)
    if remarks := _describe_encoding(time):
        source += f" ({'; '.join(remarks)})"
    step = re.sub(r"(?<=\d)(?=[a-zD]+$)", " ", str(table.mapping.axis.step))
    step = "1 day" if step == "1 D" else step.replace(" D", " days")
    if time.working_days:
        step = "1 working day (--step 1D counts weekends too)"
    span = ""
    if table.times is not None and not any(remark.startswith("without") for remark in remarks):
        first, last = (
            str(pd.Timestamp(end)).removesuffix(" 00:00:00") for end in (table.times.min(), table.times.max())
        )
        span = f", from {first} to {last}"
    step_count = int(table.step_indices[np.cumsum(table.sizes) - 1].sum()) + len(table.sizes)
    scope = "in all series, " if len(table.sizes) > 1 else ""
    return f"{source}; {scope}{_format_count(step_count, 'step')} of {step}{span}"


def _describe_series(table: GriddedTable) -> str:
    if len(table.sizes) > 1 and table.schema.split_at_restarts:
        return f"{len(table.sizes):,}, where the time restarts: {format_list(table.series, 6)}"
    if len(table.sizes) > 1 and table.schema.ids:
        return f"{len(table.sizes):,}, by {' and '.join(table.schema.ids)}: {format_list(table.series, 6)}"
    return f"{len(table.sizes):,}"


def _describe_passthrough(table: GriddedTable) -> str:
    reasons = {name: reason for name, reason in table.schema.passthrough.items() if name[0] != "#" or reason != "empty"}
    names = set(table.mapping.raw.unique_names) if not table.schema.variable else set()
    empty = [name for name in table.passthrough_columns if name not in table.schema.passthrough]
    reasons |= {name: "no value on the steps" if name in names else "empty" for name in empty}
    text = format_list([f"{name} ({reason})" for name, reason in reasons.items()], 40) or "none"
    can_overrule = any(reason not in FINAL_REASONS for reason in table.schema.passthrough.values())
    return f"{text}; --measure makes one a measurement" if can_overrule else text


def _describe_gaps(table: GriddedTable) -> str:
    counts = table.impute_mask.sum(axis=0)
    text = _format_counts(counts, table.features) if counts.any() else "no cell to impute"
    if absent_count := len(table.grid) - int(np.count_nonzero(np.bincount(table.mapping.axis.positions))):
        text += f"; no row for {_format_count(absent_count, 'step')}, and none is added"
    return text


def describe_schema(table: GriddedTable) -> list[str]:
    """Return the lines that say how `table` was read, and which cells are imputed."""
    mapping = table.mapping
    features = [f"{name} (clock time)" if name in table.periods else name for name in table.features]
    measurements = f"{len(features):,}: {format_list(features, 30)}"
    if table.schema.variable:
        measurements += f" (a long table, in which {table.schema.variable} names them)"
    codes = [
        f"{code} in {format_list([f'{name} ({count:,})' for name, count in counts.items()], 8)}"
        for code, counts in mapping.code_counts.items()
    ]
    lines = [] if mapping.raw.has_header else [("Header:", "none, so the columns are numbered")]
    lines += [
        ("Time:", _describe_time(table)),
        ("Series:", _describe_series(table)),
        ("Measurements:", measurements),
        ("Passed through:", _describe_passthrough(table)),
        ("Missing codes:", "; ".join(codes) or "none"),
        ("Gaps:", _describe_gaps(table)),
    ]
    if table.censored:
        is_kept = ~table.impute_mask[table.censored.rows, table.censored.features]
        for mask, treatment in (is_kept, "kept, and used as bounds"), (~is_kept, "imputed within their bounds"):
            if mask.any():
                counts = np.bincount(table.censored.features[mask], minlength=len(features))
                lines.append(("Censored:", f"{_format_counts(counts, table.features)}; {treatment}"))
    for name, rules, count in mapping.structural:
        reasons = " and ".join(map(describe_rule, rules))
        lines.append(("Left empty:", f"{_format_count(count, 'cell')} of {name}, {reasons}"))
    if mapping.structural:
        lines.append(("", "If these are missing values after all, name the column with --not-structural"))
    if mapping.rows.notes:
        lines.append(("Not used:", "; ".join(mapping.rows.notes)))
    return [f"{title:<16}{text}" for title, text in lines]
