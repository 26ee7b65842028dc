"""The feedback stage, and the slopes that tune it."""

import dataclasses

import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose
from samples import KERNELS, random_feedback, sensor_model, signal

from streamrk.kernels import Gaussian, Polynomial
from streamrk.model.feedback import Feedback
from streamrk.train.examples import Examples
from streamrk.train.sensors.feedback import designs, linear
from streamrk.train.sensors.feedback.bounds import bounded
from streamrk.train.sensors.feedback.descent import descend
from streamrk.train.sensors.feedback.slopes import gauss_newton
from streamrk.train.sensors.feedback.weights import Course


@pytest.mark.parametrize("name", KERNELS)
def test_the_loop_equals_its_definition(name):
    stage, frames = random_feedback(KERNELS[name], outputs=2), 20 * signal(30) ** 9
    state, expected = np.append(frames[0] - stage.offset, 1) @ stage.guess, []
    for frame in frames:
        v = np.r_[state.clip(-9, 9), frame - stage.offset, 1]
        z = (v @ stage.projection).clip(-9, 9)
        values = [reference.gram(stage.kernel, z[None], cell[None])[0, 0] for cell in stage.frames]
        state, output = np.split(np.r_[v, values] @ stage.weights, [3])
        expected.append(output)
    assert_allclose(stage.run(frames), expected, rtol=1e-6, atol=1e-6)


def cart():
    """Position and speed under a force. It never forgets its first state."""
    weights = np.array([[1, 0, 1], [0.1, 0.95, 0], [0, 0.1, 0], [0, 0, 0.0]])
    no_cells = np.zeros((4, 0)), np.zeros((0, 0))
    following = 100 * np.eye(2), 1e-12 * np.eye(2), np.array([1e-10]), np.zeros(0, int)
    return Feedback(
        Gaussian(), np.zeros(1), np.zeros((2, 2)), *no_cells, weights, np.full(2, 1e3), *following
    )


@pytest.mark.parametrize("share", [1.0, 0.25])
def test_a_warm_up_finds_the_state_in_blocks_of_any_size_and_past_gaps(share):
    force, stage = signal(400, 1), cart()
    truth = stage.run(force + 3 * (np.arange(400) < 100)[:, None])[100:]
    stage = dataclasses.replace(stage, weights=stage.weights * [1, 1, share], share=share)
    model, measured = sensor_model(stage, channels=1), np.where(np.arange(300) < 9, truth[:, 0], np.nan)
    measured[3] = np.nan
    whole = model.stream().push(force[100:], measured)
    assert np.abs(model.predict(force[100:]) / share - truth).min() > 1
    assert_allclose(whole[9:] / share, truth[9:], atol=1e-3)
    assert whole[0] == 0, "a row's own target must not reach its prediction"
    stream = model.stream()
    rows = [stream.push(force[100:106], measured[:6])]
    rows += [model.stream(state=stream.snapshot()).push(force[106:], measured[6:])]
    assert_allclose(np.vstack(rows), whole, atol=1e-9)


@pytest.mark.parametrize("measured", [[1.0, np.inf], [1.0], [[1.0, 2.0], [3.0, 4.0]]])
def test_bad_measured_targets_are_refused_and_change_nothing(measured):
    stream = sensor_model(cart(), channels=1).stream()
    before = stream.snapshot()
    with pytest.raises(ValueError):
        stream.push([0.5, 0.5], measured)
    assert stream.snapshot() == before


def test_an_unstable_loop_stays_within_its_limits():
    stage = random_feedback(Polynomial(1, 0, 3))
    outputs = dataclasses.replace(stage, weights=10 * stage.weights).run(signal(5000))
    assert np.abs(outputs).max() < 1e7


def course_of(sequences, learns_guess=False):
    frames = signal(1100)
    targets = np.tanh(np.cumsum(frames, axis=0) / 9) + 0.1 * signal(1100, 2, 1)
    return Course(Examples(frames, targets, np.arange(sequences) * 1100 // sequences), learns_guess)


@pytest.mark.parametrize(("seed", "sequences"), [(0, 1), (1, 2), (2, 25), (3, 1), (4, 3), (5, 1), (11, 2)])
def test_the_slopes_equal_finite_differences(seed, sequences):
    random, course = np.random.default_rng(seed), course_of(sequences, sequences > 20)
    fit = designs.with_cells(linear.by_lags(course, 3, 5, random), course, random)
    flat = fit.weights.flat() + random.normal(0, 0.01, len(fit.weights.flat()))
    weighing = np.column_stack([random.random(1100), np.full(1100, -0.7)])
    weighing[course.examples.starts, 1] = weighing[500:520] = weighing[520, 1] = 0

    def news(flat):
        errors = course.examples.targets - course.run(fit.kernel, fit.weights.filled(flat))[0]
        return (weighing[:, :1] * errors + weighing[:, 1:] * np.roll(errors, 1, axis=0)).ravel()

    normal, pull = gauss_newton(course, fit.kernel, fit.weights.filled(flat), weighing)
    directions = random.normal(size=(4, len(flat)))
    moves = np.array([news(flat - 1e-6 * each) - news(flat + 1e-6 * each) for each in directions]) / 2e-6
    assert_allclose(directions @ normal @ directions.T, moves @ moves.T, rtol=2e-3)
    assert_allclose(directions @ pull, moves @ news(flat), rtol=2e-3)


def test_whitening_changes_no_output():
    course = course_of(2)
    fit = descend(linear.by_subspace(course, 2, 6), course, course.examples.known, 3)
    before, after = (
        course.run(each.kernel, each.weights, True) for each in (fit, linear.whitened(fit, course))
    )
    assert_allclose(after[0], before[0], atol=1e-8)
    assert_allclose(np.cov(after[1].values[:, :2].T), np.eye(2), atol=1e-6)


@pytest.mark.parametrize(("cubic", "is_kept"), [(-0.002, True), (0.06, False)])
def test_a_loop_that_a_shock_would_trap_is_not_kept(cubic, is_kept):
    """s' = 0.9 s + 0.1 x + cubic·s³ is calm on its data. But a softening spring has a point of no return."""
    frames = np.random.default_rng(0).normal(size=(1500, 1))
    course = Course(Examples(frames, 0 * frames, np.zeros(1, int)), False)
    fit = linear.by_lags(course, 1, 5, np.random.default_rng(0))
    weights = fit.weights._replace(
        linear=np.array([[0.9, 0.1, 0], [1, 0, 0]]),
        projection=np.array([[1.0, 0, 0]]),
        cells=np.ones((1, 1)),
        readout=np.ones((1, 1)),
        mixing=np.array([[cubic], [0]]),
    )
    fit = dataclasses.replace(fit, kernel=Polynomial(1, 0, 3), weights=weights)
    assert np.abs(course.run(fit.kernel, weights)[0]).max() < 1.1
    assert (bounded(fit, course, (2.5,)) is not None) == is_kept
