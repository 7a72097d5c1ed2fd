"""Limits inside a generation, and episodes that end late or never."""

import time

import gymnasium as gym
import numpy as np
import pytest
from toy_envs import ComparisonEnv, ToyEnv

from neat_gym import NeatAgent, record_demonstrations
from neat_gym.training.callbacks import progress


class DelayedRewardEnv(ToyEnv):
    """Action 1 costs 1, and the last step rewards each use of it with 2."""

    length = 12_000

    def sample_observation(self):
        return np.zeros(2, np.float32)

    def compute_reward(self, action):
        self.investment = int(action) + (self.investment if self.step_count else 0)
        payout = 2.0 * self.investment if self.step_count == self.length - 1 else 0.0
        return payout - action


class EndlessUntilCorrectEnv(ToyEnv):
    """Ends after five correct actions. A wrong action changes nothing, so it repeats forever."""

    def step(self, action):
        is_correct = action == (self.observation[0] > 0)
        if is_correct:
            self.step_count += 1
            self.observation = self.sample_observation()
        return self.observation, float(is_correct), bool(self.step_count == 5), False, {}


class SlowEnv(ComparisonEnv):
    length = 10_000

    def compute_reward(self, action):
        time.sleep(1e-3)
        return 0.0


@pytest.mark.parametrize("settings", [{}, {"episodes": 1}])
def test_episode_that_ends_late_is_played_to_its_end(settings, tmp_path):
    agent = NeatAgent(DelayedRewardEnv, seed=0, workers=1, population_size=4, **settings).learn(
        generations=1
    )
    agent.save(tmp_path / "champion.json")
    assert agent.history[-1].validated == 12_000
    assert NeatAgent.load(tmp_path, DelayedRewardEnv, workers=1).evaluate(2).returns == [12_000] * 2


def test_demonstrations_are_whole_unless_they_never_end(monkeypatch):
    monkeypatch.setattr("neat_gym.training.demonstrations.MAX_EPISODE_STEPS", 15_000)
    assert len(record_demonstrations(DelayedRewardEnv, lambda _: 1, 1).actions) == 12_000
    assert (
        len(
            record_demonstrations(
                EndlessUntilCorrectEnv, lambda observation: int(observation[0] <= 0), 2
            ).actions
        )
        == 20_000
    )


def test_episodes_that_never_end_leave_the_budget_for_learning():
    agent = NeatAgent(EndlessUntilCorrectEnv, seed=0, workers=1).learn(30_000, target=None)
    assert agent.generation > 8
    assert agent.num_timesteps <= 36_000
    assert agent.evaluate(10).mean > 3.5


@pytest.mark.parametrize(
    ("env", "workers"),
    [
        ("Pendulum-v1", 2),
        (gym.wrappers.TimeLimit(DelayedRewardEnv(), 9000), 1),
        (DelayedRewardEnv, 2),
    ],
)
@pytest.mark.slow
def test_step_limit_holds_inside_a_generation(env, workers):
    agent = NeatAgent(
        env, workers=workers, population_size=3000, episodes=2, max_episode_steps=9000
    )
    with pytest.warns(UserWarning, match="best genome so far"):
        agent.learn(60_000)
    assert agent.stop_reason == "timesteps"
    assert 60_000 < agent.num_timesteps < 102_000


@pytest.mark.parametrize("workers", [1, 2])
def test_time_limit_holds_and_progress_shows_inside_a_generation(workers, capsys, monkeypatch):
    monkeypatch.setattr(progress, "LINE_INTERVAL", 0.2)
    agent = NeatAgent(SlowEnv, workers=workers, max_episode_steps=10_000, episode_cuts=False)
    with pytest.warns(UserWarning, match="nothing was learnt"):
        agent.learn(time_limit=0.1, progress_bar=True)
    assert agent.stop_reason == "time_limit"
    assert agent.num_timesteps < 10_000
    assert "Playing the next generation" in capsys.readouterr().err
