"""A stored network keeps its image encoding, although a new run would choose another."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from pettingzoo import ParallelEnv
from toy_envs import AnySpaceEnv

from neat_gym import NeatAgent, NeatGymError
from neat_gym.policy import image_selection

IMAGE_SPACE = Box(0, 255, (6, 6), np.uint8)


class ImageGame(ParallelEnv):
    """Two roles play one simultaneous move."""

    metadata = {}  # noqa: RUF012
    possible_agents = ("hider", "seeker")
    render_mode = None

    def observation_space(self, agent):
        return IMAGE_SPACE

    def action_space(self, agent):
        return Discrete(2 if agent == "hider" else 3)

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        self.observations = dict.fromkeys(self.agents, np.eye(6, dtype=np.uint8))
        return self.observations, {agent: {} for agent in self.agents}

    def step(self, actions):
        self.agents = []
        reward = float(actions["hider"] == actions["seeker"])
        rewards = {"hider": -reward, "seeker": reward}
        terminations = dict.fromkeys(rewards, True)
        truncations = dict.fromkeys(rewards, False)
        infos = {agent: {} for agent in rewards}
        return self.observations, rewards, terminations, truncations, infos


@pytest.mark.parametrize("open_run", [NeatAgent.load, NeatAgent.resume])
def test_every_role_keeps_its_encoding(open_run, tmp_path, monkeypatch):
    settings = {"architecture": "convolution", "population_size": 4, "episodes": 1}
    with monkeypatch.context() as patch:
        patch.setattr(image_selection, "DEFAULT_CODE_COUNT", 2)
        agent = NeatAgent.selfplay(ImageGame, seed=0, workers=1, run_dir=tmp_path, **settings)
        agent.learn(generations=1)
    reopened = open_run(tmp_path, ImageGame, workers=1).learn(generations=1)
    policy = reopened.saved_champion().policy
    policy.check_invariants(recurrent=False)
    assert [member.policy.spec.image_spec.codes for member in policy.members] == [2, 2]


def test_champions_with_different_encodings_are_not_crossed(monkeypatch):
    env = AnySpaceEnv(IMAGE_SPACE)
    first = NeatAgent(env, seed=0)
    monkeypatch.setattr(image_selection, "DEFAULT_CODE_COUNT", 2)
    with pytest.raises(NeatGymError, match="encode the image differently"):
        NeatAgent(env, start_from=[first, NeatAgent(env, seed=0)])
