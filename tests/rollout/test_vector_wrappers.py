"""A vector env, in any of Gymnasium's forms, gives the episodes of the single env."""

import random
import warnings
from contextlib import closing
from functools import cache, partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorWrapper
from gymnasium.wrappers import vector as vector_wrappers
from PIL import Image
from slot_envs import MaskedEnv, VariableLengthEnv
from toy_envs import ComparisonEnv

from neat_gym import NeatAgent, NeatGymError

EPISODE_COUNT = 11


@pytest.fixture(scope="module")
def train_champion(tmp_path_factory):
    """A cached function that returns a champion's file, and its returns on the single env."""

    @cache
    def train_on_single_env(create_env, *args):
        agent = NeatAgent(
            partial(create_env, *args), seed=0, workers=1, population_size=6, critic=False
        )
        path = tmp_path_factory.mktemp("champion") / "champion.json"
        agent.learn(generations=1).save(path)
        return path, agent.evaluate(EPISODE_COUNT, seed=0).returns

    return train_on_single_env


@pytest.fixture(scope="module", params=AutoresetMode)
def async_env(request):
    vector_env = AsyncVectorEnv(
        [VariableLengthEnv] * 2, shared_memory=False, autoreset_mode=request.param
    )
    with closing(vector_env):
        yield vector_env


def evaluate_on_vector_env(champion_path, vector_env):
    agent = NeatAgent.load(champion_path, vector_env)
    agent.evaluate(3, seed=100)  # This leaves slots in every state.
    return agent.evaluate(EPISODE_COUNT, seed=0).returns


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("wrapper", [VectorWrapper, vector_wrappers.DictInfoToList])
@pytest.mark.parametrize("mask_source", ["info", "observation", "method"])
@pytest.mark.parametrize("mask_form", ["array", "dict", "tuple"])
def test_masks_act_as_in_a_single_env(train_champion, mask_form, mask_source, wrapper, mode):
    champion_path, expected = train_champion(MaskedEnv, mask_form, mask_source)
    env_factories = [partial(MaskedEnv, mask_form, mask_source)] * 2
    vector_env = wrapper(SyncVectorEnv(env_factories, autoreset_mode=mode))
    assert evaluate_on_vector_env(champion_path, vector_env) == expected


def test_mask_method_of_a_vector_wrapper_is_used(train_champion):
    class MaskWrapper(VectorWrapper):
        def action_masks(self):
            return np.stack(self.env.get_attr("mask"))

    vector_env = MaskWrapper(SyncVectorEnv([partial(MaskedEnv, "array", None)] * 3))
    champion_path, expected = train_champion(MaskedEnv, "array", "method")
    assert evaluate_on_vector_env(champion_path, vector_env) == expected


WRAPPER_ARGUMENTS = {
    "RecordEpisodeStatistics": (),
    "ClipAction": (),
    "RescaleAction": (0.0, 4.0),
    "ClipReward": (-0.5, 0.5),
    "TransformReward": (lambda reward: 2 * reward,),
    "FlattenObservation": (),
    "RescaleObservation": (0.0, 3.0),
    "DtypeObservation": (np.float64,),
    "ReshapeObservation": ((2, 1),),
}


def create_wrapped_env(wrapper_name):
    wrapper = getattr(gym.wrappers, wrapper_name)
    return wrapper(VariableLengthEnv(), *WRAPPER_ARGUMENTS[wrapper_name])


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("name", WRAPPER_ARGUMENTS)
@pytest.mark.filterwarnings("ignore:.*precision lowered", "ignore:overflow encountered in cast")
def test_vector_wrapper_gives_the_returns_of_its_single_form(train_champion, name, mode):
    if "Observation" in name and mode is AutoresetMode.SAME_STEP:
        pytest.skip("Gymnasium refuses this pair.")
    champion_path, expected = train_champion(create_wrapped_env, name)
    vector_env = SyncVectorEnv([VariableLengthEnv] * 3, autoreset_mode=mode)
    vector_env = getattr(vector_wrappers, name)(vector_env, *WRAPPER_ARGUMENTS[name])
    assert evaluate_on_vector_env(champion_path, vector_env) == pytest.approx(expected, abs=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("wrapper", [VectorWrapper, vector_wrappers.RecordEpisodeStatistics])
def test_async_env_without_shared_memory_runs_the_seeded_episodes(
    train_champion, async_env, wrapper
):
    champion_path, expected = train_champion(VariableLengthEnv)
    assert evaluate_on_vector_env(champion_path, wrapper(async_env)) == expected


def test_wrapper_that_takes_only_an_integer_seed_trains():
    class OffsetSeed(VectorWrapper):
        def reset(self, *, seed=None, options=None):
            return self.env.reset(seed=seed + 1, options=options)

    agent = NeatAgent(OffsetSeed(SyncVectorEnv([ComparisonEnv] * 4)), seed=0).learn(generations=1)
    assert len(agent.evaluate(5).returns) == 5


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("wrapper", [VectorWrapper, vector_wrappers.DictInfoToList])
def test_episode_has_the_infos_and_observations_of_a_single_env(wrapper, mode):
    def record_episodes(env):
        episodes = []

        def compute_fitness(episode):
            episodes.append((episode.observations.tolist(), list(episode.infos)))
            return 0.0

        agent = NeatAgent(env, seed=0, workers=1, population_size=4, fitness=compute_fitness)
        agent.learn(generations=1)
        episodes.clear()
        agent.evaluate(EPISODE_COUNT, seed=0)
        return sorted(episodes, key=lambda episode: episode[0])

    vector_env = wrapper(SyncVectorEnv([VariableLengthEnv] * 3, autoreset_mode=mode))
    assert record_episodes(vector_env) == record_episodes(VariableLengthEnv)


def train_briefly(env):
    return NeatAgent(env, seed=0, population_size=6).learn(generations=2).history


class CountingOffset(gym.vector.VectorObservationWrapper):
    call_count = 0

    def observations(self, observations):
        self.call_count += 1
        return observations + np.float32(1e-3 * self.call_count)


@pytest.mark.parametrize(
    ("create_env", "is_normalizing"),
    [
        (lambda: vector_wrappers.NormalizeObservation(SyncVectorEnv([ComparisonEnv] * 2)), True),
        (lambda: vector_wrappers.NormalizeReward(SyncVectorEnv([ComparisonEnv] * 2)), True),
        (
            lambda: SyncVectorEnv([lambda: gym.wrappers.NormalizeObservation(ComparisonEnv())] * 2),
            True,
        ),
        (lambda: CountingOffset(SyncVectorEnv([ComparisonEnv] * 2)), False),
    ],
)
def test_wrapper_with_state_is_not_reported_as_ignoring_the_seed(create_env, is_normalizing):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        histories = [train_briefly(create_env) for _ in range(2)]
    assert histories[0] == histories[1]
    assert all("normalizing wrapper" in str(record.message) for record in caught)
    assert bool(caught) == is_normalizing


@pytest.mark.filterwarnings("error")
def test_sub_envs_that_use_the_global_generator_repeat():
    class GlobalNoiseEnv(ComparisonEnv):
        def sample_observation(self):
            return np.float32([random.random(), random.random()])

    histories = [train_briefly(SyncVectorEnv([GlobalNoiseEnv] * 2)) for _ in range(2)]
    assert histories[0] == histories[1]


@pytest.mark.extras
def test_batch_size_below_num_envs_is_refused():
    gym.register_envs(pytest.importorskip("ale_py"))
    vector_env = gym.make_vec("ALE/Pong-v5", 2, batch_size=1, num_threads=1)
    with pytest.raises(NeatGymError, match="batch_size=1 and num_envs=2"):
        NeatAgent(vector_wrappers.DictInfoToList(vector_env))


@pytest.mark.parametrize("vectorization_mode", ["sync", "vector_entry_point"])
def test_replay_passes_render_mode_to_the_factory(tmp_path, vectorization_mode):
    create_env = partial(gym.make_vec, "CartPole-v1", 2, vectorization_mode)
    agent = NeatAgent(create_env, seed=0, population_size=4, max_episode_steps=4).learn(
        generations=1
    )
    assert agent.replay(tmp_path / "replay.gif") == 4
    with Image.open(tmp_path / "replay.gif") as image:
        assert image.size == (600, 400)
