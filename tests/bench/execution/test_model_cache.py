"""Each evaluation starts from a copy of the fitted object."""

import threading

import numpy as np
import pytest

from clwfbench.bench import run

pytestmark = pytest.mark.usefixtures("in_process")


class Forgetful:
    """Imputes each cell from the windows of earlier calls that `get_memory` holds, or else with the mean."""

    def fit(self, train, validation):
        self.mean = np.nanmean(train.rows, axis=0)

    def get_memory(self):
        return {}

    def sample(self, given, count, seed):
        memory = self.get_memory()
        memory[given.shape] = np.where(np.isnan(given), memory.get(given.shape, np.nan), given)
        return np.where(np.isnan(memory[given.shape]), self.mean, memory[given.shape])[None]


class InstanceMemory(Forgetful):
    def get_memory(self):
        return vars(self).setdefault("memory", {})


class ClosureMemory(Forgetful):
    def fit(self, train, validation):
        super().fit(train, validation)
        memory = {}
        self.get_memory = lambda: memory


class UncopyableMemory(InstanceMemory):
    def __init__(self):
        self.lock = threading.Lock()


class StorableMemory(InstanceMemory):
    def state(self):
        return {"mean": self.mean}

    def restore(self, state):
        self.mean = state["mean"]


class ClassMemory(Forgetful):
    memory = {}  # noqa: RUF012

    def get_memory(self):
        return self.memory


class LateClassMemory(Forgetful):
    def get_memory(self):
        type(self).memory = getattr(self, "memory", {})
        return self.memory


def test_a_method_never_sees_the_targets_of_another_ratio_or_validation_mask(tmp_path):
    methods = [Forgetful, InstanceMemory, ClosureMemory, UncopyableMemory, StorableMemory, ClassMemory, LateClassMemory]
    rows = run("demo", tmp_path, methods=methods, data={"pattern": "point", "ratios": [0.1, 0.5]}).rows
    assert set(rows["status"]) == {"ok"}
    assert rows.groupby("method")["train_seconds"].nunique().eq(1).all()  # The ratios share one fit.
    for column in "mae", "validation_mae":
        assert list(rows.groupby("ratio")[column].nunique()) == [1, 1], rows[["method", "ratio", column]]


def test_a_failing_fit_runs_once_for_all_its_evaluations(tmp_path):
    class Exiting(Forgetful):
        def fit(self, train, validation):
            with open(tmp_path / "fits", "a") as file:
                file.write("fit\n")
            raise SystemExit(0)

    failures = run("demo", tmp_path, methods=[Exiting], data={"pattern": "point", "ratios": [0.1, 0.5]}).failures
    assert list(failures["error"]) == ["SystemExit: 0"] * 2
    assert failures["traceback"].str.contains(r"raise SystemExit\(0\)").all()
    assert (tmp_path / "fits").read_text() == "fit\n"
