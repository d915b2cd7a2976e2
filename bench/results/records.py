"""A stored record: arrays and JSON metadata in one safetensors file, so that opening it runs no code."""

import json
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from clwfbench.datasets.core.errors import UserError

FORMAT = 1
# The subdirectories of a result directory. "partials" holds the checkpoints of unfinished training.
RecordKind = Literal["evaluations", "failures", "checkpoints", "partials", "samples", "tasks", "searches"]


class StoreError(UserError):
    """A result directory or file cannot be used; the message says why."""


class DamagedFileError(StoreError):
    """A file's content is invalid."""


def _compute_checksum(arrays: Mapping[str, np.ndarray]) -> str:
    checksum = 0
    for name in sorted(arrays):
        checksum = zlib.crc32(np.asarray(arrays[name], arrays[name].dtype.newbyteorder("<")).tobytes(), checksum)
    return str(checksum)


@dataclass(frozen=True)
class Record:
    metadata: dict[str, Any]
    arrays: dict[str, np.ndarray] = field(default_factory=dict)

    def encode(self) -> bytes:
        arrays = {name: np.asarray(value, order="C") for name, value in self.arrays.items()}
        metadata = json.dumps(self.metadata)
        header = {
            "format": str(FORMAT),
            "facts": metadata,
            "facts_crc32": str(zlib.crc32(metadata.encode())),
            "arrays_crc32": _compute_checksum(arrays),
        }
        return save(arrays, header)


def check_format(version: Any, path: Path) -> None:
    if str(version) != str(FORMAT):
        raise StoreError(f"{path} has format {version}, and this clwfbench reads format {FORMAT}; upgrade it")


def read_record(path: Path, arrays: bool = True) -> Record:
    """Read the record at `path`; with `arrays=False`, only its metadata. Checksums are verified if it has them."""
    try:
        with safe_open(path, "np") as file:
            header = file.metadata() or {}
            metadata = header["facts"]
            check_format(header["format"], path)
            tensors = {name: file.get_tensor(name) for name in file.keys() if arrays}  # noqa: SIM118
        checksums = {"facts_crc32": str(zlib.crc32(metadata.encode()))}
        if arrays:
            checksums["arrays_crc32"] = _compute_checksum(tensors)
        if any(header.get(name, checksum) != checksum for name, checksum in checksums.items()):
            raise DamagedFileError(f"{path} is damaged (its checksum does not match)")
        return Record(json.loads(metadata), tensors)
    except (SafetensorError, KeyError, json.JSONDecodeError) as error:
        raise DamagedFileError(f"{path} is damaged or not a clwfbench file ({error})") from error
