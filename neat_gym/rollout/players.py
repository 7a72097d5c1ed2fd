"""Evolved networks as the teammates and opponents in a game."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np

from neat_gym.envs.multiagent.players import (
    ActionFunction,
    MixturePlayer,
    PerSeatPlayer,
    Player,
    bind_to_seat,
)
from neat_gym.envs.multiagent.single_agent import PlayerGroups
from neat_gym.nn.batch import NetworkBatch
from neat_gym.policy.actor import Actor
from neat_gym.policy.exploration import ExplorationConfig
from neat_gym.policy.policy import Policy, create_actor
from neat_gym.policy.spec import PolicySpec


@dataclass(frozen=True, eq=False)
class NetworkPlayer:
    """An epsilon-greedy player of one network."""

    policy: Policy
    fallback_player: Player
    """A random player, which also moves when the network's output is not finite."""
    random_moves: float = 0.0
    """The probability that `fallback_player` makes a move."""

    def start_match(self, rng: np.random.Generator) -> ActionFunction:
        """Return the function that selects this player's actions in one match."""
        actor = _get_shared_actor(self.policy) or self.policy.create_actor()
        select_fallback_action = self.fallback_player.start_match(rng)

        def select_action(observation: object, mask: object) -> object:
            action = actor.select_action(observation, mask)
            if action is None or rng.random() < self.random_moves:
                return select_fallback_action(observation, mask)
            return action

        return select_action


@lru_cache(maxsize=64)
def _get_shared_actor(policy: Policy) -> Actor | None:
    """Return a cached actor if `policy` is stateless. Creating one outlasts a short match."""
    return None if policy.is_stateful else policy.create_actor()


def create_policy_player(
    policy: Policy, random_player: Player, random_moves: float = 0.0
) -> Player:
    """Return a player of `policy`, with all its roles and its mixed strategy.

    `random_player` makes each move with the probability `random_moves`.
    """
    if policy.players:
        return PerSeatPlayer(
            {
                agent: create_policy_player(
                    policy.get_role_policy(agent), bind_to_seat(random_player, agent), random_moves
                )
                for agent in policy.players
            }
        )
    if not policy.members:
        return NetworkPlayer(policy, random_player, random_moves)
    players = [
        NetworkPlayer(member.policy, random_player, random_moves) for member in policy.members
    ]
    return MixturePlayer(players, policy.member_probabilities.tolist())


@dataclass(frozen=True)
class ClonePlayer:
    """The network that is being scored, as a teammate of itself."""

    networks: NetworkBatch
    spec: PolicySpec
    network_index: int
    exploration: ExplorationConfig | None = None

    def start_match(self, rng: np.random.Generator) -> ActionFunction:
        """Return the function that selects this player's actions in one match."""
        actor = create_actor(self.networks, self.spec, self.exploration)
        actor.start_episode(self.network_index)
        if self.exploration:
            actor.seed_episode(int(rng.integers(2**63)))
        return actor.select_action


@dataclass(frozen=True)
class MatchSetup:
    """Replaces the env's default opponent, or the network's moves."""

    opponent: Player | None = None
    opponent_name: str | None = None
    controller: Player | None = None
    """The network with a search of `search_depth` moves."""
    search_depth: int | None = None


@dataclass(frozen=True)
class PolicyMapping:
    """The policy of each agent, in a game with teams or several roles."""

    agents: tuple[str, ...]
    """The agents that the request's networks control."""
    teams: PlayerGroups
    teammates: Mapping[str, Player] = field(default_factory=dict)
    """By agent, the players of the other roles. Those on the network's team take part."""
    opponents: Player | None = None
    """The player of all other agents, or None for the env's default opponent."""
    checks_team_rewards: bool = False
    """Whether a match in which teammates get different returns raises `TeamMismatchError`."""

    def get_reset_options(self, clone: ClonePlayer) -> dict[str, Any]:
        """Return the `options` of `SingleAgentEnv.reset`, with `clone` for all of `agents`."""
        options: dict[str, Any] = {
            "seat": self.agents,
            "teams": self.teams,
            "teammates": {**self.teammates, **dict.fromkeys(self.agents, clone)},
            "checks_team": self.checks_team_rewards,
        }
        if self.opponents:
            options["opponent"] = self.opponents
        return options
