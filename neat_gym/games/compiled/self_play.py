"""Self-play in a `CompiledGame`, with periodic checks of the compiled rules against Python."""

import warnings

from neat_gym.envs.assumptions import AssumptionViolated
from neat_gym.envs.compiled.faults import PythonRequiredError
from neat_gym.evolution.ranking import Ranking
from neat_gym.fitness.context import Context
from neat_gym.fitness.matches import MatchSettings
from neat_gym.fitness.scores import Scores
from neat_gym.games.compiled.backend import CompiledGameBackend
from neat_gym.games.compiled.training import CompiledTrainer
from neat_gym.games.learning.learner import MatchTrainer
from neat_gym.games.self_play import SelfPlay
from neat_gym.policy.policy import Policy
from neat_gym.rollout.backends.compiled_factories import RULES_CHECK_STEPS, is_rules_check_due
from neat_gym.rollout.players import NetworkPlayer
from neat_gym.rollout.requests import RolloutRequest


class CompiledSelfPlay(SelfPlay):
    """Self-play in a `CompiledGame`, which verifies the compiled rules periodically."""

    defaults = MatchSettings(
        population_size=32,
        peers=3,
        hall_of_fame=3,
        opponents=("random", "random"),
        episodes=16,
        random_moves=0.2,
    )
    has_unmodified_rules = True  # The backend compiles the env's actual rules.

    def create_match_trainer(self) -> MatchTrainer:
        backend = self.backend
        opponents = () if self.settings.has_evolved_opponents else self.fixed_opponents
        if isinstance(backend, CompiledGameBackend) and all(
            backend.supports_opponent(opponent, self.policy_spec) for opponent in opponents
        ):
            return CompiledTrainer(backend)
        return super().create_match_trainer()

    def create_backend(self) -> CompiledGameBackend | None:
        """Compile the rules, and verify them on random matches. Warn and return None on failure."""
        structure = self.runner.game_structure
        has_teams = structure is not None and bool(structure.teams)
        if has_teams or "twin" in self.runner.monitor.violations:
            return None
        try:
            backend = CompiledGameBackend(self.runner, self.env.game)
            verifier = backend.rules.create_verifier()
        except PythonRequiredError as error:
            difference = str(error)
        else:
            max_moves = self.runner.horizon * self.env.game.rules.players
            with self.runner.guard_episode(0):
                verifier.play_random_matches(RULES_CHECK_STEPS, max_moves)
            difference = verifier.difference
            if not difference:
                return backend
        warnings.warn(f"The game runs in Python, as {difference}.", stacklevel=1)
        return None

    def evaluate(self, context: Context) -> Scores:
        scores = super().evaluate(context)
        if self.is_compiled and is_rules_check_due(context.generation.index + 1):
            best_indices = Ranking.from_fitness(scores.fitness).order[:1]
            best_genome = context.generation.genomes.take(best_indices)
            self._verify_matches(Policy(best_genome, scores.policy_spec), context)
        return scores

    def _verify_matches(self, policy: Policy, context: Context) -> None:
        """Replay in Python one compiled match of `policy` against itself for each seat."""
        backend = self.backend
        assert isinstance(backend, CompiledGameBackend)
        verifier = backend.rules.create_verifier()
        opponent = NetworkPlayer(policy, self.random_player, self.settings.random_moves)
        for seed in context.get_training_seeds(self.env.game.rules.players):
            request = RolloutRequest.from_policy(
                policy, [seed], context.horizon, opponents=[opponent]
            )
            log = backend.record_match(request)
            with self.runner.guard_episode(seed):
                verifier.play_match(log.rng, log.moves)
        if verifier.difference:
            raise AssumptionViolated("twin", verifier.difference)
