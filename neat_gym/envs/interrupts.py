"""Interrupting the main thread while it is blocked inside an env."""

import signal
import threading
from typing import Any

_INTERRUPT_SIGNAL = getattr(signal, "SIGURG", signal.SIGINT)
"""Background jobs ignore SIGINT, but on Windows no other signal interrupts a sleep."""


class HangInterrupt(BaseException):
    """Unwinds a hung env past its `except Exception` handlers, and carries the error to report."""

    def __init__(self, error: Exception) -> None:
        super().__init__(error)
        self.error = error


class Interrupter:
    """A callable, for any thread, that raises `HangInterrupt` in the thread that created it.

    It does nothing after `close`, or if that thread is not the main thread.
    """

    def __init__(self) -> None:
        self._pending_error: Exception | None = None
        self._previous_handler = signal.getsignal(_INTERRUPT_SIGNAL)
        is_main_thread = threading.current_thread() is threading.main_thread()
        self._is_active = is_main_thread and self._previous_handler is not None
        if self._is_active:
            signal.signal(_INTERRUPT_SIGNAL, self._handle_signal)

    def __call__(self, error: Exception) -> None:
        if not self._is_active:
            return
        self._pending_error = error
        if hasattr(signal, "pthread_kill"):
            signal.pthread_kill(threading.main_thread().ident or 0, _INTERRUPT_SIGNAL)
        else:
            signal.raise_signal(_INTERRUPT_SIGNAL)

    def close(self) -> None:
        """Restore the previous signal handler, unless other code has replaced this one."""
        was_active = self._is_active
        self._is_active = False
        if was_active and signal.getsignal(_INTERRUPT_SIGNAL) == self._handle_signal:
            signal.signal(_INTERRUPT_SIGNAL, self._previous_handler)

    def _handle_signal(self, *args: Any) -> None:
        error = self._pending_error
        self._pending_error = None
        if error:
            raise HangInterrupt(error)
        if callable(self._previous_handler):
            self._previous_handler(*args)
