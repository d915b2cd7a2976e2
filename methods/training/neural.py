"""A neural imputer: a scaler, a conditioner, a network, a trainer, and the objective and sampler of one method."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from clwfbench.datasets.core.errors import UserError
from clwfbench.datasets.core.windows import MaskedWindows, TrainingData
from clwfbench.methods.base import Method, State
from clwfbench.methods.conditioning import Conditioner, ConditioningConfig
from clwfbench.methods.networks.base import Blueprint, Network
from clwfbench.methods.networks.kernels import supports_triton
from clwfbench.methods.networks.registry import find_network
from clwfbench.methods.preprocessing.scaling import Scaler, has_homogeneous_features
from clwfbench.methods.settings import NetworkTrainingConfig
from clwfbench.methods.training import weights
from clwfbench.methods.training.masking import BatchSampler, MaskingConfig
from clwfbench.methods.training.schema import NeuralSchema, get_network_covariates
from clwfbench.methods.training.trainer import Objective, Trainer
from clwfbench.methods.training.updating import TrainerConfig

# From the network, its context of `given`, `given`, the sample count and a generator to samples in the units of the
# network's states, (samples, windows, time, features).
Sampler = Callable[[Any, Any, Tensor, int, torch.Generator], Tensor]
INITIALIZATION_WINDOW_COUNT = 1024


class NeuralImputer(Method):
    """Composes the components. A subclass gives `build_objective` and `build_sampler`, which accept any network.

    `build` creates the components from the settings and `fitted_state`, so a fitted and a restored method are alike.
    """

    schema: ClassVar[NeuralSchema] = NeuralSchema()
    settings: NetworkTrainingConfig
    has_integer_timesteps = False  # Whether `Level.step` takes only integer values.
    is_deterministic = False  # Whether it has one sample, however many are requested.
    supports_cuda_graph = False  # Whether its updates follow the rules of `cuda_graphs`. It is not inherited.

    scaler: Scaler
    conditioner: Conditioner
    network: Any
    trainer: Trainer  # Only after `prepare`.

    def __init_subclass__(cls) -> None:
        """A subclass may branch or count in Python, which a CUDA graph would silently skip. So each must opt in."""
        cls.supports_cuda_graph = vars(cls).get("supports_cuda_graph", False)

    def build_objective(self) -> Objective:
        """Return the training loss."""
        raise NotImplementedError

    def build_sampler(self) -> Sampler:
        """Return the sampler for the current settings and `fitted_state`."""
        raise NotImplementedError

    @property
    def network_class(self) -> type[Network]:
        return find_network(self.settings.network).network_class

    @property
    def window_shape(self) -> tuple[int, int]:
        """The time steps and the features of a window."""
        length, feature_count = self.fitted_state["shape"].tolist()
        return length, feature_count

    @property
    def conditioning_config(self) -> ConditioningConfig:
        return ConditioningConfig(get_network_covariates(self.settings), self.settings.guide)

    @property
    def uses_cell_units(self) -> bool:
        """Whether its path runs in each cell's own units."""
        return self.schema.uses_cell_units(self.settings)

    def get_modules(self) -> dict[str, nn.Module]:
        """Return all that has weights to store, by the prefix of its keys."""
        return {"network": self.network}

    def step_networks(self) -> list[Any]:
        return [self.network]

    def count_parameters(self) -> int:
        return sum(parameter.numel() for parameter in nn.ModuleList(self.get_modules().values()).parameters())

    def build_module(self, factory: Callable[[], weights.ModuleT], *seed_names: object) -> weights.ModuleT:
        """Return `factory()` on the device. Its initial weights depend only on the trial and `seed_names`."""
        return weights.build_seeded_module(factory, self.runtime.device, int(self.fitted_state["seed"]), *seed_names)

    def create_network(self, blueprint: Blueprint) -> Network:
        """Construct the network. A method whose network takes more than a blueprint overrides this."""
        return self.network_class(blueprint)

    def build_network(self, *seed_names: object, has_kriging_prior: bool = True) -> Any:
        """Return a new network on the device, compiled if the settings say so. It has the prior only under `guide`."""
        blueprint = Blueprint(
            *self.window_shape,
            config=self.get_config(find_network(self.settings.network).config_class),
            whole_steps=self.has_integer_timesteps,
            homogeneous_features=bool(self.fitted_state["one_quantity"]),
            bfloat16=weights.use_bfloat16(self.settings.precision, self.runtime),
            cell_units=self.uses_cell_units,
            has_kriging_prior=has_kriging_prior and self.settings.guide,
            calendar_feature_count=self.conditioner.calendar_feature_count,
            coordinate_count=self.conditioner.coordinate_count,
        )
        network = self.build_module(partial(self.create_network, blueprint), *seed_names)
        is_automatic = self.settings.compile == "auto"
        if supports_triton(torch.device(self.runtime.device)) if is_automatic else self.settings.compile:
            network.use_compiler()
        return network

    def build(self) -> None:
        """Create the scaler, the conditioner and the modules from `fitted_state`."""
        self.scaler = Scaler.from_state(self.fitted_state)
        self.conditioner = Conditioner(
            self.conditioning_config, self.fitted_state, self.scaler, self.window_shape[0], self.runtime.device
        )
        self.network = self.build_network()

    def can_use_cuda_graph(self) -> bool:
        """Return whether updates run as CUDA graphs: on a GPU, if both the method and the network declare support."""
        is_supported = self.supports_cuda_graph and find_network(self.settings.network).supports_cuda_graph
        return is_supported and self.runtime.device == "cuda"

    def build_trainer_config(self, train: TrainingData) -> TrainerConfig:
        """Return the budget and the optimizer that the settings give on `train`."""
        settings = self.settings
        uses_muon = settings.optimiser == "muon"
        assert settings.rate
        return TrainerConfig(
            updates=settings.count_updates(
                len(train.starts), settings.resolve_batch_size(train.rows.shape, train.length)
            ),
            learning_rate=settings.rate,
            schedule=settings.schedule,
            muon=uses_muon,
            max_grad_norm=1.0 if uses_muon else None,
            keep_best=settings.keep == "best",
            use_cuda_graph=self.can_use_cuda_graph(),
        )

    def build_trainer(self, train: TrainingData) -> Trainer:
        """Return a trainer with `train` on the device. The other components must exist."""
        masking = replace(
            MaskingConfig.from_state(self.fitted_state) if self.settings.guide else MaskingConfig(),
            is_published=self.network.uses_published_masks,
            augments_scale=bool(self.fitted_state["one_quantity"]),
        )
        return Trainer(
            config=self.build_trainer_config(train),
            batch_size=self.settings.resolve_batch_size(train.rows.shape, train.length),
            batch_sampler=BatchSampler(train, self.scaler, masking, self.runtime.device),
            conditioner=self.conditioner,
            scaler=self.scaler,
            seed=train.seed,
            runtime=self.runtime,
        )

    def prepare(self, train: TrainingData, validation: MaskedWindows | None = None, **constants: float) -> None:
        """Fit the scaler and the conditioner, and start from new weights. `constants` are added to `fitted_state`."""
        is_pooled = self.network_class.pools_features and has_homogeneous_features(train.rows)
        scalars = {"shape": [train.length, train.rows.shape[1]], "seed": train.seed, "one_quantity": is_pooled}
        self.fitted_state = Scaler.fit(train.rows, is_pooled).state()
        self.fitted_state |= {name: np.array(value) for name, value in (scalars | constants).items()}
        if self.settings.guide:
            if validation is None:
                raise ValueError("guide = true needs validation data: call prepare(train, validation)")
            self.fitted_state |= MaskingConfig.from_validation(train, validation).state()
        self.fitted_state |= Conditioner.fit_state(self.conditioning_config, train, validation)
        self.build()
        windows = self.standardize(train.subsample_windows(INITIALIZATION_WINDOW_COUNT))
        for module in self.get_modules().values():
            if isinstance(module, Network):
                module.initialize_from_data(windows)
        self.trainer = self.build_trainer(train)

    def fit(self, train: TrainingData, validation: MaskedWindows) -> None:
        self.prepare(train, validation)
        self.trainer.train_network("training", self.network, self.build_objective(), validation)

    def iterate_bare_updates(self, train: TrainingData) -> Iterator[Tensor]:
        """Yield the losses of updates of a prepared method with nothing between them, for timing."""
        return self.build_trainer(train).iterate_bare_updates(self.network, self.build_objective())

    def state(self) -> State:
        state = dict(self.fitted_state)
        for name, module in self.get_modules().items():
            state |= weights.export_weights(module, f"{name}/")
        return state

    def restore(self, state: State) -> None:
        self.fitted_state = weights.strip_weights(state)
        self.build()
        for name, module in self.get_modules().items():
            weights.load_weights(module, state, f"{name}/")

    def standardize(self, values: np.ndarray) -> Tensor:
        """Return `values`, (..., features) in the data's units, in standard units on the device."""
        return torch.as_tensor(self.scaler.transform(values), dtype=torch.float32, device=self.runtime.device)

    def encode(self, given: Tensor, times: np.ndarray | None = None) -> Any:
        """Return the network's context of `given`, (windows, time, features) in standard units."""
        return self.network.encode_conditioning(self.conditioner.build(given, times))

    def _get_max_chunk_cells(self) -> int:
        """Return the cells of state that suit the device: a CPU's cache, or a GPU's free memory."""
        if self.runtime.device != "cuda":
            return self.network.max_cpu_chunk_cells
        free_bytes = torch.cuda.mem_get_info()[0] + torch.cuda.memory_reserved() - torch.cuda.memory_allocated()
        cell_count = max(1, free_bytes // (2 * self.network.estimate_bytes_per_cell(*self.window_shape)))
        return min(self.network.max_gpu_chunk_cells, 2 ** (cell_count.bit_length() - 1))

    @torch.no_grad()
    def sample(self, given: np.ndarray, count: int, seed: int, times: np.ndarray | None = None) -> np.ndarray:
        """Sample in chunks, which are halved whenever the device runs out of memory."""
        max_cells = self._get_max_chunk_cells()
        while True:
            try:
                return self._sample_in_chunks(given, 1 if self.is_deterministic else count, seed, times, max_cells)
            except torch.OutOfMemoryError:
                if max_cells <= given[0].size:
                    raise
                max_cells //= 2

    def _sample_in_chunks(
        self, given: np.ndarray, count: int, seed: int, times: np.ndarray | None, max_cells: int
    ) -> np.ndarray:
        """A chunk has at most `max_cells` cells of state, or else one window and one sample."""
        chunk_samples = min(count, max(1, max_cells // given[0].size))
        chunk_windows = max(1, max_cells // (given[0].size * max(chunk_samples, self.network.context_size_in_samples)))
        sampler = self.build_sampler()
        generator = weights.create_generator(self.runtime.device, "sample", seed)
        samples = np.empty((count, *given.shape))
        for start in range(0, len(given), chunk_windows):
            window_slice = slice(start, start + chunk_windows)
            windows = given[window_slice]
            standardized = self.standardize(windows)
            context = self.encode(standardized, None if times is None else times[window_slice])
            for first in range(0, count, chunk_samples):
                expected_shape = min(chunk_samples, count - first), *windows.shape
                x1 = sampler(self.network, context, standardized, expected_shape[0], generator)
                if x1.shape != expected_shape:
                    raise UserError(f"draw returned the shape {tuple(x1.shape)}; expected {expected_shape}")
                chunk = self.network.convert_to_standard_units(context, x1).cpu().numpy()
                samples[first : first + chunk_samples, window_slice] = self.scaler.inverse_transform(chunk, windows)
                done = start * count + (first + len(chunk)) * len(windows)
                self.runtime.monitor.progress("sampling", done, len(given) * count)
        return samples
