"""A schema can be printed, edited and passed back, and reading by it infers nothing."""

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner
from user_tables import insert_gaps, load_frame, load_text, make_times, make_wave

from clwfbench.bench import infer_schema
from clwfbench.bench.cli import app
from clwfbench.datasets.core.errors import DataError
from clwfbench.datasets.tables.schema import MeasurementSchema, StructuralRule, TableSchema

FRAME = pd.DataFrame({"time": make_times(72), "v": insert_gaps(make_wave(72)), "n": np.arange(72), "site": "x"})


def test_the_printed_schema_reads_a_file_that_inference_would_reject(tmp_path):
    first = "Report\nTag;Wert;Wert\n13.01.2024;1,5;-99\n14.01.2024;;3\n15.01.2024;2,5;4\n"
    (tmp_path / "first.csv").write_text(first)
    result = CliRunner().invoke(app, ["schema", str(tmp_path / "first.csv"), "--missing", "-99"])
    assert result.exit_code == 0
    (path := tmp_path / "schema.toml").write_text(result.stdout)
    assert TableSchema.from_file(path) == infer_schema(tmp_path / "first.csv", missing=-99)
    second = "Report\nTag;Wert;Wert\n01.02.2024;1,234;-99\n03.02.2024;9999;5\n"
    with pytest.raises(DataError, match="day from month"):
        load_text(tmp_path, second)
    table = load_text(tmp_path, second, table_schema=path)
    np.testing.assert_array_equal(table.grid, [[1.234, np.nan], [np.nan, np.nan], [9999, 5]])


def test_edits_are_obeyed_and_the_callers_schema_is_not_changed():
    schema = infer_schema(FRAME)
    del schema.passthrough["n"]
    schema.measurements["n"] = MeasurementSchema(missing=["3"])
    schema.measurements["v"].structural = [StructuralRule(cycle="time of day", values=["22:00..05:00"])]
    text = str(schema)
    table = load_frame(FRAME, table_schema=schema)
    assert [np.flatnonzero(mask).tolist() for mask in table.impute_mask.T] == [[39, 56], [3]]
    assert load_frame(FRAME, table_schema=schema, not_structural="v").impute_mask[:, 0].sum() == 4
    assert str(schema) == text


@pytest.mark.parametrize(
    ("frame", "old", "new", "message"),
    [
        (FRAME.assign(extra=1), "", "", "gives the column 'extra' no role"),
        (FRAME.drop(columns="site"), "", "", "no column 'site'"),
        (FRAME.assign(v="ERR"), "", "", "has 'ERR', which is not a value"),
        (FRAME, '"1h"', '"2h"', "do not lie on the step 2h"),
        (FRAME, 'step = "1h"', "", "time.step is required"),
        (FRAME, '"date"', '"hour"', "time.columns must give one date"),
        (FRAME, "step =", "stop =", "time.stop: Extra inputs"),
        (FRAME, "[time]", "[time", "cannot be read as TOML"),
        (FRAME, "[measurements.v]", "[measurements.v]\n[measurements.n]", "'n' two roles"),
        (
            FRAME,
            "[measurements.v]",
            '[[measurements.v.structural]]\ncycle = "weekday"\nvalues = ["7"]',
            "such as 'Sat'",
        ),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_schema_that_does_not_fit_is_rejected_by_cause(tmp_path, frame, old, new, message):
    (path := tmp_path / "schema.toml").write_text(str(infer_schema(FRAME)).replace(old, new))
    with pytest.raises(DataError, match=message):
        load_frame(frame, table_schema=path)


def test_an_option_beside_a_schema_is_not_ignored():
    with pytest.raises(DataError, match=r"missing=\[-1.0\] does not apply"):
        load_frame(FRAME, table_schema=infer_schema(FRAME), missing=-1)
