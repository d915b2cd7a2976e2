"""The trained models of a job."""

import copy
import io
import pickle
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any

import cloudpickle

from clwfbench.bench.evaluation import fit_method, load_method
from clwfbench.bench.evaluation.validation import compute_validation_metrics
from clwfbench.bench.execution.events import SaveRecord
from clwfbench.bench.execution.monitor import JobMonitor
from clwfbench.bench.results.migrations import migrate_checkpoint
from clwfbench.bench.results.recording import JobEnvironment
from clwfbench.bench.results.records import Record
from clwfbench.bench.study.keys import compute_key
from clwfbench.bench.study.plan import Evaluation
from clwfbench.methods.base import Method, Monitor, Runtime
from clwfbench.methods.variants import Variant

ValidationResult = tuple[dict[int, dict[str, float]], float]  # The metrics by sample count, and the seconds.
UNTRAINED: dict[str, Any] = {
    "train_seconds": 0.0,
    "train_cpu_seconds": 0.0,
    "peak_memory_mb": 0.0,
    "curves": {},
    "shared_device": False,
}


def _copy_method(method: Method) -> Method:
    """Return a deep copy that shares only classes and the monitor. Unlike `copy.deepcopy`, it copies closures."""
    shared: dict[int, Any] = {}

    class Pickler(cloudpickle.Pickler):
        def persistent_id(self, value: Any) -> int | None:
            if not isinstance(value, type | Monitor):
                return None
            shared[id(value)] = value
            return id(value)

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, identifier: int) -> Any:
            return shared[identifier]

    buffer = io.BytesIO()
    Pickler(buffer).dump(method)
    buffer.seek(0)
    return Unpickler(buffer).load()


def _copy_containers(value: Any) -> Any:
    """Copy nested lists, sets and dictionaries, and share all other objects."""
    if isinstance(value, dict):
        copied = copy.copy(value)
        for key, item in value.items():
            copied[key] = _copy_containers(item)
        return copied
    if type(value) is list:
        return [_copy_containers(item) for item in value]
    return copy.copy(value) if isinstance(value, set | list | deque) else value


def _get_class_attributes(custom_class: type) -> dict[tuple[type, str], Any]:
    """Return the data attributes of a user's class and its own bases, which all instances share."""
    return {
        (owner, name): value
        for owner in custom_class.__mro__
        if owner.__module__.partition(".")[0] in (custom_class.__module__.partition(".")[0], "__main__")
        for name, value in vars(owner).items()
        if not name.startswith(("__", "_abc_")) and not hasattr(value, "__get__")
    }


class ModelCache:
    """Fits each model of a job once, even if that fails, and gives each evaluation its own instance.

    A method that remembers the windows passed to `sample` would otherwise know the targets of the next evaluation.
    """

    def __init__(
        self,
        checkpoints: Mapping[str, Record],
        training_checkpoints: Mapping[str, Record],
        monitor: JobMonitor,
        describe_environment: Callable[[], JobEnvironment],
    ) -> None:
        self.checkpoints = {key: migrate_checkpoint(record) for key, record in checkpoints.items()}
        self.training_checkpoints = {key: migrate_checkpoint(record) for key, record in training_checkpoints.items()}
        self.monitor = monitor
        self.describe_environment = describe_environment
        self.fit_errors: dict[str, BaseException] = {}
        self.stateless_methods: dict[str, Method] = {}  # Fitted methods that have no `state()`.
        self.class_attributes: dict[str, dict[tuple[type, str], Any]] = {}  # Before the first sample, by model.
        self.validation_results: dict[str, ValidationResult] = {}

    def load_model(self, evaluation: Evaluation) -> tuple[Method, dict[str, Any]]:
        """Return a new instance of the fitted method, and the metadata of its training."""
        base = None
        variants = filter(None, (evaluation.variant.base, evaluation.variant))
        for variant, key in zip(variants, evaluation.checkpoint_keys, strict=True):
            if key in self.fit_errors:
                raise self.fit_errors[key]
            if key not in self.checkpoints:
                try:
                    self.checkpoints[key] = self._fit_model(evaluation, variant, key, base)
                except (Exception, SystemExit) as error:
                    self.fit_errors[key] = error
                    raise
            base = self.checkpoints[key]
        self.monitor.begin(evaluation.variant.label)
        return self._create_instance(evaluation), self.checkpoints[key].metadata

    def validate_model(self, evaluation: Evaluation, method: Method) -> ValidationResult:
        """Return the validation result, which is computed once for the tasks that share a model."""
        variant = evaluation.variant
        task = evaluation.task
        counts = evaluation.subsample_counts
        key = compute_key(evaluation.checkpoint_keys, variant.values, counts, task.dataset.metric_scale.tolist())

        def create_instance() -> Method:
            """The validation masks reveal each other's targets. Built-in methods keep no state between calls."""
            return self._create_instance(evaluation) if variant.spec.custom_class else method

        if key not in self.validation_results:
            self.validation_results[key] = compute_validation_metrics(
                create_instance, variant.label, task, variant.samples, counts
            )
        return self.validation_results[key]

    def _build_runtime(self, evaluation: Evaluation) -> Runtime:
        return Runtime(evaluation.device, self.monitor, evaluation.auto_precision)

    def _reset_class_attributes(self, custom_class: type, key: str) -> None:
        current = _get_class_attributes(custom_class)
        original = self.class_attributes.setdefault(key, current)
        for owner, name in current.keys() - original.keys():
            delattr(owner, name)
        for (owner, name), value in original.items():
            setattr(owner, name, _copy_containers(value))

    def _create_instance(self, evaluation: Evaluation) -> Method:
        key = evaluation.checkpoint_keys[-1]
        runtime = self._build_runtime(evaluation)
        if custom_class := evaluation.variant.spec.custom_class:
            self._reset_class_attributes(custom_class, key)
        if key not in self.stateless_methods:
            return load_method(evaluation.variant, self.checkpoints[key].arrays, runtime)
        try:
            return _copy_method(self.stateless_methods[key])
        except Exception:  # It holds a lock, a file or another object that cannot be copied.
            return fit_method(evaluation.variant, *evaluation.task.fit_inputs, runtime).method

    def _fit_model(self, evaluation: Evaluation, variant: Variant, key: str, base: Record | None) -> Record:
        monitor = self.monitor
        monitor.begin(variant.label, key, self.training_checkpoints.get(key))
        runtime = self._build_runtime(evaluation)
        fitted = fit_method(variant, *evaluation.task.fit_inputs, runtime, base.arrays if base else None)
        previous = base.metadata if base else UNTRAINED
        environment = self.describe_environment()
        metadata = {
            "method": variant.spec.name,
            "version": variant.spec.version,
            "settings": variant.training_settings,
            "train_seconds": previous["train_seconds"] + monitor.resumed_seconds + fitted.cost.seconds,
            "train_cpu_seconds": previous["train_cpu_seconds"] + monitor.resumed_cpu_seconds + fitted.cost.cpu_seconds,
            "peak_memory_mb": max(previous["peak_memory_mb"], fitted.cost.peak_memory_mb),
            "chosen": fitted.method.selected_hyperparameters,
            "curves": previous["curves"] | monitor.curves,
            "device": previous.get("device") or environment.hardware,
            "shared_device": environment.shared_device or previous["shared_device"],
        }
        if not fitted.method.storable:
            self.stateless_methods[key] = fitted.method
            return Record(metadata)
        record = Record(metadata, fitted.method.state())
        monitor.emit(SaveRecord("checkpoints", key, record))
        return record
