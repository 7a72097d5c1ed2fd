"""Code in a script reaches workers by value, with copies of the script's globals."""

import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = """
import functools
import sys

sys.path.append(sys.argv[1])
from toy_envs import ComparisonEnv

from neat_gym import NeatAgent

LOG = []


@functools.cache
def scale(reward):
    return 2 * reward


class LoggingEnv(ComparisonEnv):
    def compute_reward(self, action):
        LOG.append(action)
        return scale(super().compute_reward(action))


agent = NeatAgent(LoggingEnv, seed=0, workers=2, population_size=8, critic=False)
agent.learn(generations=2)
assert len(LOG) >= agent.num_timesteps, len(LOG)
"""


@pytest.mark.slow
def test_global_log_of_a_script_loses_no_steps_on_workers():
    command = [sys.executable, "-c", SCRIPT, str(Path(__file__).parents[1])]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    assert "keeps a record" in result.stderr
