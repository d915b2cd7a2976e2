"""The settings of `auto`, and the members that it trains. The data's size decides, never the elapsed time."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from clwfbench.datasets.core.errors import UserError
from clwfbench.methods.ensemble.grid import SeriesGrid
from clwfbench.methods.ensemble.schemas import NETWORK_METHOD
from clwfbench.methods.variants import Variant, build_variant, merge_settings

AUTO = "auto"
TRAIN_CHOICES = ("none", "kriging", "network")  # Each includes those before it.
KRIGING_SETTINGS = {"samples": 64}
NETWORK_SETTINGS = {"samples": 8, "steps": 1, "members": 1, "batch": 8, "guide": True}
MIN_TRAINING_ROWS = 500  # With an observed value.
MAX_MEMBER_CELLS = 2_000_000
MAX_NETWORK_UPDATES = 500
MAX_NETWORK_TRAINING_CELLS = 1_700_000  # Summed over all updates.


@dataclass(frozen=True)
class MemberPolicy:
    """Which members `auto` trains.

    Attributes:
        train: One of TRAIN_CHOICES, or None to let the data decide.
        network_settings: Overrides of NETWORK_SETTINGS.
    """

    train: str | None
    network_settings: dict[str, Any]
    label = AUTO

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> "MemberPolicy":
        """Validate `settings`: `train`, and those of the network. Keys may have the prefix `auto.`."""
        network_settings = {key.removeprefix(f"{AUTO}."): value for key, value in settings.items()}
        train = network_settings.pop("train", None) or ("network" if network_settings else None)
        if train not in (None, *TRAIN_CHOICES):
            raise UserError(f"the setting train must be one of {', '.join(TRAIN_CHOICES)}, got {train!r}")
        if network_settings and train != "network":
            raise UserError(f"{min(network_settings)} is a setting of the network, which train={train} leaves out")
        if network_settings:
            try:
                build_variant(NETWORK_METHOD, **network_settings)
            except UserError as error:
                raise UserError(f"auto passes settings to its network, and {error}. --method names another") from error
        return cls(train, network_settings)

    def is_training(self, grid: SeriesGrid) -> bool:
        """Return whether boosted trees and kriging are trained on `grid`."""
        if self.train is not None:
            return self.train != "none"
        if grid.is_causal or grid.values.size > MAX_MEMBER_CELLS:
            return False
        return bool((~np.isnan(grid.values)).any(axis=1).sum() >= MIN_TRAINING_ROWS)

    def select_members(self, grid: SeriesGrid, window_length: int) -> dict[str, Variant]:
        """Return the methods to train on `grid`, by name. The network is slow and gains little, so it is opt-in."""
        members = {"kriging": build_variant("kriging", **KRIGING_SETTINGS)} if self.is_training(grid) else {}
        if self.train == "network":
            batch_cells = NETWORK_SETTINGS["batch"] * window_length * grid.values.shape[1]
            budget = {"updates": max(1, min(MAX_NETWORK_UPDATES, MAX_NETWORK_TRAINING_CELLS // batch_cells))}
            members["network"] = build_variant(
                NETWORK_METHOD, **merge_settings(NETWORK_SETTINGS | budget, self.network_settings)
            )
        return members
