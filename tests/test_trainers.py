"""Every trainer on degenerate data, and with too little memory."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from samples import plant, signal
from sklearn.base import clone, is_classifier

from streamrk import (
    IRSVMClassifier,
    IRSVMRegressor,
    LSSVMClassifier,
    LSSVMRegressor,
    SquaredHingeClassifier,
    StackedClassifier,
    StackedRegressor,
)
from streamrk.kernels import Gaussian
from streamrk.train import memory, parallel

KERNEL = Gaussian(0.5, 0.7)
REGRESSORS = {
    "exact": LSSVMRegressor(KERNEL, budget=None),
    "budgeted": LSSVMRegressor(KERNEL, budget=24),
    "searched": LSSVMRegressor(effort="quick", budget=24),
    "irsvm": IRSVMRegressor(3, effort="quick"),
    "irsvm-gaussian": IRSVMRegressor(3, input_kernel=Gaussian(), effort="quick"),
}
CLASSIFIERS = {
    "exact-classes": LSSVMClassifier(KERNEL),
    "budgeted-classes": LSSVMClassifier(KERNEL, budget=24),
    "pairs": LSSVMClassifier(KERNEL, multiclass="ovo"),
    "hinge": SquaredHingeClassifier(KERNEL),
    "sparse": SquaredHingeClassifier(KERNEL, sparse=True, budget=None),
    "irsvm-classes": IRSVMClassifier(3, effort="quick"),
}
TRAINERS = REGRESSORS | CLASSIFIERS
TAPES = {name: each for name, each in TRAINERS.items() if hasattr(each, "stride")}


def each_of(trainers):
    return pytest.mark.parametrize("trainer", trainers.values(), ids=trainers)


def task(trainer, frames=120, seed=0):
    """It needs no memory, so it can be learnt from sequences of one row too."""
    x = signal(frames, seed=seed)
    return x, np.digitize(x[:, 0], [-0.3, 0.3]) if is_classifier(trainer) else np.sin(2 * x[:, 0])


@each_of(TRAINERS)
def test_constant_and_duplicate_channels_do_no_harm(trainer):
    def widened(x):
        return np.column_stack([x, x[:, 0], np.full(len(x), 1e4)])

    (x, y), (fresh, truth) = task(trainer), task(trainer, seed=1)
    assert clone(trainer).fit(widened(x), y).score(widened(fresh), truth) > 0.8


@each_of(TRAINERS)
def test_only_constant_channels_give_the_mean_or_the_commonest_class(trainer):
    y = (np.arange(120) % 4 == 1) * 1.0
    guesses = clone(trainer).fit(np.zeros((120, 2)), y).predict(np.zeros((300, 2)))[150:]
    assert_allclose(guesses, 0 if is_classifier(trainer) else 0.25, atol=0.06)


@each_of(TRAINERS)
def test_many_sequences_of_one_row(trainer):
    (x, y), (fresh, truth) = task(trainer), task(trainer, seed=1)
    fitted = clone(trainer).fit(list(x[:, None]), list(y[:, None]))
    assert fitted.score(list(fresh[:, None]), list(truth[:, None])) > 0.85


@each_of(REGRESSORS)
def test_a_constant_target_is_given_back(trainer):
    assert_allclose(clone(trainer).fit(signal(120), np.full(120, -2.5)).predict(signal(50, seed=1)), -2.5)


@each_of(CLASSIFIERS)
def test_a_class_seen_once_in_a_held_out_block(trainer):
    x, y = task(trainer)
    y[14] = 3
    fitted = clone(trainer).fit(x, y)
    assert fitted.predict_proba(x).shape == (120, 4) and fitted.score(x, y) > 0.85


@each_of(CLASSIFIERS | {"stack": StackedClassifier()})
def test_one_class_is_refused(trainer):
    with pytest.raises(ValueError, match="one class"):
        clone(trainer).fit(signal(50), np.ones(50))


@each_of(TRAINERS | {"stack": StackedRegressor()})
@pytest.mark.parametrize("rows", [1, 3])
def test_too_few_rows_are_refused(trainer, rows):
    with pytest.raises(ValueError, match="at least 4 rows|one class"):
        clone(trainer).fit(signal(rows), np.arange(rows) % 2)


@each_of(TRAINERS)
def test_four_rows_are_enough(trainer):
    fitted = clone(trainer).fit(signal(4), np.array([0, 1, 0, 1]))
    assert np.all(np.abs(fitted.predict(signal(4)) - 0.5) < 1) and np.isfinite(fitted.held_out_error_).all()


@each_of(TAPES)
def test_fewer_rows_than_the_stride_or_the_washout(trainer):
    (x, y), (fresh, truth) = task(trainer), task(trainer, seed=1)
    assert clone(trainer).set_params(stride=400).fit(x, y).score(fresh, truth) > 0.85
    with pytest.raises(ValueError, match="washout of 200 frames leaves too few"):
        clone(trainer).set_params(washout=200).fit(x, y)


def test_a_stack_on_a_constant_target_a_constant_channel_and_sequences_of_one_row():
    x, y = task(StackedRegressor(), 300)
    x, y = np.column_stack([x, x[:, 0], np.full(300, 1e4)]), np.column_stack([y, np.full(300, -2.5)])
    stack = StackedRegressor((1, 400), cells=8, width=8, channels=4, steps=150)
    guesses = np.concatenate(stack.fit(list(x[:, None]), list(y[:, None])).predict(list(x[:, None])))
    assert np.std(guesses[:, 0] - y[:, 0]) < 0.3 * np.std(y[:, 0])
    assert_allclose(guesses[:, 1], -2.5)


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def sized(trainer, frames, channels, outputs):
    x = signal(frames, channels)
    return x, np.arange(frames) % outputs if is_classifier(trainer) else signal(frames, outputs, 1)


@pytest.mark.parametrize(
    ("trainer", "shape", "remedy"),
    [
        (LSSVMRegressor(budget=8192), (20_000, 1, 1), "lower budget"),
        (LSSVMRegressor(budget=None), (8_000, 1, 1), "lower budget"),
        (LSSVMRegressor(stride=4096), (5_000, 1, 1), "lower the stride"),
        (LSSVMRegressor(budget=512), (600, 10_000, 1), "use fewer channels"),
        (LSSVMRegressor(budget=512), (600, 1, 5_000), "use fewer targets"),
        (LSSVMClassifier(budget=64), (12_000, 1, 4_000), "use fewer classes"),
        (LSSVMClassifier(budget=64, multiclass="ovo"), (5_000, 1, 300), "use fewer classes"),
        (LSSVMClassifier(multiclass="ovo"), (2_000, 1, 400), '79,800 pairs.*multiclass="ovr"'),
        (LSSVMRegressor(), (5, 70_000, 1), "70,000 channels are over the limit"),
        (SquaredHingeClassifier(), (50_000, 1, 2), "lower budget"),
        (SquaredHingeClassifier(sparse=True, budget=None), (8_000, 1, 2), "lower budget"),
        (SquaredHingeClassifier(sparse=True, budget=200, depth=2_000), (5_000, 9, 2), "lower depth"),
        (SquaredHingeClassifier(sparse=True, budget=900, stride=4096), (9_000, 1, 9), "lower the stride"),
        (IRSVMRegressor(1024), (5_000, 1, 1), "lower state_size"),
        (IRSVMRegressor(state_kernel=Gaussian(), budget=8192), (9_000, 1, 1), "lower budget"),
        (IRSVMRegressor(), (50, 5_000, 1), "use fewer channels"),
        (IRSVMClassifier(), (5_000, 1, 1_000), "use fewer classes"),
        (StackedRegressor(cells=65_536), (100, 1, 1), "lower cells"),
        (StackedRegressor((4096, 4096)), (100, 1, 1), "lower the stride"),
        (StackedRegressor((5000,)), (100, 1, 1), "strides must be at most"),
        (StackedRegressor(), (100, 2_000, 1), "use fewer channels"),
    ],
)
def test_what_would_not_fit_is_refused_before_it_is_allocated(trainer, shape, remedy, monkeypatch):
    def refused():
        with pytest.raises(ValueError, match=remedy):
            trainer.fit(x, y)

    monkeypatch.setattr(memory, "available_bytes", lambda: 100e6)
    x, y = sized(trainer, *shape)
    assert peak_bytes(refused) < 3 * (x.nbytes + y.nbytes) + 5e6


@pytest.mark.parametrize(
    ("trainer", "shape"),
    [
        (LSSVMRegressor(KERNEL), (1_200, 1, 1)),
        (LSSVMRegressor(KERNEL, budget=1024), (3_000, 1, 1)),
        (LSSVMRegressor(KERNEL, budget=256, stride=4096), (3_000, 1, 1)),
        (LSSVMRegressor(KERNEL, budget=256), (1_000, 1_000, 1)),
        (LSSVMClassifier(KERNEL, budget=64), (5_000, 1, 300)),
        (LSSVMClassifier(KERNEL, budget=32, multiclass="ovo", ridge=1), (5_000, 1, 40)),
        (SquaredHingeClassifier(KERNEL, budget=400, ridge=1), (5_000, 1, 2)),
        (SquaredHingeClassifier(KERNEL, budget=700, ridge=1, sparse=True), (3_000, 1, 2)),
        (IRSVMRegressor(state_kernel=Gaussian(), budget=600, ridge=1, effort="quick"), (1_000, 1, 1)),
    ],
)
def test_the_estimate_is_near_the_memory_that_training_takes(trainer, shape, monkeypatch):
    monkeypatch.setattr(parallel.joblib, "cpu_count", lambda: 1)
    x, y = sized(trainer, *shape)
    clone(trainer).set_params(budget=520).fit(x[:600, :1], y[:600] if y.ndim > 1 else y[:600] % 5)  # compiles
    peak = peak_bytes(lambda: trainer.fit(x, y))
    monkeypatch.setattr(memory, "available_bytes", lambda: 1)
    with pytest.raises(ValueError, match="needs about") as refusal:
        trainer.fit(x, y)
    assert 0.8 * peak < 1e6 * int(str(refusal.value).split()[3]) < 3 * peak


def test_memory_beyond_the_data_does_not_grow_with_the_frames_times_the_budget():
    def peak(frames):
        x, y = np.tile(plant(1000)[0], (frames // 1000, 1)), np.tile(plant(1000)[1], frames // 1000)
        return peak_bytes(lambda: LSSVMRegressor(KERNEL, budget=64).fit(x, y))

    peak(1000)
    assert peak(1_000_000) - peak(100_000) < 900_000 * 40  # a few row numbers, not 64 kernel values
