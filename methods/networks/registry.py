"""The networks by name. A built-in network's code, and so torch, is imported only when its class is requested."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

from clwfbench.datasets.core.covariates import COVARIATE_NAMES
from clwfbench.datasets.core.errors import UserError, suggest_name
from clwfbench.methods import names
from clwfbench.methods.networks.configs import CsdiTransformerConfig, SizeConfig
from clwfbench.methods.settings import Settings, suggest_value
from clwfbench.methods.signature import get_declared_names


@dataclass(frozen=True, kw_only=True)
class NetworkSpec:
    """A registry entry. The defaults are those of a user's network.

    Attributes:
        import_path: `module:Class` within `clwfbench.methods.networks`, unless it is a `custom_class`.
        config_class: Its own settings, which it reads from `blueprint.config`.
        default_batch_size: None stands for the method's published value, as for `default_schedule`.
        uses: The covariates in its `Conditioning`.
        supports_kriging_prior: Whether it reads `Conditioning.prior`, so that the setting `guide` applies.
        supports_cell_units: Whether it predicts each cell's location and scale, so that a path can run in those units.
        supports_cuda_graph: Whether it follows the rules of `training.cuda_graphs`.
        relative_cost: The approximate cost of an update, over that of the compact network.
    """

    import_path: str = ""
    custom_class: type | None = None
    config_class: type[Settings] = SizeConfig
    default_batch_size: int | None = 8
    default_schedule: str | None = "linear"
    default_optimizer: str = "muon"
    search_space: Mapping[str, Any] = field(default_factory=dict)
    uses: tuple[str, ...] = ()
    supports_kriging_prior: bool = False
    supports_cell_units: bool = False
    supports_cuda_graph: bool = False
    relative_cost: int = 1

    @property
    def network_class(self) -> Any:
        if self.custom_class:
            return self.custom_class
        module, name = self.import_path.split(":")
        return getattr(import_module(f"clwfbench.methods.networks.{module}"), name)


NETWORKS = {
    "compact": NetworkSpec(
        import_path="compact.network:CompactNetwork",
        search_space={"width": [16, 32, 48], "blocks": [2, 3, 4, 5]},
        supports_kriging_prior=True,
        supports_cell_units=True,
        supports_cuda_graph=True,
    ),
    "paper": NetworkSpec(
        import_path="csdi_transformer:CsdiTransformer",
        config_class=CsdiTransformerConfig,
        default_batch_size=None,
        default_schedule=None,
        default_optimizer="adam",
        supports_cuda_graph=True,
        relative_cost=20,
    ),
}


def find_network(name: str) -> NetworkSpec:
    """Return the registry entry of a built-in name or of `module:Class`, or raise a `UserError`."""
    if name in NETWORKS:
        return NETWORKS[name]
    if ":" not in name:
        raise UserError(f"unknown network {name!r}{suggest_value('network', name) or suggest_name(name, NETWORKS)}")
    from clwfbench.methods.networks.base import Network

    cls = names.import_object(name, "network")
    if not (isinstance(cls, type) and issubclass(cls, Network)):
        raise UserError(f"the network {name} must be a subclass of clwfbench.methods.Network")
    uses = get_declared_names(cls, "uses", [covariate for covariate in COVARIATE_NAMES if covariate != "law"])
    if uses and cls.encode_conditioning is Network.encode_conditioning:
        raise UserError(f"the network {name} uses {uses[0]}, so it needs encode_conditioning(conditioning)")
    return NetworkSpec(custom_class=cls, uses=uses, search_space=getattr(cls, "search_space", {}))
