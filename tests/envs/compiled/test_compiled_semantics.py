"""Compiled rules do what Python does, or fall back to Python and name the line."""

import linecache
import math
import re
from dataclasses import dataclass

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

from neat_gym import CompiledEnv, NeatAgent, NeatGymError
from neat_gym.envs.compiled.builder import compile_rules
from neat_gym.envs.compiled.entry_points import create_env_entry_points
from neat_gym.envs.compiled.faults import PythonRequiredError
from neat_gym.envs.compiled.verification import EnvVerifier


def compile_env(env):
    started_env = env.copy_initial_state()
    started_env.reset(seed=0)
    return compile_rules(env.copy_initial_state(), started_env, create_env_entry_points)


def iter_compiled_steps(env, step_count):
    """Yield the state buffer after each compiled step, or None once the rules have raised."""
    compiled = compile_env(env)
    words, _shared_arrays = compiled.create_state_buffer(env.copy_initial_state())
    buffer = words.view(compiled.buffer_dtype)[0]
    compiled.functions["start"].ctypes(words.ctypes.data)
    for _ in range(step_count):
        buffer["action"] = 0.25
        has_raised = compiled.functions["advance"].ctypes(words.ctypes.data)
        yield None if has_raised else buffer


def get_source_line(message):
    return linecache.getline(__file__, int(re.search(r"\.py, line (\d+)", str(message))[1]))


class BaseEnv(CompiledEnv):
    observation_space = Box(-np.inf, np.inf, (1,))
    action_space = Box(-1, 1, (1,))
    step_count = 0
    position = np.array([1.0, 2.0, 4.0])
    target = np.zeros(3)

    def observe(self, observation):
        observation[0] = self.step_count


class ExpressionsEnv(BaseEnv):
    observation_space = Box(-np.inf, np.inf, (12,), np.float64)
    results = np.zeros(12)
    elapsed = np.float32(0)
    offset = 0.5
    weights = np.array([0.1, 0.7], np.float32)
    pixels = np.array([200, 3], np.uint8)
    history = np.arange(3.0)

    def advance(self, action, rng):
        self.step_count += 1
        count = self.step_count
        self.elapsed += 0.1
        self.offset += action[0]
        self.weights = self.weights * 0.9
        self.history[1:] += self.history[:-1]
        previous = self.position
        self.position, self.target = self.target - 1, self.position
        self.results[0] = 3**-count
        self.results[1] = float(count == 2) + int(count > 3)
        self.results[2] = self.elapsed
        self.results[3] = self.weights[0] + 0.1 * action[0]
        self.results[4] = math.sqrt(self.weights[1])
        self.results[5] = (self.offset > 0) + (self.offset > 1)  # NumPy's booleans: a logical or.
        self.results[6] = (count > 0) + (count > 1)
        self.results[7] = int(self.pixels[1]) - int(self.pixels[0])
        self.results[8] = round(2.675 * count, 2)
        self.results[9] = self.position[2] - previous[2]
        self.results[10] = self.history[2]
        self.results[11] = self.weights[1] == self.weights[1] + 1e-10
        return 0.0, False, False

    def observe(self, observation):
        observation[:] = self.results


def test_expressions_have_exactly_the_python_values():
    env = ExpressionsEnv()
    env.reset(seed=0)
    for buffer in iter_compiled_steps(ExpressionsEnv(), 12):
        assert buffer["values"].tolist() == env.step([0.25])[0].tolist()


def compute_factorial(number):
    return 1 if number < 2 else number * compute_factorial(number - 1)


class UnsafeEnv(BaseEnv):
    case = 0
    number = 21
    counts = np.array([120], np.int8)

    def advance(self, action, rng):
        number = self.number
        reward = 0.0
        if self.case == 0:
            reward = number * 6364136223846793005 % 1000
        elif self.case == 1:
            reward = 2 ** (3 - number)
        elif self.case == 2:
            reward = number**15
        elif self.case == 3:
            reward = number << 60
        elif self.case == 4:
            reward = 1 >> (3 - number)
        elif self.case == 5:
            reward = self.counts[0] + number
        elif self.case == 6:
            reward = math.log(3 - number)
        elif self.case == 7:
            reward = int(10.0**number)
        elif self.case == 8:
            self.counts[0] = 10 * number
        elif self.case == 9:
            reward = compute_factorial(number)
        return reward, True, False


@pytest.mark.parametrize(
    ("case", "source"),
    [
        (0, "number * 6364"),
        (1, "2 ** (3 - number)"),
        (2, "number**15"),
        (3, "number << 60"),
        (4, "1 >> (3 - number)"),
        (5, "self.counts[0] + number"),
        (6, "math.log"),
        (7, "int(10.0**number)"),
        (8, "10 * number"),
        (9, "number * compute_factorial"),
    ],
)
def test_operation_with_a_different_machine_result_raises_and_names_its_line(case, source):
    assert list(iter_compiled_steps(UnsafeEnv(case=case, number=1), 1)) != [None]
    assert list(iter_compiled_steps(UnsafeEnv(case=case), 1)) == [None]
    assert source in get_source_line(compile_env(UnsafeEnv()).faults.pop_failed_check())


def test_run_whose_episodes_overflow_falls_back_to_python():
    with pytest.warns(UserWarning, match="overflows") as warnings:
        agent = NeatAgent(UnsafeEnv, seed=0, workers=1, population_size=5).learn(generations=1)
    assert "6364" in get_source_line(warnings[0].message)
    assert agent.history[0].best == 21 * 6364136223846793005 % 1000


class LargeConstantEnv(BaseEnv):
    def advance(self, action, rng):
        return (self.step_count - 1) % 2**64, True, False


class LargeFieldEnv(BaseEnv):
    modulus = 10**30

    def advance(self, action, rng):
        return -1 % self.modulus, True, False


class SharedArrayEnv(BaseEnv):
    def start(self, rng):
        self.target = self.position[:]

    def advance(self, action, rng):
        self.position[0] += 1
        return self.target[0], True, False


class InitialViewEnv(BaseEnv):
    position = np.ones(3)
    target = position[1:]

    def advance(self, action, rng):
        self.position[1] += 1
        return self.target[0], True, False


class FloatInListEnv(BaseEnv):
    scores = [0, 0]  # noqa: RUF012

    def advance(self, action, rng):
        self.scores[0] += 0.5
        return self.scores[0], True, False


@pytest.mark.parametrize(
    ("env_class", "source", "expected_return"),
    [
        (LargeConstantEnv, "2**64", 2.0**64),
        (LargeFieldEnv, "self.modulus", 1e30),
        (SharedArrayEnv, "self.position[:]", 2),
        (InitialViewEnv, "self.position[1] += 1", 2),
        (FloatInListEnv, "+= 0.5", 0.5),
    ],
)
def test_rules_with_different_compiled_semantics_train_in_python(
    env_class, source, expected_return
):
    with pytest.warns(UserWarning, match="runs in Python") as warnings:
        agent = NeatAgent(env_class, seed=0, workers=1, critic=False).learn(generations=1)
    assert source in get_source_line(warnings[0].message)
    assert "real env" in agent.rollout
    assert agent.history[0].best == expected_return


def test_exception_handler_requires_python():
    class HandlerEnv(BaseEnv):
        def advance(self, action, rng):
            try:
                return 2 ** (self.step_count - 1), True, False
            except Exception:
                return 0.0, True, False

    with pytest.raises(PythonRequiredError, match="exceptions"):
        compile_env(HandlerEnv())


@dataclass
class Vector:
    length: float


def test_creating_an_object_is_rejected_with_its_line():
    class ObjectEnv(BaseEnv):
        def advance(self, action, rng):
            return Vector(1.0).length, True, False

    with pytest.raises(NeatGymError, match="NamedTuple") as error:
        compile_env(ObjectEnv())
    assert "Vector(1.0)" in get_source_line(error.value)


class DivergentEnv(BaseEnv):
    """`sum` compensates for rounding only in Python, so `error` is 0 there and 1 when compiled."""

    action_space = Discrete(50)
    chaos = 0.3
    terms = (1e16, -1.0, -1e16)
    last_step = 300
    reward_scale = 0.0
    trigger_action = -1

    def advance(self, action, rng):
        self.step_count += 1
        self.chaos = 3.99 * self.chaos * (1 - self.chaos) * 0.9999**self.step_count
        error = 1 + sum(self.terms)
        is_over = self.step_count == self.last_step
        reward = self.reward_scale * (1 + error * is_over) + error * (action == self.trigger_action)
        return reward, is_over, False


@pytest.mark.parametrize("reward_scale", [0.0, 1e-12, 1.0])
def test_verifier_finds_a_last_reward_of_any_size_but_ignores_rounding(reward_scale):
    env = DivergentEnv(reward_scale=reward_scale)
    verifier = EnvVerifier(env, compile_env(env))
    verifier.reset(seed=0)
    while not verifier.step(0)[2]:
        assert not verifier.difference
    assert ("its reward was" in verifier.difference) == bool(reward_scale)


def test_verifier_tries_actions_that_the_champion_does_not_take():
    env = DivergentEnv(trigger_action=17)
    agent = NeatAgent(env, seed=0, workers=1, population_size=2, critic=False)
    with pytest.warns(UserWarning, match="its reward was"):
        agent.learn(generations=1)
