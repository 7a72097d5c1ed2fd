"""The distribution of the actions that a `NoisyActor` samples."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from toy_envs import AnySpaceEnv

from neat_gym import Config, NeatAgent
from neat_gym.hybrid.critic.actor_genome import GenomeTemplate
from neat_gym.hybrid.critic.actor_network import get_actor_layer_starts
from neat_gym.hybrid.critic.buffers import Architecture
from neat_gym.nn.batch import build_network_batch
from neat_gym.nn.lanes import LANES
from neat_gym.policy.exploration import ExplorationConfig
from neat_gym.policy.noisy_actor import NoisyActor

SAMPLE_COUNT = 4000
SOFTMAX = ExplorationConfig(epsilon=0, temperature=1)


def create_actor(action_space, outputs, exploration=SOFTMAX):
    """Create a linear network whose outputs, and then its noise nodes, equal `outputs`."""
    agent = NeatAgent(AnySpaceEnv(Box(-1, 1, (2,)), action_space), population_size=2)
    spec = agent.saved_champion().policy.spec
    architecture = Architecture.from_policy_spec(spec, Config(add_node_rate=0))
    *_, row_count = get_actor_layer_starts(architecture.actor)
    weights = np.zeros((row_count, LANES))
    weights[-1, : len(outputs)] = outputs  # The biases.
    genome = GenomeTemplate.for_exploration(architecture).create_genome(weights)
    return NoisyActor(build_network_batch(genome), spec, exploration)


def sample_actions(action_space, outputs, exploration=SOFTMAX, mask=None):
    actor = create_actor(action_space, outputs, exploration)
    return np.array([sample_episode(actor, seed, 1, mask)[0] for seed in range(SAMPLE_COUNT)])


def sample_episode(actor, seed, step_count, mask=None):
    actor.seed_episode(seed)
    return np.array([actor.select_action(np.zeros(2), mask) for _ in range(step_count)])


def compute_frequencies(actions):
    return np.bincount(actions, minlength=3) / SAMPLE_COUNT


def test_a_discrete_action_follows_the_softmax_of_its_outputs():
    frequencies = compute_frequencies(sample_actions(Discrete(3), np.log([1, 2, 7])))
    assert frequencies == pytest.approx([0.1, 0.2, 0.7], abs=0.03)


def test_a_random_option_is_uniform_among_those_that_the_mask_allows():
    exploration = ExplorationConfig(epsilon=0.4, temperature=0)
    actions = sample_actions(Discrete(3), [0, 9, 1], exploration, mask=np.array([1, 0, 1]))
    assert compute_frequencies(actions) == pytest.approx([0.2, 0, 0.8], abs=0.03)


def test_bounded_actions_are_independent_squashed_gaussians_with_their_own_stds():
    actions = sample_actions(Box(2, 8, (2,)), [0.5, -1, -0.7, -0.2])
    samples = np.arctanh((actions - 5) / 3)
    assert samples.mean(axis=0) == pytest.approx([0.5, -1], abs=0.03)
    assert samples.std(axis=0) == pytest.approx(np.exp([-2, -2 + 3 * np.tanh(0.5)]), rel=0.05)
    assert abs(np.corrcoef(samples.T)[0, 1]) < 0.05


def test_an_unbounded_action_is_not_squashed():
    actions = sample_actions(Box(-np.inf, np.inf), [4, -0.7])
    assert (actions.mean(), actions.std()) == pytest.approx((4, np.exp(-2)), abs=0.01)


def test_an_integer_action_is_explored_even_when_its_std_is_small():
    actions = sample_actions(Box(0, 2, dtype=int), [0, -9])[:, 0]
    assert compute_frequencies(actions) == pytest.approx([0.077, 0.846, 0.077], abs=0.02)


def test_the_noise_is_a_function_of_the_seed():
    actor = create_actor(Box(-1, 1), [0, 0])
    first, repeated, other = (sample_episode(actor, seed, 10) for seed in (5, 5, 6))
    assert np.array_equal(first, repeated)
    assert (first != other).all()


def test_the_noise_is_correlated_over_time_in_half_of_the_episodes():
    actor = create_actor(Box(-np.inf, np.inf), [0, 0])
    episodes = [sample_episode(actor, seed, 400)[:, 0] for seed in range(60)]
    correlations = np.array([np.corrcoef(noise[1:], noise[:-1])[0, 1] for noise in episodes])
    assert ((abs(correlations) < 0.2) | (correlations > 0.4)).all()
    assert 20 < (correlations > 0.4).sum() < 40
