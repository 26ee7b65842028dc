"""The squared hinge, its sparse solution, and one-vs-one voting."""

import itertools

import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.svm import SVC

import streamrk
from streamrk import LSSVMClassifier, SquaredHingeClassifier
from streamrk.kernels import Arcsine, FadingGaussian, Gaussian, Linear, Polynomial, Rectifier
from streamrk.model.probabilities import Vote
from streamrk.model.tapes import SparseTape
from streamrk.train.examples import Examples
from streamrk.train.newton import Features, Gram, margin_bounds, newton, residuals
from streamrk.train.tape.pairs import Pool, split
from streamrk.train.tape.selection import lead_in_runs
from streamrk.train.tape.sparse import Windows
from tools.papers.tasks import narma

KERNEL = Gaussian(0.3, 0.8)
VARIANTS = {
    "tape": SquaredHingeClassifier(KERNEL, budget=200),
    "tape-pairs": SquaredHingeClassifier(KERNEL, budget=200, multiclass="ovo"),
    "sparse": SquaredHingeClassifier(KERNEL, sparse=True, budget=400),
    "sparse-pairs": SquaredHingeClassifier(KERNEL, sparse=True, multiclass="ovo", budget=300),
    "least-squares-pairs": LSSVMClassifier(KERNEL, budget=200, multiclass="ovo"),
}
every_variant = pytest.mark.parametrize("classifier", VARIANTS.values(), ids=VARIANTS)


def past_direction(frames, seed=0, lag=1, noise=0.0):
    """Three classes, by the direction of an earlier frame."""
    random = np.random.default_rng(seed)
    x = random.standard_normal((frames, 2))
    past = np.roll(x, lag, axis=0) + noise * random.standard_normal(x.shape)
    return x, np.digitize(np.arctan2(*past.T), [-np.pi / 3, np.pi / 3])


def assert_streams_like_any_model(model, x, folder):
    whole = model.predict(x)
    model.save(folder / "model.msgpack")
    loaded = streamrk.load(folder / "model.msgpack")
    assert_array_equal(loaded.predict(x), whole)
    stream = model.stream()
    rows = [stream.push(block) for block in np.split(x[:50], [0, 1, 8])]
    resumed = loaded.stream(state=stream.snapshot())
    assert_allclose(np.concatenate([*rows, resumed.push(x[50:]), resumed.finish()]), whole, atol=1e-5)


def test_newton_finds_the_solution_of_libsvm():
    x, labels = past_direction(900, lag=0, noise=0.3)
    gram, ridge = Gaussian(1.0, 0.0).gram(x, x), 0.1
    weights, bias = newton(Gram(gram), margin_bounds(labels == 1), ridge)
    # The 2-norm soft margin is a hard margin with the ridge added to the kernel.
    oracle = SVC(kernel="precomputed", C=1e9, tol=1e-7).fit(gram + ridge * np.eye(len(x)), labels == 1)
    assert set(np.flatnonzero(weights)) == set(oracle.support_)
    assert_allclose(weights[oracle.support_], oracle.dual_coef_[0], atol=1e-3)
    assert bias == pytest.approx(oracle.intercept_[0], abs=1e-4)


@pytest.mark.parametrize("loss", ["hinge", "squares", "tube"])
@pytest.mark.parametrize("shape", [(500, 6), (40, 60)])
def test_newton_reaches_a_zero_gradient_in_the_primal_and_the_dual(loss, shape):
    random = np.random.default_rng(0)
    x = random.standard_normal(shape)
    y = x[:, 0] + 0.3 * random.standard_normal(len(x))
    bounds = y + np.array([[-0.4], [0.4]]) if loss == "tube" else margin_bounds(y > 0, loss == "hinge")
    weights, bias = newton(Features(x), bounds, 0.01)
    errors = residuals(x @ weights + bias, bounds)
    assert_allclose([*(errors @ x), errors.sum()], [*(0.01 * weights), 0], atol=1e-8)
    assert_allclose(newton(Gram(x @ x.T), bounds, 0.01).weights @ x, weights, atol=1e-6)


def test_features_that_reuse_their_sums_solve_as_new_ones_do():
    random = np.random.default_rng(0)
    x, aims = random.standard_normal((300, 5)), np.ones(300)
    reused = Features(x)
    for changes in 300, 3, 40, 0, 250, 10:
        aims = aims.copy()
        aims[random.permutation(300)[:changes]] = random.choice([-1, 1, np.nan], changes)
        assert_allclose(
            np.hstack(reused.solve(aims, 0.1)), np.hstack(Features(x).solve(aims, 0.1)), atol=1e-12
        )


@pytest.mark.parametrize("kernel", [Gaussian(0.5, 1.1), Arcsine(0.5, 1.5, 0.2), FadingGaussian(0.4, 0.9)])
def test_windows_match_the_reference(kernel):
    random = np.random.default_rng(0)
    x = random.standard_normal((60, 2))
    examples = Examples(x, np.zeros((60, 1)), np.array([0, 25]))
    rows, columns = random.integers(0, 60, 200), np.array([0, 1, 24, 26, 40, 59])
    depths, lengths = random.integers(1, 7, 200), np.array([3, 3, 5, 4, 1, 2])

    def window(row, depth):
        return x[0 if row < 25 else 25 : row + 1][::-2][:depth][::-1]

    expected = [
        [reference.kappa(kernel, window(*row), window(*cell)) for cell in zip(columns, lengths, strict=True)]
        for row in zip(rows, depths, strict=True)
    ]
    assert_allclose(
        Windows(examples, kernel, 2, None).gram(rows, depths, columns, lengths), expected, atol=1e-11
    )


def test_lead_ins_merge_within_a_phase_and_stop_at_a_sequence_start():
    examples = Examples(np.zeros((40, 1)), np.zeros((40, 1)), np.array([0, 21]))
    runs = lead_in_runs(examples, np.array([6, 8, 8, 7, 20, 22, 27, 33]), stride=2, depth=3)
    assert [run.tolist() for run in runs] == [
        [2, 4, 6, 8],
        [16, 18, 20],
        [3, 5, 7],
        [23, 25, 27, 29, 31, 33],
        [22],
    ]


@every_variant
def test_learns_the_past_and_streams(classifier, tmp_path):
    (x, y), (later, truth) = past_direction(800), past_direction(500, seed=1)
    assert classifier.fit(x, y).score(later, truth) > 0.88
    assert classifier.held_out_error_ < 0.15
    assert_array_equal(classifier.decision_function(later).argmax(axis=1), classifier.predict(later))
    assert_streams_like_any_model(classifier.model_, later, tmp_path)


@every_variant
def test_probabilities_are_calibrated(classifier):
    (x, y), (later, truth) = past_direction(4000, noise=0.7), past_direction(3000, seed=1, noise=0.7)
    probabilities = classifier.fit(x, y).predict_proba(later)
    assert probabilities.max(axis=1).mean() == pytest.approx(classifier.score(later, truth), abs=0.05)


@every_variant
@pytest.mark.parametrize("row", [0, 25])
def test_a_class_seen_once(classifier, row):
    x, y = past_direction(200)
    y[row] = 3  # row 25 lies in a held-out block
    probabilities = classifier.fit(x, y).predict_proba(x)
    assert probabilities.shape == (200, 4)
    assert probabilities[row, 3] > np.median(probabilities[:, 3])
    assert classifier.score(x, y) > 0.85


def test_the_sparse_model_is_the_one_that_was_validated(tmp_path):
    x, y = past_direction(3000, lag=2, noise=0.2)
    fitted = SquaredHingeClassifier(KERNEL, stride=2, sparse=True, multiclass="ovo", budget=150).fit(x, y)
    fitted.model_.save(tmp_path / "model.msgpack")
    model, (_, held) = (
        streamrk.load(tmp_path / "model.msgpack"),
        split(Examples.join([x], [y[:, None] * 1.0], 3)),
    )
    assert np.mean(model.predict(x).argmax(axis=1)[held] != y[held]) == fitted.held_out_error_ < 0.2
    tape = model.stages[0]
    assert isinstance(tape, SparseTape)
    assert len(tape.weights) < 3 * 150 * 0.8
    assert tape.support_vectors < tape.cells < tape.support_vectors * fitted.depth_


def test_lead_ins_do_not_spoil_large_cancelling_weights():
    (x, y), (later, truth) = past_direction(3000), past_direction(500, seed=1)
    flat = SquaredHingeClassifier(Gaussian(0.01, 0.8), sparse=True, multiclass="ovo", budget=200)
    assert flat.fit(x, y).score(later, truth) > 0.85


def test_lead_ins_do_not_spoil_a_kernel_that_remembers_the_mean_of_its_input():
    (x, y), (later, truth) = (narma(3000, np.random.default_rng(seed)) for seed in range(2))
    y, truth = (np.digitize(each, [0.3, 0.37, 0.45]) for each in (y, truth))
    kernel = FadingGaussian(0.5, 0.96)
    classifier = SquaredHingeClassifier(kernel, sparse=True, multiclass="ovo", budget=300, ridge=1e-3).fit(
        x, y
    )
    assert np.mean((classifier.predict(later) == truth)[100:]) > 0.6


def test_39_classes_share_one_tape():
    random = np.random.default_rng(0)
    y = random.integers(0, 39, 800)
    x = 3 * random.standard_normal((39, 6))[y] + 0.3 * random.standard_normal((800, 6))
    classifier = SquaredHingeClassifier(Gaussian(0.2, 0.0), sparse=True, multiclass="ovo", ridge=0.1).fit(
        x, y
    )
    tape, _ = classifier.model_.stages
    assert classifier.margins(x).shape == (800, 741)
    assert tape.cells <= 800 and np.bincount(tape.sources).max() <= 38
    assert classifier.score(x, y) > 0.99


def test_the_class_with_most_votes_wins():
    margins = np.random.default_rng(0).standard_normal((300, 10))
    votes = np.zeros((300, 5))
    for pair, (first, second) in enumerate(itertools.combinations(range(5), 2)):
        votes[np.arange(300), np.where(margins[:, pair] >= 0, first, second)] += 1
    probabilities = Vote(5, 2.0).run(margins)
    assert_array_equal(votes[np.arange(300), probabilities.argmax(axis=1)], votes.max(axis=1))
    assert_allclose(probabilities.sum(axis=1), 1)


def test_a_label_delay_lets_the_model_see_later_frames(tmp_path):
    (x, y), (later, truth) = past_direction(600, lag=-2), past_direction(300, seed=1, lag=-2)
    early, late = (SquaredHingeClassifier(KERNEL, sparse=True, delay=delay).fit(x, y) for delay in (0, 2))
    assert early.score(later, truth) < 0.5 < 0.85 < late.score(later, truth)
    assert late.margins(later).shape == (300, 3)
    assert_streams_like_any_model(late.model_, later, tmp_path)


def test_subsets_keep_the_class_shares_and_the_rare_class():
    labels = np.repeat([0.0, 1, 2], [9000, 3000, 8])
    pool = Pool(Examples(labels[:, None], labels[:, None], np.array([0]), 3), np.arange(len(labels)), 300, 0)
    rows = pool.draw([0, 1, 2])
    common, middling, rare = np.bincount(labels[rows].astype(int))
    assert len(set(rows)) == len(rows) <= 300 and rare == 8 and 2.5 < common / middling <= 3


@every_variant
def test_half_width_frames_on_disk_and_classes_without_frames(classifier, tmp_path):
    x, y = past_direction(3000)
    np.save(tmp_path / "frames.npy", x.astype(np.float16))
    examples = Examples(
        np.load(tmp_path / "frames.npy", "r"), np.float32(y[:, None]), np.arange(0, 3000, 300), 5
    )
    small = type(classifier)(**classifier.get_params() | {"budget": 200})
    model = streamrk.Model(small.fit_stages(examples), ("a", "b"), ("y",), tuple("01234"))
    assert np.mean(model.predict(x).argmax(axis=1) == y) > 0.8


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("kernel", [Linear(1.0, 1.0), Polynomial(3.0, 0.9), Rectifier(3.0, 0.9, 2)])
def test_a_diverging_kernel_is_refused(kernel, sparse):
    with pytest.raises(ValueError, match="diverges"):
        SquaredHingeClassifier(kernel, sparse=sparse).fit(*past_direction(200))


def test_a_stream_refuses_the_frame_that_would_diverge():
    x, y = past_direction(200)
    model = SquaredHingeClassifier(Polynomial(0.1), sparse=True).fit(x, y).model_
    stream = model.stream()
    with pytest.raises(ValueError, match="diverges"):
        stream.push([[1e3, 1e3]])
    assert_allclose(stream.push(x), model.predict(x))


@pytest.mark.parametrize(
    "settings",
    [{"multiclass": "all"}, {"depth": 3}, {"depth": 0, "sparse": True}, {"ridge": -1}, {"effort": "x"}],
)
def test_mistakes_name_the_setting(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        SquaredHingeClassifier(KERNEL, **settings).fit(*past_direction(50))
