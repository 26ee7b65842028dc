"""Moving a tuned model towards one voice, from about a minute of labelled audio."""

import dataclasses
import logging
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from streamrk.engine.checks import require
from streamrk.frontend.affine import Affine
from streamrk.frontend.context import Extend, Skip, Window
from streamrk.frontend.recipes import RATE
from streamrk.io.corpus import Recording
from streamrk.model.model import Model
from streamrk.model.probabilities import Softmax
from streamrk.model.stack import Stack
from streamrk.speech.phones import in_spelling_of
from streamrk.train.audio import tuned
from streamrk.train.audio.frames import Framing
from streamrk.train.audio.store import stored_examples
from streamrk.train.gradient.descent import descend
from streamrk.train.gradient.network import Network

_TUNED_TAIL = Extend, Window, Affine, Stack, Affine, Softmax, Skip

# Chosen on held-out speakers. Refitting the last layer alone gains a third as much.
_COPIES, _CROPS, _RATE = 2, 8, 5e-4
_FRAMES_TO_A_STEP, _FEWEST_STEPS, _MOST_STEPS = 280, 75, 1000


def adapt(model: Model, recordings: Sequence[Recording]) -> Model:
    """A few small gradient steps on every layer. The recordings' labels must be among the model's."""
    tail: list[Any] = list(model.stages[-7:])
    is_tuned = model.sample_rate == RATE and tuple(map(type, tail)) == _TUNED_TAIL
    require(is_tuned, "only an audio model trained with high effort, such as phones-en, can be adapted")
    delay, window, entry, stack, out, softmax, _ = tail
    framing = Framing(model.stages[:-7], delay.frames, model.labels)
    used = {each.label for one in recordings for each in in_spelling_of(model.labels, one.segments())}
    foreign = ", ".join(sorted(used - set(model.labels))[:10])
    require(2 * len(used & set(model.labels)) > len(used), f"the model lacks most of these labels: {foreign}")
    if foreign:
        logging.getLogger("streamrk").warning("not fitted, as the model lacks these labels: %s", foreign)

    network, parameters = Network.of_stages(entry, stack, out, tuned.PLAN.spacing)
    with tempfile.TemporaryDirectory(prefix="streamrk-", ignore_cleanup_errors=True) as folder:
        examples = stored_examples(recordings, framing, _COPIES, 0, Path(folder))
        steps = min(max(len(examples) // _FRAMES_TO_A_STEP, _FEWEST_STEPS), _MOST_STEPS)
        plan = dataclasses.replace(
            tuned.PLAN, steps=steps, crops=_CROPS, window=window.frames, rate=_RATE, weight_decay=0.0
        )
        recipe = tuned.Recipe(framing, examples, examples, network, plan)
        adapted = recipe.model(descend(network, plan, examples, examples, initial=parameters), softmax)
    return dataclasses.replace(adapted, notes=model.notes)
