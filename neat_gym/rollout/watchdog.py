"""Detecting that an env hangs."""

import re
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import ExitStack, closing
from typing import NamedTuple

from neat_gym.envs.interrupts import Interrupter
from neat_gym.errors import EnvFailure
from neat_gym.rollout.budget import Budget
from neat_gym.rollout.episodes import run_episode

type HangHandler = Callable[[Exception], None]

_POLLS_PER_TIMEOUT = 60
"""The timeout is counted in polls, because by the clock a suspended process would seem hung."""
_DEBUGGER_PATTERN = re.compile(r"bdb\.py|pydevd")


class _ActiveEpisode(NamedTuple):
    seed: int
    thread_id: int


class Watchdog:
    """Reports an episode in which `budget` counts no step for `timeout` seconds.

    A background thread passes the error to `on_hang`. If that is None, it raises `HangInterrupt`
    in the episode.
    """

    def __init__(self, budget: Budget, timeout: float, on_hang: HangHandler | None) -> None:
        self._budget = budget
        self._timeout = timeout
        self._on_hang = on_hang
        self._episode: _ActiveEpisode | None = None
        self._exit_stack: ExitStack | None = None

    def start_episode(self, seed: int) -> None:
        """Monitor the calling thread until `end_episode`. `seed` appears in the error message."""
        self._episode = _ActiveEpisode(seed, threading.get_ident())
        if self._exit_stack is None:
            self._exit_stack = ExitStack()
            on_hang = self._on_hang or self._exit_stack.enter_context(closing(Interrupter()))
            closed = threading.Event()
            self._exit_stack.callback(closed.set)
            threading.Thread(
                target=self._poll_progress, args=(closed, on_hang), daemon=True
            ).start()

    def end_episode(self) -> None:
        """Stop monitoring until the next `start_episode`."""
        self._episode = None

    def close(self) -> None:
        """End the background thread. The next `start_episode` starts another."""
        if self._exit_stack is not None:
            self._exit_stack.close()
        self._exit_stack = None

    def _poll_progress(self, closed: threading.Event, on_hang: HangHandler) -> None:
        previous_progress = None
        stalled_poll_count = 0
        while not closed.wait(min(self._timeout / _POLLS_PER_TIMEOUT, threading.TIMEOUT_MAX)):
            episode = self._episode
            progress = self._budget.steps, id(episode)
            if episode and progress == previous_progress:
                stalled_poll_count += 1
                if stalled_poll_count == _POLLS_PER_TIMEOUT:
                    self._report_hang(episode, on_hang)
            else:
                stalled_poll_count = 0
            previous_progress = progress

    def _report_hang(self, episode: _ActiveEpisode, on_hang: HangHandler) -> None:
        stack = "".join(traceback.format_stack(sys._current_frames()[episode.thread_id]))
        if _DEBUGGER_PATTERN.search(stack):  # The thread is paused at a breakpoint.
            return
        env_frames = stack.rpartition(f"in {run_episode.__name__}\n")[2].partition("  File")[2]
        on_hang(create_hang_error(episode.seed, self._timeout, f"Traceback:\n  File{env_frames}"))


def create_hang_error(seed: int, timeout: float, traceback_text: str) -> EnvFailure:
    """Return the error for an episode that took no step for `timeout` seconds."""
    return EnvFailure(
        f"The env hung for {timeout:g} s in the episode with seed {seed}. "
        f"If it is only slow, raise the setting step_timeout.\n{traceback_text.rstrip()}"
    )
