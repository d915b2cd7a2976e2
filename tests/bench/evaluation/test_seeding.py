import subprocess
import sys

import numpy as np

from clwfbench.bench.evaluation.seeding import fork_global_generators

PROGRAM = """
import importlib.util, sys
from clwfbench.bench.evaluation import fit_method
from clwfbench.datasets.masking.tasks import build_builtin_task
from clwfbench.methods.variants import build_variant

class Plain:
    def fit(self, train, validation):
        print("torch" in sys.modules, bool(importlib.util.find_spec("torch")))

    def sample(self, given, count, seed): ...

class Lazy(Plain):
    def fit(self, train, validation):
        import torch
        print(torch.rand(1).item() == torch.rand(1, generator=torch.Generator().manual_seed(train.seed)).item())

for method, trial in (Plain, 1), (Lazy, 3):
    fit_method(build_variant(method), *build_builtin_task("synthetic", "point", 0.1, trial).fit_inputs)
"""


def test_torch_is_seeded_if_fit_imports_it_and_is_not_imported_otherwise():
    output = subprocess.check_output([sys.executable, "-P", "-c", PROGRAM], text=True)
    assert output.split() == ["False", "True", "True"]


def test_a_forked_block_is_seeded_and_leaves_the_callers_stream_unchanged():
    np.random.seed(1)
    with fork_global_generators(5):
        assert np.random.rand() == np.random.RandomState(5).rand()
    assert np.random.rand() == np.random.RandomState(1).rand()
