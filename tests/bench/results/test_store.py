"""The result directory: its lock, damaged and deleted files, a full disk, and results.csv."""

import errno
import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import assert_same_metrics, write_small_study

from clwfbench.bench import run, samples
from clwfbench.bench.results import results_file
from clwfbench.bench.results.records import DamagedFileError, Record, StoreError, read_record
from clwfbench.bench.results.store import Store

pytestmark = pytest.mark.usefixtures("in_process")


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """A study, a result directory of it, and its rows."""
    study = write_small_study(tmp_path_factory.mktemp("store"))
    result = run(study, study.parent / "out", keep_samples=True, debug=True, report=False)
    return study, result.folder, result.rows


@pytest.fixture
def directory(original, tmp_path):
    return shutil.copytree(original[1], tmp_path / "out")


def test_a_second_command_on_a_directory_is_rejected(original, directory):
    with Store(directory).acquire_lock(), pytest.raises(StoreError, match="another command"):
        run(original[0], directory)


def test_a_foreign_results_file_is_not_overwritten(original, tmp_path):
    (tmp_path / "results.csv").write_text("mine")
    with pytest.raises(StoreError, match="not a result directory"):
        run(original[0], tmp_path)
    assert (tmp_path / "results.csv").read_text() == "mine"


def test_a_later_format_is_rejected(original, tmp_path):
    (tmp_path / "format.json").write_text('{"format": 2}')
    with pytest.raises(StoreError, match="format 2"):
        run(original[0], tmp_path)


def test_a_pickle_in_place_of_a_checkpoint_is_not_executed(original, directory, tmp_path):
    class Payload:
        def __reduce__(self):
            return open, (str(tmp_path / "executed"), "w")

    path = next((directory / "checkpoints").iterdir())
    path.write_bytes(pickle.dumps(Payload()))
    with pytest.raises(StoreError, match=f"{path.name} is damaged.*Delete that file"):
        run(original[0], tmp_path / "new", reuse=[directory])
    assert not (tmp_path / "executed").exists()


def test_rows_outlive_their_records(original, directory):
    study, _, rows = original
    content = (directory / "results.csv").read_bytes()
    shutil.rmtree(directory / "evaluations")
    with (store := Store(directory)).acquire_lock():
        store.write_rows()
    assert (directory / "results.csv").read_bytes() == content
    run(study, directory, methods=["mean", "locf"])
    new_rows = store.read_rows().query("method != 'locf'").reset_index(drop=True)
    assert_same_metrics(new_rows, rows)
    assert list(new_rows["created_at"] == rows["created_at"]) == [True, False]  # Only `mean` was computed again.


def test_a_rerun_replaces_every_damaged_file(original, directory, capsys):
    study, _, rows = original
    patterns = "evaluations/*", "checkpoints/*", "samples/*", "tasks/*", "*.json", "results.csv"
    paths = [path for pattern in patterns for path in directory.glob(pattern)]
    for index, path in enumerate(paths):
        path.write_bytes([path.read_bytes()[:25], b"[]", b"\xff\xfe\n\0"][index % 3])
    assert_same_metrics(run(study, directory, keep_samples=True).rows, rows)
    log = capsys.readouterr().err
    assert [path for path in paths if f"{path} is damaged" not in log] == []
    assert len([path for path in directory.glob("damaged/**/*") if path.is_file()]) == len(paths)
    np.testing.assert_array_equal(samples(directory, rows["key"][0]), samples(original[1], rows["key"][0]))
    assert len(pd.read_csv(directory / "results.csv")) == len(rows)


@pytest.mark.parametrize(("old", "new"), [(b"1.25", b"7.25"), (b"\x01\x02\x03", b"\x01\x02\x07")])
def test_a_changed_byte_in_a_record_is_detected(tmp_path, old, new):
    content = Record({"mae": 1.25}, {"weights": np.array([1, 2, 3], np.uint8)}).encode()
    assert content.count(old) == 1
    (tmp_path / "record").write_bytes(content.replace(old, new))
    with pytest.raises(DamagedFileError, match="checksum"):
        read_record(tmp_path / "record")


@pytest.mark.parametrize("pattern", ["evaluations/*", "study.json"])
def test_a_reader_names_a_damaged_file_and_the_remedy_and_changes_nothing(directory, pattern):
    path = next(directory.glob(pattern))
    path.write_bytes(b"{")
    with pytest.raises(DamagedFileError, match=f"{path.name} is damaged.*Delete that file"):
        Store(directory).read_rows()
    assert path.read_bytes() == b"{"


def test_a_disk_that_fills_at_any_write_loses_nothing(original, tmp_path, monkeypatch):
    study, _, rows = original
    for write_count in range(9):
        remaining_writes = iter(range(write_count))

        def sync_until_full(descriptor, remaining_writes=remaining_writes):
            if next(remaining_writes, None) is None:
                os.ftruncate(descriptor, 3)
                raise OSError(errno.ENOSPC, "No space left on device")

        with monkeypatch.context() as patch, pytest.raises(OSError, match="No space left"):
            patch.setattr(os, "fsync", sync_until_full)
            run(study, tmp_path / str(write_count))
        assert_same_metrics(run(study, tmp_path / str(write_count)).rows, rows)


def test_a_results_file_that_excel_has_locked_does_not_stop_a_run(original, directory, monkeypatch, capsys):
    def deny_access(function):
        def call(path, *arguments, **options):
            is_read = arguments[:1] in ((), ("rb",)) and options.get("mode", "rb") == "rb"
            if not is_read and directory / "results.csv" in (path, *arguments):
                raise PermissionError(errno.EACCES, "Permission denied")
            return function(path, *arguments, **options)

        return call

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", deny_access(Path.replace))
        patch.setattr(Path, "open", deny_access(Path.open))
        assert set(run(original[0], directory, trials=2).rows["status"]) == {"ok"}
    assert capsys.readouterr().err.count("is it open in another program?") == 1
    assert len(pd.read_csv(directory / "results.csv")) == 2
    run(original[0], directory, methods=["mean"])
    assert len(pd.read_csv(directory / "results.csv")) == 4


def test_results_file_is_current_after_each_record_and_is_written_in_linear_time(original, directory, monkeypatch):
    encoded_counts = []
    encode_csv = results_file.encode_csv
    monkeypatch.setattr(results_file, "encode_csv", lambda rows: encoded_counts.append(len(rows)) or encode_csv(rows))
    store = Store(directory)
    (row,) = store.get_record("evaluations", original[2]["key"][0]).metadata["rows"]
    with store.acquire_lock(), store.update_results_file():
        for trial in range(1, 21):
            store.put_record("evaluations", f"{trial:020x}", Record({"rows": [row | {"trial": trial}]}))
        appended_lines = (directory / "results.csv").read_text().splitlines()
    assert sorted(appended_lines) == sorted((directory / "results.csv").read_text().splitlines())
    assert len(appended_lines) == 1 + 22
    assert sum(encoded_counts) == 2 * 22
