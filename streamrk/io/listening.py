"""Labels from a live microphone."""

import logging
import math
import threading
from collections.abc import Generator

from streamrk.io.microphone import Microphone
from streamrk.model.model import Model
from streamrk.speech.labeller import Labeller, Update, require_audio_classifier

MUTED_SECONDS = 3.0

log = logging.getLogger("streamrk")


def listen(
    model: Model,
    device: str | int | None = None,
    seconds: float | None = None,
    stop: threading.Event | None = None,
) -> Generator[Update]:
    """Yield an update for each block heard, until `seconds` have passed or `stop` is set; then flush.

    If the device fails, what was heard is flushed before the OSError is raised.
    """
    if seconds is not None and not 0 < seconds < math.inf:
        raise ValueError(f"the time to listen must be a positive number of seconds, not {seconds}")
    require_audio_classifier(model)
    microphone = Microphone(device)
    labeller = Labeller(model, microphone.rate)  # compiles, so it comes before the device is opened
    left = 2**62 if seconds is None else round(seconds * microphone.rate)
    may_be_muted = True
    with microphone:
        log.info("listening to %s at %d Hz", microphone.name, microphone.rate)
        try:
            for samples, lost in microphone:
                if lost := min(lost, left):
                    log.warning(
                        "gap: %.3f s of audio were lost at %.3f s", lost / microphone.rate, labeller.seconds
                    )
                    yield labeller.skip(lost)
                samples = samples[: left - lost]
                left -= lost + len(samples)
                yield (update := labeller.push(samples))
                if may_be_muted and (update.level or labeller.seconds >= MUTED_SECONDS):
                    may_be_muted = False
                    if not update.level:
                        log.warning(
                            "%r sends only zeros: unmute it, or allow this program to use it", microphone.name
                        )
                if left == 0 or (stop and stop.is_set()):
                    break
        except OSError:
            yield labeller.finish()
            raise
    yield labeller.finish()
