"""The compiled rules of a `CompiledGame`, in the form that kernels take."""

from typing import Any

import numpy as np

from neat_gym.envs.compiled.builder import compile_rules
from neat_gym.envs.compiled.entry_points import create_game_entry_points
from neat_gym.envs.compiled.game import CompiledGame, CompiledGameEnv
from neat_gym.envs.compiled.rng import get_seeded_rng_state
from neat_gym.envs.compiled.state_buffer import PLAYER_WORD
from neat_gym.envs.compiled.verification import GameVerifier
from neat_gym.games.compiled.matches import GameSpec


class CompiledRules:
    """Compiles the rules of `game`, of which `started_rules` is a copy after `start`.

    The constructor raises `PythonRequiredError` if the rules cannot be compiled faithfully.
    """

    def __init__(self, game: CompiledGameEnv, started_rules: CompiledGame) -> None:
        self._view_indices = game.view_indices
        self._initial_rules = game.rules.copy_initial_state()
        self.compiled = compile_rules(self._initial_rules, started_rules, create_game_entry_points)
        # The state buffer has raw pointers into the constant tables, which must stay alive.
        self._initial_state, self._tables = self.compiled.create_state_buffer(self._initial_rules)

    @property
    def entry_points(self) -> tuple[Any, ...]:
        """The compiled `start`, `advance` and `observe`."""
        return tuple(self.compiled.functions.values())

    def create_game_spec(self, horizon: int) -> GameSpec:
        return GameSpec(
            initial_state=self._initial_state,
            first_field_word=self.compiled.first_field_word,
            observation_size=self.compiled.observation_size,
            action_count=int(self._initial_rules.action_space.n),
            player_count=self._initial_rules.players,
            view_indices=self._view_indices,
            lookahead_rng_state=get_seeded_rng_state(0),
            horizon=horizon,
        )

    def pack_position(self, rules: CompiledGame) -> np.ndarray:
        """Return a state buffer with the fields of `rules`. It is valid until the next call."""
        state, self._position_tables = self.compiled.create_state_buffer(rules)
        state[PLAYER_WORD] = rules.player
        return state

    def create_verifier(self) -> GameVerifier:
        """Create a verifier that compares the compiled rules with the Python rules."""
        return GameVerifier(self._initial_rules.copy_initial_state(), self.compiled)


def start_rules(game: CompiledGameEnv) -> CompiledGame:
    """Return a copy of the rules of `game`, at the start of a match."""
    rules = game.rules.copy_initial_state()
    rules.begin_episode(np.random.default_rng(0))
    return rules
