import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

# One thread for each process: two test processes share two cores. Nothing goes to the developer's cache or server.
os.environ |= dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
CACHE = tempfile.TemporaryDirectory()
os.environ["CLWFBENCH_CACHE"] = CACHE.name
os.environ.pop("MLFLOW_TRACKING_URI", None)
if not shutil.which("nvidia-smi"):
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads this at its import.


@pytest.fixture(scope="session")
def data_dir():
    if not os.environ.get("CLWFBENCH_DATA"):
        pytest.skip("CLWFBENCH_DATA is not set")
    return Path(os.environ["CLWFBENCH_DATA"]).resolve()


@pytest.fixture(scope="session")
def reference(data_dir):
    """Values from outside code, in a directory beside the data."""
    if not (data_dir.parent / "reference").is_dir():
        pytest.skip("there is no directory `reference` beside CLWFBENCH_DATA")
    return data_dir.parent / "reference"


@pytest.fixture
def examples(tmp_path, monkeypatch):
    """A working directory with the docs' example files, each of which starts with its name."""
    names = []
    for page in (Path(__file__).parent.parent / "docs").glob("*.md"):
        for name, code in re.findall(r"```\w+\n# (\w+\.\w+)\n(.*?)```", page.read_text("utf-8"), re.DOTALL):
            (tmp_path / name).write_text(code, "utf-8")
            names.append(Path(name).stem)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield tmp_path
    for name in names:
        sys.modules.pop(name, None)


@pytest.fixture
def small_study(tmp_path_factory):
    from support import write_small_study

    return write_small_study(tmp_path_factory.mktemp("study"))


@pytest.fixture
def no_report(monkeypatch):
    monkeypatch.setattr("clwfbench.bench.api.report.publish", lambda *arguments, **options: None)


@pytest.fixture
def in_process(monkeypatch, no_report):
    """Jobs run in this process, which saves importing torch for each."""
    from clwfbench.bench.execution import executors

    monkeypatch.setattr(executors, "ProcessExecutor", executors.InlineExecutor)
