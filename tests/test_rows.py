import csv
import io
import json
import subprocess
import sys

import numpy as np
import pytest

from streamrk.io.rows import BLOCK_ROWS, RowWriter


def written(format, *blocks):
    stream = io.StringIO()
    writer = RowWriter(stream, format)
    for block in blocks:
        writer.write(block)
    return stream.getvalue()


def test_csv_has_one_header_even_without_rows():
    empty = {"y": np.empty(0), "label": []}
    assert written("csv", empty) == "y,label\n"
    block = {"y": np.array([0.1, np.nan]), "label": ['a,"b"', None]}
    assert written("csv", empty, block) == 'y,label\n0.1,"a,""b"""\n,\n'
    assert written("csv", {"y": [None, np.True_]}) == 'y\n""\ntrue\n'


def test_json_lines():
    text = written("jsonl", {"5%": np.array([1.5, np.nan]), "k": np.arange(2), "label": ["=é", None]})
    assert list(map(json.loads, text.splitlines())) == [
        {"5%": 1.5, "k": 0, "label": "=é"},
        {"5%": None, "k": 1, "label": None},
    ]


@pytest.mark.parametrize("format", ["csv", "jsonl"])
def test_floats_are_spelled_alike_in_long_and_short_blocks(monkeypatch, format):
    random = np.random.default_rng(0)
    values = random.normal(size=BLOCK_ROWS + 1) * np.exp(random.normal(0, 20, BLOCK_ROWS + 1))
    values[:9], values[9:99] = [0, -0.0, np.nan, np.inf, 1e-4, 1e15, 1e16, 100, 0.1], values[9:99].round(2)
    expected = written(format, {"y": values.tolist()})
    monkeypatch.setattr("streamrk.io.rows.POLARS_AFTER_FLOATS", 0)
    assert written(format, {"y": values}) == expected
    assert format != "csv" or list(map(float, expected.split()[10:])) == values[9:].tolist()


@pytest.mark.parametrize("text", ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1"])
def test_formulas_stay_text(text):
    assert list(csv.reader(io.StringIO(written("csv", {text: np.array([text])})))) == [["'" + text]] * 2


def test_numbers_as_text_are_untouched():
    assert (
        written("csv", {"y": ["-1.5", "+2E-3", "-1,5", "-1 234.5"]}) == 'y\n-1.5\n+2E-3\n"-1,5"\n-1 234.5\n'
    )


@pytest.mark.parametrize("format", ["csv", "jsonl"])
def test_control_characters_are_spelled_out(format):
    text = "\x1b[2J\x9b\r\n\x7f\u202e"
    assert all(line.isprintable() for line in written(format, {text: [text]}).split("\n"))


def test_each_write_is_flushed(tmp_path):
    with (tmp_path / "out").open("w") as stream:
        RowWriter(stream, "csv").write({"y": [1]})
        assert (tmp_path / "out").read_text() == "y\n1\n"


def test_mismatched_columns_are_refused():
    with pytest.raises(ValueError, match="one length"):
        written("csv", {"a": [1], "b": []})
    with pytest.raises(ValueError, match="columns changed"):
        written("csv", {"a": [1]}, {"b": [1]})


def test_piping_rows_does_not_import_polars():
    code = (
        "import sys; from streamrk.io import rows, tables\n"
        "for table in tables.read_pipe(sys.stdin.buffer):\n"
        "    rows.RowWriter(sys.stdout, 'csv').write({'y': table.numbers(['u'])[:, 0]})\n"
        "assert 'polars' not in sys.modules"
    )
    assert subprocess.check_output([sys.executable, "-c", code], input="u\n1\n", text=True) == "y\n1.0\n"
