"""The cache directory for downloads and compiled code. This module imports no NumPy, so that a worker starts fast."""

import os
from pathlib import Path

import platformdirs


def get_cache_directory() -> Path:
    """Return `CLWFBENCH_CACHE` if that variable is set, and otherwise the user's cache directory for clwfbench."""
    return Path(os.environ.get("CLWFBENCH_CACHE") or platformdirs.user_cache_dir("clwfbench"))
