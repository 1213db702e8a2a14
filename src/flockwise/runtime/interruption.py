"""Handling of SIGINT, SIGTERM and SIGHUP by the command line. Importing the library installs no handler.

An exception from a signal handler can be raised anywhere, including in a callback of a C library that cannot
recover from it. By default the handler therefore exits the process directly. Code that needs cleanup runs
under `defer_signals`: the handler then only records the signal, and the next `exit_if_interrupted` unwinds
the stack. A second SIGINT or SIGTERM exits immediately.
"""

import os
import signal
import stat
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from enum import Enum, auto
from types import FrameType
from typing import NoReturn

INTERRUPTED_MESSAGE = "flockwise: interrupted\n"
SIGNAL_EXIT_OFFSET = 128  # the exit status is this plus the signal number, as in a shell
DEBOUNCE_SECONDS = 1.0  # `timeout` and `make` forward a signal that the process has already received
SIGHUP = getattr(signal, "SIGHUP", None)  # undefined on Windows


class _SignalMode(Enum):
    EXIT = auto()
    DEFER = auto()
    RAISE = auto()


_signal_mode = ContextVar("signal_mode", default=_SignalMode.EXIT)
_received_signal = 0
_received_time = 0.0


def install_signal_handlers() -> None:
    """Install the handler for the stop signals. Only a program's entry point may call this."""
    for signal_number in _list_stop_signals():
        signal.signal(signal_number, _handle_signal)


def restore_default_signal_handlers() -> None:
    """Let a stop signal terminate this child process silently. Its parent reports the interruption."""
    for signal_number in _list_stop_signals():
        signal.signal(signal_number, signal.SIG_DFL)


def ignore_terminal_signals() -> None:
    """Ignore SIGINT and SIGHUP in a child process that its parent stops."""
    for signal_number in set(_list_stop_signals()) - {signal.SIGTERM}:
        signal.signal(signal_number, signal.SIG_IGN)


def get_received_signal() -> int:
    """Return the number of the first stop signal that was received, or 0."""
    return _received_signal


def exit_if_interrupted() -> None:
    """Raise `SystemExit` if a stop signal was received."""
    if _received_signal:
        raise SystemExit(SIGNAL_EXIT_OFFSET + _received_signal)


@contextmanager
def defer_signals() -> Iterator[None]:
    """Defer a stop signal until `exit_if_interrupted` is called or the outermost such context exits."""
    with _set_signal_mode(_SignalMode.DEFER):
        yield
    if _signal_mode.get() is not _SignalMode.DEFER:
        exit_if_interrupted()


@contextmanager
def allow_interrupts() -> Iterator[None]:
    """Let a stop signal raise `SystemExit` anywhere in the block, for a blocking call that cannot poll."""
    with _set_signal_mode(_SignalMode.RAISE):
        exit_if_interrupted()
        yield


@contextmanager
def _set_signal_mode(mode: _SignalMode) -> Iterator[None]:
    token = _signal_mode.set(mode)
    try:
        yield
    finally:
        _signal_mode.reset(token)


def _list_stop_signals() -> list[int]:
    """Return SIGINT, SIGTERM and SIGHUP; the last only if it is not ignored, as it is under `nohup`."""
    if SIGHUP is None or signal.getsignal(SIGHUP) is signal.SIG_IGN:
        return [signal.SIGINT, signal.SIGTERM]
    return [signal.SIGINT, signal.SIGTERM, SIGHUP]


def _handle_signal(signal_number: int, frame: FrameType | None) -> None:
    global _received_signal, _received_time
    if signal_number == SIGHUP:
        _detach_output()
    if _received_signal:
        # Closing a terminal sends SIGHUP twice: from the shell, and from the kernel when the shell exits.
        if signal_number != SIGHUP and time.monotonic() - _received_time > DEBOUNCE_SECONDS:
            _exit_immediately()
        return
    _received_signal = signal_number
    _received_time = time.monotonic()
    if _signal_mode.get() is _SignalMode.EXIT:
        _exit_immediately()
    if _signal_mode.get() is _SignalMode.RAISE:
        exit_if_interrupted()


def _exit_immediately() -> NoReturn:
    """Exit the interrupted process without joining threads or running finalizers."""
    _flush_stdout()
    _write_interrupted_message()
    os._exit(SIGNAL_EXIT_OFFSET + _received_signal)


def _flush_stdout() -> None:
    with suppress(OSError, RuntimeError, ValueError):  # the signal may have interrupted a write
        sys.stdout.flush()


def _write_interrupted_message() -> None:
    with suppress(OSError):
        os.write(2, INTERRUPTED_MESSAGE.encode())


def _detach_output() -> None:
    """Redirect stdout and stderr to the null device, unless they are regular files.

    The terminal, or a pipe's reader, closes shortly before or after SIGHUP. A write would then fail, which
    would abort the cleanup and change the exit status.
    """
    _flush_stdout()
    for descriptor in (1, 2):
        with suppress(OSError):
            if stat.S_ISREG(os.fstat(descriptor).st_mode):
                continue
            if descriptor == 2:
                _write_interrupted_message()  # stderr may still be open
            null_device = os.open(os.devnull, os.O_WRONLY)
            os.dup2(null_device, descriptor)
            os.close(null_device)
