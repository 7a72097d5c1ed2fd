"""Approximation of any dilemma player by a `Machine` that is fitted to sample matches.

A machine's state consists of the last few turns, whether either player has defected yet, and one
summary statistic. Two-fold cross-validation selects the number of turns and the statistic for each
player.
"""

from collections.abc import Callable, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from neat_gym.envs.multiagent.players import Player
from neat_gym.games.dilemma.machines import Machine
from neat_gym.games.dilemma.rules import DilemmaRules, apply_noise

type _Statistic = Callable[[int, int, int], int]
"""Maps its previous value (initially 0), the player's action and the opponent's to a new value."""

_PROBE_COUNT = 32
_MAX_PROBE_TURNS = 200
_WINDOW_SIZES = (1, 2, 3)
_FIRST_TURN = 4
"""The state of a memory-one probe before any move. States 0 to 3 are CC, CD, DC and DD."""

_STATISTICS: dict[str, _Statistic] = {
    "none": lambda value, player, opponent: 0,
    "turn index": lambda value, player, opponent: min(value + 1, _MAX_PROBE_TURNS),
    "early turn index": lambda value, player, opponent: min(value + 1, 12),
    "opponent's defection count": lambda value, player, opponent: min(value + opponent, 12),
    "opponent's majority": lambda value, player, opponent: max(
        -20, min(value + 2 * opponent - 1, 20)
    ),
    "consecutive defections": lambda value, player, opponent: min(value + 1, 12) if player else 0,
    "countdown since the opponent's defection": lambda value, player, opponent: (
        12 if opponent else max(0, value - 1)
    ),
    "opponent's first three moves": lambda value, player, opponent: (
        value if value >= 7 else 2 * value + 1 + opponent
    ),
}


class _State(NamedTuple):
    recent_outcomes: tuple[int, ...]
    """The outcome of each turn in the window: 0 to 3 for CC, CD, DC and DD."""
    has_no_defection: bool
    statistic: int


class _Model(NamedTuple):
    """The structure of a machine, without its probabilities."""

    transitions: np.ndarray
    backoff_classes: np.ndarray
    """For each state, a coarser class whose mean is used if the state was never visited."""


def approximate_players(players: Sequence[Player], rules: DilemmaRules) -> list[Machine]:
    """Return the machine that best predicts each of `players` in matches against probes."""
    if not players:
        return []
    samples = np.array([_play_probes(player, rules) for player in players])
    intended_actions, player_actions, probe_actions = samples.swapaxes(0, 1)
    cooperated = 1 - intended_actions
    best_errors = np.full(len(players), np.inf)
    best_machines = {}
    for window_size, statistic in product(_WINDOW_SIZES, _STATISTICS.values()):
        model = _create_model(window_size, statistic)
        states = np.zeros(cooperated.shape, np.int32)
        for turn in range(cooperated.shape[2] - 1):
            states[:, :, turn + 1] = model.transitions[
                states[:, :, turn], player_actions[:, :, turn], probe_actions[:, :, turn]
            ]
        for index in range(len(players)):
            error = _compute_validation_error(model, states[index], cooperated[index])
            if error < best_errors[index]:
                best_errors[index] = error
                cooperation = _fit_cooperation(model, states[index], cooperated[index])
                best_machines[index] = Machine(cooperation, model.transitions)
    return [best_machines[index] for index in range(len(players))]


def _play_probes(player: Player, rules: DilemmaRules) -> np.ndarray:
    """Play `player` against probes, each of which switches between two memory-one strategies.

    The result has shape (3, probes, turns): the player's action before noise, its action after
    noise, and the probe's action after noise.
    """
    rng = np.random.default_rng(0)
    turn_count = min(rules.turns, _MAX_PROBE_TURNS)
    actions = []
    for probe_index in range(_PROBE_COUNT):
        # Most probes resemble strong strategies: nearly deterministic, and never first to defect.
        cooperation = rng.beta(0.3, 0.3, (2, 5))
        if probe_index % 8 < 5:
            cooperation[:, [0, _FIRST_TURN]] = 1
        switch_turn = rng.integers(turn_count // 4 + 1)
        uniform_samples = rng.random((turn_count, 3)).tolist()
        select_action = player.start_match(np.random.default_rng(probe_index))
        observation = (0, 0)
        probe_state = _FIRST_TURN
        for turn, (action_sample, player_noise, probe_noise) in enumerate(uniform_samples):
            intended_action = select_action(observation, None)
            player_action = apply_noise(intended_action, player_noise, rules.noise)
            probability = cooperation[int(turn > switch_turn), probe_state]
            probe_action = apply_noise(int(action_sample >= probability), probe_noise, rules.noise)
            actions.append((intended_action, player_action, probe_action))
            observation = (1 - 2 * player_action, 1 - 2 * probe_action)
            probe_state = 2 * probe_action + player_action
    return np.array(actions, np.int8).T.reshape(3, _PROBE_COUNT, turn_count)


def _create_model(window_size: int, statistic: _Statistic) -> _Model:
    def get_next_state(state: _State, player_action: int, opponent_action: int) -> _State:
        outcome = 2 * player_action + opponent_action
        return _State(
            recent_outcomes=(*state.recent_outcomes, outcome)[-window_size:],
            has_no_defection=state.has_no_defection and outcome == 0,
            statistic=statistic(state.statistic, player_action, opponent_action),
        )

    def get_backoff_class(state: _State) -> int:
        """Return the last outcome, or 4 if no player has defected, or 5 on the first turn."""
        if not state.recent_outcomes:
            return 5
        return 4 if state.has_no_defection else state.recent_outcomes[-1]

    # The machine's per-state output is used to tabulate the classes.
    initial_state = _State(recent_outcomes=(), has_no_defection=True, statistic=0)
    machine = Machine.of(initial_state, get_backoff_class, get_next_state)
    return _Model(machine.after, machine.cooperation.astype(np.int64))


def _compute_validation_error(model: _Model, states: np.ndarray, cooperated: np.ndarray) -> float:
    """Return the squared error of two-fold cross-validation. The arrays are (probes, turns)."""
    error = 0
    for fold in (0, 1):
        training = slice(1 - fold, None, 2)
        validation = slice(fold, None, 2)
        cooperation = _fit_cooperation(model, states[training], cooperated[training])
        error += np.square(cooperation[states[validation]] - cooperated[validation]).sum()
    return error


def _fit_cooperation(model: _Model, states: np.ndarray, cooperated: np.ndarray) -> np.ndarray:
    """Return the empirical probability of cooperating in each state of `model`."""
    classes = model.backoff_classes
    visit_counts = np.bincount(states.ravel(), minlength=len(classes))
    cooperation_counts = np.bincount(states.ravel(), cooperated.ravel(), minlength=len(classes))
    class_means = (np.bincount(classes, cooperation_counts) + 1e-9) / (
        np.bincount(classes, visit_counts) + 2e-9
    )
    state_means = cooperation_counts / visit_counts.clip(min=1)
    return np.where(visit_counts > 0, state_means, class_means[classes]).astype(np.float32)
