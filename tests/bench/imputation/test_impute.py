import pkgutil
import re
import sys

import numpy as np
import openpyxl
import pandas as pd
import pytest
from own_methods import WindowMean
from support import make_sensor_table
from typer.testing import CliRunner

from clwfbench.bench import impute
from clwfbench.bench.cli import app
from clwfbench.bench.results.records import Record, read_record

TINY = {"updates": 3, "samples": 5, "steps": 2, "blocks": 1}
pytestmark = pytest.mark.usefixtures("few_rounds")


def invoke_impute(*arguments):
    return CliRunner().invoke(app, ["impute", *map(str, arguments), "--device", "cpu"])


def test_101_rows_with_dates_text_and_a_skipped_hour(tmp_path):
    frame = make_sensor_table(102).drop(50).assign(note="=dry, calm")
    frame.to_csv(tmp_path / "in.csv", index=False, sep=";", decimal=",", date_format="%d.%m.%Y %H:%M")
    settings = [f"--set={key}={value}" for key, value in TINY.items()]
    options = ["--dates=day-first", "--quantile=0.05", "--quantile=0.95", *settings]
    result = invoke_impute(tmp_path / "in.csv", "-o", tmp_path / "out.csv", *options)
    assert result.exit_code == 0, result.output
    assert "linear interpolation" in result.stdout
    before, after = (pd.read_csv(tmp_path / name, sep=";", dtype=str) for name in ("in.csv", "out.csv"))
    assert list(after) == [*before, *(f"{name}_q{level}" for name in "abc" for level in (0.05, 0.95))]
    assert after.notna().all(axis=None)
    pd.testing.assert_frame_equal(after[list(before)].where(before.notna()), before)
    numbers = pd.read_csv(tmp_path / "out.csv", sep=";", decimal=",")
    assert ((numbers["a_q0.05"] <= numbers["a"]) & (numbers["a"] <= numbers["a_q0.95"])).all()
    assert numbers["a"].between(500, 2500).all()


def test_a_frame_keeps_its_index_order_and_other_columns():
    frame = make_sensor_table().assign(b=lambda f: f["b"] ** 2, count=3, site="x", empty=np.nan)
    frame = frame.set_index("time").sample(frac=1, random_state=0)
    before, imputed = frame.copy(), impute(frame, "linear")
    pd.testing.assert_frame_equal(frame, before)
    pd.testing.assert_frame_equal(imputed.where(frame.notna()), frame)
    expected = frame[["a", "b", "c"]].sort_index().interpolate(limit_direction="both")
    pd.testing.assert_frame_equal(imputed[["a", "b", "c"]].sort_index(), expected)
    assert [row["mae"] == pytest.approx(row["linear_mae"]) for row in imputed.attrs["held_out"]] == [True, True]


def test_overlapping_windows_leave_no_jumps():
    frame = pd.DataFrame({"ramp": np.arange(600.0), "gappy": np.arange(600.0)})
    frame.loc[200:400, "gappy"] = np.nan
    steps = np.diff(impute(frame, WindowMean, window=20, kinds={"gappy": "real"})["gappy"][220:380])
    assert steps.max() < 2  # Side by side, these windows would jump by 20.


def test_series_do_not_mix():
    frame = pd.DataFrame({"id": np.tile(np.arange(12), 30), "x": np.tile(np.arange(12) * 100.0, 30)})
    np.testing.assert_allclose(impute(frame.assign(x=frame["x"].mask(frame.index % 7 == 0)), "linear", id="id"), frame)


@pytest.mark.parametrize("method", ["clwf", "kriging"])
def test_constant_negative_and_wildly_scaled_columns(method):
    frame = make_sensor_table().assign(
        a=lambda f: f["a"] * 1e12, b=lambda f: f["b"] * 1e-9, d=lambda f: -f["c"], e=lambda f: 0 * f["c"] + 7
    )
    imputed = impute(frame, method, settings=TINY if method == "clwf" else {})
    np.testing.assert_allclose(imputed["e"], 7)
    for name in "abcd":
        assert ((imputed[name] - frame[name].mean()).abs() < 5 * frame[name].std()).all()


def test_one_feature_works_and_a_very_short_table_is_imputed_but_not_trained_on():
    assert impute(make_sensor_table(60)[["a"]], "clwf", settings=TINY).notna().all(axis=None)
    assert impute(make_sensor_table(10)).notna().all(axis=None)
    with pytest.raises(ValueError, match="needs 40"):
        impute(make_sensor_table(10), "clwf")


@pytest.mark.parametrize("method", ["auto", "clwf"])
def test_a_saved_model_imputes_alike_even_a_short_table_with_its_columns_reordered(tmp_path, method):
    frame, model = make_sensor_table(), tmp_path / "model"
    first = impute(frame, method, settings=TINY, save_model=model)
    pd.testing.assert_frame_equal(impute(frame, model=model), first)
    pd.testing.assert_frame_equal(impute(frame[["c", "time", "b", "a"]], model=model)[list(frame)], first)
    assert impute(frame[:5], model=model).notna().all(axis=None)
    for other, message in (frame.drop(columns="b"), "needs the column 'b'"), (frame[::2], "time steps of 3600 s"):
        with pytest.raises(ValueError, match=message):
            impute(other, model=model)


def test_a_model_file_cannot_name_code(tmp_path):
    (tmp_path / "model").write_bytes(
        Record(
            dict.fromkeys(["version", "settings", "features", "length", "step_seconds", "held_out"])
            | {"model": "own_methods:Noisy"}
        ).encode()
    )
    with pytest.raises(ValueError, match="name that class"):
        impute(make_sensor_table(), model=tmp_path / "model")


def test_no_file_is_overwritten_by_default_and_the_input_never(tmp_path):
    source, link, other = (tmp_path / name for name in ("in.csv", "link.csv", "other.csv"))
    make_sensor_table().to_csv(source, index=False)
    link.hardlink_to(source)
    other.write_text("mine")
    for arguments in (
        (source, "--overwrite"),
        (link, "--overwrite"),
        (other,),
        (tmp_path / "new.csv", "--save-model", source),
    ):
        assert invoke_impute(source, "--method", "mean", "-o", *arguments).exit_code == 2
    assert (source.read_text(), other.read_text()) == (make_sensor_table().to_csv(index=False), "mine")


@pytest.mark.parametrize("suffix", [".xlsx", ".parquet", ".npy"])
def test_other_formats_are_written(tmp_path, suffix):
    frame, out = make_sensor_table().rename(columns={"a": "=SUM(1)"}), tmp_path / f"out{suffix}"
    values = frame.iloc[:, 1:].to_numpy()
    frame.to_parquet(tmp_path / "in.parquet")
    np.save(tmp_path / "in.npy", values.reshape(10, 24, 3))
    assert (
        invoke_impute(
            tmp_path / ("in.npy" if suffix == ".npy" else "in.parquet"), "-o", out, "--method", "linear"
        ).exit_code
        == 0
    )
    read = {".xlsx": pd.read_excel, ".parquet": pd.read_parquet}.get(suffix)
    imputed = read(out).iloc[:, 1:].to_numpy() if read else np.load(out).reshape(-1, 3)
    assert np.isfinite(imputed).all()
    np.testing.assert_array_equal(imputed[np.isfinite(values)], values[np.isfinite(values)])
    if suffix == ".xlsx":
        assert openpyxl.load_workbook(out).active["B1"].data_type == "s"


def test_draws_flags_a_longest_gap_and_a_plot_through_the_command(tmp_path):
    frame = make_sensor_table()
    frame.loc[100:129, "a"] = np.nan
    frame.to_csv(tmp_path / "in.csv", index=False)
    options = "--draws=2 --flags --longest-gap=1d --kind=b=-4..4 --threads=1 --seed=3"
    result = invoke_impute(
        tmp_path / "in.csv", "-o", tmp_path / "out.csv", "--plot", tmp_path / "fill.png", *options.split()
    )
    assert result.exit_code == 0, result.output
    assert "-4..4" in result.stdout and "Left empty in 'a'" in result.stdout
    middle, first, second = (pd.read_csv(tmp_path / f"out{suffix}.csv") for suffix in ("", "_draw1", "_draw2"))
    for table in middle, first, second:
        assert table["a"][100:130].isna().all() and table["a"].isna().sum() < 35
        assert table["a_filled"].eq(frame["a"].isna() & table["a"].notna()).all()
    assert first["c"].ne(second["c"]).sum() > 0.8 * frame["c"].isna().sum()
    assert (tmp_path / "fill.png").read_bytes().startswith(b"\x89PNG")


def test_the_seed_decides_the_draws_and_the_callers_generator_is_left_alone():
    np.random.seed(5)
    first, again, other = (impute(make_sensor_table(), WindowMean, draws=1, seed=seed)[0] for seed in (1, 1, 2))
    assert np.random.random() == np.random.RandomState(5).random()
    assert first.equals(again) and not first.equals(other)


def test_draws_do_not_depend_on_the_signs_that_a_processor_gives_eigenvectors(monkeypatch):
    first, eigh = impute(make_sensor_table(), WindowMean, draws=1)[0], np.linalg.eigh
    monkeypatch.setattr(np.linalg, "eigh", lambda matrix: (eigh(matrix)[0], -eigh(matrix)[1]))
    pd.testing.assert_frame_equal(impute(make_sensor_table(), WindowMean, draws=1)[0], first)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kinds": {"aa": "whole"}}, "did you mean 'a'"),
        ({"kinds": {"a": "integer"}}, "'integer' is no kind"),
        ({"kinds": {"a": "5..1"}}, "hold no value"),
        ({"kinds": {"a": "constant"}}, "changes within a series"),
        ({"kinds": {"a": "angle"}}, "neither in 0..360"),
        ({"longest_gap": "soon"}, "steps or a duration"),
        ({"longest_gap": -3}, "steps or a duration"),
        ({"settings": {"ot": False}}, "--method names another"),
        ({"settings": {"train": "none", "updates": 5}}, "leaves out"),
        ({"plot": "fill.gif"}, "must end in"),
    ],
)
def test_a_bad_option_names_its_cause(options, message):
    with pytest.raises(ValueError, match=message):
        impute(make_sensor_table(), **options)


def test_a_column_with_one_value_is_named_with_its_count(capsys):
    frame = make_sensor_table(120).assign(v=np.where(np.arange(120) == 7, 4.5, np.nan))
    with pytest.raises(ValueError, match="'v' has only 1 of 120 values"):
        impute(frame[["time", "v"]])
    impute(frame, "linear", not_structural="v")
    assert "'v' has only 1 of 120 values" in capsys.readouterr().err


def test_an_auto_model_of_another_version_or_naming_a_class_is_refused(tmp_path):
    impute(make_sensor_table(60), save_model=tmp_path / "model")
    metadata = read_record(tmp_path / "model").metadata
    foreign = {"network": {"model": "own_methods:Noisy", "version": "1", "settings": {}}}
    for change, message in ({"version": "0"}, "holds version 0"), ({"trained": foreign}, "name that class"):
        (tmp_path / "model").write_bytes(Record(metadata | change).encode())
        with pytest.raises(ValueError, match=message):
            impute(make_sensor_table(60), model=tmp_path / "model")


@pytest.mark.parametrize(("first", "second"), [("sales", "indirect_sales"), ("x", "humidity_pct")])
def test_a_columns_name_does_not_change_its_values(first, second):
    values = np.tile([10.0, 300, np.nan, 10, 20, 310, 290, 15], 6) + np.arange(48) / 7
    values = values / 3.2 if first == "x" else values
    results = [impute(pd.DataFrame({name: values}), "linear", quantiles=[0.99], quiet=True) for name in (first, second)]
    np.testing.assert_array_equal(*results)
    assert results[1][second][2] == pytest.approx((values[1] + values[3]) / 2)


class Exits(WindowMean):
    def sample(self, given, count, seed):
        sys.exit(0)


class Raises(WindowMean):
    def fit(self, train, validation):
        raise ValueError("the method's own mistake")


@pytest.mark.parametrize(("method", "message"), [(Exits, r"called sys.exit\(0\)"), (Raises, "own mistake")])
def test_a_method_that_exits_or_raises_gives_an_error_with_its_traceback(tmp_path, monkeypatch, method, message):
    monkeypatch.setattr("own_methods.Broken", method, raising=False)
    make_sensor_table(60).to_csv(tmp_path / "in.csv", index=False)
    result = invoke_impute(tmp_path / "in.csv", "-o", tmp_path / "out.csv", "--method", "own_methods:Broken")
    assert result.exit_code == 1 and re.search(message, str(result.exception))
    assert [path.name for path in tmp_path.iterdir()] == ["in.csv"]


@pytest.mark.parametrize(
    "target", ["clwfbench.bench.imputation.result.ImputationResult.draw_values", "pathlib.Path.replace"]
)
def test_an_interrupt_leaves_no_output_and_the_rerun_succeeds(tmp_path, monkeypatch, target):
    make_sensor_table(60).to_csv(tmp_path / "in.csv", index=False)
    arguments = (tmp_path / "in.csv", "-o", tmp_path / "out.csv", "--draws=3", "--save-model", tmp_path / "model")
    original = pkgutil.resolve_name(target)

    def interrupt_at_second_draw(self, *arguments):
        if arguments[-1] in (1, tmp_path / "out_draw2.csv"):
            raise KeyboardInterrupt
        return original(self, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(target, interrupt_at_second_draw)
        assert invoke_impute(*arguments, "--method=linear").exit_code == 130
    assert [path.name for path in tmp_path.iterdir()] == ["in.csv"]
    assert invoke_impute(*arguments, "--method=linear").exit_code == 0
    assert len(list(tmp_path.iterdir())) == 6


def test_the_summary_is_printed_in_an_ascii_locale(tmp_path):
    make_sensor_table(60).rename(columns={"a": "température €"}).to_csv(tmp_path / "in.csv", index=False)
    arguments = ["impute", str(tmp_path / "in.csv"), "-o", str(tmp_path / "out.csv"), "--method=linear"]
    result = CliRunner(charset="ascii").invoke(app, arguments)
    assert result.exit_code == 0 and r"temp\xe9rature" in result.stdout
