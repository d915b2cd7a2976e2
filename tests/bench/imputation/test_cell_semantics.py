"""Censored, structurally empty and circular cells in values, quantiles, draws and the summary."""

import numpy as np
import pandas as pd
import pytest

from clwfbench.bench import SeriesImputer, impute

pytestmark = pytest.mark.usefixtures("few_rounds")
TIMES = pd.date_range("2024-05-01", periods=240, freq="h")


def make_censored_frame():
    truth = (10 + 7 * np.sin(np.arange(240) / 12) + np.random.default_rng(0).normal(0, 0.2, 240)).round(1)
    cells = np.where(truth < 5, "<5", np.where(truth > 15, ">15", truth.astype(str))).astype(object)
    cells[[19, 57, 75]] = ""  # Within a run of ">15", within a run of "<5", and between numbers.
    return pd.DataFrame({"time": TIMES, "level": cells}), truth


def test_gaps_between_censored_values_are_imputed_beyond_the_limit_and_near_it():
    frame, truth = make_censored_frame()
    imputed = impute(frame, quiet=True)
    above, below, between = imputed["level"][[19, 57, 75]].astype(float)
    assert 15 < above < 17.5 and 2.5 < below < 5
    assert between == pytest.approx(truth[75], abs=0.6)
    assert (
        imputed["level"].drop([19, 57, 75]).astype(str).isin(["<5", ">15"]).sum()
        == frame["level"].isin(["<5", ">15"]).sum()
    )
    assert imputed.attrs["columns"][0]["filled"] == 3


def test_censored_cells_that_are_declared_missing_stay_within_their_bounds():
    frame = make_censored_frame()[0]
    options = {"missing": ["<5", ">15"], "quiet": True}
    imputed = impute(frame, "linear", quantiles=[0.05, 0.95], **options).drop(columns="time").astype(float)
    draw = impute(frame, "linear", draws=1, **options)[0].astype({"level": float})
    for column in imputed["level"], imputed["level_q0.05"], imputed["level_q0.95"], draw["level"]:
        assert column[frame["level"] == "<5"].between(0, 5, inclusive="left").all()
        assert (column[frame["level"] == ">15"] > 15).all()
    assert (imputed["level_q0.05"] < imputed["level_q0.95"])[frame["level"] == "<5"].all()


def test_structurally_empty_cells_stay_empty_and_do_not_lengthen_a_gap():
    rng = np.random.default_rng(1)
    night_mask = (TIMES.hour < 6) | (TIMES.hour > 19)
    frame = pd.DataFrame(
        {"power": np.where(night_mask, np.nan, rng.uniform(1, 5, 240)), "air": rng.normal(size=240)}, TIMES
    )
    frame.iloc[[30, 60], 0] = np.nan  # At dawn, and at noon.
    imputed = impute(frame, quantiles=[0.9], longest_gap=2, quiet=True)
    for name in "power", "power_q0.9":
        assert imputed[name].isna().eq(night_mask).all()
    assert [imputed.attrs["columns"][0][key] for key in ("gaps", "filled", "longest")] == [2, 2, 1]
    assert SeriesImputer("locf").fit_transform(frame).notna().all(axis=None)


def test_clock_times_and_their_quantiles_wrap_around_midnight():
    minutes = np.random.default_rng(2).integers(-40, 40, 60) % 1440
    cells = np.array([f"{value // 60:02}:{value % 60:02}" for value in minutes], object)
    cells[29:32] = "23:40", "", "00:30"
    frame = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=60), "asleep": cells})
    row = impute(frame, "linear", quantiles=[0.05, 0.95], quiet=True).iloc[30]
    assert row["asleep"] == "00:05"
    assert "21:00" < row["asleep_q0.05"] < "24:00" and "00:05" < row["asleep_q0.95"] < "03:00"
