"""The hyperparameters and the preallocated arrays of the SAC kernels."""

from typing import NamedTuple

import numpy as np

from neat_gym.activations.registry import get_activation_code
from neat_gym.config import Config
from neat_gym.hybrid.critic.action_heads import ActionLayout
from neat_gym.hybrid.critic.actor_network import ActorCache, ActorShape
from neat_gym.hybrid.critic.matmul import INPUT_ALIGNMENT, round_up_to_multiple
from neat_gym.hybrid.critic.q_network import CriticCache, CriticShape
from neat_gym.nn.lanes import LANES, allocate_lanes
from neat_gym.policy.spec import PolicySpec

CRITIC_COUNT = 2
ACTOR_HIDDEN_COUNT = 64
LARGE_ACTION_COUNT = 8
"""With at least this many continuous actions, the actor's layers are twice as wide."""
MAX_SMALL_CRITIC_INPUTS = 32
"""The observed values and continuous actions up to which `SMALL_CRITIC` is used."""
BIN_COUNT = 64
"""Fewer bins blur the small differences between the Q-values of actions."""
MAX_Q_VALUE = 6.0
"""The support of the value distribution extends this far from 0, in units of the scaled reward."""
GROUP_COUNT = 8
"""A batch has this many groups of `LANES` samples."""
BATCHES_PER_STAGE = 16
"""The number of gradient steps in one kernel call."""


class CriticSize(NamedTuple):
    hidden_count: int
    updates_per_step: float


SMALL_CRITIC = CriticSize(hidden_count=64, updates_per_step=0.75)
LARGE_CRITIC = CriticSize(hidden_count=128, updates_per_step=0.5)


class LearnerConfig(NamedTuple):
    """SAC's hyperparameters. Rates are per gradient step."""

    gamma: float = 0.99
    reward_scale: float = 1.0
    learning_rate: float = 1e-3
    n_steps: int = 3
    """The number of rewards in a TD target before it bootstraps."""
    pessimism: float = 0.5
    """Interpolates a Q-value from the critics' mean (0) to their minimum (1)."""
    tau: float = 0.01
    """The Polyak coefficient of the target critics."""
    actor_tau: float = 0.005
    """The Polyak coefficient of the actor's average, which becomes the candidate for champion."""
    policy_delay: int = 2
    """The number of critic updates per actor update."""
    group_lasso: float = 0.008
    """The RMS of each observed input's weights falls by this multiple of the learning rate."""
    target_entropy: float = -0.5
    """Per continuous action."""
    target_entropy_fraction: float = 0.3
    """Of the discrete actions, as a fraction of the entropy of a uniform choice."""
    temperature_rate: float = 2e-3
    """The largest change in a temperature's logarithm."""


class Architecture(NamedTuple):
    """The shapes of the learner's networks, and the meaning of their inputs and outputs."""

    actor: ActorShape
    critic: CriticShape
    layout: ActionLayout
    support: np.ndarray
    """The value of each bin."""

    @classmethod
    def from_policy_spec(cls, spec: PolicySpec, config: Config) -> Architecture:
        """Size the networks for `spec`, which has no image."""
        layout = ActionLayout.from_policy_spec(spec)
        observation_size = len(spec.mean)
        continuous_count = len(layout.continuous_outputs)
        width_factor = 2 if continuous_count >= LARGE_ACTION_COUNT else 1
        actor = create_actor_shape(
            config,
            observation_size=observation_size,
            hidden_count=width_factor * ACTOR_HIDDEN_COUNT,
            output_count=len(layout.outputs) + continuous_count,
        )
        size = select_critic_size(spec)
        critic = CriticShape(
            input_count=round_up_to_multiple(
                continuous_count + observation_size + 1, INPUT_ALIGNMENT
            ),
            hidden_count=size.hidden_count,
            output_count=round_up_to_multiple(BIN_COUNT + len(layout.option_outputs), LANES),
        )
        support = np.linspace(-MAX_Q_VALUE, MAX_Q_VALUE, BIN_COUNT, dtype=np.float32)
        return cls(actor, critic, layout, support)


class Batches(NamedTuple):
    """The training data of one stage. Arrays begin with (batches, groups), and end with lanes."""

    inputs: np.ndarray
    """The critics' inputs."""
    options: np.ndarray
    """1 for each option that was selected."""
    masks: np.ndarray
    """1 for each option that was allowed."""
    td_targets: np.ndarray
    row_indices: np.ndarray
    """The row of each sample in the replay buffer."""

    @classmethod
    def allocate(cls, architecture: Architecture) -> Batches:
        shape = BATCHES_PER_STAGE, GROUP_COUNT
        option_count = len(architecture.layout.option_outputs)
        return cls(
            inputs=_allocate_critic_inputs(*shape, architecture.critic.input_count),
            options=allocate_lanes(*shape, option_count),
            masks=allocate_lanes(*shape, option_count),
            td_targets=allocate_lanes(*shape),
            row_indices=np.zeros((*shape, LANES), np.int64),
        )


class PolicyBuffers(NamedTuple):
    """The working memory for evaluating the actor's actions in one group, with both critics."""

    actor: ActorCache
    critics: tuple[CriticCache, ...]
    inputs: np.ndarray
    """The critics' inputs, with the actor's continuous actions."""
    options: np.ndarray
    """1 for each option that the actor selects."""
    masks: np.ndarray
    noise: np.ndarray
    q_values: np.ndarray
    """(critics, LANES)"""
    q_weights: np.ndarray
    """(critics, LANES): the weight of each critic in the pessimistic Q-value."""
    action_gradients: np.ndarray
    """(critics, continuous actions with padding, LANES)"""
    option_values: np.ndarray
    discounts: np.ndarray
    """(LANES,): the weight of the Q-value in each TD target."""

    @classmethod
    def allocate(cls, architecture: Architecture) -> PolicyBuffers:
        option_count = len(architecture.layout.option_outputs)
        continuous_count = len(architecture.layout.continuous_outputs)
        padded_count = round_up_to_multiple(continuous_count, INPUT_ALIGNMENT)
        critics = [CriticCache.allocate(architecture.critic, 1) for _ in range(CRITIC_COUNT)]
        return cls(
            actor=ActorCache.allocate(architecture.actor, GROUP_COUNT),
            critics=tuple(critics),
            inputs=_allocate_critic_inputs(architecture.critic.input_count),
            options=allocate_lanes(option_count),
            masks=allocate_lanes(option_count),
            noise=allocate_lanes(continuous_count),
            q_values=allocate_lanes(CRITIC_COUNT),
            q_weights=allocate_lanes(CRITIC_COUNT),
            action_gradients=allocate_lanes(CRITIC_COUNT, padded_count),
            option_values=allocate_lanes(option_count),
            discounts=allocate_lanes(),
        )


def create_actor_shape(
    config: Config, *, observation_size: int, hidden_count: int, output_count: int
) -> ActorShape:
    """Add the padding. There are no hidden units if `config` forbids new nodes."""
    hidden_count = hidden_count if config.add_node_rate else 0
    activations = [get_activation_code(name) for name in config.critic_activations]
    return ActorShape(
        observation_size=observation_size,
        input_count=round_up_to_multiple(observation_size + 1, INPUT_ALIGNMENT),
        hidden_count=hidden_count,
        output_count=round_up_to_multiple(output_count, LANES),
        has_biases=config.biases,
        activations=np.resize(np.array(activations, np.uint32), hidden_count),
    )


def select_critic_size(spec: PolicySpec) -> CriticSize:
    input_count = len(spec.mean) + np.count_nonzero(spec.heads["options"] == 0)
    return SMALL_CRITIC if input_count <= MAX_SMALL_CRITIC_INPUTS else LARGE_CRITIC


def _allocate_critic_inputs(*shape: int) -> np.ndarray:
    inputs = allocate_lanes(*shape)
    inputs[..., -1, :] = 1  # The bias input.
    return inputs
