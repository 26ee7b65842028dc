"""Simulated plants, to check that the defaults suit more than the public benchmarks."""

import math
import zlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy import signal

Random = np.random.Generator
Run = tuple[np.ndarray, np.ndarray]  # inputs, and the output without noise

_SETTLING = 200  # rows left out, so that a log starts while the plant is in motion
_TEST_ROWS = 2000


class Plant(NamedTuple):
    run: Callable[[Random, int], Run]
    rows: int  # of training data, unless told
    noise: float  # on the measured output, as a share of its deviation


class Logs(NamedTuple):
    train_inputs: np.ndarray  # (rows, channels)
    train_target: np.ndarray  # (rows,)
    test_inputs: np.ndarray
    test_target: np.ndarray


def simulate(name: str, rows: int | None = None, seed: int = 0) -> Logs:
    """Two independent runs of a plant in `PLANTS`: `rows` for training, and 2,000 for the test."""
    if name not in PLANTS:
        raise ValueError(f"no plant {name!r}; there are {', '.join(PLANTS)}")
    plant, arrays = PLANTS[name], []
    for part, length in enumerate([rows or plant.rows, _TEST_ROWS]):
        random = np.random.default_rng([zlib.crc32(name.encode()), seed, part])
        inputs, output = (each[_SETTLING:] for each in plant.run(random, _SETTLING + length))
        arrays += [inputs.reshape(length, -1), output + random.normal(0, plant.noise * output.std(), length)]
    return Logs(*arrays)


def _steps(random: Random, rows: int, hold: int) -> np.ndarray:
    """Levels within ±1, each held for about `hold` rows."""
    return np.repeat(random.uniform(-1, 1, rows), random.integers(hold // 3 + 1, 2 * hold, rows))[:rows]


def _noise(random: Random, rows: int, band: float) -> np.ndarray:
    """Unit variance, up to `band` of the Nyquist frequency."""
    filtered = signal.lfilter(*signal.butter(2, band), random.normal(size=rows))
    return filtered / filtered.std()


def _multisine(random: Random, rows: int, band: float) -> np.ndarray:
    frequencies = math.pi * band * (np.arange(60) + random.random(60)) / 60
    return np.sin(np.outer(np.arange(rows), frequencies) + random.uniform(0, math.tau, 60)).sum(1) / 30**0.5


def _lag(values: np.ndarray, rows: float) -> np.ndarray:
    """A first-order response with this time constant."""
    pole = math.exp(-1 / rows)
    return signal.lfilter([1 - pole], [1, -pole], values)


def _delayed(values: np.ndarray, rows: int) -> np.ndarray:
    return np.pad(values, (rows, 0), "edge")[:-rows]


def _stepped(outputs: Iterator[float]) -> np.ndarray:
    return np.fromiter(outputs, float)


def _hammerstein(random: Random, rows: int) -> Run:
    """A valve with a dead zone and saturation, before a ringing load."""
    u = _steps(random, rows, 8)
    opening = np.tanh(2.5 * (u - np.clip(u, -0.2, 0.2)))
    return u, signal.lfilter([0, 0.06, 0.05], [1, -1.7, 0.81], opening)


def _wiener(random: Random, rows: int) -> Run:
    """A resonant filter, read by a sensor that bends and saturates."""
    u = _noise(random, rows, 0.5)
    inner = signal.lfilter(*signal.cheby1(3, 3, 0.15), u) * 2
    return u, np.tanh(inner) + 0.25 * inner**2


def _duffing(random: Random, rows: int) -> Run:
    """A mass on a hardening spring."""
    u = 0.35 * _multisine(random, rows, 0.35)

    def positions() -> Iterator[float]:
        position = speed = 0.0
        for force in u:
            yield position
            for _ in range(10):
                speed += 0.05 * (force - 0.2 * speed - position - 0.4 * position**3)
                position += 0.05 * speed

    return u, _stepped(positions())


def _ph(random: Random, rows: int) -> Run:
    """Base flows into a buffered acid stream. The titration curve is steep in the middle."""
    base = 1 + 0.5 * _steps(random, rows, 20)

    def excesses() -> Iterator[float]:
        excess = 0.0
        for flow in base:
            yield excess
            excess += 0.05 * (flow - 1 - (flow + 1) * excess)

    return base, _lag(7 + np.arcsinh(60 * _stepped(excesses())), 2)


def _reactor(random: Random, rows: int) -> Run:
    """The conversion in a stirred tank with an exothermic reaction, from its coolant and its feed rate."""
    u = np.column_stack([0.6 * _steps(random, rows, 15), 1 + 0.25 * _steps(random, rows, 30)])

    def conversions() -> Iterator[float]:
        conversion = heat = 0.0
        for coolant, feed in u:
            yield conversion
            for _ in range(10):
                rate = 0.11 * (1 - conversion) * math.exp(heat / (1 + heat / 20))
                conversion += 0.02 * (rate - feed * conversion)
                heat += 0.02 * (6 * rate - feed * heat + 1.5 * (coolant - heat))

    return u, _stepped(conversions())


def _two_tanks(random: Random, rows: int) -> Run:
    """A pump fills one tank, which drains and spills into another, which can overflow too."""
    pump = 0.65 + 0.55 * _steps(random, rows, 25)

    def levels() -> Iterator[float]:
        upper = lower = 0.4
        for flow in pump:
            yield lower
            upper, lower = upper + 0.08 * (flow - upper**0.5), lower + 0.06 * (upper**0.5 - lower**0.5)
            upper, lower = min(max(upper, 0), 1), min(max(lower + 0.5 * max(upper - 1, 0), 0), 1)

    return pump, _stepped(levels())


def _heat_exchanger(random: Random, rows: int) -> Run:
    """The outlet temperature, from flow, steam and inlet temperature, at the far end of a long pipe."""
    flow, steam = 1 + 0.6 * _steps(random, rows, 40), 120 + 15 * _steps(random, rows, 25)
    inlet = 20 + 4 * _noise(random, rows, 0.03)
    heated = inlet + (_lag(steam, 10) - inlet) * (1 - np.exp(-0.7 / flow))
    return np.column_stack([flow, steam, inlet]), _delayed(_lag(heated, 6), 25)


def _hysteresis(random: Random, rows: int) -> Run:
    """The force of a Bouc-Wen damper, from its displacement."""
    u = _multisine(random, rows, 0.08)

    def forces() -> Iterator[float]:
        loop = 0.0
        for position, move in zip(u, np.diff(u, prepend=0) / 5, strict=True):
            for _ in range(5):
                loop += 2 * move - 1.5 * abs(move) * loop - 0.5 * move * abs(loop)
            yield 0.3 * position + loop

    return u, _stepped(forces())


def _friction(random: Random, rows: int) -> Run:
    """The speed of a slide that sticks, with Stribeck and viscous friction."""
    u = 0.8 * _noise(random, rows, 0.06)

    def speeds() -> Iterator[float]:
        speed = 0.0
        for force in u:
            yield speed
            grip = 0.15 * (0.3 + 0.2 * math.exp(-((speed / 0.1) ** 2)))
            speed += 0.15 * (force - 0.5 * speed)
            speed = math.copysign(max(abs(speed) - grip, 0), speed)

    return u, _stepped(speeds())


def _narma(random: Random, rows: int) -> Run:
    """NARMA-10, capped where it would otherwise diverge."""
    u, y = random.uniform(0, 0.5, rows), np.zeros(rows)
    for t in range(10, rows):
        y[t] = min(y[t - 1] * (0.3 + 0.05 * y[t - 10 : t].sum()) + 1.5 * u[t - 10] * u[t - 1] + 0.1, 1.2)
    return u, y


def _soft_sensor(random: Random, rows: int) -> Run:
    """Three of eight channels matter. Two others drift, and one is a noisy copy. Their units differ."""
    a, b, c = _noise(random, rows, 0.1), 1.7 * _steps(random, rows, 20), _noise(random, rows, 0.04)
    y = _lag(a * (1 + 0.5 * b), 5) + _lag(_delayed(np.tanh(b), 6), 20) + 0.4 * _lag(c**2, 10)
    drifts = np.cumsum(random.normal(0, 0.05, (2, rows)), axis=1)
    idle = random.normal(size=rows), _steps(random, rows, 30), a + random.normal(size=rows)
    units = np.array([1, 50, 0.01, 3, 200, 1, 0.1, 10])
    return np.column_stack([a, drifts[0], b, idle[0], c, drifts[1], *idle[1:]]) * units + 5 * units, y


def _thermal(random: Random, rows: int) -> Run:
    """A winding heats within rows and its housing over hundreds, by the square of the current."""
    current, air = _steps(random, rows, 30), 20 + 3 * _noise(random, rows, 0.005)
    loss = current**2 - 1 / 3
    return np.column_stack([current, air]), 45 + 15 * _lag(loss, 4) + _lag(60 * loss + air - 20, 150)


PLANTS = {
    "hammerstein": Plant(_hammerstein, 400, 0.03),
    "wiener": Plant(_wiener, 1000, 0.02),
    "duffing": Plant(_duffing, 3000, 0.01),
    "ph": Plant(_ph, 1500, 0.02),
    "reactor": Plant(_reactor, 2000, 0.02),
    "two_tanks": Plant(_two_tanks, 600, 0.03),
    "heat_exchanger": Plant(_heat_exchanger, 2500, 0.03),
    "hysteresis": Plant(_hysteresis, 2000, 0.01),
    "friction": Plant(_friction, 800, 0.05),
    "narma": Plant(_narma, 2000, 0.01),
    "soft_sensor": Plant(_soft_sensor, 1500, 0.1),
    "thermal": Plant(_thermal, 5000, 0.02),
}
