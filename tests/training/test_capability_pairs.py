"""Each pair of features in the capability table either trains or is refused by name."""

from itertools import combinations

import gymnasium as gym
import numpy as np
import pytest
from dask_clusters import create_local_client
from toy_envs import ComparisonEnv, DotEnv
from toy_games import RockPaperScissors, TwoRoleGame

from neat_gym import NeatAgent, NeatGymError
from neat_gym.training.capabilities import FEATURES, find_conflict


class ImageGame(RockPaperScissors):
    shared_observation_space = DotEnv.observation_space


class ContinuousGame(RockPaperScissors):
    shared_action_space = gym.spaces.Box(-1, 1, (1,))

    def compute_rewards(self, actions):
        lead = float(actions["a"][0] - actions["b"][0])
        return {"a": lead, "b": -lead}


GAMES = {
    "continuous_game": ContinuousGame,
    "image_game": ImageGame,
    "board_game": "neat_gym/ConnectFour-v0",
    "competitive_game": "neat_gym/PrisonersDilemma-v0",
}


def find_env_types(pair):
    """Return the env types that `pair` needs, or None if no env has both."""
    env_types = {FEATURES[name].env for name in pair if name != "selfplay"} - {None}
    if env_types == {"board_game", "competitive_game"} and "invaders" not in pair:
        return {"board_game"}
    if env_types == {"image"} and "selfplay" in pair:
        return {"image_game"}
    if len(env_types) == 2 and env_types != {"image", "vector"}:
        return None
    return env_types


def can_be_requested(pair):
    """Return whether one call can ask for both features: no setting needs two values."""
    first_settings, second_settings = (FEATURES[name].settings for name in pair)
    shared_names = first_settings.keys() & second_settings.keys()
    agrees = all(first_settings[name] == second_settings[name] for name in shared_names)
    return agrees and find_env_types(pair) is not None


def create_env(pair):
    env_types = find_env_types(pair)
    single_env = DotEnv if "image" in env_types else ComparisonEnv
    if "vector" in env_types:
        return gym.vector.SyncVectorEnv([single_env] * 2)
    for env_type, game in GAMES.items():
        if env_type in env_types:
            return game
    return (
        TwoRoleGame
        if "role_game" in env_types or ("selfplay" in pair and not env_types)
        else single_env
    )


def create_demonstrations(env):
    if isinstance(env, gym.vector.VectorEnv):
        space = env.single_observation_space
    elif env in (TwoRoleGame, ContinuousGame):
        space = ComparisonEnv.observation_space
    else:
        space = (gym.make(env) if isinstance(env, str) else env()).observation_space
    return [space.sample() for _ in range(4)], np.array([0, 1, 0, 1])


@pytest.fixture(scope="module")
def dask_client():
    with create_local_client() as client:
        yield client


@pytest.fixture(autouse=True)
def shorten_learner_generations(monkeypatch):
    for name in ("MIN_GENERATION_STEPS", "MIN_ROLLOUT_STEPS"):
        monkeypatch.setattr(f"neat_gym.hybrid.critic.collection.{name}", 100)


def train_pair(pair, request):
    env = create_env(pair)
    user_values = {
        "fitness": lambda: lambda episode: episode.rewards.sum(),
        "behaviour": lambda: lambda episode: [episode.rewards.sum()],
        "demonstrations": lambda: create_demonstrations(env),
        "cluster": lambda: request.getfixturevalue("dask_client"),
        "eval_env": lambda: create_env(pair),
        "invaders": lambda: ["always_defect"],
    }
    arguments = {"seed": 0, "workers": 1, "population_size": 10, "episodes": 1}
    for name in pair:
        for key, value in FEATURES[name].settings.items():
            arguments[key] = user_values[key]() if value is ... else value
    # The default behaviour is the last observation, which has too many axes in these envs.
    if "map_elites" in pair and {"convolution", "afterstates"} & set(pair):
        arguments.setdefault("behaviour", user_values["behaviour"]())
    create_agent = (
        NeatAgent.selfplay if env in (TwoRoleGame, ImageGame, ContinuousGame) else NeatAgent
    )
    return create_agent(env, **arguments).learn(generations=2, target=None)


def list_pairs(are_compatible):
    return [
        pytest.param(
            pair, id="+".join(pair), marks=[pytest.mark.extras] if "cluster" in pair else []
        )
        for pair in combinations(FEATURES, 2)
        if can_be_requested(pair) and (find_conflict(pair) is None) == are_compatible
    ]


@pytest.mark.filterwarnings("ignore:The behaviour function")
@pytest.mark.parametrize("pair", list_pairs(are_compatible=True))
def test_compatible_pair_trains(pair, request):
    agent = train_pair(pair, request)
    assert agent.generation == 2
    assert np.isfinite(agent.history[-1].validated)


@pytest.mark.filterwarnings("ignore:The behaviour function")
@pytest.mark.parametrize("pair", list_pairs(are_compatible=False))
def test_conflicting_pair_is_refused_by_name(pair, request):
    with pytest.raises(NeatGymError, match="cannot be combined") as error:
        train_pair(pair, request)
    first_name, second_name, _ = find_conflict(pair)
    assert FEATURES[first_name].label in str(error.value)
    assert FEATURES[second_name].label in str(error.value)
