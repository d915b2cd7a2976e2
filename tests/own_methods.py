"""Users' methods, valid and invalid."""

import os
import signal
from pathlib import Path

import numpy as np
import psutil

from clwfbench.methods.preprocessing.interpolation import interpolate_linearly


class Noisy:
    def __init__(self, width=1.0):
        self.width = width

    def fit(self, train, validation):
        self.mean = np.nanmean(train.rows, axis=0)

    def sample(self, given, count, seed):
        noise = np.random.default_rng(seed).normal(0, self.width, (count, *given.shape))
        return np.where(np.isnan(given), self.mean + noise, given)


class WrongShape(Noisy):
    def sample(self, given, count, seed):
        return super().sample(given, count, seed).swapaxes(2, 3)


class NotFinite(Noisy):
    def sample(self, given, count, seed):
        return given[None]


class Altering(Noisy):
    def sample(self, given, count, seed):
        return super().sample(given, count, seed) + 0.01


class Raising(Noisy):
    def fit(self, train, validation):
        raise MemoryError("too much")


class Dying(Noisy):
    def fit(self, train, validation):
        os.kill(os.getpid(), signal.SIGKILL)


class KillsItsRayWorkerOnce(Noisy):
    def __init__(self, log):
        super().__init__()
        self.log = Path(log)

    def fit(self, train, validation):
        is_first_fit = not self.log.exists()
        with self.log.open("a") as file:
            file.write("fit\n")
        if is_first_fit:
            worker = psutil.Process().parent()
            assert "ray::" in " ".join(worker.cmdline())
            worker.kill()
        super().fit(train, validation)


class WindowMean(Noisy):
    """Its prediction jumps from one window to the next."""

    def sample(self, given, count, seed):
        return np.where(np.isnan(given), np.nanmean(given, axis=(1, 2), keepdims=True), given)[None]


class Offset(Noisy):
    """Its `steps` are used in `fit`, and it declares nothing."""

    def __init__(self, steps: int = 1, shift=0.0):
        self.steps = steps
        self.shift = shift

    def fit(self, train, validation):
        self.imputed_row = np.nanmean(train.rows, axis=0) + 10 * self.steps + self.shift

    def sample(self, given, count, seed):
        return np.where(np.isnan(given), self.imputed_row, given)[None]


class Blind(Noisy):
    def fit(self, train, validation):
        assert train.times is train.coordinates is train.law is validation.times is None
        super().fit(train, validation)


class ByHour:
    uses = ("times", "coordinates")

    @staticmethod
    def get_hours(times):
        return times.astype("datetime64[h]").astype(int) % 24

    def fit(self, train, validation):
        self.means = np.stack([np.nanmean(train.rows[self.get_hours(train.times) == h], axis=0) for h in range(24)])

    def sample(self, given, count, seed, times):
        return np.where(np.isnan(given), self.means[self.get_hours(times)], given)[None]


class Biased:
    """Linear interpolation plus a bias, which is best at 0."""

    search_space = {"bias": {"low": -10.0, "high": 10.0}}  # noqa: RUF012

    def __init__(self, bias: float = 8.0):
        self.bias = bias

    def fit(self, train, validation):
        if self.bias < -50:
            raise RuntimeError("diverged")
        self.mean = np.nanmean(train.rows, axis=0)

    def sample(self, given, count, seed):
        linear = interpolate_linearly(given)
        return np.where(np.isnan(given), np.where(np.isnan(linear), self.mean, linear) + self.bias, given)[None]
