"""The CLWF paper's claims and ablations. No other part of a report knows CLWF by name."""

PAPER_METHOD = "clwf"
