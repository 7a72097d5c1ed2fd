"""The runner: its views, its backends in this process, and the rules of an episode."""

from dataclasses import replace

import numpy as np
import pytest
from rollout_fixtures import create_request, open_runner
from toy_envs import ComparisonEnv, ToyEnv

from neat_gym import NeatAgent, NeatGymError
from neat_gym.rollout.backends.base import KernelBackend
from neat_gym.rollout.budget import Budget, BudgetExceeded, BudgetLimits
from neat_gym.rollout.journal import Journal
from neat_gym.rollout.players import PolicyMapping
from neat_gym.rollout.requests import RolloutResult


class StubKernel(KernelBackend):
    """Stores its requests, and reports 3 steps for each episode."""

    def __init__(self, budget):
        super().__init__(budget)
        self.requests = []

    def run_kernel(self, request):
        self.requests.append(request)
        result = RolloutResult.allocate(request)
        result.lengths[:] = 3
        return result


@pytest.fixture
def runner():
    with open_runner(ComparisonEnv) as sign_runner:
        yield sign_runner


def test_view_counts_steps_by_purpose_and_leaves_the_runner_unchanged(runner):
    request = create_request(runner, network_count=2, seeds=[0])
    step_counts = {"training": 0, "other": 0}
    view = runner.bind(step_counts=step_counts, purpose="training")
    view.play(request)
    view.run_episodes(request, "other")
    view.bind(purpose="other").run_episodes(request)
    runner.run_episodes(request)
    assert step_counts == {"training": 10, "other": 20}
    assert view.purpose == "training"
    assert runner.budget.steps == 40


def test_opponents_of_a_policy_mapping_take_part_only_in_training(runner):
    kernel = StubKernel(runner.budget)
    view = runner.bind(policy_mapping=PolicyMapping(("a",), teams=(), opponents="opponent"))
    for purpose in ("training", "selection"):
        view.run_episodes(create_request(runner), purpose, kernel)
    assert [request.policy_mapping.opponents for request in kernel.requests] == ["opponent", None]


@pytest.mark.parametrize(
    ("has_independent_episodes", "expected_sizes"), [(True, [1, 2, 1, 4]), (False, [4, 4])]
)
def test_journal_splits_a_networks_seeds_only_if_the_kernel_allows_it(
    runner, has_independent_episodes, expected_sizes
):
    kernel = StubKernel(runner.budget)
    kernel.has_independent_episodes = has_independent_episodes
    view = runner.bind(journal=Journal(runner.budget, {}, is_time_limited=True))
    view.run_episodes(create_request(runner, network_count=2, seeds=range(4)), backend=kernel)
    assert [request.episode_count for request in kernel.requests] == expected_sizes
    assert runner.budget.steps == 24


def test_interrupted_request_continues_from_the_journal(runner):
    request = create_request(runner, network_count=3, seeds=range(4), record_every=5)
    expected = runner.run_episodes(request)
    runner.budget.reset(BudgetLimits(steps=30))
    journal = Journal(runner.budget, {}, is_time_limited=False)
    with pytest.raises(BudgetExceeded):
        runner.bind(journal=journal).run_episodes(request)

    runner.budget.reset()
    next_journal = Journal(runner.budget, journal.entries, is_time_limited=False)
    actual = runner.bind(journal=next_journal).run_episodes(request)
    np.testing.assert_equal(vars(actual), vars(expected))
    assert runner.budget.steps == expected.step_count - 30


@pytest.mark.parametrize(("seconds", "expected_sizes"), [(np.inf, [10, 10, 10]), (60, [1, 4, 10])])
def test_batches_double_only_under_a_time_limit(seconds, expected_sizes):
    budget = Budget()
    budget.reset(BudgetLimits(steps=100, seconds=seconds))
    assert [budget.choose_batch_size(10, count) for count in (0, 3, 15)] == expected_sizes


@pytest.mark.parametrize("env_id", ["CartPole-v1", "Pendulum-v1", "MountainCarContinuous-v0"])
@pytest.mark.parametrize("recurrent", [False, True])
def test_twin_gives_the_episodes_of_the_reference_env(env_id, recurrent):
    with open_runner(env_id) as runner:
        assert runner.is_compiled
        request = create_request(runner, recurrent=recurrent)
        actual = runner.run_episodes(request)
        expected = runner.run_episodes(request, backend="reference")
    assert np.array_equal(actual.lengths, expected.lengths)
    np.testing.assert_allclose(actual.cutoff_returns, expected.cutoff_returns, rtol=1e-3, atol=1e-4)
    np.testing.assert_allclose(
        actual.observation_moments, expected.observation_moments, rtol=1e-3, atol=1e-3
    )


@pytest.mark.parametrize("compiled", [True, False])
def test_output_that_overflows_scores_nan_and_never_reaches_the_env(compiled):
    with open_runner("Pendulum-v1", compiled=compiled) as runner:
        request = create_request(runner, network_count=2, seeds=range(2))
        request.networks.nodes["bias"][: request.networks.starts[1]] = np.inf
        result = runner.run_episodes(request)
    assert np.isnan(result.returns[0]).all()
    assert np.isfinite(result.returns[1]).all()
    assert compiled or not result.lengths[0].any()


def test_fitness_function_is_skipped_for_an_unscored_request():
    with open_runner(ToyEnv, fitness=lambda episode: 7.0) as runner:
        request = replace(create_request(runner, network_count=1), seeds=[0])
        assert runner.run_episodes(request).returns == 7
        assert runner.run_episodes(request.without_scoring()).returns == 0


@pytest.mark.parametrize("invalid_value", [np.nan, np.inf])
@pytest.mark.parametrize("invalid_field", ["reward", "observation"])
def test_non_finite_value_from_the_env_never_makes_a_champion(invalid_value, invalid_field):
    class NonFiniteEnv(ToyEnv):
        def step(self, action):
            observation, _, terminated, _, info = super().step(action)
            reward = 1
            if action == 1 and invalid_field == "observation":
                observation = np.full(2, invalid_value, np.float32)
            if action == 1 and invalid_field == "reward":
                reward = invalid_value
            return observation, reward, terminated, False, info

    agent = NeatAgent(NonFiniteEnv, seed=0, workers=1).learn(generations=25)
    assert np.isfinite(agent.history[-1].validated)
    assert np.isfinite(agent.saved_champion().policy.spec.scale).all()
    assert np.nanmean(agent.evaluate().returns) == 5


def test_truncation_ends_an_episode():
    agent = NeatAgent("MountainCar-v0", env_kwargs={"max_episode_steps": 7}, compiled=False)
    assert agent.evaluate(2).returns == [-7, -7]


def test_env_without_a_step_limit_gets_the_default_and_the_description_names_it():
    assert "cut at 10,000 steps" in NeatAgent("CliffWalking-v1").rollout
    agent = NeatAgent(
        "CliffWalking-v1", seed=0, workers=1, max_episode_steps=30, episodes=1, population_size=4
    )
    assert agent.learn(generations=1).history[0].horizon == 30
    assert -3000 <= agent.evaluate(1).mean <= -13


def test_seeds_are_python_ints_and_no_episode_steps_past_its_end():
    seeds = []

    class StrictEnv(ComparisonEnv):
        def reset(self, *, seed=None, options=None):
            seeds.append(seed)
            return super().reset(seed=seed)

        def step(self, action):
            assert self.step_count < self.length
            return super().step(action)

    NeatAgent(StrictEnv, seed=np.int64(3), workers=1).learn(generations=3, target=1)
    assert {type(seed) for seed in seeds} == {int}


@pytest.mark.parametrize(
    "broken_method",
    [
        {"step": lambda env, action: (env.observation, 0, True, {})},
        {"reset": lambda env, seed: np.zeros(2)},
        {"reset": lambda env: None},
        {"sample_observation": lambda env: np.zeros(3)},
        {"compute_reward": lambda env, action: np.zeros(2)},
    ],
)
def test_api_violation_is_reported_and_leaves_the_run_directory_empty(broken_method, tmp_path):
    env_class = type("BrokenEnv", (ToyEnv,), broken_method)
    with pytest.raises(NeatGymError, match="Gymnasium's API"):
        NeatAgent(env_class, workers=1, run_dir=tmp_path).learn()
    assert {path.name for path in tmp_path.iterdir()} <= {".lock"}
