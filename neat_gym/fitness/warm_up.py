"""Initialization of the observation normalizer before the first generation is scored."""

from dataclasses import replace

from neat_gym.fitness.context import Context
from neat_gym.fitness.hooks import EvaluationHook, EvaluationState
from neat_gym.policy.normalizer import Normalizer
from neat_gym.policy.policy import Policy
from neat_gym.rollout.requests import RolloutRequest

WARM_UP_GENOME_COUNT = 16
WARM_UP_HORIZON = 100
POLICY_EPISODE_COUNT = 8
POLICY_HORIZON = 1000


class NormalizerWarmUp(EvaluationHook):
    """Runs a few short episodes, so that the first generation is not scored on unscaled inputs."""

    def before_rollout(self, state: EvaluationState, context: Context) -> None:
        if context.env_statistics.normalizer.count or not context.normalization_mask.any():
            return
        population = context.generation.genomes
        genomes = population.take(range(min(len(population), WARM_UP_GENOME_COUNT)))
        horizon = min(WARM_UP_HORIZON, context.runner.horizon)
        request = context.task(genomes, episodes=1)
        request = replace(request, return_cutoffs=(horizon,)).without_scoring()
        context.observe(request, context.runner.run_episodes(request))


def initialize_normalizer(policy: Policy, context: Context) -> None:
    """Set the normalizer from the observations of `policy` on the reference env."""
    if not context.normalization_mask.any():
        return
    seeds = context.get_training_seeds(POLICY_EPISODE_COUNT)
    request = RolloutRequest.from_policy(policy, seeds, min(POLICY_HORIZON, context.horizon))
    request = replace(request, record_every=1).without_scoring()
    result = context.runner.run_episodes(request, backend="reference")
    observations = context.extract_observations(result) * context.normalization_mask
    if len(observations):
        mean = observations.mean(axis=0)
        normalizer = Normalizer(len(observations), mean, observations.var(axis=0))
        context.put(replace(context.env_statistics, normalizer=normalizer))
