"""Apply a report's options to result rows."""

from collections.abc import Container, Iterable, Sequence
from typing import Any

import pandas as pd

from clwfbench.datasets.core.errors import suggest_name
from clwfbench.reports.analysis.metrics import METRIC_DISPLAYS
from clwfbench.reports.errors import ReportError
from clwfbench.reports.options import ReportOptions
from clwfbench.reports.text import format_count, join_names


def get_custom_metric_names(rows: pd.DataFrame) -> list[str]:
    """Return the columns of users' metrics, which are named module:function."""
    return sorted(name for name in rows if ":" in name)


def find_outdated_rows(rows: pd.DataFrame, current_keys: Container[str] = ()) -> pd.Series:
    """Return a Boolean mask of the rows that an older version of their method's code made.

    Args:
        rows: The rows of one result directory.
        current_keys: The keys that its last command planned. Their version is the newest, even if a reverted edit made
            them long ago. For other methods `created_at` decides.
    """
    outdated_mask = pd.Series(False, rows.index)
    stored = rows[rows["status"] != "missing"]
    for _, group in stored[stored.groupby("method")["code_version"].transform("nunique") > 1].groupby("method"):
        is_current = [key in current_keys for key in group["key"]]
        newest_version = group.assign(is_current=is_current).sort_values(["is_current", "created_at"])["code_version"]
        # Rows from before the column `code_version` are current if their configuration hash is.
        newest_configs = group["config"][group["code_version"] == newest_version.iloc[-1]]
        outdated_mask[group.index] = ~group["config"].isin(newest_configs)
    return outdated_mask


def _list_valid_names(rows: pd.DataFrame) -> dict[str, list[str]]:
    names = {
        "methods": list(rows["method"].unique()),
        "datasets": list(rows["dataset"].unique()),
        "metrics": [name for name in [*METRIC_DISPLAYS, *get_custom_metric_names(rows)] if name in rows],
    }
    return names | {"reference": names["methods"], "labels": [name for group in names.values() for name in group]}


def _get_names(options: ReportOptions, option: str) -> Iterable[str]:
    value = getattr(options, option)
    return [value] if isinstance(value, str) else value or ()


def drop_absent_names(options: ReportOptions, rows: pd.DataFrame) -> tuple[ReportOptions, list[str]]:
    """Return a study's `options` without the names that `rows` lack, and a notice for each such option.

    A run of a part of the study must still get its report.
    """
    changes: dict[str, Any] = {}
    notices = []
    for option, valid_names in _list_valid_names(rows).items():
        present = [name for name in _get_names(options, option) if name in valid_names]
        if absent := [name for name in _get_names(options, option) if name not in valid_names]:
            notices.append(f"[report] {option} names {join_names(map(repr, absent))}, which no row has.")
            replacements = {"reference": None, "labels": {name: options.labels.get(name) for name in present}}
            changes[option] = replacements.get(option, tuple(present))
    return options.model_copy(update=changes), notices


def _validate_names(options: ReportOptions, rows: pd.DataFrame) -> None:
    for option, valid_names in _list_valid_names(rows).items():
        for name in _get_names(options, option):
            if name not in valid_names:
                raise ReportError(f"{option} names {name!r}, which no row has{suggest_name(name, valid_names)}")


def _describe_absent(option: str, names: Sequence[str], present: pd.Series) -> list[str]:
    absent = [name for name in names if name not in set(present)]
    return [f"{option} names {join_names(absent)}, which the other options leave without rows."] if absent else []


def select_rows(rows: pd.DataFrame, options: ReportOptions) -> tuple[pd.DataFrame, list[str]]:
    """Return the rows that `options` select, and notices on what is left out. The reference method is always kept.

    Raises:
        ReportError: If an option names something that no row has, or no row is left.
    """
    _validate_names(options, rows)
    if options.methods:
        rows = rows[rows["method"].isin([*options.methods, options.reference])]
    if options.datasets:
        rows = rows[rows["dataset"].isin(options.datasets)]
    notices = []
    if not options.all_versions and rows["is_outdated"].any():
        outdated = rows[rows["is_outdated"]]
        notices.append(
            f"Left out: {format_count(len(outdated), 'row')} from older code versions of "
            f"{join_names(outdated['method'].unique())}. --all-versions shows them."
        )
        rows = rows[~rows["is_outdated"]]
    if rows.empty:
        raise ReportError(f"no row has both methods={list(options.methods)} and datasets={list(options.datasets)}")
    notices += _describe_absent("methods", options.methods, rows["method"])
    notices += _describe_absent("datasets", options.datasets, rows["dataset"])
    notices += _describe_absent("reference", list(_get_names(options, "reference")), rows["method"])
    return rows, notices
