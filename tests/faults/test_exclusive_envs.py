"""Envs whose constructor blocks while another instance is open."""

import threading

import filelock
import pytest
from toy_envs import ComparisonEnv

from neat_gym import NeatAgent

SETTINGS = {"seed": 0, "population_size": 8}


@pytest.fixture(autouse=True)
def _shorten_creation_timeout(monkeypatch):
    monkeypatch.setattr("neat_gym.envs.source.creation.MIN_CREATION_TIMEOUT", 0.3)


class ExclusiveEnv(ComparisonEnv):
    def __init__(self, lock_path):
        self.lock = filelock.FileLock(lock_path)
        self.lock.acquire()

    def close(self):
        self.lock.release()


def test_run_continues_in_this_process_if_a_worker_blocks_in_the_constructor(tmp_path):
    env_kwargs = {"lock_path": str(tmp_path / "env.lock")}
    agent = NeatAgent(ExclusiveEnv, workers=2, env_kwargs=env_kwargs, **SETTINGS)
    with pytest.warns(UserWarning, match="as if for a licence"):
        agent.learn(generations=3)
    assert (
        agent.history
        == NeatAgent(ComparisonEnv, workers=1, **SETTINGS).learn(generations=3).history
    )


def test_factory_that_blocks_on_its_second_call_is_not_called_again():
    lock = threading.Lock()
    agent = NeatAgent(lambda: lock.acquire() and ComparisonEnv(), workers=2, **SETTINGS).learn(
        generations=2
    )
    assert agent.generation == 2
    assert "one process" in agent.rollout
