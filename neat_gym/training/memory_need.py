"""A test of whether a task needs memory: do earlier observations predict what comes next?

Random play supplies the steps. The rewards and the changes in the observations are regressed on the
observation and the action, separately in clusters of similar observations. One model also reads
moving averages of earlier observations. The other reads as many nonlinear functions of the current
observation, so that it is equally flexible. Both are scored on held-out episodes.
"""

import warnings
from collections.abc import Sequence

import numpy as np
from scipy.cluster.vq import kmeans2
from scipy.signal import lfilter

from neat_gym.envs.seeding import seed_temporarily
from neat_gym.policy.policy import Policy
from neat_gym.rollout.action_wrappers import RandomActionWrapper
from neat_gym.rollout.episodes import run_episode
from neat_gym.rollout.recording import EpisodeRecorder, RecordingWrapper
from neat_gym.rollout.requests import Trajectory
from neat_gym.rollout.runner import EnvRunner

MAX_STEPS = 20_000
MIN_STEPS = 2000
MAX_EPISODE_STEPS = 500
MAX_FEATURE_COUNT = 1000
"""With more regressors than this, the steps are too few to fit them."""
MIN_GAIN = 0.3
"""The fraction of some target's variance that only the earlier observations must explain."""
TIME_CONSTANTS = 1, 4, 32
_CLUSTER_COUNT = 8
_RIDGE = 1e-3


def needs_memory(policy: Policy, runner: EnvRunner, seed: int, step_count: int) -> bool:
    """Return whether earlier observations predict better, on about `step_count` random steps."""
    genome = policy.genome
    feature_count = genome.n_inputs * (1 + len(TIME_CONSTANTS)) * (1 + genome.n_outputs)
    if step_count < MIN_STEPS or feature_count > MAX_FEATURE_COUNT or policy.spec.image_spec:
        return False
    trajectories = _record_random_play(policy, runner, seed, min(step_count, MAX_STEPS))
    return len(trajectories) > 1 and compute_memory_gain(trajectories) > MIN_GAIN


def compute_memory_gain(trajectories: Sequence[Trajectory]) -> float:
    """Return the largest fraction of a target's variance that only the history explains."""
    all_observations = np.concatenate([trajectory.observations for trajectory in trajectories])
    mean = all_observations.mean(axis=0, dtype=float)
    std = _get_nonzero_std(all_observations)
    sequences = [(trajectory.observations - mean) / std for trajectory in trajectories]
    observations = np.concatenate([sequence[:-1] for sequence in sequences])
    histories = np.concatenate([_average_history(sequence[:-1]) for sequence in sequences])
    actions = np.concatenate([trajectory.actions for trajectory in trajectories])
    rewards = np.concatenate([trajectory.rewards for trajectory in trajectories])
    changes = np.concatenate([np.diff(sequence, axis=0) for sequence in sequences])
    targets = _standardize(np.column_stack([rewards, changes]))
    lengths = [len(trajectory.rewards) for trajectory in trajectories]
    is_fitted = (np.arange(len(trajectories)) % 3 != 1).repeat(lengths)

    rng = np.random.default_rng(0)
    weights = rng.standard_normal((observations.shape[1], histories.shape[1]))
    offsets = rng.standard_normal(histories.shape[1])
    nonlinear_features = np.tanh(observations @ weights / np.sqrt(len(weights)) + offsets)
    with warnings.catch_warnings(action="ignore"):  # A cluster may be empty.
        _, clusters = kmeans2(observations, _CLUSTER_COUNT, minit="++", rng=rng)
    action_factors = np.column_stack([np.ones(len(actions)), _standardize(actions)])

    def compute_errors(extra_features: np.ndarray) -> np.ndarray:
        features = np.column_stack([np.ones(len(actions)), observations, extra_features])
        errors = np.zeros(targets.shape[1])
        for cluster in np.unique(clusters):
            rows = clusters == cluster
            products = features[rows, :, None] * action_factors[rows, None, :]
            errors += _sum_test_errors(
                products.reshape(len(products), -1), targets[rows], is_fitted[rows]
            )
        return errors / np.count_nonzero(~is_fitted)

    # An overfitted model must not count as worse than the mean, whose error is 1.
    baseline_errors = np.minimum(compute_errors(nonlinear_features), 1)
    baseline_errors = np.minimum(baseline_errors, compute_errors(histories[:, :0]))
    return float((baseline_errors - compute_errors(histories)).max())


def _record_random_play(
    policy: Policy, runner: EnvRunner, seed: int, step_count: int
) -> list[Trajectory]:
    """Return valid episodes of random actions. The actor of `policy` only drives the loop."""
    env = runner.source.env
    actor = policy.create_actor()
    horizon = min(runner.horizon, MAX_EPISODE_STEPS)
    trajectories = []
    while step_count > 0:
        recorder = EpisodeRecorder(policy.spec, keeps_trajectory=True, keeps_episode=False)
        random_env = RandomActionWrapper(RecordingWrapper(env, recorder))
        actor.start_episode(0)
        with runner.guard_episode(seed), seed_temporarily(seed, env):
            _, length = run_episode(random_env, actor, seed, (horizon,))
        trajectories.append(recorder.get_trajectory())
        step_count -= max(1, length)
        seed += 1
    return [trajectory for trajectory in trajectories if trajectory.is_valid]


def _average_history(observations: np.ndarray) -> np.ndarray:
    """Return moving averages of the observations before each step, side by side.

    Each is scaled so that white noise keeps its variance.
    """
    averages = []
    for time_constant in TIME_CONSTANTS:
        decay = 1 - 1 / time_constant
        averages.append(lfilter([0, np.sqrt(1 - decay**2)], [1, -decay], observations, axis=0))
    return np.hstack(averages)


def _sum_test_errors(
    features: np.ndarray, targets: np.ndarray, is_fitted: np.ndarray
) -> np.ndarray:
    """Fit a ridge regression to the rows `is_fitted`. Sum its squared errors on the others."""
    fitted_features = features[is_fitted]
    gram = fitted_features.T @ fitted_features
    gram[np.diag_indices_from(gram)] += _RIDGE * max(1, len(fitted_features))
    coefficients = np.linalg.solve(gram, fitted_features.T @ targets[is_fitted])
    return np.square(features[~is_fitted] @ coefficients - targets[~is_fitted]).sum(axis=0)


def _standardize(values: np.ndarray) -> np.ndarray:
    return (values - values.mean(axis=0)) / _get_nonzero_std(values)


def _get_nonzero_std(values: np.ndarray) -> np.ndarray:
    std = values.std(axis=0, dtype=float)
    return np.where(std > 1e-9, std, 1.0)
