"""The opponents of a role in a game with several roles, and perturbed copies of a champion."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from neat_gym.envs.multiagent.players import MixturePlayer, PerSeatPlayer, Player
from neat_gym.fitness.context import Context, EnvStatistics
from neat_gym.fitness.matches import (
    PEER_SAMPLE_SIZE,
    HallOfFame,
    MatchSettings,
    add_to_hall_of_fame,
)
from neat_gym.nn.genomes import Genomes
from neat_gym.policy.policy import Policy, PolicyMember
from neat_gym.policy.spec import PolicySpec
from neat_gym.rollout.roles import create_players_by_agent
from neat_gym.rollout.runner import EnvRunner
from neat_gym.training.state import RunState

_MAX_REPEATED_MATCHES = 8
_REPEATED_MATCH_STEPS = 32
"""Short matches are repeated until a genome has played about this many steps."""


def repeat_short_matches(episode_count: float, context: Context) -> float:
    """Raise `episode_count` if matches are short, so that no single opponent decides the ranking.

    This is an `EpisodeCountRule`. Each match samples a new opponent.
    """
    statistics = context.env_statistics
    if not statistics.full_episode_count:
        return episode_count
    affordable_count = _REPEATED_MATCH_STEPS / statistics.mean_episode_length
    return max(episode_count, min(_MAX_REPEATED_MATCHES, affordable_count))


def sample_opponents(
    runner: EnvRunner,
    state: RunState,
    *,
    settings: MatchSettings,
    fixed_opponents: Sequence[Player],
) -> MixturePlayer:
    """Return the opponent distribution of a generation. Its first player is the champions.

    The champions, each of `fixed_opponents` and each hall-of-fame member have weight 1. A sample
    of the current populations has the total weight `settings.peers`.
    """

    def create_player(members: Sequence[PolicyMember]) -> Player:
        return PerSeatPlayer(create_players_by_agent(runner, members, settings.random_moves))

    players = [create_player(state.members), *fixed_opponents]
    weights = [1.0] * len(players)
    trained_roles = [role for role in state.role_states if role.champion_state]

    generation_indices = [role.generation.index for role in state.role_states]
    rng = np.random.default_rng([state.generation.seed, 4, *generation_indices])
    peer_count = len(state.generation.genomes) if settings.peers == "all" else settings.peers
    sample_size = max(peer_count, PEER_SAMPLE_SIZE) if peer_count else 0
    for _ in range(sample_size):
        peers = [
            _create_member(role, role.generation.genomes, int(rng.integers(2**31)))
            for role in trained_roles
        ]
        players.append(create_player(peers))
        weights.append(peer_count / sample_size)

    halls_of_fame = [
        (role, role.components[HallOfFame.key].genomes)
        for role in trained_roles
        if HallOfFame.key in role.components
    ]
    for index in range(max((len(genomes) for _, genomes in halls_of_fame), default=0)):
        members = [_create_member(role, genomes, index) for role, genomes in halls_of_fame]
        players.append(create_player(members))
        weights.append(1.0)
    return MixturePlayer(players, (np.array(weights) / sum(weights)).tolist())


def add_champion_to_hall_of_fame(role: RunState, max_size: int) -> RunState:
    """Return `role` with its champion in its hall of fame, which has at most `max_size` genomes."""
    if not (max_size and role.champion_state):
        return role
    genome = role.champion_state.champion.policy.rescale_genome(_get_current_spec(role))
    rng = np.random.default_rng([role.generation.seed, role.generation.index, 5])
    hall_of_fame = add_to_hall_of_fame(
        role.components.get(HallOfFame.key), genome, max_size=max_size, rng=rng
    )
    return replace(role, components=role.components | {HallOfFame.key: hall_of_fame})


def create_mutants(genome: Genomes, count: int, context: Context) -> Genomes:
    """Return `count` copies of `genome`, with Gaussian noise on all nonzero weights.

    The noise has a standard deviation of twice the root mean square of the weights.
    """
    mutants = genome.take([0] * count)
    weights = mutants.genes["weight"].astype(float)
    rng = np.random.default_rng([context.generation.seed, context.generation.index, 6])
    noise = rng.normal(0, 2 * np.sqrt(np.mean(weights**2)), len(weights))
    return mutants.with_weights(np.where(weights == 0, 0, weights + noise))


def _create_member(role: RunState, genomes: Genomes, index: int) -> PolicyMember:
    """Return the genome at `index`, modulo the length of `genomes`, as the policy of `role`."""
    policy = Policy(genomes.copy_genome(index % len(genomes)), _get_current_spec(role))
    return PolicyMember(policy, players=role.players)


def _get_current_spec(role: RunState) -> PolicySpec:
    """Return the spec of the champion of `role`, with the role's latest observation statistics."""
    assert role.champion_state is not None
    normalizer = role.components[EnvStatistics.key].normalizer
    spec = role.champion_state.champion.policy.spec
    return replace(spec, mean=normalizer.mean, scale=normalizer.scale)
