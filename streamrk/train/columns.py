"""What a log's columns hold: which are worth being inputs, and which of their numbers are no measurement."""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from hashlib import sha256

import numpy as np

from streamrk.io.states import input_frames
from streamrk.io.tables import Table
from streamrk.model.cells import EQUALS, state_of

log = logging.getLogger("streamrk")

_ID = re.compile(r"(?i:(^|[\W_])id)$|[a-z]I[dD]$")
_SERIAL = re.compile(r"(^|[\W_])(no|nr|num|number|batch|run|lot|cycle|count|counter)\.?$", re.IGNORECASE)
_RISES = "a counter or a total"
_FEWEST_RISES = 50  # with fewer, a sensor may rise all along by chance
_SAMPLE = 1_000_000
_FEWEST_LEVELS = 10  # of a column in which a marker can stand out
_FEWEST_RESULTS, _MOST_FRESH = 24, 0.25  # of a repeated lab value, and their share of the rows
_MOST_STATES, _ROWS_OF_A_STATE = 12, 10
_MOST_WORDS = 20
_WORD = re.compile(r"#\S+[!?]|(?![-+]?inf(inity)?$)\D+", re.IGNORECASE)  # a spreadsheet's error, or no digit
_RAILS = 32_767, 32_768, 65_535


def default_inputs(tables: Sequence[Table], names: Sequence[str], measured: np.ndarray) -> tuple[str, ...]:
    """Of these columns, those that would not mislead a model. `measured` marks the rows with a target."""
    first, flawed, originals = tables[0], dict[str, list[str]](), dict[bytes, str]()
    for name in names:
        if name in first.time_columns:
            flaw = "time or an index"
        elif not (channels := channels_of(tables, name)):
            flaw = "neither numbers nor a few states"
        else:
            parts = [input_frames(table, channels[:1])[:, 0] for table in tables]
            values = np.concatenate(parts)
            flaw = _flaw(name, parts, values, measured)
            if not flaw and (original := originals.setdefault(sha256(values.data).digest(), name)) != name:
                flaw = f"a copy of {original}"
        flawed.setdefault(flaw, []).append(name)
    # With nothing else to go by, a column that only rises is a sweep.
    inputs = tuple(flawed.pop("" if "" in flawed else _RISES, []))
    if flawed:
        log.info("not inputs: %s", "; ".join(f"{', '.join(each)} ({why})" for why, each in flawed.items()))
    return inputs


def channels_of(tables: Sequence[Table], name: str) -> list[str]:
    """The inputs that a column gives: itself, one for each of its states, or none."""
    if tables[0].is_numeric(name):
        return [name]
    counts = Counter[str]()
    for table in tables:
        for cell, count in Counter(filter(None, table.text(name))).items():
            counts[state_of(cell)] += count
    states = sorted(state for state, count in counts.items() if count >= _ROWS_OF_A_STATE)
    if not 2 <= len(states) <= _MOST_STATES or sum(map(counts.__getitem__, states)) < 0.9 * counts.total():
        return []
    return [name + EQUALS + state for state in states]


def is_filled(table: Table, name: str) -> np.ndarray:
    if table.is_numeric(name):
        return np.isfinite(table.values(table.find(name)))
    return np.fromiter(map(bool, table.text(name)), bool, len(table))


def _flaw(name: str, parts: list[np.ndarray], values: np.ndarray, measured: np.ndarray) -> str:
    """`parts` is the column in each table, and `values` is them end to end."""
    filled = [~np.isnan(part) for part in parts]
    # Rows before a column's first value are lost, and one that has stopped will not come back.
    if not all(map(np.any, filled)) or 2 * sum(map(_span, filled)) < _span(measured):
        return "absent from most of the log"
    if np.nanmin(values) == np.nanmax(values):
        return "constant"
    if _ID.search(name):
        return "an id"
    if all(_only_rises(name, part[own]) for part, own in zip(parts, filled, strict=True)):
        return _RISES
    if measured.mean() < 0.5 and np.mean(measured[np.concatenate(filled)]) > 0.9:
        return "measured only with the target"
    return ""


def _span(rows: np.ndarray) -> int:
    """From the first that is true to the last."""
    return int(len(rows) - rows[::-1].argmax() - rows.argmax())


def _only_rises(name: str, values: np.ndarray) -> bool:
    """Such a column is a clock: all its later values lie outside the training range."""
    steps = np.diff(values)
    is_steady = np.count_nonzero(steps) > max(len(steps) / 2, _FEWEST_RISES)
    return bool(np.all(steps >= 0) and (is_steady or _SERIAL.search(name)))


def find_markers(tables: Iterable[Table], names: Sequence[str] = ()) -> list[str]:
    """Numbers such as -200 or 9999 that recur far from all the rest of a column. By default, of any."""
    found: set[float] = set()
    for table in tables:
        for name in names or [name for name in table.names if name not in table.time_columns]:
            if table.is_numeric(name):
                values = table.values(table.find(name))[:: len(table) // _SAMPLE + 1]
                found.update(_markers(values[np.isfinite(values)]))
    return [f"{value:.15g}" for value in sorted(found)]


def find_words(tables: Sequence[Table], names: Sequence[str], texts: Sequence[str]) -> list[str]:
    """What a historian or a spreadsheet writes in place of a number, such as I/O Timeout or #DIV/0!.

    A marker holds for every column, so a word is left out if it is a state, or a value of one of `texts`.
    """
    words = set[str]()
    for table in tables:
        for name in names:
            if name in table.names and table.is_numeric(name):
                words.update(filter(_WORD.fullmatch, table.unreadable(name)))
    if not 0 < len(words) <= _MOST_WORDS:
        return []
    others = [name for name in names if not tables[0].is_numeric(name)]
    states = {each.rpartition(EQUALS)[2] for name in others for each in channels_of(tables, name)}
    values = {cell for table in tables for name in texts for cell in table.text(name)}
    return sorted(word for word in words - values if state_of(word) not in states)


def _markers(values: np.ndarray) -> list[float]:
    levels, counts = np.unique(values, return_counts=True)
    if len(levels) < _FEWEST_LEVELS:
        return []
    suspects = [float(levels[at]) for at in (0, 1, -2, -1) if counts[at] > 1 and _is_customary(levels[at])]
    if not suspects:
        return []
    rest = values[~np.isin(values, suspects)]
    gap = np.ptp(np.quantile(rest, [0.01, 0.99])) / 2
    return [value for value in suspects if gap and not rest.min() - gap <= value <= rest.max() + gap]


def _is_customary(value: float) -> bool:
    """0 and round positive numbers are not: an idle pump reads 0, and a motor its set point."""
    nines = re.fullmatch(r"9{3,}(\.9+)?", f"{abs(value):.15g}")
    return bool(nines or (value <= -99 and value % 0.25 == 0) or value in _RAILS or abs(value) >= 1e30)


def fresh_results(targets: np.ndarray) -> np.ndarray | None:
    """The rows where the targets change, if they look like occasional results that a logger repeats."""
    known = np.flatnonzero(~np.isnan(targets).any(axis=1))
    steps = np.abs(np.diff(targets[known], axis=0)).max(axis=1, initial=0)
    changes = steps[steps > 0]
    # A slow target with few digits changes rarely too, but by one unit of its last digit.
    if (
        not _FEWEST_RESULTS <= len(changes) <= _MOST_FRESH * len(known)
        or np.median(changes) < 1.5 * changes.min()
    ):
        return None
    fresh = np.zeros(len(targets), bool)
    fresh[known[1:]] = steps > 0
    return fresh
