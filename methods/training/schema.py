"""The schema of a neural method, whose settings and defaults depend on its network. This module imports no torch."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from clwfbench.datasets.core.errors import UserError
from clwfbench.methods import names
from clwfbench.methods.networks.registry import NETWORKS, NetworkSpec, find_network
from clwfbench.methods.schema import NO_SETTINGS, MethodSchema
from clwfbench.methods.settings import DEFAULT_UPDATES, NetworkTrainingConfig, Settings

DEFAULT_NETWORK = NetworkTrainingConfig().network
DEFAULT_LEARNING_RATES = {"muon": 8e-3, "adam": 1e-3}


def get_network_covariates(settings: NetworkTrainingConfig) -> tuple[str, ...]:
    """Return the covariates in the network's conditioning. The kriging prior comes with time stamps and coordinates."""
    return (*find_network(settings.network).uses, *(("times", "coordinates") if settings.guide else ()))


@dataclass(frozen=True, kw_only=True)
class NeuralSchema(MethodSchema):
    """Adds the trainer's and the selected network's configs to `configs`, those of the objective and the sampler.

    Attributes:
        published_batch_size: The batch size of the method's paper, for a network that has no default of its own.
        published_schedule: Likewise, the learning-rate schedule.
        update_multiple: Its default budget, over that of other methods.
    """

    published_batch_size: int = 16
    published_schedule: str = "drops"
    update_multiple: int = 1

    def _get_network_name(self, values: Mapping[str, Any]) -> str:
        """Return the selected network. A name that validation will reject stands for the default."""
        name = values.get("network")
        is_valid = isinstance(name, str) and name in self.choices.get("network", (name,))
        return str(name) if is_valid and "network" not in self.signature.parameters else DEFAULT_NETWORK

    def _find_network(self, values: Mapping[str, Any]) -> NetworkSpec:
        return find_network(self._get_network_name(values))

    def get_configs(self, values: Mapping[str, Any]) -> tuple[type[Settings], ...]:
        return NetworkTrainingConfig, self._find_network(values).config_class, *self.configs

    def accepts_setting(self, key: str, value: Any, values: Mapping[str, Any] = NO_SETTINGS) -> bool:
        if key == "guide" and value is True and not self._find_network(values).supports_kriging_prior:
            return False
        return super().accepts_setting(key, value, values)

    def describe_unknown_settings(self, keys: list[str], values: Mapping[str, Any]) -> str:
        for name, spec in NETWORKS.items():
            if others := [repr(key) for key in keys if key in spec.config_class.model_fields]:
                network = self._get_network_name(values)
                return f"has no setting {' or '.join(others)} on the network {network!r}; the network {name!r} has"
        return super().describe_unknown_settings(keys, values)

    def get_hashed_placeholders(self) -> dict[str, Any]:
        """Keys always cover `width` and `blocks`, so that stored results of every network stay valid."""
        return NETWORKS[DEFAULT_NETWORK].config_class().model_dump()

    def resolve_settings(self, settings: NetworkTrainingConfig) -> NetworkTrainingConfig:
        """Take what the user left open from the network's entry, or else from the method's paper."""
        network = find_network(settings.network)
        if settings.guide and not network.supports_kriging_prior:
            raise UserError(f"guide = true needs the network 'compact', got network = {settings.network!r}")
        batch_size = None if settings.guide else network.default_batch_size or self.published_batch_size
        optimizer = network.default_optimizer if settings.optimiser == "auto" else settings.optimiser
        schedule = network.default_schedule or self.published_schedule
        values = {
            "updates": settings.updates or (None if settings.epochs else self.update_multiple * DEFAULT_UPDATES),
            "batch": settings.batch or batch_size,
            "rate": settings.rate or DEFAULT_LEARNING_RATES[optimizer],
            "optimiser": optimizer,
            "schedule": schedule if settings.schedule == "auto" else settings.schedule,
        }
        return settings.model_copy(update=values)

    def get_search_space(self, settings: NetworkTrainingConfig) -> dict[str, Any]:
        assert settings.rate
        rates = {"low": settings.rate / 8, "high": settings.rate * 4, "log": True}
        network_space = find_network(settings.network).search_space
        return {"rate": rates, "schedule": ["linear", "hold"], **network_space, **self.search_space}

    def get_side_information(self, settings: NetworkTrainingConfig) -> tuple[str, ...]:
        return *self.uses, *get_network_covariates(settings)

    def uses_cell_units(self, settings: NetworkTrainingConfig) -> bool:
        """Return whether the method's path runs in each cell's own units under resolved `settings`."""
        return False

    def get_precision(self, settings: NetworkTrainingConfig) -> str:
        return settings.precision

    def get_dependencies(self, settings: NetworkTrainingConfig) -> dict[str, str]:
        custom_class = find_network(settings.network).custom_class
        return {settings.network: names.compute_fingerprint(custom_class)} if custom_class else {}
