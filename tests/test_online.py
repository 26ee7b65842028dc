import dataclasses
import functools
import pickle

import numpy as np
import pytest
from samples import blended_model, hopped_model, model_named, plant, random_filters, sensor_model, signal
from test_moments import SENSOR_MODELS, rounding

import streamrk
from streamrk import OnlineLearner
from streamrk.kernels import Gaussian
from streamrk.model.compose import Chain
from streamrk.model.probabilities import Softmax


def hopped_classifier():
    (stage,) = hopped_model().stages
    stage = dataclasses.replace(stage, inner=Chain((stage.inner, Softmax(2.0))), resting=np.array([0.3, 0.7]))
    return streamrk.Model((stage,), ("x0", "x1"), ("y",), ("off", "on"))


MORE = {
    "blend": blended_model,
    "hopped-classifier": hopped_classifier,
    "linear": lambda: sensor_model(dataclasses.replace(random_filters(2, 1), limits=np.full(1, 1e200))),
    "clipped": lambda: sensor_model(dataclasses.replace(random_filters(2, 1), limits=np.full(1, 0.5))),
}


def noisy_plant(frames, seed):
    x, y = plant(frames, seed)
    return x, y + np.random.default_rng(seed).normal(0, 0.03, frames)


@functools.cache
def good_model():
    return streamrk.LSSVMRegressor(Gaussian(0.5), budget=256).fit(*noisy_plant(2000, 0)).model_


def followed(learner, x, truths, delay=0, every=1):
    outputs = []
    for at, frame in enumerate(x):
        outputs.append(learner.step(frame))
        if at >= delay and at % every == 0:
            learner.learn(truths[at - delay], -1 - delay)
    return np.squeeze(outputs)


def rms(errors):
    return np.sqrt(np.mean(np.square(errors)))


def frozen_error(x, y):
    return rms(good_model().predict(x)[:, 0] - y)


@pytest.mark.parametrize("name", [*SENSOR_MODELS, *MORE])
def test_it_starts_as_the_model_learns_and_saves_what_it_learned(name, tmp_path):
    model, x = MORE[name]() if name in MORE else model_named(name), signal(400, seed=1)
    learner, trained = OnlineLearner(model), model.predict(x)
    assert np.allclose(np.vstack([learner.push(x), learner.finish()]), trained, atol=rounding(name))
    if model.labels:
        wanted = np.roll(np.eye(len(model.labels)), 1, axis=1)[trained.argmax(axis=1)]
        truths = [model.labels[index] for index in wanted.argmax(axis=1)]
    else:
        truths = wanted = 1.5 * trained - 0.5 + 0.3 * x[:, :1]
    for frame in x:
        if len(learner.push([frame])):
            learner.learn(truths[learner.rows - 1 - len(x)])
    learner.reset()
    learner.save(tmp_path / "adapted.msgpack")
    adapted = np.vstack([learner.push(x), learner.finish()])
    assert rms(adapted - wanted) < 0.7 * rms(trained - wanted)
    saved = streamrk.load(tmp_path / "adapted.msgpack")
    assert np.allclose(saved.predict(x), adapted, atol=rounding(name))
    assert np.allclose(OnlineLearner(saved).push(x), adapted[: len(x) - model.lookahead], atol=rounding(name))


def test_the_state_of_a_feedback_model_is_left_alone():
    model, x = model_named("feedback"), signal(200)
    learner = OnlineLearner(model)
    followed(learner, x, 3 * model.predict(x) + 1)
    (old,), (new,) = model.stages, learner.model.stages
    assert np.array_equal(new.weights[:, : old.size], old.weights[:, : old.size])
    assert not np.allclose(new.weights, old.weights)


@pytest.mark.parametrize(("delay", "every"), [(0, 1), (20, 1), (0, 10)])
def test_it_follows_offset_and_gain_within_tens_of_truths(delay, every):
    x, y = noisy_plant(600 + 2 * delay + 100 * every, 1)
    drifted = np.where(np.arange(len(y)) < 600, y, 1.5 * y + 2)
    errors = followed(OnlineLearner(good_model()), x, drifted, delay, every) - drifted
    assert rms(errors[-60 * every :]) < 2.2 * frozen_error(x, y)


def test_it_learns_a_change_that_is_no_gain_or_offset():
    x, y = noisy_plant(1500, 1)
    changed = y + 0.5 * x[:, 0] * x[:, 1]
    errors = followed(OnlineLearner(good_model()), x, changed) - changed
    assert rms(errors[500:]) < 0.5 * frozen_error(x, changed)


@pytest.mark.parametrize(("delay", "every"), [(0, 1), (300, 1), (5, 30)])
def test_a_good_model_stays_good(delay, every):
    x, y = noisy_plant(2000, 2)
    assert rms(followed(OnlineLearner(good_model()), x, y, delay, every) - y) < 1.1 * frozen_error(x, y)


@pytest.mark.parametrize("row", [0, 3, 500])
def test_an_outlier_does_no_harm(row):
    x, y = noisy_plant(1000, 3)
    errors = followed(OnlineLearner(good_model()), x, np.where(np.arange(1000) == row, 1e12, y)) - y
    assert rms(errors) < 1.1 * frozen_error(x, y)


@pytest.mark.parametrize("jitter", [0, 1e-4])
def test_steady_input_winds_nothing_up_and_memory_stays_level(jitter):
    learner, random = OnlineLearner(good_model(), memory=200), np.random.default_rng(0)
    steady = 0.3 + random.normal(0, jitter, (20_000, 2))
    size = len(pickle.dumps(learner))
    followed(learner, steady, good_model().predict(steady)[:, 0] + random.normal(0, 0.03, len(steady)))
    assert len(pickle.dumps(learner)) < size + 1000
    x, y = noisy_plant(500, 4)
    learner.reset()
    assert rms(learner.push(x)[:, 0] - y) < 1.3 * frozen_error(x, y)


def test_each_target_may_come_by_itself():
    model, x = model_named("feedback"), signal(300)
    truths = model.predict(x) + np.array([2, -1])
    gappy = np.where(np.arange(300)[:, None] % 2 == [0, 1], truths, np.nan)
    assert rms((followed(OnlineLearner(model), x, gappy) - truths)[200:]) < 0.02


def test_blocks_steps_and_a_pickled_copy_agree():
    (x, y), learner = noisy_plant(300, 5), OnlineLearner(good_model(), max_delay=20)
    followed(learner, x[:200], y + 1)
    copy = pickle.loads(pickle.dumps(learner))
    assert np.allclose([learner.step(frame) for frame in x[200:]], copy.push(x[200:]))
    for each in learner, copy:
        for row in range(279, 300):
            each.learn(y[row], row)
    assert np.allclose(learner.step(x[0]), copy.step(x[0]))


def test_refusals_name_their_cause_and_change_nothing():
    learner = OnlineLearner(good_model(), max_delay=5)
    learner.push(signal(10))
    before = pickle.dumps(learner)
    for call, cause in [
        (lambda: learner.learn(1.0, 3), "row 3 is 6 rows late, and max_delay is 5"),
        (lambda: learner.learn(1.0, 10), "no row 10"),
        (lambda: learner.learn(np.inf), "must lie within"),
        (lambda: learner.learn([1, 2]), "a number for each of y"),
        (lambda: learner.learn("high"), "a number for each of y"),
        (lambda: learner.step([np.nan, 0]), "NaN"),
        (lambda: OnlineLearner(good_model()).learn(1.0), "0 have been returned"),
        (lambda: OnlineLearner(good_model(), max_delay=-1), "max_delay must be"),
        (lambda: OnlineLearner(good_model(), max_delay=10**9), "max_delay is at most"),
        (lambda: OnlineLearner(good_model(), memory=0), "memory must be"),
        (lambda: OnlineLearner(good_model().stream()), "takes a Model"),
        (lambda: OnlineLearner(model_named("mfcc")), "not an audio model"),
    ]:
        with pytest.raises(ValueError, match=cause):
            call()
    learner.learn(None)
    learner.learn(np.nan)
    assert pickle.dumps(learner) == before
    classifier = OnlineLearner(hopped_classifier())
    classifier.step([0, 0])
    with pytest.raises(ValueError, match="no class 'dim'; it has off, on"):
        classifier.learn("dim")
