"""The implementation of `predict`: validated actions for one observation or a batch."""

import threading
from functools import partial
from typing import Any

import numpy as np

from neat_gym.errors import NeatGymError
from neat_gym.policy.masks import MASK_KEY, flatten_masks
from neat_gym.policy.policy import Policy
from neat_gym.policy.spaces import (
    Box,
    Choices,
    Group,
    Leaf,
    SpaceSpec,
    get_batch_row,
    get_flat_size,
    map_leaves,
    wrap_with_env_keys,
)

_NUMERIC_DTYPE_CODES = "biuf"


class Predictor(threading.local):
    """Runs one network for `predict`, with separate buffers in each thread."""

    def __init__(self, policy: Policy, action_space: Any = None) -> None:
        """Prepare `policy`. If the env's `action_space` is given, actions use its key objects."""
        self.policy = policy
        self._actor = policy.create_actor()
        self._select_action = wrap_with_env_keys(action_space, self._actor.select_action)
        self._select_batch_actions = wrap_with_env_keys(
            action_space, self._actor.select_batch_actions
        )
        self.stack_actions = wrap_with_env_keys(
            action_space, partial(_stack_actions, policy.spec.action_space)
        )
        space = policy.spec.observation_space
        self._observation_space = space
        self._observes_mask = isinstance(space, Group) and MASK_KEY in (space.keys or ())
        self.state_size = len(self._actor.hidden_state) if policy.is_stateful else 0

    def predict(
        self, observation: Any, state: Any, episode_start: Any, masks: Any
    ) -> tuple[Any, Any]:
        """Return the action and the next state, with the arguments of `NeatAgent.predict`."""
        batch_size = _get_batch_size(self._observation_space, observation)
        if self.state_size:
            state = _prepare_state(state, episode_start, batch_size, state_size=self.state_size)
        else:
            state = None
        if masks is None and self._observes_mask:
            masks = observation[MASK_KEY]
        if batch_size is None:
            return self._predict_row(observation, state, masks), state

        if masks is None and state is None:
            actions = self._select_batch_actions(observation)
            if actions is not None:
                return actions, None
        if masks is not None and batch_size:
            masks = flatten_masks(masks, self.policy.spec.action_space, batch_size)
        actions = [
            self._predict_row(
                get_batch_row(self._observation_space, observation, row),
                None if state is None else state[row],
                None if masks is None else masks[row],
            )
            for row in range(batch_size)
        ]
        return self.stack_actions(actions), state

    def _predict_row(self, observation: Any, state: np.ndarray | None, mask: Any) -> Any:
        """Return the action for a single `observation`, and update `state` in place."""
        actor = self._actor
        if state is not None:
            actor.hidden_state[:] = state
        action = self._select_action(observation, mask)
        if action is None:
            raise NeatGymError(
                "There is no action, as the observation or the network's output is not finite. "
                "Check the observation for NaN and infinity."
            )
        if state is not None:
            state[:] = actor.hidden_state
        return action


class MixturePredictor:
    """Runs a mixed strategy for `predict`, with one sampled member for each match.

    A state is the member's index plus 1, followed by its hidden state. Zeros start a new match.
    """

    def __init__(self, policy: Policy, action_space: Any = None) -> None:
        self._predictors = [Predictor(member.policy, action_space) for member in policy.members]
        self._state_sizes = [predictor.state_size for predictor in self._predictors]
        self._probabilities = policy.member_probabilities
        self._spec = policy.spec
        self._rng = np.random.default_rng()  # Unseeded, so that no opponent can predict it.

    def predict(
        self, observation: Any, state: Any, episode_start: Any, masks: Any
    ) -> tuple[Any, Any]:
        """Return the action and the next state, with the arguments of `NeatAgent.predict`."""
        space = self._spec.observation_space
        batch_size = _get_batch_size(space, observation)
        state_size = 1 + max(self._state_sizes)
        state = _prepare_state(state, episode_start, batch_size, state_size=state_size)
        if batch_size is None:
            return self._predict_row(observation, state, masks), state
        if masks is not None and batch_size:
            masks = flatten_masks(masks, self._spec.action_space, batch_size)
        actions = [
            self._predict_row(
                get_batch_row(space, observation, row),
                state[row],
                None if masks is None else masks[row],
            )
            for row in range(batch_size)
        ]
        return self._predictors[0].stack_actions(actions), state

    def _predict_row(self, observation: Any, state: np.ndarray, mask: Any) -> Any:
        """Return the action for a single `observation`, and update `state` in place."""
        member_count = len(self._predictors)
        if not 1 <= state[0] <= member_count:
            state[0] = 1 + self._rng.choice(member_count, p=self._probabilities)
        index = int(state[0]) - 1
        member_state = state[1 : 1 + self._state_sizes[index]]
        action, next_state = self._predictors[index].predict(
            observation, member_state, episode_start=None, masks=mask
        )
        member_state[:] = 0 if next_state is None else next_state
        return action


def _prepare_state(
    state: Any, episode_start: Any, batch_size: int | None, *, state_size: int
) -> np.ndarray:
    """Return a validated float32 copy of `state`, with zeros where `episode_start` is true."""
    shape = (state_size,) if batch_size is None else (batch_size, state_size)
    copy = np.zeros(shape, np.float32) if state is None else np.array(state, np.float32)
    if copy.shape != shape:
        raise NeatGymError(
            f"state has shape {copy.shape}, not {shape}. Pass the state that the last "
            "predict returned, or None at the start of an episode."
        )
    if episode_start is not None:
        copy[np.broadcast_to(np.squeeze(episode_start), shape[:-1]).astype(bool)] = 0
    return copy


def _get_batch_size(space: SpaceSpec, observation: Any) -> int | None:
    """Return the batch size, or None for a single observation. Raise `NeatGymError` if invalid."""
    if type(observation) is np.ndarray and type(space) is Box and observation.shape == space.shape:
        return None
    if _is_reset_result(space, observation):
        raise NeatGymError(
            "predict got the (observation, info) pair that env.reset() returns. "
            "Unpack it first: observation, info = env.reset()."
        )
    if isinstance(space, Group):
        return _get_group_batch_size(space, observation)
    return _get_leaf_batch_size(space, observation)


def _get_group_batch_size(space: Group, observation: Any) -> int | None:
    try:
        pairs = [(subspace, observation[key]) for key, subspace in space.items()]
    except KeyError, IndexError, TypeError:
        keys = [key for key, _ in space.items()]
        raise NeatGymError(f"The observation must have the parts {keys}.") from None
    batch_sizes = {
        _get_batch_size(subspace, value) for subspace, value in pairs if get_flat_size(subspace)
    }
    if len(batch_sizes) > 1:
        raise NeatGymError("The observation's parts differ in batch size. Batch all or none.")
    return batch_sizes.pop() if batch_sizes else None


def _get_leaf_batch_size(space: Leaf, observation: Any) -> int | None:
    try:
        values = np.asarray(observation)
    except ValueError:  # The rows differ in length.
        values = np.asarray(observation, object)
    is_numeric = values.dtype.kind in _NUMERIC_DTYPE_CODES
    if is_numeric and values.shape == () and space.shape == (1,):
        values = values[None]  # Training also accepts a scalar for the shape (1,).
    if not is_numeric or space.shape not in (values.shape, values.shape[1:]):
        raise NeatGymError(
            f"predict needs numbers of shape {space.shape}, or a batch of those, but got "
            f"{values.dtype} of shape {values.shape}. Use the env that the agent was trained on."
        )
    if isinstance(space, Choices):
        with np.errstate(invalid="ignore"):
            integers = values.astype(np.int64)
        options = integers.reshape(-1, len(space.sizes)) - space.starts
        if (integers != values).any() or ((options < 0) | (options >= space.sizes)).any():
            raise NeatGymError(f"{observation!r} is not in the discrete observation space {space}.")
    return None if values.shape == space.shape else len(values)


def _is_reset_result(space: SpaceSpec, value: Any) -> bool:
    """Return whether `value` is an (observation, info) pair, and no observation of `space`."""
    if (
        isinstance(space, Group)
        and space.keys is None
        and any(isinstance(subspace, Group) for subspace in space.parts[-1:])
    ):
        return False  # An observation of this space may look like such a pair.
    return isinstance(value, tuple) and len(value) == 2 and isinstance(value[1], dict)


def _stack_actions(space: SpaceSpec, actions: list[Any]) -> Any:
    """Combine `actions` into one action whose leaves have a leading batch axis."""

    def stack_leaf(leaf: Leaf, *values: Any) -> np.ndarray:
        return np.array(values, leaf.dtype).reshape(len(values), *leaf.shape)

    return map_leaves(stack_leaf, space, *actions)
