"""The backend that compiles a `CompiledGame`, and runs its matches in the kernel."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import NamedTuple, NoReturn

import numpy as np

from neat_gym.envs.assumptions import AssumptionViolated
from neat_gym.envs.compiled.game import CompiledGameEnv
from neat_gym.envs.compiled.pipeline import create_endless_loop_error
from neat_gym.envs.compiled.rng import RNG_WORD_COUNT, unpack_rng_state
from neat_gym.envs.multiagent.players import Player, RandomPlayer
from neat_gym.games.compiled.matches import MatchBuffers, PlayerNetworks, play_matches
from neat_gym.games.compiled.rules import CompiledRules, start_rules
from neat_gym.nn.batch import NetworkBatch
from neat_gym.policy.kernel_tables import KernelTables
from neat_gym.policy.spec import PolicySpec
from neat_gym.rollout.backends.base import KernelBackend
from neat_gym.rollout.players import NetworkPlayer
from neat_gym.rollout.requests import RolloutRequest, RolloutResult
from neat_gym.rollout.runner import EnvRunner


class MatchLog(NamedTuple):
    """What is needed to replay a compiled match in Python."""

    rng: np.random.Generator
    """The game's generator at the start of the match."""
    moves: list[int]

    @classmethod
    def from_buffer(cls, log: np.ndarray) -> MatchLog:
        """Decode `MatchBuffers.log`."""
        moves = log[RNG_WORD_COUNT : RNG_WORD_COUNT + log[0]]
        return cls(unpack_rng_state(log[1:RNG_WORD_COUNT]), moves.tolist())


class CompiledGameBackend(KernelBackend):
    """Plays networks against any opponents, as far as possible by the compiled rules of `game`.

    The constructor raises `PythonRequiredError` if the rules cannot be compiled faithfully.
    """

    def __init__(self, runner: EnvRunner, game: CompiledGameEnv) -> None:
        super().__init__(runner.budget)
        self._runner = runner
        self._game = game
        with runner.guard_episode(0):
            started_rules = start_rules(game)
        self.rules = CompiledRules(game, started_rules)

    def supports_opponent(self, opponent: Player, spec: PolicySpec) -> bool:
        """Return whether the kernel can play `opponent` against networks of `spec`."""
        if isinstance(opponent, NetworkPlayer):
            return opponent.policy.spec.architecture == spec.architecture
        return isinstance(opponent, RandomPlayer)

    def run(self, request: RolloutRequest) -> RolloutResult:
        """Run the matches against supported opponents in the kernel, and the others in Python."""
        supports = partial(self.supports_opponent, spec=request.codec)
        if all(map(supports, request.opponents)):
            return super().run(request)
        result = RolloutResult.allocate(request)
        for opponents, block in _split_seeds(request, key=supports):
            run_batch = (
                super().run if supports(opponents[0]) else self._runner.reference_backend.run
            )
            batch = run_batch(replace(request, seeds=request.seeds[block], opponents=opponents))
            result.record_batch(batch, first_network=0, first_seed=block.start)
        return result

    def run_kernel(self, request: RolloutRequest) -> RolloutResult:
        return self._play_matches(request)[0]

    def record_match(self, request: RolloutRequest) -> MatchLog:
        """Play `request`, which has one network and one seed, without counting its steps."""
        _, log = self._play_matches(request)
        return MatchLog.from_buffer(log)

    def _play_matches(self, request: RolloutRequest) -> tuple[RolloutResult, np.ndarray]:
        """Return the result of `request`, and the log buffer of one thread's last match."""
        result = RolloutResult.allocate(request)
        game = self.rules.create_game_spec(request.horizon)
        networks = pack_networks(request.networks, request.codec)
        blocks = [
            (pack_opponent(opponents[0], networks), block)
            for opponents, block in _split_seeds(request, key=id)
        ]
        opponents = [opponent for opponent, _ in blocks]
        max_moves = 2 * game.player_count * game.horizon
        seeds = np.array(request.seeds)
        start, advance, observe = self.rules.entry_points
        logs = []
        counts_by_thread = []

        def run_chunks(chunks: Iterator[slice]) -> None:
            buffers = MatchBuffers.allocate(game, [networks, *opponents], max_moves)
            logs.append(buffers.log)
            action_counts = np.zeros(game.action_count, np.int64)
            counts_by_thread.append(action_counts)
            for chunk in chunks:
                starts = networks.starts[chunk.start : chunk.stop + 1]
                chunk_networks = networks._replace(starts=starts)
                for opponent, block in blocks:
                    # Contiguous arrays keep the kernel's signature the same for every block.
                    returns = np.zeros(result.lengths[chunk, block].shape)
                    lengths = np.zeros(returns.shape, np.int64)
                    failed_seed = play_matches(
                        start=start,
                        advance=advance,
                        observe=observe,
                        game=game,
                        networks=chunk_networks,
                        opponent=opponent,
                        seeds=seeds[block],
                        buffers=buffers,
                        returns=returns,
                        lengths=lengths,
                        moments=result.observation_moments[chunk],
                        update_moments=block.start == 0,
                        action_counts=action_counts,
                    )
                    if failed_seed >= 0:
                        self.raise_rules_error(failed_seed, buffers.log)
                    result.returns[chunk, block] = returns
                    result.lengths[chunk, block] = lengths

        cost_per_network = len(seeds) * (100 + game.view_indices.size)
        self._runner.threads.run_chunks(run_chunks, len(request.networks), cost_per_network)
        result.add_action_counts(dict(enumerate(np.sum(counts_by_thread, axis=0).tolist())))
        return result, logs[0]

    def raise_rules_error(self, seed: int, log: np.ndarray) -> NoReturn:
        """Replay the failed match in Python, to raise its exception with a traceback.

        If Python raises none, the compiled rules are at fault, and training falls back to Python.
        """
        loop_location = self.rules.compiled.faults.pop_endless_loop()
        if loop_location:
            raise create_endless_loop_error(loop_location, f"the match with seed {seed}")
        failed_check = self.rules.compiled.faults.pop_failed_check()
        game = self._game.rules.copy_initial_state().env()
        rng, moves = MatchLog.from_buffer(log)
        with self._runner.guard_episode(seed):
            game.reset(options={"generator": rng})
            for move in moves:
                game.step(move)
            game.last()
        reason = failed_check or f"it raises an error or allows no move after {moves}"
        raise AssumptionViolated("twin", reason)


def _split_seeds(
    request: RolloutRequest, key: Callable[[Player], object]
) -> Iterator[tuple[list[Player], slice]]:
    """Yield each run of opponents with an equal `key`, and the slice of their seeds."""
    block_size = len(request.seeds) // len(request.opponents)
    start = 0
    for _, group in groupby(request.opponents, key):
        opponents = list(group)
        stop = start + block_size * len(opponents)
        yield opponents, slice(start, stop)
        start = stop


def pack_networks(networks: NetworkBatch, spec: PolicySpec, epsilon: float = 0.0) -> PlayerNetworks:
    """Convert `networks`, which move at random with the probability `epsilon`, for a kernel."""
    return PlayerNetworks(
        nodes=networks.nodes,
        edges=networks.edges,
        starts=networks.starts,
        tables=KernelTables.from_spec(spec),
        epsilon=float(epsilon),
    )


def pack_opponent(opponent: Player | None, placeholder: PlayerNetworks) -> PlayerNetworks:
    """Convert a `NetworkPlayer`. Any other moves at random, and never runs its `placeholder`."""
    if isinstance(opponent, NetworkPlayer):
        return pack_networks(opponent.policy.networks, opponent.policy.spec, opponent.random_moves)
    return placeholder._replace(epsilon=1.0)
