"""The file results.csv."""

import contextlib
import io
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

import pandas as pd

from clwfbench.bench.results.records import DamagedFileError
from clwfbench.bench.results.result_row import Row
from clwfbench.bench.results.rows import decode_rows
from clwfbench.datasets.core.files import write_atomically
from clwfbench.reports.csv_format import encode_csv

KEY_PATTERN = "[0-9a-f]{20}"


class ResultsFile:
    """Reads, rewrites and appends to results.csv."""

    def __init__(self, path: Path, log: Callable[[str], object]) -> None:
        self.path = path
        self.log = log
        self.columns: list[str] = []  # Of the last `write_rows`.
        self.has_warned = False

    def _read_bytes(self) -> bytes:
        return self.path.read_bytes() if self.path.is_file() else b""

    def read_other_results(self, known_keys: Collection[str]) -> list[Row]:
        """Return the successful rows whose key is not among `known_keys`."""
        content = self._read_bytes()
        if not content:
            return []
        complete_lines = content[: content.rfind(b"\n") + 1]  # An interrupted `append_rows` leaves an incomplete line.
        try:
            index = pd.read_csv(io.BytesIO(complete_lines), usecols=["key", "status"], dtype="str")
            is_result = index["status"].eq("ok") & index["key"].str.fullmatch(KEY_PATTERN)
            keys = set(index.loc[is_result, "key"]) - set(known_keys)
            if not keys:
                return []
            rows = decode_rows(complete_lines)
        except (ValueError, TypeError) as error:
            raise DamagedFileError(f"{self.path} is damaged or was saved by another program ({error})") from error
        return rows[rows["key"].isin(keys) & rows["status"].eq("ok")].to_dict("records")

    def write_rows(self, rows: pd.DataFrame) -> None:
        """Replace the file with the finished ones of `rows`."""
        content = encode_csv(rows[rows["status"] != "missing"])
        self.columns = list(rows)
        if content != self._read_bytes():
            write_atomically(self.path, content)

    def can_append(self, rows: list[Row]) -> bool:
        return all(row.keys() <= set(self.columns) for row in rows)

    def append_rows(self, rows: list[Row]) -> None:
        lines = encode_csv(pd.DataFrame(rows, columns=self.columns, dtype=object)).partition(b"\n")[2]
        with self.path.open("ab") as file:
            file.write(lines)

    @contextlib.contextmanager
    def handle_locked_file(self) -> Iterator[None]:
        """Warn once, and continue, if the file cannot be written. On Windows, Excel locks a file that it has open."""
        try:
            yield
        except PermissionError:
            if not self.has_warned:
                self.log(
                    f"Cannot write {self.path}; is it open in another program? No result is lost: close it, and "
                    f"`clwfbench report {self.path.parent}` updates it."
                )
            self.has_warned = True
