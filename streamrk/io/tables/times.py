"""How people name and spell times, and what they say in seconds."""

import contextlib
import functools
import math
import re
from collections.abc import Sequence
from datetime import UTC, datetime

import numpy as np

from streamrk.io.tables.columns import Cells

DAY = 86_400.0
_UNITS = {
    "ns|nanos|nanoseconds?": 1e-9,
    "[uµμ]s|usec|micros|microseconds?": 1e-6,
    "ms|msec|millis|milliseconds?": 1e-3,
    "s|secs?|seconds?": 1.0,
    "mins?|minutes?": 60.0,
    "h|hrs?|hours?": 3600.0,
    "d|days?": DAY,
}
_TIME_NAME = re.compile(rf"(date ?time|time ?stamp|time|date|x value)( ({'|'.join(_UNITS)}|utc))?")
_POSSIBLE_TIME_NAME = re.compile(
    rf"(t|ts|zeit|elapsed|uptime|epoch|x axis)( ({'|'.join(_UNITS)}))?|seconds?|secs?|ms|millis|micros"
    r"|.*\b(time|timestamp|date|elapsed)\b.*"
)
_COUNTER_NAME = re.compile(
    r"|unnamed 0|[ikn]|no|nr|id|idx|index|(row|sample|frame|step|seq)( ?(no|number|index|id))?"
)

_MOMENT = re.compile(
    r"(?P<date>\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/]\d\d?[-/]\d\d(?:\d\d)?|\d\d?\.\d\d?\.(?:\d{4}|\d\d(?= ))"
    r"|\d\d?[- ][a-z]{3,9}[- ]\d\d(?:\d\d)?|[a-z]{3,9} \d\d?,? \d{4})?(?:(?:^|[T_, ]+)"
    r"(?P<hour>\d\d?)(?::|\.(?=\d\d\.))(?P<minute>[0-5]\d)(?:[:.](?P<second>[0-6]\d(?:[.,]\d+)?))?"
    r" ?(?P<half>[ap]m)? ?(?:Z|UTC|GMT|(?P<sign>[-+])(?P<zone_hour>\d\d):?(?P<zone_minute>\d\d)?)?)?",
    re.IGNORECASE,
)
# The usual moments, in a pattern that polars can use: date, hour and minute, second, and what follows.
_PIECES = r"^(?:([^:]*[0-9])[T ])?([0-9]+:[0-9]{2})(?::([0-5][0-9](?:\.[0-9]+)?))?((?:[ A-Za-z+-].*)?)$"
# The commonest of all, which polars reads four times as fast by itself.
_ISO = r"^[12][0-9]{3}-[0-9]{2}-[0-9]{2}[T ][0-9]{2}:[0-9]{2}:[0-5][0-9]$"
_PLAIN_DATES = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%d %b %y", "%b %d %Y", "%B %d %Y")
_DAY_FIRST, _MONTH_FIRST = ("%d %m %Y", "%d %m %y"), ("%m %d %Y", "%m %d %y")


def _words(name: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def are_moments(cells: Sequence[str]) -> bool:
    """Whether most cells are dates, times of day, or both."""
    return 2 * sum(bool(_MOMENT.fullmatch(cell)) for cell in cells) > len(cells)


def names_time(name: str) -> bool:
    """Whether the name can mean nothing but time."""
    return bool(_TIME_NAME.fullmatch(_words(name)))


def may_name_time(name: str, rows: int) -> bool:
    # T is usually a temperature, and a few rows of that can rise by chance.
    return bool(_POSSIBLE_TIME_NAME.fullmatch(_words(name))) and (rows >= 20 or not re.match(r"T\b", name))


def may_name_counter(name: str) -> bool:
    return bool(_COUNTER_NAME.fullmatch(_words(name)))


def rises(values: np.ndarray) -> bool:
    """Whether the values go up row by row, but for the odd restart between recordings."""
    steps = np.diff(values[np.isfinite(values)])
    return bool(np.count_nonzero(steps > 0) >= 0.9 * len(steps))


def numeric_form(label: str, values: np.ndarray) -> float | str:
    """The seconds in a unit of these times, by their label or else their size; or "serial" or "digits"."""
    words = _words(label).split()
    for unit, seconds in _UNITS.items():
        if any(re.fullmatch(unit, word) for word in words):
            return seconds
    latest = values[np.isfinite(values)].max(initial=0.0)
    if latest < 1e5 and ({"date", "datetime"} & set(words) or _are_serial_days(values)):
        return "serial"
    if "date" in words and latest < 1e8:
        return "digits"
    return next((unit for unit in (1e-9, 1e-6, 1e-3) if latest * unit > 5e8), 1.0)  # Unix ns, µs or ms


def numeric_seconds(form: float | str, values: np.ndarray) -> np.ndarray:
    if form == "serial":
        return (values - 25_569) * DAY  # a spreadsheet counts days, and 25,569 is 1 January 1970
    if form == "digits":
        return np.where(np.isnan(values), np.nan, [_date_seconds(f"{v:.0f}", ("%Y%m%d",)) for v in values])
    return values * form


def _are_serial_days(values: np.ndarray) -> bool:
    """Whether these are days since 1980 with long fractions, all of which come to whole seconds."""
    days = values[np.isfinite(values)]
    if len(days) <= 3 or days.min() <= 29_221:
        return False
    whole_seconds = np.allclose(days * DAY, np.round(days * DAY), rtol=0, atol=0.05)
    long_fractions = not np.allclose(days, days.round(4), rtol=0, atol=1e-9)
    return whole_seconds and long_fractions


def parts(cell: str) -> set[str]:
    """Which of "date" and "hour" the cell gives."""
    moment = _MOMENT.fullmatch(cell)
    return {part for part in ("date", "hour") if moment and moment[part]}


def moment_seconds(cells: Cells, dated: bool) -> np.ndarray:
    """Seconds since 1970 if `dated`, or else since midnight, as (rows, 2): day first and month first.

    NaN stands for no cell, and infinity for an unreadable one.
    """
    if isinstance(cells, list):
        return np.array([_moment(cell, dated) for cell in cells]).reshape(-1, 2)
    if dated and cells.str.contains(_ISO).all():
        whole = cells.str.replace("T", " ", literal=True).str.to_datetime("%F %T", strict=False, cache=False)
        if not whole.has_nulls():
            return whole.dt.epoch("s").cast(float).to_numpy().repeat(2).reshape(-1, 2)
    # Few rows bring a new date or minute, so each of those is worked out once.
    date, minute, second, zone = cells.str.extract_groups(_PIECES).struct.unnest()
    clock = _of_each(minute + zone, False)
    clock += second.cast(float).fill_null(0).to_numpy()[:, None]
    seconds = clock + (_of_each(date, True) if dated else np.where(date.is_null(), 0, np.nan)[:, None])
    odd = np.flatnonzero(~np.isfinite(seconds).any(axis=1))
    seconds[odd] = _of_each(cells[odd], dated)
    return seconds


def _of_each(cells: Cells, dated: bool) -> np.ndarray:
    cells = cells.fill_null("")
    distinct = cells.unique().sort()
    return moment_seconds(distinct.to_list(), dated)[distinct.search_sorted(cells).to_numpy()]


def _moment(cell: str | None, dated: bool) -> tuple[float, float]:
    if not cell:
        return math.nan, math.nan
    if not (moment := _MOMENT.fullmatch(cell)) or bool(date := moment["date"]) != dated:
        return math.inf, math.inf
    clock = _clock_seconds(moment)
    if not dated:
        return clock, clock
    return clock + _date_seconds(date, _DAY_FIRST), clock + _date_seconds(date, _MONTH_FIRST)


def past_midnight(seconds: np.ndarray) -> np.ndarray:
    """Times of day as seconds since the first midnight."""
    known, seconds = np.isfinite(seconds), seconds.copy()
    seconds[known] += DAY * np.cumsum(np.diff(seconds[known], prepend=seconds[known][:1]) < -DAY / 2)
    return seconds


def _clock_seconds(moment: re.Match[str]) -> float:
    if not moment["hour"]:
        return 0.0
    hour = int(moment["hour"])
    if moment["half"]:
        hour = hour % 12 + 12 * (moment["half"].lower() == "pm")
    zone = 3600 * int(moment["zone_hour"] or 0) + 60 * int(moment["zone_minute"] or 0)
    whole = 3600 * hour + 60 * int(moment["minute"]) + (zone if moment["sign"] == "-" else -zone)
    return whole + float((moment["second"] or "0").replace(",", "."))


@functools.lru_cache(maxsize=4096)
def _date_seconds(date: str, order: tuple[str, ...]) -> float:
    fields = " ".join(re.findall(r"\w+", date))
    for form in _PLAIN_DATES + (_DAY_FIRST if "." in date else order):
        with contextlib.suppress(ValueError):
            return datetime.strptime(fields, form).replace(tzinfo=UTC).timestamp()
    return math.inf
