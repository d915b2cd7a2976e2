"""`auto` on tables whose masked values are known."""

import numpy as np
import pandas as pd
import pytest

from clwfbench.bench import impute
from clwfbench.methods.ensemble import boosting, holdout, prediction
from clwfbench.methods.ensemble.members import MemberPolicy

UNTRAINED = {"settings": {"train": "none"}, "quiet": True}
INTERVAL_LEVELS = [0.05, 0.95]


def make_hourly_frame(**columns):
    frame = pd.DataFrame(columns)
    return frame.set_index(pd.date_range("2024-01-01", periods=len(frame), freq="h", name="time"))


def insert_missing_values(truth, longest, seed=0):
    rng, masked = np.random.default_rng(seed), np.zeros(truth.shape, bool)
    for column in masked.T:
        while column.mean() < 0.12:
            start = rng.integers(len(column))
            column[start : start + rng.integers(1, longest + 1)] = True
    return truth.mask(masked)


def compute_error_ratios(truth, observed, imputed):
    line = observed.interpolate(limit_direction="both")
    return (imputed[list(truth)] - truth).abs().sum() / (line - truth).abs().sum()


def compute_coverage(truth, observed, imputed):
    inside = {name: truth[name].between(imputed[f"{name}_q0.05"], imputed[f"{name}_q0.95"]) for name in truth}
    return pd.DataFrame(inside).to_numpy()[observed.isna()].mean()


@pytest.fixture(scope="module")
def edge_case_table():
    rng, t = np.random.default_rng(1), np.arange(2400)
    day, noise = np.sin(2 * np.pi * t / 24), rng.normal(size=(6, len(t)))
    truth = make_hourly_frame(
        meter=7e4 + rng.gamma(4, 1 + 0.8 * day).cumsum(),
        growth=np.exp(t / 600 + 0.002 * noise[0].cumsum()),
        shift=3 * day + 0.3 * noise[1] + 500 * (t > 2100),
        spiky=10 + 4 * day + 0.3 * noise[2],
        sun=(600 * day * (1 + 0.1 * noise[3])).clip(min=0) * (day > 0.01),
        visits=rng.poisson(4 + 3 * day).astype(float),
        gear=rng.choice([1.0, 2.5, 7.0], 60).repeat(40),
        damp=(92 + 10 * day + 2 * noise[4]).clip(max=100),
        tiny=1e-12 * (5 + day + 0.1 * noise[5]),
    )
    observed = insert_missing_values(truth, 8)
    observed.loc[observed.index[observed["spiky"].isna().to_numpy().argmax() - 1], "spiky"] = 3e7
    truth["spiky"] = observed["spiky"].fillna(truth["spiky"])
    return truth, observed, impute(observed, quantiles=INTERVAL_LEVELS, **UNTRAINED)


def test_trends_shifts_and_outliers_do_no_harm_and_seasonality_is_used(edge_case_table):
    truth, observed, imputed = edge_case_table
    ratios = compute_error_ratios(*edge_case_table)
    assert ratios.max() < 1.1
    assert ratios[["meter", "sun", "tiny"]].max() < 0.7
    assert (imputed["spiky"] - truth["spiky"]).abs().max() < 2  # Though the spike is the end of a gap.
    assert imputed["spiky"].max() == observed["spiky"].max()


def test_values_and_intervals_satisfy_their_columns_constraints(edge_case_table):
    truth, _, imputed = edge_case_table
    for suffix in "", "_q0.05", "_q0.95":
        assert imputed[f"meter{suffix}"].is_monotonic_increasing
        assert imputed[f"damp{suffix}"].max() == 100
        assert set(imputed[f"gear{suffix}"]) == {1, 2.5, 7}
        assert (imputed[f"visits{suffix}"] % 1 == 0).all() and imputed[f"visits{suffix}"].min() == 0
        assert (imputed[f"sun{suffix}"][truth["sun"] == 0] == 0).all()


def test_prediction_intervals_have_90_percent_coverage(edge_case_table):
    truth, observed, imputed = edge_case_table
    smooth = ["meter", "growth", "shift", "spiky", "tiny"]
    assert 0.85 < compute_coverage(truth[smooth], observed[smooth], imputed) < 0.95


@pytest.mark.parametrize("longest", [1, 60])
def test_related_random_walks_reach_the_closed_form(longest):
    """With correlation r, the other walk leaves sqrt(1 - r²) of a line's error, in gaps of any length."""
    steps = np.random.default_rng(2).multivariate_normal([0, 0], [[1, 0.96], [0.96, 1]], 12_000)
    truth = make_hourly_frame(a=steps[:, 0].cumsum(), b=1e3 * steps[:, 1].cumsum())
    observed = insert_missing_values(truth[["a"]], longest).assign(b=truth["b"])
    imputed = impute(observed, quantiles=INTERVAL_LEVELS, **UNTRAINED)
    assert compute_error_ratios(truth, observed, imputed)["a"] == pytest.approx(0.28, abs=0.06)
    assert 0.83 < compute_coverage(truth, observed, imputed) < 0.96
    actual, (printed, _) = (imputed["a"] - truth["a"])[observed["a"].isna()].abs().mean(), imputed.attrs["columns"]
    assert printed["mae"] == pytest.approx(actual, rel=0.25)


def test_a_short_table_of_random_walks_stays_near_linear_interpolation_and_is_flagged():
    truth = pd.DataFrame(np.random.default_rng(3).normal(size=(60, 6)).cumsum(axis=0), columns=list("abcdef"))
    observed = insert_missing_values(truth, 2)
    imputed = impute(observed, quiet=True)
    assert compute_error_ratios(truth, observed, imputed).max() < 1.15
    assert all(row["few"] for row in imputed.attrs["columns"])


def test_the_test_cells_are_held_out_from_fitting(monkeypatch):
    observed = insert_missing_values(make_hourly_frame(a=np.sin(np.arange(400) / 3), b=np.cos(np.arange(400) / 3)), 3)
    before, run = impute(observed, **UNTRAINED), holdout.HoldoutEvaluation.evaluate_rounds

    def corrupt_test_cells(self, *arguments):
        run(self, *arguments)
        for cells in self.cells.values():
            cells["ground_truth"][cells["is_test"]] += 50

    monkeypatch.setattr(holdout.HoldoutEvaluation, "evaluate_rounds", corrupt_test_cells)
    after = impute(observed, **UNTRAINED)
    assert after.equals(before)
    assert all(row["mae"] == pytest.approx(50, abs=1) for row in after.attrs["columns"])


def make_meter_table(start, stop):
    rng, t = np.random.default_rng(start), np.arange(start, stop)
    return make_hourly_frame(
        meter=9e4 + 2 * t + rng.random(len(t)), temp=12 + 5 * np.sin(2 * np.pi * t / 24) + rng.random(len(t))
    )


@pytest.mark.parametrize("method", ["auto", "kriging"])
def test_a_week_long_gap_and_the_next_month_with_a_saved_model(tmp_path, method):
    truth, model = make_meter_table(0, 1440), tmp_path / "model"
    observed = truth.copy()
    observed.iloc[700:868, 0] = observed.iloc[300:468, 1] = np.nan
    errors = (impute(observed, method, save_model=model, quiet=True) - truth).abs().max()
    assert errors["meter"] < 2
    assert errors["temp"] < 1.5 or method != "auto"
    truth = make_meter_table(4800, 5520) + np.array([0, 30])
    observed = insert_missing_values(truth, 4)
    imputed = impute(observed, model=model, quiet=True)
    assert compute_error_ratios(truth, observed, imputed).max() < 1.15
    assert [row["filled"] for row in imputed.attrs["columns"]] == observed.isna().sum().tolist()


def test_the_rows_before_a_late_sensor_are_reported_and_have_wide_intervals(capsys):
    rng = np.random.default_rng(4)
    observed = make_hourly_frame(early=rng.normal(size=1500), late=50 + rng.normal(size=1500).cumsum())
    observed.iloc[:1200, 1] = np.nan
    imputed = impute(observed, quantiles=INTERVAL_LEVELS, settings={"train": "none"})
    assert "'late': 1,200 steps before its first value, 2024-01-01 00:00:00 to" in capsys.readouterr().err
    widths = (imputed["late_q0.95"] - imputed["late_q0.05"]).to_numpy()
    exact = 3.29 * np.sqrt([1200, 100])  # Of a random walk.
    assert (widths[[0, 1100]] > exact / 3).all() and (widths[[0, 1100]] < exact * 3).all()


def test_an_angle_is_imputed_across_north():
    observed = make_hourly_frame(x=(np.random.default_rng(5).normal(0, 4, 200) % 360).round(1))
    observed.iloc[49:53, 0] = [355, np.nan, np.nan, 4]
    assert impute(observed, "linear", quiet=True)["x"].iloc[50:52].tolist() == pytest.approx([358, 1])
    assert (np.abs((impute(observed, quiet=True)["x"] + 180) % 360 - 180) < 15).all()
    assert impute(observed, "linear", kinds={"x": "not-angle"}, quiet=True)["x"].iloc[50] == pytest.approx(238)


def test_a_column_that_is_constant_in_each_series_stays_constant_and_is_not_scored():
    rng, stay = np.random.default_rng(6), np.arange(20).repeat(30)
    truth = pd.DataFrame({"weight": rng.uniform(50, 100, 20)[stay], "pulse": rng.normal(80, 5, 600)})
    observed = insert_missing_values(truth, 3).assign(stay=stay)
    observed.loc[stay == 4, "weight"] = np.nan
    for imputed in impute(observed, id="stay", quiet=True), *impute(observed, id="stay", draws=2, quiet=True):
        assert imputed.groupby("stay")["weight"].nunique().eq(1).all()
        assert imputed["weight"][stay != 4].equals(truth["weight"][stay != 4])
        weight, pulse = imputed.attrs["columns"]
        assert weight["targets"] == 0 < pulse["targets"]
        assert min(row["mae"] for row in imputed.attrs["held_out"]) > 0.6  # Noise has 0.8.


def test_draws_have_the_variance_and_correlation_of_a_brownian_bridge():
    steps = np.random.default_rng(7).multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]], 3000)
    observed = pd.DataFrame(steps.cumsum(axis=0), columns=["a", "b"])
    observed[np.arange(3000) % 100 // 9 == 5] = np.nan
    draws = np.array(impute(observed, draws=20, **UNTRAINED))
    middles = draws[:, 49::100] - draws[:, 49::100].mean(axis=0)
    assert middles.std() == pytest.approx(np.sqrt(2.5), rel=0.2)  # A Brownian bridge over ten steps.
    assert np.corrcoef(middles.reshape(-1, 2).T)[0, 1] == pytest.approx(0.8, abs=0.15)
    assert (draws[:, 50::100] - draws[:, 49::100]).std() == pytest.approx(1, rel=0.25)


@pytest.mark.parametrize("method", ["linear", "locf"])
def test_a_large_table_is_imputed_in_chunks_as_pandas_imputes_it_whole(monkeypatch, method):
    monkeypatch.setattr(prediction, "MAX_CHUNK_CELLS", 1)
    monkeypatch.setattr(prediction, "MIN_CHUNK_ROWS", 160)
    monkeypatch.setattr(holdout, "MAX_EXCERPT_CELLS", 1)
    monkeypatch.setattr(holdout, "MIN_EXCERPT_ROWS", 160)
    observed = insert_missing_values(
        pd.DataFrame(np.random.default_rng(8).normal(size=(1000, 2)), columns=["a", "b"]), 5
    )
    observed.iloc[200:700, 0] = observed.iloc[:400, 1] = np.nan
    expected = observed.interpolate(limit_direction="both") if method == "linear" else observed.ffill().bfill()
    pd.testing.assert_frame_equal(impute(observed, method, quiet=True), expected)


def test_means_of_repeated_rows_do_not_become_categories():
    rng = np.random.default_rng(9)
    observed = insert_missing_values(make_hourly_frame(on=rng.integers(0, 2, 200), visits=rng.poisson(20, 200)), 3)
    observed = pd.concat([observed, observed.sample(frac=1, random_state=0)[:60].set_axis(observed.index[:60])])
    imputed = impute(observed, "linear", repeated="mean", quiet=True).iloc[60:200]
    assert set(imputed["on"]) == {0, 1} and (imputed["visits"] % 1 == 0).all()


def test_quantiles_of_rain_stay_near_the_observed_maximum():
    rng = np.random.default_rng(10)
    wet = np.convolve(rng.random(3000) < 0.02, np.ones(6), "same") > 0
    observed = insert_missing_values(make_hourly_frame(rain=(wet * rng.exponential(1, 3000)).round(1)), 8)
    assert impute(observed, quantiles=[0.99], **UNTRAINED)["rain_q0.99"].max() < 3 * observed["rain"].max()


def test_rare_long_gaps_inherit_the_weights_of_short_ones():
    rng, ratios = np.random.default_rng(11), []
    for _ in range(4):
        truth = pd.DataFrame(rng.multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]], 700).cumsum(axis=0))
        observed = insert_missing_values(truth[[0]], 3).join(truth[1])
        observed.iloc[300:420, 0] = np.nan
        cells = slice(299, 421)
        ratios.append(compute_error_ratios(truth[cells], observed[cells], impute(observed, **UNTRAINED)[cells])[0])
    assert np.mean(ratios) < 0.75  # The closed form is 0.6.


def test_boosted_trees_learn_a_nonlinear_relation_and_are_kept_by_a_saved_model(tmp_path, monkeypatch):
    monkeypatch.setattr(MemberPolicy, "select_members", lambda *arguments: {})
    monkeypatch.setattr(holdout, "MAX_ROUNDS", 8)
    monkeypatch.setattr(boosting, "MIN_TRAINING_CELLS", 1000)
    monkeypatch.setattr(boosting, "BOOSTING_ROUNDS", 40)
    wind = np.random.default_rng(12).normal(size=3000)
    truth = make_hourly_frame(wind=wind, power=np.abs(wind) - 5)  # They are uncorrelated.
    observed = insert_missing_values(truth[["power"]], 1).assign(wind=wind)
    imputed = impute(observed, save_model=tmp_path / "model", quiet=True)
    error = (imputed["power"] - truth["power"])[observed["power"].isna()].abs().mean()
    assert error < 0.2  # The best constant has 0.47.
    assert imputed.attrs["columns"][0]["mae"] == pytest.approx(error, rel=0.3)
    assert "trees" in imputed.attrs["columns"][0]["method"]
    assert impute(observed, model=tmp_path / "model", quiet=True).equals(imputed)
