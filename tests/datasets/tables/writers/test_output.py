"""The output is the user's table with its gaps filled, and nothing is lost."""

import gzip
import io
import re
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from support import make_sensor_table
from user_tables import load_frame, load_text

from clwfbench.datasets.core.errors import DataError
from clwfbench.datasets.tables.options import TableOptions
from clwfbench.datasets.tables.readers import raw_table
from clwfbench.datasets.tables.table import load_table
from clwfbench.datasets.tables.writers import output
from clwfbench.datasets.tables.writers.output import ImputedValues

MESSY = """Report; "draft
date;level;count;zip;note
;m;;;
2021-01-13;1,50;3;01234;"a;b"
2021-01-14;-999;;01234;"say ""hi""
there"

2021-01-15;2,125;5;00567
2021-01-16;NA;6;01234;x;more words
Total;3,6;14;;
Source: the lab
""".replace('; "draft', " of January")


def test_text_keeps_every_row_and_number_format(tmp_path):
    table = load_text(tmp_path, MESSY, missing=[-999])
    output.write_table(table, ImputedValues(np.array([1.81251, 4, np.nan])), tmp_path / "out.csv")
    expected = MESSY.replace("-999;;", "1,81251;4;").replace("00567\n", "00567;\n")
    assert (tmp_path / "out.csv").read_text() == expected


def test_added_columns_follow_the_others_and_only_measurements_get_them(tmp_path):
    table = load_text(tmp_path, MESSY, missing=[-999])
    fill = ImputedValues(np.array([1.5, 4, np.nan]), {"q0.9": np.array([2.5, 5, np.nan])}, "filled")
    output.write_table(table, fill, tmp_path / "out.csv.gz")
    lines = gzip.decompress((tmp_path / "out.csv.gz").read_bytes()).decode().splitlines()
    assert lines[1] == "date;level;count;zip;note;level_q0.9;level_filled;count_q0.9;count_filled"
    assert lines[5] == 'there";2,5;1;5;1'
    assert lines[7:10] == [
        "2021-01-15;2,125;5;00567;;2,125;0;5;0",
        "2021-01-16;NA;6;01234;x;NA;0;6;0;more words",
        "Total;3,6;14;;",
    ]


@pytest.mark.parametrize("source", [".csv", ".parquet", ".xlsx"])
@pytest.mark.parametrize("target", [".csv", ".tsv", ".parquet", ".xlsx"])
def test_ids_and_values_survive_any_pair_of_formats_in_many_blocks(tmp_path, monkeypatch, source, target):
    monkeypatch.setattr(raw_table, "BLOCK_CELLS", 200)
    frame = make_sensor_table(60).assign(record=10**17 + 3 * np.arange(60), zip="01234", note="=1+1")
    path, out = tmp_path / f"in{source}", tmp_path / f"out{target}"
    saved = frame.astype({"record": str}).assign(note="plain") if source == ".xlsx" else frame
    getattr(saved, {".csv": "to_csv", ".parquet": "to_parquet", ".xlsx": "to_excel"}[source])(path, index=False)
    table = load_table(path, TableOptions())
    values = np.arange(table.impute_mask.sum()) + 0.5
    output.write_table(table, ImputedValues(values, {"q": values + 1}), out)
    if target == ".parquet":
        result = pd.read_parquet(out)
    elif target == ".xlsx":
        result = pd.read_excel(out, dtype=object)
    else:
        result = pd.read_csv(out, sep={".csv": ",", ".tsv": "\t"}[target], dtype=str)
    for name in "time", "record", "zip", "note":
        assert result[name].astype(str).tolist() == saved[name].astype(str).tolist()
    for suffix, imputed in ("", values), ("_q", values + 1):
        expected = frame[["a", "b", "c"]].to_numpy(copy=True)
        expected[np.isnan(expected)] = imputed
        np.testing.assert_array_equal(result[[name + suffix for name in "abc"]].astype(float), expected)


def test_a_workbook_keeps_its_other_sheets_titles_and_formats(tmp_path):
    with pd.ExcelWriter(tmp_path / "in.xlsx") as writer:
        pd.DataFrame({"about": ["Made in 2024", "=1+1"]}).to_excel(writer, sheet_name="Notes", index=False)
        make_sensor_table(60).to_excel(writer, sheet_name="Data", index=False, startrow=2, startcol=1)
        writer.book["Data"]["A1"] = "A title"
        writer.book["Data"]["C4"].number_format = "0.000"
    table = load_table(tmp_path / "in.xlsx", TableOptions())
    output.write_table(table, ImputedValues(np.full(table.impute_mask.sum(), 7.5)), tmp_path / "out.xlsx")
    book = openpyxl.load_workbook(tmp_path / "out.xlsx")
    assert [cell.value for cell in book["Notes"]["A"]] == ["about", "Made in 2024", "=1+1"]
    assert (book["Data"]["A1"].value, book["Data"]["C4"].number_format) == ("A title", "0.000")
    result = pd.read_excel(tmp_path / "out.xlsx", "Data", header=2, usecols="B:E")
    pd.testing.assert_frame_equal(result, make_sensor_table(60).fillna(7.5))


def test_control_characters_are_written_to_a_workbook_escaped(tmp_path):
    table = load_text(tmp_path, make_sensor_table(20).assign(note="x\vy").to_csv(index=False))
    output.write_table(table, ImputedValues(np.zeros(table.impute_mask.sum())), tmp_path / "out.xlsx")
    assert openpyxl.utils.escape.unescape(openpyxl.load_workbook(tmp_path / "out.xlsx").active["E2"].value) == "x\vy"


def test_a_frame_keeps_its_types_where_the_imputed_values_fit_them():
    frame = pd.DataFrame({"a": pd.array([5, None, 2], "Int64"), "b": pd.array([5, None, 2], "Int8"), "c": [1, -99, 7]})
    frame["d"] = np.float32([0.5, np.nan, 2])
    table = load_frame(frame, missing=[-99])
    result = output.build_output_frame(frame, table, ImputedValues(np.array([3, 3.5, 4, 1.25])))
    assert result.dtypes.astype(str).tolist() == ["Int64", "float64", "int64", "float32"]
    assert result.iloc[1].tolist() == [3, 3.5, 4, 1.25]
    assert frame.iloc[1].isna().sum() == 3


def test_columns_in_two_levels_keep_them():
    frame = make_sensor_table().set_index("time").set_axis(pd.MultiIndex.from_product([["x"], list("abc")]), axis=1)
    table = load_frame(frame)
    result = output.build_output_frame(
        frame, table, ImputedValues(np.zeros(table.impute_mask.sum()), indicator_suffix="filled")
    )
    np.testing.assert_array_equal(result["x", "b_filled"], frame["x", "b"].isna())


def test_rows_of_one_step_keep_their_own_values_and_lend_them_to_gaps():
    frame = pd.DataFrame({"time": [0, 1, 1, 1, 2, 3], "v": [1.5, 2, 4, np.nan, np.nan, 5]})
    table = load_frame(frame, repeated="mean")
    assert table.merged.tolist() == [False, True, False, False]
    result = output.build_output_frame(frame, table, ImputedValues(np.array([9.0])))
    assert result["v"].tolist() == [1.5, 2, 4, 3, 9, 5]


def test_what_cannot_be_written_is_rejected_before_training(tmp_path):
    table = load_text(tmp_path, make_sensor_table(20).assign(a_filled="x", note="y" * 40_000).to_csv(index=False))
    for suffix, added, message in (
        (".csv", ["filled"], "a_filled"),
        (".npy", [], "cannot hold"),
        (".xlsx", [], "'note'"),
    ):
        with pytest.raises(DataError, match=message):
            output.check_output(table, suffix, added)


def test_formulas_on_other_sheets_keep_their_cached_results(tmp_path):
    with pd.ExcelWriter(source := io.BytesIO(), engine="openpyxl") as writer:
        make_sensor_table(30).to_excel(writer, sheet_name="Data", index=False)
        writer.book.create_sheet("Report").append(["=1+1", '="a"&"<b"', "=1<2", "=1/0", "=DATE(2024,3,1)"])
        writer.book["Report"]["E1"].number_format = "yyyy-mm-dd"
    results = iter([("n", "2"), ("str", "a&lt;b"), ("b", "1"), ("e", "#DIV/0!"), ("n", "45352")])

    def insert_result(match):
        return '{} t="{}">{formula}<v>{}</v>'.format(match[1], *next(results), formula=match[2])

    with zipfile.ZipFile(source) as archive, zipfile.ZipFile(tmp_path / "in.xlsx", "w") as target:
        for name in archive.namelist():
            target.writestr(
                name, re.sub(r"(<c [^>]*)>(<f>.*?</f>)<v(?: ?/|></v)>", insert_result, archive.read(name).decode())
            )
    table = load_table(tmp_path / "in.xlsx", TableOptions())
    output.write_table(table, ImputedValues(np.zeros(table.impute_mask.sum())), tmp_path / "out.xlsx")
    cached, formulas = (
        openpyxl.load_workbook(tmp_path / "out.xlsx", data_only=flag)["Report"] for flag in (True, False)
    )
    assert next(cached.values) == (2, "a<b", True, "#DIV/0!", pd.Timestamp("2024-03-01"))
    assert formulas["A1"].value == "=1+1"


def test_an_added_header_is_never_a_formula(tmp_path):
    table = load_text(tmp_path, "=1+1,b\n1.5,2\n,3\n2.5,7\n")
    for name in "out.csv", "out.xlsx":
        output.write_table(table, ImputedValues(np.ones(1), {"q0.05": np.ones(1)}), tmp_path / name)
    assert (tmp_path / "out.csv").read_text().startswith("=1+1,b,'=1+1_q0.05,b_q0.05\n")
    cell = openpyxl.load_workbook(tmp_path / "out.xlsx").active["C1"]
    assert (cell.value, cell.data_type) == ("=1+1_q0.05", "s")


@pytest.mark.parametrize("extension", [".csv", ".parquet", ".xlsx"])
def test_rows_without_a_time_are_kept_and_not_learned_from(tmp_path, extension):
    settings = "n,time,event,v,rate\n1,,Owner,,\n2,,Alarm,220,\n3,,Alarm,off,2\n"
    rows = "".join(f"{day + 3},2024-05-{day:02},Reading,{'' if day == 4 else 100 + day % 3},\n" for day in range(1, 9))
    table = load_text(tmp_path, settings + rows)
    assert (table.features, np.nanmax(table.grid), table.impute_mask.sum()) == (["v"], 102, 1)
    output.write_table(table, ImputedValues(np.array([101.0])), path := tmp_path / f"out{extension}")
    result = {".csv": pd.read_csv, ".parquet": pd.read_parquet, ".xlsx": pd.read_excel}[extension](path)
    assert result["v"].fillna("").astype(str).tolist()[:7] == ["", "220", "off", "101", "102", "100", "101"]
    assert result["rate"].count() == 1
