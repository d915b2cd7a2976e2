"""Build the tasks of a study's `[[data]]` entries."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from clwfbench.bench.evaluation.seeding import fork_global_generators
from clwfbench.bench.study.keys import compute_task_key
from clwfbench.bench.study.loading import DEFAULT_PATTERNS
from clwfbench.bench.study.plugins import resolve_function
from clwfbench.bench.study.schema import DataConfig, FunctionReference, Study, StudyError
from clwfbench.datasets import registry
from clwfbench.datasets.arrays import ArraySplits, read_archive, read_arrays
from clwfbench.datasets.core.task import DatasetSplits, Task
from clwfbench.datasets.masking import tasks
from clwfbench.datasets.registry import PREDEFINED_PATTERN, UserPattern

Log = Callable[[str], object]
Masks = list[tuple[str | UserPattern, float | None]]  # The pattern and ratio of each task.


@dataclass(frozen=True)
class BuiltinData:
    """Builds the tasks of one trial on a built-in data set."""

    name: str
    trial: int
    data_dir: Path | None
    window_length: int | None

    @property
    def dataset(self) -> DatasetSplits:
        return tasks.load_dataset(self.name, self.trial, self.data_dir, self.window_length)

    def has_published_pattern(self, pattern: str | UserPattern) -> bool:
        return isinstance(pattern, str) and pattern in registry.DATASETS[self.name].patterns

    def resolve_masks(self, pattern: str | UserPattern | None, ratios: Sequence[float]) -> Masks:
        return registry.resolve_masks(self.name, pattern, ratios)

    def build_task(self, pattern: str | UserPattern, ratio: float | None) -> Task:
        return tasks.build_builtin_task(self.name, pattern, ratio, self.trial, self.data_dir, self.window_length)


@dataclass(frozen=True)
class UserData:
    """Builds the tasks of one trial on a user's table or splits."""

    dataset: DatasetSplits
    trial: int
    splits: ArraySplits | None = None

    def has_published_pattern(self, pattern: str | UserPattern | None) -> bool:
        return self.splits is not None and pattern == PREDEFINED_PATTERN

    def resolve_masks(self, pattern: str | UserPattern | None, ratios: Sequence[float]) -> Masks:
        if self.splits and pattern is None and not ratios:
            if self.splits.test_mask is None:
                return [(default, registry.DEFAULT_RATIO) for default in DEFAULT_PATTERNS]
            pattern = PREDEFINED_PATTERN
        if not self.has_published_pattern(pattern):
            return registry.resolve_masks(None, pattern, ratios)
        if ratios:
            raise StudyError(f"the pattern {PREDEFINED_PATTERN!r} takes no ratio, got {', '.join(map(str, ratios))}")
        return [(PREDEFINED_PATTERN, None)]

    def build_task(self, pattern: str | UserPattern, ratio: float | None) -> Task:
        if self.splits and self.has_published_pattern(pattern):
            return self.splits.build_predefined_task(self.trial)
        assert ratio
        return tasks.build_table_task(self.dataset, pattern, ratio, self.trial)


class DataReader:
    """Reads each of a user's files, and calls each loader, once for all entries and trials."""

    def __init__(self, data_dir: Path | None, log: Log) -> None:
        self.data_dir = data_dir
        self.log = log
        self.tables: dict[str, DatasetSplits] = {}
        self.splits: dict[tuple[object, ...], ArraySplits] = {}

    def read_data(self, entry: DataConfig, trial: int) -> BuiltinData | UserData:
        """Return the builder of the entry's tasks for `trial`."""
        if entry.is_builtin:
            return BuiltinData(entry.label, trial, self.data_dir, entry.window)
        if entry.is_table:
            return UserData(self._read_table(entry), trial)
        splits = self._read_splits(entry, trial).with_window_length(entry.window)
        return UserData(splits.dataset, trial, splits)

    def _read_table(self, entry: DataConfig) -> DatasetSplits:
        from clwfbench.datasets.tables import splitting, summary, table
        from clwfbench.datasets.tables.options import ALL_COLUMNS

        assert entry.file
        key = entry.model_dump_json(exclude={"pattern", "train_pattern", "ratios", "mask"})
        if key not in self.tables:
            # A study imputes no empty cell, so it need not ask which of them are structural.
            options = entry.model_copy(update={"not_structural": entry.not_structural or [ALL_COLUMNS]})
            gridded_table = table.load_table(entry.file, options)
            self.log("\n  ".join([f"{entry.file} was read so:", *summary.describe_schema(gridded_table)]))
            self.tables[key] = splitting.split_table(gridded_table, entry.label, entry)
        return self.tables[key]

    def _read_splits(self, entry: DataConfig, trial: int) -> ArraySplits:
        origin = str(entry.file or entry.label)
        loader = None
        arguments = {}
        if entry.loader is not None:
            origin, loader = resolve_function(entry.loader, "loader")
            arguments = _get_loader_arguments(loader, origin, trial)
        key = (entry.label, entry.file, id(entry.arrays), id(loader), *arguments.values())
        if key not in self.splits:
            if entry.file:
                splits = read_archive(entry.file, entry.label)
            elif loader:
                with fork_global_generators(arguments.get("trial", 0)):  # BenchPOTS draws its masks from them.
                    splits = read_arrays(loader(**arguments), entry.label, origin)
            else:
                splits = read_arrays(entry.arrays, entry.label, origin)
            if arguments.get("trial"):  # Folds share one `data_hash`, by which reports pool them as trials of one task.
                data_hash = self._read_splits(entry, 0).dataset.data_hash
                splits = replace(splits, dataset=replace(splits.dataset, data_hash=data_hash))
            self.log("\n  ".join([f"Read {origin}{f' for trial {trial}' * bool(arguments)}:", *splits.notes]))
            self.splits[key] = splits
        return self.splits[key]


def _get_loader_arguments(loader: Callable[..., object], label: str, trial: int) -> dict[str, int]:
    signature = inspect.signature(loader)
    arguments = {"trial": trial} if "trial" in signature.parameters else {}
    try:
        signature.bind(**arguments)
    except TypeError as error:
        raise StudyError(f"the loader {label} must take no argument, or only `trial`: {error}") from None
    return arguments


def _read_target_mask(path_template: Path, trial: int) -> np.ndarray:
    path = path_template.with_name(path_template.name.replace("{trial}", str(trial)))
    try:
        mask = np.array(np.lib.format.open_memmap(path, mode="r"))
    except (OSError, ValueError, EOFError) as error:
        raise StudyError(f"cannot read the mask {path} as an .npy array: {error}") from error
    return mask.astype(bool) if mask.dtype.kind in "iuf" and np.isin(mask, (0, 1)).all() else mask


def _resolve_pattern(reference: FunctionReference) -> str | UserPattern:
    if isinstance(reference, str) and ":" not in reference:
        return reference
    return UserPattern(*resolve_function(reference, "pattern"))


def _iterate_test_tasks(entry: DataConfig, data: BuiltinData | UserData) -> Iterator[Task]:
    if entry.mask:
        target_mask = _read_target_mask(entry.mask, data.trial)
        yield tasks.build_task_from_mask(data.dataset, target_mask, entry.mask.name, data.trial)
        return
    for requested_pattern in map(_resolve_pattern, entry.pattern) if entry.pattern else [None]:
        for pattern, ratio in data.resolve_masks(requested_pattern, entry.ratios):
            yield data.build_task(pattern, ratio)


def build_entry_tasks(entry: DataConfig, data: BuiltinData | UserData) -> list[Task]:
    """Return the tasks of one `[[data]]` entry for one trial. With a `train_pattern`, they share one fit."""
    if entry.train_pattern is None:
        return list(_iterate_test_tasks(entry, data))
    pattern, ratio = data.resolve_masks(_resolve_pattern(entry.train_pattern), [])[0]
    if data.has_published_pattern(pattern):
        training_task = data.build_task(pattern, ratio)
        return [tasks.with_training_task(task, training_task) for task in _iterate_test_tasks(entry, data)]
    return [tasks.with_training_pattern(task, data.dataset, pattern) for task in _iterate_test_tasks(entry, data)]


def build_study_tasks(
    study: Study, data_dir: Path | None, log: Log = lambda line: None, seeds: Sequence[int] | None = None
) -> list[Task]:
    """Return the distinct tasks of a study, trial by trial, so that an interrupted run has complete trials.

    Args:
        data_dir: The directory with the built-in data sets, or None for the default.
        log: Receives a description of how each of the user's files was read.
        seeds: The trials to build, in place of `range(study.trials)`.
    """
    reader = DataReader(data_dir, log)
    distinct_tasks = {}
    for trial in range(study.trials) if seeds is None else seeds:
        for entry in study.data:
            for task in build_entry_tasks(entry, reader.read_data(entry, trial)):
                distinct_tasks[compute_task_key(task), task.pattern, task.ratio, trial] = task
    return list(distinct_tasks.values())
