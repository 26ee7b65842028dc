import itertools
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamrk.speech.scores import phone_errors
from streamrk.speech.segments import GAP, Segment, Segmenter

seeds = st.integers(0, 10_000)


def frames(text, probability=0.8):
    return np.where(
        [[label == other for other in "abc"] for label in text], probability, (1 - probability) / 2
    )


def noise(seed, count):
    return np.random.default_rng(seed).dirichlet([0.5] * 3, count)


def decode(rows, **options):
    segmenter = Segmenter("abc", **options)
    return segmenter.push(rows) + segmenter.finish()


def path(rows, **options):
    segments = decode(rows, hop=1, first_centre=0.5, **options)
    return "".join(label * round(end - start) for start, end, label, _ in segments)


def test_times_and_confidence_and_no_flicker():
    assert decode(frames("aaabaaaccccc"), switch_cost=3) == [
        Segment(0, 0.0775, "a", pytest.approx((6 * 0.8 + 0.1) / 7)),
        Segment(0.0775, 0.1275, "c", pytest.approx(0.8)),
    ]


@given(seeds, st.floats(0.1, 3))
def test_a_long_lag_finds_the_best_path(seed, cost):
    rows = noise(seed, 6)

    def score(labels):
        return np.log(rows[range(6), labels]).sum() - cost * np.count_nonzero(np.diff(labels))

    best = max(itertools.product(range(3), repeat=6), key=score)
    assert path(rows, lag=6, switch_cost=cost) == "".join("abc"[i] for i in best)


@given(seeds)
def test_free_switches_give_the_likeliest_label(seed):
    rows = noise(seed, 30)
    assert path(rows, switch_cost=0) == "".join("abc"[i] for i in rows.argmax(axis=1))


def test_weak_evidence_wins_in_the_end():
    rows = np.concatenate([frames("a" * 5), frames("b" * 50, 0.36)])
    assert [segment.label for segment in decode(rows, switch_cost=3)] == ["a", "b"]


@given(seeds, st.integers(0, 6), st.lists(st.integers(0, 200)))
def test_chunking_does_not_matter(seed, lag, cuts):
    rows = noise(seed, 200)
    segmenter = Segmenter("abc", lag=lag)
    segments = [
        s for chunk in np.split(rows, sorted(cuts)) for s in segmenter.push(chunk)
    ] + segmenter.finish()
    assert segments == decode(rows, lag=lag)
    assert [s.start for s in segments] == [0] + [s.end for s in segments[:-1]]


def test_the_lag_is_all_the_delay():
    segmenter = Segmenter("abc", lag=4, switch_cost=3)
    seen = [(len(segmenter.push(frames(label))), segmenter.current) for label in "aaaaabbbbb"]
    assert seen == [(0, None)] * 4 + [(0, "a")] * 5 + [(1, "b")]


def test_lost_audio_is_a_gap_and_later_times_stay_right():
    segmenter = Segmenter("abc", hop=1, first_centre=0.5, switch_cost=3)
    segments = segmenter.push(frames("aaa")) + segmenter.skip(0) + segmenter.skip(10) + segmenter.skip(1)
    assert segmenter.current is None
    segments += segmenter.push(frames("aaabbb")) + segmenter.finish(20.25)
    assert [s[:3] for s in segments] == [
        (0, 3, "a"),
        (3, 13, GAP),
        (13, 14, GAP),
        (14, 17, "a"),
        (17, 20.25, "b"),
    ]


def test_finish_starts_afresh():
    segmenter = Segmenter("abc")
    assert segmenter.finish(0.005) == []
    for label in "ab":
        segmenter.push(frames(label, 1.0))
        assert segmenter.finish(0.02) == [Segment(0, 0.02, label, 1.0)]


@pytest.mark.parametrize("rows", [np.ones((2, 4)), np.ones(3), np.full((1, 3), np.nan)])
def test_refused_frames_change_nothing(rows):
    segmenter = Segmenter("abc")
    segmenter.push(frames("aaa"))
    with pytest.raises(ValueError, match="probabilities"):
        segmenter.push(rows)
    assert segmenter.finish() == decode(frames("aaa"))


def test_another_decoder_s_state_is_refused():
    beyond = Segmenter("abc").snapshot()
    beyond[2][0] = 3
    for saved in Segmenter("ab").snapshot(), Segmenter("abc", lag=2).snapshot(), beyond:
        with pytest.raises(ValueError, match="not the state of a segmenter"):
            Segmenter("abc").restore(saved)


def test_the_state_stays_small_for_an_hour():
    segmenter, rows = Segmenter("abc"), noise(0, 6000)
    for _ in range(60):
        segmenter.push(rows)
    assert len(pickle.dumps(segmenter)) < 1000
    assert segmenter.finish()[-1].end == 3600.0075


@pytest.mark.parametrize(
    ("hypothesis", "errors"), [("k ae t", 0), ("k ah t", 1), ("ae t s", 2), ("k a e t", 2), ("", 3)]
)
def test_phone_errors(hypothesis, errors):
    assert phone_errors(["k", "ae", "t"], hypothesis.split()) == errors
