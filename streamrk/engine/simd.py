"""A vector-register type for numba, so that the loops and formulas never fall back to scalar code.

Vectors take + - * / and the functions below. A plain number beside a vector takes its precision, and
one register beside several is repeated.
"""

import functools
import itertools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import extending, types
from numba.core import cgutils, config
from numba.core.codegen import get_host_cpu_features
from numba.extending import lower_builtin, models, register_model, type_callable

intrinsic: Any = extending.intrinsic  # its stubs count the typing context as an argument
Lanes = Any  # a Vector's value, inside compiled code

_TARGET = getattr(config, "CPU_FEATURES", None)
_FEATURES = (get_host_cpu_features() if _TARGET is None else _TARGET).split(",")
REGISTER_BYTES = 64 if "+avx512f" in _FEATURES else 32 if "+avx" in _FEATURES else 16
X86 = binding.get_process_triple().startswith("x86")
REGISTERS = 16 if X86 and REGISTER_BYTES < 64 else 32


def aligned(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """Zeros that start on a cache line, where vector loads are twice as fast."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + 64, np.uint8)
    start = -memory.ctypes.data % 64
    return memory[start : start + size].view(dtype).reshape(shape)


def copy(array: np.ndarray) -> np.ndarray:
    new = aligned(array.shape, array.dtype)
    new[...] = array
    return new


def stacked(parts: list[np.ndarray]) -> np.ndarray:
    return np.stack(parts, out=aligned((len(parts), *parts[0].shape), parts[0].dtype))


class Vector(types.Type):
    """Some registers side by side. LLVM sees them apart, as it scalarises vectors of other widths."""

    def __init__(self, dtype: Any, registers: int) -> None:
        self.dtype, self.registers = dtype, registers
        self.lanes = REGISTER_BYTES * 8 // dtype.bitwidth
        self.register = ir.VectorType(ir.FloatType() if dtype.bitwidth == 32 else ir.DoubleType(), self.lanes)
        super().__init__(f"Vector({dtype}, {registers})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.ArrayType(vector.register, vector.registers))


def _shuffle(builder: Any, first: Any, second: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(ir.IntType(32), len(order))(order))


def _registers(context: Any, builder: Any, value: Any, kind: Any, vector: Vector) -> list[Any]:
    if isinstance(kind, Vector):
        return cgutils.unpack_tuple(builder, value) * (vector.registers // kind.registers)
    empty, number = vector.register(ir.Undefined), context.cast(builder, value, kind, vector.dtype)
    first_lane = builder.insert_element(empty, number, cgutils.int32_t(0))
    return [_shuffle(builder, first_lane, empty, [0] * vector.lanes)] * vector.registers


def _llvm(name: str) -> Callable[..., Any]:
    def emit(builder: Any, *values: Any) -> Any:
        kind = values[0].type
        suffix = f"v{kind.count}{kind.element.intrinsic_name}"
        signature = ir.FunctionType(kind, [kind] * len(values))
        return builder.call(
            cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.{suffix}"), values
        )

    return emit


def _lanewise(emit: Callable[..., Any], function: Any = None) -> Any:
    """Teach numba `function`, or a new one, on any mix of vectors and numbers."""
    function = function or (lambda *values: None)

    @type_callable(function)
    def _(context: Any) -> Any:
        def result(a: Any, b: Any = None, c: Any = None, d: Any = None) -> Vector | None:
            return next((kind for kind in (a, b, c, d) if isinstance(kind, Vector)), None)

        return result

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values, signature.args, strict=True)
        operands = [_registers(context, builder, *pair, signature.return_type) for pair in pairs]
        return cgutils.pack_array(builder, [emit(builder, *row) for row in zip(*operands, strict=True)])

    for leading_numbers in range(2):
        lower_builtin(function, *[types.Number] * leading_numbers, Vector, types.VarArg(types.Any))(lower)
    return function


def _arithmetic(instruction: str, *operators: Any) -> None:
    for function in operators:
        _lanewise(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"]), function)


_arithmetic("fadd", operator.add, operator.iadd)
_arithmetic("fsub", operator.sub)
_arithmetic("fmul", operator.mul, operator.imul)
_arithmetic("fdiv", operator.truediv)


def _if_less(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), then, otherwise)


def _times_two_to(builder: Any, vector: Any, exponent: Any) -> Any:
    bits, mantissa = (32, 23) if vector.type.element == ir.FloatType() else (64, 52)
    integers = ir.VectorType(ir.IntType(bits), vector.type.count)
    step = builder.shl(builder.bitcast(exponent, integers), integers([mantissa] * integers.count))
    return builder.bitcast(builder.add(builder.bitcast(vector, integers), step), vector.type)


def _add_pairs(builder: Any, sums: Any, first: Any, second: Any) -> Any:
    """Spelt out so that LLVM knows it: one instruction with VNNI, and two on older processors."""
    count = sums.type.count
    halves, wholes = (ir.VectorType(ir.IntType(bits), 2 * count) for bits in (16, 32))
    products = builder.mul(*(builder.sext(builder.bitcast(each, halves), wholes) for each in (first, second)))
    pairs = builder.add(
        *(_shuffle(builder, products, products, list(range(at, 2 * count, 2))) for at in (0, 1))
    )
    return builder.bitcast(builder.add(builder.bitcast(sums, pairs.type), pairs), sums.type)


def _from_integers(builder: Any, vector: Any) -> Any:
    return builder.sitofp(
        builder.bitcast(vector, ir.VectorType(ir.IntType(32), vector.type.count)), vector.type
    )


sqrt = _lanewise(_llvm("sqrt"))
absolute = _lanewise(_llvm("fabs"))
copysign = _lanewise(_llvm("copysign"))
if_less = _lanewise(_if_less)  # if_less(a, b, then, otherwise)
minimum = _lanewise(lambda builder, a, b: _if_less(builder, a, b, a, b))
maximum = _lanewise(lambda builder, a, b: _if_less(builder, b, a, a, b))
filled = _lanewise(lambda builder, like, number: number)
times_two_to = _lanewise(_times_two_to)  # the exponent is the integer in the low bits of its argument
# These two use float32 vectors for their bits: a lane of the sums is an int32, and of a factor two int16.
add_pairs = _lanewise(_add_pairs)  # add_pairs(sums, first, second)
from_integers = _lanewise(_from_integers)


@intrinsic(prefer_literal=True)
def zeros(_: Any, array: Any, registers: Any) -> Any:
    """A zero vector of the array's precision that fills a constant number of registers."""
    vector = Vector(array.dtype, registers.literal_value)
    return vector(array, registers), lambda context, *_: context.get_value_type(vector)(None)


@intrinsic
def width(_: Any, vector: Any) -> Any:
    return types.intp(vector), lambda *_: cgutils.intp_t(vector.lanes * vector.registers)


@intrinsic
def is_single(_: Any, vector: Any) -> Any:
    """A constant, so the branch for the other precision compiles to nothing."""
    return types.boolean(vector), lambda *_: cgutils.bool_t(vector.dtype == types.float32)


@intrinsic
def shifted(_: Any, before: Any, vector: Any) -> Any:
    """`vector` moved one lane along, led by the last lane of `before`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        earlier, registers = (cgutils.unpack_tuple(builder, value) for value in values)
        order = list(range(vector.lanes - 1, 2 * vector.lanes - 1))
        pairs = itertools.pairwise([earlier[-1], *registers])
        return cgutils.pack_array(builder, [_shuffle(builder, *pair, order) for pair in pairs])

    return vector(before, vector), emit


@intrinsic
def last(_: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.extract_element(
            builder.extract_value(values[0], vector.registers - 1), cgutils.int32_t(vector.lanes - 1)
        )

    return vector.dtype(vector), emit


@intrinsic
def folded(_: Any, vector: Any) -> Any:
    """The sum of its registers."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return cgutils.pack_array(builder, [_sum_of_registers(builder, values[0])])

    return Vector(vector.dtype, 1)(vector), emit


def _sum_of_registers(builder: Any, vector: Any) -> Any:
    return functools.reduce(builder.fadd, cgutils.unpack_tuple(builder, vector))


@intrinsic
def total(_: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        sums = _sum_of_registers(builder, values[0])
        while half := sums.type.count // 2:
            low, high = (_shuffle(builder, sums, sums, list(range(at, at + half))) for at in (0, half))
            sums = builder.fadd(low, high)
        return builder.extract_element(sums, cgutils.int32_t(0))

    return vector.dtype(vector), emit


def _addresses(context: Any, builder: Any, signature: Any, values: Any, kind: Any = None) -> list[Any]:
    array_type, index_type, vector = signature.args
    array = context.make_array(array_type)(context, builder, values[0])
    index = context.cast(builder, values[1], index_type, types.UniTuple(types.intp, array_type.ndim))
    item = cgutils.get_item_pointer(context, builder, array_type, array, cgutils.unpack_tuple(builder, index))
    first = builder.bitcast(item, (kind or vector.register).as_pointer())
    return [builder.gep(first, [cgutils.intp_t(register)]) for register in range(vector.registers)]


@intrinsic
def load(_: Any, array: Any, index: Any, like: Any) -> Any:
    """The vector that starts at array[index]."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        addresses = _addresses(context, builder, signature, values)
        return cgutils.pack_array(builder, [builder.load(address, align=4) for address in addresses])

    return like(array, index, like), emit


@intrinsic
def prefetch(_: Any, array: Any, index: Any, like: Any) -> Any:
    """Start to fetch what `load` would read, for writing. An index out of bounds does no harm."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        hint = builder.module.declare_intrinsic("llvm.prefetch", [cgutils.voidptr_t], kind)
        for address in _addresses(context, builder, signature, values)[:: 64 // REGISTER_BYTES]:
            builder.call(
                hint, [builder.bitcast(address, cgutils.voidptr_t), *map(cgutils.int32_t, (1, 3, 1))]
            )

    return types.none(array, index, like), emit


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        for register, address in enumerate(_addresses(context, builder, signature, values)):
            builder.store(builder.extract_value(values[2], register), address, align=4)

    return types.none(array, index, vector), emit


@intrinsic
def store_halves(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """Store the low 16 bits of each lane of a float32 vector, two to each item from array[index]."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        halves, wholes = (ir.VectorType(ir.IntType(bits), vector.lanes) for bits in (16, 32))
        for register, address in enumerate(_addresses(context, builder, signature, values, halves)):
            bits = builder.bitcast(builder.extract_value(values[2], register), wholes)
            builder.store(builder.trunc(bits, halves), address, align=4)

    return types.none(array, index, vector), emit
