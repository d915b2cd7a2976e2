"""`clwfbench run`: its options, output and exit statuses."""

import re

import numpy as np
import pandas as pd
import pytest
from support import invoke_cli

from clwfbench.bench.cli.run import OPTION_GROUPS

pytestmark = pytest.mark.usefixtures("in_process")


def test_help_lists_each_option_once_under_a_heading():
    text = invoke_cli("run", "--help").stdout
    assert set(OPTION_GROUPS) < set(re.findall(r"^(\w.*):$", text, re.MULTILINE))
    options = re.findall(r"^  (?:-o, )?(--[\w-]+)", text, re.MULTILINE)
    assert len(options) == len(set(options))
    assert text.index("Execution:") < text.index("--time-limit") < text.index("Output:") < text.index("--missing")


def test_the_selection_options_reach_the_run(tmp_path, small_study):
    words = "run", small_study, "--out", tmp_path, "--seeds", "2,3", "--datasets", "table", "--shard", "2/2"
    assert "2 of 2 jobs to run" in invoke_cli(*words, "--dry-run").stdout
    assert invoke_cli(*words, "--no-report").exit_code == 0
    assert "0 of 2 jobs to run" in invoke_cli(*words, "--dry-run").stdout
    assert list(pd.read_csv(tmp_path / "results.csv")["trial"]) == [3, 3]


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["--seeds", "a"], 2, "--seeds must be integers"),
        (["--methods", "maen"], 2, "did you mean 'mean'"),
        (["--time-limit", "0.001s"], 75, "the same command resumes"),
        (["--time-limit", "0.001s", "--tune-trials", "2", "--methods", "own_methods:Biased"], 75, "time limit"),
        (["--methods", "own_methods:Raising", "--force"], 1, "the same command without --force retries"),
    ],
)
def test_exit_statuses(tmp_path, small_study, words, status, message):
    result = invoke_cli("run", small_study, "--out", tmp_path, *words)
    assert result.exit_code == status
    assert message in result.stderr


def test_a_value_error_that_is_no_user_error_keeps_its_traceback(tmp_path, small_study, monkeypatch):
    monkeypatch.setattr(
        "clwfbench.bench.api.run.build_study_tasks", lambda *arguments, **options: np.ones(2) @ np.ones(3)
    )
    with pytest.raises(ValueError, match="matmul"):
        invoke_cli("run", small_study, "--out", tmp_path)
