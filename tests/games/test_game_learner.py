"""The gradient learner of self-play."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from self_play_helpers import InspectableAgent
from solved_games import AfterstateSticks, Sticks
from toy_games import CoordinationGame

from neat_gym import Config, NeatAgent
from neat_gym.games import GameEnv
from neat_gym.games.exploitability import compute_exact_exploitability
from neat_gym.hybrid.critic.optimizer import AVERAGE, WEIGHTS
from neat_gym.hybrid.critic.replay_buffer import FROM_ACTOR, ROW_TYPE, STEP
from neat_gym.hybrid.values.network import ValueNetwork
from neat_gym.hybrid.values.targets import (
    NO_OUTPUT,
    NO_SUCCESSOR,
    Moves,
    TargetConfig,
    compute_targets,
)
from neat_gym.nn.inference import activate_genome
from neat_gym.rollout.requests import MatchRecord
from neat_gym.training.limits import Limits


def compute_reference_return(moves, config, row, player):
    """Return the lambda-return of `player` from the move at `row` on, by recursion."""
    rewards = moves.rewards[row] - config.is_zero_sum * moves.rewards[row].mean()
    successor = moves.successors[row]
    if successor == NO_SUCCESSOR:
        return rewards[player]
    mover = moves.seats[successor]
    if moves.outputs[successor] == NO_OUTPUT or not (mover == player or config.is_zero_sum):
        later_return = compute_reference_return(moves, config, successor, player)
    else:
        weight = config.trace_decay * moves.is_greedy[successor]
        estimate = config.value_range * np.tanh(moves.best_scores[successor])
        sample = compute_reference_return(moves, config, successor, mover)
        later_return = ((1 - weight) * estimate + weight * sample) * (1 if mover == player else -1)
    return rewards[player] + config.discount * later_return


@given(seed=st.integers(0, 10**6), is_zero_sum=st.booleans())
def test_targets_equal_the_recursive_definition(seed, is_zero_sum):
    rng = np.random.default_rng(seed)
    player_count = 2 if is_zero_sum else 3
    moves = Moves.allocate(20, (1, 1), player_count)
    moves.seats[:] = rng.integers(player_count, size=20)
    moves.outputs[:] = rng.integers(NO_OUTPUT, 2, size=20)
    moves.rewards[:] = rng.normal(size=moves.rewards.shape)
    moves.best_scores[:] = rng.normal(size=20)
    moves.is_greedy[:] = rng.random(20) < 0.7
    # Two interleaved series of matches.
    moves.successors[:] = np.where(rng.random(20) < 0.8, np.arange(20) + 2, NO_SUCCESSOR)
    moves.successors[-2:] = NO_SUCCESSOR
    config = TargetConfig(discount=0.9, trace_decay=0.6, value_range=2.0, is_zero_sum=is_zero_sum)
    expected = [compute_reference_return(moves, config, *pair) for pair in enumerate(moves.seats)]
    assert compute_targets(moves, config) == pytest.approx(expected, abs=1e-5)


class MirroredSticks(AfterstateSticks):
    symmetries = np.array([np.arange(15), np.arange(15)[::-1], np.roll(np.arange(15), 1)])


@pytest.mark.parametrize(("game", "view_count"), [(Sticks, 1), (MirroredSticks, 3)])
def test_the_network_fits_mean_returns_and_its_genome_has_the_same_scores(game, view_count):
    spec = NeatAgent.selfplay(game, workers=1).saved_champion().policy.spec
    rng = np.random.default_rng(0)
    network = ValueNetwork(spec, Config(), None, rng)
    inputs = rng.normal(size=(4, view_count, 15)).astype(np.float32)
    moves = Moves.allocate(1024, (view_count, 15), 2)
    moves.inputs[:] = np.tile(inputs, (256, 1, 1))
    moves.successors[:] = NO_SUCCESSOR
    win_rates = np.array([0.125, 0.5, 0.75, 0.875])
    moves.rewards[:, 0] = np.where(np.arange(256)[:, None] < 256 * win_rates, 5, -5).ravel()
    for _ in range(40):
        network.train_on_moves([moves], is_zero_sum=False)
    network.state.parameters[WEIGHTS] = network.state.parameters[AVERAGE]
    scores = network.score_inputs(inputs)[:, 0]
    assert np.tanh(scores) == pytest.approx(2 * win_rates - 1, abs=0.08)
    outputs = activate_genome(network.create_policy().genome, inputs.reshape(-1, 15))
    assert outputs[:, 0].reshape(4, -1).sum(axis=1) == pytest.approx(scores, abs=1e-4)


@pytest.mark.parametrize("game", [Sticks, AfterstateSticks])
@pytest.mark.parametrize("compiled", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_the_learner_finds_perfect_play(game, compiled):
    agent = InspectableAgent.selfplay(
        game,
        seed=0,
        workers=1,
        compiled=compiled,
        population_size=4,
        episodes=16 if compiled else 4,
    )
    agent.learn(generations=24 if compiled else 10)
    assert agent.exploitability() == 0
    candidate = agent.trainer.evaluator.learner.create_candidate(
        agent.trainer.create_context(agent._run.state)
    )
    assert compute_exact_exploitability(GameEnv(game().env()), candidate) == 0
    assert agent.evaluate(10, opponent="minimax:3", player="player_0").mean == 1


def get_value_parameters(agent):
    return agent._run.state.components["value_network"].parameters


@pytest.mark.parametrize("compiled", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_a_seed_gives_the_same_learner_on_any_workers_and_after_resuming(compiled, tmp_path):
    create_agent = partial(
        NeatAgent.selfplay, Sticks, seed=1, compiled=compiled, population_size=4, episodes=2
    )
    expected = create_agent(workers=1).learn(generations=6)
    create_agent(workers=2, run_dir=tmp_path).learn(generations=4)
    resumed = NeatAgent.resume(tmp_path, Sticks, workers=1).learn(generations=2)
    assert resumed.history == expected.history
    assert np.array_equal(get_value_parameters(resumed), get_value_parameters(expected))


@pytest.mark.parametrize("settings", [{"critic": False}, {"recurrent": True}])
def test_settings_turn_the_learner_off(settings):
    agent = NeatAgent.selfplay(Sticks, seed=0, workers=1, episodes=2, **settings)
    assert all(row.learner is None for row in agent.learn(generations=3).history)


def take_one(observation):
    return 0


@pytest.mark.slow
def test_with_only_fixed_opponents_the_learner_exploits_them():
    agent = NeatAgent.selfplay(
        Sticks, seed=0, workers=1, population_size=4, peers=0, hall_of_fame=0, opponents=[take_one]
    )
    learner_returns = [row.learner for row in agent.learn(generations=8).history]
    assert max(value for value in learner_returns if value is not None) > 0.3


def test_a_scripted_opponent_leaves_the_other_matches_compiled():
    calls = []

    def count_calls(observation):
        calls.append(observation)
        return 0

    agent = InspectableAgent.selfplay(
        Sticks, seed=0, workers=1, opponents=["random", count_calls, "random"], critic=False
    )
    agent.learn(generations=1)
    assert "compiled matches" in agent.rollout
    assert 0 < len(calls) < agent.num_timesteps / 3


def test_teammates_supply_steps_to_the_critic(monkeypatch):
    monkeypatch.setattr("neat_gym.hybrid.critic.collection.MIN_GENERATION_STEPS", 1000)
    agent = NeatAgent.selfplay(CoordinationGame, seed=0, workers=1, critic=True)
    agent.learn(generations=2)
    rows = agent._run.state.components["replay_buffer"].storage.rows
    step_count = np.count_nonzero((rows[:, FROM_ACTOR] == 1) & (rows[:, ROW_TYPE] == STEP))
    learner_steps = agent._run.state.components["allocation"].learner.step_count
    assert step_count == 3 * learner_steps > 0


@pytest.mark.parametrize(("terminated", "rewards"), [(True, [2.5, 4]), (False, [2.5])])
def test_a_teammate_gets_the_teams_rewards_until_its_next_move(terminated, rewards):
    match = MatchRecord(
        observations=np.arange(4.0)[:, None],
        action_masks=np.ones((4, 1), bool),
        actions=np.arange(10.0, 14)[:, None],
        seats=np.array([0, 2, 0, 2]),
        rewards=np.array([[9, 9, 9], [1, 100, 2], [0, 100, 2], [4, 100, 4]]),
        team=[0, 2],
        terminated=terminated,
    )
    trajectory = match.get_trajectory(2)
    assert trajectory.rewards.tolist() == rewards
    assert trajectory.observations[:2].ravel().tolist() == [1, 3]
    assert trajectory.actions.ravel().tolist() == [11, 13][: len(rewards)]


@pytest.mark.parametrize("compiled", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_a_step_limit_inside_the_learners_generation_loses_nothing(compiled, tmp_path):
    create_agent = partial(
        NeatAgent.selfplay, Sticks, seed=1, workers=1, compiled=compiled, population_size=16
    )
    expected = create_agent(episodes=4 if compiled else 16).learn(generations=2)
    first_steps, second_steps = (row.timesteps for row in expected.history)
    agent = create_agent(episodes=4 if compiled else 16, run_dir=tmp_path).learn(generations=1)
    assert agent.learn((second_steps - first_steps) // 20).generation == 1
    resumed = NeatAgent.resume(tmp_path, Sticks, workers=1)
    resumed.learn_until(Limits(generations=2))
    assert np.array_equal(get_value_parameters(resumed), get_value_parameters(expected))
