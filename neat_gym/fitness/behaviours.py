"""Behaviour descriptors, for novelty search and MAP-Elites."""

import numpy as np

from neat_gym.config import Config
from neat_gym.config.functions import NamedFunction
from neat_gym.errors import NeatGymError
from neat_gym.rollout.objectives import get_last_observation
from neat_gym.rollout.requests import RolloutResult
from neat_gym.rollout.seeds import SeedStream, get_episode_seeds


def get_behaviour_function(config: Config) -> NamedFunction | None:
    """Return the function that describes an episode, or None if selection uses only fitness."""
    if config.selection == "fitness":
        return None
    if isinstance(config.behaviour, NamedFunction):
        return config.behaviour
    return NamedFunction.from_callable(get_last_observation)


def compute_mean_behaviours(result: RolloutResult) -> np.ndarray:
    """Return each genome's mean descriptor over its episodes, with shape (genomes, dimensions).

    An episode with no descriptor makes its genome's mean NaN.
    """
    sizes = sorted({len(behaviour) for behaviour in result.behaviours.values()})
    if len(sizes) > 1 or 0 in sizes:
        raise NeatGymError(
            f"behaviour gave {' and '.join(map(str, sizes[:2]))} numbers for episodes. "
            "It must return the same number of them for every episode, and at least one."
        )
    dimension_count = sizes[0] if sizes else 0
    behaviours = np.full((*result.lengths.shape, dimension_count), np.nan)
    for genome_and_episode, behaviour in result.behaviours.items():
        behaviours[genome_and_episode] = behaviour
    return behaviours.mean(axis=1)


def get_archive_seeds(seed: int, count: int) -> range:
    """Return the `count` episode seeds that all generations of a MAP-Elites run share."""
    return get_episode_seeds(SeedStream.TRAINING, seed, count)
