"""Uploaded tables."""

import numpy as np
import pytest
from samples import signal
from serving import sensor, serving, web


@pytest.fixture(scope="module")
def plant():
    with serving(sensor(), table_bytes=100_000, table_rows=1000) as server:
        yield server.url


def test_a_messy_table_is_read_like_any_other(plant):
    x = signal(30).round(3)
    lines = [f"{t};{'ab'[t % 2]};{heat};{flow};{t}".replace(".", ",") for t, (flow, heat) in enumerate(x)]
    text = "\r\n".join(["Température du four", "", "Time;Unit;HEAT;Flow;Y", *lines])
    result = web.post(f"{plant}/table", content=text.encode("utf-16")).json()
    for start in 0, 1:
        np.testing.assert_allclose(result["outputs"][start::2], sensor().predict(x[start::2]), atol=1e-5)
    assert (result["groups"][:2], result["times"][:2]) == (["a", "b"], ["0", "1"])
    assert result["measured"] == [list(range(30))]


@pytest.mark.parametrize(
    ("text", "status", "cause"),
    [
        ("flow,heat\n" + "1,2\n" * 1001, 422, "at most 1000 rows"),
        ("1" * 100_001, 413, "at most 100000 bytes"),
    ],
    ids=["rows", "bytes"],
)
def test_a_bad_table_is_refused_with_its_cause(plant, text, status, cause):
    response = web.post(f"{plant}/table", content=text)
    assert response.status_code == status and cause in response.json()["error"]


def test_a_table_that_takes_too_long_is_stopped_and_deleted(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with serving(sensor(), table_seconds=0.02) as server:
        assert web.post(f"{server.url}/table", content="flow,heat\n1,2\n").status_code == 408
    assert list(tmp_path.iterdir()) == []


def test_a_server_that_cannot_write_says_so(plant, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "missing"))
    response = web.post(f"{plant}/table", content="flow,heat\n1,2\n")
    assert response.status_code == 507 and "cannot store the table" in response.json()["error"]
