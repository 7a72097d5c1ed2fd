"""A `CompiledEnv` trains in compiled code, with the episodes and the errors that Python gives.

Compiled rules are cached by their code and field types, so tests that reuse a class share its
compilation.
"""

import math
import pickle
import random
import runpy
from dataclasses import replace
from pathlib import Path

import cloudpickle
import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from gymnasium.utils.env_checker import check_env
from numba.core import event

from neat_gym import CompiledEnv, EnvFailure, NeatAgent, NeatGymError
from neat_gym.fitness import Evaluator, Scores

EXAMPLES_DIRECTORY = Path(__file__).parents[3] / "envs"
Flappy = runpy.run_path(str(EXAMPLES_DIRECTORY / "flappy.py"))["Flappy"]
Snake = runpy.run_path(str(EXAMPLES_DIRECTORY / "snake.py"))["Snake"]
BONUSES = [1.0, 2.0, 4.0]


class WalkEnv(CompiledEnv):
    observation_space = Box(-99, 99, (1,))
    action_space = Discrete(2)
    x = 0
    step_count = 0

    def advance(self, action, rng):
        self.x += 2 * action - 1
        self.step_count += 1
        return self.x, False, self.step_count == 5

    def observe(self, observation):
        observation[0] = self.x


def compute_bonus(env, scale=2.0):
    return scale * math.sin(env.position[0]) + BONUSES[env.step_count % 3]


class AllFeaturesEnv(CompiledEnv):
    """Uses each supported form of space, field, member and random draw."""

    observation_space = Dict(
        position=Box(-99, 99, (2,)), die=Discrete(6, start=1), flags=MultiBinary(2)
    )
    action_space = Dict(force=Box(-1, 1, (2,)), choices=MultiDiscrete([2, 3], start=[5, -1]))
    position = np.zeros(2)
    prices = np.linspace(0, 1, 10_000)
    step_count = 0
    balance = 0
    is_odd_step = False
    mode = "hard"

    def start(self, rng):
        self.die = rng.integers(1, 7)
        self.corner = 0, 0

    @property
    def distance(self):
        return np.sqrt((self.position**2).sum())

    @staticmethod
    def halve_value(value):
        return value / 2

    def advance(self, action, rng):
        self.position += 0.1 * action["force"] + rng.normal(0, 0.1, 2)
        self.step_count += 1
        self.is_odd_step = not self.is_odd_step
        self.die = 1 + rng.choice(6) if self.is_odd_step else rng.choice((2, 4), p=(0.3, 0.7))
        if self.step_count == 3:
            self.balance += self.prices[rng.integers(10_000)] + rng.integers(2**40) / 2**40
            self.corner = self.corner[1], 0.5
        reward = self.balance + compute_bonus(self, scale=action["choices"].sum()) + self.corner[1]
        if self.mode == "hard":
            reward = self.halve_value(reward) + rng.integers(3, size=2).sum()
        return reward, self.distance > 0.8, self.step_count > 20

    def observe(self, observation):
        observation["position"][:] = self.position
        observation["die"][0] = self.die
        observation["flags"][:] = self.is_odd_step, self.step_count % 2


class MaskedEnv(CompiledEnv):
    observation_space = Discrete(4)
    action_space = Discrete(4)
    room = 0

    def advance(self, action, rng):
        penalty = 100 if action == self.room else 0
        self.room = action
        return rng.random() * action - penalty, rng.random() < 0.1, False

    def observe(self, observation):
        return self.room

    def action_masks(self):
        return np.arange(4) != self.room


def run_on_both_backends(env, **settings):
    """Return the results of one request for an evolved population, compiled and in Python."""
    generation_count = 4
    results = []

    class ComparingEvaluator(Evaluator):
        def evaluate(self, context):
            request = context.task(context.generation.genomes, episodes=20)
            request = replace(request, seeds=range(20), return_cutoffs=(3, 60))
            result = context.runner.run_episodes(request)
            context.observe(request, result)
            results.append(result)
            if len(results) == generation_count:
                results.append(context.runner.run_episodes(request, backend="reference"))
            mean_returns = result.returns.mean(axis=1)
            return Scores(mean_returns, mean_returns, request.codec, 20, context.horizon)

    class ComparingAgent(NeatAgent):
        def assemble(self, setup):
            return replace(super().assemble(setup), evaluator=ComparingEvaluator())

    agent = ComparingAgent(env, seed=0, workers=1, weight_scale=2, population_size=20, **settings)
    agent.learn(generations=generation_count, target=None)
    assert "compiled rules" in agent.rollout
    return results[generation_count - 1 :]


@pytest.mark.parametrize("env_class", [Flappy, Snake, AllFeaturesEnv, MaskedEnv])
def test_seed_gives_the_same_episodes_in_python_and_compiled(env_class):
    check_env(env_class(), skip_render_check=True)
    actual, expected = run_on_both_backends(
        env_class, recurrent=env_class is MaskedEnv, add_link_rate=0.9
    )
    assert np.array_equal(actual.lengths, expected.lengths)
    assert len(np.unique(expected.lengths)) > 1
    np.testing.assert_allclose(actual.cutoff_returns, expected.cutoff_returns, rtol=1e-9)
    np.testing.assert_allclose(actual.observation_moments, expected.observation_moments, atol=1e-9)


def test_history_is_independent_of_thread_count_and_resuming(tmp_path):
    expected = NeatAgent(Flappy, seed=0, workers=1).learn(generations=14).history
    NeatAgent(Flappy, seed=0, workers=3, run_dir=tmp_path).learn(generations=6)
    assert NeatAgent.resume(tmp_path, Flappy).learn(generations=8).history == expected
    assert expected[-1].validated > 2 * expected[0].mean


def test_parameter_changes_the_episodes_without_recompiling():
    default_row = NeatAgent(Flappy, seed=0, workers=1).learn(generations=1).history[0]
    with event.install_recorder("numba:compile") as recorder:
        for env in (Flappy(gravity=1, lift=1), gym.wrappers.TimeLimit(Flappy(), 1)):
            agent = NeatAgent(env, seed=0, workers=1).learn(generations=1)
            assert "compiled rules" in agent.rollout
            assert agent.history[0].mean == agent.evaluate(5).mean == 1 < default_row.mean
    assert not recorder.buffer


def test_invalid_parameter_is_rejected():
    with pytest.raises(NeatGymError, match=r"no field 'gravty'\. Did you mean 'gravity'"):
        Flappy(gravty=1)
    with pytest.raises(NeatGymError, match="must be a number"):
        Flappy(gravity="high")


def test_edited_global_is_recompiled(monkeypatch):
    class BonusEnv(WalkEnv):
        def advance(self, action, rng):
            return BONUSES[0] + WalkEnv.advance(self, 0, rng)[0], True, False

    agent = NeatAgent(BonusEnv, seed=0, workers=1)
    assert agent.learn(generations=1).history[-1].mean == agent.evaluate(2).mean == 0
    monkeypatch.setitem(globals(), "BONUSES", [7.0])
    assert agent.learn(generations=1).history[-1].mean == agent.evaluate(2).mean == 6
    assert "compiled rules" in agent.rollout


def test_episode_changes_are_undone_and_user_changes_are_kept():
    class ForagingEnv(WalkEnv):
        food = np.ones(2)
        walls = np.zeros(2)

        def advance(self, action, rng):
            self.food[0] -= 1
            self.step_count += 1
            return self.food.sum() + self.walls.sum() + self.step_count, True, False

    def get_first_rewards(env):
        rewards = []
        for _ in range(2):
            env.reset(seed=0)
            rewards.append(env.step(0)[1])
        return rewards

    env = ForagingEnv()
    assert get_first_rewards(env) == [2, 2]
    env.walls[1] = 10
    assert get_first_rewards(env) == [12, 12]
    env.walls = np.full(2, 50.0)
    assert get_first_rewards(env) == [102, 102]
    env.step_count = 100
    assert get_first_rewards(env) == [202, 202]
    assert get_first_rewards(pickle.loads(cloudpickle.dumps(env))) == [202, 202]
    assert ForagingEnv.food.tolist() == [1, 1]
    assert not ForagingEnv.walls.any()


class GrowingListEnv(WalkEnv):
    def start(self, rng):
        self.actions = [0]

    def advance(self, action, rng):
        self.actions.append(action)
        return 0, True, False


class GlobalRandomEnv(WalkEnv):
    def start(self, rng):
        self.x = random.random()


class GlobalNumpyRandomEnv(WalkEnv):
    def start(self, rng):
        self.x = np.random.rand()  # noqa: NPY002


class SuperCallEnv(WalkEnv):
    def advance(self, action, rng):
        return super().advance(action, rng)


class LibraryCallEnv(WalkEnv):
    def compute_reward(self):
        return len(Path.cwd().name)

    def advance(self, action, rng):
        return self.compute_reward(), True, False


class TwoResultsEnv(WalkEnv):
    def advance(self, action, rng):
        return 1.0, True


@pytest.mark.parametrize(
    ("env_class", "expected_source", "hint"),
    [
        (GrowingListEnv, "self.actions", "keep an array and a length"),
        (GlobalRandomEnv, "random.random()", "`rng` argument"),
        (GlobalNumpyRandomEnv, "np.random.rand()", "`rng` argument"),
        (SuperCallEnv, "super().advance", r"Parent\.method"),
        (LibraryCallEnv, "Path.cwd()", "compiled=False"),
        (TwoResultsEnv, "def advance", "three values"),
    ],
)
def test_compile_error_names_the_line_and_a_fix(env_class, expected_source, hint):
    with pytest.raises(NeatGymError, match=hint) as error:
        NeatAgent(env_class, seed=0, workers=1).learn(generations=1)
    filename, line_number = str(error.value).split(":")[0].split(", line ")
    assert filename == __file__
    assert expected_source in Path(filename).read_text().splitlines()[int(line_number) - 1]
    assert len(str(error.value)) < 600


def test_loop_without_an_exit_is_rejected_at_compile_time():
    class InfiniteLoopEnv(WalkEnv):
        def advance(self, action, rng):
            while True:
                self.x += 1

    with pytest.raises(EnvFailure, match="no way to end"):
        NeatAgent(InfiniteLoopEnv, workers=1).learn(generations=1)


def test_rules_support_a_constructor_boolean_arrays_and_space_attributes():
    class BooleanGridEnv(WalkEnv):
        def __init__(self, size):
            self.cells = np.zeros((size, size), bool)
            self.observation_space = Box(0, 1, (size, size), bool)

        def advance(self, action, rng):
            self.cells[rng.integers(self.observation_space.shape[0]), action] = True
            return self.cells.sum() * self.action_space.n, self.cells[0, action], False

        def observe(self, observation):
            observation[:] = self.cells

    actual, expected = run_on_both_backends(BooleanGridEnv(3))
    assert np.array_equal(actual.cutoff_returns, expected.cutoff_returns)


def test_uncompilable_rules_train_with_compiled_off():
    agent = NeatAgent(SuperCallEnv, seed=0, workers=1, compiled=False).learn(generations=5)
    assert agent.evaluate(1).mean == 15


BAD_INDEX, ENDLESS_LOOP, BAD_SLICE, ZERO_DIVISION = range(4)


class FaultyEnv(WalkEnv):
    """Has the fault `fault` in the fourth step of 30% of its episodes."""

    cells = np.zeros(3)
    fault = BAD_INDEX

    def advance(self, action, rng):
        self.step_count += 1
        if self.step_count == 4 and rng.random() < 0.3:
            self.cells[3 if self.fault == BAD_INDEX else 0] = 1
            while self.fault == ENDLESS_LOOP:
                self.x += 1
            if self.fault == BAD_SLICE:
                self.cells[:] = 1.0, 2.0
            self.x = self.cells[1] / self.cells[2]
        return 1.0, False, self.step_count == 5


@pytest.mark.parametrize(
    ("fault", "expected_source"),
    [
        (BAD_INDEX, r"self\.cells\[3"),
        (ENDLESS_LOOP, "while self.fault == ENDLESS_LOOP"),
        (BAD_SLICE, r"(?s)self\.cells\[:\].*from shape \(2,\) into shape \(3,\)"),
    ],
)
def test_runtime_fault_is_reported_with_its_line_and_seed(fault, expected_source):
    with pytest.raises(EnvFailure, match=expected_source) as failure:
        NeatAgent(FaultyEnv(fault=fault), seed=0, episodes=8).learn(generations=3)
    seed = int(str(failure.value).split("seed ")[1].split(".")[0])
    assert np.random.default_rng(seed).random() < 0.3


@pytest.mark.filterwarnings("ignore:invalid value")
def test_numpy_division_by_zero_gives_the_python_result():
    actual, expected = run_on_both_backends(FaultyEnv(fault=ZERO_DIVISION))
    assert np.isnan(expected.returns).any()
    np.testing.assert_equal(actual.cutoff_returns, expected.cutoff_returns)


def test_class_without_a_source_file_is_compiled():
    namespace = {"WalkEnv": WalkEnv, "__name__": "__main__"}
    exec("class NotebookEnv(WalkEnv):\n def start(self, rng): self.x = 100", namespace)
    agent = NeatAgent(namespace["NotebookEnv"], seed=0).learn(generations=1)
    assert "compiled rules" in agent.rollout
    assert agent.history[0].mean > 400


def test_env_with_a_render_method_is_replayed(tmp_path):
    NeatAgent(Snake, seed=0, workers=1).replay(tmp_path / "snake.gif")
    assert (tmp_path / "snake.gif").read_bytes().startswith(b"GIF")


@pytest.mark.parametrize("compiled", [True, False])
def test_missing_advance_is_reported_by_name(compiled):
    class IncompleteEnv(CompiledEnv):
        observation_space = Box(-1, 1, (1,))
        action_space = Discrete(2)

        def observe(self, observation):
            observation[0] = 1

    with pytest.raises(NeatGymError, match="needs a method advance"):
        NeatAgent(IncompleteEnv, workers=1, compiled=compiled).learn(generations=1)
