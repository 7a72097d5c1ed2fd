"""The kernel that plays matches of a `CompiledGame`.

It plays one match at a time, and scores the afterstates of up to 16 moves as SIMD lanes. `start`,
`advance` and `observe` are the user's compiled methods. Each takes the address of a state buffer,
and returns a nonzero value if it raised an exception.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from neat_gym.envs.compiled.rng import RNG_WORD_COUNT
from neat_gym.envs.compiled.state_buffer import (
    END_FLAGS_WORD,
    OBSERVATION_WORD,
    PLAYER_WORD,
    REWARD_WORD,
)
from neat_gym.nn.activations import MEMORY
from neat_gym.nn.batch import forward
from neat_gym.nn.jit import helper, inline_helper, kernel
from neat_gym.nn.lanes import LANES, Lanes, Rows, allocate_lanes, view_rows
from neat_gym.policy.actions import decode_action
from neat_gym.policy.afterstate_actor import select_best_move
from neat_gym.policy.kernel_tables import OBSERVATION_VALID, KernelTables, encode_into_lane
from neat_gym.policy.normalizer import INPUT_LIMIT

_MOVE_CACHE_SIZE = 2**13
"""In a small game, observations repeat so often that most forward passes can be skipped."""
_NO_MOVE = -1
"""In place of a move: no network has chosen one, or its output is not finite."""
RULES_ERROR = -2
"""In place of a move: the rules raised an exception, or allow no move."""


class GameSpec(NamedTuple):
    """The constants of all matches in one request."""

    initial_state: np.ndarray
    """The state buffer before `start`, as 64-bit words."""
    first_field_word: int
    """The index in that buffer at which the user's attributes begin."""
    observation_size: int
    action_count: int
    player_count: int
    view_indices: np.ndarray
    """(views, inputs, cells): indices into the observation. Empty without afterstates."""
    lookahead_rng_state: np.ndarray
    """The generator state with which afterstates are computed, which hides the real one."""
    horizon: int


class PlayerNetworks(NamedTuple):
    """The arrays of a `NetworkBatch`, and how its networks observe and act."""

    nodes: np.ndarray
    edges: np.ndarray
    starts: np.ndarray
    tables: KernelTables
    epsilon: float
    """The probability of a random move."""


class MatchBuffers(NamedTuple):
    """The work buffers of one thread."""

    states: np.ndarray
    """(2, words): the state buffer of the match, and a copy in which moves are tried."""
    float_states: np.ndarray
    """A float64 view of `states`."""
    values: np.ndarray
    """(players, slots, LANES): the node values of each seat's network."""
    afterstates: np.ndarray
    """(observation_size, LANES): the observation after each move."""
    scores: np.ndarray
    """The score of each move, or else the decoded action in row 0 and its NaN flag in row 1."""
    log: np.ndarray
    """The last match's move count, its initial generator state, and from `RNG_WORD_COUNT` on its
    moves."""
    move_cache: np.ndarray
    """(entries, 2): the hash of a network and an observation, and the move. It may be empty."""

    @classmethod
    def allocate(
        cls,
        game: GameSpec,
        players: Sequence[PlayerNetworks],
        max_moves: int,
        batch_shape: tuple[int, ...] = (),
    ) -> MatchBuffers:
        """Allocate for any of `players`. `batch_shape` precedes the axes of a match's state."""
        states = np.tile(game.initial_state, (*batch_shape, 2, 1))
        max_node_count = max(np.diff(player.starts).max() for player in players)
        slot_count = players[0].tables.statistics.shape[1] + max_node_count
        return cls(
            states=states,
            float_states=states.view(float),
            values=allocate_lanes(*batch_shape, game.player_count, slot_count),
            afterstates=allocate_lanes(game.observation_size),
            scores=allocate_lanes(2 + game.action_count // LANES).ravel(),
            log=np.zeros((*batch_shape, RNG_WORD_COUNT + max_moves), np.int64),
            move_cache=np.zeros((_MOVE_CACHE_SIZE, 2), np.int64),
        )


@helper
def _hash_splitmix64(counter: Any) -> Any:
    """Return 64 pseudorandom bits for `counter`, with the finalizer of SplitMix64."""
    bits = np.uint64(counter) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(1)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@helper
def hash_words(salt: int, words: np.ndarray, word_count: int) -> int:
    """Return an int64 hash of the first `word_count` of `words`."""
    bits = _hash_splitmix64(salt)
    for index in range(np.uint64(word_count)):
        bits = _hash_splitmix64(bits ^ np.uint64(words[index]))
    return np.int64(bits)  # type: ignore[return-value]


@helper
def sample_uniform(seed: int, counter: int) -> float:
    """Return sample number `counter` in [0, 1) of the counter-based generator `seed`."""
    bits = _hash_splitmix64(_hash_splitmix64(seed) + np.uint64(counter))
    return (bits >> np.uint64(11)) * 2.0**-53


@helper
def sample_legal_move(mask: np.ndarray, uniform_sample: float) -> int:
    legal_count = 0
    for is_legal in mask:
        legal_count += is_legal != 0
    skip_count = int(uniform_sample * legal_count)
    for move in range(len(mask)):
        skip_count -= mask[move] != 0
        if skip_count < 0:
            return move
    return RULES_ERROR


@helper
def reset_buffers(game: GameSpec, buffers: MatchBuffers, seed: int) -> None:
    """Prepare `buffers` for the match `seed`. All seats of one game seed get the same generator."""
    state = buffers.states[0]
    for word in range(np.uint64(len(state))):
        state[word] = game.initial_state[word]
    game_seed = seed // game.player_count
    for word in range(RNG_WORD_COUNT - 1):
        state[word] = _hash_splitmix64(4 * game_seed + word) | np.uint64(1)
        buffers.log[1 + word] = state[word]
    buffers.log[0] = 0
    for slot in range(buffers.values.size // LANES):
        view_rows(buffers.values)[slot] = 0.0


@inline_helper
def get_mask(game: GameSpec, buffers: MatchBuffers) -> np.ndarray:
    """Return the match's action mask."""
    mask_word = OBSERVATION_WORD + game.observation_size
    return buffers.float_states[0, mask_word : mask_word + game.action_count]


@helper
def get_action_word(game: GameSpec) -> int:
    return OBSERVATION_WORD + game.observation_size + game.action_count


@helper
def apply_move(advance: Any, game: GameSpec, buffers: MatchBuffers, move: int) -> bool:
    """Make `move` in the match, and log it. Return whether the rules failed."""
    buffers.states[0, get_action_word(game)] = move
    buffers.log[RNG_WORD_COUNT + buffers.log[0]] = move
    buffers.log[0] += 1
    return advance(np.int64(buffers.states.ctypes.data))


@helper
def observe_afterstate(
    advance: Any, observe: Any, game: GameSpec, buffers: MatchBuffers, move: int, lane: int
) -> bool:
    """Write the afterstate of `move` to `lane` of its buffer. Return whether the rules failed."""
    state = buffers.states[0]
    trial_state = buffers.states[1]
    trial_address = np.int64(trial_state.ctypes.data)
    # Unsigned indices spare Numba the check for negative ones.
    for word in range(np.uint64(game.first_field_word), np.uint64(len(state))):
        trial_state[word] = state[word]
    for word in range(RNG_WORD_COUNT):
        trial_state[word] = game.lookahead_rng_state[word]
    trial_state[get_action_word(game)] = move
    if advance(trial_address):
        return True
    trial_state[PLAYER_WORD] = state[PLAYER_WORD]  # The mover observes the afterstate.
    if observe(trial_address):
        return True
    observation = buffers.float_states[1, OBSERVATION_WORD:]
    for cell in range(np.uint64(game.observation_size)):
        buffers.afterstates[cell, np.uint64(lane)] = observation[cell]
    return False


@helper
def read_view(game: GameSpec, afterstates: np.ndarray, view: int, inputs: Rows) -> None:
    """Write the network's `inputs` for one `view` of the `afterstates` in all lanes."""
    view_indices = game.view_indices
    cells = view_rows(afterstates)
    for input_index in range(np.uint64(view_indices.shape[1])):
        cell_sum: Lanes = 0.0
        for summand in range(np.uint64(view_indices.shape[2])):
            cell_sum = cell_sum + cells[view_indices[view, input_index, summand]]
        inputs[input_index] = np.clip(cell_sum, -INPUT_LIMIT, INPUT_LIMIT)


@kernel
def _select_move_by_outputs(
    observe: Any,
    networks: PlayerNetworks,
    network: int,
    buffers: MatchBuffers,
    mask: np.ndarray,
    moments: np.ndarray,
    update_moments: bool,
) -> int:
    """Run `network` on the current player's observation, and decode its outputs as a move."""
    values = buffers.values[buffers.states[0, PLAYER_WORD]]
    input_count = moments.shape[1]
    if observe(np.int64(buffers.states.ctypes.data)):
        return RULES_ERROR
    starts = networks.starts
    is_recurrent = networks.nodes[starts[network + 1] - 1]["activation"] == MEMORY
    uses_cache = len(buffers.move_cache) > 0 and not (is_recurrent or update_moments)
    network_id = np.int64(networks.nodes.ctypes.data) + starts[network]
    key = hash_words(
        network_id, buffers.states[0, OBSERVATION_WORD:], len(buffers.afterstates) + len(mask)
    )
    entry = key & (_MOVE_CACHE_SIZE - 1)
    if uses_cache and buffers.move_cache[entry, 0] == key:
        return buffers.move_cache[entry, 1]

    observation = buffers.float_states[0, OBSERVATION_WORD:]
    status = encode_into_lane(observation, networks.tables, values, 0, moments, update_moments)
    slots = view_rows(values)
    decoded = view_rows(buffers.scores)
    forward(networks.nodes, starts[network], starts[network + 1], networks.edges, slots)
    decoded[1] = decode_action(networks.tables.heads, slots + input_count, mask, decoded)
    is_finite = status == OBSERVATION_VALID and buffers.scores[LANES] == 0
    move = int(buffers.scores[0]) if is_finite else _NO_MOVE
    if uses_cache:
        buffers.move_cache[entry, 0] = key
        buffers.move_cache[entry, 1] = move
    return move


@kernel
def _select_move_by_afterstates(
    advance: Any,
    observe: Any,
    game: GameSpec,
    networks: PlayerNetworks,
    network: int,
    buffers: MatchBuffers,
    mask: np.ndarray,
) -> int:
    """Return the legal move whose afterstate `network` scores highest, summed over all views."""
    view_indices = game.view_indices
    slots = view_rows(buffers.values)
    start = networks.starts[network]
    stop = networks.starts[network + 1]
    for tile in range(-(-len(mask) // LANES)):
        for move in range(tile * LANES, min(len(mask), (tile + 1) * LANES)):
            if mask[move] and observe_afterstate(
                advance, observe, game, buffers, move, move % LANES
            ):
                return RULES_ERROR
        score_sum: Lanes = 0.0
        for view in range(np.uint64(view_indices.shape[0])):
            read_view(game, buffers.afterstates, view, slots)
            forward(networks.nodes, start, stop, networks.edges, slots)
            score_sum = score_sum + slots[view_indices.shape[1]]
        view_rows(buffers.scores)[tile] = score_sum

    nan_flag = 0.0
    for move in range(len(mask)):
        nan_flag += 0 * buffers.scores[move] if mask[move] else 0.0
    return select_best_move(buffers.scores, mask) if nan_flag == 0 else _NO_MOVE


@helper
def _select_network_move(
    advance: Any,
    observe: Any,
    game: GameSpec,
    networks: PlayerNetworks,
    network: int,
    buffers: MatchBuffers,
    moments: np.ndarray,
    update_moments: bool,
) -> int:
    mask = get_mask(game, buffers)
    if game.view_indices.size:
        return _select_move_by_afterstates(advance, observe, game, networks, network, buffers, mask)
    return _select_move_by_outputs(
        observe, networks, network, buffers, mask, moments, update_moments
    )


@helper
def compute_best_score(
    advance: Any,
    observe: Any,
    game: GameSpec,
    networks: PlayerNetworks,
    buffers: MatchBuffers,
    moments: np.ndarray,
) -> float:
    """Return the first of `networks`' score of its own move, or NaN if it has none."""
    move = _select_network_move(advance, observe, game, networks, 0, buffers, moments, False)
    if move < 0:
        return np.nan
    if game.view_indices.size:
        return buffers.scores[move]
    return buffers.values[buffers.states[0, PLAYER_WORD], moments.shape[1] + move, 0]


@helper
def _sample_random_move(game: GameSpec, buffers: MatchBuffers, seed: int) -> int:
    return sample_legal_move(get_mask(game, buffers), sample_uniform(seed, 2 * buffers.log[0] + 1))


@helper
def select_opponent_move(
    advance: Any,
    observe: Any,
    game: GameSpec,
    opponent: PlayerNetworks,
    buffers: MatchBuffers,
    moments: np.ndarray,
    seed: int,
) -> int:
    """Return the epsilon-greedy move of `opponent` in the match `seed`, or `RULES_ERROR`."""
    if sample_uniform(seed, 2 * buffers.log[0]) >= opponent.epsilon:
        move = _select_network_move(advance, observe, game, opponent, 0, buffers, moments, False)
        if move != _NO_MOVE:
            return move
    return _sample_random_move(game, buffers, seed)


@kernel
def play_matches(
    start: Any,
    advance: Any,
    observe: Any,
    game: GameSpec,
    networks: PlayerNetworks,
    opponent: PlayerNetworks,
    seeds: np.ndarray,
    buffers: MatchBuffers,
    returns: np.ndarray,
    lengths: np.ndarray,
    moments: np.ndarray,
    update_moments: bool,
    action_counts: np.ndarray,
) -> int:
    """Play each of `networks` on each of `seeds`, with `opponent` in all other seats.

    The network takes the seat `seed % game.player_count`. This fills `returns` and `lengths`
    (networks, seeds) and, with `update_moments`, adds the observations of each network's first
    match to `moments`. It adds their moves to `action_counts`, and returns -1, or the seed of a
    match in which the rules failed.
    """
    state = buffers.states[0]
    address = np.int64(buffers.states.ctypes.data)
    log = buffers.log
    for network in range(len(returns)):
        for match, seed in enumerate(seeds):
            reset_buffers(game, buffers, seed)
            seat = seed % game.player_count
            episode_return = 0.0
            episode_length = 0
            if start(address):
                return seed
            while not state[END_FLAGS_WORD] and not np.isnan(episode_return):
                if RNG_WORD_COUNT + log[0] >= len(log):
                    break
                if not 0 <= state[PLAYER_WORD] < game.player_count:
                    return seed
                is_network_turn = state[PLAYER_WORD] == seat
                if is_network_turn and episode_length == game.horizon:
                    break

                if is_network_turn:
                    move = _select_network_move(
                        advance=advance,
                        observe=observe,
                        game=game,
                        networks=networks,
                        network=network,
                        buffers=buffers,
                        moments=moments[network],
                        update_moments=update_moments and match == 0,
                    )
                    episode_length += 1
                else:
                    move = select_opponent_move(
                        advance, observe, game, opponent, buffers, moments[network], seed
                    )
                if move == _NO_MOVE:
                    episode_return = np.nan
                    move = _sample_random_move(game, buffers, seed)
                if move == RULES_ERROR or apply_move(advance, game, buffers, move):
                    return seed
                action_counts[move] += is_network_turn
                episode_return += buffers.float_states[0, REWARD_WORD + seat]
            returns[network, match] = episode_return + 0 * episode_return  # Infinity becomes NaN.
            lengths[network, match] = max(1, episode_length)
    return -1
