"""Recordings hold the values that the env returned, whatever dtype its space declares."""

from collections import deque, namedtuple

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from rollout_fixtures import create_request, open_runner

from neat_gym import NeatAgent, record_demonstrations
from neat_gym.policy.spaces import to_space_spec
from neat_gym.rollout.backends.step_tables import decode_rows

Position = namedtuple("Position", "coordinates")
MISDECLARED_VALUES = [
    (np.int32, [0.25, 0.75, -0.5]),
    (np.uint8, [-1, 300, 2]),
    (bool, [0, 2, 3]),
    (np.float16, [0.1, 70_000.0, 0.3]),
]


class SequenceEnv(gym.Env):
    """Returns `values` in order, and reuses the containers in its info."""

    action_space = Discrete(2)

    def __init__(self, dtype, values):
        self.observation_space = Box(0, 1, (1,), dtype)
        self.values = values

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.index = 0
        self.info = {"visited": set(), "recent": deque(), "position": Position(np.zeros(1))}
        return np.array(self.values[:1]), {}

    def step(self, action):
        self.index += 1
        self.info["visited"].add(self.index)
        self.info["recent"].append(self.index)
        self.info["position"].coordinates[0] = self.index
        is_last = self.index == len(self.values) - 1
        return np.array([self.values[self.index]]), 0.0, False, is_last, self.info


def collect_episodes(env):
    episodes = []

    def compute_fitness(episode):
        episodes.append(episode)
        return 0.0

    agent = NeatAgent(env, seed=0, workers=1, population_size=4, fitness=compute_fitness)
    agent.learn(generations=1)
    return episodes


@pytest.mark.parametrize(("dtype", "values"), MISDECLARED_VALUES)
def test_fitness_function_gets_the_returned_observations(dtype, values):
    assert collect_episodes(SequenceEnv(dtype, values))[0].observations.ravel().tolist() == values


@pytest.mark.parametrize(("dtype", "values"), MISDECLARED_VALUES)
def test_demonstrations_and_trajectories_keep_the_returned_observations(dtype, values):
    env = SequenceEnv(dtype, values)
    demonstrations = record_demonstrations(env, lambda observation: 0, episodes=1)
    assert demonstrations.observations.ravel().tolist() == values[:-1]

    with open_runner(env) as runner:
        request = create_request(runner, network_count=1, seeds=[0], record_every=1)
        (trajectory,) = runner.run_episodes(request).sorted_trajectories
    assert trajectory.observations.ravel() == pytest.approx(values)


@pytest.mark.parametrize(("dtype", "values"), MISDECLARED_VALUES)
def test_step_tables_cast_only_without_loss(dtype, values):
    leaf_space = Box(0, 1, (1,), dtype)
    space = to_space_spec(Dict(a=leaf_space, b=leaf_space), "observation")
    observations = decode_rows(space, np.column_stack([values, np.ones(3)]))
    assert [observation["a"].item() for observation in observations] == values
    assert observations[0]["b"].dtype == dtype


def test_infos_keep_the_contents_of_their_step():
    first_info = collect_episodes(SequenceEnv(np.float64, [0.0, 0.5, 1.0]))[0].infos[0]
    assert first_info == {"visited": {1}, "recent": deque([1]), "position": Position(1)}
