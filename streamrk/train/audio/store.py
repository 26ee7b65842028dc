"""Augmented feature frames on disk, so that training reads more audio than fits in memory."""

import logging
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from streamrk.engine.checks import require
from streamrk.frontend.spectrum import Spectrum
from streamrk.io.corpus import Recording
from streamrk.model import codec, document
from streamrk.model.compose import Chain
from streamrk.speech.phones import plain_name
from streamrk.speech.segments import SILENCE
from streamrk.train.audio.augment import augment, warped
from streamrk.train.audio.frames import Framing, clips, read_mono
from streamrk.train.examples import Examples
from streamrk.train.parallel import in_parallel


def stored_examples(
    recordings: Sequence[Recording], framing: Framing, copies: int, seed: int, folder: Path
) -> Examples:
    """Each recording as it is, and `copies` augmented copies. A finished store in `folder` is used again."""
    recordings = clips(recordings)
    files = [
        (path.name, each.start, path.stat().st_size, path.stat().st_mtime_ns)
        for each in recordings
        for path in (each.audio, each.labels)
    ]
    recipe = files, recordings[0].tier, framing.labels, framing.delay, copies, seed
    key = zlib.crc32(
        repr(recipe).encode() + document.seal("front-end", codec.encode_fields(Chain(framing.front_end)))
    )
    frames, targets, index = (folder / f"features-{key:08x}.{part}" for part in ("frames", "targets", "npy"))
    if index.exists():
        logging.getLogger("streamrk").info("using the features in %s", folder)
    else:
        folder.mkdir(parents=True, exist_ok=True)
        lengths = []
        with frames.open("wb") as frame_file, targets.open("wb") as target_file:
            jobs = list(enumerate(recordings))
            for versions in in_parallel(
                lambda job: _versions(job[1], framing, copies, [seed, job[0]]), jobs, "features"
            ):
                for features, labels in versions:
                    frame_file.write(features.tobytes())
                    target_file.write(np.where(labels < 0, np.nan, labels).astype(np.float32).tobytes())
                    lengths.append(len(features))
        require(sum(lengths), "the recordings are empty")
        np.save(index.with_suffix(".draft.npy"), np.cumsum([0, *lengths]))
        index.with_suffix(".draft.npy").replace(index)
    *starts, total = np.load(index)
    return Examples(
        np.memmap(frames, np.float16, "r").reshape(total, -1),
        np.memmap(targets, np.float32, "r").reshape(total, 1),
        np.array(starts),
        len(framing.labels),
    )


def _versions(
    recording: Recording, framing: Framing, copies: int, seed: list[int]
) -> list[tuple[np.ndarray, np.ndarray]]:
    samples, segments = read_mono(recording)
    random, spectrum = np.random.default_rng(seed), framing.front_end[0]
    assert isinstance(spectrum, Spectrum)
    silence = next((label for label in framing.labels if plain_name(label) == SILENCE), None)
    versions = []
    for copy in range(1 + copies if len(samples) else 0):
        changed = (
            (*augment(samples, segments, silence, random), warped(spectrum, random))
            if copy
            else (samples, segments, spectrum)
        )
        features, labels = framing(*changed)
        versions.append((features.astype(np.float16), labels))
    return versions
