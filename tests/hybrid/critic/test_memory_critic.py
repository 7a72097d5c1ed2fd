"""With `recurrent=True`, the learner reads moving averages, which become leaky integrators."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import reference
from gymnasium.spaces import Box
from toy_envs import AnySpaceEnv, RecallEnv

from neat_gym import Config, NeatAgent
from neat_gym.hybrid.critic.budget_allocation import BudgetAllocator
from neat_gym.hybrid.critic.memory_features import (
    append_features,
    attach_integrators,
    get_learner_spec,
)
from neat_gym.nn.inference import activate_genome
from neat_gym.policy.policy import Policy
from neat_gym.rollout.evaluation import evaluate_policy


@pytest.mark.parametrize("seed", range(3))
def test_integrators_compute_the_features_that_the_learner_reads(seed):
    rng = np.random.default_rng(seed)
    env_spec = NeatAgent(AnySpaceEnv(Box(-9, 9, (2,)), Box(-1, 1, (3,))))._run.policy.spec
    spec = replace(
        get_learner_spec(env_spec, Config(recurrent=True)),
        mean=rng.normal(size=8),
        scale=rng.uniform(0.3, 2, 8),
    )
    genome, _ = reference.create_mutated_genomes(1, seed, n_inputs=8, n_outputs=3)
    policy = attach_integrators(Policy(genome, spec), env_spec)
    policy.check_invariants(recurrent=True)

    observations = rng.normal(size=(30, 2))
    features = append_features(observations, spec.mean[:2])
    expected = activate_genome(genome, spec.normalize_observations(features))
    actual = activate_genome(policy.genome, policy.spec.normalize_observations(observations))
    np.testing.assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("is_vector", [False, True])
def test_the_learner_solves_a_recall_task_across_a_resume(is_vector, tmp_path, monkeypatch):
    monkeypatch.setattr(BudgetAllocator, "should_train_learner", lambda *_: True)
    env = gym.vector.SyncVectorEnv([RecallEnv] * 4) if is_vector else RecallEnv
    agent = NeatAgent(env, seed=0, workers=1, recurrent=True, critic=True, run_dir=tmp_path)
    assert agent.learn(generations=3).history[-1].learner > 0.7
    resumed = NeatAgent.resume(tmp_path, env, workers=1)
    context = resumed._run.trainer.create_context(resumed._run.state)
    actor = resumed._run.trainer.evaluator.learner.create_candidate(context)
    assert evaluate_policy(actor, context.runner, 50, seed=0).mean == 1
