"""Numba kernels in an installation that has no writable cache directory."""

import runpy

import numba
import pytest

from flockwise.ops.numba_runtime import kernel
from tests.support.paths import REPOSITORY_ROOT


@pytest.fixture(autouse=True)
def _disable_cache_locators(monkeypatch):
    monkeypatch.setattr(numba.core.caching.CacheImpl, "_locator_classes", [])


def test_kernel_compiles_without_cache_directory():
    def double_value(value):
        return 2 * value

    with pytest.raises(RuntimeError, match="no locator"):
        numba.njit(cache=True)(double_value)
    assert kernel()(double_value)(4) == 8


def test_kernel_modules_import_without_cache_directory():
    sources = REPOSITORY_ROOT.glob("src/flockwise/**/*.py")
    paths = [path for path in sources if f"@{kernel.__name__}" in path.read_text("utf-8")]
    assert paths
    for path in paths:  # Numba locates the cache directory when a function is decorated
        runpy.run_path(str(path))
