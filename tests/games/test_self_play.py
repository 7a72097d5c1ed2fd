import gymnasium as gym
import numpy as np
import pettingzoo
import pytest
from gymnasium.utils.env_checker import check_env
from pettingzoo.test import api_test, parallel_api_test, seed_test
from pettingzoo.utils.conversions import aec_to_parallel
from self_play_helpers import InspectableAgent

from neat_gym import NeatAgent, NeatGymError
from neat_gym.games import DilemmaGame, TicTacToeGame, tournament

TICTACTOE_ID = "neat_gym/TicTacToe-v0"
DILEMMA_ID = "neat_gym/PrisonersDilemma-v0"


def negate_by_subclass(env_id, **env_kwargs):
    class NegatedRewardEnv(type(gym.make(env_id).unwrapped)):
        def step(self, action):
            observation, reward, *rest = super().step(action)
            return observation, -reward, *rest

    return NegatedRewardEnv(**env_kwargs)


def negate_by_wrapper(env_id, **env_kwargs):
    return gym.wrappers.TransformReward(gym.make(env_id, **env_kwargs), lambda reward: -reward)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "create_game", [TicTacToeGame, lambda: DilemmaGame(noise=0.2, end_chance=0.05)]
)
def test_pettingzoo_api(create_game):
    api_test(create_game())
    seed_test(create_game, num_cycles=50)
    if create_game().metadata["is_parallelizable"]:
        parallel_api_test(aec_to_parallel(create_game()), num_cycles=50)


@pytest.mark.parametrize("env_id", [TICTACTOE_ID, DILEMMA_ID])
def test_gymnasium_api_and_rendering(env_id):
    check_env(gym.make(env_id).unwrapped)
    env = gym.make(env_id, render_mode="rgb_array")
    _, info = env.reset(seed=0)
    initial_frame = env.render()
    env.step(int(np.argmax(info.get("action_mask", 0))))
    assert not np.array_equal(initial_frame, env.render())


@pytest.mark.parametrize(
    ("env_id", "env_kwargs", "max_steps", "min_return"),
    [
        (TICTACTOE_ID, {}, 60_000, 0.45),
        (DILEMMA_ID, {"opponent": "grudger", "turns": 9}, 15_000, 27),
    ],
)
@pytest.mark.slow
def test_single_agent_training(env_id, env_kwargs, max_steps, min_return):
    def is_learned(seed):
        agent = NeatAgent(env_id, seed=seed, env_kwargs=env_kwargs, workers=1, critic=False)
        while agent.num_timesteps < max_steps:
            if agent.learn(max_steps // 12).evaluate().mean >= min_return:
                return True
        return False

    # Two of three seeds must succeed, so the third runs only as a tie-break.
    results = [is_learned(0), is_learned(1)]
    assert all(results) or (any(results) and is_learned(2))


@pytest.mark.parametrize(
    ("settings", "opponent_counts"),
    [
        ({"peers": "all", "hall_of_fame": 0, "opponents": ()}, [6, 6, 6, 6]),
        ({"peers": 0, "hall_of_fame": 2, "opponents": ()}, [1, 1, 2, 2]),
        ({"peers": 0, "hall_of_fame": 0, "opponents": "grudger,classics"}, [11] * 4),
        ({"peers": 2, "hall_of_fame": 1, "opponents": "grudger", "compiled": False}, [3, 4, 4, 4]),
    ],
)
def test_opponents_are_peers_hall_of_fame_and_fixed_players(settings, opponent_counts):
    agent = InspectableAgent.selfplay(
        "prisoners-dilemma",
        workers=1,
        population_size=6,
        episodes=1,
        env_kwargs={"turns": 5},
        **settings,
    ).learn(generations=4)
    assert [row.episodes for row in agent.history] == opponent_counts
    assert agent.get_training_steps() == 6 * 5 * sum(opponent_counts)


def test_self_play_needs_a_game_and_opponents():
    with pytest.raises(NeatGymError, match="Did you mean 'tictactoe'"):
        NeatAgent.selfplay("tictactow")
    with pytest.raises(NeatGymError, match="not a game"):
        NeatAgent("CartPole-v1", selfplay=True).learn()
    with pytest.raises(NeatGymError, match="Set peers"):
        NeatAgent.selfplay("tictactoe", peers=0, hall_of_fame=0).learn()


@pytest.mark.parametrize(
    "game",
    [
        "pettingzoo.classic.tictactoe_v3",
        pettingzoo.make("aec", "classic/connect_four-v3"),
        lambda: pettingzoo.make("parallel", "classic/rps-v2", max_cycles=3),
    ],
    ids=["id", "instance", "parallel factory"],
)
def test_two_player_pettingzoo_envs(game, tmp_path):
    agent = NeatAgent.selfplay(game, seed=0, workers=1, episodes=1, population_size=4)
    agent.learn(generations=2).save(tmp_path / "champion.json")
    env = None if isinstance(game, str) else game
    loaded = NeatAgent.load(tmp_path, env, workers=1)
    assert loaded.evaluate(20).returns == agent.evaluate(20).returns
    standings = tournament([tmp_path, "random"], env, matches=4)
    assert standings.payoffs == pytest.approx(-standings.payoffs.T)


@pytest.mark.parametrize("negate_rewards", [negate_by_subclass, negate_by_wrapper])
def test_modified_game_is_trained_and_scored_by_the_modified_rules(negate_rewards):
    def create_env():
        return negate_rewards(DILEMMA_ID, opponent="always_cooperate", turns=1)

    agent = NeatAgent.selfplay(create_env, seed=0, workers=1, episodes=1, population_size=8)
    agent.learn(generations=4)
    # Negated payoffs make cooperation dominant. The original rules would select defection, for -5.
    assert agent.evaluate(10).mean == -3
    assert agent.history[-1].validated == -3


@pytest.mark.parametrize("negate_rewards", [negate_by_subclass, negate_by_wrapper])
def test_modified_tictactoe_uses_neither_the_kernel_nor_the_exact_test(negate_rewards):
    agent = NeatAgent.selfplay(
        lambda: negate_rewards(TICTACTOE_ID), seed=0, workers=1, episodes=1, population_size=4
    ).learn(generations=1)
    assert "real matches" in agent.rollout
    assert agent.history[-1].validated == pytest.approx(agent.evaluate(300).mean, abs=0.25)


def test_directory_does_not_shadow_a_named_player(tmp_path, monkeypatch):
    def compute_mean_return():
        agent = NeatAgent.selfplay("tictactoe", seed=0, workers=1, opponents=["minimax"], peers=0)
        return agent.learn(generations=1).history[0].mean

    monkeypatch.chdir(tmp_path)
    expected = compute_mean_return()
    NeatAgent.selfplay("tictactoe", seed=1, workers=1, run_dir="minimax").learn(generations=1)
    assert compute_mean_return() == expected
