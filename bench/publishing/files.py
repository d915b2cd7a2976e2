"""Write a report's files. A listing records them, so that no other file is replaced or removed."""

import json
import re
from collections.abc import Mapping
from pathlib import Path

from clwfbench.datasets.core.errors import UserError
from clwfbench.datasets.core.files import write_atomically

LISTING_FILE_NAME = ".files.json"


def read_json(path: Path) -> object:
    """Return the content of a derived JSON file, or None if it is absent or damaged, which its next write repairs."""
    try:
        return json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return None


def read_listing(directory: Path) -> set[str]:
    """Return the names of the files that earlier reports wrote into `directory`."""
    names = read_json(directory / LISTING_FILE_NAME)
    return {name for name in names if re.fullmatch(r"\w[\w.]*", str(name))} if isinstance(names, list) else set()


def _has_content(path: Path, content: bytes) -> bool:
    return path.is_file() and path.stat().st_size == len(content) and path.read_bytes() == content


def write_report_files(files: Mapping[str, bytes], directory: Path, is_complete: bool, is_owned: bool) -> None:
    """Write `files`, which are by name, into `directory`.

    Args:
        is_complete: Whether they are a whole report. The files of an earlier report that it lacks are then removed.
        is_owned: Whether `directory` belongs to a result directory. In any other, an unlisted file is the user's.

    Raises:
        UserError: If a file of the user's would be replaced. Nothing has been written then.
    """
    listed = read_listing(directory)
    changed = [name for name, content in files.items() if not _has_content(directory / name, content)]
    for name in changed:
        if not is_owned and name not in listed and (directory / name).exists():
            raise UserError(f"{directory / name} exists, and no report wrote it; move it, or choose another --out")
    listing_path = directory / LISTING_FILE_NAME
    write_atomically(listing_path, json.dumps(sorted({*listed, *files})).encode())
    for name in changed:
        write_atomically(directory / name, files[name])
    if is_complete:
        for name in listed - files.keys():
            (directory / name).unlink(missing_ok=True)
        write_atomically(listing_path, json.dumps(sorted(files)).encode())
