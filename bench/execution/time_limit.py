"""The time limit of a run."""

import math
import re
import time
from datetime import timedelta

from clwfbench.datasets.core.errors import UserError

GRACE_SECONDS = 5.0  # After the deadline, for running jobs to save a checkpoint. Then they are killed.
UNIT_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
DURATION_TERM = r"(\d+(?:\.\d+)?)([dhms])"


class TimeLimitReached(BaseException):
    """Stops a job or a run. Like KeyboardInterrupt, it passes through a method's `except Exception`."""


def compute_deadline(time_limit: str | float | timedelta | None) -> float:
    """Return the value of `time.time()` at which `time_limit` ends: seconds, or a duration such as "1h30m"."""
    if time_limit is None:
        return math.inf
    if isinstance(time_limit, timedelta):
        seconds = time_limit.total_seconds()
    elif not isinstance(time_limit, str):
        seconds = time_limit
    elif re.fullmatch(f"({DURATION_TERM})+", time_limit):
        seconds = sum(float(count) * UNIT_SECONDS[unit] for count, unit in re.findall(DURATION_TERM, time_limit))
    else:
        raise UserError(f"time_limit must be a duration with units, such as 90s, 25m or 1h30m, got {time_limit!r}")
    if not seconds > 0:
        raise UserError(f"time_limit must be positive, got {time_limit!r}")
    return time.time() + seconds
