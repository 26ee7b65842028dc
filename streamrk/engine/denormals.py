"""A fading state ends in denormal numbers, which take an x86 processor up to a hundred times as long."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from streamrk.engine.simd import X86, intrinsic

_AS_ZERO = 0x8040  # the bits of MXCSR that flush denormal results, and read denormal operands as zero


def _move(builder: Any, instruction: str, value: Any) -> Any:
    """Load MXCSR from, or store it to, a word that holds `value`. Gives that word."""
    word = cgutils.alloca_once_value(builder, value)
    if X86:
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t])
        function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.x86.sse.{instruction}")
        builder.call(function, [builder.bitcast(word, cgutils.voidptr_t)])
    return builder.load(word)


@intrinsic
def flush(_: Any) -> Any:
    """Make this thread take them as zero, and give its earlier mode."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        mode = _move(builder, "stmxcsr", cgutils.int32_t(0))
        _move(builder, "ldmxcsr", builder.or_(mode, cgutils.int32_t(_AS_ZERO)))
        return mode

    return types.int32(), emit


@intrinsic
def restore(_: Any, mode: Any) -> Any:
    return types.int32(types.int32), lambda context, builder, _, values: _move(builder, "ldmxcsr", values[0])
