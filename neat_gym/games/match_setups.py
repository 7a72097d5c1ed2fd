"""The arguments `opponent` and `search_depth` of `evaluate` and `replay`."""

from typing import Any

from neat_gym.envs.multiagent.players import Player
from neat_gym.envs.multiagent.single_agent import SingleAgentEnv, get_player_name
from neat_gym.errors import NeatGymError
from neat_gym.games.env import GameEnv
from neat_gym.policy.policy import Policy
from neat_gym.rollout.players import MatchSetup
from neat_gym.rollout.runner import EnvRunner


def bind_match_setup(
    runner: EnvRunner, policy: Policy, opponent: Any, search_depth: int | None
) -> EnvRunner:
    """Return a view of `runner` in which `policy` meets `opponent`, and searches."""
    if opponent is None and search_depth is None:
        return runner
    unwrapped_env = runner.source.env.unwrapped
    if not isinstance(unwrapped_env, SingleAgentEnv):
        raise NeatGymError(
            f"{runner.source.name.label} is not a game. Leave opponent and search_depth out."
        )
    structure = runner.game_structure
    if opponent is not None and structure and not structure.has_opponents:
        raise NeatGymError("All players of this game are one team. Leave opponent out.")
    env = GameEnv.from_env(unwrapped_env)
    controller = create_searching_player(env, policy, search_depth)
    setup = MatchSetup(
        opponent=None if opponent is None else env.resolve_player(opponent),
        opponent_name=None if opponent is None else get_player_name(opponent),
        controller=controller,
        search_depth=search_depth if controller else None,
    )
    return runner.bind(match_setup=setup)


def create_searching_player(env: GameEnv, policy: Policy, search_depth: Any) -> Player | None:
    """Return `policy` with a search of `search_depth` moves, or None if it needs no search."""
    if search_depth is None:
        return None
    # Imported late, because it loads the compiler's extensions to Numba.
    from neat_gym.games.search.champions import add_search

    return add_search(env, policy, search_depth)
