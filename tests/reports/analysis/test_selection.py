"""The options select, order and label the rows of every table."""

import json

import pandas as pd
import pytest
from report_support import get_column, get_tables, make_results, make_row

from clwfbench.bench.evaluation.metrics import METRIC_NAMES
from clwfbench.bench.results.rows import normalize_results
from clwfbench.reports.analysis.metrics import METRIC_DISPLAYS
from clwfbench.reports.analysis.selection import drop_absent_names, find_outdated_rows
from clwfbench.reports.build import build_report
from clwfbench.reports.errors import ReportError
from clwfbench.reports.options import ReportOptions

TASKS = [("pm25", "file", None), ("physionet", "point", 0.1), ("physionet", "point", 0.5), ("etth2", "block", 0.2)]
ROWS = [
    make_row(method, trial, mae + trial / 10, task, crps=10 - mae, steps=steps, role=role, nfe=steps)
    for task in TASKS
    for method, mae in {"clwf": 1, "csdi": 2, "kriging": 3, "linear": 4}.items()
    for trial in (0, 1)
    for steps, role in ((1, "sweep"), (4, "main"))
]


def read_report_text(**options):
    files = build_report(make_results(ROWS, **options), {}).files
    return {name: content.decode() for name, content in files.items() if name != "references.bib"}


def test_methods_and_data_sets_are_selected_and_ordered_in_every_file():
    options = {"methods": ["linear", "clwf"], "datasets": ["etth2", "physionet"]}
    for name, text in read_report_text(**options).items():
        assert not any(word in text for word in ("kriging", "| csdi", "PM2.5,", "PM2.5:")), name
    table = get_tables(make_results(ROWS, **options))["accuracy"]
    assert list(get_column(table, "Method"))[:2] == ["linear", "clwf"]
    assert [group for group, _ in table.groups[1:]] == [
        "ETTh2, block 20%",
        "PhysioNet, point 10%",
        "PhysioNet, point 50%",
    ]


def test_the_first_selected_metric_ranks_and_no_other_appears():
    results = make_results(ROWS, metrics=["coverage_90", "crps"])
    assert str(results.leaderboard.configurations[0]) == "linear"
    for name, text in read_report_text(metrics=["coverage_90", "crps"]).items():
        assert name == "protocol.md" or not any(word in text for word in ("MAE", "RMSE")), name
    assert "there is no ranking" in read_report_text(metrics=["coverage_90"])["index.html"]


def test_labels_replace_names_in_every_file():
    texts = read_report_text(labels={"kriging": "Gaussian process", "etth2": "Transformer 2", "crps": "Score"})
    for name, text in texts.items():
        assert name == "protocol.md" or not any(word in text for word in ("kriging", "ETTh2", "| CRPS")), name
    assert "| Transformer 2, block 20% | Gaussian process |" in texts["probabilistic.md"]


def test_the_reference_stays_when_the_selection_omits_it():
    table = get_tables(make_results(ROWS, methods=["linear"], reference="csdi"))["differences"]
    assert table.title.endswith("from csdi") and list(get_column(table, "Method")) == ["linear"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"methods": ["clfw"]}, "methods names 'clfw'.*did you mean 'clwf'"),
        ({"datasets": ["moon"]}, "datasets names 'moon'"),
        ({"metrics": ["MAE"]}, "metrics names 'MAE'.*did you mean 'mae'"),
        ({"reference": "x"}, "reference names 'x'"),
        ({"labels": {"x": "y"}}, "labels names 'x'"),
        ({"labels": {"csdi": "clwf"}}, "the same text 'clwf'"),
    ],
)
def test_an_invalid_option_is_an_error_that_names_it(options, message):
    with pytest.raises(ReportError, match=message):
        make_results(ROWS, **options)


def test_a_studys_options_survive_a_run_of_some_of_its_methods():
    options = ReportOptions(methods=["absent", "csdi"], reference="absent", labels={"absent": "A", "csdi": "C"})
    remaining, notices = drop_absent_names(options, normalize_results(pd.DataFrame(ROWS)))
    assert remaining == ReportOptions(methods=["csdi"], labels={"csdi": "C"})
    assert len(notices) == 3 and all("'absent'" in notice for notice in notices)


def test_every_built_in_metric_has_a_heading():
    assert set(METRIC_NAMES) <= METRIC_DISPLAYS.keys()


def test_the_newest_version_is_the_last_planned_or_else_the_last_created():
    def make_version(config, version, created_at, trial=0):
        return make_row("mine", trial, 1, config=config, key=config, code_version=version, created_at=created_at)

    rows = [make_version("a", "1", "2027-01-01"), make_version("b", "2", "2027-01-02"), make_row("linear", 0, 1)]
    rows += [make_version("c", "2", "2027-01-01T12"), make_version("b", "", "", trial=1), make_version("d", "", "")]
    frame = normalize_results(pd.DataFrame(rows))
    assert set(frame["config"][find_outdated_rows(frame)]) == {"a", "d"}
    assert set(frame["config"][find_outdated_rows(frame, {"a"})]) == {"b", "c", "d"}


def test_sample_counts_networks_and_hyperparameters_are_never_pooled():
    rows = [make_row("clwf", 0, 1), make_row("clwf", 0, 2, samples=5), make_row("csdi", 0, 3, network="compact")]
    rows += [make_row("csdi", 0, 4, network="paper", config="x"), make_row("gpvae", 0, 5)]
    rows += [make_row("gpvae", 0, 6, config="y", settings=json.dumps({"beta": 1}))]
    rows += [make_row("trees", 0, 7), make_row("trees", 0, 8, config="other-code")]
    assert list(map(str, make_results(rows).configurations)) == [
        *("clwf, 5 samples", "clwf, 50 samples", "csdi (network=compact)", "csdi (network=paper)"),
        *("gpvae", "gpvae (beta=1)", "trees [other-]", "trees [trees]"),
    ]


def test_another_window_length_or_training_pattern_is_a_task_of_its_own_without_published_figures():
    tasks = [("etth1-window192", "point", 0.25), ("etth1", "point (trained on block)", 0.25)]
    data_hash = make_row("mine", 0, 1, ("etth1", "point", 0.25))["data_hash"]
    table = get_tables(make_results([make_row("mine", 0, 1, task, data_hash=data_hash) for task in tasks]))["accuracy"]
    assert [group for group, _ in table.groups[1:]] == [
        "ETTh1, point 25% (trained on block)",
        "ETTh1 (window 192), point 25%",
    ]
    assert len(table.rows) == 1


def test_mixed_mask_hashes_are_rejected():
    with pytest.raises(ReportError, match="mask hashes"):
        make_results([make_row("clwf", 0, 1), make_row("csdi", 0, 1, mask_hash="b")])
