"""A discrete action is also tried as an ordered quantity."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from toy_envs import AnySpaceEnv

from neat_gym import NeatAgent
from neat_gym.evolution.mutation import Mutator
from neat_gym.evolution.restarts import restart_genomes
from neat_gym.nn.genomes import FIXED, QUANTITY
from neat_gym.nn.invariants import check_genomes


class LevelEnv(gym.Env):
    """The best of 21 levels is proportional to the observation."""

    observation_space = Box(0, 1, (1,))
    action_space = Discrete(21)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.values = self.np_random.random((21, 1), np.float32)
        self.step_index = 0
        return self.values[0], {}

    def step(self, action):
        reward = self.compute_reward(action, float(self.values[self.step_index, 0]))
        self.step_index += 1
        return self.values[self.step_index], reward / 20, False, self.step_index == 20, {}

    def compute_reward(self, action, value):
        return -abs(action - 20 * value)


class UnorderedEnv(LevelEnv):
    """Three options are right, in an order that no monotonic function gives."""

    action_space = Discrete(6)

    def compute_reward(self, action, value):
        return float(action == (2, 5, 0)[int(3 * value)])


def has_quantity(network):
    return any(node.role == "quantity" for node in network.nodes)


def test_ordered_levels_are_learnt_with_one_weight_and_survive_resuming(tmp_path):
    NeatAgent(LevelEnv, seed=0, workers=1, critic=False, run_dir=tmp_path).learn(generations=5)
    agent = NeatAgent.resume(tmp_path, LevelEnv, workers=1).learn(generations=35)
    assert has_quantity(agent.champion)
    assert agent.evaluate(20).mean > -0.5
    mask = np.isin(np.arange(21), [3, 12])
    assert agent.predict(np.float32([0.5]), action_masks=mask)[0] == 12


def test_unordered_options_are_still_learnt():
    agent = NeatAgent(UnorderedEnv, seed=0, workers=1, critic=False).learn(generations=90)
    assert agent.evaluate(20).mean > 0.85


@pytest.mark.parametrize(
    ("action_space", "settings", "quantity_count"),
    [
        (Discrete(4), {}, 0),
        (Discrete(5), {"preset": "paper"}, 0),
        (MultiDiscrete([7, 2, 9]), {}, 2),
        (Dict(a=Box(-1, 1, (2,)), b=Discrete(6, start=-3)), {"biases": False}, 1),
    ],
)
def test_half_of_the_first_generation_has_quantities(action_space, settings, quantity_count):
    env = AnySpaceEnv(Box(-1, 1, (2,)), action_space)
    population = NeatAgent(env, seed=0, population_size=10, **settings).population
    counts = [sum(node.role == "quantity" for node in network.nodes) for network in population]
    assert counts == [0] * 5 + [quantity_count] * 5


@pytest.mark.parametrize("mutation_unit", ["genome", "gene"])
def test_no_operator_changes_the_decoding(mutation_unit):
    rates = ["add_link", "add_node", "delete_link", "delete_node", "toggle", "activation"]
    agent = NeatAgent(
        LevelEnv,
        seed=0,
        recurrent=True,
        mutation_unit=mutation_unit,
        activations=["tanh", "relu"],
        **{f"{name}_rate": 0.5 for name in rates},
    )
    state = agent._run.state.generation
    rng = np.random.default_rng(0)
    mutator = Mutator(agent.config, state.innovations, rng)
    indices = np.arange(len(state.genomes))
    original = state.genomes.get_genes(indices[-1]).copy()
    genomes = state.genomes
    for _ in range(10):
        genomes = mutator.cross_parents(genomes, indices, rng.permutation(indices))
        genomes = restart_genomes(mutator.mutate(genomes), mutator)
    check_genomes(genomes, recurrent=True)
    genes = genomes.get_genes(indices[-1])
    feeds_output = genes["target"] <= 21
    assert genes[feeds_output].tolist() == original[original["role"] == FIXED].tolist()
    assert genes["activation"][genes["role"] == QUANTITY].tolist() == [0]
