"""The static properties of an env, and the changes and violations that the monitor tracks."""

import gymnasium as gym
import pytest
from toy_envs import ComparisonEnv

from neat_gym.envs.info import EnvInfo
from neat_gym.envs.monitor import EnvChange, EnvMonitor
from neat_gym.envs.source.source import EnvSource


@pytest.mark.parametrize(
    ("create_env", "has_user_code", "is_customized"),
    [
        (lambda: gym.make("Pendulum-v1"), False, False),
        (lambda: gym.wrappers.ClipAction(gym.make("Pendulum-v1")), False, True),
        (ComparisonEnv, True, True),
    ],
)
def test_user_code_is_distinguished_from_library_wrappers(create_env, has_user_code, is_customized):
    info = EnvInfo.from_env(create_env())
    assert info.has_user_code == has_user_code
    assert info.is_customized == is_customized


def test_change_is_detected_with_its_scope_and_only_while_tracking(monkeypatch):
    monitor = EnvMonitor(EnvSource.from_env(ComparisonEnv))
    monitor.start_tracking()
    assert monitor.detect_change() is None
    monkeypatch.setattr(ComparisonEnv, "length", 7)
    assert monitor.detect_change() is EnvChange.SHARED
    monitor.source.env.length = 8
    assert monitor.detect_change() is EnvChange.INSTANCE
    monitor.stop_tracking()
    assert monitor.detect_change() is None


def test_threshold_applies_only_to_the_registered_horizon_and_until_it_is_violated():
    monitor = EnvMonitor(EnvSource.from_env("CartPole-v1"))
    thresholds = [monitor.get_reward_threshold(horizon) for horizon in (100, 500, 1000)]
    assert thresholds == [None, 475, None]
    monitor.violations = {"reward_threshold": "a wrapper changes its rewards"}
    assert monitor.get_reward_threshold(500) is None


def test_env_may_withdraw_its_determinism_during_an_episode():
    class RandomizingEnv(ComparisonEnv):
        deterministic = True

        def reset(self, **arguments):
            self.deterministic = False
            return super().reset(**arguments)

    monitor = EnvMonitor(EnvSource.from_env(RandomizingEnv))
    assert monitor.is_deterministic
    monitor.source.env.reset(seed=0)
    assert not monitor.is_deterministic
