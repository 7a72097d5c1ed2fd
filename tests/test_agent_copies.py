"""Copying and pickling an agent."""

import copy
import pickle

import gymnasium as gym
import numpy as np
import pytest
from toy_envs import ComparisonEnv, TrackingEnv

from neat_gym import NeatAgent, NeatGymError


def copy_by_pickling(agent):
    return pickle.loads(pickle.dumps(agent))


@pytest.mark.parametrize("copy_agent", [copy.copy, copy.deepcopy, copy_by_pickling])
@pytest.mark.parametrize("env", ["CartPole-v1", lambda: ComparisonEnv(), TrackingEnv()])
def test_copy_continues_like_the_original(env, copy_agent):
    agent = NeatAgent(env, seed=0, workers=1).learn(generations=2, target=None)
    agent.evaluate(1)
    duplicate = copy_agent(agent).learn(generations=2, target=None)
    assert agent.generation == 2
    assert duplicate.history == agent.learn(generations=2, target=None).history
    assert duplicate.evaluate(3).returns == agent.evaluate(3).returns


def test_unused_replay_buffer_capacity_is_not_pickled():
    agent = NeatAgent(TrackingEnv, workers=1).learn(generations=1)
    assert len(pickle.dumps(agent)) < 1e6


def test_copy_predicts_even_if_its_env_cannot_be_copied():
    env = gym.wrappers.RecordEpisodeStatistics(ComparisonEnv())
    agent = NeatAgent(env, seed=0, workers=1).learn(generations=1)
    observation = np.float32([0.3, -0.2])
    expected = agent.predict(observation)
    duplicate = copy.deepcopy(agent)
    assert duplicate.predict(observation) == expected
    with pytest.raises(NeatGymError, match="cannot be rebuilt"):
        duplicate.evaluate()


@pytest.mark.parametrize("copy_agent", [copy.copy, copy.deepcopy])
def test_training_a_copy_leaves_the_original_and_its_directory_unchanged(copy_agent, tmp_path):
    agent = NeatAgent("Pendulum-v1", seed=0, workers=1, run_dir=tmp_path).learn(generations=2)
    checkpoint = (tmp_path / "checkpoint.msgpack").read_bytes()
    assert copy_agent(agent).learn(generations=2).generation == 4
    assert len(agent.history) == 2
    assert (tmp_path / "checkpoint.msgpack").read_bytes() == checkpoint
    assert agent.learn(generations=1).generation == 3


def test_shallow_copy_shares_an_env_that_cannot_be_copied():
    env = gym.wrappers.RecordEpisodeStatistics(ComparisonEnv())
    agent = NeatAgent(env, seed=0, workers=1).learn(generations=1)
    assert copy.copy(agent).evaluate(3).returns == list(env.return_queue)[-3:]
