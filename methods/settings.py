"""Typed configs that several methods share, and their composition into one method's settings.

Field names are the keys that users type. They enter checkpoint keys and the `config` column, so they never change.
This module imports no torch.
"""

import functools
from collections.abc import Collection
from typing import Any, ClassVar, Literal, cast, get_args, get_origin

from pydantic import BaseModel, ConfigDict, Field, create_model
from pydantic.fields import FieldInfo

from clwfbench.datasets.core.errors import suggest_name

DEFAULT_UPDATES = 2500
MAX_COUNT = 10**9  # Of any integer setting that has no tighter limit.
# With the kriging prior, the default batch holds this fraction of the training cells, within these limits.
BATCH_FRACTION = 1 / 36
MIN_BATCH_CELLS = 1200
MAX_BATCH_CELLS = 8000

# From a term of the literature or of other libraries to the settings that it may mean.
SETTINGS_BY_STANDARD_TERM = {
    "learning_rate": ("rate", "shrinkage"),
    "lr": ("rate", "shrinkage"),
    "batch_size": ("batch",),
    "training_steps": ("updates",),
    "max_training_steps": ("most_updates", "updates"),
    "sampling_steps": ("steps",),
    "sample_count": ("samples",),
    "lr_schedule": ("schedule",),
    "optimizer": ("optimiser",),
    "checkpoint_selection": ("keep",),
    "kriging_prior": ("guide",),
    "ensemble_size": ("members",),
    "temperature": ("spread",),
    "num_boost_round": ("rounds",),
    "num_leaves": ("leaves",),
    "training_sample_count": ("examples",),
    "side_information": ("uses",),
}
# From a setting and the standard term for one of its values to that value.
VALUES_BY_STANDARD_TERM = {
    ("schedule", "constant_then_linear"): "hold",
    ("schedule", "multistep"): "drops",
    ("sampler", "antithetic"): "mirrored",
    ("network", "csdi-transformer"): "paper",
}


def suggest_setting(key: str, valid_keys: Collection[str]) -> str:
    """Return the suffix of an error message about the unknown setting `key`."""
    matches = [repr(name) for name in SETTINGS_BY_STANDARD_TERM.get(key, ()) if name in valid_keys]
    return f"; it is called {' or '.join(matches)} here" if matches else suggest_name(key, valid_keys)


def suggest_value(key: str, value: Any) -> str:
    """Return the suffix of an error message about an invalid value: our name for it, if it is a standard term."""
    match = VALUES_BY_STANDARD_TERM.get((key, str(value)))
    return f"; {value!r} is called {match!r} here" if match else ""


def format_choices(annotation: Any) -> str:
    """Return the values that a `Literal`, `bool`, or a union or list of them allows; "" for any other annotation."""
    if annotation is bool:
        return "true | false"
    if get_origin(annotation) is Literal:
        return " | ".join(map(str, get_args(annotation)))
    return " | ".join(filter(None, map(format_choices, get_args(annotation))))


def format_allowed_values(field: FieldInfo) -> str:
    """Return a field's choices or its bounds, as in ">= 1, <= 50". The generic MAX_COUNT is omitted."""
    bounds = [
        f"{operator} {getattr(constraint, name)}"
        for constraint in field.metadata
        for name, operator in (("gt", ">"), ("ge", ">="), ("le", "<="))
        if getattr(constraint, name, MAX_COUNT) != MAX_COUNT
    ]
    return format_choices(field.annotation) or ", ".join(bounds)


class Settings(BaseModel):
    """The base of every config: immutable, with finite numbers and no unknown key."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class _ComposedSettings(Settings):
    composition: ClassVar[tuple[Any, ...]]  # The arguments of `compose_settings`.

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle cannot import a composed class by name, so it is composed again."""
        return _restore_settings, (self.composition, self.model_dump())


def _restore_settings(composition: tuple[Any, ...], values: dict[str, Any]) -> Settings:
    return compose_settings(*composition).model_construct(**values)


@functools.cache
def compose_settings(
    configs: tuple[type[Settings], ...],
    defaults: tuple[tuple[str, Any], ...] = (),
    choices: tuple[tuple[str, tuple[str, ...]], ...] = (),
    allows_extra_keys: bool = False,
) -> type[Settings]:
    """Return one flat settings class with the fields of all `configs`.

    Args:
        configs: The components' configs. The result is a subclass of each.
        defaults: Pairs of a key and the default that replaces its config's.
        choices: Pairs of a key and the only values that it may take.
        allows_extra_keys: Whether keys that no config has are kept.
    """
    fields = {key: field for config in configs for key, field in config.model_fields.items()}
    overrides: dict[str, Any] = {}
    for key in dict(defaults + choices).keys() & fields.keys():
        field = fields[key]
        annotation = Literal[dict(choices)[key]] if key in dict(choices) else field.rebuild_annotation()
        overrides[key] = annotation, Field(dict(defaults).get(key, field.default), description=field.description)
    bases: Any = *configs, _ComposedSettings
    options: Any = {"__cls_kwargs__": {"extra": "allow" if allows_extra_keys else "forbid"}, **overrides}
    composed = cast(type[_ComposedSettings], create_model("MethodSettings", __base__=bases, **options))
    composed.composition = configs, defaults, choices, allows_extra_keys
    return composed


class SamplingConfig(Settings):
    """Of any probabilistic method."""

    samples: int = Field(50, ge=1, le=10_000, description="Number of samples for each window")


class TrainingConfig(Settings):
    """The budget of any training by gradient descent."""

    updates: int | None = Field(None, ge=1, le=MAX_COUNT, description="Training steps (optimizer updates)")
    epochs: int | None = Field(
        None, ge=1, le=MAX_COUNT, description="Passes over the training windows, as an alternative to updates"
    )
    batch: int | None = Field(
        None, ge=1, le=MAX_COUNT, description="Batch size, in windows; the default may depend on the data"
    )
    rate: float | None = Field(None, gt=0, description="Peak learning rate")

    def count_updates(self, window_count: int, batch_size: int | None = None) -> int:
        """Return the training steps of resolved settings. `batch_size` is required if `batch` depends on the data."""
        if self.updates:
            return self.updates
        batch_size = batch_size or self.batch
        assert self.epochs and batch_size
        return self.epochs * -(-window_count // batch_size)


class NetworkTrainingConfig(TrainingConfig):
    """Selects a neural method's network, and configures our trainer."""

    network: str = Field(
        "compact",
        description="Architecture; where there is a choice: compact, paper (CSDI's Transformer) or MODULE:CLASS",
    )
    guide: bool = Field(False, description="Condition the network on the kriging prior (not diffusion guidance)")
    schedule: Literal["auto", "hold", "linear", "drops", "constant"] = Field(
        "auto", description="Learning-rate schedule; hold is constant then linear, drops is multistep"
    )
    optimiser: Literal["auto", "adam", "muon"] = Field("auto", description="Optimizer; muon also clips gradients")
    precision: Literal["auto", "float32", "bfloat16"] = Field(
        "auto", description="Compute dtype; auto is bfloat16 where the hardware has it"
    )
    compile: Literal["auto"] | bool = Field(False, description="Use torch.compile; auto does on a GPU with Triton")
    keep: Literal["best", "last"] = Field(
        "best", description="Checkpoint selection; best prefers earlier weights whose validation loss is 5% lower"
    )

    def resolve_batch_size(self, shape: tuple[int, ...], window_length: int) -> int:
        """Return `batch`, or the default for training rows of `shape`, (rows, features)."""
        row_count, feature_count = shape
        cell_count = min(MAX_BATCH_CELLS, max(MIN_BATCH_CELLS, BATCH_FRACTION * row_count * feature_count))
        return self.batch or max(2, int(cell_count / (window_length * feature_count) + 0.4))
