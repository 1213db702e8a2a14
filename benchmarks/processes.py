"""Calls in a new process, so that a measurement inherits neither peak memory nor patched state."""

import pkgutil
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any


def call_in_subprocess(target: str, *arguments: Any) -> Any:
    """Return the result of `target`, a "module:function" that only the new process imports."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_call_target, target, *arguments).result()


def _call_target(target: str, *arguments: Any) -> Any:
    return pkgutil.resolve_name(target)(*arguments)


def get_peak_memory_mib() -> float:
    """Return the peak resident set size of this process, in MiB. `ru_maxrss` includes the parent's peak."""
    status = Path("/proc/self/status").read_text(encoding="utf-8")
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024
