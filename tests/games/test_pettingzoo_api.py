"""PettingZoo envs that leave out optional parts of its API, and masks that allow nothing."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from pettingzoo import AECEnv, ParallelEnv
from toy_games import RockPaperScissors, SimultaneousGame

from neat_gym import NeatAgent, NeatGymError
from neat_gym.envs.multiagent.players import RandomPlayer
from neat_gym.envs.multiagent.single_agent import SingleAgentEnv, play_match
from neat_gym.games import terminal
from neat_gym.games.env import GameEnv


class RewardReportingGame(AECEnv):
    """Each of 6 moves gives its player 1 and the other 10. It has no metadata or render_mode."""

    possible_agents = ("a", "b")

    def __init__(self, style):
        self.style = style

    def observation_space(self, agent):
        return Discrete(1)

    def action_space(self, agent):
        return Discrete(2)

    def observe(self, agent):
        return 0

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        self.agent_selection = "a"
        self.move_count = 0
        self.rewards = dict.fromkeys(self.agents, 0)
        self._cumulative_rewards = dict.fromkeys(self.agents, 0)
        self.terminations = dict.fromkeys(self.agents, False)
        self.truncations = dict.fromkeys(self.agents, False)
        self.infos = {agent: {} for agent in self.agents}

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover]:
            self._was_dead_step(action)
            return
        self.move_count += 1
        self.agent_selection = "b" if mover == "a" else "a"
        self.terminations = dict.fromkeys(self.agents, self.move_count == 6)
        self.rewards = {mover: 1, self.agent_selection: 10}
        if self.style != "running total":
            self._cumulative_rewards[mover] = 0
        if self.style != "rewards only":
            self._accumulate_rewards()
        if self.style == "last only" or (self.style == "final in last" and self.move_count == 6):
            self._clear_rewards()


class CustomLastGame(RewardReportingGame):
    """Only its override of `last` reports the rewards."""

    def last(self, observe=True):
        observation, reward, *others = super().last(observe)
        return observation, 2 * reward, *others


@pytest.mark.parametrize(
    ("game", "expected"),
    [
        *(
            (RewardReportingGame(style), 33)
            for style in ("both", "last only", "final in last", "rewards only", "running total")
        ),
        (CustomLastGame("last only"), 66),
    ],
)
def test_every_reward_counts_once_in_any_reporting_style(game, expected):
    env = SingleAgentEnv(game)
    for seed in range(2):
        assert play_match(env, env.opponent, env.opponent, seed=seed) == (expected, expected)


def create_incomplete_game(*omitted_names):
    attributes = {**vars(SimultaneousGame), **vars(RockPaperScissors)}
    remaining = {name: value for name, value in attributes.items() if name not in omitted_names}
    return type("IncompleteGame", (ParallelEnv,), remaining)()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "game",
    [
        create_incomplete_game("metadata"),
        create_incomplete_game("render_mode"),
        RewardReportingGame("both"),
    ],
)
def test_metadata_and_render_mode_are_optional(game):
    agent = NeatAgent.selfplay(game, seed=0, workers=1, episodes=1, population_size=4)
    assert np.isfinite(agent.learn(generations=1).evaluate(2).mean)


def test_missing_possible_agents_raises():
    with pytest.raises(NeatGymError, match="IncompleteGame has no possible_agents"):
        NeatAgent.selfplay(create_incomplete_game("possible_agents"), workers=1)


class ZeroMaskGame(RockPaperScissors):
    """No action is allowed, and any but the first raises."""

    shared_action_space = Discrete(3, start=5)

    def reset(self, seed=None, options=None):
        observations, _ = super().reset(seed)
        return observations, {name: {"action_mask": np.zeros(3, np.int8)} for name in self.agents}

    def compute_rewards(self, actions):
        assert actions == {"a": 5, "b": 5}
        return {}


def test_every_player_takes_the_first_action_under_an_all_zero_mask(capsys):
    agent = NeatAgent.selfplay(ZeroMaskGame, seed=0, workers=1, episodes=1).learn(generations=1)
    assert agent.predict(np.zeros(2), action_masks=np.zeros(3))[0] == 5
    env = GameEnv(ZeroMaskGame())
    terminal.play_in_terminal(env, "random", seat="a", seed=0, read_input=lambda prompt: "1")
    assert "A draw: 0 to 0. That was 1 match against random." in capsys.readouterr().out


def test_random_player_treats_placeholder_bounds_as_infinite():
    def sample_action(bound):
        space = gym.spaces.Dict(force=Box(-bound, bound, (3,)), gear=Discrete(3))
        return (
            RandomPlayer(space).start_match(np.random.default_rng(0))(None, None)["force"].tolist()
        )

    assert sample_action(1e10) == sample_action(np.inf)


class AlternatingMaskEnv(gym.Env):
    """Odd steps allow no action. The reward is the action."""

    action_space = Discrete(2)

    def __init__(self, is_tabular):
        self.observation_space = Discrete(2) if is_tabular else Box(0, 1, ())

    def reset(self, *, seed=None, options=None):
        self.step_count = 0
        return 0, {"action_mask": np.ones(2, np.int8)}

    def step(self, action):
        assert action == 0 or self.step_count % 2 == 0
        self.step_count += 1
        parity = self.step_count % 2
        info = {"action_mask": np.full(2, 1 - parity, np.int8)}
        return parity, float(action), self.step_count == 10, False, info


@pytest.mark.parametrize("is_tabular", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_critic_learns_despite_all_zero_masks(is_tabular):
    env = AlternatingMaskEnv(is_tabular)
    agent = NeatAgent(env, seed=0, workers=1, critic=True).learn(generations=3)
    learner_returns = [row.learner for row in agent.history if row.learner is not None]
    assert learner_returns[-1] > 4
    assert agent.evaluate(2).mean == 5
