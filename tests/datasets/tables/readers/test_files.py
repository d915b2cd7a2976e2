"""Tables as people save them."""

import bz2
import gzip
import lzma
import zipfile

import numpy as np
import pandas as pd
import pytest
from support import make_sensor_table
from user_tables import load_text

from clwfbench.datasets.core.errors import DataError
from clwfbench.datasets.masking import tasks as tasks
from clwfbench.datasets.tables import splitting
from clwfbench.datasets.tables.options import TableOptions
from clwfbench.datasets.tables.readers import raw_table
from clwfbench.datasets.tables.table import load_table

CLEAN = make_sensor_table()
VALUES = CLEAN[["a", "b", "c"]].to_numpy()
TEXT = CLEAN.to_csv(index=False)


def format_csv(frame=CLEAN, **keywords):
    return frame.to_csv(index=False, **keywords)


SAVED = {
    "semicolons and decimal commas": format_csv(sep=";", decimal=","),
    "tabs": format_csv(sep="\t"),
    "quoted decimal commas": format_csv(decimal=","),
    "byte-order mark and CRLF": "\ufeff" + format_csv(lineterminator="\r\n"),
    "title rows": "Station report\nExported 2024-04-01, by hand\n\n" + TEXT,
    "a row of units": TEXT.replace("\n", "\n,ppm,K,%\n", 1),
    "a ruled line": TEXT.replace("\n", "\n,-,-,-\n", 1),
    "a note below": TEXT + "\nSource: the lab\n",
    "empty rows and columns": "".join(f",{line},,\n,,,,,,\n" for line in TEXT.splitlines()),
    "spaces": TEXT.replace(",", ", "),
    **{f"missing as {word}": format_csv(na_rep=word) for word in ("NA", "n/a", "NULL", "#N/A", "-", "?")},
    "date and time apart": TEXT.replace("time,", "Date,Time,").replace(" ", ","),
    "day first": format_csv(date_format="%d/%m/%Y %H:%M"),
    "month first": format_csv(date_format="%m/%d/%y %I:%M %p"),
    "month names": format_csv(date_format="%d %b %Y %H:%M"),
    "a change of offset": format_csv(
        CLEAN.assign(time=CLEAN["time"].dt.tz_localize("UTC").dt.tz_convert("US/Eastern"))
    ),
    "unsorted": format_csv(CLEAN.sample(frac=1, random_state=0)),
    "thousands": format_csv(CLEAN.assign(a=CLEAN["a"].map("{:,.2f}".format))),
    "row numbers and text": CLEAN.assign(site="north").to_csv(),
    "R's row names": format_csv().split("\n")[0] + "\n" + CLEAN.set_axis(CLEAN.index + 1).to_csv(header=False),
    "CR alone": format_csv(lineterminator="\r"),
    "no last line end": TEXT.rstrip(),
    "bars": format_csv(sep="|"),
    "aligned with spaces": CLEAN.to_string(index=False) + "\n",
    "spaces and decimal commas": format_csv(sep=" ", decimal=",", na_rep="NA"),
    "many comments": '# a remark, with a comma and a " mark\n' * 300 + TEXT,
    "a header in a comment": "# made by hand\n# " + TEXT,
    "comments between rows": TEXT.replace("2024-03-09 00", "# battery changed, 12.6 V\n2024-03-09 00"),
    "the header again": TEXT.replace("2024-03-09 00", "time,a,b,c\n2024-03-09 00"),
    "facts above": "Site,North\nLatitude,52.3\nLongitude,4.9\nHeight,12\nStart,2024-03-08\nRows,240\n" + TEXT,
    "padded facts above": "Site,North,,\nLatitude,52.3,,\nStart,2024-03-08,,\n,,,\n" + TEXT,
    "a table of facts above": "lat,lon,height,zone\n52.5,13.4,38,GMT\n\n" + TEXT,
    "a group over the names": ",Inside,,Outside\n" + TEXT,
    "a total": TEXT + "Total,1,2,3\n",
    "daily totals": TEXT.replace("2024-03-09 00", "Subtotal,1,2,3\n2024-03-09 00"),
    "a record cut in its time": TEXT + "2024-03-1",
    "a record cut in a number": TEXT + "2024-03-18 00:00:00,15",
    "a record cut in its last number": TEXT + "2024-03-18 00:00:00,1500.25,0.125,2",
    "currency and percent": format_csv(
        CLEAN.assign(a=CLEAN["a"].map("${:,.2f}".format, "ignore"), c=CLEAN["c"].map("{}%".format, "ignore"))
    ),
    "accountants' minus": format_csv(
        CLEAN.assign(b=CLEAN["b"].map(lambda b: f"({-b})" if b < 0 else str(b), "ignore"))
    ),
    "newest first": format_csv(CLEAN[::-1]),
    "a row twice": format_csv(pd.concat([CLEAN, CLEAN[7:8]])),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_saved_file_reads_like_a_clean_one(tmp_path, name):
    table = load_text(tmp_path, SAVED[name])
    np.testing.assert_array_equal(table.grid, VALUES)
    np.testing.assert_array_equal(table.times, CLEAN["time"].to_numpy())
    assert table.features == ["a", "b", "c"]


@pytest.mark.parametrize("suffix", [".parquet", ".xlsx", ".npy"])
def test_other_formats_read_alike(tmp_path, suffix):
    path = tmp_path / f"t{suffix}"
    save = {".parquet": CLEAN.to_parquet, ".xlsx": lambda p: CLEAN.to_excel(p, index=False, startrow=2)}
    save.get(suffix, lambda p: np.save(p, VALUES))(path)
    np.testing.assert_array_equal(load_table(path, TableOptions()).grid, VALUES)


def test_skipped_hours_are_gaps(tmp_path):
    expected = VALUES.copy()
    expected[[5, 6, 90]] = np.nan
    np.testing.assert_array_equal(load_text(tmp_path, format_csv(CLEAN.drop([5, 6, 90]))).grid, expected)


@pytest.mark.parametrize(
    ("text", "flag", "options"),
    [
        (format_csv(na_rep="-200"), "--missing -200", {"missing": [-200]}),
        (format_csv(na_rep="9999"), "--missing 9999", {"missing": [9999]}),
        (format_csv(na_rep="err"), "--missing err", {"missing": ["err"]}),
        (format_csv(pd.concat([CLEAN, CLEAN[7:8].assign(c=20)])), "--repeated", {"repeated": "first"}),
        (format_csv(CLEAN[:100], date_format="%d/%m/%Y %H:%M"), "--dates day-first", {"dates": "day-first"}),
        (TEXT.replace("05:00:00", "05:20:00", 1), "--step", {"step": "1h"}),
        (TEXT.replace("time,a", "time,ä").encode("cp1252"), "--encoding", {"encoding": "cp1252"}),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) and value.startswith("--") else "",
)
def test_what_is_ambiguous_names_the_option_that_resolves_it(tmp_path, text, flag, options):
    with pytest.raises(DataError, match=flag):
        load_text(tmp_path, text)
    np.testing.assert_array_equal(load_text(tmp_path, text, **options).grid[:100], VALUES[:100])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("a,b\n1,\0\n", "NUL"),
        ("a,b\n", "no numbers"),
        (TEXT.replace("\n2024-03-08 06", ",7\n2024-03-08 06"), "row 7 has more cells than the header"),
        (CLEAN.to_string(index=False, na_rep=""), "fewer cells than the header"),
        (TEXT + "\ntime,c,b,a\n2024-04-01 00:00:00,1,2,3\n", "row 243 looks like the header of a second table"),
        ('a,b\n"1,234",1\n"2,345",2\n', "--decimal"),
        (TEXT.replace("2024-03-08 05:00:00", "soon"), "row 7 has the time 'soon'"),
        (format_csv(CLEAN.assign(c=CLEAN["c"].fillna(np.inf))), "'inf'"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_file_is_rejected_by_cause(tmp_path, text, message):
    with pytest.raises(DataError, match=message):
        load_text(tmp_path, text)


def test_half_deleted_codes_are_not_taken_for_zeros(tmp_path):
    text = "a,b\n0.5,0\n.0,1\n0.0,2\n"
    with pytest.raises(DataError, match=r"row 3, column 'a' has '\.0'.*--missing \.0"):
        load_text(tmp_path, text)
    for missing in ".0", -200:
        np.testing.assert_array_equal(
            load_text(tmp_path, text, missing=[missing]).grid, [[0.5, 0], [np.nan, 1], [0, 2]]
        )
    assert load_text(tmp_path, text, not_missing=[0]).grid[1, 0] == 0
    assert load_text(tmp_path, "a,b\n.5,0\n.0,1\n").grid[1, 0] == 0


@pytest.mark.parametrize("end", ["\n", "\r", "\r\n"])
def test_a_table_past_the_limits_is_rejected(tmp_path, monkeypatch, end):
    monkeypatch.setattr(raw_table, "MAX_ROWS", 100)
    with pytest.raises(DataError, match="limits are 100 rows"):
        load_text(tmp_path, TEXT.replace("\n", end))
    with pytest.raises(DataError, match="limits are 100 rows"):
        load_text(tmp_path, gzip.compress(TEXT.replace("\n", end).encode()), "t.csv.gz")


@pytest.mark.parametrize(("suffix", "library"), [(".gz", gzip), (".bz2", bz2), (".xz", lzma)])
def test_compressed_files_read_alike_and_broken_ones_are_rejected(tmp_path, suffix, library):
    compressed = library.compress(TEXT.encode())
    np.testing.assert_array_equal(load_text(tmp_path, compressed, f"t.csv{suffix}").grid, VALUES)
    with pytest.raises(DataError, match="ended before"):
        load_text(tmp_path, compressed[:-20], f"t.csv{suffix}")


def test_an_archive_of_several_files_asks_for_one(tmp_path):
    with zipfile.ZipFile(tmp_path / "t.zip", "w") as archive:
        archive.writestr("data/t.csv", TEXT)
    np.testing.assert_array_equal(load_table(tmp_path / "t.zip", TableOptions()).grid, VALUES)
    with zipfile.ZipFile(tmp_path / "t.zip", "a") as archive:
        archive.writestr("u.csv", "v\n1\n2.5\n")
    with pytest.raises(DataError, match=r"--sheet data/t\.csv or --sheet u\.csv"):
        load_table(tmp_path / "t.zip", TableOptions())
    assert load_table(tmp_path / "t.zip", TableOptions(sheet="u.csv")).features == ["v"]


@pytest.mark.parametrize("time", [True, False])
@pytest.mark.parametrize("delimiter", [",", " "])
def test_a_table_without_a_header_keeps_its_first_row(tmp_path, delimiter, time):
    table = load_text(
        tmp_path, format_csv(CLEAN if time else CLEAN.drop(columns="time"), header=False, sep=delimiter, na_rep="NA")
    )
    np.testing.assert_array_equal(table.grid, VALUES)


@pytest.mark.parametrize(
    "header", ["time,001,002,003", "time,10,20,50", "Zeit,1,2,3", ",0,1,2", "when,x,2,3", ",a,b,c"]
)
def test_names_may_be_numbers(tmp_path, header):
    table = load_text(tmp_path, TEXT.replace("time,a,b,c", header))
    np.testing.assert_array_equal(table.grid, VALUES)
    assert table.features == header.split(",")[1:]


@pytest.mark.parametrize("text", ["v\n1,5\n2,25\n\n4\n", "v\n1.5\n2.25\nNA\n4\n\n", 'v\n1.5\n2.25\n""\n4'])
def test_one_column(tmp_path, text):
    np.testing.assert_array_equal(load_text(tmp_path, text).grid[:, 0], [1.5, 2.25, np.nan, 4])


def test_without_times_empty_rows_are_steps_but_totals_and_notes_are_not(tmp_path):
    table = load_text(tmp_path, "a,b\n,\n,\n1.5,2\n,\n2.5,7\n,\n")
    np.testing.assert_array_equal(table.grid[:, 0], [np.nan, np.nan, 1.5, np.nan, 2.5, np.nan])
    text = format_csv(CLEAN.drop(columns="time").assign(note="ok")[["note", "a", "b", "c"]]) + "Total,1,2,3\n"
    np.testing.assert_array_equal(load_text(tmp_path, text).grid, VALUES)
    np.testing.assert_array_equal(
        load_text(tmp_path, format_csv(CLEAN.drop(columns="time")) + "\nSource: the lab\n").grid, VALUES
    )


def test_a_first_row_of_codes_is_data(tmp_path):
    assert len(load_text(tmp_path, "a,b\nERR,ERR\n1.5,2\n2.5,7\n", missing=["ERR"]).grid) == 3
    with pytest.raises(DataError, match="--missing ERR"):
        load_text(tmp_path, TEXT.replace("\n", "\n2024-03-07 23:00:00,ERR,ERR,ERR\n", 1))


def test_a_pickled_array_is_not_opened(tmp_path):
    np.save(tmp_path / "t.npy", np.array([{}], object))
    with pytest.raises(DataError):
        load_table(tmp_path / "t.npy", TableOptions())


def test_the_two_air_quality_files_are_one_task(data_dir):
    table, options = set(), TableOptions(missing=[-200])
    for path in (data_dir / "user-files").glob("air_quality_*.csv"):
        task = tasks.build_table_task(splitting.split_table(load_table(path, options), "air", options), "block", 0.1, 0)
        table.add((path.name, task.training_hash, task.test_hash, len(task.dataset.features)))
    with pytest.raises(DataError, match="--missing -200"):
        load_table(data_dir / "user-files/air_quality_semicolons.csv", TableOptions())
    assert len(table) == 2
    assert [facts[-1] for facts in {each[1:] for each in table}] == [13]


@pytest.mark.parametrize("series", [1, 3, 12])
def test_splits_share_no_row_and_windows_cross_no_series(series):
    number = np.arange(1200.0)
    frame = pd.DataFrame({"id": (number // (1200 // series)).astype(int), "row": number})
    frame["series"], options = frame["id"], TableOptions(id="id", measure=["row", "series"])
    source = splitting.split_table(load_table(frame, options), "t", options)
    parts = [part.windows for part in (source.train, source.validation, source.test)]
    rows = [set(part[..., 0][np.isfinite(part[..., 0])]) for part in parts]
    assert sum(map(len, rows)) == len(set.union(*rows)) == 1200
    assert all((np.nanmin(part[..., 1], 1) == np.nanmax(part[..., 1], 1)).all() for part in parts)
    if series == 12:
        assert not set(parts[0][..., 1].ravel()) & set(parts[2][..., 1].ravel())
    elif series == 1:
        assert max(rows[0]) < min(rows[1]) < min(rows[2])


def test_an_option_for_another_file_format_is_rejected(tmp_path):
    with pytest.raises(DataError, match="sheet='data' does not apply to a text file"):
        load_text(tmp_path, TEXT, sheet="data")
    with pytest.raises(DataError, match="header=2 does not apply to a frame"):
        load_table(CLEAN, TableOptions(header=2))
