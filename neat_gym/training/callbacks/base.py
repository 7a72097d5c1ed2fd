"""The `Callback` protocol, which `NeatAgent` and `Population` both drive."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Protocol


class Callback(Protocol):
    """Observes a training loop. A subclass overrides only the events that it needs."""

    def on_training_start(self) -> None:
        """Handle the start of `learn`, before its first generation."""
        return

    def on_generation_end(self) -> None:
        """Handle a finished generation, which is the last row of the history."""
        return

    def on_training_end(self) -> None:
        """Save or release resources as `learn` ends, even after an error or Ctrl-C."""
        return

    def on_final_results(self) -> None:
        """Produce slow outputs after `on_training_end`. This is skipped after Ctrl-C."""
        return


class CallbackList(Callback):
    """Forwards each event to `callbacks`, in order."""

    def __init__(self, callbacks: Sequence[Callback] = ()) -> None:
        self._callbacks = callbacks

    def on_training_start(self) -> None:
        for callback in self._callbacks:
            callback.on_training_start()

    def on_generation_end(self) -> None:
        for callback in self._callbacks:
            callback.on_generation_end()

    def on_training_end(self) -> None:
        with ExitStack() as stack:  # Each is called even if an earlier one raises.
            for callback in reversed(self._callbacks):
                stack.callback(callback.on_training_end)

    def on_final_results(self) -> None:
        for callback in self._callbacks:
            callback.on_final_results()


class PeriodicTask:
    """Calls `callback` every `interval` seconds, for at most `max_time_fraction` of the time."""

    def __init__(
        self, callback: Callable[[], object], interval: float, max_time_fraction: float
    ) -> None:
        self.callback = callback
        self._interval = interval
        self._max_time_fraction = max_time_fraction
        self._due_time = time.monotonic() + interval

    def run_if_due(self) -> None:
        start_time = time.monotonic()
        if start_time < self._due_time:
            return
        self.callback()
        end_time = time.monotonic()
        min_delay = (end_time - start_time) / self._max_time_fraction
        self._due_time = end_time + max(self._interval, min_delay)
