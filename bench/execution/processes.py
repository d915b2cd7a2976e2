"""Termination of process trees."""

import contextlib
import os
import signal
import sys
import time

import psutil

POLL_SECONDS = 0.25


class ProcessTree:
    """The descendants of the process `pid`, which on POSIX leads its own process group.

    A descendant of a terminated process is no longer listed as one, so `record_descendants` records them while it runs.
    """

    def __init__(self, pid: int) -> None:
        self.root = psutil.Process(pid)
        self.descendants: set[psutil.Process] = set()

    def record_descendants(self) -> None:
        self.descendants = {process for process in self.descendants if process.is_running()}
        with contextlib.suppress(psutil.Error):
            self.descendants.update(self.root.children(recursive=True))

    def kill(self) -> None:
        """Kill the descendants, the process group and the root."""
        self.record_descendants()
        for process in self.descendants:
            with contextlib.suppress(psutil.Error):
                process.kill()
        if sys.platform != "win32":
            with contextlib.suppress(ProcessLookupError, PermissionError):  # macOS raises EPERM for zombies.
                os.killpg(self.root.pid, signal.SIGKILL)
        with contextlib.suppress(psutil.Error):
            self.root.kill()


def wait_for_exit(pid: int) -> None:
    """Block until the process `pid`, which need not be a child, has terminated."""
    with contextlib.suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(POLL_SECONDS)
