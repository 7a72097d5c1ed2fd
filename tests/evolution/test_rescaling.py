"""A change of the inputs' normalization does not change what a genome does."""

import gymnasium as gym
import numpy as np
import pytest
import reference
from gymnasium.spaces import Box
from hypothesis import given
from hypothesis import strategies as st

from neat_gym import NeatAgent, Population
from neat_gym.evolution.rescaling import InputChange, buffer_nonlinear_inputs, rescale_population
from neat_gym.evolution.weights import create_mean_genome
from neat_gym.fitness.best_states import BestStates
from neat_gym.network import Networks
from neat_gym.nn.invariants import check_genomes
from neat_gym.policy.normalizer import Normalizer
from neat_gym.rollout.requests import RolloutResult

INPUTS = np.random.default_rng(0).normal(size=(5, 3))
CHANGE = InputChange(factors=np.array([0.1, 1, 4]), shifts=np.array([1.0, -2, 0.5]))


def assert_compensated(old_genomes, new_genomes, change=CHANGE):
    expected = Networks(old_genomes).activate(change.factors * INPUTS + change.shifts)
    np.testing.assert_allclose(Networks(new_genomes).activate(INPUTS), expected, atol=2e-4)


@given(seed=st.integers(0, 1000), recurrent=st.booleans())
def test_sums_and_means_are_compensated_exactly(seed, recurrent):
    genomes, _ = reference.create_mutated_genomes(
        3, seed, activations=["tanh"], aggregations=["sum", "mean"], recurrent=recurrent
    )
    assert_compensated(genomes, CHANGE.compensate_genomes(genomes))


def test_a_change_of_scale_is_compensated_in_every_aggregation():
    genomes, _ = reference.create_mutated_genomes(
        9, activations=["tanh"], aggregations=["product", "max", "min"]
    )
    change = InputChange(CHANGE.factors, np.zeros(3))
    assert_compensated(genomes, change.compensate_genomes(genomes), change)


@given(seed=st.integers(0, 1000), recurrent=st.booleans())
def test_buffered_inputs_are_compensated_in_every_aggregation(seed, recurrent):
    genome, _ = reference.create_mutated_genomes(
        1, seed, activations=["tanh"], aggregations=["product", "max", "min"], recurrent=recurrent
    )
    buffered = buffer_nonlinear_inputs(genome)
    check_genomes(buffered, recurrent=recurrent)
    assert_compensated(genome, CHANGE.compensate_genomes(buffered))


def test_population_and_search_distributions_are_compensated():
    population = Population(3, 2, seed=0, population_size=60, species_target=3, toggle_rate=0.3)
    for _ in range(12):
        population.step(lambda networks: networks.genomes.sizes())
    config = population.config
    state = rescale_population(population.state, CHANGE, config)
    assert_compensated(population.state.genomes, state.genomes)
    for old, new in zip(population.state.species, state.species, strict=True):
        assert_compensated(create_mean_genome(old, config), create_mean_genome(new, config))


def test_only_inputs_that_vary_in_the_best_episodes_are_bounded():
    # The inputs: unstable, constant in each episode, and wider for the best genome.
    means = np.array([[1, 7, 0], [300, 7, 0], [-300, 7, 0]])
    variances = np.array([[0.01, 0, 9], [1e4, 0, 1], [1e4, 0, 1]])
    result = RolloutResult(
        cutoff_returns=np.reshape([-1.0, -50, -60], (3, 1, 1)),
        lengths=np.full((3, 1), 10),
        observation_moments=10.0 * np.stack([means, variances + means**2], axis=1),
    )
    best_states = BestStates.create_empty(3).add_generation(result, np.zeros(3))
    normalizer, _ = best_states.bound_normalizer(Normalizer(30, np.zeros(3), np.array([1e5, 4, 3])))
    assert normalizer.mean == pytest.approx([1, 0, 0])
    assert normalizer.variance == pytest.approx([0.04, 4, 3])


class UnstablePlant(gym.Env):
    """Without control, the state grows about 10,000-fold in an episode."""

    observation_space = Box(-np.inf, np.inf, (1,))
    action_space = Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = self.np_random.uniform(-0.1, 0.1)
        self.step_index = 0
        return np.float32([self.position]), {}

    def step(self, action):
        self.position += 0.25 * self.position + 0.3 * float(action[0])
        self.position += self.np_random.normal(0, 0.01)
        self.step_index += 1
        return np.float32([self.position]), -abs(self.position), False, self.step_index == 40, {}


@pytest.mark.slow
def test_the_scale_follows_the_states_of_good_genomes():
    results = []
    for seed in range(3):
        agent = NeatAgent(UnstablePlant, seed=seed, workers=1, critic=False).learn(generations=80)
        normalizer = agent._run.state.components["env_statistics"].normalizer
        results.append((agent.evaluate(20).mean, 1 / normalizer.scale[0]))
    score, std = np.median(results, axis=0)
    assert score > -2
    assert std < 20
