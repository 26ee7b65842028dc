"""The TIMIT recipe of Hermans 6.5: the corpus's layout, its fold from 61 phones to 39, and Table 1."""

import dataclasses
import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from streamrk.engine.checks import require
from streamrk.engine.stage import Stage
from streamrk.frontend import recipes
from streamrk.frontend.context import Window
from streamrk.io.corpus import Recording, find_recordings
from streamrk.kernels import Arcsine, Gaussian, Kernel
from streamrk.model.compose import Chain
from streamrk.model.model import Model
from streamrk.speech.segments import Segment
from streamrk.train.audio.frames import Framing, label_set, read_mono
from streamrk.train.audio.store import stored_examples
from streamrk.train.examples import Examples
from streamrk.train.tape.hinge import SquaredHingeClassifier
from streamrk.train.tape.selection import standardiser

# Lee and Hon's classes: the name of each, and the other phones in it. The glottal stop q is in none.
_CLASSES = (
    "aa ao, ae, ah ax ax-h, aw, ay, b, ch, d, dh, dx, eh, er axr, ey, f, g, hh hv, ih ix, iy, jh, k, l el, "
    "m em, n en nx, ng eng, ow, oy, p, r, s, sh zh, t, th, uh, uw ux, v, w, y, z, "
    "sil bcl dcl gcl pcl tcl kcl h# pau epi"
)
FOLD = {phone: group.split()[0] for group in _CLASSES.split(",") for phone in group.split()}
PAPER_SUBSET = 10_000  # frames fitted by each one-vs-one classifier


@dataclass(frozen=True)
class Setting:
    kernel: Kernel
    stride: int
    depth: int | None  # steps in a support vector; None for the 1% rule
    delay: int  # frames
    window: int = 1  # frames side by side
    standardised: bool = True
    ridge: float | None = None


# The paper leaves the features' scale open. Its Gaussians suit standardised ones, and its arcsines raw ones.
SETTINGS = {
    "windowed": Setting(Gaussian(1 / 16, 0.0), stride=1, depth=1, delay=2, window=9),
    "gaussian-1": Setting(Gaussian(1 / 22, 1.0), stride=1, depth=10, delay=2),
    "gaussian-2": Setting(Gaussian(1 / 12.5, 1.0), stride=2, depth=10, delay=2),
    "gaussian-3": Setting(Gaussian(1 / 16.5, 1.0), stride=3, depth=10, delay=3),
    "gaussian-5": Setting(Gaussian(1 / 8, 1 / 0.8), stride=5, depth=5, delay=5),
    "arcsine-1": Setting(Arcsine(0.026, 1.75), stride=1, depth=15, delay=2, standardised=False),
    "arcsine-2": Setting(Arcsine(0.035, 2.25), stride=2, depth=8, delay=2, standardised=False),
    "arcsine-3": Setting(Arcsine(0.04, 2.0), stride=3, depth=8, delay=3, standardised=False),
    "arcsine-5": Setting(Arcsine(0.045, 2.0), stride=5, depth=8, delay=5, standardised=False),
}


class FoldedRecording(Recording):
    """Its segments have the 39 labels. A glottal stop is a gap, which is neither fitted nor scored."""

    def _segments(self, rate: int, duration: float) -> list[Segment]:
        segments = [each for each in super()._segments(rate, duration) if each.label.lower() != "q"]
        for each in segments:
            require(each.label.lower() in FOLD, f"{self.labels} has {each.label!r}, which is no TIMIT phone")
        return [each._replace(label=FOLD[each.label.lower()]) for each in segments]


def find_split(folder: str | Path, split: str) -> list[Recording]:
    """The recordings of "train" or "test", without the SA sentences, which every speaker says."""
    require(split in ("train", "test"), f"TIMIT's splits are train and test, not {split!r}")
    # Distributions put the splits at the top, or under TIMIT, or under data/TIMIT.
    found = [
        path
        for above in ("", "*/", "*/*/")
        for path in sorted(Path(folder).glob(above + "*"))
        if path.name.lower() == split and path.is_dir()
    ]
    require(found, f"{folder} has no {split.upper()} or {split} folder, so it is not the TIMIT corpus")
    recordings: list[Recording] = [
        FoldedRecording(*dataclasses.astuple(each))
        for each in find_recordings(found[:1])
        if not re.fullmatch(r"sa\d", each.audio.stem, re.IGNORECASE)
    ]
    require(recordings, f"{found[0]} has only SA sentences, which the recipe leaves out")
    return recordings


def front_end(recordings: Sequence[Recording], setting: Setting) -> tuple[Stage, ...]:
    """39 MFCC features. They are standardised by a sample of the recordings."""
    stages = recipes.mfcc()
    if setting.standardised:
        signals = (read_mono(each)[0][:, None] for each in recordings[:: len(recordings) // 100 + 1])
        sample = list(map(Chain(stages).run, signals))
        stages += (standardiser(Examples.join(sample, sample)),)
    return (*stages, Window(setting.window)) if setting.window > 1 else stages


def fit(recordings: Sequence[Recording], setting: Setting, subset: int = PAPER_SUBSET) -> Model:
    """The paper's sparse one-vs-one classifiers, on any labelled recordings."""
    framing = Framing(front_end(recordings, setting), setting.delay, label_set(recordings))
    classifier = SquaredHingeClassifier(
        setting.kernel,
        stride=setting.stride,
        budget=subset,
        ridge=setting.ridge,
        multiclass="ovo",
        sparse=True,
        depth=setting.depth,
    )
    with tempfile.TemporaryDirectory(prefix="streamrk-", ignore_cleanup_errors=True) as folder:
        return framing.model(classifier.fit_stages(stored_examples(recordings, framing, 0, 0, Path(folder))))


def train(folder: str | Path, setting: str, subset: int = PAPER_SUBSET) -> Model:
    """One row of Table 1, on the training split of the corpus in `folder`."""
    require(setting in SETTINGS, f"Table 1 has no setting {setting!r}: choose one of {', '.join(SETTINGS)}")
    return fit(find_split(folder, "train"), SETTINGS[setting], subset)
