"""Ways to spoil a file's content, or its bytes."""

import copy
import hashlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from tools.fuzz.building import Builder, Fields

_INTEGERS = (-(2**63), -1, 0, 1, 2, 255, 256, 257, 4096, 4097, 65_536, 2**31, 2**40, 2**62 - 1, 2**63 - 1)
_FLOATS = (0.0, -1.0, 1.0, 5e-324, 1e-30, 999.0, -999.0, 1e18, 3e38, -3e38, 1e99, 1e299, 1.7e308, np.nan)
_STRANGERS = (None, True, 2**64 - 1, np.inf, "", "float16", "x" * 9999, b"x", [], [1], [[]], {}, {"kind": 3})


def maps(node: Any) -> Iterator[Fields]:
    """This map and all those inside it."""
    if isinstance(node, dict):
        yield node
    for part in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        yield from maps(part)


def spoiled(builder: Builder, value: Any) -> Any:
    """Mostly something of the same type, which gets further than a stranger."""
    pick = builder.pick
    if builder.random.random() < 0.2:
        return pick((*_STRANGERS, *_INTEGERS[:4], np.zeros(()), np.zeros(0, np.int64), _nested(value)))
    match value:
        case np.ndarray():
            return _spoiled_array(builder, value)
        case bool():
            return not value
        case int():
            return pick((*_INTEGERS, value - 1, value + 1))
        case float():
            return pick(_FLOATS)
        case list():
            at = builder.random.integers(len(value) + 1)
            return pick((value[:at], value[at:], value[::-1], value + value[at:], value * 40))
    return pick(_STRANGERS)


def _nested(value: Any) -> Any:
    for _ in range(400):
        value = [value]
    return value


def _spoiled_array(builder: Builder, array: np.ndarray) -> Any:
    pick, shape = builder.pick, list(array.shape)
    extreme = pick(_FLOATS if array.dtype.kind == "f" else _INTEGERS)
    match builder.random.integers(8):
        case 0 if shape:
            axis = builder.random.integers(len(shape))
            shape[axis] = max(0, pick((0, 1, shape[axis] - 1, shape[axis] + 1, 2 * shape[axis])))
            return np.resize(array, shape)
        case 1:
            return pick((array.T, array.ravel(), array[None], array[..., None], np.flip(array)))
        case 2:
            return array.astype(pick(("float32", "float64", "int64", "int32", "uint8", "complex64")))
        case 3:
            claimed = pick(
                ([-1], [2**40, 0], [0, 2**40], [2**62, 4], [1] * 99, [0.5], [None], "ab", 3, shape)
            )
            return {"dtype": array.dtype.name, "shape": claimed, "data": pick((b"", array.tobytes(), 7))}
        case 4 | 5 if array.size:
            array = array.copy()
            array.flat[pick((0, -1, builder.random.integers(array.size)))] = extreme
            return array
    return np.full_like(array, extreme)


def rearrange(builder: Builder, model: Fields) -> None:
    """Swap, repeat, drop, move or wrap stages."""
    lists = [each["stages"] for each in maps(model) if each.get("stages")]
    stages, other = builder.pick(lists), builder.pick([*lists, model.get("watch", [])])
    at, to = builder.random.integers(len(stages), size=2)
    match builder.random.integers(5):
        case 0:
            stages[at], stages[to] = stages[to], stages[at]
        case 1:
            stages[at:at] = [stages[at]] * builder.pick((1, 1, 30))
        case 2:
            del stages[at]
        case 3:
            other.insert(to, copy.deepcopy(stages[at]))
        case _:
            for _ in range(builder.pick((1, 1, 14, 40))):
                stages[at] = {"kind": builder.pick(("chain", "sum", "beside")), "stages": [stages[at]]}


def damaged(builder: Builder, data: bytes) -> bytes:
    """Bytes changed, cut out or put in. Half of the files are sealed again."""
    random, spoilt = builder.random, bytearray(data)
    for _ in range(builder.pick((1, 1, 2, 8))):
        # Most bytes are weights, so aim near a field's name.
        at = spoilt.find(builder.pick((b"kind", b"shape", b"data", b"")), random.integers(len(spoilt) + 1))
        at = max(0, at + random.integers(-8, 16))
        huge = builder.pick((b"\xdd", b"\xdf", b"\xc6", b"\xdb", b"\xc9")) + b"\x7f\xff\xff\xff"
        new = builder.pick((random.bytes(1), random.bytes(1), b"", huge, b"\x91" * 2000, b"\xd6\xff\0\0\0\0"))
        spoilt[at : at + builder.pick((0, 1, 1, 1, 9, len(data)))] = new
    return bytes(spoilt if random.random() < 0.5 else spoilt[:-32] + hashlib.sha256(spoilt[:-32]).digest())
