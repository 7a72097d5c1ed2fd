"""Recording an episode while it runs, for the critic or for a user's functions."""

import copy
from collections import deque
from collections.abc import Collection
from typing import Any

import gymnasium as gym
import numpy as np

from neat_gym.envs.multiagent.single_agent import SingleAgentEnv
from neat_gym.envs.wrappers import to_float
from neat_gym.policy.image_preprocessor import ImagePreprocessor
from neat_gym.policy.masks import create_mask_getter, flatten_masks
from neat_gym.policy.observations import check_observation_size, create_observation_flattener
from neat_gym.policy.spaces import Group, SpaceSpec, get_flat_size
from neat_gym.policy.spec import PolicySpec
from neat_gym.rollout.action_wrappers import ActionSubstitution
from neat_gym.rollout.objectives import Episode
from neat_gym.rollout.requests import MatchRecord, RolloutRequest, Trajectory


class EpisodeRecorder:
    """Records one episode as a flat `Trajectory`, as an `Episode` of raw values, or as both.

    Call `record_observation` after the reset. For each step, call `record_action`,
    `record_reward` and `record_observation`, in that order.
    """

    def __init__(self, spec: PolicySpec, *, keeps_trajectory: bool, keeps_episode: bool) -> None:
        self.keeps_trajectory = keeps_trajectory
        self.keeps_episode = keeps_episode
        self._spec = spec
        self._rewards: list[float] = []
        self._terminated = False
        self._raw_observations: list[Any] = []
        self._raw_actions: list[Any] = []
        self._infos: list[Any] = []
        if keeps_trajectory:
            self._flat_observations = _FlatRowBuffer(spec.recorded_space)
            self._flat_actions = _FlatRowBuffer(spec.action_space)
            self._masks_by_step: dict[int, np.ndarray] = {}
            self._preprocessor = ImagePreprocessor(spec.image_spec) if spec.image_spec else None

    @classmethod
    def from_request(cls, request: RolloutRequest, episode_index: int) -> EpisodeRecorder | None:
        """Return a recorder for the episode at `episode_index`, or None if it needs none."""
        keeps_trajectory = request.is_recorded(episode_index)
        keeps_episode = bool(request.objective)
        if not (keeps_trajectory or keeps_episode):
            return None
        return cls(request.codec, keeps_trajectory=keeps_trajectory, keeps_episode=keeps_episode)

    def record_observation(self, observation: Any, mask: Any) -> None:
        """Record `observation` and its action `mask`, which may be None."""
        if self.keeps_trajectory:
            self._record_flat_observation(observation, mask)
        if self.keeps_episode:
            self._raw_observations.append(_copy_containers(observation))

    def record_action(self, action: Any) -> None:
        """Record `action`, before the env can modify it."""
        if self.keeps_trajectory:
            self._flat_actions.append_value(action)
        if self.keeps_episode:
            self._raw_actions.append(_copy_containers(action))

    def record_reward(self, reward: Any, terminated: bool, info: Any) -> None:
        """Record the results of a step, apart from its observation."""
        self._rewards.append(to_float(reward))
        self._terminated = bool(terminated)
        if self.keeps_episode:
            self._infos.append(_copy_containers(info))

    def get_trajectory(self) -> Trajectory:
        """Return the steps so far. It requires `keeps_trajectory`."""
        observations = np.array(self._flat_observations.rows)
        action_masks = np.ones((len(observations), get_flat_size(self._spec.action_space)), bool)
        for step_index, mask in self._masks_by_step.items():
            action_masks[step_index] = mask
        return Trajectory(
            observations=observations,
            actions=np.array(self._flat_actions.rows),
            rewards=np.array(self._rewards),
            terminated=self._terminated,
            action_masks=action_masks,
        )

    def pop_episode(self) -> Episode:
        """Return the finished episode, and release its raw values. It requires `keeps_episode`."""
        episode = Episode(
            observations=_stack_values(self._spec.observation_space, self._raw_observations),
            actions=_stack_values(self._spec.action_space, self._raw_actions),
            rewards=np.array(self._rewards),
            infos=self._infos,
        )
        self._raw_observations = []
        self._raw_actions = []
        self._infos = []
        return episode

    def _record_flat_observation(self, observation: Any, mask: Any) -> None:
        if self._terminated:  # A terminal observation is never used, and may be outside the space.
            self._flat_observations.rows.append(self._flat_observations.rows[-1])
            return
        if self._preprocessor:
            image = self._preprocessor.preprocess_image(observation).ravel()
            observation = self._preprocessor.replace_image(observation, image)
        self._flat_observations.append_value(observation)
        if mask is not None:
            self._masks_by_step[len(self._rewards)] = flatten_masks(mask, self._spec.action_space)


class RecordingWrapper(gym.Wrapper):
    """Passes one episode of a single env to an `EpisodeRecorder`."""

    def __init__(self, env: gym.Env, recorder: EpisodeRecorder) -> None:
        super().__init__(env)
        self._recorder = recorder

    def reset(self, **kwargs: Any) -> Any:
        observation, info = self.env.reset(**kwargs)
        check_observation_size(self.env.observation_space, observation)
        self._get_mask = create_mask_getter(self.env)
        self._mask = self._get_mask(observation, info)
        self._recorder.record_observation(observation, self._mask)
        return observation, info

    def step(self, action: Any) -> Any:
        self._recorder.record_action(action)
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._recorder.record_reward(reward, terminated, info)
        self._mask = None if terminated else self._get_mask(observation, info)
        self._recorder.record_observation(observation, self._mask)
        return observation, reward, terminated, truncated, info

    def action_masks(self) -> Any:
        """Return the recorded mask, so that the env computes it only once per step."""
        return self._mask


def attach_recorder(env: gym.Env, recorder: EpisodeRecorder) -> gym.Env:
    """Wrap `env` so that `recorder` receives the actions that are really taken."""
    if isinstance(env, ActionSubstitution):
        env = copy.copy(env)
        env.env = RecordingWrapper(env.env, recorder)
        return env
    return RecordingWrapper(env, recorder)


class MatchRecorder:
    """Records one match's moves of the players called `names`, who have the spaces of `spec`.

    Pass `record_move` to the game's env as the option "on_move".
    """

    def __init__(self, env: SingleAgentEnv, spec: PolicySpec, names: Collection[str]) -> None:
        self._env = env
        self._action_space = spec.action_space
        self._seats_by_name = {name: seat for seat, name in enumerate(env.agents) if name in names}
        self._observations = _FlatRowBuffer(spec.observation_space)
        self._actions = _FlatRowBuffer(spec.action_space)
        self._masks: list[np.ndarray] = []
        self._seats: list[int] = []
        self._returns: list[list[float]] = []

    @classmethod
    def from_request(cls, request: RolloutRequest, env: gym.Env) -> MatchRecorder | None:
        """Return a recorder for the role of the networks, or None if `request` needs none."""
        game_env = env.unwrapped
        if not (request.records_matches and isinstance(game_env, SingleAgentEnv)):
            return None
        mapping = request.policy_mapping
        return cls(game_env, request.codec, mapping.agents if mapping else game_env.agents)

    def record_move(self, name: str, observation: Any, mask: Any, action: Any) -> None:
        if name not in self._seats_by_name:
            return
        self._observations.append_value(observation)
        self._actions.append_value(action)
        self._masks.append(flatten_masks(mask, self._action_space)[0] != 0)
        self._seats.append(self._seats_by_name[name])
        self._returns.append(self._get_returns())

    def get_record(self) -> MatchRecord:
        """Return the record of the finished match."""
        return MatchRecord(
            observations=np.array(self._observations.rows),
            action_masks=np.array(self._masks),
            actions=np.array(self._actions.rows),
            seats=np.array(self._seats, np.int64),
            rewards=np.diff([*self._returns, self._get_returns()], axis=0),
            team=self._env.team_seats,
            terminated=self._env.is_terminated,
        )

    def _get_returns(self) -> list[float]:
        return [self._env.returns[agent] for agent in self._env.agents.values()]


class _FlatRowBuffer:
    """Values of one space, as flat float32 rows."""

    def __init__(self, space: SpaceSpec) -> None:
        self.rows: list[np.ndarray] = []
        self._row = np.zeros(get_flat_size(space), np.float32)
        self._flatten_into_row = create_observation_flattener(space, self._row)

    def append_value(self, value: Any) -> None:
        self._flatten_into_row(value)
        self.rows.append(self._row.copy())


def _stack_values(space: SpaceSpec, values: list[Any]) -> Any:
    return values if isinstance(space, Group) else np.array(values)


def _copy_containers(value: Any) -> Any:
    """Copy the arrays and containers, which an env may reuse. Other objects may be too large."""
    if isinstance(value, dict):
        return {key: _copy_containers(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_copy_containers, value))
    if isinstance(value, tuple) and hasattr(value, "_make"):  # A named tuple.
        return value._make(map(_copy_containers, value))
    if isinstance(value, deque):
        return deque(map(_copy_containers, value), value.maxlen)
    return value.copy() if isinstance(value, np.ndarray | set | bytearray) else value
