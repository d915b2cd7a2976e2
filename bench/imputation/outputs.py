"""The output files of one imputation, which appear together or not at all."""

import contextlib
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from clwfbench.datasets.core.errors import UserError
from clwfbench.datasets.core.files import write_atomically


def _is_same_file(path: Path, other: Path) -> bool:
    return path.resolve() == other.resolve() or (path.exists() and other.exists() and path.samefile(other))


def check_output_paths(paths: Sequence[Path], input_paths: Sequence[Path], overwrite: bool) -> None:
    """Raise an error now, and not after training, if one of `paths` cannot or must not be written."""
    resolved_paths = set()
    for path in paths:
        if path.resolve() in resolved_paths or any(_is_same_file(path, other) for other in input_paths):
            raise UserError(f"{path} is also an input or another output, and is never overwritten; choose another name")
        if path.is_dir():
            raise UserError(f"{path} is a directory; choose another name")
        if path.exists() and not overwrite:
            raise UserError(f"{path} exists; choose another name or pass --overwrite")
        resolved_paths.add(path.resolve())
    for path in {path.parent: path for path in paths}.values():
        probe = path.with_name(f".{path.name}.probe")
        write_atomically(probe, b"")
        probe.unlink()


@contextlib.contextmanager
def stage_outputs(paths: Sequence[Path]) -> Iterator[dict[Path, Path]]:
    """Yield a temporary path for each of `paths`, and move all files into place if the block succeeds.

    After an error or an interrupt, no new file remains, so the same command can run again.
    """
    with contextlib.ExitStack() as cleanup:
        directories = {
            parent: Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix=".clwfbench-", dir=parent)))
            for parent in {path.parent for path in paths}
        }
        staged = {path: directories[path.parent] / path.name for path in paths}
        yield staged
        with contextlib.ExitStack() as rollback:
            for path in reversed(paths):
                if not path.exists():
                    rollback.callback(path.unlink, missing_ok=True)
                staged[path].replace(path)
            rollback.pop_all()
