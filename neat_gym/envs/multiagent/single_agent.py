"""One seat of a PettingZoo game as a Gymnasium env."""

import copy
import math
import os
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from neat_gym.config.functions import get_setting_function, is_function_name
from neat_gym.envs.multiagent.aec import ReturnTracker, convert_to_aec, get_metadata
from neat_gym.envs.multiagent.players import (
    ActionFunction,
    FunctionPlayer,
    PerSeatPlayer,
    Player,
    RandomPlayer,
    bind_to_seat,
)
from neat_gym.envs.wrappers import override_attribute
from neat_gym.errors import NeatGymError, format_suggestion

type Seat = str
"""A player's name, or one of `SEAT_KEYWORDS`."""
type PlayerGroups = tuple[tuple[str, ...], ...]
"""Disjoint groups of player names, such as roles or teams."""

SEAT_KEYWORDS = ("first", "second", "random")


class Spaces(NamedTuple):
    observation_space: gym.Space
    action_space: gym.Space


class TeamMismatchError(NeatGymError):
    """Players of a team that was inferred from equal rewards got different returns."""


class SingleAgentEnv(gym.Env[Any, Any]):
    """Controls one seat of a PettingZoo env, and steps an opponent in all other seats.

    `reset(options=...)` takes these keys, which apply to one episode:

    - `"opponent"`, `"seat"`: Override the constructor's arguments. The seat may also be a sequence
      of player names, from which one is sampled.
    - `"teams"`: Groups of player names. The reward is the mean over the controlled seat's team.
    - `"teammates"`: The `Player` for each other name in that team. The default is the opponent.
    - `"checks_team"`: Whether different returns within that team raise `TeamMismatchError`.
    - `"controller"`: A `Player` whose moves replace the actions that `step` is given.
    - `"on_move"`: A function that is called before each move of any player, with that player's
      name, observation, action mask and action.

    Args:
        game: A PettingZoo AEC or parallel env.
        opponent: "random", or a function from an observation to an action.
        seat: A player's name, "first", "second", or "random" for any seat of the first role.
    """

    def __init__(self, game: Any, opponent: Any = "random", seat: Seat = "random") -> None:
        self.game = convert_to_aec(game)
        self.seat = seat
        self.metadata = get_metadata(self.game)
        self.agents = {str(agent): agent for agent in self.game.possible_agents}
        """Maps each player's name to the game's agent id, which need not be a string."""
        self.roles = _infer_roles(list(self.agents), self.get_spaces)
        """The player names of each role. The role of `seat` comes first."""
        default_seat = self._resolve_seat(seat)[0]
        self.roles = tuple(sorted(self.roles, key=lambda role: default_seat not in role))
        self.restore_default_seat()
        self.opponent = self.resolve_player(opponent)
        self.opponent_name = get_player_name(opponent)

    @property
    def render_mode(self) -> str | None:
        return getattr(self.game.unwrapped, "render_mode", None)

    @render_mode.setter
    def render_mode(self, mode: str | None) -> None:
        self.game.unwrapped.render_mode = mode

    @property
    def team_return(self) -> float:
        """The mean return so far of the controlled seat's team."""
        return sum(self.returns[agent] for agent in self._team) / len(self._team)

    @property
    def opponent_return(self) -> float:
        """The mean return so far of all players outside the controlled seat's team."""
        returns = [self.returns[agent] for agent in self.agents.values() if agent not in self._team]
        return sum(returns) / max(1, len(returns))

    @property
    def team_seats(self) -> list[int]:
        """The indices of the controlled player, and then of its teammates."""
        agents = list(self.agents.values())
        team = dict.fromkeys([self._controlled_agent, *self._team])
        return [agents.index(agent) for agent in team]

    @property
    def is_terminated(self) -> bool:
        """Whether the episode of the controlled seat's team has ended without truncation."""
        is_over = self._is_match_over(self._team)
        return is_over and self._finished_agents.get(self._controlled_agent, True)

    def restore_default_seat(self) -> None:
        """Restore the spaces of `seat`, after an episode in a seat of another role."""
        self._set_seat(self._resolve_seat(self.seat)[0])

    def get_spaces(self, name: str) -> Spaces:
        """Return the observation and action spaces of the player called `name`."""
        agent = self.agents[name]
        return Spaces(self.game.observation_space(agent), self.game.action_space(agent))

    def get_named_players(self) -> Mapping[str, Player]:
        """Return the built-in players by name. An override must keep the key "random"."""
        players = {name: RandomPlayer(self.get_spaces(name).action_space) for name in self.agents}
        if len(self.roles) > 1:
            return {"random": PerSeatPlayer(players)}
        return {"random": players[self.roles[0][0]]}

    def resolve_player(self, source: Any) -> Player:
        """Convert any value of an `opponent` argument to a `Player`.

        Args:
            source: A built-in player's name, a function or its name, or a `Player`.

        Returns:
            The player.

        Raises:
            NeatGymError: If `source` is none of those.
        """
        if is_function_name(source):
            source = get_setting_function(source, "opponents")
        if hasattr(source, "start_match"):
            return source
        if callable(source):
            return FunctionPlayer.from_callable(source)
        named_players = self.get_named_players()
        if not isinstance(source, str) or source.replace("-", "_") not in named_players:
            raise NeatGymError(
                f"There is no player {source!r}.{format_suggestion(str(source), named_players)} "
                f"Pass a champion file, or one of: {', '.join(named_players)}."
            )
        return named_players[source.replace("-", "_")]

    def start_player(self, player: Player, name: str, rng: np.random.Generator) -> ActionFunction:
        """Return the action function of `player` for one match in the seat called `name`."""
        return bind_to_seat(player, name, self.game).start_match(rng)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        options = options or {}
        rng = self.np_random
        seat_names = self._resolve_seat(options.get("seat", self.seat))
        seat_name = seat_names[int(rng.integers(len(seat_names)))]
        self._set_seat(seat_name)
        team = next((team for team in options.get("teams", ()) if seat_name in team), [seat_name])
        self._team = [self.agents[name] for name in team]
        self._checks_team = options.get("checks_team", False)
        self._on_move = options.get("on_move")

        self.game.reset(seed=int(rng.integers(2**31)))
        self._tracker = ReturnTracker(self.game)
        self.returns = self._tracker.returns
        self._reported_return = 0.0
        self.action_counts = Counter[int]()
        """How often the controlled seat has taken each `Discrete` action, by its index."""

        opponent = self.resolve_player(options.get("opponent", self.opponent))
        teammates = options.get("teammates", {})
        self._action_functions: dict[Any, ActionFunction] = {}
        for name, agent in self.agents.items():
            if name != seat_name:
                player = teammates.get(name, opponent) if name in team else opponent
                self._action_functions[agent] = self.start_player(player, name, rng)
        if controller := options.get("controller"):
            self._action_functions[self._controlled_agent] = self.start_player(
                controller, seat_name, rng.spawn(1)[0]
            )

        self._final_observation: tuple[Any, dict[str, Any]] | None = None
        self._finished_agents: dict[Any, bool] = {}
        """Maps each agent whose episode has ended to True if terminated, or False if truncated."""
        self._update_finished_agents()
        self._step_other_agents(self._team)
        self._observation, self._info = self._get_observation_and_info()
        return self._observation, self._info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        # The other players may have ended the match during `reset`.
        if not self._is_match_over(self._team):
            mask = get_action_mask(self._observation, self._info)
            if self._controlled_agent in self._action_functions:
                action = self._select_action(self._controlled_agent, self._observation, mask)
            self._make_move(self._observation, mask, action)
            if isinstance(self.action_space, gym.spaces.Discrete):
                self.action_counts[np.asarray(action - self.action_space.start).item()] += 1
            self._step_other_agents(self._team)
        team_return = self.team_return
        reward = team_return - self._reported_return
        self._reported_return = team_return
        is_over = self._is_match_over(self._team)
        self._observation, self._info = self._get_observation_and_info()
        if is_over and self._checks_team:
            self._check_team_returns()
        terminated = self.is_terminated
        return self._observation, reward, terminated, is_over and not terminated, self._info

    def finish_match(self) -> None:
        """Step the remaining players after this seat's episode, to complete `opponent_return`."""
        self._step_other_agents(list(self.agents.values()))

    def render(self) -> Any:
        return self.game.render()

    def render_text(self) -> str | None:
        """Return the game's rendering in the mode "ansi", or None if it has none."""
        modes = self.metadata["render_modes"]
        # A `CompiledGame` that declares no modes is listed as "rgb_array", whatever it returns.
        if not ("ansi" in modes or (modes and hasattr(self.game, "rules"))):
            return None
        with override_attribute(self.game.unwrapped, "render_mode", "ansi"):
            text = self.game.render()
        return text if isinstance(text, str) else None

    def close(self) -> None:
        self.game.close()

    def _check_team_returns(self) -> None:
        controlled_return = self.returns[self._controlled_agent]
        if not math.isfinite(controlled_return):
            return
        for agent in self._team:
            if not are_returns_equal(controlled_return, self.returns[agent]):
                raise TeamMismatchError(
                    f"{self._controlled_agent} got a return of {controlled_return:g} in a match in "
                    f"which {agent} got {self.returns[agent]:g}"
                )

    def _resolve_seat(self, seat: Seat | Sequence[str]) -> Sequence[str]:
        """Return the player names from which `reset` samples the controlled seat."""
        if not isinstance(seat, str):
            return seat
        if seat in self.agents:
            return [seat]
        names = list(self.agents)
        names_by_keyword = {"first": names[:1], "second": names[1:2], "random": self.roles[0]}
        if not names_by_keyword.get(seat):
            raise NeatGymError(f"seat must be one of {(*SEAT_KEYWORDS, *names)}, not {seat!r}.")
        return names_by_keyword[seat]

    def _set_seat(self, name: str) -> None:
        self.seat_name = name
        self._controlled_agent = self.agents[name]
        self.observation_space, self.action_space = self.get_spaces(name)

    def _get_observation_and_info(self) -> tuple[Any, dict[str, Any]]:
        agent = self._controlled_agent
        if agent in self.game.agents and agent not in self._finished_agents:
            return self.game.observe(agent), dict(self.game.infos.get(agent, {}))
        if self._final_observation is None:  # The agent has not joined the match.
            return _create_placeholder_observation(self.observation_space), {}
        return self._final_observation

    def _is_match_over(self, agents: Sequence[Any]) -> bool:
        """Return whether all of `agents`, or all agents that are in the game, have finished."""
        if all(agent in self._finished_agents for agent in agents):
            return True
        return all(agent in self._finished_agents for agent in self.game.agents)

    def _step_other_agents(self, awaited_agents: Sequence[Any]) -> None:
        """Step the game until the controlled agent is to move, or `awaited_agents` finish."""
        game = self.game
        while not self._is_match_over(awaited_agents):
            agent = game.agent_selection
            if agent in self._finished_agents:
                self._step_game(None)
                continue
            if agent == self._controlled_agent:
                return
            observation = game.observe(agent)
            mask = get_action_mask(observation, game.infos.get(agent, {}))
            self._make_move(observation, mask, self._select_action(agent, observation, mask))

    def _select_action(self, agent: Any, observation: Any, mask: Any) -> Any:
        action = self._action_functions[agent](observation, mask)
        if action is None:  # A network's output was not finite.
            fallback_player = RandomPlayer(self.game.action_space(agent))
            return fallback_player.start_match(self.np_random)(None, mask)
        return action

    def _make_move(self, observation: Any, mask: Any, action: Any) -> None:
        if self._on_move:
            self._on_move(str(self.game.agent_selection), observation, mask, action)
        self._step_game(action)

    def _update_finished_agents(self) -> None:
        game = self.game
        for agent in game.agents:
            if not (game.terminations[agent] or game.truncations[agent]):
                self._finished_agents.pop(agent, None)  # Some games respawn a player.
            elif agent not in self._finished_agents and self._tracker.finalize_return(agent):
                if agent == self._controlled_agent:
                    self._final_observation = self._get_observation_and_info()
                self._finished_agents[agent] = bool(game.terminations[agent])

    def _step_game(self, action: Any) -> None:
        self._tracker.step(action)
        self._update_finished_agents()


def play_match(
    env: SingleAgentEnv, player: Player, opponent: Player, seed: int, teams: PlayerGroups = ()
) -> tuple[float, float]:
    """Play one match, and return the mean returns of `player`'s team and of all other seats.

    `player` occupies the seat with index `seed % player_count`, and the other seats of its team.
    """
    names = list(env.agents)
    seat = names[seed % len(names)]
    teammates = dict.fromkeys(names, player)
    options = {"opponent": opponent, "seat": seat, "teams": teams, "teammates": teammates}
    observation, info = env.reset(seed=seed, options=options)
    select_action = env.start_player(player, seat, np.random.default_rng([seed, 1]))
    episode_return = 0.0
    is_over = False
    while not is_over:
        action = select_action(observation, get_action_mask(observation, info))
        observation, reward, terminated, truncated, info = env.step(action)
        episode_return += reward
        is_over = terminated or truncated
    env.finish_match()
    return episode_return, env.opponent_return


def get_action_mask(observation: Any, info: dict[str, Any]) -> Any:
    """Return the action mask from `observation` or `info`, or None if neither has one."""
    if isinstance(observation, dict) and "action_mask" in observation:
        return observation["action_mask"]
    return info.get("action_mask")


def read_turn(game: Any) -> tuple[Any, np.ndarray]:
    """Return the observation of the player to move, and a mask with at least one legal move."""
    agent = game.agent_selection
    observation = game.observe(agent)
    mask = get_action_mask(observation, game.infos.get(agent, {}))
    mask = np.ones(game.action_space(agent).n, bool) if mask is None else np.ravel(mask) != 0
    mask[0] |= not mask.any()
    return observation, mask


def are_returns_equal(first: float, second: float) -> bool:
    """Return whether two returns differ only by rounding."""
    return math.isclose(first, second, rel_tol=1e-9, abs_tol=1e-12)


def get_player_name(player: Any) -> str:
    """Return a display name for any value of an `opponent` argument."""
    if isinstance(player, str | os.PathLike):
        return str(player)
    return getattr(player, "__name__", type(player).__name__)


def strip_index_suffix(name: str) -> str:
    """Return `name` without its trailing index and separator: "red_0" becomes "red"."""
    return re.sub(r"[\W_]*\d+$", "", name)


def _infer_roles(names: list[str], get_spaces: Callable[[str], Spaces]) -> PlayerGroups:
    """Group `names` by equal spaces, and also by prefix if any two names share one."""
    prefixes = [strip_index_suffix(name) for name in names]
    has_shared_prefix = max(Counter(prefixes).values()) > 1
    keys = [
        (prefix if has_shared_prefix else "", get_spaces(name))
        for prefix, name in zip(prefixes, names, strict=True)
    ]
    # Spaces are not hashable, so a role is identified by the index of its first player.
    roles: dict[int, list[str]] = {}
    for name, key in zip(names, keys, strict=True):
        roles.setdefault(keys.index(key), []).append(name)
    return tuple(tuple(role) for role in roles.values())


def _create_placeholder_observation(space: gym.Space) -> Any:
    """Return a fixed sample of `space`, without advancing its generator."""
    space = copy.deepcopy(space)
    space.seed(0)
    return space.sample()
