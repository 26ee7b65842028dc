import io
import os

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from streamrk.io.tables import read_pipe, read_table
from streamrk.io.tables.text import MAX_LINE

NAN = np.nan


class Trickle(io.BytesIO):
    """A pipe that delivers `size` bytes at a time."""

    def __init__(self, text, size):
        super().__init__(text.encode() if isinstance(text, str) else text)
        self.size = size

    def read1(self, limit):
        return super().read1(min(limit, self.size))


@pytest.mark.parametrize("size", [1, 7, 10_000])
@pytest.mark.parametrize(
    "text",
    [
        "time,u,y\n0,1.5,é\n1,2\n\n2,oops,x\n3,-200,x\n4,1.234,x",
        '\ufefftime;u;y\r\n0;1,5;é\r\n1;2;3;4\r\n\r\n2;inf;x\r\n3;-200,0;x\r\n4;1,234;"x"\r\n',
        '\n{"time":0,"u":1.5,"y":"é"}\n{"u":\n\n{"u":[1]}\n{"time":3,"y":"x"}\n{"u":1.234,"time":4,"y":"x"}\n',
    ],
)
def test_a_pipe_gives_one_row_per_line_however_it_is_cut(text, size):
    errors = []
    tables = list(read_pipe(Trickle(text, size), missing=["-200"], numeric=["U"], on_error=errors.append))
    assert_array_equal(
        np.vstack([table.numbers(["u"]) for table in tables])[:, 0], [1.5, NAN, NAN, NAN, 1.234]
    )
    assert [cell for table in tables for cell in table.text("y")] == ["é", None, None, "x", "x"]
    assert {table.time_columns for table in tables} == {("time",)}
    assert [error.split(":")[0] for error in errors] == ["the pipe, line 3", "the pipe, line 5"]


def test_a_live_pipe_answers_before_it_closes():
    reading, writing = os.pipe()
    with os.fdopen(reading, "rb") as source, os.fdopen(writing, "wb", buffering=0) as sink:
        tables = read_pipe(source, numeric=["u"])
        sink.write(b"u\n1\n2")
        assert next(tables).numbers(["u"]).tolist() == [[1]]
        sink.write(b"5\n3\n")
        assert next(tables).numbers(["u"]).tolist() == [[25], [3]]
        sink.write(b"a,b\n1,2\n")
        with pytest.raises(ValueError, match="no column 'u'"):
            next(read_pipe(source, numeric=["u"]))


def test_pipe_edges():
    (table,) = read_pipe(io.BytesIO(b"time,u\n"), numeric=["u"])
    assert (table.numbers(["u"]).shape, table.time_columns) == ((0, 1), ("time",))
    with pytest.raises(ValueError, match="is empty"):
        next(read_pipe(io.BytesIO()))
    with pytest.raises(ValueError, match="line 2: longer than the limit"):
        list(read_pipe(io.BytesIO(b"u\n" + b"1" * (MAX_LINE + 1))))


CLEAN = "time,site,u,y\n0,Zürich,1.5,-2\n1,Bern,1234.25,4\n2,Zürich,0,7\n"
HEADER, *ROWS = CLEAN.splitlines(True)
BODY = "".join(ROWS)
SAVED = {
    **{name: CLEAN.encode(name) for name in ("utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252")},
    "big-endian": ("\ufeff" + CLEAN).encode("utf-16-be"),
    **{repr(end): CLEAN.replace("\n", end) for end in ("\r", "\r\n", "\n\n", ",\n", "\n,,,\n")},
    **{repr(mark): CLEAN.replace(",", mark) for mark in (";", "\t", "|", "  ", ", ")},
    "capitals": HEADER.upper() + BODY,
    "decimal commas": CLEAN.replace(",", ";").replace("1234", "1 234").replace(".", ","),
    "quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "titles": f"sep=,\nLog of u and y\nRate,100\n\n{CLEAN}",
    "units": f"{HEADER}[s],,[V],[V]\n{BODY}",
    "padding": HEADER + BODY.replace("\n", "\0\n") + "\0\0",
    "numpy": "# " + CLEAN.replace(",", " "),
    "fence": f"```csv\n{CLEAN}```",
    "totals": f"{CLEAN}Total,,1235.75,9\nMean,,411.9,3\n",
    "R": '"time","site","u","y"\n' + "".join(f'"{n}",{row}' for n, row in enumerate(ROWS, 1)),
    "left-out cells": CLEAN.replace("y\n", "y,comment\n"),
    "constant and repeated": "k,k," + HEADER + "".join("5,5," + row for row in ROWS),
    "JSON": "```json\n"
    + "".join('{{"time":{},"site":"{}","u":{},"y":{}}}\n'.format(*row.strip().split(",")) for row in ROWS)
    + "```\n",
}


@pytest.mark.parametrize("size", [None, 1, 1000], ids=["file", "bytes", "pipe"])
@pytest.mark.parametrize("form", SAVED)
def test_a_file_and_a_pipe_read_the_same_forms(tmp_path, form, size):
    pipe = Trickle(SAVED[form], size)
    (tmp_path / "log").write_bytes(pipe.getvalue())
    tables = list(read_pipe(pipe, numeric=["u", "y"])) if size else [read_table(tmp_path / "log")]
    assert np.vstack([each.numbers(["u", "y"]) for each in tables]).tolist() == [
        [1.5, -2],
        [1234.25, 4],
        [0, 7],
    ]
    assert [cell for each in tables for cell in each.text("site")] == ["Zürich", "Bern", "Zürich"]
    assert np.concatenate([each.seconds() for each in tables]).tolist() == [0, 1, 2]


def test_a_logger_that_restarts_adds_no_rows(tmp_path):
    text = f"\ufeffboot ok\n{HEADER}s,,V,V\n{BODY * 5}# power cut\n" * 2
    (tmp_path / "log").write_text(text, "utf-8")
    for (table,) in [read_table(tmp_path / "log")], read_pipe(Trickle(text, 9999), numeric=["u"]):
        assert table.numbers(["u"])[:, 0].tolist() == [1.5, 1234.25, 0] * 10


def test_a_pipe_without_a_header_has_numbered_columns():
    (table,) = read_pipe(io.BytesIO(b"1,5;2\n3,5;4\n"), numeric=["x1", "x2"])
    assert table.numbers(["x1", "x2"]).tolist() == [[1.5, 2], [3.5, 4]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1,2\n3,4\n", "no header that names 'u'"),
        ("My log\na,b\n1,2\n", "no column 'u'; its columns are 'a', 'b'"),
        ("a,b\n" + "on,1\n" * 99, "no column 'u'"),
        ("u,u\n1,2\n", "more than one column like 'u'"),
        ('{"u": \n', "line 1: not valid JSON"),
        ('u,y\n1,2\n3,"4\n5,6\n', "line 3: check the quotes"),
        ("u" + ",v" * 10_000 + "\n", "10,001 columns; the limit is 10,000"),
        ("u\n1\n".encode("utf-16-le"), "not a table"),
    ],
    ids=range(8),
)
def test_a_refused_pipe_names_the_cause(text, cause):
    with pytest.raises(ValueError, match=cause):
        list(read_pipe(Trickle(text, 1 << 20), numeric=["u"]))
