"""A score is never kept, or assumed, where the env would give a different one."""

import argparse
import enum
import math
import random
import sys

import gymnasium as gym
import numpy as np
import pytest
import toy_envs
from toy_envs import ComparisonEnv, ToyEnv

from neat_gym import NeatAgent, record_demonstrations
from neat_gym.envs.fingerprints import compute_fingerprint
from neat_gym.envs.twin import Twin, helper

SIDE = 1
SETTINGS = {"side": 1}
ARGUMENTS = argparse.Namespace(side=1)
BUILT_FROM = {"side": 1}
GOAL = 1.0


class Direction(enum.Enum):
    USUAL = 1


def get_side():
    return Direction.USUAL.value


class InvertibleEnv(ComparisonEnv):
    """Its reward rule is inverted by a change to any of the values that users commonly set."""

    side = 1

    def __init__(self):
        self.source = BUILT_FROM
        self.built = BUILT_FROM["side"]
        self.module = toy_envs

    def compute_reward(self, action):
        sides = self.side, SIDE, SETTINGS["side"], ARGUMENTS.side, get_side(), self.built
        is_usual = math.prod(sides) * getattr(self.module, "SIDE", 1) > 0
        return super().compute_reward(action if is_usual else 1 - action)


@pytest.fixture(
    params=["instance", "class", "global", "entry", "namespace", "function", "built", "module"]
)
def invertible_env(request, monkeypatch):
    """An env, and a function that inverts its reward rule."""
    env = InvertibleEnv() if request.param == "instance" else InvertibleEnv
    return env, {
        "global": lambda: monkeypatch.setattr(sys.modules[__name__], "SIDE", -1),
        "namespace": lambda: monkeypatch.setattr(ARGUMENTS, "side", -1),
        "function": lambda: monkeypatch.setitem(globals(), "get_side", lambda: -1),
        "built": lambda: monkeypatch.setitem(BUILT_FROM, "side", -1),
        "module": lambda: monkeypatch.setattr(toy_envs, "SIDE", -1, raising=False),
        "entry": lambda: monkeypatch.setitem(SETTINGS, "side", -1),
    }.get(request.param, lambda: monkeypatch.setattr(env, "side", -1))


def test_env_that_is_changed_between_calls_is_learnt_again(invertible_env):
    env, invert_rule = invertible_env
    agent = NeatAgent(env, seed=0, workers=1).learn(target=4)
    invert_rule()
    assert agent.learn(target=4).stop_reason == "solved"
    assert agent.evaluate().mean > 4


@pytest.mark.parametrize("invertible_env", ["instance", "global", "built"], indirect=True)
@pytest.mark.slow
def test_change_from_a_callback_reaches_the_workers(invertible_env, eager_workers, recwarn):
    env, invert_rule = invertible_env
    evaluations = []

    def invert_then_evaluate(agent):
        if agent.generation == 8:
            invert_rule()
        if agent.generation == 25:  # Evaluating here reuses the workers.
            evaluations.append(agent.evaluate())

    agent = NeatAgent(env, seed=0, workers=2, critic=False)
    agent.learn(generations=25, callback=invert_then_evaluate)
    assert evaluations[0].mean == pytest.approx(agent.history[-1].validated, abs=0.5)
    assert agent.history[-1].mean > 3.5
    assert [str(warning.message) for warning in recwarn] == []


def test_value_that_only_the_factory_reads_takes_effect_too():
    def create_env():
        env = InvertibleEnv()
        env.side = chosen["side"]
        return env

    chosen = {"side": 1}
    agent = NeatAgent(create_env, seed=0, workers=1).learn(target=4)
    chosen["side"] = -1
    assert agent.evaluate().mean < 1


def test_callback_that_changes_nothing_leaves_the_run_as_it_is():
    observed_agent = NeatAgent(InvertibleEnv(), seed=0, workers=1)
    observed_agent.learn(generations=6, callback=lambda agent: agent.evaluate(2).mean >= 0)
    assert (
        observed_agent.history
        == NeatAgent(InvertibleEnv, seed=0, workers=1).learn(generations=6).history
    )


def test_solved_run_that_is_resumed_on_an_edited_env_is_no_longer_solved(tmp_path):
    class EditedEnv(InvertibleEnv):
        side = -1

    NeatAgent(InvertibleEnv, seed=0, workers=1, run_dir=tmp_path).learn(target=4)
    assert NeatAgent.resume(tmp_path, InvertibleEnv, workers=1).recheck().stop_reason == "solved"
    agent = NeatAgent.resume(tmp_path, EditedEnv, workers=1)
    assert agent.recheck().stop_reason is None
    assert agent.learn(target=4).evaluate().mean > 4


def test_env_that_changes_by_itself_does_not_keep_its_first_champion():
    class DriftingEnv(InvertibleEnv):
        def reset(self, **arguments):
            self.count = getattr(self, "count", 0) + 1
            self.side = 1 if self.count < 600 else -1
            return super().reset(**arguments)

    assert NeatAgent(DriftingEnv, seed=0, workers=1).learn(generations=80).evaluate().mean > 4


def test_deterministic_env_that_changes_by_itself_does_not_keep_its_first_score():
    class DriftingDeterministicEnv(ToyEnv):
        deterministic = True
        count = 0

        def sample_observation(self):
            self.count += 1
            return np.zeros(2, np.float32)

        def compute_reward(self, action):
            return action * (2.0 if self.count < 900 else -2.0)

    agent = NeatAgent(DriftingDeterministicEnv, seed=0, workers=1).learn(generations=40)
    assert agent.history[-1].validated == agent.evaluate().mean


def test_attribute_is_not_confused_with_a_global_of_the_same_name(monkeypatch):
    before = compute_fingerprint(InvertibleEnv)
    monkeypatch.setitem(
        globals(),
        "built",
        object(),
    )
    assert compute_fingerprint(InvertibleEnv) == before


@pytest.mark.parametrize("create", [list, np.array, lambda rows: [{"x": x} for x in rows]])
def test_single_item_of_large_data_changes_its_fingerprint(create):
    same = [*range(3000)]
    other = [*range(1500), 0, *range(1501, 3000)]
    assert (
        compute_fingerprint(create(same))
        == compute_fingerprint(create(same))
        != compute_fingerprint(create(other))
    )


def test_reported_score_comes_from_episodes_that_did_not_choose_the_champion():
    agents = [
        NeatAgent(toy_envs.NoiseEnv, seed=seed, workers=1, critic=False).learn(generations=25)
        for seed in range(12)
    ]
    assert np.mean([agent._run.state.champion_state.champion.score for agent in agents]) > 0.15
    assert abs(np.mean([agent.history[-1].validated for agent in agents])) < 0.15


# What an env declares about itself


class FalselyDeterministicEnv(ComparisonEnv):
    deterministic = True


def test_deterministic_flag_is_dropped_if_episodes_differ():
    with pytest.warns(UserWarning, match="taken to be random"):
        agent = NeatAgent(FalselyDeterministicEnv, seed=0, workers=1).learn(target=4.5)
    assert agent.evaluate().mean > 4.5
    assert NeatAgent(FalselyDeterministicEnv, seed=0, workers=1).evaluate().std > 0


def test_deterministic_flag_is_ignored_if_the_spec_is_nondeterministic(recwarn):
    gym.register("FalselyDeterministic-v0", FalselyDeterministicEnv, nondeterministic=True)
    NeatAgent("FalselyDeterministic-v0", seed=0, workers=1).learn(generations=2)
    assert [str(warning.message) for warning in recwarn] == []


class RewardScaleEnv(ComparisonEnv):
    def __init__(self, reward_scale=1.0):
        self.reward_scale = reward_scale


gym.register("RewardScale-v0", RewardScaleEnv, reward_threshold=4)


@pytest.mark.parametrize(
    ("env", "kwargs", "is_valid"),
    [
        ("FrozenLake-v1", {"reward_schedule": (10, 0, 0)}, False),
        ("FrozenLake-v1", {"is_slippery": False}, True),
        ("CartPole-v1", {"sutton_barto_reward": True}, False),
        ("CartPole-v1", {"sutton_barto_reward": False}, True),
        ("CartPole-v1", {"max_episode_steps": 2000}, False),
        ("MountainCar-v0", {"max_episode_steps": 2000}, True),
        ("RewardScale-v0", {"reward_scale": 10.0}, False),
        ("RewardScale-v0", {"reward_scale": 1.0}, True),
    ],
)
def test_threshold_holds_only_for_the_rewards_that_it_was_set_for(env, kwargs, is_valid):
    for agent in (
        NeatAgent(env, env_kwargs=kwargs),
        NeatAgent(gym.Wrapper(gym.make(env, **kwargs))),
    ):
        assert ("is no target" not in agent.rollout) == is_valid


def test_threshold_is_dropped_after_a_changed_attribute_or_a_reward_wrapper():
    class RewardBonusWrapper(gym.Wrapper):
        def step(self, action):
            observation, reward, *rest = self.env.step(action)
            return observation, reward + 1, *rest

    changed = gym.make("RewardScale-v0")
    changed.unwrapped.reward_scale = 2.0
    assert "is no target" in NeatAgent(changed).rollout
    transparent_agent = NeatAgent(gym.Wrapper(gym.make("RewardScale-v0")), seed=0, workers=1)
    assert transparent_agent.learn(generations=30).stop_reason == "solved"
    with pytest.warns(UserWarning, match="a wrapper changes its rewards"):
        bonus_agent = NeatAgent(
            RewardBonusWrapper(gym.make("RewardScale-v0")), seed=0, workers=1
        ).learn(generations=5)
    assert bonus_agent.stop_reason == "generations"


# Twins


@helper
def compute_distance(position):
    return abs(position - GOAL)


def step_position(state, action, observation):
    state[0] = state[0] + 0.2 * action[0]
    observation[0] = state[0]
    return -compute_distance(state[0]), False


class PositionEnv(gym.Env):
    observation_space = gym.spaces.Box(-30, 30, (1,))
    action_space = gym.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.np_random.uniform(-4, -3, 1)
        self.time = 0
        return np.float32(self.state), {}

    def step(self, action):
        observation = np.empty(1, np.float32)
        self.time += 1
        reward, terminated = step_position(self.state, action, observation)
        return observation, reward, terminated, False, {}

    def compiled_twin(self):
        return Twin(step_position, low=[-9], high=[-2])


def create_twin_agent(env):
    return NeatAgent(env, seed=0, workers=1, max_episode_steps=500)


def test_changed_global_reaches_a_helper_of_a_twin_even_from_a_callback(monkeypatch):
    def move_goal(agent):
        monkeypatch.setitem(globals(), "GOAL", 5.0 if agent.generation > 5 else 1.0)

    agent = create_twin_agent(PositionEnv)
    agent.learn(
        generations=30,
        callback=move_goal,
    )
    assert "compiled twin," in agent.rollout
    assert agent.evaluate(20).mean == pytest.approx(agent.history[-1].validated, rel=0.1)


@pytest.mark.parametrize("rule", ["trap", "truncation"])
@pytest.mark.slow
def test_twin_that_diverges_on_the_champions_episodes_is_dropped(rule, tmp_path):
    class DivergingEnv(PositionEnv):
        def step(self, action):
            observation, reward, *_ = super().step(action)
            is_trapped = rule == "trap" and abs(observation[0] - GOAL) < 0.2
            return (
                observation,
                reward - 900 if is_trapped else reward,
                is_trapped,
                rule != "trap" and self.time > 400,
                {},
            )

        def compiled_twin(self):
            return super().compiled_twin()

    agent = NeatAgent(
        DivergingEnv, seed=0, workers=1, critic=False, max_episode_steps=500, run_dir=tmp_path
    )
    assert "compiled twin," in agent.rollout
    with pytest.warns(UserWarning, match="goes on with the real env"):
        agent.learn(generations=6)
    assert agent.evaluate(20).mean == pytest.approx(agent.history[-1].validated, rel=0.25)
    assert "real env" in NeatAgent.resume(tmp_path, DivergingEnv).rollout


# Envs with their own random generators or logs


@pytest.mark.parametrize(
    "sample",
    [
        lambda env: [random.random(), random.random()],
        lambda env: np.random.rand(2),  # noqa: NPY002
        lambda env: env.observation_space.sample(),
        lambda env: env.np_random.random(2),
    ],
    ids=["random", "np.random", "space", "np_random"],
)
def test_any_generator_is_seeded_and_then_restored(sample, eager_workers, recwarn):
    class UnseededEnv(ComparisonEnv):
        def __init__(self):
            self.offset = random.random()

        def reset(self, *, seed=None, options=None):
            self.step_count = 0
            self.observation = self.sample_observation()
            return self.observation, {}

        def sample_observation(self):
            return np.float32(sample(self)) + self.offset

    def get_generator_states():
        return random.getstate(), repr(np.random.get_state()[1:3])  # noqa: NPY002

    def train_and_evaluate(workers):
        returns = []

        def evaluate_last_generation(agent):
            if agent.generation == 3:  # Evaluating here reuses the workers.
                returns.extend(agent.evaluate(20).returns)

        agent = NeatAgent(UnseededEnv, seed=0, workers=workers)
        return agent.learn(generations=3, callback=evaluate_last_generation), returns

    before = get_generator_states()
    serial_agent, serial_returns = train_and_evaluate(workers=1)
    parallel_agent, parallel_returns = train_and_evaluate(workers=2)
    assert serial_agent.history == parallel_agent.history
    assert serial_returns == parallel_returns != []
    recordings = [
        record_demonstrations(UnseededEnv, serial_agent, 2).observations.tolist() for _ in range(2)
    ]
    assert recordings[0] == recordings[1]
    assert get_generator_states() == before
    assert [str(warning.message) for warning in recwarn] == []


def test_wrapper_that_keeps_statistics_sees_every_episode(eager_workers):
    env = gym.wrappers.RecordEpisodeStatistics(ComparisonEnv())
    agent = NeatAgent(env, workers=2)
    assert agent.evaluate(30).returns == list(env.return_queue)
    assert "recording wrapper" in agent.rollout


@pytest.mark.parametrize("is_instance", [True, False])
def test_log_of_rare_events_loses_none(is_instance, eager_workers):
    class LoggingEnv(ComparisonEnv):
        def reset(self, *, seed=None, options=None):
            if seed % 50 == 49:
                log.append(seed)
            return super().reset(seed=seed)

    def collect_log(workers):
        log.clear()
        NeatAgent(LoggingEnv() if is_instance else LoggingEnv, seed=0, workers=workers).learn(
            generations=30
        )
        return sorted(log)

    log = []
    with pytest.warns(UserWarning, match="keeps a record"):
        assert collect_log(2) == collect_log(1) != []
