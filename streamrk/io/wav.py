"""Uncompressed samples whose number is not known ahead: in a pipe, or under a WAV header that is wrong.

libsndfile stops where the header says, which is after 2 GiB of a stream, and at once if a recorder crashed
before it wrote the length. While it waits on a pipe it also ignores Ctrl-C.
"""

import functools
import io
import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import soundfile

UNKNOWN_SIZE = 0x7FFF0000  # writers that cannot seek back put this, or more, in the header
_WIDTHS = {"PCM_U8": 1, "ULAW": 1, "ALAW": 1, "PCM_16": 2, "PCM_24": 3, "PCM_32": 4, "FLOAT": 4, "DOUBLE": 8}
_LARGEST_HEADER = 1 << 26
# What may follow the samples: a chunk's name and a size under 16 MiB, or a tag. Anything else is more audio.
_TRAILER, _TRAILER_BYTES = re.compile(rb"\0?([\w ]{4}...\0|ID3|TAG|APETAGEX)", re.DOTALL), 9


class Layout(NamedTuple):
    rate: int
    channels: int = 1
    subtype: str = "PCM_16"  # as soundfile names it
    size: int = UNKNOWN_SIZE  # bytes of samples, by the header

    @property
    def frame_bytes(self) -> int:
        return self.channels * _WIDTHS[self.subtype]

    def decoded(self, data: bytes) -> np.ndarray:
        """Whole frames, as float32 (n,) or (n, channels)."""
        width = _WIDTHS[self.subtype]
        if width == 1:
            samples = _byte_values(self.subtype)[np.frombuffer(data, np.uint8)]
        elif width == 3:  # each sample becomes the top of 32 bits
            words = np.ndarray(len(data) // 3, "<i4", b"\0" + data, strides=3)
            samples = (words >> 8).astype(np.float32) / 2**23
        elif self.subtype.startswith("PCM"):
            samples = np.frombuffer(data, f"<i{width}").astype(np.float32) / 2 ** (8 * width - 1)
        else:
            samples = np.frombuffer(data, f"<f{width}").astype(np.float32)
        return samples.reshape(-1, self.channels) if self.channels > 1 else samples


@functools.cache
def _byte_values(subtype: str) -> np.ndarray:
    every = io.BytesIO(bytes(range(256)))
    return soundfile.read(every, dtype="float32", samplerate=1, channels=1, format="RAW", subtype=subtype)[0]


def read_header(stream: io.BufferedReader) -> Layout | None:
    """Read up to the first sample. None if this is not uncompressed WAV."""
    start, description, read = stream.read(12), b"", 0
    if (start[:4], start[8:]) != (b"RIFF", b"WAVE"):
        return None
    while len(chunk := stream.read(8)) == 8:
        name, size = struct.unpack("<4sI", chunk)
        if name == b"data":
            try:
                info = soundfile.info(io.BytesIO(start + description + b"data" + bytes(4)))
            except soundfile.LibsndfileError:
                return None
            return (
                Layout(info.samplerate, info.channels, info.subtype, size)
                if info.subtype in _WIDTHS
                else None
            )
        if (read := read + 8 + size) > _LARGEST_HEADER or not name.isascii() or not name.strip(b"\0"):
            return None
        content = stream.read(size + size % 2)
        if name == b"fmt ":
            description = chunk + content
    return None


def size_in_file(stream: io.BufferedReader, layout: Layout) -> int:
    """The bytes of samples that a file really has, from the first, where `stream` stands and is left."""
    first = stream.tell()
    stream.seek(layout.size, io.SEEK_CUR)
    goes_on = _is_audio(stream.read(_TRAILER_BYTES))
    rest = stream.seek(0, io.SEEK_END) - first
    stream.seek(first)
    return rest if goes_on else min(rest, layout.size)


def arriving(stream: io.BufferedReader, size: int, most: int) -> Iterator[bytes]:
    """Up to `most` bytes at a time, as soon as there are any, and past `size` if more audio follows."""
    left = size if size < UNKNOWN_SIZE else 2**63
    while left and (data := stream.read1(min(left, most))):
        left -= len(data)
        yield data
    if not left and _is_audio(following := stream.read(_TRAILER_BYTES)):
        yield following
        yield from arriving(stream, UNKNOWN_SIZE, most)


def _is_audio(following: bytes) -> bool:
    if following.lstrip(b"\0").startswith(b"RIFF"):
        raise ValueError("it is several WAV files end to end: join them with sox or ffmpeg")
    return len(following) == _TRAILER_BYTES and not _TRAILER.match(following)
