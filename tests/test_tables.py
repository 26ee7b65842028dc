from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from streamrk.io.tables import read_table

NAN = np.nan


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "log.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, **options)

    return read


@pytest.mark.parametrize(
    ("file", "rows", "column", "first", "time_columns", "step"),
    [
        ("air-quality.csv", 9357, "CO(GT)", 2.6, ("Date", "Time"), 3600),
        ("occupancy-from-r.txt", 2665, "Temperature", 23.7, ("index", "date"), 60),
        ("phyphox.csv", 599, "Linear Acceleration x (m/s^2)", -3.049845558e-2, ("Time (s)",), 0.01),
        ("oscilloscope.csv", 2000, "2", -201.00502e-6, ("x-axis",), 1e-9),
        ("arduino-imu.csv", 1190, "gZ", 13.977, (), None),
        ("labview.lvm", 10, "Response (Trigger)", 1.204792, ("X_Value",), None),
    ],
)
def test_files_from_other_programs(shared, file, rows, column, first, time_columns, step):
    table = read_table(shared / "data/files/tables" / file, missing=["-200"])
    assert (len(table), table.time_columns) == (rows, time_columns)
    assert table.numbers([column])[0, 0] == first
    assert np.nanmin(table.numbers(list(filter(table.is_numeric, table.names)))) != -200
    if step is None:
        assert table.seconds() is None
    else:
        assert_allclose(np.diff(table.seconds()), step, rtol=0.02)


@pytest.mark.parametrize(
    "content",
    [
        "u,y\n1.5,-2\n1234.25,4\n",
        "u,y\r1.5,-2\r1234.25,4",
        "\ufeffu;y;;\r\n1,5;-2;;\r\n1.234,25;4;;\r\n;;;\r\n",
        "u\ty\n1,5\t−2\n1\u00a0234,25\t4\n".encode("utf-16"),
        "u;y\n°C;µm\n1,5;-2\n1234,25;4\n".encode("cp1252"),
        'u,y\n"1,5",-2\n"1234,25",4\n',
        'u, y\n 1.5 , "-2"\n"1,234.25", 4\n',
        "u|y\n1.5|-2\n1234.25|4\n",
        "# u y\n   1.5   -2\n1234.25   4\n",
        "sep=,\nRun 7, by day, indoors\nOperator,JS\nRate,100\n\nu,y\n[V],[m/s]\n1.5,-2\n  \n1234.25,4\n",
        "u,y\n1.5,-2\nu,y\n# restarted\n1234.25,4\nTotal,2\n",
        '{"u": 1.5, "y": -2}\n\n{"y": "4", "u": 1234.25}\n',
    ],
)
def test_one_table_saved_many_ways(read, content):
    table = read(content)
    assert table.names == ("u", "y")
    assert_array_equal(table.numbers(["u", "y"]), [[1.5, -2], [1234.25, 4]])


@pytest.mark.parametrize(
    ("content", "names", "values"),
    [
        ("Temp C\n1.5\n  2\n", ("Temp C",), [[1.5], [2]]),
        ("u\n 1,5 \n 2,5 \n", ("u",), [[1.5], [2.5]]),
        ('u\n1\n""\n\n2\n', ("u",), [[1], [NAN], [2]]),
        ("u,y\n1,5\n2,5\n", ("u", "y"), [[1, 5], [2, 5]]),
        ("1,5\n2,5\n", ("x1", "x2"), [[1, 5], [2, 5]]),
        ("0,1,2\n4,5,6\n", ("0", "1", "2"), [[4, 5, 6]]),
        (",u\n0,5\n1,6\n", ("index", "u"), [[0, 5], [1, 6]]),
        ('"u"\n"1",5\n"2",6\n', ("index", "u"), [[1, 5], [2, 6]]),
        ('"u",\n"1",5,\n"2",6,\n', ("index", "u"), [[1, 5], [2, 6]]),
        ("u,y\n−1.473,0.5\n", ("u", "y"), [[-1.473, 0.5]]),
        ("u,y\n1,5,\n2,6,\n", ("u", "y"), [[1, 5], [2, 6]]),
        ("u,u\n1,2\n", ("u#1", "u#2"), [[1, 2]]),
        ("^u$,*\n1,2\n", ("^u$", "*"), [[1, 2]]),
        (
            "u,v,y\n,NA,1\n2\n3,4,5\n6,7,8\n",
            ("u", "v", "y"),
            [[NAN, NAN, 1], [2, NAN, NAN], [3, 4, 5], [6, 7, 8]],
        ),
        ("u,y\n-,-\n1,2\n", ("u", "y"), [[1, 2]]),
        ("u,y\n", ("u", "y"), np.empty((0, 2))),
    ],
)
def test_layouts(read, content, names, values):
    table = read(content)
    assert table.names == names
    assert_array_equal(table.numbers(names), values)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("u,y\n1,2\n\n1.o,2\n3,4\n", "log.csv, line 4, column 'u': '1.o' is not a finite number"),
        ("u,y\noops,2\n1,2\n3,4\n", "line 2, column 'u': 'oops'"),
        ("u,y\nERR,ERR\n1,2\n3,4\n", "line 2, column 'u': 'ERR'"),
        ('u,y\n1,"a\nb"\n2,c\n1_0,d\n', "line 5, column 'u': '1_0'"),
        ("u,y\n1,2\n-inf,2\n", "line 3, column 'u': '-inf'"),
        ("u;y\n1,234;2\n2,345;3\n", "line 2, column 'u': '1,234' may have a decimal mark or a thousands"),
        ("u;y\n1,5;2\n2.345;3\n", "line 3, column 'u': '2.345' may have"),
        (
            "u;y\n1.5;2\n2,5;3\n",
            "line 3, column 'u': '2,5' has a decimal comma, but other cells have a decimal point",
        ),
        ("u,y,u\n1,2,3\n", "more than one column like 'u'"),
        ('# a note\n{"u": 1}\n', "line 1: not valid JSON"),
        ("u,y\n1,2\n1,2,3\n4,5\n6,7\n", "line 3: 3 fields, but the table has 2"),
        ("u,y\n1,5,2\n1,6,3\n", "line 2: 3 fields, but the table has 2"),
        ('u,y\n1,2\n3,"4\n5,6\n', "line 3: check the quotes"),
        ('{"u": 1}\n{"u": \n', "line 2: not valid JSON"),
        ("a,b\n1,2\n", "no column 'u'; its columns are 'a', 'b'"),
        ("\n \n", "is empty"),
        (b"", "is empty"),
        (b"PK\x03\x04\x00\x00\x81", "is not a table"),
        (b"PAR1 cut off", "cannot be read"),
        (b"\x93NUMPY", "cannot be read"),
    ],
)
def test_refusals_name_the_cause(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content).numbers(["u"])


def test_other_cells_settle_an_ambiguous_number(read):
    assert_array_equal(read("u;y\n1,234;0,5\n").numbers(["u"]), [[1.234]])
    assert_array_equal(read('u,y\n"1,234",0.5\n').numbers(["u"]), [[1234]])


def test_text_and_missing_markers(read):
    table = read("u;label\n-200,0;007\n-200; none \n1,5;\nERR;-200.0\n", missing=["-200", "ERR"])
    assert_array_equal(table.numbers(["u"])[:, 0], [NAN, NAN, 1.5, NAN])
    assert table.text("label") == ["007", "none", None, None]


def test_a_typo_leaves_a_column_numeric_and_other_columns_readable(read):
    table = read("u,y,label,blank\n1,2,a,\n2,x,b,\n3,4,7,\n")
    assert list(map(table.is_numeric, table.names)) == [True, True, False, False]
    assert_array_equal(table.numbers(["u"])[:, 0], [1, 2, 3])


@pytest.mark.parametrize("label", ["Пане", "42 ℃, 95 ㎡", "a\nb"])
def test_labels_are_read_as_written(read, label):
    assert read(f'u,label\n1,"{label}"\n').text("label") == [label]


def test_spreadsheet_days_are_told_from_seconds(read):
    days = "".join(f"{45372 + minute / 1440:.9f},1\n" for minute in range(5))
    assert_allclose(np.diff(read("time,u\n" + days).seconds()), 60, atol=1e-3)
    seconds = "".join(f"{45372 + step / 8},1\n" for step in range(5))
    assert_allclose(np.diff(read("time,u\n" + seconds).seconds()), 0.125)


@pytest.mark.parametrize(
    ("content", "labels"),
    [
        ('u,label\n1,"a;b"\n2,"c;d"\n', ["a;b", "c;d"]),
        ("u,label\n1,a;b\n2,c;d\n", ["a;b", "c;d"]),
        ("u;label\n1;a,b\n2;c,d\n", ["a,b", "c,d"]),
        ("u,label\n" + "1,a;b\n" * 30, ["a;b"] * 30),
        ("u,label\n1,a\0\0\n2,b\0\n\0\0", ["a", "b"]),
        ("label\nwalk\nsit down\n", ["walk", "sit down"]),
    ],
)
def test_marks_in_labels_are_not_separators(read, content, labels):
    assert read(content).text("label") == labels


def test_find(read):
    table = read("Temp,ab,AB\n1,2,3\n")
    assert (table.find(" temp "), table.find("AB")) == ("Temp", "AB")
    assert read("De\u0301bit（µl）\n1\n").find("débit(μl)") == "De\u0301bit（µl）"
    with pytest.raises(ValueError, match="more than one column like 'Ab'"):
        table.find("Ab")


def test_time_columns_go_by_name_and_content(read):
    table = read("sample,t,T,when,n,dwell time\n1,0.1,20,10:00,7,3\n2,0.2,21,10:01,3,2\n3,0.3,22,10:02,5,4\n")
    assert table.time_columns == ("sample", "t", "when")
    assert read("index,u\n0,5\n1,6\n").seconds() is None


@pytest.mark.parametrize(
    ("content", "step"),
    [
        ("time_ms,u\n10,1\n30,1\n", 0.02),
        ("time,u\nmin,V\n1,1\n3,1\n", 120),
        ("timestamp,u\n1700000000000,1\n1700000000500,1\n", 0.5),
        ("date,u\n45352.5,1\n45353,1\n", 43_200),
        ("date,u\n20240229,1\n20240301,1\n", 86_400),
        ("at,u\n2024-03-31T01:59:59.5+01:00,1\n2024-03-31T03:00:00+02:00,1\n", 0.5),
        ("at,u\n1/31/2024 11:59 PM,1\n2/1/2024 12:01 AM,1\n", 120),
        ("at,u\n01.02.2024,1\n02.02.2024,1\n", 86_400),
        ("at,u\n31 Jan 2024,1\n1 Feb 2024,1\n", 86_400),
        ("Date,Time,u\n01/02/2024,10:00,1\n01/02/2024,10:05,1\n", 300),
        ("Date,Time,u\n2024-01-01,23:00,1\n2024-01-03,00:00,1\n", 90_000),
        ("at,u\n23:59:59,1\n00:00:01,1\n", 2),
    ],
)
def test_seconds(read, content, step):
    assert_allclose(np.diff(read(content).seconds()), [step], rtol=1e-6)


@pytest.mark.parametrize(
    ("dates", "message"),
    [
        (["01/02/2024", "02/02/2024"], "'01/02/2024' may be day first or month first"),
        (["2024-02-28", "2024-02-30"], "line 3, column 'date': no time in '2024-02-30'"),
    ],
)
def test_doubtful_dates_fail_only_when_asked_for(read, dates, message):
    table = read("date,u\n" + "".join(f"{date},1\n" for date in dates))
    assert table.numbers(["u"]).sum() == 2
    with pytest.raises(ValueError, match=message):
        table.seconds()


def test_parquet(tmp_path):
    start = datetime(2024, 3, 1)
    columns = {"at": [start, start + timedelta(seconds=2)], "u": [0.1, NAN], "k": [-200, 3], "v": [[1], [2]]}
    pl.DataFrame(columns).write_parquet(tmp_path / "log.parquet")
    table = read_table(tmp_path / "log.parquet", missing=["-200"])
    assert_array_equal(table.numbers(["u", "k"]), [[0.1, NAN], [NAN, 3]])
    assert_array_equal(table.seconds(), [1709251200, 1709251202])
    assert table.text("k") == [None, "3"]


@pytest.mark.parametrize(
    ("array", "names", "values"),
    [
        (np.array([1.5, 2], ">f4"), ("x1",), [[1.5], [2]]),
        (np.array([[1, 2, 3], [4, 5, 6]]), ("x1", "x2", "x3"), [[1, 2, 3], [4, 5, 6]]),
        (np.array([(1, 0.1)], [("u", "i2"), ("y", "f8")]), ("u", "y"), [[1, 0.1]]),
    ],
)
def test_npy(tmp_path, array, names, values):
    np.save(tmp_path / "log.npy", array)
    table = read_table(tmp_path / "log.npy")
    assert table.names == names
    assert_array_equal(table.numbers(names), values)


def test_a_long_clean_file_is_read_exactly_and_by_polars_alone(read, monkeypatch):
    values = np.random.default_rng(0).normal(size=(5000, 2))
    monkeypatch.setattr("streamrk.io.tables.delimited.POLARS_AFTER_CHARACTERS", 0)
    monkeypatch.setattr("streamrk.io.tables.columns.parse_number", None)
    monkeypatch.setattr("streamrk.io.tables.delimited.Delimited._parse", None)
    table = read("u,y\n" + "".join(f"{u!r},{y!r}\n" for u, y in values.tolist()))
    assert_array_equal(table.numbers(["u", "y"]), values)
