"""Self-play in the prisoner's dilemma, with its champion test and its history columns."""

import zlib
from collections.abc import Sequence

import numpy as np

from neat_gym.envs.multiagent.players import Player
from neat_gym.fitness.evaluator import ChampionTest
from neat_gym.fitness.matches import MatchSettings
from neat_gym.games.dilemma.champions import DilemmaChampion, create_network_player
from neat_gym.games.dilemma.character import (
    compute_cooperation_rates,
    find_nearest_classics,
    probe_character,
)
from neat_gym.games.dilemma.classic_genomes import create_classic_genome
from neat_gym.games.dilemma.machines import Machine, get_classic_strategies
from neat_gym.games.dilemma.matches import DilemmaBackend, play_compiled_matches
from neat_gym.games.self_play import SelfPlay
from neat_gym.nn.batch import build_network_batch
from neat_gym.nn.genomes import Genomes
from neat_gym.nn.lanes import LANES
from neat_gym.policy.policy import Policy
from neat_gym.policy.spec import PolicySpec
from neat_gym.rollout.players import NetworkPlayer
from neat_gym.rollout.requests import RolloutRequest, RolloutResult
from neat_gym.rollout.runner import EnvRunner
from neat_gym.rollout.seeds import SeedStream, get_episode_seeds
from neat_gym.storage.champion import SavedChampion
from neat_gym.storage.history import TURNS_COLUMN

_SAMPLE_SIZE = 20
"""The number of evenly spaced genomes from which the population's metrics are computed."""
_SAMPLE_OPPONENTS = range(2, _SAMPLE_SIZE, 5)
"""The indices in that sample of the genomes that all of it plays against."""
_BENCHMARK_MATCHES = 3
"""Matches against each classic for the history. The title of `plot_judges` states this number."""


class DilemmaSelfPlay(SelfPlay):
    """Self-play in the prisoner's dilemma, whose champion has the best payoff per turn."""

    defaults = MatchSettings(
        population_size=64,
        peers=2,
        hall_of_fame=2,
        opponents=("classics",),
        episodes=3,
        random_moves=0,
    )
    normalises = False
    learns_by_default = False

    def resolve_opponents(self, names: Sequence[str]) -> list[Player]:
        """Expand "classics" to all ten classics, and "axelrod" to that library's strategies."""
        axelrod_names = tuple(name for name in names if name.partition(":")[0] == "axelrod")
        other_names = [name for name in names if name not in ("classics", *axelrod_names)]
        players: list[Player] = [*get_classic_strategies().values()] * names.count("classics")
        players += super().resolve_opponents(other_names)
        if axelrod_names:
            from neat_gym.games.dilemma.axelrod_tables import convert_strategies

            players += convert_strategies(axelrod_names, self.env.rules)
        return players

    def resolve_invader(self, source: SavedChampion | str) -> Policy:
        if not isinstance(source, str):
            return super().resolve_invader(source)
        name = source.replace("-", "_")
        genome = create_classic_genome(name, self.env.rules, self.config.output_activation)
        return Policy(genome, self.policy_spec)

    def create_backend(self) -> DilemmaBackend | None:
        if all(isinstance(opponent, Machine | NetworkPlayer) for opponent in self.fixed_opponents):
            return DilemmaBackend(self.runner, self.env.rules)
        return None

    def compute_fitness(self, result: RolloutResult, shaping_weight: float) -> np.ndarray:
        return result.returns.mean(axis=1)

    def get_match_scores(self, result: RolloutResult) -> np.ndarray:
        return result.returns / result.lengths

    def create_champion_test(self) -> ChampionTest:
        names = ", ".join(dict.fromkeys(self.settings.opponents)) or "classics"
        return ChampionTest(
            score=self._compute_selection_score,
            rescore=self._compute_validation_scores,
            description=f"per turn, against itself and {names}",
        )

    def figures(self, policy: Policy) -> dict[str, float]:
        rules = self.env.rules
        opponents: dict[str, Player] = {
            **get_classic_strategies(),
            "itself": create_network_player(policy),
        }
        request = self._create_test_request(
            policy, list(opponents.values()), matches_per_opponent=_BENCHMARK_MATCHES, draw=0
        )
        result = play_compiled_matches(
            request, rules, payoffs=rules.payoffs, threads=self.runner.threads
        )
        returns = result.returns.reshape(len(opponents), -1).sum(axis=1)
        turn_counts = result.lengths.reshape(len(opponents), -1).sum(axis=1)
        rates = compute_cooperation_rates(policy.networks, policy.spec, rules)
        metrics = {"cooperation": float(rates.mean())}
        for name, score in zip(opponents, (returns / turn_counts).tolist(), strict=True):
            metrics[f"score_{name}"] = score
        return metrics

    def compute_population_metrics(
        self, genomes: Genomes, policy_spec: PolicySpec
    ) -> dict[str, float]:
        rules = self.env.rules
        sample = genomes.take(np.linspace(0, len(genomes) - 1, _SAMPLE_SIZE, dtype=int))
        networks = build_network_batch(sample)
        opponents = [
            create_network_player(Policy(sample.copy_genome(index), policy_spec))
            for index in _SAMPLE_OPPONENTS
        ]
        # A checksum of the weights gives each generation new seeds, reproducibly.
        draw = zlib.crc32(networks.edges.data)
        request = RolloutRequest(
            networks,
            policy_spec,
            seeds=get_episode_seeds(SeedStream.SELECTION, 0, len(opponents), draw=draw),
            return_cutoffs=(self.runner.horizon,),
            opponents=opponents,
        )
        mutual_counts = np.zeros((_SAMPLE_SIZE, 2))
        result = play_compiled_matches(
            request,
            rules,
            payoffs=rules.payoffs,
            threads=self.runner.threads,
            mutual_counts=mutual_counts,
        )
        cc_count, dd_count = mutual_counts.sum(axis=0).tolist()
        cc_fraction = cc_count / result.step_count
        cd_fraction = 1 - (cc_count + dd_count) / result.step_count
        metrics = {
            TURNS_COLUMN: rules.mean_turns,
            "cooperation_rate": cc_fraction + cd_fraction / 2,
            "share_CC": cc_fraction,
            "share_CD": cd_fraction,
            "share_DD": dd_count / result.step_count,
        }
        nearest = find_nearest_classics(compute_cooperation_rates(networks, policy_spec, rules))
        for name in get_classic_strategies():
            metrics[f"like_{name}"] = nearest.count(name) / _SAMPLE_SIZE
        return metrics

    def describe_policy(self, policy: Policy) -> str:
        champion = DilemmaChampion(create_network_player(policy), self.env.rules)
        return str(probe_character(champion))

    def classify_strategies(self, genomes: Genomes, policy_spec: PolicySpec) -> list[str]:
        rates = compute_cooperation_rates(build_network_batch(genomes), policy_spec, self.env.rules)
        return find_nearest_classics(rates)

    def _compute_selection_score(self, policy: Policy, runner: EnvRunner) -> float:
        """Return the mean score per turn, on matches that are the same in every generation."""
        result = self._play_test_matches(policy, runner, draw=0)
        return float(result.returns.sum()) / result.step_count

    def _compute_validation_scores(
        self, policy: Policy, generation_index: int, runner: EnvRunner
    ) -> np.ndarray:
        """Return the score per turn of each match, on matches that had no part in selection."""
        result = self._play_test_matches(policy, runner, draw=1 + generation_index)
        return self.get_match_scores(result)[0]

    def _play_test_matches(self, policy: Policy, runner: EnvRunner, draw: int) -> RolloutResult:
        """Play against the fixed opponents, or else the classics, and against `policy` itself."""
        fixed_opponents = self.fixed_opponents or get_classic_strategies().values()
        request = self._create_test_request(
            policy,
            [*fixed_opponents, create_network_player(policy)],
            matches_per_opponent=LANES if self.is_compiled else 1,
            draw=draw,
        )
        return runner.run_episodes(request, backend=self.backend)

    def _create_test_request(
        self, policy: Policy, opponents: Sequence[Player], *, matches_per_opponent: int, draw: int
    ) -> RolloutRequest:
        """Create a request on seeds that training never uses. `draw` selects a set of seeds."""
        match_count = matches_per_opponent * len(opponents)
        seeds = get_episode_seeds(SeedStream.SELECTION, 0, match_count, draw=draw)
        return RolloutRequest.from_policy(policy, seeds, self.runner.horizon, opponents=opponents)
