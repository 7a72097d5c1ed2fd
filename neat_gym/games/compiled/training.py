"""The learner's matches in a `CompiledGame`. They are cheap, so each move is trained on once."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from neat_gym.envs.multiagent.players import Player
from neat_gym.fitness.context import Context
from neat_gym.games.compiled.backend import CompiledGameBackend, pack_networks, pack_opponent
from neat_gym.games.compiled.exploration import (
    LANE_DTYPE,
    NO_FAILURE,
    Explorer,
    LaneBuffers,
    record_matches,
)
from neat_gym.games.compiled.matches import GameSpec, MatchBuffers, PlayerNetworks
from neat_gym.games.learning.learner import TrainingPlan
from neat_gym.hybrid.critic.pipeline import run_stages
from neat_gym.hybrid.values.kernels import ScoreBuffers
from neat_gym.hybrid.values.network import ValueNetwork
from neat_gym.hybrid.values.targets import Moves
from neat_gym.nn.batch import build_network_batch
from neat_gym.nn.lanes import LANES

SHARD_COUNT = 4
"""The parallel jobs that play a round's matches. Results do not depend on the worker count."""
SHARD_MOVES = 1024
MAX_MATCH_MOVES = 1000
"""A match that is longer is truncated."""


@dataclass(frozen=True)
class CompiledTrainer:
    """A `MatchTrainer` that plays each round of matches while it trains on the previous one."""

    backend: CompiledGameBackend

    def train_network(
        self, network: ValueNetwork, plan: TrainingPlan, context: Context, rng: np.random.Generator
    ) -> float:
        runner = context.runner
        game = self.backend.rules.create_game_spec(context.horizon)
        population = pack_networks(build_network_batch(context.generation.genomes), network.spec)
        shards = [_Shard(self.backend, network, game) for _ in range(SHARD_COUNT)]
        previous_moves: list[Moves] = []
        step_count = 0
        total_return = 0.0
        match_count = 0
        while step_count < plan.step_count:
            opponents = plan.sample_opponents()
            explorer = Explorer(
                network.copy_weights(), population.tables, plan.epsilon, not opponents
            )
            jobs = [partial(network.train_on_moves, previous_moves, plan.is_zero_sum)]
            for shard, opponent in zip(shards, _assign_opponents(opponents, rng), strict=True):
                networks = pack_opponent(opponent, placeholder=population)
                jobs.append(
                    partial(shard.play_matches, explorer, networks, int(rng.integers(2**48)))
                )
            run_stages([jobs], runner)

            previous_moves = [shard.get_moves() for shard in shards]
            move_count = sum(len(moves.seats) for moves in previous_moves)
            round_steps = math.ceil(move_count / game.player_count)
            step_count += round_steps
            runner.budget.steps += round_steps
            context.step_counts["training"] += round_steps
            total_return += sum(shard.compute_total_return() for shard in shards)
            match_count += sum(moves.match_count for moves in previous_moves)
        network.train_on_moves(previous_moves, plan.is_zero_sum)
        return total_return / match_count


class _Shard:
    """The buffers of one job, and its latest moves."""

    def __init__(self, backend: CompiledGameBackend, network: ValueNetwork, game: GameSpec) -> None:
        self._backend = backend
        self._game = game
        self._max_match_moves = min(MAX_MATCH_MOVES, game.player_count * game.horizon)
        self._score_buffers = ScoreBuffers.allocate(network.shape, network.view_count)
        self._input_shape = network.view_count, network.shape.observation_size

    def play_matches(self, explorer: Explorer, opponent: PlayerNetworks, first_seed: int) -> None:
        game = self._game
        self._buffers = LaneBuffers(
            lanes=np.zeros(LANES, LANE_DTYPE),
            matches=MatchBuffers.allocate(game, [opponent], self._max_match_moves, (LANES,)),
            network=self._score_buffers,
            moments=np.zeros_like(opponent.tables.statistics),
        )
        # The training job is still reading the previous array. Unused rows take no memory.
        capacity = SHARD_MOVES + LANES * self._max_match_moves
        moves = Moves.allocate(capacity, self._input_shape, game.player_count)
        start, advance, observe = self._backend.rules.entry_points
        move_count, self._failed_lane = record_matches(
            start=start,
            advance=advance,
            observe=observe,
            game=game,
            explorer=explorer,
            opponent=opponent,
            first_seed=first_seed,
            min_move_count=SHARD_MOVES,
            max_match_moves=self._max_match_moves,
            buffers=self._buffers,
            out=moves,
        )
        self._moves = moves.truncate(move_count)

    def get_moves(self) -> Moves:
        """Return the latest moves, or raise the error with which the rules failed."""
        lane = self._failed_lane
        if lane != NO_FAILURE:
            seed = int(self._buffers.lanes["seed"][lane])
            self._backend.raise_rules_error(seed, self._buffers.matches.log[lane])
        return self._moves

    def compute_total_return(self) -> float:
        """Return the sum of the learner's returns in the latest matches."""
        return float(self._buffers.lanes["total_return"].sum())


def _assign_opponents(opponents: Sequence[Player], rng: np.random.Generator) -> list[Player | None]:
    """Return an opponent for each shard, evenly spaced in `opponents`, or None if it is empty."""
    if not opponents:
        return [None] * SHARD_COUNT
    quantiles = (rng.random() + np.arange(SHARD_COUNT)) / SHARD_COUNT
    return [opponents[int(quantile * len(opponents))] for quantile in quantiles]
