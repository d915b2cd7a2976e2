"""`report` on result directories: options, versions, merging, and what is rebuilt."""

import re
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from report_support import get_column, get_texts, publish_in_process
from support import make_sensor_table
from typer.testing import CliRunner

from clwfbench.bench import remove, report, run, samples
from clwfbench.bench.cli import app
from clwfbench.bench.publishing.loading import load_results
from clwfbench.bench.publishing.sources import resolve_results_path
from clwfbench.bench.results.store import Store
from clwfbench.datasets.core.errors import UserError
from clwfbench.reports.build import build_report
from clwfbench.reports.plots.registry import LEADERBOARD_PLOTS, TASK_PLOTS

STUDY = """
methods = ["noisy", "linear", "mean"]
trials = 2
keep_samples = true
[[data]]
file = "sensors.csv"
pattern = "block"
ratios = [0.3]
[method.noisy]
use = "report_support:NoisyMean"
samples = 4
[sweep]
steps = [1, 2]
samples = [2, 4]
[report]
methods = ["linear", "noisy"]
labels = { noisy = "Ours" }
"""
OPTIONS = {"device": "cpu", "track": False, "quiet": True}


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    home = tmp_path_factory.mktemp("template")
    make_sensor_table().to_csv(home / "sensors.csv", index=False)
    (home / "s.toml").write_text(STUDY)
    with pytest.MonkeyPatch.context() as monkeypatch:
        publish_in_process(monkeypatch)
        monkeypatch.chdir(home)
        run("s.toml", "out", **OPTIONS)
    return home


@pytest.fixture
def directory(template, tmp_path, monkeypatch):
    publish_in_process(monkeypatch)
    monkeypatch.chdir(shutil.copytree(template, tmp_path / "home"))
    return Path("out")


def get_table(output, name):
    return next(table for table in output.tables if table.name == name)


def list_methods(output):
    return list(get_column(get_table(output, "accuracy"), "Method"))


def test_the_studys_section_applies_until_an_option_replaces_it(directory):
    assert "| Ours |" in (directory / "report/accuracy.md").read_text("utf-8")
    assert list_methods(report(directory, track=False)) == ["linear", "Ours"]
    assert list_methods(report(directory, methods=["mean", "noisy"], labels={"mean": "M"}, track=False)) == [
        "M",
        "Ours",
    ]
    Path("paper.toml").write_text('[report]\nmethods = ["mean", "absent"]')
    output = report(directory, study="paper.toml", track=False)
    assert list_methods(output) == ["mean"] and "'absent'" in output.notices[0]
    assert list_methods(run("s.toml", directory, **OPTIONS).report) == ["linear", "Ours"]


def test_the_command_passes_its_options(directory):
    arguments = [
        "report",
        "out",
        "--no-track",
        "--methods",
        "mean, linear",
        "--datasets",
        "sensors",
        "--metrics",
        "rmse",
    ]
    result = CliRunner().invoke(app, [*arguments, "--label", "mean=latex:$a=b$", "--reference", "linear"])
    assert result.exit_code == 0, result.output
    assert (
        "Method & RMSE & RMSE" in (latex := (directory / "report/ablation.tex").read_text()) and "{$a=b$} & +" in latex
    )
    command = (directory / "report/protocol.md").read_text("utf-8").splitlines()[-1]
    (directory / "report/ablation.tex").unlink()
    CliRunner().invoke(app, [*shlex.split(command)[1:], "--no-track"])
    assert (directory / "report/ablation.tex").read_text() == latex
    for option, value, message in [
        ("--label", "mean", "NAME=TEXT"),
        ("--methods", "mean,mean", "listed twice"),
        ("--window", "999", "no test window 999"),
        ("--feature", "z", "no feature 'z'"),
        ("--plot", "stpes", "did you mean 'steps'"),
        ("--plot", "winner --methods linear", "cannot be drawn"),
        ("--plot-width", "0", "plot_width"),
    ]:
        result = CliRunner().invoke(app, ["report", "out", "--no-track", option, *value.split()])
        assert result.exit_code == 2 and message in result.output, result.output


def test_errors_by_feature_and_gap_length_recompute_from_the_samples(directory):
    rows = pd.read_csv(directory / "results.csv").query("method == 'linear'")
    records = []
    for row in rows.itertuples():
        arrays = Store(directory).get_record("tasks", row.task).arrays
        missing_mask = arrays["hidden"] | np.isnan(arrays["truth"])
        errors = np.abs(samples(directory, row.key)[0] - arrays["truth"]) / arrays["unit"]
        for window, step, feature in np.argwhere(arrays["target"]):
            text = "".join("x" if value else "." for value in missing_mask[window, :, feature])
            length = next(len(match[0]) for match in re.finditer("x+", text) if match.end() > step)
            records.append(("abc"[feature], 4 <= length <= 7, errors[window, step, feature]))
    expected = pd.DataFrame(records, columns=["feature", "is_medium", "error"])
    output = report(directory, track=False)
    by_feature = {
        name: cell.numbers[""]
        for name, cell in get_column(get_table(output, "by_feature"), "linear", "Feature").items()
    }
    assert by_feature == pytest.approx(expected.groupby("feature")["error"].mean().to_dict(), rel=1e-5)
    medium_errors = expected["error"][expected["is_medium"]]
    for metric, value in ("mae", medium_errors.mean()), ("rmse", np.sqrt((medium_errors**2).mean())):
        table = get_table(report(directory, metrics=[metric], track=False), "by_gap")
        assert get_column(table, "Gap length: 4–7")["linear"].numbers[""] == pytest.approx(value, rel=1e-5)


def test_each_plot_can_be_drawn_alone_at_column_width(template, tmp_path, monkeypatch):
    publish_in_process(monkeypatch, draw_plots=True)
    monkeypatch.setattr("clwfbench.reports.plots.registry.FILE_FORMATS", ("png",))
    page = (template / "out/report/index.html").read_bytes()
    kinds = [kind for kind in TASK_PLOTS if kind != "nfe"]  # The method has no network.
    paths = report(template / "out", out=tmp_path, plots=kinds).plot_paths
    paths += report("published:paper-steps", out=tmp_path, plots=["pm25_nfe"]).plot_paths
    paths += report("published:tslib", out=tmp_path, plots=["ranks", "leaderboard_ratios"]).plot_paths
    assert len(paths) == len(TASK_PLOTS) + len(LEADERBOARD_PLOTS) - 1 == len(list(tmp_path.glob("*.png")))
    for path in paths:
        with Image.open(path) as image:
            assert image.width / image.info["dpi"][0] == pytest.approx(3.3, abs=0.01)
    assert (template / "out/report/index.html").read_bytes() == page


def test_a_second_process_draws_the_same_plots(template, tmp_path, monkeypatch):
    publish_in_process(monkeypatch, draw_plots=True)
    monkeypatch.setattr("clwfbench.bench.publishing.assembly.MIN_PLOTS_A_PROCESS", 1)
    files = []
    for core_count in "1", "2":
        monkeypatch.setenv("OMP_NUM_THREADS", core_count)
        paths = report(template / "out", out=tmp_path / core_count, plots=["calibration", "by_gap"]).plot_paths
        files.append({path.name: path.read_bytes() for path in paths})
    assert len(files[0]) == 4 and files[0] == files[1]


def test_a_rerun_with_nothing_to_do_rebuilds_nothing(directory, monkeypatch):
    first = run("s.toml", directory, **OPTIONS).report
    with monkeypatch.context() as patch:
        patch.delattr("clwfbench.bench.api.report.run_in_subprocess")
        second = run("s.toml", directory, **OPTIONS).report
    assert (second.page, second.findings, second.headline) == (first.page, first.findings, first.headline)
    assert list(map(get_texts, second.tables)) == list(map(get_texts, first.tables))
    (directory / "report/cost.md").unlink()
    run("s.toml", directory, **OPTIONS)
    assert (directory / "report/cost.md").is_file()
    Path("s.toml").write_text(STUDY.replace("Ours", "Mine"))
    assert list_methods(run("s.toml", directory, **OPTIONS).report) == ["linear", "Mine"]
    for name in ".output.json", ".files.json":
        (directory / "report" / name).write_text("{")
    assert list_methods(run("s.toml", directory, **OPTIONS).report) == ["linear", "Mine"]


def test_a_report_shows_the_newest_version_of_a_method_unless_asked_for_all(directory, monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    source = "import numpy as np\nclass M:\n def fit(self, train, validation): pass\n"
    source += " def sample(self, given, count, seed): return np.nan_to_num(given, nan={})[None]\n"
    errors = []
    for value in 0, 100000, 0:  # The last edit reverts the second, and trains nothing.
        Path("edited.py").write_text(source.format(value))
        monkeypatch.delitem(sys.modules, "edited", raising=False)
        result = run("sensors.csv", "edits", methods=["edited:M"], trials=1, data={"pattern": "point"}, **OPTIONS)
        (row,) = get_table(result.report, "accuracy").rows
        assert (row[0].text, row[-2].numbers[""]) == ("edited:M", result.rows["mae"].item())
        errors.append(row[-2].numbers[""])
    sys.modules.pop("edited")
    assert errors[0] == errors[2] < errors[1]
    assert "1 row from older code versions of edited:M" in result.report.notices[0]
    assert len(list_methods(report("edits", all_versions=True, track=False))) == 2
    report("edits", out="merged")
    assert len(list_methods(report("merged"))) == 1


def test_a_failure_shows_its_traceback_and_an_emptied_directory_has_an_empty_report(directory):
    page = run("s.toml", "failed", methods=["noisy"], settings={"noisy.width": -1.0}, **OPTIONS).report.page
    (traceback,) = re.findall(r"<pre>(Traceback.*?)</pre>", page.read_text("utf-8"), re.DOTALL)
    assert "report_support.py" in traceback and r"negative &lt;b&gt;width \udc80" in traceback
    remove("failed", methods=["noisy"], track=False)
    assert "There are no results" in page.read_text("utf-8") and not list(page.parent.glob("*.tex"))


def test_the_protocol_describes_what_was_run(directory):
    protocol = (report(directory, track=False).page.parent / "protocol.md").read_text("utf-8")
    mask_hash = pd.read_csv(directory / "results.csv")["mask_hash"][0]
    for text in (
        "### Ours\n\nThe user's method.",
        "samples = 4, steps = 2, width = 1.0",
        mask_hash[:12],
        "| 0, 1 |",
        "numpy ",
    ):
        assert text in protocol
    assert "### mean" not in protocol and "Published figures" not in protocol
    files = report("published:tsi-bench", out="paper", methods=["csdi", "linear"], datasets=["italy-air"]).page.parent
    protocol, bibliography = ((files / name).read_text("utf-8") for name in ("protocol.md", "references.bib"))
    assert "Difference from its paper: The network is clwfbench's compact one" in protocol
    keys = set(re.findall(r"@\w+\{(\w+),", bibliography))
    assert keys == set(re.findall(r"@(\w+)[;\]]", protocol))
    assert {"tashiro2021csdi", "devito2008air", "zhang2026helix"} <= keys and "zhou2021informer" not in keys


def test_a_merged_directory_can_be_reported_again_with_or_without_its_sources(directory):
    Path("other").mkdir()
    rows = pd.read_csv(directory / "results.csv")
    rows.assign(dataset="zones", key="0", method=rows["method"].replace("linear", "renamed")).to_csv(
        "other/results.csv", index=False
    )
    first = report(directory, "other", out="merged")
    assert list_methods(first) == ["noisy", "renamed", "linear", "mean"]
    assert list_methods(report("merged", methods=["linear"])) == ["linear"]
    again = report("merged")
    assert again.page == first.page and list(map(get_texts, again.tables)) == list(map(get_texts, first.tables))
    shutil.rmtree(directory)
    alone = report("merged")
    assert get_texts(get_table(alone, "differences")) == get_texts(get_table(first, "differences"))
    assert "without test data" in alone.notices[0]


def test_rows_and_sums_alone_give_the_same_intervals(directory, tmp_path):
    for name in "results.csv", "report/sums.csv":
        shutil.copy(directory / name, tmp_path)
    tables = [build_report(load_results([path])[1], {}).content.tables for path in (directory, tmp_path)]
    whole, alone = (next(table for table in group if table.name == "differences").rows[0][3] for group in tables)
    assert "[" in whole.text and "§" not in whole.text and whole.numbers == pytest.approx(alone.numbers, rel=1e-4)
    (tmp_path / "sums.csv").write_text("key,windows\n0,1\n")
    with pytest.raises(UserError, match=r"sums\.csv is not as clwfbench wrote it"):
        load_results([tmp_path])


def test_a_users_own_file_is_never_replaced(directory):
    Path("paper").mkdir()
    Path("paper/references.bib").write_text("mine")
    with pytest.raises(UserError, match=r"references\.bib exists"):
        report(directory, out="paper")
    assert [(path.name, path.read_text()) for path in Path("paper").iterdir()] == [("references.bib", "mine")]


def test_a_users_rows_on_some_tasks_are_ranked_among_the_published_ones(directory):
    rows = load_results([resolve_results_path("published:tslib")])[0].query("method == 'linear' and dataset == 'etth2'")
    Path("mine").mkdir()
    rows = rows.assign(method="mine", config="mine", key=rows["key"] + "0", mae=1.01 * rows["mae"])
    rows.to_csv("mine/results.csv", index=False)
    output = report("mine", "published:tslib", out="merged")
    ranking = {row[0]: row for row in get_texts(output.tables[0])}
    assert list(ranking).index("mine") == list(ranking).index("linear") + 1
    assert (ranking["mine"][1], ranking["mine"][-1]) == ("4 of 4", "−1.0%")
    assert re.match(r"mine has rank \d+ of 10 on the 4 of 20 tasks .* weakest on ETTh2", output.headline[0])
    assert report("merged").headline == output.headline
    rows.assign(mask_hash="other").to_csv("mine/results.csv", index=False)
    with pytest.raises(UserError, match="different mask hashes"):
        report("mine", "published:tslib", out="merged")


def test_published_rows_show_the_stored_figure_and_say_that_window_cannot_act(directory):
    output = report("published:tables", window=3, datasets=["pm25"], methods=["clwf-plus"])
    stored = resolve_results_path("published:tables") / "pm25_imputation.png"
    assert (output.page.parent / stored.name).read_bytes() == stored.read_bytes()
    assert "Figure 2" in output.page.read_text("utf-8")
    assert "--window cannot act" in output.notices[0]
    assert "clwf-plus are of earlier method versions" in output.notices[1]
    assert "Code version: 2." in (output.page.parent / "protocol.md").read_text("utf-8")
    assert len(report("published:tables", methods=["linear"], datasets=["pm25"]).notices) == 1
