"""Using a trained agent: `predict`, `replay` and callbacks."""

import gymnasium as gym
import numpy as np
import pytest
from PIL import Image
from toy_envs import RecallEnv, ToyEnv

from neat_gym import NeatAgent, NeatGymError


@pytest.fixture(scope="module")
def pendulum_agent():
    return NeatAgent("Pendulum-v1", seed=0, workers=1).learn(generations=3)


@pytest.fixture(scope="module")
def recurrent_agent():
    return NeatAgent(RecallEnv, seed=0, workers=1, recurrent=True).learn(target=0.99)


def test_loop_over_predict_gives_the_return_that_evaluate_reports(pendulum_agent):
    env = gym.make("Pendulum-v1")
    episode_return = 0.0
    truncated = False
    observation, _ = env.reset(seed=6)
    while not truncated:
        action, state = pendulum_agent.predict(observation)
        observation, reward, _, truncated, _ = env.step(action)
        episode_return += float(reward)
    evaluation = pendulum_agent.evaluate(2, seed=5)
    assert (state, episode_return) == (None, evaluation.returns[1])
    assert evaluation.std == pytest.approx(abs(episode_return - evaluation.mean))


def test_batch_rows_have_independent_hidden_states(recurrent_agent):
    action, state = recurrent_agent.predict(np.array([[1], [-1]]))
    original_state = state.copy()
    next_state = state
    for _ in range(3):
        action, next_state = recurrent_agent.predict(
            np.zeros((2, 1)), next_state, np.zeros(2, bool)
        )
    assert action.tolist() == [1, 0]
    assert np.array_equal(state, original_state)

    _, restarted_state = recurrent_agent.predict(
        np.array([[1], [-1]]), next_state, episode_start=[False, True]
    )
    assert np.array_equal(restarted_state[1], state[1])
    assert not np.array_equal(restarted_state[0], state[0])


def test_state_of_the_wrong_shape_is_refused(recurrent_agent):
    with pytest.raises(NeatGymError, match="last predict returned"):
        recurrent_agent.predict([1], np.zeros(99))


@pytest.mark.parametrize(
    ("observation", "hint"),
    [
        (gym.make("Pendulum-v1").reset(), "Unpack it first"),
        (np.zeros(4), r"shape \(3,\)"),
        (np.zeros(1), r"shape \(3,\)"),
        ([[0, 0, 0], [0]], r"shape \(3,\)"),
        (None, r"shape \(3,\)"),
        ([0, np.nan, 0], "NaN"),
    ],
)
def test_invalid_observation_is_refused_with_a_hint(pendulum_agent, observation, hint):
    with pytest.raises(NeatGymError, match=hint):
        pendulum_agent.predict(observation)


@pytest.mark.parametrize("observation", [-1, 16, 0.5])
def test_discrete_observation_outside_its_space_is_refused(observation):
    with pytest.raises(NeatGymError, match="not in the"):
        NeatAgent("FrozenLake-v1").predict(observation)


@pytest.mark.parametrize("wrap_env", [lambda env: env, gym.Wrapper])
def test_replay_writes_an_animated_gif(tmp_path, wrap_env):
    agent = NeatAgent(wrap_env(gym.make("Pendulum-v1", max_episode_steps=20)), seed=0)
    assert agent.replay(tmp_path / "a b é.gif") == agent.evaluate(1).mean
    with Image.open(tmp_path / "a b é.gif") as gif:
        assert gif.n_frames == 11


def test_replay_opens_a_window(monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    import pygame

    flips = []
    monkeypatch.setattr(pygame.display, "flip", lambda: flips.append(pygame.display.get_surface()))
    NeatAgent("Pendulum-v1", env_kwargs={"max_episode_steps": 4}).replay()
    assert len(flips) == 5


def test_replay_errors_name_their_cause(pendulum_agent, monkeypatch, tmp_path):
    with pytest.raises(NeatGymError, match=r"end in \.gif"):
        pendulum_agent.replay(tmp_path / "video.avi")
    with pytest.raises(NeatGymError, match="rgb_array"):
        NeatAgent(ToyEnv).replay(tmp_path / "video.gif")
    monkeypatch.setattr("neat_gym.plots.replay.has_display", lambda: False)
    with pytest.raises(NeatGymError, match="no display"):
        pendulum_agent.replay()


@pytest.mark.parametrize("method", ["load", "resume", "from_recipe", "selfplay"])
def test_constructor_called_on_an_instance_is_refused(method):
    with pytest.raises(NeatGymError, match=rf"agent = NeatAgent\.{method}"):
        getattr(NeatAgent("CartPole-v1"), method)("anything")


def test_all_callbacks_are_called_even_if_the_first_stops_the_run():
    calls = []
    agent = NeatAgent(ToyEnv, workers=1)
    agent.learn(generations=9, callback=[lambda agent: agent.generation < 2, calls.append])
    assert (agent.stop_reason, len(calls)) == ("callback", 2)


@pytest.mark.parametrize("callback", [object(), [print, 3], lambda: None, "print"])
def test_invalid_callback_is_refused_before_training(callback):
    agent = NeatAgent(ToyEnv, workers=1)
    with pytest.raises(NeatGymError, match="takes the agent"):
        agent.learn(generations=1, callback=callback)
    assert agent.num_timesteps == 0
