"""Teams are declared or inferred from equal rewards. Training keeps verifying inferred teams."""

import numpy as np
import pytest
from gymnasium.spaces import Discrete
from strategic_games import OBSERVATION, PublicGoodsGame
from toy_games import CoordinationGame, SimultaneousGame

from neat_gym import Config, NeatAgent
from neat_gym.envs.multiagent.single_agent import SingleAgentEnv
from neat_gym.envs.multiagent.structure import GameStructure
from neat_gym.games import tournament

SMALL_RUN = {"seed": 0, "episodes": 1, "population_size": 8}


class ZeroRewardGame(SimultaneousGame):
    possible_agents = ("red_0", "red_1", "blue_0", "blue_1")

    def compute_rewards(self, actions):
        return {}


class DelayedDilemma(SimultaneousGame):
    """Rewards are equal, except that 14 steps of action 1 gain 20, and cost the other player 30."""

    shared_action_space = Discrete(2)
    length = 14

    def compute_rewards(self, actions):
        if self.step_index == 0:
            self.defectors = set(actions)
        self.defectors = {name for name in self.defectors if actions[name] == 1}
        rewards = dict.fromkeys(actions, self.signs[0] / 100)
        if self.step_index == self.length - 1:
            for defector in self.defectors:
                rewards[defector] += 20
                rewards["b" if defector == "a" else "a"] -= 30
        return rewards


@pytest.mark.parametrize(
    ("game_class", "teams", "expected"),
    [
        (PublicGoodsGame, "auto", ()),
        (PublicGoodsGame, "correlated", (PublicGoodsGame.possible_agents,)),
        (PublicGoodsGame, [["farmer_0", "farmer_1"]], (("farmer_0", "farmer_1"),)),
        (ZeroRewardGame, "auto", ()),
        (CoordinationGame, "auto", (CoordinationGame.possible_agents,)),
        (DelayedDilemma, "auto", (("a", "b"),)),
    ],
)
def test_teams_come_from_equal_rewards_or_the_setting(game_class, teams, expected):
    structure = GameStructure.from_env(SingleAgentEnv(game_class()), Config(teams=teams))
    assert structure.teams == expected


def test_correlated_players_free_ride_and_the_warning_names_the_setting():
    agent = NeatAgent.selfplay(PublicGoodsGame, workers=1, **SMALL_RUN)
    with pytest.warns(UserWarning, match=r"set teams=\[\['farmer_0', 'farmer_1', "):
        agent.learn(generations=2)
    assert agent.predict(OBSERVATION)[0] == 0


def test_declared_team_shares_rewards_that_differ():
    teams = [PublicGoodsGame.possible_agents]
    agent = NeatAgent.selfplay(PublicGoodsGame, workers=1, teams=teams, **SMALL_RUN)
    assert agent.learn(generations=2).evaluate(4).mean == pytest.approx(6.2)
    # In a tournament, the champion controls the whole team, and gets the same return.
    standings = tournament({"team": agent, "random": "random"}, PublicGoodsGame, matches=2)
    assert standings.payoffs[standings.names.index("team"), standings.names.index("random")] > 6


@pytest.mark.parametrize("workers", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_inferred_team_is_dropped_once_its_rewards_differ(tmp_path, workers):
    agent = NeatAgent.selfplay(DelayedDilemma, workers=workers, run_dir=tmp_path, **SMALL_RUN)
    with pytest.warns(UserWarning, match="a team"):
        agent.learn(generations=4)
    expected = agent.evaluate(5).returns
    assert np.mean(expected) == pytest.approx(20, abs=0.2)
    assert NeatAgent.load(tmp_path, DelayedDilemma, workers=1).evaluate(5).returns == expected
    assert NeatAgent.resume(tmp_path, DelayedDilemma, workers=1).evaluate(5).returns == expected
