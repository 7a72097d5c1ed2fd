"""`EpisodeEvaluator`, which scores each genome by its mean return over a few episodes."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial

from neat_gym.config import Config, HybridPolicy
from neat_gym.config.functions import NamedFunction
from neat_gym.evolution.tuning import Tuner, TuningResult
from neat_gym.fitness.adaptive_horizon import AdaptiveHorizon
from neat_gym.fitness.behaviours import (
    compute_mean_behaviours,
    get_archive_seeds,
    get_behaviour_function,
)
from neat_gym.fitness.context import Context
from neat_gym.fitness.episode_count import EpisodeCountRule
from neat_gym.fitness.evaluator import Evaluator
from neat_gym.fitness.hook_selection import create_hooks, has_adaptive_episode_count
from neat_gym.fitness.hooks import EvaluationHook, EvaluationState
from neat_gym.fitness.learner import Learner
from neat_gym.fitness.scores import Scores
from neat_gym.rollout.objectives import Objective
from neat_gym.rollout.requests import RolloutResult


@dataclass(frozen=True)
class EpisodeEvaluator(Evaluator):
    """Runs all genomes of a generation on the same seeds (common random numbers)."""

    episode_count: int
    """Per genome, before the hooks and `episode_count_rules` adjust it."""
    hooks: Sequence[EvaluationHook]
    hybrid: HybridPolicy
    learner: Learner
    episode_count_rules: Sequence[EpisodeCountRule] = ()
    adaptive_horizon: AdaptiveHorizon | None = None
    behaviour_function: NamedFunction | None = None
    has_archive: bool = False
    """MAP-Elites compares genomes across generations, so it fixes the seeds and the normalizer."""

    @classmethod
    def from_config(
        cls,
        config: Config,
        *,
        learner: Learner,
        unsupported_settings: Collection[str],
        is_deterministic: bool,
        episode_count_rules: Sequence[EpisodeCountRule] = (),
        adaptive_horizon: AdaptiveHorizon | None = None,
    ) -> EpisodeEvaluator:
        """Create the evaluator that `config` describes.

        Args:
            config: The run's settings.
            learner: Fine-tunes the genomes, and receives their trajectories.
            unsupported_settings: Those of `HOOK_SETTINGS` that cannot apply to this run.
            is_deterministic: Whether the env gives the same episode for every seed.
            episode_count_rules: Applied in order, unless the episode count is fixed.
            adaptive_horizon: For an env that declares no step limit.
        """
        return cls(
            episode_count=1 if config.episodes == "auto" else config.episodes,
            hooks=create_hooks(config, unsupported_settings, is_deterministic),
            hybrid=config.hybrid,
            learner=learner,
            episode_count_rules=episode_count_rules if has_adaptive_episode_count(config) else (),
            adaptive_horizon=adaptive_horizon,
            behaviour_function=get_behaviour_function(config),
            has_archive=config.selection == "map-elites",
        )

    def evaluate(self, context: Context) -> Scores:
        if self.adaptive_horizon:
            self.adaptive_horizon.initialize_state(context)
        state = EvaluationState(
            objective=Objective(behaviour=self.behaviour_function),
            max_recorded_steps=self.learner.max_recorded_steps,
            first_generation_steps=self.learner.first_generation_steps,
            episodes_per_genome=self.episode_count,
            return_cutoffs=(context.horizon,),
        )
        for hook in self.hooks:
            hook.before_rollout(state, context)
        for rule in self.episode_count_rules:
            state.episodes_per_genome = rule(state.episodes_per_genome, context)

        scores = self._score_population(state, context)

        for hook in reversed(self.hooks):
            scores = hook.after_rollout(scores, state, context)
        self._update_env_statistics(state, context)
        needs_reevaluation = False
        if self.adaptive_horizon:
            needs_reevaluation = self.adaptive_horizon.update_from_scores(scores, state, context)
        self.learner.observe_population(scores, state, context)
        return self.evaluate(context) if needs_reevaluation else scores

    def _score_population(self, state: EvaluationState, context: Context) -> Scores:
        """Run the main rollout, store it in `state`, and return the scores before any hook."""
        if self.has_archive:
            seeds = get_archive_seeds(context.generation.seed, state.episode_count)
        else:
            seeds = context.get_training_seeds(state.episode_count)
        policy_spec = context.policy_spec
        tuner = self.learner.create_tuner(context)
        if tuner is None:
            state.genomes = context.generation.genomes
            state.result = state.run_episodes(context, state.genomes, seeds, state.return_cutoffs)
            untuned_return = None
        else:
            untuned_return = self._run_tuned_population(state, context, tuner, seeds)
        returns = state.result.returns.mean(axis=1)
        return Scores(
            fitness=returns.copy(),
            returns=returns,
            policy_spec=policy_spec,
            episodes=state.episode_count,
            horizon=state.return_cutoffs[-1],
            elapsed_generations=state.elapsed_generations,
            tuner=tuner,
            tuned_genomes=state.genomes if tuner else None,
            untuned_return=untuned_return,
            behaviours=compute_mean_behaviours(state.result) if self.behaviour_function else None,
            action_counts=state.result.action_counts,
        )

    def _run_tuned_population(
        self, state: EvaluationState, context: Context, tuner: Tuner, seeds: range
    ) -> float:
        """Set `state.genomes` and `state.result`. Return the best genome's return before tuning."""
        run_episodes = partial(
            state.run_episodes, context, seeds=seeds, return_cutoffs=state.return_cutoffs
        )
        genomes = context.generation.genomes
        # To save steps, all untuned genomes are run only if their ranks decide which are tuned.
        untuned = run_episodes(genomes) if self.hybrid.fine_tune == "conditional" else None
        ranked_indices = untuned.ranked_indices if untuned else None
        tuning = TuningResult.from_tuner(genomes, self.hybrid, tuner, order=ranked_indices)
        state.genomes = tuning.scored_genomes
        tuned = run_episodes(tuning.tuned_genomes)
        if untuned is None:
            state.result = tuned
            return float(run_episodes(genomes.take(tuned.ranked_indices[:1])).returns.mean())
        state.result = RolloutResult(
            tuning.merge_results(untuned.cutoff_returns, tuned.cutoff_returns),
            tuning.merge_results(untuned.lengths, tuned.lengths),
            tuning.merge_results(untuned.observation_moments, tuned.observation_moments),
        )
        return float(untuned.returns[state.result.ranked_indices[0]].mean())

    def _update_env_statistics(self, state: EvaluationState, context: Context) -> None:
        normalizer = context.env_statistics.normalizer
        context.observe(
            state.requests[0], state.result, steps=state.step_count, is_full=not state.is_truncated
        )
        if self.has_archive:
            # A nonzero count keeps the warm-up from running again.
            normalizer = replace(normalizer, count=normalizer.count or 1)
            context.put(replace(context.env_statistics, normalizer=normalizer))
