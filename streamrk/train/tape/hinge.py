"""Support vector classifiers with the squared hinge loss, on recursive kernels."""

import numpy as np

from streamrk.engine.checks import require
from streamrk.engine.stage import Stage
from streamrk.frontend.scaling import Scale
from streamrk.kernels import Gaussian, Kernel
from streamrk.train.analysis import lead_in_depth
from streamrk.train.examples import Examples
from streamrk.train.memory import Needs, require_memory
from streamrk.train.tape.lssvm import TapeClassifier
from streamrk.train.tape.pairs import Classified, Scheme, split
from streamrk.train.tape.search import Settings
from streamrk.train.tape.sparse import SparseTraining, Windows, full_depth, sparse_needs


class SquaredHingeClassifier(TapeClassifier):
    """Newton steps on max(0, 1 - y·f)², as in Hermans 6.5.2. See `TapeClassifier` for the shared settings.

    sparse: False fits the readout of a tape of `budget` cells. True is the paper's solution: each binary
        classifier is fitted on at most `budget` frames, and the tape holds all their support vectors.
    depth: with `sparse`, the cells in a support vector and its lead-in. With None, the paper's 1% rule.
    """

    def __init__(
        self,
        kernel: Kernel | None = None,
        *,
        stride: int | None = None,
        budget: int | None = 2048,
        ridge: float | None = None,
        washout: int | None = None,
        delay: int = 0,
        effort: str = "normal",
        precision: str = "auto",
        random_state: int = 0,
        multiclass: str = "ovr",
        sparse: bool = False,
        depth: int | None = None,
    ) -> None:
        super().__init__(
            kernel,
            stride=stride,
            budget=budget,
            ridge=ridge,
            washout=washout,
            delay=delay,
            effort=effort,
            precision=precision,
            random_state=random_state,
            multiclass=multiclass,
        )
        self.sparse = sparse
        self.depth = depth

    def _scheme(self, examples: Examples) -> Scheme:
        # Two classes against the rest would be one classifier twice.
        return Scheme(examples.classes, self.multiclass == "ovo" or examples.classes == 2)

    def _needs(self, examples: Examples) -> Needs:
        if self.sparse:
            return self._sparse_needs(examples, self.kernel or Gaussian(), self.stride or 1, self.depth or 1)
        return self._contest_needs(examples, self._scheme(examples))

    def _sparse_needs(self, examples: Examples, kernel: Kernel, stride: int, depth: int) -> Needs:
        longest = -(-int(np.diff(examples.starts, append=len(examples)).max()) // stride)
        depths = min(depth, longest), min(full_depth(kernel, depth), longest)
        return sparse_needs(examples, self._scheme(examples), self._cells(examples), stride, *depths)

    def _fit_tape(self, examples: Examples, scale: Scale | None, settings: Settings) -> tuple[Stage, ...]:
        scheme = self._scheme(examples)
        if self.sparse:
            return self._keep(self._fit_sparse(examples, scale, settings, scheme))
        return self._keep(self._fit_contests(examples, scale, settings, scheme, hinge=True))

    def _fit_sparse(
        self, examples: Examples, scale: Scale | None, settings: Settings, scheme: Scheme
    ) -> Classified:
        self.depth_ = self.depth or lead_in_depth(examples, settings.kernel, settings.stride, scale)
        require_memory(examples, self._sparse_needs(examples, settings.kernel, settings.stride, self.depth_))
        windows = Windows(examples, settings.kernel, settings.stride, scale)
        subset = self.budget or len(examples)
        training = SparseTraining(windows, self.depth_, *split(examples), subset, self.random_state)
        return training.fit(scheme, self.ridge)

    def _check(self, frames: int) -> None:
        super()._check(frames)
        if self.depth is not None:
            require(self.sparse, "depth is the length of a support vector's lead-in, so it needs sparse=True")
            require(
                isinstance(self.depth, int | np.integer) and self.depth >= 1,
                f"depth must be a whole number from 1, not {self.depth!r}",
            )
