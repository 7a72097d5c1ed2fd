"""The `Learner` interface, through which gradient methods take part in a run.

A learner can fine-tune the population's genomes, and can use whole generations to train an actor of
its own. The implementations are in `hybrid/imitation.py` and `hybrid/critic/learner.py`, and
`_create_episode_evaluator` in `training/assembly.py` selects one.
"""

import math
from typing import NamedTuple, Protocol

from neat_gym.evolution.tuning import Tuner
from neat_gym.fitness.context import Context
from neat_gym.fitness.hooks import EvaluationState
from neat_gym.fitness.scores import Scores
from neat_gym.policy.policy import Policy
from neat_gym.storage.history import Origin


class ChampionInfo(Protocol):
    """The attributes of the current champion that a learner reads."""

    @property
    def policy(self) -> Policy: ...
    @property
    def generation(self) -> int: ...
    @property
    def origin(self) -> Origin: ...
    @property
    def validated(self) -> float: ...


class LearnerResult(NamedTuple):
    """The result of a generation in which the learner trained its actor."""

    candidate: Policy
    """The policy to compare with the champion."""
    mean_return: float
    """Over the generation's episodes, including those with exploration noise."""
    is_truncated: bool = False
    """Whether any of them was truncated early, so that `mean_return` is not a full return."""


class Learner:
    """The base class, which does nothing."""

    max_recorded_steps = 0
    """The approximate number of a generation's steps that `observe_population` needs."""
    first_generation_steps: float = math.inf
    """The approximate number of steps to which the population's first episodes are truncated."""

    def create_tuner(self, context: Context) -> Tuner | None:
        """Return a function that fine-tunes copies of this generation's genomes, or None."""
        return None

    def observe_population(self, scores: Scores, state: EvaluationState, context: Context) -> None:
        """Learn from the population's `scores`, and from `state.trajectories`."""

    def train_actor(
        self, champion: ChampionInfo, stalled_generations: int, context: Context
    ) -> LearnerResult | None:
        """Use this generation to train the actor, or return None to leave it to the population.

        `stalled_generations` have passed since the champion last improved significantly.
        """
        return None

    def create_candidate(self, context: Context) -> Policy | None:
        """Return the actor as its last finished generation left it, or None if it has had none."""
        return None

    def inject_champion(self, champion: ChampionInfo, context: Context) -> None:
        """Add `champion` to the population before its evaluation, if this learner trained it."""
