"""Plan the evaluations of a study. Each has a key that covers everything on which its result depends."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from clwfbench.bench.evaluation import metrics
from clwfbench.bench.evaluation.sampling import SampleResult, load_predictions
from clwfbench.bench.evaluation.scoring import MetricFunction
from clwfbench.bench.study import sweeps
from clwfbench.bench.study.keys import compute_key, compute_task_key, get_export_name
from clwfbench.bench.study.plugins import resolve_metrics
from clwfbench.bench.study.schema import Study, StudyError
from clwfbench.datasets.core.errors import UserError
from clwfbench.datasets.core.task import Task
from clwfbench.datasets.core.windows import hash_arrays
from clwfbench.methods.adapters.predictions import PredictionsSchema
from clwfbench.methods.names import compute_fingerprint
from clwfbench.methods.settings import NetworkTrainingConfig
from clwfbench.methods.variants import Variant

# The settings that have a column of their own, if their value is of this type.
COLUMN_SETTINGS = {"network": str, "steps": int, "samples": int}


@dataclass(frozen=True)
class Evaluation:
    """One draw of samples by one variant on one task. It gives a row, and one more for each subsample count.

    Attributes:
        role: "main"; "sweep" for a point on a curve; or "search" for a candidate in tuning.
        subsample_counts: Smaller sample counts, which are scored on the first samples of the draw.
        custom_metrics: Users' metrics, by column.
        stored_predictions: Another program's samples, which replace fitting and sampling.
        tuning_key: Identifies a tuned method, whose settings differ between splits but which is one configuration.
        auto_precision: The meaning of `precision = "auto"` on `device`.
    """

    task: Task
    variant: Variant
    device: str
    role: str = "main"
    subsample_counts: tuple[int, ...] = ()
    custom_metrics: Mapping[str, MetricFunction] = field(default_factory=dict)
    stored_predictions: SampleResult | None = None
    tuning_key: str | None = None
    auto_precision: str | None = None

    @property
    def precision(self) -> str | None:
        """The resolved precision of its networks, or None without a network."""
        return self.auto_precision if self.variant.precision == "auto" else self.variant.precision

    @property
    def _resolved_settings(self) -> dict[str, Any]:
        """Hashed in place of `precision = "auto"`, so that runs in different precisions never share a key."""
        return {"precision": self.auto_precision} if self.variant.precision == "auto" and self.auto_precision else {}

    @cached_property
    def side_information(self) -> list[str]:
        """The names of the covariates that the method declares and the task has."""
        return [name for name in self.task.covariates if name in self.variant.side_information]

    @cached_property
    def checkpoint_keys(self) -> list[str]:
        """The keys of its trained models, the base model first."""
        task = self.task
        covariates = [*self.side_information, task.covariate_hash] if self.side_information else []
        keys: list[str] = []
        for variant in filter(None, (self.variant.base, self.variant)):
            method = variant.code, variant.training_settings | self._resolved_settings
            keys.append(compute_key(task.training_hash, covariates, task.trial, self.device, method, keys))
        return keys

    @cached_property
    def key(self) -> str:
        """The key of its stored record."""
        fingerprints = {name: compute_fingerprint(function) for name, function in self.custom_metrics.items()}
        predictions_hash = self.stored_predictions and hash_arrays(self.stored_predictions.samples)
        metric_versions = (metrics.VERSION, fingerprints)
        return compute_key(
            self.checkpoint_keys, self.identity, self.subsample_counts, metric_versions, predictions_hash
        )

    def _count_updates(self, values: Mapping[str, Any]) -> int | None:
        settings = self.variant.settings
        if not isinstance(settings, NetworkTrainingConfig):
            return values["updates"] if type(values.get("updates")) is int else None
        train = self.task.dataset.train
        return settings.count_updates(len(train.starts), settings.resolve_batch_size(train.rows.shape, train.length))

    def _compute_config_key(self, values: Mapping[str, Any], column_values: Mapping[str, Any]) -> str:
        """Return the hash of what is constant along a curve and over trials."""
        if self.tuning_key:
            return compute_key(self.tuning_key, self.device, *self._resolved_settings.values())
        curve_keys = column_values.keys() & sweeps.CURVE_AXES
        constant_values = {key: value for key, value in values.items() if key not in curve_keys}
        return compute_key(self.variant.code, constant_values | self._resolved_settings, self.device)

    @cached_property
    def identity(self) -> dict[str, Any]:
        """The columns of its row that are known before it runs and that enter its key."""
        task = self.task
        variant = self.variant
        values = variant.values
        column_values = {key: values[key] for key, kind in COLUMN_SETTINGS.items() if type(values.get(key)) is kind}
        other_values = {key: value for key, value in variant.non_default_settings.items() if key not in column_values}
        return {
            "dataset": task.dataset.name,
            "pattern": task.pattern,
            "ratio": task.ratio,
            "method": f"{variant.label}-tuned" if self.tuning_key else variant.label,
            "network": column_values.get("network"),
            "trial": task.trial,
            "steps": column_values.get("steps"),
            "samples": len(self.stored_predictions.samples) if self.stored_predictions else variant.samples,
            "targets": int(task.test.target.sum()),
            "updates": self._count_updates(values),
            "trainer": getattr(variant.settings, "trainer", None),
            "side": ", ".join(self.side_information),
            "mask_hash": task.mask_hash,
            "data_hash": task.dataset.data_hash,
            "units": task.dataset.units,
            "role": self.role,
            "settings": json.dumps(other_values, sort_keys=True),
            "task": compute_task_key(task),
            "config": self._compute_config_key(values, column_values),
        }


def _read_stored_predictions(variant: Variant, task: Task) -> SampleResult | None:
    if not isinstance(variant.schema, PredictionsSchema):
        return None
    method_class: Any = variant.method_class
    name = get_export_name(task)
    try:
        return load_predictions(method_class.read(name), f"{name}.npy", task.test)
    except UserError as error:
        raise StudyError(f"{variant.label} on {task.dataset.name}, trial {task.trial}: {error}") from error


def _apply_best_settings(variant: Variant, task: Task, study: Study) -> tuple[Variant, str | None]:
    """Return the variant with its `[[chosen]]` settings for `task`, and its tuning key if it has such settings."""
    entries = [entry for entry in study.chosen if entry.method == variant.label]
    if not entries:
        return variant, None
    for entry in entries:
        is_same_task = (entry.data, entry.pattern, entry.ratio) == (task.dataset.name, task.pattern, task.ratio)
        if is_same_task and task.trial in entry.trials:
            constant_values = {key: value for key, value in variant.values.items() if key not in sweeps.CURVE_AXES}
            settings_keys = sorted({compute_key(other.settings) for other in entries})
            return variant.with_settings(entry.settings), compute_key(variant.code, constant_values, settings_keys)
    raise StudyError(
        f"[[chosen]] has no settings of {variant.label} for {task.dataset.name} under {task.pattern}, trial "
        f"{task.trial}. Those of another split may have seen its test data; tune the study again"
    )


def validate_window_shapes(evaluations: list[Evaluation]) -> None:
    """Reject a method that cannot run on its task's windows, before any training. This may build a model."""
    checked_models = set()
    for evaluation in evaluations:
        variant = evaluation.variant
        window_shape = evaluation.task.test.truth.shape[1:]
        model = (compute_key(variant.code, variant.training_settings), window_shape)
        if model not in checked_models:
            checked_models.add(model)
            variant.schema.check_window_shape(variant.settings, *window_shape)


def plan_evaluations(
    tasks: list[Task], variants: list[Variant], study: Study, device: str, log: Callable[[str], object] = print
) -> list[Evaluation]:
    """Return the distinct evaluations of `variants` and their sweep points on `tasks`, in the order of the tasks."""
    sweep_points = sweeps.expand_sweep(study, variants, log)
    custom_metrics = resolve_metrics(study.scores)
    evaluations: dict[str, Evaluation] = {}
    for task in tasks:
        for variant in (variant for variant in variants if study.should_run(variant.label, task.dataset.name)):
            for name in set(variant.schema.needs) - task.covariates.keys():
                raise StudyError(f"{variant.label} needs data with a known {name}, not {task.dataset.name}")
            points = [sweeps.SweepPoint(variant)]
            if study.should_sweep(task.dataset.name):
                points += sweep_points.get(variant.label, [])
            for point in points:
                predictions = _read_stored_predictions(point.variant, task)
                final_variant, tuning_key = _apply_best_settings(point.variant, task, study)
                counts = point.subsample_counts
                evaluation = Evaluation(
                    task, final_variant, device, point.role, counts, custom_metrics, predictions, tuning_key
                )
                # A swept value may equal the default, which differs only in the column `settings`.
                evaluations.setdefault(compute_key(evaluation.identity | {"settings": ""}, counts), evaluation)
    return list(evaluations.values())


def group_into_jobs(evaluations: list[Evaluation]) -> list[list[Evaluation]]:
    """Group the evaluations that share a trained model, so that it is trained once."""
    jobs: dict[str, list[Evaluation]] = {}
    for evaluation in evaluations:
        jobs.setdefault(evaluation.checkpoint_keys[0], []).append(evaluation)
    return list(jobs.values())
