"""The built-in studies, and the file extensions that stand for a default study. This module imports nothing heavy."""

from pathlib import Path

STUDIES = {path.stem: path for path in sorted((Path(__file__).parent / "built_in").glob("*.toml"))}
ARCHIVE_EXTENSION = ".npz"
TABLE_EXTENSIONS = (
    *(".csv", ".tsv", ".txt", ".dat", ".data", ".tab", ".psv", ".rdb", ".parquet", ".xlsx", ".xlsm", ".npy"),
    *(".gz", ".bz2", ".xz", ".zip"),
)
