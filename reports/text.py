"""Phrases, and the escaping that keeps users' text literal in Markdown and LaTeX."""

import re
from collections.abc import Iterable
from functools import cache, lru_cache

MAX_LISTED_NAMES = 6
# pylatexenc leaves these as they are, or maps them to the text companion font, which minimal installations rasterize.
LATEX_OVERRIDES = {
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "\n": " ",
    "–": "--",
    "µ": r"$\mu$",
    "²": "$^2$",
    "³": "$^3$",
    "°": r"$^\circ$",
    "×": r"$\times$",
    "±": r"$\pm$",
    "−": "$-$",
    "†": r"$^\dagger$",
    "‡": r"$^\ddagger$",
}
# The characters whose pylatexenc replacement compiles in the default font encoding, without a package.
LATEX_SUPPORTED = re.compile("(?![«»ÐÞðþĄąĐđĘęĮįŉŊŋŲų])[ -~¡-žΑ-ΡΣ-Ωα-ω—‘’“”…←→∞≈≠≤≥]")


def format_count(count: int, noun: str) -> str:
    """Return `count` with `noun` in the singular or plural, such as "1 trial" or "5 trials"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def join_names(names: Iterable[object], limit: int = MAX_LISTED_NAMES) -> str:
    """Return "a, b and c". Names beyond `limit` are only counted."""
    texts = [str(name) for name in names]
    if len(texts) > limit:
        texts = [*texts[: limit - 1], f"{len(texts) - limit + 1} more"]
    return " and ".join(filter(None, [", ".join(texts[:-1]), *texts[-1:]]))


def encode_text(text: str) -> bytes:
    """Return `text` as UTF-8. A lone surrogate, as in some exception messages, is written as its escape sequence."""
    return text.encode("utf-8", "backslashreplace")


@lru_cache(maxsize=4096)
def escape_markdown(text: str) -> str:
    """Return `text` as one line of Markdown that renders literally."""
    return re.sub(r"[\\`*\[\]<>|&~$]|(?<!\w)_|_(?!\w)", r"\\\g<0>", " ".join(text.split()))


@cache
def _escape_latex_character(character: str) -> str:
    from pylatexenc.latexencode import unicode_to_latex

    if character in LATEX_OVERRIDES:
        return LATEX_OVERRIDES[character]
    if LATEX_SUPPORTED.match(character):
        escaped = unicode_to_latex(character, unknown_char_warning=False)
        if escaped.isascii():
            return escaped
    return f"(U+{ord(character):04X})"


def escape_latex(text: str) -> str:
    """Return `text` as LaTeX source. A character that pdfLaTeX has no glyph for is written as its code point.

    Example:
        >>> escape_latex("5% ± 1")
        '5\\\\% $\\\\pm$ 1'
    """
    return "".join(map(_escape_latex_character, text))


def convert_latex_to_text(source: str) -> str:
    """Return the LaTeX `source` of a label as plain text, for plots, Markdown and HTML."""
    from pylatexenc.latex2text import LatexNodes2Text

    return LatexNodes2Text().latex_to_text(source).strip()
