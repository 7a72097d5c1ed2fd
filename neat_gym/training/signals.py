"""Handling of SIGINT (Ctrl-C) and SIGTERM, which stop a run but never interrupt saving it."""

import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from types import FrameType

SIGTERM_EXIT_CODE = 128 + signal.SIGTERM
_DEFAULT_HANDLERS = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}


@contextmanager
def handle_signals() -> Iterator[Callable[[], None]]:
    """Turn both signals into exceptions, unless the program has installed its own handlers.

    Yields a function that raises the exception again, in case an env's bare `except` swallowed it.
    """
    received_signal: int | None = None

    def raise_pending_signal() -> None:
        if received_signal == signal.SIGINT:
            raise KeyboardInterrupt
        if received_signal is not None:
            raise SystemExit(SIGTERM_EXIT_CODE)

    def handle_signal(signal_number: int, frame: FrameType | None) -> None:
        nonlocal received_signal
        received_signal = signal_number
        raise_pending_signal()

    unhandled_signals = [
        signal_number
        for signal_number, default_handler in _DEFAULT_HANDLERS.items()
        if signal.getsignal(signal_number) == default_handler
    ]
    with _install_handler(unhandled_signals, handle_signal):
        yield raise_pending_signal


@contextmanager
def defer_signals() -> Iterator[None]:
    """Defer both signals until the end of the block, and then raise the first that arrived."""
    received_signals: list[int] = []

    def record_signal(signal_number: int, frame: FrameType | None) -> None:
        received_signals.append(signal_number)

    try:
        with _install_handler(_DEFAULT_HANDLERS, record_signal):
            yield
    finally:
        if received_signals:
            signal.raise_signal(received_signals[0])


@contextmanager
def _install_handler(
    signal_numbers: Iterable[int], handler: Callable[[int, FrameType | None], None]
) -> Iterator[None]:
    """Install `handler` within the block. Only the main thread can, so others do nothing."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    previous_handlers = {
        signal_number: signal.signal(signal_number, handler)
        for signal_number in signal_numbers
        # None is a handler that was not installed from Python, and so could not be restored.
        if is_main_thread and signal.getsignal(signal_number) is not None
    }
    try:
        yield
    finally:
        for signal_number, previous_handler in previous_handlers.items():
            signal.signal(signal_number, previous_handler)
