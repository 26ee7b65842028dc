"""PocketSphinx, to be timed. Its errors come from `tools.phones.sphinx`."""

from dataclasses import dataclass

import numpy as np

from tools.frontier.entries import Job
from tools.phones.sphinx import decoder, decoding


@dataclass(frozen=True)
class Allphone:
    language_weight: float
    beam: float

    def jobs(self, sample: np.ndarray, rows: int) -> dict[str, Job]:
        blocks = sample.reshape(len(sample) // rows, -1)
        return {"`process_raw`": decoding(decoder(self.language_weight, self.beam), blocks)}
