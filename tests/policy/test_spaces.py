"""Every supported space works as an observation and as an action, and others are refused."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Sequence, Text, Tuple
from toy_envs import SPACES, AnySpaceEnv, Limb, ToyEnv, flatten_value

from neat_gym import NeatAgent, NeatGymError
from neat_gym.policy.observations import create_observation_flattener
from neat_gym.policy.spaces import (
    get_flat_size,
    get_leaves,
    map_leaves,
    nest_leaves,
    to_space_spec,
)

NESTED_SPACE = Dict([("b", Discrete(3)), ("a", Tuple([Box(0, 1, (2,)), Dict()]))])


def stack_values(space, values):
    batch = gym.vector.utils.create_empty_array(space, len(values))
    return gym.vector.utils.concatenate(space, values, batch)


@pytest.mark.parametrize(
    "space", [NESTED_SPACE, to_space_spec(NESTED_SPACE, "action")], ids=["gymnasium", "spec"]
)
def test_traversals_keep_the_nesting_and_the_key_order(space):
    assert [path for path, _ in get_leaves(space)] == [("b",), ("a", 0)]
    value = nest_leaves(space, [1, 2])
    assert list(value.items()) == [("b", 1), ("a", (2, {}))]
    results = map_leaves(
        lambda leaf, first, second: (leaf.shape, first + second), space, value, value
    )
    assert results == {"b": ((), 2), "a": (((2,), 4), {})}


@pytest.mark.parametrize("space", SPACES, ids=str)
def test_every_space_works_for_observations_and_actions_after_saving(space, tmp_path):
    env = AnySpaceEnv(space, space)  # Its `step` asserts that each action is in the space.
    agent = NeatAgent(env, seed=0, workers=1, weight_scale=3, population_size=4, episodes=1)
    agent.learn(generations=2)
    assert env.actions
    agent.save(tmp_path / "champion.json")
    loaded = NeatAgent.load(tmp_path / "champion.json")
    observations = [env.reset(seed=seed)[0] for seed in range(4)]
    actions = [agent.predict(observation)[0] for observation in observations]
    assert all(space.contains(action) for action in actions)
    batch_actions, _ = loaded.predict(stack_values(space, observations))
    np.testing.assert_equal(batch_actions, stack_values(space, actions))


@pytest.mark.parametrize("space", SPACES, ids=str)
def test_a_batch_of_box_observations_gives_the_actions_of_its_rows(space):
    agent = NeatAgent(AnySpaceEnv(Box(-1, 1, (2, 3)), space), seed=0, weight_scale=3)
    batch = np.random.default_rng(0).normal(size=(20, 3, 2)).transpose(0, 2, 1)
    expected = stack_values(space, [agent.predict(row)[0] for row in batch])
    np.testing.assert_equal(agent.predict(batch)[0], expected)
    batch[7, 1, 1] = np.nan
    with pytest.raises(NeatGymError, match="NaN"):
        agent.predict(batch)


@pytest.mark.parametrize("space", SPACES, ids=str)
def test_observations_are_flattened_as_in_gymnasium(space):
    space_spec = to_space_spec(space, "observation")
    out = np.full(get_flat_size(space_spec), np.nan)
    space.seed(0)
    observation = space.sample()
    create_observation_flattener(space_spec, out)(observation)
    np.testing.assert_allclose(out, flatten_value(space, observation))


def test_a_discrete_action_is_a_numpy_scalar_that_toy_text_accepts():
    agent = NeatAgent("FrozenLake-v1", seed=0, workers=1, population_size=4).learn(generations=1)
    assert type(agent.predict(0)[0]) is np.int64


def test_the_key_order_of_a_dict_is_saved(tmp_path):
    subspaces = [("b", Box(-1, 1, (1,))), ("a", Box(-1, 1, (2,)))]
    action_space = Box(-9, 9, (1,))
    agent = NeatAgent(
        AnySpaceEnv(Dict(subspaces), action_space), seed=0, workers=1, population_size=4
    )
    agent.learn(generations=2).save(tmp_path / "champion.json")
    loaded = NeatAgent.load(
        tmp_path / "champion.json", AnySpaceEnv(Dict(subspaces[::-1]), action_space)
    )
    observation = {"a": [0.5, -1], "b": [1]}
    assert loaded.predict(observation)[0] == agent.predict(observation)[0]


def test_actions_have_the_envs_enum_members_as_keys():
    env = AnySpaceEnv(action_space=Dict([(key, Discrete(2)) for key in Limb]))
    agent = NeatAgent(env, seed=0, workers=1, population_size=4).learn(generations=1)
    for action in (env.actions[0], agent.predict([0, 0])[0]):
        assert [type(key) for key in action] == [Limb, Limb]


@pytest.mark.parametrize(
    ("spaces", "message"),
    [
        ({"observation_space": Text(5)}, "Text.*TransformObservation"),
        ({"observation_space": Dict(a=Sequence(Discrete(2)))}, "Sequence"),
        ({"observation_space": Box(0, 1, (100_800,))}, "100,800.*TransformObservation"),
        ({"observation_space": Dict({frozenset(): Discrete(2)})}, "cannot hold the Dict key"),
        (
            {"observation_space": Dict(mission=Text(5), x=Discrete(2))},
            r"\['mission'\].*FilterObservation\(env, \['x'\]\)",
        ),
        ({"action_space": Discrete(10**9)}, "TransformAction"),
    ],
)
def test_an_unsupported_space_is_refused_by_the_constructor(spaces, message):
    with pytest.raises(NeatGymError, match=message):
        NeatAgent(AnySpaceEnv(**spaces))


@pytest.mark.parametrize("value", [-1, 3])
@pytest.mark.parametrize("space", [Discrete(3), MultiDiscrete([3, 3])])
def test_a_discrete_value_outside_its_space_is_reported(space, value):
    class OutOfRangeEnv(ToyEnv):
        observation_space = Dict(level=space, other=Discrete(2))

        def sample_observation(self):
            return {"level": np.full(space.shape, value)[()], "other": 0}

    with pytest.raises(NeatGymError, match=rf"observation \[? ?{value}.*choices"):
        NeatAgent(OutOfRangeEnv, workers=1).learn(generations=1)


def test_a_scalar_observation_is_not_broadcast_to_several_inputs():
    class ScalarEnv(ToyEnv):
        def sample_observation(self):
            return 0.5

    with pytest.raises(NeatGymError, match="has 1 values"):
        NeatAgent(ScalarEnv, workers=1).learn(generations=1)


@pytest.mark.parametrize(
    "settings",
    [{}, {"hybrid": "baldwin", "fine_tune_options": {"steps": 1, "learning_rate": 0.01}}],
    ids=["evolution", "hybrid"],
)
@pytest.mark.slow
def test_a_scalar_observation_and_a_reward_of_shape_1_are_accepted(settings):
    class LooseShapeEnv(ToyEnv):
        observation_space = Box(-1, 1, (1,))
        action_space = Box(-1, 1, (1,))

        def sample_observation(self):
            return self.np_random.uniform(-1, 1)

        def compute_reward(self, action):
            return -abs(action - self.observation)

    agent = NeatAgent(LooseShapeEnv, seed=0, workers=1, **settings)
    agent.learn(generations=40, target=-0.1)
    assert agent.predict(0.5)[0].tolist() == pytest.approx([0.5], abs=0.1)
