"""Calling a user's `fitness` and `behaviour` with random draws that no worker repeats."""

import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from neat_gym.envs.generators import (
    GLOBAL_GENERATORS,
    NamedGenerators,
    borrow_generators,
    find_named_generators,
)
from neat_gym.nn.batch import NetworkBatch
from neat_gym.rollout.objectives import Episode, EpisodeMetrics, Objective
from neat_gym.rollout.requests import RolloutRequest

type ObjectiveCall = Callable[[Episode, int, int], EpisodeMetrics]
"""Takes an episode, the index of its network in the request, and its seed."""


class ObjectiveSeeder:
    """Seeds the functions' generators from the episode's seed and the network's parameters.

    Networks that share a seed therefore get distinct draws, however a request is divided.
    """

    def __init__(self) -> None:
        self._objective = Objective()
        self._generators: NamedGenerators = {}

    @contextmanager
    def borrow_generators(self, request: RolloutRequest) -> Iterator[ObjectiveCall]:
        """Yield a function that calls `request.objective`. Restore the generators on exit."""
        generators = self._get_generators(request.objective) if request.objective else {}
        with borrow_generators(generators) as seed_generators:

            def call_objective(episode: Episode, network_index: int, seed: int) -> EpisodeMetrics:
                seed_generators(seed, _hash_network(request.networks, network_index))
                return request.objective(episode, seed)

            yield call_objective

    def _get_generators(self, objective: Objective) -> NamedGenerators:
        """Search only new functions, since a function may refer to a large data set."""
        if (
            objective.fitness is not self._objective.fitness
            or objective.behaviour is not self._objective.behaviour
        ):
            self._objective = objective
            self._generators = find_named_generators(
                {"fitness": objective.fitness, "behaviour": objective.behaviour}
            )
        python_generator, numpy_generator = GLOBAL_GENERATORS
        return {"random": python_generator, "np.random": numpy_generator, **self._generators}


def _hash_network(networks: NetworkBatch, network_index: int) -> int:
    nodes = networks.get_nodes(network_index)
    weights = networks.edges["weight"][nodes[0]["first"] : nodes[-1]["last"]]
    return zlib.crc32(nodes["bias"].tobytes() + weights.tobytes())
