"""Times the entries in turns, and shows them as tables and plots."""

import itertools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from tools.frontier.entries import Entry, Job, Runner
from tools.timing import microseconds, print_table

MODES = "one frame a call", "in blocks"
TARGET = 2.0

_BLOCKS, _STEPPED = (16, 64, 256, 1024, 4096), 256
_SLOW = 100  # µs per frame. Above it, one round picks the way: more would take most of the run.
_OUR_COLOURS, _PEER_COLOURS = ("#c1121f", "#f28c28"), ("#1f5fa8", "#2a9d8f", "#7b4fa3", "#6b6b6b", "#8fb339")


class Timed(NamedTuple):
    entry: Entry
    times: tuple[float, ...]  # µs per frame, in each of MODES
    ways: tuple[str, ...]


def timed(entries: Sequence[Entry], rounds: int) -> list[Timed]:
    """The fastest ways of all the entries take turns. One that cannot run blocks has its steps for both."""
    jobs, chosen = {}, []
    for number, entry in enumerate(entries):
        sizes = [rows for rows in _BLOCKS if len(entry.sample) % rows == 0][-4:]
        step = _fastest(entry.runner, entry.sample[:_STEPPED], [1], rounds)
        block = _fastest(entry.runner, entry.sample, sizes, rounds)
        jobs |= {f"{number} {way}": job for way, job in (step | block).items()}
        chosen.append((*step, *(block or step)))
    times = microseconds(jobs, rounds)
    return [
        Timed(entry, tuple(times[f"{number} {way}"] for way in ways), ways)
        for number, (entry, ways) in enumerate(zip(entries, chosen, strict=True))
    ]


def _fastest(runner: Runner, sample: np.ndarray, sizes: list[int], rounds: int) -> dict[str, tuple[Job, int]]:
    """The winner among its ways and these block sizes, if it has any."""
    tried = {
        way + f" by {rows:,}" * (rows > 1): (job, len(sample))
        for rows in sizes
        for way, job in runner.jobs(sample, rows).items()
    }
    times = microseconds(tried, 1)
    if min(times.values(), default=0) < _SLOW:
        times = microseconds(tried, 1 + rounds // 3)
    return {way: tried[way] for way in sorted(times, key=times.__getitem__)[:1]}


def speed_up(peer: Timed, field: Sequence[Timed], mode: int) -> float | None:
    """Of our fastest model of the same league whose error is no larger, if there is one."""
    ours = [
        each.times[mode]
        for each in field
        if each.entry.is_ours
        and each.entry.league == peer.entry.league
        and each.entry.error <= peer.entry.error
    ]
    return peer.times[mode] / min(ours) if ours else None


def _ordered(field: Sequence[Timed]) -> list[Timed]:
    return sorted(field, key=lambda each: (not each.entry.is_ours, each.entry.family, each.entry.league))


def print_tables(field: Sequence[Timed], error: str) -> None:
    header = [error, "µs, one frame a call", "our speed-up", "µs, in blocks", "our speed-up", "fastest ways"]
    for league in dict.fromkeys(each.entry.league for each in field):
        rows = []
        for each in _ordered([each for each in field if each.entry.league == league]):
            row = [each.entry.name, _figure(each.entry.error)]
            for mode, taken in enumerate(each.times):
                row += [_figure(taken), "" if each.entry.is_ours else _verdict(speed_up(each, field, mode))]
            rows.append([*row, "; ".join(dict.fromkeys(each.ways))])
        print_table([league or "model", *header], rows)


def _figure(value: float) -> str:
    return f"{value:.0f}" if value >= 99.95 else f"{value:#.3g}"


def _verdict(ratio: float | None) -> str:
    if ratio is None:
        return "**none as accurate**"
    shown = f"{math.floor(10 * ratio) / 10:,.1f}×"  # 1.96 is a miss, and must not read 2.0
    return shown if ratio >= TARGET else f"**{shown}**"


def plot(field: Sequence[Timed], title: str, error: str, path: Path) -> None:
    figure, field = Figure((11, 5.6), layout="constrained"), _ordered(field)
    panels = figure.subplots(1, len(MODES), sharey=True)
    palettes = {True: itertools.cycle(_OUR_COLOURS), False: itertools.cycle(_PEER_COLOURS)}
    families = {each.entry.family: each.entry.is_ours for each in field}
    colours = {family: next(palettes[is_ours]) for family, is_ours in families.items()}
    markers = dict(zip(sorted({each.entry.league for each in field}, key=len), "os*", strict=False))
    for (family, league), group in itertools.groupby(
        field, lambda each: (each.entry.family, each.entry.league)
    ):
        line = list(group)
        for mode, panel in enumerate(panels):
            panel.plot(
                [each.times[mode] for each in line],
                [each.entry.error for each in line],
                marker=markers[league],
                markersize=11 if markers[league] == "*" else 6,
                color=colours[family],
                label=family + f", {league}" * bool(league),
                zorder=2 + families[family],
            )
    errors = [each.entry.error for each in field]
    for mode, panel in zip(MODES, panels, strict=True):
        panel.set(xscale="log", title=f"{title}, {mode}", xlabel="µs per frame, on one core")
        panel.grid(alpha=0.3)
        axes = [panel.xaxis]
        if max(errors) > 10 * min(errors):
            panel.set_yscale("log")
            axes.append(panel.yaxis)
        for axis in axes:
            axis.set(
                major_locator=LogLocator(subs=(1, 3)),
                major_formatter=StrMethodFormatter("{x:g}"),
                minor_formatter=NullFormatter(),
            )
    panels[0].set_ylabel(error)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=100)
