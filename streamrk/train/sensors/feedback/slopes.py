"""How every output of a free run moves with every weight, carried forward in time."""

import functools

import numpy as np

from streamrk.engine import simd
from streamrk.engine.jit import Function, compiled, entry_point
from streamrk.engine.simd import load, store
from streamrk.kernels import Kernel
from streamrk.train.sensors.feedback.weights import FARTHEST, Course, Weights

_ROWS = 512  # of the Jacobian at once, so that they stay in cache
_REGISTERS = 2
_COLUMNS = _REGISTERS * simd.REGISTER_BYTES // 8
_NUDGE = 1e-7


def gauss_newton(
    course: Course, kernel: Kernel, weights: Weights, weighing: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """JᵀJ and Jᵀ(targets - outputs) in the order of `Weights.flat`.

    `weighing` has two factors for each row: on its error, or 0 to leave it out, and on the error before.
    """
    outputs, trace = course.run(kernel, weights, traced=True)
    residuals = course.examples.targets - outputs
    size, signals, targets = weights.size, len(weights.readout), outputs.shape[1]
    shared = sum(part.size for part in weights[:-1])
    width = shared + size + 1  # the weights, this sequence's first state, and the residual
    width += -width % _COLUMNS
    normal = np.zeros((shared + weights.starts.size + 1,) * 2)
    jacobian = simd.aligned((_ROWS * targets, width), np.float64)
    carried = simd.aligned((2, size + max(signals, targets), width), np.float64)
    before = simd.aligned((targets, width), np.float64)
    cells = np.zeros((len(weights.cells), trace.values.shape[1] - weights.linear.shape[1]))
    cells[:, : weights.cells.shape[1]] = weights.cells
    partials = np.zeros((_ROWS, 3, cells.shape[1]))
    arguments = kernel.recursion.shape, cells, trace.points, partials
    differentiate = entry_point(_partials(type(kernel).formula), *arguments)
    for (first, end), design in zip(course.examples.spans, course.design, strict=True):
        carried[:] = 0
        carried[0, :size, shared : shared + size] = np.eye(size)
        sums = np.zeros((width, width))
        for at in range(first, end, _ROWS):
            rows = slice(at, min(at + _ROWS, end))
            values, points = trace.values[rows], trace.points[rows]
            differentiate(*arguments[:2], points, partials)
            count = _jacobian(
                *weights[:-1],
                values,
                points,
                partials,
                weighing[rows],
                residuals[rows],
                carried,
                before,
                jacobian,
            )
            sums += jacobian[:count].T @ jacobian[:count]
        # Each column of the design takes its share of this sequence's first state.
        columns = np.r_[:shared, shared + np.tile(np.arange(size), len(design)), width - 1]
        shares = np.r_[np.ones(shared), np.repeat(design, size), 1]
        normal += sums[columns][:, columns] * shares * shares[:, None]
    return normal[:-1, :-1], normal[:-1, -1]


@functools.cache
def _partials(formula: Function) -> Function:
    def differentiate(shape: float, cells: np.ndarray, points: np.ndarray, out: np.ndarray) -> None:
        """κ's slopes by xy, xx and yy, from differences of the engine's own formula."""
        zero = simd.zeros(out, 1)
        for row in range(len(points)):
            for at in range(0, cells.shape[1], simd.width(zero)):
                xy = xx = yy = zero
                for axis in range(len(cells)):
                    cell = load(cells, (axis, at), zero)
                    xy, xx, yy = xy + cell * points[row, axis], xx + points[row, axis] ** 2, yy + cell * cell
                # Each nudge keeps xy² below xx·yy, where a formula may clip.
                nudge = _NUDGE * (1.0 + simd.sqrt(xx * yy))
                value, back = formula(xy, xx, yy, shape)[0], simd.copysign(nudge, 0.0 - xy)
                store(out, (row, 0, at), (formula(xy + back, xx, yy, shape)[0] - value) / back)
                store(out, (row, 1, at), (formula(xy, xx + nudge, yy, shape)[0] - value) / nudge)
                store(out, (row, 2, at), (formula(xy, xx, yy + nudge, shape)[0] - value) / nudge)

    differentiate.__qualname__ = f"partials_{formula.__name__}"
    return differentiate


@compiled
def _jacobian(
    linear: np.ndarray,
    projection: np.ndarray,
    cells: np.ndarray,
    readout: np.ndarray,
    mixing: np.ndarray,
    values: np.ndarray,
    points: np.ndarray,
    partials: np.ndarray,
    weighing: np.ndarray,
    residuals: np.ndarray,
    carried: np.ndarray,
    before: np.ndarray,
    out: np.ndarray,
) -> int:
    """carried[0] holds the state's slopes, and then the signals'. Returns the rows of `out` that it wrote."""
    (results, known), (axes, count), signals = linear.shape, cells.shape, len(readout)
    size = results - residuals.shape[1]
    at_cells = linear.size + projection.size
    at_readout = at_cells + cells.size
    at_mixing = at_readout + readout.size
    factors, levels = np.empty((results, size + signals)), np.empty(signals)
    written = 0
    for row in range(len(values)):
        now, then = row % 2, 1 - row % 2
        for result in range(results):
            for unit in range(size):
                factors[result, unit] = linear[result, unit]
        for signal in range(signals):
            own, level = size + signal, 0.0
            for column in range(carried.shape[2]):
                carried[now, own, column] = 0.0
            for cell in range(count):
                level += readout[signal, cell] * values[row, known + cell]
                carried[now, own, at_readout + signal * count + cell] = values[row, known + cell]
            levels[signal] = level
            for axis in range(axes):
                point, slope = points[row, axis], 0.0
                for cell in range(count):
                    by_xy, place, weight = partials[row, 0, cell], cells[axis, cell], readout[signal, cell]
                    slope += weight * (by_xy * place + 2 * partials[row, 1, cell] * point)
                    moved = by_xy * point + 2 * partials[row, 2, cell] * place
                    carried[now, own, at_cells + axis * count + cell] = weight * moved
                for term in range(known):
                    carried[now, own, linear.size + axis * known + term] = slope * values[row, term]
                for result in range(results):
                    for unit in range(size):
                        factors[result, unit] += mixing[result, signal] * slope * projection[axis, unit]
            for result in range(results):
                factors[result, own] = mixing[result, signal]
        for unit in range(size):
            if abs(values[row, unit]) >= FARTHEST:
                factors[:, unit] = 0.0
        zero = simd.zeros(carried, _REGISTERS)
        for result in range(results if weighing[row, 0] else size):
            for at in range(0, carried.shape[2], simd.width(zero)):
                total = zero
                for unit in range(size + signals):
                    total += load(carried, (now, unit, at), zero) * factors[result, unit]
                store(carried, (then, result, at), total)
            for term in range(known):
                carried[then, result, result * known + term] += values[row, term]
            for signal in range(signals):
                carried[then, result, at_mixing + result * signals + signal] += levels[signal]
            if result >= size:
                carried[then, result, -1] = residuals[row, result - size]
                for at in range(0, carried.shape[2], simd.width(zero)):
                    new, old = (
                        load(carried, (then, result, at), zero),
                        load(before, (result - size, at), zero),
                    )
                    store(out, (written, at), new * weighing[row, 0] + old * weighing[row, 1])
                    store(before, (result - size, at), new)
                written += 1
    return written
