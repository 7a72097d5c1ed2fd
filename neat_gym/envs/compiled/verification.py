"""Differential testing of compiled rules against the same rules in Python, over whole episodes."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from neat_gym.envs.comparison import FLOAT32_TOLERANCE, FLOAT64_TOLERANCE, Comparison
from neat_gym.envs.compiled.builder import CompiledFunctions
from neat_gym.envs.compiled.game import get_player_observation
from neat_gym.envs.compiled.rng import RNG_WORD_COUNT, pack_rng_state
from neat_gym.envs.compiled.rules import has_action_mask
from neat_gym.envs.compiled.state_buffer import TERMINATED, TRUNCATED

_MAX_RANDOM_MATCHES = 32
_COMPARED_WORDS = slice(RNG_WORD_COUNT, None)
"""All of a state buffer but the random generator's state, whose draws show in the rest."""


class _StepResult(NamedTuple):
    """The result of `advance`. The defaults are the state of a buffer after `start`."""

    rewards: Any = 0
    terminated: Any = False
    truncated: Any = False


_NO_STEP = _StepResult()


class StateVerifier:
    """Repeats each step of `rules` in compiled code, and compares the whole state after it.

    The compiled code keeps its own state buffer. Values that have just been compared are set to
    Python's, so that a chaotic env cannot amplify a difference in the last bit.
    """

    def __init__(self, rules: Any, compiled: CompiledFunctions) -> None:
        self._rules = rules
        # `compiled` itself is not kept: the search for an env's generators would traverse Numba.
        self._faults = compiled.faults
        self._uses_float32 = compiled.uses_float32
        self._functions = {name: function.ctypes for name, function in compiled.functions.items()}
        self._field_names = [
            name for name, field in compiled.fields.items() if field.storage != "shared"
        ]
        initial_rules = rules.copy_initial_state()
        self._initial_words, self._shared_arrays = compiled.create_state_buffer(initial_rules)
        self._actual_words = self._initial_words.copy()
        self._expected_words = self._initial_words.copy()
        self._actual = self._actual_words.view(compiled.buffer_dtype)[0]
        self._expected = self._expected_words.view(compiled.buffer_dtype)[0]
        self._expected_fields = self._expected["fields"]
        self._address = self._actual_words.ctypes.data
        self._has_action_mask = has_action_mask(rules)
        self._has_raised = False
        self._comparisons: dict[str, Comparison] = {}
        self._type_mismatch = ""

    @property
    def difference(self) -> str:
        """A description of the first quantity that has differed, or "" if none has."""
        for name, comparison in self._comparisons.items():
            if mismatch := comparison.find_mismatch():
                expected, actual = mismatch
                return f"its {name} was {expected} in Python, but {actual} when compiled"
        return self._type_mismatch

    def start_episode(self, rng: np.random.Generator) -> None:
        """Run the compiled `start` from the state of `rng`, before Python's has drawn from it."""
        self._actual_words[:] = self._initial_words
        self._expected_words[:] = self._initial_words
        self._actual_words[:RNG_WORD_COUNT] = pack_rng_state(rng)
        self._has_raised = False
        self._call_function("start")

    def take_step(self, action: Any) -> None:
        """Run the compiled `advance` with `action`."""
        record = _convert_to_record(self._rules.action_space, action)
        self._actual["action"] = record
        self._expected["action"] = record
        self._call_function("advance")

    def observe_player(self, player: int) -> None:
        """Run a game's compiled `observe` for `player`."""
        self._actual["player"] = player
        self._call_function("observe")

    def compare_state(
        self, rng: np.random.Generator, observation: Any, result: _StepResult = _NO_STEP
    ) -> None:
        """Compare the compiled state with Python's fields, `observation` and step `result`.

        `rng` is Python's generator, from which the compiled one continues after an exception.
        """
        expected = self._expected
        reward_count = np.size(result.rewards)
        expected["values"] = _flatten_observation(self._rules.observation_space, observation)
        expected["rewards"][:reward_count] = result.rewards
        expected["end_flags"] = (TERMINATED if result.terminated else 0) | (
            TRUNCATED if result.truncated else 0
        )
        expected["player"] = self._actual["player"]
        self._pack_expected_fields()
        if self._has_action_mask:
            expected["mask"] = self._actual["mask"]
            if not (result.terminated or result.truncated or self._has_raised):
                self._compare_masks(observation)

        actual_words = self._actual_words[_COMPARED_WORDS]
        expected_words = self._expected_words[_COMPARED_WORDS]
        if self._has_raised:  # That is no difference, since a rollout falls back to Python.
            self._faults.pop_endless_loop()
            self._has_raised = False
            self._actual_words[:RNG_WORD_COUNT] = pack_rng_state(rng)
        elif actual_words.tobytes() == expected_words.tobytes():
            return
        else:
            self._compare_buffers(reward_count)
        actual_words[:] = expected_words

    def _call_function(self, name: str) -> None:
        self._has_raised = self._has_raised or self._functions[name](self._address)

    def _pack_expected_fields(self) -> None:
        attributes = vars(self._rules)
        for name in self._field_names:
            value = attributes.get(name)
            if value is None:
                continue
            try:
                self._expected_fields[name] = value
            except TypeError, ValueError, OverflowError:
                if not self._has_raised:
                    self._type_mismatch = f"its field {name} became {value!r} in Python"

    def _compare_masks(self, observation: Any) -> None:
        get_mask = getattr(self._rules, "action_masks", None)
        expected = np.ravel(get_mask() if get_mask else observation["action_mask"]) != 0
        actual = self._actual["mask"] != 0
        if expected.tobytes() != actual.tobytes():
            self._compare_values("action mask", expected, actual)

    def _compare_buffers(self, reward_count: int) -> None:
        expected = self._expected
        actual = self._actual
        self._compare_values(
            "reward", expected["rewards"][:reward_count], actual["rewards"][:reward_count]
        )
        self._compare_values("end", expected["end_flags"], actual["end_flags"])
        for name in self._field_names:
            self._compare_values(f"field {name}", expected["fields"][name], actual["fields"][name])
        self._compare_values("observation", expected["values"], actual["values"])

    def _compare_values(self, name: str, expected: Any, actual: Any) -> None:
        if name not in self._comparisons:
            # Networks read the observation as float32.
            is_float32 = self._uses_float32 or expected.dtype == np.float32 or name == "observation"
            tolerance = FLOAT32_TOLERANCE if is_float32 else FLOAT64_TOLERANCE
            self._comparisons[name] = Comparison(tolerance)
        self._comparisons[name].add_values(expected, actual)


class EnvVerifier(gym.Wrapper):
    """Wraps a `CompiledEnv`, and compares each reset and step with the compiled ones."""

    def __init__(self, env: Any, compiled: CompiledFunctions) -> None:
        super().__init__(env)
        self._verifier = StateVerifier(env, compiled)

    @property
    def difference(self) -> str:
        """A description of the first quantity that has differed, or "" if none has."""
        return self._verifier.difference

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        observation, info = self.env.reset(seed=seed)
        self._verifier.start_episode(np.random.default_rng(seed))
        self._verifier.compare_state(self.env.np_random, observation)
        return observation, info

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._verifier.take_step(action)
        result = _StepResult(reward, terminated, truncated)
        self._verifier.compare_state(self.env.np_random, observation, result)
        return observation, reward, terminated, truncated, info


class GameVerifier:
    """Plays matches of a `CompiledGame`, and compares each move with the compiled one."""

    def __init__(self, rules: Any, compiled: CompiledFunctions) -> None:
        self._rules = rules
        self._verifier = StateVerifier(rules, compiled)

    @property
    def difference(self) -> str:
        """A description of the first quantity that has differed, or "" if none has."""
        return self._verifier.difference

    def play_match(self, rng: np.random.Generator, moves: Iterable[int]) -> int:
        """Start a match with `rng`, and make `moves` until it ends. Return the number made."""
        rules = self._rules
        self._verifier.start_episode(rng)
        rules.begin_episode(rng)
        self._compare_position(rng, rules.player, _NO_STEP)
        move_count = 0
        for move in moves:
            if not self._get_action_mask()[move]:  # The masks differ, which has been recorded.
                break
            mover = rules.player
            result = _StepResult(*rules.take_step(move, rng))
            self._verifier.take_step(move)
            move_count += 1
            is_over = result.terminated or result.truncated
            # With afterstates, a network observes the position as the mover does.
            observer = mover if rules.afterstates or is_over else rules.player
            self._compare_position(rng, observer, result)
            if is_over:
                break
        return move_count

    def play_random_matches(self, move_budget: int, max_moves: int) -> None:
        """Play matches of up to `max_moves`, and begin none after `move_budget` moves in all."""
        for seed in range(_MAX_RANDOM_MATCHES):
            moves = self._iter_random_moves(np.random.default_rng([seed, 1]), max_moves)
            move_budget -= self.play_match(np.random.default_rng(seed), moves)
            if move_budget <= 0 or self.difference:
                break

    def _iter_random_moves(self, rng: np.random.Generator, max_moves: int) -> Iterator[int]:
        for _ in range(max_moves):
            legal_moves = np.flatnonzero(self._get_action_mask())
            if not len(legal_moves):
                return
            yield int(legal_moves[rng.integers(len(legal_moves))])

    def _get_action_mask(self) -> Any:
        get_mask = getattr(self._rules, "action_masks", None)
        return get_mask() if get_mask else np.ones(self._rules.action_space.n)

    def _compare_position(self, rng: np.random.Generator, player: int, result: _StepResult) -> None:
        self._verifier.observe_player(player)
        self._verifier.compare_state(rng, get_player_observation(self._rules, player), result)


def _split_composite(space: Any, value: Any) -> list[tuple[gym.Space, Any]]:
    """Pair each subspace of a `Dict` or `Tuple` space with its item of `value`."""
    keys = space.keys() if isinstance(space, gym.spaces.Dict) else range(len(space))
    return [(space[key], value[key]) for key in keys]


def _convert_to_record(space: gym.Space, action: Any) -> Any:
    """Convert `action` to nested tuples, which NumPy can assign to a record."""
    if type(space) in (gym.spaces.Dict, gym.spaces.Tuple):
        return tuple(_convert_to_record(*item) for item in _split_composite(space, action))
    return action


def _flatten_observation(space: gym.Space, observation: Any) -> np.ndarray:
    if type(space) in (gym.spaces.Dict, gym.spaces.Tuple):
        items = _split_composite(space, observation)
        return np.concatenate([_flatten_observation(*item) for item in items])
    return observation.ravel()
