"""A model's run over one input, in steps between which its state can be saved."""

import itertools
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from streamrk.io.checkpoints import Checkpoint
from streamrk.io.outputs import naming
from streamrk.io.predicted import Predicted
from streamrk.io.predictions import Predictor
from streamrk.io.results import AudioOutput
from streamrk.io.rows import RowWriter
from streamrk.io.tables import Table
from streamrk.io.tables.pipe import PipeReader
from streamrk.model.model import Model
from streamrk.speech.labeller import Labeller

_EARLY_ITEMS = 64

Blocks = list[dict[str, Any]]  # of output rows, as columns


class Job:
    def steps(self, checkpoint: Checkpoint | None) -> Iterator[Blocks]:
        """Carry on from the checkpoint. The first step comes only when the input is known to match it."""
        raise NotImplementedError

    def finish(self) -> Blocks:
        """The rows that waited for more input."""
        raise NotImplementedError

    def snapshot(self) -> Any:
        raise NotImplementedError

    def blocks(self) -> Iterator[dict[str, Any]]:
        yield from itertools.chain.from_iterable(self.steps(None))
        yield from self.finish()

    def write(self, checkpoint: Checkpoint, format: Any) -> None:
        steps = self.steps(checkpoint)
        first = next(steps, [])
        with naming(checkpoint.output), checkpoint.open() as stream:
            writer = RowWriter(stream, format, header=stream.tell() == 0)
            for blocks in itertools.chain([first], steps):
                for columns in blocks:
                    writer.write(columns)
                if checkpoint.due:
                    checkpoint.save(self.snapshot)
            # The last save comes before the end is flushed, so that an input that goes on has no seam.
            checkpoint.save(self.snapshot)
            for columns in self.finish():
                writer.write(columns)


def _columns(predictor: Predictor, results: list[Predicted], probabilities: bool) -> Blocks:
    return [result.columns(predictor.model, predictor.group, probabilities) for result in results]


class FileJob(Job):
    def __init__(self, tables: Iterable[Table], predictor: Predictor, probabilities: bool) -> None:
        self._tables, self._predictor, self._probabilities = tables, predictor, probabilities
        self._settled: dict[str, Any] = {}

    def steps(self, checkpoint: Checkpoint | None) -> Iterator[Blocks]:
        predictor, settled, passed = self._predictor, {}, 0
        if checkpoint and checkpoint.state:
            settled, saved = checkpoint.state
            predictor.restore(saved)
        for number, table in enumerate(self._tables):
            if not number:
                self._settled = table.settled
                self._settled.update(settled)
            seen, passed = predictor.done - passed, passed + len(table)
            # The first step is never left out, as it gives an empty table its header.
            if seen < len(table) or not number:
                yield _columns(predictor, predictor.push(table[seen:]), self._probabilities)

    def finish(self) -> Blocks:
        return _columns(self._predictor, self._predictor.finish(), self._probabilities)

    def snapshot(self) -> Any:
        return [self._settled, self._predictor.snapshot()]


class _Tally:
    """Recognises the text or samples so far when they are replayed."""

    def __init__(self, as_bytes: Callable[[Any], bytes]) -> None:
        self._as_bytes = as_bytes
        # (count, CRC): after the first few items, so that another input shows at once, and after the latest.
        self.marks = [(0, 0), (0, 0)]

    def add(self, block: Any) -> None:
        early = max(_EARLY_ITEMS - self.marks[1][0], 0)
        if early:
            self.marks = [self._moved(self.marks[1], block[:early])] * 2
        self.marks[1] = self._moved(self.marks[1], block[early:])

    def skip(self, blocks: Iterator[Any]) -> Iterator[Any] | None:
        """The blocks after the part that was seen, or None if they do not begin with it."""
        mark = 0, 0
        for count, crc in self.marks:
            while missing := count - mark[0]:
                if (block := next(blocks, None)) is None:
                    return None
                mark = self._moved(mark, block[:missing])
                if len(block) > missing:
                    blocks = itertools.chain([block[missing:]], blocks)
            if mark[1] != crc:
                return None
        return blocks

    def _moved(self, mark: tuple[int, int], block: Any) -> tuple[int, int]:
        return mark[0] + len(block), zlib.crc32(self._as_bytes(block), mark[1])


class PipeJob(Job):
    """A resumed pipe replays from its start, or, if it is `live`, carries on with new rows."""

    def __init__(
        self,
        batches: Iterator[str],
        reader: PipeReader,
        predictor_for: Callable[[Iterable[str]], Predictor],
        probabilities: bool,
        live: bool,
    ) -> None:
        self._batches, self._reader, self._predictor_for = batches, reader, predictor_for
        self._probabilities, self._live = probabilities, live
        self._predictor: Predictor | None = None
        self._tally = _Tally(str.encode)

    def steps(self, checkpoint: Checkpoint | None) -> Iterator[Blocks]:
        if checkpoint is None:
            yield from map(self._take, self._batches)
            return
        # The journal's rows go out with the first new batch, which must not wait unrecorded behind them.
        blocks = self._resume(checkpoint) if checkpoint.state or checkpoint.journal else []
        for lines in self._batches:
            with checkpoint.recording(lines):
                blocks += self._take(lines)
            self._tally.add(lines)
            yield blocks
            blocks = []
        self._reader.finish()  # an empty pipe is refused before the output is touched
        yield blocks

    def finish(self) -> Blocks:
        blocks = [columns for table in self._reader.finish() for columns in self._predict(table)]
        assert self._predictor is not None
        return blocks + _columns(self._predictor, self._predictor.finish(), self._probabilities)

    def snapshot(self) -> Any:
        return [self._tally.marks, self._reader.snapshot(), self._predictor and self._predictor.snapshot()]

    def _resume(self, checkpoint: Checkpoint) -> Blocks:
        if checkpoint.state:
            self._tally.marks, reader, predictor = checkpoint.state
            self._reader.restore(reader)
            if predictor and self._reader.head is not None:
                self._predictor = self._predictor_for(self._reader.head.names)
                self._predictor.restore(predictor)
        blocks = []
        for lines in checkpoint.journal:
            blocks += self._take(lines)
            self._tally.add(lines)
        if self._live:
            try:
                first = [self._reader.rejoined(lines) for lines in itertools.islice(self._batches, 1)]
            except ValueError as error:
                raise checkpoint.refusal(str(error)) from None
            self._batches = itertools.chain(first, self._batches)
        elif rest := self._tally.skip(self._batches):
            self._batches = rest
        else:
            raise checkpoint.refusal(
                "the pipe does not replay the same input from its start; if it carries on, add --live"
            )
        return blocks

    def _take(self, lines: str) -> Blocks:
        table = self._reader.table(lines)
        return [] if table is None else self._predict(table)

    def _predict(self, table: Table) -> Blocks:
        predictor = self._predictor = self._predictor or self._predictor_for(table.names)
        return _columns(predictor, predictor.push(table), self._probabilities)


class AudioJob(Job):
    """Resumed audio is read again from its start, as lossy decoders cannot seek to the same samples."""

    def __init__(self, blocks: Iterator[np.ndarray], model: Model, rate: int, output: AudioOutput) -> None:
        self._blocks, self._labeller, self._output = blocks, Labeller(model, rate), output
        self._tally, self._rate = _Tally(np.ndarray.tobytes), rate

    def steps(self, checkpoint: Checkpoint | None) -> Iterator[Blocks]:
        if checkpoint and checkpoint.state:
            rate, self._tally.marks, labeller = checkpoint.state
            if rate != self._rate or not (rest := self._tally.skip(self._blocks)):
                raise checkpoint.refusal("it was made with another input")
            self._blocks = rest
            self._labeller.restore(labeller)
        for block in self._blocks:
            self._tally.add(block)
            yield [self._output.columns(self._labeller.push(block))]

    def finish(self) -> Blocks:
        return [self._output.columns(self._labeller.finish())]

    def snapshot(self) -> Any:
        return [self._rate, self._tally.marks, self._labeller.snapshot()]
