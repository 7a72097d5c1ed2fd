"""Giving a champion a search at play time."""

import warnings
from typing import Any

from neat_gym.envs.multiagent.players import MixturePlayer, Player
from neat_gym.envs.multiagent.single_agent import SingleAgentEnv
from neat_gym.envs.multiagent.structure import infer_information
from neat_gym.errors import NeatGymError
from neat_gym.games.search.players import (
    MAX_DEPTH,
    SearchingChampion,
    check_discrete_actions,
    validate_search_size,
)
from neat_gym.games.search.scores import fit_score_scale
from neat_gym.policy.policy import Policy
from neat_gym.rollout.players import NetworkPlayer

_SAMPLE_EPSILON = 0.1
"""In the matches that fit the scores. Without random moves, they might all be the same."""


def add_search(env: SingleAgentEnv, policy: Policy, search_depth: Any) -> Player | None:
    """Return `policy` with a search of `search_depth` moves, or None if that is 1."""
    if validate_search_size("search_depth", search_depth, MAX_DEPTH) == 1:
        return None
    check_discrete_actions(env.game, "search_depth")
    policies = [member.policy for member in policy.members] or [policy]
    if len(env.roles) > 1 or any(
        member.is_stateful or member.spec.image_spec for member in policies
    ):
        raise NeatGymError(
            "search_depth needs a champion of one role, with no recurrence and no filters, since "
            "it scores every player's positions by themselves. Leave search_depth out."
        )
    information = infer_information(env)
    if information == "unknown":
        warnings.warn(
            f"The search sees the whole state of {env.game}. If the players have private "
            "information, leave search_depth out.",
            stacklevel=1,
        )
    if information == "hidden":
        raise NeatGymError(
            f"{env.game} has hidden information or simultaneous moves, which a search would "
            "reveal. Leave search_depth out."
        )
    players = []
    for member in policies:
        explorer = NetworkPlayer(member, env.resolve_player("random"), _SAMPLE_EPSILON)
        scale = fit_score_scale(env, member, explorer)
        players.append(SearchingChampion(member, search_depth, scale))
    if not policy.members:
        return players[0]
    return MixturePlayer(players, policy.member_probabilities.tolist())
