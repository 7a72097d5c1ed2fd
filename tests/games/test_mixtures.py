"""Mixed strategies, on rock-paper-scissors."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from toy_games import RockPaperScissors

from neat_gym import NeatAgent
from neat_gym.fitness.payoffs import compute_nash_equilibrium
from neat_gym.games import GameEnv, tournament

GENERATIONS = 12


def create_agent(run_directory):
    return NeatAgent.selfplay(
        RockPaperScissors, seed=0, workers=1, episodes=1, population_size=12, run_dir=run_directory
    )


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("rock_paper_scissors") / "run"
    create_agent(directory).learn(generations=GENERATIONS)
    return directory


@given(arrays(float, (6, 6), elements=st.integers(-9, 9)))
def test_no_pure_strategy_beats_the_equilibrium(returns):
    advantages = returns - returns.T
    weights = compute_nash_equilibrium(advantages)
    assert weights.min() >= 0
    assert weights.sum() == pytest.approx(1)
    assert (advantages @ weights).max() < 1e-5


def test_payoff_table_has_standard_errors(run_directory):
    standings = NeatAgent.resume(run_directory).payoffs
    assert standings.match_count >= 16
    assert standings.payoff_errors == pytest.approx(0)  # Each member always takes the same action.


def test_champion_takes_every_action_with_equal_probability(run_directory):
    agent = NeatAgent.load(run_directory)
    assert [weight for weight, _ in agent.mixture] == pytest.approx([1 / 3] * 3)
    count = 3000
    observations = np.zeros((count, 2))
    actions, state = agent.predict(observations, deterministic=False)
    assert np.bincount(actions) / count == pytest.approx([1 / 3] * 3, abs=0.06)
    # The state keeps the sampled network until an episode starts.
    assert (agent.predict(observations, state, deterministic=False)[0] == actions).all()
    new_actions, _ = agent.predict(observations, state, np.ones(count), deterministic=False)
    assert (new_actions != actions).any()
    assert len(set(agent.predict(observations)[0].tolist())) == 1


@pytest.mark.parametrize("action", range(3))
def test_no_pure_strategy_wins_in_evaluation_or_tournament(run_directory, action):
    def select_action(observation):
        return action

    env = GameEnv(RockPaperScissors(), select_action)
    evaluation = NeatAgent.load(run_directory, env, workers=1).evaluate(600)
    assert abs(evaluation.mean) < 0.12 < evaluation.std
    standings = tournament([run_directory, select_action], RockPaperScissors, matches=600)
    assert abs(standings.payoffs[0, 1]) < 0.12


@pytest.mark.figures
@pytest.mark.slow
def test_payoff_table_is_saved_plotted_and_resumed_exactly(run_directory, tmp_path):
    create_agent(tmp_path).learn(generations=5)
    resumed = NeatAgent.resume(tmp_path, RockPaperScissors).learn(generations=GENERATIONS - 5)
    uninterrupted = NeatAgent.resume(run_directory)
    assert resumed.history == uninterrupted.history
    standings = uninterrupted.payoffs
    assert standings.payoffs == pytest.approx(-standings.payoffs.T)
    assert len(uninterrupted.hall_of_fame) == len(standings.names) >= 3
    assert (tmp_path / "payoffs.png").exists()
