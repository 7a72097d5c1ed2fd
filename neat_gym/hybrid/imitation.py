"""Behaviour cloning: fine-tuning genomes on demonstrations or on the critic's actions."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from neat_gym.config import Config
from neat_gym.errors import NeatGymError
from neat_gym.evolution.tuning import Tuner
from neat_gym.fitness.context import Context
from neat_gym.fitness.learner import Learner
from neat_gym.hybrid.tuning import tune_genomes
from neat_gym.nn.dataset import Dataset, to_finite_array
from neat_gym.policy.actions import convert_actions_to_outputs
from neat_gym.policy.spaces import Box, Choices, SpaceSpec, get_flat_size
from neat_gym.policy.spec import PolicySpec
from neat_gym.storage.components import Component
from neat_gym.storage.demonstrations import Demonstrations


@dataclass(frozen=True, eq=False)
class TuningData(Component, key="tuning_data"):
    """The steps to imitate. Discrete values are one-hot, and nothing is normalized."""

    observations: np.ndarray
    actions: np.ndarray
    weights: np.ndarray
    """The loss weight of each step."""
    lengths: np.ndarray
    """The step count of each episode."""
    is_from_demonstrations: bool = False
    """If False, the actions are the critic's, and are replaced in each generation."""

    @classmethod
    def from_demonstrations(cls, demonstrations: Demonstrations, spec: PolicySpec) -> TuningData:
        """Encode `demonstrations`. Raise `NeatGymError` if they do not match the spaces."""
        observations = _encode_steps(
            "observations", demonstrations.observations, spec.observation_space
        )
        actions = _encode_steps("actions", demonstrations.actions, spec.action_space)
        step_count = len(observations)
        if demonstrations.episode_starts is None:
            episode_starts = np.zeros(step_count)
        else:
            episode_starts = to_finite_array("episode_starts", demonstrations.episode_starts)
            episode_starts = episode_starts.ravel()
        if not step_count == len(actions) == len(episode_starts):
            raise NeatGymError(
                f"The demonstrations have {step_count:,} observations, {len(actions):,} actions "
                f"and {len(episode_starts):,} episode_starts. Give one of each for every step."
            )
        return cls(
            observations=observations,
            actions=actions,
            weights=np.ones(step_count, np.float32),
            lengths=np.diff([0, *np.flatnonzero(episode_starts[1:]) + 1, step_count]),
            is_from_demonstrations=True,
        )

    def to_dataset(self, spec: PolicySpec, loss: str) -> Dataset:
        """Return the steps as network inputs and targets, normalized by `spec`."""
        heads = spec.heads["options"]
        if loss == "squared_error":
            heads = np.zeros(self.actions.shape[1], int)
        return Dataset(
            inputs=spec.normalize_observations(self.observations),
            targets=convert_actions_to_outputs(spec.heads, self.actions),
            heads=heads,
            lengths=self.lengths,
            weights=self.weights,
        )

    def is_compatible(self, spec: PolicySpec, config: Config) -> bool:
        step_count = self.weights.size
        return (
            self.observations.shape == (step_count, get_flat_size(spec.observation_space))
            and self.actions.shape == (step_count, get_flat_size(spec.action_space))
            and self.lengths.dtype == np.int64
            and self.lengths.ndim == self.weights.ndim == 1
            and bool(((self.lengths > 0) & (self.lengths <= step_count)).all())
            and self.lengths.sum() == step_count > 0
        )


@dataclass(frozen=True)
class DemonstrationLearner(Learner):
    """Fine-tunes genomes on the run's `TuningData`, if `hybrid` is set."""

    config: Config

    def create_tuner(self, context: Context) -> Tuner | None:
        data = context.get(TuningData)
        if data is None or self.config.tuning is None:
            return None
        return partial(
            tune_genomes,
            dataset=data.to_dataset(context.policy_spec, self.config.tuning.loss),
            config=self.config,
            seed_key=[context.generation.seed, context.generation.index],
            workers=context.runner.workers,
        )


def _encode_steps(name: str, values: Any, space: SpaceSpec) -> np.ndarray:
    """Return `values` with one flat row per step, and discrete values one-hot.

    `name` identifies them in error messages.
    """
    array = to_finite_array(name, values)
    shape = space.shape if isinstance(space, Box | Choices) else (get_flat_size(space),)
    if array[0].size != np.prod(shape) or (array.ndim > 2 and array.shape[1:] != shape):
        raise NeatGymError(
            f"The {name} have shape {array.shape}, but this env needs {('steps', *shape)}. "
            "Record them on the same env."
        )
    array = array.reshape(len(array), -1)
    if not isinstance(space, Choices):
        return array
    option_indices = array.T - np.array(space.starts)[:, None]
    one_hot_blocks = [
        indices[:, None] == np.arange(size)
        for indices, size in zip(option_indices, space.sizes, strict=True)
    ]
    if not all(block.any(axis=1).all() for block in one_hot_blocks):
        raise NeatGymError(f"Some {name} are not among the env's choices. Record them on that env.")
    return np.hstack(one_hot_blocks, dtype=np.float32)
