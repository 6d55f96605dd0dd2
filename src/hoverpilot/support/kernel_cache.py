"""Numba's on-disk cache, keyed on every source file that a kernel is compiled from.

Numba checks only the kernel's own file, although it also compiles in the functions and constants
that the file imports. This module uses Numba's private attributes, which is why `pyproject.toml`
has an upper bound on its version.
"""

import hashlib
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys


@cache
def compute_source_digest(module_name: str) -> str:
    """Return the SHA-256 of a module's source and of its transitive imports.

    Only top-level `from ... import` statements within the module's own package are followed.
    """
    package_name = module_name.partition(".")[0]
    import_pattern = re.compile(rf"^from ({package_name}\.[\w.]+) import", re.MULTILINE)
    spec = find_spec(module_name)
    assert spec and spec.origin
    source = Path(spec.origin).read_text(encoding="utf-8")
    import_digests = [compute_source_digest(name) for name in import_pattern.findall(source)]
    return hashlib.sha256("".join([source, *import_digests]).encode()).hexdigest()


class _KernelCache(FunctionCache):
    """The cache of one function. A failure to read or write it costs a compilation, no more."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file._source_stamp = compute_source_digest(function.__module__)

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        """Return the compiled function for `signature`, or None if it must be compiled.

        The base method first loads the whole compiler, which doubles the startup time of `fly`.
        Cached code needs only Numba's runtime.
        """
        rtsys.initialize(target_context)
        try:
            overload = self._load_overload(signature, target_context)
        except Exception:  # Unpickling a damaged file can raise any exception type.
            self._clear_index()
            overload = None
        if overload is None and sys.__stderr__ and sys.__stderr__.isatty():
            function_name = self._py_func.__name__.strip("_")
            print(f"First run only: compiling {function_name}", file=sys.stderr)
        return overload

    def save_overload(self, signature: Any, overload: Any) -> None:
        """Store a compiled function, unless the disk is full or has become read-only."""
        with suppress(OSError):
            super().save_overload(signature, overload)

    def _clear_index(self) -> None:
        """Replace the index with an empty one, or disable the cache if it is not writable."""
        try:
            self.flush()
        except OSError:
            self.disable()


def add_disk_cache[Decorator: Callable[..., Any]](jit: Decorator) -> Decorator:
    """Return the Numba decorator `jit`, extended to cache machine code until a source changes.

    If no cache directory is writable, the function is compiled in every process.
    """

    def compile_with_cache(function: Callable[..., Any]) -> Any:
        dispatcher = jit(function)
        with suppress(RuntimeError):  # Numba found no writable directory.
            dispatcher._cache = _KernelCache(function)
        return dispatcher

    return compile_with_cache  # type: ignore[return-value]
