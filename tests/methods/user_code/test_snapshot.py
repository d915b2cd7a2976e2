"""Editing a user's code, between runs or during one, never gives a row of other code."""

import importlib
import os
import pickle
import sys
from pathlib import Path

import pytest

from clwfbench.bench import run
from clwfbench.bench.execution.scheduler import Scheduler
from clwfbench.datasets.core.errors import UserError
from clwfbench.methods import names
from clwfbench.methods.user_code.serialization import serialize_with_user_code
from clwfbench.methods.user_code.snapshot import snapshot_user_code

METHOD = """
import numpy as np
{top}
class Constant:
    def fit(self, train, validation):
        {inside}
        self.value = float({value})

    def sample(self, given, count, seed):
        return np.nan_to_num(given, nan=self.value)[None]

    def state(self):
        return dict(value=np.array(self.value))

    def restore(self, state):
        self.value = float(state["value"])
"""


@pytest.fixture(autouse=True)
def project_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    yield
    for name, module in list(sys.modules.items()):
        if str(tmp_path) in str(vars(module).get("__spec__")):
            del sys.modules[name]


def write_file(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)
    importlib.invalidate_caches()


def write_method(value, top="", inside="", path="mine.py"):
    write_file(path, METHOD.format(top=top, inside=inside, value=value))


def run_method(method="mine:Constant", **options):
    """Return the imputed constant of each row. Far above all values, it is the MAE to the nearest thousand."""
    result = run("demo", "out", methods=[method], report=False, quiet=True, **options)
    assert result.rows["error"].tolist() == [""] * len(result.rows)
    return result.rows["mae"].round(-3).tolist()


def compute_fingerprint(name):
    with snapshot_user_code():
        return names.compute_fingerprint(names.import_object(name, "method"))


@pytest.mark.usefixtures("in_process")
@pytest.mark.parametrize(
    ("helper_path", "top", "inside"),
    [
        ("helper.py", "from helper import VALUE", ""),
        ("helper.py", "", "from helper import VALUE"),
        ("helper.py", "from middle import VALUE", ""),
        ("models/helper.py", "", "from models import helper; VALUE = helper.VALUE"),
        ("models/helper.py", "import importlib", "VALUE = importlib.import_module(f'models.{\"helper\"}').VALUE"),
        ("helper.py", "NAME = 'helper'", "VALUE = __import__(NAME).VALUE"),
        ("lib/helper.py", "import sys; sys.path.append('lib'); from helper import VALUE", ""),
    ],
)
def test_an_edit_of_an_imported_module_trains_again(helper_path, top, inside):
    write_file("middle.py", "from helper import *")
    write_method("VALUE", top, inside)
    write_file(helper_path, "VALUE = 1000")
    assert run_method() == [1000]
    write_file(helper_path, "VALUE = 2000")  # Of the same size and second, which a .pyc file would not notice.
    assert run_method(settings={"samples": 10}) == [2000]


def test_relative_imports_are_followed_and_unrelated_files_are_not():
    write_method("VALUE", inside="from ..config import VALUE", path="package/models/mine.py")
    write_file("package/__init__.py", "")
    fingerprints = []
    for path, text in ("config", "VALUE = 1"), ("unrelated", "VALUE = 1"), ("config", "VALUE = ("), ("__init__", "#"):
        write_file(f"package/{path}.py", text)
        fingerprints.append(compute_fingerprint("package.models.mine:Constant"))
    assert [fingerprints.index(fingerprint) for fingerprint in fingerprints] == [0, 0, 2, 3]


def test_the_fingerprint_of_a_module_that_imports_no_other_is_that_of_earlier_releases():
    Path("mine.py").write_bytes(b"import numpy\nclass Mine: version = 2\n")
    assert compute_fingerprint("mine:Mine") == "430c4df25736"


def test_workers_run_the_code_that_the_run_started_with(monkeypatch):
    def edit_and_run(scheduler, evaluations):
        write_method("2000 + VALUE", inside="from helper import VALUE")
        os.remove("helper.py")
        run_evaluations(scheduler, evaluations)

    write_method("1000 + VALUE", inside="from helper import VALUE")
    write_file("helper.py", "VALUE = 4000")
    run_evaluations = Scheduler.run
    monkeypatch.setattr(Scheduler, "run", edit_and_run)
    assert run_method(trials=2) == [5000, 5000]


def test_a_class_that_was_imported_before_an_edit_runs_its_new_code_and_the_callers_module_is_kept():
    write_method(1000)
    module = importlib.import_module("mine")
    subclass = type("Subclass", (module.Constant,), {})
    assert run_method(module.Constant, debug=True) == [1000]
    write_method(2000)
    assert run_method(module.Constant, debug=True) == run_method(subclass) == [2000]
    assert importlib.reload(module) is sys.modules["mine"]


def test_a_network_a_metric_and_a_pattern_follow_their_imports(in_process):
    def plan_row():
        data = {"pattern": "plugins:mask_feature"}
        settings = {"network": "plugins:Empty"}
        result = run("demo", "out", methods=["csdi"], data=data, settings=settings, dry_run=True, quiet=True)
        return result.rows.iloc[0][["code_version", "mask_hash"]].tolist(), compute_fingerprint("plugins:get_zero")

    write_file(
        "plugins.py",
        "import numpy as np\nfrom clwfbench.methods import Network\n"
        "class Empty(Network): pass\n"
        "def get_zero(samples, truth): return 0\n"
        "def mask_feature(values, ratio, rng):\n"
        "    from helper import FEATURE\n"
        "    return ~np.isnan(values) & (np.arange(8) == FEATURE)\n",
    )
    write_file("helper.py", "FEATURE = 1")
    (old_version, old_mask_hash), old_fingerprint = plan_row()
    write_file("helper.py", "FEATURE = 2")
    (version, mask_hash), fingerprint = plan_row()
    assert (version == old_version, mask_hash == old_mask_hash, fingerprint == old_fingerprint) == (False,) * 3


def test_an_error_on_import_shows_the_users_line():
    write_file("mine.py", "import helper")
    write_file("helper.py", "\nvalue = 1 / 0")
    with pytest.raises(UserError, match=r'(?s)ZeroDivisionError.*helper\.py", line 2.*value = 1 / 0'):
        run_method()


def test_a_payload_opens_in_the_process_that_made_it():
    write_method(1000)
    with snapshot_user_code():
        method_class = names.import_object("mine:Constant", "method")
        assert pickle.loads(serialize_with_user_code([method_class])) == [method_class]
