import hashlib
import io
import re
import threading
import zipfile
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from clwfbench.datasets import download, registry
from clwfbench.datasets.core.errors import DataError
from clwfbench.datasets.download import RemoteFiles, fetch_dataset
from clwfbench.datasets.masking import tasks

CONTENT = b"1,2,3,4"
FILES = {"data.txt": hashlib.sha256(CONTENT).hexdigest()}


def parse_numbers(directory):
    numbers = [int(word) for word in (directory / "data.txt").read_text().split(",")]
    if len(numbers) != 4:
        raise ValueError("expected four numbers")
    return numbers


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Responds with the queued (body, declared length) pairs, and then with 404."""
    monkeypatch.setenv("CLWFBENCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("CLWFBENCH_DATA", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    responses = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body, length = responses.pop(0) if responses else (None, 0)
            self.send_response(404 if body is None else 200)
            self.send_header("Content-Length", str(length))
            self.end_headers()
            self.wfile.write(body or b"")

    with HTTPServer(("127.0.0.1", 0), Handler) as http:
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{http.server_port}", responses
        http.shutdown()


def list_files(directory):
    return sorted(path.relative_to(directory).as_posix() for path in directory.rglob("*") if path.is_file())


@pytest.mark.parametrize("bad", [(b"<html>Sign in</html>", 20), (CONTENT[:3], 7), (b"1,2,3,5", 7), (None, 0)])
def test_a_bad_download_is_not_cached_and_the_next_try_works(server, tmp_path, bad):
    url, responses = server
    remote = RemoteFiles("set", FILES, (url + "/{file}",))
    responses += [bad, (CONTENT, 7)]
    with pytest.raises(DataError, match=r"Put data\.txt in .*cache.set"):
        fetch_dataset(remote, parse_numbers, None)
    assert list_files(tmp_path) == []
    assert fetch_dataset(remote, parse_numbers, None) == fetch_dataset(remote, parse_numbers, None) == [1, 2, 3, 4]


def test_the_second_source_is_tried_and_an_archive_writes_only_into_the_cache(server, tmp_path):
    url, responses = server
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("../../../data.txt", CONTENT)
        archive.writestr("../../other.txt", "x")
    responses += [(b"<html>", 6), (buffer.getvalue(), len(buffer.getvalue()))]
    assert fetch_dataset(RemoteFiles("set", FILES, (f"{url}/a.zip", f"{url}/b.zip")), parse_numbers, None) == [
        1,
        2,
        3,
        4,
    ]
    assert list_files(tmp_path) == ["cache/set/data.txt"]


def test_a_named_directory_that_lacks_the_files_is_an_error(tmp_path):
    with pytest.raises(DataError, match=r"lacks data\.txt"):
        fetch_dataset(RemoteFiles("set", FILES, ()), parse_numbers, tmp_path)


def test_windows_line_ends_pass_the_hash_and_an_optional_file_may_be_absent(server, tmp_path):
    url, responses = server
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("data.txt", CONTENT + b"\r\n")
    responses.append((buffer.getvalue(), len(buffer.getvalue())))
    hashes = {"data.txt": hashlib.sha256(CONTENT + b"\n").hexdigest(), "extra.txt": "0" * 64}
    remote = RemoteFiles("set", hashes, (f"{url}/a.zip",), optional=("extra.txt",))
    assert fetch_dataset(remote, parse_numbers, None) == fetch_dataset(remote, parse_numbers, None) == [1, 2, 3, 4]


def test_a_file_that_changes_is_read_again(tmp_path):
    (tmp_path / "set").mkdir()
    for text, numbers in ("1,2,3,4", [1, 2, 3, 4]), ("1,2,3,40", [1, 2, 3, 40]):
        (tmp_path / "set" / "data.txt").write_text(text)
        assert fetch_dataset(RemoteFiles("set", FILES, ()), parse_numbers, tmp_path) == numbers


def get_remote_files(name, monkeypatch):
    """Return what the data set would download."""

    def intercept_download(remote, directory):
        raise LookupError(remote)

    with monkeypatch.context() as patch, pytest.raises(LookupError) as error:
        patch.setattr(download, "_download_files", intercept_download)
        tasks.load_dataset(name, 0)
    return error.value.args[0]


DOWNLOADED_DATASETS = [name for name in registry.DATASETS if name not in ("synthetic", "etth1-tsi")]


@pytest.mark.parametrize("name", DOWNLOADED_DATASETS)
def test_the_first_url_of_each_dataset_is_pinned_to_a_commit_or_a_version(name, server, monkeypatch):
    assert re.match(r"https://.*/([0-9a-f]{40}|1\.0\.0)/", get_remote_files(name, monkeypatch).urls[0])


@pytest.mark.parametrize("name", [name for name in DOWNLOADED_DATASETS if name not in ("pm25", "physionet")])
def test_the_urls_are_those_that_the_files_came_from(name, reference, server, monkeypatch):
    remote = get_remote_files(name, monkeypatch)
    lines = (reference / "downloads.csv").read_text().splitlines()
    for file_name, sha256 in remote.files.items():
        assert (
            f"{remote.directory}/{file_name},{sha256},{remote.urls[0].format(file=download.quote(file_name))}" in lines
        )


@pytest.mark.parametrize("name", DOWNLOADED_DATASETS)
def test_the_files_of_each_dataset_pass_verification(name, data_dir, server, monkeypatch):
    url, responses = server
    remote = replace(get_remote_files(name, monkeypatch), urls=(url + "/{file}",))
    contents = [(data_dir / remote.directory / file_name).read_bytes() for file_name in remote.files]
    responses += [(content, len(content)) for content in contents]
    directory = fetch_dataset(remote, lambda directory: directory, None)
    assert [(directory / file_name).read_bytes() for file_name in remote.files] == contents
