"""One study from the command line to the browser."""

import shutil
import socket
import subprocess
from contextlib import contextmanager

import pandas as pd
import psutil
import pytest
from report_support import list_run_names, publish_in_process, query_database
from support import COMMAND, build_environment, make_sensor_table, run_cli

from clwfbench.bench import report

SPECIAL_FEATURE = "<img src=x> $\\frac$ =A1"
STUDY = """
methods = ["noisy", "linear"]
trials = 2
[[data]]
file = "sensors.csv"
[method.noisy]
use = "report_support:NoisyMean"
samples = 4
[sweep]
steps = [1, 3]
"""
CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
FILTER = "params.method = 'noisy' and params.trial = '1' and params.role = 'main'"


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """Run while the team's server is down, and then moved."""
    home = tmp_path_factory.mktemp("study")
    make_sensor_table().rename(columns={"a": SPECIAL_FEATURE}).to_csv(home / "sensors.csv", index=False)
    (home / "s.toml").write_text(STUDY)
    with socket.socket() as closed_socket:
        closed_socket.bind(("127.0.0.1", 0))
        address = f"http://user:secret@127.0.0.1:{closed_socket.getsockname()[1]}"
        process = run_cli("run", "s.toml", "--device", "cpu", cwd=home, MLFLOW_TRACKING_URI=address)
    assert process.returncode == 0, process.stderr
    assert "did not take the runs" in process.stderr and "secret" not in process.stderr
    assert sorted(path.name for path in home.iterdir()) == ["runs", "s.toml", "sensors.csv"]
    return (home / "runs/s").rename(tmp_path_factory.mktemp("100%? elsewhere") / "s")


@contextmanager
def serve_directory(directory, working_directory):
    command = [*COMMAND, "ui", str(directory)]
    with subprocess.Popen(
        command, cwd=working_directory, env=build_environment(), stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            yield next(word for word in server.stdout.readline().split() if word.startswith("http://127.0.0.1"))
            assert not psutil.Process(server.pid).children()
        finally:
            server.terminate()
        assert server.wait(10) == 0 and not list(working_directory.iterdir())


@pytest.fixture(scope="module")
def address(directory, tmp_path_factory):
    with serve_directory(directory, tmp_path_factory.mktemp("cwd")) as address:
        yield address


@pytest.fixture(scope="module")
def page():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not chromium:
        pytest.skip("Chromium is not installed")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=CHROMIUM_FLAGS)
        page = browser.new_page(viewport={"width": 1366, "height": 768}, reduced_motion="reduce")
        page.set_default_timeout(40_000)
        yield page
        browser.close()


def test_the_page_leads_with_the_users_method_and_has_all_its_files(directory, page):
    page.goto((directory / "report/index.html").as_uri())
    assert page.locator(".headline").first.inner_text().startswith("noisy has rank 2 of 2")
    assert "clwfbench run s.toml --device cpu" in page.locator("#commands").inner_text()
    widths = page.eval_on_selector_all("img", "images => images.map(image => image.naturalWidth)")
    assert len(widths) == len(list(directory.glob("report/*.png"))) == len(list(directory.glob("report/*.pdf"))) >= 9
    assert min(widths) > 500
    links = page.eval_on_selector_all("a:not([href^='#'])", "links => links.map(link => link.getAttribute('href'))")
    assert {"accuracy.csv", "accuracy.tex", "protocol.md"} <= set(links)
    assert all((directory / "report" / link).is_file() for link in links)


def test_a_long_table_keeps_its_headings_and_sorts_across_sections(page, tmp_path, monkeypatch):
    publish_in_process(monkeypatch)
    page.goto(report("published:tslib", out=tmp_path, metrics=["mae"]).page.as_uri())
    assert page.evaluate("document.documentElement.scrollWidth") <= 1366
    page.get_by_role("navigation").get_by_text("MAE on the test set").click()
    assert page.locator("#table-accuracy").bounding_box()["y"] == pytest.approx(0, abs=2)
    table = page.locator("#accuracy")
    heading = table.get_by_text("MAE", exact=True)
    top = heading.bounding_box()["y"]
    table.evaluate("table => table.parentElement.scrollTo(0, 2000)")
    assert heading.bounding_box()["y"] == pytest.approx(top, abs=1)
    heights = table.locator("tbody tr").evaluate_all("rows => rows.map(row => row.offsetHeight)")
    assert max(heights) < 1.3 * min(heights)

    def read_errors():
        return [float(text.rstrip("†")) for text in table.locator("td:last-child").all_text_contents()]

    original = read_errors()
    for expected in sorted(original), sorted(original, reverse=True), original:
        heading.click()
        assert read_errors() == expected
    page.locator("#table-accuracy input").fill("weather kriging")
    assert table.locator("tbody tr:visible").count() == 4


def test_mlflow_shows_a_run_with_its_metrics_and_figure_and_keeps_its_columns(directory, address, page):
    column = page.locator(".ag-header-cell").get_by_text("crps", exact=True)
    page.goto(address)
    column.wait_for()
    assert page.title() == "Runs - s in s - MLflow"
    assert not page.get_by_text("Which run performed best?").is_visible()
    page.get_by_test_id("search-box").fill(FILTER)
    page.keyboard.press("Enter")
    page.get_by_text("2 matching runs").wait_for()  # The run and its parent.
    page.locator(".ag-row button").first.click()
    page.get_by_text("noisy trial 1, sensors point 0.1", exact=True).click()
    mae = (
        pd.read_csv(directory / "results.csv")
        .query("method == 'noisy' and trial == 1 and role == 'main'")["mae"]
        .item()
    )
    page.get_by_text(str(mae)[:8]).first.wait_for()
    page.get_by_role("tab", name="Artifacts").click()
    page.get_by_text("imputation.png").first.click()
    page.wait_for_function("[...document.images].some(i => i.src.startsWith('blob:') && i.naturalWidth > 500)")
    page.goto(address.rpartition("/")[0] + "/#/experiments/1/runs")
    page.reload()
    column.wait_for()
    assert page.get_by_test_id("search-box").input_value() == FILTER


def test_mlflow_drops_another_directorys_filter_and_shows_sweeps_and_the_report(directory, address, page):
    page.goto(address.rpartition("/")[0] + "/health")
    key = 'MLflowLocalStorage-1.1-ExperimentPage-["1"]-ReactComponentState'
    page.evaluate("([key, searchFilter]) => localStorage.setItem(key, JSON.stringify({searchFilter}))", [key, FILTER])
    page.evaluate("localStorage.setItem('clwfbench.directory', 'another')")
    page.goto(address)
    page.get_by_text("noisy sweep, sensors point 0.1").click()
    assert "params.trial" in page.evaluate("localStorage.getItem('clwfbench.state.another')")
    page.get_by_text("crps_by_steps").first.wait_for()
    page.get_by_text("noisy trial 0, sensors point 0.1, 3 steps").first.wait_for()
    page.get_by_role("tab", name="Artifacts").click()
    page.get_by_text("sensors_point_0.1_seconds.png").first.wait_for()

    ((run_id,),) = query_database(
        directory,
        "select run_uuid from runs where name = 'report' and lifecycle_stage = 'active' and experiment_id = 1",
    )
    page.evaluate(f"location.hash = '/experiments/1/runs/{run_id}/artifacts/index.html'")
    frame = page.frame_locator("iframe")
    frame.get_by_role("navigation").get_by_text("Reproduction").click()
    assert "clwfbench run s.toml" in frame.locator("#commands").inner_text()
    assert frame.locator("a:not([href^='#'])").count() == 0


def test_a_sweep_is_a_curve_over_steps(directory):
    rows = pd.read_csv(directory / "results.csv").query("method == 'noisy'")
    curve = dict(query_database(directory, "select step, value from metrics where key = 'crps_by_steps'"))
    assert len(curve) == 3 and curve == pytest.approx(rows.groupby("steps")["crps"].mean().to_dict())


def test_a_later_command_sends_the_runs_to_a_server_once(directory, address, tmp_path, monkeypatch):
    """The directory's own server stands in for the team's, and gets a second experiment."""
    publish_in_process(monkeypatch)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", address.rpartition("/")[0])
    copy = shutil.copytree(directory, tmp_path / "s")
    for _ in range(2):
        report(copy)
    local_names = list_run_names(copy)
    assert list_run_names(directory, 2) == local_names
    assert len(local_names) == len(set(local_names)) == 12
    assert [
        path.name for path in directory.glob("mlartifacts/2/*/artifacts/*") if path.suffix in (".png", ".html")
    ] == ["index.html"]
