"""SciPy's BLAS and LAPACK, in place and without the GIL.

NumPy's wrappers copy every matrix, which makes a Cholesky factor three times as slow. SciPy's hold the GIL,
so jobs could not share the cores. A symmetric matrix here is its lower triangle; the rest is never read.
"""

import ctypes
import functools
import operator
import struct
from typing import Any

import numpy as np
import scipy.linalg  # noqa: F401 - its BLAS must be loaded before anyone limits the threads
from numba.extending import get_cython_function_address


def add_products(gram: np.ndarray, rows: np.ndarray, factor: float = 1.0) -> None:
    """gram += factor · rowsᵀ · rows."""
    size, rows = _side(gram), np.ascontiguousarray(rows, np.float64)
    assert rows.shape[1:] == (size,)
    _call("blas", "dsyrk", b"U", b"N", size, len(rows), float(factor), rows, size, 1.0, gram, size)


def factorise(system: np.ndarray) -> bool:
    """Overwrite `system` with its Cholesky factor L. False if it is not positive definite."""
    size, status = _side(system), ctypes.c_int64()
    _call("lapack", "dpotrf", b"U", size, system, size, status)
    _call("lapack", "dlaset", b"L", size - 1, size - 1, 0.0, 0.0, system.reshape(-1)[1:], size)
    return not status.value


def invert(factor: np.ndarray) -> None:
    """Overwrite L with its inverse."""
    size = _side(factor)
    _call("lapack", "dtrtri", b"U", b"N", size, factor, size, ctypes.c_int64())


def divided(factor: np.ndarray, sides: np.ndarray, transposed: bool = False) -> np.ndarray:
    """L⁻¹ · sides, or with Lᵀ if `transposed`."""
    size, count, sides = _sides(factor, sides)
    way = b"N" if transposed else b"T"
    _call("blas", "dtrsm", b"L", b"U", way, b"N", size, count, 1.0, factor, size, sides, size)
    return sides


def solved(factor: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """(LLᵀ)⁻¹ · sides."""
    size, count, sides = _sides(factor, sides)
    _call("lapack", "dpotrs", b"U", size, count, factor, size, sides, size, ctypes.c_int64())
    return sides


def _side(square: np.ndarray) -> int:
    assert square.shape == (len(square),) * 2 and square.dtype == float and square.flags.c_contiguous
    return len(square)


def _sides(factor: np.ndarray, sides: np.ndarray) -> tuple[int, int, np.ndarray]:
    assert len(sides) == len(factor)
    return _side(factor), sides.size // len(sides), np.array(sides, np.float64, order="F")


def _call(library: str, name: str, *arguments: Any) -> None:
    """Fortran takes everything by reference, and sees our lower triangle as an upper one."""
    if all(each.size for each in arguments if type(each) is np.ndarray):  # or it would complain on stdout
        _routine(library, name, len(arguments))(*[_REFERENCES[type(each)](each) for each in arguments])


_REFERENCES: dict[type, Any] = {
    bytes: bytes,
    int: struct.Struct("q").pack,  # a 32-bit build reads the low half
    float: struct.Struct("d").pack,
    np.ndarray: operator.attrgetter("ctypes.data"),
    ctypes.c_int64: ctypes.byref,
}


@functools.cache
def _routine(library: str, name: str, arguments: int) -> Any:
    address = get_cython_function_address(f"scipy.linalg.cython_{library}", name)
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * arguments)(address)
