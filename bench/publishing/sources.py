"""The directories that a report can be made from: a run's, a merged report's, or one with only rows."""

import csv
from pathlib import Path

from pydantic import BaseModel, ValidationError

from clwfbench.bench.results.records import StoreError
from clwfbench.datasets.core.errors import format_validation_error, suggest_name

PUBLISHED_PREFIX = "published:"
# An installed package has the committed rows beside its code, and a checkout under docs.
PUBLISHED_ROOTS = (
    Path(__file__).resolve().parents[1] / "results" / "published",
    Path(__file__).resolve().parents[2] / "docs" / "results",
)
ROOT_STUDY = "tables"
RESULTS_FILE_NAME = "results.csv"
MERGED_ROWS_FILE_NAME = "merged_results.csv"
MERGED_MANIFEST_FILE_NAME = "merged.json"


class MergedManifest(BaseModel):
    """What a merged report stores beside its rows, so that it can be reported again.

    Attributes:
        sources: The directories that were merged. Their records give the plots, for as long as they exist.
        user_keys: The keys of the rows that the report leads with.
        outdated_keys: The keys of rows from older code versions.
    """

    title: str = ""
    commands: list[str] = []
    sources: list[str] = []
    user_keys: list[str] = []
    outdated_keys: list[str] = []


def list_published_directories() -> dict[str, Path]:
    """Return the directories of the committed rows, by their study."""
    root = next(directory for directory in PUBLISHED_ROOTS if directory.is_dir())
    return {ROOT_STUDY: root} | {path.parent.name: path.parent for path in sorted(root.glob(f"*/{RESULTS_FILE_NAME}"))}


def read_published_versions() -> dict[str, str]:
    """Return the method versions of those committed rows that have no `code_version`, by implementation."""
    lines = (list_published_directories()[ROOT_STUDY] / "versions.csv").read_text("utf-8").splitlines()
    return {row["implementation"]: row["code_version"] for row in csv.DictReader(lines)}


def resolve_results_path(source: str | Path) -> Path:
    """Return the directory of `source`, which is a path or `published:STUDY`."""
    if not str(source).startswith(PUBLISHED_PREFIX):
        return Path(source)
    study = str(source).removeprefix(PUBLISHED_PREFIX)
    directories = list_published_directories()
    if study not in directories:
        raise StoreError(f"there are no published rows of {study!r}{suggest_name(study, directories)}")
    return directories[study]


def get_published_name(directory: Path) -> str | None:
    """Return `published:STUDY` if `directory` has committed rows, and else None."""
    names = {path: PUBLISHED_PREFIX + study for study, path in list_published_directories().items()}
    return names.get(directory.resolve())


def is_merged_directory(directory: Path) -> bool:
    return (directory / MERGED_ROWS_FILE_NAME).is_file() and not (directory / RESULTS_FILE_NAME).is_file()


def read_merged_manifest(directory: Path) -> MergedManifest:
    """Return the manifest of `directory`, or an empty one if it has none."""
    path = directory / MERGED_MANIFEST_FILE_NAME
    if not (is_merged_directory(directory) and path.is_file()):
        return MergedManifest()
    try:
        return MergedManifest.model_validate_json(path.read_bytes())
    except ValidationError as error:
        raise StoreError(f"{path} is damaged ({format_validation_error(error)}); delete it, or merge again") from error
