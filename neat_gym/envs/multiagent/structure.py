"""Inference of a game's roles, teams and payoff structure from matches of random players."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations, zip_longest
from typing import Any, Literal, NamedTuple

import numpy as np

from neat_gym.config import Config
from neat_gym.envs.fingerprints import compute_fingerprint
from neat_gym.envs.multiagent.aec import ReturnTracker
from neat_gym.envs.multiagent.players import RandomPlayer
from neat_gym.envs.multiagent.single_agent import (
    PlayerGroups,
    SingleAgentEnv,
    are_returns_equal,
    get_action_mask,
)
from neat_gym.envs.multiagent.turn_based import TurnBasedGame
from neat_gym.envs.seeding import seed_temporarily
from neat_gym.envs.wrappers import to_float
from neat_gym.errors import NeatGymError, format_suggestion

TEAM_CORRELATION = 0.7
"""With `teams="correlated"`, players whose step rewards correlate more than this are a team."""
_CONSTANT_SUM_TOLERANCE = 0.1
"""The maximum std of the sum of all returns, as a fraction of the largest std of one return."""
_MAX_SAMPLE_MATCHES = 32
_MAX_SAMPLE_MOVES = 3000
"""No further match is sampled once the matches have this many moves in total."""
_MAX_MATCH_MOVES = 2000
_OPENING_COUNT = 48
_OPENING_MOVES = 8
"""Hidden information is sought in this many first moves of `_OPENING_COUNT` matches."""
_MIN_REPEATED_OBSERVATIONS = 16


@dataclass(frozen=True)
class GameStructure:
    """The properties of a game that decide how self-play trains on it."""

    roles: PlayerGroups
    """The players of each role share one population."""
    teams: PlayerGroups = ()
    needs_mixed_strategy: bool = False
    """Whether it is a symmetric two-player game that may have no pure equilibrium, as it is
    general-sum, or may have hidden information."""
    is_general_sum: bool = False
    """Whether the sum of all players' returns depends on how they play."""
    has_inferred_teams: bool = False
    """Whether `teams` was inferred from equal returns in random matches, and needs checking."""
    correlated_teams: PlayerGroups = ()
    """Groups whose rewards correlate but differ. They are teams only if `config.teams` says so."""

    @classmethod
    def from_env(cls, env: SingleAgentEnv, config: Config) -> GameStructure:
        """Infer the structure of `env`. Explicit `config.roles` and `config.teams` override it."""
        roles = env.roles if config.roles == "auto" else _validate_roles(config.roles, env)
        has_self_play_class = "self_play" in vars(type(env))
        if has_self_play_class and config.teams in ("auto", "correlated", ()):
            return cls(roles)  # That class encodes the structure of its game.

        names = list(env.agents)
        matches = _sample_matches(env)
        step_rewards = np.concatenate([match.step_rewards for match in matches])
        returns = np.array([match.returns for match in matches])
        correlated_teams: PlayerGroups = ()
        if config.teams == "auto":
            teams = _find_equal_teams(names, returns)
            groups = _find_correlated_teams(names, step_rewards, returns, roles=())
            if not set(groups) <= set(teams):
                correlated_teams = groups
        elif config.teams == "correlated":
            teams = _find_correlated_teams(names, step_rewards, returns, roles=roles)
        else:
            teams = config.teams
        _validate_names("teams", teams, env)

        is_duel = len(roles) == 1 and len(names) == 2 and not teams
        return_sums = returns.sum(axis=1)
        is_constant_sum = np.ptp(returns) > 0 and np.allclose(return_sums, return_sums[0])
        max_sum_std = _CONSTANT_SUM_TOLERANCE * returns.std(axis=0).max()
        is_general_sum = bool(return_sums.std() > max_sum_std)
        needs_mixed_strategy = is_duel and (
            is_general_sum or (is_constant_sum and infer_information(env) != "perfect")
        )
        return cls(
            roles=roles,
            teams=teams,
            needs_mixed_strategy=bool(needs_mixed_strategy),
            is_general_sum=is_general_sum,
            has_inferred_teams=config.teams == "auto",
            correlated_teams=correlated_teams,
        )

    def __str__(self) -> str:
        text = f"roles: {_format_groups(self.roles)}"
        return f"{text}, teams: {_format_groups(self.teams)}" if self.teams else text

    def get_teammates(self, name: str) -> list[str]:
        """Return the other players in the team of the player called `name`."""
        return [member for team in self.teams if name in team for member in team if member != name]

    @property
    def has_opponents(self) -> bool:
        """Whether any two players are on different teams."""
        player_count = sum(map(len, self.roles))
        return player_count > max(map(len, self.teams), default=1)

    @property
    def is_single_role_competitive(self) -> bool:
        """Whether there is one role, and its players are not all one team."""
        return len(self.roles) == 1 and all(set(team) != set(self.roles[0]) for team in self.teams)


class _Move(NamedTuple):
    agent: Any
    observation_hash: Any
    action_hash: Any
    other_observation_hashes: tuple[str, ...] = ()
    """Of the other players' observations that differ from the mover's."""


class _Match(NamedTuple):
    step_rewards: np.ndarray
    """(steps with a nonzero reward, players). NaN marks a player that was absent."""
    returns: list[float]
    moves: list[_Move]


def format_players(names: Sequence[str]) -> str:
    return " ".join(names) if len(names) < 4 else f"{names[0]} to {names[-1]}"


def _format_groups(groups: PlayerGroups) -> str:
    return "; ".join(map(format_players, groups))


def _sample_matches(env: SingleAgentEnv) -> list[_Match]:
    matches = []
    move_count = 0
    for seed in range(_MAX_SAMPLE_MATCHES):
        match = _play_random_match(env, env_seed=seed, action_seed=seed, max_moves=_MAX_MATCH_MOVES)
        matches.append(match)
        move_count += len(match.moves)
        if move_count > _MAX_SAMPLE_MOVES:
            break
    return matches


def _play_random_match(
    env: SingleAgentEnv,
    *,
    env_seed: int,
    action_seed: int,
    max_moves: int,
    hash_moves: bool = False,
) -> _Match:
    """Play one match with random actions. Without `hash_moves`, the moves' hashes are None."""
    game = env.game
    agents = list(env.agents.values())
    rng = np.random.default_rng([action_seed, 1])
    step_rewards = []
    moves = []
    with seed_temporarily(env_seed):
        game.reset(seed=env_seed)
        tracker = ReturnTracker(game)
        for agent in game.agent_iter(max_moves):
            info = game.infos.get(agent, {})
            observation = game.observe(agent) if hash_moves or "action_mask" not in info else None
            action = None
            if not (game.terminations[agent] or game.truncations[agent]):
                select_action = RandomPlayer(game.action_space(agent)).start_match(rng)
                action = select_action(None, get_action_mask(observation, info))
            move = _hash_move(game, observation, action) if hash_moves else _Move(agent, None, None)
            moves.append(move)
            tracker.step(action)
            rewards = {key: to_float(value) for key, value in getattr(game, "rewards", {}).items()}
            if any(rewards.values()):
                step_rewards.append([rewards.get(key, np.nan) for key in agents])
    returns = [tracker.returns[agent] for agent in agents]
    return _Match(np.reshape(step_rewards, (-1, len(agents))), returns, moves)


def _hash_move(game: Any, observation: Any, action: Any) -> _Move:
    observation_hash = compute_fingerprint(observation)
    hashes = [compute_fingerprint(game.observe(agent)) for agent in game.agents]
    other_hashes = tuple(value for value in hashes if value != observation_hash)
    return _Move(game.agent_selection, observation_hash, compute_fingerprint(action), other_hashes)


def _find_equal_teams(names: Sequence[str], returns: np.ndarray) -> PlayerGroups:
    """Group the players whose `returns` (matches, players) are equal, and are not constant."""

    def are_teammates(first: int, second: int) -> bool:
        is_informative = np.ptp(returns[:, first]) > 0
        pairs = returns[:, [first, second]]
        return is_informative and all(are_returns_equal(*pair) for pair in pairs)

    return _group_players(names, are_teammates)


def _find_correlated_teams(
    names: Sequence[str], step_rewards: np.ndarray, returns: np.ndarray, *, roles: PlayerGroups
) -> PlayerGroups:
    """Group the players whose `step_rewards` correlate, or by `roles` if those are constant."""

    def are_teammates(first: int, second: int) -> bool:
        pair = step_rewards[:, [first, second]]
        shared_steps = pair[np.isfinite(pair).all(axis=1)]
        if len(shared_steps) > 1 and np.ptp(shared_steps, axis=0).all():
            return bool(np.corrcoef(shared_steps.T)[0, 1] > TEAM_CORRELATION)
        if np.ptp(returns[:, first]) and len(pair) and np.array_equal(*pair.T):
            return True  # There is one constant reward, which both get or neither does.
        return len(roles) > 1 and any({names[first], names[second]} <= set(role) for role in roles)

    return _group_players(names, are_teammates)


def _group_players(names: Sequence[str], are_teammates: Callable[[int, int], bool]) -> PlayerGroups:
    """Return the connected components of `are_teammates` that have more than one player."""
    team_by_name = {name: {name} for name in names}
    for first, second in combinations(range(len(names)), 2):
        if are_teammates(first, second):
            merged_team = team_by_name[names[first]] | team_by_name[names[second]]
            team_by_name |= dict.fromkeys(merged_team, merged_team)
    teams = (tuple(name for name in names if name in team_by_name[member]) for member in names)
    return tuple(dict.fromkeys(team for team in teams if len(team) > 1))


def infer_information(env: SingleAgentEnv) -> Literal["perfect", "hidden", "unknown"]:
    """Return whether the player to move knows all that the others know, judging by a sample.

    Information is hidden if the others' observations vary while the mover's is the same. With too
    many outcomes of a random event, no observation repeats, and so the answer is unknown.
    """
    if _has_hidden_first_move(env):
        return "hidden"

    def play_opening(env_seed: int) -> list[_Move]:
        return _play_random_match(
            env, env_seed=env_seed, action_seed=0, max_moves=_OPENING_MOVES, hash_moves=True
        ).moves

    if not is_stochastic(env):
        return "perfect"
    repeat_count = 0
    for parallel_moves in zip_longest(*map(play_opening, range(_OPENING_COUNT))):
        moves = list(filter(None, parallel_moves))
        observations = {(move.agent, move.observation_hash) for move in moves}
        joint_observations = {move._replace(action_hash=None) for move in moves}
        if len(joint_observations) > len(observations):
            return "hidden"
        if len(observations) == 1:
            continue
        if any(move.other_observation_hashes for move in moves):
            repeat_count += len(moves) - len(observations)
        elif isinstance(
            env.game, TurnBasedGame
        ):  # Other envs may give all the mover's observation.
            repeat_count += len(moves)
    return "perfect" if repeat_count >= _MIN_REPEATED_OBSERVATIONS else "unknown"


def is_stochastic(env: SingleAgentEnv) -> bool:
    """Return whether the first moves of a match depend on the env's seed."""
    matches = [
        _play_random_match(env, env_seed=seed, action_seed=0, max_moves=20, hash_moves=True)
        for seed in range(6)
    ]
    return len({compute_fingerprint(match) for match in matches}) > 1


def _has_hidden_first_move(env: SingleAgentEnv) -> bool:
    """Return whether two different first actions give the second player the same observation."""
    action_observation_pairs = set()
    for seed in range(12):
        match = _play_random_match(env, env_seed=0, action_seed=seed, max_moves=2, hash_moves=True)
        moves = match.moves
        if len(moves) == 2 and moves[0].agent != moves[1].agent:
            action_observation_pairs.add((moves[0].action_hash, moves[1].observation_hash))
    observations = {observation for _, observation in action_observation_pairs}
    return len(observations) < len(action_observation_pairs)


def _validate_roles(roles: PlayerGroups, env: SingleAgentEnv) -> PlayerGroups:
    """Check the `roles` setting, and return it with the role of the env's seat first."""
    _validate_names("roles", roles, env)
    missing_names = env.agents.keys() - {name for role in roles for name in role}
    if missing_names:
        raise NeatGymError(f"roles leaves out {sorted(missing_names)}. Assign each player a role.")
    for role in roles:
        if not role or any(env.get_spaces(name) != env.get_spaces(role[0]) for name in role):
            raise NeatGymError(f"The players {list(role)} differ in their spaces. Split the role.")
    return tuple(sorted(roles, key=lambda role: env.roles[0][0] not in role))


def _validate_names(setting: str, groups: PlayerGroups, env: SingleAgentEnv) -> None:
    names = [name for group in groups for name in group]
    for name in names:
        if name not in env.agents or names.count(name) > 1:
            raise NeatGymError(
                f"{setting} has {name!r}, which is not a player or is a duplicate."
                f"{format_suggestion(name, env.agents.keys() - names)} "
                f"The game has {', '.join(env.agents)}."
            )
