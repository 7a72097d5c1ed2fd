"""Small budgets, series of short calls, and limits across a resume."""

import itertools

import pytest
from toy_envs import ComparisonEnv, StepCounter, TrackingEnv

from neat_gym import NeatAgent
from neat_gym.rollout import budget

pytestmark = pytest.mark.filterwarnings("ignore:The limit was reached inside the first generation")

MAX_FIRST_OVERRUN = 10_000
LARGE_GENERATIONS = {
    "twin": lambda **arguments: NeatAgent(
        "Pendulum-v1", population_size=100, episodes=2, **arguments
    ),
    "real_env": lambda **arguments: NeatAgent(
        ComparisonEnv, population_size=3, episodes=1000, critic=False, **arguments
    ),
    "novelty": lambda **arguments: NeatAgent(
        "Pendulum-v1", population_size=100, selection="novelty", **arguments
    ),
    "compiled_game": lambda **arguments: NeatAgent.selfplay("prisoners-dilemma", **arguments),
}
"""Agents whose generations take more steps than a short call may."""
MAX_BATCH_STEPS = {"compiled_game": 35_200}
"""The dilemma plays all matches of one genome at once."""


def get_training_scores(agent):
    return [(row.best, row.mean) for row in agent.history]


def create_interrupter(generation):
    def raise_interrupt(agent):
        if agent.generation >= generation:
            raise KeyboardInterrupt

    return raise_interrupt


@pytest.mark.parametrize("name", LARGE_GENERATIONS)
def test_short_calls_keep_to_their_limits_and_repeat_one_long_call(name):
    agent = LARGE_GENERATIONS[name](seed=0, workers=1)
    call_count = 0
    while agent.generation < 2:
        steps_before = agent.num_timesteps
        agent.learn(1000, target=None)
        call_count += 1
        max_steps = 1000 + MAX_FIRST_OVERRUN + MAX_BATCH_STEPS.get(name, 400)
        assert agent.num_timesteps - steps_before <= max_steps
        assert call_count < 200
    expected = LARGE_GENERATIONS[name](seed=0, workers=1).learn(generations=2, target=None)
    assert call_count > 2
    assert get_training_scores(agent) == get_training_scores(expected)
    assert agent.num_timesteps < 1.4 * expected.num_timesteps


def test_short_calls_count_each_env_step_once():
    env = StepCounter(ComparisonEnv())
    agent = NeatAgent(env, seed=0, workers=1, population_size=50, episodes=50, critic=False)
    while agent.generation < 3:
        agent.learn(1000)
        assert agent.num_timesteps == env.steps


@pytest.mark.slow
def test_short_calls_finish_a_generation_of_the_learner():
    agent = NeatAgent(TrackingEnv, seed=0, workers=1, critic=True)
    while not any(row.learner is not None for row in agent.history):
        assert agent.learn(1).num_timesteps < 60_000


def test_short_time_limits_make_progress(monkeypatch):
    clock = itertools.count(step=0.002)
    monkeypatch.setattr(budget, "monotonic", lambda: next(clock))
    settings = {"seed": 0, "workers": 1, "population_size": 20, "episodes": 20, "critic": False}
    agent = NeatAgent(ComparisonEnv, **settings)
    step_counts = []
    while agent.generation < 2:
        steps_before = agent.num_timesteps
        step_counts.append(agent.learn(time_limit=1e-6).num_timesteps - steps_before)
        assert len(step_counts) < 100
    assert max(step_counts) <= 1000
    expected = NeatAgent(ComparisonEnv, **settings).learn(generations=2)
    assert get_training_scores(agent) == get_training_scores(expected)


def test_unfinished_generation_continues_after_a_resume(tmp_path):
    create_agent = LARGE_GENERATIONS["twin"]
    expected = create_agent(seed=0, workers=1).learn(1000)
    create_agent(seed=0, workers=1, run_dir=tmp_path).learn(1000)
    for _ in range(8):
        resumed = NeatAgent.resume(tmp_path, workers=1).learn(1000)
        assert resumed.num_timesteps == expected.learn(1000).num_timesteps
    assert resumed.history == expected.history != []


@pytest.mark.parametrize("seed", range(3))
def test_small_budget_gives_a_good_champion(seed):
    agent = NeatAgent("CartPole-v1", seed=seed, workers=1).learn(10_000)
    assert agent.history
    assert agent.num_timesteps <= 15_000
    assert agent.evaluate(5).mean > 200


def test_interrupted_first_generation_gives_its_best_genome(tmp_path):
    settings = {"population_size": 5000, "episodes": 2, "run_dir": tmp_path}
    agent = NeatAgent("CartPole-v1", seed=0, workers=1, **settings)
    with pytest.warns(UserWarning, match="best genome so far"):
        agent.learn(5000)
    assert not agent.history
    assert NeatAgent.load(tmp_path, workers=1).evaluate(5).mean > 200


def test_short_calls_finish_the_final_test():
    agent = NeatAgent("CartPole-v1", seed=0, workers=1)
    while agent.learn(1000).stop_reason != "solved":
        assert agent.num_timesteps < 300_000


@pytest.mark.parametrize("first_call_steps", [0, 300_000])
def test_resumed_run_ends_where_the_uninterrupted_run_does(first_call_steps, tmp_path):
    settings = {"seed": 0, "workers": 1, "population_size": 100, "episodes": 1}
    expected = NeatAgent("Pendulum-v1", **settings).learn(first_call_steps).learn(130_000)
    interrupted = NeatAgent("Pendulum-v1", run_dir=tmp_path, **settings).learn(first_call_steps)
    interrupted.learn(130_000, callback=create_interrupter(expected.generation - 1))
    resumed = NeatAgent.resume(tmp_path, workers=1).learn()
    assert resumed.history == expected.history
    assert resumed.num_timesteps == expected.num_timesteps


@pytest.mark.parametrize(
    "limit", [{"generations": 2}, {"total_timesteps": 20_000}, {"time_limit": 1e-6}]
)
def test_finished_run_keeps_its_limits_when_resumed(limit, tmp_path):
    finished = NeatAgent("Pendulum-v1", seed=0, workers=1, run_dir=tmp_path).learn(**limit)
    resumed = NeatAgent.resume(tmp_path, workers=1)
    resumed.learn(callback=create_interrupter(finished.generation + 1))
    assert resumed.stop_reason == finished.stop_reason
    assert resumed.num_timesteps == finished.num_timesteps


def test_repeating_the_stored_target_keeps_the_other_limits(tmp_path):
    NeatAgent("CartPole-v1", seed=0, run_dir=tmp_path).learn(generations=2, target=None)
    assert (
        NeatAgent.resume(tmp_path).learn(target=None, callback=create_interrupter(3)).generation
        == 2
    )


def test_short_call_on_a_solved_run_does_not_repeat_the_whole_final_test():
    class LongEnv(ComparisonEnv):
        length = 200

    env = StepCounter(LongEnv())
    agent = NeatAgent(env, seed=0, workers=1, critic=False, max_episode_steps=200).learn(target=0)
    steps_before = env.steps
    agent.learn(1000, target=0)
    assert env.steps - steps_before < 10_000
