"""Tests of the kernel cache, on a generated package that is imported anew for each call."""

import errno
import sys
from importlib import import_module, invalidate_caches

import pytest
from numba.core import caching, config

from hoverpilot.support import kernel_cache

PACKAGE_NAME = "sample_kernels"
KERNEL_SOURCE = f"""
from hoverpilot.support.kernels import kernel
from {PACKAGE_NAME}.reexports import SIZE

@kernel
def get_size():
    return SIZE
"""


@pytest.fixture
def package_directory(tmp_path, monkeypatch):
    """Create a package whose kernel imports a constant indirectly, with its cache in the tree."""
    directory = tmp_path / PACKAGE_NAME
    directory.mkdir()
    (directory / "kernel.py").write_text(KERNEL_SOURCE, encoding="utf-8")
    (directory / "reexports.py").write_text(f"from {PACKAGE_NAME}.constants import SIZE", "utf-8")
    (directory / "constants.py").write_text("SIZE = 1", encoding="utf-8")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(config, "CACHE_LOCATOR_CLASSES", "InTreeCacheLocator")
    return directory


def call_kernel():
    """Import and call the kernel as a new process would. Return its result and cache hit count."""
    invalidate_caches()
    kernel_cache.compute_source_digest.cache_clear()
    try:
        get_size = import_module(f"{PACKAGE_NAME}.kernel").get_size
        return get_size(), sum(get_size.stats.cache_hits.values())
    finally:
        for name in [name for name in sys.modules if name.startswith(PACKAGE_NAME)]:
            del sys.modules[name]


def raise_disk_full(*arguments):
    raise OSError(errno.ENOSPC, "No space left on device")


def test_kernel_is_cached_until_an_indirect_import_changes(package_directory):
    assert call_kernel() == (1, 0)
    assert call_kernel() == (1, 1)
    (package_directory / "constants.py").write_text("SIZE = 2", encoding="utf-8")
    assert call_kernel() == (2, 0)


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"], ids=["index", "data"])
@pytest.mark.parametrize("remaining_bytes", [0, 40])
def test_truncated_cache_file_is_rebuilt(package_directory, pattern, remaining_bytes):
    call_kernel()
    (path,) = package_directory.rglob(pattern)
    path.write_bytes(path.read_bytes()[:remaining_bytes])
    assert call_kernel() == (1, 0)
    assert call_kernel() == (1, 1)


def test_kernel_runs_without_a_writable_cache_directory(package_directory):
    (package_directory / "__pycache__").touch()  # Unlike a permission, a file also blocks root.
    assert call_kernel() == (1, 0)


@pytest.mark.parametrize("is_index_damaged", [False, True])
def test_kernel_runs_when_the_disk_is_full(package_directory, monkeypatch, is_index_damaged):
    if is_index_damaged:
        call_kernel()
        (index_path,) = package_directory.rglob("*.nbi")
        index_path.write_bytes(b"")
    monkeypatch.setattr(caching.IndexDataCacheFile, "_open_for_write", raise_disk_full)
    assert call_kernel() == (1, 0)
