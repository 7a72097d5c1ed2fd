"""Recording the start of an episode for the page: frames, observations and activations."""

import io
import math
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import gymnasium as gym
import numpy as np
from PIL import Image

from neat_gym.envs.wrappers import to_float
from neat_gym.errors import NeatGymError
from neat_gym.nn.genomes import NODE
from neat_gym.page.document import create_data_url
from neat_gym.page.networks import describe_network, get_display_layout, list_names
from neat_gym.plots.replay import Replay, get_frame_rate, open_render_env
from neat_gym.policy.convolution_actor import ConvolutionActor
from neat_gym.policy.observations import create_observation_flattener
from neat_gym.policy.policy import Policy, get_node_labels
from neat_gym.policy.spaces import get_flat_size
from neat_gym.rollout.runner import EnvRunner

MAX_SAMPLES = 60
MAX_SAMPLES_PER_SECOND = 10
MAX_FRAME_SIDE = 360
MAX_IMAGE_BYTES = {"jpeg": 11_000, "png": 4000}
"""For a frame and for the input planes. They keep the page under 10 MB."""
MAX_LISTED_VALUES = 64


def record_replay(policy: Policy, runner: EnvRunner, seed: int) -> dict[str, Any]:
    """Return the data of `replays.js`. An env that cannot render gives samples without frames."""
    policy = policy.sample_member(seed)
    with ExitStack() as stack:
        try:
            env = stack.enter_context(open_render_env(runner.source, "rgb_array"))
            can_render = True
        except NeatGymError:
            env = runner.source.env
            can_render = False
        frame_rate = get_frame_rate(env) or MAX_SAMPLES_PER_SECOND
        stride = math.ceil(frame_rate / MAX_SAMPLES_PER_SECOND)
        replay = Replay(policy, runner, seed, max_steps=min(runner.horizon, stride * MAX_SAMPLES))
        sampler = _Sampler(policy, replay, env if can_render else None)
        recorder = _SamplingWrapper(env, sampler.sample_step, stride)
        replay.play_episode(env, recorder=recorder)
        recorder.samples.append(sampler.sample_frame() | recorder.get_totals())

    labels = get_node_labels(runner.source.name, policy.spec)
    output_names = list_names(labels["outputs"], policy.genome.n_outputs, "output")
    observation_names = list_names(runner.source.name.inputs, sampler.observation_size, "input")
    return {
        "network": describe_network(
            get_display_layout(policy.genome), labels, None, has_paths=True
        ),
        "secondsPerSample": stride / frame_rate,
        "observationNames": observation_names,
        "outputNames": output_names[: len(sampler.output_slots)],
        "samples": recorder.samples,
    }


class _Sampler:
    """Reads what the actor of `replay` has just computed, and renders `env` if it is not None."""

    def __init__(self, policy: Policy, replay: Replay, env: gym.Env | None) -> None:
        self._replay = replay
        self._env = env
        genome = policy.genome
        node_ids = genome.genes["innovation"][genome.genes["source"] == NODE]
        ids_by_slot = np.append(np.arange(genome.n_inputs), node_ids)
        self._node_slots = ids_by_slot.searchsorted(sorted(get_display_layout(genome).positions))
        filter_count = policy.spec.image_spec.filters if policy.spec.image_spec else 0
        output_count = min(genome.n_outputs - filter_count, MAX_LISTED_VALUES)
        self.output_slots = genome.n_inputs + np.arange(output_count)
        self._observation_space = policy.spec.observation_space
        size = get_flat_size(self._observation_space)
        self.observation_size = 0 if policy.spec.image_spec or size > MAX_LISTED_VALUES else size

    def sample_frame(self) -> dict[str, Any]:
        if self._env is None:
            return {}
        try:
            frame = self._replay.render_frame(self._env)
        except Exception:  # `NeatAgent.replay` explains the failure.
            self._env = None
            return {}
        frame = frame.reduce(math.ceil(max(frame.size) / MAX_FRAME_SIDE))
        return {"frame": _encode_image(frame, "jpeg")}

    def sample_step(self, observation: Any) -> dict[str, Any]:
        actor = self._replay.actor
        values = actor.get_node_values()
        sample = self.sample_frame() | {
            "activations": _round_values(values[self._node_slots]),
            "outputs": _round_values(values[self.output_slots]),
        }
        if self.observation_size:
            row = np.zeros(self.observation_size, np.float32)
            create_observation_flattener(self._observation_space, row)(observation)
            sample["observation"] = _round_values(row)
        if isinstance(actor, ConvolutionActor):
            sample["input"] = _encode_image(_tile_planes(actor.preprocessor.channels), "png")
        return sample


class _SamplingWrapper(gym.Wrapper):
    """Calls `sample_step` on the observation before every `stride`-th step."""

    def __init__(
        self, env: gym.Env, sample_step: Callable[[Any], dict[str, Any]], stride: int
    ) -> None:
        super().__init__(env)
        self.samples: list[dict[str, Any]] = []
        self._sample_step = sample_step
        self._stride = stride
        self._rewards: list[float] = []

    def reset(self, **kwargs: Any) -> Any:
        self._observation, info = self.env.reset(**kwargs)
        return self._observation, info

    def step(self, action: Any) -> Any:
        if len(self._rewards) % self._stride == 0:
            self.samples.append(self._sample_step(self._observation) | self.get_totals())
        self._observation, reward, terminated, truncated, info = self.env.step(action)
        self._rewards.append(to_float(reward))
        return self._observation, reward, terminated, truncated, info

    def get_totals(self) -> dict[str, float]:
        """Return the number of steps so far, their return, and the last reward."""
        rewards = self._rewards
        return {"step": len(rewards), "return": sum(rewards), "reward": sum(rewards[-1:])}


def _round_values(values: np.ndarray) -> list[float]:
    return [float(f"{value:.4g}") for value in values.tolist()]


def _tile_planes(planes: np.ndarray) -> Image.Image:
    """Return `planes` (planes, height, width) side by side, in 16 levels of grey."""
    scaled = (planes - planes.min()) / (np.ptp(planes) or 1)
    padded = np.pad(scaled, [(0, 0), (0, 0), (0, 1)], constant_values=0.5)
    return Image.fromarray(17 * np.rint(15 * np.hstack(list(padded))).astype(np.uint8))


def _encode_image(image: Image.Image, image_format: str) -> str:
    """Return a data URL of `image`, which is halved in size until it fits `MAX_IMAGE_BYTES`."""
    buffer = io.BytesIO()
    image.save(buffer, image_format)
    if buffer.tell() > MAX_IMAGE_BYTES[image_format]:
        return _encode_image(image.reduce(2), image_format)
    return create_data_url(f"image/{image_format}", buffer.getvalue())
