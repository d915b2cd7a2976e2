"""`trees`: LightGBM corrects linear interpolation, from a cell's neighbours in time and from the other features."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from clwfbench.datasets.core.errors import DataError
from clwfbench.datasets.core.windows import MaskedWindows, TrainingData
from clwfbench.methods.base import Method, State
from clwfbench.methods.baselines.schemas import TREES_SCHEMA, TreesConfig
from clwfbench.methods.baselines.tree_inputs import TreeInputs, find_similar_features
from clwfbench.methods.networks.base import Batch
from clwfbench.methods.preprocessing.scaling import Scaler, has_homogeneous_features
from clwfbench.methods.training.masking import BatchSampler, MaskingConfig
from clwfbench.methods.training.weights import create_generator

CHUNK_CELLS = 2**17  # Cells whose inputs are computed together.
TARGET_SUBSAMPLE_RATE = 0.25  # Of a batch's targets. Neighbouring cells carry much the same information.
MAX_BATCHES = 500
EARLY_STOPPING_ROUNDS = 30
FIXED_PARAMETERS = {
    "objective": "l1",
    "feature_fraction": 0.5,
    "min_data_in_leaf": 40,
    "max_bin": 127,
    "verbosity": -1,
    "deterministic": True,
    "force_col_wise": True,
}


@contextlib.contextmanager
def limit_threads_on_macos() -> Iterator[None]:
    """There torch and LightGBM load separate OpenMP runtimes, which crash with several threads (pytorch#191933)."""
    with contextlib.ExitStack() as stack:
        if sys.platform == "darwin":
            import lightgbm  # noqa: F401  # threadpoolctl reaches loaded libraries only.
            from threadpoolctl import threadpool_limits

            stack.callback(torch.set_num_threads, torch.get_num_threads())
            stack.enter_context(threadpool_limits(1, "openmp"))
            torch.set_num_threads(1)
        yield


class Trees(Method):
    """One model for all features. It trains on the same masks as the networks."""

    schema = TREES_SCHEMA

    @property
    def scaler(self) -> Scaler:
        return Scaler.from_state(self.fitted_state)

    def _standardize(self, values: np.ndarray) -> Tensor:
        return torch.tensor(self.scaler.transform(values), dtype=torch.float32)

    def _build_inputs(self, given: Tensor) -> TreeInputs:
        return TreeInputs(given, torch.tensor(self.fitted_state["nearest"]), bool(self.fitted_state["one_quantity"]))

    def _build_dataset(self, draw_batch: Callable[[], Batch], row_count: int, generator: torch.Generator) -> Any:
        """Return a LightGBM data set of at most `row_count` masked cells."""
        import lightgbm

        chunks: list[tuple[Tensor, Tensor, Tensor]] = []
        while len(chunks) < MAX_BATCHES and sum(len(chunk[0]) for chunk in chunks) < row_count:
            batch = draw_batch()
            mask = batch.target & (torch.rand(batch.given.shape, generator=generator) < TARGET_SUBSAMPLE_RATE)
            inputs = self._build_inputs(batch.given)
            residual = (batch.truth - inputs.baseline) / inputs.scale
            chunks.append((inputs.build_table(mask), residual[mask], inputs.scale[mask]))
        table, labels, weights = (torch.cat(column)[:row_count].numpy() for column in zip(*chunks, strict=True))
        if len(table) < 2:
            raise DataError(f"trees needs at least 2 observed cells to mask, got {len(table)}")
        return lightgbm.Dataset(table, labels, weight=weights)

    @limit_threads_on_macos()
    def fit(self, train: TrainingData, validation: MaskedWindows) -> None:
        import lightgbm

        config = self.get_config(TreesConfig)
        is_homogeneous = has_homogeneous_features(train.rows)
        self.fitted_state = Scaler.fit(train.rows, is_homogeneous).state() | {"one_quantity": np.array(is_homogeneous)}
        batch_sampler = BatchSampler(train, self.scaler, MaskingConfig(augments_scale=is_homogeneous))
        self.fitted_state["nearest"] = find_similar_features(batch_sampler.rows, is_homogeneous).numpy()
        generator = create_generator("cpu", train.seed, "trees")
        truth = self._standardize(validation.subsample_windows(256).truth)
        batch_size = max(1, min(CHUNK_CELLS, 16 * config.examples) // truth[0].numel())
        draw_training_batch = partial(batch_sampler.draw_batch, batch_size, generator)
        draw_validation_batch = partial(batch_sampler.apply_training_mask, truth, generator)
        training_set = self._build_dataset(draw_training_batch, config.examples, generator)
        validation_set = self._build_dataset(draw_validation_batch, config.examples // 10, generator)
        parameters = FIXED_PARAMETERS | {
            "num_leaves": config.leaves,
            "learning_rate": config.shrinkage,
            "seed": train.seed,
            "num_threads": torch.get_num_threads(),
        }
        curve: list[tuple[int, float]] = []

        def record_round(environment: Any) -> None:
            curve.append((environment.iteration + 1, environment.evaluation_result_list[0][2]))
            self.runtime.monitor.progress("training", environment.iteration + 1, config.rounds)

        callbacks: list[Any] = [record_round, lightgbm.early_stopping(EARLY_STOPPING_ROUNDS, verbose=False)]
        booster = lightgbm.train(parameters, training_set, config.rounds, [validation_set], callbacks=callbacks)
        self.runtime.monitor.curve("training/validation", curve[:: len(curve) // 50 + 1])
        self.selected_hyperparameters = {"rounds": booster.best_iteration}
        self.restore(self.fitted_state | {"model": np.frombuffer(booster.model_to_string().encode(), np.uint8)})

    @limit_threads_on_macos()
    def restore(self, state: State) -> None:
        import lightgbm

        super().restore(state)
        self.booster = lightgbm.Booster(model_str=state["model"].tobytes().decode())

    @limit_threads_on_macos()
    def sample(self, given: np.ndarray, count: int, seed: int) -> np.ndarray:
        predictions = []
        for chunk in self._standardize(given).split(max(1, CHUNK_CELLS // given[0].size)):
            inputs = self._build_inputs(chunk)
            missing_mask = chunk.isnan()
            residual = np.zeros(chunk.shape)
            if missing_mask.any():
                table = inputs.build_table(missing_mask).numpy()
                residual[missing_mask.numpy()] = self.booster.predict(table, num_threads=torch.get_num_threads())
            predictions.append(inputs.baseline.numpy() + inputs.scale.numpy() * residual)
        return self.scaler.inverse_transform(np.concatenate(predictions)[None], given)
