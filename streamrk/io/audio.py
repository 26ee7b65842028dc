"""Audio from files and pipes."""

import io
import logging
import math
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import numpy as np
import soundfile

from streamrk.io import wav

FILE_BLOCK = 1 << 17  # samples of all channels together
_UNKNOWN_FRAMES = 2**62  # libsndfile gives more than this where a header has no length
_COMPRESSED = ("FLAC", "OGG", "MP3")
_TAG_BYTES = 1 << 14  # what a decoder may leave unread at the end of a file

log = logging.getLogger("streamrk")


class Audio:
    """An open recording, read once from start to end. `duration` is what a file's header says, if it does."""

    def __init__(self, name: str, rate: int, channels: int, frames: int | None) -> None:
        self.name, self.rate, self.channels = name, rate, channels
        self.duration = None if frames is None else frames / rate

    def blocks(self, start: float = 0.0, stop: float = math.inf) -> Iterator[np.ndarray]:
        """Yield float32 samples, (n,) for mono and otherwise (n, channels), between two times in seconds.

        A pipe's come as soon as they arrive. A recording that is cut off gives what it has, with a warning.
        """
        position, end = round(start * self.rate), round(min(stop * self.rate, _UNKNOWN_FRAMES))
        with _naming(self.name):
            for block in self._read(position, end):
                if not (finite := np.isfinite(block)).all():
                    seconds = (position + finite.argmin() // self.channels) / self.rate
                    raise ValueError(f"it holds NaN or infinity at {seconds:.3f} s")
                position += len(block)
                if len(block):
                    yield block

    def _read(self, position: int, end: int) -> Iterator[np.ndarray]:
        raise NotImplementedError

    def _warn_of_cut(self, position: int) -> None:
        log.warning("%s is cut off after %.2f s", self.name, position / self.rate)


class _Uncompressed(Audio):
    """`size` is the bytes of samples in a file, and None for a pipe."""

    def __init__(self, name: str, stream: io.BufferedReader, layout: wav.Layout, size: int | None) -> None:
        frames = None if size is None else size // layout.frame_bytes
        super().__init__(name, layout.rate, layout.channels, frames)
        self._stream, self._layout = stream, layout

    def _read(self, position: int, end: int) -> Iterator[np.ndarray]:
        layout, width, data = self._layout, self._layout.frame_bytes, b""
        if position:
            self._stream.seek(position * width, io.SEEK_CUR)
        # In a file, the end is already known to be the samples' end.
        size = layout.size if self.duration is None else wav.UNKNOWN_SIZE
        for more in wav.arriving(self._stream, size, FILE_BLOCK // self.channels * width):
            data += more
            count = min(len(data) // width, end - position)
            yield layout.decoded(data[: count * width])
            position, data = position + count, data[count * width :]
            if position == end:
                return
        if (position + 1) * width <= layout.size < wav.UNKNOWN_SIZE:
            self._warn_of_cut(position)


class _ForwardFile(soundfile.SoundFile):
    """soundfile seeks after every read if it can, which restarts lossy decoders and changes their samples."""

    def seekable(self) -> bool:
        return False


class _Decoded(Audio):
    """Any file that libsndfile reads."""

    def __init__(self, name: str, file: _ForwardFile) -> None:
        frames = file.frames if file.frames < _UNKNOWN_FRAMES else None
        super().__init__(name, file.samplerate, file.channels, frames)
        self._file = file

    def _read(self, position: int, end: int) -> Iterator[np.ndarray]:
        file, failed = self._file, False
        if position:
            file.seek(position)
        while (
            not failed and (count := min(FILE_BLOCK // self.channels, min(end, file.frames) - position)) > 0
        ):
            block = np.empty((count, self.channels) if self.channels > 1 else count, np.float32)
            try:
                block = file.read(out=block)
            except soundfile.LibsndfileError:
                block, failed = block[: file.tell() - position], True
            if failed and (self._unread_bytes() or not self._is_exhausted()):
                raise ValueError(f"it is damaged after {position / self.rate:.1f} s")
            if not len(block):
                break
            position += len(block)
            yield block
        if position < end:
            self._check_end(position, failed)

    def _check_end(self, position: int, failed: bool) -> None:
        """Decoders skip what is damaged and stop where a header says, all without a word."""
        file, missing = self._file, (self.duration or 0) - position / self.rate
        if file.format in _COMPRESSED and self._unread_bytes() > _TAG_BYTES:
            raise ValueError(
                f"it goes on after the {position / self.rate:.1f} s that its header gives: "
                "convert it to WAV with sox or ffmpeg"
            )
        if file.format == "OGG" and missing > 0.01:
            raise ValueError(f"it is damaged: {missing:.2f} s are missing, so later times would be wrong")
        if failed or missing > 0.1 or "lacks an end-of-stream bit" in file.extra_info:
            self._warn_of_cut(position)

    def reaches_its_end(self) -> bool:
        """Whether the last sample that the header promises is there. libsndfile measures other formats."""
        if self._file.format not in ("FLAC", "MP3"):
            return True
        with suppress(soundfile.LibsndfileError):
            self._file.seek(self._file.frames - 1)
            return len(self._file.read(1)) == 1
        return False

    def _unread_bytes(self) -> int:
        descriptor = self._file.name
        return os.fstat(descriptor).st_size - os.lseek(descriptor, 0, os.SEEK_CUR)

    def _is_exhausted(self) -> bool:
        with suppress(soundfile.LibsndfileError):
            return self._file.tell() < self._file.frames and not len(self._file.read(1))
        return False


@contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except soundfile.LibsndfileError as error:
        raise ValueError(
            f"cannot read {name} as audio: {error.error_string} If it plays, convert it to WAV with ffmpeg."
        ) from None
    except ValueError as error:
        raise ValueError(f"cannot read {name} as audio: {error}") from None


@contextmanager
def open_audio(source: str | Path, *, raw_rate: int | None = None) -> Iterator[Audio]:
    """Open an audio file, or "-" for standard input. With `raw_rate` it is headerless 16-bit mono PCM."""
    if raw_rate is not None and not 0 < raw_rate < 2**31:
        raise ValueError(f"the rate of raw audio must be a positive number of Hz, not {raw_rate}")
    from_stdin = str(source) == "-"
    name = "standard input" if from_stdin else str(source)
    # Python opens the file because its errors name the cause; libsndfile's say "System error".
    with (
        open(sys.stdin.fileno() if from_stdin else source, "rb", closefd=not from_stdin) as stream,
        ExitStack() as files,
    ):
        with _naming(name):
            audio: Audio | None = _uncompressed(name, stream, raw_rate)
            if audio is None:
                os.lseek(stream.fileno(), 0, os.SEEK_SET)
                audio = _Decoded(name, files.enter_context(_ForwardFile(os.dup(stream.fileno()))))
        yield audio


def _uncompressed(name: str, stream: io.BufferedReader, raw_rate: int | None) -> Audio | None:
    """A reader for what libsndfile would get wrong, or else None."""
    status = os.fstat(stream.fileno())
    is_file = stat.S_ISREG(status.st_mode)  # on Windows a pipe claims to be seekable
    if raw_rate and not stream.peek().startswith(b"RIFF"):
        return _Uncompressed(name, stream, wav.Layout(raw_rate), status.st_size if is_file else None)
    if not stream.peek():
        raise ValueError("it is empty")
    layout = wav.read_header(stream)
    if not is_file:
        if layout is None:
            raise ValueError("a pipe must carry uncompressed WAV, or raw PCM with its rate given")
        return _Uncompressed(name, stream, layout, None)
    if layout and (size := wav.size_in_file(stream, layout)) != layout.size:
        return _Uncompressed(name, stream, layout, size)
    return None


def read_audio(path: str | Path, start: float = 0.0, stop: float = math.inf) -> tuple[np.ndarray, int]:
    """A recording, or the seconds from `start` to `stop`, as float32 (n,) or (n, channels), and its rate."""
    with open_audio(path) as audio:
        empty = np.empty((0, audio.channels) if audio.channels > 1 else 0, np.float32)
        return np.concatenate([empty, *audio.blocks(start, stop)]), audio.rate


def measure(path: str | Path) -> tuple[int, float]:
    """A file's rate, and the seconds that it really has. It is decoded only if its header may be wrong."""
    with open_audio(path) as audio:
        if audio.duration is not None and (not isinstance(audio, _Decoded) or audio.reaches_its_end()):
            return audio.rate, audio.duration
    with open_audio(path) as audio:
        return audio.rate, sum(map(len, audio.blocks())) / audio.rate
