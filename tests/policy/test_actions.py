"""Decoding outputs into actions: bounds and masks."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from toy_envs import AnySpaceEnv, MaskedEnv

from neat_gym import NeatAgent, NeatGymError

MAX_FLOAT32 = np.finfo(np.float32).max


def create_constant_agent(env, net_input, **settings):
    """Create an agent whose output nodes all have `net_input`, for every observation."""
    agent = NeatAgent(env, **settings)
    genes = agent.saved_champion().policy.genome.genes
    is_bias = genes["source"] < 0
    genes["weight"] = np.where(is_bias, net_input, 0)
    return agent


@pytest.mark.parametrize(
    ("activation", "extreme"), [("identity", 1), ("identity", 1e4), ("tanh", 20), ("sigmoid", 40)]
)
def test_actions_reach_both_bounds_and_never_exceed_them(activation, extreme):
    space = Box(np.float32([-0.4, 0.1, 1000, -7]), np.float32([0.4, 0.7, 1000.3, -7]))
    for net_input, bound in ((extreme, space.high), (-extreme, space.low)):
        env = AnySpaceEnv(action_space=space)
        agent = create_constant_agent(env, net_input, output_activation=activation)
        assert np.array_equal(agent.predict([0, 0])[0], bound)


def test_placeholder_bounds_do_not_scale_actions():
    space = Box(np.float32([-MAX_FLOAT32, -np.inf, 5]), np.float32([MAX_FLOAT32, np.inf, np.inf]))
    agent = create_constant_agent(AnySpaceEnv(action_space=space), 2)
    assert agent.predict([0, 0])[0].tolist() == [2, 2, 8]


@pytest.mark.parametrize("mask_source", ["info", "observation", "method"])
def test_the_mask_is_found_in_every_source(mask_source):
    agent = NeatAgent(gym.Wrapper(MaskedEnv(mask_source)), seed=0, workers=1, population_size=4)
    assert agent.learn(generations=2).evaluate(10).mean == 5


@pytest.mark.parametrize("output", [0, -5, -3e38])
def test_a_mask_applies_when_all_outputs_are_tied_or_negative(output):
    agent = create_constant_agent(MaskedEnv("info"), output)
    assert agent.predict(np.zeros((4, 2)), action_masks=np.eye(4))[0].tolist() == [0, 1, 2, 3]


def test_a_multidiscrete_action_takes_a_flat_mask_or_a_tuple_of_masks():
    agent = NeatAgent(AnySpaceEnv(action_space=MultiDiscrete([2, 3], start=[5, 0])))
    for mask in ([0, 1, 0, 0, 1], (np.int8([0, 1]), np.int8([0, 0, 1]))):
        assert agent.predict([0, 0], action_masks=mask)[0].tolist() == [6, 2]
    with pytest.raises(NeatGymError, match="5 options"):
        agent.predict([0, 0], action_masks=[1, 1])
    batch_masks = (np.eye(2)[[1, 0]], np.eye(3)[[2, 1]])
    actions, _ = agent.predict(np.zeros((2, 2)), action_masks=batch_masks)
    assert actions.tolist() == [[6, 2], [5, 1]]


def test_a_dict_action_takes_a_dict_of_masks_that_cannot_forbid_a_box_value():
    agent = NeatAgent(AnySpaceEnv(action_space=Dict(a=Discrete(3), b=Box(0, 1))))
    for box_mask in ([1], None):
        assert agent.predict([0, 0], action_masks={"b": box_mask, "a": [0, 0, 1]})[0]["a"] == 2
    with pytest.raises(NeatGymError, match="only choices"):
        agent.predict([0, 0], action_masks={"b": [0], "a": [0, 0, 1]})


@pytest.mark.parametrize(("output", "unmasked"), [(1, 1), (-1, 0)])
def test_a_multibinary_mask_fixes_values_as_in_gymnasium(output, unmasked):
    agent = create_constant_agent(AnySpaceEnv(action_space=MultiBinary(3)), output)

    def predict_action(observation, mask):
        return agent.predict(observation, action_masks=mask)[0].tolist()

    assert predict_action([0, 0], np.int8([1, 0, 2])) == [1, 0, unmasked]
    assert predict_action([0, 0], [True, False, True]) == [unmasked, 0, unmasked]
    batch_masks = np.int8([[1, 0, 2], [0, 1, 1]])
    assert predict_action(np.zeros((2, 2)), batch_masks) == [[1, 0, unmasked], [0, 1, 1]]
