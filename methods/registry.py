"""The methods by name. A method's code, and so torch, is imported only when its class is requested."""

from dataclasses import dataclass, replace
from importlib import import_module
from typing import TYPE_CHECKING, Any

from clwfbench.datasets.core.errors import UserError, suggest_name
from clwfbench.methods import names

if TYPE_CHECKING:
    from clwfbench.methods.base import Method
    from clwfbench.methods.schema import MethodSchema


def _import_attribute(path: str) -> Any:
    module, name = path.split(":")
    return getattr(import_module(f"clwfbench.methods.{module}"), name)


@dataclass(frozen=True)
class MethodSpec:
    """A registry entry. Its paths are `module:name` within `clwfbench.methods`."""

    name: str
    import_path: str
    # Raise it when a change alters the method's results, so that stored results are not reused.
    version: str
    description: str
    schema_path: str | None = None  # Of the class's schema, if importing the class takes long.
    extends: str | None = None  # The method whose trained model this one starts from.
    family_argument: Any = None  # Selects a member, if the class at `import_path` stands for a family.

    @property
    def method_class(self) -> type["Method"]:
        cls = _import_attribute(self.import_path)
        return cls if self.family_argument is None else cls.from_family_argument(self.family_argument)

    @property
    def schema(self) -> "MethodSchema":
        return _import_attribute(self.schema_path) if self.schema_path else self.method_class.schema

    @property
    def custom_class(self) -> type | None:
        """The user's class, if it is one."""
        return self.family_argument if isinstance(self.family_argument, type) else None

    @property
    def saved_version(self) -> str:
        """The version of its saved models. For a user's class it changes with the class's `version`, not on edits."""
        if not self.custom_class:
            return self.version
        return f"{self.version.rpartition('.')[0]}/{getattr(self.custom_class, 'version', '')}"


BUILT_IN = {
    spec.name: spec
    for spec in (
        MethodSpec(
            "clwf",
            "generative.clwf:Clwf",
            "3",
            "Conditional Lagrangian Wasserstein Flow",
            "generative.schemas:CLWF_SCHEMA",
            extends="clwf-base",
        ),
        MethodSpec(
            "clwf-base",
            "generative.flow:Flow",
            "3",
            "The same trained flow without the Rao-Blackwell step",
            "generative.schemas:FLOW_SCHEMA",
        ),
        MethodSpec(
            "clwf-plus",
            "generative.plus:Plus",
            "3",
            "Our own flow, from a source distribution that an ensemble of networks and kriging predicts",
            "generative.schemas:PLUS_SCHEMA",
        ),
        MethodSpec("csdi", "generative.csdi:Csdi", "3", "Conditional diffusion", "generative.schemas:CSDI_SCHEMA"),
        MethodSpec(
            "dspd-gp",
            "generative.dspd_gp:DspdGp",
            "3",
            "Diffusion with Gaussian-process noise",
            "generative.schemas:DSPD_GP_SCHEMA",
        ),
        MethodSpec(
            "csbi", "generative.csbi:Csbi", "3", "Conditional Schrödinger bridge", "generative.schemas:CSBI_SCHEMA"
        ),
        MethodSpec(
            "gpvae",
            "adapters.gpvae:Gpvae",
            "5",
            "Variational autoencoder with a Gaussian-process prior",
            "adapters.pypots_schema:GPVAE_SCHEMA",
        ),
        MethodSpec(
            "encoder",
            "baselines.encoder:EncoderAlone",
            "2",
            "The point estimate of the compact network's encoder",
            "baselines.schemas:ENCODER_SCHEMA",
        ),
        MethodSpec(
            "kriging",
            "gaussian.kriging:Kriging",
            "2",
            "A Gaussian process over the window",
            "gaussian.schemas:KRIGING_SCHEMA",
        ),
        MethodSpec(
            "trees",
            "baselines.trees:Trees",
            "1",
            "Gradient-boosted trees on neighbours in time and other features",
            "baselines.schemas:TREES_SCHEMA",
        ),
        MethodSpec(
            "auto",
            "ensemble.method:EnsembleImputer",
            "1",
            "The default of impute: a stacked ensemble of interpolation, seasonality, regression and trained methods",
            "ensemble.schemas:ENSEMBLE_SCHEMA",
        ),
        MethodSpec("linear", "baselines.simple:Linear", "1", "Linear interpolation"),
        MethodSpec("locf", "baselines.simple:Locf", "1", "Last observation carried forward"),
        MethodSpec("mean", "baselines.simple:Mean", "1", "Each feature's training mean"),
        MethodSpec(
            "oracle",
            "baselines.oracle:Oracle",
            "2",
            "The exact conditional distribution (synthetic data only)",
            "baselines.schemas:ORACLE_SCHEMA",
        ),
    )
}
# By the prefix of their members' names.
FAMILIES = {
    "pypots": MethodSpec("pypots:NAME", "adapters.pypots_model:Pypots", "3", "A PyPOTS imputer"),
    "predictions": MethodSpec(
        "predictions:DIR", "adapters.predictions:Predictions", "1", "Stored predictions for exported tasks"
    ),
}
CUSTOM = MethodSpec("MODULE:CLASS", "adapters.custom:CustomMethodAdapter", "1", "Your own")
# The PyPOTS imputers that cannot be named, with the reason.
UNSUPPORTED_MODELS = dict.fromkeys(("GPT4TS", "MOMENT", "TimeLLM"), "it downloads a large pretrained model")


def is_builtin(name: str) -> bool:
    """Return whether `find_method` resolves `name` without importing a user's code."""
    return name in BUILT_IN or (":" in name and name.partition(":")[0] in FAMILIES)


def _compute_custom_version(cls: type) -> str:
    """Return the version of a user's class. It covers the versions of the built-in methods among its bases."""
    bases = {f"{base.__module__}:{base.__name__}" for base in cls.__mro__}
    inherited = [spec.version for spec in BUILT_IN.values() if f"clwfbench.methods.{spec.import_path}" in bases]
    return ".".join([CUSTOM.version, *inherited, names.compute_fingerprint(cls)])


def find_method(method: str | type) -> MethodSpec:
    """Return the registry entry of a built-in name, a family's member, `module:Class`, or a class.

    Example:
        >>> find_method("pypots:SAITS").family_argument
        'SAITS'
    """
    if isinstance(method, str):
        family, colon, member = method.partition(":")
        if method in BUILT_IN:
            return BUILT_IN[method]
        if not colon:
            raise UserError(f"unknown method {method!r}{suggest_name(method, BUILT_IN)}")
        if family in FAMILIES:
            return replace(FAMILIES[family], name=method, family_argument=member)
    name = method if isinstance(method, str) else method.__name__
    cls = names.import_object(method, "method") if isinstance(method, str) else method
    if not (isinstance(cls, type) and callable(getattr(cls, "sample", None))):
        raise UserError(f"the method {name} must be a class with sample(given, count, seed)")
    return replace(CUSTOM, name=name, version=_compute_custom_version(cls), family_argument=cls)
