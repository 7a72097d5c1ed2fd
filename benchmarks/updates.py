"""The time of one SAC update, beside the limit that this machine's float32 matrix product sets."""

import time
from statistics import median
from types import SimpleNamespace

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.reporting import publish_section
from neat_gym import Config, NeatAgent
from neat_gym.experiments.tables import format_table
from neat_gym.hybrid.critic.buffers import (
    BATCHES_PER_STAGE,
    CRITIC_COUNT,
    GROUP_COUNT,
    Architecture,
    LearnerConfig,
)
from neat_gym.hybrid.critic.jobs import UpdateJobs
from neat_gym.hybrid.critic.network_critic import ActorCriticState
from neat_gym.hybrid.critic.pipeline import run_stages
from neat_gym.hybrid.critic.replay_buffer import ReplayBuffer
from neat_gym.nn.lanes import LANES
from neat_gym.rollout.requests import Trajectory

ENV_IDS = ("Hopper-v5", "HalfCheetah-v5", "Ant-v5", "Humanoid-v5")
REPLAY_STEPS = 100_000
UPDATE_COUNT = 20 * BATCHES_PER_STAGE
ROUND_COUNT = 7
MATRIX_SIZE = 1024


def count_operations(architecture: Architecture) -> float:
    """Return the floating-point operations of one update's matrix products, without padding."""
    observation_size = architecture.actor.observation_size
    action_size = len(architecture.layout.continuous_outputs)

    width = architecture.critic.hidden_count
    critic_upper = width * (width + len(architecture.support))
    critic_forward = (observation_size + action_size) * width + critic_upper
    critic_to_actions = critic_upper + action_size * width

    width = architecture.actor.hidden_count
    actor_upper = width * (width + 2 * action_size)
    actor_forward = observation_size * (width + 2 * action_size) + actor_upper

    targets = actor_forward + CRITIC_COUNT * critic_forward
    critics = CRITIC_COUNT * (2 * critic_forward + critic_upper)
    actor = 2 * actor_forward + actor_upper + CRITIC_COUNT * (critic_forward + critic_to_actions)
    products = targets + critics + actor / LearnerConfig().policy_delay
    return 2 * products * GROUP_COUNT * LANES


def measure_blas_rate() -> float:
    """Return the operations per second of NumPy's float32 product of large matrices on one core."""
    matrix = np.ones((MATRIX_SIZE, MATRIX_SIZE), np.float32)
    repeat_count = 4
    with threadpool_limits(1):
        start_time = time.perf_counter()
        for _ in range(repeat_count):
            matrix @ matrix
        return repeat_count * 2 * MATRIX_SIZE**3 / (time.perf_counter() - start_time)


def measure_env(env_id: str) -> list:
    rng = np.random.default_rng(0)
    spec = NeatAgent(env_id, seed=0).saved_champion().policy.spec
    architecture = Architecture.from_policy_spec(spec, Config())
    trajectory = Trajectory(
        observations=rng.standard_normal((REPLAY_STEPS + 1, len(spec.mean))),
        actions=rng.uniform(spec.heads["low"], spec.heads["high"], (REPLAY_STEPS, len(spec.heads))),
        rewards=rng.normal(0, 0.1, REPLAY_STEPS),
        terminated=False,
        action_masks=np.ones((REPLAY_STEPS + 1, len(spec.heads)), bool),
    )
    replay_buffer = ReplayBuffer.create_empty(spec, Config()).append_trajectories(
        [trajectory], spec
    )
    state = ActorCriticState.create_initial(architecture, rng)
    jobs = UpdateJobs(
        architecture,
        actor=state.actor,
        critics=state.critics,
        log_temperatures=state.log_temperatures,
        rng=rng,
    )

    def measure_microseconds(workers: int) -> float:
        stages = jobs.create_stages(
            replay_buffer,
            statistics=spec.statistics,
            config=LearnerConfig(),
            update_counts=range(0, UPDATE_COUNT, BATCHES_PER_STAGE),
        )
        start_time = time.perf_counter()
        run_stages(stages, SimpleNamespace(workers=workers), check_limits=False)
        return 1e6 * (time.perf_counter() - start_time) / UPDATE_COUNT

    measure_microseconds(1)  # Loads the kernels.
    operation_count = count_operations(architecture)
    rounds = []
    for _ in range(ROUND_COUNT):
        limit = 1e6 * operation_count / measure_blas_rate()
        one_core = measure_microseconds(1)
        rounds.append((limit, one_core, limit / one_core, measure_microseconds(2)))
    limit, one_core, fraction, two_cores = map(median, zip(*rounds, strict=True))
    return [
        env_id,
        f"{operation_count / 1e6:.0f} M",
        f"{limit:,.0f}",
        f"{one_core:,.0f}",
        f"{fraction:.0%}",
        f"{two_cores:,.0f}",
    ]


def main() -> None:
    header = ["Spaces of", "Operations", "Limit", "One core", "Of the limit", "Two cores"]
    publish_section(
        "updates",
        ["numpy"],
        "Microseconds for one update of [the learner](../docs/critic.md): sampling a batch, its TD "
        "targets, a step of both critics, and half a step of the actor. The limit is the time that "
        "its matrix products alone would take at the rate of NumPy's float32 product of "
        f"{MATRIX_SIZE:,} by {MATRIX_SIZE:,} matrices on one core. Medians of {ROUND_COUNT} "
        "rounds, in each of which the limit and the update are measured in turn.",
        format_table(header, [measure_env(env_id) for env_id in ENV_IDS]),
    )


if __name__ == "__main__":
    main()
