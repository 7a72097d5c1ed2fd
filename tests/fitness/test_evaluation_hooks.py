"""The evaluation hooks must not change which policy is optimal."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from toy_envs import ToyEnv

from neat_gym import Config, NeatAgent
from neat_gym.config import HOOK_SETTINGS
from neat_gym.fitness.early_truncation import EarlyTruncation
from neat_gym.fitness.hook_selection import create_hooks
from neat_gym.fitness.racing import Racing
from neat_gym.fitness.survival_bonus import SurvivalBonusSubtraction, estimate_survival_bonus
from neat_gym.fitness.tie_breaking import ExplorationTieBreak, break_ties_by_exploration
from neat_gym.fitness.warm_up import NormalizerWarmUp
from neat_gym.rollout.requests import RolloutResult


def train_agent(env, seed=0, **limits):
    return NeatAgent(env, seed=seed, workers=1, critic=False).learn(**limits)


@pytest.mark.parametrize(
    ("first_rewards", "returns", "expected"),
    [
        ([1, 1, 1], [5, 6, 14], 0.99),  # In most episodes, penalties hide the bonus.
        ([9, 9, 9], [-80, -70, 5], 0.495),
        ([9, 9, 9], [-80, -70, -60], 0),
        ([np.nan, 2, 2], [np.nan, 30, np.nan], 1.98),
        ([1, 1, 1], [np.nan] * 3, 0),
    ],
)
def test_the_survival_bonus_is_the_first_reward_bounded_by_the_best_mean_reward(
    first_rewards, returns, expected
):
    result = RolloutResult(
        cutoff_returns=np.array([first_rewards, returns], float).T[:, None],
        lengths=np.full((3, 1), 10),
        observation_moments=np.zeros((3, 2, 1)),
    )
    assert estimate_survival_bonus(result) == pytest.approx(expected)


def test_a_long_episode_beats_a_short_one_with_a_higher_mean_reward():
    class Road(ToyEnv):
        """A first action of 1 doubles the reward, but terminates the episode after 5 steps."""

        length = 10**9

        def step(self, action):
            if self.step_count == 0:
                self.is_fast = bool(action)
            observation, *_ = super().step(action)
            reward = 1.0 if self.is_fast or self.step_count == 1 else 0.5
            return observation, reward, self.is_fast and self.step_count == 5, False, {}

    agent = NeatAgent(Road, seed=0, workers=1, max_episode_steps=40, critic=False)
    agent.learn(generations=100)
    assert agent.history[-1].mean > 17
    assert agent.evaluate().mean > 19


@pytest.mark.parametrize("seed", range(2))
def test_shaping_does_not_reward_termination_in_an_env_that_truncates_itself(seed):
    class OptionalTermination(ToyEnv):
        """The first reward is slightly above the others, and the second action can terminate."""

        action_space = Box(-1, 1, (2,))

        def step(self, action):
            base_reward = 1.8 if self.step_count else 2.0
            reward = base_reward - 0.2 * abs(action[0] - self.observation[0])
            observation, *_ = super().step(action)
            return observation, reward, bool(action[1] > 0.3), self.step_count >= 150, {}

    assert train_agent(OptionalTermination, seed, target=262).stop_reason == "solved"


@pytest.mark.parametrize("seed", range(2))
def test_a_long_episode_that_needs_training_beats_an_easy_short_one(seed):
    class Race(ToyEnv):
        """A sprint returns 30 in 10 steps. A walk returns up to 100, depending on its accuracy."""

        action_space = Box(-1, 1, (2,))
        length = 10**9

        def step(self, action):
            if self.step_count == 0:
                self.is_sprint = action[1] > 0
            reward = 3.0 if self.is_sprint else 1 - 0.5 * abs(action[0] - self.observation[0])
            observation, *_ = super().step(action)
            return (
                observation,
                reward,
                self.step_count >= (10 if self.is_sprint else 100),
                False,
                {},
            )

    assert train_agent(Race, seed, target=97).stop_reason == "solved"


def test_early_truncation_does_not_hide_a_delayed_reward():
    class DelayedReward(ToyEnv):
        """An action gives its value at once, and costs twice as much in the last quarter."""

        action_space = Box(0, 1, (1,))
        length = 400

        def compute_reward(self, action):
            if self.step_count == 0:
                self.consumed_fraction = 0
            if self.step_count >= 300:
                return 6 * (1 - self.consumed_fraction)
            self.consumed_fraction += action[0] / 300
            return action[0]

    assert train_agent(DelayedReward, target=590).stop_reason == "solved"


def test_a_rare_large_reward_beats_a_small_constant_one():
    class RareReward(ToyEnv):
        observation_space = Discrete(1)
        length = 300

        def sample_observation(self):
            return 0

        def compute_reward(self, action):
            if not action:
                return 0.03
            return 20.0 if self.np_random.random() < 0.01 else 0.0

    assert train_agent(RareReward, generations=20).predict(0)[0] == 1


def test_the_exploration_bonus_only_breaks_ties_even_with_tiny_rewards():
    fitness = np.array([-2e-15, -1e-15, -1e-15])
    result = RolloutResult(
        cutoff_returns=fitness.reshape(3, 1, 1),
        lengths=np.ones((3, 1), int),
        observation_moments=np.array([[[0.0], [9.0]], [[0.0], [1.0]], [[0.0], [4.0]]]),
    )
    assert break_ties_by_exploration(fitness, result, np.ones(1)).argsort().tolist() == [0, 1, 2]


def test_a_run_does_not_stall_before_its_population_has_grown():
    class ConstantReward(ToyEnv):
        length = 1

        def compute_reward(self, action):
            return 1.0

    agent = train_agent(ConstantReward)
    assert agent.stop_reason == "stalled"
    assert agent.history[-1].population >= 8 * agent.history[0].population


def test_hooks_run_in_the_declared_order_and_unsupported_ones_are_left_out():
    def get_hook_classes(*unsupported_settings):
        hooks = create_hooks(Config(), unsupported_settings, is_deterministic=False)
        return [type(hook) for hook in hooks]

    expected = [
        NormalizerWarmUp,
        EarlyTruncation,
        Racing,
        ExplorationTieBreak,
        SurvivalBonusSubtraction,
    ]
    assert get_hook_classes() == expected
    for index, name in enumerate(HOOK_SETTINGS):
        assert get_hook_classes(name) == expected[:index] + expected[index + 1 :]
