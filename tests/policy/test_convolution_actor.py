"""Selecting filters for an image, running them, and training them."""

import gymnasium as gym
import numpy as np
import pytest
import reference
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from toy_envs import IMAGES, AnySpaceEnv, DotEnv

from neat_gym import NeatAgent, NeatGymError, Network
from neat_gym.games import TicTacToeGame
from neat_gym.hybrid.critic.convolution import accumulate_filter_gradients, encode_rows
from neat_gym.hybrid.critic.convolutional_critic import attach_filters
from neat_gym.policy.image_preprocessor import ImagePreprocessor
from neat_gym.policy.spatial_softmax import COORDINATE_LIMIT, INVERSE_TEMPERATURE


def create_image_spec(space, **settings):
    """Return the image preprocessing that a new agent selects for the observation `space`."""
    agent = NeatAgent(AnySpaceEnv(space), population_size=4, **settings)
    return agent.saved_champion().policy.spec.image_spec


def extract_patches(channels):
    """Return the zero-padded 3 by 3 patch around each pixel, of shape (pixels, inputs)."""
    padded = np.pad(channels, [(0, 0), (1, 1), (1, 1)])
    return np.array(
        [
            padded[:, row : row + 3, column : column + 3].ravel()
            for row, column in np.ndindex(channels.shape[1:])
        ]
    )


def compute_spatial_softmax(responses, shape):
    """Return the features of `responses` (pixels, filters) on an image of `shape`."""
    weights = np.exp(INVERSE_TEMPERATURE * responses)
    coordinates = COORDINATE_LIMIT * ((2 * np.array(list(np.ndindex(shape))) + 1) / shape - 1)
    soft_maxima = np.log(weights.mean(axis=0)) / INVERSE_TEMPERATURE
    return np.append(soft_maxima, coordinates.T @ weights / weights.sum(axis=0))


@pytest.mark.parametrize(
    ("space", "output_shape"),
    [
        (Box(0, 1, (3, 10, 10)), (3, 10, 10)),
        (Box(0, 1, (10, 10, 10), bool), (10, 10, 10)),
        (Box(0, 1, (7, 7, 20), bool), (20, 7, 7)),
        (MultiBinary((8, 12, 2)), (2, 8, 12)),
        (Box(0, 3, (8, 9), int), (4, 8, 9)),
        (MultiDiscrete(np.full((6, 6), 5)), (5, 6, 6)),
        (Box(0, 255, (16, 16, 3), np.uint8), (3, 16, 16)),
        (Box(0, 255, (210, 160, 3), np.uint8), (6, 53, 40)),
        (Box(0, 255, (4, 84, 84), np.uint8), (4, 42, 42)),
        (Box(0, 255, (2, 96, 96, 3), np.uint8), (6, 32, 32)),
        (Dict(speed=Box(0, 1, (2,)), view=Box(0, 1, (3, 64, 64))), (6, 32, 32)),
        (Box(0, 1, (4, 4)), None),
        (Box(-np.inf, np.inf, (8, 8)), None),
    ],
    ids=lambda value: str(getattr(value, "shape", value)),
)
def test_the_space_determines_the_preprocessing(space, output_shape):
    assert getattr(create_image_spec(space), "output_shape", None) == output_shape


def test_the_architecture_setting_overrides_the_automatic_selection():
    assert create_image_spec(Box(0, 1, (3, 10, 10)), architecture="flat") is None
    image_spec = create_image_spec(Box(0, 1, (4, 4)), architecture="convolution")
    assert image_spec.output_shape == (1, 4, 4)
    with pytest.raises(NeatGymError, match="2 to 4 dimensions"):
        NeatAgent("CartPole-v1", architecture="convolution")
    with pytest.raises(NeatGymError, match="1,000,000"):
        create_image_spec(Box(0, 255, (1000, 1001), np.uint8))


def test_pixels_are_downsampled_centred_and_differenced():
    space = Box(0, 255, (101, 90, 3), np.uint8, seed=0)
    preprocessor = ImagePreprocessor(create_image_spec(space))
    previous = None
    for _ in range(2):
        frame = space.sample()
        padded = np.pad(frame, [(0, 1), (0, 0), (0, 0)], "edge")
        channels = 4 / 255 * padded.reshape(34, 3, 30, 3, 3).mean(axis=(1, 3)).transpose(2, 0, 1)
        channels -= 7 / 8 * channels.mean(axis=(1, 2), keepdims=True)
        differences = np.zeros_like(channels) if previous is None else channels - previous
        expected = [*channels, *differences]
        np.testing.assert_allclose(preprocessor.preprocess_image(frame), expected, atol=1e-5)
        previous = channels


def test_the_actor_runs_its_genome_at_each_pixel_and_then_on_the_features():
    space = Box(0, 1, (2, 6, 19), seed=0)
    patch_size = 18
    feature_count = 96
    agent = reference.create_grown_agent(AnySpaceEnv(space, Box(-99, 99, (2,))))
    image = space.sample()
    patch_inputs = np.pad(extract_patches(image), [(0, 0), (0, feature_count)])
    responses = reference.activate(agent.champion, patch_inputs)[:, 2:]
    features = compute_spatial_softmax(responses, (6, 19))
    outputs = reference.activate(agent.champion, [np.pad(features, (patch_size, 0))])[0, :2]
    assert agent.predict(image)[0] == pytest.approx(99 * outputs.clip(-1, 1), abs=0.02)


def test_the_learners_filters_match_their_genome_and_finite_differences():
    rng = np.random.default_rng(0)
    channels = np.float32(rng.random((2, 6, 7)))
    channels[0] *= rng.random((6, 7)) < 0.3  # Sparse and dense channels take different code paths.
    weights = np.float32(rng.normal(0, 0.1, (18, 16)))
    feature_gradients = np.float32(rng.normal(0, 0.1, (1, 48)))
    feature_gradients[0, 0] = 0  # This must not hide the other gradients.
    buffer = np.float32([[5, *channels.ravel(), 7]])
    indices = np.zeros(1, int)
    attention = np.zeros((6, 7, 16), np.float32)

    def compute_features(weights):
        return compute_spatial_softmax(extract_patches(channels) @ np.float64(weights), (6, 7))

    encoded = np.zeros((1, 50), np.float32)
    encode_rows(buffer, indices, 1, weights, attention, encoded)
    assert encoded[0] == pytest.approx([5, *compute_features(weights), 7], abs=1e-4)

    gradients = np.zeros_like(weights)
    features = np.zeros(48, np.float32)
    accumulate_filter_gradients(
        buffer, indices, 1, weights, feature_gradients, attention, features, gradients
    )
    direction = rng.normal(size=weights.shape)
    step = 1e-6 * direction
    difference = compute_features(weights + step) - compute_features(weights - step)
    expected = feature_gradients[0] @ difference / 2e-6
    assert (gradients * direction).sum() == pytest.approx(expected, rel=1e-3)

    controller = Network(3, 2, seed=0)
    inputs = rng.normal(size=21)
    outputs = Network.from_genome(attach_filters(controller.genome, weights)).activate(inputs)
    expected = [*controller.activate(inputs[18:]), *inputs[:18] @ weights]
    assert outputs == pytest.approx(expected, abs=1e-5)


@pytest.mark.slow
def test_an_agent_learns_from_a_grid_and_resumes_exactly_with_other_workers(tmp_path):
    uninterrupted = NeatAgent(DotEnv, seed=0, workers=1, critic=True).learn(generations=5)
    assert uninterrupted.evaluate().mean > 0.9
    assert any(row.origin == "gradient" for row in uninterrupted.history)
    NeatAgent(DotEnv, seed=0, workers=2, critic=True, run_dir=tmp_path).learn(generations=3)
    resumed = NeatAgent.resume(tmp_path, DotEnv, workers=1).learn(generations=2)
    assert resumed.history == uninterrupted.history
    assert NeatAgent.load(tmp_path, DotEnv, workers=1).evaluate(5) == resumed.evaluate(5)
    assert len(uninterrupted.plot_filters().axes) == 32


@pytest.mark.parametrize("space", IMAGES.values(), ids=IMAGES)
def test_predict_matches_the_rollout_actor_for_every_image_type(space, tmp_path):
    env = AnySpaceEnv(space, Discrete(3))
    trained = NeatAgent(env, seed=0, workers=1, population_size=4, episodes=1).learn(generations=1)
    trained.save(tmp_path / "champion.json")
    agent = NeatAgent.load(tmp_path, env)
    policy = agent.saved_champion().policy
    actor = policy.create_actor()
    state = None
    for _ in range(5):
        observation = space.sample()
        action, state = agent.predict(observation, state)
        assert action == actor.select_action(observation)
    assert (state is not None) == policy.spec.image_spec.remembers


def test_self_play_supports_filters():
    class SquareBoardGame(TicTacToeGame):
        def observation_space(self, agent):
            return Box(-1, 1, (3, 3), np.int8)

        def observe(self, agent):
            return super().observe(agent).reshape(3, 3)

    agent = NeatAgent.selfplay(
        SquareBoardGame,
        seed=0,
        workers=1,
        architecture="convolution",
        episodes=1,
        population_size=4,
    )
    assert agent.learn(generations=2).champion.n_outputs == 9 + 32


@pytest.mark.extras
def test_an_atari_env_is_created_from_its_id():
    agent = NeatAgent("ALE/Pong-v5", seed=0, workers=1)
    observation, _ = gym.make("ALE/Pong-v5").reset(seed=0)
    assert agent.predict(observation)[0] in range(6)
