"""The results in the docs are what the committed rows give."""

import functools
import re

import pandas as pd
import pytest
from support import ROOT

from clwfbench.bench.publishing.loading import load_results
from clwfbench.bench.publishing.sources import list_published_directories, read_published_versions
from clwfbench.bench.results.rows import normalize_results
from clwfbench.bench.study import overrides, plan
from clwfbench.bench.study.loading import load_study
from clwfbench.bench.study.tasks import build_study_tasks
from clwfbench.reports.analysis.grouping import group_items
from clwfbench.reports.build import build_tables
from clwfbench.reports.tables.formats import as_markdown

RESULTS = ROOT / "docs" / "results"
DIRECTORIES = list_published_directories()
BASELINES = ["clwf", "csdi", "encoder", "gpvae", "pypots:SAITS", "trees"]
ADDED_METHODS = {"tsi-bench": BASELINES, "tslib": BASELINES}  # To a study's own.
PARTIAL_STUDIES = ("paper",)  # Only some of their methods and data sets have been run.
every_study = pytest.mark.parametrize("name", DIRECTORIES)


@functools.cache
def format_tables(directory):
    return {f"{table.name}.md": as_markdown(table) for table in build_tables(load_results([directory])[1])}


@every_study
def test_each_committed_table_equals_the_reports(name):
    paths = [path for path in DIRECTORIES[name].glob("*.md") if path.name != "README.md"]
    assert paths
    for path in paths:
        assert path.read_text("utf-8") == format_tables(DIRECTORIES[name])[path.name], path


@pytest.mark.parametrize("page", [ROOT / "README.md", RESULTS / "README.md"], ids=["README", "results"])
def test_quoted_lines_equal_the_reports(page):
    quotations = re.findall(r"<!-- from (\S+) -->\n((?:\|.*\n)+)", page.read_text("utf-8"))
    assert quotations
    for name, lines in quotations:
        path = RESULTS / name
        assert set(lines.splitlines()) <= set(format_tables(path.parent)[path.name].splitlines())


def test_the_documented_method_versions_are_those_that_reports_assume():
    section = (RESULTS / "README.md").read_text("utf-8").split("## Method versions")[1].split("\n## ")[0]
    rows = re.findall(r"^\| (`.*`) \| (\d+) \|", section, re.MULTILINE)
    documented = {name: version for names, version in rows for name in re.findall("`(.*?)`", names)}
    assert documented == read_published_versions()


@every_study
def test_the_rows_are_of_the_study_as_it_ships(data_dir, name):
    """Every row has the study's masks. Unless its method's version was raised since, it has its configuration too."""
    study = load_study(name, trials=1, methods=[*load_study(name).methods, *ADDED_METHODS.get(name, [])])
    planned = plan.plan_evaluations(
        build_study_tasks(study, data_dir), overrides.build_variants(study, {}), study, "cpu"
    )
    rows = load_results([DIRECTORIES[name]])[0].query("trial == 0")
    stored = dict(iter(rows.groupby(["method", "mask_hash"])))
    evaluations = group_items(planned, lambda item: (item.identity["method"], item.identity["mask_hash"]))
    assert stored.keys() <= evaluations.keys() if name in PARTIAL_STUDIES else stored.keys() == evaluations.keys()
    for key, group in stored.items():
        variant = evaluations[key][0].variant
        version = group["code_version"].iloc[0]
        if re.match(r"\d+", version)[0] == variant.spec.version:
            # The hash of a network's configuration covers its device and precision, which depend on the machine.
            columns = ["network", "steps", "settings", *([] if "precision" in variant.values else ["config"])]
            expected = normalize_results(pd.DataFrame([item.identity for item in evaluations[key]]))
            assert set(group[columns].itertuples(index=False)) == set(expected[columns].itertuples(index=False)), key
