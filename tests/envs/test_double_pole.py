"""The double pole env follows the equations and the fitness of the 2002 NEAT paper."""

import math

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from neat_gym import NeatAgent

ENV_ID = "neat_gym/DoublePole-v0"
OBSERVATION_DIVISORS = np.array([4.8, 2, 0.52, 2, 0.52, 2])
POLE_MASSES = np.array([0.1, 0.01])
POLE_HALF_LENGTHS = np.array([0.5, 0.05])


def compute_derivatives(state, force):
    """Apply the published equations, independently of the env's code."""
    angles = state[2::2]
    angular_velocities = state[3::2]
    moments = POLE_MASSES * POLE_HALF_LENGTHS
    drifts = 2e-6 * angular_velocities / moments - 9.8 * np.sin(angles)
    pole_forces = moments * angular_velocities**2 * np.sin(angles)
    pole_forces += 0.75 * POLE_MASSES * np.cos(angles) * drifts
    effective_masses = POLE_MASSES * (1 - 0.75 * np.cos(angles) ** 2)
    acceleration = (force + pole_forces.sum()) / (1.0 + effective_masses.sum())
    derivatives = np.empty(6)
    derivatives[0::2] = state[1::2]
    derivatives[1] = acceleration
    derivatives[3::2] = -0.75 * (acceleration * np.cos(angles) + drifts) / POLE_HALF_LENGTHS
    return derivatives


def integrate_step(state, force):
    """Take two RK4 steps of 0.01 s."""
    for _ in range(2):
        k1 = compute_derivatives(state, force)
        k2 = compute_derivatives(state + 0.005 * k1, force)
        k3 = compute_derivatives(state + 0.005 * k2, force)
        k4 = compute_derivatives(state + 0.01 * k3, force)
        state = state + 0.01 / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
    return state


@pytest.mark.filterwarnings("ignore:.*infinity")
@pytest.mark.parametrize("env_kwargs", [{}, {"velocities": False}, {"grid": True}])
def test_env_passes_the_gymnasium_checker(env_kwargs):
    env = gym.make(ENV_ID, render_mode="rgb_array", **env_kwargs).unwrapped
    check_env(env)
    color_count = len(np.unique(env.render().reshape(-1, 3) @ [1 << 16, 1 << 8, 1]))
    assert color_count == 5


def test_steps_follow_the_published_equations_until_a_pole_falls():
    env = gym.make(ENV_ID)
    env.reset()
    state = np.array([0, 0, math.radians(1), 0, 0, 0])
    terminated = False
    while not terminated:
        observation, reward, terminated, _, _ = env.step(np.array([0.05], np.float32))
        state = integrate_step(state, force=0.5)
        assert observation == pytest.approx(state / OBSERVATION_DIVISORS, rel=1e-5)
        has_fallen = max(abs(state[[2, 4]])) > math.radians(36)
        assert terminated == has_fallen == (reward == 0)


def test_damping_reward_is_the_published_fitness():
    agent = NeatAgent(ENV_ID, seed=0, workers=1, normalise=False).learn(generations=300)
    assert agent.stop_reason == "solved"
    env = gym.make(ENV_ID, velocities=False)
    env.reset()
    oscillations = []
    episode_return = 0
    terminated = False
    while not terminated:
        full_observation = env.unwrapped.state[:6] / OBSERVATION_DIVISORS
        observation, reward, terminated, _, _ = env.step(agent.predict(full_observation)[0])
        state = env.unwrapped.state
        assert observation == pytest.approx((state[:6] / OBSERVATION_DIVISORS)[::2])
        oscillations.append(abs(state[:4]).sum())
        episode_return += reward
    assert len(oscillations) == 1000
    assert episode_return == pytest.approx(0.1 + 0.9 * 0.75 / sum(oscillations[-100:]))


def test_625_seeds_cover_the_grid_of_initial_states():
    env = gym.make(ENV_ID, grid=True)
    observations = np.array([env.reset(seed=seed)[0] for seed in range(625)])
    assert len(np.unique(observations, axis=0)) == 625
    expected_maxima = 0.9 * np.array([2.16, 1.35, 0.0628, 0.15, 0, 0])
    assert observations.max(axis=0) * OBSERVATION_DIVISORS == pytest.approx(expected_maxima)
