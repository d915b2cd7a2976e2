"""The published figures equal those that were read from their sources, and every citation resolves."""

import tomllib

import pandas as pd
import pytest

from clwfbench.bench.evaluation.metrics import METRICS
from clwfbench.datasets.registry import DATASETS, PROTOCOLS
from clwfbench.methods.registry import is_builtin
from clwfbench.reports.published import read_resource, read_resource_rows
from clwfbench.reports.published.figures import load_published_figures
from clwfbench.reports.published.methods import format_bibliography

NAMES = {"beijing-air": "BeijingAir", "italy-air": "ItalyAir", "etth1-tsi": "ETTh1", "pedestrian": "Pedestrian"}
TASK_COLUMNS = ["dataset", "pattern", "ratio"]


def load_frame(*tables):
    figures = [figure for table in tables for figure in load_published_figures(table)]
    return pd.DataFrame([vars(figure) | {"value": figure.value} for figure in figures])


def group_errors(frame):
    """The MAE by method on each task, under the names of the reference."""
    patterns = frame["pattern"].str.removeprefix("tsi-").str.removesuffix("uence")
    frame = frame.assign(dataset=frame["dataset"].replace(NAMES), pattern=patterns, ratio=frame["ratio"].astype(float))
    frame = frame[frame["metric"].str.lower() == "mae"]
    return {task: group.set_index("method")["value"] for task, group in frame.groupby(TASK_COLUMNS)}


@pytest.fixture(scope="module")
def benchmarks(reference):
    return pd.read_csv(reference / "benchmarks_published.csv")


def test_tsi_benchs_figures_equal_the_reference(benchmarks):
    expected = group_errors(benchmarks.query("protocol == 'tsi-bench'"))
    actual = group_errors(load_frame("tsi_bench").query("method != 'HELIX'"))
    assert len(actual) == 19
    assert actual.keys() == {task for task in expected if task[0] != "PeMS"}  # That data set is not built in.
    for task, errors in actual.items():
        assert (errors.min(), errors.idxmin()) == (expected[task].min(), expected[task].idxmin())
        assert errors.to_dict() == expected[task][list({*errors.index, "SAITS", "CSDI"})].to_dict()


def test_helixs_figures_equal_the_reference_and_are_approximate(reference):
    expected = group_errors(pd.read_csv(reference / "helix_published.csv").query("method == 'HELIX'"))
    frame = load_frame("tsi_bench").query("method == 'HELIX'")
    assert len(frame) == 15 and frame["is_approximate"].all()
    actual = {task: errors.item() for task, errors in group_errors(frame).items()}
    assert actual == {task: errors.item() for task, errors in expected.items() if task[0] in NAMES.values()}


def test_tslibs_figures_equal_the_reference(benchmarks):
    frame = load_frame("tslib")
    for name, rows in benchmarks.query("protocol == 'tslib'").groupby("dataset"):
        expected = rows.pivot(index="method", columns="metric", values="value")[["MSE", "MAE"]]
        actual = frame[frame["dataset"] == name.lower()].pivot(index="method", columns="metric", values="value")[
            ["mse", "mae"]
        ]
        assert actual.to_numpy().tolist() == expected.loc[actual.index].to_numpy().tolist()
        assert actual.min().tolist() == expected.min().tolist()
    revised = benchmarks[(benchmarks["method"] == "CLWF") & benchmarks["source"].str.endswith("Table 2")]
    expected = {(float(row.ratio), row.metric.lower(), row.value) for row in revised.itertuples()}
    assert {
        (row.ratio, row.metric, row.value) for row in load_frame("accuracy").query("dataset == 'etth1'").itertuples()
    } == expected


def test_the_figures_on_pm25_and_physionet_equal_the_reference(reference):
    rows = pd.read_csv(reference / "published.csv").query("checked != 'second-hand'")
    expected = rows.melt(["dataset", "ratio", "method", "samples"], ["mae", "rmse"], "metric").fillna(0)
    frame = load_frame("accuracy", "single_sample", "rao_blackwell").query("protocol == 'csdi'")
    actual = frame.assign(metric=frame["metric"].str.removesuffix("_single"), samples=frame["sample_count"])
    assert set(actual[expected.columns].fillna(0).itertuples(index=False)) == set(expected.itertuples(index=False))


def test_each_figure_has_the_protocol_of_its_data_set():
    for row in read_resource_rows("figures.csv"):
        assert row["protocol"] == DATASETS[row["dataset"]].protocol
    assert {row["dataset"] for row in read_resource_rows("datasets.csv")} == DATASETS.keys()


def test_every_citation_has_an_entry_and_every_described_method_exists():
    methods = tomllib.loads(read_resource("methods.toml"))
    keys = {key for spec in (*DATASETS.values(), *PROTOCOLS.values(), *METRICS.values()) for key in spec.citations}
    keys |= {row["citation"] for row in read_resource_rows("sources.csv")}
    keys |= {key for group in methods["citations"].values() for key in group}
    assert format_bibliography(keys).count("\n}\n") == len(keys)
    assert all(
        map(is_builtin, [*methods["citations"], *(name for item in methods["deviation"] for name in item["methods"])])
    )
