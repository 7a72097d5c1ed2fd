"""Each slot of a vector env runs the episode that a single env would."""

from contextlib import closing
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorWrapper
from rollout_fixtures import create_request, open_runner
from toy_envs import SPACES, AnySpaceEnv, ComparisonEnv, MaskedEnv, RecallEnv, StepCounter

from neat_gym import NeatAgent


def run_request(env, return_cutoffs=(4, 30), recurrent=False):
    with open_runner(env) as runner:
        request = create_request(
            runner,
            network_count=8,
            seeds=range(5),
            return_cutoffs=return_cutoffs,
            record_every=3,
            recurrent=recurrent,
        )
        assert request.networks.get_recurrent_mask().any() == recurrent
        return runner.run_episodes(request, backend="reference")


def assert_same_result(actual, expected):
    for name in ("cutoff_returns", "lengths", "observation_moments"):
        np.testing.assert_allclose(getattr(actual, name), getattr(expected, name), atol=1e-9)
    np.testing.assert_equal(actual.trajectories, expected.trajectories)


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("vectorization_mode", ["sync", "async"])
def test_slots_run_the_episodes_of_a_single_env(vectorization_mode, mode):
    vector_env = gym.make_vec("CartPole-v1", 3, vectorization_mode, {"autoreset_mode": mode})
    with closing(vector_env):
        assert_same_result(run_request(vector_env), run_request("CartPole-v1"))


@pytest.mark.parametrize("space", SPACES[:-1], ids=str)  # Gymnasium cannot batch empty subspaces.
def test_every_space_gives_the_episodes_of_a_single_env(space):
    create_env = partial(AnySpaceEnv, space, space)
    assert_same_result(run_request(SyncVectorEnv([create_env] * 4)), run_request(create_env))


def test_slots_have_separate_hidden_states():
    actual = run_request(SyncVectorEnv([RecallEnv] * 4), recurrent=True)
    assert_same_result(actual, run_request(RecallEnv, recurrent=True))


@pytest.mark.parametrize("is_wrapped", [False, True])
@pytest.mark.parametrize("mask_source", ["info", "observation", "method"])
def test_masks_apply_in_every_slot(mask_source, is_wrapped):
    vector_env = SyncVectorEnv([partial(MaskedEnv, mask_source)] * 7)
    if is_wrapped:
        vector_env = VectorWrapper(vector_env)
    agent = NeatAgent(vector_env, seed=0, population_size=9)
    assert agent.learn(generations=2).evaluate(10).mean == 5


@pytest.mark.parametrize("return_cutoffs", [(5,), (1, 3)])
@pytest.mark.parametrize("mode", AutoresetMode)
def test_episodes_start_at_step_zero_without_partial_resets(mode, return_cutoffs):
    class StepIndexEnv(ComparisonEnv):
        def compute_reward(self, action):
            return 10.0**self.step_count

    vector_env = VectorWrapper(SyncVectorEnv([StepIndexEnv] * 4, autoreset_mode=mode))
    result = run_request(vector_env, return_cutoffs)
    assert (result.cutoff_returns == [int("1" * cutoff) for cutoff in return_cutoffs]).all()


def test_native_cartpole_is_solved_reproducibly(tmp_path):
    create_env = partial(gym.make_vec, "CartPole-v1", 32, "vector_entry_point")
    agent = NeatAgent(create_env, seed=0).learn(generations=50)
    assert agent.stop_reason == "solved"
    assert "a genome in each slot" in agent.rollout
    assert NeatAgent(create_env(), seed=0).learn(generations=50).history == agent.history
    agent.save(tmp_path / "champion.json")
    loaded_agent = NeatAgent.load(tmp_path / "champion.json", "CartPole-v1", workers=1)
    assert loaded_agent.evaluate(10).mean > 475


def test_steps_in_idle_slots_are_counted():
    vector_env = SyncVectorEnv(
        [lambda: StepCounter(ComparisonEnv())] * 6, autoreset_mode=AutoresetMode.SAME_STEP
    )
    agent = NeatAgent(vector_env, seed=0).learn(generations=3)
    assert agent.num_timesteps == sum(env.steps for env in vector_env.envs)


def test_env_that_ignores_seeds_trains_with_a_warning():
    class IgnoreSeed(VectorWrapper):
        def reset(self, *, seed=None, options=None):
            return self.env.reset(options=options)

    with pytest.warns(UserWarning, match="will not repeat"):
        agent = NeatAgent(IgnoreSeed(SyncVectorEnv([ComparisonEnv] * 16)), seed=0).learn(
            generations=20
        )
    assert agent.evaluate().mean > 4


def test_threshold_for_longer_episodes_is_no_target():
    vector_env = gym.make_vec("CartPole-v1", 2, "vector_entry_point", max_episode_steps=20)
    with open_runner(vector_env) as runner:
        assert runner.reward_threshold is None
