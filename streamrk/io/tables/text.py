"""The bytes of a file or a pipe as blocks of whole lines."""

import codecs
import itertools
import re
from collections.abc import Iterable, Iterator

PIPE = "the pipe"  # as messages name it
MAX_LINE = 1 << 20  # characters

_LINE_END, _NOT_ASCII = re.compile(rb"[\r\n]"), re.compile(rb"[\x80-\xff]")
_FENCE = re.compile(r"^```\w* *$", re.MULTILINE)  # around a table that was copied from Markdown


def text_blocks(source: str, chunks: Iterable[bytes]) -> Iterator[str]:
    """The lines that each chunk completes. Every line ends in a line feed, whatever it ended in."""
    pending, count, after_return = "", 0, False
    for text in itertools.chain(filter(None, _decoded(chunks)), [None]):
        if text is None:
            text = "\n" if pending else ""
        elif after_return:
            text = text.removeprefix("\n")
        after_return = text.endswith("\r")
        if "\r" in text:
            text = text.replace("\r\n", "\n").replace("\r", "\n")
        if not count and "\0" in text[:1000].partition("\n")[0]:
            raise ValueError(f"{source} is not a table; save it as UTF-8 CSV, JSON Lines, Parquet or .npy")
        # Loggers pad with NULs, and files that are joined keep their byte-order marks.
        text = pending + text.replace("\0", "").replace("\ufeff", "")
        end = text.rfind("\n") + 1
        block, pending = text[:end], text[end:]
        if len(text) > MAX_LINE:
            _check_lengths(source, text, count + 1)
        if block:
            count += block.count("\n")
            yield _FENCE.sub("", block) if "`" in block else block


def _check_lengths(source: str, text: str, first_line: int) -> None:
    start = 0
    while len(text) - start > MAX_LINE:
        if not (end := text.rfind("\n", start, start + MAX_LINE + 1) + 1):
            line = first_line + text.count("\n", 0, start)
            raise ValueError(f"{source}, line {line}: longer than the limit of {MAX_LINE:,} characters")
        start = end


def _decoded(chunks: Iterable[bytes]) -> Iterator[str]:
    """The first line that is not ASCII shows the encoding."""
    chunks = iter(chunks)
    for data in chunks:
        if not data.isascii():
            break
        yield data.decode()
    else:
        return
    from bs4.dammit import UnicodeDammit

    start = len(_NOT_ASCII.split(data, 1)[0])
    while not _LINE_END.search(data, start) and len(data) <= MAX_LINE and (more := next(chunks, b"")):
        data += more
    line = _LINE_END.split(data[start:], 1)[0] + b"\n"
    line = line[: len(line) // 2 * 2]  # UTF-16 comes in pairs
    encoding = UnicodeDammit(line, user_encodings=["utf-8", "cp1252", "latin-1"]).original_encoding
    yield from codecs.iterdecode(itertools.chain([data], chunks), encoding or "utf-8", "backslashreplace")
