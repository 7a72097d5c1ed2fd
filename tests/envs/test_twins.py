"""A twin matches its env step for step, and is used only when that has been verified."""

from typing import NamedTuple

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.classic_control import AcrobotEnv, CartPoleEnv, MountainCarEnv, PendulumEnv

from neat_gym import NeatAgent, NeatGymError, check_twin
from neat_gym.envs.twin import Twin, compile_step
from neat_gym.envs.twins.matching import find_twin, get_env_state
from neat_gym.nn.jit import kernel
from neat_gym.nn.lanes import allocate_lanes, view_rows

CLASSIC_ENV_IDS = [
    "CartPole-v1",
    "Acrobot-v1",
    "MountainCar-v0",
    "MountainCarContinuous-v0",
    "Pendulum-v1",
]


@kernel
def run_twin_step(step, state, action, observation, result):
    """Call the compiled `step`, and write its reward and `terminated` to the rows of `result`."""
    reward, terminated = step(view_rows(state), view_rows(action), view_rows(observation))
    view_rows(result)[0] = reward
    view_rows(result)[1] = terminated


@pytest.mark.parametrize(
    ("env_id", "env_kwargs"),
    [(env_id, {}) for env_id in CLASSIC_ENV_IDS]
    + [("neat_gym/DoublePole-v0", {"velocities": velocities}) for velocities in (True, False)],
)
def test_compiled_twin_matches_the_env_step_for_step(env_id, env_kwargs):
    env = gym.make(env_id, **env_kwargs)
    twin = find_twin(env, matches_registry=True)
    step = compile_step(twin.step)
    state = allocate_lanes(len(twin.low))
    action = allocate_lanes(1)
    result = allocate_lanes(2)
    observation = allocate_lanes(*env.observation_space.shape)
    rng = np.random.default_rng(5)
    env.action_space.seed(5)
    termination_count = 0
    for episode in range(80):
        env.reset(seed=episode)
        if episode % 2:  # Random actions alone would never reach a goal or a wall.
            env.unwrapped.state = rng.uniform(twin.low, twin.high)
        for _ in range(15):
            env_action = env.action_space.sample()
            state[:] = get_env_state(env)[:, None]
            action[:] = env_action
            run_twin_step(step, state, action, observation, result)
            expected, reward, terminated, _, _ = env.step(env_action)
            np.testing.assert_allclose(observation[:, 7], expected, rtol=1e-4, atol=1e-4)
            assert result[:, 7] == pytest.approx([reward, float(terminated)], rel=1e-5, abs=1e-5)
            if terminated:
                termination_count += 1
                break
    assert termination_count or env_id == "Pendulum-v1"


@pytest.mark.parametrize("env_id", CLASSIC_ENV_IDS)
def test_unmodified_env_uses_its_twin_as_id_instance_or_factory(env_id):
    used_env = gym.make(env_id)
    used_env.reset(seed=3)
    used_env.step(used_env.action_space.sample())
    for env in (env_id, used_env, lambda: gym.make(env_id, render_mode="rgb_array")):
        assert "compiled twin," in NeatAgent(env).rollout


def create_modified_env(env_id, **attributes):
    env = gym.make(env_id)
    vars(env.unwrapped).update(attributes)
    return env


class CartPoleSubclass(CartPoleEnv):
    pass


@pytest.mark.parametrize(
    ("create_env", "reason"),
    [
        (lambda: gym.wrappers.ClipReward(gym.make("CartPole-v1"), 0, 0.5), "wrapped"),
        (lambda: gym.Wrapper(gym.make("CartPole-v1")), "wrapped"),
        (lambda: gym.wrappers.TimeLimit(gym.make("CartPole-v1"), 20), "wrapped"),
        (lambda: gym.make("Pendulum-v1", g=9.81), "does not take g"),
        (lambda: gym.make("CartPole-v1", sutton_barto_reward=True), "sutton_barto_reward"),
        (lambda: create_modified_env("CartPole-v1", gravity=9.81), "differs"),
        (lambda: create_modified_env("Acrobot-v1", book_or_nips="nips"), "differs"),
        (lambda: create_modified_env("MountainCar-v0", step=lambda action: None), "differs"),
        (CartPoleSubclass, "no compiled twin"),
    ],
)
def test_modified_env_does_not_use_the_twin(create_env, reason):
    rollout = NeatAgent(create_env(), workers=1).rollout
    assert "real env" in rollout
    assert reason in rollout


def test_compiled_can_be_turned_off():
    agent = NeatAgent("CartPole-v1", workers=1, compiled=False)
    assert "real env, as compiled is off" in agent.rollout


def test_changed_gymnasium_constant_disables_the_twin(monkeypatch):
    monkeypatch.setattr(AcrobotEnv, "MAX_VEL_2", 28.0)
    assert "MAX_VEL_2" in NeatAgent("Acrobot-v1", workers=1).rollout


class StepResult(NamedTuple):
    observation: np.ndarray
    reward: float
    terminated: bool
    truncated: bool
    info: dict


def scale_reward(result):
    return result._replace(reward=result.reward * 1.0001)


def scale_observation(result):
    return result._replace(observation=result.observation * 1.001)


def add_goal_bonus(result):
    return result._replace(reward=result.reward + 1) if result.terminated else result


def move_goal(result):
    return result._replace(terminated=result.observation[0] >= 0.45)


@pytest.mark.parametrize(
    ("env_class", "env_id", "modify_result"),
    [
        (PendulumEnv, "Pendulum-v1", scale_reward),
        (CartPoleEnv, "CartPole-v1", scale_observation),
        (MountainCarEnv, "MountainCar-v0", add_goal_bonus),
        (MountainCarEnv, "MountainCar-v0", move_goal),
    ],
)
def test_changed_gymnasium_equation_disables_the_twin(
    monkeypatch, env_class, env_id, modify_result
):
    original_step = env_class.step

    def run_modified_step(env, action):
        return tuple(modify_result(StepResult(*original_step(env, action))))

    monkeypatch.setattr(env_class, "step", run_modified_step)
    assert "where its twin's was" in NeatAgent(env_id, workers=1).rollout


def step_slider(state, action, observation):
    state[0] = state[0] + 0.1 * action[0]
    observation[0] = state[0]
    return -abs(state[0]), abs(state[0]) > 2


class SliderEnv(gym.Env):
    observation_space = gym.spaces.Box(-3, 3, (1,))
    action_space = gym.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.np_random.uniform(-1, 1, 1)
        return self.state.astype(np.float32), {}

    def step(self, action):
        self.state = self.state + 0.1 * action
        distance = abs(self.state[0])
        return self.state.astype(np.float32), -distance, distance > 2, False, {}

    def compiled_twin(self):
        return Twin(step_slider, low=[-2.5], high=[2.5])


def test_policy_trained_on_a_user_twin_scores_on_the_real_env():
    agent = NeatAgent(SliderEnv, seed=0, workers=1, max_episode_steps=30).learn(20_000)
    assert "compiled twin," in agent.rollout
    assert agent.evaluate(20).mean > -3


def test_inherited_twin_is_not_used():
    assert "real env" in NeatAgent(type("SliderSubclass", (SliderEnv,), {}), workers=1).rollout


def test_twin_that_indexes_out_of_bounds_never_runs_compiled():
    def step_out_of_bounds(state, action, observation):
        observation[5] = state[0]

    class OutOfBoundsEnv(SliderEnv):
        def compiled_twin(self):
            return Twin(step_out_of_bounds, low=[0], high=[1])

    with pytest.raises(IndexError):
        NeatAgent(OutOfBoundsEnv).learn(generations=1)


def test_compile_error_in_a_twin_names_the_line_and_a_fix():
    def step_with_branch(state, action, observation):
        if state[0] > 0:
            state[0] = 0.0
        return 1.0, False

    with pytest.raises(NeatGymError, match=r"(?s)test_twins\.py, line.*if state\[0\].*np\.where"):
        compile_step(step_with_branch)


def step_with_doubled_reward(state, action, observation):
    observation[0] = state[0]
    return 2e-7 * state[0], False


def test_twin_is_rejected_for_a_difference_in_tiny_rewards():
    class TinyRewardEnv(gym.Env):
        observation_space = gym.spaces.Box(-1, 1, (1,))
        action_space = gym.spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            self.state = np.ones(1)
            return self.state.astype(np.float32), {}

        def step(self, action):
            return self.state.astype(np.float32), 1e-7 * self.state[0], False, False, {}

        def compiled_twin(self):
            return Twin(step_with_doubled_reward, low=[-1], high=[1])

    with pytest.raises(NeatGymError, match="its reward was"):
        check_twin(TinyRewardEnv)
