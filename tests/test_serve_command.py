"""`streamrk serve` as a process, with the example client and the load tool."""

import contextlib
import os
import re
import signal
import subprocess
import sys
from pathlib import Path
from subprocess import PIPE

import httpx
import numpy as np
import pytest
import soundfile
from samples import DEMO, model_named
from serving import sensor, serving

from streamrk.cli import main

ROOT = Path(__file__).parents[1]
ENVIRONMENT = os.environ | {"STREAMRK_TOKEN": "a-secret-for-the-tests", "no_proxy": "*"}


@contextlib.contextmanager
def started(*arguments):
    command = [sys.executable, *map(str, arguments)]
    with subprocess.Popen(command, stdout=PIPE, stderr=PIPE, text=True, env=ENVIRONMENT, cwd=ROOT) as process:
        try:
            yield process
        finally:
            process.kill()


def address(server):
    return next(line for line in server.stderr if "serving at" in line).split()[-1].partition("/#")[0]


def test_the_example_client_outlives_a_restart(tmp_path):
    audio, rate = soundfile.read(DEMO, dtype="float32")
    audio = np.tile(audio, 20)  # its labels overfill a pipe, so it cannot end before the restart
    soundfile.write(tmp_path / "long.wav", audio, rate)
    model = model_named("phones-en")
    with started("-m", "streamrk", "serve", "--port", 0) as first:
        url = address(first)
        assert httpx.get(f"{url}/model", trust_env=False).status_code == 401
        with started("examples/client.py", tmp_path / "long.wav", f"ws{url[4:]}/stream") as client:
            lines = [client.stdout.readline()]
            first.send_signal(signal.SIGTERM)
            assert first.wait() == 0 and first.stderr.read() == ""
            with serving(model, port=httpx.URL(url).port):
                lines += client.stdout
                assert client.wait() == 0, client.stderr.read()
    times, labels = zip(*(line.strip().split(",") for line in lines), strict=True)
    expected = np.array(model.labels)[model.predict(audio).argmax(axis=1)]
    np.testing.assert_allclose(np.array(times, float), model.times(len(expected)))
    assert np.mean(labels == expected) > 0.999


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--port", "70000"], "0 to 65535"),
        (["--idle", "nan"], "idle seconds"),
        (["--max-streams", "0"], "streams"),
        (["--interval", "0.9"], "interval"),
        (["--allow-origin", "example.org"], "not an origin"),
        (["nothing.msgpack"], "no model file"),
    ],
)
def test_a_mistake_is_one_clear_line(arguments, cause, capsys):
    assert main(["serve", *arguments]) == 1
    assert cause in capsys.readouterr().err.splitlines()[-1]


def test_a_busy_port_is_one_clear_line(capsys):
    with serving(sensor()) as server:
        assert main(["serve", "--port", str(httpx.URL(server.url).port)]) == 1
    assert "in use" in capsys.readouterr().err.splitlines()[-1]


def test_the_command_line_needs_no_extra_until_it_serves():
    script = "import sys; sys.modules['uvicorn'] = None; import streamrk.cli as cli; "
    with started("-c", script + "assert 'starlette' not in sys.modules; cli.main(['serve'])") as process:
        (line,) = process.stderr
    assert 'pip install ".[serve]"' in line


def test_the_load_tool_counts_every_frame():
    with started("-m", "tools.load", "--streams", 2, "--seconds", 0.5) as tool:
        assert "\n| 2 | 98 | 0 | " in tool.stdout.read()


def test_the_manual_s_client_runs(capsys):
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/server.md").read_text("utf-8"), re.DOTALL)
    with serving(model_named("phones-en")) as server:
        exec(code.replace("://127.0.0.1:8000", server.url[4:]), {})
    assert capsys.readouterr().out.count("'sil'") > 80
