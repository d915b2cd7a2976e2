"""Identities and inequalities between columns, through `impute`."""

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from clwfbench.bench import impute
from clwfbench.bench.cli import app
from clwfbench.methods.ensemble.columns import FeatureProfile
from clwfbench.methods.ensemble.constraints import infer_constraints
from clwfbench.methods.ensemble.grid import SeriesGrid
from clwfbench.methods.ensemble.row_inference import format_constraints, infer_row_constraints

pytestmark = pytest.mark.usefixtures("few_rounds")
ROW_COUNT = 200
RNG = np.random.default_rng(0)
WALKS = 50 + RNG.normal(size=(8, ROW_COUNT)).cumsum(axis=1)
PARTS = RNG.gamma(3, 2, (8, ROW_COUNT)).round(2)
COUNTS = RNG.poisson([[3], [20], [0.2]], (3, ROW_COUNT))


def insert_missing_values(frame, rate=0.12):
    return frame.mask(np.random.default_rng(1).random(frame.shape) < rate)


def find_constraints(frame):
    values = frame.to_numpy(float)
    grid = SeriesGrid(values, np.array([len(values)]), np.arange(len(values)))
    profiles = [FeatureProfile.from_values(grid, column, "", infer_constraints(grid, column)) for column in values.T]
    return format_constraints(infer_row_constraints(values, profiles), list(frame))


def make_bars():
    start = WALKS[0] + RNG.normal(0, 0.3, ROW_COUNT)
    wicks = RNG.exponential(0.15, (2, ROW_COUNT))
    columns = {"o": start, "h": np.maximum(start, WALKS[0]) + wicks[0], "l": np.minimum(start, WALKS[0]) - wicks[1]}
    return pd.DataFrame(columns | {"c": WALKS[0], "volume": RNG.integers(10**5, 10**6, ROW_COUNT)}).round(2)


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        (make_bars(), ["l <= o, c", "o, c <= h"]),
        (
            {"t": PARTS[:6].sum(axis=0)} | dict(zip("abcdef", PARTS, strict=False)),
            ["t = a + b + c + d + e + f"],
        ),
        ({"a": COUNTS[0], "b": COUNTS[1], "rare": COUNTS[2], "t": COUNTS.sum(axis=0)}, ["t = a + b + rare"]),
        (dict(zip("abc", (100 * PARTS[:3] / PARTS[:3].sum(axis=0)).round(1), strict=True)), ["a + b + c = 100"]),
        ({"c": WALKS[0].round(1), "f": (1.8 * WALKS[0] + 32).round(1)}, ["f = 1.8 * c + 32"]),
        ({"a": PARTS[0], "b": PARTS[1] - 6, "m": (PARTS[0] + PARTS[1] - 6) / 2}, ["m = 0.5 * a + 0.5 * b"]),
        ({"a": WALKS[0], "b": WALKS[1], "d": WALKS[0] - WALKS[1]}, ["a = b + d"]),
        (dict(zip("abcdefgh", WALKS + 100 * np.arange(8)[:, None], strict=True)), []),
        (dict(zip("abcdefgh", PARTS, strict=True)), []),
        (dict(zip("abcdefgh", PARTS > 9, strict=True)), []),
        ({"a": PARTS[0], "b": PARTS[1] - 9, "product": PARTS[0] * (PARTS[1] - 9)}, []),
    ],
)
def test_constraints_are_found_despite_gaps_and_rounding_and_none_is_invented(columns, expected):
    assert find_constraints(insert_missing_values(pd.DataFrame(columns).astype(float))) == expected


def test_one_violating_row_refutes_a_constraint():
    frame = pd.DataFrame({"a": PARTS[0], "b": PARTS[1] - 9, "t": PARTS[0] + PARTS[1] - 9})
    frame.loc[77, "t"] += 0.5
    assert find_constraints(frame) == ["b <= t"]


def test_parts_stay_below_a_total_that_has_an_unmeasured_remainder():
    frame = pd.DataFrame({"a": PARTS[0], "b": PARTS[1], "total": PARTS[0] + PARTS[1] + PARTS[2] / 9})
    imputed = impute(insert_missing_values(frame), "linear", quiet=True)
    assert "a + b <= total" in imputed.attrs["constraints"]
    assert (imputed["a"] + imputed["b"] <= imputed["total"] + 1e-9).all()


def test_bars_are_possible_in_the_written_values_intervals_and_draws(tmp_path):
    frame = insert_missing_values(make_bars())
    frame.iloc[50:53] = np.nan
    frame.insert(0, "day", pd.date_range("2022-01-01", periods=ROW_COUNT))
    frame.to_csv(tmp_path / "in.csv", index=False)
    options = ["--quantile=0.05", "--quantile=0.95", "--draws=2"]
    result = CliRunner().invoke(app, ["impute", str(tmp_path / "in.csv"), "-o", str(tmp_path / "out.csv"), *options])
    assert "l <= o, c" in result.stdout
    for name, suffix in ("out", ""), ("out", "_q0.05"), ("out", "_q0.95"), ("out_draw1", ""), ("out_draw2", ""):
        low, start, end, high = pd.read_csv(tmp_path / f"{name}.csv")[[column + suffix for column in "loch"]].T.values
        assert (low <= np.minimum(start, end)).all() and (np.maximum(start, end) <= high).all()


def test_an_integer_total_is_exact_and_its_intervals_are_those_of_the_constrained_parts():
    truth = pd.DataFrame({"a": COUNTS[0], "b": COUNTS[1], "c": COUNTS[2], "t": COUNTS.sum(axis=0)})
    frame = insert_missing_values(truth, 0.25)
    imputed = impute(frame, quantiles=[0.05, 0.95], quiet=True)
    for table in imputed, *impute(frame, draws=2, quiet=True):
        assert table["t"].equals(table["a"] + table["b"] + table["c"])
        assert (table[list(truth)] % 1 == 0).all(axis=None) and (table >= 0).all(axis=None)
    low, high = (
        imputed[[f"{name}_q{level}" for name in truth]].set_axis(list(truth), axis=1) for level in (0.05, 0.95)
    )
    determined = frame.isna().sum(axis=1) == 1
    for table in imputed[list(truth)], low, high:
        assert (table == truth)[determined].all(axis=None)
    two_parts = frame["a"].isna() & frame["b"].isna() & frame[["c", "t"]].notna().all(axis=1)
    assert (low["a"] + high["b"] == truth["t"] - truth["c"])[two_parts].all()
    assert (high["a"] > low["a"])[two_parts].all()
    covered = ((low <= truth) & (truth <= high)).to_numpy()[frame.isna().to_numpy() & ~determined.to_numpy()[:, None]]
    assert covered.mean() > 0.82


def test_a_change_equals_the_value_less_a_baseline_that_stays_constant():
    baseline = (3 * WALKS[1, :25]).round().repeat(8)
    truth = pd.DataFrame({"base": baseline, "value": baseline + COUNTS[1] - 20, "change": COUNTS[1] - 20.0})
    frame = insert_missing_values(truth).assign(subject=np.arange(25).repeat(8))
    frame.loc[frame["subject"] == 3, "base"] = np.nan
    complete = impute(frame.assign(base=baseline), "locf", id="subject", quiet=True)  # Its baseline is passed through.
    assert complete.attrs["constraints"] == ["value = change + base"]
    assert complete["change"].equals(complete["value"] - complete["base"])
    imputed = impute(frame, id="subject", quantiles=[0.9], quiet=True)
    assert imputed["base"].equals(truth["base"])
    assert imputed["change"].equals(imputed["value"] - imputed["base"])
    assert (imputed["change_q0.9"] == imputed["value_q0.9"] - imputed["base"])[frame["subject"] != 3].all()


def test_a_saved_model_keeps_its_constraints_in_a_short_table_and_real_releases_a_column(tmp_path):
    frame = pd.DataFrame({"a": PARTS[0], "b": PARTS[1], "t": PARTS[0] + PARTS[1]})
    impute(frame, "linear", save_model=tmp_path / "model", quiet=True)
    short = frame[:4].assign(a=[*PARTS[0, :2], np.nan, PARTS[0, 3]])
    assert impute(short, model=tmp_path / "model", quiet=True)["a"][2] == pytest.approx(PARTS[0, 2])
    released = impute(short, model=tmp_path / "model", kinds={"a": "real"}, quiet=True)
    assert released["a"][2] == pytest.approx(PARTS[0, [1, 3]].mean())
