"""Compiled functions that are called by address, on arguments that were laid out once as 64-bit words.

So one loop can call any stages in turn, and each kind of stage is compiled once, whatever model it is in.
"""

import functools
import operator
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, register_model

from streamrk.engine.checks import require
from streamrk.engine.jit import Function, callback, digest
from streamrk.engine.simd import intrinsic

Form = Any  # what decides the numba type of a value, and is quicker to find


def lay_out(value: Any, words: list[int]) -> Form:
    """Append nested tuples of numbers and arrays. An array is its address and shape: keep it alive."""
    if isinstance(value, np.ndarray):
        words += address_of(value), *value.shape
        return value.dtype, value.ndim
    if isinstance(value, tuple):
        return type(value), *(lay_out(part, words) for part in value)
    if isinstance(value, float):
        words += struct.unpack("q", struct.pack("d", value))
        return float
    words.append(operator.index(value))
    return int


def address_of(array: np.ndarray) -> int:
    require(array.flags.c_contiguous, "a compiled loop needs contiguous arrays")
    return array.ctypes.data


@functools.cache
def function_at(loop: Function, pieces: tuple[Function, ...], form: Form) -> Any:
    """`loop(*pieces, *arguments)`, for `invoke`. `pieces` is empty, or a formula and a product."""
    formula, product = pieces or (None, None)

    def plain(words: Any) -> int:
        return loop(*_read(words))

    def specialised(words: Any) -> int:
        return loop(formula, product, *_read(words))

    function, source = specialised if pieces else plain, digest(Path(loop.__code__.co_filename))
    names = (each.__name__.strip("_") for each in (loop, *pieces))
    function.__qualname__ = "_".join([*names, f"{zlib.crc32(repr(form).encode(), source):08x}"])
    return callback(function, types.intp, _Words(_type(form)))


def _type(form: Form) -> Any:
    if not isinstance(form, tuple):
        return types.float64 if form is float else types.intp
    kind, *parts = form
    if isinstance(kind, np.dtype):
        return types.Array(numba.from_dtype(kind), parts[0], "C")
    return types.BaseTuple.from_types(list(map(_type, parts)), kind)


class _Words(types.Type):
    """The address of a value of the type `held`."""

    def __init__(self, held: Any) -> None:
        self.held = held
        super().__init__(f"Words{zlib.crc32(repr(held).encode()):08x}")

    @property
    def key(self) -> Any:
        return self.held


@register_model(_Words)
class _WordsModel(models.PrimitiveModel):
    def __init__(self, manager: Any, words: _Words) -> None:
        super().__init__(manager, words, cgutils.intp_t)


@intrinsic
def _read(_: Any, words: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def loaded() -> Iterator[Any]:
            at = builder.inttoptr(values[0], cgutils.intp_t.as_pointer())
            while True:
                yield builder.load(at)
                at = builder.gep(at, [cgutils.intp_t(1)])

        def value(kind: Any) -> Any:
            if hasattr(kind, "types"):
                return context.make_tuple(builder, kind, [value(part) for part in kind.types])
            if not isinstance(kind, types.Array):
                return builder.bitcast(next(source), context.get_value_type(kind))
            array = context.make_array(kind)(context, builder)
            data = builder.inttoptr(next(source), array.data.type)
            shape, strides = (
                [next(source) for _ in range(kind.ndim)],
                [cgutils.intp_t(kind.dtype.bitwidth // 8)],
            )
            for length in shape[:0:-1]:
                strides.insert(0, builder.mul(strides[0], length))
            context.populate_array(
                array, data=data, shape=shape, strides=strides, itemsize=strides[-1], meminfo=None
            )
            return array._getvalue()

        source = loaded()
        return value(words.held)

    return words.held(words), emit


@intrinsic
def invoke(_: Any, function: Any, words: Any) -> Any:
    """Call the function at one address on the words at another."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = ir.FunctionType(cgutils.intp_t, [cgutils.intp_t])
        return builder.call(builder.inttoptr(values[0], kind.as_pointer()), values[1:])

    return types.intp(types.intp, types.intp), emit
