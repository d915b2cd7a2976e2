"""The main program of a worker. It reads calls from its standard input, and writes their events to its output."""

import faulthandler
import io
import os
import pickle
import signal
import sys
import threading
import traceback
from typing import Any, BinaryIO, NoReturn

from clwfbench.bench.execution.processes import ProcessTree, wait_for_exit

DEBUG_ADVICE = "a job has no terminal; run with --debug, or debug=True in Python"


class _UnreadableInput(io.TextIOBase):
    def read(self, size: int | None = -1) -> NoReturn:
        raise OSError(f"cannot read standard input: {DEBUG_ADVICE}")

    readline = read


def _reject_breakpoint(*arguments: Any, **options: Any) -> NoReturn:
    raise RuntimeError(f"breakpoint() was called, but {DEBUG_ADVICE}")


def _open_private_pipes() -> tuple[BinaryIO, BinaryIO]:
    """Return the request and event pipes, on descriptors that methods neither read nor print to."""
    requests = os.fdopen(os.dup(0), "rb")
    events = os.fdopen(os.dup(1), "wb")
    with open(os.devnull) as null_device:
        os.dup2(null_device.fileno(), 0)
    os.dup2(2, 1)
    sys.stdin = _UnreadableInput()
    return requests, events


def _kill_process_tree() -> None:
    ProcessTree(os.getpid()).kill()


def _exit_with_parent(parent_pid: int) -> None:
    """Poll, since on Windows a thread that blocks on standard input deadlocks `import numpy` (numpy#24290)."""
    wait_for_exit(parent_pid)
    _kill_process_tree()


def _prepare_exception(error: BaseException) -> BaseException:
    """Return a picklable exception that carries the traceback of `error` as a note."""
    note = "In the worker process:\n" + "".join(traceback.format_exception(error))
    try:
        error = pickle.loads(pickle.dumps(error))
    except Exception:
        error = RuntimeError(f"{type(error).__name__}: {error}")
    error.add_note(note)
    return error


def serve_calls(parent_pid: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent handles Ctrl-C.
    requests, events = _open_private_pipes()
    sys.breakpointhook = _reject_breakpoint
    faulthandler.enable()
    threading.Thread(target=_exit_with_parent, args=[parent_pid], daemon=True).start()
    emit_lock = threading.Lock()

    def emit(event: Any) -> None:
        sys.stdout.flush()
        message = pickle.dumps(event)
        try:
            with emit_lock:
                events.write(message)
                events.flush()
        except OSError:  # The parent has terminated.
            _kill_process_tree()

    while requests.peek(1):  # type: ignore[attr-defined]
        sys.path[:], payload = pickle.load(requests)
        function, arguments = pickle.loads(payload)
        del payload
        try:
            function(*arguments, emit)
        except (Exception, KeyboardInterrupt) as error:
            emit(_prepare_exception(error))
        else:
            emit(None)
    _kill_process_tree()


if __name__ == "__main__":
    serve_calls(int(sys.argv[1]))
