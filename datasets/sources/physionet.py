"""PhysioNet/CinC Challenge 2012, set A (Silva et al.), under the protocol of CSDI."""

import contextlib
import hashlib
import io
import tarfile
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from clwfbench.datasets.core.cache import get_cache_directory
from clwfbench.datasets.core.files import write_atomically
from clwfbench.datasets.core.task import VALIDATION_RATIO, DatasetSplits, Task
from clwfbench.datasets.core.windows import MaskedWindows, Windows, hash_arrays
from clwfbench.datasets.download import RemoteFiles, fetch_dataset
from clwfbench.datasets.protocols import csdi

ARCHIVE = "set-a.tar.gz"
CONTENT_HASH = "f81d6f097764ef5cac93d785078abbb3a9d01279d3c8b8c5fb55f290eab92476"  # Of the hourly values.
FEATURES = [
    *("DiasABP", "HR", "Na", "Lactate", "NIDiasABP", "PaO2", "WBC", "pH", "Albumin", "ALT", "Glucose", "SaO2"),
    *("Temp", "AST", "Bilirubin", "HCO3", "BUN", "RespRate", "Mg", "HCT", "SysABP", "FiO2", "K", "GCS"),
    *("Cholesterol", "NISysABP", "TroponinT", "MAP", "TroponinI", "PaCO2", "Platelets", "Urine", "NIMAP"),
    *("Creatinine", "ALP"),
]
HOUR_COUNT = 48
STAY_COUNT = 3997


def read_archive(path: Path) -> dict[str, np.ndarray]:
    """Return the `ids` of the stays, and the flat indices (`cells`) and `values` of all observed cells."""
    lines_by_id = {}
    with tarfile.open(path) as archive:
        for member in archive:
            stem = Path(member.name).stem
            if stem.isdigit() and member.isfile() and (file := archive.extractfile(member)):
                lines_by_id[int(stem)] = file.read().splitlines()[1:]
    ids = np.array(sorted(lines_by_id))
    line_counts = [len(lines_by_id[stay_id]) for stay_id in ids]
    if (len(ids), sum(line_counts)) != (4000, 1_757_980):
        raise ValueError(f"expected 4,000 stays with 1,757,980 records, found {len(ids):,} with {sum(line_counts):,}")
    records = pd.read_csv(
        io.BytesIO(b"\n".join(b"\n".join(lines_by_id[stay_id]) for stay_id in ids)),
        names=["time", "name", "value"],
        dtype={"time": "category", "name": "category", "value": float},
    )
    hour = records["time"].cat.categories.str[:2].astype(int).to_numpy()[records["time"].cat.codes]
    feature = records["name"].cat.set_categories(FEATURES).cat.codes.to_numpy()
    valid_mask = (feature >= 0) & (hour < HOUR_COUNT)
    ids, stay = np.unique(np.repeat(ids, line_counts)[valid_mask], return_inverse=True)
    flat_indices = (stay * HOUR_COUNT + hour[valid_mask]) * len(FEATURES) + feature[valid_mask]
    cells = pd.Series(records["value"].to_numpy()[valid_mask], flat_indices)
    cells = cells[~cells.index.duplicated(keep="last")]
    if (len(ids), len(cells)) != (STAY_COUNT, 1_308_246):
        raise ValueError(f"expected 1,308,246 hourly values in 3,997 stays, found {len(cells):,} in {len(ids):,}")
    return {"ids": ids, "cells": cells.index.to_numpy(), "values": cells.to_numpy()}


def parse_records(directory: Path) -> tuple[np.ndarray, np.ndarray]:
    """Return the ids of the stays, and their values (stays, hours, features). The parsed archive is cached on disk."""
    archive = directory / ARCHIVE
    archive_hash = hashlib.sha256(archive.read_bytes()).hexdigest()[:16]
    cache_path = get_cache_directory() / f"physionet-{archive_hash}.safetensors"
    try:
        parsed = load_file(cache_path)
    except (OSError, SafetensorError):
        parsed = read_archive(archive)
        with contextlib.suppress(OSError):  # Without a writable cache, the next load is only slower.
            write_atomically(cache_path, save(parsed))
    values = np.full(STAY_COUNT * HOUR_COUNT * len(FEATURES), np.nan)
    values[parsed["cells"]] = parsed["values"]
    return parsed["ids"], values.reshape(STAY_COUNT, HOUR_COUNT, -1)


REMOTE = RemoteFiles(
    "physionet",
    {ARCHIVE: "8cb250f179cd0952b4b9ebcf8954b63d70383131670fac1cfee13deaa13ca920"},
    (
        "https://physionet.org/files/challenge-2012/1.0.0/{file}",
        "https://physionet-open.s3.amazonaws.com/challenge-2012/1.0.0/{file}",
    ),
    has_expected_content=lambda archive: hash_arrays(parse_records(archive.parent)[1]) == CONTENT_HASH,
)


class StayCollection:
    """All stays of the archive in `directory`. Each fold, and the target mask of each ratio, is computed once."""

    def __init__(self, directory: Path) -> None:
        self.values = parse_records(directory)[1]
        self.data_hash = hash_arrays(self.values)
        self.metric_scale = np.nanstd(self.values, axis=(0, 1))
        self.metric_offset = np.nanmean(self.values, axis=(0, 1))
        self.get_fold = cache(self._build_fold)
        self.get_target_mask = cache(partial(csdi.draw_target_mask, self.values))

    def _build_fold(self, fold: int) -> DatasetSplits:
        train, validation, test = (self.values[indices] for indices in csdi.get_fold_indices(fold, STAY_COUNT))
        return DatasetSplits(
            name="physionet",
            train=Windows.from_array(train),
            validation=Windows.from_array(validation),
            test=Windows.from_array(test),
            features=FEATURES,
            data_hash=self.data_hash,
            units="z units",
            metric_scale=self.metric_scale,
            metric_offset=self.metric_offset,
            natural_missing_mask=np.isnan(train),
        )


def load_splits(trial: int, data_dir: Path | None) -> DatasetSplits:
    """Load the fold whose index is `trial`."""
    return fetch_dataset(REMOTE, StayCollection, data_dir).get_fold(trial)


def build_point_task(dataset: DatasetSplits, ratio: float, trial: int, data_dir: Path | None) -> Task:
    """Build the task with CSDI's random targets. They are drawn for all stays at once, and `trial` selects the fold."""
    stays = fetch_dataset(REMOTE, StayCollection, data_dir)
    _, validation_indices, test_indices = csdi.get_fold_indices(trial, STAY_COUNT)
    validation_mask = stays.get_target_mask(VALIDATION_RATIO)[validation_indices]
    validation = MaskedWindows.from_mask(dataset.validation, validation_mask)
    test = MaskedWindows.from_mask(dataset.test, stays.get_target_mask(ratio)[test_indices])
    return Task(dataset, "point", ratio, trial, validation, test, None)
