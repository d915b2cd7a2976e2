"""Error values that others have published. None was rerun."""

from dataclasses import dataclass
from functools import cache

from clwfbench.reports.published import read_resource_rows


@dataclass(frozen=True)
class PublishedSource:
    """Where published figures were read. `citation` is a key of references.bib."""

    citation: str
    description: str


@dataclass(frozen=True)
class PublishedFigure:
    """One row of figures.csv.

    Attributes:
        ratio: The missing ratio. None for a pattern without one, and for a mean over a benchmark's ratios.
        text: The value with the digits that its authors printed.
        is_approximate: Whether the authors' masks have the rate of ours, but not the same cells.
    """

    protocol: str
    dataset: str
    pattern: str
    ratio: float | None
    table: str
    method: str
    sample_count: int | None
    metric: str
    text: str
    is_approximate: bool
    source: PublishedSource

    @property
    def value(self) -> float:
        return float(self.text)

    def is_beaten_by(self, error: float) -> bool:
        """Return whether `error` is lower at the printed precision."""
        return round(error, len(self.text.partition(".")[2])) < self.value


@cache
def load_published_figures(table: str) -> tuple[PublishedFigure, ...]:
    """Return the figures that the report table `table` shows, in the order of figures.csv.

    Example:
        >>> load_published_figures("rao_blackwell")[0].text
        '9.70'
    """
    sources = {
        row["source"]: PublishedSource(row["citation"], row["description"]) for row in read_resource_rows("sources.csv")
    }
    return tuple(
        PublishedFigure(
            protocol=row["protocol"],
            dataset=row["dataset"],
            pattern=row["pattern"],
            ratio=float(row["ratio"]) if row["ratio"] else None,
            table=table,
            method=row["method"],
            sample_count=int(row["samples"]) if row["samples"] else None,
            metric=row["metric"],
            text=row["value"],
            is_approximate=bool(row["approximate"]),
            source=sources[row["source"]],
        )
        for row in read_resource_rows("figures.csv")
        if row["table"] == table
    )
