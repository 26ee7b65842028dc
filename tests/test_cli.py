import csv
import io
import json
import os
import pty
import select
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
import soundfile
from numpy.testing import assert_allclose
from samples import DEMO, plant
from scipy.signal import resample_poly

import streamrk
from streamrk.cli import main
from streamrk.io.labels import read_labels
from streamrk.speech.scores import phone_errors

STREAMRK = [sys.executable, "-m", "streamrk"]
QUICK = ["--kernel", "gaussian", "--input-scale", "0.4", "--spectral-radius", "0.7", "--budget", "200"]
DEMO_PHONES = """dh ah y ah ng b oy sh uh d m eh zh er hh aw m ah ch f r eh sh ao r ah n jh jh uw s
ay g ey v t uw dh ow z th r iy g uh d p ay l ah t s"""


@pytest.fixture
def call(capsys):
    def call(*arguments, status=0):
        assert main(list(map(str, arguments))) == status
        return capsys.readouterr()[bool(status)]

    return call


def rows(text):
    return list(csv.DictReader(io.StringIO(text)))


def column(text, name):
    return np.array([float(row[name] or "nan") for row in rows(text)])


def write_table(path, **columns):
    lines = (",".join(map(str, row)) for row in [columns, *zip(*columns.values(), strict=True)])
    path.write_text("\n".join(lines) + "\n")
    return path


def plant_table(path, frames, seed=0, **more):
    x, y = plant(frames, seed)
    return write_table(path, **{"a": x[:, 0], "b": x[:, 1], "y": y} | more)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plant")
    table = plant_table(folder / "train.csv", 1500, time=np.arange(1500) / 2)
    assert main(["train", str(table), "--target", "y", "-o", str(folder / "plant.msgpack"), *QUICK]) == 0
    return folder / "plant.msgpack"


def test_demo_hears_its_sentence(call):
    frames = rows(call("demo"))
    assert_allclose([float(row["time"]) for row in frames], 0.0125 + 0.01 * np.arange(len(frames)))
    heard = [row["label"] for row in rows(call("demo", "--segments")) if row["label"] != "sil"]
    assert phone_errors(DEMO_PHONES.split(), heard) < 0.35 * len(DEMO_PHONES.split())


def test_a_terminal_shows_the_level_and_the_phones():
    parent, child = pty.openpty()
    with subprocess.Popen([*STREAMRK, "demo"], stdout=child, env=os.environ | {"TERM": "xterm"}):
        os.close(child)
        screen = b""
        with pytest.raises(OSError):
            while chunk := os.read(parent, 65536):
                screen += chunk
            raise OSError("closed")
    assert all(word in screen.decode() for word in ("level", "dB", "phone", "recent", "m eh zh"))


@pytest.mark.parametrize("suffix", ["TextGrid", "txt"])
def test_label_files_hold_the_segments(call, tmp_path, suffix):
    segments = rows(call("run", "phones-en", DEMO, "--segments", "--ipa"))
    call("run", "phones-en", DEMO, "--ipa", "-o", tmp_path / f"demo.{suffix}")
    read = read_labels(tmp_path / f"demo.{suffix}", 16_000)
    assert [each.label for each in read] == [row["label"] for row in segments]
    assert_allclose([each.end for each in read], [float(row["end"]) for row in segments], atol=1e-6)
    assert "ʃ" in {each.label for each in read}
    assert read[-1].end == pytest.approx(soundfile.info(DEMO).duration)


def test_mouth_shapes(call):
    frames = [json.loads(line) for line in call("demo", "--format", "jsonl", "--visemes").splitlines()]
    weights = np.array(
        [[value for name, value in row.items() if name.startswith("viseme_")] for row in frames]
    )
    assert weights.shape[1] == 15
    assert_allclose(weights.sum(axis=1), 1, atol=1e-4)
    assert min(row["viseme_PP"] for row in frames if row["label"] == "m") > 0.15
    cues = json.loads(call("demo", "--format", "rhubarb-json"))["mouthCues"]
    assert cues[0]["value"] == cues[-1]["value"] == "X"
    assert [cue["value"] for cue in cues] == call("demo", "--format", "rhubarb-tsv").split()[1:-2:2]


def test_other_rates_widths_and_pipes_give_the_same_labels(call, tmp_path):
    samples, _ = soundfile.read(DEMO)
    expected = [row["label"] for row in rows(call("run", "phones-en", DEMO))]
    stereo = np.outer(resample_poly(samples, 441, 160), [0.1, 0.05])
    soundfile.write(tmp_path / "quiet.wav", stereo, 44_100, "PCM_24")
    with (tmp_path / "quiet.wav").open("rb") as wav:
        piped = subprocess.run(
            [*STREAMRK, "run", "phones-en", "-"], input=wav.read(), capture_output=True, check=True
        )
    assert piped.stdout.decode() == call("run", "phones-en", tmp_path / "quiet.wav")
    assert (
        np.mean(
            [row["label"] == label for row, label in zip(rows(piped.stdout.decode()), expected, strict=False)]
        )
        > 0.97
    )


def test_eval_scores_frames_and_phones_and_plots(call, tmp_path):
    soundfile.write(tmp_path / "demo.wav", *soundfile.read(DEMO))
    call("run", "phones-en", DEMO, "-o", tmp_path / "demo.txt", "--plot", tmp_path / "heard.png")
    (tmp_path / "demo.txt").write_text((tmp_path / "demo.txt").read_text().upper())
    figures = json.loads(call("eval", "phones-en", tmp_path, "--json", "--plot", tmp_path / "confusion.png"))
    frames = rows(call("run", "phones-en", DEMO))
    segments = read_labels(tmp_path / "demo.txt", 16_000)
    truth = [next(each.label for each in segments if each.end > float(row["time"])) for row in frames]
    assert figures["frame_error"] == pytest.approx(
        np.mean([row["label"].upper() != label for row, label in zip(frames, truth, strict=True)])
    )
    assert figures["phone_error"] == 0
    assert all((tmp_path / name).read_bytes()[1:4] == b"PNG" for name in ("heard.png", "confusion.png"))


def test_inspect(call, model):
    facts = json.loads(call("inspect", "phones-en", "--json"))
    assert (facts["lookahead_ms"], len(facts["labels"])) == (80, 40)
    assert "LibriSpeech" in call("inspect", "phones-en")
    facts = json.loads(call("inspect", model, "--json"))
    assert (facts["cells"], facts["support_vectors"], facts["inputs"], facts["period_s"]) == (
        200,
        200,
        ["a", "b"],
        0.5,
    )


def test_run_matches_columns_by_name_and_never_reads_the_target(call, model, tmp_path):
    x, y = plant(300, 1)
    table = write_table(tmp_path / "test.csv", y=["?"] * 300, B=x[:, 1], time=np.arange(300) / 2, a=x[:, 0])
    output = call("run", model, table, "--warm-up", 50)
    assert_allclose(column(output, "y"), streamrk.load(model).predict(x)[:, 0])
    assert_allclose(column(output, "time"), np.arange(300) / 2)
    scored = json.loads(
        call(
            "eval",
            model,
            plant_table(table, 300, 1),
            "--json",
            "--warm-up",
            9,
            "--plot",
            tmp_path / "fit.svg",
        )
    )
    assert scored["rmse"] == pytest.approx(np.sqrt(np.mean((column(output, "y") - y)[9:] ** 2)))
    assert scored["rmse"] < 0.15


def test_a_pipe_is_answered_row_by_row_and_survives_bad_lines(model):
    expected = streamrk.load(model).predict([[0.5, 0.1], [0.5, 0.3], [0.5, 0.3], [0.2, 0.4]])[:, 0]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([*STREAMRK, "run", model, "-", "--format", "jsonl"], **pipes) as process:
        process.stdin.write(b"a,b\n")
        answers = []
        for line in b"0.5,0.1\n", b",0.3\n", b"oops\n", b"1e99,0.4\n", b"0.2,0.4\n":
            process.stdin.write(line)
            assert select.select([process.stdout], [], [], 60)[0]
            answers.append(json.loads(process.stdout.readline()))
        messages = process.communicate()[1].decode()
    assert answers.pop(3)["y"] is None
    assert_allclose([answer["y"] for answer in answers], expected)
    assert [answer["held"] for answer in answers] == [0, 1, 1, 0]
    assert "line 4" in messages and "row 4" in messages
    assert process.returncode == 0


@pytest.mark.parametrize("delay", [0, 3])
def test_groups_never_share_state(call, tmp_path, delay):
    units = np.random.default_rng(0).choice(["p", "q"], 400)
    table = plant_table(tmp_path / "units.csv", 400, unit=units)
    call("train", table, "--group", "unit", "--delay", delay, "-o", tmp_path / "m.msgpack", *QUICK)
    output, fitted = call("run", tmp_path / "m.msgpack", table), streamrk.load(tmp_path / "m.msgpack")
    assert [row["unit"] for row in rows(output)] == units.tolist()
    for unit in "pq":
        assert_allclose(
            column(output, "y")[units == unit], fitted.predict(plant(400)[0][units == unit])[:, 0]
        )


def test_a_jump_in_time_starts_afresh_and_another_period_is_refused(call, model, tmp_path):
    times = np.arange(60) / 2 + 100 * (np.arange(60) >= 40)
    output = call("run", model, plant_table(tmp_path / "jump.csv", 60, time=times))
    assert_allclose(column(output, "y")[40:], streamrk.load(model).predict(plant(60)[0][40:])[:, 0])
    garbled = plant_table(tmp_path / "garbled.csv", 60, time=[*np.arange(59) / 2, "2x9"])
    assert len(rows(call("run", model, garbled))) == 60
    slow = plant_table(tmp_path / "slow.csv", 60, time=np.arange(60) * 2.0)
    assert "every 2 s" in call("run", model, slow, status=1)
    assert len(rows(call("run", model, slow, "--ignore-time"))) == 60


def test_a_lost_row_or_two_is_told_and_keeps_the_state(call, model, tmp_path, caplog):
    times = (np.arange(60) + (np.arange(60) >= 20) + 2 * (np.arange(60) >= 40)) / 2
    output = call("run", model, plant_table(tmp_path / "lost.csv", 60, time=times))
    assert_allclose(column(output, "y"), streamrk.load(model).predict(plant(60)[0])[:, 0])
    assert "time jumps by 1 s and 1 more times, so a row or two is lost" in caplog.text


@pytest.mark.parametrize("method", ["lssvm", "hinge", "sparse-hinge", "irsvm"])
def test_a_text_target_trains_a_classifier_by_any_method(call, tmp_path, method):
    x, _ = plant(400)
    states = np.where(x[:, 0] + np.roll(x[:, 1], 1) > 0, "=on", "off")
    table = plant_table(tmp_path / "states.csv", 400, y=states)
    call("train", table, "--method", method, "--effort", "quick", "-o", tmp_path / "m.msgpack")
    assert json.loads(call("eval", tmp_path / "m.msgpack", table, "--json"))["accuracy"] > 0.9
    assert Counter(row["y"] for row in rows(call("run", tmp_path / "m.msgpack", table))).keys() == {
        "'=on",
        "off",
    }


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("run nowhere.msgpack {table}", "no model file"),
        ("run {table} {table}", "not a streamrk model"),
        ("run {model} nowhere.csv", "No such file"),
        ("run {model} {demo}", "not a table"),
        ("run {model} {other}", "no column 'a'"),
        ("run {model} {table} -o {table}", "is an input"),
        ("run {model} {table} --format textgrid", "csv or jsonl"),
        ("run phones-en {table}", "as audio"),
        ("listen {model}", "does not label audio"),
        ("listen --seconds -1", "positive"),
        ("train {other} -o {new}", "--target"),
        ("train {table} --target z -o {new}", "no column 'z'"),
        ("train {table} --inputs a,y -o {new}", "both"),
        ("train {table} -o {table}", "is an input"),
        ("train {table} -o {new}/m.msgpack", "folder does not exist"),
        ("train {table} -o {new} --method hinge", "--classify"),
        ("train {table} -o {new} --state-size 3", "no state size"),
        ("train {table} -o {new} --degree 3", "--kernel"),
        ("train {folder} -o {new}", "no audio files"),
    ],
)
def test_a_mistake_is_one_clear_line(call, model, tmp_path, arguments, cause):
    table, other = plant_table(tmp_path / "t.csv", 30), write_table(tmp_path / "o.csv", p=[1, 2], q=[3, 4])
    before = table.read_text()
    paths = {
        "model": model,
        "table": table,
        "other": other,
        "demo": DEMO,
        "new": tmp_path / "new",
        "folder": tmp_path,
    }
    message = call(*(word.format(**paths) for word in arguments.split()), status=1).splitlines()[-1]
    assert message.startswith("streamrk: ") and cause in message
    assert table.read_text() == before
    assert len(list(tmp_path.iterdir())) == 2


def test_a_closed_pipe_ends_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    ended = subprocess.run([*STREAMRK, "demo"], stdout=writer, stderr=subprocess.PIPE)
    assert (ended.returncode, b"Error" in ended.stderr) == (0, False)


def test_wiener_hammerstein_from_a_file_and_a_pipe(call, shared, tmp_path):
    folder = shared / "data/sensors/wiener_hammerstein"
    call(
        "train",
        folder / "train.csv",
        "--target",
        "y",
        "--effort",
        "quick",
        "--budget",
        1024,
        "-o",
        tmp_path / "m.msgpack",
    )
    text, output = (folder / "test.csv").read_text(), call("run", tmp_path / "m.msgpack", folder / "test.csv")
    piped = subprocess.run(
        [*STREAMRK, "run", tmp_path / "m.msgpack", "-"], input=text, text=True, capture_output=True
    )
    assert_allclose(column(piped.stdout, "y"), column(output, "y"), atol=1e-6)
    assert np.sqrt(np.mean((column(output, "y") - column(text, "y")) ** 2)) < 0.015
