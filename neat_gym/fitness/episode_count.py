"""Rules that raise the number of episodes per genome where additional episodes are free."""

import math
from collections.abc import Callable

from neat_gym.fitness.context import Context
from neat_gym.nn.lanes import LANES

type EpisodeCountRule = Callable[[float, Context], float]
"""Maps the number of episodes per genome to a new one."""


def round_up_to_simd_lanes(episode_count: float, context: Context) -> float:
    """Round up to a multiple of `LANES` once the population has doubled.

    A twin runs `LANES` episodes in the time of one.
    """
    if context.population_growth < 2:
        return episode_count
    return LANES * math.ceil(episode_count / LANES)


def fill_vector_env(episode_count: float, context: Context, *, env_count: int) -> float:
    """Raise the count until half of the population, as in racing, occupies `env_count` sub-envs."""
    return max(episode_count, 2 * env_count // len(context.generation.genomes))
