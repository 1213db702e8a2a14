"""Numba kernels that follow torch's thread count, and work in any thread, process or container."""

import os
import threading
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
import numpy as np
import torch
from numba.core import event
from numba.core.compiler_lock import global_compiler_lock
from torch import Tensor

_thread_pool_lock = threading.Lock()
"""Held while Numba's thread pool is in use. Some threading layers abort on concurrent use."""


def kernel[Function: Callable[..., Any]](**options: Any) -> Callable[[Function], Function]:
    """Return a `numba.njit` decorator that caches on disk if a cache directory is writable."""

    def compile_function(function: Function) -> Any:
        # Numba's cache key covers the function's name and file, but not its callees in other files.
        function.__qualname__ += f"_{_compute_kernel_checksum(Path(function.__code__.co_filename).parent):x}"
        try:
            return numba.njit(cache=True, **options)(function)
        except RuntimeError:  # no writable cache directory
            return numba.njit(**options)(function)

    return compile_function


@cache
def _compute_kernel_checksum(directory: Path) -> int:
    sources = (path.read_bytes() for path in sorted(directory.glob("*.py")))
    return zlib.crc32(b"".join(source for source in sources if b"@kernel" in source))


def can_use_kernels(tensor: Tensor) -> bool:
    """Return whether `tensor` is a plain CPU tensor, with no tracer or `torch.func` transform active."""
    is_traced = torch.compiler.is_compiling() or torch._C._is_tracing()
    is_transformed = torch._C._are_functorch_transforms_active()
    return not (is_traced or is_transformed) and type(tensor) is Tensor and tensor.is_cpu


def to_contiguous_array(tensor: Tensor) -> np.ndarray:
    """Return `tensor` as a C-contiguous array, the layout that kernels are compiled for."""
    return tensor.contiguous().numpy(force=True)


class ParallelKernel[**Arguments, Output]:
    """A kernel with `prange` loops, called from Python. It runs serially if threads are unavailable."""

    def __init__(self, function: Callable[Arguments, Output]) -> None:
        serial_function: Any = FunctionType(function.__code__, function.__globals__)
        serial_function.__qualname__ += "_serial"  # the cache key omits the options
        self._serial = kernel(nogil=True)(serial_function)
        self._parallel = kernel(parallel=True)(function)

    def __call__(self, *arguments: Arguments.args, **keywords: Arguments.kwargs) -> Output:
        thread_count = torch.get_num_threads()
        if thread_count == 1 or not _thread_pool_lock.acquire(blocking=False):
            return self._serial(*arguments, **keywords)
        previous_thread_count = numba.get_num_threads()
        try:
            numba.set_num_threads(min(thread_count, numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]
            # Numba's initialisation resets the OpenMP runtime that it shares with torch.
            if torch.get_num_threads() != thread_count:
                torch.set_num_threads(thread_count)
            return self._parallel(*arguments, **keywords)
        finally:
            numba.set_num_threads(previous_thread_count)
            _thread_pool_lock.release()


class _CompilationTimer(threading.local, event.Listener):
    """Measures the time that this thread spends compiling kernels or loading them from the cache."""

    seconds = 0.0
    depth = 0

    def on_start(self, _event: event.Event | None) -> None:
        if not self.depth:
            self.started = time.perf_counter()
        self.depth += 1

    def on_end(self, _event: event.Event | None) -> None:
        self.depth -= 1
        if not self.depth:
            self.seconds += time.perf_counter() - self.started


_compilation_timer = _CompilationTimer()
event.register("numba:compiler_lock", _compilation_timer)


def get_working_time() -> float:
    """Return `time.perf_counter()` minus this thread's compilation time, in seconds."""
    return time.perf_counter() - _compilation_timer.seconds


@contextmanager
def pause_working_time() -> Iterator[None]:
    """Exclude the duration of the block from `get_working_time`."""
    _compilation_timer.on_start(None)
    try:
        yield
    finally:
        _compilation_timer.on_end(None)


def _disable_threads_after_fork() -> None:
    """Make a forked child single-threaded: it would deadlock on its parent's OpenMP threads.

    Even validating a map may have started those threads, and there is no way to detect that.
    """
    _thread_pool_lock.acquire(blocking=False)
    torch.set_num_threads(1)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disable_threads_after_fork)
    # A child forked while another thread compiles would inherit a compiler lock that is never released.
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )
