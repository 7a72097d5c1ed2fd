"""`MatchEvaluator`, which scores genomes against peers, a hall of fame and fixed opponents."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from itertools import groupby
from typing import Literal

import numpy as np

from neat_gym.config import Config
from neat_gym.envs.multiagent.players import Player
from neat_gym.envs.multiagent.structure import GameStructure
from neat_gym.errors import NeatGymError
from neat_gym.evolution.ranking import Ranking
from neat_gym.fitness.context import Context
from neat_gym.fitness.evaluator import Evaluator
from neat_gym.fitness.payoffs import PayoffTable
from neat_gym.fitness.scores import Scores
from neat_gym.nn.batch import build_network_batch
from neat_gym.nn.genomes import Genomes, concatenate_genomes
from neat_gym.nn.invariants import check_genomes
from neat_gym.policy.policy import Policy
from neat_gym.policy.spec import PolicySpec
from neat_gym.rollout.backends.base import Backend
from neat_gym.rollout.players import NetworkPlayer
from neat_gym.rollout.requests import RolloutRequest, RolloutResult
from neat_gym.rollout.runner import BackendName, EnvRunner
from neat_gym.rollout.seeds import SeedStream, get_episode_seeds
from neat_gym.storage.components import Component

MIXTURE_SAMPLE_SIZE = 8
"""The number of opponents that are sampled from a mixed strategy."""
PEER_SAMPLE_SIZE = 8
"""The number of genomes that represent a population when a champion is selected against it."""
MAX_PROGRESS_TABLE_SIZE = 12
PROGRESS_TABLE_EPSILON = 0.1
"""Without random moves, two deterministic players of a board game have only two distinct games."""
_GENERAL_SUM_OPPONENT_COUNT = 4


@dataclass(frozen=True)
class MatchSettings:
    """A game's defaults for the settings of the same names, used where those are "auto"."""

    population_size: int
    peers: int | Literal["all"]
    hall_of_fame: int
    opponents: tuple[str, ...]
    episodes: int
    random_moves: float

    @property
    def has_evolved_opponents(self) -> bool:
        return bool(self.peers or self.hall_of_fame)

    def resolve(self, config: Config, structure: GameStructure | None) -> MatchSettings:
        """Return these defaults, adapted to the game's `structure` and overridden by `config`."""
        values = {field.name: getattr(config, field.name) for field in fields(self)}
        overrides = {name: value for name, value in values.items() if value != "auto"}
        settings = replace(self, **overrides)
        if not (structure and structure.is_general_sum and settings.has_evolved_opponents):
            return settings
        # In a general-sum game, random play moves the best response away from an equilibrium.
        # More evolved opponents replace it, so that one mutant does not decide the ranking.
        general_sum_defaults = replace(
            self,
            peers=_GENERAL_SUM_OPPONENT_COUNT,
            hall_of_fame=_GENERAL_SUM_OPPONENT_COUNT,
            opponents=tuple(name for name in self.opponents if name != "random"),
            episodes=max(1, self.episodes // 2),
            random_moves=0.0,
        )
        return replace(general_sum_defaults, **overrides)


@dataclass(frozen=True, eq=False)
class HallOfFame(Component, key="hall_of_fame"):
    """A sample of the best genomes of earlier generations."""

    genomes: Genomes

    def is_compatible(self, spec: PolicySpec, config: Config) -> bool:
        check_genomes(self.genomes, recurrent=config.recurrent)
        Policy(self.genomes.copy_genome(0), spec).check_invariants(recurrent=config.recurrent)
        return True


def add_to_hall_of_fame(
    hall: HallOfFame | None, genome: Genomes, max_size: int, rng: np.random.Generator
) -> HallOfFame:
    """Return `hall` with `genome` added. At `max_size`, it replaces a random member."""
    if hall is None:
        return HallOfFame(genome)
    if len(hall.genomes) < max_size:
        return HallOfFame(concatenate_genomes([hall.genomes, genome]))
    return HallOfFame(hall.genomes.replace_genomes(rng.integers(max_size, size=1), genome))


class MatchEvaluator(Evaluator):
    """Runs all genomes of a generation against the same opponents, on the same seeds."""

    uses_mixed_strategy = False
    """Whether opponents are sampled from the `PayoffTable`'s Nash equilibrium, instead of from the
    population and the hall of fame."""
    backend: BackendName | Backend = "reference"
    """Where matches run."""

    def __init__(
        self,
        runner: EnvRunner,
        settings: MatchSettings,
        fixed_opponents: list[Player],
        random_player: Player,
    ) -> None:
        if not (fixed_opponents or settings.has_evolved_opponents):
            raise NeatGymError(
                "Self-play needs at least one opponent. Set peers, hall_of_fame or opponents."
            )
        self.runner = runner
        self.settings = settings
        self.fixed_opponents = fixed_opponents
        self.random_player = random_player

    def evaluate(self, context: Context) -> Scores:
        genomes = context.generation.genomes
        spec = context.policy_spec
        rng = np.random.default_rng([context.generation.seed, context.generation.index, 2])
        opponents = self.fixed_opponents + self.sample_evolved_opponents(context, rng)
        request = context.task(genomes, self.settings.episodes * len(opponents))
        request = replace(request, opponents=opponents)
        result = context.runner.run_episodes(request, backend=self.backend)
        fitness = self.compute_fitness(result, context.shaping_weight)
        context.observe(request, result)
        # With a mixed strategy, the champion selector keeps the table, which replaces both.
        if not self.uses_mixed_strategy:
            best_genome = genomes.take(Ranking.from_fitness(fitness).order[:1])
            self._update_hall_of_fame(best_genome, context, rng)
            self.update_progress_table(Policy(best_genome, spec), context)
        return Scores(
            fitness=fitness,
            returns=result.returns.mean(axis=1),
            policy_spec=spec,
            episodes=len(request.seeds),
            horizon=request.return_cutoffs[-1],
            action_counts=result.action_counts,
        )

    def sample_evolved_opponents(
        self, context: Context, rng: np.random.Generator, min_peers: int = 0
    ) -> list[Player]:
        """Return peers and the hall of fame. If there are peers, there are `min_peers` or more."""
        table = context.get(PayoffTable) if self.uses_mixed_strategy else None
        if table:
            # Systematic sampling follows the weights more closely than independent draws do.
            quantiles = (rng.random() + np.arange(MIXTURE_SAMPLE_SIZE)) / MIXTURE_SAMPLE_SIZE
            indices = np.cumsum(table.weights)[:-1].searchsorted(quantiles, "right")
            return [NetworkPlayer(table.policies[index], self.random_player) for index in indices]
        population = context.generation.genomes
        hall = context.get(HallOfFame)
        peer_count = len(population) if self.settings.peers == "all" else self.settings.peers
        if peer_count:
            peer_count = max(peer_count, min_peers)
        elif hall is None and not self.fixed_opponents:  # The hall of fame starts empty.
            peer_count = 1
        genomes = population.take(rng.permutation(len(population))[:peer_count])
        if hall:
            genomes = concatenate_genomes([genomes, hall.genomes])
        return self.create_epsilon_greedy_players(genomes, context.policy_spec)

    def create_epsilon_greedy_players(self, genomes: Genomes, spec: PolicySpec) -> list[Player]:
        """Return a player for each genome, which moves randomly with probability `random_moves`."""
        policies = (Policy(genomes.copy_genome(index), spec) for index in range(len(genomes)))
        epsilon = self.settings.random_moves
        return [NetworkPlayer(policy, self.random_player, epsilon) for policy in policies]

    def play_matches(
        self,
        context: Context,
        epsilon: float,
        row_policies: Sequence[Policy],
        column_policies: Sequence[Policy],
        match_indices: range,
    ) -> np.ndarray:
        """Return the score of each row against each column, with shape (rows, columns, matches).

        `match_indices` select the seeds. The columns move randomly with probability `epsilon`, or
        `random_moves` if that is lower.
        """
        run_seed = context.generation.seed
        seeds = get_episode_seeds(SeedStream.SELECTION, run_seed, match_indices.stop, draw=2)
        epsilon = min(epsilon, self.settings.random_moves)
        opponents = [
            NetworkPlayer(policy, self.random_player, epsilon) for policy in column_policies
        ]
        scores = []
        # A request has one normalizer, so only rows that share theirs can be batched.
        for _, group in groupby(row_policies, lambda policy: policy.spec.statistics.tobytes()):
            policies = list(group)
            genomes = concatenate_genomes([policy.genome for policy in policies])
            request = RolloutRequest(
                networks=build_network_batch(genomes),
                codec=policies[0].spec,
                seeds=[*seeds[match_indices.start :]] * len(opponents),
                return_cutoffs=(context.horizon,),
                opponents=opponents,
            )
            result = context.runner.run_episodes(request, backend=self.backend)
            scores.append(self.get_match_scores(result))
        shape = len(row_policies), len(column_policies), len(match_indices)
        return np.concatenate(scores).reshape(shape)

    def get_match_scores(self, result: RolloutResult) -> np.ndarray:
        """Convert returns to the unit in which the game is reported.

        Args:
            result: The result of some matches.

        Returns:
            The scores, with shape (networks, matches). By default, they are the returns.
        """
        return result.returns

    def compute_fitness(self, result: RolloutResult, shaping_weight: float) -> np.ndarray:
        """Compute each genome's fitness from its matches. By default, it is the mean return.

        Args:
            result: The result of the generation's matches.
            shaping_weight: A factor for any shaping. It falls from 1 to 0 as progress stalls.

        Returns:
            The fitness, with shape (genomes,).
        """
        return result.returns.mean(axis=1)

    def _update_hall_of_fame(
        self, genome: Genomes, context: Context, rng: np.random.Generator
    ) -> None:
        if max_size := self.settings.hall_of_fame:
            hall = context.get(HallOfFame)
            context.put(add_to_hall_of_fame(hall, genome, max_size=max_size, rng=rng))

    def update_progress_table(self, policy: Policy, context: Context) -> None:
        """Add `policy` to the `PayoffTable` that is plotted, if its generation is due.

        The table's generations are evenly spaced. When it is full, the interval doubles.
        """
        table = context.get(PayoffTable) or PayoffTable.create_empty(self.settings.episodes)
        generation = context.generation.index + 1
        if len(table.generations) >= 2:
            interval = table.generations[1] - table.generations[0]
            if generation < table.generations[-1] + interval:
                return
        play_matches = partial(
            self.play_matches, context.with_purpose("other"), PROGRESS_TABLE_EPSILON
        )
        table = table.add_policy(policy, generation, play_matches)
        if len(table.policies) > MAX_PROGRESS_TABLE_SIZE:
            table = table.select_policies(range(0, MAX_PROGRESS_TABLE_SIZE + 1, 2))
        context.put(table)
