"""Find the files of a data set, or download them into the cache. A download is kept only if its hash is right."""

import hashlib
import os
import tarfile
import tempfile
import zipfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

from clwfbench.datasets.core.cache import get_cache_directory
from clwfbench.datasets.core.errors import DataError

T = TypeVar("T")
READ_ERRORS = (ValueError, KeyError, OSError, EOFError, tarfile.TarError, zipfile.BadZipFile)
TIMEOUT_SECONDS = 30


@dataclass(frozen=True)
class RemoteFiles:
    """The files of a data set, and where to download them.

    Attributes:
        directory: Their subdirectory of the data directory or the cache.
        files: The SHA-256 of each file, by name.
        urls: Tried in order. Each is a template with `{file}`, or a zip archive that holds the files.
        optional: The files that are downloaded with the others, but that a directory may lack.
        has_expected_content: Accepts a file with another hash, such as a repacked archive.
    """

    directory: str
    files: Mapping[str, str]
    urls: tuple[str, ...]
    optional: tuple[str, ...] = ()
    has_expected_content: Callable[[Path], bool] | None = None

    @property
    def required_files(self) -> list[str]:
        """The names of the files that are not optional."""
        return [name for name in self.files if name not in self.optional]


def fetch_dataset(remote: RemoteFiles, parse: Callable[[Path], T], data_dir: Path | None) -> T:
    """Return `parse(directory)` for the directory with the files of `remote`.

    That is under `data_dir` or `CLWFBENCH_DATA` if one is set. Otherwise it is in the cache, and missing files are
    downloaded. The result is shared until a file changes, so callers must not modify it.
    """
    user_directory = data_dir or os.environ.get("CLWFBENCH_DATA")
    directory = Path(user_directory or get_cache_directory()) / remote.directory
    missing_files = [name for name in remote.required_files if not (directory / name).is_file()]
    if missing_files and user_directory:
        raise DataError(
            f"{directory} lacks {' and '.join(missing_files)}. Put them there, or unset --data-dir and CLWFBENCH_DATA "
            "to download them."
        )
    if missing_files:
        _download_files(remote, directory)
    stats = [(directory / name).stat() for name in remote.files if (directory / name).is_file()]
    try:
        return _parse_cached(parse, directory.resolve(), tuple((stat.st_size, stat.st_mtime_ns) for stat in stats))
    except READ_ERRORS as error:
        raise DataError(f"{directory} does not hold the expected data: {error}") from error


@lru_cache(maxsize=16)
def _parse_cached(parse: Callable[[Path], Any], directory: Path, file_stats: object) -> Any:
    return parse(directory)


def _download_files(remote: RemoteFiles, directory: Path) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    failures = []
    for url in remote.urls:
        with tempfile.TemporaryDirectory(dir=directory) as temporary_directory:
            try:
                paths = _retrieve_files(url, remote, temporary_directory)
                for path in paths:
                    _verify_file(remote, path)
            except READ_ERRORS as error:
                first_url = url.format(file=remote.required_files[0])
                failures.append(f"  {first_url} ({type(error).__name__}: {error!s:.120})")
                continue
            for path in paths:
                path.replace(directory / path.name)
            return
    raise DataError(
        f"could not download the data. Put {' and '.join(remote.required_files)} in {directory}, "
        f"or in DIR/{remote.directory} and pass --data-dir DIR. Tried:\n" + "\n".join(failures)
    )


def _retrieve_files(url: str, remote: RemoteFiles, directory: str) -> list[Path]:
    import pooch

    pooch.get_logger().setLevel("WARNING")  # It would advise passing `known_hash`, which `_verify_file` replaces.
    options = {"known_hash": None, "path": directory, "downloader": pooch.HTTPDownloader(timeout=TIMEOUT_SECONDS)}
    if "{file}" in url:
        return [Path(pooch.retrieve(url.format(file=quote(name)), fname=name, **options)) for name in remote.files]
    members = {Path(path).name: Path(path) for path in pooch.retrieve(url, processor=pooch.Unzip(), **options)}
    return [members[name] for name in remote.files if name in members or name not in remote.optional]


def _verify_file(remote: RemoteFiles, path: Path) -> None:
    """Accept the expected bytes, also with Windows line endings, or the expected content."""
    content = path.read_bytes()
    hashes = [hashlib.sha256(variant).hexdigest() for variant in (content, content.replace(b"\r\n", b"\n"))]
    if remote.files[path.name] not in hashes and not (
        remote.has_expected_content and remote.has_expected_content(path)
    ):
        raise ValueError(f"{path.name} does not have the expected SHA-256")
