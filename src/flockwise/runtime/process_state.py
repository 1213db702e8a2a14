"""Context managers that change process-wide state and restore it on exit."""

import logging
import os
import re
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from typing import cast

PYG_IMPORT_WARNING = "`torch.jit.script` is"
"""The prefix of the warning that torch emits when PyG is imported."""


class ReferenceCountedContext:
    """A thread-safe wrapper that enters `create_context()` on the first entry and exits it on the last."""

    def __init__(self, create_context: Callable[[], AbstractContextManager[object]]) -> None:
        self._create_context = create_context
        self._exit_stack = ExitStack()
        self._reference_count = 0
        self._lock = threading.Lock()

    def __enter__(self) -> None:
        with self._lock:
            if not self._reference_count:
                self._exit_stack.enter_context(self._create_context())
            self._reference_count += 1

    def __exit__(self, *exception_info: object) -> None:
        with self._lock:
            self._reference_count -= 1
            if not self._reference_count:
                self._exit_stack.close()


@contextmanager
def override_environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Set the environment `variables` for the duration of the block."""
    previous_values = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in previous_values.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@contextmanager
def override_log_level(level: int, *logger_names: str) -> Iterator[None]:
    """Set the loggers in `logger_names` to `level` for the duration of the block."""
    with ExitStack() as stack:
        for logger in map(logging.getLogger, logger_names):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(level)
        yield


@contextmanager
def ignore_warnings(category: type[Warning] = Warning, message: str = "", module: str = "") -> Iterator[None]:
    """Ignore the warnings that match `category`, `message` and `module`, as in `warnings.filterwarnings`.

    `warnings.catch_warnings` restores the entire filter list, so two threads that overlap in it leak a
    filter permanently. This context removes only the filter that it added.
    """
    filters = cast(list[object], warnings.filters)
    entry = "ignore", re.compile(message), category, re.compile(module), 0
    filters.insert(0, entry)
    try:
        yield
    finally:
        with suppress(ValueError):  # the program has reset the filters
            filters.remove(entry)
