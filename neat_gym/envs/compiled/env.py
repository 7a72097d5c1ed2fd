"""An env whose rules are written once, and run both in Python and compiled."""

from copy import copy
from typing import Any

import gymnasium as gym

from neat_gym.envs.compiled.buffers import allocate_observation, convert_action, read_observation
from neat_gym.envs.compiled.rules import Rules, create_missing_method_error


class CompiledEnv(Rules, gym.Env[Any, Any]):
    """A Gymnasium env whose rules training compiles together with the networks.

    Subclass it with `observation_space`, `action_space`, and the methods `start`, `advance` and
    `observe` in scalar Python. `action_masks` and `render` are optional.

    Each attribute that is a number, a tuple of numbers or a NumPy array is a field. Fields are
    restored before each episode, so no episode affects the next.

    Args:
        render_mode: Gymnasium's render mode.
        **parameters: Values that override fields of the class, as in `Flappy(gravity=0.005)`.

    Raises:
        NeatGymError: If a parameter is no attribute of the class, or should be a number and is not.
    """

    entry_points = "start", "advance", "observe", "action_masks"
    info_fields: tuple[str, ...] = ()
    """The fields that each step's `info` has, for `fitness` and `behaviour` functions to read."""

    def observe(self, observation: Any) -> Any:
        """Write the current observation. Subclasses must implement this.

        Args:
            observation: An array of zeros to fill, or a dict or tuple of those, like the space.

        Returns:
            None if `observation` was filled, or else the observation.
        """
        raise create_missing_method_error(self, "observe(self, observation)")

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Restore the fields, call `start`, and return `(observation, info)`."""
        super().reset(seed=seed)
        self.begin_episode(self.np_random)
        return self._call_rules(self._get_observation), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """Call `advance`, and return `(observation, reward, terminated, truncated, info)`."""
        return self._call_rules(self._run_step, convert_action(self.action_space, action))

    def _run_step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        reward, terminated, truncated = self._check_result(self.advance(action, self.np_random))
        observation = self._get_observation()
        info = {name: copy(getattr(self, name)) for name in self.info_fields}
        return observation, float(reward), bool(terminated), bool(truncated), info

    def _get_observation(self) -> Any:
        space = self.observation_space
        buffer = allocate_observation(space)
        return read_observation(space, buffer, self.observe(buffer))
