"""Users' text stays literal in each format, and the LaTeX compiles inside a paper."""

import io
import re
import shutil
import subprocess

import pandas as pd
import pytest
from report_support import SPECIAL_TEXT, get_tables, make_results, make_row

from clwfbench.bench.results.rows import decode_rows, normalize_results
from clwfbench.reports.build import build_report
from clwfbench.reports.csv_format import encode_csv
from clwfbench.reports.output import ReportOutput
from clwfbench.reports.tables.latex import as_latex
from clwfbench.reports.text import escape_latex

LABELS = {"clwf": r"latex:\textsc{Flow} ($\sigma_0=1$)", "csbi": r"$\alpha$ & 5%"}
needs_latex = pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")


@pytest.fixture(scope="module")
def report():
    rows = [
        make_row(SPECIAL_TEXT, 0, 1, (SPECIAL_TEXT, "file", None), steps=1),
        make_row("csbi", 0, 3, network="compact"),
    ]
    rows += [make_row("clwf", 0, 2), make_row("csdi", 0, None, status="failed", error=SPECIAL_TEXT)]
    return build_report(make_results(rows, labels=LABELS, reference="clwf"), {})


def run_program(directory, *command):
    process = subprocess.run(command, cwd=directory, capture_output=True, stdin=subprocess.DEVNULL)
    output = process.stdout.decode(errors="replace")
    assert process.returncode == 0, output[-1500:]
    return output


def test_users_text_stays_literal(report, tmp_path):
    content = report.content
    notebook_html = ReportOutput(tmp_path, content.tables, main_table_names=report.main_table_names)._repr_html_()
    for html in report.files["index.html"].decode(), notebook_html:
        assert "=1+1 <b>" not in html
        assert "=1+1 &lt;b&gt;&amp;amp; 50%" in html
    assert r"\<b\>" in report.files["accuracy.md"].decode()
    assert r"\<b\>" in report.files["protocol.md"].decode()
    assert "'" + SPECIAL_TEXT in list(pd.read_csv(io.BytesIO(report.files["accuracy.csv"]))["Method"])


def test_a_label_is_text_unless_it_is_marked_as_latex(report):
    latex = report.files["accuracy.tex"].decode()
    assert r"{\textsc{Flow} ($\sigma_0=1$)} &" in latex
    assert r"\$" in latex and r"\& 5\%" in latex and r"$\alpha$" not in latex
    assert r"\caption{Change relative to {\textsc{Flow}" in report.files["ablation.tex"].decode()
    assert "| Flow (σ_0=1) |" in report.files["accuracy.md"].decode()


@needs_latex
def test_the_document_with_all_tables_compiles(report, tmp_path):
    (tmp_path / "tables.tex").write_bytes(report.files["tables.tex"])
    run_program(tmp_path, "pdflatex", "-halt-on-error", "tables.tex")


@needs_latex
def test_tables_and_references_go_into_a_two_column_paper_unedited(report, tmp_path):
    names = [table.name for table in report.content.tables]
    for name in (*(f"{name}.tex" for name in names), "references.bib"):
        (tmp_path / name).write_bytes(report.files[name])
    keys = set(re.findall(r"@(\w+)[;\]]", report.files["protocol.md"].decode()))
    all_characters = " ".join(escape_latex(chr(code)) for code in (*range(0x400), *range(0x2010, 0x2270)))
    body = "".join(rf"\input{{{name}}} \ref{{tab:{name}}}" for name in names) + rf"\cite{{{','.join(keys)}}}"
    preamble = r"\documentclass[twocolumn]{article}\usepackage{booktabs,graphicx}\begin{document}\raggedright "
    ending = r"\bibliographystyle{plain}\bibliography{references}\end{document}"
    (tmp_path / "paper.tex").write_text(f"{preamble}{body}\n\n{all_characters}\n{ending}")
    run_program(tmp_path, "pdflatex", "-halt-on-error", "-draftmode", "paper.tex")
    assert "Warning" not in run_program(tmp_path, "bibtex", "paper")
    log = run_program(tmp_path, "pdflatex", "-halt-on-error", "-draftmode", "paper.tex")
    assert not re.search("Reference `|multiply defined|Overfull", log)
    assert keys and set(re.findall(r"\\bibitem\{(\w+)", (tmp_path / "paper.bbl").read_text())) == keys


def test_a_long_latex_table_continues_in_further_floats_and_loses_no_row():
    rows = [make_row("mine", 0, 1.0, ("etth2", "block", index / 100)) for index in range(1, 71)]
    floats = as_latex(get_tables(make_results(rows))["accuracy"]).split(r"\begin{table")[1:]
    assert [source.count("& mine &") for source in floats] == [30, 30, 10]
    assert ["In z units" in source for source in floats] == [False, False, True]
    assert [re.findall(r"\\label\{(.*)\}", source) for source in floats] == [
        ["tab:accuracy"],
        ["tab:accuracy:2"],
        ["tab:accuracy:3"],
    ]


def test_rows_come_back_from_csv_unchanged():
    rows = normalize_results(pd.DataFrame([make_row(name, 0, 0.1 + 0.2) for name in ("=a", "'=a", "NA", "007", "-")]))
    pd.testing.assert_frame_equal(decode_rows(encode_csv(rows)), rows, check_exact=True)
