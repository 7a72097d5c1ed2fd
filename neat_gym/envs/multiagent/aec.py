"""Reading a PettingZoo env through its turn-based (AEC) API, whichever optional parts it omits."""

import math
from collections import defaultdict
from typing import Any

from pettingzoo import AECEnv
from pettingzoo.utils.conversions import parallel_to_aec
from pettingzoo.utils.wrappers import BaseParallelWrapper

from neat_gym.envs.wrappers import to_float
from neat_gym.errors import NeatGymError

_FLOAT32_TOLERANCE = 1e-5
"""Relative. An env may add up its rewards in single precision."""


def convert_to_aec(game: Any) -> Any:
    """Return `game`, an AEC or parallel env, as an AEC env."""
    if not getattr(game, "possible_agents", None):
        raise NeatGymError(
            f"{type(game.unwrapped).__name__} has no possible_agents, but each player needs a role "
            "before training starts. In its __init__, set possible_agents to the names of all "
            "players that can appear."
        )
    if hasattr(game, "last"):
        return game
    is_complete = hasattr(game, "metadata") and hasattr(game, "render_mode")
    return parallel_to_aec(game if is_complete else _DefaultAttributes(game))


def get_metadata(game: Any) -> dict[str, Any]:
    """Return the `metadata` of `game`, with defaults for the keys that it lacks."""
    return {"render_modes": []} | dict(getattr(game, "metadata", {}))


class _DefaultAttributes(BaseParallelWrapper):
    """Supplies the optional attributes that `parallel_to_aec` reads."""

    def __init__(self, game: Any) -> None:
        super().__init__(game)
        self.metadata = {"name": type(game).__name__} | get_metadata(game)
        self.render_mode = getattr(game, "render_mode", None)


class ReturnTracker:
    """Adds up each player's rewards in one match of an AEC env. Create it after `reset`.

    An env reports a reward twice: in `rewards` after each step, and through `last()` on the
    player's next turn. Some keep only one of the two up to date. So `rewards` is counted at once,
    and `last()` corrects that count unless it is unused or is never cleared.
    """

    def __init__(self, game: Any) -> None:
        self._game = game
        self._has_standard_last = type(game).last is AECEnv.last
        self.returns: dict[Any, float] = defaultdict(float)
        self._step_totals: dict[Any, float] = defaultdict(float)
        """For each player, the sum of its entries in `rewards`."""
        self._returns_at_last_move: dict[Any, float] = defaultdict(float)
        self._uses_last = False
        self._reconcile_selected_agent()

    def step(self, action: Any) -> None:
        """Take the selected player's `action`, and count the rewards that follow."""
        game = self._game
        mover = game.agent_selection
        self._returns_at_last_move[mover] = self.returns[mover]
        game.step(action)
        for agent, reward in getattr(game, "rewards", {}).items():
            value = to_float(reward)
            self.returns[agent] += value
            self._step_totals[agent] += value
        self._reconcile_selected_agent()

    def finalize_return(self, agent: Any) -> bool:
        """Count the last reward of `agent`, whose episode has ended.

        Return False if that reward cannot be read before the player's turn.
        """
        if agent == self._game.agent_selection:
            return True
        if self._has_standard_last:
            self._reconcile_return(
                agent, getattr(self._game, "_cumulative_rewards", {}).get(agent, 0.0)
            )
        return self._has_standard_last

    def _reconcile_selected_agent(self) -> None:
        game = self._game
        agent = game.agent_selection
        if agent not in game.agents:
            return
        if self._has_standard_last:
            self._reconcile_return(agent, getattr(game, "_cumulative_rewards", {}).get(agent, 0.0))
        else:
            self._reconcile_return(agent, game.last(observe=False)[1])

    def _reconcile_return(self, agent: Any, reward: Any) -> None:
        """Correct the return of `agent`, given the `reward` that `last()` has for it."""
        reported = to_float(reward)
        self._uses_last = self._uses_last or reported != 0
        previous_return = self._returns_at_last_move[agent]
        if not self._uses_last or _is_close(reported, self.returns[agent] - previous_return):
            return
        is_running_total = _is_close(reported, self._step_totals[agent])
        if not is_running_total:
            self.returns[agent] = previous_return + reported


def _is_close(first: float, second: float) -> bool:
    return math.isclose(first, second, rel_tol=_FLOAT32_TOLERANCE)
