"""No causal result depends on a later row."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from support import make_sensor_table
from typer.testing import CliRunner

from clwfbench.bench import SeriesImputer, impute
from clwfbench.bench.cli import app
from clwfbench.bench.imputation import causal

pytestmark = pytest.mark.usefixtures("few_rounds")


class BatchMean:
    """Returns the training mean plus the mean of all windows of a call, and so would leak through either."""

    def fit(self, train, validation):
        self.mean = np.nanmean(train.rows)

    def sample(self, given, count, seed):
        return np.where(np.isnan(given), self.mean + np.nan_to_num(given).mean(), given)[None]


def make_table(row_count, seed=0):
    """Columns with a daily cycle, an identity, a counter and an angle."""
    rng = np.random.default_rng(seed)
    day = np.sin(2 * np.pi * np.arange(row_count) / 24)
    noise = rng.normal(size=(4, row_count))
    columns = {"a": 10 + 4 * day + 0.2 * noise[0], "b": 20 + noise[1].cumsum(), "angle": 30 * noise[2] % 360}
    columns |= {"total": columns["a"] + columns["b"], "meter": np.abs(noise[3]).cumsum()}
    truth = pd.DataFrame(columns, pd.date_range("2024-01-01", periods=row_count, freq="h", name="time")).round(3)
    mask = rng.random(truth.shape) < 0.15
    mask[0] = False
    return truth, truth.mask(mask)


def change_rows(frame, later_mask):
    """Give the later rows other scales, signs, digits and gaps."""
    rng = np.random.default_rng(9)
    other = pd.DataFrame(rng.normal(-1e4, 1e5, frame.shape), frame.index, frame.columns).mask(
        rng.random(frame.shape) < 0.3
    )
    return frame.where(np.broadcast_to(~later_mask[:, None], frame.shape), other)


def test_changing_or_removing_later_rows_changes_no_earlier_value_quantile_or_draw():
    frame = make_table(90)[1]
    frame.iloc[66:75, 0] = np.nan  # This gap spans the change.
    changed = change_rows(frame, np.arange(90) >= 70)
    for other, options in (changed, {"quantiles": [0.1], "longest_gap": 6}), (frame[:70], {"draws": 1}):
        first, second = (np.squeeze(impute(table, causal=True, quiet=True, **options)) for table in (frame, other))
        np.testing.assert_allclose(second[:70], first[:70], rtol=1e-12)


def test_later_rows_of_one_series_do_not_reach_earlier_rows_of_another(monkeypatch):
    monkeypatch.setattr(causal, "get_chunk_size", lambda column_count: 40)
    frame = pd.concat([make_table(60, seed)[1][["a", "b", "angle"]] for seed in range(3)])
    later_mask = frame.index >= frame.index[50]
    first, second = (
        impute(table.assign(site=np.repeat(list("xyz"), 60)), id="site", causal=True, quantiles=[0.9], quiet=True)
        for table in (frame, change_rows(frame, later_mask))
    )
    pd.testing.assert_frame_equal(first[~later_mask], second[~later_mask], rtol=1e-12)


def test_a_trained_method_neither_trains_on_later_rows_nor_is_called_with_them():
    frame = make_table(140)[1][["a", "b"]]
    tables = (frame, change_rows(frame, np.arange(140) >= 120))
    first, second = (impute(table, BatchMean, causal=True, quiet=True) for table in tables)
    assert first[:120].equals(second[:120])
    assert "BatchMean" in first.attrs["columns"][0]["method"]


def test_causal_values_beat_locf_keep_identities_and_have_calibrated_intervals():
    truth, frame = make_table(380)
    imputed = impute(frame, causal=True, quantiles=[0.05, 0.95], quiet=True)[100:]
    truth, frame = truth[100:], frame[100:]
    assert (imputed["a"] - truth["a"]).abs().sum() < 0.4 * (frame["a"].ffill() - truth["a"]).abs().sum()
    np.testing.assert_allclose(imputed["total"], imputed["a"] + imputed["b"], atol=0.002)
    covered = truth["meter"].between(imputed["meter_q0.05"], imputed["meter_q0.95"])[frame["meter"].isna()]
    assert 0.8 < covered.mean() <= 0.99


def test_a_constraint_of_the_past_ends_where_a_value_violates_it():
    values = np.r_[np.tile([1.0, 2, 3], 20), -7.5 - np.arange(30) % 2]
    frame = pd.DataFrame({"x": values}).mask(np.isin(np.arange(90), [50, 62, 85])[:, None])
    assert impute(frame, causal=True, quiet=True)["x"][[62, 85]].between(-9, -7).all()


def test_the_command_leaves_cells_before_the_first_value_empty_and_says_so(tmp_path):
    (tmp_path / "in.csv").write_text("x,y\n,1.5\n2.5,\n,3.5\n9.5,4.5\n7.5,2.5\n")
    arguments = ["impute", str(tmp_path / "in.csv"), "-o", str(tmp_path / "out.csv"), "--causal", "--method=linear"]
    assert "Left empty in 'x', as no earlier row has a value: 1 cells" in CliRunner().invoke(app, arguments).stdout
    assert (tmp_path / "out.csv").read_text() == "x,y\n,1.5\n2.5,1.5\n2.5,3.5\n9.5,4.5\n7.5,2.5\n"


@pytest.mark.parametrize("to_input", [lambda frame: frame, pd.DataFrame.to_numpy], ids=["dated", "array"])
def test_the_transformer_looks_ahead_neither_in_fit_nor_in_transform(to_input):
    frame = make_table(70)[1][["a", "b"]]
    frame.iloc[40:42, 0] = np.nan
    changed = change_rows(frame, np.arange(70) >= 55)
    first, second = (np.asarray(SeriesImputer().fit_transform(to_input(table))) for table in (frame, changed))
    np.testing.assert_array_equal(first[:55], second[:55])
    imputer = SeriesImputer().fit(to_input(frame[:40]))
    first, second = (np.asarray(imputer.transform(to_input(table[40:]))) for table in (frame, changed))
    np.testing.assert_array_equal(first[:15], second[:15])
    continued = np.asarray(SeriesImputer("locf").fit(to_input(frame[:40])).transform(to_input(frame[40:])))
    np.testing.assert_array_equal(continued, frame.ffill()[40:])


def test_the_transformer_passes_through_a_pipeline():
    frame = make_sensor_table(120).set_index("time")
    target = np.sin(np.arange(len(frame)) / 5)
    pipeline = clone(make_pipeline(SeriesImputer(), Ridge())).fit(frame[:80], target[:80])
    assert pickle.loads(pickle.dumps(pipeline)).score(frame[80:], target[80:]) > 0.97


def test_the_transformer_uses_both_sides_of_a_gap_on_request():
    frame = make_sensor_table()[["a", "c"]]
    imputer = SeriesImputer("linear", causal=False).set_output(transform="pandas").fit(frame.to_numpy())
    imputed = imputer.transform(frame.to_numpy())
    assert list(imputed) == ["x0", "x1"]
    np.testing.assert_allclose(imputed, frame.interpolate(limit_direction="both"))
    assert imputer.transform(np.array([[1500.5, np.nan]]))["x1"][0] == pytest.approx(frame["c"].median(), abs=0.1)
