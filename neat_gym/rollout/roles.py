"""Assigning the roles of a self-play champion to the agents of its game."""

from collections.abc import Sequence
from typing import Any

from neat_gym.envs.multiagent.players import PerSeatPlayer, Player, bind_to_seat
from neat_gym.envs.multiagent.single_agent import SingleAgentEnv
from neat_gym.errors import NeatGymError, format_suggestion
from neat_gym.policy.policy import Policy, PolicyMember
from neat_gym.rollout.players import PolicyMapping, create_policy_player
from neat_gym.rollout.runner import EnvRunner


def get_opponent_name(runner: EnvRunner) -> str | None:
    """Return the name of the opponent that `evaluate` plays against, or None if there is none."""
    env = runner.source.env.unwrapped
    if not isinstance(env, SingleAgentEnv):
        return None
    structure = runner.game_structure
    if structure and not structure.has_opponents:
        return None
    return runner.match_setup.opponent_name or env.opponent_name


def create_players_by_agent(
    runner: EnvRunner, members: Sequence[PolicyMember], random_moves: float = 0.0
) -> dict[str, Player]:
    """Return a player for each agent of the game: the member that has its role, or a random one.

    `random_moves` is the probability of a random move by a member.
    """
    env = runner.source.env.unwrapped
    assert isinstance(env, SingleAgentEnv)
    random_players = {
        agent: bind_to_seat(env.resolve_player("random"), agent) for agent in env.agents
    }
    member_players = {
        agent: create_policy_player(member.policy, random_players[agent], random_moves)
        for member in members
        for agent in member.players
        if agent in random_players
    }
    return random_players | member_players


def select_role(
    runner: EnvRunner, policy: Policy, player: Any, against_itself: bool = False
) -> tuple[Policy, EnvRunner]:
    """Return the part of `policy` that controls `player`, and a runner that adds its teammates.

    Args:
        runner: The runner of the game.
        policy: A champion, possibly with several roles.
        player: The name of an agent, or None for the first role.
        against_itself: Whether the mapping's opponents are the other roles of `policy`, instead
            of the env's default opponent.

    Raises:
        NeatGymError: If the game has no such `player`.
    """
    role_policy = policy.get_role_policy(player)
    structure = runner.game_structure
    if structure is None and player is not None:
        raise NeatGymError("Only a champion of self-play has players. Leave player out.")
    if structure is None or not (structure.teams or policy.players or player is not None):
        return role_policy, runner

    all_agents = [agent for role in structure.roles for agent in role]
    if player is not None and str(player) not in all_agents:
        raise NeatGymError(
            f"There is no player {player!r}.{format_suggestion(str(player), all_agents)} "
            f"The game has {', '.join(all_agents)}."
        )
    role = next((role for role in structure.roles if str(player) in role), structure.roles[0])
    players = create_players_by_agent(runner, policy.members)
    players |= {agent: create_policy_player(role_policy, players[agent]) for agent in role}
    policy_mapping = PolicyMapping(
        agents=role if player is None else (str(player),),
        teams=structure.teams,
        teammates=players,
        opponents=PerSeatPlayer(players) if against_itself and policy.players else None,
    )
    return role_policy, runner.bind(policy_mapping=policy_mapping)
