"""How the columns `dataset` and `pattern` show a departure from a data set's protocol.

A task with another window length or another training pattern has a label of its own. So no table pools it with the
standard task, or compares it with published results.
"""

import re

DATASET_LABEL = re.compile(r"(.+)-window(\d+)")
PATTERN_LABEL = re.compile(r"(.+) \(trained on (.+)\)")


def format_dataset_label(name: str, window_length: int) -> str:
    """Return the label of the data set `name` with a non-standard window length, such as `etth1-window192`."""
    return f"{name}-window{window_length}"


def parse_dataset_label(label: str) -> tuple[str, int | None]:
    """Return the data set's name, and its window length if that is non-standard."""
    match = DATASET_LABEL.fullmatch(label)
    return (match[1], int(match[2])) if match else (label, None)


def format_pattern_label(pattern: str, train_pattern: str) -> str:
    """Return the label of a test pattern with another training pattern, such as `block (trained on point)`."""
    return f"{pattern} (trained on {train_pattern})"


def parse_pattern_label(label: str) -> tuple[str, str | None]:
    """Return the test pattern, and the training pattern if that is non-standard."""
    match = PATTERN_LABEL.fullmatch(label)
    return (match[1], match[2]) if match else (label, None)
