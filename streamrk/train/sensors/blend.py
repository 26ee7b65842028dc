"""Sharing a prediction among the candidates, by their held-out errors."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from scipy.optimize import nnls

from streamrk.engine.stage import Stage
from streamrk.frontend.filters import Filters
from streamrk.model.compose import Sum
from streamrk.train.sensors.ground import Candidate, Ground, independent

_LUCK = 200.0  # independent errors, at which a candidate's own score counts half
_NEGLIGIBLE = 0.015  # a change to the prediction, as a share of its squared error


def judged_rows(candidates: Sequence[Candidate]) -> np.ndarray:
    """The rows of the last excerpt that every candidate has held out."""
    return np.flatnonzero(~np.isnan(sum(each.outputs[:, 0] for each in candidates)))


def shares(ground: Ground, candidates: Sequence[Candidate]) -> np.ndarray:
    """Positive, adding up to 1, and 0 for all but a few."""
    rows = judged_rows(candidates)
    residuals = np.array([ground.residuals(each.outputs, rows) for each in candidates])
    flat = residuals.reshape(len(candidates), -1)
    errors = flat @ flat.T / flat.shape[1] + np.diag([each.doubt / 2 for each in candidates])
    # The winner of a long search on few independent errors was partly lucky, so the shares spread out.
    count = independent(residuals[np.diag(errors).argmin()])
    factors = np.sqrt([1 + each.freedom / count for each in candidates])
    costs = errors * np.outer(factors, factors)
    costs += np.diag(np.diag(costs) * _LUCK / count + 1e-20)
    whole = best = _least(costs, np.arange(len(candidates)))
    while len(kept := np.flatnonzero(best)) > 1:
        trials = (_least(costs, kept[kept != dropped]) for dropped in kept)
        fewer = min(trials, key=lambda trial: (trial - whole) @ errors @ (trial - whole))
        change = (fewer - whole) @ errors @ (fewer - whole)
        if len(kept) <= ground.effort.terms and change > _NEGLIGIBLE * (whole @ errors @ whole):
            break
        best = fewer
    return best


def _least(costs: np.ndarray, among: np.ndarray) -> np.ndarray:
    """The shares with the least quadratic cost."""
    own = costs[np.ix_(among, among)]
    sizes = np.sqrt(np.diag(own))
    root = np.linalg.cholesky(own / np.outer(sizes, sizes) + 1e-9 * np.eye(len(among)))
    found = nnls(root.T, np.linalg.solve(root, sizes.min() / sizes))[0] / sizes
    result = np.zeros(len(costs))
    result[among] = found / found.sum()
    return result


def summed(terms: Sequence[Stage]) -> Stage:
    """One flat sum, in which linear terms on the same filters are one."""
    flat: list[Stage] = []
    for part in (part for term in terms for part in (term.stages if isinstance(term, Sum) else [term])):
        for at, other in enumerate(flat):
            if (
                isinstance(part, Filters)
                and isinstance(other, Filters)
                and np.array_equal(part.rates, other.rates)
            ):
                flat[at] = dataclasses.replace(
                    other, weights=other.weights + part.weights, bias=other.bias + part.bias
                )
                break
        else:
            flat.append(part)
    return flat[0] if len(flat) == 1 else Sum(tuple(flat))
