"""The specification of a policy: everything but the genes that a network needs to act in an env."""

import math
from dataclasses import dataclass
from functools import cached_property

import gymnasium as gym
import numpy as np

from neat_gym.envs.multiagent.single_agent import Spaces
from neat_gym.errors import NeatGymError
from neat_gym.evolution.rescaling import InputChange
from neat_gym.policy.actions import create_action_heads
from neat_gym.policy.image_spec import ImageSpec
from neat_gym.policy.normalizer import normalize_offset
from neat_gym.policy.spaces import SpaceSpec, is_same_space, to_space_spec


@dataclass(frozen=True, eq=False)
class PolicySpec:
    """The env's spaces, the normalization statistics, and the architecture."""

    observation_space: SpaceSpec
    action_space: SpaceSpec
    unit_range: bool
    """Whether outputs range from 0 to 1, like a sigmoid's, rather than from -1 to 1."""
    mean: np.ndarray
    scale: np.ndarray
    """Input i is `(value - mean[i]) * scale[i]`."""
    architecture: str = "spaces"
    """A key of `ACTOR_CLASSES`."""
    image_spec: ImageSpec | None = None
    """The image preprocessing, if the architecture is "convolution"."""

    @property
    def patch_size(self) -> int:
        """The number of leading inputs that only the filters read."""
        return self.image_spec.patch_size if self.image_spec else 0

    @property
    def statistics(self) -> np.ndarray:
        """The mean and the scale as float32, of shape (2, inputs)."""
        return np.array([self.mean, self.scale], np.float32)

    @cached_property
    def heads(self) -> np.ndarray:
        """The action heads, of `HEAD_DTYPE`."""
        return create_action_heads(self.action_space, unit_range=self.unit_range)

    @cached_property
    def controller_spec(self) -> PolicySpec:
        """The spec of the controller, which observes the filters' features instead of the image."""
        if self.image_spec is None:
            return self
        feature_count = self.image_spec.feature_count
        return PolicySpec(
            observation_space=self.image_spec.replace_image_space(
                self.observation_space, feature_count
            ),
            action_space=self.action_space,
            unit_range=self.unit_range,
            mean=self.mean[self.patch_size :],
            scale=self.scale[self.patch_size :],
        )

    @cached_property
    def recorded_space(self) -> SpaceSpec:
        """The space of a trajectory's observations, in which the image is already preprocessed."""
        if self.image_spec is None:
            return self.observation_space
        size = math.prod(self.image_spec.output_shape)
        return self.image_spec.replace_image_space(self.observation_space, size)

    def strip_image_channels(self, recorded: np.ndarray) -> np.ndarray:
        """Replace the image in each row of `recorded` with features of 0.

        Each row begins with a flat observation of `recorded_space`.
        """
        if self.image_spec is None:
            return recorded
        start = self.image_spec.get_flat_offset(self.observation_space)
        stop = start + math.prod(self.image_spec.output_shape)
        features = np.zeros((len(recorded), self.image_spec.feature_count), recorded.dtype)
        return np.hstack([recorded[:, :start], features, recorded[:, stop:]])

    def normalize_observations(self, observations: np.ndarray) -> np.ndarray:
        """Return the float32 network inputs for flat `observations` of shape (..., inputs)."""
        return normalize_offset(observations - self.mean, self.scale).astype(np.float32)

    def compute_input_change(self, new_spec: PolicySpec) -> InputChange:
        """Return how the network's inputs change if they are normalized as in `new_spec`."""
        return InputChange(
            factors=self.scale / new_spec.scale, shifts=(new_spec.mean - self.mean) * self.scale
        )

    def check_spaces(self, env: gym.Env | Spaces, label: str, trained_on: str) -> None:
        """Raise `NeatGymError` unless `env` has this spec's spaces.

        The message calls `env` by `label`, and the champion's original env by `trained_on`.
        """
        for role, actual, expected in (
            ("observation", env.observation_space, self.observation_space),
            ("action", env.action_space, self.action_space),
        ):
            if not is_same_space(to_space_spec(actual, role), expected):
                raise NeatGymError(
                    f"The {role} space of {label}, {actual}, is not the one that the champion was "
                    f"trained with. Use an env like {trained_on}."
                )
