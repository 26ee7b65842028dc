"""The memory function and capacity of Hermans 6.3."""

from collections.abc import Iterator

import numpy as np

from streamrk.engine.checks import require
from streamrk.model.model import Model
from streamrk.model.tapes import BaseTape, SparseTape, Tape
from streamrk.train.examples import BLOCK
from streamrk.train.tape.least_squares import NormalEquations

LAGS = 200


def memory_function(
    source: Model | BaseTape, lags: int = LAGS, frames: int = 3 * BLOCK, seed: int = 0
) -> np.ndarray:
    """m(k) of Hermans eq. 48, for k from 0: how well the support vectors recall the input k strides ago.

    The input is independent draws from the values on the tape, and m is summed over its channels. The
    readouts are fitted on `frames` of it and judged on as many more. The sum of m is the memory capacity.
    """
    tapes = (
        [part for part in source.chain.parts() if isinstance(part, BaseTape)]
        if isinstance(source, Model)
        else [source]
    )
    require(len(tapes) == 1, f"a memory function needs a model with one tape, not {len(tapes)}")
    require(lags >= 1 and frames >= 2, "a memory function needs at least 1 lag and 2 frames")
    tape, random = tapes[0], np.random.default_rng(seed)
    assert isinstance(tape, Tape | SparseTape)
    support = np.flatnonzero(tape.weights.any(axis=1)) if isinstance(tape, Tape) else np.unique(tape.sources)
    if not len(support):
        return np.zeros(lags)
    machine = tape.kernel.rows(tape.frames, tape.starts, 1)
    signal = np.column_stack([random.choice(channel, lags + 2 * frames) for channel in tape.frames.T]).astype(
        float
    )
    pasts = np.lib.stride_tricks.sliding_window_view(signal[1:] - signal.mean(axis=0), lags, axis=0)[
        ..., ::-1
    ]
    state = machine.start()
    machine.advance(state, signal[:lags])

    def blocks(first: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for at in range(first, first + frames, BLOCK):
            end = min(at + BLOCK, first + frames)
            values = machine.advance(state, signal[lags + at : lags + end]).take(support, axis=1)
            yield values, pasts[at:end].reshape(end - at, -1)

    sums = NormalEquations.empty(len(support), lags * signal.shape[1])
    for values, past in blocks(0):
        sums.add(values, past)
    weights, bias = sums.solve(np.zeros_like(sums.gram))
    moments = np.zeros((3, len(bias)))
    for values, past in blocks(frames):
        recalled = values @ weights + bias
        moments += [(recalled * past).sum(axis=0), (recalled**2).sum(axis=0), (past**2).sum(axis=0)]
    varies = np.repeat(np.ptp(signal, axis=0) > 0, lags)
    return (varies * moments[0] ** 2 / (moments[1] * moments[2] + 1e-300)).reshape(-1, lags).sum(axis=0)


def memory_capacity(
    source: Model | BaseTape, lags: int = LAGS, frames: int = 3 * BLOCK, seed: int = 0
) -> float:
    return float(memory_function(source, lags, frames, seed).sum())
