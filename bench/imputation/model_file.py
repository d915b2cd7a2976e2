"""A model that `impute` has trained, as one file. Loading it runs no code that the file names."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from clwfbench.bench.imputation.windowed import FittedModel
from clwfbench.bench.results.records import Record, StoreError, read_record
from clwfbench.datasets.core.errors import DataError
from clwfbench.datasets.tables.table import GriddedTable
from clwfbench.methods.base import State, extract_section
from clwfbench.methods.ensemble.members import AUTO
from clwfbench.methods.ensemble.row_constraints import LinearConstraint
from clwfbench.methods.migrations import UnknownVersionError, migrate_model
from clwfbench.methods.registry import find_method, is_builtin
from clwfbench.methods.variants import Variant

AUTO_VERSION = "1"  # Of the model files of `auto`.
TABLE_KEYS = ("features", "length", "step_seconds", "held_out")


def _describe_model(model: FittedModel) -> dict[str, Any]:
    spec = model.variant.spec
    return {"model": spec.name, "version": spec.saved_version, "settings": model.variant.arguments}


def _build_version_error(path: Path, name: str, version: str, current_version: str) -> StoreError:
    return StoreError(
        f"{path} holds version {version} of {name}, which is now at {current_version}; "
        "train it again, or use the code that saved it"
    )


def _load_model(
    path: Path, metadata: Mapping[str, Any], state: State, method: str | type | None, settings: Mapping[str, Any]
) -> FittedModel:
    """A user's class or network is imported only if `method` or `settings` names it again."""
    name = metadata["model"]
    if method is None and not is_builtin(name):
        raise StoreError(f"{path} holds a model of the class {name}; name that class with --method to use it")
    spec = find_method(method or name)
    if spec.name.rpartition(":")[2] != name.rpartition(":")[2] or is_builtin(spec.name) != is_builtin(name):
        raise StoreError(f"{path} holds a {name} model, not {spec.name}")
    network = metadata["settings"].get("network")
    if ":" in str(network) and settings.get("network") != network:
        raise StoreError(f"{path} holds a model on the network {network}; name it with --set network= to use it")
    try:
        spec, values, state = migrate_model(spec, metadata["version"], metadata["settings"], state)
    except UnknownVersionError as error:
        raise _build_version_error(path, name, metadata["version"], spec.saved_version) from error
    saved = Variant.from_settings(name, spec, values)
    if fixed_keys := {key for key, value in settings.items() if saved.values.get(key) != value} - saved.sampling_keys:
        free_keys = ", ".join(sorted(saved.sampling_keys)) or "none"
        raise StoreError(f"{min(fixed_keys)} cannot change in a trained model; these can: {free_keys}")
    return FittedModel(
        saved.with_settings({key: settings[key] for key in settings.keys() & saved.sampling_keys}), state
    )


@dataclass(frozen=True)
class ModelFile:
    """The content of a model file.

    Attributes:
        label: The method's name.
        models: The one method under `label`, or the members of `auto` by name.
        kinds: The declared kinds by column name, and `angle` for each inferred angle.
        row_constraints: The constraints across `features`.
        holdout_errors: The result of `summary.compute_holdout_errors` on the training table.
        has_trees: Whether `auto` fits boosted trees. Files of earlier releases have none.
    """

    label: str
    models: dict[str, FittedModel]
    kinds: dict[str, str]
    row_constraints: list[LinearConstraint]
    features: list[str]
    window_length: int
    step_seconds: float | None
    holdout_errors: list[dict[str, Any]]
    has_trees: bool = False

    def encode(self) -> bytes:
        """Return the bytes of the file."""
        table_values = (self.features, self.window_length, self.step_seconds, self.holdout_errors)
        constraints = [
            {key: value for key, value in asdict(constraint).items() if key != "expiry"}
            for constraint in self.row_constraints
        ]
        metadata = dict(zip(TABLE_KEYS, table_values, strict=True)) | {"kinds": self.kinds, "constraints": constraints}
        if self.label != AUTO:
            model = self.models[self.label]
            return Record(_describe_model(model) | metadata, model.state).encode()
        members = {name: _describe_model(model) for name, model in self.models.items()}
        arrays = {f"{name}/{key}": array for name, model in self.models.items() for key, array in model.state.items()}
        header = {"model": AUTO, "version": AUTO_VERSION, "settings": {}, "trained": members, "trees": self.has_trees}
        return Record(header | metadata, arrays).encode()

    @classmethod
    def from_file(cls, path: Path, method: str | type | None, settings: Mapping[str, Any]) -> "ModelFile":
        """Load a file of any release. `method` must match it if given, and `settings` may change only sampling."""
        if not path.is_file():
            raise StoreError(f"there is no model file {path}")
        record = read_record(path)
        metadata = record.metadata
        if not metadata.keys() >= {"model", "version", "settings", *TABLE_KEYS}:
            raise StoreError(f"{path} is not a model that `clwfbench impute --save-model` wrote")
        label = metadata["model"]
        models = {}
        if label != AUTO:
            models[label] = _load_model(path, metadata, record.arrays, method, settings)
        elif method not in (None, AUTO):
            raise StoreError(f"{path} holds an auto model, not {getattr(method, '__name__', method)}")
        elif metadata["version"] != AUTO_VERSION:
            raise _build_version_error(path, AUTO, metadata["version"], AUTO_VERSION)
        elif settings and "network" not in metadata["trained"]:
            raise StoreError(f"{min(settings)} cannot be set: {path} holds an auto model with no network")
        else:
            for name, member in metadata["trained"].items():
                state = extract_section(record.arrays, f"{name}/")
                models[name] = _load_model(path, member, state, None, settings if name == "network" else {})
        constraints = TypeAdapter(list[LinearConstraint]).validate_python(metadata.get("constraints", []))
        model = cls(label, models, metadata.get("kinds", {}), constraints, *(metadata[key] for key in TABLE_KEYS))
        return replace(model, has_trees=metadata.get("trees", False))

    def check_table(self, table: GriddedTable) -> None:
        """Raise a DataError unless `table` has the model's time step, and its columns in any order."""
        names = table.features
        if table.step_seconds and self.step_seconds and not 0.9 < table.step_seconds / self.step_seconds < 1.1:
            raise DataError(
                f"the model knows time steps of {self.step_seconds:g} s, and the table has {table.step_seconds:g} s"
            )
        if names == self.features:
            return
        for name in names:
            if name not in self.features or names.count(name) > 1 or self.features.count(name) > 1:
                raise DataError(f"the model does not know the column {name!r}; leave it as it is with --text {name!r}")
        if absent := set(self.features) - {*names, *table.passthrough_columns}:
            raise DataError(f"the model needs the column {min(absent)!r}, which the table lacks")
