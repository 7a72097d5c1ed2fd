"""Finding the generators that a function uses, and seeding them for each call."""

import random
import sys
import types
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import cloudpickle
import gymnasium as gym
import numpy as np
import pytest

from neat_gym.envs.generators import find_generators, seed_per_call

MODULE_RNG = np.random.default_rng(0)


def draw_from_module(_):
    return MODULE_RNG.random()


def draw_from_argument(generator, _):
    return generator.random()


@dataclass(slots=True)
class NoisyObjective:
    generators: dict

    def __call__(self, _):
        return self.generators["noise"][0].random()


class ClassAttributeObjective:
    rng = random.Random(0)

    def compute_fitness(self, _):
        return self.rng.gauss()


def create_closure(value, draw):
    return lambda _: draw(value)


def create_seeded_env():
    env = gym.make("CartPole-v1")
    env.reset(seed=0)
    return env


FUNCTIONS = {
    "Generator": create_closure(np.random.default_rng(0), lambda rng: rng.random()),
    "MT19937": create_closure(np.random.Generator(np.random.MT19937(0)), lambda rng: rng.random()),
    "spawn": create_closure(np.random.default_rng(0), lambda rng: rng.spawn(1)[0].random()),
    "RandomState": create_closure(np.random.RandomState(0), lambda rng: rng.randn()),
    "PCG64": create_closure(np.random.RandomState(np.random.PCG64(0)), lambda rng: rng.randn()),
    "bound method": create_closure(np.random.default_rng(0).random, lambda draw: draw()),
    "object array": create_closure(np.array([random.Random(0)]), lambda rngs: rngs[0].random()),
    "env": create_closure(create_seeded_env(), lambda env: env.reset()[0][0]),
    "default": lambda _, rng=random.Random(0): rng.random(),  # noqa: B008
    "global": draw_from_module,
    "helper": lambda _: draw_from_module(None),
    "partial": partial(draw_from_argument, random.Random(0)),
    "attribute": NoisyObjective({"noise": [np.random.RandomState(0)]}),
    "class attribute": ClassAttributeObjective().compute_fitness,
    "random": lambda _: random.random(),
    "np.random": lambda _: np.random.randn(),  # noqa: NPY002
}


def draw_batch(function, indices):
    with seed_per_call(function) as call:
        return [call(None, (7, index)) for index in indices]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_draws_are_distinct_and_independent_of_batching(name):
    expected = draw_batch(FUNCTIONS[name], range(6))
    pickled = cloudpickle.dumps(FUNCTIONS[name])
    assert len(set(expected)) == 6
    assert [draw_batch(cloudpickle.loads(pickled), [index])[0] for index in range(6)] == expected


def test_generator_in_an_imported_module_is_found(monkeypatch):
    module = types.ModuleType("noise_module")
    module.rng = random.Random(0)
    monkeypatch.setitem(sys.modules, "noise_module", module)
    assert find_generators(lambda _: module.rng.random()) == [module.rng]


def test_seed_of_the_generator_changes_the_draws():
    functions = [partial(draw_from_argument, np.random.default_rng(seed)) for seed in (1, 2, 1)]
    first, second, third = (draw_batch(function, range(3)) for function in functions)
    assert first == third != second


def test_states_are_restored():
    rng = np.random.default_rng(3)
    global_state = random.getstate()
    draw_batch(lambda _: rng.random() + random.random(), range(3))
    assert rng.random() == np.random.default_rng(3).random()
    assert random.getstate() == global_state


def test_thread_that_exits_does_not_restore_a_shared_generator():
    def draw_after_other_thread(_):
        with ThreadPoolExecutor(1) as executor:
            executor.submit(draw_batch, draw_from_module, []).result()
        return MODULE_RNG.random()

    assert len(set(draw_batch(draw_after_other_thread, range(4)))) == 4


def test_system_random_is_not_seeded():
    assert len(set(draw_batch(partial(draw_from_argument, random.SystemRandom()), [0, 0]))) == 2
