"""A PyPOTS imputer as PyPOTS trains and runs it, on standardized data."""

from typing import Any

import numpy as np
import torch

from clwfbench.datasets.core.errors import UserError
from clwfbench.datasets.core.windows import MaskedWindows, TrainingData
from clwfbench.methods.adapters import pypots_sizes as sizes
from clwfbench.methods.adapters.pypots_schema import import_pypots
from clwfbench.methods.base import Method, Runtime, State
from clwfbench.methods.preprocessing.scaling import Scaler
from clwfbench.methods.training.loop import CURVE_POINT_COUNT
from clwfbench.methods.training.updating import SCHEDULES
from clwfbench.methods.training.weights import export_weights, load_weights, strip_weights


class PypotsTrainerAdapter(Method):
    """Runs the imputer `name` with `settings`, which a `PypotsSchema` has resolved."""

    def __init__(self, name: str, settings: Any, runtime: Runtime) -> None:
        super().__init__(runtime)
        self.name = name
        self.settings = settings

    @property
    def has_network(self) -> bool:
        return self.name not in sizes.WITHOUT_NETWORK

    @property
    def scaler(self) -> Scaler:
        return Scaler.from_state(self.fitted_state)

    @property
    def padded_length(self) -> int:
        """The window length that the model is built for."""
        return int(self.fitted_state["steps"])

    def _build_model(self, epochs: int = 1, updates: int = 1, **extra_arguments: Any) -> None:
        """Some models draw random parts that are not among their weights, so the seed is stored with those."""
        pypots = import_pypots()
        accepted = pypots.get_parameters(self.name)
        schedule = SCHEDULES["drops" if self.name == "CSDI" else "hold"]
        feature_count = int(self.fitted_state["shape"][1])
        values = extra_arguments | sizes.get_shape_arguments(feature_count) | (self.settings.model_extra or {})
        values |= {"n_steps": self.padded_length, "n_features": feature_count, "device": self.runtime.device}
        values |= {"epochs": epochs, "batch_size": self.settings.batch, "saving_path": None, "verbose": False}
        for key in accepted:
            if key.endswith("optimizer"):
                values[key] = pypots.build_adam(self.settings.rate, lambda update: schedule(min(1, update / updates)))
        with pypots.supervise_pypots(int(self.fitted_state["seed"])):
            self.model = pypots.get_imputer_class(self.name)(**{key: values[key] for key in values if key in accepted})
        self.patch_model()

    def patch_model(self) -> None:
        """Set what some models get only in `fit`, and do not store with their weights."""
        feature_count = int(self.fitted_state["shape"][1])
        if self.name == "Koopa":  # It requires a spectrum that it then does not read.
            self.model.model.backbone.mask_spectrum = torch.empty(0)
        if self.name == "CSAI":  # It would go on masking values when it predicts.
            self.model.intervals = dict(enumerate(self.fitted_state.get("intervals", np.ones(feature_count))))
            self.model.replacement_probabilities = np.zeros(feature_count)

    def _pad_windows(self, values: np.ndarray, fill_value: float = np.nan) -> np.ndarray:
        padding = (0, 0), (0, self.padded_length - values.shape[1]), (0, 0)
        return np.pad(values.astype(np.float32), padding, constant_values=fill_value)

    def _prepare_windows(self, values: np.ndarray) -> np.ndarray:
        return self._pad_windows(self.scaler.transform(values))

    def _plan_epochs(self, window_count: int) -> tuple[int, int]:
        """Return the epochs, and the windows in each. If the updates fill no whole epochs, some windows are omitted."""
        batch_size = self.settings.batch
        updates = self.settings.count_updates(window_count)
        updates = min(updates, self.settings.most_updates or updates)
        epochs = -(-updates // -(-window_count // batch_size))
        return epochs, min(window_count, updates // epochs * batch_size)

    def build_untrained_model(self, length: int, feature_count: int, seed: int) -> None:
        """Build the model for data that is already standardized."""
        multiple = sizes.LENGTH_MULTIPLES.get(self.name, 1)
        scalars = {"shape": [length, feature_count], "steps": -(-length // multiple) * multiple, "seed": seed}
        self.fitted_state = {name: np.array(value) for name, value in scalars.items()}
        self.fitted_state |= Scaler(np.zeros(feature_count), np.ones(feature_count)).state()
        self._build_model()

    def fit(self, train: TrainingData, validation: MaskedWindows) -> None:
        self.build_untrained_model(train.length, train.rows.shape[1], train.seed)
        self.fitted_state |= Scaler.fit(train.rows).state()
        if not self.has_network:
            return
        rng = np.random.default_rng(train.seed)
        batch_size = self.settings.batch
        epochs, window_count = self._plan_epochs(len(train.starts))
        updates = epochs * -(-window_count // batch_size)
        training_set = {"X": self._prepare_windows(train.pick(rng.permutation(len(train.starts))[:window_count]))}
        if train.donors is not None:  # Only CSDI reads these.
            training_set["for_pattern_mask"] = self._pad_windows(~rng.choice(train.donors, window_count), 0)
        # CSDI validates at all 50 noise levels.
        subset = validation.subsample_windows(batch_size if self.name == "CSDI" else 512)
        validation_set = {"X": self._prepare_windows(subset.given), "X_ori": self._prepare_windows(subset.truth)}
        losses: list[float] = []

        def record_loss(module: torch.nn.Module, inputs: Any, output: dict[str, Any]) -> None:
            if module.training and "loss" in output:
                losses.append(output["loss"].sum().item())
                self.runtime.monitor.progress("training", min(len(losses), updates), updates)

        self._build_model(epochs, updates, target_strategy="random" if train.donors is None else "mix")
        with self.model.model.register_forward_hook(record_loss):
            self.model.fit(training_set, validation_set)
        if self.name == "CSAI":
            self.fitted_state["intervals"] = np.array(list(self.model.intervals.values()))
        self.patch_model()
        bins = np.array_split(np.arange(len(losses)), min(CURVE_POINT_COUNT, len(losses))) if losses else []
        curve = [(int(steps[-1]) + 1, np.take(losses, steps).mean()) for steps in bins]
        self.runtime.monitor.curve("training/loss", curve)
        self.selected_hyperparameters = {"updates": updates, "best_epoch": int(self.model.best_epoch)}

    def state(self) -> State:
        return self.fitted_state | (export_weights(self.model.model, "model/") if self.has_network else {})

    def restore(self, state: State) -> None:
        self.fitted_state = strip_weights(state)
        self._build_model()
        if self.has_network:
            load_weights(self.model.model, state, "model/")

    def count_parameters(self) -> int | None:
        return sum(parameter.numel() for parameter in self.model.model.parameters()) if self.has_network else None

    def step_networks(self) -> list[Any]:
        return [self.model.model.backbone.diff_model] if self.name == "CSDI" else []

    def predict_samples(self, windows: np.ndarray, count: int) -> np.ndarray:
        """Return (samples, windows, time, features) for standardized and padded `windows`."""
        if self.name == "CSDI":
            return self.model.predict({"X": windows}, n_sampling_times=count)["imputation"].swapaxes(0, 1)
        # CSAI requires `X_ori`. PyPOTS's GPVAE adds a samples axis, but repeats one prediction along it.
        return np.asarray(self.model.predict({"X": windows, "X_ori": windows})["imputation"]).reshape(1, *windows.shape)

    def sample(self, given: np.ndarray, count: int, seed: int) -> np.ndarray:
        with import_pypots().supervise_pypots(seed):
            samples = self.predict_samples(self._prepare_windows(given), count)
        return self.scaler.inverse_transform(samples[:, :, : given.shape[1]], given)


def check_model(name: str, settings: Any, window_length: int, feature_count: int) -> None:
    """Raise a `UserError` if the imputer `name` cannot be built, or cannot predict, with `settings` on such windows."""
    adapter = PypotsTrainerAdapter(name, settings, Runtime())
    windows = np.random.default_rng(0).normal(size=(2, window_length, feature_count))
    try:
        adapter.build_untrained_model(window_length, feature_count, 0)
        if name != "CSDI":  # One prediction of which takes seconds.
            adapter.sample(np.where(windows > 1, np.nan, windows), 1, 0)
    except Exception as error:
        raise UserError(
            f"PyPOTS's {name} does not work with {settings.model_extra} on windows of {window_length} steps and "
            f"{feature_count} features ({type(error).__name__}: {error!s:.200})"
        ) from error
