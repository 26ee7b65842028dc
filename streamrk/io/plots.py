"""Pictures of what a model heard and got wrong. They need matplotlib."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from streamrk.io.rows import printable
from streamrk.speech.segments import Segment

MAX_SECONDS = 60
_MOST_POINTS = 5_000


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


def _text(label: str) -> str:
    return printable(label).replace("$", r"\$")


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


def draw_regression(
    figure: Any,
    targets: Sequence[str],
    truth: np.ndarray,
    predicted: np.ndarray,
    intervals: np.ndarray | None = None,
    novel: np.ndarray | None = None,
) -> None:
    """Each target above its residuals. `intervals` is (rows, targets, 2), and `novel` 1 in rows to mark."""
    figure.set_size_inches(12, 4.5 * len(targets))
    axes = figure.subplots(2 * len(targets), sharex=True, height_ratios=(2, 1) * len(targets))
    for column, (name, values, residuals) in enumerate(zip(targets, axes[::2], axes[1::2], strict=True)):
        true, given = truth[:, column], predicted[:, column]
        _trace(values, true, color="0.25", label="truth")
        _trace(values, given, color="C0", label="prediction")
        _trace(residuals, true - given, color="C3")
        if intervals is not None:
            band = {"color": "C0", "alpha": 0.25, "linewidth": 0, "rasterized": True}
            low, high = intervals[:, column].T
            values.fill_between(*_envelope(low, high), label="interval", **band)
            residuals.fill_between(*_envelope(low - given, high - given), **band)
        if novel is not None and np.any(novel == 1):
            rows, _, marked = _envelope(novel, novel)
            strip = {"color": "C1", "linewidth": 1, "transform": values.get_xaxis_transform()}
            values.fill_between(rows, 0, 0.02, where=marked == 1, label="novel input", **strip)
        values.set(ylabel=_text(name))
        values.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=4, frameon=False, borderpad=0)
        residuals.set(ylabel="truth - prediction")
    axes[-1].set(xlabel="row")


def _trace(axes: Any, values: np.ndarray, **style: Any) -> None:
    rows, low, high = _envelope(values, values)
    # A value between two gaps is on no line, so it gets a dot.
    gaps = np.pad(np.isnan(low), 1, constant_values=True)
    dots = {"marker": ".", "markersize": 3, "markevery": np.repeat(gaps[:-2] & gaps[2:], 2)}
    axes.plot(np.repeat(rows, 2), np.column_stack([low, high]).ravel(), linewidth=0.7, **dots, **style)


def _envelope(low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Few enough rows to draw, each with the extremes up to the next, so that no spike is lost."""
    rows = np.arange(0, len(low), len(low) // _MOST_POINTS + 1)
    return rows, np.fmin.reduceat(low, rows), np.fmax.reduceat(high, rows)
