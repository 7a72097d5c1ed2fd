"""In Python, an episode's changes to the fields are undone, and the user's changes are kept."""

import pickle
import threading
from collections import deque
from types import SimpleNamespace

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

from neat_gym import CompiledEnv, CompiledGame
from neat_gym.envs.fingerprints import compute_fingerprint


class BaseEnv(CompiledEnv):
    observation_space = Box(0, 1, (1,))
    action_space = Discrete(2)

    def observe(self, observation):
        pass


class ContainerEnv(BaseEnv):
    container = None

    def __init__(self, container, modify, measure):
        self.container = container
        self.modify = modify
        self.measure = measure

    def advance(self, action, rng):
        self.modify(self.container)
        return self.measure(self.container), True, False


class GridEnv(BaseEnv):
    grid = np.zeros((1, 2))
    increment = 0

    def advance(self, action, rng):
        row = self.grid[0]
        row[0] += self.increment
        return row[0] + row[1], False, False


def get_first_reward(env):
    env.reset(seed=0)
    return env.step(0)[1]


@pytest.mark.parametrize(
    ("container", "modify", "measure"),
    [
        ([], lambda items: items.append(0), len),
        (deque(), lambda items: items.append(0), len),
        (set(), lambda items: items.add(len(items)), len),
        ({}, lambda items: items.update({len(items): 0}), len),
        (
            ({"log": []},),
            lambda items: items[0]["log"].append(0),
            lambda items: len(items[0]["log"]),
        ),
        (SimpleNamespace(log=[]), lambda item: item.log.append(0), lambda item: len(item.log)),
    ],
)
@pytest.mark.parametrize("is_read", [False, True])
def test_container_is_restored(container, modify, measure, is_read):
    env = ContainerEnv(container, modify, measure)
    for _ in range(3):
        assert get_first_reward(env) == 1
        assert not is_read or measure(env.container) == 1
    assert measure(container) == 0


@pytest.mark.parametrize("grid", [np.zeros((1, 2)), np.zeros((90, 90)), [[0.0, 0.0]]])
@pytest.mark.parametrize("increment", [0, 1])
def test_in_place_edit_between_episodes_is_kept(grid, increment):
    env = GridEnv(increment=increment)
    env.grid = grid
    assert get_first_reward(env) == increment
    env.grid[0][1] = 10
    assert [get_first_reward(env), get_first_reward(env)] == [10 + increment] * 2
    env = pickle.loads(pickle.dumps(env))
    env.grid[0][1] = 20
    assert get_first_reward(env) == 20 + increment


@pytest.mark.parametrize("size", [2, 90])
def test_change_in_mid_episode_is_kept_if_the_rules_only_read_the_field(size):
    env = GridEnv(grid=np.zeros((size, size)))
    env.reset(seed=0)
    env.grid[0, 1] = 10
    assert [env.step(0)[1], get_first_reward(env)] == [10, 10]
    env.grid = np.ones((size, size))
    assert [env.step(0)[1], get_first_reward(env)] == [2, 2]


def test_changes_by_observe_and_action_masks_are_restored():
    class CountingEnv(BaseEnv):
        observation_count = 0
        mask_counts = np.zeros(1)

        def observe(self, observation):
            self.observation_count += 1

        def action_masks(self):
            self.mask_counts[0] += 1
            return True, True

        def advance(self, action, rng):
            return self.observation_count + self.mask_counts[0], True, False

    env = CountingEnv()
    for _ in range(3):
        assert get_first_reward(env) == 1
        env.action_masks()


def test_value_that_cannot_be_copied_is_shared():
    env = ContainerEnv(threading.Lock(), lambda lock: None, lambda lock: lock.locked())
    assert [get_first_reward(env), get_first_reward(env)] == [0, 0]


def test_generator_inside_an_object_does_not_repeat_its_draws():
    noise = SimpleNamespace(rng=np.random.default_rng(0))
    env = ContainerEnv(noise, lambda item: None, lambda item: item.rng.random())
    assert get_first_reward(env) != get_first_reward(env)


def test_trying_a_move_leaves_a_list_unchanged():
    class ListGame(CompiledGame):
        observation_space = Box(0, 9, (2,))
        action_space = Discrete(2)
        afterstates = True
        counts = [0, 0]  # noqa: RUF012

        def advance(self, action, rng):
            self.counts[action] += 1
            return (0, 0), False, False

        def observe(self, observation, player):
            observation[:] = self.counts

    game = ListGame().env()
    game.reset()
    observation = game.last()[0]
    assert observation["positions"].tolist() == [[[1, 0]], [[0, 1]]]
    assert observation["observation"].tolist() == [0, 0]


@pytest.mark.parametrize(
    "env", [GridEnv(increment=1), ContainerEnv([], lambda items: items.append(0), len)]
)
def test_equal_episodes_leave_equal_states(env):
    """Otherwise the env would seem to have side effects, and would lose its workers."""
    digests = set()
    for _ in range(3):
        get_first_reward(env)
        digests.add(compute_fingerprint(env))
    assert len(digests) == 1


@pytest.mark.parametrize("size", [8, 80])
def test_edit_through_a_reference_from_an_earlier_episode_is_rejected(size):
    class TableEnv(BaseEnv):
        prices = np.ones((size, size))

        def advance(self, action, rng):
            return self.prices[0, 0], True, False

    env = TableEnv()
    env.reset(seed=0)
    earlier_prices = env.prices
    env.reset(seed=0)
    with pytest.raises(ValueError, match="read-only"):
        earlier_prices[:] = 5
