"""Champion selection in games, by matches against the population and the hall of fame.

The best response to a random player may be a poor strategy, so the score against that player is
only reported.

In a general-sum game, a population may drift away from an equilibrium, and the best response to it
drifts along. So there a candidate must also be able to invade: it must score as well against the
champion (the resident) as the champion does. One that cannot invade wins only if it is an
equilibrium itself. A population may also stop sampling an action that was poor at first, so in
those games strongly perturbed mutants of the champion are candidates too.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from neat_gym.envs.multiagent.players import MixturePlayer, Player
from neat_gym.evolution.ranking import Ranking
from neat_gym.fitness.context import Context
from neat_gym.fitness.matches import PEER_SAMPLE_SIZE, HallOfFame, MatchEvaluator
from neat_gym.fitness.payoffs import PayoffTable
from neat_gym.nn.batch import build_network_batch
from neat_gym.nn.genomes import Genomes, concatenate_genomes
from neat_gym.policy.policy import Policy
from neat_gym.policy.spec import PolicySpec
from neat_gym.rollout.requests import RolloutRequest, RolloutResult
from neat_gym.rollout.seeds import SeedStream, get_episode_seeds
from neat_gym.training.champion import (
    DEFAULT_SELECTION_BUDGET,
    Candidates,
    Champion,
    ChampionSelector,
    ChampionState,
    ScoreVerifier,
    is_over_selection_budget,
)
from neat_gym.training.equilibrium_selector import EquilibriumSelector
from neat_gym.training.match_validation import (
    MAX_MATCHES,
    extend_validation,
    get_max_policy_steps,
    get_validation_seeds,
    run_validation,
    verify_validation_returns,
)
from neat_gym.training.opponents import create_mutants
from neat_gym.training.validation_budget import get_steps_per_generation

type _ReturnsByPolicy = dict[Policy, np.ndarray]
"""Each candidate's returns, with shape (opponents, matches)."""

_MIN_MATCHES = 4
_FIRST_ROUND_MATCHES = 16
_MAX_MUTANT_CANDIDATES = 12
_EQUILIBRIUM_TEST_MUTANTS = 96
_MIN_SELECTION_STEPS = 100
"""The steps that selection may take in each generation, however few training takes."""
_CANDIDATE_STEP_FRACTION = 0.015
"""One candidate may play this fraction of all training steps, to resolve a small lead."""
_MIN_COMPILED_MATCHES = 256
_MAX_COMPILED_MATCHES = 2048
_COMPILED_MATCH_FRACTION = 0.01
"""Between those bounds, a candidate plays this fraction of the matches of all training so far."""


def create_game_selector(evaluator: MatchEvaluator) -> tuple[ChampionSelector, ScoreVerifier]:
    """Return the selector and its verifier for a competitive game with a single role."""
    if evaluator.uses_mixed_strategy:
        structure = evaluator.runner.game_structure
        is_general_sum = bool(structure and structure.is_general_sum)
        equilibrium_selector = EquilibriumSelector(
            evaluator=evaluator, is_general_sum=is_general_sum
        )
        return equilibrium_selector, equilibrium_selector.verify_scores
    if evaluator.is_compiled:
        compiled_selector = CompiledDuelSelector(evaluator=evaluator)
        return compiled_selector, compiled_selector.verify_scores
    return DuelSelector(evaluator=evaluator), verify_validation_returns


def create_role_selector() -> tuple[ChampionSelector, ScoreVerifier]:
    """Return the selector and its verifier for one role that plays against other roles."""
    return RoleSelector(), verify_validation_returns


@dataclass(frozen=True, kw_only=True)
class MatchSelector(ABC):
    """Races the champion and the candidates on the same new matches against the same opponents."""

    budget: float = DEFAULT_SELECTION_BUDGET
    """The maximum ratio of selection steps to training steps."""

    def select(
        self, current: ChampionState | None, candidates: Candidates, context: Context
    ) -> ChampionState:
        policies = candidates.policies
        if current:
            if self._is_over_budget(context):
                return current
            policies = self._list_contenders(current.champion.policy, policies, context)
        winner = policies[0]
        if len(policies) > 1:
            winner, race_returns = self._run_race(policies, context)
            winner = _break_tie(winner, race_returns, current, candidates)
        if current and not self._may_replace(winner, current.champion.policy, context):
            return current
        returns = run_validation(winner, context)
        champion = Champion(winner, context.generation.index, returns, validation_returns=returns)
        return ChampionState.from_winner(current, champion)

    @abstractmethod
    def _select_opponents(self, champion: Policy, context: Context) -> Sequence[Player]:
        """Return the opponents against which the candidates are compared in this generation."""

    @abstractmethod
    def _get_champion_opponent(self, champion: Policy, context: Context) -> Player | None:
        """Return the current champions as an opponent, or None if the run never plays them."""

    @abstractmethod
    def _is_equilibrium(self, policy: Policy, context: Context) -> bool:
        """Return whether `policy` is a best response to itself, among all known networks."""

    @abstractmethod
    def _run_episodes(self, request: RolloutRequest, context: Context) -> RolloutResult:
        """Run `request` on the backend that training uses."""

    def _is_over_budget(self, context: Context) -> bool:
        min_steps = _MIN_SELECTION_STEPS * context.generation.index
        has_used_minimum = context.step_counts["selection"] > min_steps
        return has_used_minimum and is_over_selection_budget(context, self.budget)

    def _play_matches(
        self, policy: Policy, context: Context, *, seeds: range, opponents: Sequence[Player]
    ) -> np.ndarray:
        """Return the returns, with shape (1, seeds). Each opponent gets a block of `seeds`."""
        request = RolloutRequest.from_policy(policy, seeds, context.horizon, opponents=opponents)
        return self._run_episodes(request, context).returns

    def _get_resident(self, champion: Policy, context: Context) -> Player | None:
        """Return the opponent that a candidate must be able to invade, if there is one."""
        structure = context.runner.game_structure
        if structure and structure.is_general_sum:
            return self._get_champion_opponent(champion, context)
        return None

    def _list_contenders(
        self, champion: Policy, candidates: Sequence[Policy], context: Context
    ) -> list[Policy]:
        """Return `champion`, `candidates`, and the champion's best mutant if it can invade."""
        contenders = [champion, *candidates]
        mutant_count = min(_MAX_MUTANT_CANDIDATES, _get_max_matches(context) // _MIN_MATCHES)
        resident = self._get_resident(champion, context) if mutant_count >= 2 else None
        if resident is None:
            return contenders
        mutants = create_mutants(champion.genome, mutant_count, context)
        genomes = concatenate_genomes([champion.genome, mutants])
        request = RolloutRequest(
            build_network_batch(genomes),
            champion.spec,
            # These seeds lie beyond any that the race uses.
            seeds=_get_selection_seeds(context, 2 * MAX_MATCHES)[-_MIN_MATCHES:],
            return_cutoffs=(context.horizon,),
            opponents=[resident],
        )
        best_index = self._run_episodes(request, context).ranked_indices[0]
        if best_index != 0:
            contenders.append(Policy(genomes.take([best_index]), champion.spec))
        return contenders

    def _may_replace(self, winner: Policy, champion: Policy, context: Context) -> bool:
        """Return whether `winner` is new and, in a general-sum game, passes the invasion test."""
        if winner is champion:
            return False
        resident = self._get_resident(champion, context)
        if resident is None:
            return True
        seeds = _get_selection_seeds(context, _get_first_round_size(context))
        champion_returns = self._play_matches(champion, context, seeds=seeds, opponents=[resident])
        winner_returns = self._play_matches(winner, context, seeds=seeds, opponents=[resident])
        champion_lead, standard_error = _compute_lead(champion_returns, winner_returns)
        return champion_lead <= 2 * standard_error or self._is_equilibrium(winner, context)

    def _run_race(
        self, policies: Sequence[Policy], context: Context
    ) -> tuple[Policy, _ReturnsByPolicy]:
        """Race `policies` in rounds that double the match count. Ties go to the first.

        Return the winner, and the returns of all.
        """
        max_matches = _get_max_matches(context)
        opponents = self._select_opponents(policies[0], context)[:max_matches]
        returns = {policy: np.zeros((len(opponents), 0)) for policy in policies}
        contenders = list(returns)
        match_count = 0
        round_size = len(opponents) * max(1, _get_first_round_size(context) // len(opponents))
        while len(contenders) > 1 and match_count + round_size <= max_matches:
            seeds = _get_selection_seeds(context, match_count + round_size)[match_count:]
            for policy in contenders:
                new_returns = self._play_matches(policy, context, seeds=seeds, opponents=opponents)
                new_returns = new_returns.reshape(len(opponents), -1)
                returns[policy] = np.hstack([returns[policy], new_returns])
            match_count += round_size
            round_size = match_count
            contenders = _select_contenders({policy: returns[policy] for policy in contenders})
        return contenders[0], returns


@dataclass(frozen=True, kw_only=True)
class RoleSelector(MatchSelector):
    """Selects one role's champion against the opponents that `MultiRoleTrainer` has sampled."""

    def _select_opponents(self, champion: Policy, context: Context) -> Sequence[Player]:
        mapping = context.runner.policy_mapping
        assert mapping is not None
        assert isinstance(mapping.opponents, MixturePlayer)
        return mapping.opponents.players

    def _get_champion_opponent(self, champion: Policy, context: Context) -> Player:
        return self._select_opponents(champion, context)[0]

    def _is_equilibrium(self, policy: Policy, context: Context) -> bool:
        return False  # The test applies only to a policy that plays against itself.

    def _run_episodes(self, request: RolloutRequest, context: Context) -> RolloutResult:
        return context.runner.run_episodes(request, backend="reference")


@dataclass(frozen=True, kw_only=True)
class DuelSelector(MatchSelector):
    """Selects the champion of a game in which the players of a single role compete."""

    evaluator: MatchEvaluator

    def _select_opponents(self, champion: Policy, context: Context) -> Sequence[Player]:
        evaluator = self.evaluator
        champion_opponent = self._get_champion_opponent(champion, context)
        if champion_opponent is None:
            return evaluator.fixed_opponents
        rng = np.random.default_rng([context.generation.seed, context.generation.index, 4])
        evolved_opponents = evaluator.sample_evolved_opponents(context, rng, PEER_SAMPLE_SIZE)
        return [*evaluator.fixed_opponents, champion_opponent, *evolved_opponents]

    def _get_champion_opponent(self, champion: Policy, context: Context) -> Player | None:
        if not self.evaluator.settings.has_evolved_opponents:
            return None
        return self.evaluator.create_epsilon_greedy_players(champion.genome, champion.spec)[0]

    def _is_equilibrium(self, policy: Policy, context: Context) -> bool:
        deviations = _split_genomes(context.generation.genomes, context.policy_spec)
        if hall_of_fame := context.get(HallOfFame):
            deviations += _split_genomes(hall_of_fame.genomes, context.policy_spec)
        mutants = create_mutants(policy.genome, _EQUILIBRIUM_TEST_MUTANTS, context)
        deviations += _split_genomes(mutants, policy.spec)
        if table := context.get(PayoffTable):
            deviations += table.policies

        def play_against_policy(players: Sequence[Policy], match_indices: range) -> np.ndarray:
            return self.evaluator.play_matches(
                context,
                epsilon=0.0,
                row_policies=players,
                column_policies=[policy],
                match_indices=match_indices,
            )

        # A few matches find the best deviation, and independent matches test its lead.
        mean_returns = play_against_policy(deviations, range(_MIN_MATCHES)).mean(axis=(1, 2))
        best_deviation = deviations[Ranking.from_fitness(mean_returns).order[0]]
        test_indices = range(_MIN_MATCHES, _MIN_MATCHES + _FIRST_ROUND_MATCHES)
        returns = play_against_policy([best_deviation, policy], test_indices)
        lead, standard_error = _compute_lead(returns[0], returns[1])
        return lead <= 2 * standard_error

    def _run_episodes(self, request: RolloutRequest, context: Context) -> RolloutResult:
        return context.runner.run_episodes(request, backend=self.evaluator.backend)


@dataclass(frozen=True, kw_only=True)
class CompiledDuelSelector(DuelSelector):
    """Compares the champion and one candidate on one round of compiled matches.

    A champion's `returns` are compiled matches against the random player.
    """

    budget: float = 0.1
    """It is below the default, which leaves time for validation in Python."""

    def select(
        self, current: ChampionState | None, candidates: Candidates, context: Context
    ) -> ChampionState:
        if current is None:
            winner = _select_contenders(self._compare_policies(candidates.policies, context))[0]
            return ChampionState.from_winner(None, self._create_champion(winner, context))
        if self._is_over_budget(context):
            return current
        current_policy = current.champion.policy
        contenders = self._list_contenders(current_policy, candidates.policies[-1:], context)
        returns = self._compare_policies(contenders, context)
        winner = _break_tie(_select_contenders(returns)[0], returns, current, candidates)
        if not self._may_replace(winner, current_policy, context):
            return extend_validation(current, context)
        champion = self._create_champion(winner, context)
        if self._get_resident(current_policy, context):
            # Best responses may cycle forever, so only a fixed opponent can measure progress.
            return ChampionState.from_winner(current, champion)
        lead, standard_error = _compute_lead(returns[winner], returns[current_policy])
        milestone = champion if lead > 2 * standard_error else current.milestone
        return replace(current, champion=champion, milestone=milestone)

    def verify_scores(self, champion: Champion, context: Context) -> bool:
        """Return whether `champion` reproduces its returns against the random player."""
        returns = self._play_against_random(champion.policy, context)
        return np.array_equal(returns, champion.returns, equal_nan=True)

    def _compare_policies(self, policies: Sequence[Policy], context: Context) -> _ReturnsByPolicy:
        """Play `policies` on the same matches. The first is the champion, if there is one."""
        opponents = self._select_opponents(policies[0], context)
        training_matches = (
            context.step_counts["training"] / context.env_statistics.mean_episode_length
        )
        match_count = min(int(_COMPILED_MATCH_FRACTION * training_matches), _MAX_COMPILED_MATCHES)
        # Best responses to a resident succeed each other quickly, so comparisons stay short.
        if match_count < _MIN_COMPILED_MATCHES or self._get_resident(policies[0], context):
            match_count = _MIN_COMPILED_MATCHES
        # An even count plays each game seed from both seats.
        matches_per_opponent = 2 * max(1, match_count // len(opponents) // 2)
        seeds = _get_selection_seeds(context, matches_per_opponent * len(opponents))
        returns_by_policy = {}
        for policy in policies:
            returns = self._play_matches(policy, context, seeds=seeds, opponents=opponents)
            returns_by_policy[policy] = returns.reshape(len(opponents), -1)
        return returns_by_policy

    def _create_champion(self, policy: Policy, context: Context) -> Champion:
        return Champion(
            policy,
            context.generation.index,
            returns=self._play_against_random(policy, context),
            validation_returns=run_validation(policy, context, is_compiled=True),
        )

    def _play_against_random(self, policy: Policy, context: Context) -> np.ndarray:
        return self._play_matches(
            policy,
            context.with_purpose("other"),
            seeds=get_validation_seeds(context, MAX_MATCHES),
            opponents=[self.evaluator.random_player],
        )[0]


def _get_max_matches(context: Context) -> int:
    """Return the maximum number of matches in Python for one candidate in this generation."""
    statistics = context.env_statistics
    if not statistics.full_episode_count:  # The length of a match is not known yet.
        return _MIN_MATCHES
    max_steps = max(
        _MIN_SELECTION_STEPS,
        get_steps_per_generation(context) / 4,
        _CANDIDATE_STEP_FRACTION * context.step_counts["training"],
    )
    max_steps = min(max_steps, get_max_policy_steps(context))
    return int(np.clip(max_steps / statistics.mean_episode_length, _MIN_MATCHES, MAX_MATCHES))


def _get_first_round_size(context: Context) -> int:
    return min(_FIRST_ROUND_MATCHES, _get_max_matches(context))


def _get_selection_seeds(context: Context, count: int) -> range:
    """Return the first `count` seeds of a sequence that is new in each generation."""
    generation = context.generation
    draw = generation.index + 2  # Draw 1 has the validation seeds.
    return get_episode_seeds(SeedStream.SELECTION, generation.seed, count, draw=draw)


def _split_genomes(genomes: Genomes, spec: PolicySpec) -> list[Policy]:
    return [Policy(genomes.copy_genome(index), spec) for index in range(len(genomes))]


def _compute_lead(returns: np.ndarray, other_returns: np.ndarray) -> tuple[float, float]:
    """Return the mean paired difference of two arrays (opponents, matches), and its standard error.

    A policy with a NaN return is infinitely far behind.
    """
    if np.isnan(returns).any():
        return -math.inf, 0.0
    if np.isnan(other_returns).any():
        return math.inf, 0.0
    match_count = min(returns.shape[1], other_returns.shape[1])
    differences = returns[:, :match_count] - other_returns[:, :match_count]
    standard_error = float(differences.std()) / math.sqrt(max(1, differences.size - 1))
    return float(differences.mean()), standard_error


def _break_tie(
    best: Policy, returns: _ReturnsByPolicy, current: ChampionState | None, candidates: Candidates
) -> Policy:
    """Return `best`, unless it is within two standard errors of the learner's champion.

    That was fitted to far more matches than a comparison can play. For the same reason, the
    learner's next candidate is preferred to both.
    """
    if current is None or current.champion.origin != "gradient":
        return best
    successors = candidates.policies if candidates.origin == "gradient" else []
    for policy in (*successors, current.champion.policy):
        lead, standard_error = _compute_lead(returns[best], returns[policy])
        if lead <= 2 * standard_error:
            return policy
    return best


def _select_contenders(returns_by_policy: _ReturnsByPolicy) -> list[Policy]:
    """Return the policy with the best mean, followed by those within two standard errors of it."""
    mean_returns = np.array([returns.mean() for returns in returns_by_policy.values()])
    best_policy = list(returns_by_policy)[Ranking.from_fitness(mean_returns).order[0]]
    contenders = [best_policy]
    for policy, returns in returns_by_policy.items():
        lead, standard_error = _compute_lead(returns_by_policy[best_policy], returns)
        if lead < 2 * standard_error:
            contenders.append(policy)
    return contenders
