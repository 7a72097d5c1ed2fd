"""Creating the `PolicySpec` of a new run from its spaces and its settings."""

from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np

from neat_gym.config import Config
from neat_gym.envs.compiled.env import CompiledEnv
from neat_gym.envs.multiagent.single_agent import Spaces
from neat_gym.envs.seeding import seed_temporarily
from neat_gym.envs.vector import VectorEnvAdapter
from neat_gym.errors import NeatGymError
from neat_gym.games.self_play import SelfPlay, get_self_play_class
from neat_gym.nn.activations import has_unit_range
from neat_gym.policy.image_selection import select_image_spec
from neat_gym.policy.image_spec import ImageSpec
from neat_gym.policy.policy import ACTOR_CLASSES
from neat_gym.policy.spaces import MAX_FLAT_SIZE, SpaceSpec, get_flat_size, to_space_spec
from neat_gym.policy.spec import PolicySpec


def create_initial_spec(env: gym.Env, config: Config) -> PolicySpec:
    """Create the spec of a new run on `env`, with the architecture that its game requires."""
    self_play_class = get_self_play_class(env) if config.selfplay else SelfPlay
    return create_policy_spec(env, config, self_play_class.get_architecture(env.unwrapped))


def create_policy_spec(spaces: gym.Env | Spaces, config: Config, architecture: str) -> PolicySpec:
    """Create a spec for `spaces`, with the identity as its normalization.

    The `architecture` "spaces" becomes "convolution" if the observation is to be read by filters.
    """
    observation_space = to_space_spec(spaces.observation_space, "observation")
    action_space = to_space_spec(spaces.action_space, "action")
    image_spec = None
    if architecture == "spaces":
        image_spec = _find_image_spec(spaces, observation_space, config)
    spec = PolicySpec(
        observation_space=observation_space,
        action_space=action_space,
        unit_range=has_unit_range(config.output_activation),
        mean=np.zeros(0),
        scale=np.zeros(0),
        architecture="convolution" if image_spec else architecture,
        image_spec=image_spec,
    )
    input_count = ACTOR_CLASSES[spec.architecture].count_inputs(spec)
    return replace(spec, mean=np.zeros(input_count), scale=np.ones(input_count))


def _find_image_spec(
    spaces: gym.Env | Spaces, observation_space: SpaceSpec, config: Config
) -> ImageSpec | None:
    """Return the image preprocessing, or None if the observation is to be read flat."""
    env = getattr(spaces, "unwrapped", None)
    is_requested = config.architecture == "convolution"
    is_required = is_requested or get_flat_size(observation_space) > MAX_FLAT_SIZE
    has_critic = config.critic
    if has_critic == "auto":
        has_critic = config.suits_critic and not config.recurrent
    # Filters run only on single Python envs, and train slowly without the critic's gradient.
    prefers_flat = (
        config.selfplay
        or config.tuning
        or isinstance(env, CompiledEnv | VectorEnvAdapter)
        or not has_critic
    )
    if config.architecture == "flat" or (prefers_flat and not is_required):
        return None

    def get_observation() -> Any:
        if not isinstance(spaces, gym.Env):
            return spaces.observation_space.sample()
        with seed_temporarily(0, spaces):
            return spaces.reset(seed=0)[0]

    image_spec = select_image_spec(observation_space, get_observation, is_required=is_required)
    if is_requested and image_spec is None:
        raise NeatGymError(
            "Filters need an array of 2 to 4 dimensions in the observation. Reshape it with "
            "gymnasium.wrappers.ReshapeObservation, or omit the architecture setting."
        )
    return image_spec
