"""All the searches on one set of examples, and the blend of what they find."""

from typing import NamedTuple

import numpy as np

from streamrk.engine.stage import Stage
from streamrk.model.compose import Chain
from streamrk.train.parallel import in_parallel
from streamrk.train.sensors import blend
from streamrk.train.sensors.feedback.race import Race
from streamrk.train.sensors.ground import Candidate, Ground, independent
from streamrk.train.sensors.search import TermSearch, candidates, channel_toll

_FAR_BEHIND = 6.0  # times the other search's squared error: no use going on


class Field(NamedTuple):
    others: list[Candidate]
    linear: list[Candidate]

    def after(self, front: Stage) -> Field:
        """For candidates that were found on the outputs of `front`."""

        def wrapped(candidate: Candidate) -> Candidate:
            return candidate._replace(finish=lambda share: Chain((front, candidate.finish(share))))

        return Field(list(map(wrapped, self.others)), list(map(wrapped, self.linear)))


def search(ground: Ground, with_loops: bool) -> Field:
    """Separate searches err apart, which a blend evens out."""
    race, toll = Race(ground) if with_loops else None, channel_toll(ground)
    loop_error, searches = race.error if race else np.inf, [TermSearch(ground, 0, toll)]
    term_error = searches[0].error
    found = race.finalists() if race and loop_error < _FAR_BEHIND * term_error else []
    if not found or term_error < _FAR_BEHIND * loop_error:
        searches += [TermSearch(ground, number, toll) for number in range(1, ground.effort.searches)]
        growing = [job for each in searches for job in each.finalists()]
        found += candidates(list(in_parallel(lambda grow: grow(), growing, "growing tapes")))
    return Field(found, candidates([each.linear() for each in searches]))


class Outcome(NamedTuple):
    """A blend, and what it and the linear candidates gave on held-out rows."""

    stage: Stage
    rows: np.ndarray  # in the examples
    outputs: np.ndarray
    linear: list[np.ndarray]
    doubt: float  # a factor on its errors
    variety: float  # how many independent values the targets are worth

    @classmethod
    def of(cls, ground: Ground, field: Field) -> Outcome:
        entrants = field.others + field.linear
        shares = blend.shares(ground, entrants)
        chosen = [(each, float(share)) for each, share in zip(entrants, shares, strict=True) if share]
        terms = list(in_parallel(lambda each: each[0].finish(each[1]), chosen, "fitting"))
        rows = blend.judged_rows([*(each for each, _ in chosen), *field.linear])
        outputs = np.sum([share * each.outputs for each, share in chosen], axis=0)
        error = ground.error(outputs[rows], ground.last.examples.wanted(rows))
        targets = ground.levelled(ground.last.examples.wanted(np.flatnonzero(ground.last.known)))
        return cls(
            blend.summed(terms),
            ground.last.rows[rows],
            outputs[rows],
            [each.outputs[rows] for each in field.linear],
            np.sqrt(1 + sum(share * each.doubt for each, share in chosen) / (error + 1e-300)),
            independent(targets - targets.mean(axis=0)),
        )
