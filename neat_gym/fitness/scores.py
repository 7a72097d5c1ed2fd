"""`Scores`, the result of evaluating one generation."""

from dataclasses import dataclass, field

import numpy as np

from neat_gym.evolution.tuning import Tuner
from neat_gym.nn.genomes import Genomes
from neat_gym.policy.spec import PolicySpec


@dataclass(frozen=True, eq=False)
class Scores:
    """The result of evaluating one generation.

    Attributes:
        fitness: The value that selection maximizes, with shape (genomes,).
        returns: The true mean returns, which the history reports, with shape (genomes,).
        policy_spec: The encoding with which the genomes were evaluated: `task.codec`.
        episodes: The number of episodes per genome.
        horizon: The maximum length of those episodes, in steps.
        elapsed_generations: The number of generations that this one counts as toward stagnation.
            It is 0 if the scores only rank the genomes, and do not measure progress.
        is_shaped: Whether the genome with the best fitness may not have the best return.
        tuner: The function that fine-tuned the genomes, if any did.
        tuned_genomes: The population after fine-tuning.
        untuned_return: The mean return of the best genome before fine-tuning.
        behaviours: The behaviour descriptors, with shape (genomes, dimensions), for novelty
            search and MAP-Elites.
        action_counts: In a game, how often the genomes took each `Discrete` action, by its index.
    """

    fitness: np.ndarray
    returns: np.ndarray
    policy_spec: PolicySpec
    episodes: int
    horizon: int
    elapsed_generations: int = 1
    is_shaped: bool = False
    tuner: Tuner | None = None
    tuned_genomes: Genomes | None = None
    untuned_return: float | None = None
    behaviours: np.ndarray | None = None
    action_counts: dict[int, int] = field(default_factory=dict)
