"""Tables as LaTeX floats, which need the packages booktabs and graphicx."""

import re
from collections.abc import Mapping, Sequence
from itertools import groupby

from clwfbench.reports.tables.formats import BEST, SECOND, Cell, ReportTable
from clwfbench.reports.text import escape_latex

MAX_FLOAT_ROWS = 30  # A float cannot break across pages.
MAX_COLUMN_CHARACTERS = 60  # A wider table spans both columns of a two-column paper.
MARKS = {"": "{}", BEST: r"\textbf{{{}}}", SECOND: r"\underline{{{}}}"}
PREAMBLE = [r"\documentclass{article}", r"\usepackage{amsmath,booktabs,graphicx}", r"\usepackage[margin=2cm]{geometry}"]


def _format_line(texts: Sequence[str]) -> str:
    return " & ".join(texts) + r" \\"


def _count_characters(table: ReportTable) -> int:
    columns = zip(table.columns, *table.rows, strict=True)
    return sum(2 + max(len(heading), *(len(cell.text) for cell in cells)) for (_, heading), *cells in columns)


def _format_sentence(text: str, sources: Mapping[str, str]) -> str:
    """Return `text` escaped, with the LaTeX source of each label that it mentions."""
    if not sources:
        return escape_latex(text)
    labels = "|".join(map(re.escape, sorted(sources, key=len, reverse=True)))
    pieces = re.split(rf"(?<![\w-])({labels})(?![\w-])", text)
    return "".join(f"{{{sources[piece]}}}" if index % 2 else escape_latex(piece) for index, piece in enumerate(pieces))


def _format_tabular(table: ReportTable, sections: list[list[list[Cell]]], sources: Mapping[str, str]) -> list[str]:
    def format_text(text: str) -> str:
        return f"{{{sources[text]}}}" if text in sources else escape_latex(text)

    alignment = "l" * table.label_count + "r" * (len(table.columns) - table.label_count)
    lines = [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule"]
    if table.groups:
        lines.append(
            _format_line([rf"\multicolumn{{{span}}}{{c}}{{{format_text(group)}}}" for group, span in table.groups])
        )
        end = 0
        for group, span in table.groups:
            end += span
            lines += [rf"\cmidrule(lr){{{end - span + 1}-{end}}}"] * bool(group)
    lines.append(_format_line([format_text(heading) for _, heading in table.columns]))
    for section in sections:
        lines.append(r"\midrule")
        lines += [_format_line([MARKS[cell.mark].format(format_text(cell.text)) for cell in row]) for row in section]
    return [*lines, r"\bottomrule", r"\end{tabular}"]


def as_latex(table: ReportTable, sources: Mapping[str, str] | None = None) -> str:
    """Return `table` as a float with a caption and the label `tab:NAME`. A long table continues in further floats.

    Args:
        table: The table.
        sources: LaTeX source that replaces a label, by its plain text.
    """
    sources = sources or {}
    notes = _format_sentence(" ".join(table.notes), sources)
    environment = "table*" if _count_characters(table) > MAX_COLUMN_CHARACTERS else "table"
    indexed_rows = [(index, row) for index, section in enumerate(table.all_sections) for row in section]
    lines = []
    for start in range(0, len(indexed_rows), MAX_FLOAT_ROWS):
        chunk = indexed_rows[start : start + MAX_FLOAT_ROWS]
        sections = [[row for _, row in section] for _, section in groupby(chunk, key=lambda pair: pair[0])]
        caption = _format_sentence(f"{table.title} (continued)." if start else f"{table.title}.", sources)
        label = f"tab:{table.name}" + (f":{start // MAX_FLOAT_ROWS + 1}" if start else "")
        lines += [rf"\begin{{{environment}}}[tbp]", r"\centering", rf"\caption{{{caption}}}", rf"\label{{{label}}}"]
        lines += [r"\smallskip\small", r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"]
        lines += _format_tabular(table, sections, sources)
        lines[-1] += "}"
        if table.notes and start + MAX_FLOAT_ROWS >= len(indexed_rows):
            lines.append(rf"\par\smallskip\parbox{{\linewidth}}{{\footnotesize {notes}}}")
        lines.append(rf"\end{{{environment}}}")
    return "\n".join([*lines, ""])


def format_latex_document(floats: Sequence[str]) -> str:
    """Return a complete document with `floats`, each a result of `as_latex`."""
    return "\n".join([*PREAMBLE, r"\begin{document}", "\\clearpage\n".join(floats) + r"\end{document}", ""])
