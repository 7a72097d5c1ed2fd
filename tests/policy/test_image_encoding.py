"""An observation's encoding keeps different values distinct, whatever its space declares."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from toy_envs import AnySpaceEnv

from neat_gym import NeatAgent, NeatGymError
from neat_gym.policy.image_preprocessor import ImagePreprocessor
from neat_gym.policy.image_selection import select_image_spec
from neat_gym.policy.spaces import to_space_spec

PLACEHOLDER_BOUNDS = [1e3, 1e6, 1e10, float(np.finfo(np.float32).max)]


class ReplayEnv(gym.Env):
    """Returns `frames` in order. The reward is the negated distance of the action from 0.5."""

    def __init__(self, observation_space, frames, action_bound=1.0):
        self.observation_space = observation_space
        self.action_space = Box(-action_bound, action_bound, (1,))
        self.frames = frames

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.index = 0
        return self.frames[0], {}

    def step(self, action):
        self.index += 1
        is_last = self.index == len(self.frames) - 1
        return self.frames[self.index], -abs(float(action[0]) - 0.5), is_last, False, {}


def create_image_spec(space, first_value=0, is_required=False):
    return select_image_spec(
        to_space_spec(space, "observation"),
        lambda: np.full(space.shape, first_value),
        is_required=is_required,
    )


def create_frame(shape, value, cell=(3, 3)):
    frame = np.zeros(shape)
    frame[cell] = value
    return frame


def assert_distinct(image_spec, frames, min_difference=1e-3):
    channels = [ImagePreprocessor(image_spec).preprocess_image(frame) for frame in frames]
    for index, current in enumerate(channels):
        for earlier in channels[:index]:
            assert abs(current - earlier).max() > min_difference


@pytest.mark.parametrize("first_value", [0, 2, 200])
@pytest.mark.parametrize("shape", [(8, 8), (7, 7, 3), (30, 30)], ids=str)
def test_every_byte_is_distinct_for_any_first_frame(shape, first_value):
    image_spec = create_image_spec(Box(0, 255, shape, np.uint8), first_value)
    values = [*range(20), 100, 200, 254, 255]
    assert_distinct(image_spec, [create_frame(shape, value).astype(np.uint8) for value in values])


@pytest.mark.parametrize(
    "space",
    [Box(0, 3, (6, 6), int), Box(-128, 127, (6, 6), np.int8), Box(0, 1, (6, 6), np.int32)],
    ids=str,
)
def test_fractions_and_values_outside_the_bounds_are_distinct(space):
    values = [-9, -2, -1, 0, 0.25, 0.75, 1, 2.5, 3, 4, 40]
    assert_distinct(
        create_image_spec(space), [create_frame((6, 6), value) for value in values], 0.1
    )


@pytest.mark.parametrize(
    ("space", "code_count"),
    [
        (Box(0, 255, (7, 7, 3), np.uint8), 12),
        (Box(0, 255, (7, 7, 3), np.float32), 12),
        (Box(0, 20, (7, 7, 3), np.uint8), 21),
        (MultiDiscrete(np.full((7, 7, 3), 25)), 25),
    ],
    ids=["bytes", "floats", "declared", "choices"],
)
def test_codes_are_one_hot(space, code_count):
    frame = np.random.default_rng(0).integers(code_count, size=(7, 7, 3))
    expected = np.eye(code_count)[frame].transpose(2, 3, 0, 1).reshape(-1, 7, 7)
    np.testing.assert_array_equal(
        ImagePreprocessor(create_image_spec(space)).preprocess_image(frame), expected
    )


def test_nan_among_codes_is_refused():
    agent = NeatAgent(AnySpaceEnv(Box(0, 3, (6, 6), int)), seed=0)
    with pytest.raises(NeatGymError, match="not finite"):
        agent.predict(create_frame((6, 6), np.nan))


@pytest.mark.parametrize("region", [np.s_[8:12, 8:12], np.s_[:, :]], ids=["object", "whole frame"])
@pytest.mark.parametrize("side", [16, 40, 96])
def test_colours_of_equal_mean_or_luminance_are_distinct(side, region):
    colours = [(0, 0, 0), (255, 0, 0), (0, 255, 0), (0, 0, 255), (85,) * 3, (0, 130, 0), (76,) * 3]
    shape = (side, side, 3)
    image_spec = create_image_spec(Box(0, 255, shape, np.uint8), first_value=200)
    assert_distinct(image_spec, [create_frame(shape, colour, region) for colour in colours], 0.01)


def test_a_stack_of_three_frames_keeps_their_order():
    shape = (3, 84, 84)
    frames = [create_frame(shape, 255, (index, 5, 5)) for index in range(3)]
    assert_distinct(create_image_spec(Box(0, 255, shape, np.uint8)), frames)


def test_downsampling_keeps_the_last_row_and_column():
    shape = (101, 91)
    frames = [create_frame(shape, 255, cell) for cell in [(100, 0), (0, 90), (100, 90)]]
    assert_distinct(create_image_spec(Box(0, 255, shape, np.uint8)), [np.zeros(shape), *frames])


@pytest.mark.parametrize(
    "space",
    [Box(0, 1, (400, 10)), Box(-np.inf, np.inf, (100, 50)), Box(0, 40, (60, 60), int)],
    ids=["scaled table", "unbounded table", "codes"],
)
def test_neighbouring_columns_of_a_table_are_not_averaged(space):
    frames = [create_frame(space.shape, 1, (0, column)) for column in range(2)]
    assert_distinct(create_image_spec(space, is_required=True), frames)


def test_a_channel_of_small_range_stays_visible_beside_a_wide_one():
    space = Box(0, np.full((64, 64, 2), [255, 1], np.float32))
    frames = [create_frame(space.shape, value, (3, 3, 1)) for value in (0, 1)]
    assert create_image_spec(space) is None
    assert_distinct(create_image_spec(space, is_required=True), frames, 0.1)


@pytest.mark.parametrize("shape", [(6, 6), (2, 8, 6), (70, 70)], ids=str)
def test_placeholder_bounds_give_the_encoding_of_infinite_bounds(shape):
    spaces = [Box(low, bound, shape) for bound in PLACEHOLDER_BOUNDS for low in (0, -bound)]
    spaces.append(Box(0, 2**31 - 1, shape, np.int32))
    expected = create_image_spec(Box(-np.inf, np.inf, shape), is_required=True)
    for space in spaces:
        assert create_image_spec(space) is None
        assert create_image_spec(space, is_required=True) == expected


def test_placeholder_bounds_give_the_champion_of_infinite_bounds():
    prices = np.random.default_rng(0).normal(500, 20, (8, 6, 6)).astype(np.float32)
    actions = []
    for bound in (np.inf, *PLACEHOLDER_BOUNDS[2:]):
        env = ReplayEnv(Box(-bound, bound, (6, 6)), prices, action_bound=bound)
        agent = NeatAgent(env, seed=0, workers=1, population_size=8).learn(generations=2)
        actions.append(agent.predict(prices)[0].tolist())
    assert actions[1:] == [actions[0]] * 2


@pytest.mark.parametrize(
    ("space", "observation"), [(Discrete(2), 0.5), (MultiDiscrete([2, 2]), np.array([0, 0.5]))]
)
def test_a_fraction_is_not_truncated_to_a_discrete_value(space, observation):
    agent = NeatAgent(ReplayEnv(space, [observation] * 2), seed=0, workers=1)
    assert agent.predict(2 * observation)[0] == agent.predict(np.int64(2 * observation))[0]
    with pytest.raises(NeatGymError, match="not in the discrete observation space"):
        agent.predict(observation)
    with pytest.raises(NeatGymError, match="only integers"):
        agent.learn(generations=1)
