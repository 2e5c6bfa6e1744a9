"""Numba's disk cache, made safe for processes that compile at once, and for a full disk.

Numba numbers a function's compiled forms in an index that it updates with no lock, so one process
can come to load the code of another signature or CPU type. Here a form's file is named by all that
it depends on, and there is no index. This rests on Numba's internals: if they change, kernels run
with no cache, and a test fails.
"""

import hashlib
import pickle
from contextlib import suppress
from typing import Any

import numba


def cache_on_disk(dispatcher: Any) -> None:
    """It does nothing if no cache folder is writable."""
    with suppress(RuntimeError, AttributeError, ImportError):
        from numba.core.caching import FunctionCache
        from numba.core.runtime import rtsys

        cache = FunctionCache(dispatcher.py_func)
        cache._cache_file = _Files(cache._cache_file, cache._impl.filename_base)
        save, load, start = cache.save_overload, cache._load_overload, rtsys.initialize

        def load_quickly(signature: Any, context: Any) -> Any:
            """Numba would first import all that it needs to compile, which takes 0.3 s."""
            with suppress(TypeError, AttributeError):
                start(context)
                return load(signature, context)

        def save_if_possible(*arguments: Any) -> None:
            with suppress(OSError):
                save(*arguments)

        cache.save_overload, cache.load_overload = save_if_possible, load_quickly
        dispatcher._cache = cache


class _Files:
    def __init__(self, indexed: Any, base: str) -> None:
        self._save, self._load, self._base = indexed._save_data, indexed._load_data, base

    def save(self, key: Any, data: Any) -> None:
        self._save(self._name(key), data)

    def load(self, key: Any) -> Any:
        with suppress(OSError, EOFError, pickle.UnpicklingError):
            return self._load(self._name(key))

    def _name(self, key: Any) -> str:
        """The key holds the signature, and the CPU's name and features."""
        digest = hashlib.sha256(repr((key, numba.__version__)).encode()).hexdigest()
        return f"{self._base}.{digest[:20]}.nbc"
