"""Delivery of stop signals and console closing as KeyboardInterrupt, so that cleanup code runs."""

import _thread
import atexit
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

_STOP_SIGNALS = [
    getattr(signal, name)
    for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")
    if hasattr(signal, name)
]
_CTRL_CLOSE_EVENT = 2  # Ctrl-C and Ctrl-Break have lower numbers; logoff and shutdown, higher
_CONSOLE_CLOSE_TIMEOUT_S = 4.5  # Windows terminates the process 5 s after the console closes

_exit_callbacks: list[Callable[[], None]] = []
_console_closed = threading.Event()
console_close_callbacks: list[Callable[[], None]] = []
"""Called when the console closes, before the main thread is interrupted."""


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


@contextmanager
def _install_handler(signal_numbers: Iterable[int], handler: Any) -> Iterator[None]:
    """Install `handler` during the block. Off the main thread, which cannot do so, do nothing."""
    previous_handlers = {}
    if _is_main_thread():
        previous_handlers = {number: signal.signal(number, handler) for number in signal_numbers}
    try:
        yield
    finally:
        for number, previous in previous_handlers.items():
            if _is_main_thread() and signal.getsignal(number) is handler:
                signal.signal(number, signal.SIG_DFL if previous is None else previous)


@contextmanager
def convert_signals_to_interrupts() -> Iterator[None]:
    """Raise KeyboardInterrupt for any stop signal that arrives during the block."""
    _register_console_handler()
    # A signal that was ignored on purpose, as by nohup, stays ignored.
    signal_numbers = [
        number
        for number in _STOP_SIGNALS
        if number == signal.SIGINT or signal.getsignal(number) is not signal.SIG_IGN
    ]
    with _install_handler(signal_numbers, signal.default_int_handler):
        yield


@contextmanager
def defer_interrupts() -> Iterator[None]:
    """Defer stop signals until the block ends, or discard them during a KeyboardInterrupt."""
    is_stopping = isinstance(sys.exception(), KeyboardInterrupt)
    deferred_signals: list[int] = []
    with _install_handler(_STOP_SIGNALS, lambda number, frame: deferred_signals.append(number)):
        yield
    if deferred_signals and not is_stopping:
        signal.raise_signal(deferred_signals[0])


class _InterruptGuard:
    """A signal handler that raises KeyboardInterrupt, unless the program is already stopping."""

    is_stopping = False

    def __call__(self, signal_number: int, frame: object) -> None:
        if not (self.is_stopping or isinstance(sys.exception(), KeyboardInterrupt)):
            raise KeyboardInterrupt


@contextmanager
def protect_shutdown() -> Iterator[None]:
    """Ignore stop signals that would abort this block's cleanup and the saving of its results.

    A stop signal raises KeyboardInterrupt as usual, except while one is being handled, or after
    `begin_shutdown`. Closing a terminal can deliver SIGHUP twice, and users repeat Ctrl-C.
    """
    signal_numbers = [
        number for number in _STOP_SIGNALS if signal.getsignal(number) is signal.default_int_handler
    ]
    with _install_handler(signal_numbers, _InterruptGuard()):
        yield


def begin_shutdown() -> None:
    """Ignore stop signals until the enclosing `protect_shutdown` block, if any, ends."""
    handler = signal.getsignal(signal.SIGINT)
    if isinstance(handler, _InterruptGuard):
        handler.is_stopping = True


@contextmanager
def call_on_exit(callback: Callable[[], None]) -> Iterator[None]:
    """Call `callback` if the process exits during the block, unless it is forcibly killed."""
    _register_console_handler()
    unhandled_signals = [
        number for number in _STOP_SIGNALS if signal.getsignal(number) is signal.SIG_DFL
    ]
    _exit_callbacks.append(callback)
    try:
        with _install_handler(unhandled_signals, signal.default_int_handler):
            yield
    finally:
        _exit_callbacks.remove(callback)


@atexit.register
def _run_exit_callbacks() -> None:
    for callback in list(_exit_callbacks):
        callback()


def handle_console_event(event: int = _CTRL_CLOSE_EVENT) -> bool:
    """Interrupt the main thread, run the exit callbacks, and wait for cleanup to finish.

    Windows calls this on a new thread, and terminates the process when it returns True.
    """
    if event < _CTRL_CLOSE_EVENT:
        return False
    if not _console_closed.is_set():  # a child process may have forwarded the event
        _console_closed.set()
        for callback in console_close_callbacks:
            callback()
        _thread.interrupt_main()
    _run_exit_callbacks()
    threading.main_thread().join(_CONSOLE_CLOSE_TIMEOUT_S)  # allows its `finally` blocks to run
    return True


@cache
def _register_console_handler() -> object:
    """Register `handle_console_event` once. The cache holds the reference to the callback."""
    callback = None
    if sys.platform == "win32":
        import ctypes

        callback = ctypes.WINFUNCTYPE(ctypes.c_int, ctypes.c_uint)(handle_console_event)
        ctypes.windll.kernel32.SetConsoleCtrlHandler(callback, True)
    return callback


def ignore_stop_signals() -> None:
    """Ignore all stop signals, in a child process whose parent controls its shutdown."""
    _register_console_handler()
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
