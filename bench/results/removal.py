"""Delete results from a store."""

from collections.abc import Collection, Sequence
from typing import Any

import pandas as pd

from clwfbench.bench.results.store import ROW_STATUSES, Store
from clwfbench.datasets.core.errors import UserError, suggest_name


def select_rows(store: Store, methods: Sequence[str]) -> pd.DataFrame:
    """Return the rows of `methods`. Raise a UserError if one of them has none."""
    rows = store.read_rows()
    stored_methods = list(rows["method"].unique())
    if isinstance(methods, str) or not methods:
        raise UserError(f"methods must be a list of some of {', '.join(stored_methods)}, got {methods!r}")
    for name in methods:
        if name not in stored_methods:
            raise UserError(f"methods: {store.directory} has no rows of {name!r}{suggest_name(name, stored_methods)}")
    return rows[rows["method"].isin(methods)].reset_index(drop=True)


def remove_evaluations(store: Store, keys: Collection[str], checkpoint_keys: Collection[str]) -> None:
    """Delete the evaluations with `keys`, and the checkpoints with `checkpoint_keys`."""
    # results.csv comes first: a row that stayed in it would count as a result whose record was lost.
    rows = store.read_rows()
    store.results_file.write_rows(rows[~rows["key"].isin(keys)])
    for key in keys:
        store.delete_record("evaluations", key)
        store.delete_record("failures", key)
        store.delete_record("samples", key)
    for key in checkpoint_keys:
        store.delete_record("checkpoints", key)
        store.delete_record("partials", key)


def _get_checkpoint_keys(records: list[dict[str, Any]]) -> set[str]:
    """Records that predate the field "checkpoints" name none, so their checkpoints are kept."""
    return {key for metadata in records for key in metadata.get("checkpoints", ())}


def _remove_method_records(store: Store, methods: Collection[str]) -> None:
    rows = store.read_rows()
    records = {key: metadata for kind in ROW_STATUSES for key, metadata in store.read_metadata(kind).items()}
    keys = set(rows.loc[rows["method"].isin(methods), "key"])
    keys |= {key for key, metadata in records.items() if metadata["rows"][0]["method"] in methods}
    removed_checkpoints = _get_checkpoint_keys([metadata for key, metadata in records.items() if key in keys])
    shared_checkpoints = _get_checkpoint_keys([metadata for key, metadata in records.items() if key not in keys])
    remove_evaluations(store, keys, removed_checkpoints - shared_checkpoints)
    plan = store.read_plan()
    store.write_plan(plan | {"rows": [row for row in plan["rows"] if row["key"] not in keys]})


def remove_methods(store: Store, methods: Collection[str]) -> None:
    """Delete all results of `methods`, their searches, and the checkpoints that no other result uses."""
    _remove_method_records(store, methods)
    tuned_methods = {name.removesuffix("-tuned") for name in methods if name.endswith("-tuned")}
    for key, search in store.read_searches().items():
        if search["method"] in tuned_methods:
            store.delete_record("searches", key)
    tuning_store = store.open_tuning_store()
    if tuned_methods and tuning_store.marker.is_file():
        with tuning_store.acquire_lock():
            _remove_method_records(tuning_store, tuned_methods)
