"""`remove`."""

import pandas as pd
import pytest
from support import get_modification_times, invoke_cli

from clwfbench.bench import remove, run
from clwfbench.bench.results.store import Store
from clwfbench.datasets.core.errors import UserError

pytestmark = pytest.mark.usefixtures("in_process")


def test_all_files_of_a_method_are_removed_and_a_shared_checkpoint_is_kept(tmp_path, small_study):
    small_study.write_text(small_study.read_text() + '[method.alias]\nuse = "mean"\n')
    out = tmp_path / "out"
    run(small_study, out, methods=["mean", "alias", "linear", "own_methods:Raising"], keep_samples=True)
    files = get_modification_times(out)
    assert len(remove(out, methods=["alias", "linear"], dry_run=True)) == 2
    assert get_modification_times(out) == files
    result = invoke_cli("remove", out, "--methods", "alias,linear,own_methods:Raising")
    assert "Removed 1 row of linear." in result.stdout
    store = Store(out)
    assert list(store.read_rows()["method"]) == list(pd.read_csv(out / "results.csv")["method"]) == ["mean"]
    assert [len(store.list_keys(kind)) for kind in ("evaluations", "samples", "checkpoints", "failures")] == [
        1,
        1,
        1,
        0,
    ]


def test_removing_a_tuned_method_removes_its_search(tmp_path, small_study):
    run(small_study, tmp_path, methods=["own_methods:Biased", "mean"], tune={"trials": 2})
    remove(tmp_path, methods=["own_methods:Biased-tuned"])
    store = Store(tmp_path)
    assert store.read_searches() == {}
    assert store.open_tuning_store().read_rows().empty
    assert list(store.read_rows()["method"]) == ["mean"]


def test_an_unknown_name_removes_nothing(tmp_path, small_study):
    run(small_study, tmp_path)
    with pytest.raises(UserError, match="no rows of 'lineer'; did you mean 'linear'"):
        remove(tmp_path, methods=["mean", "lineer"])
    assert len(Store(tmp_path).read_rows()) == 2
