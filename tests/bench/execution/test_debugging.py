"""Tracebacks, and running jobs in the calling process."""

import cProfile
import pdb
import pstats
import sys
import traceback

import pandas as pd
import pytest
from own_methods import Noisy
from support import invoke_cli

from clwfbench.bench import run
from clwfbench.bench.execution.display import Display
from clwfbench.bench.results.records import Record
from clwfbench.bench.results.store import Store

RAISING_LINE = 'raise MemoryError("too much")'


def test_a_traceback_is_in_the_terminal_once_and_in_the_failures(tmp_path, in_process, capsys):
    data = {"pattern": "point", "ratios": [0.1, 0.5]}
    failures = run("demo", tmp_path, methods=["own_methods:Raising"], data=data).failures
    assert len(failures) == 2
    assert all(RAISING_LINE in text and "own_methods.py" in text for text in failures["traceback"])
    assert capsys.readouterr().err.count(RAISING_LINE) == 1


def test_debug_raises_with_the_frames_of_the_method_and_records_the_failure(tmp_path, small_study):
    with pytest.raises(MemoryError) as caught:
        run(small_study, tmp_path, methods=["own_methods:Raising"], debug=True)
    last_frame, _ = list(traceback.walk_tb(caught.tb))[-1]
    assert {"train", "validation"} <= last_frame.f_locals.keys()
    assert list(pd.read_csv(tmp_path / "results.csv")["status"]) == ["failed"]


def test_debug_reaches_breakpoints_and_profilers_and_marks_its_times(tmp_path, small_study, monkeypatch):
    class Pausing(Noisy):
        def fit(self, train, validation):
            breakpoint()
            super().fit(train, validation)

    paused_functions = []
    monkeypatch.setattr(sys, "breakpointhook", lambda: paused_functions.append(sys._getframe(1).f_code.co_name))
    with cProfile.Profile() as profile:
        rows = run(small_study, tmp_path, methods=[Pausing], debug=True, report=False).rows
    assert paused_functions == ["fit"]
    assert any(path.endswith("own_methods.py") and name == "sample" for path, _, name in pstats.Stats(profile).stats)
    assert rows[["status", "shared_device"]].to_numpy().tolist() == [["ok", True]]


@pytest.mark.parametrize("is_terminal", [True, False])
def test_the_command_opens_the_post_mortem_debugger_on_a_terminal(tmp_path, small_study, monkeypatch, is_terminal):
    inspected_functions = []
    monkeypatch.setattr("clwfbench.bench.cli.run._is_interactive", lambda: is_terminal)
    monkeypatch.setattr(pdb, "post_mortem", lambda trace: inspected_functions.append(traceback.extract_tb(trace)[-1]))
    result = invoke_cli("run", small_study, "--out", tmp_path, "--methods", "own_methods:Raising", "--debug")
    assert result.exit_code == 1
    assert RAISING_LINE in result.stderr
    assert [frame.name for frame in inspected_functions] == ["fit"] * is_terminal


def test_unencodable_or_unprintable_exceptions_do_not_block_the_directory(tmp_path, small_study, in_process):
    class UnprintableError(Exception):
        def __str__(self):
            raise TypeError

    class Surrogate(Noisy):
        def fit(self, train, validation):
            raise OSError("cannot read caf\udce9.csv")

    class Unprintable(Noisy):
        def fit(self, train, validation):
            raise UnprintableError

    failures = run(small_study, tmp_path, methods=[Surrogate, Unprintable], command="run caf\udce9").failures
    assert failures["error"][0] == r"OSError: cannot read caf\udce9.csv"
    assert failures["error"][1].startswith("UnprintableError")
    store = Store(tmp_path)
    key = failures["key"][0]
    (row,) = store.get_record("failures", key).metadata["rows"]
    store.put_record("failures", key, Record({"rows": [row | {"error": "\udce9"}], "trace": "\udce9"}))  # As in 0.1.
    run(small_study, tmp_path, methods=["mean"])
    assert list(pd.read_csv(tmp_path / "results.csv")["status"]) == ["failed", "failed", "ok"]
    assert store.read_traceback(key) == r"\udce9"


def test_the_log_prints_markup_and_emoji_codes_as_text(capsys):
    text = "dbg:Boom: [bold]failed[/bold]"
    Display().log(text)
    assert capsys.readouterr().err == f"{text}\n"


def test_the_traceback_of_a_class_from_a_script_has_its_source_lines(tmp_path, small_study):
    class Failing(Noisy):
        def fit(self, train, validation):
            return train.rows.shape[7]

    (text,) = run(small_study, tmp_path, methods=[Failing], device="cpu", report=False).failures["traceback"]
    assert "test_debugging.py" in text
    assert "return train.rows.shape[7]" in text
