"""Pictures of what a model heard and got wrong. They need matplotlib."""

import io
import itertools
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from streamrk.frontend.samples import mono
from streamrk.io.rows import printable
from streamrk.model.document import write_atomically
from streamrk.speech.labeller import Update
from streamrk.speech.segments import Segment

MAX_SECONDS = 60
MAX_TARGETS = 12
_MOST_POINTS = 5_000
_LONGEST_TEXT = 40


def new_figure(path: Path) -> Any:
    """Call this before the work, so that a missing library or a bad file name costs nothing."""
    try:
        from matplotlib.figure import Figure
    except ModuleNotFoundError:
        raise ModuleNotFoundError(
            'plots need matplotlib: in the streamrk folder, run pip install ".[plot]"'
        ) from None
    if path.suffix.lower() not in (".png", ".svg", ".pdf", ".jpg"):
        raise ValueError(f"a plot's name must end in .png, .svg, .pdf or .jpg, not {path.name!r}")
    return Figure(layout="constrained")


def save(figure: Any, path: Path) -> None:
    picture = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")  # it draws a box
        figure.savefig(picture, format=path.suffix[1:].lower())
    write_atomically(path, picture.getvalue())


def _text(label: str) -> str:
    text = printable(label[:_LONGEST_TEXT] + "…" * (len(label) > _LONGEST_TEXT))
    return text.replace("$", r"\$")


class Opening:
    """Keeps what `draw` needs of a recording's first minute, as the recording goes by."""

    def __init__(self, rate: int) -> None:
        self._rate, self._room = rate, MAX_SECONDS * rate
        self.blocks = [np.empty(0)]
        self.updates: list[Update] = []

    def hearing(self, blocks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        for block in blocks:
            if self._room:
                self.blocks.append(mono(block[: self._room])[:, 0])
                self._room -= len(self.blocks[-1])
            yield block

    def noting(self, updates: Iterable[Update]) -> Iterator[Update]:
        reached = 0.0
        for update in updates:
            # The segment that crosses the end of the minute can close much later.
            is_early = len(update.times) and update.times[0] < MAX_SECONDS
            if is_early or not self.updates or (update.segments and reached < MAX_SECONDS):
                self.updates.append(update)
                reached = update.segments[-1].end if update.segments else reached
            yield update

    def draw(self, figure: Any, labels: Sequence[str], name: Callable[[str], str]) -> None:
        times = np.concatenate([update.times for update in self.updates])
        probabilities = np.concatenate([update.probabilities for update in self.updates])
        segments = [
            each._replace(end=min(each.end, MAX_SECONDS), label=name(each.label))
            for each in itertools.chain.from_iterable(update.segments for update in self.updates)
            if each.start < MAX_SECONDS
        ]
        shown, samples = times < MAX_SECONDS, np.concatenate(self.blocks)
        draw_recording(
            figure, samples, self._rate, list(map(name, labels)), times[shown], probabilities[shown], segments
        )


def draw_recording(
    figure: Any,
    samples: np.ndarray,
    rate: int,
    labels: Sequence[str],
    times: np.ndarray,
    probabilities: np.ndarray,
    segments: Sequence[Segment],
) -> None:
    """The spectrogram, each label's probability, and the segments, on one time axis."""
    seconds = max(len(samples) / rate, 0.01)
    figure.set_size_inches(np.clip(2.6 * seconds, 8, 160), 9)
    sound, chances, strip = figure.subplots(3, sharex=True, height_ratios=(3, 6, 0.7))
    window = round(0.008 * rate)
    if len(samples) > window:
        power = sound.specgram(
            samples + 1e-9 * np.sin(np.arange(len(samples)) ** 2.0),
            NFFT=window,
            Fs=rate,
            noverlap=window * 3 // 4,
            pad_to=4 * window,
            cmap="gray_r",
        )[0]
        loudest = 10 * np.log10(power.max())
        sound.images[0].set_clim(loudest - 75, loudest)
    sound.set(ylabel="Hz", ylim=(0, min(8000, rate / 2)))
    if len(times):
        chances.pcolormesh(
            times, np.arange(len(labels)), probabilities.T, cmap="Blues", vmin=0, vmax=1, rasterized=True
        )
    chances.set_yticks(range(len(labels)), list(map(_text, labels)), fontsize=7)
    for start, end, label, confidence in segments:
        strip.axvspan(
            start, end, facecolor=(0.2, 0.5, 0.8, 0.6 * confidence), edgecolor="black", linewidth=0.5
        )
        strip.text((start + end) / 2, 0.5, _text(label), ha="center", va="center", fontsize=8)
    strip.set(xlabel="seconds", yticks=[], xlim=(0, seconds))


def draw_confusion(figure: Any, labels: Sequence[str], confusion: np.ndarray) -> None:
    names = list(map(_text, labels))
    rows = confusion if confusion[-1].any() else confusion[:-1]
    side = np.clip(0.22 * len(names), 4, 40)
    figure.set_size_inches(side + 1.2, side)
    axes = figure.subplots()
    image = axes.imshow(
        rows / np.maximum(rows.sum(axis=1, keepdims=True), 1), cmap="Blues", norm="log", vmin=0.003, vmax=1
    )
    axes.set_xticks(range(len(names)), names, rotation=90, fontsize=8)
    axes.set_yticks(range(len(rows)), [*names, "(other)"][: len(rows)], fontsize=8)
    axes.set(xlabel="model's label", ylabel="true label")
    figure.colorbar(image, label="share of the true label's frames", shrink=0.7)


class Traces:
    """A regression's rows in outline: a few thousand, each with the extremes up to the next."""

    def __init__(self) -> None:
        self.count, self.rows = 0, np.empty(0, np.int64)
        self.extremes: dict[str, tuple[np.ndarray, np.ndarray]] = {}  # the least and the most

    def add(
        self, truth: np.ndarray, predicted: np.ndarray, intervals: np.ndarray | None, novel: np.ndarray | None
    ) -> None:
        """`intervals` is (rows, targets, 2), and `novel` 1 in rows to mark."""
        truth, predicted, more = truth[:, :MAX_TARGETS], predicted[:, :MAX_TARGETS], Traces()
        lines = {"truth": truth, "prediction": predicted, "residual": truth - predicted, "novel": novel}
        more.extremes = {name: (values, values) for name, values in lines.items() if values is not None}
        if intervals is not None:
            low, high = np.moveaxis(intervals[:, :MAX_TARGETS], 2, 0)
            more.extremes |= {"interval": (low, high), "margin": (low - predicted, high - predicted)}
        more.count, more.rows = len(truth), np.arange(len(truth))
        self.extend(more)

    def extend(self, more: Traces) -> None:
        if not more.count:
            return
        rows, self.count = np.append(self.rows, self.count + more.rows), self.count + more.count
        # The width doubles, so that each stretch is made of whole earlier ones.
        starts = np.flatnonzero(np.diff(rows >> (self.count // _MOST_POINTS).bit_length(), prepend=-1))
        self.rows = rows[starts]
        for name, (low, high) in more.extremes.items():
            if name in self.extremes:
                low, high = map(np.concatenate, zip(self.extremes[name], (low, high), strict=True))
            self.extremes[name] = np.fmin.reduceat(low, starts), np.fmax.reduceat(high, starts)


def draw_regression(figure: Any, targets: Sequence[str], traces: Traces) -> None:
    """Each target above its residuals."""
    targets, rows = targets[:MAX_TARGETS], traces.rows
    figure.set_size_inches(12, 4.5 * len(targets))
    axes = figure.subplots(2 * len(targets), sharex=True, height_ratios=(2, 1) * len(targets))
    novel = traces.extremes["novel"][1] == 1 if "novel" in traces.extremes else ()
    for column, (name, values, residuals) in enumerate(zip(targets, axes[::2], axes[1::2], strict=True)):
        own = {
            key: [each[:, column] for each in pair] for key, pair in traces.extremes.items() if key != "novel"
        }
        _trace(values, rows, *own["truth"], color="0.25", label="truth")
        _trace(values, rows, *own["prediction"], color="C0", label="prediction")
        _trace(residuals, rows, *own["residual"], color="C3")
        if "interval" in own:
            band = {"color": "C0", "alpha": 0.25, "linewidth": 0, "rasterized": True}
            values.fill_between(rows, *own["interval"], label="interval", **band)
            residuals.fill_between(rows, *own["margin"], **band)
        if np.any(novel):
            strip = {"color": "C1", "linewidth": 1, "transform": values.get_xaxis_transform()}
            values.fill_between(rows, 0, 0.02, where=novel, label="novel input", **strip)
        values.set(ylabel=_text(name))
        values.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=4, frameon=False, borderpad=0)
        residuals.set(ylabel="truth - prediction")
    axes[-1].set(xlabel="row")


def _trace(axes: Any, rows: np.ndarray, low: np.ndarray, high: np.ndarray, **style: Any) -> None:
    # A value between two gaps is on no line, so it gets a dot.
    gaps = np.pad(np.isnan(low), 1, constant_values=True)
    dots = {"marker": ".", "markersize": 3, "markevery": np.repeat(gaps[:-2] & gaps[2:], 2)}
    axes.plot(np.repeat(rows, 2), np.column_stack([low, high]).ravel(), linewidth=0.7, **dots, **style)
