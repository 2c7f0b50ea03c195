"""Tables as people save them give the clean table's stream, or a message."""

import bz2
import gzip
import lzma
import re
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import driftswarm as ds
from driftswarm.streams import reading, table
from driftswarm.streams.stream import read_stream
from driftswarm.streams.table import Choices

CLEAN = "day,load,air temp,y\n2024-01-01,1500.25,-0.5,3\n2024-01-02,,2,4.5\n2024-01-03,7,1e-3,5\n"
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
SAVED = {
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": EUROPEAN,
    "thousands": EUROPEAN.replace("1500", "1.500"),
    "quoted thousands": CLEAN.replace("1500.25", '"1,500.25"'),
    "mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "spaces and case": CLEAN.replace("air temp,y", " Air  Temp , Y ").replace(",", ", "),
    "empty rows": "\n" + CLEAN.replace("\n", "\n,,,\n\n"),
    "titles": 'Y\nThe "meter, export\n,,,\n' + CLEAN,
    "a title as wide": "a,b,Variable:,y\n" + CLEAN,
    "trailing separators": CLEAN.replace("5\n", "5,\n"),
    "stray commas": EUROPEAN.replace("\n", ";;,,\n") + ";;;;;,,\n",
    "named gaps": CLEAN.replace(",,", ",N/A,"),
    "a code": CLEAN.replace(",,", ",-200.0,"),
    "dates as numbers": CLEAN.replace("2024-01-", "453").replace("day", "Date"),
    "comments": "# y, by day\n" + CLEAN.replace("3\n2024", "3\n# checked, twice\n2024"),
    "a footnote": CLEAN + "\nSource: the meter\n",
    "spaces": "# y by the day\n#\n"
    + CLEAN.replace(",,", ",NA,").replace(",", "   ").replace("air temp", '"air temp"'),
    "a commented header": "# " + CLEAN,
    "dollars": CLEAN.replace("1500.25", '"$1,500.25"').replace("-0.5", "-$0.50"),
    "a sign inside": CLEAN.replace("-0.5", "US$ -0.5"),
    "brackets": CLEAN.replace("-0.5", "(£0.50)"),
    "a trailing minus": CLEAN.replace("-0.5", "0.5-"),
    "euros after": EUROPEAN.replace("1500,25", "1.500,25\u00a0€").replace("-0,5", "(0,5 EUR)"),
    "percent": CLEAN.replace("4.5", "4.5%").replace("-0.5", "-0.5 %"),
    "an index": "".join(f"{n or ''},{line}\n" for n, line in enumerate(CLEAN.splitlines())),
}


def read(data, target="y", features=None, decimal=None):
    return read_stream(data, Choices(target, features, None, [-200], decimal, "utf-8"))


def saved(tmp_path, text):
    (tmp_path / "data.csv").write_bytes(text.encode())
    return tmp_path / "data.csv"


def assert_clean(found):
    np.testing.assert_array_equal(found.y, [3, 4.5, 5])
    np.testing.assert_array_equal(found.x, [[1500.25, -0.5], [np.nan, 2], [7, 1e-3]])
    assert re.search(r"The time is (day|Date),", " ".join(found.notes))
    assert "Missing cells: 1 in load." in found.notes


@pytest.mark.parametrize("name", SAVED)
def test_a_file_as_people_save_it(tmp_path, name, monkeypatch):
    monkeypatch.setattr(reading, "_CHUNK_CELLS", 40)  # two rows at a time
    assert_clean(read(saved(tmp_path, SAVED[name])))


def test_gzip_parquet_frames_and_arrays(tmp_path):
    frame = pd.read_csv(saved(tmp_path, CLEAN), parse_dates=["day"])
    frame.to_parquet(tmp_path / "data.parquet")
    (tmp_path / "data.tsv.gz").write_bytes(gzip.compress(SAVED["tabs"].encode()))
    for data in (frame, frame.to_dict("list"), tmp_path / "data.parquet", tmp_path / "data.tsv.gz"):
        assert_clean(read(data))
    assert_clean(read(frame, frame["y"]))
    assert read(frame, features=["AIR TEMP"]).features == ["air temp"]
    found = read(np.array([[1, 2], [3, -200]]), np.array([5, 6]))
    np.testing.assert_array_equal(np.c_[found.x, found.y], [[1, 2, 5], [3, np.nan, 6]])


@pytest.mark.parametrize("name", ["dollars", "percent", "titles"])
def test_workbooks_and_archives(tmp_path, name):
    text = SAVED[name].encode()
    for suffix, packer in {"gz": gzip, "bz2": bz2, "xz": lzma}.items():
        (tmp_path / f"data.csv.{suffix}").write_bytes(packer.compress(text))
    with zipfile.ZipFile(tmp_path / "data.zip", "w") as archive:
        archive.writestr("export/data.csv", text)
        archive.writestr("__MACOSX/export/._data.csv", "")
    sheet = pd.read_csv(saved(tmp_path, CLEAN if name == "titles" else SAVED[name]))
    with pd.ExcelWriter(tmp_path / "data.xlsx") as book:
        pd.DataFrame({"About": ["y"]}).to_excel(book, sheet_name="About")
        sheet.astype({"day": "M8[s]"}).to_excel(book, sheet_name="Rows", startrow=2, index=False)
    for path in tmp_path.iterdir():
        assert_clean(read(path))
    assert "Of 2 sheets, only 'Rows' was read." in read(tmp_path / "data.xlsx").notes
    for suffix in ("gz", "xz", "zip", "xlsx", "parquet"):
        (tmp_path / f"damaged.{suffix}").write_bytes(text)
        with pytest.raises(ds.StudyError, match="Cannot read"):
            read(tmp_path / f"damaged.{suffix}")


def test_names_that_look_like_summaries_or_comments_are_data(tmp_path):
    names = ["# 1", "Total Energies", *"abcdefg"] * 3 + ["Max"]
    pd.DataFrame({"name": names, "y": 1.0}).to_csv(tmp_path / "data.csv", index=False)
    assert len(read(tmp_path / "data.csv").y) == len(names)


def test_numbers_can_name_columns_but_a_row_of_data_cannot(tmp_path):
    assert read(saved(tmp_path, "0,1\n5,6\n7,8\n"), "0").y.tolist() == [5, 7]
    for text in ("0,0.034\n0,1.36\n", "A,0,0.5\nB,1,0.7\n", "0 0.034\n1 1.36\n"):
        with pytest.raises(ds.StudyError, match="has no header"):
            read(saved(tmp_path, text), "0")


@pytest.mark.parametrize("summary", ["sum", "mean"])
def test_a_summary_row_with_no_label_is_refused_and_a_grade_of_average_is_not(summary):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 2)), columns=["x", "y"])
    assert len(read(frame.assign(grade=["good", "average"] * 20)).y) == 40
    frame.loc[40] = frame.agg(summary).round(3)
    with pytest.raises(ds.StudyError, match=r"Row 41 holds (totals|averages)"):
        read(frame)


@given(st.lists(st.floats(-1e50, 1e50), min_size=1, max_size=5), st.sampled_from(".,"))
def test_numbers_are_read_exactly(values, mark):
    cells = [repr(value).replace(".", mark) for value in [*values, 0.5]]
    np.testing.assert_array_equal(
        read({"y": cells}).y[:-1], np.where(np.equal(values, -200), np.nan, values)
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("1e-3", "oops"), "Row 3 of column 'air temp' holds 'oops'"),
        (CLEAN.replace("1e-3", "inf"), "Row 3 of column 'air temp' holds 'inf'"),
        (CLEAN.replace("4.5", '"4,5"'), "Row 2 of column 'y' holds '4,5'"),
        (CLEAN.replace("4.5", "4,5"), "Row 2 of .* has more cells than the header"),
        ("x;y\n1,234;5\n2,500;6\n", "'1,234', whose mark may .* Set decimal"),
        ("x;y\n1.234;5\n2.500;6\n", "'1.234', whose mark may .* Set decimal"),
        (CLEAN.replace(",y", ",yy"), "'y' is not a column .* Did you mean 'yy'"),
        (CLEAN.replace("load", "y"), "names 2 columns"),
        (CLEAN + "Average,1,2,3\n", "Row 4 holds totals or another summary, by 'Average'"),
        (CLEAN + "\nMean:,1,2,3\nStd. dev,1,2,3\nMax,1,2,3\n", "Row 4 holds .* summary"),
        ("shop,y\nA,1\nB,2\nColumn average,1.5\n", "Row 3 holds .* summary"),
        ("x,y\n1,1\n3,2\nMedian,1.5\n", "Row 3 holds .* summary"),
        ("shop,y\n" + "A,1\n" * 6 + "Subtotal,6\n" + "B,2\n" * 20, "Row 7 holds .* summary"),
        (CLEAN + "\nYearly\n" + CLEAN, "Row 5 is another header, so .* two tables"),
        (CLEAN + "\nyear,a,b,c\n2024,1,2,3\n", "two tables"),
        (CLEAN + "\nyear,a,b,c,d\n2024,1,2,3,4\n", "second table"),
        ("@relation r\n@attribute y numeric\n@data\n1\n", "is an ARFF file"),
        ("3.5,4\n" * 3, "has no header"),
        ("# Daily readings\nx  z\n1  2\n", "Choose from: x, z"),
        ("x z y\n1 2 3\n1 3\n", "Row 2 of .* too few cells"),
        ("shop,y\nAverage,1\n" + "A,1\nB,2\n" * 6, "Row 1 holds .* summary"),
        ("x,y\n5%,1\n0.05,2\n", "mixes percentages and fractions"),
        ("x,y\n1,$2\n2,€3\n", "'y' mixes units"),
        (CLEAN + "Total,1,2,3\n", "Row 4 holds totals"),
        (CLEAN.replace("1e-3", '"1'), "is not a table"),
        ('note,y\nok,1\n",2\n",3\nok,4\n', "Row 2 of .* opens a quote"),
        ("x,y\n1,\n2,\n", "'y' holds no numbers"),
        ("x,y\n", "has no rows"),
        ("", "needs a header row"),
        (",".join(["y", *map("x{}".format, range(520))]) + "\n" + "1," * 521, "limit of 512"),
    ],
    ids=lambda each: each[:20],
)
def test_a_bad_or_ambiguous_file_gets_its_cause(tmp_path, text, message):
    with pytest.raises(ds.StudyError, match=message):
        read(saved(tmp_path, text))


def test_options_settle_doubts_and_limits_hold(tmp_path, monkeypatch):
    doubtful = saved(tmp_path, "x;y\n1,234;5\n")
    assert [read(doubtful, decimal=mark).x.item() for mark in ",."] == [1.234, 1234]
    assert "y is -999 in 2 rows" in read({"y": [1, -999, 2, 3, -999]}).notes[-1]
    (tmp_path / "data.csv").write_bytes("é,y\n1,2".encode("cp1252"))
    for name, message in {"data.csv": "is not utf-8 text", "none.csv": "Cannot read"}.items():
        with pytest.raises(ds.StudyError, match=message):
            read(tmp_path / name)
    backwards = pd.DataFrame({"a": 1, "y": 2}, pd.date_range("2024-01-01", periods=3)[::-1])
    assert read(backwards, features=["a"]).order.rows.tolist() == [2, 1, 0]
    with pytest.raises(ds.StudyError, match="index is not that of the data"):
        read(backwards, backwards["y"][::-1])
    assert np.isnan(read(np.ma.masked_equal([[1.0], [2.0]], 2), [1, 2]).x[1])
    assert read({"a": [1, -200, -200], "y": [1, 2, 3]}).notes[1:] == [
        "Left out, as mostly missing: a."
    ]
    with pytest.raises(ds.StudyError, match="is the target itself"):
        read({"y": [1]}, features=["Y"])
    monkeypatch.setattr(table, "MOST_ROWS", 2)
    with pytest.raises(ds.StudyError, match="past the limit of 2 rows"):
        read(saved(tmp_path, CLEAN))
