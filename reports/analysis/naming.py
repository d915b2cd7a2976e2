"""Name the tasks and configurations of result rows. Only rows with the same two names are trials of one experiment."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field

import pandas as pd

from clwfbench.datasets.core.labels import parse_pattern_label
from clwfbench.reports.appearance import get_table_order
from clwfbench.reports.errors import ReportError
from clwfbench.reports.options import ReportOptions
from clwfbench.reports.text import convert_latex_to_text, escape_latex

LATEX_PREFIX = "latex:"
PREDEFINED_PATTERN = "file"  # The masks that come with the data. A task's name leaves it out.


@dataclass(frozen=True)
class Labeler:
    """Turns names into display text.

    Attributes:
        labels: The option `labels`.
        latex_sources: For each text returned so far that comes from a LaTeX label, its source.
    """

    labels: Mapping[str, str]
    latex_sources: dict[str, str] = field(default_factory=dict)

    def format_label(self, name: str, default: str, suffix: str = "") -> str:
        """Return the user's label for `name`, or else `default`, followed by the plain text `suffix`."""
        label = self.labels.get(name, default)
        if name not in self.labels or not label.startswith(LATEX_PREFIX):
            return label + suffix
        source = label.removeprefix(LATEX_PREFIX)
        text = (convert_latex_to_text(source) or default) + suffix
        self.latex_sources[text] = source + escape_latex(suffix)
        return text


def describe_mask(pattern: str, ratio: float | None) -> str:
    """Return a pattern and its ratio in readable form, or "" for the masks that come with the data.

    Example:
        >>> describe_mask("block (trained on point)", 0.125)
        'block 12.5% (trained on point)'
    """
    test_pattern, train_pattern = parse_pattern_label(pattern)
    words = [] if test_pattern == PREDEFINED_PATTERN else [test_pattern]
    if ratio is not None:
        words.append(f"{100 * ratio:g}%")
    if train_pattern:
        words.append(f"(trained on {train_pattern})")
    return " ".join(words)


def _build_suffixes(names: pd.Series, identities: pd.Series, texts: pd.Series) -> pd.Series:
    """Return `texts` in brackets where a name stands for several identities, and "" elsewhere."""
    return (" [" + texts + "]").where((identities.groupby(names).transform("nunique") > 1) & (texts != ""), "")


def _build_variant_names(rows: pd.DataFrame) -> pd.Series:
    """Return each row's method, with the hyperparameters or the code version in which its variants differ."""
    variants: dict[str, dict[str, dict[str, object]]] = {}
    for row in rows.drop_duplicates(["method", "config"]).itertuples():
        variants.setdefault(row.method, {})[row.config] = json.loads(row.settings or "{}") | {"network": row.network}
    variant_names = {}
    for method, by_config in variants.items():
        keys = sorted({key for values in by_config.values() for key in values})
        keys = [key for key in keys if len({str(values.get(key)) for values in by_config.values()}) > 1]
        for config, values in by_config.items():
            differences = ", ".join(f"{key}={values[key]}" for key in keys if key in values)
            variant_names[method, config] = f"{method} ({differences})" if differences else method
    names = pd.Series([variant_names[pair] for pair in zip(rows["method"], rows["config"], strict=True)], rows.index)
    first_times = rows["created_at"].replace("", None).groupby([rows["method"], rows["config"]]).transform("min")
    time_texts = ("first run " + first_times.astype("str").str[:19].str.replace("T", " ")).fillna("")
    names += _build_suffixes(names, rows["config"], time_texts)
    return names + _build_suffixes(names, rows["config"], rows["config"].str[:6])


def _build_configuration_names(rows: pd.DataFrame) -> pd.Series:
    names = rows["variant"]
    for column in "steps", "samples":
        counts = rows[column].where(rows["role"] == "main").groupby(rows["variant"]).transform("nunique")
        names = names + (", " + rows[column].astype(object).map(str) + f" {column}").where(counts > 1, "")
    return names


def _get_order(names: pd.Series, requested: tuple[str, ...]) -> pd.Series:
    return names.map({name: index for index, name in enumerate(requested)}).fillna(-1)


def add_name_columns(rows: pd.DataFrame, options: ReportOptions) -> pd.DataFrame:
    """Return `rows` in the order of tables, with further columns.

    `task_name` is a data set under one pattern and ratio, and `data_suffix` tells different data of one name apart.
    `variant` is a method with its hyperparameters, and `configuration` a variant at one step count and sample count.

    Raises:
        ReportError: If rows of one task and trial have different masks.
    """
    rows = rows.copy()
    ratios = rows["ratio"].map(lambda value: "" if pd.isna(value) else f" {value:g}").astype(str)
    names = rows["dataset"] + (" " + rows["pattern"]).where(rows["pattern"] != PREDEFINED_PATTERN, "") + ratios
    rows["data_suffix"] = _build_suffixes(names, rows["data_hash"], rows["data_hash"].str[:6])
    rows["task_name"] = names + rows["data_suffix"]
    mask_counts = rows.groupby(["task_name", "trial"])["mask_hash"].nunique()
    for task_name, trial in mask_counts.index[mask_counts > 1]:
        raise ReportError(f"the rows of {task_name}, trial {trial}, have different mask hashes and cannot be compared")
    rows["variant"] = _build_variant_names(rows)
    # A method turns out to be deterministic only when it runs, so its unfinished trials still request many samples.
    drawn_counts = rows["samples"].where(rows["status"] == "ok").astype(float).groupby(rows["variant"]).transform("max")
    rows.loc[(drawn_counts == 1) & rows["steps"].isna(), "samples"] = 1
    rows["configuration"] = _build_configuration_names(rows)
    has_only_ratios = rows["ratio"].notna().groupby(rows["dataset"]).transform("all")  # Predefined masks come first.
    rows["dataset_order"] = _get_order(rows["dataset"], options.datasets) if options.datasets else has_only_ratios
    rows["method_order"] = (
        _get_order(rows["method"], options.methods) if options.methods else rows["method"].map(get_table_order)
    )
    order = ["dataset_order", "task_name", "method_order", "variant", "steps", "samples", "trial"]
    return rows.sort_values(order, ignore_index=True)
