"""Compiled code on disk. Unlike numba's own cache, it reads a read-only folder, and never fails a run."""

import contextlib
import functools
from typing import Any

from numba.core import caching
from numba.core.runtime import rtsys


class _Chosen(caching.UserProvidedCacheLocator):
    def ensure_cache_path(self) -> None:
        pass


class _Beside(caching.InTreeCacheLocator):
    def ensure_cache_path(self) -> None:
        pass


class _Unchecked(caching.CompileResultCacheImpl):
    _locator_classes = [_Chosen, _Beside]


class DiskCache(caching.FunctionCache):
    """Looks in NUMBA_CACHE_DIR or beside the source, where an image holds what was compiled ahead."""

    _impl_class: Any = _Unchecked

    @functools.cached_property
    def _writable(self) -> Any:
        """That same folder, or else the user's own."""
        with contextlib.suppress(RuntimeError):
            return caching.FunctionCache(self._py_func)
        return caching.NullCache()

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # Numba would first import all of its compiler, and SciPy's BLAS: half of a short run.
        rtsys.initialize(target_context)
        with contextlib.suppress(Exception):  # a file cut short by a power cut can raise anything
            if found := self._load_overload(sig, target_context):
                return found
        try:
            return self._writable.load_overload(sig, target_context)
        except Exception:
            with contextlib.suppress(OSError):
                self._writable.flush()
        return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with contextlib.suppress(OSError):  # a full disk
            self._writable.save_overload(sig, data)
