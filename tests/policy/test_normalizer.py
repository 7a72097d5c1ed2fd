"""The running statistics of the observations, and their robustness to outliers."""

import numpy as np
import pytest
from gymnasium.spaces import Box
from toy_envs import ToyEnv

from neat_gym import NeatAgent
from neat_gym.policy.normalizer import Normalizer


def compute_moments(normalizer, batch):
    offsets = batch - normalizer.mean
    return [offsets.sum(axis=0), (offsets**2).sum(axis=0)]


def merge_batch(normalizer, batch):
    return normalizer.merge_moments(
        moments=np.array([compute_moments(normalizer, batch)]),
        counts=np.array([len(batch)]),
        is_normalized=np.ones(batch.shape[1], bool),
        sample_observations=batch.copy,
    )


def test_statistics_match_numpy_and_ignore_non_finite_groups():
    batches = np.random.default_rng(0).normal([1e6, -2, 3, 7], [1, 1e-4, 0, 1], (5, 20, 4))
    normalizer = Normalizer.from_input_count(4)
    for batch in batches:
        normalizer = normalizer.merge_moments(
            moments=np.array([compute_moments(normalizer, batch), np.full((2, 4), np.inf)]),
            counts=np.array([20, 9]),
            is_normalized=np.array([True, True, True, False]),
            sample_observations=batch.copy,
        )
    observations = batches.reshape(-1, 4)
    assert normalizer.mean == pytest.approx([*observations.mean(axis=0)[:3], 0])
    assert normalizer.scale == pytest.approx([*1 / observations.std(axis=0)[:2], 1, 1], rel=1e-3)


@pytest.mark.parametrize(("outlier_count", "first_outlier_batch"), [(1, 1), (50, 0)])
def test_outliers_are_ignored_but_a_change_of_scale_is_not(outlier_count, first_outlier_batch):
    rng = np.random.default_rng(0)
    normalizer = Normalizer.from_input_count(2)
    for batch_index in range(20):
        batch = rng.normal(0, [1, 1 if batch_index < 10 else 1000], (1000, 2))
        if batch_index >= first_outlier_batch:
            batch[:outlier_count, 0] = 9999
        normalizer = merge_batch(normalizer, batch)
    assert 1 / normalizer.scale == pytest.approx([1, 707], rel=0.4)
    assert abs(normalizer.mean[0]) < 0.2


def test_a_nearly_constant_input_loses_its_outliers_and_keeps_its_variance():
    rng = np.random.default_rng(0)
    batch = np.where(rng.random((2000, 2)) < [0.15, 0.02], rng.random((2000, 2)), 1.0)
    expected_std = batch.std(axis=0)
    batch[:4, 0] = 9999
    normalizer = merge_batch(Normalizer.from_input_count(2), batch)
    assert 1 / normalizer.scale == pytest.approx(expected_std, rel=0.3)


def test_an_agent_learns_from_observations_of_any_scale():
    class ExtremeScaleEnv(ToyEnv):
        observation_space = Box(-np.inf, np.inf, (2,), np.float64)

        def sample_observation(self):
            return self.np_random.normal([5e4, 0], [0.01, 1e5])

        def compute_reward(self, action):
            return float(action == (self.observation[0] > 5e4))

    agent = NeatAgent(ExtremeScaleEnv, seed=0, workers=1).learn(generations=25, target=4.7)
    assert agent.evaluate().mean > 4.5
