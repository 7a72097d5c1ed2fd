import runpy
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import numpy as np
import pettingzoo
import pytest
from gymnasium.spaces import Box, Discrete
from pettingzoo.test import api_test
from self_play_helpers import InspectableAgent

from neat_gym import CompiledGame, EnvFailure, NeatAgent, NeatGymError
from neat_gym.games import ConnectFour, tournament
from neat_gym.games.connect_four.minimax import Minimax
from neat_gym.rollout.players import NetworkPlayer

KuhnPoker = runpy.run_path(str(Path(__file__).parents[2] / "envs" / "kuhn_poker.py"))["KuhnPoker"]


class Nim(CompiledGame):
    """Three players take 1 or 2 of 11 sticks. The others pay the player that takes the last."""

    observation_space = Box(0, 1, (12,))
    action_space = Discrete(2)
    players = 3
    sticks = 11

    def advance(self, action, rng):
        mover = self.player
        self.player = (mover + 1) % 3
        self.sticks -= 1 + action
        rewards = np.zeros(3)
        if self.sticks == 0:
            rewards[:] = -0.5
            rewards[mover] = 1
        return rewards, self.sticks == 0, False

    def observe(self, observation, player):
        observation[self.sticks] = 1

    def action_masks(self):
        return True, self.sticks > 1


def create_agent(game, episodes):
    return InspectableAgent.selfplay(
        game, seed=0, workers=1, episodes=episodes, weight_scale=2, initial_nodes=2
    )


@pytest.fixture(scope="module")
def nim_agent():
    return create_agent(Nim, episodes=2).learn(generations=1)


@pytest.fixture(scope="module")
def connect_four_path(tmp_path_factory):
    return tmp_path_factory.mktemp("connect_four") / "champion.json"


@pytest.fixture(scope="module")
def connect_four_agent(connect_four_path):
    """A trained agent. It is saved at once, since a test that changes its env affects the file."""
    agent = create_agent("connect-four", episodes=4).learn(generations=6)
    agent.save(connect_four_path)
    return agent


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("game_class", [KuhnPoker, Nim, ConnectFour])
def test_pettingzoo_api(game_class):
    api_test(game_class().env(), num_cycles=60)


def test_connect_four_rules_match_pettingzoo():
    env = ConnectFour().env()
    reference_env = pettingzoo.make("aec", "classic/connect_four-v3")
    rng = np.random.default_rng(0)
    for _ in range(30):
        env.reset()
        reference_env.reset()
        while not any(reference_env.terminations.values()):
            mask = reference_env.last()[0]["action_mask"]
            assert env.last(observe=False)[4]["action_mask"].tolist() == mask.tolist()
            move = rng.choice(np.flatnonzero(mask))
            env.step(move)
            reference_env.step(move)
        assert env.rewards == reference_env.rewards
        assert env.terminations == reference_env.terminations


@pytest.mark.parametrize("fixture_name", ["nim_agent", "connect_four_agent"])
def test_compiled_matches_equal_python_matches(fixture_name, request, monkeypatch):
    agent = request.getfixturevalue(fixture_name)
    env = agent.get_evaluator().runner.source.env.unwrapped
    champion = agent.get_policy()
    weights = np.random.default_rng(0).normal(size=(7, len(champion.genome.genes)))
    *policies, opponent_policy = (
        replace(champion, genome=champion.genome.with_weights(row)) for row in weights
    )
    opponent = NetworkPlayer(opponent_policy, env.opponent)
    observed_returns = set()
    for policy in policies:
        # A compiled match's seed selects the seat, and a Python match uses `env.seat`.
        for seed, seat in enumerate(env.agents):
            monkeypatch.setattr(env, "seat", seat)
            result = agent.play_matches(policy, opponent, [seed])
            expected = agent.play_matches(policy, opponent, [seed], backend="reference")
            assert result.returns.item() == expected.returns.item()
            assert result.lengths.item() == expected.lengths.item()
            observed_returns.add(result.returns.item())
    assert len(observed_returns) > 1


@pytest.mark.usefixtures("connect_four_agent")
def test_connect_four_is_learned_and_its_champion_loads(connect_four_path):
    loaded = NeatAgent.load(connect_four_path, workers=1)
    assert loaded.evaluate(40).mean > 0.5
    assert loaded.champion.n_inputs == 4


def test_minimax_searches_four_plies():
    game = ConnectFour().env()
    game.reset()
    # The second player must play next to these two discs, or three in a row have two open ends.
    for move in (2, 2, 3):
        game.step(move)
    observation = game.last()[0]
    rngs = map(np.random.default_rng, range(20))
    assert {Minimax().start_match(rng)(observation, None) for rng in rngs} == {1, 4}
    assert tournament(["minimax", "random"], "connect-four", matches=6).payoffs[0, 1] > 0.99


@pytest.mark.slow
def test_kuhn_poker_mixture_approaches_the_nash_equilibrium():
    agent = NeatAgent.selfplay(KuhnPoker, seed=1, workers=1).learn(generations=200)

    def estimate_bet_probability(observation):
        return agent.predict(np.tile(observation, (2000, 1)), deterministic=False)[0].mean()

    # The second player's equilibrium strategy is unique.
    jack_after_pass = [1, 0, 0, 1, 0, 0]
    queen_after_bet = [0, 1, 0, 1, 1, 0]
    king_after_bet = [0, 0, 1, 1, 1, 0]
    assert estimate_bet_probability(jack_after_pass) == pytest.approx(1 / 3, abs=0.12)
    assert estimate_bet_probability(queen_after_bet) == pytest.approx(1 / 3, abs=0.12)
    assert estimate_bet_probability(king_after_bet) == pytest.approx(1, abs=0.12)


def test_error_that_only_training_reaches_has_a_traceback():
    class RareErrorGame(Nim):
        cells = np.zeros(2)

        def advance(self, action, rng):
            self.cells[2 if rng.random() < 0.0005 else 0] = 1
            return Nim.advance(self, action, rng)

    with pytest.raises(EnvFailure, match=r"self\.cells\[2"):
        NeatAgent.selfplay(RareErrorGame, seed=0, workers=1).learn(generations=50)


def test_symmetry_indices_must_be_in_range():
    class InvalidSymmetryGame(Nim):
        afterstates = True
        symmetries = ((0, 12),)

    with pytest.raises(NeatGymError, match="from 0 to 11"):
        InvalidSymmetryGame().env()


def test_illegal_move_raises():
    env = gym.make("neat_gym/ConnectFour-v0", opponent=lambda observation: 0, seat="first")
    env.reset()
    for _ in range(3):
        env.step(0)
    with pytest.raises(NeatGymError, match="not legal"):
        env.step(0)
