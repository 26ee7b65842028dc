"""The laws that every kernel, trainer and front end obeys."""

import dataclasses
import pickle
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pytest
import reference
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from samples import KERNELS, MODELS, model_named, random_filters, random_tape, sensor_model, signal

import streamrk
from streamrk.frontend.context import Delta, Extend, Skip
from streamrk.frontend.scaling import Scale
from streamrk.model.compose import Chain
from streamrk.model.trust import Largest

TOLERANCE = {"float32": 2e-5, "float64": 1e-11}
SEEDS = st.integers(0, 2**16)


class Subject(NamedTuple):
    name: str
    rate: int | None = None

    @property
    def model(self):
        return model_named(self.name)

    @property
    def unit(self):
        """Input rows to a frame."""
        return self.rate // 100 if self.rate else 1

    def stream(self):
        return self.model.stream(self.rate)

    def signal(self, frames, seed=0):
        x = signal(frames * self.unit, 2, seed)
        return x * np.sin(np.arange(len(x)) / 900)[:, None] if self.rate else x

    def predict(self, x):
        return self.model.predict(x, self.rate)


AUDIO = [
    Subject("mfcc", 16_000),
    Subject("mfcc", 8_000),
    Subject("phones-en", 16_000),
    Subject("phones-en", 44_100),
]
SUBJECTS = [Subject(name) for name in MODELS if name not in ("mfcc", "phones-en")] + AUDIO
every_subject = pytest.mark.parametrize("subject", SUBJECTS, ids=lambda each: f"{each.name}@{each.rate}")


def drain(stream, *blocks):
    return np.concatenate([*map(stream.push, blocks), stream.finish()])


@pytest.mark.parametrize("precision", TOLERANCE)
@pytest.mark.parametrize("name", KERNELS)
@settings(max_examples=6)
@given(
    cells=st.sampled_from([1, 17, 256, 270]), channels=st.integers(1, 3), stride=st.integers(1, 3), seed=SEEDS
)
def test_the_stream_equals_the_papers(name, precision, cells, channels, stride, seed):
    tape = random_tape(KERNELS[name], cells, channels, 2, stride, precision, seed)
    model, x = sensor_model(tape, channels=channels), signal(15, channels, seed)
    x[[0, 5]] *= seed % 2  # zero frames are the rectifier's special case
    expected = reference.gram(tape.kernel, x, tape.frames, tape.starts, stride) @ tape.weights + tape.bias
    stream = model.stream()
    assert_allclose(model.predict(x), expected, rtol=TOLERANCE[precision], atol=TOLERANCE[precision])
    assert_allclose(
        [stream.step(frame) for frame in x], expected, rtol=TOLERANCE[precision], atol=TOLERANCE[precision]
    )


@every_subject
@settings(max_examples=8)
@given(sizes=st.lists(st.sampled_from([0, 1, 7, 160, 10_000]), min_size=1, max_size=12), seed=SEEDS)
def test_chunking_does_not_matter(subject, sizes, seed):
    x = signal(sum(sizes), 2, seed)
    whole = subject.predict(x)
    assert_allclose(drain(subject.stream(), *np.split(x, np.cumsum(sizes))), whole, rtol=1e-5, atol=1e-6)
    if not subject.rate:
        assert whole.shape == (len(x), len(subject.model.outputs))


@every_subject
@settings(max_examples=5)
@given(frame=st.integers(0, 25), seed=SEEDS)
def test_output_waits_for_no_more_than_the_stated_lookahead(subject, frame, seed):
    needed = (frame + subject.model.lookahead + 1) * subject.unit
    if subject.rate:
        filter_reach = 0 if subject.rate == 16_000 else 33 / min(subject.rate, 16_000)
        needed += round((0.015 + filter_reach) * subject.rate)
    x = subject.signal(50, seed)
    changed = np.concatenate([x[:needed], subject.signal(50, seed + 1)[needed:]])
    assert_array_equal(subject.predict(changed)[: frame + 1], subject.predict(x)[: frame + 1])
    assert not np.array_equal(subject.predict(changed), subject.predict(x))
    assert len(subject.stream().push(x[:needed])) == frame + 1


@every_subject
def test_streams_are_isolated_and_keep_no_buffer(subject):
    x, other = subject.signal(40), subject.signal(40, 1)
    mine, theirs, rows = subject.stream(), subject.stream(), []
    for block, noise in zip(np.split(x, 20), np.split(other, 20), strict=True):
        buffer = block.copy()
        rows.append(mine.push(buffer))
        assert_array_equal(buffer, block)
        buffer[:] = np.nan
        theirs.push(noise)
    assert_allclose(np.concatenate([*rows, mine.finish()]), subject.predict(x), rtol=1e-5, atol=1e-6)


@every_subject
def test_threads_share_a_model(subject):
    signals = [subject.signal(300, seed) for seed in range(8)]
    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(list(pool.map(subject.predict, signals)), list(map(subject.predict, signals)))


@every_subject
@settings(max_examples=4)
@given(share=st.floats(0, 1), seed=SEEDS)
def test_saving_and_resuming_change_nothing(subject, share, seed):
    x = subject.signal(30, seed)
    before, after = np.split(x, [int(share * len(x))])
    stream = subject.stream()
    stream.push(before)
    resumed = streamrk.Model.from_bytes(subject.model.to_bytes()).stream(state=stream.snapshot())
    pickled = pickle.loads(pickle.dumps(stream))
    expected = drain(stream, after)
    assert_array_equal(drain(resumed, after), expected)
    assert_array_equal(drain(pickled, after), expected)


RESUME = """
import pathlib, sys, numpy, streamrk
for path in pathlib.Path(sys.argv[1]).glob("*.msgpack"):
    stream = streamrk.load(path).stream(state=path.with_suffix(".state").read_bytes())
    rows = stream.push(numpy.load(path.with_suffix(".npy")))
    numpy.save(path.with_suffix(".out.npy"), numpy.concatenate([rows, stream.finish()]))
heavy = {"sklearn", "river", "jax", "polars", "sounddevice", "streamrk.train"} & set(sys.modules)
assert not heavy, heavy
"""


def test_a_new_process_resumes_without_training_code(tmp_path):
    expected = []
    for number, subject in enumerate(SUBJECTS):
        stream, rest = subject.stream(), subject.signal(20, 1)
        stream.push(subject.signal(21)[:-1])
        subject.model.save(tmp_path / f"{number}.msgpack")
        (tmp_path / f"{number}.state").write_bytes(stream.snapshot())
        np.save(tmp_path / f"{number}.npy", rest)
        expected.append(drain(stream, rest))
    subprocess.run([sys.executable, "-c", RESUME, tmp_path], check=True)
    for number, rows in enumerate(expected):
        assert_array_equal(np.load(tmp_path / f"{number}.out.npy"), rows)


@every_subject
@pytest.mark.parametrize("fault", [np.nan, np.inf, -1e200, "shape"])
def test_a_refused_call_changes_nothing(subject, fault):
    stream, bad = subject.stream(), subject.signal(20, 1)
    stream.push(subject.signal(10))
    if fault == "shape":
        bad = bad[:, :, None] if subject.rate else np.hstack([bad, bad])
    else:
        bad[-1, 0] = fault
    before = stream.snapshot()
    for call, argument in (stream.push, bad), (stream.step, bad[-1]):
        with pytest.raises(ValueError):
            call(argument)
        assert stream.snapshot() == before


@every_subject
@given(exponent=st.floats(0, 29))
def test_ordinary_frames_still_work_after_a_huge_one(subject, exponent):
    stream, x = subject.stream(), subject.signal(200 if not subject.rate else 15)
    stream.push(x)
    before, huge = stream.snapshot(), x.copy()
    huge[-1] *= 10**exponent
    try:
        assert np.isfinite(stream.push(huge)).all()
    except ValueError:
        assert stream.snapshot() == before
    assert np.isfinite(drain(stream, 0.8 * x)).all()


@pytest.mark.parametrize("name", ["polynomial-float32", "rectifier2-float64"])
def test_the_frame_that_would_set_the_state_diverging_is_refused(name):
    stream = model_named(name).stream()
    with pytest.raises(ValueError, match="frame 1 of this block is too large: .* diverges"):
        stream.push([[0.5, 0.5], [12.0, 12.0]])


def test_a_huge_value_is_refused_in_a_channel_that_was_constant():
    tape = random_tape(KERNELS["gaussian"], 20, 2, 1, 1, "float64")
    stream = sensor_model(Scale(np.zeros(2), np.array([1.0, 0.0])), tape).stream()
    with pytest.raises(ValueError, match="row 1 of this block holds"):
        stream.push([[0.5, 1e29], [0.5, 1e31]])


@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.parametrize("limit", [0.1, 1e3, 1e12])
def test_a_blend_is_undone_if_a_tape_after_its_filters_refuses(name, limit):
    filters = dataclasses.replace(random_filters(2, 3), limits=np.full(3, limit))
    model = sensor_model(Chain((filters, random_tape(KERNELS[name], 20, 3, 1, 2, "float64"))))
    stream, refused = model.stream(), 0
    for frame in signal(30) * np.geomspace(0.01, 1e20, 30)[:, None]:
        before = stream.snapshot()
        try:
            stream.step(frame)
        except ValueError:
            assert stream.snapshot() == before
            refused += 1
    assert refused or limit < 1e12


@pytest.mark.parametrize("stage", [Delta(1), Skip(1), Extend(1)])
def test_novelty_cannot_wait_for_later_rows(stage):
    with pytest.raises(ValueError, match="at once"):
        dataclasses.replace(model_named("feedback"), watch=(stage, Largest()))


@every_subject
def test_memory_and_state_stay_level(subject):
    stream, x = subject.stream(), subject.signal(50)
    stream.push(x)
    size = len(stream.snapshot())
    tracemalloc.start()
    for _ in range(100):
        stream.push(x)
    grown = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert grown < 20_000
    assert len(stream.snapshot()) == size


@every_subject
def test_reset_and_finish_start_a_new_sequence(subject):
    stream, x = subject.stream(), subject.signal(20)
    stream.push(subject.signal(7, 1))
    stream.reset()
    assert_array_equal(drain(stream, x), subject.predict(x))
    assert len(stream.finish()) == 0
    assert_array_equal(drain(stream, x), subject.predict(x))
