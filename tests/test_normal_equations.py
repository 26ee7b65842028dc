"""The sums and factors under every least-squares fit."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from samples import KERNELS, plant

from streamrk.kernels import Gaussian
from streamrk.train import lapack
from streamrk.train.examples import Examples
from streamrk.train.tape.batches import batches
from streamrk.train.tape.least_squares import NormalEquations, cholesky
from streamrk.train.tape.readouts import add_batches
from streamrk.train.tape.selection import Layout, scaled, spread_runs, standardiser


@pytest.mark.parametrize("size", [1, 2, 70])
def test_lapack_agrees_with_numpy_and_reads_only_the_lower_triangle(size):
    random = np.random.default_rng(0)
    rows, sides = random.normal(size=(100, 2 * size))[:, ::2], random.normal(size=(size, 3))
    system = np.triu(np.full((size, size), np.nan), 1)
    for part, factor in (rows, 3), (rows[:0], 1), (rows, -2):
        lapack.add_products(system, part, factor)
    lower = np.linalg.cholesky(rows.T @ rows)
    assert lapack.factorise(system)
    assert_allclose(system, lower, atol=1e-11)
    assert_allclose(lower @ lapack.divided(system, sides), sides)
    assert_allclose(lower.T @ lapack.divided(system, sides[:, 0], transposed=True), sides[:, 0])
    assert_allclose(rows.T @ rows @ lapack.solved(system, sides), sides)
    lapack.invert(system)
    assert_allclose(system @ lower, np.eye(size), atol=1e-11)
    assert not lapack.factorise(-np.eye(size))


def test_a_matrix_that_rounding_left_indefinite_still_factors():
    system = np.ones((30, 30)) - 1e-12 * np.eye(30)
    factor = cholesky(system)
    assert_allclose(factor @ factor.T, system, atol=1e-10)
    with pytest.raises(ValueError, match="scale the inputs down"):
        cholesky(np.diag([1.0, -1.0]))


@pytest.mark.parametrize("kernel", ["gaussian", "fading", "arcsine"])
@pytest.mark.parametrize(("starts", "stride"), [([0], 1), ([0], 7), ([0, 3, 2000, 2001, 2300, 8990], 3)])
def test_batches_sum_to_the_normal_equations_of_one_pass(kernel, starts, stride):
    x, y = plant(9000)
    y[3000:5500], y[6000:7000:2] = np.nan, np.nan  # a gap that is skipped, and some that are not
    examples = Examples(x, y[:, None], np.array(starts))
    scale = standardiser(examples) if kernel == "arcsine" else None
    layout = Layout.of_runs(examples, KERNELS[kernel], stride, scale, spread_runs(examples, stride, 40, 5, 0))
    machine, known = layout.kernel.rows(layout.frames, layout.starts, stride), examples.known
    values = np.concatenate([machine(scaled(x[first:end], scale)) for first, end in examples.spans])
    (parts,) = batches(layout, np.split(np.flatnonzero(known), [2, 700, 5800]))
    assert 3000 + 2500 - 4 * stride - 7 < parts[2].first + max(parts[2].owns) <= 5500 - 4 * stride

    sums = NormalEquations.empty(40, 1)
    add_batches(sums, layout, parts)
    assert sums.count == known.sum()
    assert_allclose(sums.gram, np.tril(values[known].T @ values[known]), rtol=1e-11, atol=1e-9)
    assert_allclose(sums.moments[:, 0], y[known] @ values[known], rtol=1e-11, atol=1e-9)


def test_a_worker_needs_only_the_tape_and_its_share_of_the_rows():
    x, y = plant(8000)
    examples = Examples(x, y[:, None], np.arange(0, 8000, 1000))
    layout = Layout.of_runs(examples, Gaussian(), 1, None, spread_runs(examples, 1, 40, 5, 0))
    assert len(layout.without_data().examples) == 40
    assert [len(batch.examples) for batch in batches(layout, np.split(np.arange(8000), 4))[0]] == [2000] * 4
