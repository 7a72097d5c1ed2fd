"""The adapter for the functions that a user passes to `learn(callback=...)`."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

from neat_gym.envs.source.signatures import accepts_arguments
from neat_gym.errors import NeatGymError
from neat_gym.training.callbacks.base import Callback
from neat_gym.training.run import Run


class UserCallback(Callback):
    """Calls `function(agent)` after each generation. It may change the env, or stop the run."""

    def __init__(self, function: Callable[[Any], object], agent: object, run: Run) -> None:
        if not accepts_arguments(function, None):
            raise NeatGymError(
                f"A callback is a function that takes the agent, and {function!r} is not. "
                "Pass one such function, or a list of them."
            )
        self._function = function
        self._agent = agent
        self._run = run

    def on_generation_end(self) -> None:
        run = self._run
        with ExitStack() as stack:
            for env in run.envs:
                stack.enter_context(env.track_changes())
            should_continue = self._function(self._agent)
        run.recheck_champion()
        if should_continue is not None and not should_continue:
            run.stop_reason = run.stop_reason or "callback"


def create_user_callbacks(argument: Any, agent: object, run: Run) -> list[Callback]:
    """Convert the `callback` argument of `learn`: None, a function, or a sequence of functions."""
    if argument is None:
        return []
    functions = argument if isinstance(argument, Sequence) else [argument]
    return [UserCallback(function, agent, run) for function in functions]
