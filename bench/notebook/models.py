"""`load_model`: the trained model of a row, for sampling in the caller's process."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from clwfbench.bench.evaluation import iterate_sample_batches, load_method
from clwfbench.bench.evaluation.seeding import fork_global_generators
from clwfbench.bench.notebook.tasks import LoadedTask
from clwfbench.bench.results.recording import format_code_version
from clwfbench.bench.results.records import Record
from clwfbench.bench.results.store import Store
from clwfbench.datasets.arrays import convert_to_numpy
from clwfbench.datasets.core.errors import UserError, suggest_name
from clwfbench.methods.base import Method, Runtime, State
from clwfbench.methods.migrations import migrate_model
from clwfbench.methods.names import resolve_code
from clwfbench.methods.registry import find_method, is_builtin
from clwfbench.methods.user_code.snapshot import Snapshot, get_active_snapshot, snapshot_user_code
from clwfbench.methods.variants import Variant

ROW_DESCRIPTION_COLUMNS = ["key", "dataset", "pattern", "ratio", "trial", "steps", "settings"]


@dataclass(frozen=True, eq=False)
class TrainedModel:
    """The trained model of one row.

    Attributes:
        row: That row, as a dict with the columns of results.csv.
        settings: All hyperparameters.
        window_shape: The (time, features) of the windows that it was trained on.
    """

    row: dict[str, Any] = field(repr=False)
    settings: dict[str, Any]
    window_shape: tuple[int, ...]
    _method: Method = field(repr=False)
    _snapshot: Snapshot | None = field(repr=False)

    def sample(self, given: Any, count: int | None = None, seed: int | None = None, times: Any = None) -> np.ndarray:
        """Impute windows. The defaults reproduce the row's samples on the same hardware.

        Args:
            given: (windows, time, features) in the data's units, NaN where missing. Or a task from `load_task`, whose
                test windows and time stamps are used.
            count: The number of samples. By default, the row's.
            seed: By default, the row's trial.
            times: (windows, time) as datetime64. Required if the row's `side` has "times".

        Returns:
            (count, windows, time, features); one sample if the method is deterministic.
        """
        if isinstance(given, LoadedTask):
            times = given.test.times if times is None else times
            given = given.test.given
        given = convert_to_numpy(given).astype(np.float64)
        if given.shape[1:] != self.window_shape or not given.size:
            raise UserError(f"given has the shape {given.shape}, expected (windows, {str(self.window_shape)[1:]}")
        count = self.settings.get("samples", 1) if count is None else count
        if not isinstance(count, Integral) or count < 1:
            raise UserError(f"count must be an integer >= 1, got {count!r}")
        if "times" not in self.row.get("side", ""):
            times = None
        elif np.shape(times) != given.shape[:2] or (times := np.asarray(times)).dtype.kind != "M":
            raise UserError(
                f"{self.row['method']} uses time stamps: times must be datetime64 of shape {given.shape[:2]}"
            )
        seed = self.row["trial"] if seed is None else seed
        with snapshot_user_code(self._snapshot), fork_global_generators(0):
            batches = iterate_sample_batches(self._method, self.row["method"], given, int(count), seed, times)
            return np.concatenate([samples for _, samples in batches], axis=1)


def _find_key(store: Store, row: str | pd.Series | pd.DataFrame) -> str:
    if isinstance(row, pd.Series) and "key" in row:
        return row["key"]
    if isinstance(row, pd.DataFrame):
        candidates = row
    elif not isinstance(row, str):
        raise UserError(f"row must be a method's name, a key or a row of the results, got a {type(row).__name__}")
    elif row in store.list_keys("evaluations"):
        return row
    else:
        rows = store.read_rows().query("status == 'ok' and role == 'main'")
        candidates = rows[rows["method"] == row]
        if candidates.empty:
            hint = suggest_name(row, rows["method"].unique())
            raise UserError(f"{store.directory} has no result with the method or key {row!r}{hint}")
    if candidates["key"].nunique() != 1:
        table = candidates.filter(ROW_DESCRIPTION_COLUMNS).to_string(index=False, max_rows=20)
        raise UserError(f"row matches {len(candidates)} rows; pass one of them, or its key:\n{table}")
    return candidates["key"].iloc[0]


def _read_checkpoint(store: Store, record: Record) -> Record:
    row = record.metadata["rows"][0]
    keys = record.metadata.get("checkpoints")
    if keys is None:  # Older records name no checkpoint, but hold its training time to the last digit.
        headers = {key: store.get_record("checkpoints", key, arrays=False) for key in store.list_keys("checkpoints")}
        seconds = row.get("train_seconds")
        keys = [key for key, header in headers.items() if header and header.metadata["train_seconds"] == seconds]
    if checkpoint := keys and store.get_record("checkpoints", keys[-1]):
        return checkpoint
    raise UserError(
        f"{store.directory} has no checkpoint of {row['method']}. A class of your own needs state() and restore(state) "
        "to have one, and stored predictions have none"
    )


def _select_user_code(name: str, code: Sequence[str | type]) -> str | type:
    """Return the element of `code` that `name` refers to. A name in a result directory is never imported by itself."""
    for candidate in code:
        full_name = candidate if isinstance(candidate, str) else f"{candidate.__module__}:{candidate.__name__}"
        if name in (full_name, full_name.partition(":")[2]):
            return resolve_code(candidate)
    example = repr(name) if ":" in name else name
    raise UserError(f"the model needs the code {name}, which is run only if you name it; pass code={example}")


def _restore_variant(
    record: Record, checkpoint: Record, code: Sequence[str | type], allow_changed_code: bool
) -> tuple[Variant, State]:
    row = record.metadata["rows"][0]
    name = checkpoint.metadata["method"]
    spec = replace(find_method(name if is_builtin(name) else _select_user_code(name, code)), name=name)
    has_user_network = ":" in (row.get("network") or "") and "network" not in spec.schema.signature.parameters
    if has_user_network:
        _select_user_code(row["network"], code)
    # The record holds the class's defaults too, and JSON has turned their tuples into lists.
    defaults = json.loads(json.dumps(spec.schema.signature.defaults))
    values = {key: value for key, value in record.metadata["settings"].items() if (key, value) not in defaults.items()}
    version = spec.saved_version if spec.custom_class else checkpoint.metadata["version"]
    spec, values, state = migrate_model(spec, version, values, checkpoint.arrays)
    variant = Variant.from_settings(row["method"], spec, values)
    stored_version = row.get("code_version") or checkpoint.metadata["version"]
    is_user_code = spec.custom_class or has_user_network
    if is_user_code and stored_version != format_code_version(variant) and not allow_changed_code:
        raise UserError(
            f"the code of {row['method']} has changed since this row was computed (version {stored_version}, now "
            f"{format_code_version(variant)}). Run the study again, or pass allow_changed_code=True if the stored "
            "state still fits the code"
        )
    return variant, state


@snapshot_user_code()
def load_model(
    directory: str | Path,
    row: str | pd.Series | pd.DataFrame,
    *,
    code: str | type | Sequence[str | type] = (),
    settings: Mapping[str, Any] | None = None,
    device: str = "cpu",
    allow_changed_code: bool = False,
) -> TrainedModel:
    """Open the trained model of one row of a result directory.

    Args:
        directory: The result directory.
        row: A row of `run(...).rows`, its `key`, or a method's name if it has only one row.
        code: Your own class or network, or both, if the model uses them. No code runs that is not named here.
        settings: Other values for hyperparameters that affect only sampling, such as `{"steps": 5}`.
        device: "cpu" or "cuda".
        allow_changed_code: Restore the state even if your code has been edited since the row was computed.

    Returns:
        The model, with `sample(given, count, seed)`.

    Example:
        >>> model = load_model("runs/demo", "clwf", settings={"steps": 5})  # doctest: +SKIP
        >>> model.sample(load_task("synthetic", "block", 0.25), count=10).shape  # doctest: +SKIP
        (10, 120, 24, 8)
    """
    if device not in ("cpu", "cuda"):
        raise UserError(f"device must be 'cpu' or 'cuda', got {device!r}")
    store = Store.open_existing(Path(directory))
    key = _find_key(store, row)
    record = store.get_record("evaluations", key, arrays=False)
    task_record = record and store.get_record("tasks", record.metadata["rows"][0]["task"])
    if not (record and task_record):
        raise UserError(f"{directory} has no result with the key {key}")
    user_code = [code] if isinstance(code, str | type) else code
    variant, state = _restore_variant(record, _read_checkpoint(store, record), user_code, allow_changed_code)
    for name in (settings or {}).keys() - variant.sampling_keys:
        hint = suggest_name(name, sorted(variant.sampling_keys))
        raise UserError(f"settings: {name!r} is not a sampling setting of {variant.label}{hint}")
    variant = variant.with_settings(settings or {})
    with fork_global_generators(0):
        method = load_method(variant, state, Runtime(variant.resolve_device(device)))
    stored_row = record.metadata["rows"][0] | {"key": key}
    return TrainedModel(
        stored_row, variant.values, task_record.arrays["truth"].shape[1:], method, get_active_snapshot()
    )
