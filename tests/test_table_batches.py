"""A table means the same however its batches fall, and whichever of Python and polars splits them."""

# ruff: noqa: F811

import dataclasses
import io
import json
import sys
import tracemalloc
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from test_checkpoints import DELAYED, devices
from test_cli import call, column, write_table  # noqa: F401
from test_cli_sensors import BLEND
from test_table_pipes import Trickle

from streamrk.io import plots
from streamrk.io.sensors import Sequencer
from streamrk.io.tables import TableFile, delimited, files, read_pipe, read_table, times, typed


@pytest.fixture
def cut(monkeypatch):
    def cut(size, polars=False, head=200):
        for name, value in ("HEAD_BYTES", head), ("BLOCK_BYTES", size), ("BATCH_ROWS", size // 8 + 1):
            monkeypatch.setattr(files, name, value)
        monkeypatch.setattr(delimited, "POLARS_ROWS", 1 if polars else 10**9)
        monkeypatch.setattr(delimited, "POLARS_AFTER_CHARACTERS", 0)

    return cut


def read(tables):
    """The rows, or the refusal."""
    try:
        return [
            (int(line), repr(numbers), text)
            for table in tables
            for line, numbers, text in zip(
                table.lines, table.numbers(["u"]).tolist(), table.text("k"), strict=True
            )
        ]
    except ValueError as error:
        return str(error)


USUAL = [
    "1;2;a",
    "2;-3;é",
    "3;;b",
    '4;"5";"c;d"',
    "5; 6 ; e ",
    "6;NA;",
    "",
    ";;",
    "n;u;k",
    "# note",
    "Total;9;",
]
ODD = [
    "7;0,5;a",
    "7;0.5;a",
    "7;1,234;a",
    "7;1.234;a",
    "7;x;a",
    "7;1",
    "7;1;a;b",
    "7;1;a;",
    '7;1;"a\nb"',
    '7;1;5"',
    '7; "1";a',
    '7;1;""',
]


@pytest.mark.parametrize("seed", range(25))
def test_messy_lines_read_alike_in_any_batches(cut, tmp_path, seed):
    random = np.random.default_rng(seed)
    lines = random.choice([*USUAL, *random.choice(ODD, 2)], 30)
    text = "n;u;k\n" + "0;1;a\n" * 40 + "\n".join(lines) + "\n"
    (path := tmp_path / "log").write_text(text, "utf-8")
    from_file, from_pipe = [], []
    for size, polars in (9999, False), (9999, True), (1, False), (45, True):
        cut(size, polars)
        from_file.append(read(TableFile(path)))
        errors = []
        from_pipe.append(
            (read(read_pipe(Trickle(text, size), numeric=["u"], on_error=errors.append)), errors)
        )
    assert from_pipe == from_pipe[:1] * 4
    if isinstance(from_file[0], str):  # of several faults, any may be named
        assert all(isinstance(each, str) and ", line " in each for each in from_file)
    else:
        assert from_file == from_file[:1] * 4 and len(from_file[0]) > 40


@pytest.mark.parametrize("size", [1, 9999])
@pytest.mark.parametrize(
    ("early", "late", "expected"),
    [
        ("1", ["0,5", "1,234"], [0.5, 1.234]),
        ("1", ["1,234", "0,5"], "line 102, column 'u': '1,234' may have"),
        ("1.234", ["1.234,5"], "line 102, column 'u': '1.234,5' has a decimal comma"),
        ("0.5", ["0,5", "1,234"], "line 102, column 'u': '0,5' has a decimal comma"),
        ("0,5", ["0.5"], "line 102, column 'u': '0.5' has a decimal point"),
    ],
)
def test_a_late_spelling_never_changes_earlier_rows(cut, tmp_path, size, early, late, expected):
    cut(size)
    (path := tmp_path / "log").write_text("u;k\n" + "".join(f"{cell};a\n" for cell in [early] * 100 + late))
    found = read(TableFile(path))
    assert (
        expected in found
        if isinstance(expected, str)
        else [row[1] for row in found[100:]] == [f"[{v}]" for v in expected]
    )


def test_what_only_shows_after_the_head(cut, tmp_path):
    cut(30)
    (path := tmp_path / "log").write_bytes(b"k,u\n" + b"a,1\n" * 60 + b'\xe9,2\nsum,3\n"x\ny",4\nTotal,9\n\n')
    expected = ["a"] * 60 + ["é", "sum", "x\ny"]
    assert [row[2] for row in read(TableFile(path))] == read_table(path).text("k") == expected
    path.write_text("time,u\n" + ",1\n" * 99 + "10:00,1\n10:01,1\n10:09,1\n")
    sequencer = Sequencer(["u"], period=60)
    assert np.concatenate([sequencer.read(table).sequences for table in TableFile(path)]).tolist() == [
        0
    ] * 101 + [1]


@pytest.mark.parametrize("form", ["%d/%m/%Y %H:%M", "%m/%d/%Y %I:%M %p", "%Y-%m-%dT%H:%M:%SZ", "%H:%M"])
@pytest.mark.parametrize(("size", "polars"), [(1, False), (150, True)])
def test_only_a_real_gap_breaks_a_sequence(cut, tmp_path, form, size, polars):
    cut(size, polars)
    moments = [datetime(2024, 2, 1) + timedelta(hours=hour) for hour in [*range(60), *range(63, 80)]]
    path = write_table(tmp_path / "log", time=[each.strftime(form) for each in moments], u=[1] * 77)
    sequencer = Sequencer(["u"], period=3600)
    found = np.concatenate([sequencer.read(table).sequences for table in TableFile(path)])
    assert found.tolist() == [0] * 60 + [1] * 17


@pytest.mark.parametrize("dated", [False, True])
def test_polars_reads_moments_as_python_does(dated):
    dates = ["", "2024-01-31 ", "2024-01-31T", "1/2/2024 ", "13/2/24, ", "Jan 5, 2024 ", "2024-02-30 ", "x1 "]
    hours = [
        "9:05",
        "23:59:59.125",
        "12:00:01 AM",
        "10:00:00,5",
        "10.00.07",
        "10:00:60",
        "1:00:02-05:30",
        "1:61",
        "1:00 x",
    ]
    cells = [None, "2024-01-31", *(date + hour for date in dates for hour in hours)]
    assert_array_equal(times.moment_seconds(pl.Series(cells), dated), times.moment_seconds(cells, dated))


def test_long_json_lines_read_as_short_ones(tmp_path):
    lines = '{"u": 1.5, "k": "\\ud800"}\n{"u": "NA", "k": true}\n'
    (tmp_path / "log").write_text(lines * 3000)
    assert [row[1:] for row in read(TableFile(tmp_path / "log"))] == [
        ("[1.5]", "\\ud800"),
        ("[nan]", "true"),
    ] * 3000


def test_typed_files_come_in_batches(monkeypatch, tmp_path):
    monkeypatch.setattr(typed, "BATCH_CELLS", 80)
    values = np.random.default_rng(0).normal(size=(30, 2))
    np.save(tmp_path / "a.npy", values)
    pl.DataFrame(values, ["x1", "x2"]).write_parquet(tmp_path / "[a]*.parquet", row_group_size=7)
    for path in tmp_path.iterdir():
        assert [len(table) for table in TableFile(path)] == [10, 10, 10]
        assert_array_equal(read_table(path).numbers(["x1", "x2"]), values)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("u" + ",v" * 10_000 + "\n", "10,001 columns; the limit is 10,000"),
        ("u\n1\n" + "1" * (1 << 20) + "1\n2\n", "line 3: longer than the limit"),
        ("u" + ",v" * 999 + "\n" + "1,1\n" * 9000, "leave out nearly all"),
        ("".join(f'{{"{n}": 1}}\n' for n in range(5000)), "leave out nearly all"),
        ("u,k\n" + "1,a\n" * 500 + '2,"' + "b\n" * 70_000, "check the quotes"),
    ],
    ids=["columns", "line", "short rows", "sparse keys", "open quote"],
)
def test_limits(tmp_path, text, cause):
    (tmp_path / "log").write_text(text)
    with pytest.raises(ValueError, match=cause):
        read_table(tmp_path / "log")


@pytest.mark.parametrize(
    "model", [BLEND, DELAYED, dataclasses.replace(BLEND, inputs=("a", "y"), horizon=3)], ids=range(3)
)
def test_run_and_eval_agree_in_any_batches(call, cut, monkeypatch, tmp_path, model):
    model.save(tmp_path / "m")
    table, options, found = devices(tmp_path / "t", 200), ["--group", "unit", "--warm-up", 4], []
    for size, source in (10**6, table), (70, table), (70, "-"):
        cut(size, head=size + 200)
        for command, *more in ["run"], ["eval", "--json"]:
            monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(Trickle(table.read_bytes(), size)))
            found.append(call(command, tmp_path / "m", source, *options, *more))
    for output, scored in found[2:4], found[4:]:
        assert_allclose(column(output, "y"), column(found[0], "y"))
        figures, expected = json.loads(scored), json.loads(found[1])
        assert figures.pop("targets")["y"] == pytest.approx(expected.pop("targets")["y"])
        assert figures == pytest.approx(expected)


def test_nrmse_survives_a_large_mean(call, cut, tmp_path):
    cut(100)
    BLEND.save(tmp_path / "m")
    x, y = np.zeros((90, 2)), 1e9 + np.random.default_rng(0).normal(size=90)
    table = write_table(tmp_path / "t", a=x[:, 0], b=x[:, 1], y=y)
    figures, errors = (
        json.loads(call("eval", tmp_path / "m", table, table, "--json")),
        y - BLEND.predict(x)[:, 0],
    )
    assert figures["targets"]["y"]["nrmse"] == pytest.approx(np.sqrt(np.mean(errors**2)) / y.std(), rel=1e-5)


@pytest.mark.parametrize("command", [["run", "-o", "out"], ["eval"]], ids=["run", "eval"])
def test_memory_stays_level(call, cut, monkeypatch, tmp_path, command):
    cut(8000, head=8000)
    monkeypatch.setattr("streamrk.train.table_scores._JUDGED_VALUES", 100)
    monkeypatch.setattr(plots, "_MOST_POINTS", 100)
    monkeypatch.setattr("streamrk.io.sensors.MAX_STREAMS", 1000)
    monkeypatch.chdir(tmp_path)
    DELAYED.save("m")
    peaks = []
    for count in 10, 2000, 10_000:
        half = [0.5] * count
        table = write_table(tmp_path / "t", unit=np.arange(count) // 500, a=half, b=half, y=half)
        tracemalloc.start()
        call(command[0], "m", table, "--group", "unit", *command[1:])
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.25 * peaks[1]


def test_a_plot_s_outline_keeps_a_spike():
    traces, values = plots.Traces(), np.zeros((100_000, 1))
    values[54_321] = 7
    for part in np.array_split(values, 13):
        traces.add(part, 0 * part, None, None)
    highest = traces.extremes["residual"][1][:, 0]
    assert 2500 <= len(highest) <= 5000 and highest.sum() == 7
    assert traces.rows[highest.argmax()] <= 54_321 < traces.rows[highest.argmax() + 1]


@pytest.mark.parametrize(
    "other",
    ["1969-12-31T23:59:59", "2023-02-29 10:00:00", "2024-01-01 24:00:00", "2024-01-01 10:60:00", None],
)
def test_iso_times_are_the_same_in_a_batch(other):
    cells = ["2024-02-29 23:59:59", other]
    assert_array_equal(times.moment_seconds(pl.Series(cells), True), times.moment_seconds(cells, True))
