"""Helpers that load tables, and that apply the options which an error suggests."""

import re
import shlex
import tomllib
from typing import get_origin

import numpy as np
import pandas as pd

from clwfbench.datasets.core.errors import DataError
from clwfbench.datasets.tables.options import TableOptions
from clwfbench.datasets.tables.table import load_table

SUGGESTED_OPTIONS = re.compile(r"""(?:--[a-z-]+ (?:(?:'[^']*'|"'")+|\S+?(?=[,;]? |$)) ?)+""")


def load_text(tmp_path, text, name="t.csv", /, **options):
    (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_table(tmp_path / name, TableOptions(**options))


def load_frame(frame, model_features=(), /, **options):
    return load_table(frame, TableOptions(**options), model_features)


def load_and_reload(source, **options):
    """Load a frame or a path, and assert that its printed schema alone gives the same table."""
    table = load_table(source, TableOptions(**options))
    reloaded = load_table(source, TableOptions(table_schema=tomllib.loads(str(table.schema))))
    assert (reloaded.features, reloaded.series, reloaded.sizes) == (table.features, table.series, table.sizes)
    for name in "grid", "impute_mask", "times":
        np.testing.assert_array_equal(getattr(reloaded, name), getattr(table, name))
    return table


def parse_suggested_options(message, options):
    """The options with each run of `--option value` in the message added, as on a command line."""
    for run in SUGGESTED_OPTIONS.findall(message):
        words = shlex.split(run)
        result = dict(options)
        for flag, value in zip(words[::2], words[1::2], strict=True):
            name = flag[2:].replace("-", "_")
            repeatable = get_origin(TableOptions.model_fields[name].annotation) is list
            result[name] = [*result.get(name, []), value] if repeatable else value
        yield result


def load_with_suggested_options(tmp_path, text, name="t.csv", /, max_errors=1, **options):
    """The table, after applying the first suggestion of at most `max_errors` errors."""
    for _ in range(max_errors):
        try:
            return load_text(tmp_path, text, name, **options)
        except DataError as error:
            options = next(parse_suggested_options(str(error), options), options)
    return load_text(tmp_path, text, name, **options)


def make_wave(count, level=20.0, size=5.0, seed=0, decimals=1):
    noise = np.random.default_rng(seed).normal(0, 0.05, count)
    return (level + size * (np.sin(np.arange(count) / 5 + seed) + noise)).round(decimals)


def insert_gaps(values):
    return np.where(np.arange(len(values)) % 17 == 5, np.nan, values)


def make_times(count, start="2021-05-14", step="h"):
    return pd.date_range(start, periods=count, freq=step)
