"""The papers' recipe for recordings: one kernel machine on 39 MFCC features."""

from collections.abc import Sequence
from pathlib import Path

from streamrk.frontend import recipes
from streamrk.io.corpus import Recording
from streamrk.model.model import Model
from streamrk.train.audio.frames import Framing, label_set
from streamrk.train.audio.store import stored_examples
from streamrk.train.classifier import Classifier


def fit_recordings(classifier: Classifier, recordings: Sequence[Recording], folder: Path) -> Model:
    """The features are kept in `folder`, not in memory. The classifier's `delay` is the label delay."""
    framing = Framing(recipes.normalised_mfcc(), classifier.delay, label_set(recordings))
    return framing.model(classifier.fit_stages(stored_examples(recordings, framing, 0, 0, folder)))
