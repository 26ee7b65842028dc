import dataclasses
import os
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest
import reference
import soundfile
from numpy.testing import assert_allclose
from samples import DEMO, KERNELS, model_named, random_stack, random_tape, sensor_model, signal
from sklearn.metrics.pairwise import polynomial_kernel, rbf_kernel

from streamrk.engine import elementary, integers, matmul, simd
from streamrk.frontend.affine import Affine
from streamrk.kernels import FadingGaussian, Gaussian, Linear, Polynomial, Rectifier
from streamrk.model.tapes import SparseTape
from tools.speed.precision import in_float64


def lanewise(function, values):
    @numba.njit
    def apply(values, out):
        zero = simd.zeros(values, 1)
        for at in range(0, len(values), simd.width(zero)):
            simd.store(out, (at,), function(simd.load(values, (at,), zero)))
        return out

    return apply(values, np.empty_like(values))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_exp_and_asin_are_right_to_a_few_bits(dtype):
    bits = 6 * np.finfo(dtype).eps
    x = np.linspace(-59, 59, 1 << 16).astype(dtype)
    assert_allclose(lanewise(elementary.exp, x), np.exp(x.astype(float)), rtol=bits)
    z = np.concatenate([np.linspace(-1, 1, 1 << 16), np.geomspace(1e-12, 1, 64)]).astype(dtype)
    assert_allclose(lanewise(elementary.asin, z), np.arcsin(z.astype(float)), rtol=bits)


@pytest.mark.parametrize("precision", matmul.PRECISIONS)
@pytest.mark.parametrize(("rows", "depth", "columns"), [(1, 1, 1), (13, 39, 40), (50, 7, 129)])
def test_packed_products(precision, rows, depth, columns):
    x, weights = signal(rows, depth), signal(depth, columns, 1)
    rounded = matmul.rounded(weights, precision)
    assert_allclose(rounded, weights, rtol=2**-8)
    assert_allclose(Affine(weights, weights[0], precision).run(x), x @ rounded + weights[0], atol=1e-5)


@pytest.mark.parametrize("name", KERNELS)
def test_gram_equals_the_papers_and_is_positive_semi_definite(name):
    kernel, x, y = KERNELS[name], signal(9, 3), signal(14, 3, 1)
    assert_allclose(kernel.gram(x, y), reference.gram(kernel, x, y), rtol=1e-11, atol=1e-14)
    joint = np.block([[kernel.gram(a, b) for b in (x, y)] for a in (x, y)])
    assert np.linalg.eigvalsh(joint).min() > -1e-12


def test_without_recurrence_the_kernels_are_the_static_ones():
    x, y = signal(9, 3), signal(5, 3, 1)
    for kernel in Gaussian(0.7, 0), FadingGaussian(0.7, 0):
        assert_allclose(kernel.gram(x, y), rbf_kernel(x, y, gamma=0.49 / 2))
    assert_allclose(Polynomial(0.7, 0, degree=3).gram(x, y), polynomial_kernel(x, y, 3, gamma=0.49, coef0=0))


@pytest.mark.parametrize(
    "make",
    [
        lambda: Gaussian(0),
        lambda: Linear(1, -1),
        lambda: Gaussian(np.nan),
        lambda: Rectifier(order=0),
        lambda: Polynomial(degree=1.5),
    ],
)
def test_senseless_kernels_are_refused(make):
    with pytest.raises(ValueError, match="must be"):
        make()


def test_a_gram_matrix_that_diverges_names_the_cause():
    with pytest.raises(ValueError, match="diverges"):
        Polynomial(2, 0.9).gram(np.ones((30, 1)), np.ones((30, 1)))


@pytest.mark.parametrize("threshold", [0.5, 0.9])
@pytest.mark.parametrize("outputs", [1, 2, 3, 5, 39, 70])
def test_dense_and_sparse_readouts_agree_with_the_gram_matrix(outputs, threshold):
    tape, x = random_tape(Gaussian(0.5), 600, 2, outputs, 2, "float64"), signal(110)
    weights = tape.weights * (signal(600, outputs) > threshold)
    expected = tape.kernel.rows(tape.frames, tape.starts, 2)(x) @ weights + tape.bias
    sparse = SparseTape(
        tape.kernel,
        tape.frames,
        tape.starts,
        2,
        "float64",
        tape.bias,
        *weights.nonzero(),
        weights[weights != 0],
    )
    for stage in dataclasses.replace(tape, weights=weights), sparse:
        assert_allclose(stage.run(x), expected, atol=1e-12)
        assert sensor_model(stage).support_vectors == weights.any(axis=1).sum()


def test_a_stack_layer_is_a_fading_gaussian_tape_with_a_gain_on_each_cell():
    stack, x = random_stack(6, "float64"), signal(90, 6)
    kernel, starts, summed = FadingGaussian(1, 0.9), np.arange(0, 24, 4), x.copy()
    for layer, stride in enumerate(stack.strides):
        u = summed @ stack.projections[layer] + stack.projection_biases[layer]
        u /= np.sqrt(np.mean(u**2, axis=1, keepdims=True) + 1e-6)
        values = reference.gram(kernel, u, stack.frames[layer], starts, stride)
        xx = [reference.kappa(Linear(1, 0.9), *[u[t % stride : t + 1 : stride]] * 2) for t in range(len(u))]
        gains = np.exp(stack.offsets[layer] + kernel.norms(stack.frames[layer], starts) / 2 + np.c_[xx] / 2)
        summed += (gains * values) @ stack.readouts[layer] + stack.biases[layer]
    assert_allclose(stack.run(x), summed, atol=1e-9)


@pytest.mark.parametrize("size", [1e-12, 1.0, 1e12])
def test_integer_products_are_four_times_as_exact_as_bfloat16(size):
    left, weights = (
        (size * signal(13, 256) ** 5).astype(np.float32),
        signal(256, 70, 1) * np.geomspace(1e-6, 1, 70),
    )
    left[3], weights[:, 5] = 0, 0
    left[4] = size * np.sign(weights[:, 6])  # as large a sum as there can be
    panels = integers.pack(matmul.pack(weights, "float32"))
    out = np.zeros((13, matmul.columns(panels)), np.float32)

    @numba.njit
    def multiply(left, pairs, panels, out):
        integers.round_rows(left, len(left), pairs)
        integers.multiply(pairs, len(left), panels, out, False)

    multiply(left, integers.new_pairs(13, 256), panels, out)
    exact, lengths = left @ weights, np.maximum(np.linalg.norm(weights, axis=0), 1e-30)
    ours, halved = (
        np.linalg.norm((each - exact) / lengths)
        for each in (out[:, :70], left @ matmul.rounded(weights, "bfloat16"))
    )
    assert ours < halved / 4
    assert not out[3].any() and not out[:, 5].any()


def test_integers_hardly_change_the_bundled_model():
    model, audio = model_named("phones-en"), soundfile.read(DEMO)[0]
    exact = in_float64(model, "bfloat16")
    assert 1e-5 < np.abs(model.predict(audio) - exact.predict(audio)).max() < 2e-3


CHECK = """
import numpy as np, samples, reference, streamrk
tape, x = samples.random_tape(samples.KERNELS["arcsine"], 270, 2, 7, 2, "float32"), samples.signal(14)
expected = reference.gram(tape.kernel, x, tape.frames, tape.starts, 2) @ tape.weights + tape.bias
np.testing.assert_allclose(tape.run(x), expected, atol=2e-5)
"""


def test_the_engine_is_right_on_a_processor_without_wide_vectors(tmp_path):
    settings = {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    subprocess.run(
        [sys.executable, "-c", CHECK], env=os.environ | settings, cwd=Path(__file__).parent, check=True
    )
