"""Compiled matches of the prisoner's dilemma. A tile of 16 matches runs as SIMD lanes."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from neat_gym.games.dilemma.machines import Machine
from neat_gym.games.dilemma.rules import DilemmaRules, apply_noise, compute_payoff, update_history
from neat_gym.nn.batch import NetworkBatch, forward
from neat_gym.nn.genomes import compute_starts
from neat_gym.nn.jit import helper, kernel
from neat_gym.nn.lanes import LANES, Lanes, Rows, allocate_lanes, view_rows
from neat_gym.nn.threads import ThreadPool
from neat_gym.policy.actions import decode_action
from neat_gym.policy.kernel_tables import encode_observation_lanes
from neat_gym.policy.masks import create_default_mask
from neat_gym.policy.spec import PolicySpec
from neat_gym.rollout.backends.base import KernelBackend
from neat_gym.rollout.players import NetworkPlayer
from neat_gym.rollout.requests import RolloutRequest, RolloutResult
from neat_gym.rollout.runner import EnvRunner

_PLAYER_NOISE, _OPPONENT_NOISE, _OPPONENT_ACTION = range(3)
_SAMPLES_PER_TURN = 3


class _GameSpec(NamedTuple):
    """The constants of all matches in one request."""

    payoffs: np.ndarray
    noise: float
    observed_rows: np.ndarray
    history_size: int
    heads: np.ndarray
    action_mask: np.ndarray


class _Networks(NamedTuple):
    """The arrays of a `NetworkBatch`, and the statistics that normalize its inputs."""

    nodes: np.ndarray
    starts: np.ndarray
    edges: np.ndarray
    statistics: np.ndarray

    @classmethod
    def from_batch(cls, networks: NetworkBatch, spec: PolicySpec) -> _Networks:
        return cls(
            nodes=networks.nodes,
            starts=networks.starts,
            edges=networks.edges,
            statistics=spec.statistics,
        )


class _MatchGroup(NamedTuple):
    """All matches against machines, or all matches against one network."""

    match_indices: np.ndarray
    """(tiles, lanes): the index of each match in the request, or -1 for padding."""
    lengths: np.ndarray
    """(tiles, lanes): the number of turns, as float32."""
    uniform_samples: np.ndarray
    """(tiles, turns, _SAMPLES_PER_TURN, lanes)"""
    initial_states: np.ndarray
    """(tiles, lanes): each machine's initial state, or -1 if the opponent is a network."""
    cooperation: np.ndarray
    transitions: np.ndarray
    """The concatenated tables of all machines."""
    opponent_network: _Networks
    epsilon: float
    """The probability that `opponent_network` moves at random."""


class DilemmaBackend(KernelBackend):
    """Plays networks against `Machine`s and `NetworkPlayer`s, by `rules`."""

    has_independent_episodes = False  # The first seed generates the samples for all matches.

    def __init__(self, runner: EnvRunner, rules: DilemmaRules) -> None:
        super().__init__(runner.budget)
        self._threads = runner.threads
        self._rules = rules

    def run_kernel(self, request: RolloutRequest) -> RolloutResult:
        rules = self._rules
        return play_compiled_matches(request, rules, payoffs=rules.payoffs, threads=self._threads)


def play_compiled_matches(
    request: RolloutRequest,
    rules: DilemmaRules,
    payoffs: Sequence[float],
    threads: ThreadPool,
    mutual_counts: np.ndarray | None = None,
) -> RolloutResult:
    """Play each network against `request.opponents`, with common random numbers.

    `payoffs` replaces `rules.payoffs`, and need not form a dilemma. If `mutual_counts`
    (networks, 2) is passed, the numbers of turns that ended in CC and in DD are added to it.
    """
    counts = np.zeros((len(request.networks), 2)) if mutual_counts is None else mutual_counts
    result = RolloutResult.allocate(request)
    networks = _Networks.from_batch(request.networks, request.codec)
    game = _GameSpec(
        payoffs=np.array(payoffs, np.float32),
        noise=float(rules.noise),
        observed_rows=rules.observed_rows,
        history_size=rules.history_size,
        heads=request.codec.heads,
        action_mask=create_default_mask(2),
    )
    groups = _create_match_groups(request, rules, placeholder_network=networks)
    slot_count = request.networks.n_slots
    for opponent in request.opponents:
        if isinstance(opponent, NetworkPlayer):
            slot_count = max(slot_count, opponent.policy.networks.n_slots)

    def run_chunks(chunks: Iterator[slice]) -> None:
        seat_buffers = allocate_lanes(2, 1 + rules.history_size + slot_count)
        machine_states = np.zeros(LANES, np.int32)
        for chunk in chunks:
            chunk_networks = networks._replace(starts=networks.starts[chunk.start : chunk.stop + 1])
            for group in groups:
                _play_match_group(
                    game=game,
                    networks=chunk_networks,
                    group=group,
                    seat_buffers=seat_buffers,
                    machine_states=machine_states,
                    returns=result.cutoff_returns[chunk],
                    mutual_counts=counts[chunk],
                )

    turns_per_network = sum(group.uniform_samples.size for group in groups) // _SAMPLES_PER_TURN
    threads.run_chunks(run_chunks, len(request.networks), turns_per_network)
    for group in groups:
        is_match = group.match_indices >= 0
        result.lengths[:, group.match_indices[is_match]] = group.lengths[is_match]
    return result


def _create_match_groups(
    request: RolloutRequest, rules: DilemmaRules, placeholder_network: _Networks
) -> list[_MatchGroup]:
    """Group the matches by opponent, and sample their lengths and random numbers.

    `placeholder_network` gives the group of machines the same Numba type as the others.
    """
    rng = np.random.default_rng(request.seeds[0])
    match_count = len(request.seeds)
    opponents = request.opponents
    opponent_by_match = np.arange(match_count) * len(opponents) // match_count
    is_machine = np.array([isinstance(opponent, Machine) for opponent in opponents])
    machines = tuple(opponent for opponent in opponents if isinstance(opponent, Machine))
    machine_starts, cooperation, transitions = _concatenate_machines(machines)
    initial_state_by_opponent = np.full(len(opponents), -1, np.int32)
    initial_state_by_opponent[is_machine] = machine_starts

    def create_group(is_in_group: np.ndarray, network: _Networks, epsilon: float) -> _MatchGroup:
        padding = [-1] * (-is_in_group.sum() % LANES)
        padded_indices = np.append(np.flatnonzero(is_in_group), padding).astype(np.int64)
        match_indices = padded_indices.reshape(-1, LANES)
        is_padding = match_indices < 0
        lengths = rules.sample_lengths(match_indices.size, rng).reshape(match_indices.shape)
        lengths = np.where(is_padding, 0, lengths).clip(max=request.return_cutoffs[-1])
        sample_shape = (len(match_indices), lengths.max(), _SAMPLES_PER_TURN, LANES)
        # Padding lanes need a valid machine state, so they copy the first match's.
        valid_indices = np.where(is_padding, match_indices[0, 0], match_indices)
        return _MatchGroup(
            match_indices=match_indices,
            lengths=lengths.astype(np.float32),
            uniform_samples=rng.random(sample_shape, np.float32),
            initial_states=initial_state_by_opponent[opponent_by_match[valid_indices]],
            cooperation=cooperation,
            transitions=transitions,
            opponent_network=network,
            epsilon=float(epsilon),
        )

    groups = []
    if machines:
        groups.append(create_group(is_machine[opponent_by_match], placeholder_network, 0.0))
    for index in np.flatnonzero(~is_machine).tolist():
        opponent = opponents[index]
        network = _Networks.from_batch(opponent.policy.networks, opponent.policy.spec)
        groups.append(create_group(opponent_by_match == index, network, opponent.random_moves))
    return groups


@lru_cache(maxsize=4)
def _concatenate_machines(
    machines: tuple[Machine, ...],
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the initial state of each of `machines`, and their joint `Machine` tables."""
    state_counts = np.array([len(machine.after) for machine in machines], np.int64)
    starts = compute_starts(state_counts)[:-1]
    cooperation = [np.zeros(0, np.float32)]
    transitions = [np.zeros((0, 2, 2), int)]
    for machine, start in zip(machines, starts, strict=True):
        cooperation.append(machine.cooperation)
        transitions.append(machine.after + start)
    return starts, np.concatenate(cooperation), np.concatenate(transitions).astype(np.int32)


@helper
def _select_action(game: _GameSpec, networks: _Networks, network: int, seat: Rows) -> Lanes:
    """Write the action of `network` to `seat[0]`. Return NaN where an output is not finite, else 0.

    The rows of `seat` are the action, the match history, and the network's slots.
    """
    history = seat + 1
    slots = history + game.history_size
    encode_observation_lanes(history, game.observed_rows, networks.statistics, slots, None, None)
    starts = networks.starts
    forward(networks.nodes, starts[network], starts[network + 1], networks.edges, slots)
    return decode_action(game.heads, slots + len(game.observed_rows), game.action_mask, seat)


@kernel
def _play_match_group(
    game: _GameSpec,
    networks: _Networks,
    group: _MatchGroup,
    seat_buffers: np.ndarray,
    machine_states: np.ndarray,
    returns: np.ndarray,
    mutual_counts: np.ndarray,
) -> None:
    """Fill `returns` (networks, matches, 1) for `group`, and add to `mutual_counts` (networks, 2).

    `seat_buffers` (2, rows, lanes) and `machine_states` (lanes,) are work buffers. Row 0 of each
    seat also converts between SIMD values and the scalars that index the machines' tables.
    """
    player_rows = view_rows(seat_buffers)
    opponent_rows = player_rows + seat_buffers.shape[1]
    turn_count = group.uniform_samples.shape[1]
    has_machines = group.initial_states[0, 0] >= 0
    for network in range(len(returns)):
        for tile in range(len(group.match_indices)):
            for row in range(2 * seat_buffers.shape[1]):
                player_rows[row] = 0.0
            for lane in range(LANES):
                machine_states[lane] = group.initial_states[tile, lane]
            zeros = player_rows[0]
            episode_return = zeros
            mutual_cooperations = zeros
            mutual_defections = zeros
            length = view_rows(group.lengths)[tile]

            for turn in range(turn_count):
                samples = view_rows(group.uniform_samples) + _SAMPLES_PER_TURN * (
                    tile * turn_count + turn
                )
                is_active = length > turn
                nan_flag = _select_action(game, networks, network, player_rows)
                episode_return += np.where(is_active, nan_flag, 0.0)
                player_action = player_rows[0]

                sample = samples[_OPPONENT_ACTION]
                if has_machines:
                    for lane in range(LANES):
                        seat_buffers[1, 0, lane] = group.cooperation[
                            np.uint32(machine_states[lane])
                        ]
                    opponent_action = sample >= opponent_rows[0]
                else:
                    # As in `NetworkPlayer`, an opponent whose output is not finite moves at random.
                    nan_flag = _select_action(game, group.opponent_network, 0, opponent_rows)
                    epsilon = np.where(nan_flag, 1.0, group.epsilon)
                    random_action = 2 * sample < epsilon
                    opponent_action = np.where(sample < epsilon, random_action, opponent_rows[0])

                player_action = apply_noise(player_action, samples[_PLAYER_NOISE], game.noise)
                opponent_action = apply_noise(opponent_action, samples[_OPPONENT_NOISE], game.noise)
                payoff = compute_payoff(game.payoffs, player_action, opponent_action)
                episode_return += is_active * payoff
                mutual_cooperations += is_active * (1 - player_action) * (1 - opponent_action)
                mutual_defections += is_active * player_action * opponent_action

                update_history(player_rows + 1, game.history_size, player_action, opponent_action)
                if has_machines:
                    player_rows[0] = player_action
                    opponent_rows[0] = opponent_action
                    for lane in range(LANES):
                        state = np.uint32(machine_states[lane])
                        machine_action = np.uint32(seat_buffers[1, 0, lane])
                        network_action = np.uint32(seat_buffers[0, 0, lane])
                        machine_states[lane] = group.transitions[
                            state, machine_action, network_action
                        ]
                else:
                    update_history(
                        opponent_rows + 1, game.history_size, opponent_action, player_action
                    )

            mutual_counts[network, 0] += np.sum(mutual_cooperations)
            mutual_counts[network, 1] += np.sum(mutual_defections)
            player_rows[0] = episode_return
            for lane in range(LANES):
                match = group.match_indices[tile, lane]
                if match >= 0:
                    returns[network, match, 0] = seat_buffers[0, 0, lane]
