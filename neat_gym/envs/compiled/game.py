"""A game whose rules are written once, and give both a PettingZoo env and compiled matches."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete

from neat_gym.envs.compiled.buffers import allocate_observation, read_observation
from neat_gym.envs.compiled.rules import Rules, create_missing_method_error
from neat_gym.envs.multiagent.turn_based import TurnBasedGame
from neat_gym.envs.source.signatures import accepts_arguments
from neat_gym.errors import NeatGymError

MAX_PLAYERS = 8

_LOOKAHEAD_RNG_STATE = np.random.default_rng(0).bit_generator.state


class CompiledGame(Rules):
    """A turn-based game whose rules self-play compiles together with the networks.

    It is written like a `CompiledEnv`, with a `Discrete` action space that starts at 0. `advance`
    makes the move of `self.player`, sets `self.player` to the next player, and returns a tuple of
    all players' rewards, `terminated` and `truncated`.

    Args:
        render_mode: The render mode of the PettingZoo env.
        **parameters: Values that override fields of the class.

    Raises:
        NeatGymError: If a parameter is no attribute of the class, or should be a number and is not.
    """

    entry_points = "start", "advance", "observe", "action_masks", "player"
    metadata: dict[str, Any] = {"render_modes": []}  # noqa: RUF012
    render_mode: str | None = None

    players = 2
    """The number of players, from 2 to 8."""
    player = 0
    """The index of the player to move."""
    afterstates = False
    """Whether a network scores the position after each legal move, as the mover would see it."""
    symmetries: Any = None
    """With `afterstates`, the views of a position whose scores are summed: indices into the flat
    observation, of shape (views, inputs). With a third axis, an input is the sum of those cells."""

    def observe(self, observation: Any, player: int) -> Any:
        """Write what `player` can see. Subclasses must implement this.

        Args:
            observation: An array of zeros to fill, or a dict or tuple of those, like the space.
            player: The index of the observing player.

        Returns:
            None if `observation` was filled, or else the observation.
        """
        raise create_missing_method_error(self, "observe(self, observation, player)")

    def env(self) -> CompiledGameEnv:
        """Return the game as a PettingZoo AEC env.

        Raises:
            NeatGymError: If `action_space`, `players` or `symmetries` is not supported.
        """
        return CompiledGameEnv(self)


class CompiledGameEnv(TurnBasedGame):
    """The PettingZoo AEC env that runs a `CompiledGame` in Python."""

    def __init__(self, rules: CompiledGame) -> None:
        self.rules = rules
        action_space = rules.action_space
        is_supported = type(action_space) is Discrete and action_space.start == 0
        if not (is_supported and 2 <= rules.players <= MAX_PLAYERS):
            raise NeatGymError(
                f"A CompiledGame needs Discrete actions from 0, and 2 to {MAX_PLAYERS} players. "
                "Write any other game as a PettingZoo env."
            )
        self.metadata = rules.metadata | {"name": type(rules).__name__, "is_parallelizable": False}
        self.view_indices = _create_view_indices(rules)
        """(views, inputs, cells): indices into the flat observation. Empty without afterstates."""

        action_count = int(action_space.n)
        observation_space = rules.observation_space
        if rules.afterstates:
            observation_space = Dict(
                observation=observation_space,
                action_mask=Box(0, 1, (action_count,), np.int8),
                positions=Box(-np.inf, np.inf, (action_count, *self.view_indices.shape[:2])),
            )
        super().__init__(
            observation_space=observation_space,
            action_count=action_count,
            render_mode=rules.render_mode,
            player_count=rules.players,
        )

    def _reset_state(self) -> None:
        self._is_over = False
        self.rules.begin_episode(self._rng)

    def _get_next_seat(self, seat: int) -> int:
        if self.rules.player not in range(self.rules.players):
            raise NeatGymError(f"player is {self.rules.player!r}. Keep it from 0 to players - 1.")
        return self.rules.player

    def _apply_move(self, seat: int, action: int) -> tuple[Sequence[float], bool]:
        if not self._get_action_mask()[action]:
            raise NeatGymError(f"The move {action} is not legal. Choose one that the mask allows.")
        rewards, terminated, truncated = self.rules.take_step(action, self._rng)
        if np.shape(rewards) != (self.rules.players,):
            raise NeatGymError(f"advance gave the rewards {rewards!r}. Give one for each player.")
        self._is_over = bool(terminated or truncated)
        self.truncations = dict.fromkeys(self.agents, bool(truncated))
        return [float(reward) for reward in rewards], bool(terminated)

    def _get_action_mask(self) -> np.ndarray:
        if self._is_over:
            return np.zeros(len(self._action_range), np.int8)
        if not hasattr(self.rules, "action_masks"):
            return np.ones(len(self._action_range), np.int8)
        return np.array(self.rules.action_masks(), bool).astype(np.int8)

    def _get_info(self) -> dict[str, Any]:
        return {"action_mask": self._get_action_mask()}

    def _get_observation(self, seat: int) -> Any:
        if not self.rules.afterstates:
            return get_player_observation(self.rules, seat)
        action_mask = self._get_action_mask()
        if seat != self.rules.player:
            action_mask[:] = 0
        positions = self._compute_afterstates(seat, action_mask)
        observation = get_player_observation(self.rules, seat)
        return {"observation": observation, "action_mask": action_mask, "positions": positions}

    def _compute_afterstates(self, seat: int, action_mask: np.ndarray) -> np.ndarray:
        """Compute what `seat` would see after each legal move, as (actions, views, inputs)."""
        positions = np.zeros((len(action_mask), *self.view_indices.shape[:2]), np.float32)
        # The game's own generator would reveal its next draws to the player.
        rng = np.random.default_rng(0)
        for action in np.flatnonzero(action_mask).tolist():
            rng.bit_generator.state = _LOOKAHEAD_RNG_STATE  # Faster than creating a generator.
            successor = self.rules.copy_current_state()
            successor.advance(action, rng)
            cells = np.ravel(get_player_observation(successor, seat)).astype(np.float32)
            positions[action] = cells[self.view_indices].sum(axis=2)
        return positions

    def _render_text(self) -> Any:
        self.rules.render_mode = self.render_mode
        render = self.rules.render  # type: ignore[attr-defined]
        return render(self.render_mode) if accepts_arguments(render, None) else render()

    _render_image = _render_text


def get_player_observation(rules: CompiledGame, player: int) -> Any:
    """Return the observation of `player` in the current position of `rules`."""
    buffer = allocate_observation(rules.observation_space)
    returned = rules._call_rules(rules.observe, buffer, player)
    return read_observation(rules.observation_space, buffer, returned)


def _create_view_indices(rules: CompiledGame) -> np.ndarray:
    """Validate `rules.symmetries`, and return it with the shape (views, inputs, cells)."""
    symmetries = rules.symmetries
    if not rules.afterstates:
        if symmetries is not None:
            raise NeatGymError("symmetries are for scoring positions. Set afterstates = True too.")
        return np.zeros((0, 0, 0), np.int64)
    space = rules.observation_space
    cell_count = int(np.prod(space.shape or 0))
    indices = np.atleast_3d([np.arange(cell_count)] if symmetries is None else symmetries)
    is_index_array = indices.ndim == 3 and indices.dtype.kind in "iu" and indices.size > 0
    is_in_range = is_index_array and indices.min() >= 0 and indices.max() < cell_count
    if not (isinstance(space, Box) and is_in_range):
        raise NeatGymError(
            "afterstates need a Box observation, and symmetries that are rows of indices into it, "
            f"from 0 to {cell_count - 1}."
        )
    return np.ascontiguousarray(indices, np.int64)
